//! A stream whose messages make up requests, such as the pages of a KV cache. A request is timed as a whole, and a new
//! one begins when an old one ends.

use device::DataPath;
use device::host::clock::Ticks;
use model::error::Result;
use model::units::Length;

use crate::stream::Turn;
use crate::{Meter, SendBuffers, Sender};

pub struct RequestLoop {
    /// Of one request. The queue pairs share them, and each has at least one.
    messages: u64,
    /// When each of those in progress began, by its number.
    began: Box<[Ticks]>,
    /// These count requests from the first of all.
    admitted: u64,
    ended: u64,
    last: u64,
    /// For each queue pair, the requests that it has been given.
    given: Box<[u64]>,
    /// Given while a request that found the queues empty has had no completion.
    waits_since: Option<Ticks>,
    /// The shortest such wait.
    pub first_completion_ns: Option<u64>,
}

impl RequestLoop {
    pub fn new(messages: u64, at_once: u32, qps: usize) -> Self {
        let (began, given) = (vec![0; at_once as usize].into(), vec![0; qps].into());
        Self { messages, began, admitted: 0, ended: 0, last: 0, given, waits_since: None, first_completion_ns: None }
    }

    #[inline(always)]
    fn share(&self, qp: usize) -> u64 {
        let qps = self.given.len() as u64;
        self.messages / qps + u64::from((qp as u64) < self.messages % qps)
    }

    /// A count is of requests.
    pub(super) fn begin(&mut self, meter: &mut Meter, length: Length) {
        let (count, goal) = match length {
            Length::Count(count) => (count, Length::Count(count.saturating_mul(self.messages))),
            Length::Time(_) => (u64::MAX, length),
        };
        self.last = self.ended.saturating_add(count);
        let start = meter.start(Some(goal));
        self.admit(start);
    }

    fn admit(&mut self, now: Ticks) {
        if self.admitted == self.ended {
            self.waits_since = Some(now);
        }
        while self.admitted < self.last.min(self.ended + self.began.len() as u64) {
            self.began[self.admitted as usize % self.began.len()] = now;
            self.admitted += 1;
        }
    }

    /// A queue pair gets one request at a time, so that the last message of each is signaled.
    #[inline(always)]
    fn give<P: DataPath>(&mut self, path: &mut P, sender: &mut Sender<P>, hooks: &mut SendBuffers) -> Result<()> {
        for qp in 0..self.given.len() {
            while self.given[qp] < self.admitted && sender.window(qp).has_posted_all() {
                self.given[qp] += 1;
                sender.extend_and_fill(path, hooks, qp, self.share(qp))?;
            }
        }
        Ok(())
    }

    #[inline(never)]
    pub(super) fn run<P: DataPath>(
        &mut self,
        path: &mut P,
        sender: &mut Sender<P>,
        hooks: &mut SendBuffers,
        meter: &mut Meter,
    ) -> Result<Turn> {
        self.give(path, sender, hooks)?;
        while self.ended < self.admitted {
            if let completed @ 1.. = sender.poll_and_refill(path, hooks, meter)? {
                let now = meter.completion_time();
                meter.observe(now)?;
                meter.count(completed);
                self.end_requests(sender, meter, now);
                self.give(path, sender, hooks)?;
            } else {
                meter.idle(path)?;
            }
            if meter.has_news() && meter.take_pause() && self.ended < self.admitted {
                return Ok(Turn::Paused);
            }
        }
        meter.stop();
        Ok(Turn::Finished)
    }

    #[inline(always)]
    fn end_requests<P: DataPath>(&mut self, sender: &Sender<P>, meter: &mut Meter, now: Ticks) {
        if let Some(since) = self.waits_since.take() {
            let nanos = meter.clock.nanos_between(since, now);
            self.first_completion_ns = Some(self.first_completion_ns.map_or(nanos, |least| least.min(nanos)));
        }
        while sender.windows().enumerate().all(|(qp, window)| window.retired() >= (self.ended + 1) * self.share(qp)) {
            meter.record(self.began[self.ended as usize % self.began.len()], now);
            self.ended += 1;
            if meter.take_expiry() {
                self.last = self.admitted;
            }
            self.admit(now);
        }
    }
}
