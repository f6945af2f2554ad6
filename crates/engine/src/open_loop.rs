//! The open loop: messages go when they are due, and their latency counts from then.

use std::ops::Range;
use std::time::Duration;

use device::host::clock::{Clock, Ticks};
use device::{DataPath, SendWr};
use model::error::Result;
use model::plan::{Params, Spacing};
use model::stats::Recorder;
use model::units::Length;

use super::mix::{MixDraw, PerMessage};
use super::schedule::Schedule;
use super::stream::Turn;
use super::{Meter, SendBuffers, SendHooks, Sender, Snapshot};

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
    draw: MixDraw,
    /// When each was due, and which part it is.
    entries: PerMessage<(Ticks, usize)>,
    /// For each part, its place in `latencies`, and how many have completed.
    parts: Box<[(usize, u64)]>,
    /// From due to completion: for each part of a mix, or for each verb of a long one.
    latencies: Vec<Recorder>,
}

struct OpenLoopHooks<'a>(&'a mut InFlight, &'a mut SendBuffers);

impl SendHooks for OpenLoopHooks<'_> {
    const TIMES_EACH: bool = true;

    #[inline(always)]
    fn prepare(&mut self, qp: usize, number: u64, wr: &mut impl SendWr) {
        let Self(in_flight, send_buffers) = self;
        if in_flight.parts.len() == 1 {
            return send_buffers.prepare(qp, number, wr);
        }
        in_flight.entries.of(qp, number).1 = in_flight.draw.prepare(send_buffers, qp, wr);
    }

    #[inline(always)]
    fn time(&mut self, qp: usize, number: u32, end: Ticks) {
        let (due, part) = *self.0.entries.of(qp, number.into());
        let (histogram, messages) = &mut self.0.parts[part];
        *messages += 1;
        self.0.latencies[*histogram].record(self.0.clock.nanos_between(due, end));
    }

    #[inline(always)]
    fn retire(&mut self, qp: usize, numbers: Range<u64>) {
        self.1.retire(qp, numbers);
    }

    #[inline(always)]
    fn credits(&mut self) -> Option<&mut super::CreditReader> {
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

impl OpenLoop {
    /// `None` for a case without a rate.
    pub fn new(params: &Params, length: Length, SenderPlace { index, flow }: SenderPlace) -> Option<Self> {
        let (scheduled, span) = params.schedule(length)?;
        let clock = Clock::get();
        let parts = params.parts();
        // Steps of the golden ratio spread any number of flows evenly, so that none keeps time with another.
        let spread = u64::from(flow).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let mut random = fastrand::Rng::with_seed(params.load.seed.unwrap_or(0) ^ u64::from(index) << 40 ^ spread);
        let spacing = params.load.arrivals.unwrap_or(Spacing::Uniform);
        let phase = (f64::from(index) + spread as f64 / 2f64.powi(64)) / f64::from(params.senders());
        let schedule = Schedule::new(spacing, scheduled, clock.ticks(span), phase, random.u64(..))
            .in_bursts(params.load.burst.unwrap_or(1).into());
        let histograms = params.histogram_of_parts();
        let in_flight = InFlight {
            clock,
            draw: MixDraw::new(parts, random),
            entries: PerMessage::new(params, (Ticks::MAX, 0)),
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

    /// Trades the latencies so far for the empty ones of `spare`, which also gets each part's total.
    pub(super) fn snapshot(&mut self, spare: &mut Snapshot) {
        spare.due_latencies.resize_with(self.in_flight.latencies.len(), Recorder::default);
        self.in_flight.latencies.swap_with_slice(&mut spare.due_latencies);
        spare.part_messages.clear();
        spare.part_messages.extend(self.part_messages());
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
            sender.allow(path, &mut hooks, qp, sender.window(qp).posted())?;
        }
        sender.extend(u64::MAX);
        let start = meter.start(Some(Length::Time(self.span)));
        let cut_off = self.cut_off.map_or(Ticks::MAX, |time| start + meter.clock.ticks(time));
        self.place = Place { start, end: start + meter.clock.ticks(self.span), cut_off, qp: 0, posted: 0 };
        Ok(())
    }

    /// `also` serves the other direction, as in [`super::stream::send`].
    #[inline(never)]
    pub(super) fn run<P: DataPath>(
        &mut self,
        path: &mut P,
        sender: &mut Sender<P>,
        send_buffers: &mut SendBuffers,
        meter: &mut Meter,
        mut also: impl FnMut(&mut P) -> Result<usize>,
    ) -> Result<Turn> {
        let mut hooks = OpenLoopHooks(&mut self.in_flight, send_buffers);
        let clock = meter.clock;
        let Place { start, mut end, mut cut_off, mut qp, mut posted } = self.place;
        let turn = 'run: loop {
            let now = clock.now();
            meter.expect_silence(posted == meter.messages());
            meter.observe(now)?;

            let wake_at = loop {
                match self.schedule.due().map(|offset| start + offset).filter(|_| now < cut_off) {
                    Some(_) if !sender.has_room(qp) => break Ticks::MAX,
                    Some(due) if due > now => break due,
                    Some(due) => {
                        let number = sender.window(qp).posted();
                        hooks.0.entries.of(qp, number).0 = due;
                        sender.allow(path, &mut hooks, qp, number + 1)?;
                        self.schedule.advance();
                        qp = if qp + 1 < sender.qps() { qp + 1 } else { 0 };
                        posted += 1;
                        meter.expect_silence(false);
                    }
                    None if now < end => break end,
                    None if posted == meter.messages() => break 'run Turn::Finished,
                    None => break Ticks::MAX,
                }
            };
            let completed = sender.poll_and_refill(path, &mut hooks, meter)?;
            meter.count(completed);
            if also(path)? == 0 && completed == 0 {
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
