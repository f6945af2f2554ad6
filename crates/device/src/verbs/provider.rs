//! The data paths that go through the provider. They differ only in how they post sends.

use std::marker::PhantomData;
use std::ptr::null_mut;
use std::time::Duration;

use ibverbs_sys as sys;
use model::error::{Error, Result, failed};
use model::hardware::Opcode;

use super::completion::VerbsCompletion;
use super::qp_set::{QpSet, QpStyle};
use super::request::{VerbsRecvWr, VerbsSendWr};
use super::wr_copies::functions_for;
use super::{VerbsDevice, lacks_data_path, status};
use crate::burst::Posted;
use crate::{Connector, Copies, DataPath, DomainId, QpSpec, SendQueue, SlotCycle, WcError, foreign_receive};

type PostRecv<Q> = unsafe extern "C" fn(*mut Q, *mut sys::ibv_recv_wr, *mut *mut sys::ibv_recv_wr) -> i32;

/// One of libibverbs' two ways to post a send.
pub trait SendApi: 'static {
    const STYLE: QpStyle;
    type Queue<'a>: SendQueue<VerbsSendWr>;

    /// Fails if the provider lacks a function that posting to these queue pairs would call.
    fn check(set: &QpSet) -> Result<()>;

    /// # Safety
    /// The set was made in [`Self::STYLE`], and has passed [`Self::check`].
    unsafe fn queue(set: &mut QpSet, qp: usize) -> Result<Self::Queue<'_>>;
}

pub struct ProviderDataPath<A> {
    // The header's inline functions look these up on every call.
    post_recv: PostRecv<sys::ibv_qp>,
    post_srq_recv: Option<PostRecv<sys::ibv_srq>>,
    domain: DomainId,
    pub(super) set: QpSet,
    api: PhantomData<fn() -> A>,
}

impl<A: SendApi> DataPath for ProviderDataPath<A> {
    type Device = VerbsDevice;
    type SendQueue<'a>
        = A::Queue<'a>
    where
        A: 'a;
    type SendWr = VerbsSendWr;
    type RecvWr = VerbsRecvWr;
    type Completion = VerbsCompletion;

    fn create(device: &VerbsDevice, spec: &QpSpec) -> Result<Self> {
        let set = QpSet::create(device, spec, A::STYLE)?;
        A::check(&set)?;
        let ops = set.context().ops();
        let post_recv = ops.post_recv.ok_or_else(lacks_data_path)?;
        Ok(Self { post_recv, post_srq_recv: ops.post_srq_recv, domain: device.pd.id, set, api: PhantomData })
    }

    fn connector(&mut self) -> &mut dyn Connector {
        &mut self.set
    }

    fn new_send_wr(&self, op: Opcode) -> VerbsSendWr {
        VerbsSendWr::new(op, self.set.spec.sges, self.set.must_fence_after_reads())
    }

    fn new_copies(&self, _: usize, wr: VerbsSendWr, slots: SlotCycle) -> Option<Copies<VerbsSendWr>> {
        let sys::ibv_sge { addr, length, .. } = wr.only_sge;
        slots.admits(addr, length.into(), wr.is_inline()).then(|| Copies { prepared: functions_for(&wr), wr, slots })
    }

    #[inline(always)]
    fn send_queue(&mut self, qp: usize) -> Result<A::Queue<'_>> {
        // SAFETY: `create` made and checked the set.
        unsafe { A::queue(&mut self.set, qp) }
    }

    #[inline(always)]
    fn post_recv(&mut self, qp: usize, list: &mut [VerbsRecvWr]) -> Result<()> {
        let mut first = null_mut();
        for wr in list.iter_mut().rev() {
            if !self.domain.admits(wr.domain) {
                return Err(foreign_receive(qp));
            }
            wr.raw.next = first;
            wr.raw.sg_list = &raw mut wr.sge;
            first = &raw mut wr.raw;
        }
        let mut bad = null_mut();
        // SAFETY: the list was just linked, and is borrowed for the call. The queues are live, and their
        // domain keeps the memory of each receive mapped.
        let code = unsafe {
            match &self.set.srq {
                Some(srq) => self.post_srq_recv.ok_or_else(lacks_data_path)?(srq.raw(), first, &mut bad),
                None => (self.post_recv)(self.set.qps[qp].raw(), first, &mut bad),
            }
        };
        if code != 0 || !bad.is_null() { Err(refused("receive", qp, code)) } else { Ok(()) }
    }

    #[inline(always)]
    fn poll_send_cq(&mut self, completions: &mut [VerbsCompletion]) -> Result<usize> {
        self.set.send_cqs.poll(completions)
    }

    #[inline(always)]
    fn poll_one_send(&mut self) -> Result<Option<Result<u64, WcError>>> {
        self.set.send_cqs.poll_one()
    }

    #[inline(always)]
    fn poll_one_receive(&mut self) -> Result<Option<Result<u64, WcError>>> {
        self.set.recv_cqs.poll_one()
    }

    #[inline(always)]
    fn poll_recv_cq(&mut self, completions: &mut [VerbsCompletion]) -> Result<usize> {
        self.set.recv_cqs.poll(completions)
    }

    fn request_event(&mut self, solicited_only: bool) -> Result<()> {
        self.set.request_event(solicited_only)
    }

    fn await_event(&mut self, timeout: Duration) -> Result<bool> {
        self.set.await_event(timeout).map(|cq| cq.is_some())
    }
}

#[inline(always)]
pub(super) fn check(qp: usize, posted: Posted) -> Result<()> {
    posted.map_err(|code| refused("request", qp, code.get()))
}

#[cold]
pub(super) fn refused(what: &str, qp: usize, code: i32) -> Error {
    let reason = status(code).err().map_or("no error number".into(), |error| error.to_string());
    failed!(
        "the device refused a {what} on queue pair {qp} ({reason}); its queue has failed or is full, so look in dmesg"
    )
}
