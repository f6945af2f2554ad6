//! The states of one queue pair: RESET, INIT, ready to receive, ready to send.

use ibverbs_sys as sys;
use model::error::{Error, Result, failed, unsupported};
use model::hardware::{Endpoint, PathInEffect, Transport};
use sys::{ibv_qp_attr_mask as Mask, ibv_qp_state as state};

use super::destination::{Datagram, DcTarget, Destination};
use super::multicast::Membership;
use super::{Heading, Owned, ProtectionDomain, cannot, remote_flags, status};
use crate::{AccessFlags, QpAddress, QpPath, QpSpec};

pub const UD_QKEY: u32 = 0x1111_1111;
/// 0.64 ms between tries while the receiver has nothing posted.
const RNR_TIMER: u8 = 12;
/// 7 means no limit. The watchdog bounds the wait.
pub const RNR_RETRIES: u8 = 7;
const PSN_RANGE: u32 = 1 << 24;

/// Fields are dropped in this order: a queue pair cannot be destroyed while it is in a group.
pub struct QueuePair {
    pub groups: Vec<Membership>,
    qp: Owned<sys::ibv_qp>,
    psn: u32,
    /// On UD and SRD, its own and its peer's.
    qkey: u32,
    pub destination: Option<Destination>,
    /// The size of its work queues, where the provider tells.
    pub queue_bytes: Option<u64>,
}

impl QueuePair {
    pub fn new(qp: Owned<sys::ibv_qp>, queue_bytes: Option<u64>) -> Self {
        Self { groups: Vec::new(), qp, psn: fastrand::u32(..PSN_RANGE), qkey: UD_QKEY, destination: None, queue_bytes }
    }

    #[inline(always)]
    pub fn raw(&self) -> *mut sys::ibv_qp {
        self.qp.raw()
    }

    pub fn address(&self) -> QpAddress {
        // SAFETY: the queue pair is live, and only `modify` changes its number.
        QpAddress { qpn: unsafe { (*self.raw()).qp_num }, psn: self.psn, ..QpAddress::default() }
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
        // SAFETY: the queue pair is live.
        let has_srq = unsafe { !(*self.raw()).srq.is_null() };
        let entry = match spec.transport {
            Transport::Ud | Transport::Srd => Mask::IBV_QP_QKEY,
            // Nothing is sent to a DC initiator.
            Transport::Dc if !has_srq => Mask(0),
            _ => Mask::IBV_QP_ACCESS_FLAGS,
        };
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

    /// From INIT to RTR. `route` is rdma_cm's or a group's, where there is one. Returns the attributes for RTS.
    pub fn make_ready_to_receive(
        &self,
        local: &Endpoint,
        transport: Transport,
        path: &QpPath,
        remote: &QpAddress,
        route: Option<sys::ibv_ah_attr>,
    ) -> Result<sys::ibv_qp_attr> {
        let route = sys::ibv_qp_attr {
            qp_state: state::IBV_QPS_RTR,
            ah_attr: route.unwrap_or_else(|| address_vector(local, path)),
            dest_qp_num: remote.qpn,
            rq_psn: remote.psn,
            sq_psn: self.psn,
            ..Default::default()
        };
        let attributes = with_path(route, path);
        let of_path = Mask::IBV_QP_AV | Mask::IBV_QP_PATH_MTU;
        let of_peer = of_path | Mask::IBV_QP_DEST_QPN | Mask::IBV_QP_RQ_PSN;
        let mask = match transport {
            Transport::Ud | Transport::Srd => Mask(0),
            Transport::Dc => of_path,
            Transport::Uc => of_peer,
            Transport::Rc | Transport::Xrc => of_peer | Mask::IBV_QP_MAX_DEST_RD_ATOMIC | Mask::IBV_QP_MIN_RNR_TIMER,
        };
        self.modify(attributes, Mask::IBV_QP_STATE | mask).map_err(|error| unreachable(local, path, &error))?;
        Ok(attributes)
    }

    /// From INIT to RTS, with its requests going to `remote`.
    pub fn connect(
        &mut self,
        pd: &ProtectionDomain,
        local: &Endpoint,
        transport: Transport,
        path: &QpPath,
        remote: &QpAddress,
        route: Option<sys::ibv_ah_attr>,
    ) -> Result<()> {
        let no_target = || failed!("the peer offers no queue pair to send to");
        let target = transport.has_target_qps().then(|| remote.target.ok_or_else(no_target)).transpose()?;
        let remote = QpAddress { qpn: target.map_or(remote.qpn, |target| target.qpn), ..*remote };
        let mut attributes = self.make_ready_to_receive(local, transport, path, &remote, route)?;
        // SAFETY: the protection domain outlives the handle, and the call only reads the vector.
        let mut new_ah = || unsafe {
            Owned::new(sys::ibv_create_ah(pd.raw(), &mut attributes.ah_attr), sys::ibv_destroy_ah)
                .map_err(|error| unreachable(local, path, &error))
        };
        self.destination = match transport {
            Transport::Rc | Transport::Uc => None,
            Transport::Ud | Transport::Srd => {
                Some(Destination::Datagram(Datagram { ah: new_ah()?, qpn: remote.qpn, qkey: self.qkey }))
            }
            Transport::Xrc => target.map(|target| Destination::Xrc { srqn: target.srqn }),
            Transport::Dc => {
                // SAFETY: on DC, only initiators connect, and all of them have `ibv_wr_*`.
                let initiator = pd.context.mlx5.and_then(|mlx5| unsafe { mlx5.dc_initiator(self.raw()) });
                let initiator = initiator.ok_or_else(|| unsupported!("this libmlx5 cannot post on DC; update it"))?;
                Some(Destination::Dc(DcTarget { ah: new_ah()?, dctn: remote.qpn, initiator }))
            }
        };
        let retries = match transport {
            Transport::Rc | Transport::Xrc | Transport::Dc => {
                Mask::IBV_QP_TIMEOUT | Mask::IBV_QP_RETRY_CNT | Mask::IBV_QP_RNR_RETRY | Mask::IBV_QP_MAX_QP_RD_ATOMIC
            }
            Transport::Srd if pd.context.efa.is_some_and(|efa| efa.can_set_rnr_retry()) => Mask::IBV_QP_RNR_RETRY,
            Transport::Srd | Transport::Uc | Transport::Ud => Mask(0),
        };
        let ready = sys::ibv_qp_attr { qp_state: state::IBV_QPS_RTS, ..attributes };
        self.modify(ready, Mask::IBV_QP_STATE | Mask::IBV_QP_SQ_PSN | retries)
            .map_err(|error| cannot("make a queue pair ready to send", &error))
    }

    /// From INIT to RTS, for a UD queue pair whose requests each bring their own destination.
    pub fn open_to_all(&self) -> Result<()> {
        let to = |qp_state| sys::ibv_qp_attr { qp_state, sq_psn: self.psn, ..Default::default() };
        self.modify(to(state::IBV_QPS_RTR), Mask::IBV_QP_STATE)
            .and_then(|()| self.modify(to(state::IBV_QPS_RTS), Mask::IBV_QP_STATE | Mask::IBV_QP_SQ_PSN))
            .map_err(|error| cannot("make a queue pair ready to send", &error))
    }

    /// For a DC target in INIT, which gets its number by this.
    pub fn open_dc_target(&self, local: &Endpoint, path: &QpPath) -> Result<()> {
        let ah_attr = address_vector(local, path);
        let attributes =
            with_path(sys::ibv_qp_attr { qp_state: state::IBV_QPS_RTR, ah_attr, ..Default::default() }, path);
        let mask = Mask::IBV_QP_STATE | Mask::IBV_QP_AV | Mask::IBV_QP_PATH_MTU | Mask::IBV_QP_MIN_RNR_TIMER;
        self.modify(attributes, mask).map_err(|error| unreachable(local, path, &error))
    }
}

fn unreachable(local: &Endpoint, path: &QpPath, error: &std::io::Error) -> Error {
    failed!("cannot reach {} from {local} ({error})", path.peer).blaming_the_path()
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

pub fn address_vector(local: &Endpoint, path: &QpPath) -> sys::ibv_ah_attr {
    Heading::between(local, &path.peer).address_vector(local.port.port, &path.settings)
}
