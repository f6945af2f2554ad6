//! Writing WQEs into a send queue, and ringing its doorbell.
//!
//! A position counts blocks from the queue's first, and never wraps. The card knows its low 16 bits.

use model::error::{Error, Result};
use model::hardware::{Opcode, Transport};

use super::barrier;
use super::burst::RingContents;
use super::library::dv;
use super::wqe::{self, BLOCK_BYTES, BLOCK_SEGMENTS, INLINE_FLAG, Mlx5SendWr, SEGMENT_BYTES, Segment};
use crate::verbs::provider::refused;
use crate::{Burst, QpSpec, SendQueue};

const SEND_RECORD: usize = 1;
const COUNTED: u32 = u32::MAX;
const INLINE_HEADER_BYTES: usize = 4;

/// Where a datagram goes, as its WQE says it.
pub type AddressVector = [Segment; 3];

/// The register that all the queue pairs of a thread domain ring. Its two halves are used in turn.
#[derive(Clone, Copy)]
pub struct Doorbell {
    register: *mut u64,
    /// The size of a half, or 0 where there is only one.
    half_bytes: usize,
    /// The largest WQE that may be written to the register whole, which saves the card a fetch.
    blueflame_blocks: u64,
}

impl Doorbell {
    /// # Safety
    /// The layout is the provider's, of a queue pair whose thread domain outlives the result and its copies.
    pub unsafe fn new(layout: &dv::mlx5dv_qp) -> Self {
        let half_bytes = layout.bf.size as usize;
        // The provider's own switch.
        let is_off = std::env::var_os("MLX5_SHUT_UP_BF").is_some_and(|value| value != "0");
        let blueflame_blocks = if is_off { 0 } else { (half_bytes / BLOCK_BYTES) as u64 };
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

/// The memory of a send queue.
#[derive(Clone, Copy)]
pub struct Ring {
    start: *mut Segment,
    /// One for each block, set where a WQE starts. A burst sets only those of signaled WQEs.
    ids: *mut u64,
    /// One less than the number of blocks, which is a power of two.
    mask: u64,
}

impl Ring {
    #[inline(always)]
    pub fn blocks(self) -> u64 {
        self.mask + 1
    }

    #[inline(always)]
    pub fn set_id(self, position: u64, id: u64) {
        // SAFETY: a slot lies within the ids.
        unsafe { self.ids.add(self.slot(position)).write(id) }
    }

    #[inline(always)]
    pub fn id_at(self, index: u16) -> u64 {
        // SAFETY: as above.
        unsafe { self.ids.add(self.slot(index.into())).read() }
    }

    #[inline(always)]
    pub fn slot(self, position: u64) -> usize {
        (position & self.mask) as usize
    }

    /// Segment number `index` of the WQE at `position`, which may lie past the end of the ring.
    #[inline(always)]
    pub fn segment(self, position: u64, index: usize) -> *mut Segment {
        let block = self.slot(position + (index / BLOCK_SEGMENTS) as u64);
        self.start.wrapping_add(block * BLOCK_SEGMENTS + index % BLOCK_SEGMENTS)
    }
}

pub struct Sq {
    pub ring: Ring,
    pub contents: RingContents,
    _ids: Vec<u64>,
    pub record: *mut u32,
    qpn: u32,
    /// The most that a WQE may take.
    most_segments: usize,
    most_blocks: u64,
    pub one_in_flight: bool,
    pub posted: u64,
    /// The index that the newest completion named, or `COUNTED` once it has moved `freed`.
    completed: u32,
    freed: u64,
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
        let header = |op: &Opcode| match spec.transport {
            Transport::Ud => 1 + size_of::<AddressVector>() / SEGMENT_BYTES,
            _ => 1 + usize::from(!op.is_send()) + usize::from(op.is_atomic()),
        };
        let inline = (INLINE_HEADER_BYTES + spec.inline_bytes as usize).div_ceil(SEGMENT_BYTES);
        let most_segments = spec.ops.iter().map(header).max()? + inline.max(spec.sges as usize);
        let most_blocks = most_segments.div_ceil(BLOCK_SEGMENTS) as u64;
        let blocks = layout.sq.wqe_cnt;
        let fits = u64::from(spec.send_depth.max(1)) * most_blocks <= blocks.into() && most_segments <= 0x3f;
        if !(fits && blocks.is_power_of_two() && blocks <= 1 << 15 && layout.sq.stride as usize == BLOCK_BYTES) {
            return None;
        }
        let mut ids = vec![u64::MAX; blocks as usize];
        Some(Self {
            ring: Ring { start: layout.sq.buf.cast(), ids: ids.as_mut_ptr(), mask: u64::from(blocks) - 1 },
            contents: RingContents::default(),
            _ids: ids,
            record: layout.dbrec.wrapping_add(SEND_RECORD),
            qpn,
            most_segments,
            most_blocks,
            one_in_flight: spec.one_in_flight,
            posted: 0,
            completed: COUNTED,
            freed: 0,
            any_id: 0,
            address_vector: None,
        })
    }

    /// For after the queue pair's RESET, which zeroes its doorbell records.
    pub fn reset(&mut self) {
        self.posted = 0;
        self.completed = COUNTED;
        self.freed = 0;
        self.contents = RingContents::default();
    }

    /// Takes the index that a completion names, and returns its request's id.
    #[inline(always)]
    pub fn complete(&mut self, index: u16) -> u64 {
        self.completed = index.into();
        self.ring.id_at(index)
    }

    pub fn complete_with_error(&mut self, index: u16) -> u64 {
        let id = self.complete(index);
        if wqe::is_signaled(self.control_at(index.into())) { id } else { self.any_id }
    }

    #[inline(always)]
    fn control_at(&self, position: u64) -> Segment {
        // SAFETY: it lies within the ring, which the card only reads.
        unsafe { self.ring.segment(position, 0).read() }
    }

    #[inline(always)]
    pub fn open<'a>(&'a mut self, qp: usize, doorbell: &'a mut Doorbell) -> Mlx5SendQueue<'a> {
        if let Ok(index) = u16::try_from(std::mem::replace(&mut self.completed, COUNTED)) {
            let position = self.freed + u64::from(index.wrapping_sub(self.freed as u16));
            self.freed = (position + wqe::blocks(self.control_at(position))).min(self.posted);
        }
        Mlx5SendQueue { qp, sq: self, doorbell }
    }

    #[inline(always)]
    pub fn has_room_for(&self, wqes: u64) -> bool {
        wqes.saturating_mul(self.most_blocks) <= self.ring.blocks() - (self.posted - self.freed)
    }

    /// Returns its control segment, or `None` if it is larger than the queue pair was made for.
    #[inline(always)]
    pub fn write_wqe(&self, position: u64, wr: &Mlx5SendWr) -> Option<Segment> {
        let mut control = wr.control_segment(self.qpn, self.write_segments(position, wr)?);
        control[0] |= wqe::index_field(position);
        // SAFETY: the segment lies within the ring, and the caller found it free.
        unsafe { self.ring.segment(position, 0).write(control) };
        self.ring.set_id(position, wr.id);
        Some(control)
    }

    /// Writes all but the control segment. Returns the number of segments, or `None` if they would not fit.
    #[inline(always)]
    fn write_segments(&self, position: u64, wr: &Mlx5SendWr) -> Option<usize> {
        let mut count = 1;
        let mut push_header = |segment: Segment| {
            // SAFETY: every header fits the first block, which `post` found free.
            unsafe { self.ring.segment(position, 0).add(count).write(segment) };
            count += 1;
        };
        match &self.address_vector {
            Some(vector) => vector.iter().copied().for_each(push_header),
            None if wr.op.is_send() => {}
            None if wr.op.is_atomic() => [wr.remote, wr.operands].into_iter().for_each(push_header),
            None => push_header(wr.remote),
        }
        let mut push = |segment: Segment| {
            // SAFETY: it lies within the ring, and within the room that `post` found for this WQE.
            (count < self.most_segments).then(|| unsafe { self.ring.segment(position, count).write(segment) })?;
            count += 1;
            Some(())
        };
        if !wr.is_inline {
            match wr.sges {
                1 if wr.local.len > 0 => push(wqe::data_segment(wr.local))?,
                sges => wr.local.split(sges).try_for_each(|sge| push(wqe::data_segment(sge)))?,
            }
            return Some(count);
        }
        let len = wr.local.size();
        let total = count + (INLINE_HEADER_BYTES + len).div_ceil(SEGMENT_BYTES);
        if total > self.most_segments {
            return None;
        }
        // SAFETY: the segment lies within the ring, which holds the largest WQE.
        unsafe { self.write_inline(self.ring.segment(position, count).cast(), wr) };
        Some(total)
    }

    /// # Safety
    /// `header` is a segment of the ring, and the request is inline and no larger than the ring.
    #[inline(always)]
    unsafe fn write_inline(&self, header: *mut u8, wr: &Mlx5SendWr) {
        let len = wr.local.size();
        let source = wr.local.address as *const u8;
        let ring_end = self.ring.start.addr() + (self.ring.mask as usize + 1) * BLOCK_BYTES;
        let before_end = ring_end - header.addr() - INLINE_HEADER_BYTES;
        // SAFETY: the caller found room, which goes on at the ring's start. The request keeps its source mapped.
        unsafe {
            header.cast::<u32>().write((len as u32 | INLINE_FLAG).to_be());
            if len <= before_end {
                crate::memory::copy_racing(header.add(INLINE_HEADER_BYTES), source, len);
            } else {
                crate::memory::copy_racing(header.add(INLINE_HEADER_BYTES), source, before_end);
                crate::memory::copy_racing(self.ring.start.cast(), source.add(before_end), len - before_end);
            }
        }
    }
}

pub struct Mlx5SendQueue<'a> {
    qp: usize,
    sq: &'a mut Sq,
    doorbell: &'a mut Doorbell,
}

impl SendQueue<Mlx5SendWr> for Mlx5SendQueue<'_> {
    #[inline(always)]
    fn post(&mut self, list: &mut [Mlx5SendWr]) -> Result<()> {
        let Self { qp, sq, doorbell } = self;
        let Some(first) = list.first() else { return Ok(()) };
        if !sq.has_room_for(list.len() as u64) {
            return Err(refused("request", *qp, libc::ENOMEM));
        }
        sq.any_id = first.id;
        sq.contents.positions.end = 0;
        let start = sq.posted;
        let mut position = start;
        let mut control = Segment::default();
        for wr in list.iter() {
            control = sq.write_wqe(position, wr).ok_or_else(|| too_large(*qp))?;
            position += wqe::blocks(control);
        }
        sq.posted = position;
        let is_alone = list.len() == 1 && (sq.one_in_flight || start == sq.freed);
        // Like the provider, this leaves out a WQE that is only its control segment.
        let fits = position - start <= doorbell.blueflame_blocks && wqe::segments(control) > 1;
        let ring = sq.ring;
        // SAFETY: the record is this queue's, and the WQE fits where it is copied.
        unsafe {
            doorbell.ring(sq.record, position, |register| match is_alone && fits {
                true => copy_to_register(ring, start..position, register),
                false => register.write_volatile(control[0]),
            });
        }
        Ok(())
    }

    #[inline(always)]
    fn post_burst(&mut self, wr: &Mlx5SendWr, burst: &mut Burst<impl FnMut(u64) -> u64>) -> Result<()> {
        super::burst::post(self.sq, self.doorbell, wr, burst)
    }
}

/// BlueFlame. The stores go in order, which `memcpy` does not promise.
///
/// # Safety
/// The register's current half holds that many blocks.
#[inline(always)]
unsafe fn copy_to_register(ring: Ring, positions: std::ops::Range<u64>, mut register: *mut u64) {
    const WORDS: usize = BLOCK_BYTES / 8;
    for position in positions {
        let block = ring.segment(position, 0).cast::<u64>();
        // SAFETY: the caller's promise, and the block lies within the ring.
        unsafe {
            // An Arm core combines a block into one write to the card only if it is one instruction.
            #[cfg(target_arch = "aarch64")]
            std::arch::aarch64::vst4q_u64(register, std::arch::aarch64::vld4q_u64(block));
            #[cfg(not(target_arch = "aarch64"))]
            (0..WORDS).for_each(|word| register.add(word).write_volatile(block.add(word).read()));
            register = register.add(WORDS);
        }
    }
}

#[cold]
fn too_large(qp: usize) -> Error {
    refused("request", qp, libc::EINVAL)
}
