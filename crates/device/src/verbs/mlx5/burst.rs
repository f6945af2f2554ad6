//! Bursts of whole WQEs.

use super::sq::{Doorbell, Sq};
use super::wqe::{self, Mlx5SendWr};
use crate::burst::{ListWriter, Posted};
use crate::{Burst, SlotCycle};

#[inline(always)]
pub fn post_parts(
    sq: &mut Sq,
    doorbell: &mut Doorbell,
    parts: &[Mlx5SendWr],
    mut draw: impl FnMut() -> usize,
    burst: Burst,
) -> Posted {
    let Some(first) = parts.first() else { return Ok(()) };
    sq.check_room_for(burst.most())?;
    sq.any_id = first.id;
    sq.contents.forget();
    let (most_segments, mut slots) = (sq.most_segments, SlotCycle::FIXED);
    // SAFETY: each request is checked.
    unsafe {
        post_whole::<false>(
            sq,
            doorbell,
            #[inline(always)]
            move || {
                let wr = &parts[draw()];
                assert!(wr.outline.segments <= most_segments, "a request larger than its queue pair was made for");
                wr
            },
            &mut slots,
            burst,
        )
    }
}

/// # Safety
/// Each request that `next` gives fits the queue pair, and the slots admit it if it `MOVES`.
#[inline(always)]
pub unsafe fn post_whole<'a, const MOVES: bool>(
    sq: &mut Sq,
    doorbell: &mut Doorbell,
    next: impl FnMut() -> &'a Mlx5SendWr,
    slots: &mut SlotCycle,
    burst: Burst,
) -> Posted {
    let mut writer =
        WqeWriter::<_, MOVES> { sq, doorbell: *doorbell, position: sq.posted, head: 0, next, slots: *slots };
    let posted = burst.post_with(&mut writer);
    slots.offset = writer.slots.offset;
    (*doorbell, sq.posted) = (writer.doorbell, writer.position);
    posted
}

/// Writes whole WQEs into blocks that are free.
struct WqeWriter<'a, N, const MOVES: bool> {
    sq: &'a Sq,
    doorbell: Doorbell,
    position: u64,
    /// Of the last WQE.
    head: u64,
    next: N,
    slots: SlotCycle,
}

impl<N, const MOVES: bool> WqeWriter<'_, N, MOVES> {
    #[inline(always)]
    fn write(&mut self, wr: &Mlx5SendWr, flags: u64) {
        // SAFETY: see `post_whole`.
        self.head = unsafe { self.sq.write_wqe(self.position, wr, flags) };
        if MOVES && let offset @ 1.. = self.slots.advance() {
            self.sq.move_wqe(self.position, wr, offset);
        }
        self.position += u64::from(wr.outline.blocks);
    }
}

impl<'a, N: FnMut() -> &'a Mlx5SendWr, const MOVES: bool> ListWriter for WqeWriter<'_, N, MOVES> {
    #[inline(always)]
    fn write_unsignaled(&mut self) {
        let wr = (self.next)();
        self.write(wr, 0);
    }

    #[inline(always)]
    fn write_signaled(&mut self, id: u64) {
        let wr = (self.next)();
        self.sq.ring.set_receipt(self.position, id, wr.outline.blocks.into());
        self.write(wr, wqe::SIGNALED);
    }

    #[inline(always)]
    fn ring_doorbell(&mut self) -> Posted {
        let head = self.head;
        // SAFETY: the record is this queue's.
        unsafe { self.doorbell.ring(self.sq.record, self.position, |register| register.write_volatile(head)) };
        Ok(())
    }
}
