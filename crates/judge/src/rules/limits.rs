//! A run missed a limit of `--expect` or of its suite.

use model::report::{Finding, FindingCode, Outcome, Place};

pub fn find(outcome: &Outcome) -> Vec<Finding> {
    let mut findings = Vec::new();
    for expectation in &outcome.expectations {
        if let Some(miss) = expectation.miss() {
            let finding = Finding::fail(FindingCode::Limit, miss).at(Place::of_case(&outcome.name));
            let finding = finding.with_figures(expectation.measured_in_words(), expectation.limit);
            if expectation.measured.is_none() && outcome.counts_only_what_was_sent() {
                findings.push(
                    finding.with_remedy(
                        "nothing tells what arrived, so use write-imm or send, with rdmabench at both ends",
                    ),
                );
            } else if outcome.has_lost_too_many_for(expectation.limit.metric) {
                findings.push(finding.with_remedy("too many messages were lost, and those have no latency"));
            } else {
                findings.push(finding);
            }
        }
    }
    findings
}
