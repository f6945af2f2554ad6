//! A comparison for people, and for CI systems.

use judge::compare::{CaseComparison, CaseVerdict, Comparison, FigureCheck};
use model::stats::ChangeKind;
use model::units::printable;

use super::columns;
use super::junit::{self, Ending, TestCase};
use super::markdown::{escape_markdown, markdown_list, markdown_row};

const HEADINGS: [&str; 8] = ["case", "figure", "baseline", "candidate", "change", "interval", "verdict", "note"];

fn percent(ratio: f64) -> String {
    if ratio < 100.0 { format!("{:+.1}%", (ratio - 1.0) * 100.0) } else { "any".into() }
}

fn cells(check: &FigureCheck) -> [String; 6] {
    let interval = check.interval.map(|(low, high)| format!("{} to {}", percent(low), percent(high)));
    [
        check.metric.to_string(),
        check.metric.format(check.baseline),
        check.metric.format(check.candidate),
        check.ratio.map(percent).unwrap_or_default(),
        interval.unwrap_or_else(|| if check.exact { "exact" } else { "none" }.into()),
        check.verdict.to_string(),
    ]
}

/// Exact checks get a row only where they differ.
fn rows(case: &CaseComparison) -> Vec<Vec<String>> {
    let shown = case.checks.iter().filter(|check| !check.exact || check.verdict != ChangeKind::Unchanged);
    let mut rows: Vec<_> = shown.map(cells).collect();
    if rows.is_empty() {
        rows.push(["", "", "", "", "", &case.verdict.to_string()].map(Into::into));
    }
    let mut note = Some(printable(&case.notes.join("; ")));
    rows.into_iter()
        .map(|row| [&[printable(&case.label)], &row[..], &[note.take().unwrap_or_default()]].concat())
        .collect()
}

fn preface(comparison: &Comparison) -> Vec<String> {
    let differences = comparison.environment.iter().map(|difference| format!("differs: {difference}"));
    comparison.caveat.map(Into::into).into_iter().chain(differences).collect()
}

fn summary(comparison: &Comparison) -> String {
    let exact = comparison.cases.iter().flat_map(|case| &case.checks).filter(|check| check.exact);
    let same = exact.clone().filter(|check| check.verdict == ChangeKind::Unchanged).count();
    let threshold = comparison.gate.threshold * 100.0;
    let confidence = comparison.confidence * 100.0;
    let timed = format!(" Threshold {threshold:.1}%; all intervals hold together with {confidence:.0}% confidence.");
    let timed = if comparison.gate.exact_only { "" } else { &timed };
    format!("{}; {same} of {} exact checks unchanged.{timed}", comparison.counts(), exact.count())
}

/// A comparison that passes for want of evidence must not be taken for one that found nothing wrong.
fn caution(comparison: &Comparison) -> Option<String> {
    let count = |verdict| comparison.cases.iter().filter(|case| case.verdict == verdict).count();
    let (open, all) = (count(CaseVerdict::Inconclusive), comparison.cases.len());
    let what = if open + count(CaseVerdict::New) == all {
        "Nothing could be judged".into()
    } else {
        format!("{open} of {all} cases could not be judged")
    };
    let how = "To gate on this, measure both sides with --repeat 5 or more, and compare with --strict.";
    (open > 0 && comparison.passed).then(|| format!("{what}. {how}\n"))
}

/// `width` is the terminal's, if there is one.
pub fn text(comparison: &Comparison, width: Option<usize>) -> String {
    let preface: String = preface(comparison).into_iter().map(|line| line + "\n").collect();
    let rows = [HEADINGS.map(Into::into).into()].into_iter().chain(comparison.cases.iter().flat_map(rows));
    let table = columns::fit(rows.collect(), 2..6, width);
    format!("{preface}\n{table}\n{}\n{}", summary(comparison), caution(comparison).unwrap_or_default())
        .trim_start()
        .to_owned()
}

pub fn markdown(comparison: &Comparison) -> String {
    let rule = markdown_row((0..HEADINGS.len()).map(|place| if (2..6).contains(&place) { "--:" } else { ":--" }));
    let rows: String = comparison.cases.iter().flat_map(rows).map(markdown_row).collect();
    let summary = escape_markdown(&summary(comparison));
    let preface = markdown_list(&preface(comparison));
    let caution = caution(comparison).map_or(String::new(), |caution| format!("\n{caution}"));
    format!(
        "**{}:** {summary}\n\n{}{rule}{rows}\n{preface}{caution}",
        if comparison.passed { "Passed" } else { "Failed" },
        markdown_row(HEADINGS)
    )
}

pub fn junit(comparison: &Comparison) -> std::io::Result<String> {
    let test_case = |case: &CaseComparison| TestCase {
        class: case.scenario.to_string(),
        name: case.label.clone(),
        ending: match case.verdict {
            verdict if case.findings.iter().any(model::report::Finding::fails) => Ending::Failed(verdict.to_string()),
            verdict @ (CaseVerdict::Inconclusive | CaseVerdict::New) => Ending::Skipped(verdict.to_string()),
            _ => Ending::Passed,
        },
        evidence: case.checks.iter().map(|check| cells(check).join(" ")).chain(case.notes.iter().cloned()).collect(),
    };
    junit::document(&Vec::from_iter(comparison.cases.iter().map(test_case)), &preface(comparison))
}
