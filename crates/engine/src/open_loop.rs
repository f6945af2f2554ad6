//! The open loop: messages go when they are due, and their latency counts from then.

use std::ops::Range;
use std::time::Duration;

use device::host::clock::{Clock, Ticks};
use device::{DataPath, SendWr};
use model::error::Result;
use model::plan::{Params, Spacing};
use model::stats::Recorder;
use model::units::Length;

use super::per_message::PerMessage;
use super::schedule::Schedule;
use super::stream::Turn;
use super::{CreditReader, Meter, MixDraw, Receiver, SendBuffers, SendHooks, Sender, Snapshot};

/// A message that is later than this has fallen behind, and has not just missed a turn.
const TOLERATED_LAG: Duration = Duration::from_millis(10);

/// One sender's share of an open loop.
pub struct OpenLoop {
    schedule: Schedule,
    span: Duration,
    /// A timed run posts late messages for a further tenth of its length, and leaves the rest unsent.
    cut_off: Option<Duration>,
    in_flight: InFlight,
    scheduled: u64,
    place: Place,
}

/// Where a run stands, kept over a pause.
#[derive(Clone, Copy, Default)]
struct Place {
    start: Ticks,
    end: Ticks,
    cut_off: Ticks,
    /// The queue pair of the next message.
    qp: usize,
    posted: u64,
}

/// The messages in flight.
struct InFlight {
    clock: Clock,
    due: PerMessage,
    /// For each queue pair, the number of the next message to come due.
    next: Box<[u64]>,
    /// For each part, its place in `latencies`, and how many have completed.
    parts: Box<[(usize, u64)]>,
    /// From due to completion: for each part of a mix, or for each verb of a long one.
    latencies: Vec<Recorder>,
}

impl InFlight {
    /// Deals the messages that are due to the queue pairs in turn, from `qp` on, until one has no room. Returns how
    /// many, and when the next is due if that is all that it waits for.
    #[inline(never)]
    fn take_due<P: DataPath>(
        &mut self,
        schedule: &mut Schedule,
        sender: &Sender<P>,
        start: Ticks,
        now: Ticks,
        qp: &mut usize,
    ) -> (usize, Ticks) {
        let (mut taken, qps) = (0, self.next.len());
        loop {
            let (next, mut times) = (&mut self.next[*qp], self.due.of_qp(*qp));
            let first = *next;
            // One queue pair takes all that it has room for.
            let end = sender.room_until(*qp).min(if qps > 1 { first + 1 } else { u64::MAX });
            let mut number = first;
            let waits_until = loop {
                match schedule.due() {
                    Some(offset) if number < end && start + offset > now => break start + offset,
                    Some(offset) if number < end => *times.of(number) = start + offset,
                    _ => break Ticks::MAX,
                }
                number += 1;
                schedule.advance();
            };
            *next = number;
            taken += (number - first) as usize;
            if number == first || qps == 1 {
                return (taken, waits_until);
            }
            *qp = if *qp + 1 < qps { *qp + 1 } else { 0 };
        }
    }
}

struct OpenLoopHooks<'a>(&'a mut InFlight, &'a mut SendBuffers);

impl SendHooks for OpenLoopHooks<'_> {
    const BURSTS: bool = true;
    const TIMES_EACH: bool = true;

    #[inline(always)]
    fn prepares(&self) -> bool {
        self.1.prepares()
    }

    #[inline(always)]
    fn mix(&self) -> Option<&MixDraw> {
        self.1.mix()
    }

    #[inline(always)]
    fn prepare(&mut self, qp: usize, number: u64, wr: &mut impl SendWr) {
        self.1.prepare(qp, number, wr);
    }

    #[inline(always)]
    fn move_to(&self, qp: usize, offset: u64, wr: &mut impl SendWr) {
        self.1.move_to(qp, offset, wr);
    }

    #[inline(never)]
    fn time(&mut self, qp: usize, numbers: impl ExactSizeIterator<Item = u32>, end: Ticks) {
        let InFlight { clock, due, next, parts, latencies } = &mut *self.0;
        let (clock, next, mut due) = (*clock, next[qp], due.of_qp(qp));
        let Some(mix) = &self.1.mix else {
            let (latency, messages) = (&mut latencies[0], &mut parts[0].1);
            *messages += numbers.len() as u64;
            return numbers.for_each(|number| latency.record(clock.nanos_between(*due.of(number.into()), end)));
        };
        for number in numbers {
            let (histogram, messages) =
                &mut parts[mix.part_of(qp, next - u64::from((next as u32).wrapping_sub(number)))];
            *messages += 1;
            latencies[*histogram].record(clock.nanos_between(*due.of(number.into()), end));
        }
    }

    #[inline(always)]
    fn retire(&mut self, qp: usize, numbers: Range<u64>) {
        self.1.retire(qp, numbers);
    }

    #[inline(always)]
    fn credits(&mut self) -> Option<&mut CreditReader> {
        self.1.credits()
    }
}

/// What sets one sender's arrivals apart from the others'.
#[derive(Clone, Copy, Default)]
pub struct SenderPlace {
    /// Among those that share the case's rate, from 0.
    pub index: u32,
    /// In a mesh, where each flow has the whole rate. Otherwise 0.
    pub flow: u32,
}

impl SenderPlace {
    /// Steps of the golden ratio spread any number of flows evenly, so that none keeps time with another.
    fn spread(self) -> u64 {
        u64::from(self.flow).wrapping_mul(0x9e37_79b9_7f4a_7c15)
    }

    pub(super) fn random(self, params: &Params) -> fastrand::Rng {
        fastrand::Rng::with_seed(params.load.seed.unwrap_or(0) ^ u64::from(self.index) << 40 ^ self.spread())
    }
}

impl OpenLoop {
    /// `None` for a case without a rate.
    pub fn new(params: &Params, length: Length, place: SenderPlace) -> Option<Self> {
        let (scheduled, span) = params.schedule(length)?;
        let clock = Clock::get();
        let qps = params.traffic.qps as usize;
        let spacing = params.load.arrivals.unwrap_or(Spacing::Uniform);
        let phase = (f64::from(place.index) + place.spread() as f64 / 2f64.powi(64)) / f64::from(params.senders());
        let schedule = Schedule::new(spacing, scheduled, clock.ticks(span), phase, place.random(params).u64(..))
            .in_bursts(params.load.burst.unwrap_or(1).into());
        let histograms = params.histogram_of_parts();
        let in_flight = InFlight {
            clock,
            due: PerMessage::new(qps, params.message_span()),
            next: vec![0; qps].into(),
            latencies: (0..=histograms.iter().copied().max().unwrap_or(0)).map(|_| Recorder::default()).collect(),
            parts: histograms.into_iter().map(|histogram| (histogram, 0)).collect(),
        };
        Some(Self {
            schedule,
            span,
            cut_off: matches!(length, Length::Time(_)).then(|| span + span / 10),
            in_flight,
            scheduled,
            place: Place::default(),
        })
    }

    /// Trades the latencies so far for the empty ones of `spare`.
    pub(super) fn snapshot(&mut self, spare: &mut Snapshot) {
        spare.due_latencies.resize_with(self.in_flight.latencies.len(), Recorder::default);
        self.in_flight.latencies.swap_with_slice(&mut spare.due_latencies);
    }

    pub(super) fn part_messages(&self) -> impl Iterator<Item = u64> {
        self.in_flight.parts.iter().map(|(_, messages)| *messages)
    }

    /// The messages that were due and have not been posted. Of a run that was cut short, that is an estimate.
    pub(super) fn unsent(&self, now: Ticks) -> u64 {
        let Place { start, end, .. } = self.place;
        let left = self.scheduled.saturating_sub(self.part_messages().sum());
        if now >= end {
            return left;
        }
        let late_ns = self.schedule.due().map_or(0, |due| Clock::get().nanos_between(start + due, now));
        let behind = Duration::from_nanos(late_ns).saturating_sub(TOLERATED_LAG);
        left.min((self.scheduled as f64 * behind.div_duration_f64(self.span)) as u64)
    }

    pub(super) fn begin<P: DataPath>(
        &mut self,
        path: &mut P,
        sender: &mut Sender<P>,
        send_buffers: &mut SendBuffers,
        meter: &mut Meter,
    ) -> Result<()> {
        let mut hooks = OpenLoopHooks(&mut self.in_flight, send_buffers);
        for qp in 0..sender.qps() {
            hooks.0.next[qp] = sender.window(qp).posted();
            sender.allow(path, &mut hooks, qp, sender.window(qp).posted())?;
        }
        sender.extend(u64::MAX);
        let start = meter.start(Some(Length::Time(self.span)));
        let cut_off = self.cut_off.map_or(Ticks::MAX, |time| start + meter.clock.ticks(time));
        self.place = Place { start, end: start + meter.clock.ticks(self.span), cut_off, qp: 0, posted: 0 };
        Ok(())
    }

    /// `receiver` serves the other direction, as in [`super::stream::send`].
    #[inline(never)]
    pub(super) fn run<P: DataPath>(
        &mut self,
        path: &mut P,
        sender: &mut Sender<P>,
        send_buffers: &mut SendBuffers,
        meter: &mut Meter,
        mut receiver: Option<&mut Receiver<P>>,
    ) -> Result<Turn> {
        let mut hooks = OpenLoopHooks(&mut self.in_flight, send_buffers);
        let clock = meter.clock;
        let Place { start, mut end, mut cut_off, mut qp, mut posted } = self.place;
        let turn = loop {
            let now = clock.now();
            meter.expect_silence(posted == meter.messages());
            meter.observe_with(now, || hooks.0.latencies[0].latest())?;

            let (first_qp, mut wake_at) = (qp, Ticks::MAX);
            let mut taken = 0;
            if now < cut_off {
                (taken, wake_at) = hooks.0.take_due(&mut self.schedule, sender, start, now, &mut qp);
            }
            for qp in (first_qp..sender.qps()).chain(0..first_qp).take(taken) {
                let next = hooks.0.next[qp];
                sender.allow(path, &mut hooks, qp, next)?;
                meter.note_posting();
            }
            posted += taken as u64;
            if now >= cut_off || self.schedule.due().is_none() {
                if now < end {
                    wake_at = end;
                } else if posted == meter.messages() {
                    break Turn::Finished;
                }
            }
            let completed = sender.poll_and_refill(path, &mut hooks, meter)?;
            meter.count(completed);
            let received = receiver.as_mut().map_or(Ok(0), |receiver| receiver.poll_and_release(path))?;
            if received > 0 {
                meter.note_arrivals(received);
            } else if completed == 0 {
                meter.idle_until(path, wake_at)?;
            }
            if meter.has_news() {
                let now = clock.now();
                if meter.take_expiry() && now < end {
                    // It has been told to end early, so no later message is due.
                    (end, cut_off) = (now, now);
                    self.scheduled = posted;
                }
                if meter.take_pause() {
                    break Turn::Paused;
                }
            }
        };
        self.place = Place { start, end, cut_off, qp, posted };
        if turn == Turn::Finished {
            meter.stop();
            sender.stop();
        }
        Ok(turn)
    }
}
