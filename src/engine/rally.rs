//! Ping-pong: one end times each round trip, and the other answers each message in kind.

use super::stream::{LOSS_TIMEOUT, begin};
use super::{Finish, Inbox, Meter, Outgoing, Sender, Traffic};
use crate::device::{Flags, Queues, Request};
use crate::error::Result;
use crate::host::clock::{Clock, Ticks};
use crate::units::Length;

/// What either end keeps from warm-up to measurement.
pub struct Rally {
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
    fn of(&mut self, lane: usize, number: u64) -> &mut Ticks {
        &mut self.ticks[lane << self.bits | number as usize & ((1 << self.bits) - 1)]
    }
}

/// Reads the clock once a message is ready to go.
struct Stamping<'a>(&'a mut Outgoing, &'a mut Stamps);

impl Traffic for Stamping<'_> {
    #[inline(always)]
    fn prepare(&mut self, lane: usize, number: u64, request: &mut Request, flags: Flags) -> Flags {
        let flags = self.0.prepare(lane, number, request, flags);
        let clock = self.1.clock;
        let stamp = self.1.of(lane, number);
        *stamp = clock.now();
        flags
    }
}

pub struct Parts<'a, Q: Queues, I> {
    pub queues: &'a mut Q,
    pub sender: &'a mut Sender<Q>,
    pub outgoing: &'a mut Outgoing,
    pub inbox: &'a mut I,
}

impl Rally {
    /// Where messages may be lost, `depth` is 1.
    pub fn new(lanes: usize, depth: u32, reliable: bool) -> Self {
        let bits = depth.next_power_of_two().ilog2();
        let stamps = Stamps { clock: Clock::get(), bits, ticks: vec![Ticks::MAX; lanes << bits].into() };
        Self {
            depth: depth.into(),
            reliable,
            settled: vec![0; lanes].into(),
            awaited: vec![0; lanes].into(),
            stamps,
            lost: 0,
        }
    }

    pub fn settled(&self) -> u64 {
        self.settled.iter().sum()
    }

    #[inline(never)]
    pub fn ping<Q: Queues, I: Inbox<Q>>(
        &mut self,
        mut parts: Parts<Q, I>,
        meter: &mut Meter,
        length: Length,
    ) -> Result<()> {
        begin(parts.sender, meter, length);
        (0..self.settled.len()).try_for_each(|lane| self.serve(&mut parts, lane))?;
        let mut reap_anyway = false;
        while !parts.sender.is_drained() || self.settled() < parts.sender.posted() {
            let found = parts.inbox.poll(parts.queues)?;
            if found > 0 {
                let now = meter.time_of_find();
                meter.observe(now)?;
                for place in 0..found {
                    self.take_answer(&mut parts, meter, place, now)?;
                }
            } else if reap(
                parts.queues,
                parts.sender,
                &mut Stamping(parts.outgoing, &mut self.stamps),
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
    fn take_answer<Q: Queues, I: Inbox<Q>>(
        &mut self,
        parts: &mut Parts<Q, I>,
        meter: &mut Meter,
        place: usize,
        now: Ticks,
    ) -> Result<()> {
        let lane = parts.inbox.lane(place);
        let in_flight = self.settled[lane] < parts.sender.window(lane).posted();
        let is_awaited = in_flight && (self.reliable || parts.inbox.marker(place) == self.awaited[lane]);
        parts.inbox.release(parts.queues, place)?;
        if !is_awaited {
            return Ok(());
        }
        meter.record(*self.stamps.of(lane, self.settled[lane]), now);
        meter.count(1);
        self.settled[lane] += 1;
        self.serve(parts, lane)
    }

    #[inline(always)]
    fn serve<Q: Queues, I>(&mut self, parts: &mut Parts<Q, I>, lane: usize) -> Result<()> {
        if !self.reliable {
            self.awaited[lane] = parts.outgoing.next_marker(lane);
        }
        parts.sender.allow(
            parts.queues,
            &mut Stamping(parts.outgoing, &mut self.stamps),
            lane,
            self.settled[lane] + self.depth,
        )
    }

    fn give_up_overdue<Q: Queues, I>(&mut self, parts: &mut Parts<Q, I>, clock: Clock) -> Result<()> {
        let overdue = clock.now().saturating_sub(clock.ticks(LOSS_TIMEOUT));
        for lane in 0..self.settled.len() {
            let number = self.settled[lane];
            if number < parts.sender.window(lane).posted() && *self.stamps.of(lane, number) < overdue {
                self.settled[lane] = number + 1;
                self.lost += 1;
                self.serve(parts, lane)?;
            }
        }
        Ok(())
    }

    #[inline(never)]
    pub fn echo<Q: Queues, I: Inbox<Q>>(
        &mut self,
        parts: Parts<Q, I>,
        meter: &mut Meter,
        finish: &Finish,
    ) -> Result<()> {
        let Parts { queues, sender, outgoing, inbox } = parts;
        sender.extend(u64::MAX);
        meter.set_patient(true);
        let mut reap_anyway = false;
        loop {
            let found = inbox.poll(queues)?;
            for place in 0..found {
                let lane = inbox.lane(place);
                if !self.reliable {
                    outgoing.set_next_marker(lane, inbox.marker(place));
                }
                self.settled[lane] += 1;
                sender.allow(queues, outgoing, lane, self.settled[lane])?;
                inbox.release(queues, place)?;
            }
            if found == 0 && reap(queues, sender, outgoing, meter, reap_anyway)? == 0 {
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
    traffic: &mut impl Traffic,
    meter: &mut Meter,
    anyway: bool,
) -> Result<u64> {
    let is_due = anyway || meter.sleeps() || (0..sender.lanes()).any(|lane| sender.window(lane).awaits_completion());
    if is_due { sender.reap(queues, traffic, meter) } else { Ok(0) }
}
