//! A case is still failing, or still worse than it once was, in the last report that has it.

use model::report::{Finding, FindingCode, Place};

use super::unsettled;
use crate::history::{CaseHistory, Course};

pub fn find(case: &CaseHistory, threshold: f64) -> Vec<Finding> {
    let Some(first_bad) = &case.first_bad else { return Vec::from_iter(newest_figure(case, threshold)) };
    let seen = format!("{} since {first_bad}", case.verdict.word());
    let place = Place::of_case(&case.label);
    if case.verdict == Course::Failed {
        return vec![Finding::fail(FindingCode::Broken, seen).at(place)];
    }
    let levels = case.points.iter().filter_map(|point| point.level);
    let best = levels.reduce(if case.metric.more_is_better() { f64::max } else { f64::min });
    vec![Finding {
        measured: case.points.last().map(|newest| case.metric.format(newest.value)),
        expected: best.map(|best| case.metric.format(best)),
        ..Finding::fail(FindingCode::Regressed, seen).at(place)
    }]
}

fn newest_figure(case: &CaseHistory, threshold: f64) -> Option<Finding> {
    const REMEDY: &str = "more reports would settle it, or more repeats in each; a wider --threshold lets it pass";
    if case.verdict == Course::Gone {
        return None;
    }
    unsettled::find(&case.label, case.metric, [case.usual?, case.points.last()?.value], threshold, REMEDY)
}
