//! Setting up the queue pair over which a receiver paces its sender, on iWARP.

use device::{AccessFlags, DataPath};
use engine::{CREDIT_QUEUE_DEPTH, CREDIT_VALUES, CreditReader, CreditWriter};
use model::error::{Result, failed};

use super::plan::TransferPlan;
use crate::control::messages::RemoteBuffers;
use crate::scenario::harness::Harness;

/// Both ends call this together, for each thread. Each gets both sides, and uses those that it needs.
pub fn connect<P: DataPath>(
    harness: &Harness<P>,
    plan: &TransferPlan,
    port: usize,
) -> Result<(CreditReader, CreditWriter<P>)> {
    let control = harness.control();
    let counts = harness.new_control_region(port, plan.qps, AccessFlags::WRITE)?;
    let values = harness.new_control_region(port, CREDIT_VALUES, AccessFlags::LOCAL)?;
    let mut path = harness.create_control_qp(port, CREDIT_QUEUE_DEPTH, AccessFlags::WRITE)?;
    let RemoteBuffers(theirs) = control.exchange(Ok(RemoteBuffers(vec![counts.remote()])))?;
    let remote = theirs.first().filter(|remote| remote.size() == plan.qps);
    let remote = *remote.ok_or_else(|| failed!("the peer offers other memory than was agreed"))?;
    harness.connect(harness.end.peer(), port, &mut path, 0..1)?;
    let per_grant = plan.params.receives_per_grant();
    Ok((
        CreditReader::new(counts, plan.qps, plan.params.queues.recv_depth.unwrap_or(0), per_grant)?,
        CreditWriter::new(path, values, remote, per_grant, control.timeout())?,
    ))
}
