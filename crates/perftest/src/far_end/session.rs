//! Plain verbs against a stock perftest. The worker and the engine are the usual ones. What differs is how the ends
//! connect and keep in step, and that all sizes share one set of queue pairs.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};
use std::time::Duration;

use device::host::signals;
use link::transfer::{LastingRoom, TransferPlan};
use link::workload::harness;
use link::workload::harness::{End, FirstStep, Harness, Pass, Requirements, ScenarioSteps, Threading};
use link::{Connection, EndSummary};
use model::error::{Error, Kind, Reason, Result, failed, require};
use model::plan::Case;
use model::report::Outcome;

use super::connect::Connected;
use super::messages::{Keys, Version};
use super::negotiation::Agreement;
use super::passes::Measured;
use super::shared_run::PerftestRun;
use super::steps;
use super::wire::Wire;

/// What lasts from one size to the next.
pub struct PerftestSession {
    /// Dropped before the wire, as perftest's own queue pairs are.
    connected: Mutex<Option<Connected>>,
    wire: Arc<Mutex<Wire>>,
    pub run: PerftestRun,
    pub(super) agreement: Agreement,
    /// Where the server listens.
    pub(super) server: SocketAddr,
    /// Set once connected, at the end that sends.
    leaders_keys: OnceLock<Keys>,
}

impl Drop for PerftestSession {
    fn drop(&mut self) {
        if let (Some(keys), Err(_)) = (self.leaders_keys.get(), signals::check()) {
            let _ = steps::end_endless_run(self, *keys);
        }
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(|poisoned| poisoned.into_inner())
}

impl PerftestSession {
    pub fn new(wire: Arc<Mutex<Wire>>, run: PerftestRun, agreement: Agreement, server: SocketAddr) -> Self {
        Self { connected: Mutex::new(None), wire, run, agreement, server, leaders_keys: OnceLock::new() }
    }

    pub(super) fn wire(&self) -> MutexGuard<'_, Wire> {
        lock(&self.wire)
    }

    /// Whatever fails, flags that differ may be the cause.
    pub fn explain(wire: &mut Wire, run: &PerftestRun, error: Error) -> Error {
        if error.kind() != Kind::Failed {
            return error;
        }
        let mut error = error.without_check_advice();
        if error.reason() != Some(Reason::PeerLeft) && wire.is_closed_within(Duration::from_millis(100)) {
            error = error.context("perftest has ended; look at its output. This end then saw");
        }
        let unchecked = match wire.version {
            version if version < Version::FIRST_TO_NEGOTIATE => {
                format!("perftest {version} does not compare flags, so compare the program, -s, -a, -n, -D, -c, -q,")
            }
            _ => "perftest does not compare every flag, so compare".into(),
        };
        error.followed_by(format!("{unchecked} -b, -R, -z, -x and --reversed: this end runs as `{}`", run.command()))
    }
}

fn requirements(plan: &TransferPlan) -> Requirements {
    Requirements {
        demand: plan.demand(),
        threading: if plan.has_threads() { Threading::Caller } else { Threading::NoThreads },
        first_step: FirstStep::OwnExchange,
        // perftest's clock does not stop between passes, so they follow each other with nothing in between.
        warms_up: false,
    }
}

/// Connects for all the runs of a session, of which the end's case is the largest. Returns how to reach the peer.
pub fn connect_perftest(end: &End, session: &PerftestSession, runs: &[Case]) -> Result<Keys> {
    let room = LastingRoom {
        bytes_per_qp: session.agreement.cycle_bytes.max(end.case.params.traffic.size_bytes as usize),
        inline_bytes: runs.iter().map(|case| case.params.largest_inline()).max().unwrap_or(0),
    };
    let plan = TransferPlan::new(end.case, end.role, &end.port.endpoint().port).against_perftest(room);
    require!(!plan.uses_credits, "on iWARP, perftest paces its sends in a way of its own; run rdmabench at both ends");
    let connected = Harness::admit(end, &requirements(&plan)).and_then(|harness| {
        Connected::new(&harness, &plan, session, runs.len()).map_err(|error| harness.with_evidence(error))
    });
    let connected = connected.map_err(|error| PerftestSession::explain(&mut session.wire(), &session.run, error))?;
    let keys = connected.peer_keys[0];
    if plan.initiates {
        session.leaders_keys.get_or_init(|| connected.own_keys[0]);
    }
    *lock(&session.connected) = Some(connected);
    Ok(keys)
}

/// One size of a session.
pub(super) struct PerftestCase<'a> {
    pub(super) plan: TransferPlan<'a>,
    pub(super) session: &'a PerftestSession,
    pub(super) connected: &'a mut Connected,
}

pub fn run(end: &End, session: &PerftestSession) -> Result<Outcome> {
    let mut connected = lock(&session.connected).take().ok_or_else(|| failed!("the run with perftest is over"))?;
    let plan = TransferPlan::new(end.case, end.role, &end.port.endpoint().port).against_perftest(connected.room);
    let outcome =
        harness::run(end, requirements(&plan), |_| Ok(PerftestCase { plan, session, connected: &mut connected }));
    let ending = outcome.and_then(|outcome| {
        if !connected.is_finished {
            *lock(&session.connected) = Some(connected);
            return Ok(outcome);
        }
        steps::close(connected, session)
            .inspect_err(|_| _ = end.partial.replace(Some(outcome.clone())))
            .map(|()| outcome)
    });
    ending.map_err(|error| PerftestSession::explain(&mut session.wire(), &session.run, error))
}

impl ScenarioSteps for PerftestCase<'_> {
    type Measured = Measured;

    fn connect(&mut self, _: &Harness) -> Result<Connection> {
        self.connected.start_size(&self.plan)
    }

    fn run(&mut self, harness: &Harness, _: Pass) -> Result<Measured> {
        self.run_passes(harness)
    }

    fn finish(
        &mut self,
        harness: &Harness,
        measured: Measured,
        own: EndSummary,
        outcome: &mut Outcome,
    ) -> Result<Vec<EndSummary>> {
        let usages = Vec::from_iter(measured.usage);
        let cpu_ns = measured.usage.map_or(0, |usage| usage.cpu_ns);
        let own_row = self.describe_own(harness.end.role, measured, outcome)?;
        let peer_row = self.end_size(harness, own_row)?;
        self.describe_peer(harness, peer_row, outcome)?;
        // A passive end's counters have moved since its own part ended.
        let counters = if self.plan.has_threads() { own.counters } else { Some(harness.counter_changes()) };
        Ok(vec![EndSummary { usages, cpu_ns, counters, ..own }])
    }
}
