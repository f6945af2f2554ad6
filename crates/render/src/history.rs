//! A history for people, and for CI systems.

use std::collections::BTreeMap;

use judge::history::{CaseHistory, Course, History, LevelShift};
use model::stats::FEWEST_POINTS;
use model::units::{join, printable};

use super::columns;
use super::junit::{self, Ending, TestCase};
use super::markdown::{escape_markdown, markdown_list, markdown_table};

const HEADINGS: [&str; 8] = ["case", "figure", "reports", "first", "newest", "noise", "verdict", "note"];

fn percent(ratio: f64) -> String {
    if ratio < 100.0 { format!("{:+.1}%", (ratio - 1.0) * 100.0) } else { "over 100 times".into() }
}

fn findings(case: &CaseHistory, reports: usize) -> Vec<String> {
    let steps = case.steps.iter().map(|step| format!("{} at {}", percent(step.ratio), step.first));
    let drift = case.drift.iter().map(|drift| format!("drifts by {}", percent(drift.ratio)));
    let is_said = |file: &&String| case.steps.last().is_some_and(|step| step.first == **file);
    let first_bad = case.first_bad.iter().filter(|file| !is_said(file)).map(|file| format!("bad since {file}"));
    let is_absent = case.error.is_none() && case.points.last().is_some_and(|last| last.report + 1 < reports);
    let absent = is_absent.then(|| "not in the newest report".into());
    steps.chain(drift).chain(first_bad).chain(case.error.clone()).chain(absent).map(|text| printable(&text)).collect()
}

fn rows(history: &History) -> Vec<Vec<String>> {
    let row = |case: &CaseHistory| {
        let [first, newest] = [case.points.first(), case.points.last()]
            .map(|point| point.map_or("-".into(), |point| case.metric.format(point.value)));
        vec![
            printable(&case.label),
            case.metric.to_string(),
            case.points.len().to_string(),
            first,
            newest,
            case.noise.map_or("-".into(), |noise| format!("{:.1}%", noise * 100.0)),
            case.verdict.word().into(),
            findings(case, history.reports.len()).join("; "),
        ]
    };
    [HEADINGS.map(Into::into).into()].into_iter().chain(history.cases.iter().map(row)).collect()
}

fn preface(history: &History) -> Vec<String> {
    let ends = history.reports.first().zip(history.reports.last());
    let span =
        ends.map(|(first, last)| format!("{} reports, from {} to {}", history.reports.len(), first.time, last.time));
    let left_out = history.left_out.iter().map(|file| printable(&format!("left out: {}: {}", file.file, file.reason)));
    span.into_iter().chain(history.caveat.map(Into::into)).chain(left_out).collect()
}

/// A line for each report at which a case stepped or turned bad, with what was different about it.
fn turning_points(history: &History) -> Vec<String> {
    let mut steps = BTreeMap::<usize, Vec<&LevelShift>>::new();
    for case in &history.cases {
        case.steps.iter().for_each(|step| steps.entry(step.report).or_default().push(step));
        let first_bad =
            case.first_bad.as_ref().and_then(|file| history.reports.iter().position(|report| report.file == *file));
        first_bad.into_iter().for_each(|place| _ = steps.entry(place).or_default());
    }
    let line = |(place, steps): (usize, Vec<&LevelShift>)| {
        let report = &history.reports[place];
        let labels = report.labels.iter().map(|(key, value)| format!("{key}={value}"));
        let is_first_bad = history.cases.iter().any(|case| case.first_bad.as_ref() == Some(&report.file));
        let mut changes: Vec<_> = steps.iter().flat_map(|step| &step.changes).collect();
        changes.sort();
        changes.dedup();
        let changes = match changes.is_empty() {
            _ if steps.is_empty() => String::new(),
            true => ": nothing that a report records changed in the hosts".into(),
            false => format!(": {}", join(changes, "; ")),
        };
        let what = if is_first_bad { "first bad report" } else { "step at" };
        printable(&format!(
            "{what} {} ({}){changes}",
            report.file,
            join([report.time.clone()].into_iter().chain(labels), ", ")
        ))
    };
    steps.into_iter().map(line).collect()
}

fn summary(history: &History) -> String {
    let has_too_few = history.cases.iter().any(|case| case.verdict == Course::TooFew);
    let caution =
        if has_too_few { format!(" A case is judged from {FEWEST_POINTS} reports on.") } else { String::new() };
    format!("{}. Changes below {:.1}% are left out.{caution}", history.counts(), history.threshold * 100.0)
}

/// `width` is the terminal's, if there is one.
pub fn text(history: &History, width: Option<usize>) -> String {
    let paragraph = |lines: Vec<String>| lines.into_iter().map(|line| line + "\n").collect::<String>();
    let parts = [
        paragraph(preface(history)),
        columns::fit(rows(history), 2..6, width),
        paragraph(turning_points(history)),
        summary(history) + "\n",
    ];
    join(parts.iter().filter(|part| !part.is_empty()), "\n")
}

pub fn markdown(history: &History) -> String {
    format!(
        "**{}:** {}\n\n{}\n{}",
        if history.passed { "Passed" } else { "Failed" },
        escape_markdown(&summary(history)),
        markdown_table(&rows(history)),
        markdown_list(&[turning_points(history), preface(history)].concat())
    )
}

pub fn junit(history: &History) -> std::io::Result<String> {
    let test_case = |case: &CaseHistory| TestCase {
        class: case.scenario.to_string(),
        name: format!("{}, {}", case.label, case.metric),
        ending: match (case.verdict, &case.first_bad) {
            (verdict, Some(file)) => Ending::Failed(format!("{} since {file}", verdict.word())),
            (Course::Gone, _) => Ending::Skipped("no longer run".into()),
            (Course::TooFew, _) => Ending::Skipped("too few reports".into()),
            _ => Ending::Passed,
        },
        evidence: findings(case, history.reports.len())
            .into_iter()
            .chain(case.steps.iter().flat_map(|step| step.changes.clone()))
            .collect(),
    };
    let unfinished = (!history.newest_complete).then(|| TestCase {
        class: "run".into(),
        name: "the newest report".into(),
        ending: Ending::Failed("the run ended before its last case".into()),
        evidence: Vec::new(),
    });
    let cases: Vec<_> = history.cases.iter().map(test_case).chain(unfinished).collect();
    junit::document(&cases, &[preface(history), turning_points(history)].concat())
}
