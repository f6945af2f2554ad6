//! Ping-pong: one end times each round trip, and the other answers each message in kind.

use super::stream::{LOSS_TIMEOUT, begin};
use super::{ArrivalPoller, Meter, PeerTotal, SendBuffers, SendHooks, Sender};
use crate::device::{Queues, Request, SendFlags};
use crate::error::Result;
use crate::host::clock::{Clock, Ticks};
use crate::units::Length;

/// What either end keeps from warm-up to measurement.
pub struct PingPong {
    depth: u64,
    reliable: bool,
    /// For each lane, the messages that have arrived or were given up on.
    settled: Box<[u64]>,
    /// Where messages may be lost, the marker that the answer in flight will bear.
    awaited: Box<[u8]>,
    stamps: Stamps,
    pub lost: u64,
}

struct Stamps {
    clock: Clock,
    bits: u32,
    ticks: Box<[Ticks]>,
}

impl Stamps {
    #[inline(always)]
    fn of(&mut self, qp: usize, number: u64) -> &mut Ticks {
        &mut self.ticks[qp << self.bits | number as usize & ((1 << self.bits) - 1)]
    }
}

/// Reads the clock once a message is ready to go.
struct Stamping<'a>(&'a mut SendBuffers, &'a mut Stamps);

impl SendHooks for Stamping<'_> {
    #[inline(always)]
    fn prepare(&mut self, qp: usize, number: u64, request: &mut Request, flags: SendFlags) -> SendFlags {
        let flags = self.0.prepare(qp, number, request, flags);
        let clock = self.1.clock;
        let stamp = self.1.of(qp, number);
        *stamp = clock.now();
        flags
    }
}

pub struct Parts<'a, Q: Queues, I> {
    pub queues: &'a mut Q,
    pub sender: &'a mut Sender<Q>,
    pub send_buffers: &'a mut SendBuffers,
    pub arrivals_in: &'a mut I,
}

impl PingPong {
    /// Where messages may be lost, `depth` is 1.
    pub fn new(qps: usize, depth: u32, reliable: bool) -> Self {
        let bits = depth.next_power_of_two().ilog2();
        let stamps = Stamps { clock: Clock::get(), bits, ticks: vec![Ticks::MAX; qps << bits].into() };
        Self {
            depth: depth.into(),
            reliable,
            settled: vec![0; qps].into(),
            awaited: vec![0; qps].into(),
            stamps,
            lost: 0,
        }
    }

    pub fn settled(&self) -> u64 {
        self.settled.iter().sum()
    }

    #[inline(never)]
    pub fn ping<Q: Queues, I: ArrivalPoller<Q>>(
        &mut self,
        mut parts: Parts<Q, I>,
        meter: &mut Meter,
        length: Length,
    ) -> Result<()> {
        begin(parts.sender, meter, length);
        (0..self.settled.len()).try_for_each(|qp| self.serve(&mut parts, qp))?;
        let mut reap_anyway = false;
        while !parts.sender.is_drained() || self.settled() < parts.sender.posted() {
            let found = parts.arrivals_in.poll(parts.queues)?;
            if found > 0 {
                let now = meter.completion_time();
                meter.observe(now)?;
                for place in 0..found {
                    self.take_answer(&mut parts, meter, place, now)?;
                }
            } else if reap(
                parts.queues,
                parts.sender,
                &mut Stamping(parts.send_buffers, &mut self.stamps),
                meter,
                reap_anyway,
            )? == 0
            {
                reap_anyway = meter.idle(parts.queues)?;
                if reap_anyway && !self.reliable {
                    self.give_up_overdue(&mut parts, meter.clock)?;
                }
            }
            if meter.take_expiry() {
                parts.sender.stop();
            }
        }
        meter.stop();
        Ok(())
    }

    #[inline(always)]
    fn take_answer<Q: Queues, I: ArrivalPoller<Q>>(
        &mut self,
        parts: &mut Parts<Q, I>,
        meter: &mut Meter,
        place: usize,
        now: Ticks,
    ) -> Result<()> {
        let qp = parts.arrivals_in.qp(place);
        let in_flight = self.settled[qp] < parts.sender.window(qp).posted();
        let is_awaited = in_flight && (self.reliable || parts.arrivals_in.marker(place) == self.awaited[qp]);
        parts.arrivals_in.release(parts.queues, place)?;
        if !is_awaited {
            return Ok(());
        }
        meter.record(*self.stamps.of(qp, self.settled[qp]), now);
        meter.count(1);
        self.settled[qp] += 1;
        self.serve(parts, qp)
    }

    #[inline(always)]
    fn serve<Q: Queues, I>(&mut self, parts: &mut Parts<Q, I>, qp: usize) -> Result<()> {
        if !self.reliable {
            self.awaited[qp] = parts.send_buffers.next_marker(qp);
        }
        parts.sender.allow(
            parts.queues,
            &mut Stamping(parts.send_buffers, &mut self.stamps),
            qp,
            self.settled[qp] + self.depth,
        )
    }

    fn give_up_overdue<Q: Queues, I>(&mut self, parts: &mut Parts<Q, I>, clock: Clock) -> Result<()> {
        let overdue = clock.now().saturating_sub(clock.ticks(LOSS_TIMEOUT));
        for qp in 0..self.settled.len() {
            let number = self.settled[qp];
            if number < parts.sender.window(qp).posted() && *self.stamps.of(qp, number) < overdue {
                self.settled[qp] = number + 1;
                self.lost += 1;
                self.serve(parts, qp)?;
            }
        }
        Ok(())
    }

    #[inline(never)]
    pub fn echo<Q: Queues, I: ArrivalPoller<Q>>(
        &mut self,
        parts: Parts<Q, I>,
        meter: &mut Meter,
        finish: &PeerTotal,
    ) -> Result<()> {
        let Parts { queues, sender, send_buffers, arrivals_in } = parts;
        sender.extend(u64::MAX);
        meter.expect_silence(true);
        let mut reap_anyway = false;
        loop {
            let found = arrivals_in.poll(queues)?;
            for place in 0..found {
                let qp = arrivals_in.qp(place);
                if !self.reliable {
                    send_buffers.set_next_marker(qp, arrivals_in.marker(place));
                }
                self.settled[qp] += 1;
                sender.allow(queues, send_buffers, qp, self.settled[qp])?;
                arrivals_in.release(queues, place)?;
            }
            if found == 0 && reap(queues, sender, send_buffers, meter, reap_anyway)? == 0 {
                if finish.sent().is_some() {
                    return Ok(());
                }
                reap_anyway = meter.idle(queues)?;
            }
        }
    }
}

/// Polling for sends delays the sight of an arrival, so it is done only when one is due to complete,
/// and now and then for errors.
#[inline(always)]
fn reap<Q: Queues>(
    queues: &mut Q,
    sender: &mut Sender<Q>,
    traffic: &mut impl SendHooks,
    meter: &mut Meter,
    anyway: bool,
) -> Result<u64> {
    let is_due = anyway || meter.sleeps() || (0..sender.qps()).any(|qp| sender.window(qp).awaits_completion());
    if is_due { sender.reap(queues, traffic, meter) } else { Ok(0) }
}
