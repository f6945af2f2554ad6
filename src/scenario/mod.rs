//! What the two ends do in each kind of case. Both run the same code, and differ by their role.

mod connect;
mod session;
mod transfer;
mod workload;

pub use self::session::{Gate, Peer, Quota, Session};
pub use self::workload::Store;
use crate::device::Device;
use crate::error::Result;
use crate::plan::Case;
use crate::report::Outcome;

/// Runs a resolved case to its end, in step with the peer.
pub fn play<D: Device>(session: &Session, device: &D, case: &Case) -> Result<Outcome> {
    let device = device.fresh()?;
    match &case.params.workload {
        Some(workload) => workload::play(session, &device, case, workload),
        None => transfer::play(session, &device, case),
    }
}
