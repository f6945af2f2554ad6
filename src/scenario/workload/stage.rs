//! What every workload needs around its own protocol: a core, memory, a connection, and a result.

use std::time::Instant;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::device::{Access, Counters, Device, Path, QueuesSpec, Region, Tallied, counter_change};
use crate::engine::{Alarm, Findings, Meter, Pipe, PipeSpec, Watch};
use crate::error::Result;
use crate::host::clock::thread_cpu_nanos;
use crate::host::cpu::{Pinned, pin};
use crate::host::memory::Pages;
use crate::plan::Role;
use crate::plan::{Case, Params, Wait};
use crate::report::{Doubt, Outcome, Phase};
use crate::scenario::connect::{connect, record_path};
use crate::scenario::{Peer, Session};
use crate::units::Length;

pub struct Stage<'a, D> {
    pub session: &'a Session,
    pub device: &'a D,
    pub case: &'a Case,
    pub params: &'a Params,
    wait: Wait,
    core: usize,
    crowded_core: Option<usize>,
    packets: Box<dyn Fn() -> Option<u64> + Sync + 'a>,
    _pinned: Pinned,
}

/// A connection as it took effect, and how long it took to make.
pub struct Joined {
    pub path: Path,
    pub phase: Phase,
}

/// The state of things when measuring began.
pub struct Opening {
    counters: Counters,
    cpu_ns: u64,
}

/// What one end saw. `T` is the workload's own part.
#[derive(Clone, Serialize, Deserialize)]
pub struct Account<T> {
    core: usize,
    counters: Counters,
    cpu_ns: u64,
    pub findings: Findings,
    pub own: T,
}

impl<'a, D: Device> Stage<'a, D> {
    /// `memory` is the most that this end will allocate.
    pub fn new(session: &'a Session, device: &'a D, case: &'a Case, memory: u64) -> Result<Self> {
        let params = &case.params;
        session.quota.admit(params, memory)?;
        let core = session.cores(params)?[0];
        let packets = Box::new(|| Tallied::PacketsReceived.total(&device.counters()));
        Ok(Self {
            session,
            device,
            case,
            params,
            wait: params.wait,
            core,
            crowded_core: None,
            packets,
            _pinned: pin(core)?,
        })
    }

    /// As [`Self::new`], for two ends that both poll. A refusal reaches both.
    pub fn for_two(session: &'a Session, device: &'a D, case: &'a Case, memory: u64) -> Result<Self> {
        let (stage, their_core) =
            session.control().trade(Self::new(session, device, case, memory), |stage| stage.core)?;
        let crowded_core =
            session.crowded_core(&[stage.core], &[their_core]).filter(|_| case.params.wait == Wait::Poll);
        Ok(Self { crowded_core, ..stage })
    }

    /// For an end whose device does the work, and which only hears of it now and then.
    pub fn asleep(self, is_passive: bool) -> Self {
        if is_passive { Self { wait: Wait::Event, ..self } } else { self }
    }

    pub fn access(&self, granted: Access) -> Access {
        Access { on_demand: self.params.odp, ..granted }
    }

    pub fn region(&self, len: usize, granted: Access) -> Result<Region> {
        self.device.region(len, self.params.pages(), self.access(granted))
    }

    pub fn queues_spec(&self, count: usize, send_depth: u32, receive_depth: u32, granted: Access) -> QueuesSpec {
        let events = self.wait == Wait::Event;
        let pkey_index = self.params.path.pkey_index;
        QueuesSpec { events, pkey_index, ..QueuesSpec::reliable(count, send_depth, receive_depth, granted) }
    }

    pub fn pipe(&self, spec: PipeSpec, granted: Access) -> Result<Pipe<D::Queues>> {
        let region = || self.device.region(spec.messages.bytes(1), Pages::Normal, Access::LOCAL);
        let regions = [region()?, region()?];
        let queues = self.queues_spec(1, spec.depth, spec.messages.slots as u32, granted);

        Pipe::new(self.device.create_queues(&queues)?, spec, regions, !self.session.is_client())
    }

    pub fn join(&self, peer: &Peer, queues: &mut D::Queues, lanes: std::ops::Range<usize>) -> Result<Joined> {
        peer.control.meet()?;
        let started = Instant::now();
        let path = connect(self.session, peer, self.params, queues, lanes)?;
        peer.control.meet()?;
        Ok(Joined { path, phase: Phase::lasting("connect", started.elapsed().as_nanos() as u64) })
    }

    /// A meter that has started, with a progress bar's `goal` if there is one.
    pub fn meter<'m>(&'m self, alarm: &'m Alarm, goal: Option<Length>) -> Meter<'m> {
        let mut meter = Meter::new(Watch {
            alarm,
            timeout: self.session.control().timeout(),
            wait: self.wait,
            crowded: self.crowded_core.is_some(),
            packets: &*self.packets,
            bytes_per_completion: self.params.size_bytes.saturating_mul(self.params.depth.into()),
            progress: Some(&self.session.progress),
        });
        meter.start(goal);
        meter
    }

    /// The warm-up, if there is one, and then the measured run.
    pub fn lengths(&self) -> impl Iterator<Item = Length> {
        Some(self.params.warmup())
            .filter(|warmup| *warmup != Length::Count(0))
            .into_iter()
            .chain([self.params.length()])
    }

    pub fn open(&self) -> Opening {
        Opening { counters: self.device.counters(), cpu_ns: thread_cpu_nanos() }
    }

    pub fn account<T>(&self, opening: &Opening, findings: Findings, own: T) -> Account<T> {
        let cpu_ns = thread_cpu_nanos() - opening.cpu_ns;
        Account {
            core: self.core,
            counters: counter_change(&opening.counters, &self.device.counters()),
            cpu_ns,
            findings,
            own,
        }
    }

    /// Trades accounts, after which the queues may go. Returns the client's part and the server's.
    pub fn settle<T: Clone + Serialize + DeserializeOwned>(
        &self,
        joined: &Joined,
        ours: Account<T>,
    ) -> Result<(Outcome, [T; 2])> {
        self.session.control().send(&ours)?;
        let accounts = self.session.in_order(ours, self.session.control().receive()?);
        Ok((self.outcome(joined, &accounts), accounts.map(|account| account.own)))
    }

    /// The client's account comes first. Of several servers, the first stands for all but in the verdict.
    pub fn outcome<T>(&self, joined: &Joined, accounts: &[Account<T>]) -> Outcome {
        let mut outcome = Outcome::new(self.case);
        record_path(&mut outcome, &joined.path);
        outcome.details.phases.push(joined.phase.clone());
        outcome.params.server_cpus = accounts.iter().skip(1).take(1).map(|account| account.core).collect();
        for (role, account) in [Role::Client, Role::Server].into_iter().zip(accounts) {
            outcome.counters.insert(role, account.counters.clone());
            outcome.details.cpu_ns.insert(role, account.cpu_ns);
        }
        if self.params.verify {
            let findings: Findings = accounts.iter().map(|account| account.findings.clone()).collect();
            outcome.details.verified_messages = Some(findings.checked);
            outcome.set_verdict(findings.fault);
        }
        let doubts = Doubt::about_counters(&outcome.counters, self.session.shares_port());
        doubts.into_iter().chain(self.crowded_core.map(Doubt::SharedCore)).for_each(|doubt| outcome.warn(doubt));
        outcome
    }
}

/// Whether a run of `length`, which `meter` counts, has more to do. It does at least one round.
pub fn goes_on(meter: &mut Meter, length: Length) -> bool {
    match length {
        Length::Count(count) => meter.messages() < count,
        Length::Time(_) => meter.messages() == 0 || !meter.take_expiry(),
    }
}
