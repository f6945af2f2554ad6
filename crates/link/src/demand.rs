//! The one account of what a case takes of a host. Each figure is an upper bound.

use std::time::Duration;

use device::QpSpec;
use model::hardware::Transport;
use model::stats::HISTOGRAM_BYTES;

/// A step's messages, and the histograms that are decoded to be added up.
const STEP_BYTES: u64 = 4 << 20;
/// The stack that a thread touches, its polled completions, and its encoded results.
const THREAD_BYTES: u64 = 768 << 10;
/// Each queue is in whole pages, and the provider has its own structures.
const QP_BYTES: u64 = 24 << 10;
/// For each entry of a queue: its WQE, its CQE, and what the engine and the provider keep of it.
const SEND_ENTRY_BYTES: u64 = 512;
const RECEIVE_ENTRY_BYTES: u64 = 256;

/// What one step asks of a rank.
#[derive(Clone, Copy, Debug, Default)]
pub struct Demand {
    pub memory: u64,
    pub threads: u32,
    pub qps: u32,
    /// As far as it is known. In a soak, that of an interval.
    pub time: Duration,
}

impl Demand {
    pub fn of_step(time: Duration) -> Self {
        Self { time, ..Self::of_memory(STEP_BYTES) }
    }

    pub fn of_memory(memory: u64) -> Self {
        Self { memory, ..Self::default() }
    }

    pub fn of_thread(histograms: u64) -> Self {
        Self { threads: 1, ..Self::of_memory(THREAD_BYTES + histograms * HISTOGRAM_BYTES) }
    }

    /// The simulated device does a card's work through mappings of its own, of this end's buffers and of the peer's.
    pub fn of_buffers(bytes: u64, posts_on_shm: bool) -> Self {
        Self::of_memory(bytes.saturating_mul(if posts_on_shm { 3 } else { 1 }))
    }

    pub fn of_queues(spec: &QpSpec) -> Self {
        let count = spec.count as u64;
        let (senders, targets) = match (spec.transport, spec.is_target) {
            (Transport::Xrc, true) => (u64::from(spec.posts) * count, count),
            (Transport::Dc, true) => (u64::from(spec.posts) * count, 1),
            _ => (count, 0),
        };
        // A driver rounds each ring up to a power of two.
        let ring = |depth: u32| u64::from(depth).next_power_of_two();
        let send_entry = SEND_ENTRY_BYTES + 2 * u64::from(spec.inline_bytes) + 64 * u64::from(spec.sges);
        let send_rings = senders.saturating_mul(ring(spec.send_depth) * send_entry);
        let receive_rings = if spec.srq { 1 } else { count } * ring(spec.recv_depth) * RECEIVE_ENTRY_BYTES;
        let qps = senders + targets;
        let memory = send_rings.saturating_add(receive_rings).saturating_add(qps * QP_BYTES);
        Self { qps: qps.try_into().unwrap_or(u32::MAX), ..Self::of_memory(memory) }
    }

    /// Of two things that run at once.
    pub fn and(self, other: Self) -> Self {
        Self {
            memory: self.memory.saturating_add(other.memory),
            threads: self.threads.saturating_add(other.threads),
            qps: self.qps.saturating_add(other.qps),
            time: self.time.max(other.time),
        }
    }

    pub fn times(self, count: u32) -> Self {
        Self {
            memory: self.memory.saturating_mul(count.into()),
            threads: self.threads.saturating_mul(count),
            qps: self.qps.saturating_mul(count),
            time: self.time,
        }
    }
}
