//! A comparison, with a row for each figure of each case.

use model::document::ColumnKind::{Figure, Name, Prose, Word};
use model::document::{Block, Document, Table, Tone};
use model::stats::ChangeKind;

use super::{change_in_percent, gate_headline, other_findings};
use crate::compare::{CaseVerdict, Comparison, FigureCheck};

pub fn comparison(comparison: &Comparison) -> Document {
    Document::from_iter([
        Block::lines(preface(comparison)),
        Block::Table(table(comparison)),
        other_findings(&comparison.findings),
        gate_headline(comparison.passed, summary(comparison)),
        Block::Note(Tone::Caveat, caution(comparison).unwrap_or_default()),
    ])
}

pub(super) fn preface(comparison: &Comparison) -> Vec<String> {
    let differences = comparison.environment.iter().map(|difference| format!("differs: {difference}"));
    comparison.caveat.map(Into::into).into_iter().chain(differences).collect()
}

fn percent(ratio: f64) -> String {
    change_in_percent(ratio).unwrap_or("any".into())
}

pub(super) fn cells(check: &FigureCheck) -> [String; 6] {
    let interval = match check.interval {
        Some((low, high)) => format!("{} to {}", percent(low), percent(high)),
        None if check.exact => "exact".into(),
        None => "none".into(),
    };
    [
        check.metric.to_string(),
        check.metric.format(check.baseline),
        check.metric.format(check.candidate),
        check.ratio.map(percent).unwrap_or_default(),
        interval,
        check.verdict.to_string(),
    ]
}

fn table(comparison: &Comparison) -> Table {
    let mut table = Table::new(&[
        ("case", Name),
        ("figure", Name),
        ("baseline", Figure),
        ("candidate", Figure),
        ("change", Figure),
        ("interval", Figure),
        ("verdict", Word),
        ("note", Prose),
    ]);
    for case in &comparison.cases {
        // Exact checks get a row only where they differ.
        let shown = case.checks.iter().filter(|check| !check.exact || check.verdict != ChangeKind::Unchanged);
        let mut rows: Vec<_> = shown.map(cells).collect();
        if rows.is_empty() {
            rows.push(["", "", "", "", "", &case.verdict.to_string()].map(Into::into));
        }
        let mut note = case.notes.join("; ");
        for row in rows {
            table.add([case.label.clone()].into_iter().chain(row).chain([std::mem::take(&mut note)]));
        }
    }
    table
}

fn summary(comparison: &Comparison) -> String {
    let exact = comparison.cases.iter().flat_map(|case| &case.checks).filter(|check| check.exact);
    let same = exact.clone().filter(|check| check.verdict == ChangeKind::Unchanged).count();
    let mut summary = format!("{}; {same} of {} exact checks unchanged.", comparison.counts(), exact.count());
    if !comparison.gate.exact_only {
        let (threshold, confidence) = (comparison.gate.threshold * 100.0, comparison.confidence * 100.0);
        summary +=
            &format!(" Threshold {threshold:.1}%; all intervals hold together with {confidence:.0}% confidence.");
    }
    summary
}

/// A comparison that passes for want of evidence must not be taken for one that found nothing wrong.
fn caution(comparison: &Comparison) -> Option<String> {
    let count = |verdict| comparison.cases.iter().filter(|case| case.verdict == verdict).count();
    let (open, all) = (count(CaseVerdict::Inconclusive), comparison.cases.len());
    if open == 0 || !comparison.passed {
        return None;
    }
    let what = if open + count(CaseVerdict::New) == all {
        "Nothing could be judged".into()
    } else {
        format!("{open} of {all} cases could not be judged")
    };
    Some(format!(
        "{what}, and none looks worse. To be sure, measure both sides with --repeat 5 or more, and compare with --strict."
    ))
}
