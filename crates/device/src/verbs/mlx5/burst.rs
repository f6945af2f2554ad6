//! Bursts of WQEs.
//!
//! From one lap of the ring to the next they differ only in their control segments, if a whole number of them, and of
//! their slot cycles, fits the ring. The rest is then written on the first lap, and is still there on every later one.

use model::error::Result;

use super::sq::{Doorbell, Ring, Sq};
use super::wqe::{self, Mlx5SendWr, Outline, Segment};
use crate::burst::ListWriter;
use crate::memory::{copy_racing, equals_racing};
use crate::{Burst, SlotCycle};

/// What an unbroken series of bursts of one request has left in a ring.
pub struct RingContents {
    is_known: bool,
    outline: Outline,
    inline_bytes: Vec<u8>,
    /// As the last burst left it.
    slots: SlotCycle,
    /// From this position on, the ring already holds each WQE.
    complete_at: u64,
}

impl RingContents {
    pub fn with_room(inline_bytes: usize) -> Self {
        let (outline, inline_bytes) = (Outline::default(), Vec::with_capacity(inline_bytes));
        Self { is_known: false, outline, inline_bytes, slots: SlotCycle::FIXED, complete_at: u64::MAX }
    }

    #[inline(always)]
    pub fn forget(&mut self) {
        self.is_known = false;
    }

    #[inline(always)]
    fn goes_on_with(&self, wr: &Mlx5SendWr, slots: SlotCycle) -> bool {
        if !self.is_known || self.outline != wr.outline || self.slots != slots {
            return false;
        }
        // SAFETY: an inline request keeps its source mapped, and an equal outline has the same length.
        wr.outline.inline_bytes == 0 || unsafe { equals_racing(wr.outline.inline_source as _, &self.inline_bytes) }
    }

    #[cold]
    fn start_anew(&mut self, wr: &Mlx5SendWr, slots: SlotCycle, position: u64, ring_blocks: u64) {
        let outline = wr.outline;
        let blocks = u64::from(outline.blocks);
        let repeats = ring_blocks.is_multiple_of(blocks) && slots.repeats_after(ring_blocks / blocks);
        self.complete_at = if repeats { position + ring_blocks } else { u64::MAX };
        (self.is_known, self.outline) = (true, outline);
        if outline.inline_bytes > 0 {
            self.inline_bytes.resize(outline.inline_bytes as usize, 0);
            // SAFETY: as above.
            unsafe { copy_racing(self.inline_bytes.as_mut_ptr(), outline.inline_source as _, self.inline_bytes.len()) };
        }
    }
}

/// It leaves messages that would gain from BlueFlame.
#[inline(always)]
pub fn may_post<F>(sq: &Sq, burst: &Burst<F>) -> bool {
    burst.next < burst.end && !sq.one_in_flight && sq.has_room_for(burst.end - burst.next)
}

#[inline(always)]
pub fn post(
    sq: &mut Sq,
    doorbell: &mut Doorbell,
    wr: &Mlx5SendWr,
    burst: &mut Burst<impl FnMut(u64) -> u64>,
) -> Result<()> {
    let (outline, first) = (&wr.outline, burst.next);
    if !may_post(sq, burst) || !sq.takes(wr, &burst.slots) {
        return Ok(());
    }
    sq.any_id = wr.id;

    if !sq.contents.goes_on_with(wr, burst.slots) {
        sq.contents.start_anew(wr, burst.slots, sq.posted, sq.ring.blocks());
    }
    let posted = if sq.posted < sq.contents.complete_at {
        write_whole::<true>(sq, doorbell, move || wr, burst)
    } else {
        let (control, blocks) = ([sq.head_of(wr), outline.control[1]], outline.blocks.into());
        let mut writer = ControlWriter {
            ring: sq.ring,
            record: sq.record,
            doorbell: *doorbell,
            position: sq.posted,
            control,
            blocks,
        };
        let posted = burst.post_with(&mut writer);
        (sq.posted, *doorbell) = (writer.position, writer.doorbell);
        burst.slots.skip(burst.next - first);
        posted
    };
    sq.contents.slots = burst.slots;
    posted
}

#[inline(always)]
pub fn post_mixed(
    sq: &mut Sq,
    doorbell: &mut Doorbell,
    parts: &[Mlx5SendWr],
    draw: impl Fn() -> usize + Copy,
    burst: &mut Burst<impl FnMut(u64) -> u64>,
) -> Result<()> {
    let Some(first) = parts.first() else { return Ok(()) };
    if !may_post(sq, burst) {
        return Ok(());
    }
    sq.any_id = first.id;
    sq.contents.forget();
    let most_segments = sq.most_segments;
    write_whole::<false>(
        sq,
        doorbell,
        #[inline(always)]
        move || {
            let wr = &parts[draw()];
            assert!(wr.outline.segments <= most_segments, "a request larger than its queue pair was made for");
            wr
        },
        burst,
    )
}

/// Each request that `next` gives fits the queue pair, and the burst's slots admit it if it `MOVES`.
#[inline(always)]
fn write_whole<'a, const MOVES: bool>(
    sq: &mut Sq,
    doorbell: &mut Doorbell,
    next: impl Fn() -> &'a Mlx5SendWr + Copy,

    burst: &mut Burst<impl FnMut(u64) -> u64>,
) -> Result<()> {
    let mut writer =
        WqeWriter::<_, MOVES> { sq, doorbell: *doorbell, position: sq.posted, head: 0, next, slots: burst.slots };
    let posted = burst.post_with(&mut writer);
    burst.slots.offset = writer.slots.offset;
    (*doorbell, sq.posted) = (writer.doorbell, writer.position);
    posted
}

/// Writes whole WQEs into blocks that are free.
#[derive(Clone, Copy)]
struct WqeWriter<'a, N, const MOVES: bool> {
    sq: &'a Sq,
    doorbell: Doorbell,
    position: u64,
    /// Of the last WQE.
    head: u64,
    next: N,
    slots: SlotCycle,
}

impl<'a, N: Fn() -> &'a Mlx5SendWr + Copy, const MOVES: bool> WqeWriter<'_, N, MOVES> {
    #[inline(always)]
    fn write(&mut self, wr: &Mlx5SendWr, flags: u64) {
        // SAFETY: see `write_whole`.
        self.head = unsafe { self.sq.write_wqe(self.position, wr, flags) };
        if MOVES && let offset @ 1.. = self.slots.advance() {
            self.sq.move_wqe(self.position, wr, offset);
        }
        self.position += u64::from(wr.outline.blocks);
    }
}

impl<'a, N: Fn() -> &'a Mlx5SendWr + Copy, const MOVES: bool> ListWriter for WqeWriter<'_, N, MOVES> {
    #[inline(always)]
    fn start_list(&mut self) {}

    #[inline(always)]
    fn write_unsignaled(&mut self) {
        self.write((self.next)(), 0);
    }

    #[inline(always)]
    fn write_signaled(&mut self, id: u64) {
        let wr = (self.next)();
        self.sq.ring.set_receipt(self.position, id, wr.outline.blocks.into());
        self.write(wr, wqe::SIGNALED);
    }

    #[inline(always)]
    fn ring_doorbell(&mut self) -> Result<()> {
        let head = self.head;
        // SAFETY: the record is this queue's.
        unsafe { self.doorbell.ring(self.sq.record, self.position, |register| register.write_volatile(head)) };
        Ok(())
    }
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
    blocks: u64,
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
        unsafe { self.ring.block(self.position).write([self.head_at(self.position), self.control[1] | flags]) };
        self.position += self.blocks;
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
        let Self { ring, mut position, control, blocks, .. } = *self;
        for _ in 0..count {
            let wqe = ring.block(position);
            // SAFETY: the segment lies within the ring.
            unsafe {
                wqe.write(control);
                wqe.byte_add(wqe::INDEX_OFFSET).cast::<u16>().write_unaligned((position as u16).to_be());
            }
            position += blocks;
        }
        self.position = position;
    }

    #[inline(always)]
    fn write_signaled(&mut self, id: u64) {
        self.ring.set_receipt(self.position, id, self.blocks);
        self.write(wqe::SIGNALED);
    }

    #[inline(always)]
    fn ring_doorbell(&mut self) -> Result<()> {
        let head = self.head_at(self.position - self.blocks);
        // SAFETY: the record is this queue's.
        unsafe { self.doorbell.ring(self.record, self.position, |register| register.write_volatile(head)) };
        Ok(())
    }
}
