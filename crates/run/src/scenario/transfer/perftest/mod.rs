//! Plain verbs against a stock perftest. The worker and the engine are the usual ones. What differs is how the ends
//! connect and keep in step, and that all sizes share one set of queue pairs.

mod connect;
mod figures;
mod passes;
mod steps;

use std::any::Any;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};
use std::time::Duration;

use device::DataPath;
use device::host::signals;
use model::error::{Error, Kind, Reason, Result, failed, require};
use model::plan::Case;
use model::plan::perftest::PerftestRun;
use model::report::Outcome;

use self::connect::Connected;
use self::passes::Measured;
use super::plan::{LastingRoom, TransferPlan};
use crate::control::perftest::messages::{Keys, Version};
use crate::control::perftest::{Agreement, Wire};
use crate::scenario::harness::{
    self, CaseContext, Connection, EndSummary, FirstStep, Harness, Pass, Requirements, ScenarioSteps, Threading,
};

/// What lasts from one size to the next.
pub struct PerftestSession {
    /// A [`Connected`] of the data path in use. Dropped before the wire, as perftest's own queue pairs are.
    connected: Mutex<Option<Box<dyn Any + Send>>>,
    wire: Arc<Mutex<Wire>>,
    pub run: PerftestRun,
    agreement: Agreement,
    /// Where the server listens.
    server: SocketAddr,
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

    fn wire(&self) -> MutexGuard<'_, Wire> {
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
        memory: plan.host_memory(),
        threading: if plan.has_threads() { Threading::Caller } else { Threading::NoThreads },
        first_step: FirstStep::OwnExchange,
        // perftest's clock does not stop between passes, so they follow each other with nothing in between.
        warms_up: false,
    }
}

/// Connects for all the runs of a session, of which the context's case is the largest. Returns how to reach the peer.
pub fn connect_perftest<P: DataPath>(context: CaseContext<P>, runs: &[Case]) -> Result<Keys> {
    let session = context.end.perftest.as_ref().ok_or_else(|| failed!("the peer is not perftest"))?;
    let room = LastingRoom {
        bytes_per_qp: session.agreement.cycle_bytes.max(context.case.params.traffic.size_bytes as usize),
        inline_bytes: runs.iter().map(|case| case.params.largest_inline()).max().unwrap_or(0),
    };
    let plan = TransferPlan::new(context.case, context.end.role, &context.end.ports).against_perftest(room);
    require!(!plan.uses_credits, "on iWARP, perftest paces its sends in a way of its own; run rdmabench at both ends");
    let connected = harness::prepare(context, requirements(&plan), |harness| {
        Connected::new(harness, &plan, session, runs.len()).map_err(|error| harness.with_evidence(error, 0..1))
    });
    let connected = connected.map_err(|error| PerftestSession::explain(&mut session.wire(), &session.run, error))?;
    let keys = connected.peer_keys[0];
    if plan.initiates {
        session.leaders_keys.get_or_init(|| connected.own_keys[0]);
    }
    *lock(&session.connected) = Some(Box::new(connected));
    Ok(keys)
}

/// One size of a session.
struct PerftestCase<'a, P: DataPath> {
    plan: TransferPlan<'a>,
    session: &'a PerftestSession,
    connected: &'a mut Connected<P>,
}

pub fn run<P: DataPath>(context: CaseContext<P>, session: &PerftestSession) -> Result<Outcome> {
    let connected = lock(&session.connected).take().and_then(|any| any.downcast::<Connected<P>>().ok());
    let mut connected = connected.ok_or_else(|| failed!("the run with perftest is over"))?;
    let plan = TransferPlan::new(context.case, context.end.role, &context.end.ports).against_perftest(connected.room);
    let (end, needs) = (context.end, requirements(&plan));
    let outcome = harness::run(context, needs, |_| Ok(PerftestCase { plan, session, connected: &mut connected }));
    let ending = outcome.and_then(|outcome| {
        if !connected.is_finished {
            *lock(&session.connected) = Some(connected);
            return Ok(outcome);
        }
        steps::close(connected, session).inspect_err(|_| *lock(&end.partial) = Some(outcome.clone())).map(|()| outcome)
    });
    ending.map_err(|error| PerftestSession::explain(&mut session.wire(), &session.run, error))
}

impl<P: DataPath> ScenarioSteps<P> for PerftestCase<'_, P> {
    type Measured = Measured;

    fn connect(&mut self, _: &Harness<P>) -> Result<Connection> {
        self.connected.start_size(&self.plan).map(Connection::along)
    }

    fn run(&mut self, harness: &Harness<P>, _: Pass) -> Result<Measured> {
        self.run_passes(harness)
    }

    fn finish(
        &mut self,
        harness: &Harness<P>,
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
        let port_counters = if self.plan.has_threads() { own.port_counters } else { harness.counter_changes() };
        Ok(vec![EndSummary { usages, cpu_ns, port_counters, ..own }])
    }
}
