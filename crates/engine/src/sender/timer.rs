//! Which of a queue pair's messages are timed, and when those were posted.

use device::host::clock::{Clock, Ticks};

const NONE: u64 = u64::MAX;

#[derive(Clone, Copy)]
struct Stamp {
    /// [`NONE`] unless the message is timed and in flight.
    posted: Ticks,
    /// The number of the next timed message, once that has been posted.
    next: u64,
}

pub struct PostTimer {
    clock: Clock,
    /// A multiple of the signaling interval, or 0 where none is timed.
    pub every: u64,
    /// From a timed message to the first that may be timed after it.
    gap: u64,
    /// The first signaled message from this number on is timed.
    pub next: u64,
    /// The numbers of the first and the last timed message in flight.
    pub oldest: u64,
    newest: u64,
    /// By the messages' numbers. The length is a power of two.
    stamps: Box<[Stamp]>,
}

impl PostTimer {
    /// `span` is the most messages from the oldest in flight to the newest.
    pub fn new(wanted: Option<u64>, signal_every: u64, span: u32) -> Self {
        let every = wanted.map_or(0, |wanted| wanted.next_multiple_of(signal_every));
        // Where all are wanted, so are those that are signaled early, as the last one is.
        let gap = if wanted == Some(1) { 1 } else { every };
        let stamps = if wanted.is_some() { span.next_power_of_two() } else { 1 };
        let stamps = vec![Stamp { posted: NONE, next: NONE }; stamps as usize].into();
        Self { clock: Clock::get(), every, gap, next: NONE, oldest: NONE, newest: 0, stamps }
    }

    /// Times the next signaled message, however long ago the last was timed.
    pub fn time_the_next(&mut self) {
        if self.every > 0 {
            self.next = 0;
        }
    }

    /// For a signaled message that is about to be posted.
    #[inline(always)]
    pub fn stamp_if_due(&mut self, number: u64) {
        if number >= self.next {
            self.stamp(number);
        }
    }

    #[inline(always)]
    pub fn stamp(&mut self, number: u64) {
        if self.oldest == NONE {
            self.oldest = number;
        } else {
            self.stamp_of(self.newest).next = number;
        }
        (self.newest, self.next) = (number, number + self.gap);
        let clock = self.clock;
        let stamp = self.stamp_of(number);
        stamp.next = NONE;
        stamp.posted = clock.now();
    }

    /// Where completions come in order. Returns when the oldest timed message was posted.
    #[inline(always)]
    pub fn take_oldest(&mut self) -> Ticks {
        let stamp = self.stamp_of(self.oldest);
        let posted = std::mem::replace(&mut stamp.posted, NONE);
        self.oldest = stamp.next;
        posted
    }

    /// In place of [`Self::take_oldest`], for each completion. `None` for a message that was not timed.
    #[inline(always)]
    pub fn take(&mut self, number: u32) -> Option<Ticks> {
        if self.stamp_of(number.into()).posted == NONE {
            return None;
        }
        self.oldest = NONE;
        Some(std::mem::replace(&mut self.stamp_of(number.into()).posted, NONE))
    }

    /// For a loop that has timed its one message in flight by itself.
    pub fn put_back(&mut self, number: u64, posted: Ticks) {
        self.stamp(number);
        self.stamp_of(number).posted = posted;
    }

    #[inline(always)]
    fn stamp_of(&mut self, number: u64) -> &mut Stamp {
        &mut self.stamps[number as usize & (self.stamps.len() - 1)]
    }
}
