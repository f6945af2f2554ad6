//! The accounting of one send queue: what may be posted, and what must be signaled.
//!
//! An unsignaled request holds its slot until a later completion is polled. So besides every Nth,
//! the last request is signaled, and so is the end of a list after which the next would not fit.
//!
//! Where completions come in any order, every request is signaled, and each frees its own slot alone.

use std::ops::Range;

use device::{Burst, Cadence};

use super::completed::CompletedMessages;

/// All positions count messages from the queue pair's first.
#[derive(Clone, Debug)]
pub struct SendWindow {
    /// How far posting may run ahead of `retired`.
    depth: u64,
    cadence: Cadence,
    /// A burst may start anywhere. No list is ever signaled just because the next would not fit.
    is_regular: bool,
    /// A list that follows a signaled request ends with one.
    signals_each_list: bool,
    retired: u64,
    end: u64,
    credit: u64,
    /// While no more than this many are retired, a burst may take all the room that there is, with no other test.
    calm_until: u64,
    early: EarlyCompletions,
}

/// The messages that have completed before an older one.
#[derive(Clone, Debug, Default)]
struct EarlyCompletions {
    completed: CompletedMessages,
    count: u64,
    /// The most in flight, and the most between the oldest of those and the newest.
    most_in_flight: u64,
    span: u64,
}

impl SendWindow {
    pub fn new(qp: usize, depth: u32, every: u32, list: u32) -> Self {
        assert!((1..=depth).contains(&every) && (1..=depth).contains(&list), "a window that could never drain");
        Self {
            depth: depth.into(),
            cadence: Cadence::new(qp, list, every),
            is_regular: every == 1
                || !list.is_multiple_of(every) && (every - 1 <= depth - list || every.is_multiple_of(list)),
            signals_each_list: list.is_multiple_of(every),
            retired: 0,
            end: 0,
            credit: u64::MAX,
            calm_until: 0,
            early: EarlyCompletions::default(),
        }
    }

    /// For completions in any order. One that is late holds the others back only once `span` messages follow it.
    pub fn unordered(qp: usize, depth: u32, list: u32, span: u32) -> Self {
        let completed = CompletedMessages::new(span.max(depth));
        let early =
            EarlyCompletions { completed, count: 0, most_in_flight: depth.into(), span: span.max(depth).into() };
        Self { early, ..Self::new(qp, depth, 1, list) }
    }

    /// Sets the end `count` messages past those already posted.
    #[inline]
    pub fn extend(&mut self, count: u64) {
        self.end = self.posted().saturating_add(count);
        self.calm_until = 0;
    }

    /// Moves the end to the earliest point at which the last request can be signaled.
    pub fn stop(&mut self) {
        let closing = if self.posted() == self.signaled() { 0 } else { self.cadence.list() };
        self.extend(closing.min(self.end - self.posted()));
    }

    /// Holds back everything past the first `credit` messages.
    #[inline(always)]
    pub fn allow(&mut self, credit: u64) {
        self.credit = credit;
        self.calm_until = 0;
    }

    /// The position that posting may reach now.
    #[inline(always)]
    pub fn limit(&self) -> u64 {
        (self.retired + self.depth).min(self.end).min(self.credit)
    }

    /// The length of the list to post now, or 0.
    #[inline(always)]
    pub fn next_list(&self) -> usize {
        let len = self.cadence.list().min(self.end - self.posted());
        if self.posted() + len <= self.limit() { len as usize } else { 0 }
    }

    /// How far bursts may go now, which know nothing of the rules for lists and for the last request.
    #[inline(always)]
    pub fn burst_end(&self) -> Option<u64> {
        let is_regular = self.is_regular || self.signals_each_list && self.posted() == self.signaled();
        is_regular.then(|| self.limit().min(self.end.saturating_sub(1)))
    }

    /// `end` is no further than [`Self::burst_end`].
    #[inline(always)]
    pub fn burst(&self, end: u64) -> Option<Burst<'_>> {
        self.cadence.burst(end)
    }

    /// For after a burst: no message before `posted` needs more than a burst does, and none before `retired` needs more
    /// than to be freed.
    #[inline(always)]
    pub fn stay_calm_before(&mut self, posted: u64, retired: u64) {
        // Room for less than the whole of that message's list does not post it.
        let list = self.cadence.list();
        let spare = posted.checked_sub(self.posted()).map_or(0, |ahead| list - 1 - ahead % list);
        let most_room = posted.saturating_add(spare).min(self.end - 1).min(self.credit);
        self.calm_until = most_room.saturating_sub(self.depth).min(retired);
    }

    /// As [`Self::retire`], if all is calm. Returns how many that has freed, and the burst that takes their place.
    #[inline(always)]
    pub fn retire_calmly(&mut self, number: u32) -> Option<(u64, Option<Burst<'_>>)> {
        let count = u64::from(number.wrapping_sub(self.retired as u32)) + 1;
        let retired = self.retired + count;
        if retired > self.calm_until || retired > self.posted() {
            return None;
        }
        self.retired = retired;
        Some((count, self.cadence.burst(retired + self.depth)))
    }

    /// The first message from this number on that a burst would signal.
    #[inline(always)]
    pub fn first_signaled_from(&self, number: u64) -> u64 {
        let next = self.signaled() + self.cadence.every() - 1;
        if number <= next { next } else { next + (number - next).next_multiple_of(self.cadence.every()) }
    }

    #[inline(always)]
    pub fn id_of(&self, number: u64) -> u64 {
        self.cadence.id_of(number)
    }

    /// Takes one slot, before the last message. Returns that one's id, and whether it must be signaled.
    #[inline(always)]
    pub fn take_one(&mut self) -> (u64, bool) {
        self.cadence.take_one()
    }

    /// Takes one slot, and says whether its message must be signaled.
    #[inline(always)]
    pub fn post_one(&mut self) -> bool {
        self.cadence.posted.set(self.posted() + 1);
        let is_signaled = self.posted() == self.signal_at();
        if is_signaled {
            self.cadence.signaled.set(self.posted());
        }
        is_signaled
    }

    /// In a window of one message: that many have completed, and the next was posted after each.
    pub fn skip(&mut self, messages: u64) {
        self.retired += messages;
        self.cadence.posted.set(self.posted() + messages);
        self.cadence.signaled.set(self.posted());
    }

    /// Takes the slots of a list, and gives `on_signal` the number and the id of each message that must be signaled.
    #[inline(always)]
    pub fn post_list(&mut self, len: usize, mut on_signal: impl FnMut(u64, u64)) {
        self.cadence.posted.set(self.posted() + len as u64);
        while self.signaled() < self.posted() {
            if self.signal_at() > self.posted() && self.posted() - self.signaled() + self.cadence.list() <= self.depth {
                break;
            }
            self.cadence.signaled.set(self.signal_at().min(self.posted()));
            on_signal(self.signaled() - 1, self.id_of(self.signaled() - 1));
        }
    }

    /// The position after the next message to signal.
    #[inline(always)]
    fn signal_at(&self) -> u64 {
        (self.signaled() + self.cadence.every()).min(self.end)
    }

    /// Frees the slots up to the message whose number ends in these 32 bits. `None` if no message in
    /// flight has such a number.
    #[inline(always)]
    pub fn retire(&mut self, number: u32) -> Option<Range<u64>> {
        let freed = self.retired..self.retired + u64::from(number.wrapping_sub(self.retired as u32)) + 1;
        (freed.end <= self.posted()).then(|| {
            self.retired = freed.end;
            freed
        })
    }

    /// In an unordered window, frees the slots of these messages. Returns those that no older one is left before.
    /// `None` shows that one was not in flight, at the latest when none is left.
    #[inline(always)]
    pub fn retire_each<C>(&mut self, completions: &[C], number_of: impl Fn(&C) -> u32) -> Option<Range<u64>> {
        let posted = self.posted();
        let EarlyCompletions { completed, count, most_in_flight, span } = &mut self.early;
        let all_completed = self.retired + *count + completions.len() as u64;
        completed.add(completions, number_of);
        let oldest = completed.first_missing(self.retired)?;
        *count = all_completed.checked_sub(oldest)?;
        if all_completed >= posted && (oldest != posted || *count > 0) {
            return None;
        }
        self.depth = (*most_in_flight + *count).min(*span);
        Some(std::mem::replace(&mut self.retired, oldest)..oldest)
    }

    #[inline(always)]
    pub fn posted(&self) -> u64 {
        self.cadence.posted.get()
    }

    #[inline(always)]
    fn signaled(&self) -> u64 {
        self.cadence.signaled.get()
    }

    #[inline(always)]
    pub fn has_room(&self) -> bool {
        self.posted() - self.retired < self.depth
    }

    #[inline(always)]
    pub fn is_last(&self, number: u64) -> bool {
        number + 1 == self.end
    }

    #[inline(always)]
    pub fn has_posted_all(&self) -> bool {
        self.posted() == self.end
    }

    /// As [`Self::burst_end`], whatever the credit, but for half of the queue at most.
    #[inline(always)]
    pub fn half_queue(&self) -> u64 {
        self.room_until().min(self.end.saturating_sub(1)).min(self.posted() + self.depth / 2)
    }

    pub fn depth(&self) -> u64 {
        self.depth
    }

    #[inline(always)]
    pub fn retired(&self) -> u64 {
        self.retired
    }

    #[inline(always)]
    pub fn room_until(&self) -> u64 {
        self.retired + self.depth
    }

    /// Whether a completion is due that frees half of the queue, or the last messages.
    #[inline(always)]
    pub fn needs_completion(&self) -> bool {
        self.retired < self.signaled()
            && (2 * (self.posted() - self.retired) >= self.depth || self.posted() == self.end)
    }

    /// Messages that have yet to be posted or to complete.
    pub fn remaining(&self) -> u64 {
        self.end - self.retired - self.early.count
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;
    use std::iter::once;

    use device::QP_BITS;
    use proptest::prelude::*;

    use super::*;

    /// Runs a window against a strict queue, and returns the numbers of the signaled messages.
    fn drain(window: &mut SendWindow, stop_after_polls: Option<usize>, batch: impl FnMut() -> usize) -> Vec<u64> {
        drain_with(window, stop_after_polls, true, batch)
    }

    fn drain_with(
        window: &mut SendWindow,
        stop_after_polls: Option<usize>,
        uses_bursts: bool,
        mut batch: impl FnMut() -> usize,
    ) -> Vec<u64> {
        let mut in_flight = VecDeque::<u64>::new();
        let (mut signals, mut calm_signals) = (Vec::new(), Vec::new());
        let numbers_of = |burst: Burst| burst.post_nowhere().into_iter().map(|id| id >> QP_BITS);
        for polls in 0.. {
            let before = signals.len();
            signals.append(&mut calm_signals);
            if uses_bursts && let Some(burst) = window.burst_end().and_then(|end| window.burst(end)) {
                signals.extend(numbers_of(burst));
                window.stay_calm_before(window.posted() + 20, u64::MAX);
            }
            in_flight.extend(&signals[before..]);
            while let len @ 1.. = window.next_list() {
                let before = signals.len();
                if window.cadence.list() > 1 {
                    window.post_list(len, |number, _| signals.push(number));
                } else if window.post_one() {
                    signals.push(window.posted() - 1);
                }
                in_flight.extend(&signals[before..]);
                assert!(window.posted() - window.retired <= window.depth, "overrun: {window:?}");
            }
            if stop_after_polls == Some(polls) {
                window.stop();
                continue;
            }
            if window.remaining() == 0 {
                break;
            }
            assert!(!in_flight.is_empty(), "deadlock: {window:?}");
            let number = in_flight.drain(..batch().min(in_flight.len())).next_back().unwrap();
            match window.retire_calmly(number as u32) {
                Some((_, burst)) => calm_signals.extend(burst.into_iter().flat_map(numbers_of)),
                None => _ = window.retire(number as u32).unwrap(),
            }
            assert_eq!(window.retired, number + 1);
        }
        signals
    }

    #[test]
    fn every_small_window_drains_exactly() {
        for depth in 1..=12 {
            for (every, list) in (1..=depth).flat_map(|every| (1..=depth).map(move |list| (every, list))) {
                for (count, batch) in (1..=40).flat_map(|count| [(count, 1), (count, 99)]) {
                    let mut window = SendWindow::new(0, depth, every, list);
                    window.extend(count);
                    let signals = drain(&mut window, None, || batch);
                    assert_eq!((window.posted(), window.retired), (count, count));
                    if every + list <= depth + 1 || every % list == 0 {
                        assert_eq!(signals.len() as u64, count.div_ceil(every.into()), "{window:?}");
                    }
                }
            }
        }
    }

    #[test]
    fn bursts_signal_the_same_messages_as_single_posts() {
        for depth in 1..=12 {
            for (every, list) in (1..=depth).flat_map(|every| (1..=depth).map(move |list| (every, list))) {
                let [plain, in_bursts] = [false, true].map(|uses_bursts| {
                    let mut window = SendWindow::new(0, depth, every, list);
                    [7, 1, 40].map(|count| {
                        window.extend(count);
                        drain_with(&mut window, None, uses_bursts, || 2)
                    })
                });
                assert_eq!(plain, in_bursts, "depth {depth}, every {every}, list {list}");
            }
        }
    }

    #[test]
    fn a_list_is_signaled_when_the_next_would_not_fit() {
        let mut window = SendWindow::new(0, 128, 100, 64);
        window.extend(300);
        assert_eq!(drain(&mut window, None, || 1), [99, 191, 291, 299]);
    }

    #[test]
    fn a_completion_that_was_never_asked_for_is_noticed() {
        let mut window = SendWindow::new(0, 4, 1, 1);
        window.extend(9);
        window.post_one();
        assert_eq!([window.retire(1), window.retire(0), window.retire(0)], [None, Some(0..1), None]);
    }

    proptest! {
        #![proptest_config(testing::seeded())]

        #[test]
        fn completions_in_any_order_are_each_counted_once_and_keep_the_queue_full(
            (depth, list, span) in (1..40u32).prop_flat_map(|depth| (Just(depth), 1..=depth, depth..4 * depth)),
            count in 1..400u64,
            seed: u64,
        ) {
            let start = (1 << 32) - 100;
            let mut window = SendWindow::unordered(0, depth, list, span);
            window.skip(start);
            window.early.completed.skip_to(start);
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut in_flight, mut retired, mut completed) = (Vec::new(), start, 0);
            window.extend(count);
            while completed < count {
                while let len @ 1.. = window.next_list() {
                    window.post_list(len, |number, _| in_flight.push(number));
                }
                let (unposted, behind) = (start + count - window.posted(), window.posted() - retired);
                let next_list = unposted.min(list.into());
                prop_assert!(in_flight.len() <= depth as usize && behind <= span.into());
                let is_full = in_flight.len() as u64 + next_list > depth.into() || behind + next_list > span.into();
                prop_assert!(is_full || unposted == 0, "room was left unused: {window:?}");
                random.shuffle(&mut in_flight);
                let batch = in_flight.split_off(random.usize(..in_flight.len()));
                completed += batch.len() as u64;
                let oldest = in_flight.iter().min().copied().unwrap_or(window.posted());
                let freed = window.retire_each(&batch, |number| *number as u32);
                prop_assert_eq!(freed, Some(std::mem::replace(&mut retired, oldest)..oldest));
                // A second completion, or one of a message that was never posted, in place of a true one.
                for false_one in [batch[0], window.posted()] {
                    let mut misled = window.clone();
                    let mut rest = once(false_one).chain(in_flight.iter().copied().skip(1));
                    prop_assert!(rest.any(|number| misled.retire_each(&[number], |it| *it as u32).is_none()));
                }
                prop_assert_eq!(window.remaining(), count - completed);
            }
        }

        #[test]
        fn a_stopped_window_drains_even_past_two_to_the_32(
            (depth, every, list) in (1..300u32).prop_flat_map(|depth| (Just(depth), 1..=depth, 1..=depth)),
            polls in 0..50usize,
            seed: u64,
        ) {
            let start = (1 << 32) - 100;
            let mut window = SendWindow::new(0, depth, every, list);
            window.skip(start);
            let mut random = fastrand::Rng::with_seed(seed);
            window.extend(u64::MAX);
            drain(&mut window, Some(polls), || random.usize(1..5));
            prop_assert!(window.posted() > start && window.posted() == window.retired);
        }
    }
}
