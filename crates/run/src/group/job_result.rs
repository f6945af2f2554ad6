//! From what a job's flows measured to its one result.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::rc::Rc;

use link::FlowMeasurement;
use link::figures::{Extent, PortPairs, describe};
use model::error::{Error, Kind, failed};
use model::plan::{Case, Resolved};
use model::report::{Outcome, Rail, Status, Throughput, WarningKind};
use model::units::join;

use super::rails;
use crate::{Pairing, RailPorts};

/// A job whose ports and settings are known.
#[derive(Clone)]
pub struct Planned {
    pub pairing: Rc<Pairing>,
    pub resolved: Rc<Resolved>,
    pub background: Option<Rc<Resolved>>,
    /// Of a multicast's receivers, or of a collective's ranks in the order of the ring.
    pub hostnames: Vec<String>,
    /// For each rail, its flow's place in the order, or why it has none.
    pub flows: Vec<Result<usize, Error>>,
    pub background_flows: Vec<usize>,
}

#[derive(Clone, Default)]
pub struct JobMeasurement {
    pub rails: Vec<(RailPorts, FlowMeasurement)>,
    /// Of all its rails together.
    pub background: FlowMeasurement,
}

impl JobMeasurement {
    /// Rails are told apart by name, since a connection that was made anew may have others.
    pub fn merge(&mut self, other: &Self) {
        let name = |ports: &RailPorts| ([ports.ends[0].rank, ports.ends[1].rank], ports.names());
        let places = BTreeMap::from_iter(self.rails.iter().enumerate().map(|(place, (ports, _))| (name(ports), place)));
        for (ports, more) in &other.rails {
            let place = places.get(&name(ports)).copied().unwrap_or_else(|| {
                self.rails.push((ports.clone(), FlowMeasurement::default()));
                self.rails.len() - 1
            });
            let mut more = more.clone();
            for thread in more.ends.iter_mut().flatten().flat_map(|end| &mut end.threads) {
                thread.rail = place as u32;
            }
            self.rails[place].1.merge(&more);
        }
        self.background.merge(&other.background);
    }

    /// Adds a run that went on where this one had ended.
    pub fn append(&mut self, mut later: Self) {
        let delay = |sum: &FlowMeasurement, flow: &mut FlowMeasurement| {
            for measurement in flow.ends.iter_mut().flatten().flat_map(|end| end.measurements()) {
                measurement.delay(sum.end_ns());
            }
        };
        for (ports, flow) in &mut later.rails {
            if let Some((_, sum)) = self.rails.iter().find(|(known, _)| known.names() == ports.names()) {
                delay(sum, flow);
            }
        }
        delay(&self.background, &mut later.background);
        self.merge(&later);
    }
}

impl Planned {
    /// Takes its own out of a step's measurements.
    pub fn take(&self, flows: &mut [FlowMeasurement]) -> JobMeasurement {
        let mut measured = JobMeasurement::default();
        for (ports, flow) in self.pairing.rails.iter().zip(&self.flows) {
            let flow = match flow {
                Ok(place) => std::mem::take(&mut flows[*place]),
                Err(fault) => FlowMeasurement { ends: Vec::new(), fault: Some(fault.clone()) },
            };
            measured.rails.push((ports.clone(), flow));
        }
        for place in &self.background_flows {
            measured.background.merge(&flows[*place]);
        }
        measured
    }

    /// `cause` is why the session ended, if it did. The error says that the job has failed on all its ports.
    pub fn describe(
        &self,
        measured: &JobMeasurement,
        extent: Extent,
        cause: Option<&Error>,
    ) -> (Outcome, Option<Error>) {
        let case = &self.resolved.case;
        if case.params.is_collective() {
            return self.describe_collective(measured, extent, cause);
        }
        let faults = || measured.rails.iter().map(|(_, flow)| flow.fault.as_ref());
        let is_refused = faults().all(|fault| fault.is_some_and(|fault| fault.kind() == Kind::Unsupported));
        let (mut outcome, fault) = match faults().flatten().next() {
            Some(refusal) if is_refused => {
                // To skip it would let the idle run pass for the whole.
                let status = if self.background.is_some() { Status::Failed } else { Status::Skipped };
                (Outcome::ended_by(case, status, refusal), None)
            }
            _ if self.pairing.unpaired.is_some() => self.describe_rails(measured, extent, cause),
            _ => self.describe_flows(case, measured, &[0], extent, cause),
        };
        if !is_refused && let Some(background) = &self.background {
            outcome = self.add_background(outcome, background, measured, extent);
        }
        let rails = measured.rails.iter().map(|(ports, _)| ports.clone()).collect();
        Pairing { rails, ..Pairing::clone(&self.pairing) }.annotate(&self.resolved, &mut outcome);
        judge::find_lagging(&mut outcome);
        judge::find_kv_limit(&mut outcome);
        (outcome, fault)
    }

    fn ports<'a>(&self, measured: &'a JobMeasurement, rails: &[usize]) -> PortPairs<'a> {
        let pair = |rail: &usize| [0, 1].map(|side| &*measured.rails[*rail].0.endpoints[side]);
        let (pairs, shares_kernel) = (rails.iter().map(pair).collect(), self.pairing.shares_kernel);
        PortPairs { pairs, rails: rails.iter().map(|rail| *rail as u32).collect(), shares_kernel }
    }

    /// Of these rails together.
    fn describe_flows(
        &self,
        case: &Case,
        measured: &JobMeasurement,
        rails: &[usize],
        extent: Extent,
        cause: Option<&Error>,
    ) -> (Outcome, Option<Error>) {
        let (first_ports, first) = &measured.rails[rails[0]];
        let mut all = Cow::Borrowed(first);
        for rail in &rails[1..] {
            all.to_mut().merge(&measured.rails[*rail].1);
        }
        let receivers = self.hostnames.iter().zip(&first_ports.endpoints[1..]);
        let receivers: Vec<_> =
            receivers.map(|(hostname, endpoint)| (Some(hostname.clone()), endpoint.port.name())).collect();
        let known_fault = all.fault.as_ref().or(cause);
        let extent = if known_fault.is_some() { Extent::Part } else { extent };
        let mut outcome = Outcome::new(case);
        let described = describe(case, &all, &self.ports(measured, rails), &receivers, extent, &mut outcome);
        let Some(fault) = known_fault.cloned().or(described.err()) else { return (outcome, None) };
        // What was in flight when it failed is not wrong data.
        (outcome.verified, outcome.details.verified_messages) = (None, None);
        (outcome.cut_short(Status::Failed, &fault), Some(fault))
    }

    fn describe_rails(
        &self,
        measured: &JobMeasurement,
        extent: Extent,
        cause: Option<&Error>,
    ) -> (Outcome, Option<Error>) {
        let case = &self.resolved.case;
        let mut of_one_rail = case.clone();
        let count = of_one_rail.params.data_path.rails.take().unwrap_or(1);
        of_one_rail.params.load.rate_per_sec = case.params.load.rate_per_sec.map(|rate| rate / f64::from(count));
        let (mut rails, mut running, mut first_fault) = (Vec::new(), Vec::new(), None);
        for (place, (ports, flow)) in measured.rails.iter().enumerate() {
            let (mut outcome, fault) = self.describe_flows(&of_one_rail, measured, &[place], extent, cause);
            if fault.is_none() || cause.is_some() && flow.fault.is_none() {
                running.push(place);
            } else {
                outcome.warnings.clear();
                if outcome.flow.messages == Some(0) {
                    outcome.flow = Throughput::default();
                }
                first_fault = first_fault.or(fault);
            }
            rails.push(Rail::of(ports.names(), outcome));
        }
        let mut cause = cause.cloned();
        if let (Some(first), true) = (first_fault, running.is_empty()) {
            let names = join(measured.rails.iter().map(|(ports, _)| ports.endpoints[0].port.name()), ", ");
            cause = cause.or(Some(failed!("every rail has failed ({names}). Of the first: {first}")));
            running.extend(0..rails.len());
        }
        let (mut outcome, fault) = self.describe_flows(case, measured, &running, extent, cause.as_ref());
        outcome.rails = rails;
        rails::add_up(&mut outcome, &running);
        if let Some(unpaired) = &self.pairing.unpaired {
            let ran = |name: &String| measured.rails.iter().any(|(ports, _)| ports.endpoints[0].port.name() == *name);
            outcome.rails.extend(
                unpaired.absent.iter().filter(|absent| !absent.client.as_ref().is_some_and(ran)).map(Rail::from),
            );
            if !unpaired.left_out.is_empty() {
                outcome.warn(WarningKind::PortsLeftOut(unpaired.left_out.join(", ")));
            }
        }
        match cause.or(fault) {
            Some(cause) => (outcome.cut_short(Status::Failed, &cause), Some(cause)),
            None => {
                rails::name_failures_and_warnings(&mut outcome);
                (outcome, None)
            }
        }
    }

    fn add_background(
        &self,
        mut outcome: Outcome,
        background: &Resolved,
        measured: &JobMeasurement,
        extent: Extent,
    ) -> Outcome {
        let mut carried = Outcome::new(&background.case);
        let ports = self.ports(measured, &Vec::from_iter(0..measured.rails.len()));
        // It is stopped at any moment, so it has no end of its own to check.
        let _ = describe(&background.case, &measured.background, &ports, &[], Extent::Part, &mut carried);
        outcome.details.background = carried.flow.messages.map(|_| carried.flow);
        if extent == Extent::Whole
            && let Some(warning) = shortfall(&carried)
        {
            outcome.warn(warning);
        }
        match &measured.background.fault {
            Some(fault) if outcome.is_ok() => outcome.cut_short(Status::Failed, fault),
            _ => outcome,
        }
    }
}

/// Given where it sent nothing, or clearly less than chance explains.
fn shortfall(carried: &Outcome) -> Option<WarningKind> {
    let offered = carried.params.load.rate_per_sec?;
    let due = offered * carried.flow.elapsed_ns? as f64 / 1e9;
    let achieved = carried.flow.messages_per_sec?;
    let is_short = carried.flow.messages? as f64 <= (0.95 * due - 3.0 * due.sqrt()).max(0.0);
    is_short.then_some(WarningKind::BackgroundShort { offered, achieved })
}
