//! The options of a soak, and where its intervals go.

use std::collections::HashMap;
use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use model::error::{Result, failed, usage};
use model::output::OutputKind;
use model::plan::{Plan, Soak};
use model::report::IntervalRecord;
use model::units::parse_duration;
use render::metrics::Metrics;

use super::live::Live;
use super::measure::Output;
use super::streams::{LAST_WRITES, MetricsTarget, is_stdout, lines_to};
use crate::cli::background_writer::BackgroundWriter;

#[derive(Args, Clone, Debug, Default)]
#[command(next_help_heading = "Soak")]
pub struct SoakArgs {
    /// Run in intervals, and print a row for each [default: 1s, with another of these options]
    #[arg(long, value_parser = parse_duration, value_name = "TIME")]
    interval: Option<Duration>,
    /// Append a JSON object for each interval; - is standard output
    #[arg(long, value_name = "FILE")]
    jsonl: Option<PathBuf>,
    /// Keep metrics in a textfile for node_exporter, or serve them as /metrics
    #[arg(long, value_parser = MetricsTarget::parse, value_name = "FILE|ADDR:PORT")]
    prometheus: Option<MetricsTarget>,
    /// After a failure, connect again and go on until the duration ends
    #[arg(long)]
    keep_going: bool,
}

impl SoakArgs {
    /// Takes from `other` what this leaves open.
    pub fn or(self, other: Self) -> Self {
        Self {
            interval: self.interval.or(other.interval),
            jsonl: self.jsonl.or(other.jsonl),
            prometheus: self.prometheus.or(other.prometheus),
            keep_going: self.keep_going || other.keep_going,
        }
    }

    /// The first of these options that was given.
    fn given(&self) -> Option<&'static str> {
        let options = [
            (self.interval.is_some(), "--interval"),
            (self.jsonl.is_some(), "--jsonl"),
            (self.prometheus.is_some(), "--prometheus"),
            (self.keep_going, "--keep-going"),
        ];
        options.into_iter().find_map(|(is_given, option)| is_given.then_some(option))
    }

    pub fn apply(&self, plan: &mut Plan) -> Result<()> {
        let Some(option) = self.given() else { return Ok(()) };
        let soak = Soak { interval: self.interval.unwrap_or(Soak::USUAL_INTERVAL), keeps_going: self.keep_going };
        plan.soak = Some(soak);
        soak.check(plan, option)
    }

    /// Fails now if an output could not be written later. Call this once the inputs have been read.
    pub fn live(&self, output: &Output) -> Result<Live> {
        if self.given().is_none() {
            return Ok(output.live());
        }
        let takes_stdout = self.jsonl.as_deref().is_some_and(is_stdout);
        if takes_stdout && output.takes_stdout() {
            return Err(usage!("--json and --jsonl cannot both go to standard output; give one of them a file"));
        }
        let jsonl = self.jsonl.as_deref().map(|path| lines_to(path, OutputKind::SoakLines)).transpose()?;
        let metrics = self.prometheus.as_ref().map(MetricsOutput::start).transpose()?;
        Live::new(takes_stdout || output.takes_stdout()).for_soak(SoakOutputs { jsonl, metrics })
    }
}

type FlowKey = [Option<u32>; 2];

struct MetricsOutput {
    metrics: Metrics,
    textfile: Option<BackgroundWriter>,
    /// Those that each running flow has had.
    rails: HashMap<FlowKey, Vec<[Option<String>; 2]>>,
}

impl MetricsOutput {
    fn start(target: &MetricsTarget) -> Result<Self> {
        let metrics = Metrics::new().map_err(|error| failed!("cannot set up the metrics: {error}"))?;
        let served = metrics.clone();
        let textfile = target.start(move || served.text())?;
        Ok(Self { metrics, textfile, rails: HashMap::new() })
    }

    fn record(&mut self, records: &[IntervalRecord]) {
        if records.iter().all(|record| record.interval == 0) {
            self.metrics.begin_flows();
            self.rails.clear();
        }
        for record in records {
            let known = self.rails.entry([record.client.rank, record.server.rank]).or_default();
            for rail in &record.rails {
                let is_new = known.iter().all(|[client, _]| *client != rail.client_device);
                known.extend(is_new.then(|| [rail.client_device.clone(), rail.server_device.clone()]));
            }
            self.metrics.record(record, known);
        }
        self.textfile.iter().for_each(|textfile| textfile.write(self.metrics.text()));
    }
}

pub struct SoakOutputs {
    jsonl: Option<BackgroundWriter>,
    metrics: Option<MetricsOutput>,
}

impl SoakOutputs {
    pub fn record(&mut self, records: &[IntervalRecord]) {
        if let Some(jsonl) = &self.jsonl {
            jsonl.write(
                records
                    .iter()
                    .filter_map(|record| serde_json::to_string(record).ok())
                    .map(|line| line + "\n")
                    .collect(),
            );
        }
        self.metrics.iter_mut().for_each(|metrics| metrics.record(records));
    }

    pub fn finish(self) -> Result<()> {
        let writers = [self.jsonl, self.metrics.and_then(|metrics| metrics.textfile)];
        writers.into_iter().flatten().map(|writer| writer.finish(LAST_WRITES)).fold(Ok(()), Result::and)
    }
}
