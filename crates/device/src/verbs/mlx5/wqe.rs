//! A send work request, and the segments of its WQE. All of a WQE is big-endian.

use model::hardware::Opcode;

use super::image::Image;
use crate::memory::HostView;
use crate::slot_cycle::FirstSlot;
use crate::{InlineSource, RemoteBuffer, SendWr, Sge, SlotCycle};

/// A WQE is made of segments of 16 bytes, and starts at a block of 64.
pub type Segment = [u64; 2];
pub const SEGMENT_BYTES: usize = size_of::<Segment>();
pub const BLOCK_SEGMENTS: usize = 4;
pub const BLOCK_BYTES: usize = BLOCK_SEGMENTS * SEGMENT_BYTES;

/// Where the control segment has the low 16 bits of its position.
pub const INDEX_OFFSET: usize = 1;
/// In byte 11 of the control segment.
pub const SIGNALED: u64 = 0x08 << 24;
const SOLICITED: u64 = 0x02 << 24;
/// In the length that starts inline data.
pub const INLINE_FLAG: u32 = 1 << 31;
pub const INLINE_HEADER_BYTES: usize = 4;

/// Two numbers as eight bytes of a WQE.
#[inline(always)]
pub fn pair(first: u32, second: u32) -> u64 {
    (u64::from(first) << 32 | u64::from(second)).to_be()
}

#[inline(always)]
pub fn data_segment(sge: Sge) -> Segment {
    [pair(sge.len as u32, sge.key.number()), sge.address.to_be()]
}

#[inline(always)]
fn hardware_opcode(op: Opcode) -> u32 {
    match op {
        Opcode::Write => 0x08,
        Opcode::WriteImm => 0x09,
        Opcode::Send => 0x0a,
        Opcode::SendImm => 0x0b,
        Opcode::Read => 0x10,
        Opcode::CmpSwap => 0x11,
        Opcode::FetchAdd => 0x12,
    }
}

/// All of a WQE that does not depend on its queue, its position or its id. It is worked out when a request is set, so
/// that posting only copies it.
#[derive(Clone, Copy, Default)]
#[repr(C, align(16))]
pub struct Outline {
    /// The rest of the first block. A datagram has its one data segment here, and the address vector takes its place.
    pub body: [Segment; 3],
    /// Unsignaled, and without the index and the QPN.
    pub control: Segment,
    pub inline_source: u64,
    pub inline_bytes: u32,
    /// Where the data segments start.
    pub data_index: u32,
    pub segments: u32,
    pub blocks: u32,
    /// As `blocks`, but the most for a WQE that is only its control segment, which the provider never copies either.
    pub blueflame_blocks: u32,
    /// The body is not all: it is a datagram, or has several SGEs.
    pub is_long: bool,
}

pub struct Mlx5SendWr {
    pub(super) id: u64,
    /// [`SIGNALED`] or 0.
    pub(super) signaled: u64,
    pub(super) outline: Outline,
    /// Where there are several, each one's first half, and its distance from the first.
    pub(super) pointers: Vec<(u64, u64)>,
    pub(super) first_slot: FirstSlot,
    /// The slot that it is at.
    pub(super) local_address: u64,
    remote: Segment,
    operands: Segment,
    op: Opcode,
    is_datagram: bool,
    is_solicited: bool,
    immediate: u32,
    sges: usize,
    inline_source: InlineSource,
}

impl Mlx5SendWr {
    pub(super) fn new(op: Opcode, sges: u32, is_datagram: bool) -> Self {
        let sges = sges.max(1) as usize;
        let mut request = Self {
            id: 0,
            signaled: 0,
            outline: Outline::default(),
            pointers: Vec::with_capacity(if sges > 1 { sges } else { 0 }),
            first_slot: FirstSlot::default(),
            local_address: 0,
            remote: Segment::default(),
            operands: Segment::default(),
            op,
            is_datagram,
            is_solicited: false,
            immediate: 0,
            sges,
            inline_source: InlineSource::default(),
        };
        request.lay_out();
        request
    }

    fn lay_out(&mut self) {
        let FirstSlot { local, is_inline, .. } = self.first_slot;
        let headers = header_segments(self.op, self.is_datagram);
        let inline_bytes = if is_inline { local.size() } else { 0 };
        // An empty request has no data segment, since a length of 0 would mean 2 GiB.
        let (data, data_segments) = if is_inline {
            ([pair(inline_bytes as u32 | INLINE_FLAG, 0), 0], inline_segments(inline_bytes))
        } else {
            (data_segment(Sge { address: self.local_address, ..local }), self.sges.min(local.size()))
        };
        let body = match headers {
            2 => [self.remote, data, Segment::default()],
            3 => [self.remote, self.operands, data],
            _ => [data, Segment::default(), Segment::default()],
        };
        let segments = u32::try_from(headers + data_segments).unwrap_or(u32::MAX);
        let blocks = segments.div_ceil(BLOCK_SEGMENTS as u32);
        let immediate = if self.op.has_immediate() { self.immediate } else { 0 };
        let flags = if self.is_solicited { SOLICITED } else { 0 };
        self.outline = Outline {
            body,
            control: [pair(hardware_opcode(self.op), segments), pair(0, immediate) | flags],
            inline_source: if is_inline { self.local_address } else { 0 },
            inline_bytes: inline_bytes as u32,
            data_index: headers as u32,
            segments,
            blocks,
            blueflame_blocks: if segments > 1 { blocks } else { u32::MAX },
            is_long: self.is_datagram || !self.pointers.is_empty(),
        };
    }

    #[inline(never)]
    fn split(&mut self, local: Sge) {
        let parts = local.split(self.sges);
        self.pointers.extend(parts.map(|part| (data_segment(part)[0], part.address - local.address)));
    }
}

/// The control segment, and those between it and the data.
#[inline(always)]
pub fn header_segments(op: Opcode, is_datagram: bool) -> usize {
    if is_datagram { BLOCK_SEGMENTS } else { 1 + usize::from(!op.is_send()) + usize::from(op.is_atomic()) }
}

#[inline(always)]
pub fn inline_segments(bytes: usize) -> usize {
    (INLINE_HEADER_BYTES + bytes).div_ceil(SEGMENT_BYTES)
}

/// What a WQE at this position has in the first half of its control segment.
#[inline(always)]
pub fn index_field(position: u64) -> u64 {
    u64::from(((position as u32) << 8 & 0xff_ff00).to_be())
}

/// Whether a control segment asks for a completion.
pub fn is_signaled(control: Segment) -> bool {
    control[1] & SIGNALED != 0
}

/// The size of the WQE that starts with this control segment.
pub fn blocks(control: Segment) -> u64 {
    (u64::from_be(control[0]) & 0x3f).div_ceil(BLOCK_SEGMENTS as u64)
}

impl SendWr for Mlx5SendWr {
    type Prepared = Image;

    #[inline(always)]
    fn set_id(&mut self, id: u64, signaled: bool) {
        self.id = id;
        self.signaled = if signaled { SIGNALED } else { 0 };
    }

    #[inline]
    fn set_opcode(&mut self, op: Opcode) {
        self.op = op;
        self.lay_out();
    }

    #[inline]
    fn set_local(&mut self, local: Sge, inline: Option<&HostView>) {
        if let Some(view) = inline {
            self.first_slot.inline_room = self.inline_source.hold(view, local);
        }
        self.first_slot = FirstSlot { local, is_inline: inline.is_some() && local.len > 0, ..self.first_slot };
        self.local_address = local.address;
        self.pointers.clear();
        if inline.is_none() && self.sges.min(local.size()) > 1 {
            self.split(local);
        }
        self.lay_out();
    }

    #[inline]
    fn set_remote(&mut self, remote: RemoteBuffer) {
        self.remote = [remote.address.to_be(), pair(remote.key.0, 0)];
        self.first_slot.remote_address = remote.address;
        self.lay_out();
    }

    #[inline(always)]
    fn move_to_next_slot(&mut self, slots: &mut SlotCycle) -> bool {
        let Some((offset, remote_address)) = self.first_slot.next_of(slots) else { return false };
        self.local_address = self.first_slot.local.address + offset;
        self.remote[0] = remote_address.to_be();
        let Outline { body, data_index, inline_bytes, inline_source, .. } = &mut self.outline;
        let data = match data_index {
            2 | 3 => {
                body[0][0] = self.remote[0];
                *data_index as usize - 1
            }
            _ => 0,
        };
        if *inline_bytes == 0 {
            body[data][1] = self.local_address.to_be();
        } else {
            *inline_source = self.local_address;
        }
        true
    }

    #[inline]
    fn set_solicited(&mut self, solicited: bool) {
        self.is_solicited = solicited;
        self.lay_out();
    }

    #[inline]
    fn set_immediate(&mut self, value: u32) {
        self.immediate = value;
        self.lay_out();
    }

    #[inline]
    fn set_operands(&mut self, add_or_compare: u64, swap: u64) {
        let operands = if self.op == Opcode::CmpSwap { [swap, add_or_compare] } else { [add_or_compare, 0] };
        self.operands = operands.map(u64::to_be);
        self.lay_out();
    }
}
