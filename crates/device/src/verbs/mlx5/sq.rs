//! Writing WQEs into a send queue, and ringing its doorbell.
//!
//! A position counts blocks from the queue's first, and never wraps. The card knows its low 16 bits.

use std::ops::Range;

use model::error::Result;
use model::hardware::Transport;

use super::barrier;
use super::copies::RingContents;
use super::library::dv;
use super::wqe::{self, BLOCK_BYTES, BLOCK_SEGMENTS, INLINE_HEADER_BYTES, Mlx5SendWr, Outline, Segment};
use crate::burst::{Posted, posted_if_zero};
use crate::memory::copy_racing;
use crate::verbs::provider::check;
use crate::{BlockTable, Burst, Copies, QpSpec, SendQueue};

const SEND_RECORD: usize = 1;
const MOST_BLOCKS: u64 = 1 << 15;

/// Where a datagram goes, as its WQE says it.
pub type AddressVector = [Segment; 3];

/// The register that all the queue pairs of a thread domain ring. Its two halves are used in turn.
#[derive(Clone, Copy)]
pub struct Doorbell {
    register: *mut u64,
    /// The size of a half, or 0 where there is only one.
    half_bytes: usize,
    /// The largest WQE that may be written to the register whole, which saves the card a fetch.
    blueflame_blocks: u32,
}

impl Doorbell {
    /// # Safety
    /// The layout is the provider's, of a queue pair whose thread domain outlives the result and its copies.
    pub unsafe fn new(layout: &dv::mlx5dv_qp) -> Self {
        let half_bytes = layout.bf.size as usize;
        // The provider's own switch.
        let is_off = std::env::var_os("MLX5_SHUT_UP_BF").is_some_and(|value| value != "0");
        let blueflame_blocks = if is_off { 0 } else { (half_bytes / BLOCK_BYTES) as u32 };
        Self { register: layout.bf.reg.cast(), half_bytes, blueflame_blocks }
    }

    /// Tells the card that a queue has WQEs up to `position`. `write` stores the start of the last of them,
    /// or all of it, in the register.
    ///
    /// # Safety
    /// `record` is the send record of a live queue pair in this thread domain.
    #[inline(always)]
    pub unsafe fn ring(&mut self, record: *mut u32, position: u64, write: impl FnOnce(*mut u64)) {
        barrier::after_writing_wqes();
        // SAFETY: the caller's promise.
        unsafe { record.write_volatile(u32::from(position as u16).to_be()) };
        barrier::around_doorbell();
        write(self.register);
        barrier::around_doorbell();
        self.register = self.register.map_addr(|address| address ^ self.half_bytes);
    }
}

/// What the completion of a WQE tells.
#[derive(Clone, Copy)]
pub struct Receipt {
    pub id: u64,
    /// The position after the WQE.
    pub end: u64,
}

/// The memory of a send queue.
#[derive(Clone, Copy)]
pub struct Ring {
    start: *mut Segment,
    /// One for each block, set where a signaled WQE starts.
    receipts: *mut Receipt,
    /// One less than the number of blocks, which is a power of two.
    mask: u64,
}

impl Ring {
    /// One to work a WQE out in.
    ///
    /// # Safety
    /// That many blocks, a power of two, start there and outlive the result. Its receipts are never used.
    pub unsafe fn over(start: *mut Segment, blocks: usize) -> Self {
        Self { start, receipts: std::ptr::null_mut(), mask: blocks as u64 - 1 }
    }

    #[inline(always)]
    pub fn blocks(self) -> u64 {
        self.mask + 1
    }

    #[inline(always)]
    pub fn set_receipt(self, position: u64, id: u64, blocks: u64) {
        // SAFETY: a slot lies within the receipts.
        unsafe { self.receipts.add(self.slot(position)).write(Receipt { id, end: position + blocks }) }
    }

    #[inline(always)]
    pub fn receipt(self, index: u16) -> Receipt {
        // SAFETY: as above.
        unsafe { self.receipts.add(self.slot(index.into())).read() }
    }

    #[inline(always)]
    pub fn slot(self, position: u64) -> usize {
        (position & self.mask) as usize
    }

    /// The first segment of a block.
    #[inline(always)]
    pub fn block(self, position: u64) -> *mut Segment {
        self.start.wrapping_add(self.slot(position) * BLOCK_SEGMENTS)
    }

    /// A byte of the WQE at `position`, which goes on at the start of the ring.
    #[inline(always)]
    pub fn byte(self, position: u64, index: usize) -> *mut u8 {
        self.block(position + (index / BLOCK_BYTES) as u64).cast::<u8>().wrapping_add(index % BLOCK_BYTES)
    }

    #[inline(always)]
    fn end(self) -> usize {
        self.start.addr() + self.blocks() as usize * BLOCK_BYTES
    }

    /// A segment of the WQE at `position`, which goes on at the start of the ring.
    #[inline(always)]
    fn segment(self, position: u64, index: u32) -> *mut Segment {
        let index = index as usize;
        self.block(position + (index / BLOCK_SEGMENTS) as u64).wrapping_add(index % BLOCK_SEGMENTS)
    }
}

pub struct Sq {
    pub ring: Ring,
    pub contents: RingContents,
    _receipts: Vec<Receipt>,
    pub record: *mut u32,
    pub big_endian_qpn: u32,
    /// As the control segment has it.
    qpn_field: u64,
    /// The most that a WQE may take.
    pub most_segments: u32,
    most_blocks: u64,
    ring_blocks: u64,
    one_in_flight: bool,
    pub posted: u64,
    pub freed: u64,
    /// Stands in for the id of a request that fails without having been signaled.
    pub any_id: u64,
    pub address_vector: Option<AddressVector>,
}

impl Sq {
    /// `None` if the queue is smaller than the spec needs.
    ///
    /// # Safety
    /// The layout is the provider's, of a queue pair that outlives the result and has no other writer. No copy of
    /// its [`Ring`] outlives the result.
    pub unsafe fn new(layout: &dv::mlx5dv_qp, qpn: u32, spec: &QpSpec) -> Option<Self> {
        let headers = spec.ops.iter().map(|op| wqe::header_segments(*op, spec.transport == Transport::Ud)).max()?;
        let most_segments = headers + wqe::inline_segments(spec.inline_bytes as usize).max(spec.sges as usize);
        let most_blocks = most_segments.div_ceil(BLOCK_SEGMENTS) as u64;
        let blocks = layout.sq.wqe_cnt;
        let fits = u64::from(spec.send_depth.max(1)) * most_blocks <= blocks.into() && most_segments <= 0x3f;
        if !(fits
            && blocks.is_power_of_two()
            && u64::from(blocks) <= MOST_BLOCKS
            && layout.sq.stride as usize == BLOCK_BYTES
            && layout.sq.buf.addr().is_multiple_of(BLOCK_BYTES))
        {
            return None;
        }
        let mut receipts = vec![Receipt { id: u64::MAX, end: 0 }; blocks as usize];
        Some(Self {
            ring: Ring { start: layout.sq.buf.cast(), receipts: receipts.as_mut_ptr(), mask: u64::from(blocks) - 1 },
            contents: RingContents::default(),
            _receipts: receipts,
            record: layout.dbrec.wrapping_add(SEND_RECORD),
            big_endian_qpn: qpn.to_be(),
            qpn_field: wqe::pair(0, qpn << 8),
            most_segments: most_segments as u32,
            most_blocks,
            ring_blocks: blocks.into(),
            one_in_flight: spec.one_in_flight,
            posted: 0,
            freed: 0,
            any_id: 0,
            address_vector: None,
        })
    }

    /// For after the queue pair's RESET, which zeroes its doorbell records.
    pub fn reset(&mut self) {
        self.posted = 0;
        self.freed = 0;
        self.contents.forget();
    }

    /// Takes the index that the completion of a failed request names, and returns that request's id.
    pub fn complete_with_error(&mut self, index: u16) -> u64 {
        // SAFETY: it lies within the ring, which the card only reads.
        let control = unsafe { self.ring.block(index.into()).read() };
        let position = self.freed + u64::from(index.wrapping_sub(self.freed as u16));
        self.freed = (position + wqe::blocks(control)).min(self.posted);
        if wqe::is_signaled(control) { self.ring.receipt(index).id } else { self.any_id }
    }

    /// A count so large that this wraps would only overwrite the ring.
    #[inline(always)]
    pub fn check_room_for(&self, wqes: u64) -> Posted {
        let end = self.posted.wrapping_add(wqes.wrapping_mul(self.most_blocks));
        posted_if_zero(if end.wrapping_sub(self.freed) > self.ring_blocks { libc::ENOMEM } else { 0 })
    }

    #[inline(always)]
    pub fn check_size_of(&self, wr: &Mlx5SendWr) -> Posted {
        posted_if_zero(if wr.outline.segments > self.most_segments { libc::EINVAL } else { 0 })
    }

    /// Whether a WQE that is posted by itself will be the only one in flight.
    #[inline(always)]
    pub fn is_next_alone(&self) -> bool {
        self.one_in_flight || self.posted == self.freed
    }

    /// Rings for the WQEs at these positions, of which the last starts with `head`. If that is the only one, it starts at
    /// `first`, and takes `blocks`.
    ///
    /// # Safety
    /// `first` is a block of the ring.
    #[inline(always)]
    pub unsafe fn announce(
        &mut self,
        doorbell: &mut Doorbell,
        wqes: Range<u64>,
        first: *const Segment,
        head: u64,
        blocks: u32,
    ) {
        let Range { start, end } = wqes;
        let goes_whole = blocks <= doorbell.blueflame_blocks && (self.one_in_flight || start == self.freed);
        self.posted = end;
        // SAFETY: the record is this queue's, and the WQE fits where it is copied.
        unsafe {
            if goes_whole {
                doorbell.ring(
                    self.record,
                    end,
                    #[inline(always)]
                    |register| {
                        copy_block(first, register);
                        if blocks > 1 {
                            copy_other_blocks(&self.ring, start, end, register);
                        }
                    },
                );
            } else {
                doorbell.ring(self.record, end, |register| register.write_volatile(head));
            }
        }
    }

    /// The first half of a request's control segment, without an index.
    #[inline(always)]
    pub fn head_of(&self, wr: &Mlx5SendWr) -> u64 {
        wr.outline.control[0] | self.qpn_field
    }

    /// Returns the WQE's first eight bytes, which are also its doorbell.
    ///
    /// # Safety
    /// The WQE is no larger than the ring.
    #[inline(always)]
    pub unsafe fn write_wqe(&self, ring: Ring, position: u64, wr: &Mlx5SendWr, flags: u64) -> u64 {
        let outline = &wr.outline;
        let head = self.head_of(wr) | wqe::index_field(position);
        let block = ring.block(position);
        // SAFETY: the block lies within the ring, and so does the data segment of a WQE that is not long.
        unsafe {
            block.write([head, outline.control[1] | flags]);
            block.add(1).cast::<[Segment; 3]>().write(outline.body);
            if outline.is_long {
                self.write_long(ring, position, wr);
            } else if outline.inline_bytes > 0 {
                ring.write_inline(block.add(outline.data_index as usize), outline);
            }
        }
        head
    }

    /// # Safety
    /// As for [`Self::write_wqe`].
    #[inline(never)]
    unsafe fn write_long(&self, ring: Ring, position: u64, wr: &Mlx5SendWr) {
        let outline = &wr.outline;
        // SAFETY: each segment lies within the ring.
        unsafe {
            if let Some(vector) = &self.address_vector {
                ring.block(position).add(1).cast::<AddressVector>().write(*vector);
                ring.block(position + 1).write(outline.body[0]);
            }
            if outline.inline_bytes > 0 {
                ring.write_inline(ring.block(position + 1), outline);
            }
            for (index, (header, distance)) in (outline.data_index..).zip(&wr.pointers) {
                ring.segment(position, index).write([*header, (wr.local_address + distance).to_be()]);
            }
        }
    }
}

impl Ring {
    /// Copies the bytes that follow the header in this segment.
    ///
    /// # Safety
    /// `segment` is of the ring, and the outline is of a live inline request that is no larger than the ring.
    #[inline(always)]
    unsafe fn write_inline(self, segment: *mut Segment, outline: &Outline) {
        let (source, len) = (outline.inline_source as *const u8, outline.inline_bytes as usize);
        let bytes = segment.cast::<u8>().wrapping_add(INLINE_HEADER_BYTES);
        // SAFETY: the bytes go on at the ring's start. The request keeps its source mapped.
        unsafe {
            if bytes.addr() + len <= self.end() {
                copy_racing(bytes, source, len);
            } else {
                self.copy_around_the_end(bytes, source, len);
            }
        }
    }

    /// # Safety
    /// As for [`Self::write_inline`].
    #[cold]
    unsafe fn copy_around_the_end(self, bytes: *mut u8, source: *const u8, len: usize) {
        let before_end = self.end() - bytes.addr();
        // SAFETY: the caller's promise.
        unsafe {
            copy_racing(bytes, source, before_end);
            copy_racing(self.start.cast(), source.add(before_end), len - before_end);
        }
    }
}

pub struct Mlx5SendQueue<'a> {
    pub qp: usize,
    pub sq: &'a mut Sq,
    pub doorbell: &'a mut Doorbell,
}

impl SendQueue<Mlx5SendWr> for Mlx5SendQueue<'_> {
    #[inline(always)]
    fn post(&mut self, list: &mut [Mlx5SendWr]) -> Result<()> {
        let Self { qp, sq, doorbell } = self;
        let Some(first) = list.first() else { return Ok(()) };
        check(*qp, sq.check_room_for(list.len() as u64))?;
        sq.any_id = first.id;
        sq.contents.forget();
        let (start, mut position, mut head) = (sq.posted, sq.posted, 0);
        for wr in list.iter() {
            check(*qp, sq.check_size_of(wr))?;
            sq.ring.set_receipt(position, wr.id, wr.outline.blocks.into());
            // SAFETY: its size was just checked.
            head = unsafe { sq.write_wqe(sq.ring, position, wr, wr.signaled) };
            position += u64::from(wr.outline.blocks);
        }
        let blocks = if list.len() == 1 { first.outline.blueflame_blocks } else { u32::MAX };
        // SAFETY: the block is the ring's.
        unsafe { sq.announce(doorbell, start..position, sq.ring.block(start), head, blocks) };
        Ok(())
    }

    #[inline(always)]
    fn post_copy(&mut self, copies: &mut Copies<Mlx5SendWr>, id: u64, signaled: bool) -> Result<()> {
        check(self.qp, super::copies::post_one::<false>(self.sq, self.doorbell, copies, id, signaled))
    }

    #[inline(always)]
    fn post_copies(&mut self, copies: &mut Copies<Mlx5SendWr>, burst: Burst) -> Result<()> {
        check(self.qp, super::copies::post(self.sq, self.doorbell, copies, burst))
    }

    #[inline(always)]
    fn post_blocks(&mut self, wr: &Mlx5SendWr, table: &BlockTable, burst: Burst) -> Result<()> {
        check(self.qp, super::block_burst::post(self.sq, self.doorbell, wr, table, burst))
    }

    #[inline(always)]
    fn post_parts(
        &mut self,
        parts: &[Copies<Mlx5SendWr>],
        draw: impl FnMut(usize) -> usize,
        burst: Burst,
    ) -> Result<()> {
        check(self.qp, super::mixed_burst::post(self.sq, self.doorbell, parts, draw, burst))
    }
}

/// # Safety
/// The register's current half holds that many blocks.
#[inline(never)]
unsafe fn copy_other_blocks(ring: &Ring, start: u64, end: u64, register: *mut u64) {
    for position in start + 1..end {
        // SAFETY: the caller's promise.
        unsafe { copy_block(ring.block(position), register.byte_add((position - start) as usize * BLOCK_BYTES)) };
    }
}

/// BlueFlame. The stores go in order, which `memcpy` does not promise.
///
/// # Safety
/// The block is of a ring, and the register has room for it.
#[inline(always)]
unsafe fn copy_block(block: *const Segment, register: *mut u64) {
    // SAFETY: the caller's promise.
    unsafe {
        // An Arm core combines a block into one write to the card only if it is one instruction.
        #[cfg(target_arch = "aarch64")]
        std::arch::aarch64::vst4q_u64(register, std::arch::aarch64::vld4q_u64(block.cast()));
        #[cfg(target_arch = "x86_64")]
        for segment in 0..BLOCK_SEGMENTS {
            use std::arch::x86_64::__m128i;
            register.cast::<__m128i>().add(segment).write_volatile(block.cast::<__m128i>().add(segment).read());
        }
    }
}
