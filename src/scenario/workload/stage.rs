//! What every workload needs around its own protocol: a core, memory, a connection, and a result.

use std::time::Instant;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::device::{AccessFlags, CounterKind, Counters, Device, MemoryRegion, QpPath, QpSpec, counter_change};
use crate::engine::{Cancellation, MessageQp, MessageQpSpec, Meter, MeterConfig, Verification};
use crate::error::Result;
use crate::host::clock::thread_cpu_nanos;
use crate::host::cpu::{Pinned, pin};
use crate::host::memory::Pages;
use crate::plan::Role;
use crate::plan::{Case, Params, Wait};
use crate::report::{Outcome, Phase, WarningKind};
use crate::scenario::connect::{connect, record_path};
use crate::scenario::{End, Peer};
use crate::units::Length;

pub struct Stage<'a, D> {
    pub end: &'a End,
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
    pub path: QpPath,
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
    #[serde(rename = "findings")]
    pub verification: Verification,
    pub own: T,
}

impl<'a, D: Device> Stage<'a, D> {
    /// `memory` is the most that this end will allocate.
    pub fn new(end: &'a End, device: &'a D, case: &'a Case, memory: u64) -> Result<Self> {
        let params = &case.params;
        end.limits.admit(params, memory)?;
        let core = end.cores(params)?[0];
        let packets = Box::new(|| CounterKind::PacketsReceived.total(&device.counters()));
        Ok(Self {
            end,
            device,
            case,
            params,
            wait: params.run.wait,
            core,
            crowded_core: None,
            packets,
            _pinned: pin(core)?,
        })
    }

    /// As [`Self::new`], for two ends that both poll. A refusal reaches both.
    pub fn for_two(end: &'a End, device: &'a D, case: &'a Case, memory: u64) -> Result<Self> {
        let (stage, their_core) =
            end.control().exchange_part(Self::new(end, device, case, memory), |stage| stage.core)?;
        let crowded_core =
            end.crowded_core(&[stage.core], &[their_core]).filter(|_| case.params.run.wait == Wait::Poll);
        Ok(Self { crowded_core, ..stage })
    }

    /// For an end whose device does the work, and which only hears of it now and then.
    pub fn asleep(self, is_passive: bool) -> Self {
        if is_passive { Self { wait: Wait::Event, ..self } } else { self }
    }

    pub fn access(&self, granted: AccessFlags) -> AccessFlags {
        AccessFlags { on_demand: self.params.memory.odp, ..granted }
    }

    pub fn region(&self, len: usize, granted: AccessFlags) -> Result<MemoryRegion> {
        self.device.region(len, self.params.pages(), self.access(granted))
    }

    pub fn queues_spec(&self, count: usize, send_depth: u32, recv_depth: u32, granted: AccessFlags) -> QpSpec {
        let events = self.wait == Wait::Event;
        let pkey_index = self.params.path.pkey_index;
        QpSpec { events, pkey_index, ..QpSpec::reliable(count, send_depth, recv_depth, granted) }
    }

    pub fn pipe(&self, spec: MessageQpSpec, granted: AccessFlags) -> Result<MessageQp<D::Queues>> {
        let region = || self.device.region(spec.messages.bytes(1), Pages::Normal, AccessFlags::LOCAL);
        let regions = [region()?, region()?];
        let queues = self.queues_spec(1, spec.depth, spec.messages.slots as u32, granted);

        MessageQp::new(self.device.create_queues(&queues)?, spec, regions, !self.end.is_client())
    }

    pub fn join(&self, peer: &Peer, queues: &mut D::Queues, qps: std::ops::Range<usize>) -> Result<Joined> {
        peer.control.barrier()?;
        let started = Instant::now();
        let path = connect(self.end, peer, self.params, queues, qps)?;
        peer.control.barrier()?;
        Ok(Joined { path, phase: Phase::lasting("connect", started.elapsed().as_nanos() as u64) })
    }

    /// A meter that has started, with a progress bar's `goal` if there is one.
    pub fn meter<'m>(&'m self, cancellation: &'m Cancellation, goal: Option<Length>) -> Meter<'m> {
        let mut meter = Meter::new(MeterConfig {
            cancellation,
            timeout: self.end.control().timeout(),
            wait: self.wait,
            crowded: self.crowded_core.is_some(),
            packets: &*self.packets,
            bytes_per_completion: self.params.traffic.size_bytes.saturating_mul(self.params.traffic.depth.into()),
            progress: Some(&self.end.progress),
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

    pub fn account<T>(&self, opening: &Opening, verification: Verification, own: T) -> Account<T> {
        let cpu_ns = thread_cpu_nanos() - opening.cpu_ns;
        Account {
            core: self.core,
            counters: counter_change(&opening.counters, &self.device.counters()),
            cpu_ns,
            verification,
            own,
        }
    }

    /// Trades accounts, after which the queues may go. Returns the client's part and the server's.
    pub fn settle<T: Clone + Serialize + DeserializeOwned>(
        &self,
        joined: &Joined,
        ours: Account<T>,
    ) -> Result<(Outcome, [T; 2])> {
        self.end.control().send(&ours)?;
        let accounts = self.end.in_order(ours, self.end.control().receive()?);
        Ok((self.outcome(joined, &accounts), accounts.map(|account| account.own)))
    }

    /// The client's account comes first. Of several servers, the first stands for all but in the verdict.
    pub fn outcome<T>(&self, joined: &Joined, accounts: &[Account<T>]) -> Outcome {
        let mut outcome = Outcome::new(self.case);
        record_path(&mut outcome, &joined.path);
        outcome.details.phases.push(joined.phase.clone());
        outcome.params.run.server_cpus = accounts.iter().skip(1).take(1).map(|account| account.core).collect();
        for (role, account) in [Role::Client, Role::Server].into_iter().zip(accounts) {
            outcome.counters.insert(role, account.counters.clone());
            outcome.details.cpu_ns.insert(role, account.cpu_ns);
        }
        if self.params.run.verify {
            let verification: Verification = accounts.iter().map(|account| account.verification.clone()).collect();
            outcome.details.verified_messages = Some(verification.checked);
            outcome.set_verdict(verification.fault);
        }
        let warnings = WarningKind::about_counters(&outcome.counters, self.end.shares_port());
        warnings
            .into_iter()
            .chain(self.crowded_core.map(WarningKind::SharedCore))
            .for_each(|warning| outcome.warn(warning));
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
