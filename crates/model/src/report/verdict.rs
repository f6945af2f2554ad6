//! What `accept` and `mesh accept` conclude.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Finding, FindingCode, Place};
use crate::plan::acceptance::Check;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Verdict {
    /// True when no finding has the severity `fail`.
    pub passed: bool,
    /// On a link, the cases that ran. In a mesh, the pairings of its ports that ran.
    pub steps: u32,
    pub findings: Vec<Finding>,
    /// In a mesh, the hosts with a fault that was read on them, or that a retest placed there.
    #[serde(default)]
    pub hosts_to_drain: Vec<String>,
    /// The checks that were waived.
    pub skipped: Vec<Check>,
    /// The limits that applied, and what this run could not see.
    pub notes: Vec<String>,
    /// With a topology: what crossed between two halves of the fabric, in the slower direction.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bisection_gbits_per_sec: Option<f64>,
    pub ports: Vec<PortFigures>,
}

/// In a mesh, each figure is the median of the flows that the port was judged on, and for a good port of its good ones.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PortFigures {
    #[serde(flatten)]
    pub place: Place,
    /// From 0. Ports that were paired with each other have the same.
    pub rail: usize,
    /// What the line allows after headers.
    pub line_gbits_per_sec: Option<f64>,
    pub sent_gbits_per_sec: Option<f64>,
    pub received_gbits_per_sec: Option<f64>,
    /// Of the reads that it made.
    #[serde(default)]
    pub read_gbits_per_sec: Option<f64>,
    /// Of a read from this port.
    pub p50_ns: Option<u64>,
    /// Of all that failed on it or on its switch, symptoms included.
    pub codes: Vec<FindingCode>,
}
