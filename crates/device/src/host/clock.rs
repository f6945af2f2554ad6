//! The measuring clock: the processor's counter where the kernel trusts it, else the monotonic clock.

use std::sync::LazyLock;
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

/// A reading of the clock. Only differences mean anything, and only on one host.
pub type Ticks = u64;

const FRACTION_BITS: u32 = 32;

#[derive(Clone, Copy, Debug)]
pub struct Clock {
    has_counter: bool,
    /// Fixed point, so that converting takes no division.
    nanos_per_tick: u64,
}

static CLOCK: LazyLock<Clock> = LazyLock::new(|| match counter::is_trusted() {
    true => Clock::calibrated_counter(),
    false => Clock { has_counter: false, nanos_per_tick: 1 << FRACTION_BITS },
});

impl Clock {
    #[inline]
    pub fn get() -> Self {
        *CLOCK
    }

    fn calibrated_counter() -> Self {
        // The tightest of several brackets is one that nothing interrupted.
        let pair = || {
            let bracket = || (counter::read_ordered(), monotonic(), counter::read_ordered());
            let tightest = (0..32).map(|_| bracket()).min_by_key(|(before, _, after)| after.wrapping_sub(*before));
            tightest.map_or((0, 0), |(before, nanos, after)| (before.midpoint(after), nanos))
        };
        let start = pair();
        std::thread::sleep(Duration::from_millis(10));
        let end = pair();
        let nanos_per_tick = (u128::from(end.1 - start.1) << FRACTION_BITS) / u128::from(end.0 - start.0).max(1);
        Self { has_counter: true, nanos_per_tick: nanos_per_tick as u64 }
    }

    /// For the start of an interval, where a reading taken early can only lengthen it.
    #[inline(always)]
    pub fn now(&self) -> Ticks {
        if self.has_counter { counter::read() } else { monotonic() }
    }

    /// For the end of an interval: not read until the loads before it are done.
    #[inline(always)]
    pub fn now_ordered(&self) -> Ticks {
        if self.has_counter { counter::read_ordered() } else { monotonic() }
    }

    #[inline(always)]
    pub fn nanos(&self, ticks: Ticks) -> u64 {
        ((u128::from(ticks) * u128::from(self.nanos_per_tick)) >> FRACTION_BITS) as u64
    }

    #[inline(always)]
    pub fn nanos_between(&self, start: Ticks, end: Ticks) -> u64 {
        if end < start {
            model::seldom();
            return 0;
        }
        self.nanos(end - start)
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
        if self.has_counter { counter::NAME } else { "monotonic" }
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

#[cold]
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

#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
fn kernel_clocksource() -> Option<String> {
    super::read_value("/sys/devices/system/clocksource/clocksource0/current_clocksource")
}

#[cfg(target_arch = "x86_64")]
mod counter {
    use std::arch::x86_64::{_mm_lfence, _rdtsc};

    use crate::host::read_field;

    pub const NAME: &str = "tsc";

    pub fn is_trusted() -> bool {
        let flags = read_field("/proc/cpuinfo", "flags").unwrap_or_default();
        let invariant =
            ["constant_tsc", "nonstop_tsc"].iter().all(|wanted| flags.split(' ').any(|flag| flag == *wanted));
        invariant && super::kernel_clocksource().as_deref() == Some("tsc")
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

#[cfg(target_arch = "aarch64")]
mod counter {
    use std::arch::asm;

    pub const NAME: &str = "cntvct";

    pub fn is_trusted() -> bool {
        super::kernel_clocksource().is_some_and(|source| is_sound(&source, hertz()))
    }

    /// The kernel must rely on it too, and a tick must last 10 ns at most.
    pub fn is_sound(clocksource: &str, hertz: u64) -> bool {
        clocksource == "arch_sys_counter" && hertz >= 100_000_000
    }

    pub fn hertz() -> u64 {
        let hertz;
        // SAFETY: Linux lets a program read this register, and that touches no memory.
        unsafe { asm!("mrs {}, cntfrq_el0", out(reg) hertz, options(nomem, nostack, preserves_flags)) };
        hertz
    }

    #[inline(always)]
    pub fn read() -> u64 {
        let ticks;
        // SAFETY: as in `hertz`. Without `nomem`, the compiler moves no access across the reading.
        unsafe { asm!("mrs {}, cntvct_el0", out(reg) ticks, options(nostack, preserves_flags)) };
        ticks
    }

    /// `isb` waits for the branch that ended a poll, and so for the load that it tested.
    #[inline(always)]
    pub fn read_ordered() -> u64 {
        // SAFETY: the barrier changes no register and no memory.
        unsafe { asm!("isb", options(nostack, preserves_flags)) };
        read()
    }
}

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
mod counter {
    pub const NAME: &str = "monotonic";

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
    #[cfg(target_arch = "aarch64")]
    fn the_virtual_counter_needs_the_kernels_trust_and_a_tick_of_ten_nanoseconds() {
        assert!(counter::is_sound("arch_sys_counter", 100_000_000));
        assert!(!counter::is_sound("arch_sys_counter", 99_999_999));
        assert!(!counter::is_sound("jiffies", 1_000_000_000));
    }

    /// Emulators do not pass `is_trusted`, so nothing else reads the counter there.
    #[test]
    #[cfg(target_arch = "aarch64")]
    fn the_virtual_counter_runs_at_its_stated_frequency() {
        let clock = Clock::calibrated_counter();
        let ratio = clock.ticks_per_nano() * 1e9 / counter::hertz() as f64;
        assert!((0.99..1.01).contains(&ratio), "{ratio}");
        let start = clock.now();
        std::thread::sleep(Duration::from_millis(20));
        let nanos = clock.nanos_since(start);
        assert!((19_000_000..10_000_000_000).contains(&nanos), "{nanos}");
    }

    #[test]
    fn a_year_of_ticks_converts_without_overflow() {
        let clock = Clock::get();
        let year = Duration::from_secs(365 * 86_400);
        assert!(clock.nanos(clock.ticks(year)).abs_diff(year.as_nanos() as u64) < 1000);
    }
}
