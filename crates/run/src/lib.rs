//! Running a plan: one driver takes a strategy's steps to an executor, and keeps the report.

mod clients;
mod driver;
mod executor;
#[cfg(test)]
mod fake;
pub mod group;
mod journal;
mod lobby;
pub mod monitor;
mod server;
pub mod strategy;

pub use self::driver::{Driver, Observer, Strategy, drive};
pub use self::executor::{Executor, Job, OnInterval, Pairing, RailPorts, RankFacts, Results, Route, Step, timestamp};
pub use self::journal::Journal;
pub use self::server::{Event, OtherProtocol, Server};
