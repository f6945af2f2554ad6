//! `compare`

use std::path::PathBuf;

use clap::Args;
use judge::compare::{Comparison, Gate, keep_only_figures};
use judge::view;
use model::error::Result;
use model::plan::Metric;
use model::report::Report;
use model::units::{Parsed, parse_percent};

use super::format::GateFormat;

#[derive(Args)]
pub struct Compare {
    /// The report to hold the other to
    baseline: PathBuf,
    candidate: PathBuf,
    /// The smallest change that matters
    #[arg(long, value_parser = parse_percent, default_value = "5%", value_name = "SHARE")]
    threshold: f64,
    /// Fail on any inconclusive case, and not only on one that looks worse
    #[arg(long)]
    strict: bool,
    /// Figures to compare, as in p50,p99 [default: each scenario's main one]
    #[arg(long, value_parser = timed_metric, value_delimiter = ',', value_name = "LIST")]
    metric: Vec<Metric>,
    /// Compare only what needs no clock: packets, completions, retransmits, loss and verification
    #[arg(long, conflicts_with_all = ["metric", "threshold"])]
    exact_only: bool,
    #[arg(long, default_value = "table", ignore_case = true)]
    format: GateFormat,
}

fn timed_metric(text: &str) -> Parsed<Metric> {
    let metric = Metric::parse(text)?;
    if Metric::EXACT.contains(&metric) { Err(format!("{metric} is always compared; leave it out")) } else { Ok(metric) }
}

impl Compare {
    pub fn run(self) -> Result<()> {
        let gate =
            Gate { threshold: self.threshold, strict: self.strict, exact_only: self.exact_only, metrics: self.metric };
        let read = |path| Report::read_trimmed(path, keep_only_figures);
        let comparison = Comparison::new(read(&self.baseline)?, read(&self.candidate)?, gate)?;
        self.format.print(&comparison, view::comparison, view::checklist::of_comparison)?;
        comparison.outcome()
    }
}
