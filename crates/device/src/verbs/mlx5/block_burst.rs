//! Bursts of reads or writes that each go to a block of a table.

use super::sq::{Doorbell, Ring, Sq};
use super::wqe::{self, Mlx5SendWr, Outline, Segment};
use crate::blocks::Block;
use crate::burst::{ListWriter, Posted};
use crate::{BlockTable, Burst, SlotCycle};

/// A control segment, a remote address and one pointer.
const SEGMENTS: u32 = 3;

#[inline(always)]
pub fn post(sq: &mut Sq, doorbell: &mut Doorbell, wr: &Mlx5SendWr, table: &BlockTable, burst: Burst) -> Posted {
    let is_plain =
        matches!(wr.outline, Outline { data_index: 2, segments: SEGMENTS, inline_bytes: 0, is_long: false, .. });
    if !is_plain || sq.most_segments < SEGMENTS || table.block_len() == 0 {
        return Ok(());
    }
    sq.check_room_for(burst.most())?;
    sq.any_id = wr.id;
    sq.contents.forget();
    let (blocks, indices) = table.starting_at(burst.cadence.posted.get());
    let mut writer = BlockWriter {
        ring: sq.ring,
        record: sq.record,
        doorbell: *doorbell,
        position: sq.posted,
        control: [sq.head_of(wr), wr.outline.control[1]],
        len_field: wqe::pair(table.block_len(), 0),
        blocks,
        indices,
    };
    let posted = burst.post_with(&mut writer);
    (sq.posted, *doorbell) = (writer.position, writer.doorbell);
    posted
}

/// Writes whole WQEs into a ring that has room for them.
struct BlockWriter<'a> {
    ring: Ring,
    record: *mut u32,
    doorbell: Doorbell,
    position: u64,
    /// Unsignaled, and without an index.
    control: Segment,
    len_field: u64,
    blocks: &'a [Block],
    indices: SlotCycle,
}

impl BlockWriter<'_> {
    #[inline(always)]
    fn write(&mut self, flags: u64) {
        // SAFETY: the index is of the table, and the segments lie within one block of the ring.
        unsafe {
            let block = self.blocks.get_unchecked(self.indices.advance() as usize);
            self.ring.block(self.position).cast::<[Segment; SEGMENTS as usize]>().write([
                [self.control[0] | wqe::index_field(self.position), self.control[1] | flags],
                [block.remote_address.to_be(), wqe::pair(block.rkey, 0)],
                [self.len_field | wqe::pair(0, block.lkey), block.local_address.to_be()],
            ]);
        }
        self.position += 1;
    }
}

impl ListWriter for BlockWriter<'_> {
    #[inline(always)]
    fn write_unsignaled(&mut self) {
        self.write(0);
    }

    #[inline(always)]
    fn write_signaled(&mut self, id: u64) {
        self.ring.set_receipt(self.position, id, 1);
        self.write(wqe::SIGNALED);
    }

    #[inline(always)]
    fn ring_doorbell(&mut self) -> Posted {
        let head = self.control[0] | wqe::index_field(self.position - 1);
        // SAFETY: the record is this queue's.
        unsafe { self.doorbell.ring(self.record, self.position, |register| register.write_volatile(head)) };
        Ok(())
    }
}
