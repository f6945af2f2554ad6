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
use super::wr_copies::UNSUITED;
use crate::burst::ListWriter;
use crate::{BlockTable, Burst, Copies, SendQueue, SlotCycle};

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
            _ => (*qp).wr_atomic_cmp_swp?(qp, atomic.rkey, address(), atomic.compare_add, atomic.swap),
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
        self.check(code)
    }

    #[inline(always)]
    fn post_burst(&mut self, wr: &VerbsSendWr, burst: &mut Burst<impl FnMut(u64) -> u64>) -> Result<()> {
        let Some(destination) = self.destination else { return self.burst_to(wr, burst, |_| ()) };
        self.addressed_burst(wr, burst, destination)
    }

    #[inline(always)]
    fn post_block_burst(
        &mut self,
        wr: &VerbsSendWr,
        table: &BlockTable,
        burst: &mut Burst<impl FnMut(u64) -> u64>,
    ) -> Result<()> {
        match self.destination {
            None => self.block_burst_to(None, wr, table, burst),
            destination => self.block_burst_to(destination, wr, table, burst),
        }
    }

    #[inline(always)]
    fn post_copies(&mut self, copies: &mut Copies<VerbsSendWr>) -> Result<bool> {
        // SAFETY: as in `post`. A request that suits copies has their functions.
        let code = unsafe {
            let functions = copies.wr.post_copies.unwrap_unchecked();
            match self.destination {
                None => functions[0](self.raw, None, copies),
                destination => functions[1](self.raw, destination, copies),
            }
        };
        if code == 0 { Ok(true) } else { not_posted(self.qp, code) }
    }

    #[inline(always)]
    fn post_mixed_burst(
        &mut self,
        parts: &[VerbsSendWr],
        draw: impl Fn() -> usize + Copy,
        burst: &mut Burst<impl FnMut(u64) -> u64>,
    ) -> Result<()> {
        match self.destination {
            _ if parts.is_empty() => Ok(()),
            None => self.mixed_burst_to(None, parts, draw, burst),
            destination => self.mixed_burst_to(destination, parts, draw, burst),
        }
    }
}

#[cold]
#[inline(never)]
fn not_posted(qp: usize, code: i32) -> Result<bool> {
    if code == UNSUITED { Ok(false) } else { Err(refused("request", qp, code)) }
}

type AtomicTarget = sys::ibv_send_wr__bindgen_ty_2__bindgen_ty_2;
type RdmaTarget = sys::ibv_send_wr__bindgen_ty_2__bindgen_ty_1;

impl WrSendQueue<'_> {
    #[inline(always)]
    fn check(&self, code: i32) -> Result<()> {
        if code == 0 { Ok(()) } else { Err(refused("request", self.qp, code)) }
    }

    #[inline(always)]
    fn mixed_burst_to(
        &self,
        destination: Option<&Destination>,
        parts: &[VerbsSendWr],
        draw: impl Fn() -> usize + Copy,
        burst: &mut Burst<impl FnMut(u64) -> u64>,
    ) -> Result<()> {
        self.run_burst(
            &parts[0],
            burst,
            SlotCycle::FIXED,
            #[inline(always)]
            move |qp, _| {
                let wr = &parts[draw()];
                // SAFETY: the writer calls this only within a list, and the destination is the queue pair's.
                let built = unsafe {
                    // Soft-RoCE tells inline data by its flag alone.
                    (*qp).wr_flags = (*qp).wr_flags & SIGNALED | wr.flags;
                    build(qp, destination, wr)
                };
                assert!(built.is_some(), "a request that its queue pair was not made for");
            },
        )
    }

    #[inline(always)]
    fn block_burst_to(
        &self,
        destination: Option<&Destination>,
        wr: &VerbsSendWr,
        table: &BlockTable,
        burst: &mut Burst<impl FnMut(u64) -> u64>,
    ) -> Result<()> {
        // SAFETY: as in `post`.
        let functions = unsafe { &*self.raw };
        let begin = match wr.raw.opcode {
            opcode::IBV_WR_RDMA_READ => functions.wr_rdma_read,
            opcode::IBV_WR_RDMA_WRITE => functions.wr_rdma_write,
            _ => None,
        };
        let Some(begin) = begin else { return Ok(()) };
        if !wr.has_one_pointer {
            return Ok(());
        }
        let ((blocks, indices), len) = (table.starting_at(burst.next), table.block_len());
        self.run_burst(
            wr,
            burst,
            indices,
            // SAFETY: the writer calls this only within a list, and with an index of the table.
            #[inline(always)]
            move |qp, index| unsafe {
                let block = blocks.get_unchecked(index as usize);
                begin(qp, block.rkey, block.remote_address);
                if let Some(destination) = destination {
                    destination.address_open_request(qp);
                }
                (*qp).wr_set_sge.unwrap_unchecked()(qp, block.lkey, block.local_address, len);
            },
        )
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
            let functions = &*self.raw;
            match wr.raw.opcode {
                opcode::IBV_WR_RDMA_WRITE | opcode::IBV_WR_RDMA_READ => {
                    let is_read = wr.raw.opcode == opcode::IBV_WR_RDMA_READ;
                    let build = if is_read { functions.wr_rdma_read } else { functions.wr_rdma_write };
                    self.burst_of(wr, burst, address, build, |build, qp, raw, offset| {
                        build(qp, raw.wr.rdma.rkey, raw.wr.rdma.remote_addr.wrapping_add(offset))
                    })
                }
                opcode::IBV_WR_SEND => {
                    self.burst_of(wr, burst, address, functions.wr_send, |build, qp, _, _| build(qp))
                }
                opcode::IBV_WR_SEND_WITH_IMM => {
                    self.burst_of(wr, burst, address, functions.wr_send_imm, |build, qp, raw, _| {
                        build(qp, raw.__bindgen_anon_1.imm_data)
                    })
                }
                opcode::IBV_WR_RDMA_WRITE_WITH_IMM => {
                    self.burst_of(wr, burst, address, functions.wr_rdma_write_imm, |build, qp, raw, offset| {
                        let RdmaTarget { rkey, remote_addr } = raw.wr.rdma;
                        build(qp, rkey, remote_addr.wrapping_add(offset), raw.__bindgen_anon_1.imm_data)
                    })
                }
                opcode::IBV_WR_ATOMIC_FETCH_AND_ADD => {
                    self.burst_of(wr, burst, address, functions.wr_atomic_fetch_add, |build, qp, raw, offset| {
                        let AtomicTarget { rkey, remote_addr, compare_add, .. } = raw.wr.atomic;
                        build(qp, rkey, remote_addr.wrapping_add(offset), compare_add)
                    })
                }
                _ => self.burst_of(wr, burst, address, functions.wr_atomic_cmp_swp, |build, qp, raw, offset| {
                    let AtomicTarget { rkey, remote_addr, compare_add, swap } = raw.wr.atomic;
                    build(qp, rkey, remote_addr.wrapping_add(offset), compare_add, swap)
                }),
            }
        }
    }

    /// # Safety
    /// `function` is the queue pair's for the request's verb, and `begin` calls it for the slot at an offset.
    #[inline(always)]
    unsafe fn burst_of<F: Copy>(
        &self,
        wr: &VerbsSendWr,
        burst: &mut Burst<impl FnMut(u64) -> u64>,
        address: impl Fn(*mut sys::ibv_qp_ex) + Copy,
        function: Option<F>,
        begin: impl Fn(F, *mut sys::ibv_qp_ex, &sys::ibv_send_wr, u64) + Copy,
    ) -> Result<()> {
        let Some(function) = function else { return Ok(()) };
        let begin = move |qp, raw: &_, offset| {
            begin(function, qp, raw, offset);
            address(qp);
        };
        // SAFETY: the caller's promise.
        unsafe {
            if wr.has_one_pointer {
                self.burst_of_one::<false>(wr, burst, begin)
            } else if wr.has_one_inline {
                self.burst_of_one::<true>(wr, burst, begin)
            } else {
                Ok(())
            }
        }
    }

    /// Each kind of request has a function of its own, in whose loops nothing is left to decide.
    ///
    /// # Safety
    /// The request has one SGE, and `begin` starts and addresses it.
    #[inline(never)]
    unsafe fn burst_of_one<const IS_INLINE: bool>(
        &self,
        wr: &VerbsSendWr,
        burst: &mut Burst<impl FnMut(u64) -> u64>,
        begin: impl Fn(*mut sys::ibv_qp_ex, &sys::ibv_send_wr, u64) + Copy,
    ) -> Result<()> {
        // SAFETY: as in `build`. The writer calls this only within a list.
        unsafe {
            let sys::ibv_sge { addr, length, lkey } = wr.only_sge;
            if !burst.slots.admits(addr, length.into(), IS_INLINE) {
                return Ok(());
            }
            self.run_burst(
                wr,
                burst,
                burst.slots,
                #[inline(always)]
                move |qp, offset| {
                    begin(qp, &wr.raw, offset);
                    if IS_INLINE {
                        (*qp).wr_set_inline_data.unwrap_unchecked()(qp, addr as _, length as usize);
                    } else {
                        (*qp).wr_set_sge.unwrap_unchecked()(qp, lkey, addr + offset, length);
                    }
                },
            )
        }
    }

    #[inline(always)]
    fn run_burst(
        &self,
        wr: &VerbsSendWr,
        burst: &mut Burst<impl FnMut(u64) -> u64>,
        slots: SlotCycle,
        build: impl Fn(*mut sys::ibv_qp_ex, u64) + Copy,
    ) -> Result<()> {
        let flags = wr.raw.send_flags & !SIGNALED;
        let mut writer = BurstWriter { qp: self.raw, queue: self, id: wr.raw.wr_id, flags, slots, build };
        let posted = burst.post_with(&mut writer);
        burst.slots.offset = writer.slots.offset;
        posted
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
    fn start_signaling(&mut self) {
        unsafe { (*self.qp).wr_flags = self.flags | SIGNALED };
    }

    #[inline(always)]
    fn write_signaled(&mut self, id: u64) {
        unsafe { (*self.qp).wr_id = id };
        (self.build)(self.qp, self.slots.advance());
    }

    #[inline(always)]
    fn ring_doorbell(&mut self) -> Result<()> {
        self.queue.check(unsafe { (*self.qp).wr_complete.unwrap_unchecked()(self.qp) })
    }
}
