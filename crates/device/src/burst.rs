//! Posting many requests in one go. All that would be decided for each post is decided once.

use std::cell::Cell;
use std::num::NonZeroI32;

use super::{SendWr, SlotCycle};

/// The id of a message has its queue pair's index in this many low bits, and its number above them.
pub const QP_BITS: u32 = 24;

/// How far a queue pair has posted, in lists, with a signal at even intervals. Positions count from its first message.
///
/// The cells make the compiler read each field where it is needed. It would otherwise first copy them all to the stack,
/// which a short burst cannot afford.
#[derive(Clone, Debug)]
pub struct Cadence {
    pub posted: Cell<u64>,
    /// The position after the last message that was signaled.
    pub signaled: Cell<u64>,
    list: u64,
    every: u64,
    qp: u64,
    rhythm: Rhythm,
}

/// Each has a loop of its own.
#[derive(Clone, Copy, Debug)]
pub(super) enum Rhythm {
    Singly,
    Lists,
    AllSignaled,
    ListEndsSignaled,
    /// A list is several groups, each of which ends with a signaled message.
    Groups,
}

pub(super) const RHYTHMS: [Rhythm; 5] =
    [Rhythm::Singly, Rhythm::Lists, Rhythm::AllSignaled, Rhythm::ListEndsSignaled, Rhythm::Groups];

impl Cadence {
    /// `list` messages go with each doorbell, and one in `every` is signaled. Where that divides the list, a burst
    /// must follow a signaled message.
    pub fn new(qp: usize, list: u32, every: u32) -> Self {
        assert!(list > 0 && every > 0 && qp < 1 << QP_BITS, "a cadence that cannot be posted");
        let rhythm = match (list, every) {
            (_, 1) => Rhythm::AllSignaled,
            (1, _) => Rhythm::Singly,
            _ if list == every => Rhythm::ListEndsSignaled,
            _ if list.is_multiple_of(every) => Rhythm::Groups,
            _ => Rhythm::Lists,
        };
        let (posted, signaled) = Default::default();
        Self { posted, signaled, list: list.into(), every: every.into(), qp: qp as u64, rhythm }
    }

    #[inline(always)]
    pub fn list(&self) -> u64 {
        self.list
    }

    #[inline(always)]
    pub fn every(&self) -> u64 {
        self.every
    }

    #[inline(always)]
    pub fn id_of(&self, number: u64) -> u64 {
        number << QP_BITS | self.qp
    }

    /// Counts one message as posted. Returns its id, and whether it is signaled.
    #[inline(always)]
    pub fn take_one(&self) -> (u64, bool) {
        let number = self.posted.replace(self.posted.get() + 1);
        let is_signaled = number + 1 == self.signaled.get() + self.every;
        if is_signaled {
            self.signaled.set(number + 1);
        }
        (self.id_of(number), is_signaled)
    }

    /// The whole lists that fit before this position, if there are any.
    #[inline(always)]
    pub fn burst(&self, end: u64) -> Option<Burst<'_>> {
        if self.posted.get() + self.list > end {
            return None;
        }
        Some(Burst { last_start: end - self.list, cadence: self })
    }

    #[inline(always)]
    fn until_signal(&self) -> u64 {
        self.signaled.get() + self.every - self.posted.get()
    }

    /// Returns the id of the message that it has counted as signaled.
    #[inline(always)]
    fn signal_next(&self) -> u64 {
        self.signaled.update(|signaled| signaled + self.every);
        self.id_of(self.signaled.get() - 1)
    }
}

/// One list or more. Posting them moves the cadence on.
pub struct Burst<'a> {
    pub(super) cadence: &'a Cadence,
    /// No list starts after this position.
    last_start: u64,
}

/// One request, made ready by [`crate::DataPath::new_copies`] to be posted again and again.
pub struct Copies<Wr: SendWr> {
    /// Only its id ever changes.
    pub(super) wr: Wr,
    /// They admit the request. Posting moves them on.
    pub(super) slots: SlotCycle,
    pub(super) prepared: Wr::Prepared,
}

impl<Wr: SendWr> Copies<Wr> {
    /// For after other requests have been posted. See [`SlotCycle::skip_to`].
    pub fn skip_to(&mut self, number: u64) {
        self.slots.skip_to(number);
    }
}

/// The error is the provider's code.
pub(super) type Posted = Result<(), NonZeroI32>;

#[inline(always)]
pub(super) fn posted_if_zero(code: i32) -> Posted {
    NonZeroI32::new(code).map_or(Ok(()), Err)
}

/// A data path's steps for one kind of request.
pub(super) trait ListWriter {
    #[inline(always)]
    fn start_list(&mut self) {}
    /// Comes before each series of unsignaled requests.
    #[inline(always)]
    fn stop_signaling(&mut self) {}
    fn write_unsignaled(&mut self);
    /// Comes before each series of signaled requests.
    #[inline(always)]
    fn start_signaling(&mut self) {}
    fn write_signaled(&mut self, id: u64);
    fn ring_doorbell(&mut self) -> Posted;
}

impl Burst<'_> {
    /// It posts no more messages than this.
    #[inline(always)]
    pub(super) fn most(&self) -> u64 {
        self.last_start + self.cadence.list - self.cadence.posted.get()
    }

    #[inline(always)]
    pub(super) fn rhythm(&self) -> Rhythm {
        self.cadence.rhythm
    }

    #[inline(always)]
    pub(super) fn post_with(self, writer: &mut impl ListWriter) -> Posted {
        let rhythm = self.rhythm();
        self.post_in(rhythm, writer)
    }

    /// For a function that was chosen by [`Self::rhythm`], and so has just one of the loops.
    #[inline(always)]
    pub(super) fn post_in(self, rhythm: Rhythm, writer: &mut impl ListWriter) -> Posted {
        match rhythm {
            Rhythm::Singly => self.post_singly(writer),
            Rhythm::Lists => self.post_lists(writer),
            Rhythm::AllSignaled => self.post_all_signaled(writer),
            Rhythm::ListEndsSignaled => self.post_with_ends_signaled(writer),
            Rhythm::Groups => self.post_groups(writer),
        }
    }

    #[inline(always)]
    fn post_singly(self, writer: &mut impl ListWriter) -> Posted {
        let Self { cadence, last_start } = self;
        let mut until_signal = cadence.until_signal();
        let mut left = last_start + 1 - cadence.posted.replace(last_start + 1);
        writer.stop_signaling();
        loop {
            writer.start_list();
            until_signal -= 1;
            if until_signal > 0 {
                writer.write_unsignaled();
                writer.ring_doorbell()?;
            } else {
                until_signal = cadence.every;
                writer.start_signaling();
                writer.write_signaled(cadence.signal_next());
                writer.ring_doorbell()?;
                writer.stop_signaling();
            }
            left -= 1;
            if left == 0 {
                return Ok(());
            }
        }
    }

    #[inline(always)]
    fn post_lists(self, writer: &mut impl ListWriter) -> Posted {
        let Self { cadence, last_start } = self;
        let mut until_signal = cadence.until_signal();
        loop {
            writer.start_list();
            let mut left = cadence.list;
            loop {
                if until_signal > left {
                    until_signal -= left;
                    write_unsignaled(writer, left);
                    break;
                }
                left -= until_signal;
                if until_signal > 1 {
                    write_unsignaled(writer, until_signal - 1);
                }
                writer.start_signaling();
                writer.write_signaled(cadence.signal_next());
                until_signal = cadence.every;
                if left == 0 {
                    break;
                }
            }
            writer.ring_doorbell()?;
            cadence.posted.update(|posted| posted + cadence.list);
            if cadence.posted.get() > last_start {
                return Ok(());
            }
        }
    }

    #[inline(always)]
    fn post_all_signaled(self, writer: &mut impl ListWriter) -> Posted {
        let Self { cadence, last_start } = self;
        let mut id = cadence.id_of(cadence.posted.get());
        writer.start_signaling();
        loop {
            writer.start_list();
            let mut left = cadence.list;
            loop {
                writer.write_signaled(id);
                id = id.wrapping_add(1 << QP_BITS);
                left -= 1;
                if left == 0 {
                    break;
                }
            }
            writer.ring_doorbell()?;
            let posted = cadence.posted.get() + cadence.list;
            cadence.posted.set(posted);
            if posted > last_start {
                cadence.signaled.set(posted);
                return Ok(());
            }
        }
    }

    #[inline(always)]
    fn post_with_ends_signaled(self, writer: &mut impl ListWriter) -> Posted {
        let Self { cadence, last_start } = self;
        loop {
            writer.start_list();
            write_unsignaled(writer, cadence.list - 1);
            let posted = cadence.posted.get() + cadence.list;
            cadence.posted.set(posted);
            cadence.signaled.set(posted);
            writer.start_signaling();
            writer.write_signaled(cadence.id_of(posted - 1));
            writer.ring_doorbell()?;
            if posted > last_start {
                return Ok(());
            }
        }
    }

    #[inline(always)]
    fn post_groups(self, writer: &mut impl ListWriter) -> Posted {
        let Self { cadence, last_start } = self;
        let (unsignaled, step) = (cadence.every - 1, cadence.every << QP_BITS);
        let mut id = cadence.id_of(cadence.posted.get().wrapping_sub(1));
        loop {
            writer.start_list();
            let last_id = id.wrapping_add(cadence.list << QP_BITS);
            loop {
                write_unsignaled(writer, unsignaled);
                id = id.wrapping_add(step);
                writer.start_signaling();
                writer.write_signaled(id);
                if id == last_id {
                    break;
                }
            }
            writer.ring_doorbell()?;
            let posted = cadence.posted.get() + cadence.list;
            cadence.posted.set(posted);
            if posted > last_start {
                cadence.signaled.set(posted);
                return Ok(());
            }
        }
    }
}

/// At least one.
#[inline(always)]
fn write_unsignaled(writer: &mut impl ListWriter, mut count: u64) {
    writer.stop_signaling();
    loop {
        writer.write_unsignaled();
        count -= 1;
        if count == 0 {
            return;
        }
    }
}

#[cfg(any(test, feature = "stand-ins"))]
impl Burst<'_> {
    /// Returns the ids that were signaled.
    pub fn post_nowhere(self) -> Vec<u64> {
        struct Nowhere(Vec<u64>);
        impl ListWriter for Nowhere {
            fn write_unsignaled(&mut self) {}
            fn write_signaled(&mut self, id: u64) {
                self.0.push(id);
            }
            fn ring_doorbell(&mut self) -> Posted {
                Ok(())
            }
        }
        let mut writer = Nowhere(Vec::new());
        self.post_with(&mut writer).unwrap();
        writer.0
    }
}
