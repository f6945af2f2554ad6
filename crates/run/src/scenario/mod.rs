//! What the two ends do in each kind of case. Both run the same code, and differ by their role.

mod copy;
mod end;
mod failover;
mod getput;
mod harness;
mod limits;
mod migrate;
mod own_settings;
mod qp_link;
mod quorum;
mod replica;
mod store;
mod transfer;

pub use self::end::{End, Peer, PortState, StartGate};
pub use self::harness::CaseContext;
pub use self::limits::ServerLimits;
pub use self::own_settings::OwnSettings;
pub use self::qp_link::QpLink;
pub use self::store::FileStore;
pub use self::transfer::perftest::{PerftestSession, connect_perftest};
use device::DataPath;
use model::error::Result;
use model::plan::workload::Workload;
use model::report::Outcome;

/// Runs a resolved case to its end, in step with the peer.
pub fn run<P: DataPath>(context: CaseContext<P>) -> Result<Outcome> {
    if let Some(session) = &context.end.perftest {
        return transfer::perftest::run(context, session);
    }
    match &context.case.params.workload {
        None => transfer::run(context),
        Some(Workload::Migrate(migration)) => migrate::run(context, migration),
        Some(Workload::Getput(rendezvous)) => getput::run(context, rendezvous),
        Some(Workload::Copy(copy)) => copy::run(context, copy),
        Some(Workload::Quorum(replication)) if context.end.is_client() => quorum::run(context, replication),
        Some(Workload::Quorum(_)) => replica::run(context),
        Some(Workload::Failover(method)) => failover::run(context, *method),
    }
}
