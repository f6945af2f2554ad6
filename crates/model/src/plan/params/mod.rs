//! The settings of one case, and what follows from them.

mod flag;
mod groups;
mod switch;

use std::time::Duration;

use serde_json::{Value, json};

pub use self::flag::{GivenFlags, Setter, scope};
pub use self::groups::*;
pub use self::switch::Switch;
use super::workload::Workload;
use crate::hardware::GpuChoice;
use crate::hardware::{Api, Opcode, Transport};
use crate::hardware::{CACHE_LINE, Pages};
use crate::units::Length;

const POLL_BATCH: u32 = 64;
/// Small messages to one address queue up in the card and in the cache, so they take turns over this much.
const CYCLE_BYTES: u64 = 4096;

impl Params {
    /// Settings that say where or for how long a case ran, and not what it is.
    pub const INCIDENTAL: [&str; 8] =
        ["keep_samples", "cpus", "server_cpus", "iters", "duration_ns", "warmup_iters", "warmup_ns", "seed"];

    /// The settings that were added after the first release, each with the value that it always had there.
    pub fn implied_by_first_release() -> [(&'static str, Value); 8] {
        [
            ("api", json!(Api::Post)),
            ("thread_domain", json!(false)),
            ("timestamps", json!(Timestamps::Cpu)),
            ("rails", Value::Null),
            ("gpu", json!(GpuChoice::NONE)),
            ("server_gpu", json!(GpuChoice::NONE)),
            ("gpu_registration", Value::Null),
            ("server_gpu_registration", Value::Null),
        ]
    }

    /// What is sent, in a word.
    pub fn subject(&self) -> String {
        if let Some(op) = self.collective.collective {
            return op.to_string();
        }
        match &self.workload {
            None if self.kv.layers.is_some() => if self.traffic.op == Opcode::Read { "pull" } else { "push" }.into(),
            Some(Workload::Getput(_)) => if self.traffic.op == Opcode::Read { "get" } else { "put" }.into(),
            Some(Workload::Setup(step)) => step.to_string(),
            Some(Workload::Migrate(_) | Workload::Copy(_) | Workload::Failover(_)) => String::new(),
            _ if self.load.mix.is_empty() => self.traffic.op.to_string(),
            _ => self.mix_in_words(),
        }
    }

    pub fn is_collective(&self) -> bool {
        self.collective.collective.is_some()
    }

    /// The bytes of the largest message.
    pub fn largest_message(&self) -> u64 {
        if matches!(self.workload, Some(Workload::Setup(_))) {
            return 0;
        }
        self.shape().map_or(self.traffic.size_bytes, |shape| shape.slot_bytes())
    }

    pub fn length(&self) -> Length {
        join_length(self.length.iters, self.length.duration_ns).unwrap_or(Length::Time(Duration::from_secs(1)))
    }

    pub fn set_length(&mut self, length: Length) {
        (self.length.iters, self.length.duration_ns) = split_length(length);
    }

    /// A tenth of the run by default, and short in any case.
    pub fn warmup(&self) -> Length {
        join_length(self.length.warmup_iters, self.length.warmup_ns).unwrap_or(match self.length() {
            Length::Count(count) => Length::Count((count / 10).min(1000)),
            Length::Time(time) => Length::Time((time / 10).clamp(Duration::from_nanos(1), Duration::from_millis(100))),
        })
    }

    pub fn set_warmup(&mut self, length: Length) {
        (self.length.warmup_iters, self.length.warmup_ns) = split_length(length);
    }

    /// The part of the run whose time is known beforehand.
    pub fn known_time(&self) -> Duration {
        let time = |length: Length| self.schedule(length).map_or(length.time(), |(_, span)| span);
        if self.has_length() { time(self.length()) + time(self.warmup()) } else { Duration::ZERO }
    }

    pub fn poll_batch(&self) -> usize {
        self.tuning.poll_batch.unwrap_or(POLL_BATCH) as usize
    }

    /// The memory that one message takes, in whole cache lines.
    pub fn slot_bytes(&self) -> u64 {
        self.traffic.size_bytes.max(1).checked_next_multiple_of(CACHE_LINE as u64).unwrap_or(u64::MAX)
    }

    /// For a stream. As in perftest, the requests of a list keep their addresses.
    pub fn usual_working_set(&self) -> Option<u64> {
        let slots = CYCLE_BYTES / self.slot_bytes();
        let slots = if self.traffic.post_list > 1 { slots.min(self.traffic.post_list.into()) } else { slots };
        (slots > 1).then(|| slots * self.slot_bytes() * u64::from(self.traffic.qps))
    }

    /// How far a queue pair's newest message may be from its oldest in flight. On SRD a late one does not hold the
    /// others back, unless their slots are to be checked.
    pub fn message_span(&self) -> u32 {
        const UNORDERED_QUEUES: u32 = 16;
        let runs_ahead = self.traffic.transport == Transport::Srd && !self.run.verify;
        self.traffic.depth.saturating_mul(if runs_ahead { UNORDERED_QUEUES } else { 1 })
    }

    /// On iWARP, how many receives a receiver posts anew before it tells the sender.
    pub fn receives_per_grant(&self) -> u32 {
        (self.queues.recv_depth.unwrap_or(0) / 4).max(1)
    }

    /// How many samples each thread keeps.
    pub fn kept_samples(&self) -> u64 {
        if !self.tuning.keep_samples {
            return 0;
        }
        self.length.iters.unwrap_or(0).saturating_mul(self.traffic.qps.into())
    }

    /// For an end that uses no GPU.
    pub fn pages(&self) -> Pages {
        match (self.memory.hugepages, self.memory.odp) {
            (true, _) => Pages::Huge,
            (_, true) => Pages::OnDemand,
            _ => Pages::Normal,
        }
    }

    /// Every verb that either end posts.
    pub fn posted_ops(&self) -> Vec<Opcode> {
        let is_posted = |op: &Opcode| match &self.workload {
            None if self.is_collective() => op.is_write(),
            None | Some(Workload::Quorum(_)) => self.any_op(|part| part == *op),
            Some(Workload::Migrate(_)) => op.is_write(),
            Some(Workload::Getput(_)) => [Opcode::Send, self.traffic.op].contains(op),
            Some(Workload::Copy(_)) => [Opcode::Send, Opcode::Read].contains(op),
            Some(Workload::Failover(_) | Workload::Setup(_)) => [Opcode::Write, Opcode::Read].contains(op),
        };
        Opcode::ALL.into_iter().filter(is_posted).collect()
    }

    pub fn has_card_timestamps(&self) -> bool {
        self.data_path.timestamps == Some(Timestamps::Card)
    }

    /// Whether the case posts anything that could be small enough to go inline.
    pub fn can_inline(&self) -> bool {
        match &self.workload {
            Some(Workload::Migrate(_)) => false,
            Some(workload) if workload.server_posts() => true,
            _ => self.any_op(|op| !op.fetches()),
        }
    }

    /// Whether it runs for a count or a time, and not until its data has moved.
    pub fn has_length(&self) -> bool {
        !matches!(self.workload, Some(Workload::Migrate(_) | Workload::Copy(_)))
    }

    /// The largest message that does go inline.
    pub fn largest_inline(&self) -> u32 {
        let sizes = self.parts().into_iter().filter(|part| !part.op.fetches()).map(|part| part.size_bytes);
        sizes.filter(|size| *size <= self.traffic.inline_bytes.unwrap_or(0).into()).max().unwrap_or(0) as u32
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
