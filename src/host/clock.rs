//! The measuring clock: the TSC where the kernel trusts it, else the monotonic clock.

use std::sync::LazyLock;
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

/// A reading of the clock. Only differences mean anything, and only on one host.
pub type Ticks = u64;

const FRACTION_BITS: u32 = 32;

#[derive(Clone, Copy, Debug)]
pub struct Clock {
    tsc: bool,
    /// Fixed point, so that converting takes no division.
    nanos_per_tick: u64,
}

static CLOCK: LazyLock<Clock> = LazyLock::new(|| match tsc::is_trusted() {
    true => Clock::calibrated_tsc(),
    false => Clock { tsc: false, nanos_per_tick: 1 << FRACTION_BITS },
});

impl Clock {
    pub fn get() -> Self {
        *CLOCK
    }

    fn calibrated_tsc() -> Self {
        // The tightest of several brackets is one that nothing interrupted.
        let pair = || {
            let bracket = || (tsc::read_ordered(), monotonic(), tsc::read_ordered());
            let tightest = (0..32).map(|_| bracket()).min_by_key(|(before, _, after)| after.wrapping_sub(*before));
            tightest.map_or((0, 0), |(before, nanos, after)| (before.midpoint(after), nanos))
        };
        let start = pair();
        std::thread::sleep(Duration::from_millis(10));
        let end = pair();
        let nanos_per_tick = (u128::from(end.1 - start.1) << FRACTION_BITS) / u128::from(end.0 - start.0).max(1);
        Self { tsc: true, nanos_per_tick: nanos_per_tick as u64 }
    }

    /// For the start of an interval, where a reading taken early can only lengthen it.
    #[inline(always)]
    pub fn now(&self) -> Ticks {
        if self.tsc { tsc::read() } else { monotonic() }
    }

    /// For the end of an interval: not read until the loads before it are done.
    #[inline(always)]
    pub fn now_ordered(&self) -> Ticks {
        if self.tsc { tsc::read_ordered() } else { monotonic() }
    }

    #[inline(always)]
    pub fn nanos(&self, ticks: Ticks) -> u64 {
        ((u128::from(ticks) * u128::from(self.nanos_per_tick)) >> FRACTION_BITS) as u64
    }

    #[inline(always)]
    pub fn nanos_between(&self, start: Ticks, end: Ticks) -> u64 {
        self.nanos(end.saturating_sub(start))
    }

    pub fn nanos_since(&self, start: Ticks) -> u64 {
        self.nanos_between(start, self.now_ordered())
    }

    pub fn spin(&self, ticks: Ticks) {
        let end = self.now() + ticks;
        while self.now() < end {
            std::hint::spin_loop();
        }
    }

    pub fn ticks_per_nano(&self) -> f64 {
        (1u64 << FRACTION_BITS) as f64 / self.nanos_per_tick as f64
    }

    pub fn ticks(&self, duration: Duration) -> Ticks {
        (duration.as_nanos() as f64 * self.ticks_per_nano()).ceil() as Ticks
    }

    pub fn source(&self) -> &'static str {
        if self.tsc { "tsc" } else { "monotonic" }
    }

    pub fn read_cost_nanos(&self) -> f64 {
        const READS: u64 = 100;
        let batch = || {
            let start = self.now_ordered();
            let end = (0..READS).fold(start, |_, _| std::hint::black_box(self.now_ordered()));
            self.nanos_between(start, end)
        };
        (0..9).map(|_| batch()).min().unwrap_or(0) as f64 / READS as f64
    }
}

#[inline(never)]
fn monotonic() -> u64 {
    read_nanos(ClockId::MonotonicRaw)
}

/// The processor time that the calling thread has had.
pub fn thread_cpu_nanos() -> u64 {
    read_nanos(ClockId::ThreadCPUTime)
}

fn read_nanos(clock: ClockId) -> u64 {
    let time = clock_gettime(clock);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

#[cfg(target_arch = "x86_64")]
mod tsc {
    use std::arch::x86_64::{_mm_lfence, _rdtsc};

    use crate::host::{read_field, read_value};

    pub fn is_trusted() -> bool {
        let flags = read_field("/proc/cpuinfo", "flags").unwrap_or_default();
        let invariant =
            ["constant_tsc", "nonstop_tsc"].iter().all(|wanted| flags.split(' ').any(|flag| flag == *wanted));
        let source = read_value("/sys/devices/system/clocksource/clocksource0/current_clocksource");
        invariant && source.as_deref() == Some("tsc")
    }

    #[inline(always)]
    pub fn read() -> u64 {
        // SAFETY: every x86-64 processor has the instruction, and it touches no memory.
        unsafe { _rdtsc() }
    }

    #[inline(always)]
    pub fn read_ordered() -> u64 {
        // SAFETY: SSE2 is part of x86-64, and the fence touches no memory.
        unsafe { _mm_lfence() };
        read()
    }
}

#[cfg(not(target_arch = "x86_64"))]
mod tsc {
    pub fn is_trusted() -> bool {
        false
    }

    pub fn read() -> u64 {
        super::monotonic()
    }

    pub fn read_ordered() -> u64 {
        super::monotonic()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_interval_lies_between_two_readings_of_the_system_clock() {
        let clock = Clock::get();
        let outer = monotonic();
        let start = clock.now_ordered();
        let inner = monotonic();
        std::thread::sleep(Duration::from_millis(20));
        let shortest = monotonic() - inner;
        let measured = clock.nanos_since(start);
        let longest = monotonic() - outer;
        assert!((shortest - shortest / 5000..=longest + longest / 5000).contains(&measured), "{measured}");
    }

    #[test]
    fn a_year_of_ticks_converts_without_overflow() {
        let clock = Clock::get();
        let year = Duration::from_secs(365 * 86_400);
        assert!(clock.nanos(clock.ticks(year)).abs_diff(year.as_nanos() as u64) < 1000);
    }
}
