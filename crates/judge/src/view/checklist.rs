//! What was judged, thing by thing. An item fails wherever the command's exit status was not 0.

use model::document::{Checklist, ChecklistItem, ColumnKind};
use model::report::{Finding, Report, Status, Verdict};

use super::{ResultTable, compare, history};
use crate::compare::{CaseVerdict, Comparison};
use crate::history::{Course, History};
use crate::rules;

pub fn of_report(report: &Report) -> Checklist {
    let (mut items, mut of_the_whole) = match &report.verdict {
        Some(verdict) => (of_verdict(verdict), Vec::new()),
        None => (of_results(report), rules::on_report(report)),
    };
    // A run that broke is why its report is incomplete, and need not fail twice.
    if !items.iter().any(ChecklistItem::fails) {
        of_the_whole.extend(rules::incomplete(report));
    }
    items.extend(about_the_whole("the whole run", &of_the_whole));
    let notes = super::notes(report).into_iter().map(|line| line.text);
    Checklist { items, notes: super::ends(report).into_iter().chain(notes).collect() }
}

fn about_the_whole(name: &str, findings: &[Finding]) -> Option<ChecklistItem> {
    (!findings.is_empty()).then(|| ChecklistItem::new("run", name, findings.into()))
}

fn of_results(report: &Report) -> Vec<ChecklistItem> {
    let results = ResultTable::of(report);
    let columns = results.columns();
    let mut items = Vec::new();
    for outcome in report.results.iter().filter(|outcome| !outcome.is_search_step()) {
        let mut item = ChecklistItem::new(outcome.scenario, &outcome.name, rules::on_run(outcome));
        for (column, cell) in columns.iter().zip(results.row(outcome).cells).skip(1) {
            let words = format!("{} {}", column.heading, cell.text);
            match column.kind {
                ColumnKind::Name | ColumnKind::Setting => item.name += &format!(", {words}"),
                _ if !cell.is_blank() => item.evidence.push(words),
                _ => {}
            }
        }
        if outcome.status == Status::Skipped {
            item.skipped = Some(outcome.error.as_deref().unwrap_or_default().into());
        }
        items.push(item);
    }
    items
}

/// One for each finding, each port that has none, and each check that was waived.
fn of_verdict(verdict: &Verdict) -> Vec<ChecklistItem> {
    let mut items = Vec::new();
    for finding in &verdict.findings {
        items.push(ChecklistItem::new("accept", format!("{}: {}", finding.place, finding.code), vec![finding.clone()]));
    }
    for port in verdict.ports.iter().filter(|port| port.codes.is_empty()) {
        items.push(ChecklistItem::new("accept", &port.place, Vec::new()));
    }
    for check in &verdict.skipped {
        items.push(ChecklistItem { skipped: Some("--skip".into()), ..ChecklistItem::new("accept", check, Vec::new()) });
    }
    items
}

pub fn of_comparison(comparison: &Comparison) -> Checklist {
    let mut items = Vec::new();
    for case in &comparison.cases {
        let mut item = ChecklistItem::new(case.scenario, &case.label, case.findings.clone());
        if matches!(case.verdict, CaseVerdict::Inconclusive | CaseVerdict::New) {
            item.skipped = Some(case.verdict.to_string());
        }
        item.evidence = case.checks.iter().map(|check| compare::cells(check).join(" ")).collect();
        item.evidence.extend(case.notes.clone());
        items.push(item);
    }
    items.extend(about_the_whole("the candidate", &comparison.findings));
    Checklist { items, notes: compare::preface(comparison) }
}

pub fn of_history(history: &History) -> Checklist {
    let mut items = Vec::new();
    for case in &history.cases {
        let mut item =
            ChecklistItem::new(case.scenario, format!("{}, {}", case.label, case.metric), case.findings.clone());
        item.skipped = match case.verdict {
            Course::Gone => Some("no longer run".into()),
            Course::CannotTell => Some("cannot tell".into()),
            Course::TooFew => Some("too few reports".into()),
            _ => None,
        };
        item.evidence = history::events(case, history);
        item.evidence.extend(case.steps.iter().flat_map(|step| step.changes.clone()));
        items.push(item);
    }
    items.extend(about_the_whole("the newest report", &history.findings));
    Checklist { items, notes: [history::preface(history), history::turning_points(history)].concat() }
}

#[cfg(test)]
mod tests {
    use model::report::Outcome;

    use super::*;
    use crate::compare::Gate;
    use crate::samples::{report_of, run_at};

    fn failing(checklist: &Checklist) -> Vec<&str> {
        checklist.items.iter().filter(|item| item.fails()).map(|item| item.name.as_str()).collect()
    }

    #[test]
    fn an_incomplete_report_fails_once() {
        let cut_short = |status| Report { complete: false, ..report_of(vec![Outcome { status, ..run_at(1.0) }]) };
        assert_eq!(failing(&of_report(&cut_short(Status::Ok))), ["the whole run"]);
        let interrupted = of_report(&cut_short(Status::Interrupted));
        assert!(matches!(failing(&interrupted)[..], [name] if name.starts_with("bw, ")), "{interrupted:?}");

        let gate = Gate { threshold: 0.05, strict: false, exact_only: true, metrics: Vec::new() };
        let comparison = Comparison::new(report_of(vec![run_at(1.0)]), cut_short(Status::Ok), gate).unwrap();
        assert_eq!(failing(&of_comparison(&comparison)), ["the candidate"]);
    }
}
