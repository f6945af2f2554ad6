//! Reports, comparisons and histories as documents and checklists, which `render` writes in any format.

pub mod checklist;
mod compare;
mod conclusions;
mod history;
mod hosts;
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

pub use self::compare::comparison;
pub use self::conclusions::{conclusions, gpus};
pub use self::history::history;
pub use self::hosts::ends;
pub use self::page::page;
pub use self::results::ResultTable;
pub use self::sketch::sketch;
pub use self::verdict::verdict;
pub use self::warnings::warnings;

/// The most lines that one kind of conclusion takes.
const MOST_LINES: usize = 20;

/// Every run, in the order that they were printed as they ran. For a digest of bounded size, see [`page`].
pub fn report(report: &Report, planning: &[Planning]) -> Document {
    let results = ResultTable::of(report);
    let settings = report.results.first().map(|first| results.shared_settings(first));
    let mut document = report.verdict.as_ref().map(verdict::answer_first).unwrap_or_default();
    document.append(Document::from_iter([
        Block::lines(ends(report).into_iter().chain(settings)),
        Block::Listing(results.table(&report.results)),
        Block::Table(sketch(report)),
        Block::Table(planning::table(planning)),
        Block::Lines(notes(report)),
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
