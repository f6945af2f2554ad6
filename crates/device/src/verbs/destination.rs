//! Where a queue pair's requests go, on the transports where each request says so.

use ibverbs_sys as sys;

use super::Owned;
use super::mlx5::{DC_KEY, DcInitiator, SetDcAddress};

pub enum Destination {
    /// On UD and SRD.
    Datagram(Datagram),
    Dc(DcTarget),
    Xrc {
        srqn: u32,
    },
}

pub struct Datagram {
    pub ah: Owned<sys::ibv_ah>,
    pub qpn: u32,
    pub qkey: u32,
}

pub struct DcTarget {
    pub ah: Owned<sys::ibv_ah>,
    pub dctn: u32,
    /// Of the queue pair that has this destination.
    pub initiator: (*mut DcInitiator, SetDcAddress),
}

// SAFETY: the pointer is into the queue pair that owns this, and is used only through `&mut` of that.
unsafe impl Send for DcTarget {}

impl Destination {
    /// For `ibv_post_send`, which has no DC.
    #[inline(always)]
    pub fn address_request(&self, wr: &mut sys::ibv_send_wr) {
        match self {
            Self::Datagram(to) => {
                wr.wr.ud.ah = to.ah.raw();
                wr.wr.ud.remote_qpn = to.qpn;
                wr.wr.ud.remote_qkey = to.qkey;
            }
            Self::Xrc { srqn } => wr.qp_type.xrc.remote_srqn = *srqn,
            Self::Dc(_) => {}
        }
    }

    /// For `ibv_wr_*`.
    ///
    /// # Safety
    /// This is the queue pair's own destination, and that has just begun a request and has the function for it.
    #[inline(always)]
    pub unsafe fn address_open_request(&self, qp: *mut sys::ibv_qp_ex) {
        // SAFETY: the caller's promise.
        unsafe {
            match self {
                Self::Datagram(to) => (*qp).wr_set_ud_addr.unwrap_unchecked()(qp, to.ah.raw(), to.qpn, to.qkey),
                Self::Dc(to) => to.initiator.1(to.initiator.0, to.ah.raw(), to.dctn, DC_KEY),
                Self::Xrc { srqn } => (*qp).wr_set_xrc_srqn.unwrap_unchecked()(qp, *srqn),
            }
        }
    }
}
