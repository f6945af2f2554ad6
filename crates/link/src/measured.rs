//! What the ranks tell the leader of a flow: measurements, labelled by end, rail and thread.
//!
//! Merging adds up what has the same label and keeps the rest apart. So it serves for a soak's intervals as for rails.

use device::host::cpu::Usage;
use engine::Verification;
use model::error::Error;
use model::hardware::{Counters, Footprint, sum_of};
use model::plan::Role;
use model::report::GpuFacts;
use model::stats::Measurement;
use serde::{Deserialize, Serialize};

use crate::Connection;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct ThreadMeasurement {
    pub rail: u32,
    pub thread: u32,
    /// `None` where the device does all the work.
    pub core: Option<usize>,
    /// Of the messages that it started.
    pub sent: Option<Measurement>,
    /// Of those that it saw arrive.
    pub arrived: Option<Measurement>,
    /// Given once it has ended.
    pub usage: Option<Usage>,
    pub footprint: Option<Footprint>,
    /// Every latency in order, if they were asked for.
    #[serde(skip)]
    pub samples_ns: Vec<u64>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct EndMeasurement {
    pub threads: Vec<ThreadMeasurement>,
    /// How its port's counters changed, whichever flow moved them.
    pub counters: Counters,
    pub verification: Verification,
    pub shared_core: Option<usize>,
    /// One that it polled on, of another NUMA node than its card's.
    pub far_core: Option<usize>,
    pub gpus: Vec<GpuFacts>,
    pub connection: Option<Connection>,
    /// It polls for writes, and its device does not promise that their last byte lands last.
    pub may_reorder_writes: bool,
    /// The run was cut short before its measured window.
    pub is_of_warmup: bool,
    /// In `kv`, what each rail that it sent on carried from adjoining memory.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub contiguous_gbits: Vec<(u32, f64)>,
}

#[derive(Clone, Default)]
pub struct FlowMeasurement {
    /// In the order of the flow's ends. One that told nothing is `None`.
    pub ends: Vec<Option<EndMeasurement>>,
    pub fault: Option<Error>,
}

/// What one end did during the measured run, whatever the case.
#[derive(Clone, Serialize, Deserialize)]
pub struct EndSummary {
    pub role: Role,
    pub cores: Vec<usize>,
    pub counters: Option<Counters>,
    pub cpu_ns: u64,
    /// Of the threads that poll.
    pub usages: Vec<Usage>,
    pub shared_core: Option<usize>,
    /// One that it polled on, of another NUMA node than its card's.
    pub far_core: Option<usize>,
    pub verification: Verification,
}

fn merge_option<T: Clone>(sum: &mut Option<T>, more: &Option<T>, merge: impl FnOnce(&mut T, &T)) {
    match (sum, more) {
        (Some(sum), Some(more)) => merge(sum, more),
        (sum, Some(more)) => *sum = Some(more.clone()),
        (_, None) => {}
    }
}

impl ThreadMeasurement {
    pub fn merge(&mut self, other: &Self) {
        merge_option(&mut self.sent, &other.sent, Measurement::merge);
        merge_option(&mut self.arrived, &other.arrived, Measurement::merge);
        merge_option(&mut self.usage, &other.usage, |sum, more| {
            sum.cpu_ns = sum.cpu_ns.saturating_add(more.cpu_ns);
            sum.busy_ns = sum.busy_ns.zip(more.busy_ns).map(|(own, more)| own.saturating_add(more));
            sum.wall_ns = sum.wall_ns.saturating_add(more.wall_ns);
            sum.preemptions = sum.preemptions.saturating_add(more.preemptions);
        });
        self.samples_ns.extend(&other.samples_ns);
    }
}

impl EndMeasurement {
    pub fn merge(&mut self, other: &Self) {
        for thread in &other.threads {
            match self.threads.iter_mut().find(|own| (own.rail, own.thread) == (thread.rail, thread.thread)) {
                Some(own) => own.merge(thread),
                None => self.threads.push(thread.clone()),
            }
        }
        self.counters = sum_of([&self.counters, &other.counters]);
        self.verification = [self.verification.clone(), other.verification.clone()].into_iter().collect();
        self.shared_core = self.shared_core.or(other.shared_core);
        self.far_core = self.far_core.or(other.far_core);
        for gpu in &other.gpus {
            if !self.gpus.contains(gpu) {
                self.gpus.push(gpu.clone());
            }
        }
        for (rail, gbits) in &other.contiguous_gbits {
            if self.contiguous_gbits.iter().all(|(known, _)| known != rail) {
                self.contiguous_gbits.push((*rail, *gbits));
            }
        }
        self.connection = self.connection.or(other.connection);
        self.may_reorder_writes |= other.may_reorder_writes;
        self.is_of_warmup &= other.is_of_warmup;
    }

    /// Of all its threads together. `None` if it starts no messages.
    pub fn sent(&self) -> Option<Measurement> {
        together(self.threads.iter().filter_map(|thread| thread.sent.as_ref()))
    }

    pub fn arrived(&self) -> Option<Measurement> {
        together(self.threads.iter().filter_map(|thread| thread.arrived.as_ref()))
    }

    pub fn measurements(&mut self) -> impl Iterator<Item = &mut Measurement> {
        self.threads.iter_mut().flat_map(|thread| thread.sent.iter_mut().chain(&mut thread.arrived))
    }

    pub fn summary(&self, role: Role) -> EndSummary {
        let usages: Vec<_> = self.threads.iter().filter_map(|thread| thread.usage).collect();
        EndSummary {
            role,
            cores: self.threads.iter().filter_map(|thread| thread.core).collect(),
            counters: Some(self.counters.clone()),
            cpu_ns: usages.iter().map(|usage| usage.cpu_ns).fold(0, u64::saturating_add),
            usages,
            shared_core: self.shared_core,
            far_core: self.far_core,
            verification: self.verification.clone(),
        }
    }
}

/// Its time starts at 0, since another host's clock is another.
fn together<'a>(threads: impl Iterator<Item = &'a Measurement>) -> Option<Measurement> {
    let mut threads = threads.peekable();
    threads.peek()?;
    Some(Measurement { start_ns: 0, ..threads.collect() })
}

impl FlowMeasurement {
    /// The first fault stands.
    pub fn merge(&mut self, other: &Self) {
        self.ends.resize(self.ends.len().max(other.ends.len()), None);
        for (sum, more) in self.ends.iter_mut().zip(&other.ends) {
            merge_option(sum, more, EndMeasurement::merge);
        }
        self.fault = self.fault.take().or_else(|| other.fault.clone());
    }

    /// When its senders last measured, from the start of the run.
    pub fn end_ns(&self) -> u64 {
        let threads = self.ends.iter().flatten().flat_map(|end| &end.threads);
        threads.filter_map(|thread| thread.sent.as_ref()).map(Measurement::end_ns).max().unwrap_or(0)
    }
}
