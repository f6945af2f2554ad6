//! Posting copies of one WQE.
//!
//! If a whole number of them fits the ring, each lies where one lay a lap before. They are then copied whole on the
//! first lap, and after that only their control segments are written, and any addresses that differ from lap to lap.

use super::image::{Address, Image};
use super::sq::{Doorbell, Sq};
use super::wqe::{self, Mlx5SendWr, Segment};
use crate::burst::{ListWriter, Posted, RHYTHMS};
use crate::memory::read_racing;
use crate::{Burst, Copies};

/// It takes pointers for the reason that a cadence has cells. All three are borrowed, and the ring has room.
type Write = unsafe fn(*mut Sq, *mut Doorbell, *mut Copies<Mlx5SendWr>, Burst);

/// Each by rhythm.
pub struct Writers {
    whole: [Write; RHYTHMS.len()],
    in_place: [Write; RHYTHMS.len()],
}

const WHOLE: u8 = 0;
const CONTROL: u8 = 1;
const CONTROL_AND_ADDRESSES: u8 = 2;

impl Writers {
    pub fn choose(has_unsettled_addresses: bool) -> &'static Self {
        const fn writing<const WHAT: u8>() -> [Write; RHYTHMS.len()] {
            [write::<WHAT, 0>, write::<WHAT, 1>, write::<WHAT, 2>, write::<WHAT, 3>, write::<WHAT, 4>]
        }
        const WIDE: [Write; RHYTHMS.len()] =
            [write_wide::<0>, write_wide::<1>, write_wide::<2>, write_wide::<3>, write_wide::<4>];
        match (super::has_wide_stores(), has_unsettled_addresses) {
            (true, true) => &const { Self { whole: WIDE, in_place: writing::<CONTROL_AND_ADDRESSES>() } },
            (true, false) => &const { Self { whole: WIDE, in_place: writing::<CONTROL>() } },
            (false, true) => {
                &const { Self { whole: writing::<WHOLE>(), in_place: writing::<CONTROL_AND_ADDRESSES>() } }
            }
            (false, false) => &const { Self { whole: writing::<WHOLE>(), in_place: writing::<CONTROL>() } },
        }
    }
}

/// What an unbroken series of copies has left in a ring.
#[derive(Default)]
pub struct RingContents {
    /// The serial of the image that it is being filled with, and of the one that it is full of. 0 stands for none.
    filling: u64,
    full_of: u64,
    full_at: u64,
}

impl RingContents {
    #[inline(always)]
    pub fn forget(&mut self) {
        (self.filling, self.full_of) = (0, 0);
    }
}

/// Says whether the ring has all of the next WQE but what differs from lap to lap.
#[inline(always)]
fn is_in_place(sq: &mut Sq, copies: &Copies<Mlx5SendWr>) -> bool {
    let image = &copies.prepared;
    if sq.contents.full_of == image.serial {
        return true;
    } else if sq.contents.filling != image.serial {
        start_filling(sq, copies);
    } else if sq.posted >= sq.contents.full_at {
        sq.contents.full_of = image.serial;
    }
    false
}

#[cold]
fn start_filling(sq: &mut Sq, Copies { wr, prepared: image, .. }: &Copies<Mlx5SendWr>) {
    // No WQE then goes around the ring's end.
    let fits = sq.ring.blocks().is_multiple_of(image.blocks) && sq.posted.is_multiple_of(image.blocks);
    let full_at = if image.can_stay && fits { sq.posted + sq.ring.blocks() } else { u64::MAX };
    sq.contents = RingContents { filling: image.serial, full_of: 0, full_at };
    sq.any_id = wr.id;
}

#[inline(always)]
pub fn post(sq: &mut Sq, doorbell: &mut Doorbell, copies: &mut Copies<Mlx5SendWr>, burst: Burst) -> Posted {
    let most = burst.most();
    if most == 1 && sq.is_next_alone() {
        let (id, is_signaled) = burst.cadence.take_one();
        return post_one::<true>(sq, doorbell, copies, id, is_signaled);
    }
    sq.check_room_for(most)?;
    let Writers { whole, in_place } = copies.prepared.writers;
    let writers = if is_in_place(sq, copies) { in_place } else { whole };
    // SAFETY: the writer was chosen for this processor, these copies and this ring's contents.
    unsafe { writers[burst.rhythm() as usize](sq, doorbell, copies, burst) };
    Ok(())
}

/// Unless it `MOVES`, the copies have one slot, and a marker.
#[inline(always)]
pub fn post_one<const MOVES: bool>(
    sq: &mut Sq,
    doorbell: &mut Doorbell,
    copies: &mut Copies<Mlx5SendWr>,
    id: u64,
    is_signaled: bool,
) -> Posted {
    sq.check_room_for(1)?;
    if sq.contents.full_of != copies.prepared.serial {
        copy_one::<MOVES>(sq, doorbell, copies, id, is_signaled);
        return Ok(());
    }
    let (image, position) = (&copies.prepared, sq.posted);
    let (wqe, head) = (sq.ring.block(position), image.head_at(position));
    // SAFETY: the ring is full of these copies, so this one lies within it. They keep their inline bytes mapped.
    unsafe {
        if is_signaled {
            sq.ring.set_receipt(position, id, image.blocks);
            wqe.write([head, image.control()[1] | wqe::SIGNALED]);
        } else {
            wqe.write([head, image.control()[1]]);
        }
        if MOVES && let Some(addresses) = &image.unsettled {
            write_addresses(wqe, addresses, copies.slots.advance());
        } else if !MOVES && let Some((byte, source)) = image.last_byte {
            wqe.cast::<u8>().add(byte).write(read_racing(source as *const u8));
        }
        sq.announce(doorbell, position..position + image.blocks, wqe, head, copies.wr.outline.blueflame_blocks);
    }
    Ok(())
}

#[inline(never)]
fn copy_one<const MOVES: bool>(
    sq: &mut Sq,
    doorbell: &mut Doorbell,
    copies: &mut Copies<Mlx5SendWr>,
    id: u64,
    is_signaled: bool,
) {
    is_in_place(sq, copies);
    let (image, ring, position) = (&copies.prepared, sq.ring, sq.posted);
    ring.set_receipt(position, id, image.blocks);
    let end = image.copy_to(ring, position, is_signaled);
    if MOVES {
        image.move_copy(ring, position, copies.slots.advance());
    } else if let Some((byte, source)) = image.last_byte {
        // SAFETY: the byte lies within the ring, and the copies keep their inline bytes mapped.
        unsafe { ring.byte(position, byte).write(read_racing(source as *const u8)) };
    }
    let blocks = copies.wr.outline.blueflame_blocks;
    // SAFETY: the block is the ring's.
    unsafe { sq.announce(doorbell, position..end, ring.block(position), image.head_at(position), blocks) };
}

/// # Safety
/// See [`Write`]. Unless it writes them whole, the ring is full of these copies, and `WHAT` suits them.
#[inline(always)]
unsafe fn write<const WHAT: u8, const RHYTHM: usize>(
    sq: *mut Sq,
    doorbell: *mut Doorbell,
    copies: *mut Copies<Mlx5SendWr>,
    burst: Burst,
) {
    // SAFETY: the caller's promise.
    unsafe {
        let offset = (*copies).slots.offset;
        let mut writer = CopyWriter::<WHAT> { sq, doorbell, copies, offset, position: (*sq).posted, head: 0 };
        let _never_fails = burst.post_in(RHYTHMS[RHYTHM], &mut writer);
        (*sq).posted = writer.position;
        if WHAT != CONTROL {
            (*copies).slots.offset = writer.offset;
        }
    }
}

/// # Safety
/// See [`Write`] and [`super::has_wide_stores`].
#[cfg_attr(target_arch = "x86_64", target_feature(enable = "avx,movbe"))]
unsafe fn write_wide<const RHYTHM: usize>(
    sq: *mut Sq,
    doorbell: *mut Doorbell,
    copies: *mut Copies<Mlx5SendWr>,
    burst: Burst,
) {
    // SAFETY: the caller's promise.
    unsafe { write::<WHOLE, RHYTHM>(sq, doorbell, copies, burst) }
}

/// # Safety
/// The WQE has both addresses, and does not go around the ring's end.
#[inline(always)]
unsafe fn write_addresses(wqe: *mut Segment, addresses: &[Address; 2], offset: u64) {
    for address in addresses {
        // SAFETY: the caller's promise.
        unsafe { wqe.byte_add(address.byte).cast::<u64>().write(address.at(offset)) };
    }
}

struct CopyWriter<const WHAT: u8> {
    sq: *const Sq,
    doorbell: *mut Doorbell,
    copies: *const Copies<Mlx5SendWr>,
    offset: u64,
    position: u64,
    /// Of the last WQE.
    head: u64,
}

// SAFETY, for each block below: see `write`.
impl<const WHAT: u8> CopyWriter<WHAT> {
    #[inline(always)]
    fn write(&mut self, id: Option<u64>) {
        unsafe {
            let (ring, position) = ((*self.sq).ring, self.position);
            let image: &Image = &(*self.copies).prepared;
            self.head = image.head_at(position);
            if WHAT == WHOLE {
                image.copy_to(ring, position, id.is_some());
                image.move_copy(ring, position, self.offset);
            } else {
                let flags = if id.is_some() { wqe::SIGNALED } else { 0 };
                ring.block(position).write([self.head, image.control()[1] | flags]);
            }
            if WHAT == CONTROL_AND_ADDRESSES {
                write_addresses(ring.block(position), image.unsettled.as_ref().unwrap_unchecked(), self.offset);
            }
            if WHAT != CONTROL {
                self.offset = (*self.copies).slots.after(self.offset);
            }
            if let Some(id) = id {
                ring.set_receipt(position, id, image.blocks);
            }
            self.position += image.blocks;
        }
    }
}

impl<const WHAT: u8> ListWriter for CopyWriter<WHAT> {
    #[inline(always)]
    fn write_unsignaled(&mut self) {
        self.write(None);
    }

    #[inline(always)]
    fn write_signaled(&mut self, id: u64) {
        self.write(Some(id));
    }

    #[inline(always)]
    fn ring_doorbell(&mut self) -> Posted {
        let head = self.head;
        unsafe { (*self.doorbell).ring((*self.sq).record, self.position, |register| register.write_volatile(head)) };
        Ok(())
    }
}
