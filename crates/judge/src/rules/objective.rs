//! A search found nothing that meets its objective.

use model::report::{Finding, FindingCode, Outcome, Place, Report};
use model::units::join;

pub fn of_capacity(outcome: &Outcome) -> Vec<Finding> {
    let Some(capacity) = outcome.capacity.as_ref().filter(|found| found.max_rate_per_sec.is_none()) else {
        return Vec::new();
    };
    let finding = Finding::fail(FindingCode::Objective, capacity.conclusion()).at(Place::of_case(&outcome.name));
    vec![Finding { expected: Some(join(&capacity.slo, " and ")), ..finding }]
}

pub fn of_tuning(report: &Report) -> Vec<Finding> {
    let Some(tuning) = report.tuning.as_ref().filter(|tuning| tuning.best.is_none() && !tuning.slo.is_empty()) else {
        return Vec::new();
    };
    let objective = join(&tuning.slo, " and ");
    let finding = Finding::fail(FindingCode::Objective, format!("none of the settings tried meets {objective}"));
    vec![Finding { expected: Some(objective), ..finding }.at(Place::of_case("tune"))]
}
