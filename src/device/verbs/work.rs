//! Work requests in libibverbs' own layout, linked once, so that posting translates nothing.

use ibverbs_sys as sys;
use sys::ibv_wc_status as wc;
use sys::ibv_wr_opcode as wr;

use crate::device::{Opcode, Span, WcError, WcStatus, WorkCompletion};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SendFlags(u32);

impl SendFlags {
    pub const NONE: Self = Self(0);
    pub const SIGNALED: Self = Self(sys::ibv_send_flags::IBV_SEND_SIGNALED.0);
    pub const SOLICITED: Self = Self(sys::ibv_send_flags::IBV_SEND_SOLICITED.0);
    pub const INLINE: Self = Self(sys::ibv_send_flags::IBV_SEND_INLINE.0);

    #[inline(always)]
    pub fn with(self, other: Self, wanted: bool) -> Self {
        Self(self.0 | if wanted { other.0 } else { 0 })
    }

    pub fn has(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }
}

/// Requests of one kind, each linked to the next. Any tail of it can be posted as it stands.
pub struct Chain<T> {
    links: Vec<T>,
    _pieces: Vec<sys::ibv_sge>,
}

// SAFETY: the pointers inside lead only into the chain's own two allocations, or to an address
// handle, which any thread may use.
unsafe impl<T> Send for Chain<T> {}

impl<T> Chain<T> {
    /// `link` gets the first of its pieces and the next link, which is null at the end.
    fn linked(len: usize, sges_each: usize, link: impl Fn(*mut sys::ibv_sge, *mut T) -> T) -> Self {
        let mut sges = vec![sys::ibv_sge::default(); len * sges_each];
        let mut links = Vec::<T>::with_capacity(len);
        for index in 0..len {
            let next = if index + 1 < len { links.as_mut_ptr().wrapping_add(index + 1) } else { std::ptr::null_mut() };
            links.push(link(sges.as_mut_ptr().wrapping_add(index * sges_each), next));
        }
        Self { links, _pieces: sges }
    }

    #[inline(always)]
    pub fn tail(&mut self, len: usize) -> &mut [T] {
        let skipped = self.links.len() - len;
        &mut self.links[skipped..]
    }

    #[inline(always)]
    pub fn all(&mut self) -> &mut [T] {
        &mut self.links
    }
}

impl Chain<Request> {
    pub fn sends(op: Opcode, len: usize, sges_each: usize) -> Self {
        assert!(sges_each > 0, "a request needs room for a buffer");
        Self::linked(len, sges_each, |sg_list, next| Request {
            raw: sys::ibv_send_wr { next: next.cast(), sg_list, opcode: opcode(op), ..Default::default() },
            room: sges_each,
        })
    }
}

impl Chain<Receive> {
    pub fn receives(len: usize) -> Self {
        Self::linked(len, 1, |sg_list, next| {
            Receive(sys::ibv_recv_wr { wr_id: 0, next: next.cast(), sg_list, num_sge: 0 })
        })
    }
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

fn sge(span: Span) -> sys::ibv_sge {
    sys::ibv_sge { addr: span.address, length: span.len as u32, lkey: span.key }
}

fn span(sge: &sys::ibv_sge) -> Span {
    Span { address: sge.addr, len: sge.length.into(), key: sge.lkey }
}

/// A send-queue request. It exists only inside a [`Chain`].
#[repr(C)]
pub struct Request {
    raw: sys::ibv_send_wr,
    room: usize,
}

impl Request {
    #[inline(always)]
    pub fn tag(&mut self, id: u64, flags: SendFlags) {
        self.raw.wr_id = id;
        self.raw.send_flags = flags.0;
    }

    /// Set the remote span again afterwards: atomics keep theirs elsewhere.
    #[inline]
    pub fn set_op(&mut self, op: Opcode) {
        self.raw.opcode = opcode(op);
    }

    /// Splits `local` evenly over the request's pieces. An empty message has none, since devices
    /// take a piece of length 0 to mean 2 GiB.
    #[inline]
    pub fn set_local(&mut self, local: Span) {
        // SAFETY: the chain gave this request `room` pieces of its own.
        let sges = unsafe { std::slice::from_raw_parts_mut(self.raw.sg_list, self.room) };
        let count = self.room.min(local.size());
        self.raw.num_sge = count as i32;
        match sges {
            [only] => *only = sge(local),
            _ => sges[..count].iter_mut().enumerate().for_each(|(index, slot)| {
                let start = local.size() * index / count;
                let end = local.size() * (index + 1) / count;
                *slot = sge(local.part(start, end - start));
            }),
        }
    }

    #[inline]
    pub fn set_remote(&mut self, remote: Span) {
        if self.is_atomic() {
            self.raw.wr.atomic.remote_addr = remote.address;
            self.raw.wr.atomic.rkey = remote.key;
        } else {
            self.raw.wr.rdma.remote_addr = remote.address;
            self.raw.wr.rdma.rkey = remote.key;
        }
    }

    #[inline]
    pub fn set_immediate(&mut self, value: u32) {
        self.raw.__bindgen_anon_1.imm_data = value.to_be();
    }

    #[inline]
    pub fn set_operands(&mut self, add_or_compare: u64, swap: u64) {
        self.raw.wr.atomic.compare_add = add_or_compare;
        self.raw.wr.atomic.swap = swap;
    }

    pub(super) fn set_destination(&mut self, ah: *mut sys::ibv_ah, remote_qpn: u32, remote_qkey: u32) {
        self.raw.wr.ud = sys::ibv_send_wr__bindgen_ty_2__bindgen_ty_3 { ah, remote_qpn, remote_qkey };
    }

    #[inline]
    fn is_atomic(&self) -> bool {
        matches!(self.raw.opcode, wr::IBV_WR_ATOMIC_FETCH_AND_ADD | wr::IBV_WR_ATOMIC_CMP_AND_SWP)
    }

    pub(in crate::device) fn fields(&self) -> Fields {
        // SAFETY: every variant of these unions is plain integers over zero-initialised bytes.
        let (atomic, rdma, immediate) =
            unsafe { (self.raw.wr.atomic, self.raw.wr.rdma, self.raw.__bindgen_anon_1.imm_data) };
        let key = if self.is_atomic() { atomic.rkey } else { rdma.rkey };
        Fields {
            id: self.raw.wr_id,
            op: Opcode::ALL.into_iter().find(|op| opcode(*op) == self.raw.opcode).unwrap_or(Opcode::Send),
            flags: SendFlags(self.raw.send_flags),
            remote: Span { address: rdma.remote_addr, len: self.sges().map(|sge| sge.len).sum(), key },
            immediate: u32::from_be(immediate),
            operands: (atomic.compare_add, atomic.swap),
        }
    }

    pub(in crate::device) fn sges(&self) -> impl Iterator<Item = Span> {
        // SAFETY: `set_local` never counts more pieces than the request has.
        unsafe { std::slice::from_raw_parts(self.raw.sg_list, self.raw.num_sge as usize) }.iter().map(span)
    }
}

/// A request as a device in software reads it. `remote` is as long as the message.
#[derive(Clone, Copy)]
pub(in crate::device) struct Fields {
    pub id: u64,
    pub op: Opcode,
    pub flags: SendFlags,
    pub remote: Span,
    pub immediate: u32,
    pub operands: (u64, u64),
}

/// A receive-queue request. It exists only inside a [`Chain`].
#[repr(transparent)]
pub struct Receive(sys::ibv_recv_wr);

impl Receive {
    #[inline]
    pub fn set(&mut self, id: u64, local: Span) {
        self.0.wr_id = id;
        self.0.num_sge = i32::from(local.len > 0);
        // SAFETY: the chain gave this request one piece of its own.
        unsafe { *self.0.sg_list = sge(local) };
    }

    pub(in crate::device) fn fields(&self) -> (u64, Span) {
        // SAFETY: as in `set`.
        (self.0.wr_id, span(unsafe { &*self.0.sg_list }))
    }
}

impl WorkCompletion for sys::ibv_wc {
    #[inline(always)]
    fn id(&self) -> u64 {
        self.wr_id()
    }

    #[inline(always)]
    fn failure(&self) -> Option<WcError> {
        self.error().map(|(code, vendor_code)| WcError { status: status_of(code), vendor_code })
    }

    #[inline(always)]
    fn bytes(&self) -> usize {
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
