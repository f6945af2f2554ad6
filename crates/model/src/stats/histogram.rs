//! The one shape of histogram, and its form as text: HdrHistogram V2, deflated, in base64.

use std::io::Read;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use hdrhistogram::Histogram;
use hdrhistogram::serialization::{Deserializer, Serializer as _, V2DeflateSerializer};
use serde::{Deserialize, Serialize};

/// One hour.
pub const HIGHEST_NS: u64 = 3_600_000_000_000;
const SIGNIFICANT_DIGITS: u8 = 3;
/// The memory that one takes.
pub const HISTOGRAM_BYTES: u64 = BUCKETS as u64 * 8;
const BUCKETS: usize = 33_792;
/// Each doubling of the value has this many buckets, as a power of two.
const HALF_BITS: u32 = 10;
/// Nine bytes for each of the 33,792 buckets, and the header.
const LONGEST_INFLATED: u64 = 310_000;

fn empty() -> Histogram<u64> {
    Histogram::new_with_bounds(1, HIGHEST_NS, SIGNIFICANT_DIGITS).expect("constant bounds are valid")
}

pub fn encode(histogram: &Histogram<u64>) -> Option<String> {
    let mut bytes = Vec::new();
    V2DeflateSerializer::new().serialize(histogram, &mut bytes).ok()?;
    Some(BASE64.encode(bytes))
}

/// The library allocates whatever a header asks for, so it is shown only headers like our own.
pub fn decode(text: &str) -> Option<Histogram<u64>> {
    let deflated = BASE64.decode(text).ok()?;
    let mut plain = Vec::new();
    flate2::read::ZlibDecoder::new(deflated.get(8..)?).take(LONGEST_INFLATED).read_to_end(&mut plain).ok()?;
    let field = |at: usize, len| Some(plain.get(at..at + len)?.iter().fold(0, |sum, byte| sum << 8 | u64::from(*byte)));
    let cookie = field(0, 4)?;
    let payload_len = field(4, 4)?;
    let shape = (field(12, 4)?, field(16, 8)?, field(24, 8)?);
    if cookie != 0x1c84_9313 || payload_len > plain.len() as u64 || shape != (SIGNIFICANT_DIGITS.into(), 1, HIGHEST_NS)
    {
        return None;
    }
    Deserializer::new().deserialize(&mut plain.as_slice()).ok()
}

/// The counts of an [`empty`] histogram's buckets. Counting in them takes a quarter of the library's instructions.
#[derive(Clone, Debug)]
pub struct Buckets(Box<[u64; BUCKETS]>);

impl Default for Buckets {
    fn default() -> Self {
        Self(vec![0; BUCKETS].try_into().expect("the length is that of the array"))
    }
}

impl Buckets {
    #[inline(always)]
    fn index_of(nanos: u64) -> usize {
        let shift = (nanos | 1 << HALF_BITS).ilog2() - HALF_BITS;
        ((u64::from(shift) << HALF_BITS) + (nanos >> shift)) as usize
    }

    fn lowest_of(index: usize) -> u64 {
        let shift = (index >> HALF_BITS).saturating_sub(1);
        ((index - (shift << HALF_BITS)) as u64) << shift
    }

    /// Returns false, and counts nothing, in the last doubling, where [`HIGHEST_NS`] lies, and above.
    #[inline(always)]
    pub fn count_if_usual(&mut self, nanos: u64) -> bool {
        let count = self.0[..BUCKETS - (1 << HALF_BITS)].get_mut(Self::index_of(nanos));
        count.map(|count| *count += 1).is_some()
    }

    pub fn count(&mut self, nanos: u64) {
        self.0[Self::index_of(nanos.min(HIGHEST_NS))] += 1;
    }

    /// `other` has no value above `highest`.
    pub fn add(&mut self, other: &Self, highest: u64) {
        for index in 0..=Self::index_of(highest.min(HIGHEST_NS)) {
            if other.0[index] > 0 {
                self.0[index] = self.0[index].saturating_add(other.0[index]);
            }
        }
    }

    pub fn clear(&mut self) {
        self.0.fill(0);
    }

    pub fn histogram(&self) -> Histogram<u64> {
        const ZEROS: [u64; 64] = [0; 64];
        let mut histogram = empty();
        for (chunk, counts) in self.0.chunks(ZEROS.len()).enumerate() {
            if counts == ZEROS {
                continue;
            }
            for (index, count) in (chunk * ZEROS.len()..).zip(counts) {
                if *count > 0 {
                    histogram.saturating_record_n(Self::lowest_of(index), *count);
                }
            }
        }
        histogram
    }
}

impl Serialize for Buckets {
    fn serialize<S: serde::Serializer>(&self, output: S) -> Result<S::Ok, S::Error> {
        output.serialize_str(&encode(&self.histogram()).unwrap_or_default())
    }
}

impl<'de> Deserialize<'de> for Buckets {
    fn deserialize<D: serde::Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let histogram = decode(&String::deserialize(input)?);
        let histogram = histogram.ok_or_else(|| serde::de::Error::custom("a damaged histogram"))?;
        let mut buckets = Self::default();
        for bucket in histogram.iter_recorded() {
            let count = &mut buckets.0[Self::index_of(bucket.value_iterated_to().min(HIGHEST_NS))];
            *count = count.saturating_add(bucket.count_at_value());
        }
        Ok(buckets)
    }
}

#[test]
fn buckets_are_the_librarys() {
    let mut random = fastrand::Rng::with_seed(1);
    let edges = (0..42).flat_map(|bits| [(1 << bits) - 1, 1 << bits, (1 << bits) + 1]);
    let drawn = Vec::from_iter((0..50_000).map(|_| random.u64(..=HIGHEST_NS) >> random.u32(..42)));
    let (mut buckets, mut expected) = (Buckets::default(), empty());
    for nanos in edges.chain(drawn).chain([HIGHEST_NS]) {
        buckets.count(nanos);
        expected.record(nanos).unwrap();
    }
    assert_eq!(encode(&buckets.histogram()), encode(&expected));
    let sent: Buckets = serde_json::from_value(serde_json::json!(buckets)).unwrap();
    assert!(sent.0 == buckets.0);
}
