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
use super::{Meter, SendBuffers, SendHooks, Sender};

/// What was measured of one part of a mix, or of one verb of a long mix.
#[derive(Clone, Default, serde::Serialize, serde::Deserialize)]
pub struct PartResult {
    pub messages: u64,
    /// From due to completion.
    pub latency: Recorder,
}

/// One sender's share of an open loop.
pub struct OpenLoop {
    schedule: Schedule,
    span: Duration,
    /// A timed run posts late messages for a further tenth of its length, and leaves the rest unsent.
    cut_off: Option<Duration>,
    in_flight: InFlight,
    pub scheduled: u64,
}

/// The messages in flight.
struct InFlight {
    clock: Clock,
    draw: MixDraw,
    /// When each was due, and which part it is.
    entries: PerMessage<(Ticks, usize)>,
    /// For each part, its place in `part_results`, and how many have completed.
    parts: Box<[(usize, u64)]>,
    part_results: Vec<PartResult>,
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
        let part_results = &mut self.0.part_results[*histogram];
        part_results.messages += 1;
        part_results.latency.record(self.0.clock.nanos_between(due, end));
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

impl OpenLoop {
    /// `None` for a case without a rate. `index` numbers this sender among all, from 0.
    pub fn new(params: &Params, length: Length, index: u32) -> Option<Self> {
        let (scheduled, span) = params.schedule(length)?;
        let clock = Clock::get();
        let parts = params.parts();
        let mut random = fastrand::Rng::with_seed(params.load.seed.unwrap_or(0) ^ u64::from(index) << 40);
        let spacing = params.load.arrivals.unwrap_or(Spacing::Uniform);
        let phase = f64::from(index) / f64::from(params.senders());
        let schedule = Schedule::new(spacing, scheduled, clock.ticks(span), phase, random.u64(..))
            .in_bursts(params.load.burst.unwrap_or(1).into());
        let histograms = params.histogram_of_parts();
        let in_flight = InFlight {
            clock,
            draw: MixDraw::new(parts, random),
            entries: PerMessage::new(params, (Ticks::MAX, 0)),
            part_results: vec![PartResult::default(); histograms.iter().max().map_or(0, |last| last + 1)],
            parts: histograms.into_iter().map(|histogram| (histogram, 0)).collect(),
        };
        Some(Self {
            schedule,
            span,
            cut_off: matches!(length, Length::Time(_)).then(|| span + span / 10),
            in_flight,
            scheduled,
        })
    }

    /// One result for each histogram of the mix, and the messages of each part.
    pub fn into_results(self) -> (Vec<PartResult>, Vec<u64>) {
        (self.in_flight.part_results, self.in_flight.parts.iter().map(|(_, messages)| *messages).collect())
    }

    /// `also` serves the other direction, as in [`super::stream::send`].
    #[inline(never)]
    pub fn run<P: DataPath>(
        &mut self,
        path: &mut P,
        sender: &mut Sender<P>,
        send_buffers: &mut SendBuffers,
        meter: &mut Meter,
        mut also: impl FnMut(&mut P) -> Result<usize>,
    ) -> Result<()> {
        let mut hooks = OpenLoopHooks(&mut self.in_flight, send_buffers);
        let clock = meter.clock;
        let mut qp = 0;
        let mut posted = 0;
        (0..sender.qps()).try_for_each(|qp| sender.allow(path, &mut hooks, qp, sender.window(qp).posted()))?;
        sender.extend(u64::MAX);
        let start = meter.start(Some(Length::Time(self.span)));
        let mut end = start + clock.ticks(self.span);
        let mut cut_off = self.cut_off.map_or(Ticks::MAX, |time| start + clock.ticks(time));
        'run: loop {
            let now = clock.now();
            meter.expect_silence(posted == meter.messages());
            meter.observe(now)?;
            if meter.take_expiry() && now < end {
                // It has been told to end early.
                (end, cut_off) = (now, now);
            }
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
                    None if posted == meter.messages() => break 'run,
                    None => break Ticks::MAX,
                }
            };
            let completed = sender.poll_and_refill(path, &mut hooks, meter)?;
            meter.count(completed);
            if also(path)? == 0 && completed == 0 {
                meter.idle_until(path, wake_at)?;
            }
        }
        meter.stop();
        sender.stop();
        Ok(())
    }
}
