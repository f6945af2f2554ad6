//! What every case reports of its ends and their ports, and the warnings that follow from it.

use engine::Verification;
use model::hardware::Endpoint;
use model::plan::{Role, Wait};
use model::report::{Outcome, WarningKind};

use crate::EndSummary;

/// Less time off the core than this is the kernel's ordinary housekeeping.
const TOLERATED_SHARE_OFF_CORE: f64 = 0.01;

/// The ports that a result was measured on.
#[derive(Clone)]
pub struct PortPairs<'a> {
    /// The client's and the server's, for each rail.
    pub pairs: Vec<[&'a Endpoint; 2]>,
    /// The number of each of those rails.
    pub rails: Vec<u32>,
    pub shares_kernel: bool,
}

impl<'a> PortPairs<'a> {
    pub fn one(pair: [&'a Endpoint; 2], shares_kernel: bool) -> Self {
        Self { pairs: vec![pair], rails: vec![0], shares_kernel }
    }

    pub(super) fn of_rail(&self, rail: u32) -> Option<[&'a Endpoint; 2]> {
        self.rails.iter().position(|own| *own == rail).map(|place| self.pairs[place])
    }

    /// Both ends send through the same ports, and so read the same counters.
    pub fn are_shared(&self) -> bool {
        self.shares_kernel && self.pairs.iter().all(|[client, server]| client.port.is_same(&server.port))
    }

    /// What is wrong with the ports, whatever runs on them.
    pub fn warnings(&self) -> Vec<WarningKind> {
        let narrow = |side: usize| {
            self.pairs.iter().find_map(|pair| pair[side].port.narrow_slot().zip(pair[side].port.gbits_for_one_qp()))
        };
        let mut warnings = Vec::new();
        for (side, role) in Role::BOTH.into_iter().enumerate() {
            let is_named_already = side == 1 && self.are_shared() && narrow(0) == narrow(1);
            if let (Some((slot, line_gbits)), false) = (narrow(side), is_named_already) {
                warnings.push(WarningKind::NarrowSlot { role, slot, line_gbits });
            }
        }
        warnings
    }
}

/// For a run that came to its end. Of several servers, the first stands for all, except in the verification.
pub fn describe_ends(summaries: &[EndSummary], ports: &PortPairs, outcome: &mut Outcome) {
    let ends = || summaries.chunk_by(|a, b| a.role == b.role).map(|same_role| &same_role[0]);
    for end in ends() {
        let run = &mut outcome.params.run;
        *if end.role == Role::Client { &mut run.cpus } else { &mut run.server_cpus } = end.cores.clone();
        outcome.counters.extend(end.counters.clone().map(|counters| (end.role, counters)));
        outcome.details.cpu_ns.insert(end.role, end.cpu_ns);
        let busy_ns = end.usages.iter().try_fold(0, |sum: u64, usage| Some(sum.saturating_add(usage.busy_ns?)));
        outcome.details.busy_ns.extend(busy_ns.filter(|nanos| *nanos > 0).map(|nanos| (end.role, nanos)));
        // A software device does its work on the polling thread's core, which is no disturbance.
        if outcome.params.run.wait == Wait::Poll && !ports.pairs[0][0].port.software {
            let longest = end.usages.iter().map(|usage| usage.share_off_core()).reduce(f64::max);
            outcome.details.off_core.extend(longest.map(|share| (end.role, share)));
        }
    }
    if outcome.params.run.verify {
        let verification: Verification = summaries.iter().map(|end| end.verification.clone()).collect();
        if verification.checked > 0 || verification.fault.is_some() || outcome.scenario.is_workload() {
            outcome.details.verified_messages = Some(verification.checked);
            outcome.set_verdict(verification.fault);
        }
    }
    let mut warnings = WarningKind::about_counters(&outcome.counters, ports.are_shared());
    match ends().find_map(|end| end.shared_core) {
        Some(core) => warnings.push(WarningKind::SharedCore(core)),
        None if outcome.details.off_core.is_empty() => {}
        None => warnings.extend(ends().filter_map(preemption)),
    }
    warnings.extend(ends().find_map(|end| Some(WarningKind::FarCore { role: end.role, core: end.far_core? })));
    warnings.extend(WarningKind::about_samples(outcome));
    for warning in warnings.into_iter().chain(ports.warnings()) {
        outcome.warn(warning);
    }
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
