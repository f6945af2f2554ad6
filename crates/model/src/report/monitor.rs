//! What a monitor has seen: since it started, for its metrics, and in one interval, for a line of `--jsonl`.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::hardware::PcieSlot;

/// Few, since each is a series for every port of every peer.
pub const RTT_BUCKETS_NS: [u64; 9] =
    [5_000, 10_000, 20_000, 50_000, 100_000, 250_000, 1_000_000, 10_000_000, 100_000_000];

/// What its device does not tell is null.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct WatchedPort {
    pub device: String,
    pub state: String,
    /// As in "RoCE".
    pub network: Option<String>,
    /// The card's model, as in a report.
    pub part: Option<String>,
    pub link_gbits: Option<f64>,
    pub mtu_bytes: Option<u32>,
    pub pcie: Option<PcieSlot>,
    /// Its round trips are by the card's clock.
    pub has_timestamps: Option<bool>,
    /// Since the driver's counters were cleared.
    pub link_errors: Option<u64>,
    pub retransmits: Option<u64>,
    pub congestion_signals: Option<u64>,
}

/// A port of this host, and the port of a peer that it probes.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct ProbedPair {
    pub peer: String,
    pub device: String,
    pub peer_device: String,
}

/// How long an answered probe spent in the network, and at the peer.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ProbeTime {
    /// Not known after so long a delay that the two cards' clocks have drifted apart.
    pub network_ns: Option<u64>,
    pub peer_ns: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct ProbeCounts {
    /// Those whose fate is known.
    pub sent: u64,
    pub lost: u64,
    pub timed: u64,
    /// How many of those were within each of [`RTT_BUCKETS_NS`].
    pub within: [u64; RTT_BUCKETS_NS.len()],
    pub rtt_sum_ns: u64,
    pub rtt_range_ns: Option<[u64; 2]>,
    pub peer_delay_sum_ns: u64,
}

impl ProbeCounts {
    pub fn add(&mut self, is_lost: bool, time: Option<ProbeTime>) {
        self.sent += 1;
        self.lost += u64::from(is_lost);
        let Some(ProbeTime { network_ns, peer_ns }) = time else { return };
        self.peer_delay_sum_ns += peer_ns;
        let Some(network_ns) = network_ns else { return };
        self.timed += 1;
        for (count, most) in self.within.iter_mut().zip(RTT_BUCKETS_NS) {
            *count += u64::from(network_ns <= most);
        }
        self.rtt_sum_ns += network_ns;
        let [least, most] = self.rtt_range_ns.unwrap_or([network_ns; 2]);
        self.rtt_range_ns = Some([least.min(network_ns), most.max(network_ns)]);
    }
}

#[derive(Clone, Debug, Default)]
pub struct PairFigures {
    pub total: ProbeCounts,
    pub in_interval: ProbeCounts,
    /// Given while a path is known to be bad: its UDP source ports, out and back, as far as the drivers tell them.
    pub bad_path: Option<Vec<u16>>,
}

#[derive(Clone, Debug, Default)]
pub struct MonitorFigures {
    pub ports: Vec<WatchedPort>,
    /// Whether each peer's monitor answers.
    pub peers: BTreeMap<String, bool>,
    pub pairs: Vec<(ProbedPair, PairFigures)>,
}

#[derive(Serialize)]
pub struct MonitorLine<'a> {
    /// This host's name.
    pub monitor: String,
    /// From 0.
    pub interval: u64,
    pub started_at: String,
    pub ended_at: String,
    pub ports: &'a [WatchedPort],
    pub peers: Vec<PeerLine<'a>>,
    pub probes: Vec<ProbeLine<'a>>,
}

#[derive(Serialize)]
pub struct PeerLine<'a> {
    pub peer: &'a str,
    pub up: bool,
}

#[derive(Serialize)]
pub struct ProbeLine<'a> {
    #[serde(flatten)]
    pub pair: &'a ProbedPair,
    pub sent: u64,
    pub lost: u64,
    pub rtt_min_ns: Option<u64>,
    pub rtt_mean_ns: Option<u64>,
    pub rtt_max_ns: Option<u64>,
    pub peer_delay_mean_ns: Option<u64>,
    pub bad_path: bool,
    pub source_ports: &'a [u16],
}

impl MonitorFigures {
    pub fn line(&self, monitor: String, interval: u64, [started_at, ended_at]: [String; 2]) -> MonitorLine<'_> {
        let mut probes = Vec::new();
        for (pair, PairFigures { in_interval: counts, bad_path, .. }) in &self.pairs {
            probes.push(ProbeLine {
                pair,
                sent: counts.sent,
                lost: counts.lost,
                rtt_min_ns: counts.rtt_range_ns.map(|[least, _]| least),
                rtt_mean_ns: counts.rtt_sum_ns.checked_div(counts.timed),
                rtt_max_ns: counts.rtt_range_ns.map(|[_, most]| most),
                peer_delay_mean_ns: counts.peer_delay_sum_ns.checked_div(counts.sent - counts.lost),
                bad_path: bad_path.is_some(),
                source_ports: bad_path.as_deref().unwrap_or_default(),
            });
        }
        let peers = self.peers.iter().map(|(peer, up)| PeerLine { peer, up: *up }).collect();
        MonitorLine { monitor, interval, started_at, ended_at, ports: &self.ports, peers, probes }
    }
}
