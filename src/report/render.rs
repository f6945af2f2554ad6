//! A report for people: plain text and Markdown.

use comfy_table::{CellAlignment, presets};

use super::sketch::sketch;
use super::table::{Row, Table};
use super::{BreakEven, Host, Outcome, Phase, Planning, Report, Warning};
use crate::plan::Scenario;
use crate::units::{format_nanos, format_size, join, printable};

const MOST_HOSTS: usize = 16;

/// What was measured on.
pub fn ends(report: &Report) -> Vec<String> {
    let suite = report.suite.as_ref().map(|name| format!("suite: {}", printable(name)));
    let others = report
        .hosts
        .len()
        .checked_sub(MOST_HOSTS)
        .filter(|others| *others > 0)
        .map(|others| format!("and {others} more hosts"));
    suite
        .into_iter()
        .chain(report.hosts.iter().take(MOST_HOSTS).map(Host::to_string))
        .chain(others)
        .chain(report.caveat().map(Into::into))
        .collect()
}

/// What all rows share. `first` says which cores were used.
pub fn settings(table: &Table, first: &Outcome) -> String {
    let first = Some(first).filter(|first| first.is_ok() && first.ends.is_none() && table.constant.contains("threads"));
    let cores =
        first.into_iter().flat_map(|first| [("client", &first.params.cpus), ("server", &first.params.server_cpus)]);
    let cores = cores
        .filter(|(_, cores)| !cores.is_empty())
        .map(|(role, cores)| format!("{role} on core {}", join(cores, ",")));
    join(std::iter::once(table.constant.clone()).chain(cores), ", ")
}

fn preface(report: &Report, table: &Table) -> Vec<String> {
    ends(report).into_iter().chain(report.results.first().map(|first| settings(table, first))).collect()
}

/// The first warning of each kind, with how many results have one.
pub fn warnings(report: &Report) -> Vec<String> {
    let mut kinds: Vec<(&Outcome, &Warning, usize)> = Vec::new();
    let is_same = |a: &Warning, b: &Warning| a.code == b.code && (a.code != "idle_option" || a == b);
    for outcome in report.results.iter().filter(|outcome| !outcome.is_search_step()) {
        for (place, warning) in outcome.warnings.iter().enumerate() {
            match kinds.iter_mut().find(|(_, known, _)| is_same(known, warning)) {
                Some(_) if outcome.warnings[..place].iter().any(|earlier| is_same(earlier, warning)) => {}
                Some((.., others)) => *others += 1,
                None => kinds.push((outcome, warning, 0)),
            }
        }
    }
    let line = |(outcome, warning, others): (&Outcome, &Warning, usize)| match others {
        _ if report.results.len() == 1 => format!("warning: {}", warning.message),
        0 => format!("warning: {}: {}", outcome.name, warning.message),
        _ => format!("warning: {} (and {others} more): {}", outcome.name, warning.message),
    };
    kinds.into_iter().map(line).map(|line| printable(&line)).collect()
}

/// A histogram, where the report is of one latency case.
pub fn lone_sketch(report: &Report) -> Option<String> {
    let [outcome] = report.results.as_slice() else { return None };
    sketch(outcome.latency.as_ref().filter(|_| outcome.scenario == Scenario::Lat)?)
}

/// The answers of searches, migrations, rendezvous and meshes.
pub fn conclusions(report: &Report) -> Vec<String> {
    let line = |outcome: &Outcome| {
        Some(format!(
            "{}, {}: {}",
            outcome.name,
            format_size(outcome.params.size_bytes),
            outcome.capacity.as_ref()?.conclusion()
        ))
    };
    let downtime = |outcome: &Outcome| {
        let verdict = if outcome.details.converged? { "converged" } else { "did not converge" };
        Some(format!(
            "{}: {verdict}, with a downtime of {}",
            outcome.name,
            format_nanos(outcome.details.downtime_ns? as f64)
        ))
    };
    let of_results = report.results.iter().filter_map(|outcome| line(outcome).or_else(|| downtime(outcome)));
    of_results
        .chain(BreakEven::of(report).iter().map(BreakEven::conclusion))
        .chain(report.mesh.iter().flat_map(|mesh| mesh.conclusions(&report.hosts)))
        .map(|line| printable(&line))
        .collect()
}

fn table_of(report: &Report) -> Table {
    Table::new(&report.results, report.results.iter().any(|outcome| outcome.repeat > 1))
}

fn notes(report: &Report) -> Vec<String> {
    let unfinished =
        (!report.complete).then(|| "This report is incomplete: the run ended before its last case.".to_owned());
    conclusions(report).into_iter().chain(unfinished).chain(warnings(report)).collect()
}

pub fn text(report: &Report, planning: &[Planning]) -> String {
    let table = table_of(report);
    let paragraph = |lines: Vec<String>| lines.into_iter().map(|line| line + "\n").collect::<String>();
    let rows: String = report.results.iter().map(|outcome| table.lines(outcome)).collect();
    let parts = [
        paragraph(preface(report, &table)),
        table.line(&table.headings()) + &rows,
        lone_sketch(report).unwrap_or_default(),
        if planning.is_empty() { String::new() } else { columns(Planning::table(planning), 1..9) },
        paragraph(notes(report)),
    ];
    join(parts.iter().filter(|part| !part.is_empty()), "\n")
}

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

pub fn markdown(report: &Report, planning: &[Planning]) -> String {
    let table = table_of(report);
    let width = table.are_text().count();
    let row = |mut row: Row| {
        row.cells.resize(width, String::new());
        row.cells[width - 1] = row.remark.unwrap_or(row.cells[width - 1].clone());
        markdown_row(row.cells)
    };
    let phases = |outcome: &Outcome| {
        let title = format!(
            "{}, {}, {}:",
            outcome.name,
            format_size(outcome.params.size_bytes),
            outcome.params.workload.as_ref()?
        );
        Some(format!("{}\n\n{}", escape_markdown(&title), markdown_table(&Phase::table(&outcome.details.phases))))
    };
    let rule = markdown_row(table.are_text().map(|is_text| if is_text { ":--" } else { "--:" }));
    let rows: String = report.results.iter().flat_map(|outcome| table.rows(outcome)).map(row).collect();
    let parts = [
        markdown_list(&preface(report, &table)),
        row(table.headings()) + &rule + &rows,
        join(report.results.iter().filter_map(phases), "\n"),
        markdown_table(&Planning::table(planning)),
        markdown_list(&notes(report)),
    ];
    join(parts.iter().filter(|part| !part.is_empty()), "\n")
}

/// Aligned columns. Those in `figures` are set to the right.
pub fn columns(rows: impl IntoIterator<Item = Vec<String>>, figures: std::ops::Range<usize>) -> String {
    let mut table = comfy_table::Table::new();
    table.load_style(presets::NOTHING).add_rows(rows);
    for (place, column) in table.column_iter_mut().enumerate() {
        column.set_padding((0, 2));
        column.set_cell_alignment(if figures.contains(&place) { CellAlignment::Right } else { CellAlignment::Left });
    }
    table.trim_fmt() + "\n"
}

/// Headings and rows, without the columns that no row has. Empty for no rows.
pub fn used_columns<const N: usize>(rows: &[[(&str, Option<String>); N]]) -> Vec<Vec<String>> {
    let used: Vec<_> = (0..N).filter(|column| rows.iter().any(|row| row[*column].1.is_some())).collect();
    let headings = rows.first().map(|row| used.iter().map(|column| row[*column].0.to_owned()).collect());
    let body =
        rows.iter().map(|row| used.iter().map(|column| row[*column].1.clone().unwrap_or_else(|| "-".into())).collect());
    headings.into_iter().chain(body).collect()
}
