//! The ids of work requests, and when the timed ones were posted.

use std::ops::Range;

use device::host::clock::{Clock, Ticks};
use device::{COPY_MARK, WorkCompletion};

/// A work request's id holds its queue pair's index. If signaled, it also has the low half of its
/// number, and this flag if it is timed.
pub const TIMED: u64 = COPY_MARK;
/// The ids of a list count up, and may carry out of the number.
const QP_SHIFT: u32 = 33;

#[inline(always)]
pub fn plain_id(qp: usize) -> u64 {
    (qp as u64) << QP_SHIFT
}

#[inline(always)]
pub fn qp_of(completion: &impl WorkCompletion) -> usize {
    qp_in(completion.id())
}

#[inline(always)]
pub fn qp_in(id: u64) -> usize {
    ((id & !TIMED) >> QP_SHIFT) as usize
}

#[inline(always)]
pub fn are_of_one_qp(one: u64, other: u64) -> bool {
    (one ^ other) & !TIMED < 1 << QP_SHIFT
}

/// Which of a queue pair's messages are timed, and when those were posted.
pub struct PostTimer {
    clock: Clock,
    /// 0 where none is timed.
    pub every: u64,
    /// The first signaled message from this number on is timed.
    next: u64,
    /// By the messages' numbers. The length is a power of two.
    stamps: Box<[Ticks]>,
}

impl PostTimer {
    /// `span` is the most messages from the oldest in flight to the newest.
    pub fn new(every: Option<u64>, span: u32) -> Self {
        let stamps = if every.is_some() { span.next_power_of_two() } else { 1 };
        let stamps = vec![Ticks::MAX; stamps as usize].into();
        Self { clock: Clock::get(), every: every.unwrap_or(0), next: u64::MAX, stamps }
    }

    /// Times the next signaled message, however long ago the last was timed.
    pub fn time_the_next(&mut self) {
        if self.every > 0 {
            self.next = 0;
        }
    }

    /// The id of a signaled message that is about to be posted.
    #[inline(always)]
    pub fn id_of(&mut self, plain_id: u64, number: u64) -> u64 {
        let id = plain_id | u64::from(number as u32);
        if number < self.next {
            return id;
        }
        self.stamp(number);
        id | TIMED
    }

    #[inline(always)]
    pub fn is_due_before(&self, number: u64) -> bool {
        self.next < number
    }

    /// Times the first of these messages that is due and signaled. They are about to be posted. Returns its
    /// place among them.
    #[cold]
    #[inline(never)]
    pub fn mark(&mut self, numbers: Range<u64>, signal_every: u64) -> u64 {
        let index = (self.next.saturating_sub(numbers.start) + 1).next_multiple_of(signal_every) - 1;
        self.stamp(numbers.start + index);
        index
    }

    /// Kept out of the loops, since most small messages are not timed.
    #[cold]
    #[inline(never)]
    fn stamp(&mut self, number: u64) {
        self.next = number + self.every;
        *self.stamp_of(number) = self.clock.now();
    }

    #[inline(always)]
    pub fn stamp_of(&mut self, number: u64) -> &mut Ticks {
        &mut self.stamps[number as usize & (self.stamps.len() - 1)]
    }
}
