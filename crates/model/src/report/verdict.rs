//! What `accept` and `mesh accept` conclude.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::plan::acceptance::Check;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Verdict {
    /// True only when there is no finding.
    pub passed: bool,
    /// On a link, the cases that ran. In a mesh, the sets of flows that started together.
    pub steps: u32,
    pub findings: Vec<Finding>,
    /// In a mesh, the hosts that have a finding of their own.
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

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum FindingCode {
    Unreachable,
    Data,
    LinkRate,
    Pcie,
    LinkErrors,
    Retransmits,
    Stalls,
    Slow,
    Congestion,
    Latency,
    NotMeasured,
}

impl fmt::Display for FindingCode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Finding {
    pub code: FindingCode,
    #[serde(flatten)]
    pub place: Place,
    /// The figure, the limit and the likely cause.
    pub message: String,
}

/// What a finding is about. What does not apply, or is not known, is null.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Place {
    pub hostname: Option<String>,
    pub rank: Option<u32>,
    /// With its port's number where that is not 1. Without a host, the rail.
    pub device: Option<String>,
    /// Given in place of a host, for a switch or its uplinks.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub switch: Option<String>,
    /// Given for a fault of the path to this port, and not of either end.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub path_to: Option<String>,
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let host = self.hostname.clone().or(self.rank.map(|rank| format!("rank {rank}")));
        let text = match (&self.switch, host, &self.device) {
            (Some(switch), _, Some(rail)) => format!("switch {switch}, on the rail of {rail}"),
            (Some(switch), ..) => format!("switch {switch}"),
            (_, Some(host), Some(device)) => format!("{host} {device}"),
            (_, Some(host), None) => host,
            (_, None, Some(rail)) => format!("the rail of {rail}"),
            (_, None, None) => "the fabric".into(),
        };
        let far_end = self.path_to.as_ref().map(|port| format!(" to {port}")).unwrap_or_default();
        f.write_str(&crate::units::printable(&(text + &far_end)))
    }
}

/// In a mesh, each figure is the median of the port's flows with partners that were good.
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
    /// Of a read from this port.
    pub p50_ns: Option<u64>,
    /// Of the findings about it, or about its switch.
    pub codes: Vec<FindingCode>,
}
