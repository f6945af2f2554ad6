//! The patterns that real RDMA programs use.

mod copy;
mod failover;
mod getput;
mod migrate;
mod quorum;
mod replica;
mod stage;
mod store;

pub use self::store::Store;
use super::Session;
use crate::device::Device;
use crate::error::Result;
use crate::plan::Case;
use crate::plan::workload::Workload;
use crate::report::Outcome;

pub fn play<D: Device>(session: &Session, device: &D, case: &Case, workload: &Workload) -> Result<Outcome> {
    match workload {
        Workload::Migrate(migration) => migrate::play(session, device, case, migration),
        Workload::Getput(rendezvous) => getput::play(session, device, case, rendezvous),
        Workload::Copy(copy) => copy::play(session, device, case, copy),
        Workload::Quorum(replication) => quorum::play(session, device, case, replication),
        Workload::Failover(method) => failover::play(session, device, case, *method),
    }
}
