//! A report as Markdown.

use model::report::{Outcome, Planning, Report, Verdict};
use model::units::{format_size, join, printable};

use super::summary::{notes, preface};
use super::table::{Row, Table};
use super::{phases, planning, verdict};

/// Keeps people's text from being read as markup.
pub fn escape_markdown(text: &str) -> String {
    let escape = |c: char| match c {
        '<' => "&lt;".into(),
        '>' => "&gt;".into(),
        '&' => "&amp;".into(),
        '\\' | '|' | '`' | '*' | '_' | '[' | ']' | '$' | '~' | '#' | '@' => format!("\\{c}"),
        _ => c.to_string(),
    };
    printable(text).chars().map(escape).collect()
}

pub fn markdown_row(cells: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    format!("| {} |\n", join(cells.into_iter().map(|cell| escape_markdown(cell.as_ref())), " | "))
}

pub fn markdown_list(lines: &[String]) -> String {
    lines.iter().map(|line| format!("- {}\n", escape_markdown(line))).collect()
}

/// The first row holds the headings.
pub fn markdown_table(rows: &[Vec<String>]) -> String {
    let Some((headings, body)) = rows.split_first() else { return String::new() };
    markdown_row(headings)
        + &markdown_row(headings.iter().map(|_| "---"))
        + &body.iter().map(markdown_row).collect::<String>()
}

fn verdict_section(found: &Verdict) -> String {
    let parts = [
        format!("**{}**\n", escape_markdown(&verdict::headline(found))),
        markdown_list(&[verdict::findings(found), verdict::notes(found)].concat()),
        markdown_table(&verdict::port_table(found)),
    ];
    parts.join("\n")
}

pub fn render(report: &Report, planning: &[Planning]) -> String {
    let table = Table::of(report);
    let width = table.are_text().count();
    let row = |mut row: Row| {
        row.cells.resize(width, String::new());
        row.cells[width - 1] = row.remark.unwrap_or(row.cells[width - 1].clone());
        markdown_row(row.cells)
    };
    let phase_table = |outcome: &Outcome| {
        let title = format!(
            "{}, {}, {}:",
            outcome.name,
            format_size(outcome.params.traffic.size_bytes),
            outcome.params.workload.as_ref()?
        );
        Some(format!("{}\n\n{}", escape_markdown(&title), markdown_table(&phases::table(&outcome.details.phases))))
    };
    let rule = markdown_row(table.are_text().map(|is_text| if is_text { ":--" } else { "--:" }));
    let rows: String = report.results.iter().flat_map(|outcome| table.rows(outcome)).map(row).collect();
    let parts = [
        report.verdict.as_ref().map(verdict_section).unwrap_or_default(),
        markdown_list(&preface(report, &table)),
        row(table.headings()) + &rule + &rows,
        join(report.results.iter().filter_map(phase_table), "\n"),
        markdown_table(&planning::table(planning)),
        markdown_list(&notes(report)),
    ];
    join(parts.iter().filter(|part| !part.is_empty()), "\n")
}
