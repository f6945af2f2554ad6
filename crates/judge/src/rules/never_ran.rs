//! Skipping a cell of a sweep is no fault, unless nothing is left to judge.

use std::collections::HashSet;

use model::report::{Finding, FindingCode, Outcome, Place, Report, Status};
use model::units::join;

/// The cells of one sweep share both.
fn name_and_limits(outcome: &Outcome) -> (&str, String) {
    (&outcome.name, join(outcome.expectations.iter().map(|expectation| expectation.limit), ","))
}

pub fn find(report: &Report) -> Vec<Finding> {
    let Some(first) = report.results.first() else { return Vec::new() };
    let (skipped, started): (Vec<_>, Vec<_>) = report.results.iter().partition(|run| run.status == Status::Skipped);
    if started.is_empty() {
        let reason = first.error.clone().unwrap_or_default();
        return vec![Finding::fail(FindingCode::NothingRan, reason).at(Place::of_case(&first.name))];
    }
    let mut known: HashSet<_> = started.into_iter().map(name_and_limits).collect();
    let mut findings = Vec::new();
    for outcome in skipped {
        if !outcome.expectations.is_empty() && known.insert(name_and_limits(outcome)) {
            let finding = Finding::fail(FindingCode::Limit, "it has limits, but could not run");
            findings.push(finding.at(Place::of_case(&outcome.name)));
        }
    }
    findings
}
