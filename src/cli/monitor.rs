//! `monitor`

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant, SystemTime};

use clap::Args;
use device::PortSelection;
use device::host::{facts, signals};
use link::control::Address;
use link::monitor::{DEFAULT_PORT, ListedPeer, parse_peers};
use model::error::{Result, usage};
use model::hardware::{Endpoint, RailChoice, USUAL_PATHS};
use model::output::OutputKind;
use model::plan::acceptance::PathsOption;
use model::plan::{GivenFlags, scope};
use model::report::monitor::MonitorFigures;
use model::text::{self, FileKind};
use model::units::{counted, format_duration, parse_duration, printable};
use render::console;
use run::monitor::{Monitor, MonitorConfig};
use run::timestamp;

use super::admission::{Admission, listen_on, who_in_words};
use super::background_writer::BackgroundWriter;
use super::measure::DeviceOptions;
use super::streams::{LAST_WRITES, MetricsTarget, lines_to, to_stdout};

const USUAL_INTERVAL: Duration = Duration::from_secs(10);
const SHORTEST_INTERVAL: Duration = Duration::from_millis(100);
/// A scrape gets figures that are at most this old.
const FRESHNESS: Duration = Duration::from_millis(900);

#[derive(Args)]
#[command(
    mut_arg("device", |option| option.help("Watch only this device [default: all]")),
    mut_arg("ib_port", |option| option.help("Watch only this port of each device [default: all]")),
    mut_arg("paths", |option| option.help("UDP source ports that a RoCE port's probes take in turn [default: 115]").help_heading("Path"))
)]
pub struct MonitorArgs {
    /// The monitors to probe, as in node[01-64] or node1:9000; SIGHUP reads @FILE again [default: only answer]
    #[arg(long, value_name = "HOSTLIST|@FILE")]
    peers: Option<String>,
    /// Listen on this address only [default: all]
    #[arg(long, value_parser = Address::parse, value_name = "ADDR")]
    bind: Option<Address>,
    /// TCP port, here and at each peer that names none; 0 takes a free one [default: 18516]
    #[arg(short, long)]
    port: Option<u16>,
    /// Keep metrics in a textfile for node_exporter, or serve them as /metrics
    #[arg(long, value_parser = MetricsTarget::parse, value_name = "FILE|ADDR:PORT")]
    prometheus: Option<MetricsTarget>,
    /// Append a JSON object for each interval; - is standard output
    #[arg(long, value_name = "FILE")]
    jsonl: Option<PathBuf>,
    /// How often to write a line, a row or the textfile [default: 10s]
    #[arg(long, value_parser = parse_duration, value_name = "TIME")]
    interval: Option<Duration>,
    /// End after this long [default: at a signal]
    #[arg(short = 'D', long, value_parser = parse_duration, value_name = "TIME")]
    duration: Option<Duration>,
    /// The devices to watch and probe from [default: watch all, and probe from the fastest]
    #[arg(long, value_parser = RailChoice::parse, value_name = "DEVICES", conflicts_with = "device")]
    rails: Option<RailChoice>,
    #[command(flatten)]
    admission: Admission,
    #[command(flatten)]
    paths: PathsOption,
    #[command(flatten)]
    device: DeviceOptions,
    #[command(flatten)]
    path: GivenFlags<{ scope::CHECK }>,
}

/// All go through threads of their own, since a reader that stops must not stop the answers.
struct Outputs {
    log: BackgroundWriter,
    jsonl: Option<BackgroundWriter>,
    textfile: Option<BackgroundWriter>,
    rows: Option<BackgroundWriter>,
    served: Arc<Mutex<Arc<MonitorFigures>>>,
}

impl MonitorArgs {
    pub fn run(self) -> Result<()> {
        let must_reload = signals::catch_with_reload()?;
        if self.interval() < SHORTEST_INTERVAL {
            return Err(usage!("--interval must be at least {}", format_duration(SHORTEST_INTERVAL)));
        }
        let params = self.path.one_of_each("a monitor")?;
        let given_paths = self.paths.given_with(&params)?;
        let given_port = self.port.or(self.bind.as_ref().and_then(|bind| bind.port));
        let peers_port = given_port.filter(|port| *port != 0).unwrap_or(DEFAULT_PORT);
        let listed = self.read_peers(peers_port)?;
        let config = MonitorConfig {
            selection: PortSelection { rails: self.rails.clone(), ..self.device.selection() },
            paths: given_paths.unwrap_or(USUAL_PATHS),
            settings: params.path.attr(),
            pkey_index: self.path.get("pkey_index").map(|_| params.path.pkey_index),
            allowed: self.admission.networks()?,
            token: self.admission.token()?,
        };
        let (listener, bound) = listen_on(self.bind.clone(), self.port, DEFAULT_PORT)?;
        let mut monitor = Monitor::start(&config, listener, bound)?;
        let outputs = self.open_outputs(monitor.figures())?;
        console::note(&greeting(&config, bound, listed.len()));
        let has_queues = monitor.has_endpoint(|end| !end.port.attachment.efa);
        for (option, is_idle) in [
            ("--paths", given_paths.is_some() && !monitor.has_endpoint(Endpoint::chooses_its_paths)),
            ("--service-level", params.path.service_level != 0 && !has_queues),
            ("--traffic-class", params.path.traffic_class != 0 && !has_queues),
        ] {
            if is_idle {
                console::note(&format!("warning: {option} has no effect on the ports that are active now"));
            }
        }
        monitor.set_peers(listed);
        let ending = self.watch(&mut monitor, &outputs, &must_reload, peers_port);
        let Outputs { log, jsonl, textfile, rows, .. } = outputs;
        let _ = log.finish(LAST_WRITES);
        [jsonl, textfile, rows].into_iter().flatten().map(|writer| writer.finish(LAST_WRITES)).fold(ending, Result::and)
    }

    fn interval(&self) -> Duration {
        self.interval.unwrap_or(USUAL_INTERVAL)
    }

    fn peers_file(&self) -> Option<&Path> {
        self.peers.as_deref()?.strip_prefix('@').map(Path::new)
    }

    fn read_peers(&self, port: u16) -> Result<Vec<ListedPeer>> {
        let (source, text) = match self.peers_file() {
            Some(path) => (printable(&path.display().to_string()), text::read(path, FileKind::Peers)?),
            None => ("--peers".into(), self.peers.clone().unwrap_or_default()),
        };
        parse_peers(&text, port)
            .map_err(|reason| usage!("{source}: {reason}; list hosts as in node[01-64] or node1:9000"))
    }

    /// Returns what the log is to say.
    fn reload(&self, monitor: &mut Monitor, port: u16) -> String {
        if !self.peers_file().is_some_and(Path::is_file) {
            return "the peers stay as they were, since --peers names no @FILE that can be read again".into();
        }
        match self.read_peers(port) {
            Ok(listed) => {
                let note = format!("the list was read again, and has {}", counted(listed.len() as u64, "peer"));
                monitor.set_peers(listed);
                note
            }
            Err(error) => format!("the peers stay as they were: {error}"),
        }
    }

    fn open_outputs(&self, figures: MonitorFigures) -> Result<Outputs> {
        let served = Arc::new(Mutex::new(Arc::new(figures)));
        let shared = served.clone();
        let text = move || {
            let figures = shared.lock().unwrap_or_else(PoisonError::into_inner).clone();
            render::monitor::metrics(&figures)
        };
        let write_log = |text: &str| {
            console::note(text);
            Ok(())
        };
        let is_served = matches!(self.prometheus, Some(MetricsTarget::Http(_)));
        let has_rows = self.jsonl.is_none() && (self.prometheus.is_none() || is_served && self.interval.is_some());
        Ok(Outputs {
            jsonl: self.jsonl.as_deref().map(|path| lines_to(path, OutputKind::MonitorLines)).transpose()?,
            textfile: self.prometheus.as_ref().map(|target| target.start(text)).transpose()?.flatten(),
            rows: has_rows.then(to_stdout).transpose()?,
            log: BackgroundWriter::start("standard error".into(), write_log)?,
            served,
        })
    }

    fn watch(&self, monitor: &mut Monitor, outputs: &Outputs, must_reload: &AtomicBool, port: u16) -> Result<()> {
        let started = Instant::now();
        let (mut served_at, mut due) = (started, self.interval());
        let (mut interval, mut interval_began_at) = (0, timestamp(SystemTime::now()));
        loop {
            let time_left = due.min(self.duration.unwrap_or(due)).saturating_sub(started.elapsed());
            let ending = monitor.tick(time_left).and_then(|()| signals::check());
            if must_reload.swap(false, Ordering::Relaxed) {
                outputs.log.write(self.reload(monitor, port));
            }
            monitor.notes.drain(..).for_each(|note| outputs.log.write(printable(&note)));
            let elapsed = started.elapsed();
            let is_over = ending.is_err() || self.duration.is_some_and(|duration| elapsed >= duration);
            if served_at.elapsed() >= FRESHNESS {
                served_at = Instant::now();
                *outputs.served.lock().unwrap_or_else(PoisonError::into_inner) = Arc::new(monitor.figures());
            }
            if is_over || elapsed >= due {
                let now = timestamp(SystemTime::now());
                outputs.write(
                    &monitor.figures(),
                    interval,
                    [std::mem::replace(&mut interval_began_at, now.clone()), now],
                );
                monitor.end_interval();
                interval += 1;
                due = due.saturating_add(self.interval()).max(elapsed.saturating_add(self.interval() / 2));
            }
            if is_over {
                // A signal is how a monitor with no end is meant to end.
                return if self.duration.is_none() && signals::check().is_err() { Ok(()) } else { ending };
            }
        }
    }
}

impl Outputs {
    fn write(&self, figures: &MonitorFigures, interval: u64, times: [String; 2]) {
        let line = figures.line(facts::hostname(), interval, times);
        if let Some(jsonl) = &self.jsonl {
            jsonl.write(serde_json::to_string(&line).unwrap_or_default() + "\n");
        }
        self.rows.iter().for_each(|rows| rows.write(render::monitor::row(&line)));
        self.textfile.iter().for_each(|textfile| textfile.write(render::monitor::metrics(figures)));
    }
}

fn greeting(config: &MonitorConfig, bound: SocketAddr, listed: usize) -> String {
    let everywhere = if bound.ip().is_unspecified() { " (all addresses)" } else { "" };
    let (peers, who) = (counted(listed as u64, "peer"), who_in_words(&config.allowed, config.token.as_ref()));
    format!("listening on {bound}{everywhere}, with a list of {peers}\nwho may probe: {who}")
}
