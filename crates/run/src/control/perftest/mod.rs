//! perftest's control protocol, for a far end that is a stock perftest. `docs/protocol.md` describes it.

mod finding;
pub mod messages;
mod negotiation;

pub mod wire;

pub use self::finding::{FarEnd, PerftestListener, PortAt, find_far_end};
pub use self::negotiation::{Agreement, agree};
pub use self::wire::{Waiting, Wire};
