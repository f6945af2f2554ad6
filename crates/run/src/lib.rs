//! Negotiating, connecting and running. The one place that chooses a device.

mod acceptance;
mod background;
mod capacity;
mod check;
mod client;
mod clients;
pub mod control;
mod journal;
mod link;
pub mod mesh;
pub mod perftest;
mod port_choice;
mod probe;
mod rail_choice;
mod record;
pub mod scenario;
mod server;
mod session;
mod soak;
pub mod ssh;
mod sweep;
mod tune;

pub use self::acceptance::accept;
pub use self::check::{CheckReport, Step};
pub use self::client::{Client, ClientConfig, Target};

pub use self::journal::Journal;
pub use self::record::record;
pub use self::server::{Event, Server};
pub use self::sweep::{Observer, sweep, sweep_with};
pub use self::tune::tune;
