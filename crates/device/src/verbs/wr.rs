//! `--api wr`: the `ibv_wr_*` functions, which build a request straight into the send queue.

use ibverbs_sys as sys;
use model::error::{Result, unsupported};
use model::hardware::{Opcode, Transport};
use model::words::Term;
use sys::ibv_wr_opcode as opcode;

use super::destination::Destination;
use super::provider::{ProviderDataPath, SendApi, check, refused};
use super::qp_set::{QpSet, QpStyle};
use super::request::{SIGNALED, VerbsSendWr};
use super::wr_copies;
use crate::burst::{ListWriter, Posted, posted_if_zero};
use crate::{BlockTable, Burst, Copies, SendQueue};

pub type WrDataPath = ProviderDataPath<WrApi>;

pub struct WrApi;

/// The verbs that `ibv_wr_*` can post on this queue pair.
///
/// # Safety
/// The queue pair is live.
pub(super) unsafe fn buildable_verbs(qp: *mut sys::ibv_qp, transport: Transport) -> Vec<Opcode> {
    // SAFETY: the caller's promise. The result is null, or the same object.
    let extended = unsafe { sys::ibv_qp_to_qp_ex(qp).as_ref().filter(|extended| std::ptr::eq(&extended.qp_base, qp)) };
    let Some(qp) = extended else { return Vec::new() };
    let can_post = qp.wr_start.and(qp.wr_complete).and(qp.wr_abort).is_some();
    let can_set_data = qp.wr_set_sge.and(qp.wr_set_sge_list).and(qp.wr_set_inline_data).is_some();
    let can_address = match transport {
        Transport::Ud | Transport::Srd => qp.wr_set_ud_addr.is_some(),
        Transport::Xrc => qp.wr_set_xrc_srqn.is_some(),
        Transport::Rc | Transport::Uc | Transport::Dc => true,
    };
    let can_build = |op: &Opcode| has_verb(qp, super::request::opcode(*op));
    transport.verbs().into_iter().filter(|op| can_post && can_set_data && can_address && can_build(op)).collect()
}

#[inline(always)]
pub(super) fn has_verb(qp: &sys::ibv_qp_ex, verb: opcode::Type) -> bool {
    match verb {
        opcode::IBV_WR_SEND => qp.wr_send.is_some(),
        opcode::IBV_WR_SEND_WITH_IMM => qp.wr_send_imm.is_some(),
        opcode::IBV_WR_RDMA_READ => qp.wr_rdma_read.is_some(),
        opcode::IBV_WR_RDMA_WRITE => qp.wr_rdma_write.is_some(),
        opcode::IBV_WR_RDMA_WRITE_WITH_IMM => qp.wr_rdma_write_imm.is_some(),
        opcode::IBV_WR_ATOMIC_FETCH_AND_ADD => qp.wr_atomic_fetch_add.is_some(),
        _ => qp.wr_atomic_cmp_swp.is_some(),
    }
}

/// Begins a request of this verb, for the slot at `offset`. `None` if the queue pair has no function for it.
///
/// # Safety
/// Only within a list, and with the request's own verb, which says which member of each union is set.
#[inline(always)]
pub(super) unsafe fn begin(
    qp: *mut sys::ibv_qp_ex,
    verb: opcode::Type,
    raw: &sys::ibv_send_wr,
    offset: u64,
) -> Option<()> {
    // SAFETY: the caller's promise. An atomic has its address where a read or a write does.
    unsafe {
        let (rdma, atomic, immediate) = (&raw.wr.rdma, &raw.wr.atomic, &raw.__bindgen_anon_1.imm_data);
        let address = || rdma.remote_addr.wrapping_add(offset);
        match verb {
            opcode::IBV_WR_SEND => (*qp).wr_send?(qp),
            opcode::IBV_WR_SEND_WITH_IMM => (*qp).wr_send_imm?(qp, *immediate),
            opcode::IBV_WR_RDMA_READ => (*qp).wr_rdma_read?(qp, rdma.rkey, address()),
            opcode::IBV_WR_RDMA_WRITE => (*qp).wr_rdma_write?(qp, rdma.rkey, address()),
            opcode::IBV_WR_RDMA_WRITE_WITH_IMM => (*qp).wr_rdma_write_imm?(qp, rdma.rkey, address(), *immediate),
            opcode::IBV_WR_ATOMIC_FETCH_AND_ADD => {
                (*qp).wr_atomic_fetch_add?(qp, atomic.rkey, address(), atomic.compare_add)
            }
            opcode::IBV_WR_ATOMIC_CMP_AND_SWP => {
                (*qp).wr_atomic_cmp_swp?(qp, atomic.rkey, address(), atomic.compare_add, atomic.swap)
            }
            _ => std::hint::unreachable_unchecked(),
        }
    }
    Some(())
}

impl SendApi for WrApi {
    const STYLE: QpStyle = QpStyle::WithSendOps;
    type Queue<'a> = WrSendQueue<'a>;

    fn check(set: &QpSet) -> Result<()> {
        let is_complete = set.qps.iter().all(|qp| {
            // SAFETY: the set keeps it.
            let verbs = unsafe { buildable_verbs(qp.raw(), set.spec.transport) };
            !verbs.is_empty() && set.spec.ops.iter().all(|op| verbs.contains(op))
        });
        is_complete
            .then_some(())
            .ok_or_else(|| unsupported!(["this device lacks ibv_wr_* for these verbs; use ", Term::PostApi]))
    }

    #[inline(always)]
    unsafe fn queue(set: &mut QpSet, qp: usize) -> Result<WrSendQueue<'_>> {
        Ok(WrSendQueue { raw: set.qps[qp].raw().cast(), qp, destination: set.destination(qp)? })
    }
}

/// Its queue pair has every function that [`buildable_verbs`] asks of all verbs.
pub struct WrSendQueue<'a> {
    raw: *mut sys::ibv_qp_ex,
    qp: usize,
    destination: Option<&'a Destination>,
}

impl SendQueue<VerbsSendWr> for WrSendQueue<'_> {
    #[inline(always)]
    fn post(&mut self, list: &mut [VerbsSendWr]) -> Result<()> {
        let qp = self.raw;
        // SAFETY: the queue pair is live and borrowed, and has these functions. A provider may change them
        // with the queue pair's state, so each is read when it is called.
        let code = unsafe {
            let name = |wr: &VerbsSendWr| ((*qp).wr_id, (*qp).wr_flags) = (wr.raw.wr_id, wr.raw.send_flags);
            // These stay in the queue pair, and the caller has just had them in registers.
            if let Some(first) = list.first() {
                name(first);
            }
            (*qp).wr_start.unwrap_unchecked()(qp);
            for (index, wr) in list.iter().enumerate() {
                if index > 0 {
                    name(wr);
                }
                if build(qp, self.destination, wr).is_none() {
                    (*qp).wr_abort.unwrap_unchecked()(qp);
                    return Err(refused("request", self.qp, libc::EOPNOTSUPP));
                }
            }
            (*qp).wr_complete.unwrap_unchecked()(qp)
        };
        check(self.qp, posted_if_zero(code))
    }

    #[inline(always)]
    fn post_copies(&mut self, copies: &mut Copies<VerbsSendWr>, burst: Burst) -> Result<()> {
        // SAFETY: as in `post`.
        check(self.qp, unsafe { wr_copies::post(self.raw, self.destination, copies, burst) })
    }

    #[inline(always)]
    fn post_blocks(&mut self, wr: &VerbsSendWr, table: &BlockTable, burst: Burst) -> Result<()> {
        match self.destination {
            None => self.post_blocks_to(None, wr, table, burst),
            destination => self.post_blocks_to(destination, wr, table, burst),
        }
    }

    #[inline(always)]
    fn post_parts(
        &mut self,
        parts: &[Copies<VerbsSendWr>],
        draw: impl FnMut(usize) -> usize,
        burst: Burst,
    ) -> Result<()> {
        match self.destination {
            _ if parts.is_empty() => Ok(()),
            None => self.post_parts_to(None, parts, draw, burst),
            destination => self.post_parts_to(destination, parts, draw, burst),
        }
    }
}

impl WrSendQueue<'_> {
    #[inline(always)]
    fn post_parts_to(
        &self,
        destination: Option<&Destination>,
        parts: &[Copies<VerbsSendWr>],
        mut draw: impl FnMut(usize) -> usize,
        burst: Burst,
    ) -> Result<()> {
        let qp = self.raw;
        // SAFETY: as in `post`. The builder calls this only within a list, and the destination is the queue pair's.
        let mut builder = unsafe {
            ListBuilder::new(
                qp,
                &parts[0].wr,
                #[inline(always)]
                move |signal| {
                    let wr = &parts[draw(parts.len())].wr;
                    // Soft-RoCE tells inline data by its flag alone.
                    (*qp).wr_flags = wr.flags | signal;
                    assert!(build(qp, destination, wr).is_some(), "a request that its queue pair was not made for");
                },
            )
        };
        check(self.qp, burst.post_with(&mut builder))
    }

    #[inline(always)]
    fn post_blocks_to(
        &self,
        destination: Option<&Destination>,
        wr: &VerbsSendWr,
        table: &BlockTable,
        burst: Burst,
    ) -> Result<()> {
        // SAFETY: as in `post`.
        let (qp, functions) = (self.raw, unsafe { &*self.raw });
        let begin = match wr.raw.opcode {
            opcode::IBV_WR_RDMA_READ => functions.wr_rdma_read,
            opcode::IBV_WR_RDMA_WRITE => functions.wr_rdma_write,
            _ => None,
        };
        let (Some(begin), true) = (begin, wr.has_one_pointer) else { return Ok(()) };
        let ((blocks, mut indices), len) = (table.starting_at(burst.cadence.posted.get()), table.block_len());
        // SAFETY: as in `post`. The builder calls this only within a list, and each index is of the table.
        let mut builder = unsafe {
            ListBuilder::new(
                qp,
                wr,
                #[inline(always)]
                move |_| {
                    let block = blocks.get_unchecked(indices.advance() as usize);
                    begin(qp, block.rkey, block.remote_address);
                    if let Some(destination) = destination {
                        destination.address_open_request(qp);
                    }
                    (*qp).wr_set_sge.unwrap_unchecked()(qp, block.lkey, block.local_address, len);
                },
            )
        };
        check(self.qp, burst.post_with(&mut builder))
    }
}

/// `None` if the queue pair has no function for it.
///
/// # Safety
/// Only between `ibv_wr_start` and the call that ends the list, and with the queue pair's own destination.
#[inline(always)]
unsafe fn build(qp: *mut sys::ibv_qp_ex, destination: Option<&Destination>, wr: &VerbsSendWr) -> Option<()> {
    let raw = &wr.raw;
    // SAFETY: the caller's promise. The opcode says which member of each union is set. The request
    // owns its SGEs, and keeps its inline data mapped.
    unsafe {
        begin(qp, raw.opcode, raw, 0)?;
        if let Some(destination) = destination {
            destination.address_open_request(qp);
        }
        let first = &wr.only_sge;
        if wr.has_one_pointer {
            (*qp).wr_set_sge.unwrap_unchecked()(qp, first.lkey, first.addr, first.length);
        } else if wr.has_one_inline {
            (*qp).wr_set_inline_data.unwrap_unchecked()(qp, first.addr as _, first.length as usize);
        } else if wr.is_inline() && raw.num_sge > 0 {
            (*qp).wr_set_inline_data_list?(qp, raw.num_sge as usize, wr.inline_list.as_ptr());
        } else {
            (*qp).wr_set_sge_list.unwrap_unchecked()(qp, raw.num_sge as usize, raw.sg_list);
        }
    }
    Some(())
}

/// The id and the flags stay in the queue pair, so a series of like requests sets them once.
pub(super) struct ListBuilder<B> {
    qp: *mut sys::ibv_qp_ex,
    build: B,
}

impl<B: FnMut(u32)> ListBuilder<B> {
    /// The requests that `build` makes have the flags of `wr`, and its id until one is signaled. One that sets flags of
    /// its own is given [`SIGNALED`] or 0 to add.
    ///
    /// # Safety
    /// The request is live. The queue pair outlives the result, is borrowed, and has the functions that all verbs need.
    #[inline(always)]
    pub unsafe fn new(qp: *mut sys::ibv_qp_ex, wr: *const VerbsSendWr, build: B) -> Self {
        // SAFETY: the caller's promise.
        unsafe { ((*qp).wr_id, (*qp).wr_flags) = ((*wr).raw.wr_id, (*wr).flags) };
        Self { qp, build }
    }
}

// SAFETY, for each block: see `new`.
impl<B: FnMut(u32)> ListWriter for ListBuilder<B> {
    #[inline(always)]
    fn start_list(&mut self) {
        unsafe { (*self.qp).wr_start.unwrap_unchecked()(self.qp) }
    }

    #[inline(always)]
    fn stop_signaling(&mut self) {
        unsafe { (*self.qp).wr_flags &= !SIGNALED };
    }

    #[inline(always)]
    fn write_unsignaled(&mut self) {
        (self.build)(0);
    }

    #[inline(always)]
    fn start_signaling(&mut self) {
        unsafe { (*self.qp).wr_flags |= SIGNALED };
    }

    #[inline(always)]
    fn write_signaled(&mut self, id: u64) {
        unsafe { (*self.qp).wr_id = id };
        (self.build)(SIGNALED);
    }

    #[inline(always)]
    fn ring_doorbell(&mut self) -> Posted {
        posted_if_zero(unsafe { (*self.qp).wr_complete.unwrap_unchecked()(self.qp) })
    }
}
