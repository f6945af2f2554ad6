//! What the two ends do in each kind of case. Both run the same code, and differ by their role.

mod connect;
mod end;
mod transfer;
mod workload;

pub use self::end::{End, Peer, ServerLimits, StartGate};
pub use self::workload::FileStore;
use crate::device::Device;
use crate::error::Result;
use crate::plan::Case;
use crate::report::Outcome;

/// Runs a resolved case to its end, in step with the peer.
pub fn play<D: Device>(end: &End, device: &D, case: &Case) -> Result<Outcome> {
    let device = device.fresh()?;
    match &case.params.workload {
        Some(workload) => workload::play(end, &device, case, workload),
        None => transfer::play(end, &device, case),
    }
}
