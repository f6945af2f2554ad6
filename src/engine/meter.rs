//! One thread's measured window: its clock, counts, samples and deadlines.
//!
//! The loops hand over whatever clock readings they take anyway. All slow work waits for the first
//! reading of each millisecond.

use std::time::Duration;

use super::watchdog::{MeterConfig, Watchdog};
use crate::device::Queues;
use crate::error::Result;
use crate::host::clock::{Clock, Ticks};
use crate::plan::Wait;
use crate::stats::{Intervals, Recorder};
use crate::units::Length;

/// Empty polls between two readings of the clock.
const SPINS: u32 = 256;
const CROWDED_SPINS: u32 = 4;
/// No processor foresees the end of a wait of this many polls.
const LONG_WAIT: u64 = 32;
const LONGEST_SLEEP: Duration = Duration::from_millis(10);

/// What a window held.
#[derive(Clone, Debug, Default)]
pub struct Measurement {
    pub start: Ticks,
    pub end: Ticks,
    pub messages: u64,
    pub latency: Recorder,
    pub intervals: Intervals,
    /// In order, where they are kept.
    pub samples: Vec<u64>,
}

impl Measurement {
    pub fn elapsed_ns(&self) -> u64 {
        Clock::get().nanos_between(self.start, self.end)
    }
}

pub struct Meter<'a> {
    pub clock: Clock,
    watch: MeterConfig<'a>,
    measurement: Measurement,
    /// A count here is that of all the thread's queue pairs together.
    goal: Option<Length>,
    deadline: Ticks,
    expired: bool,
    tick_at: Ticks,
    ticked_ns: u64,
    binned: u64,
    spins_left: u32,
    empty_polls: u64,
    armed: bool,
    watchdog: Watchdog,
    expects_silence: bool,
    is_alive: bool,
}

impl<'a> Meter<'a> {
    pub fn new(watch: MeterConfig<'a>) -> Self {
        Self {
            clock: Clock::get(),
            watch,
            measurement: Measurement::default(),
            goal: None,
            deadline: Ticks::MAX,
            expired: false,
            tick_at: 0,
            ticked_ns: 0,
            binned: 0,
            spins_left: 1,
            empty_polls: 0,
            armed: false,
            watchdog: Watchdog::default(),
            expects_silence: false,
            is_alive: false,
        }
    }

    /// Opens the window, and returns its start.
    pub fn start(&mut self, goal: Option<Length>) -> Ticks {
        let length = if let Some(Length::Time(time)) = goal { self.clock.ticks(time) } else { Ticks::MAX };
        let first_tick = length.min(self.clock.ticks(Duration::from_nanos(Intervals::GRAIN_NS)));
        self.goal = goal;
        #[cfg(test)]
        crate::testing::windows::set_open(true);
        let start = self.clock.now();
        self.measurement.start = start;
        self.tick_at = start + first_tick;
        self.deadline = start.saturating_add(length);
        start
    }

    /// Closes the window. The meter can still be waited on.
    pub fn stop(&mut self) {
        self.measurement.end = self.clock.now_ordered();
        #[cfg(test)]
        crate::testing::windows::set_open(false);
        self.measurement.intervals.add(self.ticked_ns, self.measurement.messages - self.binned);
        self.binned = self.measurement.messages;
    }

    pub fn into_measurement(self) -> Measurement {
        self.measurement
    }

    pub fn finish(mut self) -> Measurement {
        self.stop();
        self.measurement
    }

    /// For progress that is not a counted message.
    pub fn note_progress(&mut self) -> Result<()> {
        self.is_alive = true;
        self.observe(self.clock.now())
    }

    /// While patient, a lack of messages is no fault: it is for the peer to notice.
    #[inline]
    pub fn expect_silence(&mut self, expects_silence: bool) {
        self.expects_silence = expects_silence;
    }

    #[inline(always)]
    pub fn count(&mut self, messages: u64) {
        self.measurement.messages += messages;
    }

    #[inline(always)]
    pub fn messages(&self) -> u64 {
        self.measurement.messages
    }

    #[inline(always)]
    pub fn record(&mut self, start: Ticks, end: Ticks) {
        let nanos = self.clock.nanos_between(start, end);
        self.measurement.latency.record(nanos);
        if self.measurement.samples.len() < self.measurement.samples.capacity() {
            self.measurement.samples.push(nanos);
        }
    }

    /// Makes room, in memory that is touched already, for so many samples.
    pub fn keep_samples(&mut self, count: usize) {
        self.measurement.samples = vec![u64::MAX; count];
        self.measurement.samples.clear();
    }

    /// The time of a poll that has just found something.
    ///
    /// A processor that guesses the find may read the clock before it, unless a fence holds it back. After
    /// a long wait it guesses another empty poll, and the fence would only add its own cost to the sample.
    #[inline(always)]
    pub fn completion_time(&mut self) -> Ticks {
        if std::mem::take(&mut self.empty_polls) >= LONG_WAIT { self.clock.now() } else { self.clock.now_ordered() }
    }

    /// True once, when the time is up.
    #[inline(always)]
    pub fn take_expiry(&mut self) -> bool {
        self.expired && std::mem::take(&mut self.expired)
    }

    pub fn sleeps(&self) -> bool {
        self.watch.wait == Wait::Event
    }

    /// Call this before counting the messages that `now` was read for.
    #[inline(always)]
    pub fn observe(&mut self, now: Ticks) -> Result<()> {
        if now >= self.tick_at { self.tick(now) } else { Ok(()) }
    }

    /// Call this after each poll that found nothing. Says whether it read the clock.
    #[inline(always)]
    pub fn idle(&mut self, queues: &mut impl Queues) -> Result<bool> {
        self.idle_until(queues, Ticks::MAX)
    }

    /// As [`Self::idle`], for a loop that has something to do at `wake_at`.
    #[inline(always)]
    pub fn idle_until(&mut self, queues: &mut impl Queues, wake_at: Ticks) -> Result<bool> {
        self.spins_left -= 1;
        self.empty_polls += 1;
        if self.spins_left > 0 { Ok(false) } else { self.rest(queues, wake_at).map(|()| true) }
    }

    #[inline(never)]
    fn rest(&mut self, queues: &mut impl Queues, wake_at: Ticks) -> Result<()> {
        self.spins_left = 1;
        match self.watch.wait {
            Wait::Poll if self.watch.crowded => {
                self.spins_left = CROWDED_SPINS;
                std::thread::yield_now();
            }
            Wait::Poll => self.spins_left = SPINS,
            // A completion may come between the last poll and the arming, so the caller polls again.
            Wait::Event if !self.armed => self.armed = queues.arm(false).map(|()| true)?,
            Wait::Event => {
                let left = self.clock.nanos_between(self.clock.now(), wake_at.min(self.deadline));
                self.armed = !queues.sleep(LONGEST_SLEEP.min(Duration::from_nanos(left)))?;
            }
        }
        self.observe(self.clock.now())
    }

    #[cold]
    fn tick(&mut self, now: Ticks) -> Result<()> {
        let now_ns = self.clock.nanos_between(self.measurement.start, now);
        let fresh = self.measurement.messages - self.binned;
        self.measurement.intervals.add(self.ticked_ns, fresh);
        self.binned = self.measurement.messages;
        self.ticked_ns = now_ns;
        if now >= self.deadline {
            self.expired = true;
            self.deadline = Ticks::MAX;
        }
        let to_next_grain = Duration::from_nanos(Intervals::GRAIN_NS - now_ns % Intervals::GRAIN_NS);
        self.tick_at = (now + self.clock.ticks(to_next_grain)).min(self.deadline);
        if let (Some(progress), Some(goal)) = (self.watch.progress, self.goal) {
            progress.set(match goal {
                Length::Count(count) => self.measurement.messages as f64 / count as f64,
                Length::Time(time) => now_ns as f64 / time.as_nanos() as f64,
            });
        }
        self.watch.cancellation.check()?;
        if std::mem::take(&mut self.is_alive) || fresh > 0 || self.expects_silence {
            self.watchdog.feed(now_ns);
        }
        self.watchdog.check(now_ns, &self.watch)
    }
}
