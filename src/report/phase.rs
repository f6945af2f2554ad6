//! What a workload reports beyond its totals.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::render::used_columns;
use super::{Flow, Report};
use crate::plan::Scenario;
use crate::stats::{Definition, Latency, Recorder};
use crate::units::{format_gbits, format_nanos, format_size, printable};

/// One step of a workload: a stretch of time, or a step that is timed each time it comes round.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Phase {
    pub name: String,
    #[serde(flatten)]
    pub flow: Flow,
    /// For a round of a migration.
    pub pages: Option<u64>,
    pub latency: Option<Latency>,
}

impl Phase {
    pub fn lasting(name: impl Into<String>, elapsed_ns: u64) -> Self {
        Self {
            name: name.into(),
            flow: Flow { elapsed_ns: Some(elapsed_ns), ..Flow::default() },
            pages: None,
            latency: None,
        }
    }

    pub fn repeated(name: impl Into<String>, times: &Recorder) -> Self {
        Self { name: name.into(), flow: Flow::default(), pages: None, latency: times.summary(Definition::Step) }
    }

    pub fn table(phases: &[Self]) -> Vec<Vec<String>> {
        let time = |nanos: Option<u64>| nanos.map(|nanos| format_nanos(nanos as f64));
        let cells = |Self { name, flow, pages, latency }: &Self| {
            [
                ("phase", Some(printable(name))),
                ("time", time(flow.elapsed_ns)),
                ("pages", pages.map(|pages| pages.to_string())),
                ("bandwidth", flow.gbits_per_sec.map(format_gbits)),
                ("count", latency.as_ref().map(|latency| latency.count.to_string())),
                ("p50", time(latency.as_ref().and_then(|latency| latency.p50_ns))),
                ("p99", time(latency.as_ref().and_then(|latency| latency.p99_ns))),
                ("max", time(latency.as_ref().and_then(|latency| latency.max_ns))),
            ]
        };
        used_columns(&phases.iter().map(cells).collect::<Vec<_>>())
    }
}

/// From which size a rendezvous is quicker than a plain send.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct BreakEven {
    pub case: String,
    /// It won most runs of this size and of every larger one. Null if it lost at the largest.
    pub size_bytes: Option<u64>,
}

impl BreakEven {
    pub fn of(report: &Report) -> Vec<Self> {
        let mut leads = BTreeMap::<String, BTreeMap<u64, i64>>::new();
        for outcome in report.results.iter().filter(|outcome| outcome.is_ok() && outcome.scenario == Scenario::Getput) {
            let (Some(workload), Some(won)) = (&outcome.params.workload, outcome.details.beats_send) else { continue };
            let sizes = leads.entry(format!("getput {}, {workload}", outcome.params.subject())).or_default();
            *sizes.entry(outcome.params.size_bytes).or_default() += if won { 1 } else { -1 };
        }
        let from = |sizes: BTreeMap<u64, i64>| sizes.into_iter().rev().take_while(|(_, lead)| *lead > 0).last();
        leads.into_iter().map(|(case, sizes)| Self { case, size_bytes: from(sizes).map(|(size, _)| size) }).collect()
    }

    pub fn conclusion(&self) -> String {
        match self.size_bytes {
            Some(size) => format!("{}: beats a plain send from {}", self.case, format_size(size)),
            None => format!("{}: does not beat a plain send at the largest size tried", self.case),
        }
    }
}
