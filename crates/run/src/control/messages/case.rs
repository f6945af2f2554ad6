//! The messages of one case.

use std::net::IpAddr;

use device::host::cpu::Usage;
use device::{CmAddress, QpAddress, QpRanges, RemoteBuffer, Rkey};
use engine::{PartResult, Verification};
use model::error::Error;
use model::hardware::{Counters, Footprint};
use model::report::{GpuFacts, Phase, ThreadFigures};
use model::stats::{Intervals, Recorder, Stalls, TimestampAccuracy};
use serde::{Deserialize, Serialize};

/// This end has come as far as the step.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Ready;

/// The cores that this end's threads will poll on.
#[derive(Clone, Serialize, Deserialize)]
pub struct PollingCores(pub Vec<usize>);

/// The same, in a workload.
#[derive(Serialize, Deserialize)]
pub struct PollingCore(pub usize);

/// For each thread, the memory that the peer's thread may read or write.
#[derive(Clone, Serialize, Deserialize)]
pub struct TargetMemory(pub Vec<Option<QpRanges<Rkey>>>);

/// A workload's regions.
#[derive(Serialize, Deserialize)]
pub struct RemoteBuffers(pub Vec<RemoteBuffer>);

/// One thread's queue pairs.
#[derive(Clone, Serialize, Deserialize)]
pub struct QpOffer {
    pub addresses: Vec<QpAddress>,
    /// From a server that connects through rdma_cm.
    #[serde(rename = "doorway")]
    pub cm_address: Option<CmAddress>,
}

/// With multicast, the group that each of a thread's queue pairs sends to. An end that sends nothing has none.
#[derive(Clone, Serialize, Deserialize)]
pub struct GroupOffer(pub Vec<IpAddr>);

/// For each sending thread, once its messages have completed.
#[derive(Serialize, Deserialize)]
pub struct PostedCounts(pub Vec<Posted>);

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Posted {
    /// On each queue pair, the warm-up included.
    pub totals: Vec<u64>,
    /// The messages of this run that consume a receive.
    pub to_receive: u64,
    /// Its rail has failed, and the counts say nothing.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fault: Option<Error>,
}

/// For each rail, why it has failed, if this end knows that it has.
#[derive(Serialize, Deserialize)]
pub struct RailFaults(pub Vec<Option<Error>>);

/// What one end measured in a case of plain verbs.
#[derive(Clone, Serialize, Deserialize)]
pub struct TransferSummary {
    pub sent: Option<SendSummary>,
    pub received: Option<u64>,
    /// On UC and UD.
    pub arrivals: Option<Traffic>,
    pub counters: Counters,
    #[serde(rename = "findings")]
    pub verification: Verification,
    pub usages: Vec<Usage>,
    #[serde(rename = "crowded_core")]
    pub shared_core: Option<usize>,
    /// This end polls for writes, and its device does not promise that their last byte lands last.
    #[serde(default)]
    pub may_reorder_writes: bool,
    #[serde(default)]
    pub gpus: Vec<GpuFacts>,
    #[serde(default)]
    pub footprint: Option<Footprint>,
}

/// The messages of all an end's threads, by that end's clock.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Traffic {
    pub messages: u64,
    pub elapsed_ns: u64,
    pub intervals: Intervals,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct SendSummary {
    #[serde(rename = "stretch")]
    pub traffic: Traffic,
    pub latency: Recorder,
    pub posted: u64,
    pub completions: u64,
    /// Pings that got no answer.
    pub unanswered: u64,
    pub sample_every: Option<u64>,
    pub threads: Vec<ThreadFigures>,
    pub offered: Option<OfferedLoad>,
    #[serde(default)]
    pub empty_polls: Option<u64>,
    #[serde(default)]
    pub timestamps: Option<TimestampAccuracy>,
    #[serde(default)]
    pub stalls: Stalls,
}

/// What one end had measured when its run was cut short.
#[derive(Default, Serialize, Deserialize)]
pub struct PartialResult {
    pub counters: Counters,
    pub is_of_warmup: bool,
    /// Of the messages that this end started.
    pub traffic: Traffic,
    pub bytes: u64,
    pub latency: Recorder,
    pub stalls: Stalls,
    pub phases: Vec<Phase>,
    pub gpus: Vec<GpuFacts>,
    /// The same for each rail.
    pub rails: Vec<PartialResult>,
    /// The ports of this end that it covers.
    #[serde(skip)]
    pub ports: Vec<usize>,
}

/// What an open loop scheduled, and what completed of it or of a mix in `bw`.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct OfferedLoad {
    pub scheduled: u64,
    /// One for each part of an open loop's mix, or for each verb of a long one.
    #[serde(rename = "served")]
    pub part_results: Vec<PartResult>,
    /// The messages of each part, where `part_results` do not say that.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub part_messages: Vec<u64>,
}

/// What one end measured in a workload.
#[derive(Clone, Serialize, Deserialize)]
pub struct WorkloadSummary<Details> {
    pub core: usize,
    pub counters: Counters,
    pub cpu_ns: u64,
    #[serde(rename = "findings")]
    pub verification: Verification,
    #[serde(default)]
    pub usage: Option<Usage>,
    #[serde(rename = "own")]
    pub details: Details,
}

/// The details of `migrate`.
#[derive(Clone, Serialize, Deserialize)]
pub struct MigrationDetails {
    pub registration_ns: u64,
    pub hash: Option<u128>,
}

/// The details of `copy`: these times, and that of flushing and renaming the file.
pub type CopyDetails = (CopyTimes, u64);

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct CopyTimes {
    pub disk_ns: u64,
    /// With reads in flight and nothing else to do.
    pub network_ns: u64,
}

/// The hash of a copied file, and whether a chunk differed from the pattern.
#[derive(PartialEq, Serialize, Deserialize)]
pub struct CopyCheck(pub Option<u128>, pub bool);

/// Whether `failover` has another cycle.
#[derive(Serialize, Deserialize)]
pub struct NextCycle(pub bool);

/// A queue pair that has been through RESET, with its new PSN.
#[derive(Serialize, Deserialize)]
pub struct RestartedQp(pub QpAddress);

/// How many replicas this server holds.
#[derive(Serialize, Deserialize)]
pub struct ReplicaCount(pub usize);

/// The rounds that each of this server's replicas completed, or null for one that was given up on.
#[derive(Serialize, Deserialize)]
pub struct ReplicaRounds(pub Vec<Option<u64>>);
