//! A run failed, or was interrupted.

use model::report::{Finding, FindingCode, Outcome, Place};

pub fn find(outcome: &Outcome) -> Vec<Finding> {
    if !outcome.is_broken() {
        return Vec::new();
    }
    let cause = outcome.error.as_deref().unwrap_or("no cause was recorded");
    vec![Finding::fail(FindingCode::RunFailed, cause).at(Place::of_case(&outcome.name))]
}
