//! The best row of a sweep.

use std::collections::BTreeMap;

use model::plan::{Metric, Scenario};
use model::report::{Outcome, Report};
use model::stats::median;

pub struct BestRow<'a> {
    /// The first run of its case.
    pub first: &'a Outcome,
    /// The first of each case that it was held against, itself included.
    pub rivals: Vec<&'a Outcome>,
    pub metric: Metric,
    /// The median of its repeats.
    pub value: f64,
}

/// One for each name under which `lat` or `bw` ran with several settings.
pub fn best_rows(report: &Report) -> Vec<BestRow<'_>> {
    let is_plain = report.mesh.is_none() && report.verdict.is_none() && report.tuning.is_none() && report.complete;
    let counts = |outcome: &&Outcome| {
        let is_own = outcome.details.imported_from.is_none() && outcome.params.load.background.is_none();
        is_plain && is_own && outcome.is_ok() && matches!(outcome.scenario, Scenario::Lat | Scenario::Bw)
    };
    let mut sweeps = BTreeMap::<_, BTreeMap<usize, Vec<_>>>::new();
    for outcome in report.results.iter().filter(counts) {
        let name = (&outcome.name, outcome.scenario.title(&outcome.params));
        sweeps.entry(name).or_default().entry(outcome.case).or_default().push(outcome);
    }
    let mut rows: Vec<_> = sweeps.values().filter(|cases| cases.len() > 1).filter_map(best_of).collect();
    rows.sort_by_key(|row| row.first.case);
    rows
}

fn best_of<'a>(cases: &BTreeMap<usize, Vec<&'a Outcome>>) -> Option<BestRow<'a>> {
    let rivals: Vec<_> = cases.values().map(|runs| runs[0]).collect();
    // Empty messages have no bandwidth, so the largest size decides what the sweep is about.
    let metric = rivals.iter().max_by_key(|case| case.params.traffic.size_bytes)?.main_metric();
    let figures = cases
        .values()
        .filter_map(|runs| Some((runs[0], median(runs.iter().filter_map(|run| run.figure(metric)).collect())?)));
    let sign = if metric.more_is_better() { -1.0 } else { 1.0 };
    let (first, value) = figures.min_by(|a, b| (sign * a.1).total_cmp(&(sign * b.1)))?;
    Some(BestRow { first, rivals, metric, value })
}
