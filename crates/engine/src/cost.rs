//! What posting and completing a message costs a thread that polls, without its idle polling.
//!
//! Now and then, the time from each empty poll to the next is taken. Those stretches that held work are added up, less
//! what an empty poll takes alone. The loops do nothing for this, since it all happens where they are idle.

use device::host::clock::Ticks;

/// The stretches with work that make one sample.
const STRETCHES: u32 = 16;
/// Reading the clock slows the polling a little, so only one message in so many meets it.
const RARITY: u64 = 32;
const KEPT_SAMPLES: usize = 127;

#[derive(Clone, Copy, Default)]
struct Sample {
    ticks: Ticks,
    messages: u64,
    stretches: u32,
}

pub(super) struct CostProbe {
    sample: Sample,
    /// When the last empty poll ended, and how many messages had been handled then. Given during a sample.
    since: Option<(Ticks, u64)>,
    empty_poll_ticks: Ticks,
    /// The count of messages at which the next sample starts.
    resumes_at: u64,
    /// Ticks for each message, of the latest samples.
    costs: [f32; KEPT_SAMPLES],
    taken: usize,
}

impl CostProbe {
    pub fn new() -> Self {
        Self {
            sample: Sample::default(),
            since: None,
            empty_poll_ticks: Ticks::MAX,
            resumes_at: 0,
            costs: [0.0; KEPT_SAMPLES],
            taken: 0,
        }
    }

    /// Whether it needs to hear of every empty poll.
    pub fn is_due(&self, messages: u64) -> bool {
        messages >= self.resumes_at
    }

    pub fn begin_stretch(&mut self, now: Ticks, messages: u64) {
        self.since = Some((now, messages));
    }

    pub fn end_stretch(&mut self, now: Ticks, messages: u64, has_posted: bool) {
        let Some((start, before)) = self.since.take() else { return };
        let ticks = now.saturating_sub(start);
        if messages == before && !has_posted {
            self.empty_poll_ticks = self.empty_poll_ticks.min(ticks);
            return;
        }
        self.sample.ticks += ticks;
        self.sample.messages += messages - before;
        self.sample.stretches += 1;
        if self.sample.stretches >= STRETCHES && self.sample.messages > 0 {
            self.resumes_at = messages + RARITY * self.sample.messages;
            self.end_sample();
        }
    }

    fn end_sample(&mut self) {
        let Sample { ticks, messages, stretches } = std::mem::take(&mut self.sample);
        let polling =
            if self.empty_poll_ticks == Ticks::MAX { 0 } else { self.empty_poll_ticks * u64::from(stretches) };
        self.costs[self.taken % KEPT_SAMPLES] = ticks.saturating_sub(polling) as f32 / messages as f32;
        self.taken += 1;
    }

    /// The median, since a sample may hold a preemption. `None` if the thread was never idle.
    pub fn ticks_for_each_message(&mut self) -> Option<f64> {
        if self.taken == 0 && self.sample.messages > 0 {
            self.end_sample();
        }
        let costs = &mut self.costs[..self.taken.min(KEPT_SAMPLES)];
        costs.sort_unstable_by(f32::total_cmp);
        costs.get(costs.len().checked_sub(1)? / 2).map(|cost| f64::from(*cost))
    }
}

#[test]
fn the_cost_is_the_same_however_long_the_thread_idles_and_whatever_preempts_it() {
    for empty_polls in [1, 3, 1000] {
        let (mut probe, mut now) = (CostProbe::new(), 0);
        let mut stretch = |ticks, before, after, has_posted| {
            if probe.is_due(before) {
                probe.begin_stretch(now, before);
                probe.end_stretch(now + 30 + ticks, after, has_posted);
            }
            now += 30 + ticks;
        };
        for message in 0..2000 {
            stretch(if message == 3 { 4_000_000 } else { 70 }, message, message, true);
            (0..empty_polls).for_each(|_| stretch(0, message, message, false));
            stretch(50, message, message + 1, false);
        }
        assert_eq!(probe.ticks_for_each_message(), Some(120.0));
    }
    assert_eq!(CostProbe::new().ticks_for_each_message(), None);
}
