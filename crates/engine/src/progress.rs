//! What a measuring thread shares with its end's other threads while it runs.

use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering};

/// How far the current case has come, for a progress bar.
#[derive(Debug, Default)]
pub struct Progress {
    share: AtomicU32,
    ends_early: AtomicBool,
}

impl Progress {
    pub fn set(&self, share: f64) {
        self.share.store((share as f32).min(1.0).to_bits(), Ordering::Relaxed);
    }

    pub fn get(&self) -> f64 {
        f32::from_bits(self.share.load(Ordering::Relaxed)).into()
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
