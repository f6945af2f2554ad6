//! A table whose rows are all known, as text that fits a terminal.

use model::document::{ColumnKind, Row, Table};
use model::units::{join, printable};
use textwrap::core::display_width;

pub const GAP: &str = "  ";

pub fn pad(text: &str, kind: ColumnKind, width: usize) -> String {
    let text = printable(text);
    let room = " ".repeat(width.saturating_sub(display_width(&text)));
    if kind.is_set_right() { room + &text } else { text + &room }
}

/// The headings, if there are any, and then a line for each row.
fn align(table: &Table) -> Vec<String> {
    let mut rows: Vec<Vec<&str>> = Vec::new();
    if table.columns.iter().any(|column| !column.heading.is_empty()) {
        rows.push(table.columns.iter().map(|column| column.heading.as_str()).collect());
    }
    rows.extend(table.rows.iter().map(|row| row.cells.iter().map(|cell| cell.text.as_str()).collect()));
    let width = |at: usize| rows.iter().map(|row| display_width(&printable(row[at]))).max().unwrap_or(0);
    let widths: Vec<_> = (0..table.columns.len()).map(width).collect();
    let line = |row: &Vec<&str>| {
        let cells = table.columns.iter().enumerate().map(|(at, column)| pad(row[at], column.kind, widths[at]));
        join(cells, GAP).trim_end().to_owned()
    };
    rows.iter().map(line).collect()
}

/// A table that is too wide first has what all its rows share put above it. If that is not enough, each row's name
/// and its prose get lines of their own, and at last each row becomes a paragraph.
pub fn fit(table: &Table, width: Option<usize>) -> String {
    let fits = |lines: &[String]| width.is_none_or(|width| lines.iter().all(|line| display_width(line) <= width));
    let whole = align(table);
    // Without headings, a cell means nothing outside its column.
    let has_headings = whole.len() > table.rows.len();
    if fits(&whole) || !has_headings || table.rows.is_empty() {
        return text_of(whole);
    }
    let first = &table.rows[0];
    let is_shared =
        |at: &usize| table.rows.len() > 1 && table.rows.iter().all(|row| row.cells[*at] == first.cells[*at]);
    let (shared, varied): (Vec<_>, Vec<_>) = (1..table.columns.len()).partition(is_shared);
    let mut lines = Vec::new();
    let shared = in_words(table, first, &shared);
    if !shared.is_empty() {
        lines.push(format!("in each row: {shared}"));
    }
    let narrower = table.select(&[&[0], &varied[..]].concat());
    let aligned = align(&narrower);
    if fits(&aligned) {
        lines.extend(aligned);
    } else {
        lines.extend(stacked(&narrower, fits).unwrap_or_else(|| paragraphs(&narrower)));
    }
    text_of(lines)
}

/// `None` if the figures alone are too wide.
fn stacked(table: &Table, fits: impl Fn(&[String]) -> bool) -> Option<Vec<String>> {
    let (mut names, mut prose, mut figures) = (Vec::new(), Vec::new(), Vec::new());
    for (at, column) in table.columns.iter().enumerate() {
        match column.kind {
            _ if at == 0 => names.push(at),
            ColumnKind::Name => names.push(at),
            ColumnKind::Prose => prose.push(at),
            _ => figures.push(at),
        }
    }
    let aligned: Vec<_> = align(&table.select(&figures)).iter().map(|line| format!("{GAP}{line}")).collect();
    if aligned.len() <= table.rows.len() || !fits(&aligned) {
        return None;
    }
    let texts = |row: &Row, columns: &[usize]| {
        join(columns.iter().map(|at| printable(&row.cells[*at].text)).filter(|text| !text.is_empty()), ", ")
    };
    let mut lines = vec![aligned[0].clone()];
    for (row, figures) in table.rows.iter().zip(&aligned[1..]) {
        lines.extend([texts(row, &names), figures.clone(), format!("{GAP}{}", texts(row, &prose))]);
    }
    lines.retain(|line| !line.trim().is_empty());
    Some(lines)
}

fn paragraphs(table: &Table) -> Vec<String> {
    let rest = Vec::from_iter(1..table.columns.len());
    let mut lines = Vec::new();
    for row in &table.rows {
        lines.extend([printable(&row.cells[0].text), format!("{GAP}{}", in_words(table, row, &rest))]);
    }
    lines.retain(|line| !line.trim().is_empty());
    lines
}

fn in_words(table: &Table, row: &Row, columns: &[usize]) -> String {
    printable(&join(columns.iter().filter_map(|at| table.columns[*at].in_words(&row.cells[*at])), ", "))
}

fn text_of(lines: Vec<String>) -> String {
    lines.into_iter().map(|line| line + "\n").collect()
}
