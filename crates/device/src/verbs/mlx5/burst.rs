//! Bursts of WQEs that take one block each.
//!
//! From one lap of the ring to the next they differ only in their control segments, if a whole number of
//! slot cycles fits the ring. The rest is then written on the first lap, and is still there on every later one.

use std::ops::Range;

use model::error::Result;

use super::sq::{Doorbell, Ring, Sq};
use super::wqe::{self, BLOCK_BYTES, BLOCK_SEGMENTS, Mlx5SendWr, Segment};
use crate::burst::ListWriter;
use crate::{Burst, SlotCycle};

type Block = [Segment; BLOCK_SEGMENTS];

/// A WQE for the first slot: unsignaled, without an index, and with zeros after its last segment.
#[derive(Clone, Copy, Default, PartialEq)]
struct Template(Block);

impl Template {
    /// With its addresses moved on to another slot.
    #[inline(always)]
    fn at(self, offset: u64, wr: &Mlx5SendWr) -> Block {
        let Self(mut block) = self;
        let shift = |address: &mut u64| *address = u64::from_be(*address).wrapping_add(offset).to_be();
        if !wr.op.is_send() {
            shift(&mut block[1][0]);
        }
        let first_data = 1 + usize::from(!wr.op.is_send()) + usize::from(wr.op.is_atomic());
        // An empty datagram fills its block with the address vector.
        let end = if wr.is_inline || wr.local.len == 0 { first_data } else { wqe::segments(block[0]) as usize };
        block[first_data..end].iter_mut().for_each(|[_, address]| shift(address));
        block
    }
}

/// What earlier bursts have left in a ring. Any other post empties `positions`.
#[derive(Default)]
pub struct RingContents {
    template: Template,
    /// Where it was written.
    pub positions: Range<u64>,
    /// From here on, the ring already holds it.
    complete_at: u64,
    /// As it stands at the end of `positions`.
    filling: SlotCycle,
    /// As the last burst left it.
    posting: SlotCycle,
}

impl RingContents {
    /// Makes sure that the free blocks at `wanted` hold the template, each for its slot.
    #[inline(always)]
    fn fill(&mut self, ring: Ring, template: Template, wr: &Mlx5SendWr, slots: SlotCycle, wanted: Range<u64>) {
        if self.positions.is_empty() || self.template != template || self.posting != slots {
            let complete_at = if slots.repeats_after(ring.blocks()) { wanted.start + ring.blocks() } else { u64::MAX };
            *self =
                Self { template, positions: wanted.start..wanted.start, complete_at, filling: slots, posting: slots };
        }
        // SAFETY: a block lies within the ring.
        let write =
            |position, offset| unsafe { ring.segment(position, 0).cast::<Block>().write(template.at(offset, wr)) };
        // The template was made in this block.
        if slots.offset != 0 {
            write(wanted.start, slots.offset);
        }
        while self.positions.end < wanted.end.min(self.complete_at) {
            write(self.positions.end, self.filling.advance());
            self.positions.end += 1;
        }
    }
}

/// Leaves a burst of larger WQEs, and messages that would gain from BlueFlame.
#[inline(always)]
pub fn post(
    sq: &mut Sq,
    doorbell: &mut Doorbell,
    wr: &Mlx5SendWr,
    burst: &mut Burst<impl FnMut(u64) -> u64>,
) -> Result<()> {
    let count = burst.end.saturating_sub(burst.next);
    if count == 0
        || sq.one_in_flight
        || !sq.has_room_for(count)
        || !burst.slots.admits(wr.local.address, wr.local.len, wr.is_inline)
    {
        return Ok(());
    }
    let ring = sq.ring;
    let position = sq.posted;
    let first = ring.segment(position, 0).cast::<Block>();
    // SAFETY: the block lies within the ring, and is free.
    unsafe { first.write(Block::default()) };
    let Some(control) = sq.write_wqe(position, wr).filter(|control| wqe::blocks(*control) == 1) else {
        sq.contents.positions.end = 0;
        return Ok(());
    };
    let control = [control[0] ^ wqe::index_field(position), control[1] & !wqe::SIGNALED];
    // SAFETY: as above.
    let [_, second, third, fourth] = unsafe { first.read() };
    sq.contents.fill(ring, Template([control, second, third, fourth]), wr, burst.slots, position..position + count);
    sq.any_id = wr.id;
    let mut writer = ControlWriter { ring, record: sq.record, doorbell: *doorbell, position, control };
    let posted = burst.post_with(&mut writer);
    burst.slots.skip(writer.position - position);
    sq.contents.posting = burst.slots;
    sq.posted = writer.position;
    *doorbell = writer.doorbell;
    posted
}

/// Writes control segments into blocks that are free and have the rest of their WQEs.
#[derive(Clone, Copy)]
struct ControlWriter {
    ring: Ring,
    record: *mut u32,
    doorbell: Doorbell,
    position: u64,
    /// Unsignaled, and without an index.
    control: Segment,
}

impl ControlWriter {
    /// The first eight bytes of a WQE, which are also its doorbell.
    #[inline(always)]
    fn head_at(&self, position: u64) -> u64 {
        self.control[0] | wqe::index_field(position)
    }

    #[inline(always)]
    fn write(&mut self, flags: u64) {
        // SAFETY: the segment lies within the ring.
        unsafe { self.ring.segment(self.position, 0).write([self.head_at(self.position), self.control[1] | flags]) };
        self.position += 1;
    }
}

impl ListWriter for ControlWriter {
    #[inline(always)]
    fn start_list(&mut self) {}

    #[inline(always)]
    fn write_unsignaled(&mut self) {
        self.write(0);
    }

    /// Storing the index by itself is cheaper, where no doorbell needs it together with the rest.
    #[inline(always)]
    fn write_many_unsignaled(&mut self, count: u64) {
        let Self { ring, position, control, .. } = *self;
        let mut offset = ring.slot(position) * BLOCK_BYTES;
        for position in position..position + count {
            // SAFETY: the segment lies within the ring.
            unsafe {
                let wqe = ring.segment(0, 0).byte_add(offset);
                wqe.write(control);
                wqe.byte_add(wqe::INDEX_OFFSET).cast::<u16>().write_unaligned((position as u16).to_be());
            }
            offset = (offset + BLOCK_BYTES) & ((ring.blocks() - 1) as usize * BLOCK_BYTES);
        }
        self.position += count;
    }

    #[inline(always)]
    fn write_signaled(&mut self, id: u64) {
        self.ring.set_id(self.position, id);
        self.write(wqe::SIGNALED);
    }

    #[inline(always)]
    fn ring_doorbell(&mut self) -> Result<()> {
        let head = self.head_at(self.position - 1);
        // SAFETY: the record is this queue's.
        unsafe { self.doorbell.ring(self.record, self.position, |register| register.write_volatile(head)) };
        Ok(())
    }
}
