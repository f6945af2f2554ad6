//! One thread's memory and queue pairs for one flow, and how they are connected.

use std::time::Duration;

use device::host::clock::Clock;
use device::host::cpu::pin;
use device::{AccessFlags, DeviceClock, MemoryRegion, QpRanges, QpSpec, RemoteBuffer, Rkey};
use engine::collective::HopSpec;
use engine::ping_pong::PingPong;
use engine::{
    CREDIT_VALUES, CreditReader, Granting, LastBytePoller, Loops, Scatter, SendBuffers, SendBuffersSpec, Sending,
    SlotBuffer, SlotLayout, Verification, new_loops,
};
use model::error::{Result, failed};
use model::hardware::{Footprint, Opcode};
use serde::{Deserialize, Serialize};

use super::hop::HopPlan;
use super::plan::credit_spec;
use super::{PortGpu, TransferPlan};
use crate::qp_link::{QpLink, QpOffer};
use crate::{CasePort, Connection};

/// What the far end's thread of the same number needs to connect.
#[derive(Clone, Serialize, Deserialize)]
pub struct ThreadOffer {
    /// Given where the thread polls.
    pub core: Option<usize>,
    /// What the far end may read or write.
    memory: Option<QpRanges<Rkey>>,
    /// At the end of a hop, where `memory` has its FIFOs.
    slots: Option<RemoteBuffer>,
    qps: QpOffer,
    /// On iWARP, where a receiver paces its sender: where it writes its counts, and through which queue pair.
    credits: Option<(RemoteBuffer, QpOffer)>,
}

/// It lasts from the warm-up into the measured run.
pub struct Worker {
    // Dropped first, so that no request meets a key that has gone.
    pub loops: Box<dyn Loops>,
    pub core: usize,
    pub footprint: Option<Footprint>,
    /// Given when latency is taken from the card's stamps.
    pub device_clock: Option<DeviceClock>,
    /// What the far end's thread has posted on each queue pair, in all passes.
    pub peer_posted: Vec<u64>,
    pub may_reorder_writes: bool,
    source: Option<Vec<MemoryRegion>>,
    target: Option<Vec<MemoryRegion>>,
    credit_counts: Option<MemoryRegion>,
    /// The peer's memory, while `kv` has yet to move its pages.
    pool: Option<QpRanges<Rkey>>,
    /// Kept for a multicast's groups.
    own_qps: QpOffer,
    /// In a collective, until it is connected.
    hop: Option<HopSpec>,
}

fn slots_in(regions: &[MemoryRegion], layout: SlotLayout, scatter: Option<Scatter>) -> SlotBuffer {
    scatter.map_or_else(|| SlotBuffer::over(regions, layout), |scatter| SlotBuffer::scattered(regions, layout, scatter))
}

impl Worker {
    /// Allocates from the worker's core, so that the memory is near it.
    pub fn new(port: &CasePort, plan: &TransferPlan, core: usize, gpu: Option<&PortGpu>) -> Result<Self> {
        let _pinned = pin(core)?;
        let _near = port.prefer_own_node(core);
        let new_regions = |layout: SlotLayout, qps: usize| {
            let bytes = layout.bytes(qps);
            let buffer = gpu.map_or_else(|| port.allocate(bytes), |gpu| gpu.allocate(bytes))?;
            let register = |range| port.register(&buffer, range, plan.region_access());
            plan.regions(layout, qps).map(register).collect::<Result<Vec<_>>>()
        };
        let (target_layout, target_qps) = plan.target_layout();
        let source = plan.posts().then(|| new_regions(plan.source_layout(), plan.qps)).transpose()?;
        let target = plan.is_target.then(|| new_regions(target_layout, target_qps)).transpose()?;
        if let (Some(pattern), Some(source)) = (&port.rank.config.own.payload, &source) {
            slots_in(source, plan.source_layout(), plan.scatter(false)).fill_with(plan.qps, pattern)?;
        }
        // A written ping-pong's target must not look as if a message had come.
        if let Some(target) = &target
            && plan.params.traffic.op.fetches()
        {
            let slots = slots_in(target, target_layout, plan.scatter(true));
            if let Some(pattern) = &port.rank.config.own.payload {
                slots.fill_with(plan.qps, pattern)?;
            }
            if let (Some(verifier), Opcode::Read) = (plan.verifier(), plan.params.traffic.op) {
                slots.fill_for_reads(target_qps, &verifier)?;
            }
        }
        let buffer_bytes = source.iter().chain(&target).map(|regions| regions[0].buffer().size() as u64).sum();
        let device_clock = plan.uses_card_clock().then(|| port.device_clock()).transpose()?;
        Ok(Self { device_clock, source, target, ..Self::with_queues(port, plan.qp_spec(), core, buffer_bytes)? })
    }

    /// `allocate` is called from the worker's core.
    pub(super) fn for_hop(
        port: &CasePort,
        plan: &HopPlan,
        core: usize,
        allocate: impl FnOnce() -> Result<HopSpec>,
    ) -> Result<Self> {
        let _pinned = pin(core)?;
        let _near = port.prefer_own_node(core);
        let hop = Some(allocate()?);
        let buffer_bytes = if plan.has_own_slots { plan.slot_bytes() } else { 0 };
        Ok(Self { hop, ..Self::with_queues(port, plan.qp_spec(port.params()), core, buffer_bytes)? })
    }

    /// Call this once its memory is registered, since a queue pair looks at that when it is made.
    fn with_queues(port: &CasePort, spec: QpSpec, core: usize, buffer_bytes: u64) -> Result<Self> {
        let mut loops = new_loops(&port.device, port.params().data_path.api, &port.settle(spec))?;
        Ok(Self {
            footprint: loops.connector().footprint().map(|queues| Footprint { buffer_bytes, ..queues }),
            loops,
            core,
            device_clock: None,
            peer_posted: Vec::new(),
            may_reorder_writes: false,
            source: None,
            target: None,
            credit_counts: None,
            pool: None,
            own_qps: QpOffer::default(),
            hop: None,
        })
    }

    /// The memory that the peer's thread may read or write.
    pub fn target(&self, plan: &TransferPlan) -> Option<QpRanges<Rkey>> {
        if let Some(hop) = &self.hop {
            return Some(QpRanges::of([hop.fifos.remote()]));
        }
        let regions = self.target.as_ref()?;
        plan.is_one_sided().then(|| QpRanges::of(regions.iter().map(MemoryRegion::remote)))
    }

    pub(super) fn offer(&mut self, port: &CasePort, plan: &TransferPlan, link: &QpLink) -> Result<ThreadOffer> {
        if !plan.params.traffic.multicast {
            self.own_qps = link.offer(self.loops.connector())?;
        } else if plan.posts() {
            self.own_qps = link.name_groups();
        }
        let mut credits = None;
        if plan.uses_credits {
            let counts = self.credit_counts.insert(port.new_control_region(plan.qps, AccessFlags::WRITE)?);
            let qps = link.for_one_qp().offer(self.loops.credit_connector(&port.device, &credit_spec())?)?;
            credits = Some((counts.remote(), qps));
        }
        let core = plan.has_threads().then_some(self.core);
        Ok(ThreadOffer {
            core,
            memory: self.target(plan),
            slots: self.hop.as_ref().map(|hop| hop.slots.remote()),
            qps: self.own_qps.clone(),
            credits,
        })
    }

    pub(super) fn connect(
        &mut self,
        port: &CasePort,
        plan: &TransferPlan,
        link: &QpLink,
        theirs: &ThreadOffer,
    ) -> Result<Connection> {
        let _pinned = pin(self.core)?;
        if let Some((spec, hop)) = self.hop.take().zip(plan.hop) {
            let offered = theirs.memory.as_ref().filter(|fifos| fifos.size() == hop.fifo_bytes());
            let fifos = offered.ok_or_else(|| failed!("the peer offers other memory than was agreed"))?;
            let connection = link.connect(self.loops.connector(), &theirs.qps)?;
            return self
                .loops
                .start_hop(spec, [fifos.part(0, 0, fifos.size()), theirs.slots.unwrap_or_default()])
                .map(|()| connection);
        }
        let mut remote = None;
        if plan.posts() && plan.is_one_sided() {
            let offered = theirs.memory.clone().filter(|target| target.size() >= plan.layout().bytes(plan.qps));
            remote = Some(offered.ok_or_else(|| failed!("the peer offers less memory than was agreed"))?);
        }
        let connection = match plan.params.traffic.multicast {
            true => link.join(self.loops.connector(), &self.own_qps, &theirs.qps, plan.is_target)?,
            false => link.connect(self.loops.connector(), &theirs.qps)?,
        };
        self.start_receiving(plan)?;
        let mut credits = None;
        if let Some(counts) = self.credit_counts.take() {
            let offered = theirs.credits.as_ref().filter(|(remote, _)| remote.size() == plan.qps);
            let (remote, qps) = offered.ok_or_else(|| failed!("the peer offers other memory than was agreed"))?;
            link.for_one_qp().connect(self.loops.credit_connector(&port.device, &credit_spec())?, qps)?;
            let receives_per_grant = plan.params.receives_per_grant();
            let values = port.new_control_region(CREDIT_VALUES, AccessFlags::LOCAL)?;
            self.loops.start_granting(Granting {
                values,
                remote: *remote,
                receives_per_grant,
                timeout: link.timeout,
            })?;
            let recv_depth = plan.params.queues.recv_depth.unwrap_or(0);
            credits = Some(CreditReader::new(counts, plan.qps, recv_depth, receives_per_grant)?);
        }
        let contiguous = plan.contiguous();
        self.pool = contiguous.and_then(|_| remote.clone());
        self.start_sending(&contiguous.unwrap_or(*plan), remote, credits)?;
        Ok(connection)
    }

    /// After `kv`'s contiguous transfer.
    pub(super) fn turn_to_pages(&mut self, plan: &TransferPlan) -> Result<()> {
        let Some(pool) = self.pool.take() else { return Ok(()) };
        let _pinned = pin(self.core)?;
        self.start_sending(plan, Some(pool), None)
    }

    pub fn start_receiving(&mut self, plan: &TransferPlan) -> Result<()> {
        let Some(regions) = &self.target else { return Ok(()) };
        if plan.receives() {
            self.loops.start_receiving(
                plan.receiver(),
                slots_in(regions, plan.target_layout().0, plan.scatter(true)),
                plan.verifier(),
            )?;
        } else if plan.ping_pong {
            let slots = slots_in(regions, plan.layout(), plan.scatter(true));
            let mut poller = LastBytePoller::new(slots, plan.qps, !plan.survives_loss(), plan.verifier())?;
            poller.is_in_order = plan.layout().size == 1 || self.loops.connector().lands_writes_in_order(0);
            if plan.lasting.is_some() {
                poller.count_in_markers();
            }
            self.may_reorder_writes = !poller.is_in_order;
            self.loops.watch_last_bytes(poller);
        }
        Ok(())
    }

    /// Nothing may be in flight.
    pub fn start_sending(
        &mut self,
        plan: &TransferPlan,
        remote: Option<QpRanges<Rkey>>,
        credits: Option<CreditReader>,
    ) -> Result<()> {
        let Some(source) = &self.source else { return Ok(()) };
        let gap_ns = if plan.initiates { plan.params.tuning.gap_ns.unwrap_or(0) } else { 0 };
        let mut buffers = SendBuffers::new(SendBuffersSpec {
            op: plan.params.traffic.op,
            qps: plan.qps,
            local: slots_in(source, plan.layout(), plan.scatter(false)),
            remote,
            remote_scatter: plan.scatter(true),
            inline_bytes: plan.params.traffic.inline_bytes.unwrap_or(0),
            has_markers: plan.has_markers(),
            verifier: plan.verifier(),
            gap: Clock::get().ticks(Duration::from_nanos(gap_ns)),
            credits,
        })?;
        if plan.lasting.is_some() {
            buffers.count_in_markers();
        }
        let ping_pong =
            plan.ping_pong.then(|| PingPong::new(plan.qps, plan.params.traffic.depth, !plan.survives_loss()));
        self.loops.start_sending(Sending {
            spec: plan.sender(),
            buffers,
            ping_pong,
            requests: plan.requests(),
            only_answers: !plan.initiates,
        })
    }

    pub(super) fn clear_target(&self) -> Result<()> {
        let buffer = self.target.as_ref().map(|regions| regions[0].buffer());
        buffer.map_or(Ok(()), |buffer| buffer.clear(0, buffer.size()))
    }

    /// After a failure, so that the peer's requests fail too, and do not wait for a receive.
    pub(super) fn stop_qps(&mut self, plan: &TransferPlan) {
        for qp in 0..plan.qps {
            let _ = self.loops.connector().reset(qp);
        }
    }

    /// The slots that the peer's stream has left its last messages in.
    fn written_slots(&self, plan: &TransferPlan) -> Option<SlotBuffer> {
        let target = self.target.as_ref()?;
        (!plan.ping_pong && plan.params.run.verify)
            .then(|| slots_in(target, plan.target_layout().0, plan.scatter(true)))
    }

    pub(super) fn holds_peers_writes(&self, plan: &TransferPlan) -> bool {
        let (Some(verifier), Some(slots)) = (plan.verifier(), self.written_slots(plan)) else { return true };
        self.peer_posted
            .iter()
            .enumerate()
            .take(plan.qps)
            .all(|(qp, count)| slots.holds_last_writes(qp, *count, &verifier))
    }

    /// Of all its passes, with what the peer's writes and atomics have left.
    pub(super) fn verify(&self, plan: &TransferPlan) -> Verification {
        let (Some(mut verifier), Some(slots)) = (plan.verifier(), self.written_slots(plan)) else {
            return self.loops.verification();
        };
        let sent = self.peer_posted.iter().copied().fold(0, u64::saturating_add);
        let all_arrived = self.loops.received().is_some_and(|(received, _)| received == sent);
        for (qp, count) in self.peer_posted.iter().enumerate().take(plan.qps) {
            slots.check_final_contents(
                plan.params.traffic.op,
                qp,
                *count,
                &mut verifier,
                !plan.is_reliable() && !all_arrived,
            );
        }
        [self.loops.verification(), verifier.result].into_iter().collect()
    }
}
