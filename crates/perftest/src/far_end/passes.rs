//! One size's traffic: the warm-up, the measured pass, and what perftest still needs after it.

use std::time::{Duration, Instant};

use device::host::clock::{Clock, Ticks};
use device::host::cpu::{Usage, UsageMeter};
use engine::{CardClock, Meter, MeterConfig, SenderPlace, Snapshot, SnapshotReader, Tally, Traffic};
use link::workload::harness::{Harness, Pass};
use model::error::{Result, failed};
use model::plan::Role;
use model::stats::{Counts, Definition, Measurement};
use model::units::Length;

use super::session::PerftestCase;
use super::shared_run::Sizes;

/// This end stops a moment before perftest's `-D` is up, after which perftest answers nothing.
const EARLY_END: Duration = Duration::from_millis(2);
/// How long a receiver waits for more datagrams, where it must speak first.
const LONGEST_SILENCE: Duration = Duration::from_secs(2);

/// What this end saw of one size.
#[derive(Default)]
pub struct Measured {
    pub sent: Option<Measurement>,
    pub samples_ns: Vec<u64>,
    /// Beside those that it sent, in the measured pass.
    pub received: u64,
    /// At an end that only receives.
    pub arrivals: Option<Measurement>,
    /// Of the messages that perftest counted out.
    pub lost: Option<u64>,
    pub usage: Option<Usage>,
}

/// Made beforehand, so that perftest's samples do not include it.
struct Meters<'a> {
    first: Meter<'a>,
    warmup: Meter<'a>,
    measured: Meter<'a>,
    closing: Meter<'a>,
}

impl PerftestCase<'_> {
    pub fn run_passes(&mut self, harness: &Harness) -> Result<Measured> {
        let plan = &self.plan;
        let config = harness.meter_config(Some(Pass { length: plan.params.length(), is_measured: true }));
        let unmeasured = || Meter::new(harness.meter_config(None));
        let stall_criteria = config.stall_criteria.filter(|_| plan.initiates);
        let mut meters = Meters {
            first: unmeasured(),
            warmup: unmeasured(),
            measured: Meter::new(MeterConfig { stall_criteria, ..config }),
            closing: unmeasured(),
        };
        meters.measured.keep_samples(plan.kept_samples() as usize);
        if let Some(clock) = self.connected.worker.device_clock.clone() {
            meters.measured.use_card_clock(CardClock::calibrate(clock)?)?;
        }
        let run = &self.session.run;
        let received = self.connected.worker.loops.received().map(|(received, _)| received);
        let counted = received.filter(|_| !run.is_timed()).map(|before| before + run.iters * u64::from(run.qps));
        self.connected.expected_arrivals = counted;
        let is_first = !self.connected.has_begun;
        self.begin_size()?;
        let measured = match (self.plan.initiates, self.plan.receives()) {
            (true, _) => self.send(harness.end.role, meters)?,
            (false, true) => self.receive(harness.end.role, meters, is_first)?,
            (false, false) => Measured::default(),
        };
        self.check_size().map(|()| measured)
    }

    /// Smaller messages than this end expects would make its bandwidth wrong.
    fn check_size(&self) -> Result<()> {
        let expected = self.plan.params.traffic.size_bytes;
        match self.connected.worker.loops.received() {
            Some((1.., len)) if len as u64 != expected => {
                Err(failed!("perftest sends messages of {len} bytes, and not {expected}"))
            }
            _ => Ok(()),
        }
    }

    /// perftest's `-D` starts now. Returns when this end must stop, where perftest takes part for just that long.
    fn start_peers_time(&mut self) -> Option<Ticks> {
        let run = &self.session.run;
        let time = run.duration.filter(|_| run.sizes != Sizes::Endless && (run.is_two_sided() || run.bidirectional))?;
        self.connected.ends_at = Some(Instant::now() + time);
        Some(Clock::get().now() + Clock::get().ticks(time - EARLY_END))
    }

    /// Says whether there is time left.
    fn pass(&mut self, meter: &mut Meter, length: Length, cut_off: Option<Ticks>) -> Result<bool> {
        if length == Length::Count(0) {
            return Ok(true);
        }
        let params = self.plan.params;
        let loops = &mut self.connected.worker.loops;
        if let Some(at) = cut_off {
            meter.cut_off_at(at);
        }
        // Nothing asks this meter for a pause, so one call is the whole run.
        let ending = loops
            .begin_sending(meter, length, Traffic::of(params, length, SenderPlace::default()))
            .and_then(|()| loops.send(meter).map(drop));
        if meter.is_cut_off() { Ok(false) } else { ending.map(|()| true) }
    }

    fn send(&mut self, role: Role, mut meters: Meters) -> Result<Measured> {
        let run = &self.session.run;
        let params = self.plan.params;
        let mut warmup = params.warmup();
        // The client sends the first message, and the server the first write.
        let answers = self.plan.ping_pong && run.leads(role) == run.op.is_write();
        if answers {
            self.connected.worker.loops.await_arrival(&mut meters.first, 0)?;
        } else if self.plan.ping_pong {
            self.pass(&mut meters.first, Length::Count(1), None)?;
        }
        if let (Length::Count(count), true) = (&mut warmup, self.plan.ping_pong) {
            *count = count.saturating_sub(1);
        }
        let cut_off = self.start_peers_time();
        if !self.pass(&mut meters.warmup, warmup, cut_off)? {
            return Err(failed!("perftest's -D was up before the warm-up had drained; raise -D, or lower -t"));
        }
        let before = self.connected.worker.loops.totals();
        let usage = UsageMeter::start();
        let has_time = self.pass(&mut meters.measured, params.length(), cut_off)?;
        let usage = Some(usage.read());
        let mut snapshot = Snapshot { tally: meters.measured.into_tally(), ..Snapshot::default() };
        let loops = &mut self.connected.worker.loops;
        loops.snapshot(&mut snapshot);
        snapshot.totals.unsent = loops.unsent(snapshot.tally.end);
        let mut measured = Measured {
            sent: Some(SnapshotReader::new(before).sent(&snapshot, self.plan.case, snapshot.tally.start)),
            samples_ns: std::mem::take(&mut snapshot.tally.samples),
            received: snapshot.totals.messages - before.messages,
            usage,
            ..Measured::default()
        };
        match cut_off {
            // perftest's own window may not have closed yet.
            Some(_) if has_time => {
                _ = self.pass(&mut meters.closing, Length::Time(Duration::from_secs(run.seconds())), cut_off)?
            }
            Some(_) => {}
            None if answers => self.connected.worker.loops.send_unanswered(&mut meters.closing)?,
            None if self.plan.receives() && !self.plan.ping_pong => {
                measured.lost = self.take_the_rest(role, &mut meters.closing)?.1
            }
            None => {}
        }
        Ok(measured)
    }

    /// Of a count. Returns when the last one came, and on UC and UD how many never did.
    fn take_the_rest(&mut self, role: Role, meter: &mut Meter) -> Result<(Ticks, Option<u64>)> {
        let connected = &mut *self.connected;
        let loops = &mut connected.worker.loops;
        let (Some((before, _)), Some(expected)) = (loops.received(), connected.expected_arrivals) else {
            return Ok((0, None));
        };
        let is_reliable = self.plan.is_reliable();
        let mut silence = (before, Instant::now());
        let left = Length::Count(expected.saturating_sub(before));
        let mut has_ended = |received: u64| {
            silence = if silence.0 == received { silence } else { (received, Instant::now()) };
            let must_speak = role == Role::Client && !is_reliable && silence.1.elapsed() > LONGEST_SILENCE;
            must_speak || self.session.wire().has_news()
        };
        let last = loops.count_arrivals(meter, left, &mut has_ended)?;
        self.session.wire().check_open()?;
        let lost = expected.checked_sub(loops.totals().messages);
        // What was lost must not be taken for too many in the next size.
        connected.expected_arrivals = Some(expected).filter(|_| lost == Some(0));
        match lost {
            None => Err(failed!("perftest sends more than this end was started for")),
            Some(lost @ 1..) if is_reliable => {
                Err(failed!("perftest sent {lost} messages fewer than this end was started for"))
            }
            _ => Ok((last, lost.filter(|_| !is_reliable))),
        }
    }

    fn receive(&mut self, role: Role, mut meters: Meters, is_first: bool) -> Result<Measured> {
        let params = self.plan.params;
        let since = self.session.wire().sent_at;
        let is_timed = self.session.run.is_timed();
        let (found, empty_at) = match is_first || !is_timed {
            true => self.connected.worker.loops.await_arrival(&mut meters.first, since)?,
            false => (0, since),
        };
        self.check_size()?;
        let usage = UsageMeter::start();
        if !is_timed {
            let (last, lost) = self.take_the_rest(role, &mut meters.measured)?;
            let Tally { messages, mut intervals, .. } = meters.measured.into_tally();
            intervals.add(0, found as u64);
            let messages = messages + found as u64;
            // Each queue pair's first message was on its way before the last empty poll.
            let timed = messages.saturating_sub(params.traffic.qps.into());
            let elapsed_ns = match timed {
                0 => Clock::get().nanos_between(since, last),
                _ => (Clock::get().nanos_between(empty_at, last) as f64 * messages as f64 / timed as f64) as u64,
            };
            let counts =
                Counts { messages, bytes: messages.saturating_mul(params.traffic.size_bytes), ..Counts::default() };
            let arrivals = Some(Measurement { counts, elapsed_ns, intervals, ..Measurement::default() });
            return Ok(Measured { arrivals, lost, usage: Some(usage.read()), ..Measured::default() });
        }
        let cut_off = self.start_peers_time();
        let ends_at = self.connected.ends_at;
        let loops = &mut self.connected.worker.loops;
        let mut count = |meter: &mut Meter, length: Length| {
            cut_off.inspect(|at| meter.cut_off_at(*at));
            let mut has_ended = false;
            let mut ask = |_| {
                has_ended = self.session.wire().has_news();
                has_ended
            };
            match loops.count_arrivals(meter, length, &mut ask) {
                Err(_) if meter.is_cut_off() => Ok(()),
                Ok(_) if has_ended => {
                    self.session.wire().check_open().and(Err(failed!("perftest stopped sending before -D was up")))
                }
                ending => ending.map(drop),
            }
        };
        if let warmup @ Length::Time(_) = params.warmup() {
            count(&mut meters.warmup, warmup)?;
        }
        count(&mut meters.measured, params.length())?;
        let (measurement, usage) = (meters.measured.into_tally(), usage.read());
        if let Some(left) = ends_at.and_then(|at| at.checked_duration_since(Instant::now() + 2 * EARLY_END)) {
            count(&mut meters.closing, Length::Time(left))?;
        }
        Ok(Measured {
            arrivals: Some(measurement.measurement(
                measurement.start,
                Definition::PostToCompletion,
                params.traffic.size_bytes,
            )),
            usage: Some(usage),
            ..Measured::default()
        })
    }
}
