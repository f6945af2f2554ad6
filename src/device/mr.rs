//! Registered memory.

use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Opcode;
use crate::error::Result;
use crate::host::memory::Buffer;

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

/// Registered bytes, here or at the peer, with the key that opens them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Span {
    pub(super) address: u64,
    pub(super) len: u64,
    pub(super) key: u32,
}

impl Span {
    pub const ENCODED_LEN: usize = 20;

    pub fn size(self) -> usize {
        self.len as usize
    }

    #[inline]
    pub fn part(self, offset: usize, len: usize) -> Self {
        assert!(offset as u64 + len as u64 <= self.len, "a part outside its span");
        Self { address: self.address.wrapping_add(offset as u64), len: len as u64, key: self.key }
    }

    /// For telling the peer of a span inside a message.
    pub fn encode(self) -> [u8; Self::ENCODED_LEN] {
        let mut bytes = [0; Self::ENCODED_LEN];
        bytes[..8].copy_from_slice(&self.address.to_le_bytes());
        bytes[8..16].copy_from_slice(&self.len.to_le_bytes());
        bytes[16..].copy_from_slice(&self.key.to_le_bytes());
        bytes
    }

    pub fn decode(bytes: [u8; Self::ENCODED_LEN]) -> Self {
        let number = |range: Range<usize>| bytes[range].iter().rev().fold(0, |sum, byte| sum << 8 | u64::from(*byte));
        Self { address: number(0..8), len: number(8..16), key: number(16..20) as u32 }
    }
}

/// Memory that is cut into lanes, each of which may have a key of its own.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Spans {
    whole: Span,
    keys: Vec<u32>,
}

impl Spans {
    /// `parts` follow each other in memory: one for each lane, or one for all.
    pub fn of(parts: impl IntoIterator<Item = Span>) -> Self {
        let parts: Vec<_> = parts.into_iter().collect();
        let whole = Span { len: parts.iter().map(|part| part.len).sum(), ..parts.first().copied().unwrap_or_default() };
        Self { whole, keys: parts.iter().map(|part| part.key).collect() }
    }

    pub fn size(&self) -> usize {
        self.whole.size()
    }

    #[inline]
    pub fn part(&self, qp: usize, offset: usize, len: usize) -> Span {
        Span { key: self.keys.get(qp).copied().unwrap_or(self.whole.key), ..self.whole.part(offset, len) }
    }
}

/// A device's hold on memory, which ends when this is dropped.
pub trait MrHandle: Send + Sync {
    /// The local and the remote key.
    fn keys(&self) -> (u32, u32);
    /// Changes the access in place, where the device can.
    fn change_access(&mut self, access: AccessFlags) -> Result<()>;
}

pub struct MemoryRegion {
    // Dropped first: the device lets go before the memory does.
    registration: Box<dyn MrHandle>,
    buffer: Arc<Buffer>,
    range: Range<usize>,
}

impl MemoryRegion {
    pub(super) fn new(registration: impl MrHandle + 'static, buffer: &Arc<Buffer>, range: Range<usize>) -> Self {
        assert!(range.end <= buffer.size(), "a region outside its buffer");
        Self { registration: Box::new(registration), buffer: buffer.clone(), range }
    }

    pub fn buffer(&self) -> &Arc<Buffer> {
        &self.buffer
    }

    /// The region as this end's requests name it.
    pub fn local(&self) -> Span {
        self.span(self.registration.keys().0)
    }

    /// The region as the peer's requests name it.
    pub fn remote(&self) -> Span {
        self.span(self.registration.keys().1)
    }

    pub fn change_access(&mut self, access: AccessFlags) -> Result<()> {
        self.registration.change_access(access)
    }

    fn span(&self, key: u32) -> Span {
        Span { address: self.buffer.address() + self.range.start as u64, len: self.range.len() as u64, key }
    }
}
