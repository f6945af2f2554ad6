//! Bursts in which each WQE is a copy of one of several.

use super::image::Image;
use super::sq::{Doorbell, Ring, Sq};
use super::wqe::Mlx5SendWr;
use crate::burst::{ListWriter, Posted};
use crate::{Burst, Copies};

type Parts<'a> = &'a [Copies<Mlx5SendWr>];

#[inline(always)]
pub fn post(
    sq: &mut Sq,
    doorbell: &mut Doorbell,
    parts: Parts,
    draw: impl FnMut(usize) -> usize,
    burst: Burst,
) -> Posted {
    let Some(first) = parts.first() else { return Ok(()) };
    sq.check_room_for(burst.most())?;
    sq.any_id = first.wr.id;
    sq.contents.forget();
    if super::has_wide_stores() {
        // SAFETY: that was just asked.
        unsafe { write_wide(sq, doorbell, parts, draw, burst) }
    } else {
        write(sq, doorbell, parts, draw, burst)
    }
}

/// # Safety
/// See [`super::has_wide_stores`].
#[cfg_attr(target_arch = "x86_64", target_feature(enable = "avx,movbe"))]
unsafe fn write_wide(
    sq: &mut Sq,
    doorbell: &mut Doorbell,
    parts: Parts,
    draw: impl FnMut(usize) -> usize,
    burst: Burst,
) -> Posted {
    write(sq, doorbell, parts, draw, burst)
}

#[inline(always)]
fn write(sq: &mut Sq, doorbell: &mut Doorbell, parts: Parts, draw: impl FnMut(usize) -> usize, burst: Burst) -> Posted {
    let (ring, record, position) = (sq.ring, sq.record, sq.posted);
    let mut writer = PartWriter { ring, record, doorbell, position, last: &parts[0].prepared, parts, draw };
    let posted = burst.post_with(&mut writer);
    sq.posted = writer.position;
    posted
}

struct PartWriter<'a, D> {
    ring: Ring,
    record: *mut u32,
    doorbell: &'a mut Doorbell,
    position: u64,
    /// That of the last WQE.
    last: &'a Image,
    parts: Parts<'a>,
    draw: D,
}

impl<D: FnMut(usize) -> usize> ListWriter for PartWriter<'_, D> {
    #[inline(always)]
    fn write_unsignaled(&mut self) {
        self.last = &self.parts[(self.draw)(self.parts.len())].prepared;
        self.position = self.last.copy_to(self.ring, self.position, false);
    }

    #[inline(always)]
    fn write_signaled(&mut self, id: u64) {
        self.last = &self.parts[(self.draw)(self.parts.len())].prepared;
        self.ring.set_receipt(self.position, id, self.last.blocks);
        self.position = self.last.copy_to(self.ring, self.position, true);
    }

    #[inline(always)]
    fn ring_doorbell(&mut self) -> Posted {
        let head = self.last.head_at(self.position - self.last.blocks);
        // SAFETY: the record is this queue's.
        unsafe { self.doorbell.ring(self.record, self.position, |register| register.write_volatile(head)) };
        Ok(())
    }
}
