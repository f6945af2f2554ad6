//! The classic data path, which every provider has: `ibv_post_send`, `ibv_post_recv` and `ibv_poll_cq`.

use std::ptr::null_mut;
use std::time::Duration;

use ibverbs_sys as sys;
use sys::ibv_send_flags as SendFlags;
use sys::ibv_wc_status as wc;
use sys::ibv_wr_opcode as wr;

use super::qp::{Destination, UD_QKEY};
use super::qp_set::{QpSet, lacks_data_path};
use super::{VerbsDevice, status};
use crate::device::{
    Connector, DataPath, InlineSource, Opcode, QpSpec, RecvWr, RemoteBuffer, SendQueue, SendWr, Sge, WcError, WcStatus,
    WorkCompletion,
};
use crate::error::{Error, Result, failed};
use crate::memory::HostView;

type PostSend = unsafe extern "C" fn(*mut sys::ibv_qp, *mut sys::ibv_send_wr, *mut *mut sys::ibv_send_wr) -> i32;
type PostRecv<Q> = unsafe extern "C" fn(*mut Q, *mut sys::ibv_recv_wr, *mut *mut sys::ibv_recv_wr) -> i32;
type PollCq = unsafe extern "C" fn(*mut sys::ibv_cq, i32, *mut sys::ibv_wc) -> i32;

pub struct PostDataPath {
    // The header's inline functions look these up on every call.
    post_send: PostSend,
    post_recv: PostRecv<sys::ibv_qp>,
    post_srq_recv: Option<PostRecv<sys::ibv_srq>>,
    poll_cq: PollCq,
    set: QpSet,
}

impl DataPath for PostDataPath {
    type Device = VerbsDevice;
    type SendQueue<'a> = PostSendQueue<'a>;
    type SendWr = PostSendWr;
    type RecvWr = PostRecvWr;
    type Completion = sys::ibv_wc;

    fn create(device: &VerbsDevice, spec: &QpSpec) -> Result<Self> {
        let set = QpSet::create(device, spec)?;
        let ops = set.ops();
        Ok(Self {
            post_send: ops.post_send.ok_or_else(lacks_data_path)?,
            post_recv: ops.post_recv.ok_or_else(lacks_data_path)?,
            post_srq_recv: ops.post_srq_recv,
            poll_cq: ops.poll_cq.ok_or_else(lacks_data_path)?,
            set,
        })
    }

    fn connector(&mut self) -> &mut dyn Connector {
        &mut self.set
    }

    fn new_send_wr(&self, op: Opcode) -> PostSendWr {
        let mut sges = vec![sys::ibv_sge::default(); self.set.spec.sges.max(1) as usize];
        let raw = sys::ibv_send_wr { sg_list: sges.as_mut_ptr(), opcode: opcode(op), ..Default::default() };
        PostSendWr { raw, flags: 0, sges, inline_source: InlineSource::default() }
    }

    #[inline(always)]
    fn send_queue(&mut self, qp: usize) -> Result<PostSendQueue<'_>> {
        let pair = &self.set.qps[qp];
        let destination = self.set.destination(qp)?;
        Ok(PostSendQueue { post_send: self.post_send, raw: pair.raw(), qp, destination, bad: null_mut() })
    }

    #[inline]
    fn post_recv(&mut self, qp: usize, list: &mut [PostRecvWr]) -> Result<()> {
        let mut first = null_mut();
        for wr in list.iter_mut().rev() {
            wr.raw.next = first;
            wr.raw.sg_list = &raw mut wr.sge;
            first = &raw mut wr.raw;
        }
        let mut bad = null_mut();
        // SAFETY: the list was just linked, and is borrowed for the call. The queues are live.
        let code = unsafe {
            match &self.set.srq {
                Some(srq) => self.post_srq_recv.ok_or_else(lacks_data_path)?(srq.raw(), first, &mut bad),
                None => (self.post_recv)(self.set.qps[qp].raw(), first, &mut bad),
            }
        };
        if code != 0 || !bad.is_null() { Err(refused("receive", qp, code)) } else { Ok(()) }
    }

    #[inline(always)]
    fn poll_send_cq(&mut self, completions: &mut [sys::ibv_wc]) -> Result<usize> {
        // SAFETY: the queue is live, and the provider writes at most that many completions.
        self.set.send_cqs.poll(|cq| unsafe { (self.poll_cq)(cq, completions.len() as i32, completions.as_mut_ptr()) })
    }

    #[inline(always)]
    fn poll_recv_cq(&mut self, completions: &mut [sys::ibv_wc]) -> Result<usize> {
        // SAFETY: as above.
        self.set.recv_cqs.poll(|cq| unsafe { (self.poll_cq)(cq, completions.len() as i32, completions.as_mut_ptr()) })
    }

    fn request_event(&mut self, solicited_only: bool) -> Result<()> {
        self.set.request_event(solicited_only)
    }

    fn await_event(&mut self, timeout: Duration) -> Result<bool> {
        self.set.await_event(timeout)
    }
}

pub struct PostSendQueue<'a> {
    post_send: PostSend,
    raw: *mut sys::ibv_qp,
    qp: usize,
    destination: Option<&'a Destination>,
    bad: *mut sys::ibv_send_wr,
}

impl SendQueue<PostSendWr> for PostSendQueue<'_> {
    #[inline(always)]
    fn post(&mut self, list: &mut [PostSendWr]) -> Result<()> {
        let mut first = null_mut();
        for wr in list.iter_mut().rev() {
            // Done at each post, since the address handle shares its place with the remote address.
            if let Some(destination) = self.destination {
                wr.raw.wr.ud.ah = destination.ah.raw();
                wr.raw.wr.ud.remote_qpn = destination.qpn;
                wr.raw.wr.ud.remote_qkey = UD_QKEY;
            }
            wr.raw.next = first;
            first = &raw mut wr.raw;
        }
        // SAFETY: the list was just linked, and is borrowed for the call. Each request owns its SGEs, and
        // keeps its inline data mapped. A datagram has the queue pair's live address handle.
        let code = unsafe { (self.post_send)(self.raw, first, &mut self.bad) };
        if code != 0 || !self.bad.is_null() { Err(refused("request", self.qp, code)) } else { Ok(()) }
    }
}

#[cold]
fn refused(what: &str, qp: usize, code: i32) -> Error {
    let reason = status(code).err().map_or("no error number".into(), |error| error.to_string());
    failed!(
        "the device refused a {what} on queue pair {qp} ({reason}); its queue has failed or is full, so look in dmesg"
    )
}

pub struct PostSendWr {
    raw: sys::ibv_send_wr,
    /// All but the signaled flag.
    flags: u32,
    /// Never resized, since `raw` points to it.
    sges: Vec<sys::ibv_sge>,
    inline_source: InlineSource,
}

// SAFETY: `sg_list` points into the request's own allocation, and the other pointers are set anew at each post.
unsafe impl Send for PostSendWr {}

impl PostSendWr {
    #[inline(always)]
    fn set_flag(&mut self, flag: SendFlags, is_set: bool) {
        self.flags = self.flags & !flag.0 | if is_set { flag.0 } else { 0 };
        self.raw.send_flags = self.raw.send_flags & SendFlags::IBV_SEND_SIGNALED.0 | self.flags;
    }
}

impl SendWr for PostSendWr {
    #[inline(always)]
    fn set_id(&mut self, id: u64, signaled: bool) {
        self.raw.wr_id = id;
        self.raw.send_flags = self.flags | if signaled { SendFlags::IBV_SEND_SIGNALED.0 } else { 0 };
    }

    #[inline]
    fn set_opcode(&mut self, op: Opcode) {
        self.raw.opcode = opcode(op);
    }

    #[inline]
    fn set_local(&mut self, local: Sge, inline: Option<&HostView>) {
        inline.inspect(|view| self.inline_source.hold(view, local));
        self.set_flag(SendFlags::IBV_SEND_INLINE, inline.is_some());
        // An empty message has no SGE, since devices take a length of 0 to mean 2 GiB.
        let count = self.sges.len().min(local.size());
        self.raw.num_sge = count as i32;
        match &mut self.sges[..] {
            [only] => *only = raw_sge(local),
            sges => sges[..count].iter_mut().enumerate().for_each(|(index, sge)| {
                let start = local.size() * index / count;
                let end = local.size() * (index + 1) / count;
                *sge = raw_sge(local.part(start, end - start));
            }),
        }
        self.raw.sg_list = self.sges.as_mut_ptr();
    }

    #[inline]
    fn set_remote(&mut self, remote: RemoteBuffer) {
        if matches!(self.raw.opcode, wr::IBV_WR_ATOMIC_FETCH_AND_ADD | wr::IBV_WR_ATOMIC_CMP_AND_SWP) {
            self.raw.wr.atomic.remote_addr = remote.address;
            self.raw.wr.atomic.rkey = remote.key.0;
        } else {
            self.raw.wr.rdma.remote_addr = remote.address;
            self.raw.wr.rdma.rkey = remote.key.0;
        }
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
pub struct PostRecvWr {
    raw: sys::ibv_recv_wr,
    sge: sys::ibv_sge,
}

// SAFETY: its pointers are set anew at each post.
unsafe impl Send for PostRecvWr {}

impl RecvWr for PostRecvWr {
    #[inline]
    fn set(&mut self, id: u64, local: Sge) {
        self.raw.wr_id = id;
        self.raw.num_sge = i32::from(local.len > 0);
        self.sge = raw_sge(local);
    }
}

#[inline(always)]
fn raw_sge(sge: Sge) -> sys::ibv_sge {
    sys::ibv_sge { addr: sge.address, length: sge.len as u32, lkey: sge.key.0 }
}

fn opcode(op: Opcode) -> wr::Type {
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

impl WorkCompletion for sys::ibv_wc {
    #[inline(always)]
    fn id(&self) -> u64 {
        self.wr_id()
    }

    #[inline(always)]
    fn error(&self) -> Option<WcError> {
        sys::ibv_wc::error(self).map(|(code, vendor_code)| WcError { status: status_of(code), vendor_code })
    }

    #[inline(always)]
    fn byte_len(&self) -> usize {
        self.len()
    }

    #[inline(always)]
    fn immediate(&self) -> Option<u32> {
        self.imm_data().map(u32::from_be)
    }
}

#[cold]
fn status_of(code: wc::Type) -> WcStatus {
    match code {
        wc::IBV_WC_LOC_LEN_ERR => WcStatus::LocalLength,
        wc::IBV_WC_LOC_QP_OP_ERR => WcStatus::LocalOperation,
        wc::IBV_WC_LOC_PROT_ERR | wc::IBV_WC_LOC_ACCESS_ERR => WcStatus::LocalProtection,
        wc::IBV_WC_WR_FLUSH_ERR => WcStatus::Flushed,
        wc::IBV_WC_BAD_RESP_ERR => WcStatus::BadResponse,
        wc::IBV_WC_REM_INV_REQ_ERR => WcStatus::RemoteInvalidRequest,
        wc::IBV_WC_REM_ACCESS_ERR => WcStatus::RemoteAccess,
        wc::IBV_WC_REM_OP_ERR | wc::IBV_WC_REM_ABORT_ERR => WcStatus::RemoteOperation,
        wc::IBV_WC_RETRY_EXC_ERR | wc::IBV_WC_RESP_TIMEOUT_ERR => WcStatus::RetryExceeded,
        wc::IBV_WC_RNR_RETRY_EXC_ERR => WcStatus::ReceiverNotReady,
        wc::IBV_WC_FATAL_ERR => WcStatus::Fatal,
        other => WcStatus::Other(other),
    }
}
