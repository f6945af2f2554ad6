//! What a workload reports beyond its totals.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Throughput;
use crate::plan::workload::setup::SetupStep;
use crate::stats::{Definition, Latency, Recorder};

/// One step of a workload: a stretch of time, or a step that is timed each time it comes round.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Phase {
    pub name: String,
    #[serde(flatten)]
    pub flow: Throughput,
    /// For a round of a migration.
    pub pages: Option<u64>,
    pub latency: Option<Latency>,
}

impl Phase {
    pub fn lasting(name: impl Into<String>, elapsed_ns: u64) -> Self {
        Self {
            name: name.into(),
            flow: Throughput { elapsed_ns: Some(elapsed_ns), ..Throughput::default() },
            pages: None,
            latency: None,
        }
    }

    pub fn repeated(name: impl Into<String>, times: &Recorder) -> Self {
        Self { name: name.into(), flow: Throughput::default(), pages: None, latency: times.summary(Definition::Step) }
    }
}

/// One step of setting RDMA up.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Setup {
    pub step: SetupStep,
    /// Of all threads together.
    pub latency: Option<Latency>,
}

/// From which size a rendezvous is quicker than a plain send.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct BreakEven {
    pub case: String,
    /// It won most runs of this size and of every larger one. Null if it lost at the largest.
    pub size_bytes: Option<u64>,
}
