//! Times in which requests were out, the thread was watching, and nothing completed.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The most that are listed.
const MOST_LISTED: usize = 100;
/// No shorter gap is a stall. It is well above the grain of a millisecond at which gaps are seen.
const SHORTEST_NS: u64 = 10_000_000;
/// A stall is at least this many times the usual gap between completions.
const TIMES_THE_USUAL: f64 = 10.0;
/// Queue pairs share the link, and so may all complete at once. A stall is at least this many such rounds.
const ROUNDS: f64 = 3.0;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Stall {
    /// From the start of the measured window.
    pub start_ns: u64,
    pub length_ns: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Stalls {
    /// The longest, in no order.
    listed: Vec<Stall>,
    unlisted: u64,
}

impl Stalls {
    /// Adding to it never allocates.
    pub fn with_room() -> Self {
        Self { listed: Vec::with_capacity(MOST_LISTED), unlisted: 0 }
    }

    pub fn delay(&mut self, nanos: u64) {
        for stall in &mut self.listed {
            stall.start_ns = stall.start_ns.saturating_add(nanos);
        }
    }

    fn add(&mut self, stall: Stall) {
        if self.listed.len() < MOST_LISTED {
            return self.listed.push(stall);
        }
        self.unlisted = self.unlisted.saturating_add(1);
        let shortest = self.listed.iter_mut().min_by_key(|listed| listed.length_ns);
        shortest
            .filter(|shortest| shortest.length_ns < stall.length_ns)
            .into_iter()
            .for_each(|shortest| *shortest = stall);
    }

    /// Where two threads stalled at once, that is one stall.
    pub fn merge(&mut self, other: &Self) {
        let mut all = [std::mem::take(&mut self.listed), other.listed.clone()].concat();
        all.sort_by_key(|stall| stall.start_ns);
        all.dedup_by(|later, earlier| {
            let offset = later.start_ns - earlier.start_ns;
            let overlaps = offset < earlier.length_ns;
            earlier.length_ns =
                earlier.length_ns.max(if overlaps { offset.saturating_add(later.length_ns) } else { 0 });
            overlaps
        });
        self.unlisted = self.unlisted.max(other.unlisted);
        all.into_iter().for_each(|stall| self.add(stall));
    }

    pub fn count(&self) -> u64 {
        self.unlisted.saturating_add(self.listed.len() as u64)
    }

    pub fn in_order(&self) -> Vec<Stall> {
        let mut listed = self.listed.clone();
        listed.sort_by_key(|stall| stall.start_ns);
        listed
    }
}

/// A run of observations without progress.
#[derive(Clone, Copy)]
struct Gap {
    stall: Stall,
    /// The part of it in which the thread is known to have been on its core.
    watched_ns: u64,
}

/// What makes a gap between completions ordinary in one case.
#[derive(Clone, Copy)]
pub struct StallCriteria {
    pub signal_every: u32,
    pub qps: u32,
    /// The largest message over the mean one. Above 1 for a mix.
    pub size_ratio: f64,
    /// A pause before each message, in which no request is out.
    pub pause_ns: u64,
}

impl StallCriteria {
    /// The shortest stall, in mean times for a message.
    fn messages(&self) -> f64 {
        f64::from(self.signal_every) * self.size_ratio * TIMES_THE_USUAL.max(ROUNDS * f64::from(self.qps))
    }
}

/// Is told at each of a meter's ticks whether anything has completed since the last.
pub struct StallFinder {
    criteria: StallCriteria,
    /// Ticks that are further apart than this mean that the thread was off its core.
    longest_step_ns: u64,
    gap: Option<Gap>,
    /// The gap before the first completion, which is judged once the usual one is known.
    first_gap: Option<Gap>,
    /// The time that says nothing of how long a message takes: stalls, and time with no request out.
    excluded_ns: u64,
    found: Stalls,
}

impl StallFinder {
    pub fn new(criteria: StallCriteria, longest_step_ns: u64) -> Self {
        let found = Stalls::with_room();
        Self { criteria, longest_step_ns, gap: None, first_gap: None, excluded_ns: 0, found }
    }

    /// For this long, no request was out.
    #[inline]
    pub fn note_idle(&mut self, length_ns: u64) {
        // A mix's largest message may be yet to come, and only the offered rate bounds its time.
        if self.criteria.size_ratio <= 1.0 {
            self.excluded_ns += length_ns;
        }
    }

    /// From `from_ns` to `to_ns`, requests were out and none completed.
    pub fn note_silence(&mut self, from_ns: u64, to_ns: u64) {
        let step = to_ns - from_ns;
        // So a gap starts and ends with time that was watched.
        if step <= self.longest_step_ns {
            let gap = self.gap.get_or_insert(Gap { stall: Stall { start_ns: from_ns, length_ns: 0 }, watched_ns: 0 });
            gap.stall.length_ns = to_ns - gap.stall.start_ns;
            gap.watched_ns += step;
        }
    }

    /// Ends the silence. `messages` had completed before it.
    #[inline]
    pub fn end_silence(&mut self, messages: u64) {
        match self.gap.take() {
            Some(gap) if messages == 0 => self.first_gap = Some(gap),
            Some(gap) => self.judge(gap, gap.stall.start_ns, messages),
            None => {}
        }
    }

    fn judge(&mut self, gap: Gap, other_ns: u64, messages: u64) {
        let excluded_ns = self.excluded_ns.saturating_add(self.criteria.pause_ns.saturating_mul(messages));
        let busy_ns = other_ns.saturating_sub(excluded_ns);
        let first_ns = self.first_gap.map_or(0, |first| first.stall.length_ns).min(busy_ns / 2);
        let shortest_ns = (busy_ns - first_ns) as f64 / messages as f64 * self.criteria.messages();
        if gap.watched_ns >= SHORTEST_NS && gap.stall.length_ns as f64 >= shortest_ns {
            self.excluded_ns += gap.stall.length_ns;
            self.found.add(gap.stall);
        }
    }

    /// Trades those found so far for an empty list.
    pub fn swap_found(&mut self, empty: &mut Stalls) {
        std::mem::swap(&mut self.found, empty);
    }

    pub fn finish(mut self, elapsed_ns: u64, messages: u64) -> Stalls {
        self.end_silence(messages);
        // A few messages that took long say nothing of what is usual.
        if let Some(first) = self.first_gap.take().filter(|_| messages as f64 > self.criteria.messages()) {
            self.judge(first, elapsed_ns.saturating_sub(first.stall.length_ns), messages);
        }
        self.found
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: u64 = 1_000_000;

    /// The starts and lengths found, in ms. In each ms the thread is off its core, or sees this many complete.
    fn found(length: u64, completed: impl Fn(u64) -> Option<u64>) -> (Vec<[u64; 2]>, u64) {
        found_among(1, length, completed)
    }

    fn found_among(qps: u32, length: u64, completed: impl Fn(u64) -> Option<u64>) -> (Vec<[u64; 2]>, u64) {
        let mut finder = StallFinder::new(StallCriteria { signal_every: 1, qps, size_ratio: 1.0, pause_ns: 0 }, 2 * MS);
        let (mut messages, mut ticked) = (0, 0);
        for (ms, count) in (0..length).filter_map(|ms| Some((ms, completed(ms)?))) {
            if count == 0 {
                finder.note_silence(ticked * MS, (ms + 1) * MS)
            } else {
                finder.end_silence(messages)
            }
            messages += count;
            ticked = ms + 1;
        }
        let stalls = finder.finish(length * MS, messages);
        (stalls.in_order().iter().map(|stall| [stall.start_ns / MS, stall.length_ns / MS]).collect(), stalls.count())
    }

    #[test]
    fn stalls_are_found_at_the_start_in_the_middle_and_at_the_end() {
        assert_eq!(
            found(2100, |ms| Some(if ms % 1000 < 200 { 0 } else { 50 })).0,
            [[0, 200], [1000, 200], [2000, 100]]
        );
    }

    #[test]
    fn preemption_and_slow_messages_are_no_stalls() {
        assert_eq!(found(3000, |ms| (ms % 500 >= 200).then_some(if ms % 500 < 203 { 0 } else { 50 })).1, 0);
        assert_eq!(found(3000, |ms| Some((ms % 300 == 299).into())).1, 0);
        assert_eq!(found(3000, |ms| Some((ms == 2999).into())).1, 0);
    }

    #[test]
    fn queue_pairs_that_complete_together_hide_no_stall_and_are_none() {
        let completed = |ms: u64| Some(if ms % 30 == 29 && !(600..780).contains(&ms) { 32 } else { 0 });
        assert_eq!(found_among(32, 3000, completed).0, [[600, 209]]);
    }

    #[test]
    fn a_stall_is_found_by_a_thread_that_has_half_of_its_core() {
        let (stalls, _) = found(1000, |ms| (ms % 8 < 4).then_some(if (400..600).contains(&ms) { 0 } else { 50 }));
        assert_eq!(stalls, [[401, 195]]);
    }

    #[test]
    fn the_longest_are_listed_and_all_are_counted() {
        let (stalls, count) =
            found(30_000, |ms| Some(if ms % 100 >= 80 || (25_000..25_090).contains(&ms) { 0 } else { 50 }));
        assert_eq!((stalls.len(), count, stalls.contains(&[24_980, 120])), (MOST_LISTED, 299, true));
    }

    #[test]
    fn threads_that_stall_together_stall_once() {
        let of = |stalls: &[[u64; 2]]| Stalls {
            listed: stalls.iter().map(|&[start_ns, length_ns]| Stall { start_ns, length_ns }).collect(),
            unlisted: 0,
        };
        let mut merged = of(&[[10, 20], [50, 10]]);
        merged.merge(&of(&[[11, 20], [70, 10]]));
        assert_eq!(merged, of(&[[10, 21], [50, 10], [70, 10]]));
    }
}
