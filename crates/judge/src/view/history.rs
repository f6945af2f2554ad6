//! A history, with a row for each figure of each case.

use std::collections::{BTreeMap, BTreeSet};

use model::document::ColumnKind::{Figure, Name, Prose, Word};
use model::document::{Block, Document, Table};
use model::stats::FEWEST_POINTS;
use model::units::{counted, join};

use super::{change_in_percent, gate_headline, other_findings};
use crate::history::{CaseHistory, Course, History, LevelShift};

pub fn history(history: &History) -> Document {
    Document::from_iter([
        Block::lines(preface(history)),
        Block::Table(table(history)),
        Block::lines(turning_points(history)),
        other_findings(&history.findings),
        gate_headline(history.passed, summary(history)),
    ])
}

pub(super) fn preface(history: &History) -> Vec<String> {
    let mut lines = Vec::new();
    if let Some((first, last)) = history.reports.first().zip(history.reports.last()) {
        lines.push(format!(
            "{}, from {} to {}",
            counted(history.reports.len() as u64, "report"),
            first.time,
            last.time
        ));
    }
    lines.extend(history.caveat.map(Into::into));
    lines.extend(history.left_out.iter().map(|file| format!("left out: {}: {}", file.file, file.reason)));
    lines
}

fn table(history: &History) -> Table {
    let mut table = Table::new(&[
        ("case", Name),
        ("figure", Name),
        ("reports", Figure),
        ("first", Figure),
        ("newest", Figure),
        ("noise", Figure),
        ("verdict", Word),
        ("note", Prose),
    ]);
    for case in &history.cases {
        table.add([
            Some(case.label.clone()),
            Some(case.metric.to_string()),
            Some(case.points.len().to_string()),
            case.points.first().map(|first| case.metric.format(first.value)),
            case.points.last().map(|newest| case.metric.format(newest.value)),
            case.noise.map(|noise| format!("{:.1}%", noise * 100.0)),
            Some(case.verdict.word().into()),
            Some(events(case, history).join("; ")),
        ]);
    }
    table
}

/// What has happened to one case.
pub(super) fn events(case: &CaseHistory, history: &History) -> Vec<String> {
    let percent = |ratio| change_in_percent(ratio).unwrap_or("over 100 times".into());
    let mut events: Vec<_> =
        case.steps.iter().map(|step| format!("{} at {}", percent(step.ratio), step.first)).collect();
    if let Some(drift) = &case.drift {
        events.push(format!("drifts by {}", percent(drift.ratio)));
    }
    if let Some(file) = &case.first_bad
        && case.steps.last().is_none_or(|step| step.first != *file)
    {
        events.push(format!("bad since {file}"));
    }
    if let (Course::CannotTell, Some(least)) = (case.verdict, case.least_change) {
        events.push(format!("the least change that this series could show is {:.1}%", least * 100.0));
    }
    if case.first_bad.is_none() {
        events.extend(case.findings.iter().map(|finding| finding.message.clone()));
    }
    if let Some(error) = &case.error {
        events.push(error.clone());
    } else if case.points.last().is_some_and(|last| last.report + 1 < history.reports.len()) {
        events.push("not in the newest report".into());
    }
    events
}

/// A line for each report at which a case stepped or turned bad, with what was different about it.
pub(super) fn turning_points(history: &History) -> Vec<String> {
    let first_bad: BTreeSet<_> = history.cases.iter().flat_map(|case| &case.first_bad).collect();
    let mut steps = BTreeMap::<usize, Vec<&LevelShift>>::new();
    for step in history.cases.iter().flat_map(|case| &case.steps) {
        steps.entry(step.report).or_default().push(step);
    }
    let mut lines = Vec::new();
    for (place, report) in history.reports.iter().enumerate() {
        let what = match steps.get(&place) {
            _ if first_bad.contains(&report.file) => "first bad report",
            Some(_) => "step at",
            None => continue,
        };
        let labels = report.labels.iter().map(|(key, value)| format!(", {key}={value}"));
        let mut line = format!("{what} {} ({}{})", report.file, report.time, String::from_iter(labels));
        if let Some(steps) = steps.get(&place) {
            let changes = join(BTreeSet::from_iter(steps.iter().flat_map(|step| &step.changes)), "; ");
            line += ": ";
            line += if changes.is_empty() { "nothing that a report records changed in the hosts" } else { &changes };
        }
        lines.push(line);
    }
    lines
}

fn summary(history: &History) -> String {
    let mut summary = format!("{}. Changes below {:.1}% are left out.", history.counts(), history.threshold * 100.0);
    if history.cases.iter().any(|case| case.verdict == Course::TooFew) {
        summary += &format!(" A case is judged from {FEWEST_POINTS} reports on.");
    }
    summary
}
