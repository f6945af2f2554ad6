//! What the two ends do in each kind of case. Both run the same code, and differ by their role.

mod session;
mod transfer;

pub use self::session::{Peer, Quota, Session};
use crate::device::Device;
use crate::error::Result;
use crate::plan::{Case, Scenario};
use crate::report::Outcome;

/// Runs a resolved case to its end, in step with the peer.
pub fn play<D: Device>(session: &Session, device: &D, case: &Case) -> Result<Outcome> {
    let device = device.fresh()?;
    match case.scenario {
        Scenario::Lat | Scenario::Bw | Scenario::Load | Scenario::Capacity => transfer::play(session, &device, case),
    }
}
