//! A report as plain text.

use model::report::{Planning, Report};
use model::units::join;

use super::listing::Listing;
use super::summary::{lone_sketch, notes, preface};
use super::table::Table;
use super::{columns, planning};

/// `width` is the terminal's, if there is one.
pub fn render(report: &Report, planning: &[Planning], width: Option<usize>) -> String {
    let mut listing = Listing::new(Table::of(report), &report.results, width);
    let paragraph = |lines: Vec<String>| lines.into_iter().map(|line| line + "\n").collect::<String>();
    let rows: String = report.results.iter().map(|outcome| listing.lines(outcome)).collect();
    let parts = [
        paragraph(preface(report, &listing.table)),
        listing.headings() + &rows + &paragraph(listing.footnotes(&report.results)),
        lone_sketch(report).unwrap_or_default(),
        if planning.is_empty() { String::new() } else { columns::fit(planning::table(planning), 1..9, width) },
        paragraph(notes(report)),
        report.verdict.as_ref().map(|verdict| super::verdict::text(verdict, width)).unwrap_or_default(),
    ];
    join(parts.iter().filter(|part| !part.is_empty()), "\n")
}
