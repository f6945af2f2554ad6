//! The replication step of a consensus protocol: the client leads, and each server holds replicas.

use super::stage::{Account, Joined, Stage, goes_on};
use crate::device::{AccessFlags, Device, MemoryRegion, Queues, SendFlags, Span, Spans};
use crate::engine::{
    Cancellation, FanoutCompletion, FanoutSender, Measurement, Meter, SendBuffers, SendHooks, SlotBuffer, SlotLayout,
    Verification, Verifier,
};
use crate::error::{Error, Kind, Result, failed, usage};
use crate::host::clock::Ticks;
use crate::plan::workload::Replication;
use crate::plan::{Case, Params};
use crate::report::{Outcome, Phase, Throughput, WarningKind};
use crate::scenario::{End, Peer};
use crate::stats::{Definition, Recorder};
use crate::units::{Length, format_duration, join};

/// A replica's log wraps at this size. What is still in it at the end is checked.
const LOG_BYTES: u64 = 4 << 20;

fn log_layout(params: &Params) -> SlotLayout {
    let slots = if params.run.verify {
        (LOG_BYTES / params.traffic.size_bytes.max(64)).max(params.traffic.depth.into())
    } else {
        1
    };
    SlotLayout::new(params.traffic.size_bytes as usize, slots as usize)
}

struct Replica<'a> {
    peer: &'a Peer,
    name: String,
    send_buffers: Option<SendBuffers>,
    /// The rounds that it has completed.
    done: u64,
    /// From the quorum of each round to this replica's completion of it.
    lag: Recorder,
    lost: Option<Error>,
}

struct Leader<'a, Q> {
    // Dropped first: the device stops before its memory goes.
    queues: Q,
    fanout: FanoutSender,
    replicas: Vec<Replica<'a>>,
    quorum: usize,
    /// When each round in flight began, and when it had its quorum.
    stamps: Vec<[Ticks; 2]>,
    /// The rounds that were begun, that have their quorum, and that every live replica has.
    begun: u64,
    decided: u64,
    everywhere: u64,
    to_all: Recorder,
}

impl<Q: Queues> Leader<'_, Q> {
    fn stamp(&mut self, round: u64) -> &mut [Ticks; 2] {
        let len = self.stamps.len();
        &mut self.stamps[round as usize & (len - 1)]
    }

    fn lose(&mut self, qp: usize, cause: Error) -> Result<()> {
        if cause.kind() == Kind::Interrupted {
            return Err(cause);
        }
        self.replicas[qp].lost.get_or_insert(cause);
        let live = self.replicas.iter().filter(|replica| replica.lost.is_none()).count();
        if live < self.quorum {
            let all = self.replicas.len();
            let quorum = self.quorum;
            return Err(failed!(
                "only {live} of {all} replicas are left, and the quorum is {quorum}: {}",
                join(self.losses(), "; ")
            ));
        }
        // Or the device would go on sending to it.
        self.queues.reset(qp)
    }

    fn losses(&self) -> Vec<String> {
        self.replicas
            .iter()
            .filter_map(|replica| Some(format!("{} was lost ({})", replica.name, replica.lost.as_ref()?)))
            .collect()
    }

    fn begin_round(&mut self, meter: &Meter) -> Result<()> {
        for (qp, replica) in self.replicas.iter_mut().enumerate() {
            if let Some(send_buffers) = &mut replica.send_buffers {
                send_buffers.prepare(0, self.begun, self.fanout.request(qp), SendFlags::NONE);
            }
        }
        *self.stamp(self.begun) = [meter.clock.now(), Ticks::MAX];
        self.begun += 1;
        for qp in 0..self.replicas.len() {
            if self.replicas[qp].lost.is_none() {
                self.fanout.post(&mut self.queues, qp).or_else(|cause| self.lose(qp, cause))?;
            }
        }
        Ok(())
    }

    /// A completion counts towards its own round only, however late it comes.
    fn take(&mut self, qp: usize, round: u64, meter: &mut Meter) -> Result<()> {
        let now = meter.completion_time();
        let [begun_at, decided_at] = *self.stamp(round);
        let replica = &mut self.replicas[qp];
        replica.done = round + 1;
        replica.lag.record(meter.clock.nanos_between(decided_at, now));
        replica.send_buffers.iter_mut().for_each(|send_buffers| send_buffers.retire(0, round..round + 1, now));
        meter.observe(now)?;
        if round == self.decided && self.replicas.iter().filter(|replica| replica.done > round).count() >= self.quorum {
            self.stamp(round)[1] = now;
            self.decided = round + 1;
            meter.record(begun_at, now);
            meter.count(1);
        }
        if self.slowest() > round {
            self.to_all.record(meter.clock.nanos_between(begun_at, now));
        }
        Ok(())
    }

    fn slowest(&self) -> u64 {
        self.replicas.iter().filter(|replica| replica.lost.is_none()).map(|replica| replica.done).min().unwrap_or(0)
    }

    fn look_for_deaths(&mut self, meter: &Meter) -> Result<()> {
        for qp in 0..self.replicas.len() {
            let Replica { peer, done, lost: None, .. } = self.replicas[qp] else { continue };
            let waited = if done < self.begun { meter.clock.nanos_since(self.stamp(done)[0]) } else { 0 };
            let timeout = peer.control.timeout();
            let silence = || {
                (u128::from(waited) > timeout.as_nanos())
                    .then(|| failed!("it completed nothing for {}", format_duration(timeout)))
            };
            peer.control.cancellation().cause().or_else(silence).map_or(Ok(()), |cause| self.lose(qp, cause))?;
        }
        Ok(())
    }

    fn lead(&mut self, mut meter: Meter, length: Length, depth: u64) -> Result<Measurement> {
        meter.expect_silence(true);
        let mut is_over = false;
        while !is_over || self.everywhere < self.begun {
            if !is_over && self.decided == self.begun && self.begun - self.everywhere < depth {
                self.look_for_deaths(&meter)?;
                is_over = !goes_on(&mut meter, length);
                if !is_over {
                    self.begin_round(&meter)?;
                }
            }
            match self.fanout.poll(&mut self.queues)? {
                Some(FanoutCompletion { qp, .. }) if self.replicas[qp].lost.is_some() => {}
                Some(FanoutCompletion { qp, outcome: Ok(round) }) => self.take(qp, round, &mut meter)?,
                Some(FanoutCompletion { qp, outcome: Err(failure) }) => {
                    self.lose(qp, failure.explain("request", qp))?
                }
                None if meter.idle(&mut self.queues)? => self.look_for_deaths(&meter)?,
                None => {}
            }
            self.everywhere = self.slowest();
        }
        Ok(meter.finish())
    }
}

pub fn play<D: Device>(end: &End, device: &D, case: &Case, replication: &Replication) -> Result<Outcome> {
    let params = &case.params;
    let count = replication.replicas as usize;
    let layout = log_layout(params);
    let each = count / end.peers.len();
    if !end.is_client() {
        return super::replica::follow(end, device, case, layout);
    } else if each * end.peers.len() != count {
        return Err(usage!(
            "{count} replicas cannot be shared evenly among {} hosts; leave out --replicas",
            end.peers.len()
        ));
    }
    let stage =
        Stage::new(end, device, case, layout.bytes(count) as u64).map_err(|error| error.with_kind(Kind::Usage))?;
    let logs = (0..count).map(|_| stage.region(layout.bytes(1), AccessFlags::LOCAL)).collect::<Result<Vec<_>>>()?;
    let replica = |qp: usize| {
        let peer = &end.peers[qp / each];
        let name = format!(
            "replica {} on {}",
            qp + 1,
            crate::units::printable(peer.host.hostname.as_deref().unwrap_or_default())
        );
        Replica { peer, name, send_buffers: None, done: 0, lag: Recorder::default(), lost: None }
    };
    let mut leader = Leader {
        queues: device.create_queues(&stage.queues_spec(count, params.traffic.depth, 0, AccessFlags::LOCAL))?,
        fanout: FanoutSender::new(params.traffic.op, count, params.traffic.depth),
        replicas: (0..count).map(replica).collect(),
        quorum: replication.quorum as usize,
        stamps: vec![[0; 2]; params.traffic.depth.next_power_of_two() as usize],
        begun: 0,
        decided: 0,
        everywhere: 0,
        to_all: Recorder::default(),
    };
    let mut joined = None;
    for (peer, first) in end.peers.iter().zip((0..).step_by(each)) {
        match enlist(&stage, &mut leader, peer, first..first + each, &logs) {
            Ok(connection) => joined = Some(connection),
            Err(refusal) if refusal.kind() == Kind::Unsupported => return Err(refusal),
            Err(cause) => (first..first + each).try_for_each(|qp| leader.lose(qp, peer.control.fail(cause.clone())))?,
        }
    }
    let uncancelled = Cancellation::default();
    let mut opening = stage.open();
    let mut measurement = Measurement::default();
    for length in stage.lengths() {
        leader.replicas.iter_mut().for_each(|replica| replica.lag = Recorder::default());
        leader.to_all = Recorder::default();
        opening = stage.open();
        measurement = leader.lead(stage.meter(&uncancelled, Some(length)), length, params.traffic.depth.into())?;
    }
    let verifiers = leader.replicas.iter().filter_map(|replica| replica.send_buffers.as_ref()?.verifier.as_ref());
    let mut accounts = vec![stage.account(
        &opening,
        verifiers.map(|verifier| verifier.verification.clone()).collect::<Verification>(),
        (),
    )];
    for (peer, first) in end.peers.iter().zip((0..).step_by(each)) {
        let rounds: Vec<_> = leader.replicas[first..first + each]
            .iter()
            .map(|replica| replica.lost.is_none().then_some(replica.done))
            .collect();
        match peer.control.send(&rounds).and_then(|()| peer.control.receive::<Account<()>>()) {
            Ok(account) => accounts.push(account),
            Err(cause) => (first..first + each).try_for_each(|qp| leader.lose(qp, cause.clone()))?,
        }
    }
    let mut outcome = stage.outcome(&joined.ok_or_else(|| failed!("no replica could be reached"))?, &accounts);
    // The servers' counters began before the warm-up, and their threads only slept.
    outcome.counters.retain(|role, _| *role == end.role);
    outcome.params.run.server_cpus.clear();
    outcome.flow = Throughput::new(
        measurement.messages,
        measurement.messages * params.traffic.size_bytes,
        measurement.elapsed_ns(),
    );
    outcome.intervals = measurement.intervals.series(measurement.elapsed_ns().max(1), params.traffic.size_bytes as f64);
    outcome.latency = measurement.latency.summary(Definition::PostToCompletion);
    outcome
        .details
        .phases
        .extend([Phase::repeated("to quorum", &measurement.latency), Phase::repeated("to all", &leader.to_all)]);
    outcome.details.phases.extend(
        leader.replicas.iter().map(|replica| Phase::repeated(format!("lag of {}", replica.name), &replica.lag)),
    );
    outcome.details.lost_replicas = Some(
        (1..).zip(&leader.replicas).filter(|(_, replica)| replica.lost.is_some()).map(|(number, _)| number).collect(),
    );
    Some(leader.losses())
        .filter(|losses| !losses.is_empty())
        .into_iter()
        .for_each(|losses| outcome.warn(WarningKind::ReplicasLost(losses.join("; "))));
    Ok(outcome)
}

fn enlist<D: Device>(
    stage: &Stage<D>,
    leader: &mut Leader<D::Queues>,
    peer: &Peer,
    qps: std::ops::Range<usize>,
    logs: &[MemoryRegion],
) -> Result<Joined> {
    let op = &stage.params.traffic.op;
    let verify = stage.params.run.verify;
    let layout = log_layout(stage.params);
    peer.control.send(&qps.len())?;
    let targets: Vec<Span> = peer.control.exchange(Ok(Vec::new()))?;
    if targets.len() != qps.len() || targets.iter().any(|target| target.size() < layout.bytes(1)) {
        return Err(failed!("the peer offers other memory than was agreed"));
    }
    for (qp, target) in qps.clone().zip(targets) {
        let send_buffers = SendBuffers::new(
            *op,
            1,
            SlotBuffer::new(&logs[qp], layout),
            Some(Spans::of([target])),
            false,
            verify.then(|| Verifier::new(true)),
        );
        send_buffers.aim(0, 0, leader.fanout.request(qp));
        leader.replicas[qp].send_buffers = Some(send_buffers);
    }
    stage.join(peer, &mut leader.queues, qps)
}
