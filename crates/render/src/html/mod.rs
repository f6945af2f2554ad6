//! A report as an HTML fragment, made of the tables and sentences that Markdown has.
//!
//! The plotting package finds each `<section>` by its class, and puts it in its own page.

mod hosts;
mod markup;
mod verdict;

use judge::settings::{self, Setting};
use model::report::{Outcome, Planning, Report, Status};
use model::units::join;

use self::markup::{element, fair_share, list, omission, paragraph, table, titled};
use super::table::{Row, Table};
use super::{phases, planning, summary};

const MOST_RUNS: usize = 500;
/// The threads, directions and kinds of message beneath one run.
const MOST_PARTS: usize = 16;
const MOST_PHASES: usize = 500;
const MOST_CONCLUSIONS: usize = 500;
const MOST_ROWS: usize = 100;

pub fn render(report: &Report, planning: &[Planning]) -> String {
    let runs = Runs::of(report);
    let warnings = summary::warnings(report);
    let unfinished = (!report.complete).then_some("The run did not finish.");
    let caveats = report.caveat().into_iter().chain(unfinished).map(|caveat| paragraph("caveat", caveat));
    let sections = [
        ("summary", "Summary", overview(&runs, planning, !warnings.is_empty())),
        ("results", "Results", runs.results() + &titled("Phases of workloads", runs.phases())),
        ("warnings", "Warnings", list(&warnings, MOST_ROWS)),
        ("hosts", "Hosts", origin(report) + &hosts::render(report)),
    ];
    let section = |(class, title, body): (&str, &str, String)| {
        let body = if body.is_empty() { paragraph("", "None.") } else { body };
        format!("<section class=\"{class}\">\n<h2>{title}</h2>\n{body}</section>\n")
    };
    caveats.chain(sections.map(section)).collect()
}

fn overview(runs: &Runs, planning: &[Planning], has_warnings: bool) -> String {
    let report = runs.report;
    let omitted = report.mesh.iter().map(|mesh| mesh.omitted_results).filter(|omitted| *omitted > 0).map(|omitted| {
        paragraph(
            "omitted",
            &format!("Runs that are only in the mesh's matrices, and in no count or table: {omitted}."),
        )
    });
    let planned = &planning[..planning.len().min(MOST_ROWS)];
    let carried = table(&planning::table(planned), |column| column > 0);
    let failure = |outcome: &Outcome| {
        let cause = outcome.error.as_deref().unwrap_or("no cause was recorded");
        (!outcome.is_ok()).then(|| format!("{}: {cause}", outcome.status))
    };
    let misses = |outcome: &Outcome| Some(join(outcome.misses(), "; ")).filter(|misses| !misses.is_empty());
    let advice = has_warnings.then(|| paragraph("", "Some runs have warnings. Read them before using the figures."));
    [
        report.verdict.as_ref().map_or_else(|| counts(report), verdict::render),
        omitted.collect(),
        advice.unwrap_or_default(),
        titled("Findings", list(&summary::conclusions(report), MOST_CONCLUSIONS)),
        titled("What the link carries", carried + &omission("Rows", planned.len(), planning.len())),
        titled("Missed limits", runs.troubles("missed", misses)),
        titled("Runs that did not succeed", runs.troubles("cause", failure)),
    ]
    .concat()
}

/// A search counts as one run.
fn counts(report: &Report) -> String {
    let tile = |count: usize, name: &str, is_bad: bool| {
        let class = if is_bad && count > 0 { " class=\"bad\"" } else { "" };
        format!("<li{class}>{} {name}</li>\n", element("b", "", &count.to_string()))
    };
    let finals = || report.results.iter().filter(|outcome| !outcome.is_search_step());
    let mut tiles = String::new();
    for status in [Status::Ok, Status::Failed, Status::Skipped, Status::Interrupted] {
        let count = finals().filter(|outcome| outcome.status == status).count();
        tiles += &tile(count, &status.to_string(), matches!(status, Status::Failed | Status::Interrupted));
    }
    let met = finals().flat_map(|outcome| &outcome.expectations).filter(|limit| limit.met == Some(true)).count();
    let missed = finals().flat_map(Outcome::misses).count();
    if met + missed > 0 {
        tiles += &tile(met, "limits met", false);
        tiles += &tile(missed, "limits missed", true);
    }
    format!("<ul class=\"counts\">\n{tiles}</ul>\n")
}

fn origin(report: &Report) -> String {
    let suite = report.suite.iter().map(|suite| format!("suite: {suite}"));
    let facts = [
        format!("command: {}", report.command),
        format!("started at {}, with rdmabench {}", report.started_at, report.tool_version),
    ];
    suite.chain(facts).map(|fact| paragraph("note", &fact)).collect()
}

/// The table of results, whose first columns also name the runs in the other tables.
struct Runs<'a> {
    report: &'a Report,
    table: Table,
    naming_columns: usize,
    /// Where it varies. The table has no column for it.
    workload: Option<&'static Setting>,
}

impl<'a> Runs<'a> {
    fn of(report: &'a Report) -> Self {
        let varied = settings::varied(report.results.iter());
        Self {
            report,
            table: Table::of(report),
            naming_columns: Table::of(report).without_figures().headings().cells.len(),
            workload: varied.into_iter().find(|setting| setting.heading == "workload"),
        }
    }

    fn workload(&self, outcome: &Outcome) -> String {
        self.workload.and_then(|setting| (setting.value)(outcome)).unwrap_or_default()
    }

    /// A table in which each row is a run's name, then one text, then any figures. A run is named once.
    fn beside(&self, headings: Vec<String>, rows: Vec<(&Outcome, Vec<String>)>) -> String {
        let joined = |name: &Row, workload, cells| [&name.cells[..self.naming_columns], &[workload], cells].concat();
        let mut all = vec![joined(&self.table.headings(), "workload".to_owned(), &headings)];
        for of_one_run in rows.chunk_by(|(a, _), (b, _)| std::ptr::eq(*a, *b)) {
            let (run, cells) = &of_one_run[0];
            all.push(joined(&self.table.rows(run)[0], self.workload(run), cells));
            let unnamed = vec![String::new(); self.naming_columns + 1];
            all.extend(of_one_run[1..].iter().map(|(_, cells)| [unnamed.as_slice(), cells].concat()));
        }
        let are_text: Vec<_> = self.table.are_text().take(self.naming_columns).collect();
        table(&all, |column| are_text.get(column).map_or(column > self.naming_columns + 1, |is| !is))
    }

    fn troubles(&self, heading: &str, trouble: impl Fn(&Outcome) -> Option<String>) -> String {
        let all: Vec<_> = self.report.results.iter().filter(|outcome| trouble(outcome).is_some()).collect();
        // Many names must not crowd out a status either.
        let name = |outcome: &'a Outcome| outcome.is_ok().then_some(&outcome.name);
        let kept = fair_share(&all, MOST_ROWS, |outcome| (outcome.status.to_string(), name(outcome)));
        let rows = kept.iter().map(|outcome| (*outcome, Vec::from_iter(trouble(outcome)))).collect();
        omission("Rows", kept.len(), all.len()) + &self.beside(vec![heading.to_owned()], rows)
    }

    fn results(&self) -> String {
        let Some(first) = self.report.results.first() else { return String::new() };
        let all: Vec<_> = self.report.results.iter().collect();
        let kept = fair_share(&all, MOST_RUNS, |outcome| {
            let has_misses = outcome.misses().next().is_some();
            (outcome.scenario.to_string(), outcome.status.to_string(), has_misses, outcome.is_search_step())
        });
        let are_text: Vec<_> = self.table.are_text().collect();
        let line = |mut row: Row, workload: String, remarks: String| {
            row.cells.resize(are_text.len(), String::new());
            row.cells.extend([workload, remarks]);
            row.cells
        };
        let mut lines = vec![line(self.table.headings(), "workload".into(), "remarks".into())];
        for outcome in &kept {
            let mut rows = self.table.rows(outcome).into_iter();
            let Some(whole) = rows.next() else { continue };
            let remarks = remarks(outcome, &whole, rows.len().saturating_sub(MOST_PARTS));
            lines.push(line(whole, self.workload(outcome), remarks));
            lines.extend(rows.take(MOST_PARTS).map(|part| line(part, String::new(), String::new())));
        }
        [
            paragraph("note", &summary::settings(&self.table, first)),
            omission("Runs", kept.len(), all.len()),
            table(&lines, |column| are_text.get(column) == Some(&false)),
        ]
        .concat()
    }

    fn phases(&self) -> String {
        let results = self.report.results.iter();
        let all: Vec<_> = results.flat_map(|run| run.details.phases.iter().map(move |phase| (run, phase))).collect();
        let kept = fair_share(&all, MOST_PHASES, |(outcome, _)| outcome.scenario.to_string());
        let chosen: Vec<_> = kept.iter().map(|(_, phase)| (*phase).clone()).collect();
        let mut cells = phases::table(&chosen).into_iter();
        let Some(headings) = cells.next() else { return String::new() };
        let rows = kept.iter().map(|(outcome, _)| *outcome).zip(cells).collect();
        omission("Phases", kept.len(), all.len()) + &self.beside(headings, rows)
    }
}

fn remarks(outcome: &Outcome, row: &Row, parts_left_out: usize) -> String {
    let mut codes: Vec<_> = outcome.warnings.iter().map(|warning| warning.code.to_string()).collect();
    codes.dedup();
    let remarks = [
        row.remark.clone(),
        outcome.capacity.as_ref().map(|found| found.conclusion()),
        (!codes.is_empty()).then(|| join(codes, ", ")),
        (parts_left_out > 0).then(|| format!("rows left out beneath it: {parts_left_out}")),
    ];
    join(remarks.into_iter().flatten(), "; ")
}
