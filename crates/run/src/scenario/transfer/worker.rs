//! One thread's queue pairs and memory, and the loop that its part calls for.

use std::time::Duration;

use device::host::clock::{Clock, Ticks};
use device::host::cpu::{Usage, pin};
use device::{DataPath, DeviceClock, MemoryRegion, QpRanges, Rkey};
use engine::ping_pong::{PingPong, PingPongParts};
use engine::{
    ArrivalTimes, CreditReader, CreditWriter, LastBytePoller, Measurement, Meter, MixedStream, OpenLoop, PeerTotal,
    Receiver, SamePayload, SendBuffers, SendBuffersSpec, SendHooks, Sender, SlotBuffer, SlotLayout, Verification,
    stream,
};
use model::error::{Result, failed};
use model::hardware::{Footprint, Opcode};
use model::units::Length;

use super::gpu::PortGpu;
use super::plan::TransferPlan;
use crate::control::messages::OfferedLoad;
use crate::scenario::end::Placement;
use crate::scenario::harness::{Connection, Harness};

#[derive(Clone, Copy, Debug, Default)]
pub struct MessageCounts {
    pub posted: u64,
    pub completions: u64,
    pub received: u64,
    pub unanswered: u64,
}

impl MessageCounts {
    pub fn since(self, before: Self) -> Self {
        Self {
            posted: self.posted - before.posted,
            completions: self.completions - before.completions,
            received: self.received - before.received,
            unanswered: self.unanswered - before.unanswered,
        }
    }
}

/// What one thread did in one pass.
pub struct WorkerResult {
    pub placement: Placement,
    pub measurement: Measurement,
    pub counts: MessageCounts,
    pub arrivals: Option<ArrivalTimes>,
    pub usage: Usage,
    pub offered: Option<OfferedLoad>,
}

/// The state of one measuring thread, which lasts from the warm-up into the measured run.
pub struct Worker<P: DataPath> {
    // Dropped first, so that no request meets a key that has gone.
    pub path: P,
    pub placement: Placement,
    pub footprint: Option<Footprint>,
    /// Given when latency is taken from the card's stamps.
    pub device_clock: Option<DeviceClock>,
    /// What the peer's thread has posted on each queue pair, in all passes.
    pub peer_posted: Vec<u64>,
    /// What its open loop did in the last pass, however that ended.
    pub offered: Option<OfferedLoad>,
    /// For the next pass of a mix in `bw`.
    pub mixed_stream: Option<MixedStream>,
    /// Of all its passes, once [`Self::verify`] has been called.
    pub verification: Verification,
    source: Option<Vec<MemoryRegion>>,
    target: Option<Vec<MemoryRegion>>,
    sending: Option<(Sender<P>, SendBuffers)>,
    pub receiver: Option<Receiver<P>>,
    /// At an end that only sends, this keeps the queue pair that its credits come through.
    idle_credit_writer: Option<CreditWriter<P>>,
    last_byte: Option<LastBytePoller>,
    ping_pong: Option<PingPong>,
}

impl<P: DataPath> Worker<P> {
    /// Allocates from the worker's core, so that the memory is near it.
    pub fn new(harness: &Harness<P>, plan: &TransferPlan, placement: Placement, gpu: Option<&PortGpu>) -> Result<Self> {
        let _pinned = pin(placement.core)?;
        let new_regions = |layout: SlotLayout, qps: usize| {
            let granted = plan.region_access();
            let bytes = layout.bytes(qps);
            let buffer = gpu.map_or_else(|| harness.allocate(bytes), |gpu| gpu.allocate(bytes))?;
            let count = if plan.params.tuning.region_per_qp { qps } else { 1 };
            let each = bytes / count;
            let register = |part| harness.register(placement.port, &buffer, part * each..(part + 1) * each, granted);
            (0..count).map(register).collect::<Result<Vec<_>>>()
        };
        let (target_layout, target_qps) = plan.target_layout();
        let source = plan.posts().then(|| new_regions(plan.source_layout(), plan.qps)).transpose()?;
        let target = plan.is_target.then(|| new_regions(target_layout, target_qps)).transpose()?;
        if let Some(pattern) = &harness.end.own.payload {
            // A written ping-pong's target must not look as if a message had come.
            let read = target.as_ref().filter(|_| plan.params.traffic.op.fetches());
            for (regions, layout) in
                source.iter().zip([plan.source_layout()]).chain(read.into_iter().zip([target_layout]))
            {
                SlotBuffer::over(regions, layout).fill_with(plan.qps, pattern)?;
            }
        }
        if let (Some(target), Some(verifier), Opcode::Read) = (&target, plan.verifier(), plan.params.traffic.op) {
            SlotBuffer::over(target, target_layout).fill_for_reads(target_qps, &verifier)?;
        }
        let mut path = harness.create_qps(placement.port, plan.qp_spec())?;
        let buffer_bytes = source.iter().chain(&target).map(|regions| regions[0].buffer().size() as u64).sum();
        Ok(Self {
            footprint: path.connector().footprint().map(|queues| Footprint { buffer_bytes, ..queues }),
            path,
            placement,
            device_clock: plan.uses_card_clock().then(|| harness.device_clock(placement.port)).transpose()?,
            peer_posted: Vec::new(),
            offered: None,
            mixed_stream: None,
            verification: Verification::default(),
            source,
            target,
            sending: None,
            receiver: None,
            idle_credit_writer: None,
            last_byte: None,
            ping_pong: None,
        })
    }

    /// The memory that the peer's thread may read or write.
    pub fn target(&self, plan: &TransferPlan) -> Option<QpRanges<Rkey>> {
        let regions = self.target.as_ref().filter(|_| plan.is_one_sided())?;
        Some(QpRanges::of(regions.iter().map(MemoryRegion::remote)))
    }

    pub fn connect(
        &mut self,
        harness: &Harness<P>,
        plan: &TransferPlan,
        remote: Option<QpRanges<Rkey>>,
    ) -> Result<Connection> {
        let _pinned = pin(self.placement.core)?;
        let layout = plan.layout();
        let remote = remote.filter(|target| plan.is_one_sided() && target.size() >= layout.bytes(plan.qps));
        if plan.posts() && plan.is_one_sided() && remote.is_none() {
            return Err(failed!("the peer offers less memory than was agreed"));
        }
        let connection = match plan.params.traffic.multicast {
            true => {
                harness.join_groups(self.placement.port, &mut self.path, plan.qps, [plan.posts(), plan.is_target])?
            }
            false => harness.connect(harness.end.peer(), self.placement.port, &mut self.path, 0..plan.qps)?,
        };
        self.start_receiving(plan)?;
        let credits = plan.uses_credits.then(|| super::credits::connect(harness, plan, self.placement.port));
        let (credits, writer) = credits.transpose()?.unzip();
        *self.receiver.as_mut().map_or(&mut self.idle_credit_writer, |receiver| &mut receiver.credits) = writer;
        self.start_sending(plan, remote, credits).map(|()| connection)
    }

    /// Receives that an earlier size has posted stay.
    pub fn start_receiving(&mut self, plan: &TransferPlan) -> Result<()> {
        match &self.target {
            Some(regions) if plan.receives() && self.receiver.is_none() => {
                let slots = SlotBuffer::over(regions, plan.target_layout().0);
                self.receiver = Some(Receiver::new(&mut self.path, plan.receiver(), slots, plan.verifier())?);
            }
            Some(regions) if plan.ping_pong && !plan.receives() => {
                let slots = SlotBuffer::over(regions, plan.layout());
                let mut poller = LastBytePoller::new(slots, plan.qps, !plan.survives_loss(), plan.verifier())?;
                poller.is_in_order = plan.layout().size == 1 || self.path.connector().lands_writes_in_order(0);
                plan.lasting.inspect(|_| poller.count_in_markers());
                self.last_byte = Some(poller);
            }
            _ => {}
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
        let depth = plan.params.traffic.depth;
        self.ping_pong = plan.ping_pong.then(|| PingPong::new(plan.qps, depth, !plan.survives_loss()));
        if let Some(source) = &self.source {
            let gap_ns = plan.params.tuning.gap_ns.filter(|_| plan.initiates).unwrap_or(0);
            let mut buffers = SendBuffers::new(SendBuffersSpec {
                op: plan.params.traffic.op,
                qps: plan.qps,
                local: SlotBuffer::over(source, plan.layout()),
                remote,
                inline_bytes: plan.params.traffic.inline_bytes.unwrap_or(0),
                has_markers: plan.has_markers(),
                verifier: plan.verifier(),
                gap: Clock::get().ticks(Duration::from_nanos(gap_ns)),
                credits,
            })?;
            plan.lasting.inspect(|_| buffers.count_in_markers());
            let mut sender = Sender::new(&self.path, plan.sender(), |qp, wr| buffers.point_at_slot(qp, 0, wr));
            sender.cycle_through(&SamePayload(&buffers), |qp| buffers.slot_cycle(qp));
            sender.take_credits(&mut self.path, &mut buffers)?;
            if !plan.initiates {
                (0..plan.qps).try_for_each(|qp| sender.allow(&mut self.path, &mut buffers, qp, 0))?;
            }
            self.sending = Some((sender, buffers));
        }
        Ok(())
    }

    pub fn may_reorder_writes(&self) -> bool {
        self.last_byte.as_ref().is_some_and(|poller| !poller.is_in_order)
    }

    /// Since the queue pairs were made.
    pub fn counts(&self) -> MessageCounts {
        let sender = self.sending.as_ref().map(|(sender, _)| sender);
        let ping_pong = self.ping_pong.as_ref();
        MessageCounts {
            posted: sender.map_or(0, Sender::posted),
            completions: sender.map_or(0, Sender::completions),
            received: ping_pong.map(PingPong::settled).or(self.receiver.as_ref().map(Receiver::received)).unwrap_or(0),
            unanswered: ping_pong.map_or(0, |ping_pong| ping_pong.lost),
        }
    }

    pub fn posted_by_qp(&self) -> Vec<u64> {
        self.sending.iter().flat_map(|(sender, _)| (0..sender.qps()).map(|qp| sender.window(qp).posted())).collect()
    }

    /// Starts or ends the timing of arrivals, and returns what was timed before.
    pub fn replace_arrival_times(&mut self, arrivals: Option<ArrivalTimes>) -> Option<ArrivalTimes> {
        std::mem::replace(&mut self.receiver.as_mut()?.arrivals, arrivals)
    }

    /// This end's own messages, from first to last.
    pub fn initiate(&mut self, meter: &mut Meter, length: Length, open_loop: Option<&mut OpenLoop>) -> Result<()> {
        let Self { path, sending: Some((sender, send_buffers)), receiver, last_byte, ping_pong, mixed_stream, .. } =
            self
        else {
            return Ok(());
        };
        if let Some(mixed) = mixed_stream {
            return stream::send(path, sender, &mut mixed.hooks(send_buffers), meter, length, |path| {
                receiver.as_mut().map_or(Ok(0), |receiver| receiver.poll_and_release(path))
            });
        }
        if let Some(open_loop) = open_loop {
            return open_loop.run(path, sender, send_buffers, meter, |path| {
                receiver.as_mut().map_or(Ok(0), |receiver| receiver.poll_and_release(path))
            });
        }
        match (ping_pong, receiver, last_byte) {
            (Some(ping_pong), Some(poller), _) => {
                ping_pong.ping(PingPongParts { path, sender, send_buffers, poller }, meter, length)
            }
            (Some(ping_pong), _, Some(poller)) => {
                ping_pong.ping(PingPongParts { path, sender, send_buffers, poller }, meter, length)
            }
            (_, receiver, _) if send_buffers.never_changes() => {
                send_stream(path, sender, &mut SamePayload(send_buffers), receiver, meter, length)
            }
            (_, receiver, _) => send_stream(path, sender, send_buffers, receiver, meter, length),
        }
    }

    /// The peer's first messages: how many, and a time before they came.
    pub fn await_arrival(&mut self, meter: &mut Meter, since: Ticks) -> Result<(usize, Ticks)> {
        match (&mut self.receiver, &mut self.last_byte) {
            (Some(poller), _) => stream::await_arrival(&mut self.path, poller, meter, since),
            (_, Some(poller)) => stream::await_arrival(&mut self.path, poller, meter, since),
            _ => Ok((0, since)),
        }
    }

    /// The last message of a ping-pong, which gets no answer.
    pub fn send_unanswered(&mut self, meter: &mut Meter) -> Result<()> {
        let Self { path, sending: Some((sender, send_buffers)), .. } = self else { return Ok(()) };
        sender.allow(path, send_buffers, 0, u64::MAX)?;
        send_stream(path, sender, send_buffers, &mut None, meter, Length::Count(1))
    }

    /// The peer's messages, until it has finished. `already` had arrived before this run.
    pub fn respond(&mut self, meter: &mut Meter, peer_total: &PeerTotal, already: u64) -> Result<()> {
        let Self { path, sending, receiver, last_byte, ping_pong, .. } = self;
        match (ping_pong, sending, receiver, last_byte) {
            (Some(ping_pong), Some((sender, send_buffers)), Some(poller), _) => {
                ping_pong.echo(PingPongParts { path, sender, send_buffers, poller }, meter, peer_total)
            }
            (Some(ping_pong), Some((sender, send_buffers)), _, Some(poller)) => {
                ping_pong.echo(PingPongParts { path, sender, send_buffers, poller }, meter, peer_total)
            }
            (_, _, Some(receiver), _) => stream::receive(path, receiver, meter, peer_total, already),
            _ => Ok(()),
        }
    }

    pub fn clear_target(&self) -> Result<()> {
        let buffer = self.target.as_ref().map(|regions| regions[0].buffer());
        buffer.map_or(Ok(()), |buffer| buffer.clear(0, buffer.size()))
    }

    /// After a failure, so that the peer's requests fail too, and do not wait for a receive.
    pub fn stop_qps(&mut self, plan: &TransferPlan) {
        (0..plan.qps).for_each(|qp| _ = self.path.connector().reset(qp));
    }

    pub fn holds_peers_writes(&self, plan: &TransferPlan) -> bool {
        let (Some(verifier), Some(target), false) = (plan.verifier(), &self.target, plan.ping_pong) else {
            return true;
        };
        let slots = SlotBuffer::over(target, plan.target_layout().0);
        self.peer_posted
            .iter()
            .enumerate()
            .take(plan.qps)
            .all(|(qp, count)| slots.holds_last_writes(qp, *count, &verifier))
    }

    pub fn verify(&mut self, plan: &TransferPlan) {
        let mut final_check = plan.verifier();
        if let (Some(verifier), Some(target), false) = (&mut final_check, &self.target, plan.ping_pong) {
            let slots = SlotBuffer::over(target, plan.target_layout().0);
            let all_arrived = self.receiver.as_ref().is_some_and(|receiver| {
                receiver.received() == self.peer_posted.iter().fold(0, |sum: u64, count| sum.saturating_add(*count))
            });
            let may_be_lost = !plan.is_reliable() && !all_arrived;
            for (qp, count) in self.peer_posted.iter().enumerate().take(plan.qps) {
                slots.check_final_contents(plan.params.traffic.op, qp, *count, verifier, may_be_lost);
            }
        }
        let verifiers = [
            self.sending.as_ref().and_then(|(_, send_buffers)| send_buffers.verifier.as_ref()),
            self.receiver.as_ref().and_then(|receiver| receiver.verifier.as_ref()),
            self.last_byte.as_ref().and_then(|last_byte| last_byte.verifier.as_ref()),
            final_check.as_ref(),
        ];
        self.verification = verifiers.into_iter().flatten().map(|verifier| verifier.result.clone()).collect();
    }
}

fn send_stream<P: DataPath>(
    path: &mut P,
    sender: &mut Sender<P>,
    hooks: &mut impl SendHooks,
    receiver: &mut Option<Receiver<P>>,
    meter: &mut Meter,
    length: Length,
) -> Result<()> {
    match receiver {
        Some(receiver) => stream::send(path, sender, hooks, meter, length, |path| receiver.poll_and_release(path)),
        None => stream::send(path, sender, hooks, meter, length, |_| Ok(0)),
    }
}
