//! All that cases with a protocol of their own share: the server's limits, the core, connecting, the warm-up, counters,
//! cancellation, and what is kept of a run that is cut short. Such a case adds only its [`ScenarioSteps`].

use std::cell::{Cell, RefCell};
use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Instant;

use device::host::cpu::{Pinned, UsageMeter, pin};
use device::{AccessFlags, DataPath, QpSpec};
use engine::{Cancellation, MessageQp, MessageQpSpec, Meter, MeterConfig, Tally, Verification};
use model::error::{Error, Kind, Result};
use model::hardware::{Counters, counter_change};
use model::plan::workload::Workload;
use model::plan::{Case, Params, Role, Wait};
use model::report::{Outcome, Phase, WarningKind};
use model::stats::Measurement;
use model::units::Length;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::messages::{PollingCore, WorkloadSummary};
use crate::control::{Control, Message, Ready};
use crate::cores::CoreNeed;
use crate::figures::{PortPairs, describe_ends, describe_traffic};
use crate::limits::Reservation;
use crate::qp_link::QpLink;
use crate::{
    CasePort, Connection, CoreOrder, Demand, EndSummary, FarPort, OpenPort, Rank, path_between, with_evidence,
};

/// The most that a server's end of any workload keeps at once.
const HISTOGRAMS: u64 = 8;

/// The other end of one control connection.
#[derive(Clone, Copy)]
pub struct Peer<'a> {
    pub control: &'a Control,
    pub far: &'a FarPort,
}

/// This rank's end of one case.
pub struct End<'a> {
    pub rank: &'a Rank,
    pub role: Role,
    pub port: Arc<OpenPort>,
    /// At least one. Only a quorum's leader has several.
    pub peers: Vec<Peer<'a>>,
    pub case: &'a Case,
    cores: CoreOrder,
    /// What was measured of a case that was cut short.
    pub partial: RefCell<Option<Outcome>>,
}

impl<'a> End<'a> {
    pub fn new(
        rank: &'a Rank,
        role: Role,
        port: Arc<OpenPort>,
        peers: Vec<Peer<'a>>,
        case: &'a Case,
        cores: CoreOrder,
    ) -> Self {
        // This thread measures, so the connections' threads watch the port.
        for peer in &peers {
            let port = port.clone();
            peer.control.watch(move || port.watch());
        }
        Self { rank, role, port, peers, case, cores, partial: RefCell::default() }
    }

    pub fn peer(&self) -> &Peer<'a> {
        &self.peers[0]
    }

    pub fn control(&self) -> &'a Control {
        self.peer().control
    }

    pub fn is_client(&self) -> bool {
        self.role == Role::Client
    }

    /// The client's and the server's, given this end's and the peer's.
    pub fn client_first<T>(&self, ours: T, theirs: T) -> [T; 2] {
        if self.is_client() { [ours, theirs] } else { [theirs, ours] }
    }

    /// What so many bytes of buffers take, with queue pairs that are each this deep.
    pub fn demand(&self, buffer_bytes: u64, qps: usize, depth: u32) -> Demand {
        let params = &self.case.params;
        let posts = self.is_client() || params.workload.as_ref().is_some_and(Workload::server_posts);
        let inline_bytes = params.traffic.inline_bytes.unwrap_or(0);
        Demand::of_buffers(buffer_bytes, posts && self.port.endpoint().port.is_simulated())
            .and(Demand::of_queues(&QpSpec { inline_bytes, ..QpSpec::rc(qps, depth, depth, AccessFlags::LOCAL) }))
    }

    /// Ends the session, and returns the cause that all ends report.
    pub fn fail(&self, error: Error) -> Error {
        if let [only] = self.peers[..] {
            return only.control.fail(error);
        }
        for peer in &self.peers {
            peer.control.fail(error.clone());
        }
        error
    }

    fn ports(&self) -> PortPairs<'_> {
        let far = self.peer().far;
        PortPairs::one(self.client_first(self.port.endpoint(), &far.endpoint), far.shares_kernel)
    }
}

/// What one end of a scenario needs before anything is allocated.
pub struct Requirements {
    /// Its buffers and queues. The harness adds its thread.
    pub demand: Demand,
    pub threading: Threading,
    pub first_step: FirstStep,
    /// Whether [`ScenarioSteps::run`] is called for a warm-up too, where the case has one.
    pub warms_up: bool,
}

/// How the calling thread takes part.
#[derive(Clone, Copy, PartialEq)]
pub enum Threading {
    /// The device does all the work.
    NoThreads,
    /// It is pinned, and waits as `--wait` says.
    Caller,
    /// It is pinned, and sleeps on its completion channel.
    SleepingCaller,
}

/// How the ends tell each other that they accept the case. The protocol fixes this for each scenario.
pub enum FirstStep {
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

/// What one end had measured when its run was cut short.
#[derive(Serialize, Deserialize)]
pub struct PartialResult {
    counters: Counters,
    is_of_warmup: bool,
    /// Of the messages that this end started.
    pub sent: Measurement,
    pub phases: Vec<Phase>,
}

crate::messages!(PartialResult);

/// One end's part in a scenario, once its memory and queue pairs exist. Both ends take each step together.
pub trait ScenarioSteps {
    /// What a pass measures at this end.
    type Measured;

    fn connect(&mut self, harness: &Harness) -> Result<Connection>;

    fn run(&mut self, harness: &Harness, pass: Pass) -> Result<Self::Measured>;

    /// Exchanges summaries with the peer, puts the scenario's own figures into `outcome`, and returns the
    /// summaries, the client's first.
    fn finish(
        &mut self,
        harness: &Harness,
        measured: Self::Measured,
        own: EndSummary,
        outcome: &mut Outcome,
    ) -> Result<Vec<EndSummary>>;

    /// For a run that was cut short. `part` has what the meters counted, as messages of the case's size.
    fn adjust_partial(&mut self, _harness: &Harness, _part: &mut PartialResult) {}
}

/// One end's surroundings for one case.
pub struct Harness<'a> {
    pub end: &'a End<'a>,
    pub case: &'a Case,
    pub params: &'a Params,
    pub port: CasePort<'a>,
    pub core: usize,
    threading: Threading,
    shared_core: Option<usize>,
    /// Each meter that times the pass leaves its tally here.
    tallies: Mutex<Vec<Tally>>,
    counters_at_start: RefCell<Counters>,
    is_warming_up: Cell<bool>,
    messages_of_warmup: Cell<u64>,
    _pinned: Option<Pinned>,
    _reservation: Reservation,
    _near: Option<device::host::numa::NodePreference>,
}

/// Runs a case from its admission to its result.
pub fn run<'a, S: ScenarioSteps>(
    end: &'a End<'a>,
    requirements: Requirements,
    set_up: impl FnOnce(&Harness<'a>) -> Result<S>,
) -> Result<Outcome> {
    let harness = Harness::admit(end, &requirements)?;
    let mut scenario = set_up(&harness)?;
    let error = match harness.measure(&mut scenario, requirements.warms_up) {
        Ok(outcome) => return Ok(outcome),
        Err(refusal) if end.peers.len() == 1 && end.control().is_refused() => return Err(refusal),
        Err(error) => error,
    };
    let mut own = harness.own_part();
    scenario.adjust_partial(&harness, &mut own);
    Err(harness.cut_short(own, error))
}

impl<'a> Harness<'a> {
    pub fn admit(end: &'a End<'a>, requirements: &Requirements) -> Result<Self> {
        let (case, control, threading) = (end.case, end.control(), requirements.threading);
        let params = &case.params;
        let need = CoreNeed { numa_node: end.port.endpoint().port.numa_node, polls: threading == Threading::Caller };
        let demand = Demand::of_step(params.known_time()).and(Demand::of_thread(HISTOGRAMS)).and(requirements.demand);
        let admit = || -> Result<_> {
            let port = CasePort::new(end.rank, case, end.port.clone(), &end.peer().far.endpoint)?;
            Ok((port, end.rank.place(&[need], &end.cores)?[0], end.rank.config.limits.admit(demand)?))
        };
        let (port, placement, reservation) = admit().map_err(|cause| match requirements.first_step {
            // Its servers are waiting for another message, so the session cannot go on.
            FirstStep::OwnExchange if end.is_client() || !control.takes_messages() => cause.with_kind(Kind::Usage),
            _ => control.refuse(cause),
        })?;
        let core = placement.core;
        let mut is_shared = placement.is_contested;
        match requirements.first_step {
            FirstStep::PollingCore => {
                is_shared |= control.exchange(Ok(PollingCore(core)))?.0 == core && end.peer().far.shares_kernel
            }
            FirstStep::Ready => control.exchange(Ok(Ready)).map(drop)?,
            FirstStep::OwnExchange => {}
        }
        let has_events = match threading {
            Threading::NoThreads => false,
            Threading::Caller => params.run.wait == Wait::Event,
            Threading::SleepingCaller => true,
        };
        Ok(Self {
            end,
            case,
            params,
            _near: port.prefer_own_node(core),
            port: CasePort { has_events, ..port },
            core,
            threading,
            shared_core: (is_shared && params.run.wait == Wait::Poll).then_some(core),
            tallies: Mutex::default(),
            counters_at_start: RefCell::default(),
            is_warming_up: Cell::new(false),
            messages_of_warmup: Cell::new(0),
            _pinned: (threading != Threading::NoThreads).then(|| pin(core)).transpose()?,
            _reservation: reservation,
        })
    }

    fn measure<S: ScenarioSteps>(&self, scenario: &mut S, warms_up: bool) -> Result<Outcome> {
        let connection = scenario.connect(self)?;
        if warms_up && self.params.has_length() && self.params.warmup() != Length::Count(0) {
            self.begin_pass(true);
            scenario.run(self, Pass { length: self.params.warmup(), is_measured: false })?;
        }
        self.begin_pass(false);
        let usage = UsageMeter::start_blocking();
        let measured = scenario.run(self, Pass { length: self.params.length(), is_measured: true })?;
        let usage = usage.read();
        if !self.end.is_client() {
            // Before the client can go on, since its next case may want them.
            self.end.rank.release_cores(&[]);
        }
        let own = EndSummary {
            role: self.end.role,
            cores: Vec::from_iter((self.threading != Threading::NoThreads).then_some(self.core)),
            counters: Some(self.counter_changes()),
            cpu_ns: usage.cpu_ns,
            usages: Vec::from_iter((self.threading == Threading::Caller).then_some(usage)),
            shared_core: self.shared_core,
            far_core: (self.threading == Threading::Caller && self.port.is_far_from(self.core)).then_some(self.core),
            verification: Verification::default(),
        };
        let mut outcome = Outcome::new(self.case);
        connection.describe(&mut outcome);
        let summaries = scenario.finish(self, measured, own, &mut outcome)?;
        describe_ends(&summaries, &self.end.ports(), &mut outcome);
        Ok(outcome)
    }

    fn begin_pass(&self, is_warmup: bool) {
        self.messages_of_warmup.set(self.measured().counts.messages);
        self.tallies.lock().unwrap_or_else(PoisonError::into_inner).clear();
        self.is_warming_up.set(is_warmup);
        self.counters_at_start.replace(self.end.port.counters());
    }

    /// What this pass's meters have left.
    fn measured(&self) -> Measurement {
        let tallies = self.tallies.lock().unwrap_or_else(PoisonError::into_inner);
        let origin = tallies.iter().map(|tally| tally.start).min().unwrap_or(0);
        let (definition, size_bytes) = (self.case.latency_definition(), self.params.traffic.size_bytes);
        Vec::from_iter(tallies.iter().map(|tally| tally.measurement(origin, definition, size_bytes))).iter().collect()
    }

    /// Since the pass began.
    pub fn counter_changes(&self) -> Counters {
        counter_change(&self.counters_at_start.borrow(), &self.end.port.counters())
    }

    pub fn with_evidence(&self, error: Error) -> Error {
        let completed = self.messages_of_warmup.get() + self.measured().counts.messages;
        with_evidence(error, self.port.endpoint(), &self.counter_changes(), completed)
    }

    fn own_part(&self) -> PartialResult {
        PartialResult {
            counters: self.counter_changes(),
            is_of_warmup: self.is_warming_up.get(),
            sent: self.measured(),
            phases: Vec::new(),
        }
    }

    /// Ends the session, and leaves what was measured with the end. Returns the cause that all ends report.
    /// The peer must have that before the queue pairs go, or it would blame their loss.
    fn cut_short(&self, own: PartialResult, error: Error) -> Error {
        let control = self.control();
        let cause = self.end.fail(self.with_evidence(error));
        control.send_last(&own);
        let parts = self.end.client_first(Some(own), control.receive_last(control.last_deadline()));
        let mut outcome = Outcome::new(self.case);
        for (role, part) in Role::BOTH.into_iter().zip(&parts) {
            outcome.counters.extend(part.as_ref().map(|part| (role, part.counters.clone())));
        }
        for warning in WarningKind::about_counters(&outcome.counters, self.end.ports().are_shared()) {
            outcome.warn(warning);
        }
        let mut timed: Vec<_> = parts.iter().flatten().filter(|part| part.sent.elapsed_ns > 0).collect();
        // One end may have begun its measured pass just before the other was stopped.
        let is_of_warmup = timed.iter().all(|part| part.is_of_warmup);
        timed.retain(|part| part.is_of_warmup == is_of_warmup);
        if !timed.is_empty() {
            let all: Measurement = timed.iter().map(|part| &part.sent).collect();
            describe_traffic(&all, &mut outcome);
            // A scenario that keeps no intervals leaves them all empty.
            if all.intervals.is_empty() && all.counts.messages > 0 {
                outcome.intervals.clear();
            }
            outcome.details.phases = timed.iter().flat_map(|part| part.phases.clone()).collect();
            outcome.details.ended_in_warmup = is_of_warmup;
        }
        self.end.partial.replace(Some(outcome));
        cause
    }

    pub fn control(&self) -> &'a Control {
        self.end.control()
    }

    /// For a loop that waits only on the control connection, and so has no meter to notice a cancellation.
    pub fn receive<M: Message>(&self) -> Result<M> {
        self.control().cancellation().check()?;
        self.control().receive()
    }

    pub fn link(&self, peer: &Peer<'a>, qps: Range<usize>) -> QpLink<'_> {
        let (control, local) = (peer.control, self.port.endpoint());
        QpLink {
            role: self.end.role,
            local,
            local_ip: control.local_ip,
            path: path_between(local, &peer.far.endpoint, self.params),
            own: &self.end.rank.config.own,
            uses_cm: *self.params.path.rdma_cm,
            first_label: self.params.path.spread_labels.then_some(1),
            sound_labels: &[],
            qps,
            cancellation: control.cancellation(),
            timeout: control.timeout(),
        }
    }

    /// Both ends call this together. It is timed between two barriers.
    pub fn connect_timed(
        &self,
        peer: &Peer<'a>,
        data_path: &mut impl DataPath,
        qps: Range<usize>,
    ) -> Result<Connection> {
        let (control, link) = (peer.control, self.link(peer, qps));
        control.barrier()?;
        let started = Instant::now();
        let theirs = control.exchange(link.offer(data_path.connector()))?;
        let mut connection = link.connect(data_path.connector(), &theirs)?;
        control.barrier()?;
        connection.elapsed_ns = Some(started.elapsed().as_nanos() as u64);
        Ok(connection)
    }

    /// The inline room that a queue pair needs, if the largest message that it sends has this size.
    pub fn inline_room(&self, largest: usize) -> u32 {
        largest.min(self.params.traffic.inline_bytes.unwrap_or(0) as usize) as u32
    }

    /// A queue pair for a workload's protocol.
    pub fn message_qp<P: DataPath>(&self, spec: MessageQpSpec, granted: AccessFlags) -> Result<MessageQp<P>> {
        let region = || self.port.new_control_region(spec.messages.bytes(1), AccessFlags::LOCAL);
        let regions = [region()?, region()?];
        let qp = QpSpec {
            inline_bytes: spec.inline_bytes,
            ..QpSpec::rc(1, spec.depth, spec.messages.slots as u32, granted)
        };
        MessageQp::new(self.port.create_qps(qp)?, spec, regions, !self.end.is_client())
    }

    /// A workload's last step. Returns the summaries and the workload's own details, the client's first.
    pub fn exchange_summaries<Details: Serialize + DeserializeOwned>(
        &self,
        own: EndSummary,
        details: Details,
    ) -> Result<(Vec<EndSummary>, [Details; 2])> {
        let ours = WorkloadSummary(own, details);
        self.control().send(&ours)?;
        let WorkloadSummary(theirs, their_details) = self.control().receive()?;
        let theirs = EndSummary { role: self.end.role.other(), ..theirs };
        Ok((self.end.client_first(ours.0, theirs).into(), self.end.client_first(ours.1, their_details)))
    }

    /// With a `pass`, for a meter that times that pass.
    pub fn meter_config(&self, pass: Option<Pass>) -> MeterConfig<'_> {
        MeterConfig {
            cancellation: self.control().cancellation(),
            timeout: self.control().timeout(),
            wait: if self.threading == Threading::SleepingCaller { Wait::Event } else { self.params.run.wait },
            shares_core: self.shared_core.is_some(),
            port_activity: &self.end.port.activity,
            faults: std::slice::from_ref(&self.end.port.fault),
            requests: None,
            takes_turns: false,
            bytes_per_completion: self.port.bytes_per_completion(),
            progress: pass.is_some_and(|pass| pass.is_measured).then_some(&self.end.rank.progress),
            keeper: pass.map(|_| &self.tallies),
            stall_criteria: pass.and(self.port.stall_criteria()),
        }
    }

    /// A meter that has started. With a `pass`, it ends a timed one and moves the progress bar.
    pub fn start_meter(&self, pass: Option<Pass>) -> Meter<'_> {
        self.start_meter_with(self.control().cancellation(), pass)
    }

    /// For an end that goes on when one of its peers fails.
    pub fn start_meter_with<'m>(&'m self, cancellation: &'m Cancellation, pass: Option<Pass>) -> Meter<'m> {
        let mut meter = Meter::new(MeterConfig { cancellation, ..self.meter_config(pass) });
        meter.start(pass.map(|pass| pass.length));
        meter
    }
}
