//! Negotiating, connecting and running. The one place that chooses a device.

mod client;
mod link;
mod server;
mod sweep;
mod verdict;

pub use self::client::{Client, Reach, Target};
pub use self::server::{Event, Server};
pub use self::sweep::{Observer, sweep};
