//! The replication step of a consensus protocol: the client leads, and each server holds replicas.

use std::ops::Range;

use device::host::clock::Ticks;
use device::{AccessFlags, DataPath, MemoryRegion, QpRanges, QpSpec};
use engine::{
    Cancellation, FanoutCompletion, FanoutSender, Meter, SendBuffers, SendBuffersSpec, SendHooks, SlotBuffer,
    SlotLayout, Tally, Verifier,
};
use model::error::{Error, Kind, Result, failed, usage};
use model::plan::workload::Replication;
use model::plan::{Params, Role};
use model::report::{Outcome, Phase, Throughput, WarningKind};
use model::stats::{Definition, Recorder};
use model::units::{Length, format_duration, join, printable};

use link::workload::harness::{self, End, FirstStep, Harness, Pass, Peer, Requirements, ScenarioSteps, Threading};
use link::workload::messages::{RemoteBuffers, ReplicaCount, ReplicaRounds, WorkloadSummary};
use link::{Connection, EndSummary};

/// A replica's log wraps at this size. What is still in it at the end is checked.
const LOG_BYTES: u64 = 4 << 20;

pub(super) fn log_layout(params: &Params) -> SlotLayout {
    let slots = if params.run.verify {
        (LOG_BYTES / params.traffic.size_bytes.max(64)).max(params.traffic.depth.into())
    } else {
        1
    };
    SlotLayout::new(params.traffic.size_bytes as usize, slots as usize)
}

struct Replica<'a> {
    peer: &'a Peer<'a>,
    name: String,
    send_buffers: Option<SendBuffers>,
    /// The rounds that it has completed.
    done: u64,
    /// From the quorum of each round to this replica's completion of it.
    lag: Recorder,
    lost: Option<Error>,
}

struct Leader<'a, P: DataPath> {
    // Dropped first, so that no request meets a key that has gone.
    data_path: P,
    sender: FanoutSender<P>,
    logs: Vec<MemoryRegion>,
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

impl<P: DataPath> Leader<'_, P> {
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
        self.data_path.connector().reset(qp)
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
                send_buffers.prepare(0, self.begun, self.sender.wr(qp));
            }
        }
        *self.stamp(self.begun) = [meter.clock.now(), Ticks::MAX];
        self.begun += 1;
        for qp in 0..self.replicas.len() {
            if self.replicas[qp].lost.is_none() {
                self.sender.post(&mut self.data_path, qp).or_else(|cause| self.lose(qp, cause))?;
            }
        }
        Ok(())
    }

    /// A completion counts towards its own round only, however late it comes.
    fn record_completion(&mut self, qp: usize, round: u64, meter: &mut Meter) -> Result<()> {
        let now = meter.completion_time();
        let [begun_at, decided_at] = *self.stamp(round);
        let replica = &mut self.replicas[qp];
        replica.done = round + 1;
        replica.lag.record(meter.clock.nanos_between(decided_at, now));
        replica.send_buffers.iter_mut().for_each(|send_buffers| send_buffers.retire(0, round..round + 1));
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

    fn check_replicas(&mut self, meter: &Meter) -> Result<()> {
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

    fn lead(&mut self, meter: Meter, length: Length, depth: u64) -> Result<Tally> {
        let mut meter = meter.without_watchdog();
        let mut is_over = false;
        while !is_over || self.everywhere < self.begun {
            if !is_over && self.decided == self.begun && self.begun - self.everywhere < depth {
                self.check_replicas(&meter)?;
                is_over = !meter.has_more(length);
                if !is_over {
                    self.begin_round(&meter)?;
                }
            }
            match self.sender.poll(&mut self.data_path)? {
                Some(FanoutCompletion { qp, .. }) if self.replicas[qp].lost.is_some() => {}
                Some(FanoutCompletion { qp, result: Ok(round) }) => self.record_completion(qp, round, &mut meter)?,
                Some(FanoutCompletion { qp, result: Err(failure) }) => self.lose(qp, failure.explain("request", qp))?,
                None if meter.idle(&mut self.data_path)? => self.check_replicas(&meter)?,
                None => {}
            }
            self.everywhere = self.slowest();
        }
        Ok(meter.finish())
    }
}

pub fn run<P: DataPath>(end: &End, replication: &Replication) -> Result<Outcome> {
    let params = &end.case.params;
    let peers = &end.peers;
    let count = replication.replicas as usize;
    if !count.is_multiple_of(peers.len()) {
        return Err(usage!(
            "{count} replicas cannot be shared evenly among {} hosts; leave out --replicas",
            peers.len()
        ));
    }
    let layout = log_layout(params);
    let requirements = Requirements {
        demand: end.demand(layout.bytes(count) as u64, count, params.traffic.depth),
        threading: Threading::Caller,
        first_step: FirstStep::OwnExchange,
        warms_up: true,
    };
    harness::run(end, requirements, |harness| {
        let depth = params.traffic.depth;
        let logs =
            (0..count).map(|_| harness.port.new_region(layout.bytes(1), AccessFlags::LOCAL)).collect::<Result<_>>()?;
        let new_replica = |qp: usize| {
            let peer = &peers[qp / (count / peers.len())];
            let name = format!("replica {} on {}", qp + 1, printable(&peer.far.hostname));
            Replica { peer, name, send_buffers: None, done: 0, lag: Recorder::default(), lost: None }
        };
        let spec = QpSpec { inline_bytes: params.largest_inline(), ..QpSpec::rc(count, depth, 0, AccessFlags::LOCAL) };
        let data_path: P = harness.port.create_qps(spec)?;
        Ok(Leader {
            sender: FanoutSender::new(&data_path, params.traffic.op, count, depth),
            data_path,
            logs,
            replicas: (0..count).map(new_replica).collect(),
            quorum: replication.quorum as usize,
            stamps: vec![[0; 2]; depth.next_power_of_two() as usize],
            begun: 0,
            decided: 0,
            everywhere: 0,
            to_all: Recorder::default(),
        })
    })
}

impl<P: DataPath> Leader<'_, P> {
    /// Each server, with the queue pairs of its replicas.
    fn servers<'h>(&self, harness: &Harness<'h>) -> impl Iterator<Item = (&'h Peer<'h>, Range<usize>)> + use<'h, P> {
        let each = self.replicas.len() / harness.end.peers.len();
        harness.end.peers.iter().enumerate().map(move |(index, peer)| (peer, index * each..(index + 1) * each))
    }

    fn connect_server(&mut self, harness: &Harness, peer: &Peer, qps: Range<usize>) -> Result<Connection> {
        let params = harness.params;
        let layout = log_layout(params);
        peer.control.send(&ReplicaCount(qps.len()))?;
        let RemoteBuffers(targets) = peer.control.exchange(Ok(RemoteBuffers(Vec::new())))?;
        if targets.len() != qps.len() || targets.iter().any(|target| target.size() < layout.bytes(1)) {
            return Err(failed!("the peer offers other memory than was agreed"));
        }
        for (qp, target) in qps.clone().zip(targets) {
            let buffers = SendBuffers::new(SendBuffersSpec {
                op: params.traffic.op,
                qps: 1,
                local: SlotBuffer::new(&self.logs[qp], layout),
                remote: Some(QpRanges::of([target])),
                remote_scatter: None,
                inline_bytes: params.largest_inline(),
                has_markers: false,
                verifier: params.run.verify.then(|| Verifier::new(true)),
                gap: 0,
                credits: None,
            })?;
            buffers.point_at_slot(0, 0, self.sender.wr(qp));
            self.replicas[qp].send_buffers = Some(buffers);
        }
        harness.connect_timed(peer, &mut self.data_path, qps)
    }

    fn describe(&self, measurement: &Tally, outcome: &mut Outcome) {
        let size = outcome.params.traffic.size_bytes;
        outcome.flow = Throughput::new(measurement.messages, measurement.messages * size, measurement.elapsed_ns());
        outcome.intervals = measurement.intervals.series(measurement.elapsed_ns().max(1), size as f64);
        outcome.latency = measurement.latency.summary(Definition::PostToCompletion);
        outcome.set_stalls(&measurement.stalls);
        let phases = &mut outcome.details.phases;
        phases.extend([Phase::repeated("to quorum", &measurement.latency), Phase::repeated("to all", &self.to_all)]);
        phases.extend(
            self.replicas.iter().map(|replica| Phase::repeated(format!("lag of {}", replica.name), &replica.lag)),
        );
        let lost = (1..).zip(&self.replicas).filter(|(_, replica)| replica.lost.is_some());
        outcome.details.lost_replicas = Some(lost.map(|(number, _)| number).collect());
        let losses = self.losses();
        if !losses.is_empty() {
            outcome.warn(WarningKind::ReplicasLost(losses.join("; ")));
        }
    }
}

impl<P: DataPath> ScenarioSteps for Leader<'_, P> {
    type Measured = Tally;

    fn connect(&mut self, harness: &Harness) -> Result<Connection> {
        let mut connection = None;
        for (peer, mut qps) in self.servers(harness) {
            match self.connect_server(harness, peer, qps.clone()) {
                Ok(made) => connection = Some(made),
                Err(refusal) if refusal.kind() == Kind::Unsupported => return Err(refusal),
                Err(cause) => qps.try_for_each(|qp| self.lose(qp, peer.control.fail(cause.clone())))?,
            }
        }
        connection.ok_or_else(|| failed!("no replica could be reached"))
    }

    fn run(&mut self, harness: &Harness, pass: Pass) -> Result<Tally> {
        self.replicas.iter_mut().for_each(|replica| replica.lag = Recorder::default());
        self.to_all = Recorder::default();
        // One server's failure loses its replicas, and does not cancel the run.
        let only_signals = Cancellation::default();
        self.lead(harness.start_meter_with(&only_signals, Some(pass)), pass.length, harness.params.traffic.depth.into())
    }

    fn finish(
        &mut self,
        harness: &Harness,
        measurement: Self::Measured,
        mut own: EndSummary,
        outcome: &mut Outcome,
    ) -> Result<Vec<EndSummary>> {
        let verifiers = self.replicas.iter().filter_map(|replica| replica.send_buffers.as_ref()?.verifier.as_ref());
        own.verification = verifiers.map(|verifier| verifier.result.clone()).collect();
        let mut ends = vec![own];
        for (peer, mut qps) in self.servers(harness) {
            let rounds =
                self.replicas[qps.clone()].iter().map(|replica| replica.lost.is_none().then_some(replica.done));
            let sent = peer.control.send(&ReplicaRounds(rounds.collect()));
            match sent.and_then(|()| peer.control.receive::<WorkloadSummary<()>>()) {
                Ok(WorkloadSummary(server, ())) => {
                    // A server's counters include the warm-up, and its thread only slept.

                    ends.push(EndSummary { role: Role::Server, cores: Vec::new(), counters: None, ..server });
                }
                Err(cause) => qps.try_for_each(|qp| self.lose(qp, cause.clone()))?,
            }
        }
        self.describe(&measurement, outcome);
        Ok(ends)
    }
}
