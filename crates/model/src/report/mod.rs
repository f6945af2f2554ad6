//! The report: its schema and its file.

pub mod collective;
mod figure;
mod finding;
mod gpu;
mod host;
mod interval;
pub mod kv;
mod load;
pub mod mesh;
pub mod monitor;
mod origin;
mod outcome;
mod peak;
mod phase;
mod planning;
mod rail;
mod read;
mod resume;
mod tuning;
mod verdict;
mod warning;

use std::collections::BTreeMap;
use std::time::SystemTime;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::figure::Expectation;
pub use self::finding::{Finding, FindingCode, Place, Severity, exit_status};
pub use self::gpu::GpuFacts;
pub use self::host::{Audit, ClockFacts, DeviceFacts, Host, PortState, port_choice};
pub use self::interval::{IntervalEnd, IntervalRecord, Outage};
pub use self::load::{Capacity, Load, PartFigures, VerbFigures};
pub use self::origin::Origin;
pub use self::outcome::{Details, Direction, Outcome, ReceiverFigures, Status, ThreadFigures, Throughput};
pub use self::phase::{BreakEven, Phase, Setup};
pub use self::planning::Planning;
pub use self::rail::Rail;
pub use self::tuning::{Cliff, Tuned, Tuning};
pub use self::verdict::{PortFigures, Verdict};
pub use self::warning::{Warning, WarningCode, WarningKind};

use crate::plan::{Label, Params};

const SCHEMA_PREFIX: &str = "rdmabench/";
const SCHEMA_VERSION: u32 = 1;

/// Units are in the key names. What was not measured is null, never 0.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Report {
    pub schema: String,
    pub tool_version: String,
    /// RFC 3339, in UTC.
    pub started_at: String,
    pub command: String,
    /// From `--label`.
    #[serde(default)]
    pub labels: BTreeMap<String, String>,
    /// The suite's name, if one was run.
    pub suite: Option<String>,
    /// Tells `run --resume` whether it has the same cases.
    pub plan_digest: Option<String>,
    /// The keys of `params` that say where or for how long a case ran, and not what it is.
    #[serde(default = "incidental_params")]
    pub incidental_params: Vec<String>,
    pub hosts: Vec<Host>,
    /// One for each case and repeat, in the order run.
    pub results: Vec<Outcome>,
    /// A summary of the results, added when the run ends.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub planning: Vec<Planning>,
    /// Likewise, for the sizes of `getput`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub break_even: Vec<BreakEven>,
    /// Likewise, for a mesh.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mesh: Option<mesh::Mesh>,
    /// From `accept` and `mesh accept`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub verdict: Option<Verdict>,
    /// From `tune`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tuning: Option<Tuning>,
    /// Why the run ended, if that was before it had any result.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// False until the last case has ended, and in a mesh that lost a rank.
    pub complete: bool,
}

fn incidental_params() -> Vec<String> {
    Params::INCIDENTAL.map(String::from).into()
}

impl Report {
    pub fn new(command: String) -> Self {
        Self {
            schema: format!("{SCHEMA_PREFIX}{SCHEMA_VERSION}"),
            tool_version: env!("CARGO_PKG_VERSION").into(),
            started_at: humantime::format_rfc3339_seconds(SystemTime::now()).to_string(),
            command,
            labels: BTreeMap::new(),
            suite: None,
            plan_digest: None,
            incidental_params: incidental_params(),
            hosts: Vec::new(),
            results: Vec::new(),
            planning: Vec::new(),
            break_even: Vec::new(),
            mesh: None,
            verdict: None,
            tuning: None,
            error: None,
            complete: false,
        }
    }

    /// Those that it has already stay as they are.
    pub fn add_labels(&mut self, labels: &[Label]) {
        labels.iter().cloned().for_each(|(key, value)| _ = self.labels.entry(key).or_insert(value));
    }

    /// Whether anything got through in a measured window, or an acceptance has judged all of its hosts.
    pub fn has_figures(&self) -> bool {
        let has_carried = |run: &Outcome| run.flow.messages > Some(0) && !run.details.ended_in_warmup;
        self.results.iter().any(|run| run.is_ok() || has_carried(run))
            || self.verdict.is_some() && (self.complete || self.hosts.iter().all(|host| host.rank.is_none()))
            || self.verdict.iter().flat_map(|verdict| &verdict.ports).any(|port| port.sent_gbits_per_sec.is_some())
            || self.mesh.iter().flat_map(|mesh| &mesh.cases).any(|case| case.typical.is_some())
    }

    pub fn why_incomplete(&self) -> String {
        match &self.error {
            Some(cause) => format!("the run measured nothing: {cause}"),
            None if self.hosts.iter().any(|host| host.rank.is_some()) => {
                "the run lost a rank, or ended before its last case".into()
            }
            None => "the run ended before its last case".into(),
        }
    }

    pub fn is_simulated(&self) -> bool {
        self.hosts.iter().any(|host| host.device.simulated)
    }

    /// Why these figures are not those of RDMA hardware, if they are not.
    pub fn caveat(&self) -> Option<&'static str> {
        let any = |is: fn(&Host) -> bool| self.hosts.iter().any(is);
        match (self.is_simulated(), any(|host| host.emulated), any(|host| host.device.software)) {
            (true, ..) => Some("Simulated: these figures come from shared memory, not from RDMA."),
            (_, true, _) => {
                Some("Emulated: these figures come from an emulated machine, and say nothing about hardware.")
            }
            (.., true) => Some("Software RDMA: these figures measure the kernel's emulation, not an RDMA card."),
            _ => None,
        }
    }

    pub fn json_schema() -> String {
        format!("{:#}\n", schemars::schema_for!(Self).as_value())
    }
}
