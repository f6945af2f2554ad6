//! The datagrams between monitors. A probe says where its answer goes, so that answering needs no table of peers.

use std::net::Ipv6Addr;

use device::verbs::{DATAGRAM_BYTES, Heading};

use crate::words;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Message {
    Probe {
        id: u64,
        ticket: u64,
        path: u16,
        answer_to: Heading,
        qpn: u32,
    },
    /// With the time since the probe came, unless the card is to tell that once this has left.
    Answer {
        id: u64,
        delay_ns: Option<u64>,
    },
    Delay {
        id: u64,
        delay_ns: u64,
    },
}

impl Message {
    pub fn encode(self) -> [u8; DATAGRAM_BYTES] {
        match self {
            Self::Probe { id, ticket, path, answer_to: Heading { lid, gids, is_global }, qpn } => {
                let (index, gid) = gids.map_or((0, 0), |(index, gid)| (index, gid.to_bits()));
                let numbers = u64::from(qpn) << 32 | u64::from(lid) << 16 | u64::from(path);
                let flags = u64::from(index) << 8 | u64::from(gids.is_some()) << 1 | u64::from(is_global);
                words::encode([1, id, ticket, numbers, flags, (gid >> 64) as u64, gid as u64])
            }
            Self::Answer { id, delay_ns } => words::encode([2, id, delay_ns.unwrap_or(0), delay_ns.is_some().into()]),
            Self::Delay { id, delay_ns } => words::encode([3, id, delay_ns]),
        }
    }

    pub fn decode(bytes: &[u8; DATAGRAM_BYTES]) -> Option<Self> {
        match words::decode(bytes) {
            [1, id, ticket, numbers, flags, high, low] => {
                let gid = Ipv6Addr::from_bits(u128::from(high) << 64 | u128::from(low));
                let gids = (flags & 2 != 0).then_some(((flags >> 8) as u8, gid));
                let answer_to = Heading { lid: (numbers >> 16) as u16, gids, is_global: flags & 1 != 0 };
                Some(Self::Probe { id, ticket, path: numbers as u16, answer_to, qpn: (numbers >> 32) as u32 })
            }
            [2, id, delay_ns, has_delay, ..] => {
                Some(Self::Answer { id, delay_ns: (has_delay != 0).then_some(delay_ns) })
            }
            [3, id, delay_ns, ..] => Some(Self::Delay { id, delay_ns }),
            _ => None,
        }
    }
}

#[test]
fn every_message_reads_back_alike() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..300 {
        let (id, delay_ns) = (random.u64(..), random.u64(..));
        let gids = random.bool().then(|| (random.u8(..), Ipv6Addr::from_bits(random.u128(..))));
        let answer_to = Heading { lid: random.u16(..), gids, is_global: random.bool() };
        for message in [
            Message::Probe { id, ticket: random.u64(..), path: random.u16(..), answer_to, qpn: random.u32(..) },
            Message::Answer { id, delay_ns: random.bool().then_some(delay_ns) },
            Message::Delay { id, delay_ns },
        ] {
            assert_eq!(Message::decode(&message.encode()), Some(message));
        }
    }
    assert_eq!(Message::decode(&[0; DATAGRAM_BYTES]), None);
}
