//! The messages of the workloads.

use device::{QpAddress, RemoteBuffer};
use serde::{Deserialize, Serialize};

use crate::EndSummary;
use crate::qp_link::QpOffer;

/// What one end measured, with its workload's own details.
#[derive(Serialize, Deserialize)]
pub struct WorkloadSummary<Details>(pub EndSummary, pub Details);

/// The core that this end will poll on.
#[derive(Serialize, Deserialize)]
pub struct PollingCore(pub usize);

/// A workload's regions.
#[derive(Serialize, Deserialize)]
pub struct RemoteBuffers(pub Vec<RemoteBuffer>);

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

/// The queue pairs that each of `setup`'s threads is to connect next. None ends the pass.
#[derive(Serialize, Deserialize)]
pub struct NextBatch(pub usize);

/// One for each of those.
#[derive(Serialize, Deserialize)]
pub struct QpOffers(pub Vec<QpOffer>);

/// How many replicas this server holds.
#[derive(Serialize, Deserialize)]
pub struct ReplicaCount(pub usize);

/// The rounds that each of this server's replicas completed, or null for one that was given up on.
#[derive(Serialize, Deserialize)]
pub struct ReplicaRounds(pub Vec<Option<u64>>);

crate::messages!(
    WorkloadSummary<Details>,
    PollingCore,
    RemoteBuffers,
    CopyCheck,
    NextCycle,
    NextBatch,
    QpOffers,
    RestartedQp,
    ReplicaCount,
    ReplicaRounds
);
