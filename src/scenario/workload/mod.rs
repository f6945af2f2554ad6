//! The patterns that real RDMA programs use.

mod copy;
mod failover;
mod getput;
mod migrate;
mod quorum;
mod replica;
mod stage;
mod store;

pub use self::store::FileStore;
use super::End;
use crate::device::Device;
use crate::error::Result;
use crate::plan::Case;
use crate::plan::workload::Workload;
use crate::report::Outcome;

pub fn play<D: Device>(end: &End, device: &D, case: &Case, workload: &Workload) -> Result<Outcome> {
    match workload {
        Workload::Migrate(migration) => migrate::play(end, device, case, migration),
        Workload::Getput(rendezvous) => getput::play(end, device, case, rendezvous),
        Workload::Copy(copy) => copy::play(end, device, case, copy),
        Workload::Quorum(replication) => quorum::play(end, device, case, replication),
        Workload::Failover(method) => failover::play(end, device, case, *method),
    }
}
