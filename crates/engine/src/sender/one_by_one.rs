//! One queue pair with one message in flight, as `lat` has by default. All that happens between two readings of the
//! clock is then in the figure, so nothing is looked up for each message.

use device::host::clock::Ticks;
use device::{Copies, DataPath, QP_BITS, SendQueue};
use model::error::Result;

use super::{SendHooks, Sender, explain, phantom};
use crate::{Meter, SendWindow};

/// Posts a ping-pong's messages, which the caller paces and times.
pub struct LoneSender<'a, P: DataPath> {
    window: &'a mut SendWindow,
    copies: &'a mut Copies<P::SendWr>,
    end: u64,
}

impl<P: DataPath> LoneSender<'_, P> {
    #[inline(always)]
    pub fn posted(&self) -> u64 {
        self.window.posted()
    }

    #[inline(always)]
    pub fn has_room(&self) -> bool {
        self.posted() < self.end
    }

    #[inline(always)]
    pub fn post(&mut self, path: &mut P, just_before: impl FnOnce()) -> Result<()> {
        let (id, is_signaled) = self.window.take_one();
        let mut queue = path.send_queue(0)?;
        just_before();
        queue.post_copy(self.copies, id, is_signaled)
    }
}

impl<P: DataPath> Sender<P> {
    /// It has room for half of the queue at most, after which the send CQ is worth polling.
    #[inline(always)]
    pub fn lone(&mut self) -> Option<LoneSender<'_, P>> {
        let queue = &mut self.queues[0];
        Some(LoneSender { end: queue.window.half_queue(), window: &mut queue.window, copies: queue.copies.as_mut()? })
    }

    pub fn goes_one_by_one(&self, hooks: &mut impl SendHooks, meter: &Meter) -> bool {
        let [queue] = &self.queues[..] else { return false };
        let is_plain = !hooks.prepares() && hooks.credits().is_none() && !queue.list_moves && meter.is_plain();
        is_plain && !self.is_unordered && queue.window.depth() == 1 && queue.timer.every == 1
    }

    /// Does what [`Self::poll_and_refill`] and its caller would, until the meter has news or the last message is out.
    pub fn run_one_by_one(&mut self, path: &mut P, meter: &mut Meter) -> Result<()> {
        let (before, mut posted_at) = (meter.messages(), self.queues[0].timer.take_oldest());
        let result = self.exchange(path, meter, &mut posted_at);
        meter.forget_empty_polls();
        let (completed, queue) = (meter.messages() - before, &mut self.queues[0]);
        queue.window.skip(completed);
        queue.timer.put_back(queue.window.posted() - 1, posted_at);
        self.remaining -= completed;
        self.completions += completed;
        result
    }

    #[inline(never)]
    fn exchange(&mut self, path: &mut P, meter: &mut Meter, posted_at: &mut Ticks) -> Result<()> {
        let queue = &mut self.queues[0];
        let Some(copies) = &mut queue.copies else { return Ok(()) };
        let number = queue.window.posted() - 1;
        let mut id = queue.window.id_of(number);
        // An id has room for more than this.
        let last_id = queue.window.id_of(number + (self.remaining - 1).min(u32::MAX.into()));
        while id != last_id && !meter.has_news() {
            let mut empty_polls = 0;
            let outcome = loop {
                if let Some(outcome) = path.poll_one_send()? {
                    break outcome;
                }
                empty_polls += 1;
                if meter.idle(path)? && meter.has_news() {
                    return Ok(());
                }
            };
            if outcome.map_err(|failure| explain(failure, self.op, 0))? != id {
                return Err(phantom());
            }
            meter.complete_one(*posted_at, empty_polls)?;
            id = id.wrapping_add(1 << QP_BITS);
            let mut send_queue = path.send_queue(0)?;
            *posted_at = meter.clock.now();
            send_queue.post_copy(copies, id, true)?;
        }
        Ok(())
    }
}
