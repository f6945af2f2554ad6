//! What is kept of a run that fails or is interrupted: its figures up to then, and both ends' counters.

use std::ops::Range;
use std::sync::{Mutex, MutexGuard};

use device::DataPath;
use engine::Measurement;
use model::error::{Error, Evidence};
use model::hardware::{CounterKind, Counters, counter_change, sum_of};
use model::report::{Outcome, Status, Throughput, WarningKind};
use model::stats::{Recorder, Stalls};
use model::units::join;

use super::{Harness, ScenarioSteps};
use crate::control::messages::{PartialResult, Traffic};

/// The pass that is running, or ran last.
pub struct PassRecord {
    /// Each meter that times the pass leaves its measurement here, under its port.
    pub measurements: Vec<Mutex<Vec<Measurement>>>,
    start: Mutex<PassStart>,
}

impl PassRecord {
    pub fn new(ports: usize) -> Self {
        Self { measurements: (0..ports).map(|_| Mutex::default()).collect(), start: Mutex::default() }
    }
}

#[derive(Default)]
struct PassStart {
    /// One set for each port.
    counters: Vec<Counters>,
    is_warmup: bool,
    /// On each port, in the pass before.
    earlier_messages: Vec<u64>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(|poisoned| poisoned.into_inner())
}

impl<P: DataPath> Harness<'_, P> {
    pub(super) fn begin_pass(&self, is_warmup: bool) {
        let take_count = |kept: &Mutex<Vec<Measurement>>| lock(kept).drain(..).map(|each| each.messages).sum();
        let earlier_messages = self.pass.measurements.iter().map(take_count).collect();
        *lock(&self.pass.start) = PassStart { counters: self.port_counters(), is_warmup, earlier_messages };
    }

    /// Since the pass began.
    pub fn counter_changes(&self) -> Vec<Counters> {
        let start = lock(&self.pass.start);
        start.counters.iter().zip(self.port_counters()).map(|(before, after)| counter_change(before, &after)).collect()
    }

    /// Gives an error whose cause is in doubt the advice that these ports' counts bear out.
    pub fn with_evidence(&self, error: Error, ports: Range<usize>) -> Error {
        let counters = sum_of(self.counter_changes().get(ports.clone()).unwrap_or_default());
        let losses = [CounterKind::Retransmits, CounterKind::LinkErrors].map(|kind| kind.raised(&counters));
        let completed = |port: usize| {
            let earlier = lock(&self.pass.start).earlier_messages.get(port).copied().unwrap_or(0);
            earlier + lock(&self.pass.measurements[port]).iter().map(|each| each.messages).sum::<u64>()
        };
        error.weigh(Evidence {
            path_advice: self.end.ports[ports.start].port.path_advice(),
            completed: ports.map(completed).sum(),
            losses: &join(losses.into_iter().flatten(), ", "),
        })
    }

    /// `changes` are those of every port's counters.
    fn own_part<S: ScenarioSteps<P>>(
        &self,
        scenario: &mut S,
        ports: Vec<usize>,
        changes: &[Counters],
    ) -> PartialResult {
        let measurements: Vec<_> = ports.iter().flat_map(|port| lock(&self.pass.measurements[*port]).clone()).collect();
        let changes: Vec<_> = ports.iter().filter_map(|port| changes.get(*port).cloned()).collect();
        let traffic = Traffic::measured(measurements.iter());
        let mut part = PartialResult {
            counters: sum_of(&changes),
            ports,
            is_of_warmup: lock(&self.pass.start).is_warmup,
            bytes: traffic.messages.saturating_mul(self.params.traffic.size_bytes),
            traffic,
            latency: measurements.iter().map(|measurement| &measurement.latency).collect(),
            ..PartialResult::default()
        };
        measurements.iter().for_each(|measurement| part.stalls.merge(&measurement.stalls));
        scenario.adjust_partial(self, &mut part);
        part
    }

    /// Ends the session, and leaves what was measured with the end. Returns the cause that all ends report.
    /// The peer must have that before the queue pairs go, or it would blame their loss.
    pub(super) fn cut_short<S: ScenarioSteps<P>>(&self, scenario: &mut S, error: Error) -> Error {
        let control = self.control();
        let ports = 0..self.devices.len();
        let changes = self.counter_changes();
        let have_all_failed = ports.clone().all(|port| self.fault(port).is_some());
        let running: Vec<_> = ports.clone().filter(|port| have_all_failed || self.fault(*port).is_none()).collect();
        let mut own = self.own_part(scenario, running.clone(), &changes);
        let rails = ports.clone().filter(|_| self.end.rails.is_some());
        own.rails = rails.map(|port| self.own_part(scenario, vec![port], &changes)).collect();
        let error = self.with_evidence(error, ports);
        let cause = self.end.fail(error);
        control.send_last(&own);
        let theirs = self.end.peer().version.as_ref().and_then(|_| control.receive_last(control.last_deadline()));
        let parts = self.end.client_first(Some(own), theirs);
        let mut outcome = self.describe_partial(parts.each_ref().map(Option::as_ref));
        for port in (0..self.devices.len()).filter(|_| self.end.rails.is_some()) {
            let of_rail = parts.each_ref().map(|part| part.as_ref()?.rails.get(port));
            outcome.rails.push(self.rail(port, self.describe_partial(of_rail).cut_short(Status::Failed, &cause)));
        }
        scenario.add_to_partial(&mut outcome);
        judge::rails::add_up(&mut outcome, &running);
        self.add_absent_rails(&mut outcome);
        *lock(&self.end.partial) = Some(outcome);
        cause
    }

    fn describe_partial(&self, parts: [Option<&PartialResult>; 2]) -> Outcome {
        let mut outcome = Outcome::new(self.case);
        let with_counters = parts
            .iter()
            .zip(model::plan::Role::BOTH)
            .filter_map(|(part, role)| Some((role, part.as_ref()?.counters.clone())));
        outcome.set_gpus(parts.iter().flatten().flat_map(|part| part.gpus.clone()).collect());
        outcome.counters = with_counters.collect();
        WarningKind::about_counters(&outcome.counters, self.end.shares_ports())
            .into_iter()
            .for_each(|warning| outcome.warn(warning));
        let timed = || parts.iter().flatten().filter(|part| part.traffic.elapsed_ns > 0);
        // One end may have begun its measured pass just before the other was stopped.
        let is_of_warmup = timed().all(|part| part.is_of_warmup);
        let mut all = Traffic::default();
        let mut bytes = 0u64;
        let mut latency = Recorder::default();
        let mut stalls = Stalls::default();
        for part in timed().filter(|part| part.is_of_warmup == is_of_warmup) {
            all.add(&part.traffic);
            bytes = bytes.saturating_add(part.bytes);
            latency.merge(&part.latency);
            stalls.merge(&part.stalls);
            outcome.details.phases.extend(part.phases.iter().cloned());
            outcome.details.ended_in_warmup = is_of_warmup;
        }
        if all.elapsed_ns > 0 {
            outcome.flow = Throughput::new(all.messages, bytes, all.elapsed_ns);
            outcome.latency = latency.summary(self.case.latency_definition());
            outcome.intervals = all.intervals.series(all.elapsed_ns, bytes as f64 / all.messages.max(1) as f64);
            // A scenario that keeps no intervals leaves them all empty.
            outcome.intervals.retain(|_| !all.intervals.is_empty() || all.messages == 0);
            outcome.set_stalls(&stalls);
        }
        outcome
    }
}
