//! A rank that is not the leader: it says what it has, and then does what it is asked until the leader says goodbye.

use std::time::{Duration, Instant};

use device::host::facts;
use model::error::{Error, Result, failed};
use model::hardware::{Endpoint, Probing, UnusablePort};
use model::plan::acceptance::PathTrial;
use model::plan::{Case, Role, ServerGpu};
use model::report::{Audit, Host, Outcome};
use model::units::format_duration;
use model::words::Words;
use serde::{Deserialize, Serialize};

use crate::workload::Protocol;
use crate::{Group, Order, Rank, paths, probe, transfer, workload};

/// Far more rounds than a client needs to choose its ports.
const MOST_PROBES: usize = 256;

/// A member's first message.
#[derive(Clone, Serialize, Deserialize)]
pub struct Introduction {
    pub hostname: String,
    pub boot_id: String,
    pub offered: Vec<Endpoint>,
    /// Those that it was told to use.
    pub listed_cpus: Vec<usize>,
    /// Those that it may use.
    pub cpus: Vec<usize>,
    pub server_gpu: Option<ServerGpu>,
}

#[derive(Serialize, Deserialize)]
pub enum Request {
    /// It is answered with [`UnusablePorts`].
    ListUnusable,
    Probe(Order, Probing),
    /// With how long an end waits for a far end that is silent.
    TryPaths(Order, PathTrial, Duration),
    /// It is answered with [`Opened`].
    Open(Vec<usize>),
    /// The ports are chosen, and these are the hosts of the session.
    Meet(Vec<Host>),
    Run(Order),
    /// An acceptance begins.
    BeginAudit,
    /// It is answered with [`Audited`].
    Audit,
    /// What came of a step, for a server's own log.
    Tell(Box<Told>),
    Bye,
}

/// A result, with the terms of its error and warnings, which its own JSON leaves out.
#[derive(Serialize, Deserialize)]
pub struct Told(Outcome, Vec<WithTerms>);

#[derive(Serialize, Deserialize)]
struct WithTerms(#[serde(with = "model::words::with_terms")] Words);

fn words_of(outcome: &mut Outcome) -> impl Iterator<Item = &mut Words> {
    outcome.error.iter_mut().chain(outcome.warnings.iter_mut().map(|warning| &mut warning.message))
}

impl Told {
    pub fn new(mut outcome: Outcome) -> Self {
        let words = words_of(&mut outcome).map(|words| WithTerms(std::mem::take(words))).collect();
        Self(outcome, words)
    }

    fn into_outcome(self) -> Outcome {
        let Self(mut outcome, told) = self;
        for (words, WithTerms(told)) in words_of(&mut outcome).zip(told) {
            *words = told;
        }
        outcome
    }
}

#[derive(Serialize, Deserialize)]
pub struct UnusablePorts(pub Vec<UnusablePort>);

/// The ports with their limits, or why they cannot be opened.
#[derive(Serialize, Deserialize)]
pub struct Opened(pub Result<(Vec<Endpoint>, Host)>);

#[derive(Serialize, Deserialize)]
pub struct Audited(pub Audit);

crate::messages!(Introduction, Request, UnusablePorts, Opened, Audited);

/// What a member passes on to whoever runs it.
pub enum Seen<'a> {
    Hosts(&'a [Host]),
    Outcome(&'a Outcome),
}

impl Rank {
    pub fn introduction(&self) -> Introduction {
        let mut cpus = self.cores_near(None).map_or(Vec::new(), |cores| cores.assign(cores.count(), &[]));
        cpus.sort_unstable();
        Introduction {
            hostname: facts::hostname(),
            boot_id: facts::boot_id(),
            offered: self.offered.clone(),
            listed_cpus: self.config.listed_cpus.clone().unwrap_or_default(),
            cpus,
            server_gpu: self.config.server_gpu,
        }
    }

    /// A server applies the client's rules again, so that nothing past here meets a value that they refuse.
    fn resolve_again(&self, order: &mut Order) -> Result<()> {
        let mut cases = order.cases.clone();
        cases.iter().try_for_each(Case::check)?;
        for (flow, role, own_end) in order.own_flows() {
            let case = cases.get_mut(flow.case).ok_or_else(|| failed!("the order of a step lacks one of its cases"))?;
            let far = &order.far_port(flow.far_ends(role)[0])?.endpoint;
            // A port that cannot be opened fails its flows when they are set up.
            let Ok(own) = self.port(own_end.port) else { continue };
            if own.endpoint().port.link_layer != far.port.link_layer {
                return Err(failed!("the peer opened other devices than were agreed"));
            }
            let mut ports = [(role, &own.endpoint().port), (role.other(), &far.port)];
            ports.sort_by_key(|(role, _)| *role);
            if let (Some(gpu), false) = (self.config.server_gpu, flow.is_background) {
                case.take_server_gpu(gpu)?;
            }
            *case = case.resolve(&ports)?.case;
        }
        order.cases = cases;
        Ok(())
    }

    /// Ends the session once a case, or an interval of a soak, has run for the server's limit.
    pub(crate) fn start_time_limit(&self, group: &Group, order: &Order) {
        let longest = self.config.limits.time;
        let overdue = failed!(
            "the case has run for the server's limit of {}; restart it with a higher --max-time",
            format_duration(longest)
        );
        // A run of a known length was held to the limit beforehand, and needs time to set up and drain.
        let known = order.cases.iter().map(|case| case.params.known_time()).max().unwrap_or_default();
        let deadline = Instant::now().checked_add(longest.saturating_add(known.min(self.timeout)));
        if let (Some(control), false) = (group.control(0), group.is_leader()) {
            control.set_deadline(deadline.map(|at| (at, overdue.about("--max-time"))));
        }
    }
}

/// Returns when the leader says goodbye. An error is the cause that all ranks report.
pub fn follow(rank: &Rank, group: &Group, protocol: Protocol, on_seen: &mut dyn FnMut(Seen)) -> Result<()> {
    let fail = |error: Error| group.fail(error);
    group.send(0, &rank.introduction()).map_err(fail)?;
    let mut probes = 0;
    let mut admit_probe = |order: &Order| {
        probes += 1;
        if !group.is_mesh && (probes > MOST_PROBES || order.flows.len() > rank.offered.len()) {
            return Err(failed!("the client tried ports {probes} times, and chose none"));
        }
        order.check()
    };
    loop {
        let Some(request) = group.receive(0).map_err(fail)? else { return Ok(()) };
        match request {
            Request::ListUnusable => {
                let ports = rank.config.selection.unusable(&rank.offered).map_err(fail)?;
                group.send(0, &UnusablePorts(ports)).map_err(fail)?;
            }
            Request::Probe(order, how) => {
                admit_probe(&order).and_then(|()| probe::run(rank, group, &order, how)).map_err(fail)?;
            }
            Request::TryPaths(order, trial, patience) => {
                admit_probe(&order).and_then(|()| paths::run(rank, group, &order, &trial, patience)).map_err(fail)?;
            }
            Request::Open(ports) => group.send(0, &Opened(rank.describe(Role::Server, &ports))).map_err(fail)?,
            Request::Meet(hosts) => on_seen(Seen::Hosts(&hosts)),
            Request::Run(order) => run(rank, group, order, protocol)?,
            Request::BeginAudit => rank.begin_audit(),
            Request::Audit => group.send(0, &Audited(rank.audit())).map_err(fail)?,
            Request::Tell(told) => on_seen(Seen::Outcome(&told.into_outcome())),
            Request::Bye => return Ok(()),
        }
    }
}

fn run(rank: &Rank, group: &Group, mut order: Order, protocol: Protocol) -> Result<()> {
    order.check().and_then(|()| rank.resolve_again(&mut order)).map_err(|error| group.fail(error))?;
    let order = &order;
    rank.start_time_limit(group, order);
    let cause = match order.cases.iter().any(|case| case.params.workload.is_some()) {
        true => workload::run(rank, group, order, protocol).cause,
        false => transfer::run(rank, group, order, &mut |_, _| true).cause,
    };
    group.controls().for_each(|control| control.set_deadline(None));
    rank.release_cores(&[]);
    cause.map_or(Ok(()), Err)
}
