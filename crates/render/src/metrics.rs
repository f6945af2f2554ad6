//! A soak's intervals as Prometheus metrics, in base units. `docs/guides/soak.md` lists them.

use std::collections::BTreeMap;
use std::time::SystemTime;

use model::hardware::{CounterKind, Counters};
use model::plan::Role;
use model::report::{IntervalRecord, Status, Throughput};
use model::stats::Latency;
use prometheus::core::Collector;
use prometheus::{CounterVec, GaugeVec, Opts, Registry, Result, TextEncoder};

const LABELS: [&str; 7] = ["name", "case", "size_bytes", "client", "client_device", "server", "server_device"];
const PORT_COUNTERS: [(CounterKind, &str, &str); 3] = [
    (CounterKind::Retransmits, "retransmits_total", "Signs in a port's counters that packets were sent again."),
    (CounterKind::LinkErrors, "link_errors_total", "Errors that a port counted."),
    (CounterKind::Congestion, "congestion_signals_total", "Pauses, waits and congestion notices that a port counted."),
];

/// Clones share their values.
#[derive(Clone)]
pub struct Metrics {
    registry: Registry,
    up: GaugeVec,
    ended: GaugeVec,
    bandwidth: GaugeVec,
    latency: GaugeVec,
    bytes: CounterVec,
    messages: CounterVec,
    seconds: CounterVec,
    stalls: CounterVec,
    failures: CounterVec,
    port_counters: Vec<CounterVec>,
}

/// One flow, or one rail of it.
struct Series<'a> {
    devices: [&'a Option<String>; 2],
    status: Status,
    flow: Throughput,
    latency: Option<&'a Latency>,
    stalls: u64,
    counters: &'a BTreeMap<Role, Counters>,
}

impl Metrics {
    pub fn new() -> Result<Self> {
        let registry = Registry::new();
        let options = |name: &str, help: &str| Opts::new(name, help).namespace("rdmabench");
        let labels = |more: &[&'static str]| [&LABELS[..], more].concat();
        fn add<C: Collector + Clone + 'static>(registry: &Registry, collector: C) -> Result<C> {
            registry.register(Box::new(collector.clone())).map(|()| collector)
        }
        let gauge = |name, help, more| add(&registry, GaugeVec::new(options(name, help), &labels(more))?);
        let counter = |name, help, more| add(&registry, CounterVec::new(options(name, help), &labels(more))?);
        Ok(Self {
            up: gauge("up", "Whether the last interval ended well.", &[])?,
            ended: gauge("last_interval_timestamp_seconds", "When the last interval ended.", &[])?,
            bandwidth: gauge("bandwidth_bytes_per_second", "Payload carried in the last interval.", &[])?,
            latency: gauge("latency_seconds", "Percentiles of the last interval's latency.", &["percentile"])?,
            bytes: counter("payload_bytes_total", "Payload carried while measuring.", &[])?,
            messages: counter("messages_total", "Messages completed while measuring.", &[])?,
            seconds: counter("measured_seconds_total", "Time spent measuring.", &[])?,
            stalls: counter("stalls_total", "Times that requests were out and none completed.", &[])?,
            failures: counter("failed_intervals_total", "Intervals that failed.", &[])?,
            port_counters: PORT_COUNTERS
                .iter()
                .map(|(_, name, help)| counter(name, help, &["end"]))
                .collect::<Result<_>>()?,
            registry,
        })
    }

    pub fn text(&self) -> String {
        TextEncoder::new().encode_to_string(&self.registry.gather()).unwrap_or_default()
    }

    /// Gauges are of the flows that are running, and not of those that have ended.
    pub fn begin_flows(&self) {
        [&self.up, &self.ended, &self.bandwidth, &self.latency].into_iter().for_each(GaugeVec::reset);
    }

    /// `known_rails` are those of the flow's earlier intervals, for one that failed before it had any.
    pub fn record(&self, record: &IntervalRecord, known_rails: &[[Option<String>; 2]]) {
        let IntervalRecord { status, flow, counters, .. } = record;
        let whole = |devices| Series {
            devices,
            status: *status,
            flow: *flow,
            latency: record.latency.as_ref(),
            stalls: record.stall_count,
            counters,
        };
        if record.rails.is_empty() && known_rails.is_empty() {
            self.set(record, whole([&record.client.device, &record.server.device]));
        }
        for devices in known_rails {
            let series = match record.rails.iter().find(|rail| rail.client_device == devices[0]) {
                Some(rail) => Series {
                    devices: devices.each_ref(),
                    status: rail.status,
                    flow: rail.flow,
                    latency: rail.latency.as_ref(),
                    stalls: rail.stall_count.unwrap_or(0),
                    counters: &rail.counters,
                },
                None => Series {
                    status: Status::Failed,
                    flow: Throughput::default(),
                    latency: None,
                    ..whole(devices.each_ref())
                },
            };
            self.set(record, series);
        }
    }

    fn set(&self, record: &IntervalRecord, series: Series) {
        let text = |value: &Option<String>| value.clone().unwrap_or_default();
        let host = |end: &model::report::IntervalEnd| {
            text(&end.hostname) + &end.rank.map(|rank| format!("/{rank}")).unwrap_or_default()
        };
        let own = [
            record.name.clone(),
            record.case.to_string(),
            record.size_bytes.to_string(),
            host(&record.client),
            text(series.devices[0]),
            host(&record.server),
            text(series.devices[1]),
        ];
        let and = |more: &str| [&own[..], &[more.to_owned()]].concat();
        let has_failed = matches!(series.status, Status::Failed | Status::Skipped);
        let now = SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        self.up.with_label_values(&own).set(if has_failed { 0.0 } else { 1.0 });
        self.ended.with_label_values(&own).set(now.as_secs_f64());
        self.bandwidth.with_label_values(&own).set(series.flow.gbits_per_sec.unwrap_or(0.0).max(0.0) * 1e9 / 8.0);
        for (counter, count) in [
            (&self.bytes, series.flow.bytes),
            (&self.messages, series.flow.messages),
            (&self.stalls, Some(series.stalls)),
        ] {
            counter.with_label_values(&own).inc_by(count.unwrap_or(0) as f64);
        }
        self.seconds.with_label_values(&own).inc_by(series.flow.elapsed_ns.unwrap_or(0) as f64 / 1e9);
        self.failures.with_label_values(&own).inc_by(f64::from(u8::from(has_failed)));
        let percentiles = series.latency.map_or([None; 4], |it| [it.p50_ns, it.p99_ns, it.p999_ns, it.max_ns]);
        for (percentile, nanos) in ["50", "99", "99.9", "100"].into_iter().zip(percentiles) {
            match nanos {
                Some(nanos) => self.latency.with_label_values(&and(percentile)).set(nanos as f64 / 1e9),
                None => _ = self.latency.remove_label_values(&and(percentile)),
            }
        }
        for ((kind, ..), counter) in PORT_COUNTERS.iter().zip(&self.port_counters) {
            for (role, rise) in
                series.counters.iter().filter_map(|(role, counters)| Some((role, kind.total(counters)?)))
            {
                counter.with_label_values(&and(&role.to_string())).inc_by(rise as f64);
            }
        }
    }
}
