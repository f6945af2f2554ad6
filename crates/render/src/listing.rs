//! A table whose rows are printed as they come: with every column for a pipe, and made to fit on a terminal.

use std::collections::BTreeSet;

use model::document::{Column, ColumnKind, Row};
use model::units::{join, printable};
use textwrap::core::display_width;

use crate::grid::{self, GAP, pad};

const INDENT: &str = "    ";
const MOST_REASONS: usize = 5;

pub struct Listing {
    columns: Vec<Column>,
    width: Option<usize>,
    /// The columns that are in each row.
    shown: Vec<usize>,
    /// Those that have left the rows, in the order that they did.
    gave_way: Vec<usize>,
    /// The line above the latest rows.
    last_group: String,
    /// The remarks of skipped rows that were cut short.
    reasons: BTreeSet<String>,
}

impl Listing {
    /// `width` is the terminal's, if there is one.
    pub fn new(columns: Vec<Column>, width: Option<usize>) -> Self {
        let mut shown: Vec<_> = (0..columns.len()).filter(|at| columns[*at].kind != ColumnKind::Prose).collect();
        let mut gave_way = Vec::new();
        for turn in BTreeSet::from_iter(columns.iter().filter_map(|column| column.gives_way)) {
            let with_gaps: usize = shown.iter().map(|at| columns[*at].width + GAP.len()).sum();
            if width.is_some_and(|width| with_gaps > width + GAP.len()) {
                gave_way.extend(shown.extract_if(.., |at| columns[*at].gives_way == Some(turn)));
            }
        }
        Self { columns, width, shown, gave_way, last_group: String::new(), reasons: BTreeSet::new() }
    }

    fn padded<'a>(&self, text: impl Fn(usize) -> &'a str) -> String {
        let cells = self.shown.iter().map(|at| pad(text(*at), self.columns[*at].kind, self.columns[*at].width));
        join(cells, GAP).trim_end().to_owned()
    }

    pub fn headings(&self) -> String {
        self.padded(|at| &self.columns[at].heading) + "\n"
    }

    pub fn lines(&mut self, row: &Row) -> String {
        let mut lines = Vec::new();
        let group = self.group_of(row);
        if group != self.last_group {
            lines.push(format!("{group}:"));
            self.last_group = group;
        }
        lines.push(self.whole(row));
        lines.extend(row.parts.iter().map(|part| self.part(part)));
        for (column, cell) in self.columns.iter().zip(&row.cells) {
            if column.kind == ColumnKind::Prose && !cell.is_blank() {
                lines.push(format!("{INDENT}{}", printable(&cell.text)));
            }
        }
        if !row.inset.rows.is_empty() {
            let width = self.width.map(|width| width.saturating_sub(INDENT.len()));
            let inset = grid::fit(&row.inset.without_blank_columns(), width);
            lines.extend(inset.lines().map(|line| format!("{INDENT}{line}")));
        }
        lines.join("\n") + "\n"
    }

    fn group_of(&self, row: &Row) -> String {
        let is_above = |at: &usize| self.gave_way.contains(at) && self.columns[*at].kind != ColumnKind::Figure;
        let above = (0..self.columns.len()).filter(is_above);
        printable(&join(above.filter_map(|at| self.columns[at].in_words(&row.cells[at])), ", "))
    }

    fn whole(&mut self, row: &Row) -> String {
        let cells = self.padded(|at| &row.cells[at].text);
        let Some(remark) = row.remark.as_deref().map(printable) else { return cells };
        if cells.is_empty() {
            return remark;
        }
        let line = format!("{cells}{GAP}{remark}");
        let Some(width) = self.width.filter(|width| display_width(&line) > *width) else { return line };
        if row.is_skipped {
            self.reasons.insert(remark);
            return textwrap::wrap(&line, width.saturating_sub(1))[0].to_string() + "…";
        }
        format!("{cells}\n{INDENT}{remark}")
    }

    /// Its name follows its figures, or goes before them once the rows have been narrowed.
    fn part(&self, part: &Row) -> String {
        let name = printable(part.remark.as_deref().unwrap_or_default());
        if self.gave_way.is_empty() {
            let last = self.shown.last().copied();
            return self.padded(|at| if Some(at) == last { &name } else { &part.cells[at].text });
        }
        let cells = self.padded(|at| &part.cells[at].text);
        match cells.strip_prefix(&" ".repeat(display_width(&name) + 2 * GAP.len())) {
            Some(figures) => format!("{GAP}{name}{GAP}{figures}"),
            None => format!("{GAP}{name}:\n{cells}"),
        }
    }

    /// What the rows so far could not hold.
    pub fn footnotes(&self) -> String {
        let mut text: String = self.reasons.iter().take(MOST_REASONS).map(|reason| format!("{reason}\n")).collect();
        let left_out = self.gave_way.iter().map(|at| &self.columns[*at]).filter(|it| it.kind == ColumnKind::Figure);
        let left_out = join(left_out.map(|column| &column.heading), ", ");
        if !left_out.is_empty() {
            text += &format!("Left out to fit: {left_out}. A wider terminal or a pipe gets every column.\n");
        }
        text
    }
}
