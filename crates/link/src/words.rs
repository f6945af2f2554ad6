//! A datagram's fields, each as 64 bits.

use device::verbs::DATAGRAM_BYTES;

pub fn encode<const N: usize>(words: [u64; N]) -> [u8; DATAGRAM_BYTES] {
    let mut bytes = [0; DATAGRAM_BYTES];
    bytes[..8 * N].copy_from_slice(words.map(u64::to_be_bytes).as_flattened());
    bytes
}

pub fn decode<const N: usize>(bytes: &[u8; DATAGRAM_BYTES]) -> [u64; N] {
    let (words, _) = bytes.as_chunks();
    std::array::from_fn(|at| u64::from_be_bytes(words[at]))
}

/// A number that only those who were told it can send.
pub fn new_ticket() -> model::error::Result<u64> {
    getrandom::u64().map_err(|error| model::error::failed!("cannot get random bytes: {error}"))
}
