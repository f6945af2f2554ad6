//! A rank's ends of one step's flows, what each has measured, and what becomes of one that fails.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use device::host::facts::hostname;
use engine::collective::Rounds;
use engine::{Cancellation, Fault, Verification};
use model::error::{Error, Kind, Reason, Result};
use model::hardware::{Counters, counter_change};
use model::plan::Role;
use model::report::mesh::Member;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::stuck::Standings;
use super::{PortGpu, TransferPlan};
use crate::case_port::with_evidence;
use crate::group::Patience;
use crate::qp_link::{QpLink, path_between};
use crate::team::{Letters, Team};
use crate::{CasePort, Connection, EndMeasurement, FarPort, Flow, FlowEnd, OpenPort, Order, Rank, ThreadMeasurement};

/// Long, since each wake-up may take a core from a measuring thread.
const LONGEST_POLL: Duration = Duration::from_millis(100);

pub struct LocalEnd<'a> {
    pub flow: &'a Flow,
    pub role: Role,
    pub plan: TransferPlan<'a>,
    pub port: CasePort<'a>,
    /// Its port's place among those that the rank offers.
    pub port_index: usize,
    pub far: &'a FarPort,
    pub cancellation: &'a Cancellation,
    /// The flow's, the port's and the step's. Its threads stop at any of them.
    pub faults: [Arc<Fault>; 3],
    pub gpu: Option<PortGpu>,
    pub shared_core: Option<usize>,
    pub far_core: Option<usize>,
    pub connection: Option<Connection>,
    pub may_reorder_writes: bool,
    pub standings: Standings,
    pub kept: RefCell<Kept>,
}

#[derive(Default)]
pub struct Kept {
    pub contiguous_gbits: Option<f64>,
    /// Since the leader was last told.
    pub threads: Vec<ThreadMeasurement>,
    /// Each thread's, of all passes.
    pub verifications: Vec<Verification>,
    told_checks: u64,
    /// In all passes.
    completed: u64,
    /// The other ranks know of its fault, or will at the next exchange.
    is_fault_told: bool,
}

impl<'a> LocalEnd<'a> {
    pub fn link(&self) -> QpLink<'_> {
        let (rank, local) = (self.port.rank, self.port.endpoint());
        QpLink {
            role: self.role,
            local,
            local_ip: rank.local_ip,
            path: path_between(local, &self.far.endpoint, self.plan.params),
            own: &rank.config.own,
            uses_cm: *self.plan.params.path.rdma_cm,
            first_label: self.plan.first_label(0),
            sound_labels: self.flow.sound_labels_of(self.role),
            qps: 0..self.plan.qps,
            cancellation: self.cancellation,
            timeout: rank.timeout,
        }
    }

    fn fault(&self) -> Option<&Error> {
        self.faults[..2].iter().find_map(|fault| fault.get())
    }

    pub fn has_failed(&self) -> bool {
        self.fault().is_some()
    }

    pub fn has_new_fault(&self) -> bool {
        self.has_failed() && !self.kept.borrow().is_fault_told
    }

    pub fn add(&self, thread: usize, measured: &ThreadMeasurement, verification: Verification) {
        let mut kept = self.kept.borrow_mut();
        kept.completed += measured.sent.as_ref().map_or(0, |sent| sent.counts.messages);
        kept.threads[thread].merge(measured);
        kept.verifications[thread] = verification;
    }

    /// What has been measured since the last call.
    pub fn take_threads(&self) -> Vec<ThreadMeasurement> {
        let mut taken = Vec::new();
        for thread in &mut self.kept.borrow_mut().threads {
            let ThreadMeasurement { rail, thread: number, core, footprint, .. } = *thread;
            let blank = ThreadMeasurement { rail, thread: number, core, footprint, ..ThreadMeasurement::default() };
            taken.push(std::mem::replace(thread, blank));
        }
        taken
    }

    pub fn measurement(&self, threads: Vec<ThreadMeasurement>, counters: Counters) -> EndMeasurement {
        let mut kept = self.kept.borrow_mut();
        let mut verification: Verification = kept.verifications.iter().cloned().collect();
        verification.checked -= std::mem::replace(&mut kept.told_checks, verification.checked);
        EndMeasurement {
            threads,
            counters,
            verification,
            shared_core: self.shared_core,
            far_core: self.far_core,
            gpus: self.gpu.iter().map(|gpu| gpu.facts.clone()).collect(),
            connection: self.connection,
            may_reorder_writes: self.may_reorder_writes,
            is_of_warmup: false,
            contiguous_gbits: Vec::from_iter(kept.contiguous_gbits.map(|gbits| (self.flow.rail, gbits))),
        }
    }
}

pub struct Step<'a> {
    pub rank: &'a Rank,
    pub order: &'a Order,
    pub team: Team<'a>,
    pub ends: Vec<LocalEnd<'a>>,
    /// Set when the session ends, so that every thread stops.
    pub stop: Arc<Fault>,
    /// Each port's, as they were last read.
    counters: RefCell<BTreeMap<usize, Counters>>,
    watched_at: Cell<Instant>,
    pub is_warming_up: Cell<bool>,
    /// In a collective.
    pub rounds: Option<Arc<Rounds>>,
}

impl<'a> Step<'a> {
    pub fn new(rank: &'a Rank, order: &'a Order, team: Team<'a>) -> Self {
        let (stop, counters, is_warming_up) = Default::default();
        Self {
            rank,
            order,
            team,
            ends: Vec::new(),
            stop,
            counters,
            watched_at: Cell::new(Instant::now()),
            is_warming_up,
            rounds: None,
        }
    }

    fn ports(&self) -> BTreeMap<usize, &OpenPort> {
        self.ends.iter().map(|end| (end.port_index, &*end.port.open)).collect()
    }

    /// How each port's counters have changed since the last call.
    pub fn read_counters(&self) -> BTreeMap<usize, Counters> {
        let mut changes = BTreeMap::new();
        for (index, port) in self.ports() {
            let now = port.counters();
            if let Some(before) = self.counters.borrow_mut().insert(index, now.clone()) {
                changes.insert(index, counter_change(&before, &now));
            }
        }
        changes
    }

    pub fn poll_interval(&self) -> Duration {
        LONGEST_POLL.min(self.rank.timeout / 8)
    }

    /// For an error of setting up. A refusal ends no session, since the next case may run.
    pub fn refuse_or_fail(&self, flow: &Flow, role: Role, error: Error) -> Result<()> {
        let is_confined = match error.kind() {
            Kind::Interrupted => false,
            _ if error.reason() == Some(Reason::ServerInUse) => self.team.group.is_mesh,
            Kind::Unsupported => true,
            Kind::Usage => self.team.group.is_mesh,
            // A collective has not begun yet, so its ranks can still agree to leave it.
            Kind::Failed | Kind::Unmet => self.order.confines_faults || self.order.is_collective(),
        };
        let error = self.named(flow, role, error);
        if !is_confined {
            return Err(error);
        }
        self.team.report(flow.id, error);
        Ok(())
    }

    /// The same for an end that exists, whose threads then never start.
    pub fn fail_setting_up(&self, end: &LocalEnd, error: Error) -> Result<()> {
        self.team.group.check()?;
        let error = self.explain(end, error);
        let _ = end.faults[0].set(error.clone());
        end.kept.borrow_mut().is_fault_told = true;
        self.refuse_or_fail(end.flow, end.role, error)
    }

    /// A port that has gone down explains whatever failed on it.
    fn explain(&self, end: &LocalEnd, error: Error) -> Error {
        let port = &end.port.open;
        if let (Err(fault), Kind::Failed) = (port.check_health(), error.kind()) {
            return fault;
        }
        let before = self.counters.borrow().get(&end.port_index).cloned();
        let changes = before.map(|before| counter_change(&before, &port.counters())).unwrap_or_default();
        with_evidence(error, port.endpoint(), &changes, end.kept.borrow().completed)
    }

    /// Every wait of the main thread calls this. It watches the ports, and deals with the threads' errors.
    pub fn check(&self) -> Result<()> {
        self.team.group.check()?;
        if self.order.is_collective() {
            self.team.loss_of_any().map_or(Ok(()), Err)?;
        }
        if self.watched_at.get().elapsed() >= (self.rank.timeout / 5).min(Duration::from_secs(1)) {
            self.watched_at.set(Instant::now());
            for port in self.ports().into_values() {
                // Its ends see the fault in their turn.
                let _ = port.watch();
            }
        }
        for end in self.ends.iter().filter(|end| end.has_new_fault()) {
            let Some(fault) = end.fault() else { continue };
            let are_spread = end.plan.params.path.spread_labels && end.flow.sound_labels.is_none();
            let fault = end.standings.explain(fault.clone(), end.port.endpoint(), are_spread);
            let error = self.named(end.flow, end.role, self.explain(end, fault));
            if !self.order.confines_faults || error.kind() == Kind::Interrupted {
                return Err(error);
            }
            end.kept.borrow_mut().is_fault_told = true;
            self.team.report(end.flow.id, error.with_kind(Kind::Failed));
        }
        Ok(())
    }

    /// After this, both ends of each flow know whether it has failed.
    pub fn exchange<T: Clone + Serialize + DeserializeOwned>(
        &self,
        letters: Vec<(u32, T)>,
        patience: Patience,
    ) -> Result<Letters<T>> {
        self.check()?;
        let letters = self.team.exchange(letters, patience, &|| self.check())?;
        for end in &self.ends {
            if let Some(fault) = self.team.fault(end.flow.id) {
                let _ = end.faults[0].set(fault);
                end.kept.borrow_mut().is_fault_told = true;
            }
        }
        Ok(letters)
    }

    pub fn barrier(&self, patience: Patience) -> Result<()> {
        self.exchange::<()>(Vec::new(), patience).map(drop)
    }

    fn named(&self, flow: &Flow, role: Role, error: Error) -> Error {
        if error.kind() == Kind::Interrupted {
            return error;
        } else if flow.hop.is_some() {
            return error.context(self.hop_in_words(flow, role)).because(Reason::OfAHop);
        }
        let error = if flow.is_background { error.context("in the background") } else { error };
        error.on(&role.on(&hostname()))
    }

    fn hop_in_words(&self, flow: &Flow, role: Role) -> String {
        let member = |end: FlowEnd| match self.order.far_port(end) {
            Ok(far) => {
                Member { rank: end.rank, hostname: Some(far.hostname.clone()), device: Some(far.endpoint.port.name()) }
            }
            Err(_) => {
                let device = self.rank.offered.get(end.port).map(|own| own.port.name());
                Member { rank: end.rank, hostname: Some(hostname()), device }
            }
        };
        let end = if role == Role::Client { "sender" } else { "receiver" };
        format!("at the {end} of the hop from {} to {}", member(flow.ends[0]), member(flow.ends[1]))
    }
}
