//! One rail's part in a run on several.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Details, Direction, Outcome, Status, Throughput, Warning};
use crate::error::Error;
use crate::hardware::{AbsentRail, Counters};
use crate::plan::Role;
use crate::stats::Latency;
use crate::words::Words;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Rail {
    /// With its port's number where that is not 1. Null for an end that was never found.
    pub client_device: Option<String>,
    pub server_device: Option<String>,
    /// A rail that failed has its figures up to then.
    pub status: Status,
    pub error: Option<Words>,
    /// It is much worse than the typical rail of this run.
    pub lags: bool,
    #[serde(flatten)]
    pub flow: Throughput,
    pub lost_messages: Option<u64>,
    pub latency: Option<Latency>,
    pub counters: BTreeMap<Role, Counters>,
    pub verified: Option<bool>,
    /// Given when both ends send.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub directions: Vec<Direction>,
    /// The most payload that its line allows after headers.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub line_gbits_per_sec: Option<f64>,
    /// Given where there were any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stall_count: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub longest_stall_ns: Option<u64>,
    pub warnings: Vec<Warning>,
    /// As in an outcome, these are known only in the process that measured it.
    #[serde(skip)]
    pub cause: Option<Error>,
    #[serde(skip)]
    pub off_core: BTreeMap<Role, f64>,
}

impl Rail {
    /// `outcome` is of this rail alone.
    pub fn of([client, server]: [String; 2], outcome: Outcome) -> Self {
        let Outcome {
            status, cause, error, flow, lost_messages, latency, counters, verified, details, warnings, ..
        } = outcome;

        Self {
            client_device: Some(client),
            server_device: Some(server),
            status,
            error,
            lags: false,
            flow,
            lost_messages,
            latency,
            counters,
            verified,
            directions: details.directions,
            line_gbits_per_sec: details.line_gbits_per_sec,
            stall_count: details.stall_count,
            longest_stall_ns: details.longest_stall_ns,
            warnings,
            cause,
            off_core: details.off_core,
        }
    }

    pub fn is_ok(&self) -> bool {
        self.status == Status::Ok
    }

    pub fn name(&self) -> String {
        let [client, server] = [&self.client_device, &self.server_device].map(|end| end.as_deref().unwrap_or("?"));
        format!("{client} to {server}")
    }
}

impl Outcome {
    /// As if this rail had run alone. A run that has no such rail is the same on all.
    pub fn of_rail(&self, place: usize) -> Self {
        let Some(rail) = self.rails.get(place).cloned() else { return self.clone() };
        let Rail { status, error, flow, lost_messages, latency, counters, verified, warnings, .. } = rail;
        let Rail { line_gbits_per_sec, stall_count, longest_stall_ns, directions, cause, off_core, .. } = rail;
        let details =
            Details { line_gbits_per_sec, stall_count, longest_stall_ns, directions, off_core, ..Details::default() };
        let mut gpus = self.gpus.clone();
        gpus.retain(|gpu| {
            [&rail.client_device, &rail.server_device][usize::from(gpu.role == Role::Server)].as_ref()
                == Some(&gpu.device)
        });
        let rails = Vec::new();
        Self {
            status,
            error,
            flow,
            lost_messages,
            latency,
            counters,
            verified,
            warnings,
            details,
            rails,
            cause,
            gpus,
            ..self.clone()
        }
    }
}

impl From<&AbsentRail> for Rail {
    fn from(absent: &AbsentRail) -> Self {
        Self {
            client_device: absent.client.clone(),
            server_device: absent.server.clone(),
            status: Status::Failed,
            error: Some(absent.cause.clone().into()),
            lags: false,
            flow: Throughput::default(),
            lost_messages: None,
            latency: None,
            counters: BTreeMap::new(),
            verified: None,
            directions: Vec::new(),
            line_gbits_per_sec: None,
            stall_count: None,
            longest_stall_ns: None,
            warnings: Vec::new(),
            cause: None,
            off_core: BTreeMap::new(),
        }
    }
}
