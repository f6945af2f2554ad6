//! `--api wr`: the `ibv_wr_*` functions, which build a request straight into the send queue.

use ibverbs_sys as sys;
use model::error::{Result, unsupported};
use model::hardware::{Opcode, Transport};
use model::words::Term;
use sys::ibv_wr_opcode as opcode;

use super::destination::{Datagram, DcTarget, Destination};
use super::mlx5::DC_KEY;
use super::provider::{ProviderDataPath, SendApi, refused};
use super::qp_set::{QpSet, QpStyle};
use super::request::{SIGNALED, VerbsSendWr};
use crate::burst::ListWriter;
use crate::{Burst, SendQueue, SlotCycle};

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
    let can_build = |op: &Opcode| match op {
        Opcode::Send => qp.wr_send.is_some(),
        Opcode::SendImm => qp.wr_send_imm.is_some(),
        Opcode::Read => qp.wr_rdma_read.is_some(),
        Opcode::Write => qp.wr_rdma_write.is_some(),
        Opcode::WriteImm => qp.wr_rdma_write_imm.is_some(),
        Opcode::FetchAdd => qp.wr_atomic_fetch_add.is_some(),
        Opcode::CmpSwap => qp.wr_atomic_cmp_swp.is_some(),
    };
    transport.verbs().into_iter().filter(|op| can_post && can_set_data && can_address && can_build(op)).collect()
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
            (*qp).wr_start.unwrap_unchecked()(qp);
            for wr in list {
                if self.build(wr).is_none() {
                    (*qp).wr_abort.unwrap_unchecked()(qp);
                    return Err(refused("request", self.qp, libc::EOPNOTSUPP));
                }
            }
            (*qp).wr_complete.unwrap_unchecked()(qp)
        };
        self.check(code)
    }

    #[inline(always)]
    fn post_burst(&mut self, wr: &VerbsSendWr, burst: &mut Burst<impl FnMut(u64) -> u64>) -> Result<()> {
        let Some(destination) = self.destination else { return self.burst_to(wr, burst, |_| ()) };
        self.addressed_burst(wr, burst, destination)
    }
}

type Functions = sys::ibv_qp_ex;
type AtomicTarget = sys::ibv_send_wr__bindgen_ty_2__bindgen_ty_2;
type RdmaTarget = sys::ibv_send_wr__bindgen_ty_2__bindgen_ty_1;

impl WrSendQueue<'_> {
    #[inline(always)]
    fn check(&self, code: i32) -> Result<()> {
        if code == 0 { Ok(()) } else { Err(refused("request", self.qp, code)) }
    }

    /// Kept apart, so that RC's loops do not pay for these.
    #[inline(never)]
    fn addressed_burst(
        &self,
        wr: &VerbsSendWr,
        burst: &mut Burst<impl FnMut(u64) -> u64>,
        destination: &Destination,
    ) -> Result<()> {
        // SAFETY: as in `post`. Each closure is called just after a request has begun.
        unsafe {
            match *destination {
                Destination::Datagram(Datagram { ref ah, qpn, qkey }) => {
                    let (ah, address) = (ah.raw(), (*self.raw).wr_set_ud_addr.unwrap_unchecked());
                    self.burst_to(wr, burst, move |qp| address(qp, ah, qpn, qkey))
                }
                Destination::Dc(DcTarget { ref ah, dctn, initiator: (initiator, address) }) => {
                    let ah = ah.raw();
                    self.burst_to(wr, burst, move |_| address(initiator, ah, dctn, DC_KEY))
                }
                Destination::Xrc { srqn } => {
                    let address = (*self.raw).wr_set_xrc_srqn.unwrap_unchecked();
                    self.burst_to(wr, burst, move |qp| address(qp, srqn))
                }
            }
        }
    }

    /// `address` says where the request that has just begun goes.
    #[inline(always)]
    fn burst_to(
        &self,
        wr: &VerbsSendWr,
        burst: &mut Burst<impl FnMut(u64) -> u64>,
        address: impl Fn(*mut sys::ibv_qp_ex) + Copy,
    ) -> Result<()> {
        // SAFETY: as in `post`. The opcode says which member of each union is set.
        unsafe {
            let RdmaTarget { rkey, remote_addr } = wr.raw.wr.rdma;
            let immediate = wr.raw.__bindgen_anon_1.imm_data;
            let AtomicTarget { compare_add, swap, rkey: atomic_rkey, .. } = wr.raw.wr.atomic;
            let at = move |offset| remote_addr.wrapping_add(offset);
            match (wr.raw.opcode, &*self.raw) {
                (opcode::IBV_WR_RDMA_WRITE, &Functions { wr_rdma_write: Some(build), .. })
                | (opcode::IBV_WR_RDMA_READ, &Functions { wr_rdma_read: Some(build), .. }) => {
                    self.burst_of(wr, burst, address, move |qp, offset| build(qp, rkey, at(offset)))
                }
                (opcode::IBV_WR_RDMA_WRITE_WITH_IMM, &Functions { wr_rdma_write_imm: Some(build), .. }) => {
                    self.burst_of(wr, burst, address, move |qp, offset| build(qp, rkey, at(offset), immediate))
                }
                (opcode::IBV_WR_ATOMIC_FETCH_AND_ADD, &Functions { wr_atomic_fetch_add: Some(build), .. }) => {
                    self.burst_of(wr, burst, address, move |qp, offset| build(qp, atomic_rkey, at(offset), compare_add))
                }
                (opcode::IBV_WR_ATOMIC_CMP_AND_SWP, &Functions { wr_atomic_cmp_swp: Some(build), .. }) => self
                    .burst_of(wr, burst, address, move |qp, offset| {
                        build(qp, atomic_rkey, at(offset), compare_add, swap)
                    }),
                (opcode::IBV_WR_SEND, &Functions { wr_send: Some(build), .. }) => {
                    self.burst_of(wr, burst, address, move |qp, _| build(qp))
                }
                (opcode::IBV_WR_SEND_WITH_IMM, &Functions { wr_send_imm: Some(build), .. }) => {
                    self.burst_of(wr, burst, address, move |qp, _| build(qp, immediate))
                }
                _ => Ok(()),
            }
        }
    }

    /// `None` if the queue pair has no function for it.
    ///
    /// # Safety
    /// Only between `ibv_wr_start` and the call that ends the list.
    #[inline(always)]
    unsafe fn build(&self, wr: &VerbsSendWr) -> Option<()> {
        let qp = self.raw;
        let raw = &wr.raw;
        // SAFETY: the caller's promise. The opcode says which member of each union is set. The request
        // owns its SGEs, and keeps its inline data mapped.
        unsafe {
            (*qp).wr_id = raw.wr_id;
            (*qp).wr_flags = raw.send_flags;
            let rdma = &raw.wr.rdma;
            let atomic = &raw.wr.atomic;
            let immediate = &raw.__bindgen_anon_1.imm_data;
            match raw.opcode {
                opcode::IBV_WR_SEND => (*qp).wr_send?(qp),
                opcode::IBV_WR_SEND_WITH_IMM => (*qp).wr_send_imm?(qp, *immediate),
                opcode::IBV_WR_RDMA_READ => (*qp).wr_rdma_read?(qp, rdma.rkey, rdma.remote_addr),
                opcode::IBV_WR_RDMA_WRITE => (*qp).wr_rdma_write?(qp, rdma.rkey, rdma.remote_addr),
                opcode::IBV_WR_RDMA_WRITE_WITH_IMM => {
                    (*qp).wr_rdma_write_imm?(qp, rdma.rkey, rdma.remote_addr, *immediate)
                }
                opcode::IBV_WR_ATOMIC_FETCH_AND_ADD => {
                    (*qp).wr_atomic_fetch_add?(qp, atomic.rkey, atomic.remote_addr, atomic.compare_add)
                }
                _ => (*qp).wr_atomic_cmp_swp?(qp, atomic.rkey, atomic.remote_addr, atomic.compare_add, atomic.swap),
            }
            if let Some(destination) = self.destination {
                destination.address_open_request(qp);
            }
            match (wr.is_inline(), wr.sges()) {
                (false, [only]) => (*qp).wr_set_sge.unwrap_unchecked()(qp, only.lkey, only.addr, only.length),
                (true, [only]) => (*qp).wr_set_inline_data.unwrap_unchecked()(qp, only.addr as _, only.length as usize),
                (true, sges @ [_, ..]) => (*qp).wr_set_inline_data_list?(qp, sges.len(), wr.inline_list.as_ptr()),
                (_, sges) => (*qp).wr_set_sge_list.unwrap_unchecked()(qp, sges.len(), sges.as_ptr()),
            }
        }
        Some(())
    }

    /// # Safety
    /// `start_wr` calls the queue pair's function for the request's verb, with the slot's offset.
    #[inline(always)]
    unsafe fn burst_of(
        &self,
        wr: &VerbsSendWr,
        burst: &mut Burst<impl FnMut(u64) -> u64>,
        address: impl Fn(*mut sys::ibv_qp_ex) + Copy,
        start_wr: impl Fn(*mut sys::ibv_qp_ex, u64) + Copy,
    ) -> Result<()> {
        let [sys::ibv_sge { addr, length, lkey }] = *wr.sges() else { return Ok(()) };
        if !burst.slots.admits(addr, length.into(), wr.is_inline()) {
            return Ok(());
        }
        // SAFETY: as in `build`. The writer calls these only within a list.
        unsafe {
            if wr.is_inline() {
                self.run_burst(wr, burst, move |qp, offset| {
                    start_wr(qp, offset);
                    address(qp);
                    (*qp).wr_set_inline_data.unwrap_unchecked()(qp, addr as _, length as usize);
                })
            } else {
                self.run_burst(wr, burst, move |qp, offset| {
                    start_wr(qp, offset);
                    address(qp);
                    (*qp).wr_set_sge.unwrap_unchecked()(qp, lkey, addr + offset, length);
                })
            }
        }
    }

    #[inline(always)]
    fn run_burst(
        &self,
        wr: &VerbsSendWr,
        burst: &mut Burst<impl FnMut(u64) -> u64>,
        build: impl Fn(*mut sys::ibv_qp_ex, u64) + Copy,
    ) -> Result<()> {
        let flags = wr.raw.send_flags & !SIGNALED;
        let mut writer = BurstWriter { qp: self.raw, queue: self, id: wr.raw.wr_id, flags, slots: burst.slots, build };
        let posted = burst.post_with(&mut writer);
        burst.slots = writer.slots;
        posted
    }
}

/// The id and the flags stay in the queue pair, so a series of like requests sets them once.
#[derive(Clone, Copy)]
struct BurstWriter<'a, B> {
    qp: *mut sys::ibv_qp_ex,
    queue: &'a WrSendQueue<'a>,
    id: u64,
    flags: u32,
    slots: SlotCycle,
    build: B,
}

// SAFETY, for each block: the queue pair is live and borrowed, and has these functions.
impl<B: Fn(*mut sys::ibv_qp_ex, u64) + Copy> ListWriter for BurstWriter<'_, B> {
    #[inline(always)]
    fn start_list(&mut self) {
        unsafe { (*self.qp).wr_start.unwrap_unchecked()(self.qp) }
    }

    #[inline(always)]
    fn stop_signaling(&mut self) {
        unsafe {
            (*self.qp).wr_id = self.id;
            (*self.qp).wr_flags = self.flags;
        }
    }

    #[inline(always)]
    fn write_unsignaled(&mut self) {
        (self.build)(self.qp, self.slots.advance());
    }

    #[inline(always)]
    fn write_many_unsignaled(&mut self, count: u64) {
        let Self { qp, build, .. } = *self;
        self.slots.for_each(count, |offset| build(qp, offset));
    }

    #[inline(always)]
    fn start_signaling(&mut self) {
        unsafe { (*self.qp).wr_flags = self.flags | SIGNALED };
    }

    #[inline(always)]
    fn write_signaled(&mut self, id: u64) {
        unsafe { (*self.qp).wr_id = id };
        (self.build)(self.qp, self.slots.advance());
    }

    #[inline(always)]
    fn write_many_signaled(&mut self, count: u64, mut next_id: impl FnMut() -> u64) {
        let Self { qp, build, .. } = *self;
        self.slots.for_each(count, |offset| {
            unsafe { (*qp).wr_id = next_id() };
            build(qp, offset);
        });
    }

    #[inline(always)]
    fn ring_doorbell(&mut self) -> Result<()> {
        self.queue.check(unsafe { (*self.qp).wr_complete.unwrap_unchecked()(self.qp) })
    }
}
