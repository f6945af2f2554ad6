//! The figures of an open loop, and of a search over several.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Outcome, Throughput};
use crate::hardware::Opcode;
use crate::plan::{Limit, Part, Scenario};
use crate::stats::Latency;
use crate::units::{counted, format_gbits, format_rate, join};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Load {
    pub offered_per_sec: f64,
    pub achieved_per_sec: f64,
    /// Due, but still not posted at the end. They have no latency sample.
    pub unsent_messages: u64,
    /// Nothing was left unsent, and the run ended on time.
    pub sustained: bool,
    /// The same messages as in the result's `latency`, without their wait to be posted.
    pub post_to_completion: Option<Latency>,
    /// In a search: whether the rate was sustained, and within every objective.
    pub slo_met: Option<bool>,
    /// Given for a mix.
    pub parts: Vec<PartFigures>,
    /// What the link carried when offered all that it would take, where the rate is a share of that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub peak_per_sec: Option<f64>,
}

/// The parts of a mix that have one verb, together.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct VerbFigures {
    pub op: Opcode,
    #[serde(flatten)]
    pub flow: Throughput,
    /// Null in `bw`.
    pub latency: Option<Latency>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PartFigures {
    #[serde(flatten)]
    pub part: Part,
    #[serde(flatten)]
    pub flow: Throughput,
    /// Null in `bw`, and in a mix of more than eight parts.
    pub latency: Option<Latency>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Capacity {
    pub slo: Vec<Limit>,
    /// Null when no rate met the objective.
    pub max_rate_per_sec: Option<f64>,
    pub max_gbits_per_sec: Option<f64>,
    /// What the link carried when offered all that it would take.
    pub peak_per_sec: f64,
    /// Given where there is no answer, though this rate had met the objective in a run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub held_per_sec: Option<f64>,
}

impl Capacity {
    pub fn conclusion(&self) -> String {
        let slo = join(&self.slo, " and ");
        let peak = format_rate(self.peak_per_sec);
        match self.max_rate_per_sec.zip(self.max_gbits_per_sec) {
            Some((rate, gbits)) => {
                format!("capacity with {slo} is {} ({}); the peak is {peak}", format_rate(rate), format_gbits(gbits))
            }
            None => match self.held_per_sec {
                Some(held) => format!(
                    "the search failed: {} had met {slo}, and then no rate met it three times in a row, so the link \
                     or its load changed meanwhile; the peak is {peak}",
                    format_rate(held)
                ),
                None => format!("no rate meets {slo}, down to the lowest tried; the peak is {peak}"),
            },
        }
    }
}

impl Outcome {
    /// Why a search did not take this rate, unless its objective alone says so.
    pub fn shortfall(&self) -> Option<String> {
        let load = self.load.as_ref().filter(|load| load.slo_met == Some(false) && !load.sustained)?;
        let reason = match (load.unsent_messages, self.lost_messages) {
            (unsent @ 1.., _) => format!("{} left unsent", counted(unsent, "message")),
            (_, Some(lost @ 1..)) => format!("{} lost", counted(lost, "message")),
            _ => "the run ended late".into(),
        };
        Some(format!("not sustained: {reason}"))
    }

    /// A rate that a search tried on its way.
    pub fn is_search_step(&self) -> bool {
        self.scenario == Scenario::Capacity && self.capacity.is_none() && self.is_ok()
    }
}

impl Load {
    /// For a rate that was not sustained.
    pub fn shortfall_warning(&self) -> super::WarningKind {
        let Self { offered_per_sec: offered, achieved_per_sec: achieved, unsent_messages: unsent, .. } = *self;
        super::WarningKind::RateNotReached { offered, achieved, unsent }
    }
}
