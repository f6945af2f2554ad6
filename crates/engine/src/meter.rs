//! One thread's clock, counts, samples and deadlines during a run.
//!
//! The loops pass in the clock readings that they take anyway. All slow work is done at the first
//! reading in each millisecond, which is called a tick here.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use device::DataPath;
use device::host::clock::{Clock, Ticks};
use device::host::heap;
use model::error::{Result, failed};
use model::plan::Wait;
use model::stats::{Intervals, StallCriteria, StallFinder};
use model::units::Length;

use super::cost::CostProbe;
use super::watchdog::Watchdog;
use super::{Cancellation, CardClock, Fault, PortActivity, Progress, Requests, Tally};

/// Empty polls between two readings of the clock.
const SPINS: u32 = 256;
const SHARED_CORE_SPINS: u32 = 4;
/// After this many empty polls, the branch predictor expects another.
const LONG_WAIT: u64 = 32;
const LONGEST_SLEEP: Duration = Duration::from_millis(10);

#[derive(Clone, Copy)]
pub struct MeterConfig<'a> {
    pub cancellation: &'a Cancellation,
    pub timeout: Duration,
    pub wait: Wait,
    /// Another polling thread has the same core, so this one yields instead of spinning.
    pub shares_core: bool,
    pub port_activity: &'a PortActivity,
    /// These end the waits of one port or one flow, as `cancellation` does those of all.
    pub faults: &'a [Arc<Fault>],
    pub requests: Option<&'a Requests>,
    /// The thread serves other flows too, so a loop pauses after each poll.
    pub takes_turns: bool,
    /// The most that has to cross the link between two completions.
    pub bytes_per_completion: u64,
    pub progress: Option<&'a Progress>,
    /// Gets what was measured, however the run ends.
    pub keeper: Option<&'a Mutex<Vec<Tally>>>,
    /// `None` where stalls are not looked for.
    pub stall_criteria: Option<StallCriteria>,
}

pub struct Meter<'a> {
    pub clock: Clock,
    config: MeterConfig<'a>,
    tally: Tally,
    /// A count here is that of all the thread's queue pairs together.
    goal: Option<Length>,
    deadline: Ticks,
    expired: bool,
    is_paused: bool,
    /// The time is up or the loop is to pause. One flag, so that a loop tests only one.
    has_news: bool,
    cut_off_at: Ticks,
    is_cut_off: bool,
    grain_ticks: Ticks,
    tick_at: Ticks,
    ticked_ns: u64,
    messages_at_tick: u64,
    spins_left: u32,
    /// The count of empty polls when a completion was last timed.
    empty_polls_before: u64,
    card_clock: Option<CardClock>,
    armed: bool,
    watchdog: Watchdog<'a>,
    expects_silence: bool,
    has_watchdog: bool,
    has_progressed: bool,
    stall_finder: Option<StallFinder>,
    cost_probe: Option<Box<CostProbe>>,
    /// Messages of the peer's that this thread took, and whether it has posted since its last empty poll.
    arrivals: u64,
    has_posted: bool,
    /// An open loop's latest latency, which counts from when a message was due.
    due_latency_ns: Option<u64>,
}

impl<'a> Meter<'a> {
    pub fn new(config: MeterConfig<'a>) -> Self {
        let longest_step =
            2 * Intervals::GRAIN_NS + if config.wait == Wait::Event { LONGEST_SLEEP.as_nanos() as u64 } else { 0 };
        Self {
            clock: Clock::get(),
            config,
            tally: Tally::default(),
            goal: None,
            deadline: Ticks::MAX,
            expired: false,
            is_paused: false,
            has_news: config.takes_turns,
            cut_off_at: Ticks::MAX,
            is_cut_off: false,
            grain_ticks: Clock::get().ticks(Duration::from_nanos(Intervals::GRAIN_NS)),
            tick_at: 0,
            ticked_ns: 0,
            messages_at_tick: 0,
            spins_left: 1,
            empty_polls_before: 0,
            card_clock: None,
            armed: false,
            watchdog: Watchdog::new(config.timeout, config.port_activity, config.bytes_per_completion),
            expects_silence: false,
            has_watchdog: true,
            has_progressed: false,
            stall_finder: config.stall_criteria.map(|criteria| StallFinder::new(criteria, longest_step)),
            cost_probe: None,
            arrivals: 0,
            has_posted: false,
            due_latency_ns: None,
        }
    }

    /// Returns the time of the start.
    pub fn start(&mut self, goal: Option<Length>) -> Ticks {
        let length = if let Some(Length::Time(time)) = goal { self.clock.ticks(time) } else { Ticks::MAX };
        let first_tick = length.min(self.grain_ticks);
        self.goal = goal;
        heap::set_measuring(true);
        let start = self.clock.now();
        self.tally.start = start;
        self.tick_at = start + first_tick;
        self.deadline = start.saturating_add(length);
        start
    }

    /// Ends the measurement. The deadlines still apply to later waits.
    pub fn stop(&mut self) {
        self.tally.end = self.clock.now_ordered();
        heap::set_measuring(false);
        self.tally.timestamps = self.card_clock.as_ref().map(CardClock::accuracy);
        self.tally.intervals.add(self.ticked_ns, self.tally.messages - self.messages_at_tick);
        if let Some(mut finder) = self.stall_finder.take() {
            finder.end_silence(self.messages_at_tick);
            self.tally.stalls = finder.finish(self.tally.elapsed_ns(), self.tally.messages);
        }
        self.messages_at_tick = self.tally.messages;
    }

    /// For a stopped run whose last messages have arrived only now.
    pub fn end_later(&mut self) {
        self.tally.end = self.clock.now_ordered();
    }

    /// For a run that ended in an error.
    pub fn stop_if_running(&mut self) {
        if self.tally.start != 0 && self.tally.end == 0 {
            self.stop();
        }
    }

    pub fn into_tally(mut self) -> Tally {
        self.stop_if_running();
        self.keep();
        std::mem::take(&mut self.tally)
    }

    fn keep(&self) {
        if let Some(Ok(mut kept)) = self.config.keeper.map(Mutex::lock) {
            kept.push(Tally {
                samples: Vec::new(),
                latency: self.tally.latency.clone(),
                intervals: self.tally.intervals.clone(),
                stalls: self.tally.stalls.clone(),
                ..self.tally
            });
        }
    }

    /// Trades the samples, intervals and stalls so far for the empty ones of `spare`, which also gets the totals.
    pub fn snapshot(&mut self, spare: &mut Tally) {
        let Tally { start, end, messages, empty_polls, .. } = self.tally;
        (spare.start, spare.messages, spare.empty_polls) = (start, messages, empty_polls);
        spare.end = if end == 0 { self.clock.now() } else { end };
        spare.timestamps = self.card_clock.as_mut().map(CardClock::take_accuracy);
        std::mem::swap(&mut self.tally.latency, &mut spare.latency);
        std::mem::swap(&mut self.tally.intervals, &mut spare.intervals);
        match &mut self.stall_finder {
            Some(finder) => finder.swap_found(&mut spare.stalls),
            None => std::mem::swap(&mut self.tally.stalls, &mut spare.stalls),
        }
    }

    pub fn finish(mut self) -> Tally {
        self.stop();
        self.into_tally()
    }

    /// For a peer that stops taking part at this time. The loop then ends in an error, with its messages in flight.
    pub fn cut_off_at(&mut self, time: Ticks) {
        self.cut_off_at = time;
    }

    pub fn is_cut_off(&self) -> bool {
        self.is_cut_off
    }

    /// For a stream. A thread that sleeps has no idle polling, and one that takes turns cannot tell whose it is.
    pub fn measure_cost(&mut self) {
        self.cost_probe = (!self.sleeps() && !self.config.takes_turns).then(|| Box::new(CostProbe::new()));
    }

    /// The time that went into its messages. `None` where that is all the processor time that it took.
    pub fn busy_ns(&mut self) -> Option<u64> {
        let ticks = self.cost_probe.as_mut()?.ticks_for_each_message()? * self.handled() as f64;
        Some(self.clock.nanos_between(0, ticks as Ticks))
    }

    fn handled(&self) -> u64 {
        self.tally.messages + self.arrivals
    }

    #[inline(always)]
    pub fn note_arrivals(&mut self, count: usize) {
        self.arrivals += count as u64;
    }

    /// For a loop that posts without a completion before it.
    #[inline(always)]
    pub fn note_posting(&mut self) {
        (self.has_posted, self.expects_silence) = (true, false);
    }

    /// For a loop with deadlines of its own.
    pub fn without_watchdog(mut self) -> Self {
        self.has_watchdog = false;
        self
    }

    /// Whether the peer has sent a control message that this end has yet to read, and so sends nothing else.
    #[inline]
    pub fn is_peer_waiting(&self) -> bool {
        self.config.cancellation.is_peer_waiting()
    }

    /// For progress that is not a counted message.
    #[inline]
    pub fn note_progress(&mut self) -> Result<()> {
        self.note_progress_at(self.clock.now())
    }

    #[inline]
    pub fn note_progress_at(&mut self, now: Ticks) -> Result<()> {
        self.has_progressed = true;
        self.observe(now)
    }

    /// While this is set the watchdog is off, for an end that waits on a peer with a watchdog of its own.
    #[inline]
    pub fn expect_silence(&mut self, expects_silence: bool) {
        self.expects_silence = expects_silence;
    }

    #[inline(always)]
    pub fn count(&mut self, messages: u64) {
        self.tally.messages += messages;
    }

    #[inline(always)]
    pub fn messages(&self) -> u64 {
        self.tally.messages
    }

    /// Whether its samples end at polls, and go only into the histogram.
    pub fn is_plain(&self) -> bool {
        !self.has_card_clock() && self.tally.samples.capacity() == 0
    }

    #[inline(always)]
    pub fn has_card_clock(&self) -> bool {
        self.card_clock.is_some()
    }

    /// After [`Self::complete_one`], which leaves the count of empty polls to its caller.
    pub fn forget_empty_polls(&mut self) {
        self.empty_polls_before = self.tally.empty_polls;
    }

    /// For a plain meter: records and counts a message that was seen to complete after this many empty polls.
    #[inline(always)]
    pub fn complete_one(&mut self, posted: Ticks, empty_polls: u64) -> Result<()> {
        let now = self.time_after(empty_polls);
        self.tally.latency.record(self.clock.nanos_between(posted, now));
        self.observe(now)?;
        self.count(1);
        Ok(())
    }

    #[inline(always)]
    pub fn record(&mut self, start: Ticks, end: Ticks) {
        let nanos = self.clock.nanos_between(start, end);
        self.tally.latency.record(nanos);
        if self.tally.samples.len() < self.tally.samples.capacity() {
            self.tally.samples.push(nanos);
        }
    }

    /// Allocates and touches room for `count` samples.
    pub fn keep_samples(&mut self, count: usize) {
        self.tally.samples = vec![u64::MAX; count];
        self.tally.samples.clear();
    }

    /// The time of a poll that has just returned a completion.
    ///
    /// A processor that predicts the completion may read the clock before it, so a fence comes first. After
    /// a long wait it predicts an empty poll, and the fence would only add its cost to the sample.
    #[inline(always)]
    pub fn completion_time(&mut self) -> Ticks {
        let empty_polls = self.tally.empty_polls;
        let waited = empty_polls - std::mem::replace(&mut self.empty_polls_before, empty_polls);
        self.time_after(waited)
    }

    #[inline(always)]
    fn time_after(&self, empty_polls: u64) -> Ticks {
        if empty_polls >= LONG_WAIT { self.clock.now() } else { self.clock.now_ordered() }
    }

    /// From here on, samples end at the card's stamps.
    pub fn use_card_clock(&mut self, mut card_clock: CardClock) -> Result<()> {
        card_clock.renew(false)?;
        self.card_clock = Some(card_clock);
        Ok(())
    }

    /// The end of a sample: the time of the poll, or that of the completion's stamp.
    #[inline(always)]
    pub fn sample_end(&mut self, posted: Ticks, polled: Ticks, stamp: impl FnOnce() -> u64) -> Result<Ticks> {
        self.card_clock.as_mut().map_or(Ok(polled), |card_clock| card_clock.completed_at(stamp(), posted, polled))
    }

    /// Whether to ask [`Self::take_expiry`] and [`Self::take_pause`].
    #[inline(always)]
    pub fn has_news(&self) -> bool {
        self.has_news
    }

    /// Whether the loop is to return to its caller, which calls it again.
    #[inline]
    pub fn take_pause(&mut self) -> bool {
        self.has_news = self.config.takes_turns;
        std::mem::take(&mut self.is_paused) || self.config.takes_turns
    }

    /// True once, when the time is up.
    #[inline(always)]
    pub fn take_expiry(&mut self) -> bool {
        self.expired && std::mem::take(&mut self.expired)
    }

    /// Whether a run of `length` has another round to do. It does at least one.
    pub fn has_more(&mut self, length: Length) -> bool {
        match length {
            Length::Count(count) => self.messages() < count,
            Length::Time(_) => self.messages() == 0 || !self.take_expiry(),
        }
    }

    pub fn sleeps(&self) -> bool {
        self.config.wait == Wait::Event
    }

    /// Call this before counting the messages that `now` was read for.
    #[inline(always)]
    pub fn observe(&mut self, now: Ticks) -> Result<()> {
        if now >= self.tick_at { self.tick(now) } else { Ok(()) }
    }

    /// As [`Self::observe`], for a loop that keeps the latencies which are to be shown.
    #[inline(always)]
    pub fn observe_with(&mut self, now: Ticks, latency_ns: impl FnOnce() -> u64) -> Result<()> {
        if now < self.tick_at {
            return Ok(());
        }
        self.due_latency_ns = Some(latency_ns());
        self.tick(now)
    }

    /// Call this after each poll that found nothing. Says whether it read the clock.
    #[inline(always)]
    pub fn idle(&mut self, path: &mut impl DataPath) -> Result<bool> {
        self.idle_until(path, Ticks::MAX)
    }

    /// As [`Self::idle`], for a loop that has something to do at `wake_at`.
    #[inline(always)]
    pub fn idle_until(&mut self, path: &mut impl DataPath, wake_at: Ticks) -> Result<bool> {
        self.spins_left -= 1;
        self.tally.empty_polls += 1;
        if self.spins_left > 0 { Ok(false) } else { self.pause(path, wake_at).map(|()| true) }
    }

    #[inline(never)]
    fn pause(&mut self, path: &mut impl DataPath, wake_at: Ticks) -> Result<()> {
        self.spins_left = 1;
        let (handled, has_posted) = (self.handled(), std::mem::take(&mut self.has_posted));
        if let Some(probe) = self.cost_probe.as_mut().filter(|probe| probe.is_due(handled)) {
            probe.end_stretch(self.clock.now_ordered(), handled, has_posted);
        }
        match self.config.wait {
            Wait::Poll if self.config.takes_turns => self.spins_left = SHARED_CORE_SPINS,
            Wait::Poll if self.config.shares_core => {
                self.spins_left = SHARED_CORE_SPINS;
                std::thread::yield_now();
            }
            Wait::Poll => self.spins_left = SPINS,
            // A completion may come between the last poll and the arming, so the caller polls again.
            Wait::Event if !self.armed => self.armed = path.request_event(false).map(|()| true)?,
            Wait::Event => {
                let left = self.clock.nanos_between(self.clock.now(), wake_at.min(self.deadline));
                self.armed = !path.await_event(LONGEST_SLEEP.min(Duration::from_nanos(left)))?;
            }
        }
        self.observe(self.clock.now())?;
        if let Some(probe) = self.cost_probe.as_mut().filter(|probe| probe.is_due(handled)) {
            self.spins_left = 1;
            probe.begin_stretch(self.clock.now_ordered(), handled);
        }
        Ok(())
    }

    #[cold]
    fn tick(&mut self, now: Ticks) -> Result<()> {
        let now_ns = self.clock.nanos_between(self.tally.start, now);
        let new_messages = self.tally.messages - self.messages_at_tick;
        self.tally.intervals.add(self.ticked_ns, new_messages);
        let is_content = std::mem::take(&mut self.has_progressed) || new_messages > 0 || self.expects_silence;
        match &mut self.stall_finder {
            Some(finder) if is_content => {
                finder.end_silence(self.messages_at_tick);
                finder.note_idle(if self.expects_silence { now_ns - self.ticked_ns } else { 0 });
            }
            Some(finder) => finder.note_silence(self.ticked_ns, now_ns),
            None => {}
        }
        self.messages_at_tick = self.tally.messages;
        self.ticked_ns = now_ns;
        if now >= self.deadline || self.deadline != Ticks::MAX && self.config.requests.is_some_and(Requests::ends_early)
        {
            self.expired = true;
            self.deadline = Ticks::MAX;
        }
        self.is_paused = self.config.requests.is_some_and(Requests::wants_snapshot);
        self.has_news |= self.expired || self.is_paused;
        let to_next_grain = (Intervals::GRAIN_NS - now_ns % Intervals::GRAIN_NS) * self.grain_ticks;
        self.tick_at = (now + to_next_grain.div_ceil(Intervals::GRAIN_NS)).min(self.deadline);
        if let (Some(progress), Some(goal)) = (self.config.progress, self.goal) {
            progress.add(new_messages, self.due_latency_ns.unwrap_or(self.tally.latency.latest()));
            progress.set(match goal {
                Length::Count(count) => self.tally.messages as f64 / count as f64,
                Length::Time(time) => now_ns as f64 / time.as_nanos() as f64,
            });
        }
        if now >= self.cut_off_at {
            self.is_cut_off = true;
            return Err(failed!("the peer's time is up"));
        }
        self.card_clock.iter_mut().try_for_each(|card_clock| card_clock.keep_in_step(now))?;
        self.config.cancellation.check()?;
        if let Some(fault) = self.config.faults.iter().find_map(|fault| fault.get()) {
            return Err(fault.clone());
        }
        if is_content || !self.has_watchdog {
            self.watchdog.reset(now_ns);
        }
        self.watchdog.check(now_ns)
    }
}

impl Drop for Meter<'_> {
    fn drop(&mut self) {
        if self.tally.start == 0 {
            return;
        }
        self.stop_if_running();
        self.keep();
    }
}
