//! One queue pair with one message in flight, as `lat` has by default. All that happens between two readings of the
//! clock is then in the figure, so nothing is looked up for each message.

use device::{Burst, DataPath, SendQueue, SendWr};
use model::error::Result;

use super::timer::TIMED;
use super::{SendHooks, Sender, explain, phantom};
use crate::{Meter, SendWindow};

/// Posts a ping-pong's messages, which the caller paces and times.
pub struct LoneSender<'a, P: DataPath> {
    window: &'a mut SendWindow,
    wr: &'a mut P::SendWr,
    burst: Burst<()>,
}

impl<P: DataPath> LoneSender<'_, P> {
    #[inline(always)]
    pub fn posted(&self) -> u64 {
        self.burst.next
    }

    #[inline(always)]
    pub fn has_room(&self) -> bool {
        self.burst.next < self.burst.end
    }

    #[inline(always)]
    pub fn post(&mut self, path: &mut P, just_before: impl FnOnce()) -> Result<()> {
        let Burst { next, next_signaled, signal_every, .. } = &mut self.burst;
        if *next == *next_signaled {
            self.wr.set_id((*next as u32).into(), true);
            *next_signaled += *signal_every;
        } else {
            self.wr.set_id(0, false);
        }
        *next += 1;
        let mut queue = path.send_queue(0)?;
        just_before();
        queue.post(std::slice::from_mut(self.wr))
    }
}

impl<P: DataPath> Drop for LoneSender<'_, P> {
    #[inline(always)]
    fn drop(&mut self) {
        self.window.post_burst(&self.burst);
    }
}

impl<P: DataPath> Sender<P> {
    /// It has room for half of the queue at most, after which the send CQ is worth polling.
    #[inline(always)]
    pub fn lone(&mut self) -> LoneSender<'_, P> {
        let queue = &mut self.queues[0];
        LoneSender { burst: queue.window.half_queue(), window: &mut queue.window, wr: &mut queue.list[0] }
    }

    pub fn goes_one_by_one(&self, hooks: &mut impl SendHooks, meter: &Meter) -> bool {
        let [queue] = &self.queues[..] else { return false };
        let is_plain = !hooks.prepares() && hooks.credits().is_none() && !queue.list_moves && meter.is_plain();
        is_plain && !self.is_unordered && queue.window.depth() == 1 && queue.timer.every == 1
    }

    /// Does what [`Self::poll_and_refill`] and its caller would, until the meter has news or the last message is out.
    pub fn run_one_by_one(&mut self, path: &mut P, meter: &mut Meter) -> Result<()> {
        let before = meter.messages();
        let result = self.exchange(path, meter);
        meter.forget_empty_polls();
        let completed = meter.messages() - before;
        self.queues[0].window.skip(completed);
        self.remaining -= completed;
        self.completions += completed;
        result
    }

    #[inline(never)]
    fn exchange(&mut self, path: &mut P, meter: &mut Meter) -> Result<()> {
        let queue = &mut self.queues[0];
        let (wr, stamp) = (&mut queue.list[0], queue.timer.stamp_of(0));
        // Where the number's low half wraps, the caller takes a turn.
        let number = (queue.window.posted() - 1) as u32;
        let mut id = TIMED | u64::from(number);
        let last_id = id + (self.remaining - 1).min((!number).into());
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
            meter.complete_one(*stamp, empty_polls)?;
            id += 1;
            wr.set_id(id, true);
            let mut send_queue = path.send_queue(0)?;
            *stamp = meter.clock.now();
            send_queue.post(std::slice::from_mut(wr))?;
        }
        Ok(())
    }
}
