//! The open loop: messages go when they are due, and their latency counts from then.

use std::ops::Range;
use std::time::Duration;

use super::schedule::Schedule;
use super::{Meter, Outgoing, Sender, Traffic};
use crate::device::{Flags, Queues, Request};
use crate::error::Result;
use crate::host::clock::{Clock, Ticks};
use crate::plan::{Params, Part, Spacing};
use crate::stats::Recorder;
use crate::units::Length;

/// What came of one kind of message.
#[derive(Clone, Default, serde::Serialize, serde::Deserialize)]
pub struct Served {
    pub messages: u64,
    /// From due to completion.
    pub latency: Recorder,
}

/// One sender's share of an open loop.
pub struct Pace {
    schedule: Schedule,
    span: Duration,
    /// A timed run works off its backlog for a tenth of its length more, and then leaves it unsent.
    cut_off: Option<Duration>,
    ledger: Ledger,
    pub scheduled: u64,
}

/// The messages in flight.
struct Ledger {
    clock: Clock,
    parts: Vec<Part>,
    total_weight: u64,
    inline_bytes: u64,
    random: fastrand::Rng,
    bits: u32,
    /// When each was due, and which part it is.
    entries: Box<[(Ticks, usize)]>,
    served: Vec<Served>,
}

impl Ledger {
    #[inline(always)]
    fn entry(&mut self, lane: usize, number: u64) -> &mut (Ticks, usize) {
        &mut self.entries[lane << self.bits | number as usize & ((1 << self.bits) - 1)]
    }

    fn choose(&mut self) -> usize {
        let mut ticket = self.random.u64(..self.total_weight);
        let is_drawn = |part: &Part| ticket.checked_sub(part.weight.into()).map(|rest| ticket = rest).is_none();
        self.parts.iter().position(is_drawn).unwrap_or(0)
    }
}

struct Booked<'a>(&'a mut Ledger, &'a mut Outgoing);

impl Traffic for Booked<'_> {
    #[inline(always)]
    fn prepare(&mut self, lane: usize, number: u64, request: &mut Request, flags: Flags) -> Flags {
        let Self(ledger, outgoing) = self;
        if ledger.parts.len() == 1 {
            return outgoing.prepare(lane, number, request, flags);
        }
        let chosen = ledger.choose();
        ledger.entry(lane, number).1 = chosen;
        let Part { op, size_bytes, .. } = ledger.parts[chosen];
        outgoing.recast(lane, op, size_bytes as usize, request);
        Flags::NONE.with(Flags::INLINE, !op.fetches() && (1..=ledger.inline_bytes).contains(&size_bytes))
    }

    #[inline(always)]
    fn retire(&mut self, lane: usize, numbers: Range<u64>, now: Ticks) {
        for number in numbers.clone() {
            let (due, part) = *self.0.entry(lane, number);
            let served = &mut self.0.served[part];
            served.messages += 1;
            served.latency.record(self.0.clock.nanos_between(due, now));
        }
        self.1.retire(lane, numbers, now);
    }
}

impl Pace {
    /// `None` for a case without a rate. `place` tells this sender from the others, from 0.
    pub fn new(params: &Params, length: Length, place: u32) -> Option<Self> {
        let (scheduled, span) = params.schedule(length)?;
        let clock = Clock::get();
        let parts = params.parts();
        let mut random = fastrand::Rng::with_seed(params.seed.unwrap_or(0) ^ u64::from(place) << 40);
        let spacing = params.arrivals.unwrap_or(Spacing::Uniform);
        let phase = f64::from(place) / f64::from(params.senders());
        let schedule = Schedule::new(spacing, scheduled, clock.ticks(span), phase, random.u64(..))
            .in_bursts(params.burst.unwrap_or(1).into());
        let bits = params.depth.next_power_of_two().ilog2();
        let ledger = Ledger {
            clock,
            total_weight: parts.iter().map(|part| u64::from(part.weight)).sum(),
            inline_bytes: params.inline_bytes.unwrap_or(0).into(),
            random,
            bits,
            entries: vec![(Ticks::MAX, 0); (params.qps as usize) << bits].into(),
            served: vec![Served::default(); parts.len()],
            parts,
        };
        Some(Self {
            schedule,
            span,
            cut_off: matches!(length, Length::Time(_)).then(|| span + span / 10),
            ledger,
            scheduled,
        })
    }

    /// One for each part of the mix.
    pub fn into_served(self) -> Vec<Served> {
        self.ledger.served
    }

    /// `also` serves the other direction, as in [`super::stream::flood`].
    #[inline(never)]
    pub fn run<Q: Queues>(
        &mut self,
        queues: &mut Q,
        sender: &mut Sender<Q>,
        outgoing: &mut Outgoing,
        meter: &mut Meter,
        mut also: impl FnMut(&mut Q) -> Result<usize>,
    ) -> Result<()> {
        let mut traffic = Booked(&mut self.ledger, outgoing);
        let clock = meter.clock;
        let mut lane = 0;
        let mut posted = 0;
        (0..sender.lanes())
            .try_for_each(|lane| sender.allow(queues, &mut traffic, lane, sender.window(lane).posted()))?;
        sender.extend(u64::MAX);
        let start = meter.start(Some(Length::Time(self.span)));
        let end = start + clock.ticks(self.span);
        let cut_off = self.cut_off.map_or(Ticks::MAX, |time| start + clock.ticks(time));
        'run: loop {
            let now = clock.now();
            meter.set_patient(posted == meter.messages());
            meter.observe(now)?;
            let wake_at = loop {
                match self.schedule.due().map(|offset| start + offset).filter(|_| now < cut_off) {
                    Some(_) if !sender.window(lane).has_room() => break Ticks::MAX,
                    Some(due) if due > now => break due,
                    Some(due) => {
                        let number = sender.window(lane).posted();
                        traffic.0.entry(lane, number).0 = due;
                        sender.allow(queues, &mut traffic, lane, number + 1)?;
                        self.schedule.advance();
                        lane = if lane + 1 < sender.lanes() { lane + 1 } else { 0 };
                        posted += 1;
                    }
                    None if now < end => break end,
                    None if posted == meter.messages() => break 'run,
                    None => break Ticks::MAX,
                }
            };
            let completed = sender.reap(queues, &mut traffic, meter)?;
            meter.count(completed);
            if also(queues)? == 0 && completed == 0 {
                meter.idle_until(queues, wake_at)?;
            }
        }
        meter.stop();
        sender.stop();
        Ok(())
    }
}
