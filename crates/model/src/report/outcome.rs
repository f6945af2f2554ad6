//! The result of one run of one case.

use std::collections::BTreeMap;
use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::collective::Collective;
use super::kv::Kv;
use super::mesh::Ends;
use super::{
    Capacity, Expectation, GpuFacts, Load, Origin, Outage, PartFigures, Phase, Rail, Setup, VerbFigures, Warning,
    WarningKind,
};
use crate::error::{Error, Kind};
use crate::hardware::{Counters, Footprint, PathInEffect};
use crate::plan::{Case, Params, Role, Scenario};
use crate::report::WarningCode;
use crate::stats::{Interval, Latency, Stall, Stalls, TimestampAccuracy};
use crate::words;
use crate::words::Words;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Ok,
    Failed,
    Skipped,
    Interrupted,
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Outcome {
    pub name: String,
    pub scenario: Scenario,
    /// The case's place in the plan, from 0. Its repeats share it.
    #[serde(default)]
    pub case: usize,
    /// From 1.
    pub repeat: u32,
    /// Its release did not say whether a list of one was given.
    #[serde(skip)]
    pub predates_lists: bool,
    /// In a mesh.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ends: Option<Ends>,
    /// RFC 3339, in UTC, with its set-up and warm-up.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub started_at: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ended_at: Option<String>,
    /// A run that failed or was interrupted has its figures up to its end. They are evidence, and no result.
    pub status: Status,
    pub error: Option<Words>,
    /// The same with its kind, in the process that measured it.
    #[serde(skip)]
    pub cause: Option<Error>,
    pub params: Params,
    /// The keys of `params` that were left to the tool.
    #[serde(default)]
    pub chosen: Vec<String>,
    #[serde(flatten)]
    pub flow: Throughput,
    /// On UC and UD, counted at the receiver.
    pub lost_messages: Option<u64>,
    pub latency: Option<Latency>,
    #[serde(default)]
    pub intervals: Vec<Interval>,
    /// The longest 100, in order of time.
    #[serde(default)]
    pub stalls: Vec<Stall>,
    /// With `--keep-going`, the first 100.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub outages: Vec<Outage>,
    /// How each end's port counters changed over the measured window.
    #[serde(default)]
    pub counters: BTreeMap<Role, Counters>,
    /// Null when no check was asked for.
    pub verified: Option<bool>,
    /// For `load` and `capacity`.
    pub load: Option<Load>,
    /// For the last result of a `capacity` search.
    pub capacity: Option<Capacity>,
    /// `messages` then counts rounds, `bytes` are what one host sent, and `latency` is of a round at any rank.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub collective: Option<Collective>,
    /// `messages` then counts descriptors, and `latency` is of a whole request, on the slowest rail.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kv: Option<Kv>,
    /// `messages` then counts steps, and there is no rate.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub setup: Option<Setup>,
    /// With `--rails`. The result's own figures are the sum of those that ran to the end.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub rails: Vec<Rail>,
    /// One for each port that used GPU memory, the client's first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub gpus: Vec<GpuFacts>,
    #[serde(default)]
    pub details: Details,
    /// The limits of `--expect` or of a suite.
    #[serde(default)]
    pub expectations: Vec<Expectation>,
    #[serde(default)]
    pub warnings: Vec<Warning>,
}

/// What the measured window carried. The rates follow from the rest exactly.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Throughput {
    pub messages: Option<u64>,
    /// Payload only.
    pub bytes: Option<u64>,
    pub elapsed_ns: Option<u64>,
    pub messages_per_sec: Option<f64>,
    /// Payload only, in 10^9 bits.
    pub gbits_per_sec: Option<f64>,
}

impl Throughput {
    pub fn new(messages: u64, bytes: u64, elapsed_ns: u64) -> Self {
        let elapsed_ns = elapsed_ns.max(1);
        Self {
            messages: Some(messages),
            bytes: Some(bytes),
            elapsed_ns: Some(elapsed_ns),
            messages_per_sec: Some(messages as f64 * 1e9 / elapsed_ns as f64),
            gbits_per_sec: Some(bytes as f64 * 8.0 / elapsed_ns as f64),
        }
    }
}

/// What arrived at one receiver of a multicast.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ReceiverFigures {
    pub hostname: Option<String>,
    pub device: String,
    #[serde(flatten)]
    pub flow: Throughput,
    pub lost_messages: u64,
    /// The sender's, since no receiver knows when a message left.
    #[serde(default)]
    pub latency: Option<Latency>,
}

impl ReceiverFigures {
    pub fn name(&self) -> String {
        format!("{} {}", self.hostname.as_deref().unwrap_or("a server's"), self.device)
    }
}

/// The scenario's own figures. Those of other scenarios are left out.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Details {
    /// Requests that the initiating ends posted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub posted: Option<u64>,
    /// Send completions that they polled.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub completions: Option<u64>,
    /// Messages that the target ends saw arrive.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub received: Option<u64>,
    /// Packets that both ports sent for each message, acknowledgements included.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub packets_per_message: Option<f64>,
    /// Messages whose bytes were checked, those of the warm-up included.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub verified_messages: Option<u64>,
    /// One message in this many is timed. Only a signaled one can be.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sample_every: Option<u64>,
    /// Polls by the initiating threads that found nothing. With few for each message, the CPU set the rate.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub empty_polls: Option<u64>,
    /// Given with the card's timestamps.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timestamps: Option<TimestampAccuracy>,
    /// Given where there were any, listed or not.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stall_count: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub longest_stall_ns: Option<u64>,
    /// The run ended before its measured window, and the figures are those of its warm-up.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub ended_in_warmup: bool,
    /// Given with rdma_cm, on InfiniBand and RoCE.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path: Option<PathInEffect>,
    /// Processor time of each end's measuring threads.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub cpu_ns: BTreeMap<Role, u64>,
    /// The part of that which went into posting and completing, and not into idle polling. Given for streams.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub busy_ns: BTreeMap<Role, u64>,
    /// Given when both ends send.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub directions: Vec<Direction>,
    /// Given when an end has several threads.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub threads: Vec<ThreadFigures>,
    /// For a multicast stream, each server. The result's own figures are those of the one that got least.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub receivers: Vec<ReceiverFigures>,
    /// What each end's queue pairs took, in `lat`, `bw` and `load` on a real device.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub footprint: BTreeMap<Role, Footprint>,
    /// For a mix in `bw`. An open loop has them in `load`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub parts: Vec<PartFigures>,
    /// Given for a mix.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub verbs: Vec<VerbFigures>,
    /// What `--background` carried, from before the case was set up until it had ended.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub background: Option<Throughput>,
    /// The steps of a workload.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub phases: Vec<Phase>,
    /// A migration's final round.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub downtime_ns: Option<u64>,
    /// The downtime was within `max_downtime_ns`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub converged: Option<bool>,
    /// XXH3-128 of the image or the file.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub checksum: Option<String>,
    /// The rendezvous had a lower median than plain sends of the same bytes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub beats_send: Option<bool>,
    /// Numbered from 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lost_replicas: Option<Vec<u32>>,
    /// The file and line of a result of perftest's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub imported_from: Option<String>,
    /// Where that result was measured.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub origin: Option<Origin>,
    /// perftest's `BW peak`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub peak_gbits_per_sec: Option<f64>,
    /// The most payload that the lines allow after headers, over all rails and directions. Software has none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub line_gbits_per_sec: Option<f64>,
    /// In a soak, the intervals that this result is the sum of.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub soak_intervals: Option<u64>,
    /// Given where there were any, listed or not.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub outage_count: Option<u64>,
    /// Stands for the counters where those were dropped to save memory.
    #[serde(skip)]
    pub retransmits: Option<u64>,
    #[serde(skip)]
    pub samples_ns: Vec<u64>,
    /// Of each end's polling thread that was off its core the longest, as a share of the run.
    #[serde(skip)]
    pub off_core: BTreeMap<Role, f64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Direction {
    pub from: Role,
    #[serde(flatten)]
    pub flow: Throughput,
    pub latency: Option<Latency>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ThreadFigures {
    pub role: Role,
    pub cpu: usize,
    /// Given when an end has several ports.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub device: Option<String>,
    /// What the thread sent, whether or not it arrived.
    #[serde(flatten)]
    pub flow: Throughput,
    /// Without its histogram.
    pub latency: Option<Latency>,
}

impl Outcome {
    /// Nothing measured yet.
    pub fn new(case: &Case) -> Self {
        Self {
            name: case.name.clone(),
            scenario: case.scenario,
            case: 0,
            repeat: 1,
            predates_lists: false,
            ends: None,
            started_at: None,
            ended_at: None,
            status: Status::Ok,
            error: None,
            cause: None,
            params: case.params.clone(),
            chosen: Vec::new(),
            flow: Throughput::default(),
            lost_messages: None,
            latency: None,
            intervals: Vec::new(),
            stalls: Vec::new(),
            outages: Vec::new(),
            counters: BTreeMap::new(),
            verified: None,
            load: None,
            capacity: None,
            collective: None,
            kv: None,
            setup: None,
            rails: Vec::new(),
            gpus: Vec::new(),
            details: Details::default(),
            expectations: Vec::new(),
            warnings: Vec::new(),
        }
    }

    pub fn ended_by(case: &Case, status: Status, error: &Error) -> Self {
        Self::new(case).cut_short(status, error)
    }

    pub fn cut_short(self, status: Status, error: &Error) -> Self {
        let status = if error.kind() == Kind::Interrupted { Status::Interrupted } else { status };
        Self { status, error: Some(error.words()), cause: Some(error.clone()), ..self }
    }

    /// It failed, or was interrupted.
    pub fn is_broken(&self) -> bool {
        matches!(self.status, Status::Failed | Status::Interrupted)
    }

    pub fn set_stalls(&mut self, stalls: &Stalls) {
        self.stalls = stalls.in_order();
        self.details.longest_stall_ns = self.stalls.iter().map(|stall| stall.length_ns).max();
        self.details.stall_count = self.details.longest_stall_ns.map(|_| stalls.count());
        if let Some(longest_ns) = self.details.longest_stall_ns {
            self.warn(WarningKind::Stalls { count: stalls.count(), longest_ns });
        }
    }

    /// Without what rdma_cm chose for this one connection, which does not tell one case from another.
    pub fn identifying_params(&self) -> Params {
        let mut params = self.params.clone();
        for key in &self.chosen {
            match key.as_str() {
                "service_level" => params.path.service_level = 0,
                "traffic_class" => params.path.traffic_class = 0,
                "flow_label" => params.path.flow_label = 0,
                _ => {}
            }
        }
        params
    }

    pub fn is_ok(&self) -> bool {
        self.status == Status::Ok
    }

    /// Every later one settles the API before it runs a case.
    pub fn is_from_first_release(&self) -> bool {
        self.params.data_path.api.is_none() && self.details.imported_from.is_none() && self.status != Status::Skipped
    }

    pub fn misses(&self) -> impl Iterator<Item = String> {
        let unmet = self.capacity.as_ref().filter(|found| found.max_rate_per_sec.is_none());
        unmet.map(Capacity::conclusion).into_iter().chain(self.expectations.iter().filter_map(Expectation::miss))
    }

    pub fn warn(&mut self, warning: WarningKind) {
        self.warnings.push(warning.warning());
    }

    /// Whether the ports' counters also counted traffic that was not this run's.
    pub fn shared_its_ports(&self) -> bool {
        self.params.load.background.is_some()
            || self.warnings.iter().any(|warning| warning.code == WarningCode::OtherTraffic)
    }

    /// Wrong bytes fail the case. Its figures stay, as evidence.
    pub fn set_verdict(&mut self, fault: Option<String>) {
        self.verified = Some(fault.is_none());
        if let Some(fault) = fault {
            let fault = crate::units::printable(&fault);
            self.status = Status::Failed;
            self.error = Some(words![
                "verification failed: {fault}. ",
                "The data was damaged or never moved; suspect the card, its firmware or the IOMMU",
                Words::check_advice()
            ]);
        }
    }
}
