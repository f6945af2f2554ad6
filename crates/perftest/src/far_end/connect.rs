//! Making the queue pairs of a session with perftest, and exchanging their numbers in its order.

use std::net::{IpAddr, SocketAddr};
use std::time::{Duration, Instant};

use device::{
    CmAddress, CmListening, Deadline, Groups, MULTICAST_QPN, QpAddress, QpPath, QpRanges, RemoteBuffer, TargetAddress,
    gid_of,
};
use link::transfer::{LastingRoom, PortGpu, TransferPlan, Worker, gpu};
use link::workload::harness::Harness;
use link::{Connection, JOIN_DELAY, path_between};
use model::error::{Result, failed};
use model::hardware::{Endpoint, Gid, Transport};
use model::report::GpuFacts;

use super::messages::Keys;
use super::session::PerftestSession;
use super::shared_run::CmUse;
use super::wire::Wire;

/// A perftest server listens anew for the test's queue pairs, just after it has answered.
const LISTENING_DELAY: Duration = Duration::from_millis(50);

pub struct Connected {
    pub worker: Worker,
    gpu: Option<PortGpu>,
    pub room: LastingRoom,
    path: QpPath,
    pub own_keys: Vec<Keys>,
    pub peer_keys: Vec<Keys>,
    pub runs_left: usize,
    pub has_begun: bool,
    /// How long perftest took to be ready for this size.
    pub wait_for_start: Duration,
    pub is_finished: bool,
    /// When perftest's `-D` is up, once it has started.
    pub ends_at: Option<Instant>,
    /// The messages that should have arrived by the end of this size, where perftest sends a count.
    pub expected_arrivals: Option<u64>,
}

impl Connected {
    pub fn new(harness: &Harness, plan: &TransferPlan, session: &PerftestSession, runs: usize) -> Result<Self> {
        let end = harness.end;
        let local = harness.port.endpoint();
        let chosen = gpu::choose(&end.rank.config.limits, &[(end.role, plan, &local.port)])?.remove(0);
        let gpu = chosen.map(|(info, needed)| PortGpu::prepare(&harness.port, end.role, &info, needed)).transpose()?;
        let worker = Worker::new(&harness.port, plan, harness.core, gpu.as_ref())?;
        let path = path_between(local, &end.peer().far.endpoint, plan.params);
        let mut connected = Self {
            own_keys: Vec::new(),
            worker,
            gpu,
            room: plan.lasting.ok_or_else(|| failed!("the peer is not perftest"))?,
            path,
            peer_keys: Vec::new(),
            runs_left: runs,
            has_begun: false,
            wait_for_start: Duration::ZERO,
            is_finished: false,
            ends_at: None,
            expected_arrivals: None,
        };
        connected.connect(harness, plan, session).map(|()| connected)
    }

    /// Where perftest has both kinds of queue pair, those that send come first, and then those that are sent to.
    fn list_own_keys(&mut self, local: &Endpoint, plan: &TransferPlan, group: Option<IpAddr>) {
        let target = self.worker.target(plan);
        let has_gid = local.is_global() || local.port.attachment.iwarp;
        let gid = has_gid.then(|| local.gid.as_ref().map_or(0.into(), |gid| gid.gid));
        let keys_of = |(is_target, qp): (bool, usize)| {
            let own = self.worker.loops.connector().address(qp);
            let memory = target.as_ref().map(|target| target.part(qp, plan.target_layout().0.offset(qp, 0), 0));
            let (address, rkey) = memory.unwrap_or_default().address_and_rkey();
            let qpn = own.target.filter(|_| is_target).map_or(own.qpn, |target| target.qpn);
            Keys {
                lid: local.port.lid,
                outstanding_reads: self.path.outstanding_reads.into(),
                qpn: if group.is_some() { MULTICAST_QPN } else { qpn },
                psn: own.psn,
                rkey,
                address,
                gid: group.map(gid_of).or(gid),
                srqn: own.target.map_or(0, |target| target.srqn),
            }
        };
        let halves = if plan.perftest_has_both_halves() { vec![false, true] } else { vec![plan.is_target] };
        let qps = halves.into_iter().flat_map(|is_target| (0..plan.qps).map(move |qp| (is_target, qp)));
        self.own_keys = qps.map(keys_of).collect();
    }

    /// Those of the peer's queue pairs that this end's requests go to.
    fn peers_targets(&self, plan: &TransferPlan) -> &[Keys] {
        &self.peer_keys[self.peer_keys.len() - plan.qps..]
    }

    fn connect(&mut self, harness: &Harness, plan: &TransferPlan, session: &PerftestSession) -> Result<()> {
        let (run, end) = (&session.run, harness.end);
        let local = harness.port.endpoint();
        let wire = &mut *session.wire();
        // In perftest the receiver names the group.
        let group = (run.multicast && plan.is_target)
            .then(|| end.rank.config.own.group.unwrap_or_else(|| device::new_group(local, None)));
        self.list_own_keys(local, plan, group);
        let uses_cm = run.cm == CmUse::ControlAndData;
        if uses_cm {
            self.connect_through_cm(harness, plan, wire, session.server)?;
        }
        if run.is_lat && !run.op.is_send() {
            wire.exchange_keys(self.own_keys[0], None)?;
        }
        self.peer_keys = self.own_keys.iter().map(|keys| wire.exchange_keys(*keys, None)).collect::<Result<_>>()?;
        let is_connected = uses_cm && (run.transport != Transport::Ud || end.is_client());
        if !is_connected {
            self.path = self.path_by_keys(local, plan, wire, uses_cm)?;
        }
        let is_dc = run.transport == Transport::Dc;
        if is_dc {
            // A DC target gets its number only now, so the second round of keys is the one that counts.
            self.worker.loops.connector().open_targets(&end.rank.config.own.path_of(0, &self.path))?;
            self.list_own_keys(local, plan, group);
        } else {
            self.check_distinct(local)?;
        }
        if !is_connected && !is_dc {
            self.connect_by_keys(harness, plan, group)?;
        }
        let mut order: Vec<_> = (0..self.own_keys.len()).collect();
        order.insert(if run.op.is_send() { 0 } else { order.len() }, 0);
        for qp in order {
            let repeated = wire.exchange_keys(self.own_keys[qp], None)?;
            if is_dc { self.peer_keys[qp] = repeated } else { self.check_repeated(qp, repeated)? }
        }
        if is_dc {
            self.check_distinct(local)?;
            self.connect_by_keys(harness, plan, group)?;
        }
        Ok(())
    }

    fn check_distinct(&self, local: &Endpoint) -> Result<()> {
        let mut numbers: Vec<_> = self.peer_keys.iter().map(|keys| keys.qpn).collect();
        numbers.sort_unstable();
        // EFA numbers its queue pairs from 0.
        if numbers[0] == 0 && !local.port.attachment.efa || numbers.windows(2).any(|pair| pair[0] == pair[1]) {
            return Err(failed!("perftest has fewer queue pairs than this end, or connects them in another way"));
        }
        Ok(())
    }

    /// `group` is the one that this end receives from.
    fn connect_by_keys(&mut self, harness: &Harness, plan: &TransferPlan, group: Option<IpAddr>) -> Result<()> {
        let traffic = &plan.params.traffic;
        for qp in 0..plan.qps {
            let (sender, target) = (self.peer_keys[qp], self.peers_targets(plan)[qp]);
            let path = harness.end.rank.config.own.path_of(qp, &self.path);
            let connector = self.worker.loops.connector();
            if plan.posts() && traffic.multicast != (target.qpn == MULTICAST_QPN) {
                return Err(failed!("only one end has -g"));
            } else if traffic.multicast {
                let sent_to = target.gid.filter(|_| plan.posts()).map(|gid| gid.to_canonical());
                let groups = Groups { sent_to, received_from: group, cm_source: None };
                connector.connect_multicast(qp, &path, groups, &Deadline::after(Duration::ZERO, &|| Ok(())))?;
                std::thread::sleep(JOIN_DELAY);
            } else {
                let target =
                    traffic.transport.has_target_qps().then_some(TargetAddress { qpn: target.qpn, srqn: target.srqn });
                connector.connect(qp, &path, &QpAddress { qpn: sender.qpn, psn: sender.psn, shm: None, target })?;
            }
        }
        Ok(())
    }

    /// Ends that are out of step repeat another queue pair's numbers.
    pub fn check_repeated(&self, qp: usize, repeated: Keys) -> Result<()> {
        match repeated.qpn == self.peer_keys[qp].qpn {
            true => Ok(()),
            false => Err(failed!("perftest has more queue pairs than this end, or is at another step of its protocol")),
        }
    }

    fn path_by_keys(&self, local: &Endpoint, plan: &TransferPlan, wire: &Wire, uses_cm: bool) -> Result<QpPath> {
        let (ours, theirs) = (self.own_keys[0], self.peer_keys[0]);
        // rdma_cm chose the address, whichever GID perftest names.
        let by_cm = wire.peer_ip.filter(|_| uses_cm && local.port.is_roce()).map(gid_of);
        let gid = by_cm.or(theirs.gid);
        match (ours.gid, gid) {
            (Some(ours), Some(theirs)) if ours.to_ipv4_mapped().is_some() != theirs.to_ipv4_mapped().is_some() => {
                let (ours, theirs) = (ours.to_canonical(), theirs.to_canonical());
                return Err(failed!(
                    "this end's GID is {ours} and perftest's {theirs}; choose two of one family with -x"
                ));
            }
            (Some(_), None) | (None, Some(_)) => {
                return Err(failed!("only one end has a GID: the ports' link layers differ, or only one end has -x"));
            }
            _ => {}
        }
        let mut path = self.path.clone();
        path.peer.port.lid = theirs.lid;
        path.peer.gid = local.gid.as_ref().zip(gid).map(|(own, gid)| Gid { gid, ..own.clone() });
        if plan.initiates && plan.params.traffic.op.fetches() {
            path.promised_reads = path.outstanding_reads;
            path.outstanding_reads = theirs.outstanding_reads.clamp(1, path.outstanding_reads.max(1).into()) as u8;
        }
        Ok(path)
    }

    fn connect_through_cm(
        &mut self,
        harness: &Harness,
        plan: &TransferPlan,
        wire: &mut Wire,
        server: SocketAddr,
    ) -> Result<()> {
        let (local, peer) = wire.local_ip.zip(wire.peer_ip).ok_or_else(|| failed!("rdma_cm has no addresses"))?;
        let connector = self.worker.loops.connector();
        let is_client = harness.end.is_client();
        if !is_client {
            connector.cm_listen(CmListening::WellKnown { address: server, client: peer }, &self.path)?;
        }
        wire.exchange_keys(self.own_keys[0], None)?;
        std::thread::sleep(if is_client { LISTENING_DELAY } else { Duration::ZERO });
        let check = || harness.control().cancellation().check();
        let needs_own_qpn = plan.params.traffic.transport == Transport::Ud && plan.is_target;
        for qp in 0..plan.qps {
            let deadline = Deadline::after(harness.control().timeout(), &check);
            self.path = match is_client {
                true => connector.cm_connect(qp, local, &CmAddress::well_known(server), &self.path, &deadline)?,
                false => connector.cm_accept(qp, &self.path, &deadline)?,
            };
            if is_client && needs_own_qpn {
                connector.send_own_qpn(qp, &deadline)?;
            }
        }
        wire.exchange_keys(self.own_keys[0], None).map(drop)
    }

    /// Readies the worker for one size, and returns the connection.
    pub fn start_size(&mut self, plan: &TransferPlan) -> Result<Connection> {
        let each = plan.layout().bytes(1);
        let part = |keys: &Keys| RemoteBuffer::new(keys.address, each, keys.rkey);
        let remote = plan.is_one_sided().then(|| QpRanges::scattered(self.peers_targets(plan).iter().map(part), each));
        self.worker.start_receiving(plan)?;
        self.worker.start_sending(plan, remote, None)?;
        Ok(Connection::along(&self.path))
    }

    pub fn gpu_facts(&self) -> Vec<GpuFacts> {
        self.gpu.iter().map(|gpu| gpu.facts.clone()).collect()
    }
}
