//! A report as plain text.

use super::summary::{lone_sketch, notes, preface};
use super::table::Table;
use super::{columns, planning};
use crate::report::{Planning, Report};
use crate::units::join;

pub fn render(report: &Report, planning: &[Planning]) -> String {
    let table = Table::of(report);
    let paragraph = |lines: Vec<String>| lines.into_iter().map(|line| line + "\n").collect::<String>();
    let rows: String = report.results.iter().map(|outcome| table.lines(outcome)).collect();
    let parts = [
        paragraph(preface(report, &table)),
        table.line(&table.headings()) + &rows,
        lone_sketch(report).unwrap_or_default(),
        if planning.is_empty() { String::new() } else { columns::align(planning::table(planning), 1..9) },
        paragraph(notes(report)),
    ];
    join(parts.iter().filter(|part| !part.is_empty()), "\n")
}
