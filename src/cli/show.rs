//! `show`

use std::path::PathBuf;

use clap::{Args, ValueEnum};
use judge::{self, Demand, view};
use model::error::{Result, usage};
use model::report::{Planning, Report};
use model::units::{Parsed, Rate, parse_percent, parse_rate};
use render::csv::Rows;
use render::{console, csv, hlog, html, junit, markdown};
use serde_json::{Value, json};

use super::format::print_text;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Format {
    Table,
    Markdown,
    /// A fragment for a web page, with the summary, results, warnings and hosts
    Html,
    /// A row for each result
    Csv,
    /// As csv, with a further row for each rail and each multicast receiver
    CsvParts,
    /// CSV with a row for each finding, for a ticket system
    Findings,
    /// An HdrHistogram log, in nanoseconds
    Hlog,
    /// For CI systems: a test for each result, or for each port and finding of a verdict
    Junit,
    /// The summary alone
    Json,
}

#[derive(Args)]
pub struct Show {
    /// A file written by --json; - is standard input
    report: PathBuf,
    #[arg(long, default_value = "table", ignore_case = true)]
    format: Format,
    /// Work out the links and cores for this: bits (400Gbit/s), bytes (50GB/s) or messages (5M) a second
    #[arg(long, value_parser = demand, value_name = "RATE")]
    demand: Option<Rate>,
    /// The share of each link and core to leave unused [default: 0%]
    #[arg(long, value_parser = headroom, value_name = "SHARE", requires = "demand")]
    headroom: Option<f64>,
}

/// A link is often called 400G, and nobody means so many messages.
fn demand(text: &str) -> Parsed<Rate> {
    let bare = text.trim().trim_end_matches("/s");
    match parse_rate(text)? {
        Rate::Messages(count) if bare.ends_with(['G', 'g', 'T', 't']) => {
            Err(format!("write {bare}bit/s for bits, {bare}B/s for bytes, or {}M for messages", count / 1e6))
        }
        rate => Ok(rate),
    }
}

fn headroom(text: &str) -> Parsed<f64> {
    parse_percent(text).and_then(|share| if share < 1.0 { Ok(share) } else { Err("it must be below 100%".into()) })
}

impl Show {
    pub fn run(self) -> Result<()> {
        let report = Report::read(&self.report)?;
        let demand = self.demand.map(|rate| Demand { rate, headroom: self.headroom.unwrap_or(0.0) });
        let planning = judge::planning(&report, demand);
        if demand.is_some()
            && matches!(self.format, Format::Csv | Format::CsvParts | Format::Findings | Format::Hlog | Format::Junit)
        {
            return Err(usage!("that format has no summary for --demand; use table, markdown, html or json"));
        }
        if demand.is_some() && planning.is_empty() {
            return Err(usage!(
                "--demand needs a result of bw, or a search that found a rate, and this report has none"
            ));
        }
        if demand.is_some() && planning.iter().all(|summary| summary.cores_needed.is_none()) {
            console::note("note: this report does not have the cost of a message, so measure again to learn the cores");
        }
        let has_parts = report.results.iter().any(|run| run.rails.len() > 1 || run.details.receivers.len() > 1);
        if self.format == Format::Csv && has_parts {
            console::note("note: --format csv-parts adds a row for each rail and each receiver");
        }
        let written = match self.format {
            Format::Table => return print_text(&view::report(&report, &planning)),
            Format::Json => return console::print_json(&summary(&report, &planning)),
            Format::Markdown => markdown::write(&view::report(&report, &planning)),
            Format::Html => html::write(&view::page(&report, &planning)),
            Format::Junit => junit::write(&view::checklist::of_report(&report))?,
            Format::Csv => csv::write(&report, Rows::Results)?,
            Format::CsvParts => csv::write(&report, Rows::WithParts)?,
            Format::Findings => {
                let hosts_to_drain = report.verdict.as_ref().map_or(&[][..], |verdict| &verdict.hosts_to_drain);
                csv::write_findings(&judge::findings(&report), hosts_to_drain)?
            }
            Format::Hlog => hlog::write(&report)?,
        };
        console::print_verbatim(&written)
    }
}

fn summary(report: &Report, planning: &[Planning]) -> Value {
    json!({
        "caveat": report.caveat(),
        "planning": planning,
        "break_even": judge::break_even(report),
        "mesh": report.mesh,
        "verdict": report.verdict,
        "findings": judge::findings(report),
    })
}
