//! A monitor's figures as Prometheus metrics, in base units, and as a row for a person. `docs/guides/monitor.md` lists them.

use std::collections::BTreeMap;

use model::hardware::Port;
use model::report::monitor::{MonitorFigures, MonitorLine, ProbeCounts, RTT_BUCKETS_NS, WatchedPort};
use model::units::{counted, format_nanos, join};
use prometheus::TextEncoder;
use prometheus::proto::{Bucket, Counter, Gauge, Histogram, LabelPair, Metric, MetricFamily, MetricType};

type Labels<'a> = &'a [(&'a str, &'a str)];

/// By their names.
#[derive(Default)]
struct Families(BTreeMap<&'static str, MetricFamily>);

impl Families {
    fn add(&mut self, (name, help): (&'static str, &str), kind: MetricType, labels: Labels) -> &mut Metric {
        let family = self.0.entry(name).or_insert_with(|| {
            let mut family = MetricFamily::default();
            family.set_name(format!("rdmabench_{name}"));
            family.set_help(help.into());
            family.set_field_type(kind);
            family
        });
        let label = |(name, value): &(&str, &str)| {
            let mut label = LabelPair::default();
            label.set_name((*name).into());
            label.set_value((*value).into());
            label
        };
        let metrics = family.mut_metric();
        metrics.push(Metric::from_label(labels.iter().map(label).collect()));
        let last = metrics.len() - 1;
        &mut metrics[last]
    }

    /// A name that ends in `_total` is a counter's. What is not known has no series.
    fn set(&mut self, about: (&'static str, &str), labels: Labels, value: impl Into<Option<f64>>) {
        let Some(value) = value.into() else { return };
        if about.0.ends_with("_total") {
            let mut counter = Counter::default();
            counter.set_value(value);
            self.add(about, MetricType::COUNTER, labels).set_counter(counter);
        } else {
            let mut gauge = Gauge::default();
            gauge.set_value(value);
            self.add(about, MetricType::GAUGE, labels).set_gauge(gauge);
        }
    }

    fn add_port(&mut self, port: &WatchedPort) {
        let (labels, pcie) = (&[("device", port.device.as_str())], port.pcie.map(|slot| slot.trained));
        let count = |count: Option<u64>| count.map(|count| count as f64);
        self.set(("port_state", "The port's state, as a label."), &[labels[0], ("state", &port.state)], 1.0);
        let [network, part] = [&port.network, &port.part].map(|text| text.as_deref().unwrap_or_default());
        self.set(
            ("port_info", "The kind of port, as labels."),
            &[labels[0], ("network", network), ("part", part)],
            1.0,
        );
        for (name, help, value) in [
            ("port_up", "Whether the port is active.", Some(f64::from(port.state == Port::ACTIVE))),
            (
                "port_rate_bytes_per_second",
                "The rate that the link has trained at.",
                port.link_gbits.map(|gbits| gbits * 1e9 / 8.0),
            ),
            ("port_mtu_bytes", "The port's active MTU.", port.mtu_bytes.map(f64::from)),
            (
                "port_pcie_lanes",
                "The width that the card's PCIe link has trained at.",
                pcie.map(|link| link.width.into()),
            ),
            (
                "port_pcie_transfers_per_second",
                "The speed of each lane.",
                pcie.map(|link| link.gigatransfers_per_sec * 1e9),
            ),
            ("port_timestamps", "Whether round trips are by the card's clock.", port.has_timestamps.map(f64::from)),
            ("port_link_errors_total", "Errors that the port has counted.", count(port.link_errors)),
            ("port_retransmits_total", "Signs in its counters that packets were sent again.", count(port.retransmits)),
            ("port_congestion_signals_total", "Pauses, waits and congestion notices.", count(port.congestion_signals)),
        ] {
            self.set((name, help), labels, value);
        }
    }

    fn add_probes(&mut self, labels: Labels, counts: &ProbeCounts) {
        self.set(("probe_sent_total", "Probes whose fate is known."), labels, counts.sent as f64);
        self.set(("probe_lost_total", "Probes that got no answer."), labels, counts.lost as f64);
        let delay = ("probe_peer_delay_seconds_total", "What the peer took to answer, which is in no round trip.");
        self.set(delay, labels, counts.peer_delay_sum_ns as f64 / 1e9);
        let bucket = |(count, most_ns): (u64, u64)| {
            let mut bucket = Bucket::default();
            bucket.set_cumulative_count(count);
            bucket.set_upper_bound(most_ns as f64 / 1e9);
            bucket
        };
        let mut histogram = Histogram::default();
        histogram.set_bucket(counts.within.into_iter().zip(RTT_BUCKETS_NS).map(bucket).collect());
        histogram.set_sample_count(counts.timed);
        histogram.set_sample_sum(counts.rtt_sum_ns as f64 / 1e9);
        let rtt = ("probe_rtt_seconds", "Round trips, less what the peer took to answer.");
        self.add(rtt, MetricType::HISTOGRAM, labels).set_histogram(histogram);
    }
}

pub fn metrics(figures: &MonitorFigures) -> String {
    let mut families = Families::default();
    figures.ports.iter().for_each(|port| families.add_port(port));
    for (peer, is_up) in &figures.peers {
        families.set(("probe_peer_up", "Whether the peer's monitor answers."), &[("peer", peer)], f64::from(*is_up));
    }
    for (pair, own) in &figures.pairs {
        let labels = [("device", pair.device.as_str()), ("peer", &pair.peer), ("peer_device", &pair.peer_device)];
        families.add_probes(&labels, &own.total);
        if let Some(ports) = own.bad_path.as_ref().map(|ports| join(ports, ",")) {
            let about = ("probe_bad_path", "Present while one path loses probes and others do not.");
            families.set(about, &[&labels[..], &[("source_ports", &ports)]].concat(), 1.0);
        }
    }
    TextEncoder::new().encode_to_string(&Vec::from_iter(families.0.into_values())).unwrap_or_default()
}

/// The sum of an interval, with its worst pair.
pub fn row(line: &MonitorLine) -> String {
    let (up, peers) = (line.peers.iter().filter(|peer| peer.up).count(), counted(line.peers.len() as u64, "peer"));
    let [sent, lost] = line.probes.iter().fold([0, 0], |[sent, lost], it| [sent + it.sent, lost + it.lost]);
    let mut row = format!("{}  {up} of {peers} up, {}, {lost} lost", line.ended_at, counted(sent, "probe"));
    if let Some(worst) = line.probes.iter().max_by_key(|it| it.lost).filter(|it| it.lost > 0) {
        row += &format!(" (most from {} to {} {})", worst.pair.device, worst.pair.peer, worst.pair.peer_device);
    }
    let means = || line.probes.iter().filter_map(|it| it.rtt_mean_ns);
    if let Some((least, most)) = means().min().zip(means().max()) {
        row += &format!(", mean round trips of {} to {}", format_nanos(least as f64), format_nanos(most as f64));
    }
    row + "\n"
}
