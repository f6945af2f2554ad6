//! A table of scattered blocks, each with its place at both ends, that a queue pair's messages go through in turn.

use super::{RemoteBuffer, Sge, SlotCycle};

/// As small as it can be, since a request may have millions.
#[derive(Clone, Copy)]
pub(super) struct Block {
    pub local_address: u64,
    pub remote_address: u64,
    pub lkey: u32,
    pub rkey: u32,
}

/// All its blocks have one length, and lie in memory of one protection domain.
pub struct BlockTable {
    blocks: Box<[Block]>,
    first: Sge,
}

impl BlockTable {
    /// Panics unless there are some, and they are alike.
    pub fn new(places: impl ExactSizeIterator<Item = (Sge, RemoteBuffer)>) -> Self {
        let (mut blocks, mut first) = (Vec::with_capacity(places.len()), None);
        for (local, remote) in places {
            let first: Sge = *first.get_or_insert(local);
            assert!(local.len == first.len && first.key.renumbered(local.key.number()) == local.key, "unlike blocks");
            let (local_address, lkey) = (local.address, local.key.number());
            blocks.push(Block { local_address, remote_address: remote.address, lkey, rkey: remote.key.0 });
        }
        Self { blocks: blocks.into(), first: first.expect("a table without a block") }
    }

    #[inline(always)]
    pub fn get(&self, index: usize) -> (Sge, RemoteBuffer) {
        let (block, Sge { len, key, .. }) = (self.blocks[index], self.first);
        let local = Sge { address: block.local_address, len, key: key.renumbered(block.lkey) };
        (local, RemoteBuffer::new(block.remote_address, len as usize, block.rkey))
    }

    #[inline(always)]
    pub(super) fn block_len(&self) -> u32 {
        self.first.len as u32
    }

    /// The blocks, and a cycle of indices below their number that starts at this message's.
    #[inline(always)]
    pub(super) fn starting_at(&self, number: u64) -> (&[Block], SlotCycle) {
        (&self.blocks, SlotCycle::of_indices(self.blocks.len() as u64, number))
    }
}
