//! A send work request, and the segments of its WQE. All of a WQE is big-endian.

use model::hardware::Opcode;

use crate::burst::FirstSlot;
use crate::memory::HostView;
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

pub struct Mlx5SendWr {
    pub(super) id: u64,
    pub(super) op: Opcode,
    is_signaled: bool,
    is_solicited: bool,
    pub(super) is_inline: bool,
    immediate: u32,
    pub(super) sges: usize,
    pub(super) local: Sge,
    pub(super) remote: Segment,
    pub(super) operands: Segment,
    inline_source: InlineSource,
    first_slot: FirstSlot,
}

impl Mlx5SendWr {
    pub(super) fn new(op: Opcode, sges: u32) -> Self {
        Self {
            id: 0,
            op,
            is_signaled: false,
            is_solicited: false,
            is_inline: false,
            immediate: 0,
            sges: sges.max(1) as usize,
            local: Sge::default(),
            remote: Segment::default(),
            operands: Segment::default(),
            inline_source: InlineSource::default(),
            first_slot: FirstSlot::default(),
        }
    }

    /// The control segment of a WQE with this many segments, without its index.
    #[inline(always)]
    pub(super) fn control_segment(&self, qpn: u32, segments: usize) -> Segment {
        let flag = |is_set: bool, flag: u64| if is_set { flag } else { 0 };
        let immediate = if self.op.has_immediate() { self.immediate } else { 0 };
        [
            pair(hardware_opcode(self.op), qpn << 8 | segments as u32),
            pair(0, immediate) | flag(self.is_signaled, SIGNALED) | flag(self.is_solicited, SOLICITED),
        ]
    }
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
#[inline(always)]
pub fn segments(control: Segment) -> u64 {
    u64::from_be(control[0]) & 0x3f
}

#[inline(always)]
pub fn blocks(control: Segment) -> u64 {
    segments(control).div_ceil(BLOCK_SEGMENTS as u64)
}

impl SendWr for Mlx5SendWr {
    #[inline(always)]
    fn set_id(&mut self, id: u64, signaled: bool) {
        self.id = id;
        self.is_signaled = signaled;
    }

    #[inline]
    fn set_opcode(&mut self, op: Opcode) {
        self.op = op;
    }

    #[inline]
    fn set_local(&mut self, local: Sge, inline: Option<&HostView>) {
        if let Some(view) = inline {
            self.inline_source.hold(view, local);
        }
        self.is_inline = inline.is_some() && local.len > 0;
        self.local = local;
        self.first_slot = FirstSlot { local, is_inline: self.is_inline, ..self.first_slot };
    }

    #[inline]
    fn set_remote(&mut self, remote: RemoteBuffer) {
        self.remote = [remote.address.to_be(), pair(remote.key.0, 0)];
        self.first_slot.remote_address = remote.address;
    }

    #[inline(always)]
    fn move_to_next_slot(&mut self, slots: &mut SlotCycle) -> bool {
        let Some((offset, remote_address)) = self.first_slot.next_of(slots) else { return false };
        self.local.address = self.first_slot.local.address + offset;
        self.remote[0] = remote_address.to_be();
        true
    }

    #[inline]
    fn set_solicited(&mut self, solicited: bool) {
        self.is_solicited = solicited;
    }

    #[inline]
    fn set_immediate(&mut self, value: u32) {
        self.immediate = value;
    }

    #[inline]
    fn set_operands(&mut self, add_or_compare: u64, swap: u64) {
        let operands = if self.op == Opcode::CmpSwap { [swap, add_or_compare] } else { [add_or_compare, 0] };
        self.operands = operands.map(u64::to_be);
    }
}
