//! What a measuring thread shares with its end's other threads while it runs.

use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering};

/// How far the current case has come, for a progress bar.
#[derive(Debug, Default)]
pub struct Progress {
    share: AtomicU32,
    messages: AtomicU64,
    /// The sum and the count of some latencies, one from each millisecond of each thread.
    latency_ns: AtomicU64,
    latencies: AtomicU64,
}

impl Progress {
    pub fn set(&self, share: f64) {
        self.share.store((share as f32).min(1.0).to_bits(), Ordering::Relaxed);
    }

    pub(super) fn add(&self, messages: u64, latest_latency_ns: u64) {
        if messages > 0 {
            self.messages.fetch_add(messages, Ordering::Relaxed);
            self.latency_ns.fetch_add(latest_latency_ns, Ordering::Relaxed);
            self.latencies.fetch_add(1, Ordering::Relaxed);
        }
    }

    /// Since the last call: the messages that this end has completed, and about their mean latency.
    pub fn take_recent(&self) -> (u64, Option<u64>) {
        let [messages, latency_ns, latencies] =
            [&self.messages, &self.latency_ns, &self.latencies].map(|sum| sum.swap(0, Ordering::Relaxed));
        (messages, latency_ns.checked_div(latencies))
    }

    pub fn get(&self) -> f64 {
        f32::from_bits(self.share.load(Ordering::Relaxed)).into()
    }
}

/// What an end's main thread asks of a measuring thread, which looks once a millisecond.
#[derive(Debug, Default)]
pub struct Requests {
    ends_early: AtomicBool,
    wants_snapshot: AtomicBool,
}

impl Requests {
    pub fn set_wants_snapshot(&self, is_wanted: bool) {
        self.wants_snapshot.store(is_wanted, Ordering::Release);
    }

    pub fn wants_snapshot(&self) -> bool {
        self.wants_snapshot.load(Ordering::Acquire)
    }

    /// A timed stream then ends as if its time were up.
    pub fn end_early(&self) {
        self.ends_early.store(true, Ordering::Relaxed);
    }

    pub(super) fn ends_early(&self) -> bool {
        self.ends_early.load(Ordering::Relaxed)
    }
}

/// How many messages the peer sent, which a receiver learns only once the peer has finished.
#[derive(Debug)]
pub struct PeerTotal(AtomicU64);

impl Default for PeerTotal {
    fn default() -> Self {
        Self(AtomicU64::new(u64::MAX))
    }
}

impl PeerTotal {
    pub fn set(&self, sent: u64) {
        self.0.store(sent.min(u64::MAX - 1), Ordering::Release);
    }

    #[inline]
    pub fn get(&self) -> Option<u64> {
        Some(self.0.load(Ordering::Acquire)).filter(|sent| *sent != u64::MAX)
    }
}
