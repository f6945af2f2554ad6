//! The 64 bytes by which a receiver tells its sender where the next slice may go.

use std::sync::atomic::Ordering::{Acquire, Relaxed};

use device::RemoteBuffer;
use device::memory::HostMemory;

pub const ENTRY_BYTES: usize = 64;
/// As in NCCL, whose receiver signals one clear-to-send in each lap of the FIFO.
pub const ENTRIES: u64 = 256;
/// Of one connection.
pub const FIFO_BYTES: usize = ENTRIES as usize * ENTRY_BYTES;
const LAST_WORD: usize = ENTRY_BYTES - 8;

#[inline]
pub fn offset_of(channel: usize, number: u64) -> usize {
    channel * FIFO_BYTES + (number % ENTRIES) as usize * ENTRY_BYTES
}

/// The last word is the slice's number mixed with the rest, since on EFA it need not be the last to land.
#[inline]
fn seal(number: u64, address: u64, size_and_key: u64) -> u64 {
    (number + 1) ^ address.rotate_left(16) ^ size_and_key
}

#[inline]
pub fn write(fifos: &HostMemory, at: usize, number: u64, slot: RemoteBuffer) {
    let (address, rkey) = slot.address_and_rkey();
    let size_and_key = (slot.size() as u64) << 32 | u64::from(rkey);
    fifos.word(at).store(address.to_le(), Relaxed);
    fifos.word(at + 8).store(size_and_key.to_le(), Relaxed);
    fifos.word(at + LAST_WORD).store(seal(number, address, size_and_key).to_le(), Relaxed);
}

/// `None` until it has come.
#[inline]
pub fn read(fifos: &HostMemory, channel: usize, number: u64) -> Option<RemoteBuffer> {
    let word = |at: usize| u64::from_le(fifos.word(offset_of(channel, number) + at).load(Acquire));
    let (last, address, size_and_key) = (word(LAST_WORD), word(0), word(8));
    let slot = RemoteBuffer::new(address, (size_and_key >> 32) as usize, size_and_key as u32);
    (last == seal(number, address, size_and_key)).then_some(slot)
}
