//! Posting one request many times over. All that would be decided for each post is decided once.

use model::error::Result;

use super::{SendWr, Sge};

/// Moves each copy of a request on to the next slot, in local and remote memory alike.
/// Inline data is read from the first slot alone, where the cycle admits the request.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SlotCycle {
    /// Of the next message, from the first slot.
    pub(super) offset: u64,
    pub(super) stride: u64,
    pub(super) lap_bytes: u64,
    first_address: u64,
}

impl SlotCycle {
    pub const FIXED: Self = Self { offset: 0, stride: 0, lap_bytes: 1, first_address: 0 };

    /// Through as many slots as `memory` holds.
    pub fn over(memory: Sge, stride: usize) -> Self {
        let stride = stride as u64;
        match memory.len.checked_div(stride) {
            Some(slots @ 2..) => Self { offset: 0, stride, lap_bytes: slots * stride, first_address: memory.address },
            _ => Self::FIXED,
        }
    }

    #[inline(always)]
    pub(super) fn of_indices(count: u64, number: u64) -> Self {
        Self { offset: number % count, stride: 1, lap_bytes: count, first_address: 0 }
    }

    /// Whether the cycle may move a request for this local range. It must stay within the memory, since a provider
    /// may copy to its address. Where inline data comes from shows only if the cycle outgrows the nearest cache.
    #[inline(always)]
    pub(super) fn admits(&self, address: u64, len: u64, is_inline: bool) -> bool {
        const CACHED_BYTES: u64 = 4096;
        self.stride == 0
            || address == self.first_address && len <= self.stride && (!is_inline || self.lap_bytes <= CACHED_BYTES)
    }

    /// The next message's offset.
    #[inline(always)]
    pub fn advance(&mut self) -> u64 {
        let offset = self.offset;
        self.offset = self.after(offset);
        offset
    }

    #[inline(always)]
    pub(super) fn after(&self, offset: u64) -> u64 {
        let next = offset + self.stride;
        if next < self.lap_bytes {
            return next;
        }
        stay_a_branch();
        0
    }

    #[inline(always)]
    pub(super) fn skip(&mut self, messages: u64) {
        self.offset = (self.offset + messages * self.stride) % self.lap_bytes;
    }

    /// Whether it is back where it started after this many messages.
    pub fn repeats_after(&self, messages: u64) -> bool {
        (messages * self.stride).is_multiple_of(self.lap_bytes)
    }
}

/// What a request names as it was last set, from which [`SendWr::move_to_next_slot`] counts.
#[derive(Clone, Copy, Default)]
pub(super) struct FirstSlot {
    pub local: Sge,
    pub is_inline: bool,
    pub remote_address: u64,
}

impl FirstSlot {
    /// The local offset and the remote address of the cycle's next slot, if the cycle admits this request.
    #[inline(always)]
    pub fn next_of(&self, slots: &mut SlotCycle) -> Option<(u64, u64)> {
        let offset = slots.admits(self.local.address, self.local.len, self.is_inline).then(|| slots.advance())?;
        Some((if self.is_inline { 0 } else { offset }, self.remote_address.wrapping_add(offset)))
    }
}

/// Messages, by their numbers, that go in full lists and are signaled at even intervals.
pub struct Burst<F> {
    /// The next to post. Posting moves it on.
    pub next: u64,
    /// No list reaches this one.
    pub end: u64,
    /// Messages for each doorbell.
    pub list_len: u64,
    /// The next to signal. Posting moves it on.
    pub next_signaled: u64,
    pub signal_every: u64,
    /// Posting moves it on.
    pub slots: SlotCycle,
    /// Called for each signaled message, just before it is written to the queue.
    pub id_of: F,
}

/// What the id of one of [`Copies`] may get in it.
pub const COPY_MARK: u64 = 1 << 63;

/// Copies of one request for one doorbell. Unlike a [`Burst`] it needs no setting up, and so suits a shallow queue.
pub struct Copies<Wr> {
    /// It suits the slots, and never changes.
    pub(super) wr: Wr,
    pub(super) len: u64,
    pub(super) signal_every: u64,
    /// Posting moves it on.
    pub(super) slots: SlotCycle,
    /// The ids count up from this one.
    pub first_id: u64,
    /// The request with this id also gets [`COPY_MARK`] in it.
    pub marked_id: u64,
}

impl<Wr: SendWr> Copies<Wr> {
    /// `None` unless the request suits the slots, and the list is a whole number of series, of each of which the last
    /// request is signaled.
    pub fn new(wr: Wr, len: u32, signal_every: u32, slots: SlotCycle) -> Option<Self> {
        if len == 0 || !len.is_multiple_of(signal_every) || !wr.suits_copies(&slots) {
            return None;
        }
        Some(Self { wr, len: len.into(), signal_every: signal_every.into(), slots, first_id: 0, marked_id: u64::MAX })
    }

    #[inline(always)]
    pub(super) fn with_mark(&self, id: u64) -> u64 {
        if id != self.marked_id {
            return id;
        }
        stay_a_branch();
        id | COPY_MARK
    }
}

/// For what is seldom so: a branch that is not taken has fewer instructions than a conditional move.
#[inline(always)]
fn stay_a_branch() {
    std::sync::atomic::compiler_fence(std::sync::atomic::Ordering::Release);
}

/// A data path's steps for one kind of request.
pub(super) trait ListWriter: Copy {
    fn start_list(&mut self);
    /// Comes before each series of unsignaled requests.
    fn stop_signaling(&mut self) {}
    fn write_unsignaled(&mut self);
    #[inline(always)]
    fn write_many_unsignaled(&mut self, count: u64) {
        for _ in 0..count {
            self.write_unsignaled();
        }
    }
    /// Comes before each series of signaled requests.
    fn start_signaling(&mut self) {}
    fn write_signaled(&mut self, id: u64);
    fn ring_doorbell(&mut self) -> Result<()>;
}

impl<F: FnMut(u64) -> u64> Burst<F> {
    #[inline(always)]
    pub(super) fn post_with(&mut self, writer: &mut impl ListWriter) -> Result<()> {
        if self.signal_every == 0 || self.next_signaled < self.next {
            return Ok(());
        }
        match self.list_len {
            0 => Ok(()),
            1 => self.post_singly(writer),
            len if len >= self.signal_every && self.are_lists_alike() => self.post_lists_alike(writer),
            _ => self.post_lists(writer),
        }
    }

    /// Each of these loops works on a copy of the writer, which the barriers of a doorbell do not send back to memory.
    #[inline(never)]
    fn post_singly(&mut self, writer: &mut impl ListWriter) -> Result<()> {
        let (mut copy, mut number, end) = (*writer, self.next, self.end);
        if self.signal_every == 1 && self.next_signaled == number {
            copy.start_signaling();
            while number < end {
                let id = (self.id_of)(number);
                copy.start_list();
                copy.write_signaled(id);
                copy.ring_doorbell()?;
                number += 1;
            }
            self.next_signaled = number;
        }
        while number < end {
            let stop = self.next_signaled.min(end);
            if number < stop {
                copy.stop_signaling();
                for _ in number..stop {
                    copy.start_list();
                    copy.write_unsignaled();
                    copy.ring_doorbell()?;
                }
                number = stop;
                if number == end {
                    break;
                }
            }
            let id = (self.id_of)(number);
            copy.start_list();
            copy.start_signaling();
            copy.write_signaled(id);
            copy.ring_doorbell()?;
            number += 1;
            self.next_signaled += self.signal_every;
        }
        (self.next, *writer) = (number, copy);
        Ok(())
    }

    #[inline(always)]
    fn post_lists(&mut self, writer: &mut impl ListWriter) -> Result<()> {
        let mut copy = *writer;
        while self.next + self.list_len <= self.end {
            let list_end = self.next + self.list_len;
            copy.start_list();
            loop {
                let stop = self.next_signaled.min(list_end);
                copy.stop_signaling();
                copy.write_many_unsignaled(stop - self.next);
                self.next = stop;
                if stop == list_end {
                    break;
                }
                copy.start_signaling();
                copy.write_signaled((self.id_of)(stop));
                self.next += 1;
                self.next_signaled += self.signal_every;
                if self.next == list_end {
                    break;
                }
            }
            copy.ring_doorbell()?;
        }
        *writer = copy;
        Ok(())
    }

    #[inline(always)]
    fn are_lists_alike(&self) -> bool {
        self.next_signaled + 1 == self.next + self.signal_every && self.list_len.is_multiple_of(self.signal_every)
    }

    /// Each list is made of whole series, of which the last request is signaled.
    #[inline(always)]
    fn post_lists_alike(&mut self, writer: &mut impl ListWriter) -> Result<()> {
        let (mut copy, every) = (*writer, self.signal_every);
        while self.next + self.list_len <= self.end {
            let (mut number, list_end) = (self.next, self.next + self.list_len);
            copy.start_list();
            if every == 1 {
                copy.start_signaling();
                while number < list_end {
                    copy.write_signaled((self.id_of)(number));
                    number += 1;
                }
            }

            while every > 1 && number < list_end {
                copy.stop_signaling();
                copy.write_many_unsignaled(every - 1);
                number += every;
                copy.start_signaling();
                copy.write_signaled((self.id_of)(number - 1));
            }
            (self.next, self.next_signaled) = (number, number + every - 1);
            copy.ring_doorbell()?;
        }
        *writer = copy;
        Ok(())
    }
}

#[cfg(any(test, feature = "stand-ins"))]
impl<F: FnMut(u64) -> u64> Burst<F> {
    pub fn post_nowhere(&mut self) {
        #[derive(Clone, Copy)]
        struct Nowhere;
        impl ListWriter for Nowhere {
            fn start_list(&mut self) {}
            fn write_unsignaled(&mut self) {}
            fn write_signaled(&mut self, _: u64) {}
            fn ring_doorbell(&mut self) -> Result<()> {
                Ok(())
            }
        }
        self.post_with(&mut Nowhere).unwrap();
    }
}
