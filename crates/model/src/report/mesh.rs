//! A mesh's figures as matrices, with its slow hosts and links.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Host;
use crate::plan::{Metric, Pattern};
use crate::units::printable;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Member {
    pub rank: u32,
    pub hostname: Option<String>,
    /// Given where the rank has one port.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub device: Option<String>,
}

impl Member {
    pub fn of(rank: u32, host: Option<&Host>) -> Self {
        let device = host.filter(|host| host.ports().len() == 1).map(|host| host.device.port_name());
        Self { rank, hostname: host.and_then(|host| host.name().cloned()), device }
    }
}

impl std::fmt::Display for Member {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "rank {}", self.rank)?;
        self.hostname.iter().try_for_each(|name| write!(f, " ({})", printable(name)))?;
        self.device.iter().try_for_each(|name| write!(f, " {}", printable(name)))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Ends {
    pub client: Member,
    pub server: Member,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Mesh {
    /// As `--pattern` names it.
    #[schemars(with = "String")]
    pub pattern: Pattern,
    pub ranks: u32,
    /// A flow that is worse than the typical one by this share is slow. Unless it was given, it is the first case's.
    pub tolerance: f64,
    /// Results of a large mesh that are only in the matrices.
    pub omitted_results: u64,
    pub lost_ranks: Vec<LostRank>,
    pub cases: Vec<MeshCase>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct LostRank {
    #[serde(flatten)]
    pub member: Member,
    pub reason: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct MeshCase {
    pub case: usize,
    pub name: String,
    pub size_bytes: u64,
    pub metric: Metric,
    /// The median of the best group of flows, which the others are held to.
    pub typical: Option<f64>,
    /// The one that this case was judged by. Where it is absent, that was the mesh's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tolerance: Option<f64>,
    pub failed_flows: u64,
    pub slow_hosts: Vec<SlowHost>,
    /// The slow or failed flows that no slow host explains, the worst first.
    pub slow_links: Vec<SlowLink>,
    /// Of flows that ran at once.
    pub total_gbits_per_sec: Option<f64>,
    /// Jain's index of their rates: 1 when all are equal, and 1/N when one takes all.
    pub fairness: Option<f64>,
    /// A row for each client and a column for each server: the mean of the repeats.
    pub matrix: Vec<Vec<Option<f32>>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SlowHost {
    pub rank: u32,
    /// Given where it is one of several rails, and `median` is then of that rail.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub device: Option<String>,
    pub as_client: bool,
    pub as_server: bool,
    /// Of its slow flows. Null if they all failed.
    pub median: Option<f64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SlowLink {
    pub client: u32,
    pub server: u32,
    /// The client's port and the server's, where it is one of several rails.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub devices: Option<[String; 2]>,
    /// Null if it failed.
    pub figure: Option<f64>,
}
