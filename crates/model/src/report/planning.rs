//! The summary that a planner wants from a report.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::plan::Role;

/// What the link carries of one kind of traffic. Each figure is the median of its case's repeats.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Planning {
    /// The verb, with its transport, direction, memory and rails where those are unusual.
    pub traffic: String,
    /// Set when the figures are a search's answer, and not the best of a sweep.
    pub objective: Option<String>,
    pub peak_gbits_per_sec: f64,
    /// This, the size and the depth are those of the case with the highest bandwidth.
    pub messages_per_sec: f64,
    /// For a mix, the mean.
    pub size_bytes: u64,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_mix: bool,
    pub depth: u32,
    /// Of what the line allows after headers, as a limit such as `>= 90%` takes it. Null where that is not known.
    pub share_of_line: Option<f64>,
    /// Of the rate that the port advertises, which no payload reaches. Null where it advertises none.
    #[serde(rename = "share_of_line_rate")]
    pub share_of_nominal_rate: Option<f64>,
    /// The smallest size that reaches half of the peak. Null unless sizes were swept.
    pub half_peak_size_bytes: Option<u64>,
    /// The smallest depth that reaches 90% of the peak. Null unless depths were swept.
    pub depth_for_90_percent: Option<u32>,
    /// Of the measuring threads, for 10^9 bytes. Polling counts.
    pub cpu_seconds_per_gigabyte: BTreeMap<Role, f64>,
    /// For the demand given to `show`. Each rail is a link.
    pub links_needed: Option<u64>,
    /// What posting and completing a message takes at each end, without idle polling.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub cpu_ns_per_message: BTreeMap<Role, f64>,
    /// For that demand, at the end that needs more. Null where the report has no such cost.
    #[serde(default)]
    pub cores_needed: Option<u64>,
    /// That demand and its headroom, in words.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub demand: Option<String>,
    /// The threads had no time to spare, so one link may carry more than this.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_core_bound: bool,
}
