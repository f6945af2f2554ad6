//! The replication step of a consensus protocol: the client leads, and each server holds replicas.

use super::stage::{Account, Joined, Stage, goes_on};
use crate::device::{Access, Device, Flags, Queues, Region, Span, Spans};
use crate::engine::{Alarm, Answer, Audit, Fanout, Findings, Layout, Meter, Outgoing, Slots, Tally, Traffic};
use crate::error::{Error, Kind, Result, failed, usage};
use crate::host::clock::Ticks;
use crate::plan::workload::Replication;
use crate::plan::{Case, Params};
use crate::report::{Doubt, Flow, Outcome, Phase};
use crate::scenario::{Peer, Session};
use crate::stats::{Definition, Recorder};
use crate::units::{Length, format_duration, join};

/// A replica's log wraps at this size. What is still in it at the end is checked.
const LOG_BYTES: u64 = 4 << 20;

fn log_layout(params: &Params) -> Layout {
    let slots = if params.verify { (LOG_BYTES / params.size_bytes.max(64)).max(params.depth.into()) } else { 1 };
    Layout::new(params.size_bytes as usize, slots as usize)
}

struct Replica<'a> {
    peer: &'a Peer,
    name: String,
    outgoing: Option<Outgoing>,
    /// The rounds that it has completed.
    done: u64,
    /// From the quorum of each round to this replica's completion of it.
    lag: Recorder,
    lost: Option<Error>,
}

struct Leader<'a, Q> {
    // Dropped first: the device stops before its memory goes.
    queues: Q,
    fanout: Fanout,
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

    fn lose(&mut self, lane: usize, cause: Error) -> Result<()> {
        if cause.kind() == Kind::Interrupted {
            return Err(cause);
        }
        self.replicas[lane].lost.get_or_insert(cause);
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
        self.queues.reset(lane)
    }

    fn losses(&self) -> Vec<String> {
        self.replicas
            .iter()
            .filter_map(|replica| Some(format!("{} was lost ({})", replica.name, replica.lost.as_ref()?)))
            .collect()
    }

    fn begin_round(&mut self, meter: &Meter) -> Result<()> {
        for (lane, replica) in self.replicas.iter_mut().enumerate() {
            if let Some(outgoing) = &mut replica.outgoing {
                outgoing.prepare(0, self.begun, self.fanout.request(lane), Flags::NONE);
            }
        }
        *self.stamp(self.begun) = [meter.clock.now(), Ticks::MAX];
        self.begun += 1;
        for lane in 0..self.replicas.len() {
            if self.replicas[lane].lost.is_none() {
                self.fanout.post(&mut self.queues, lane).or_else(|cause| self.lose(lane, cause))?;
            }
        }
        Ok(())
    }

    /// A completion counts towards its own round only, however late it comes.
    fn take(&mut self, lane: usize, round: u64, meter: &mut Meter) -> Result<()> {
        let now = meter.time_of_find();
        let [begun_at, decided_at] = *self.stamp(round);
        let replica = &mut self.replicas[lane];
        replica.done = round + 1;
        replica.lag.record(meter.clock.nanos_between(decided_at, now));
        replica.outgoing.iter_mut().for_each(|outgoing| outgoing.retire(0, round..round + 1, now));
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
        for lane in 0..self.replicas.len() {
            let Replica { peer, done, lost: None, .. } = self.replicas[lane] else { continue };
            let waited = if done < self.begun { meter.clock.nanos_since(self.stamp(done)[0]) } else { 0 };
            let timeout = peer.control.timeout();
            let silence = || {
                (u128::from(waited) > timeout.as_nanos())
                    .then(|| failed!("it completed nothing for {}", format_duration(timeout)))
            };
            peer.control.alarm().cause().or_else(silence).map_or(Ok(()), |cause| self.lose(lane, cause))?;
        }
        Ok(())
    }

    fn lead(&mut self, mut meter: Meter, length: Length, depth: u64) -> Result<Tally> {
        meter.set_patient(true);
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
                Some(Answer { lane, .. }) if self.replicas[lane].lost.is_some() => {}
                Some(Answer { lane, outcome: Ok(round) }) => self.take(lane, round, &mut meter)?,
                Some(Answer { lane, outcome: Err(failure) }) => self.lose(lane, failure.explain("request", lane))?,
                None if meter.idle(&mut self.queues)? => self.look_for_deaths(&meter)?,
                None => {}
            }
            self.everywhere = self.slowest();
        }
        Ok(meter.finish())
    }
}

pub fn play<D: Device>(session: &Session, device: &D, case: &Case, replication: &Replication) -> Result<Outcome> {
    let params = &case.params;
    let count = replication.replicas as usize;
    let layout = log_layout(params);
    let each = count / session.peers.len();
    if !session.is_client() {
        return super::replica::follow(session, device, case, layout);
    } else if each * session.peers.len() != count {
        return Err(usage!(
            "{count} replicas cannot be shared evenly among {} hosts; leave out --replicas",
            session.peers.len()
        ));
    }
    let stage =
        Stage::new(session, device, case, layout.bytes(count) as u64).map_err(|error| error.with_kind(Kind::Usage))?;
    let logs = (0..count).map(|_| stage.region(layout.bytes(1), Access::LOCAL)).collect::<Result<Vec<_>>>()?;
    let replica = |lane: usize| {
        let peer = &session.peers[lane / each];
        let name = format!(
            "replica {} on {}",
            lane + 1,
            crate::units::printable(peer.host.hostname.as_deref().unwrap_or_default())
        );
        Replica { peer, name, outgoing: None, done: 0, lag: Recorder::default(), lost: None }
    };
    let mut leader = Leader {
        queues: device.create_queues(&stage.queues_spec(count, params.depth, 0, Access::LOCAL))?,
        fanout: Fanout::new(params.op, count, params.depth),
        replicas: (0..count).map(replica).collect(),
        quorum: replication.quorum as usize,
        stamps: vec![[0; 2]; params.depth.next_power_of_two() as usize],
        begun: 0,
        decided: 0,
        everywhere: 0,
        to_all: Recorder::default(),
    };
    let mut joined = None;
    for (peer, first) in session.peers.iter().zip((0..).step_by(each)) {
        match enlist(&stage, &mut leader, peer, first..first + each, &logs) {
            Ok(connection) => joined = Some(connection),
            Err(refusal) if refusal.kind() == Kind::Unsupported => return Err(refusal),
            Err(cause) => {
                (first..first + each).try_for_each(|lane| leader.lose(lane, peer.control.fail(cause.clone())))?
            }
        }
    }
    let no_alarm = Alarm::default();
    let mut opening = stage.open();
    let mut tally = Tally::default();
    for length in stage.lengths() {
        leader.replicas.iter_mut().for_each(|replica| replica.lag = Recorder::default());
        leader.to_all = Recorder::default();
        opening = stage.open();
        tally = leader.lead(stage.meter(&no_alarm, Some(length)), length, params.depth.into())?;
    }
    let audits = leader.replicas.iter().filter_map(|replica| replica.outgoing.as_ref()?.audit.as_ref());
    let mut accounts =
        vec![stage.account(&opening, audits.map(|audit| audit.findings.clone()).collect::<Findings>(), ())];
    for (peer, first) in session.peers.iter().zip((0..).step_by(each)) {
        let rounds: Vec<_> = leader.replicas[first..first + each]
            .iter()
            .map(|replica| replica.lost.is_none().then_some(replica.done))
            .collect();
        match peer.control.send(&rounds).and_then(|()| peer.control.receive::<Account<()>>()) {
            Ok(account) => accounts.push(account),
            Err(cause) => (first..first + each).try_for_each(|lane| leader.lose(lane, cause.clone()))?,
        }
    }
    let mut outcome = stage.outcome(&joined.ok_or_else(|| failed!("no replica could be reached"))?, &accounts);
    // The servers' counters began before the warm-up, and their threads only slept.
    outcome.counters.retain(|role, _| *role == session.role);
    outcome.params.server_cpus.clear();
    outcome.flow = Flow::new(tally.messages, tally.messages * params.size_bytes, tally.elapsed_ns());
    outcome.intervals = tally.intervals.series(tally.elapsed_ns().max(1), params.size_bytes as f64);
    outcome.latency = tally.latency.summary(Definition::PostToCompletion);
    outcome
        .details
        .phases
        .extend([Phase::repeated("to quorum", &tally.latency), Phase::repeated("to all", &leader.to_all)]);
    outcome.details.phases.extend(
        leader.replicas.iter().map(|replica| Phase::repeated(format!("lag of {}", replica.name), &replica.lag)),
    );
    outcome.details.lost_replicas = Some(
        (1..).zip(&leader.replicas).filter(|(_, replica)| replica.lost.is_some()).map(|(number, _)| number).collect(),
    );
    Some(leader.losses())
        .filter(|losses| !losses.is_empty())
        .into_iter()
        .for_each(|losses| outcome.warn(Doubt::ReplicasLost(losses.join("; "))));
    Ok(outcome)
}

fn enlist<D: Device>(
    stage: &Stage<D>,
    leader: &mut Leader<D::Queues>,
    peer: &Peer,
    lanes: std::ops::Range<usize>,
    logs: &[Region],
) -> Result<Joined> {
    let Params { op, verify, .. } = stage.params;
    let layout = log_layout(stage.params);
    peer.control.send(&lanes.len())?;
    let targets: Vec<Span> = peer.control.exchange(Ok(Vec::new()))?;
    if targets.len() != lanes.len() || targets.iter().any(|target| target.size() < layout.bytes(1)) {
        return Err(failed!("the peer offers other memory than was agreed"));
    }
    for (lane, target) in lanes.clone().zip(targets) {
        let outgoing = Outgoing::new(
            *op,
            1,
            Slots::new(&logs[lane], layout),
            Some(Spans::of([target])),
            false,
            verify.then(|| Audit::new(true)),
        );
        outgoing.aim(0, 0, leader.fanout.request(lane));
        leader.replicas[lane].outgoing = Some(outgoing);
    }
    stage.join(peer, &mut leader.queues, lanes)
}
