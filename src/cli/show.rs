//! `show`

use std::path::PathBuf;

use clap::{Args, ValueEnum};
use judge::{self, Demand};
use model::error::{Result, failed, usage};
use model::report::Report;
use model::units::{Parsed, Rate, parse_percent, parse_rate};
use render::console;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Format {
    Table,
    Markdown,
    /// A fragment for a web page, with the summary, results, warnings and hosts
    Html,
    Csv,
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
    /// Work out how many such links carry this: a bandwidth (400Gbit/s), or messages a second (5M)
    #[arg(long, value_parser = parse_rate, value_name = "RATE")]
    demand: Option<Rate>,
    /// The share of each link to leave unused [default: 0%]
    #[arg(long, value_parser = headroom, value_name = "SHARE", requires = "demand")]
    headroom: Option<f64>,
}

fn headroom(text: &str) -> Parsed<f64> {
    parse_percent(text).and_then(|share| if share < 1.0 { Ok(share) } else { Err("it must be below 100%".into()) })
}

impl Show {
    pub fn run(self) -> Result<()> {
        let report = Report::read(&self.report)?;
        let demand = self.demand.map(|rate| Demand { rate, headroom: self.headroom.unwrap_or(0.0) });
        let planning = judge::planning(&report, demand);
        if demand.is_some() && matches!(self.format, Format::Csv | Format::Hlog | Format::Junit) {
            return Err(usage!("that format has no summary for --demand; use table, markdown, html or json"));
        } else if demand.is_some() && planning.is_empty() {
            return Err(usage!("--demand needs a result of bw or capacity, and this report has none"));
        }
        match self.format {
            Format::Table => console::print(&render::text::render(&report, &planning, console::width(false))),
            Format::Markdown => console::print_verbatim(&render::markdown::render(&report, &planning)),
            Format::Html => console::print_verbatim(&render::html::render(&report, &planning)),
            Format::Csv => console::print_verbatim(&render::csv::render(&report)?),
            Format::Hlog => console::print_verbatim(&render::hlog::render(&report)?),
            Format::Junit => console::print_verbatim(
                &render::junit::render(&report).map_err(|error| failed!("cannot write XML: {error}"))?,
            ),
            Format::Json => console::print_json(
                &serde_json::json!({ "caveat": report.caveat(), "planning": planning, "break_even": judge::break_even(&report), "mesh": report.mesh, "verdict": report.verdict }),
            ),
        }
    }
}
