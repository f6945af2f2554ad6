//! The one rule for evidence that is too weak: a figure that looks worse by more than the threshold does not pass.

use model::plan::Metric;
use model::report::{Finding, FindingCode, Place};
use model::stats::Criteria;

/// `remedy` says what would settle it.
pub fn find(label: &str, metric: Metric, [was, is]: [f64; 2], threshold: f64, remedy: &str) -> Option<Finding> {
    if !(Criteria { threshold, risk: 0.0, more_is_better: metric.more_is_better() }).looks_worse(was, is) {
        return None;
    }
    let [was, is] = [was, is].map(|figure| metric.format(figure));
    let seen = format!("{metric} looks worse, from {was} to {is}, and that cannot be told from chance");
    let finding = Finding::fail(FindingCode::Inconclusive, seen).at(Place::of_case(label));
    Some(finding.with_figures(is, was).with_remedy(remedy))
}
