//! The options of a soak, and where its intervals go.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::Args;
use link::control::Address;
use model::error::{Result, failed, usage};
use model::output::{OutputFile, OutputKind, stream};
use model::plan::{Plan, Soak};
use model::report::IntervalRecord;
use model::units::{Parsed, parse_duration};
use render::console;
use render::metrics::Metrics;

use super::live::Live;
use super::measure::Output;
use super::metrics_server;
use crate::cli::background_writer::BackgroundWriter;

/// How long a file may take for what is still waiting at the end.
const LAST_WRITES: Duration = Duration::from_secs(5);

#[derive(Clone, Debug)]
enum MetricsTarget {
    File(PathBuf),
    Http(Address),
}

impl MetricsTarget {
    fn parse(text: &str) -> Parsed<Self> {
        match text.rsplit_once(':').filter(|_| !text.contains('/')) {
            Some(("", port)) => {
                let port = port.parse().map_err(|_| format!("{port:?} is not a port from 1 to 65535"))?;
                Ok(Self::Http(Address { host: String::new(), port: Some(port), source: None }))
            }
            Some(_) => Address::parse(text).and_then(|address| {
                address
                    .port
                    .map(|_| Self::Http(address))
                    .ok_or("write an address with its port, as in [::1]:9400".into())
            }),
            None if text.is_empty()
                || text == "-"
                || text.parse::<u16>().is_ok()
                || text.parse::<std::net::IpAddr>().is_ok() =>
            {
                Err("write a file's name, or an address with its port, as in 127.0.0.1:9400 or :9400".into())
            }
            None => Ok(Self::File(text.into())),
        }
    }
}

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
        let is_stdout = |path: &Path| ["-", "/dev/stdout"].iter().any(|name| path.as_os_str() == *name);
        let takes_stdout = self.jsonl.as_deref().is_some_and(is_stdout);
        if takes_stdout && output.takes_stdout() {
            return Err(usage!("--json and --jsonl cannot both go to standard output; give one of them a file"));
        }
        let jsonl =
            self.jsonl.as_deref().map(|path| if takes_stdout { to_stdout() } else { appender(path) }).transpose()?;
        let metrics = self.prometheus.as_ref().map(MetricsOutput::start).transpose()?;
        Live::new(takes_stdout || output.takes_stdout()).for_soak(SoakOutputs { jsonl, metrics })
    }
}

fn to_stdout() -> Result<BackgroundWriter> {
    BackgroundWriter::start("standard output".into(), |text| {
        console::print_verbatim(text).map_err(|error| error.to_string())
    })
}

/// The file is opened for each write, so that it can be rotated. A line is written whole or not at all.
fn appender(path: &Path) -> Result<BackgroundWriter> {
    let name = path.display().to_string();
    let output = OutputFile::claim("--jsonl", path, OutputKind::SoakLines)?;
    // Closing a pipe would tell its reader that all has come.
    let mut pipe = None;
    let mut append = move |text: &str| {
        let file = pipe.take().map_or_else(|| output.open_to_append(), Ok)?;
        let length = file.metadata()?.len();
        let written = stream::write_all(&file, text.as_bytes()).inspect_err(|_| _ = file.set_len(length));
        pipe = output.is_stream().then_some(file);
        written
    };
    BackgroundWriter::start(name, move |text| append(text).map_err(|error| error.kind().to_string()))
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
        let textfile = match target.clone() {
            MetricsTarget::Http(address) => {
                console::note(&format!(
                    "metrics: http://{}/metrics",
                    metrics_server::start(&address, metrics.clone())?
                ));
                None
            }
            MetricsTarget::File(path) => {
                let file = OutputFile::claim("--prometheus", &path, OutputKind::Metrics)?;
                let name = path.display().to_string();
                let replace = move |text: &str| file.replace(text.as_bytes()).map_err(|error| error.kind().to_string());
                Some(BackgroundWriter::start(name, replace)?)
            }
        };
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
