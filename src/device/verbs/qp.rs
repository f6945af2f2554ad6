//! The states of one queue pair: RESET, INIT, ready to receive, ready to send.

use ibverbs_sys as sys;
use sys::ibv_qp_attr_mask as Mask;
use sys::ibv_qp_state as state;

use super::{Owned, ProtectionDomain, cannot, remote_flags, status};
use crate::device::{AccessFlags, Endpoint, PathInEffect, QpAddress, QpPath, QpSpec, Transport};
use crate::error::{Result, failed};

const UD_QKEY: u32 = 0x1111_1111;
/// 0.64 ms between tries while the receiver has nothing posted.
const RNR_TIMER: u8 = 12;
/// 7 means no limit. The watchdog bounds the wait.
pub const RNR_RETRIES: u8 = 7;
const HOP_LIMIT: u8 = 64;
const PSN_RANGE: u32 = 1 << 24;

pub struct QueuePair {
    qp: Owned<sys::ibv_qp>,
    psn: u32,
    /// On UD, its own and its peer's.
    qkey: u32,
    pub destination: Option<Destination>,
}

/// Where a UD queue pair's datagrams go.
pub struct Destination {
    pub ah: Owned<sys::ibv_ah>,
    pub qpn: u32,
    pub qkey: u32,
}

impl QueuePair {
    pub fn new(qp: Owned<sys::ibv_qp>) -> Self {
        Self { qp, psn: fastrand::u32(..PSN_RANGE), qkey: UD_QKEY, destination: None }
    }

    #[inline(always)]
    pub fn raw(&self) -> *mut sys::ibv_qp {
        self.qp.raw()
    }

    pub fn address(&self) -> QpAddress {
        // SAFETY: the queue pair is live, and its number never changes.
        QpAddress { qpn: unsafe { (*self.raw()).qp_num }, psn: self.psn, shm: None }
    }

    pub fn modify(&self, mut attributes: sys::ibv_qp_attr, mask: Mask) -> std::io::Result<()> {
        // SAFETY: the queue pair is live, and the call only reads the attributes.
        status(unsafe { sys::ibv_modify_qp(self.raw(), &mut attributes, mask.0 as i32) })
    }

    /// `None` if the driver will not say.
    pub fn path_in_effect(&self) -> Option<PathInEffect> {
        let mut attributes = sys::ibv_qp_attr::default();
        let mask = Mask::IBV_QP_AV | Mask::IBV_QP_TIMEOUT | Mask::IBV_QP_RETRY_CNT;
        // SAFETY: the queue pair is live, and the call fills only these two.
        status(unsafe { sys::ibv_query_qp(self.raw(), &mut attributes, mask.0 as i32, &mut Default::default()) })
            .ok()?;
        let route = attributes.ah_attr;
        let header = (route.is_global != 0).then_some(route.grh);
        Some(PathInEffect {
            service_level: route.sl,
            traffic_class: header.map(|header| header.traffic_class),
            flow_label: header.map(|header| header.flow_label),
            qp_timeout: attributes.timeout,
            retry_count: attributes.retry_cnt,
        })
    }

    pub fn initialise(&self, endpoint: &Endpoint, spec: &QpSpec) -> Result<()> {
        let attributes = sys::ibv_qp_attr {
            qp_state: state::IBV_QPS_INIT,
            port_num: endpoint.port.port,
            pkey_index: spec.pkey_index,
            qkey: self.qkey,
            qp_access_flags: remote_flags(spec.access),
            ..Default::default()
        };
        if endpoint.port.attachment.iwarp {
            // It has no partitions, and the answer to a read arrives as a write. The regions still limit access.
            let qp_access_flags = remote_flags(AccessFlags { read: true, write: true, ..spec.access });
            return self
                .modify(
                    sys::ibv_qp_attr { qp_access_flags, ..attributes },
                    Mask::IBV_QP_STATE | Mask::IBV_QP_ACCESS_FLAGS,
                )
                .map_err(|error| cannot("initialise a queue pair", &error));
        }
        let entry = if spec.transport == Transport::Ud { Mask::IBV_QP_QKEY } else { Mask::IBV_QP_ACCESS_FLAGS };
        self.modify(attributes, Mask::IBV_QP_STATE | Mask::IBV_QP_PORT | Mask::IBV_QP_PKEY_INDEX | entry)
            .map_err(|error| cannot("initialise a queue pair", &error))
    }

    /// Packets of the old connection must not pass for the new one's, so the numbering starts afresh.
    pub fn reset(&mut self) -> Result<()> {
        self.psn = fastrand::u32(..PSN_RANGE);
        self.modify(sys::ibv_qp_attr { qp_state: state::IBV_QPS_RESET, ..Default::default() }, Mask::IBV_QP_STATE)
            .map_err(|error| cannot("reset a queue pair", &error))
    }

    /// For a UD queue pair in INIT.
    pub fn set_qkey(&mut self, qkey: u32) -> Result<()> {
        self.qkey = qkey;
        self.modify(
            sys::ibv_qp_attr { qp_state: state::IBV_QPS_INIT, qkey, ..Default::default() },
            Mask::IBV_QP_STATE | Mask::IBV_QP_QKEY,
        )
        .map_err(|error| cannot("change a queue pair's Q_Key", &error))
    }

    pub fn set_access(&self, access: AccessFlags) -> Result<()> {
        self.modify(
            sys::ibv_qp_attr { qp_access_flags: remote_flags(access), ..Default::default() },
            Mask::IBV_QP_ACCESS_FLAGS,
        )
        .map_err(|error| cannot("change a queue pair's access", &error))
    }

    /// `route` is rdma_cm's, where that has found one.
    pub fn connect(
        &mut self,
        pd: &ProtectionDomain,
        local: &Endpoint,
        transport: Transport,
        path: &QpPath,
        remote: &QpAddress,
        route: Option<sys::ibv_ah_attr>,
    ) -> Result<()> {
        let unreachable = |error| failed!("cannot reach {} from {local} ({error})", path.peer).blaming_the_path();
        let route = sys::ibv_qp_attr {
            qp_state: state::IBV_QPS_RTR,
            ah_attr: route.unwrap_or_else(|| address_vector(local, path)),
            dest_qp_num: remote.qpn,
            rq_psn: remote.psn,
            sq_psn: self.psn,
            ..Default::default()
        };
        let mut attributes = with_path(route, path);
        let mut to_receive = Mask::IBV_QP_STATE;
        let mut to_send = Mask::IBV_QP_STATE | Mask::IBV_QP_SQ_PSN;
        if transport == Transport::Ud {
            // SAFETY: the protection domain outlives the handle, and the call only reads the vector.
            let handle =
                unsafe { Owned::new(sys::ibv_create_ah(pd.raw(), &mut attributes.ah_attr), sys::ibv_destroy_ah) };
            self.destination = Some(Destination { ah: handle.map_err(unreachable)?, qpn: remote.qpn, qkey: self.qkey });
        } else {
            to_receive |= Mask::IBV_QP_AV | Mask::IBV_QP_PATH_MTU | Mask::IBV_QP_DEST_QPN | Mask::IBV_QP_RQ_PSN;
        }
        if transport == Transport::Rc {
            to_receive |= Mask::IBV_QP_MAX_DEST_RD_ATOMIC | Mask::IBV_QP_MIN_RNR_TIMER;
            to_send |=
                Mask::IBV_QP_TIMEOUT | Mask::IBV_QP_RETRY_CNT | Mask::IBV_QP_RNR_RETRY | Mask::IBV_QP_MAX_QP_RD_ATOMIC;
        }
        self.modify(attributes, to_receive).map_err(unreachable)?;
        self.modify(sys::ibv_qp_attr { qp_state: state::IBV_QPS_RTS, ..attributes }, to_send)
            .map_err(|error| cannot("make a queue pair ready to send", &error))
    }
}

/// Adds the attributes that are the same with and without rdma_cm.
pub fn with_path(route: sys::ibv_qp_attr, path: &QpPath) -> sys::ibv_qp_attr {
    sys::ibv_qp_attr {
        path_mtu: path.mtu.ilog2() - 7,
        max_rd_atomic: path.outstanding_reads,
        max_dest_rd_atomic: path.outstanding_reads.max(path.promised_reads),
        min_rnr_timer: RNR_TIMER,
        rnr_retry: RNR_RETRIES,
        timeout: path.settings.qp_timeout,
        retry_cnt: path.settings.retry_count,
        ..route
    }
}

fn address_vector(local: &Endpoint, path: &QpPath) -> sys::ibv_ah_attr {
    let peer = &path.peer;
    let settings = &path.settings;
    let mut vector = sys::ibv_ah_attr {
        dlid: peer.port.lid,
        sl: settings.service_level,
        port_num: local.port.port,
        ..Default::default()
    };
    // On InfiniBand the traffic class and flow label travel only in the global header.
    let global = local.is_global() || peer.is_global() || settings.traffic_class != 0 || settings.flow_label != 0;
    if let (true, Some(ours), Some(theirs)) = (global, &local.gid, &peer.gid) {
        vector.is_global = 1;
        vector.grh = sys::ibv_global_route {
            dgid: sys::ibv_gid { raw: theirs.gid.octets() },
            sgid_index: ours.index,
            hop_limit: HOP_LIMIT,
            traffic_class: settings.traffic_class,
            flow_label: settings.flow_label,
        };
    }
    vector
}
