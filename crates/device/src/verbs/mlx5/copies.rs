//! Copies of one WQE.
//!
//! If a whole number of them fits the ring, each lies where one lay a lap before. They are then written whole on the
//! first lap, and after that only their control segments are, and any addresses that differ from lap to lap.

use super::burst::post_whole;
use super::sq::{Doorbell, Sq};
use super::wqe::{self, INLINE_HEADER_BYTES, Mlx5SendWr, Outline, SEGMENT_BYTES, Segment};
use crate::burst::{ListWriter, Posted, RHYTHMS};
use crate::memory::read_racing;
use crate::{Burst, Copies, SlotCycle};

type Rewrite = unsafe fn(*mut Sq, *mut Doorbell, *mut SlotCycle, Burst);

/// What an unbroken series of copies has left in a ring.
pub struct RingContents {
    /// The serial of the copies that it is being filled with, and of those that it is full of. 0 stands for none.
    filling: u64,
    full_of: u64,
    full_at: u64,
    /// Unsignaled, and without an index.
    control: Segment,
    blocks: u64,
    /// Where they differ from lap to lap. One alone is given twice.
    addresses: Option<[Address; 2]>,
    /// Where a WQE has the last of its inline bytes, and where that comes from.
    last_byte: Option<(usize, usize)>,
    /// By rhythm.
    rewrite: [Rewrite; RHYTHMS.len()],
}

#[derive(Clone, Copy, Default)]
struct Address {
    /// From the start of the WQE.
    byte: usize,
    of_first_slot: u64,
}

const fn rewriters<const MOVES: bool>() -> [Rewrite; RHYTHMS.len()] {
    [rewrite::<MOVES, 0>, rewrite::<MOVES, 1>, rewrite::<MOVES, 2>, rewrite::<MOVES, 3>]
}

impl RingContents {
    pub const NONE: Self = Self {
        filling: 0,
        full_of: 0,
        full_at: u64::MAX,
        control: [0; 2],
        blocks: 0,
        addresses: None,
        last_byte: None,
        rewrite: rewriters::<false>(),
    };

    #[inline(always)]
    pub fn forget(&mut self) {
        (self.filling, self.full_of) = (0, 0);
    }

    #[cold]
    fn starting_with(sq: &Sq, Copies { wr, slots, serial }: &Copies<Mlx5SendWr>) -> Self {
        let Outline { body, data_index, inline_bytes, inline_source, blocks, .. } = wr.outline;
        let (blocks, data_start) = (u64::from(blocks), data_index as usize * SEGMENT_BYTES);
        let remote = Address { byte: SEGMENT_BYTES, of_first_slot: u64::from_be(body[0][0]) };
        let local = Address { byte: data_start + size_of::<u64>(), of_first_slot: wr.local_address };
        let addresses = match (matches!(data_index, 2 | 3), inline_bytes == 0 && wr.outline.segments > data_index) {
            _ if slots.repeats_after(sq.ring.blocks() / blocks) => None,
            (true, true) => Some([remote, local]),
            (true, false) => Some([remote; 2]),
            (false, true) => Some([local; 2]),
            (false, false) => None,
        };
        // No WQE then goes around the ring's end.
        let fits = sq.ring.blocks().is_multiple_of(blocks) && sq.posted.is_multiple_of(blocks);
        let can_rewrite = fits && (addresses.is_none() || wr.pointers.is_empty());
        let last = (inline_bytes as usize).checked_sub(1);
        Self {
            filling: *serial,
            full_of: 0,
            full_at: if can_rewrite { sq.posted + sq.ring.blocks() } else { u64::MAX },
            control: [sq.head_of(wr), wr.outline.control[1]],
            blocks,
            addresses,
            last_byte: last.map(|last| (data_start + INLINE_HEADER_BYTES + last, inline_source as usize + last)),
            rewrite: if addresses.is_some() { rewriters::<true>() } else { rewriters::<false>() },
        }
    }
}

#[inline(always)]
pub fn post(sq: &mut Sq, doorbell: &mut Doorbell, copies: &mut Copies<Mlx5SendWr>, burst: Burst) -> Posted {
    let most = burst.most();
    if most == 1 && sq.is_next_alone() {
        let (id, is_signaled) = burst.cadence.take_one();
        return post_alone(sq, doorbell, copies, id, is_signaled);
    }
    sq.check_room_for(most)?;
    if sq.contents.full_of != copies.serial {
        return fill(sq, doorbell, copies, burst);
    }
    // SAFETY: the ring is full of these copies.
    unsafe { sq.contents.rewrite[burst.rhythm() as usize](sq, doorbell, &mut copies.slots, burst) };
    Ok(())
}

#[inline(never)]
fn post_alone(
    sq: &mut Sq,
    doorbell: &mut Doorbell,
    copies: &mut Copies<Mlx5SendWr>,
    id: u64,
    signaled: bool,
) -> Posted {
    post_one(sq, doorbell, copies, id, signaled)
}

#[inline(always)]
pub fn post_one(
    sq: &mut Sq,
    doorbell: &mut Doorbell,
    copies: &mut Copies<Mlx5SendWr>,
    id: u64,
    is_signaled: bool,
) -> Posted {
    sq.check_room_for(1)?;
    let (position, flags) = (sq.posted, if is_signaled { wqe::SIGNALED } else { 0 });
    if sq.contents.full_of != copies.serial {
        return fill_one(sq, doorbell, copies, id, flags);
    }
    let RingContents { control, blocks, addresses, last_byte, .. } = &sq.contents;
    let (wqe, head, end) = (sq.ring.block(position), control[0] | wqe::index_field(position), position + blocks);
    if is_signaled {
        sq.ring.set_receipt(position, id, *blocks);
    }
    // SAFETY: the ring is full of these copies, so this one lies within it. They keep their inline bytes mapped.
    unsafe {
        wqe.write([head, control[1] | flags]);
        if let Some(addresses) = addresses {
            write_addresses(wqe, addresses, copies.slots.advance());
        }
        if let Some((byte, source)) = *last_byte {
            wqe.cast::<u8>().add(byte).write(read_racing(source as *const u8));
        }
    }
    sq.announce(doorbell, end, head, copies.wr.outline.blueflame_blocks);
    Ok(())
}

#[inline(always)]
fn start_if_new(sq: &mut Sq, copies: &Copies<Mlx5SendWr>) -> Posted {
    if sq.contents.filling != copies.serial {
        sq.check_size_of(&copies.wr)?;
        sq.any_id = copies.wr.id;
        sq.contents = RingContents::starting_with(sq, copies);
    }
    Ok(())
}

#[inline(always)]
fn note_if_full(sq: &mut Sq) {
    if sq.posted >= sq.contents.full_at {
        sq.contents.full_of = sq.contents.filling;
    }
}

#[inline(never)]
fn fill(sq: &mut Sq, doorbell: &mut Doorbell, copies: &mut Copies<Mlx5SendWr>, burst: Burst) -> Posted {
    start_if_new(sq, copies)?;
    let wr = &copies.wr;
    // SAFETY: the request's size was checked, and copies suit their slots.
    unsafe { post_whole::<true>(sq, doorbell, move || wr, &mut copies.slots, burst)? };
    note_if_full(sq);
    Ok(())
}

#[inline(never)]
fn fill_one(sq: &mut Sq, doorbell: &mut Doorbell, copies: &mut Copies<Mlx5SendWr>, id: u64, flags: u64) -> Posted {
    start_if_new(sq, copies)?;
    let (wr, position, blocks) = (&copies.wr, sq.posted, copies.wr.outline.blocks.into());
    sq.ring.set_receipt(position, id, blocks);
    // SAFETY: the request's size was checked.
    let head = unsafe { sq.write_wqe(position, wr, flags) };
    if let offset @ 1.. = copies.slots.advance() {
        sq.move_wqe(position, wr, offset);
    }
    sq.announce(doorbell, position + blocks, head, wr.outline.blueflame_blocks);
    note_if_full(sq);
    Ok(())
}

/// It takes pointers for the reason that a cadence has cells.
///
/// # Safety
/// All three are borrowed. The ring is full of copies that go through these slots, and has room. `MOVES` says whether
/// their addresses differ.
unsafe fn rewrite<const MOVES: bool, const RHYTHM: usize>(
    sq: *mut Sq,
    doorbell: *mut Doorbell,
    slots: *mut SlotCycle,
    burst: Burst,
) {
    // SAFETY: the caller's promise.
    unsafe {
        let offset = (*slots).offset;
        let mut writer = Rewriter::<MOVES> { sq, doorbell, slots, offset, position: (*sq).posted, head: 0 };
        let _never_fails = burst.post_in(RHYTHMS[RHYTHM], &mut writer);
        (*sq).posted = writer.position;
        if MOVES {
            (*slots).offset = writer.offset;
        }
    }
}

/// # Safety
/// The WQE has both addresses, and lies within the ring.
#[inline(always)]
unsafe fn write_addresses(wqe: *mut Segment, addresses: &[Address; 2], offset: u64) {
    for Address { byte, of_first_slot } in addresses {
        // SAFETY: the caller's promise.
        unsafe { wqe.byte_add(*byte).cast::<u64>().write(of_first_slot.wrapping_add(offset).to_be()) };
    }
}

struct Rewriter<const MOVES: bool> {
    sq: *const Sq,
    doorbell: *mut Doorbell,
    slots: *const SlotCycle,
    offset: u64,
    position: u64,
    /// The first eight bytes of the last WQE, which are also its doorbell.
    head: u64,
}

// SAFETY, for each block below: see `rewrite`.
impl<const MOVES: bool> Rewriter<MOVES> {
    #[inline(always)]
    fn write(&mut self, id: Option<u64>) {
        unsafe {
            let (ring, contents) = ((*self.sq).ring, &raw const (*self.sq).contents);
            let wqe = ring.block(self.position);
            self.head = (*contents).control[0] | wqe::index_field(self.position);
            wqe.write([self.head, (*contents).control[1] | if id.is_some() { wqe::SIGNALED } else { 0 }]);
            if MOVES {
                write_addresses(wqe, (*contents).addresses.as_ref().unwrap_unchecked(), self.offset);
                self.offset = (*self.slots).after(self.offset);
            }
            if let Some(id) = id {
                ring.set_receipt(self.position, id, (*contents).blocks);
            }
            self.position += (*contents).blocks;
        }
    }
}

impl<const MOVES: bool> ListWriter for Rewriter<MOVES> {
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
