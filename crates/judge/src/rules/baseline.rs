//! A case is worse than in the baseline, or cannot be shown not to be.

use model::report::{Finding, FindingCode, Place, Severity};
use model::stats::ChangeKind;

use crate::compare::{CaseComparison, CaseVerdict, Gate};

pub fn find(case: &CaseComparison, gate: &Gate) -> Vec<Finding> {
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
