//! Pure functions of reports.

pub mod acceptance;
mod best;
mod break_even;
pub mod compare;
pub mod fabric;
pub mod history;
mod lagging;
pub mod limits;
pub mod peers;
mod planning;
pub mod rails;
pub mod settings;
pub mod soak;
pub mod suspects;
pub mod tuning;

pub use self::best::{BestRow, best_rows};
pub use self::break_even::break_even;
pub use self::lagging::find_lagging;
pub use self::planning::{Demand, planning};
use model::report::Report;

/// Adds the summaries that a report gets when its run ends.
pub fn summarise(report: &mut Report) {
    report.planning = planning(report, None);
    report.break_even = break_even(report);
}
