//! The settings of one case.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::workload::Workload;
use super::{Limit, Part, Spacing};
use crate::device::{Opcode, PathParams, Transport};
use crate::host::memory::Pages;
use crate::units::{Length, format_size, join};

const POLL_BATCH: u32 = 64;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Wait {
    #[default]
    Poll,
    Event,
}

/// The settings that took effect. One that does not apply, or was never settled, is null.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Params {
    pub op: Opcode,
    pub transport: Transport,
    pub size_bytes: u64,
    /// Messages outstanding on each queue pair.
    pub depth: u32,
    pub signal_every: Option<u32>,
    pub mtu_bytes: Option<u32>,
    pub post_list: u32,
    /// Messages up to this size are sent inline.
    pub inline_bytes: Option<u32>,
    /// Queue pairs for each thread.
    pub qps: u32,
    pub threads: u32,
    pub bidirectional: bool,
    /// The server sends, and the client is the target.
    pub reversed: bool,
    pub wait: Wait,
    pub verify: bool,
    /// The core of each of the client's threads.
    pub cpus: Vec<usize>,
    pub server_cpus: Vec<usize>,
    /// Measured messages for each queue pair.
    pub iters: Option<u64>,
    pub duration_ns: Option<u64>,
    pub warmup_iters: Option<u64>,
    pub warmup_ns: Option<u64>,
    pub outstanding_reads: Option<u32>,
    pub recv_depth: Option<u32>,
    pub recv_post_list: Option<u32>,
    pub srq: bool,
    /// The buffers that each request gathers from or scatters to.
    pub sges: u32,
    /// The memory that each thread's messages cycle through.
    pub working_set_bytes: Option<u64>,
    pub hugepages: bool,
    pub odp: bool,
    pub relaxed_ordering: bool,
    pub rdma_cm: bool,
    #[serde(flatten)]
    pub path: PathParams,
    /// Each queue pair's memory is registered apart.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub region_per_qp: bool,
    /// The most completions that one poll takes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub poll_batch: Option<u32>,
    /// The pause before each message.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gap_ns: Option<u64>,
    /// Every latency sample is kept, for printing.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub keep_samples: bool,
    /// Uniform arrivals come this many at a time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub burst: Option<u32>,
    /// The offered rate, over all threads and both directions.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rate_per_sec: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub arrivals: Option<Spacing>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub seed: Option<u64>,
    /// With a mix, `op` is that of its first part and `size_bytes` that of its largest.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub mix: Vec<Part>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub slo: Vec<Limit>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub workload: Option<Workload>,
}

impl Default for Params {
    fn default() -> Self {
        Self {
            op: Opcode::Write,
            transport: Transport::Rc,
            size_bytes: 8,
            depth: 1,
            signal_every: None,
            mtu_bytes: None,
            post_list: 1,
            inline_bytes: None,
            qps: 1,
            threads: 1,
            bidirectional: false,
            reversed: false,
            wait: Wait::Poll,
            verify: false,
            cpus: Vec::new(),
            server_cpus: Vec::new(),
            iters: None,
            duration_ns: None,
            warmup_iters: None,
            warmup_ns: None,
            outstanding_reads: None,
            recv_depth: None,
            recv_post_list: None,
            srq: false,
            sges: 1,
            working_set_bytes: None,
            hugepages: false,
            odp: false,
            relaxed_ordering: false,
            rdma_cm: false,
            path: PathParams::default(),
            region_per_qp: false,
            poll_batch: None,
            gap_ns: None,
            keep_samples: false,
            burst: None,
            rate_per_sec: None,
            arrivals: None,
            seed: None,
            mix: Vec::new(),
            slo: Vec::new(),
            workload: None,
        }
    }
}

impl Params {
    /// Settings that say where or for how long a case ran, and not what it is.
    pub const INCIDENTAL: [&str; 8] =
        ["keep_samples", "cpus", "server_cpus", "iters", "duration_ns", "warmup_iters", "warmup_ns", "seed"];

    /// What is sent, in a word.
    pub fn subject(&self) -> String {
        let part =
            |part: &Part| format!("{}:{}:{}", part.op, format_size(part.size_bytes).replace(' ', ""), part.weight);
        match &self.workload {
            Some(Workload::Getput(_)) => if self.op == Opcode::Read { "get" } else { "put" }.into(),
            Some(Workload::Migrate(_) | Workload::Copy(_) | Workload::Failover(_)) => String::new(),
            _ if self.mix.is_empty() => self.op.to_string(),
            _ => join(self.mix.iter().map(part), "+"),
        }
    }

    pub fn length(&self) -> Length {
        join_length(self.iters, self.duration_ns).unwrap_or(Length::Time(Duration::from_secs(1)))
    }

    pub fn set_length(&mut self, length: Length) {
        (self.iters, self.duration_ns) = split_length(length);
    }

    /// A tenth of the run by default, and short in any case.
    pub fn warmup(&self) -> Length {
        join_length(self.warmup_iters, self.warmup_ns).unwrap_or(match self.length() {
            Length::Count(count) => Length::Count((count / 10).min(1000)),
            Length::Time(time) => Length::Time((time / 10).clamp(Duration::from_nanos(1), Duration::from_millis(100))),
        })
    }

    pub fn set_warmup(&mut self, length: Length) {
        (self.warmup_iters, self.warmup_ns) = split_length(length);
    }

    /// The part of the run whose time is known beforehand.
    pub fn known_time(&self) -> Duration {
        let time = |length: Length| self.schedule(length).map_or(length.time(), |(_, span)| span);
        time(self.length()) + time(self.warmup())
    }

    pub fn poll_batch(&self) -> usize {
        self.poll_batch.unwrap_or(POLL_BATCH) as usize
    }

    /// How many samples each thread keeps.
    pub fn kept_samples(&self) -> u64 {
        self.iters.filter(|_| self.keep_samples).unwrap_or(0).saturating_mul(self.qps.into())
    }

    pub fn pages(&self) -> Pages {
        match (self.hugepages, self.odp) {
            (true, _) => Pages::Huge,
            (_, true) => Pages::OnDemand,
            _ => Pages::Normal,
        }
    }

    pub fn is_inline(&self) -> bool {
        self.inline_bytes.is_some_and(|most| most > 0 && self.size_bytes <= most.into())
    }

    /// The largest message that does go inline.
    pub fn largest_inline(&self) -> u32 {
        let sizes = self.parts().into_iter().filter(|part| !part.op.fetches()).map(|part| part.size_bytes);
        sizes.filter(|size| *size <= self.inline_bytes.unwrap_or(0).into()).max().unwrap_or(0) as u32
    }
}

fn join_length(count: Option<u64>, nanos: Option<u64>) -> Option<Length> {
    count.map(Length::Count).or(nanos.map(|nanos| Length::Time(Duration::from_nanos(nanos))))
}

fn split_length(length: Length) -> (Option<u64>, Option<u64>) {
    match length {
        Length::Count(count) => (Some(count), None),
        Length::Time(time) => (None, Some(time.as_nanos() as u64)),
    }
}
