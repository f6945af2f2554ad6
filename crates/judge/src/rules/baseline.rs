//! A case is worse than in the baseline, or cannot be shown not to be.

use model::report::{Finding, FindingCode, Place, Severity};
use model::stats::ChangeKind;

use super::unsettled;
use crate::compare::{CaseComparison, CaseVerdict, Gate};

pub fn find(case: &CaseComparison, gate: &Gate) -> Vec<Finding> {
    if case.verdict == CaseVerdict::Inconclusive {
        let findings = unsettled_figures(case, gate);
        if !findings.is_empty() {
            return findings;
        }
    }
    let (severity, code) = match case.verdict {
        CaseVerdict::Regressed => return regressions(case),
        CaseVerdict::Failed => (Severity::Fail, FindingCode::Broken),
        CaseVerdict::Missing => (Severity::Fail, FindingCode::Missing),
        CaseVerdict::Inconclusive if gate.strict => (Severity::Fail, FindingCode::Inconclusive),
        CaseVerdict::Inconclusive => (Severity::Warn, FindingCode::Inconclusive),
        CaseVerdict::Improved | CaseVerdict::Unchanged | CaseVerdict::New => return Vec::new(),
    };
    let mut seen = case.verdict.to_string();
    if !case.notes.is_empty() {
        seen += &format!(": {}", case.notes.join("; "));
    }
    vec![Finding::new(severity, code, seen).at(Place::of_case(&case.label))]
}

fn regressions(case: &CaseComparison) -> Vec<Finding> {
    let mut findings = Vec::new();
    for check in case.checks.iter().filter(|check| check.verdict == ChangeKind::Regressed) {
        let [was, is] = [check.baseline, check.candidate].map(|figure| check.metric.format(figure));
        let finding = Finding::fail(FindingCode::Regressed, format!("{} regressed from {was} to {is}", check.metric));
        findings.push(finding.at(Place::of_case(&case.label)).with_figures(is, was));
    }
    findings
}

fn unsettled_figures(case: &CaseComparison, gate: &Gate) -> Vec<Finding> {
    let mut findings = Vec::new();
    for check in case.checks.iter().filter(|check| check.verdict == ChangeKind::Inconclusive) {
        let figures = [check.baseline, check.candidate];
        findings.extend(unsettled::find(
            &case.label,
            check.metric,
            figures,
            gate.threshold,
            &check.what_would_settle(),
        ));
    }
    findings
}
