//! Pure functions of reports: the rules that judge them, and the documents that show them.

pub mod acceptance;
mod best;
mod break_even;
pub mod compare;
pub mod fabric;
pub mod history;
mod kv_limit;
mod lagging;
pub mod limits;
pub mod paths;
pub mod peers;
mod planning;

mod rules;
#[cfg(test)]
mod samples;
pub mod settings;
mod slow_hop;

pub mod suspects;

pub mod view;

pub use self::break_even::break_even;
pub use self::kv_limit::find_kv_limit;
pub use self::lagging::find_lagging;
pub use self::planning::{Demand, planning};
pub use self::rules::findings;
pub use self::slow_hop::slow_hops;
use model::report::Report;

/// Adds the summaries that a report gets when its run ends.
pub fn summarise(report: &mut Report) {
    report.planning = planning(report, None);
    report.break_even = break_even(report);
}
