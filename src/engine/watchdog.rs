//! What a measuring thread looks at between messages, and when it gives up.

use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};
use std::time::Duration;

use super::Cancellation;
use crate::error::{Result, failed};
use crate::plan::Wait;
use crate::units::format_duration;

/// How far the current case has come, for a progress bar.
#[derive(Debug, Default)]
pub struct Progress(AtomicU32);

impl Progress {
    pub fn set(&self, share: f64) {
        self.0.store((share as f32).min(1.0).to_bits(), Ordering::Relaxed);
    }

    pub fn get(&self) -> f64 {
        f32::from_bits(self.0.load(Ordering::Relaxed)).into()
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
    pub fn announce(&self, sent: u64) {
        self.0.store(sent.min(u64::MAX - 1), Ordering::Release);
    }

    #[inline]
    pub fn sent(&self) -> Option<u64> {
        Some(self.0.load(Ordering::Acquire)).filter(|sent| *sent != u64::MAX)
    }
}

#[derive(Clone, Copy)]
pub struct MeterConfig<'a> {
    pub cancellation: &'a Cancellation,
    pub timeout: Duration,
    pub wait: Wait,
    /// Another poller shares the core, and would otherwise have to wait for the scheduler's tick.
    pub crowded: bool,
    /// The packets that the port has received, where it counts them.
    pub packets: &'a (dyn Fn() -> Option<u64> + Sync),
    /// The most that has to cross the link between two completions.
    pub bytes_per_completion: u64,
    pub progress: Option<&'a Progress>,
}

/// Tells a slow link from a dead one. All times are nanoseconds since the start.
#[derive(Default)]
pub(super) struct Watchdog {
    completed_at: u64,
    moved_at: u64,
    sampled_at: u64,
    packets: Option<u64>,
}

impl Watchdog {
    /// Other traffic also moves a port's counters, so they buy only the time that this rate needs.
    const SLOWEST_BYTES_PER_SEC: u64 = 10_000;

    pub fn feed(&mut self, now: u64) {
        *self = Self { completed_at: now, moved_at: now, sampled_at: now, packets: None };
    }

    pub fn check(&mut self, now: u64, watch: &MeterConfig) -> Result<()> {
        let timeout = watch.timeout.as_nanos() as u64;
        if now - self.sampled_at >= (timeout / 4).min(500_000_000) {
            let packets = (watch.packets)();
            if self.packets.is_some() && packets != self.packets {
                self.moved_at = now;
            }
            self.packets = packets;
            self.sampled_at = now;
        }
        let allowance = watch.bytes_per_completion.saturating_mul(1_000_000_000 / Self::SLOWEST_BYTES_PER_SEC);
        if now - self.moved_at <= timeout && now - self.completed_at <= timeout.saturating_add(allowance) {
            return Ok(());
        }
        Err(failed!(
            "no message has completed for {}, though the peer is alive: RDMA packets do not get through, or the \
             device has stopped. Check the link, the path's MTU and any firewall on UDP port 4791 with \
             `rdmabench check`, or raise --timeout",
            format_duration(watch.timeout)
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The second at which a watchdog with a timeout of 10 gives up, when packets flow until `flowing`.
    fn gives_up_at(flowing: u64, bytes_per_completion: u64) -> Option<u64> {
        let second = AtomicU64::new(0);
        let watch = MeterConfig {
            cancellation: &Cancellation::default(),
            timeout: Duration::from_secs(10),
            wait: Wait::Poll,
            crowded: false,
            packets: &|| Some(second.load(Ordering::Relaxed).min(flowing)),
            bytes_per_completion,
            progress: None,
        };
        let mut watchdog = Watchdog::default();
        (0..1000).find(|now| {
            second.store(*now, Ordering::Relaxed);
            watchdog.check(now * 1_000_000_000, &watch).is_err()
        })
    }

    #[test]
    fn moving_packets_buy_time_for_large_messages_only() {
        assert_eq!(gives_up_at(0, 1 << 30), Some(11));
        assert_eq!(gives_up_at(100, 1 << 30), Some(111));
        assert_eq!(gives_up_at(u64::MAX, 1 << 30), None);
        assert_eq!(gives_up_at(u64::MAX, 8), Some(11));
    }
}
