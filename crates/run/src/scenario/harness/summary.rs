//! What every scenario reports of each end, and the warnings that follow from it.

use device::DataPath;
use device::host::cpu::Usage;
use engine::Verification;
use model::error::Result;
use model::hardware::{Counters, sum_of};
use model::plan::{Role, Wait};
use model::report::{Outcome, WarningKind};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Harness, Threading, polling_cores};
use crate::control::messages::WorkloadSummary;
use crate::scenario::End;

/// Less time off the core than this is the kernel's ordinary housekeeping.
const TOLERATED_SHARE_OFF_CORE: f64 = 0.01;

/// What one end did during the measured run, whatever the scenario.
#[derive(Clone)]
pub struct EndSummary {
    pub role: Role,
    pub cores: Vec<usize>,
    /// The change at each of its ports. A peer sends only their sum.
    pub port_counters: Vec<Counters>,
    pub cpu_ns: u64,
    /// Of the threads that poll.
    pub usages: Vec<Usage>,
    pub shared_core: Option<usize>,
    pub verification: Verification,
}

impl EndSummary {
    pub fn total_counters(&self) -> Counters {
        sum_of(&self.port_counters)
    }

    pub fn to_message<Details>(&self, details: Details) -> WorkloadSummary<Details> {
        WorkloadSummary {
            core: self.cores[0],
            counters: self.total_counters(),
            cpu_ns: self.cpu_ns,
            verification: self.verification.clone(),
            usage: self.usages.first().copied(),
            details,
        }
    }

    pub fn from_message<Details>(role: Role, message: WorkloadSummary<Details>) -> (Self, Details) {
        let WorkloadSummary { core, counters, cpu_ns, verification, usage, details } = message;
        let usages = Vec::from_iter(usage);
        let port_counters = vec![counters];
        (Self { role, cores: vec![core], port_counters, cpu_ns, usages, shared_core: None, verification }, details)
    }
}

impl<P: DataPath> Harness<'_, P> {
    /// `usage` is the calling thread's.
    pub(super) fn own_summary(&self, port_counters: Vec<Counters>, usage: Usage) -> EndSummary {
        EndSummary {
            role: self.end.role,
            cores: polling_cores(&self.placements, self.threading),
            port_counters,
            cpu_ns: usage.cpu_ns,
            usages: Vec::from_iter((self.threading == Threading::Caller).then_some(usage)),
            shared_core: self.shared_core,
            verification: Verification::default(),
        }
    }

    /// A workload's last step. Returns the summaries and the workload's own details, the client's first.
    pub fn exchange_summaries<Details: Clone + Serialize + DeserializeOwned>(
        &self,
        own: EndSummary,
        details: Details,
    ) -> Result<(Vec<EndSummary>, [Details; 2])> {
        self.control().send(&own.to_message(details.clone()))?;
        let (theirs, their_details) = EndSummary::from_message(self.end.role.other(), self.control().receive()?);
        Ok((self.end.client_first(own, theirs).into(), self.end.client_first(details, their_details)))
    }
}

/// Of several servers, the first stands for all, except in the verification.
pub(super) fn describe(summaries: &[EndSummary], own_end: &End, outcome: &mut Outcome) {
    let ends = || summaries.chunk_by(|a, b| a.role == b.role).map(|same_role| &same_role[0]);
    for end in ends() {
        let run = &mut outcome.params.run;
        *if end.role == Role::Client { &mut run.cpus } else { &mut run.server_cpus } = end.cores.clone();
        outcome.counters.extend((!end.port_counters.is_empty()).then(|| (end.role, end.total_counters())));
        outcome.details.cpu_ns.insert(end.role, end.cpu_ns);
    }
    if outcome.params.run.verify {
        let verification: Verification = summaries.iter().map(|end| end.verification.clone()).collect();
        outcome.details.verified_messages = Some(verification.checked);
        outcome.set_verdict(verification.fault);
    }
    let mut warnings = WarningKind::about_counters(&outcome.counters, own_end.shares_ports());
    match ends().find_map(|end| end.shared_core) {
        Some(core) => warnings.push(WarningKind::SharedCore(core)),
        // A software device does its work on the polling thread's core, which is no disturbance.
        None if own_end.ports[0].port.software => {}
        None if outcome.params.run.wait == Wait::Poll => warnings.extend(ends().filter_map(preemption)),
        None => {}
    }
    warnings.extend(outcome.latency.as_ref().and_then(WarningKind::about_samples));
    warnings.into_iter().for_each(|warning| outcome.warn(warning));
}

fn preemption(end: &EndSummary) -> Option<WarningKind> {
    let preempted = end.usages.iter().filter(|usage| usage.preemptions > 0);
    let worst = preempted.max_by(|a, b| a.share_off_core().total_cmp(&b.share_off_core()))?;
    let share = worst.share_off_core();
    (share > TOLERATED_SHARE_OFF_CORE).then_some(WarningKind::Preempted {
        role: end.role,
        share,
        times: worst.preemptions,
    })
}
