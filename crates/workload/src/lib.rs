//! The workloads, each a protocol between a client and its servers. Both run the same code, and differ by their role.

mod copy;
mod failover;
mod getput;
mod migrate;
mod quorum;
mod replica;
mod setup;

use device::DataPath;
use engine::with_data_path;
use link::workload::harness::End;
use model::error::{Result, failed};
use model::plan::workload::Workload;
use model::report::Outcome;

pub fn run(end: &End) -> Result<Outcome> {
    with_data_path!(&end.port.device, end.case.params.data_path.api, run_on(end))
}

fn run_on<P: DataPath>(end: &End) -> Result<Outcome> {
    match &end.case.params.workload {
        Some(Workload::Migrate(migration)) => migrate::run::<P>(end, migration),
        Some(Workload::Getput(rendezvous)) => getput::run::<P>(end, rendezvous),
        Some(Workload::Copy(copy)) => copy::run::<P>(end, copy),
        Some(Workload::Quorum(replication)) if end.is_client() => quorum::run::<P>(end, replication),
        Some(Workload::Quorum(_)) => replica::run::<P>(end),
        Some(Workload::Failover(method)) => failover::run::<P>(end, *method),
        Some(Workload::Setup(step)) => setup::run::<P>(end, *step),
        None => Err(failed!("a workload runs by itself, beside no other flow")),
    }
}
