//! What `tune` found.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Outcome;
use crate::plan::tuning::Knob;
use crate::plan::{Limit, Params};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Tuning {
    /// Null when no settings met the objective.
    pub best: Option<Tuned>,
    /// Of those within 5% of the best, the one with the fewest threads, then queue pairs, then depth.
    pub cheapest: Option<Tuned>,
    /// It runs `cheapest`.
    pub command: Option<String>,
    /// The nearest that perftest has, for its client. Its server takes the same without the host.
    pub perftest_command: Option<String>,
    pub slo: Vec<Limit>,
    /// All that were made, each of which is in `results`.
    pub runs: u64,
    /// How many a sweep of the same ranges would make.
    pub grid_runs: u64,
    pub cliffs: Vec<Cliff>,
}

/// The figures are the medians of the runs that confirmed it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Tuned {
    pub params: Params,
    pub gbits_per_sec: f64,
    pub messages_per_sec: f64,
}

impl Tuned {
    /// Its first run was the try that found it.
    pub fn is_confirmed_by(&self, outcome: &Outcome) -> bool {
        outcome.repeat > 1 && Knob::ALL.into_iter().all(|knob| knob.of(&outcome.params) == knob.of(&self.params))
    }
}

/// Two neighbouring values of one setting whose rates differ by more than twice.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Cliff {
    /// As in a suite.
    pub setting: String,
    pub values: [u32; 2],
    pub messages_per_sec: [f64; 2],
    /// The other settings, as options.
    pub beside: String,
}
