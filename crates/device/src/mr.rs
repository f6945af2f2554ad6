//! Memory regions, and the keyed ranges that work requests name.

use std::ops::Range;

use model::error::Result;
use model::hardware::Opcode;
use serde::{Deserialize, Serialize};

use crate::memory::Buffer;

/// What a peer may do to memory, and how it is registered. The local device may always write it.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct AccessFlags {
    pub read: bool,
    pub write: bool,
    pub atomic: bool,
    pub on_demand: bool,
    pub relaxed_ordering: bool,
}

impl AccessFlags {
    pub const LOCAL: Self =
        Self { read: false, write: false, atomic: false, on_demand: false, relaxed_ordering: false };
    pub const READ: Self = Self { read: true, ..Self::LOCAL };
    pub const WRITE: Self = Self { write: true, ..Self::LOCAL };

    /// The least that lets a peer use these verbs.
    pub fn for_ops(ops: impl IntoIterator<Item = Opcode>) -> Self {
        ops.into_iter().fold(Self::LOCAL, |access, op| Self {
            read: access.read || op == Opcode::Read,
            write: access.write || op.is_write(),
            atomic: access.atomic || op.is_atomic(),
            ..access
        })
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Lkey(pub(super) u32);

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Rkey(pub(super) u32);

/// A range of registered memory, with the key that gives access to it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct KeyedRange<K> {
    pub(super) address: u64,
    pub(super) len: u64,
    pub(super) key: K,
}

/// Memory at this end. Only a [`MemoryRegion`] makes one.
pub type Sge = KeyedRange<Lkey>;
/// Memory at the peer, for a read, a write or an atomic.
pub type RemoteBuffer = KeyedRange<Rkey>;

impl<K: Copy> KeyedRange<K> {
    #[inline]
    pub fn size(self) -> usize {
        self.len as usize
    }

    /// Panics unless the part lies within the range.
    #[inline]
    pub fn part(self, offset: usize, len: usize) -> Self {
        assert!(offset <= self.size() && len <= self.size() - offset, "a part outside its range");
        Self { address: self.address.wrapping_add(offset as u64), len: len as u64, key: self.key }
    }
}

impl Sge {
    /// Splits it evenly. An empty range has no SGE, since devices take a length of 0 to mean 2 GiB.
    #[inline]
    pub(super) fn split(self, most: usize) -> impl ExactSizeIterator<Item = Self> {
        let count = most.min(self.size());
        let boundary = move |index: usize| if count == 1 { self.size() * index } else { self.size() * index / count };
        (0..count).map(move |index| self.part(boundary(index), boundary(index + 1) - boundary(index)))
    }
}

impl RemoteBuffer {
    pub const ENCODED_LEN: usize = 20;

    pub fn new(address: u64, len: usize, rkey: u32) -> Self {
        Self { address, len: len as u64, key: Rkey(rkey) }
    }

    pub fn address_and_rkey(self) -> (u64, u32) {
        (self.address, self.key.0)
    }

    /// For sending to the peer inside an RDMA message.
    pub fn encode(self) -> [u8; Self::ENCODED_LEN] {
        let mut bytes = [0; Self::ENCODED_LEN];
        bytes[..8].copy_from_slice(&self.address.to_le_bytes());
        bytes[8..16].copy_from_slice(&self.len.to_le_bytes());
        bytes[16..].copy_from_slice(&self.key.0.to_le_bytes());
        bytes
    }

    pub fn decode(bytes: [u8; Self::ENCODED_LEN]) -> Self {
        let number = |range: Range<usize>| bytes[range].iter().rev().fold(0, |sum, byte| sum << 8 | u64::from(*byte));
        Self { address: number(0..8), len: number(8..16), key: Rkey(number(16..20) as u32) }
    }
}

/// One range of memory in which each queue pair has a part, perhaps with a key of its own.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct QpRanges<K> {
    whole: KeyedRange<K>,
    keys: Vec<K>,
    /// How far each part really lies from its place in the whole. Empty where the parts follow each other.
    #[serde(skip)]
    shifts: Vec<u64>,
}

impl<K: Copy + Default> QpRanges<K> {
    /// `parts` follow each other in memory: one for each queue pair, or one for all.
    pub fn of(parts: impl IntoIterator<Item = KeyedRange<K>>) -> Self {
        let parts: Vec<_> = parts.into_iter().collect();
        let len = parts.iter().map(|part| part.len).sum();
        let whole = KeyedRange { len, ..parts.first().copied().unwrap_or_default() };
        Self { whole, keys: parts.iter().map(|part| part.key).collect(), shifts: Vec::new() }
    }

    /// Each queue pair's part lies anywhere, and counts as `each` bytes of the whole. Panics if one has fewer.
    pub fn scattered(parts: impl IntoIterator<Item = KeyedRange<K>>, each: usize) -> Self {
        let parts: Vec<_> = parts.into_iter().map(|part| part.part(0, each)).collect();
        let joined = Self::of(parts.iter().copied());
        let place = |qp: usize| joined.whole.address.wrapping_add((qp * each) as u64);
        Self {
            shifts: parts.iter().enumerate().map(|(qp, part)| part.address.wrapping_sub(place(qp))).collect(),
            ..joined
        }
    }

    pub fn size(&self) -> usize {
        self.whole.size()
    }

    /// `offset` counts from the start of the whole.
    #[inline]
    pub fn part(&self, qp: usize, offset: usize, len: usize) -> KeyedRange<K> {
        let KeyedRange { address, len, key } = self.whole.part(offset, len);
        let address = self.shifts.get(qp).map_or(address, |shift| address.wrapping_add(*shift));
        KeyedRange { address, len, key: self.keys.get(qp).copied().unwrap_or(key) }
    }
}

/// A device's own side of a memory region. Dropping it deregisters the memory.
pub trait MrHandle: Send + Sync {
    fn keys(&self) -> (Lkey, Rkey);
    /// Changes the access in place, where the device can.
    fn change_access(&mut self, access: AccessFlags) -> Result<()>;
}

pub struct MemoryRegion {
    // Dropped first, so that the memory is deregistered before it is freed.
    handle: Box<dyn MrHandle>,
    buffer: Buffer,
    address: u64,
    len: u64,
}

impl MemoryRegion {
    /// `register` is given the range's address, once that is known to lie within the buffer.
    pub(super) fn new<H: MrHandle + 'static>(
        buffer: &Buffer,
        range: Range<usize>,
        register: impl FnOnce(u64) -> Result<H>,
    ) -> Result<Self> {
        assert!(range.start <= range.end && range.end <= buffer.size(), "a region outside its buffer");
        let address = buffer.address() + range.start as u64;
        Ok(Self { handle: Box::new(register(address)?), buffer: buffer.clone(), address, len: range.len() as u64 })
    }

    /// The whole buffer, of which the region may be a part.
    pub fn buffer(&self) -> &Buffer {
        &self.buffer
    }

    pub fn local(&self) -> Sge {
        Sge { address: self.address, len: self.len, key: self.handle.keys().0 }
    }

    pub fn remote(&self) -> RemoteBuffer {
        RemoteBuffer { address: self.address, len: self.len, key: self.handle.keys().1 }
    }

    pub fn change_access(&mut self, access: AccessFlags) -> Result<()> {
        self.handle.change_access(access)
    }
}
