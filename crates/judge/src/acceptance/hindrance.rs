//! What kept a run from showing all that its link can do: a lack of cores, or another job's traffic.

use model::hardware::CounterKind;
use model::plan::Role;
use model::report::{Finding, FindingCode, Outcome, WarningCode};
use serde::{Deserialize, Serialize};

/// A thread that is off its core for less than this has met only the kernel's housekeeping.
const LEAST_OFF_CORE: f64 = 0.01;
/// Beyond this the host has no core to spare, and the run proves nothing against its link.
const MOST_OFF_CORE: f64 = 0.25;
/// A queue takes a while to fill again, so time off the core costs more than its length.
const COST_OF_ABSENCE: f64 = 1.5;
/// The most that a port counts for a packet beside its payload, with its acknowledgement.
const HEADER_BYTES: f64 = 180.0;
/// Management traffic, and a counter that lags.
const LEAST_OTHER_TRAFFIC: f64 = 1.03;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Hindrance {
    /// The end that had it.
    pub role: Role,
    /// Alike for all flows that it befalls, so that they make one finding.
    pub finding: Finding,
    /// Without it, the bandwidth might have been so many times as high. `None` where anything is possible.
    pub most_gain: Option<f64>,
}

impl Hindrance {
    pub fn of(run: &Outcome) -> Option<Self> {
        other_traffic(run).or_else(|| lack_of_cores(run))
    }

    /// Whether a figure may have missed its limit for this alone.
    pub fn explains(&self, gbits: f64, least_gbits: f64) -> bool {
        gbits < least_gbits && self.most_gain.is_none_or(|gain| gbits * gain >= least_gbits)
    }
}

fn has_warning(run: &Outcome, code: WarningCode) -> bool {
    run.warnings.iter().any(|warning| warning.code == code)
}

fn initiator(run: &Outcome) -> Role {
    if run.params.run.reversed { Role::Server } else { Role::Client }
}

fn lack_of_cores(run: &Outcome) -> Option<Hindrance> {
    let longest = run.details.off_core.iter().max_by(|a, b| a.1.total_cmp(b.1));
    let (role, share) = longest.map_or((initiator(run), 0.0), |(role, share)| (*role, *share));
    let has_no_core = has_warning(run, WarningCode::SharedCore) || share > MOST_OFF_CORE;
    if !has_no_core && share < LEAST_OFF_CORE {
        return None;
    }
    let seen = "the polling threads were short of cores, so a figure that missed its limit says nothing of the link";
    let finding = Finding::fail(FindingCode::NotMeasured, seen)
        .with_figures("no core to spare", "a core for each rail")
        .with_remedy("stop other work on the host, and give the process a core for each rail");
    Some(Hindrance { role, finding, most_gain: (!has_no_core).then(|| 1.0 / (1.0 - COST_OF_ABSENCE * share)) })
}

/// A job that only sends to one end, or only from it, shows in that end's counters alone.
fn other_traffic(run: &Outcome) -> Option<Hindrance> {
    let repeats = run.counters.values().filter_map(|counters| CounterKind::Retransmits.total(counters)).sum::<u64>();
    let traffic = &run.params.traffic;
    // Each retransmit may have a whole queue sent again.
    let repeated = repeats as f64 * f64::from(traffic.depth) * traffic.size_bytes as f64;
    let own = (run.flow.bytes? as f64 + repeated) * (1.0 + HEADER_BYTES / f64::from(traffic.mtu_bytes.unwrap_or(1024)));
    let is_shared = |role: &Role| {
        let total = |kind: CounterKind| run.counters.get(role).and_then(|counters| kind.total(counters));
        let counted = total(CounterKind::BytesSent).max(total(CounterKind::BytesReceived));
        counted.is_some_and(|bytes| bytes as f64 > LEAST_OTHER_TRAFFIC * own)
    };
    let by_packets = has_warning(run, WarningCode::OtherTraffic).then(|| initiator(run));
    let role = Role::BOTH.into_iter().find(is_shared).or(by_packets)?;
    let seen = "other traffic was using the port, so a figure that missed its limit says nothing of the link";
    let finding = Finding::fail(FindingCode::NotMeasured, seen)
        .with_figures("other traffic", "an idle port")
        .with_remedy("run again when no job is using it");
    Some(Hindrance { role, finding, most_gain: None })
}
