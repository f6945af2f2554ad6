//! A report as a page in sections, whose size is bounded however large the report is.

use std::collections::HashMap;
use std::hash::Hash;

use model::document::{Block, Count, Document, Line, Row, Table, Tone};
use model::report::{Outcome, Planning, Report, Status};
use model::units::join;

use super::{ResultTable, conclusions, hosts, planning, verdict, warnings};

const MOST_RUNS: usize = 500;
/// The threads, directions and kinds of message beneath one run.
const MOST_PARTS: usize = 16;
const MOST_PHASES: usize = 500;
const MOST_CONCLUSIONS: usize = 500;
const MOST_ROWS: usize = 100;

pub fn page(report: &Report, planning: &[Planning]) -> Document {
    let mut page = Document::default();
    page.add(Block::Note(Tone::Caveat, report.caveat().unwrap_or_default().into()));
    if !report.complete {
        page.add(Block::Note(Tone::Caveat, "The run did not finish.".into()));
    }
    let warnings: Vec<_> = warnings(report).into_iter().map(Line::from).collect();
    let sections = [
        ("summary", "Summary", summary(report, planning, !warnings.is_empty())),
        ("results", "Results", results(report)),
        ("warnings", "Warnings", at_most(MOST_ROWS, warnings)),
        ("hosts", "Hosts", hosts::every_fact(report)),
    ];
    for (name, title, mut body) in sections {
        if body.blocks.is_empty() {
            body.add(Block::Note(Tone::Plain, "None.".into()));
        }
        page.add(Block::Section { name, title, body });
    }
    page
}

fn summary(report: &Report, planning: &[Planning], has_warnings: bool) -> Document {
    let mut summary = match &report.verdict {
        Some(found) => verdict::at_length(found),
        None => counts(report).into(),
    };
    if let Some(omitted @ 1..) = report.mesh.as_ref().map(|mesh| mesh.omitted_results) {
        let text = format!("Runs that are only in the mesh's matrices, and in no count or table: {omitted}.");
        summary.add(Block::Note(Tone::Omission, text));
    }
    if has_warnings {
        summary.add(Block::Note(Tone::Plain, "Some runs have warnings. Read them before using the figures.".into()));
    }
    let planned = &planning[..planning.len().min(MOST_ROWS)];
    let mut carried = planning::answer(planned);
    carried.add(planning::basis(planned));
    carried.add(omission("Rows", planned.len(), planning.len()));
    summary.add_titled("What the link carries", carried);
    summary.add_titled("Findings", at_most(MOST_CONCLUSIONS, conclusions(report)));
    summary.add_titled("Missed limits", troubles(report, misses));
    // A verdict has told of each cause once.
    if report.verdict.is_none() {
        summary.add_titled("Runs that did not succeed", troubles(report, failure));
    }
    summary
}

/// A search counts as one run.
fn counts(report: &Report) -> Block {
    let mut counts = Vec::new();
    let mut add = |number: usize, name: String, is_bad: bool| {
        counts.push(Count { number, name, tone: if is_bad && number > 0 { Tone::Bad } else { Tone::Plain } });
    };
    let finals = || report.results.iter().filter(|outcome| !outcome.is_search_step());
    for status in [Status::Ok, Status::Failed, Status::Skipped, Status::Interrupted] {
        let number = finals().filter(|outcome| outcome.status == status).count();
        add(number, status.to_string(), matches!(status, Status::Failed | Status::Interrupted));
    }
    let met = finals().flat_map(|outcome| &outcome.expectations).filter(|limit| limit.met == Some(true)).count();
    let missed = finals().flat_map(Outcome::misses).count();
    if met + missed > 0 {
        add(met, "limits met".into(), false);
        add(missed, "limits missed".into(), true);
    }
    Block::Counts(counts)
}

fn misses(outcome: &Outcome) -> Option<String> {
    outcome.misses().reduce(|all, next| format!("{all}; {next}"))
}

fn failure(outcome: &Outcome) -> Option<String> {
    let cause = outcome.error.as_deref().unwrap_or("no cause was recorded");
    (!outcome.is_ok()).then(|| format!("{}: {cause}", outcome.status))
}

/// A row for each run that has the trouble.
fn troubles(report: &Report, trouble: fn(&Outcome) -> Option<String>) -> Document {
    let all: Vec<_> = report.results.iter().filter(|outcome| trouble(outcome).is_some()).collect();
    // The many names of skipped cases must not crowd out another status.
    let kept = fair_share(&all, MOST_ROWS, |run| (run.status.to_string(), run.is_ok().then_some(&run.name)));
    let names = ResultTable::of(report).without_figures();
    let row = |outcome: &&Outcome| Row { remark: trouble(outcome), ..Row::new(names.row(outcome).cells) };
    let table = Table { columns: names.columns(), rows: kept.iter().map(row).collect() };
    Document::from_iter([omission("Rows", kept.len(), all.len()), Block::Listing(table)])
}

fn results(report: &Report) -> Document {
    let Some(first) = report.results.first() else { return Document::default() };
    let all = Vec::from_iter(&report.results);
    let kept = fair_share(&all, MOST_RUNS, |run| {
        (run.scenario.to_string(), run.status.to_string(), misses(run).is_some(), run.is_search_step())
    });
    let results = ResultTable::of(report);
    let mut table = results.table(kept.iter().copied());
    for (row, outcome) in table.rows.iter_mut().zip(&kept) {
        // A verdict has told of each cause once.
        if report.verdict.is_some() && !outcome.is_ok() {
            row.remark = Some(outcome.status.to_string());
        }
        row.remark = Some(remarks(outcome, row));
        row.parts.truncate(MOST_PARTS);
    }
    let phases: Vec<_> = table.rows.iter().enumerate().flat_map(|(at, row)| vec![at; row.inset.rows.len()]).collect();
    let kept_phases = fair_share(&phases, MOST_PHASES, |at| kept[at].scenario.to_string());
    for (at, row) in table.rows.iter_mut().enumerate() {
        row.inset.rows.truncate(kept_phases.iter().filter(|own| **own == at).count());
    }
    Document::from_iter([
        Block::Note(Tone::Aside, results.shared_settings(first)),
        omission("Runs", kept.len(), all.len()),
        Block::Listing(table),
        omission("Phases", kept_phases.len(), all.iter().map(|run| run.details.phases.len()).sum()),
    ])
}

/// Warnings and conclusions are in other sections, so a row says that it has some.
fn remarks(outcome: &Outcome, row: &Row) -> String {
    let mut remarks = Vec::from_iter(row.remark.clone());
    remarks.extend(outcome.capacity.as_ref().map(|found| found.conclusion()));
    let mut codes: Vec<_> = outcome.warnings.iter().map(|warning| &warning.code).collect();
    codes.dedup();
    if !codes.is_empty() {
        remarks.push(join(codes, ", "));
    }
    if row.parts.len() > MOST_PARTS {
        remarks.push(format!("rows left out beneath it: {}", row.parts.len() - MOST_PARTS));
    }
    remarks.join("; ")
}

fn at_most(most: usize, mut lines: Vec<Line>) -> Document {
    let omitted = omission("Lines", lines.len().min(most), lines.len());
    lines.truncate(most);
    Document::from_iter([Block::Lines(lines), omitted])
}

/// Says that only `kept` of `all` things are shown, and is empty if all are.
pub(super) fn omission(things: &str, kept: usize, all: usize) -> Block {
    if kept == all {
        return Block::Note(Tone::Omission, String::new());
    }
    Block::Note(Tone::Omission, format!("{things} left out: {} of {all}. The JSON report has them all.", all - kept))
}

/// At most `most` items, in their order, taken from each group in turn so that rare ones stay.
pub(super) fn fair_share<T: Copy, K: Eq + Hash>(items: &[T], most: usize, group: impl Fn(T) -> K) -> Vec<T> {
    let mut sizes = HashMap::<K, usize>::new();
    let mut turns = Vec::new();
    for (place, item) in items.iter().enumerate() {
        let size = sizes.entry(group(*item)).or_default();
        turns.push((*size, place));
        *size += 1;
    }
    turns.sort_unstable();
    turns.truncate(most);
    turns.sort_unstable_by_key(|(_, place)| *place);
    turns.into_iter().map(|(_, place)| items[place]).collect()
}
