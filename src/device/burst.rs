//! Posting one request many times over. All that would be decided for each post is decided once.

use std::ops::Range;

use crate::error::Result;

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
    /// Called for each signaled message, just before it is written to the queue.
    pub id_of: F,
}

/// A data path's steps for one kind of request.
pub(super) trait ListWriter: Copy {
    fn start_list(&mut self);
    /// Comes before each series of unsignaled requests.
    fn stop_signaling(&mut self) {}
    fn write_unsignaled(&mut self);
    #[inline(always)]
    fn write_many_unsignaled(&mut self, count: u64) {
        (0..count).for_each(|_| self.write_unsignaled());
    }
    fn write_signaled(&mut self, id: u64);
    fn ring_doorbell(&mut self) -> Result<()>;
}

/// Each loop over messages is a small function of its own, in which all that it needs fits in registers.
impl<F: FnMut(u64) -> u64> Burst<F> {
    #[inline(always)]
    pub(super) fn post_with(&mut self, writer: &mut impl ListWriter) -> Result<()> {
        match (self.list_len, self.signal_every) {
            (0, _) | (_, 0) => Ok(()),
            _ if self.next_signaled < self.next => Ok(()),
            (1, 1) if self.next_signaled == self.next => {
                post_signaled(writer, self.next..self.end, &mut self.id_of)?;
                self.next = self.end.max(self.next);
                self.next_signaled = self.next;
                Ok(())
            }
            (1, _) => self.post_singly(writer),
            _ => self.post_lists(writer),
        }
    }

    #[inline(always)]
    fn post_singly(&mut self, writer: &mut impl ListWriter) -> Result<()> {
        while self.next < self.end {
            if self.next == self.next_signaled {
                post_signaled(writer, self.next..self.next + 1, &mut self.id_of)?;
                self.next += 1;
                self.next_signaled += self.signal_every;
            } else {
                let stop = self.next_signaled.min(self.end);
                post_unsignaled(writer, stop - self.next)?;
                self.next = stop;
            }
        }
        Ok(())
    }

    #[inline(never)]
    fn post_lists(&mut self, writer: &mut impl ListWriter) -> Result<()> {
        while self.next + self.list_len <= self.end {
            let list_end = self.next + self.list_len;
            writer.start_list();
            while self.next < list_end {
                let stop = self.next_signaled.min(list_end);
                if stop > self.next {
                    write_unsignaled(writer, stop - self.next);
                }
                self.next = stop;
                if stop < list_end {
                    writer.write_signaled((self.id_of)(stop));
                    self.next += 1;
                    self.next_signaled += self.signal_every;
                }
            }
            writer.ring_doorbell()?;
        }
        Ok(())
    }
}

/// It works on a copy, which the barriers of a doorbell do not send back to memory.
#[inline(never)]
fn post_signaled(writer: &mut impl ListWriter, numbers: Range<u64>, id_of: &mut impl FnMut(u64) -> u64) -> Result<()> {
    let mut copy = *writer;
    for number in numbers {
        let id = id_of(number);
        copy.start_list();
        copy.write_signaled(id);
        copy.ring_doorbell()?;
    }
    *writer = copy;
    Ok(())
}

#[inline(never)]
fn post_unsignaled(writer: &mut impl ListWriter, count: u64) -> Result<()> {
    let mut copy = *writer;
    copy.stop_signaling();
    for _ in 0..count {
        copy.start_list();
        copy.write_unsignaled();
        copy.ring_doorbell()?;
    }
    *writer = copy;
    Ok(())
}

#[inline(never)]
fn write_unsignaled(writer: &mut impl ListWriter, count: u64) {
    writer.stop_signaling();
    writer.write_many_unsignaled(count);
}

#[cfg(test)]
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
