//! Made-up results and reports for the tests.

use model::plan::{Case, Params, Scenario};
use model::report::{Outcome, Report, Throughput};

/// A run of `bw` on a line that allows 100 Gbit/s.
pub fn run_at(gbits: f64) -> Outcome {
    let mut run = Outcome::new(&Case::new(Scenario::Bw, Params::default()));
    run.name = "bw".into();
    run.flow = Throughput::new(1000, (gbits * 1e6) as u64, 8_000_000);
    run.details.line_gbits_per_sec = Some(100.0);
    run
}

pub fn report_of(results: Vec<Outcome>) -> Report {
    Report { results, complete: true, ..Report::new(String::new()) }
}
