//! The one shape of histogram, and its form as text: HdrHistogram V2, deflated, in base64.

use std::io::Read;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use hdrhistogram::Histogram;
use hdrhistogram::serialization::{Deserializer, Serializer, V2DeflateSerializer};
use serde::Deserialize;

/// One hour.
pub const HIGHEST_NS: u64 = 3_600_000_000_000;
const SIGNIFICANT_DIGITS: u8 = 3;
/// The memory that one takes.
pub const HISTOGRAM_BYTES: u64 = 33_792 * 8;
/// Nine bytes for each of the 33,792 buckets, and the header.
const LONGEST_INFLATED: u64 = 310_000;

pub fn empty() -> Histogram<u64> {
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

pub fn serialize<S: serde::Serializer>(histogram: &Histogram<u64>, output: S) -> Result<S::Ok, S::Error> {
    output.serialize_str(&encode(histogram).unwrap_or_default())
}

pub fn deserialize<'de, D: serde::Deserializer<'de>>(input: D) -> Result<Histogram<u64>, D::Error> {
    decode(&String::deserialize(input)?).ok_or_else(|| serde::de::Error::custom("a damaged histogram"))
}
