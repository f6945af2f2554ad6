//! What a soak records: a line for each interval, and its outages.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::collective::Collective;
use super::{Host, Outcome, Rail, ReceiverFigures, Status, Throughput};
use crate::hardware::Counters;
use crate::plan::Role;
use crate::stats::Latency;
use crate::words::Words;

/// A stretch in which every interval failed. Its times are RFC 3339, in UTC.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Outage {
    /// The start of the last interval in which messages completed, or else of the first that failed.
    pub started_at: String,
    /// The start of the next that did not. Null if none came.
    pub ended_at: Option<String>,
    /// Of the first that failed.
    pub error: String,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct IntervalEnd {
    pub hostname: Option<String>,
    pub rank: Option<u32>,
    /// Null with rails.
    pub device: Option<String>,
}

/// One line of `--jsonl`. Its keys mean what they do in a report's results.
#[derive(Clone, Debug, Serialize)]
pub struct IntervalRecord {
    pub name: String,
    pub case: usize,
    pub repeat: u32,
    /// From 0.
    pub interval: u64,
    pub started_at: String,
    pub ended_at: String,
    pub client: IntervalEnd,
    pub server: IntervalEnd,
    pub size_bytes: u64,
    pub status: Status,
    pub error: Option<Words>,
    #[serde(flatten)]
    pub flow: Throughput,
    pub lost_messages: Option<u64>,
    /// Without its histogram.
    pub latency: Option<Latency>,
    pub stall_count: u64,
    pub longest_stall_ns: Option<u64>,
    pub counters: BTreeMap<Role, Counters>,
    pub rails: Vec<Rail>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub receivers: Vec<ReceiverFigures>,
    /// Without its hops.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub collective: Option<Collective>,
}

impl IntervalRecord {
    /// `hosts` are the report's. The outcome has its times.
    pub fn new(interval: u64, outcome: &Outcome, hosts: &[Host]) -> Self {
        let brief = |latency: &mut Option<Latency>| *latency = latency.take().map(Latency::without_histogram);
        let (mut latency, mut rails, mut receivers) =
            (outcome.latency.clone(), outcome.rails.clone(), outcome.details.receivers.clone());
        brief(&mut latency);
        for rail in &mut rails {
            brief(&mut rail.latency);
            rail.directions.iter_mut().for_each(|way| brief(&mut way.latency));
        }
        receivers.iter_mut().for_each(|receiver| brief(&mut receiver.latency));
        let end = |role: Role| match outcome
            .ends
            .as_ref()
            .map(|ends| if role == Role::Client { &ends.client } else { &ends.server })
        {
            Some(member) => IntervalEnd {
                hostname: member.hostname.clone(),
                rank: Some(member.rank),
                device: member.device.clone(),
            },
            // The figures are those of whichever receiver got least.
            None if hosts.iter().filter(|host| host.role == role).count() > 1 => IntervalEnd::default(),
            None => hosts.iter().find(|host| host.role == role).map_or_else(IntervalEnd::default, |host| IntervalEnd {
                hostname: host.hostname.clone(),
                rank: None,
                device: (host.ports().len() == 1).then(|| host.device.port_name()),
            }),
        };
        Self {
            name: outcome.name.clone(),
            case: outcome.case,
            repeat: outcome.repeat,
            interval,
            started_at: outcome.started_at.clone().unwrap_or_default(),
            ended_at: outcome.ended_at.clone().unwrap_or_default(),
            client: end(Role::Client),
            server: end(Role::Server),
            size_bytes: outcome.params.traffic.size_bytes,
            status: outcome.status,
            error: outcome.error.clone(),
            flow: outcome.flow,
            lost_messages: outcome.lost_messages,
            latency,
            stall_count: outcome.details.stall_count.unwrap_or(0),
            longest_stall_ns: outcome.details.longest_stall_ns,
            counters: outcome.counters.clone(),
            rails,
            receivers,
            collective: outcome.collective.clone().map(|whole| Collective { hops: Vec::new(), ..whole }),
        }
    }
}
