//! Reports, comparisons and histories as documents and checklists, which `render` writes in any format.

pub mod checklist;
mod collective;
mod compare;
mod conclusions;
mod history;
mod hosts;
mod kv;
mod limits;
mod mesh;
mod page;
mod phases;
mod planning;
mod results;
mod sketch;
mod tuning;
mod verdict;
mod warnings;

use model::document::{Block, Document, Headline, Line};
use model::report::{Finding, Planning, Report};
use model::units::counted;

pub use self::compare::comparison;
pub use self::conclusions::{conclusions, gpus};
pub use self::history::history;
pub use self::hosts::ends;
pub use self::page::page;
pub use self::planning::answer as planning_answer;
pub use self::results::ResultTable;
pub use self::sketch::sketch;
pub use self::verdict::verdict;
pub use self::warnings::warnings;

/// The most lines that one kind of conclusion takes.
const MOST_LINES: usize = 20;

/// The answer, and then each run in the order that they were printed as they ran. For a digest of bounded size, see
/// [`page`].
pub fn report(report: &Report, planning: &[Planning]) -> Document {
    let results = ResultTable::of(report);
    let settings = report.results.first().map(|first| results.shared_settings(first));
    let mut document = report.verdict.as_ref().map(verdict::answer_first).unwrap_or_default();
    // The probes of a search, and the cases behind a verdict, would push the answer off the screen.
    let shown = Vec::from_iter(report.results.iter().filter(|run| report.verdict.is_none() && !run.is_search_step()));
    let mut notes = notes(report);
    if let left_out @ 1.. = report.results.len() - shown.len() {
        notes.push(format!("The {} behind this answer are in --format csv.", counted(left_out as u64, "run")).into());
    }
    document.append(planning::answer(planning));
    document.append(Document::from_iter([
        planning::basis(planning),
        Block::lines(ends(report).into_iter().chain(settings.filter(|_| !shown.is_empty()))),
        Block::Listing(results.table(shown)),
        Block::Table(sketch(report)),
        Block::Lines(notes),
    ]));
    document
}

fn notes(report: &Report) -> Vec<Line> {
    let mut lines = conclusions(report);
    if !report.complete {
        lines.push(format!("This report is incomplete: {}.", report.why_incomplete()).into());
    }
    lines.extend(warnings(report).into_iter().map(Line::from));
    lines
}

/// Those of a comparison or a history that no row shows.
fn other_findings(findings: &[Finding]) -> Block {
    let more = (findings.len() > MOST_LINES).then(|| format!("and {} more findings", findings.len() - MOST_LINES));
    Block::lines(findings.iter().take(MOST_LINES).map(ToString::to_string).chain(more))
}

/// Of a comparison or a history.
fn gate_headline(passed: bool, text: String) -> Block {
    Block::Headline(Headline { passed, word: if passed { "Passed" } else { "Failed" }, text })
}

/// `None` for a ratio so large that its digits mean nothing.
fn change_in_percent(ratio: f64) -> Option<String> {
    (ratio < 100.0).then(|| format!("{:+.1}%", (ratio - 1.0) * 100.0))
}
