//! Giving up on a run that has stopped, and not on one that is only slow.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use model::advice;
use model::error::{Result, failed};
use model::units::format_duration;
use model::words::Term;

/// Whether packets still arrive at this end's ports. Reading a counter takes system calls, so a
/// measuring thread only asks, and another thread reads.
#[derive(Debug, Default)]
pub struct PortActivity {
    is_wanted: AtomicBool,
    changes: AtomicU64,
    last_reading: Mutex<Option<u64>>,
}

impl PortActivity {
    /// Call this at least four times in each timeout. It reads the counter only while someone asks.
    pub fn sample(&self, packets_received: impl FnOnce() -> Option<u64>) {
        let reading = self.is_wanted.swap(false, Ordering::Relaxed).then(packets_received).flatten();
        let mut last_reading = self.last_reading.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
        if last_reading.zip(reading).is_some_and(|(last, now)| last != now) {
            self.changes.fetch_add(1, Ordering::Relaxed);
        }
        *last_reading = reading;
    }

    /// A number that changes whenever a sample differs from the one before.
    fn changes(&self) -> u64 {
        self.is_wanted.store(true, Ordering::Relaxed);
        self.changes.load(Ordering::Relaxed)
    }
}

/// All times are nanoseconds since the meter's start.
pub(super) struct Watchdog<'a> {
    timeout: Duration,
    activity: &'a PortActivity,
    /// How much longer than the timeout a completion may take while packets arrive.
    allowance: u64,
    completed_at: u64,
    packets_arrived_at: u64,
    seen_changes: Option<u64>,
}

impl<'a> Watchdog<'a> {
    /// Other traffic moves a port's counters too, so they extend the wait only as far as this rate needs.
    const SLOWEST_BYTES_PER_SEC: u64 = 10_000;

    pub fn new(timeout: Duration, activity: &'a PortActivity, bytes_per_completion: u64) -> Self {
        let allowance = bytes_per_completion.saturating_mul(1_000_000_000 / Self::SLOWEST_BYTES_PER_SEC);
        Self { timeout, activity, allowance, completed_at: 0, packets_arrived_at: 0, seen_changes: None }
    }

    pub fn reset(&mut self, now: u64) {
        self.completed_at = now;
        self.packets_arrived_at = now;
        self.seen_changes = None;
    }

    pub fn check(&mut self, now: u64) -> Result<()> {
        let timeout = self.timeout.as_nanos() as u64;
        let waited = now - self.completed_at;
        if waited >= timeout / 8 {
            let changes = self.activity.changes();
            if self.seen_changes.replace(changes).is_some_and(|seen| seen != changes) {
                self.packets_arrived_at = now;
            }
        }
        if now - self.packets_arrived_at <= timeout && waited <= timeout.saturating_add(self.allowance) {
            return Ok(());
        }
        Err(failed!([
            "no message has completed for ",
            format_duration(self.timeout),
            ", though the peer is alive: RDMA packets do not get through, or the device has stopped",
            advice![". If it is only slow, raise ", Term::Timeout]
        ])
        .blaming_the_path())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: u64 = 1_000_000_000;

    /// The second at which a watchdog with a timeout of 10 gives up, when packets arrive until `last_packet`.
    fn gives_up_at(last_packet: u64, bytes_per_completion: u64) -> Option<u64> {
        let activity = PortActivity::default();
        let mut watchdog = Watchdog::new(Duration::from_secs(10), &activity, bytes_per_completion);
        (0..1000).find(|second| {
            activity.sample(|| Some(last_packet.min(*second)));
            watchdog.check(second * SECOND).is_err()
        })
    }

    #[test]
    fn arriving_packets_extend_the_wait_for_large_messages_only() {
        assert_eq!(gives_up_at(0, 1 << 30), Some(11));
        assert_eq!(gives_up_at(100, 1 << 30), Some(111));
        assert_eq!(gives_up_at(u64::MAX, 1 << 30), None);
        assert_eq!(gives_up_at(u64::MAX, 8), Some(11));
    }

    #[test]
    fn no_counter_is_read_while_messages_complete() {
        let activity = PortActivity::default();
        let mut watchdog = Watchdog::new(Duration::from_secs(10), &activity, 8);
        for second in 0..100 {
            watchdog.reset(second * SECOND);
            watchdog.check((second + 1) * SECOND).unwrap();
            activity.sample(|| panic!("read at second {second}"));
        }
    }
}
