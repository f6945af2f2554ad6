//! All that scenarios share: the server's limits, cores, memory, connecting, the warm-up, counters,
//! cancellation, warnings and the result. A scenario adds only its own [`ScenarioSteps`].

mod connect;
mod partial;
mod rails;
mod resources;
mod summary;

use std::ops::Range;
use std::sync::atomic::AtomicU64;

pub use self::connect::{Connection, JOIN_DELAY};
use self::partial::PassRecord;
pub use self::summary::EndSummary;
use super::End;
use super::end::Placement;
use super::limits::Reservation;
use crate::control::Control;
use crate::control::messages::{Message, PartialResult, PollingCore, PollingCores, Ready};
use device::host::cpu::{Pinned, UsageMeter, pin};
use device::{DataPath, Device};
use engine::{Cancellation, Meter, MeterConfig};
use model::error::{Kind, Result};
use model::hardware::Counters;
use model::plan::{Case, Params, Scenario, Wait};
use model::report::Outcome;
use model::stats::StallCriteria;
use model::units::Length;

/// One case, and the end that is to run it.
pub struct CaseContext<'a, P: DataPath> {
    pub end: &'a End,
    /// One for each of the end's ports.
    pub devices: &'a [P::Device],
    pub case: &'a Case,
    /// An error here refuses the case, in step with the peer.
    pub admission: Result<()>,
}

/// What one end of a scenario needs before anything is allocated.
pub struct Requirements {
    /// The most bytes that each thread will allocate.
    pub memory: u64,
    pub threading: Threading,
    pub first_step: FirstStep,
    /// Whether [`ScenarioSteps::run`] is called for a warm-up too, where the case has one.
    pub warms_up: bool,
}

/// Which threads run the scenario, and how they wait.
#[derive(Clone, Copy, PartialEq)]
pub enum Threading {
    /// It starts a thread for each placement.
    Workers,
    /// The device does all the work.
    NoThreads,
    /// The calling thread is pinned, and waits as `--wait` says.
    Caller,
    /// The calling thread is pinned, and sleeps on its completion channel.
    SleepingCaller,
}

/// How the ends tell each other that they accept the case. The protocol fixes this for each scenario.
#[derive(Clone, Copy)]
pub enum FirstStep {
    PollingCores,
    PollingCore,
    Ready,
    /// The scenario's own first exchange says it.
    OwnExchange,
}

/// The warm-up, or the measured run.
#[derive(Clone, Copy)]
pub struct Pass {
    pub length: Length,
    pub is_measured: bool,
}

/// One end's part in a scenario, once its memory and queue pairs exist. Both ends take each step together.
pub trait ScenarioSteps<P: DataPath> {
    /// What a pass measures at this end.
    type Measured;

    fn connect(&mut self, harness: &Harness<P>) -> Result<Connection>;
    fn run(&mut self, harness: &Harness<P>, pass: Pass) -> Result<Self::Measured>;
    /// Exchanges summaries with the peer, puts the scenario's own figures into `outcome`, and returns the
    /// summaries, the client's first.
    fn finish(
        &mut self,
        harness: &Harness<P>,
        measured: Self::Measured,
        own: EndSummary,
        outcome: &mut Outcome,
    ) -> Result<Vec<EndSummary>>;

    /// For a run that was cut short. `part` has what the meters counted, as messages of the case's size.
    fn adjust_partial(&mut self, _harness: &Harness<P>, _part: &mut PartialResult) {}

    /// For the same run, once the parts are put together: what only the scenario knows.
    fn add_to_partial(&self, _outcome: &mut Outcome) {}
}

/// One end's surroundings for one case.
pub struct Harness<'a, P: DataPath> {
    pub end: &'a End,
    pub case: &'a Case,
    pub params: &'a Params,
    pub placements: Vec<Placement>,
    /// The cores that the peer polls on, where the first step says.
    pub peer_cores: Vec<usize>,
    /// With protection domains of their own.
    devices: Vec<P::Device>,
    threading: Threading,
    shared_core: Option<usize>,
    pass: PassRecord,
    /// How much of a mapped file the buffers have taken.
    mapped_bytes: AtomicU64,
    _pinned: Option<Pinned>,
    _reservation: Reservation,
}

/// Runs a case from its admission to its result.
pub fn run<'a, P: DataPath, S: ScenarioSteps<P>>(
    context: CaseContext<'a, P>,
    requirements: Requirements,
    set_up: impl FnOnce(&Harness<'a, P>) -> Result<S>,
) -> Result<Outcome> {
    let harness = Harness::admit(context, &requirements)?;
    let mut scenario = set_up(&harness)?;
    harness.measure(&mut scenario, requirements.warms_up).map_err(|error| match harness.end.peers.as_slice() {
        [only] if only.control.is_refused() => error,
        _ => harness.cut_short(&mut scenario, error),
    })
}

/// For queue pairs that outlast a case.
pub fn prepare<P: DataPath, T>(
    context: CaseContext<P>,
    requirements: Requirements,
    set_up: impl FnOnce(&Harness<P>) -> Result<T>,
) -> Result<T> {
    set_up(&Harness::admit(context, &requirements)?)
}

impl<'a, P: DataPath> Harness<'a, P> {
    fn admit(context: CaseContext<'a, P>, requirements: &Requirements) -> Result<Self> {
        let CaseContext { end, devices, case, admission } = context;
        let params = &case.params;
        let control = end.control();
        let threading = requirements.threading;
        let polls = matches!(threading, Threading::Workers | Threading::Caller);
        let admitted = admission.and_then(|()| end.place_threads(params, case.core_slots, polls)).and_then(|placed| {
            let threads = placed.0.len();
            Ok((placed, end.limits.admit(params, threads as u32, requirements.memory.saturating_mul(threads as u64))?))
        });
        let ((placements, contested_core), reservation) = admitted.map_err(|cause| match requirements.first_step {
            // Its servers are waiting for another message, so the session cannot go on.
            FirstStep::OwnExchange if end.is_client() || end.perftest.is_some() => cause.with_kind(Kind::Usage),
            _ => control.refuse(cause),
        })?;
        let cores = polling_cores(&placements, threading);
        let peer_cores = match requirements.first_step {
            FirstStep::PollingCores => end.exchange_with_each(Ok(PollingCores(cores.clone())))?.remove(0).0,
            FirstStep::PollingCore => vec![control.exchange(Ok(PollingCore(placements[0].core)))?.0],
            FirstStep::Ready => control.exchange(Ok(Ready)).map(|Ready| Vec::new())?,
            FirstStep::OwnExchange => Vec::new(),
        };
        let shared_core = end.shared_core(&cores, &peer_cores).or(contested_core.filter(|_| !cores.is_empty()));
        let runs_on_caller = matches!(threading, Threading::Caller | Threading::SleepingCaller);
        Ok(Self {
            end,
            case,
            params,
            devices: devices.iter().map(Device::with_new_pd).collect::<Result<_>>()?,
            shared_core: shared_core.filter(|_| params.run.wait == Wait::Poll),
            _pinned: runs_on_caller.then(|| pin(placements[0].core)).transpose()?,
            _reservation: reservation,
            placements,
            peer_cores,
            threading,
            mapped_bytes: AtomicU64::new(0),
            pass: PassRecord::new(devices.len()),
        })
    }

    fn measure<S: ScenarioSteps<P>>(&self, scenario: &mut S, warms_up: bool) -> Result<Outcome> {
        let connection = scenario.connect(self)?;
        if warms_up && self.params.has_length() && self.params.warmup() != Length::Count(0) {
            self.begin_pass(true);
            scenario.run(self, Pass { length: self.params.warmup(), is_measured: false })?;
        }
        self.begin_pass(false);
        self.end.gate.iter().for_each(|gate| gate());
        let usage = UsageMeter::start_blocking();
        let measured = scenario.run(self, Pass { length: self.params.length(), is_measured: true })?;
        let usage = usage.read();
        if !self.end.is_client() {
            // Before the client can go on, since its next case may want them.
            self.end.release_cores();
        }
        let own = self.own_summary(self.counter_changes(), usage);

        let mut outcome = Outcome::new(self.case);
        connection.describe(&mut outcome);
        let summaries = scenario.finish(self, measured, own, &mut outcome)?;
        self.describe_ends(&summaries, 0..self.devices.len(), &mut outcome);
        self.judge_rails(&mut outcome);
        Ok(outcome)
    }

    /// Adds what every scenario reports. `summaries` are of these ports.
    pub fn describe_ends(&self, summaries: &[EndSummary], ports: Range<usize>, outcome: &mut Outcome) {
        summary::describe(summaries, self.end, outcome);
        self.end.warn_of_ports(ports, outcome);
    }

    /// One set for each port.
    pub fn port_counters(&self) -> Vec<Counters> {
        self.devices.iter().map(Device::counters).collect()
    }

    pub fn control(&self) -> &'a Control {
        self.end.control()
    }

    /// For a loop that waits only on the control connection, and so has no meter to notice a cancellation.
    pub fn receive<M: Message>(&self) -> Result<M> {
        self.control().cancellation().check()?;
        self.control().receive()
    }

    fn wait(&self) -> Wait {
        if self.threading == Threading::SleepingCaller { Wait::Event } else { self.params.run.wait }
    }

    /// With a `pass`, for a meter that times that pass.
    pub fn meter_config(&self, port: usize, pass: Option<Pass>) -> MeterConfig<'_> {
        let traffic = &self.params.traffic;
        let in_flight = u64::from(traffic.depth) * u64::from(traffic.qps) * u64::from(traffic.threads);
        MeterConfig {
            cancellation: self.control().cancellation(),
            timeout: self.control().timeout(),
            wait: self.wait(),
            shares_core: self.shared_core.is_some(),
            port_activity: &self.end.port_states[port].activity,
            port_fault: &self.end.port_states[port].fault,
            bytes_per_completion: traffic.size_bytes.saturating_mul(in_flight),
            progress: pass.is_some_and(|pass| pass.is_measured).then_some(&self.end.progress),
            keeper: pass.map(|_| &self.pass.measurements[port]),
            stall_criteria: pass.and(self.stall_criteria()),
        }
    }

    /// `None` where a wait is not for the link: for a disk, the peer's own work, or a ping that was lost.
    fn stall_criteria(&self) -> Option<StallCriteria> {
        let Params { traffic, tuning, workload, .. } = self.params;
        let waits_for_link = match workload {
            None => traffic.transport.is_reliable() || !self.case.is_ping_pong(),
            Some(_) => self.case.scenario == Scenario::Quorum,
        };
        waits_for_link.then(|| StallCriteria {
            signal_every: if self.case.is_ping_pong() { 1 } else { traffic.signal_every.unwrap_or(1) },
            qps: traffic.qps,
            size_ratio: (traffic.size_bytes as f64 / self.params.mean_size()).max(1.0),
            pause_ns: tuning.gap_ns.filter(|_| traffic.depth == 1 && traffic.qps == 1).unwrap_or(0),
        })
    }

    /// A meter that has started. With a `pass`, it ends a timed one and moves the progress bar.
    pub fn start_meter(&self, pass: Option<Pass>) -> Meter<'_> {
        self.start_meter_with(self.control().cancellation(), pass)
    }

    /// For an end that goes on when one of its peers fails.
    pub fn start_meter_with<'m>(&'m self, cancellation: &'m Cancellation, pass: Option<Pass>) -> Meter<'m> {
        let mut meter = Meter::new(MeterConfig { cancellation, ..self.meter_config(0, pass) });
        meter.start(pass.map(|pass| pass.length));
        meter
    }
}

fn polling_cores(placements: &[Placement], threading: Threading) -> Vec<usize> {
    placements.iter().filter(|_| threading != Threading::NoThreads).map(|placement| placement.core).collect()
}
