//! What all of a rank's ends of a collective share: which round it is, and what has passed through each channel.

use std::sync::Mutex;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use device::host::clock::{Clock, Ticks};
use model::plan::collective::{ELEMENT_BYTES, Hop, Shape};
use model::units::Length;

#[derive(Clone, Copy)]
pub struct HopEnd {
    pub hop: Hop,
    pub rail: u32,
    pub sends: bool,
    /// It records the rounds of its rank. One end does.
    pub keeps_time: bool,
}

/// One channel's way through a host, from the hop that arrives to the hop that leaves. Slices are counted from the first
/// round on.
#[derive(Default)]
pub(super) struct Relay {
    pub taken: AtomicU64,
    pub sent: AtomicU64,
    /// With `--verify`, the elements of the slices in between.
    pub held: Vec<Mutex<Vec<u32>>>,
}

/// Only the thread of its rail touches it, so it has cache lines of its own.
#[repr(align(128))]
struct RailRounds {
    /// Of the ends that have done their part, over all rounds.
    parts: AtomicU64,
    /// For each batch, the ends in those before it. The last entry is of all.
    before_batch: Vec<u64>,
    /// One for each channel, where this host passes slices on.
    relays: Vec<Relay>,
}

pub struct Rounds {
    pub(super) warmup: u64,
    pub(super) has_batches: bool,
    ends: u64,
    /// Of the ends that have done their part, over all rounds.
    parts: AtomicU64,
    /// The rounds that may begin, the warm-up's included.
    limit: AtomicU64,
    is_limit_final: AtomicBool,
    active_at: AtomicU64,
    /// For how long an end that waits for others trusts that one of them will give up.
    patience: Ticks,
    rails: Vec<RailRounds>,
}

impl HopEnd {
    /// A small buffer leaves some rails out.
    pub fn carries(&self, shape: &Shape) -> bool {
        shape.lanes(self.hop, self.rail).iter().any(|lane| lane.slices > 0)
    }
}

impl RailRounds {
    fn new(shape: &Shape, ends: &[&HopEnd], batches: u32, verifies: bool) -> Self {
        let before = |batch| ends.iter().filter(|end| end.hop.batch < batch).count() as u64;
        let passes_on = shape.lag().is_some() && ends.len() == 2;
        let (slices, elements) = (if verifies { shape.slices_held() } else { 0 }, shape.slot_bytes() / ELEMENT_BYTES);
        let relay = |_| Relay {
            held: (0..slices).map(|_| Mutex::new(vec![0; elements as usize])).collect(),
            ..Relay::default()
        };
        Self {
            parts: AtomicU64::new(0),
            before_batch: (0..=batches).map(before).collect(),
            relays: (0..if passes_on { shape.channels } else { 0 }).map(relay).collect(),
        }
    }
}

impl Rounds {
    /// `ends` are those of the rank that carry anything. A run of a given time needs [`Self::end_at`].
    pub fn new(shape: &Shape, ends: &[HopEnd], warmup: u64, length: Length, verifies: bool, timeout: Duration) -> Self {
        let batches = ends.iter().map(|end| end.hop.batch + 1).max().unwrap_or(1);
        let of_rail = |rail| {
            RailRounds::new(shape, &Vec::from_iter(ends.iter().filter(|end| end.rail == rail)), batches, verifies)
        };
        let limit = if let Length::Count(count) = length { warmup + count } else { u64::MAX };
        Self {
            warmup,
            has_batches: batches > 1,
            ends: ends.len() as u64,
            parts: AtomicU64::new(0),
            limit: AtomicU64::new(limit),
            is_limit_final: AtomicBool::new(limit < u64::MAX),
            active_at: AtomicU64::new(0),
            patience: Clock::get().ticks(timeout / 2),
            rails: (0..shape.rails as u32).map(of_rail).collect(),
        }
    }

    /// Holds the rank to the rounds that have begun, and to a further `share` of those that have ended. Returns how many
    /// that makes, of which the ranks must then all take the most.
    pub fn hold(&self, share: f64) -> u64 {
        // No round may begin between the count and the limit.
        self.limit.store(0, SeqCst);
        let ended = self.parts.load(SeqCst) / self.ends.max(1);
        let limit = (ended + 1 + (ended as f64 * share) as u64).max(self.warmup + 1);
        self.limit.store(limit, SeqCst);
        limit
    }

    pub fn end_at(&self, limit: u64) {
        self.limit.store(limit, SeqCst);
        self.is_limit_final.store(true, SeqCst);
    }

    #[inline]
    pub(super) fn limit(&self) -> u64 {
        self.limit.load(SeqCst)
    }

    pub(super) fn is_over(&self, round: u64) -> bool {
        self.is_limit_final.load(SeqCst) && round >= self.limit()
    }

    pub(super) fn end_part(&self, end: &HopEnd) {
        self.rails[end.rail as usize].parts.fetch_add(1, Release);
        self.parts.fetch_add(1, SeqCst);
    }

    /// As a GPU's kernel does, a round ends only when every channel has.
    #[inline]
    pub(super) fn has_ended(&self, round: u64) -> bool {
        self.parts.load(SeqCst) >= (round + 1) * self.ends
    }

    #[inline]
    pub(super) fn has_reached_batch(&self, end: &HopEnd, round: u64) -> bool {
        if end.hop.batch == 0 {
            return true;
        }
        let RailRounds { parts, before_batch, .. } = &self.rails[end.rail as usize];
        parts.load(Acquire) >= round * before_batch[before_batch.len() - 1] + before_batch[end.hop.batch as usize]
    }

    #[inline]
    pub(super) fn relays(&self, rail: u32) -> &[Relay] {
        &self.rails[rail as usize].relays
    }

    /// It writes seldom, since all the rails' threads read it.
    #[inline]
    pub(super) fn note_activity(&self, now: Ticks) {
        if now.saturating_sub(self.active_at.load(Relaxed)) > self.patience / 64 {
            self.active_at.store(now, Relaxed);
        }
    }

    #[inline]
    pub(super) fn is_active(&self, now: Ticks) -> bool {
        now.saturating_sub(self.active_at.load(Relaxed)) < self.patience
    }
}
