//! Work requests in libibverbs' own layout.

use ibverbs_sys as sys;
use model::hardware::Opcode;
use sys::{ibv_send_flags as SendFlags, ibv_wr_opcode as wr};

use super::wr_copies::PostFunctions;
use crate::memory::HostView;
use crate::slot_cycle::FirstSlot;
use crate::{DomainId, InlineSource, Key, RecvWr, RemoteBuffer, SendWr, Sge, SlotCycle};

pub(super) const SIGNALED: u32 = SendFlags::IBV_SEND_SIGNALED.0;

pub struct VerbsSendWr {
    /// It has just one SGE, which the card reads, or which goes inline.
    pub(super) has_one_pointer: bool,
    pub(super) has_one_inline: bool,
    /// Where it has: a copy of that SGE.
    pub(super) only_sge: sys::ibv_sge,
    pub(super) raw: sys::ibv_send_wr,
    /// All but the signaled flag.
    pub(super) flags: u32,
    /// Unless it is a read itself, it waits for the reads before it.
    follows_reads: bool,
    /// Never resized, since `raw` points to it.
    sges: Vec<sys::ibv_sge>,
    /// The same ranges, as `ibv_wr_set_inline_data_list` takes them.
    pub(super) inline_list: Vec<sys::ibv_data_buf>,
    inline_source: InlineSource,
    first_slot: FirstSlot,
    /// How far the SGEs have moved from there.
    local_offset: u64,
}

// SAFETY: `sg_list` points into the request's own allocation, and the other pointers are set anew at each post.
unsafe impl Send for VerbsSendWr {}

impl VerbsSendWr {
    pub(super) fn new(op: Opcode, sges: u32, follows_reads: bool) -> Self {
        let mut sges = vec![sys::ibv_sge::default(); sges.max(1) as usize];
        let mut request = Self {
            has_one_pointer: false,
            has_one_inline: false,
            only_sge: sys::ibv_sge::default(),
            raw: sys::ibv_send_wr { sg_list: sges.as_mut_ptr(), ..Default::default() },
            flags: 0,
            follows_reads,
            inline_list: vec![sys::ibv_data_buf::default(); sges.len()],
            sges,
            inline_source: InlineSource::default(),
            first_slot: FirstSlot::default(),
            local_offset: 0,
        };
        request.set_opcode(op);
        request
    }

    /// Those in use.
    #[inline(always)]
    pub(super) fn sges(&self) -> &[sys::ibv_sge] {
        &self.sges[..self.raw.num_sge as usize]
    }

    #[inline(always)]
    pub(super) fn is_inline(&self) -> bool {
        self.flags & SendFlags::IBV_SEND_INLINE.0 != 0
    }

    #[inline(never)]
    fn split(&mut self, local: Sge) {
        let parts = local.split(self.sges.len());
        self.raw.num_sge = parts.len() as i32;

        for ((sge, inline_part), part) in self.sges.iter_mut().zip(&mut self.inline_list).zip(parts) {
            *sge = raw_sge(part);
            *inline_part = sys::ibv_data_buf { addr: part.address as _, length: part.size() };
        }
    }

    #[inline(always)]
    fn set_flag(&mut self, flag: SendFlags, is_set: bool) {
        self.flags = self.flags & !flag.0 | if is_set { flag.0 } else { 0 };
        self.raw.send_flags = self.raw.send_flags & SIGNALED | self.flags;
    }
}

impl SendWr for VerbsSendWr {
    type Prepared = Option<&'static PostFunctions>;

    #[inline(always)]
    fn set_id(&mut self, id: u64, signaled: bool) {
        self.raw.wr_id = id;
        self.raw.send_flags = self.flags | if signaled { SIGNALED } else { 0 };
    }

    #[inline]
    fn set_opcode(&mut self, op: Opcode) {
        self.raw.opcode = opcode(op);
        if self.follows_reads {
            self.set_flag(SendFlags::IBV_SEND_FENCE, op != Opcode::Read);
        }
    }

    #[inline]
    fn set_local(&mut self, local: Sge, inline: Option<&HostView>) {
        if let Some(view) = inline {
            self.first_slot.inline_room = self.inline_source.hold(view, local);
        }
        self.set_flag(SendFlags::IBV_SEND_INLINE, inline.is_some());
        self.first_slot = FirstSlot { local, is_inline: inline.is_some(), ..self.first_slot };
        self.local_offset = 0;
        if let ([only], 1..) = (&mut self.sges[..], local.len) {
            *only = raw_sge(local);
            self.raw.num_sge = 1;
        } else {
            self.split(local);
        }
        self.has_one_pointer = self.raw.num_sge == 1 && inline.is_none();
        self.has_one_inline = self.raw.num_sge == 1 && inline.is_some();
        self.only_sge = self.sges[0];
        self.raw.sg_list = self.sges.as_mut_ptr();
    }

    #[inline]
    fn set_remote(&mut self, remote: RemoteBuffer) {
        self.first_slot.remote_address = remote.address;
        if matches!(self.raw.opcode, wr::IBV_WR_ATOMIC_FETCH_AND_ADD | wr::IBV_WR_ATOMIC_CMP_AND_SWP) {
            self.raw.wr.atomic.remote_addr = remote.address;
            self.raw.wr.atomic.rkey = remote.key.0;
        } else {
            self.raw.wr.rdma.remote_addr = remote.address;
            self.raw.wr.rdma.rkey = remote.key.0;
        }
    }

    #[inline(always)]
    fn move_to_next_slot(&mut self, slots: &mut SlotCycle) -> bool {
        let Some((offset, remote_address)) = self.first_slot.next_of(slots) else { return false };
        let step = offset.wrapping_sub(std::mem::replace(&mut self.local_offset, offset));
        match &mut self.sges[..] {
            [only] => only.addr = only.addr.wrapping_add(step),
            sges => {
                for (sge, inline_part) in sges.iter_mut().zip(&mut self.inline_list) {
                    sge.addr = sge.addr.wrapping_add(step);
                    inline_part.addr = sge.addr as _;
                }
            }
        }
        self.raw.sg_list = self.sges.as_mut_ptr();
        self.only_sge.addr = self.only_sge.addr.wrapping_add(step);
        // An atomic has its address in the same place.
        self.raw.wr.rdma.remote_addr = remote_address;
        true
    }

    #[inline]
    fn set_solicited(&mut self, solicited: bool) {
        self.set_flag(SendFlags::IBV_SEND_SOLICITED, solicited);
    }

    #[inline]
    fn set_immediate(&mut self, value: u32) {
        self.raw.__bindgen_anon_1.imm_data = value.to_be();
    }

    #[inline]
    fn set_operands(&mut self, add_or_compare: u64, swap: u64) {
        self.raw.wr.atomic.compare_add = add_or_compare;
        self.raw.wr.atomic.swap = swap;
    }
}

#[derive(Default)]
pub struct VerbsRecvWr {
    pub(super) raw: sys::ibv_recv_wr,
    pub(super) sge: sys::ibv_sge,
    pub(super) domain: DomainId,
}

// SAFETY: its pointers are set anew at each post.
unsafe impl Send for VerbsRecvWr {}

impl RecvWr for VerbsRecvWr {
    #[inline]
    fn set(&mut self, id: u64, local: Sge) {
        self.raw.wr_id = id;
        self.raw.num_sge = i32::from(local.len > 0);
        self.sge = raw_sge(local);
        self.domain = local.key.domain();
    }
}

#[inline(always)]
fn raw_sge(sge: Sge) -> sys::ibv_sge {
    sys::ibv_sge { addr: sge.address, length: sge.len as u32, lkey: sge.key.number() }
}

#[inline(always)]
pub(super) fn opcode(op: Opcode) -> wr::Type {
    match op {
        Opcode::Send => wr::IBV_WR_SEND,
        Opcode::SendImm => wr::IBV_WR_SEND_WITH_IMM,
        Opcode::Read => wr::IBV_WR_RDMA_READ,
        Opcode::Write => wr::IBV_WR_RDMA_WRITE,
        Opcode::WriteImm => wr::IBV_WR_RDMA_WRITE_WITH_IMM,
        Opcode::FetchAdd => wr::IBV_WR_ATOMIC_FETCH_AND_ADD,
        Opcode::CmpSwap => wr::IBV_WR_ATOMIC_CMP_AND_SWP,
    }
}
