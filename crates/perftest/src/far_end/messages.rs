//! The bytes of perftest's messages. Each has a fixed length, and none is trusted.

use std::fmt;
use std::net::Ipv6Addr;

use model::error::{Error, Result, failed};
use model::units::{join, printable};

fn nonsense(expected: &str) -> Error {
    failed!("perftest sent something else where {expected} should have come")
}

/// In hundredths, as perftest prints it.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub struct Version(u32);

impl Version {
    pub const LEN: usize = 16;
    pub const OLDEST: Self = Self(570);
    /// It ends `--run_infinitely` in order, after Ctrl-C.
    pub const FIRST_TO_SAY_GOODBYE: Self = Self(625);
    pub const FIRST_TO_NEGOTIATE: Self = Self(628);
    /// The newest whose messages are known here.
    pub const NEWEST: Self = Self(629);
    /// Follows the number, where perftest does not look.
    const OWN_NAME: &[u8] = b"\0rdmabench";

    /// With `is_named`, an rdmabench at the far end can tell that this is one too.
    pub fn encode(self, is_named: bool) -> Vec<u8> {
        let mut bytes = [self.to_string().as_bytes(), if is_named { Self::OWN_NAME } else { &[] }].concat();
        bytes.resize(Self::LEN, 0);
        bytes
    }

    /// `None` for another program's bytes.
    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let text = str::from_utf8(bytes.split(|byte| *byte == 0).next()?).ok()?;
        let (major, rest) = text.split_once('.')?;
        let digits = rest.bytes().take_while(u8::is_ascii_digit).chain(*b"0").take(2).map(char::from);
        let minor: u32 =
            String::from_iter(digits).parse().ok().filter(|_| rest.starts_with(|c: char| c.is_ascii_digit()))?;
        Some(Self(u32::from(major.parse::<u8>().ok()?) * 100 + minor))
    }

    pub fn is_named(bytes: &[u8]) -> bool {
        bytes.windows(Self::OWN_NAME.len()).any(|window| window == Self::OWN_NAME)
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{:02}", self.0 / 100, self.0 % 100)
    }
}

/// How to reach one queue pair and its memory. The ends also repeat it to keep in step.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Keys {
    pub lid: u16,
    pub outstanding_reads: u16,
    pub qpn: u32,
    pub psn: u32,
    pub rkey: u32,
    pub address: u64,
    /// Given where packets have a global route header.
    pub gid: Option<Ipv6Addr>,
    /// On XRC and DC.
    pub srqn: u32,
}

impl Keys {
    /// That of `--data_validation`, with a GID.
    pub const LONGEST_TEXT: usize = 125;

    /// For TCP.
    pub fn to_text(self) -> Vec<u8> {
        let Self { lid, outstanding_reads, qpn, psn, rkey, address, gid, srqn } = self;
        let rest = match gid {
            Some(gid) => format!("{}:{srqn:08x}:", join(gid.octets().map(|byte| format!("{byte:02x}")), ":")),
            None => format!("{srqn:08x}"),
        };
        format!("{lid:04x}:{outstanding_reads:04x}:{qpn:06x}:{psn:06x}:{rkey:08x}:{address:016x}:{rest}\0").into_bytes()
    }

    pub fn from_text(bytes: &[u8]) -> Result<Self> {
        let text = String::from_utf8_lossy(bytes);
        let fields = text.trim_end_matches(['\0', ':']).split(':').map(|field| u64::from_str_radix(field, 16).ok());
        let fields: Vec<_> = fields.collect::<Option<_>>().unwrap_or_default();
        let gid = match fields.len() {
            7 => None,
            23 => Some(Ipv6Addr::from(std::array::from_fn::<_, 16, _>(|at| fields[6 + at] as u8))),
            8 | 24 => {
                return Err(failed!("perftest runs with --data_validation, which only it can check; leave that out"));
            }
            _ => {
                let shown: String = printable(text.trim_end_matches('\0')).chars().take(24).collect();
                return Err(nonsense(&format!("a queue pair's numbers ({shown:?})")));
            }
        };
        Self::checked([0, 1, 2, 3, 4, 5, fields.len() - 1].map(|at| fields[at]), gid)
    }

    fn checked([lid, reads, qpn, psn, rkey, address, srqn]: [u64; 7], gid: Option<Ipv6Addr>) -> Result<Self> {
        if lid >> 16 != 0 || reads >> 16 != 0 || qpn >> 24 != 0 || psn >> 24 != 0 || rkey >> 32 != 0 {
            return Err(nonsense("a queue pair's numbers"));
        }
        // Other transports leave the SRQ's number unset.
        let [qpn, psn, rkey, srqn] = [qpn, psn, rkey, srqn].map(|number| number as u32);
        Ok(Self { lid: lid as u16, outstanding_reads: reads as u16, qpn, psn, rkey, address, gid, srqn })
    }

    /// Version 6.29 put another address before the GID.
    pub fn binary_len(version: Version) -> usize {
        if version >= Version::NEWEST { 64 } else { 56 }
    }

    /// For rdma_cm.
    pub fn to_binary(self, len: usize) -> Vec<u8> {
        let Self { lid, outstanding_reads, qpn, psn, rkey, address, gid, srqn } = self;
        let mut bytes = [lid.into(), outstanding_reads.into(), qpn, psn, rkey, 0].map(u32::to_be_bytes).concat();
        bytes.extend(address.to_be_bytes());
        bytes.resize(len - 24, 0);
        bytes.extend(gid.unwrap_or(Ipv6Addr::UNSPECIFIED).octets());
        bytes.extend([srqn as i32, if gid.is_some() { 0 } else { -1 }].map(i32::to_be_bytes).concat());
        bytes
    }

    pub fn from_binary(bytes: &[u8]) -> Result<Self> {
        if ![56, 64].contains(&bytes.len()) {
            return Err(nonsense("a queue pair's numbers"));
        }
        let tail = &bytes[bytes.len() - 24..];
        let gid = tail.first_chunk::<16>().filter(|_| tail[20..] != [0xff; 4]).map(|gid| Ipv6Addr::from(*gid));
        let srqn = bytes.len() - 8..bytes.len() - 4;
        Self::checked([0..4, 4..8, 8..12, 12..16, 16..20, 24..32, srqn].map(|range| big_endian(&bytes[range])), gid)
    }
}

pub(super) fn big_endian(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0, |sum, byte| sum << 8 | u64::from(*byte))
}

/// One direction's row of a bandwidth table. Its five words are exchanged one at a time.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct BandwidthRow {
    pub size_bytes: u64,
    pub messages: u64,
    /// These two are in the unit that its sender prints.
    pub peak: f64,
    pub average: f64,
    pub millions_per_sec: f64,
}

impl BandwidthRow {
    pub fn to_words(self) -> [u64; 5] {
        [self.size_bytes, self.messages, self.peak.to_bits(), self.average.to_bits(), self.millions_per_sec.to_bits()]
    }

    /// An end that only receives sends whatever its memory held, so this checks nothing.
    pub fn from_words([size_bytes, messages, figures @ ..]: [u64; 5]) -> Self {
        let [peak, average, millions_per_sec] = figures.map(f64::from_bits);
        Self { size_bytes, messages, peak, average, millions_per_sec }
    }

    /// The bytes a second that 1 stands for.
    pub fn unit(in_gbits: bool) -> f64 {
        if in_gbits { 1e9 / 8.0 } else { 1_048_576.0 }
    }

    /// How long its messages took, and whether its unit is Gb/s. Fails unless its figures fit each other.
    pub fn check(self) -> Result<(u64, bool)> {
        let per_sec = self.millions_per_sec * 1e6;
        let fits = |in_gbits: &bool| {
            (self.average * Self::unit(*in_gbits) / (per_sec * self.size_bytes as f64) - 1.0).abs() < 1e-3
        };
        let nanos = Some(self.messages as f64 / per_sec * 1e9).filter(|nanos| (1.0..1e18).contains(nanos));
        match nanos.zip([false, true].into_iter().find(fits)) {
            Some((nanos, in_gbits)) => Ok((nanos.round() as u64, in_gbits)),
            None if self.messages == 0 => {
                Err(failed!("perftest measured no message: it took no part, or its -D is too short"))
            }
            None => Err(nonsense("its figures")),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn versions_are_read_as_perftest_reads_them() {
        let read = |text: &str| Version::decode(text.as_bytes()).map(|version| version.to_string());
        for (text, meaning) in [("6.06\0junk", "6.06"), ("5.7", "5.70"), ("6.28-rc1", "6.28"), ("10.001", "10.00")] {
            assert_eq!(read(text).as_deref(), Some(meaning));
        }
        assert!(["rdmabench", "6", "6.", ".5", "GET /a.1", "999.1"].into_iter().all(|text| read(text).is_none()));
        assert!(Version::is_named(&Version::NEWEST.encode(true)) && !Version::is_named(&Version::NEWEST.encode(false)));
    }

    proptest! {
        #![proptest_config(testing::seeded())]

        #[test]
        fn keys_survive_both_forms(lid: u16, reads: u16, qpn in 0..1u32 << 24, rkey: u32, address: u64, gid: Option<u128>) {
            let keys = Keys { lid, outstanding_reads: reads, qpn, psn: qpn ^ 5, rkey, address, gid: gid.map(Into::into), srqn: qpn ^ 9 };
            prop_assert_eq!(keys.to_text().len(), if gid.is_some() { 108 } else { 59 });
            prop_assert_eq!(Keys::from_text(&keys.to_text()), Ok(keys));
            for len in [56, 64] {
                prop_assert_eq!(Keys::from_binary(&keys.to_binary(len)), Ok(keys));
            }
        }
    }
}
