//! Memory regions, and the keyed ranges that work requests name.

use std::ops::Range;
use std::sync::atomic::{AtomicU32, Ordering};

use model::error::{Error, Result, failed};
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

/// Tells the protection domains of one process apart, for as long as it runs. The default is none of them.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct DomainId(u32);

impl DomainId {
    pub(super) fn unused() -> Self {
        static LAST: AtomicU32 = AtomicU32::new(0);
        let last = LAST.fetch_update(Ordering::Relaxed, Ordering::Relaxed, |last| last.checked_add(1));
        Self(last.expect("the numbers of protection domains have run out") + 1)
    }

    /// Whether a queue of this domain may take a receive into memory of `owner`. A card may hand a small message
    /// to the CPU, which copies it to the receive's address with no key, and a domain keeps only its own memory
    /// mapped. A range that has no domain is empty.
    #[inline(always)]
    pub(super) fn admits(self, owner: Self) -> bool {
        owner == self || owner == Self::default()
    }
}

#[cold]
pub(super) fn foreign_receive(qp: usize) -> Error {
    failed!("a receive on queue pair {qp} names memory of another protection domain")
}

/// A local key, and the protection domain that issued it. As one word, it costs the loops no more than a key alone.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Lkey(u64);

impl Lkey {
    pub(super) fn new(number: u32, domain: DomainId) -> Self {
        Self(u64::from(domain.0) << 32 | u64::from(number))
    }

    /// Another key of the same domain.
    #[inline(always)]
    pub(super) fn renumbered(self, number: u32) -> Self {
        Self::new(number, self.domain())
    }

    /// What the device knows it by.
    #[inline(always)]
    pub(super) fn number(self) -> u32 {
        self.0 as u32
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Rkey(pub(super) u32);

/// [`Lkey`] or [`Rkey`].
pub trait Key: Copy + Default {
    /// Of a peer's key, nothing is known.
    fn domain(self) -> DomainId {
        DomainId::default()
    }
}

impl Key for Rkey {}

impl Key for Lkey {
    #[inline(always)]
    fn domain(self) -> DomainId {
        DomainId((self.0 >> 32) as u32)
    }
}

/// A range of registered memory, with the key that gives access to it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct KeyedRange<K> {
    pub(super) address: u64,
    pub(super) len: u64,
    pub(super) key: K,
}

/// Memory at this end. One that is not empty lies in memory that was registered in its protection domain, since
/// only a [`MemoryRegion`] makes one, and all others are parts of that.
///
/// ```
/// fn first_word(region: &rdmabench_device::MemoryRegion) -> rdmabench_device::Sge {
///     region.local().part(0, 8)
/// }
/// fn is_received<T: serde::de::DeserializeOwned>() {}
/// is_received::<rdmabench_device::RemoteBuffer>();
/// ```
///
/// It cannot be given another address:
///
/// ```compile_fail,E0451
/// let forged = rdmabench_device::Sge { address: 4096, len: 8, ..Default::default() };
/// ```
///
/// Nor can it come from a peer or a file, alone or among others:
///
/// ```compile_fail,E0277
/// fn is_received<T: serde::de::DeserializeOwned>() {}
/// is_received::<rdmabench_device::Sge>();
/// ```
///
/// ```compile_fail,E0277
/// fn is_received<T: serde::de::DeserializeOwned>() {}
/// is_received::<rdmabench_device::QpRanges<rdmabench_device::Lkey>>();
/// ```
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
    #[inline]
    pub fn encode(self) -> [u8; Self::ENCODED_LEN] {
        let mut bytes = [0; Self::ENCODED_LEN];
        bytes[..8].copy_from_slice(&self.address.to_le_bytes());
        bytes[8..16].copy_from_slice(&self.len.to_le_bytes());
        bytes[16..].copy_from_slice(&self.key.0.to_le_bytes());
        bytes
    }

    #[inline]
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
    /// Where the parts do not follow each other, these are the memory, and `whole` is empty.
    #[serde(skip, default = "Vec::new")]
    scattered: Vec<KeyedRange<K>>,
}

impl<K: Key> QpRanges<K> {
    /// One part for each queue pair, or one for all. Panics unless they follow each other, in one protection domain.
    pub fn of(parts: impl IntoIterator<Item = KeyedRange<K>>) -> Self {
        let parts = Vec::from_iter(parts);
        let mut whole = KeyedRange { len: 0, ..parts.first().copied().unwrap_or_default() };
        for part in &parts {
            assert!(part.address.wrapping_sub(whole.address) == whole.len, "parts that do not adjoin");
            assert!(part.key.domain() == whole.key.domain(), "parts of several protection domains");
            whole.len += part.len;
        }
        Self { whole, keys: parts.iter().map(|part| part.key).collect(), scattered: Vec::new() }
    }

    /// Each queue pair's part lies anywhere, and counts as `each` bytes of the whole. Panics if one has fewer.
    pub fn scattered(parts: impl IntoIterator<Item = KeyedRange<K>>, each: usize) -> Self {
        let scattered = Vec::from_iter(parts.into_iter().map(|part| part.part(0, each)));
        Self { whole: KeyedRange::default(), keys: Vec::new(), scattered }
    }

    pub fn size(&self) -> usize {
        self.whole.size() + self.scattered.iter().map(|part| part.size()).sum::<usize>()
    }

    /// `offset` counts from the start of the whole. Panics unless the range lies in the memory.
    #[inline]
    pub fn part(&self, qp: usize, offset: usize, len: usize) -> KeyedRange<K> {
        if let Some(own) = self.scattered.get(qp) {
            return own.part(offset.wrapping_sub(qp * own.size()), len);
        }
        let part = self.whole.part(offset, len);
        KeyedRange { key: self.keys.get(qp).copied().unwrap_or(part.key), ..part }
    }
}

/// A device's own side of a memory region. Dropping it deregisters the memory.
pub(crate) trait MrHandle: Send + Sync {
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

    #[inline]
    pub fn local(&self) -> Sge {
        Sge { address: self.address, len: self.len, key: self.handle.keys().0 }
    }

    #[inline]
    pub fn remote(&self) -> RemoteBuffer {
        RemoteBuffer { address: self.address, len: self.len, key: self.handle.keys().1 }
    }

    pub fn change_access(&mut self, access: AccessFlags) -> Result<()> {
        self.handle.change_access(access)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn range(address: u64, key: u32, domain: u32) -> Sge {
        Sge { address, len: 100, key: Lkey::new(key, DomainId(domain)) }
    }

    #[test]
    fn each_queue_pair_has_its_own_place_and_key() {
        let adjoining = QpRanges::of([range(1000, 7, 1), range(1100, 8, 1)]);
        assert_eq!((adjoining.size(), adjoining.part(1, 110, 5)), (200, range(1110, 8, 1).part(0, 5)));
        let scattered = QpRanges::scattered([range(5000, 7, 1), range(1000, 8, 1)], 60);
        assert_eq!((scattered.size(), scattered.part(1, 70, 50)), (120, range(1010, 8, 1).part(0, 50)));
    }

    #[test]
    #[should_panic = "do not adjoin"]
    fn the_gap_between_two_parts_is_no_memory() {
        QpRanges::of([range(1000, 7, 1), range(5000, 8, 1)]);
    }

    #[test]
    #[should_panic = "several protection domains"]
    fn one_domain_does_not_answer_for_the_memory_of_another() {
        QpRanges::of([range(1000, 7, 1), range(1100, 8, 2)]);
    }

    #[test]
    #[should_panic = "outside its range"]
    fn a_scattered_part_does_not_reach_past_its_own_memory() {
        QpRanges::scattered([range(5000, 7, 1), range(1000, 8, 1)], 100).part(0, 150, 8);
    }
}
