//! What one monitor says to another: a greeting over TCP, and then probes and their answers as datagrams.

mod greeting;
mod peer_list;
mod station;
mod wire;

pub use self::greeting::{GreetingFailure, MonitorCard, MonitorPort, answer_greeting, greet};
pub use self::peer_list::{ListedPeer, parse_peers};
pub use self::station::{FarStation, Fate, Station};
pub use crate::words::new_ticket;

/// The one after a server's, so that a host can run both.
pub const DEFAULT_PORT: u16 = crate::control::DEFAULT_PORT + 1;
