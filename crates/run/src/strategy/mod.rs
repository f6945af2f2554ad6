//! What to run next, given the results so far.

mod acceptance;
mod capacity;
mod check;
mod checks;
mod mesh_results;
mod pattern_sweep;
mod ring;
mod rounds;
mod survey;
mod sweep;
#[cfg(test)]
mod tests;
mod tune;
mod tune_search;

pub use self::acceptance::{Accept, accept};
pub use self::check::{CheckReport, CheckStep};
pub use self::pattern_sweep::PatternSweep;
pub use self::survey::FabricAcceptance;
pub use self::sweep::Sweep;
pub use self::tune::Tune;
