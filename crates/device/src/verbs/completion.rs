//! A work completion, for every data path of a real device.

use ibverbs_sys as sys;
use sys::ibv_wc_status as wc;

use crate::{WcError, WcStatus, WorkCompletion};

/// Laid out as `ibv_wc`, so that `ibv_poll_cq` can fill it. The timestamp takes the place of members that
/// nothing here reads.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct VerbsCompletion {
    pub(super) id: u64,
    pub(super) status: wc::Type,
    opcode: u32,
    pub(super) vendor_code: u32,
    pub(super) byte_len: u32,
    /// In network order.
    pub(super) immediate: u32,
    qp_numbers: [u32; 2],
    pub(super) flags: u32,
    pub(super) timestamp: u64,
}

const _: () = assert!(size_of::<VerbsCompletion>() == size_of::<sys::ibv_wc>());

pub const WITH_IMMEDIATE: u32 = sys::ibv_wc_flags::IBV_WC_WITH_IMM.0;

impl WorkCompletion for VerbsCompletion {
    #[inline(always)]
    fn id(&self) -> u64 {
        self.id
    }

    #[inline(always)]
    fn error(&self) -> Option<WcError> {
        self.has_failed().then(|| WcError { status: status_of(self.status), vendor_code: self.vendor_code })
    }

    #[inline(always)]
    fn has_failed(&self) -> bool {
        self.status != wc::IBV_WC_SUCCESS
    }

    #[inline(always)]
    fn byte_len(&self) -> usize {
        self.byte_len as usize
    }

    #[inline(always)]
    fn immediate(&self) -> Option<u32> {
        (self.flags & WITH_IMMEDIATE != 0).then_some(u32::from_be(self.immediate))
    }

    #[inline(always)]
    fn timestamp(&self) -> u64 {
        self.timestamp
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
