//! The exchanges before and after each size, which differ among perftest's programs, and how long to wait for them.

use std::time::{Duration, Instant};

use device::host::clock::{Clock, Ticks};
use link::workload::harness::Harness;
use model::error::{Result, failed};
use model::hardware::{CounterKind, Opcode};
use model::report::Outcome;
use model::units::format_duration;

use super::connect::Connected;
use super::messages::{BandwidthRow, Keys, Version};
use super::session::{PerftestCase, PerftestSession};
use super::shared_run::{PerftestRun, Sizes};
use super::wire::{Waiting, Wire};

const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// perftest measures its clock before it speaks again, while its last messages still come.
const LATE_ARRIVALS: Duration = Duration::from_secs(3);
/// The least that it takes for that.
const CLOCK_MEASURING: Duration = Duration::from_millis(219);
const GOODBYE_TIMEOUT: Duration = Duration::from_secs(1);
/// For the acknowledgement of perftest's last message.
const LINGER: Duration = Duration::from_millis(50);

/// How long perftest may be busy with no packet to show for it. It sends no heartbeats.
fn allowed_silence(run: &PerftestRun, has_counters: bool) -> Duration {
    let messages = run.iters as f64 * f64::from(run.qps);
    // Its search for the peak looks at every pair of messages.
    let search = if run.is_lat || run.iters > Outcome::MOST_ITERS_FOR_PEAK {
        messages * 1e-7
    } else {
        messages * messages * 5e-9
    };
    let unseen_traffic = match run.sizes {
        _ if has_counters => 0.0,
        Sizes::Endless => f64::MAX,
        Sizes::One | Sizes::All => {
            run.duration.unwrap_or_default().as_secs_f64() + messages * (0.01 + run.size_bytes as f64 / 1e6)
        }
    };
    Duration::from_secs_f64((search + unseen_traffic).min(1e9))
}

/// With `-b` and without, perftest's one-sided programs send the same messages: keys, and then a row. Only the times
/// differ. Its traffic, and the measuring of its clock, come before the keys without `-b`, and after them with it.
/// The two times are how long this end waited for each message.
fn check_directions(is_bidirectional: bool, row: BandwidthRow, for_keys: Duration, for_row: Duration) -> Result<()> {
    let traffic = Duration::from_nanos(row.check()?.0);
    match is_bidirectional {
        false if for_keys < traffic + CLOCK_MEASURING / 2 && for_row > for_keys => {
            Err(failed!("perftest runs with -b and this end does not, so its figure is of one direction alone"))
        }
        true if for_keys >= traffic + CLOCK_MEASURING && for_row < CLOCK_MEASURING / 2 => {
            Err(failed!("this end runs with -b and perftest does not, so the two directions took turns"))
        }
        _ => Ok(()),
    }
}

/// Since just before this end's message at `sent_at`.
fn time_since(sent_at: Ticks) -> Duration {
    Duration::from_nanos(Clock::get().nanos_since(sent_at))
}

impl PerftestCase<'_> {
    /// Runs an exchange that comes when perftest has finished its own part. Meanwhile it takes what still arrives.
    fn after_peers_part<T>(
        &mut self,
        harness: &Harness,
        exchange: impl FnOnce(&mut Wire, Waiting) -> Result<T>,
    ) -> Result<T> {
        let Connected { worker, ends_at, expected_arrivals, .. } = &mut *self.connected;
        let timeout = harness.control().timeout();
        let mut heard_at = Instant::now();
        let mut read_at = heard_at;
        let mut last_counts = None;
        let mut take_arrivals = || {
            let Some((before, _)) = worker.loops.received() else { return Ok(false) };
            let mut received = before;
            // An error here is the end of a connection that perftest has finished with, or shows in its silence.
            while received - before < 4096
                && let Ok(found @ 1..) = worker.loops.drop_arrivals()
            {
                received += found as u64;
            }
            let is_late = ends_at.is_some_and(|at| at.elapsed() > LATE_ARRIVALS) && received > before;
            match is_late || expected_arrivals.is_some_and(|expected| received > expected) {
                true => Err(failed!("perftest sends more than this end was started for")),
                false => Ok(true),
            }
        };
        let mut waiting = || {
            harness.control().cancellation().check()?;
            let is_receiving = take_arrivals()?;
            if read_at.elapsed() >= timeout / 8 {
                read_at = Instant::now();
                let counters = harness.end.port.counters();
                let counts =
                    [CounterKind::PacketsReceived, CounterKind::ReceiverNotReady].map(|kind| kind.total(&counters));
                // A send that finds no receive is repeated for ever, which is no progress.
                if last_counts.replace(counts).is_some_and(|last| last[0] != counts[0] && last[1] == counts[1]) {
                    heard_at = read_at;
                }
                if heard_at.elapsed() > timeout + allowed_silence(&self.session.run, counts[0].is_some()) {
                    return Err(failed!("perftest has neither sent nor answered for {}", format_duration(timeout)));
                }
            }
            Ok(if is_receiving { Duration::ZERO } else { POLL_INTERVAL })
        };
        exchange(&mut self.session.wire(), &mut waiting)
    }

    fn repeat_keys(&mut self, harness: &Harness) -> Result<()> {
        let ours = self.connected.own_keys[0];
        let theirs = self.after_peers_part(harness, |wire, waiting| wire.exchange_keys(ours, Some(waiting)))?;
        self.connected.check_repeated(0, theirs)
    }

    /// perftest may start as soon as this returns, and a moment before.
    pub fn begin_size(&mut self) -> Result<()> {
        let run = &self.session.run;
        let has_begun = std::mem::replace(&mut self.connected.has_begun, true);
        if (run.op.consumes_receive() || run.bidirectional) && !(run.sizes == Sizes::Endless && has_begun) {
            let ours = self.connected.own_keys[0];
            let sent_at = self.session.wire().sent_at;
            // It may still be working out the last size's figures.
            let time = self.session.wire().timeout + allowed_silence(run, true);
            let deadline = Instant::now() + time;
            let mut waiting = || match Instant::now() < deadline {
                true => Ok(POLL_INTERVAL),
                false => Err(failed!("perftest has not answered for {}", format_duration(time))),
            };
            self.connected.check_repeated(0, self.session.wire().exchange_keys(ours, Some(&mut waiting))?)?;
            self.connected.wait_for_start = time_since(sent_at);
        }
        Ok(())
    }

    /// Returns perftest's row, where it has measured one and tells it.
    pub fn end_size(&mut self, harness: &Harness, ours: BandwidthRow) -> Result<Option<BandwidthRow>> {
        let run = &self.session.run;
        let is_passive = run.is_passive(harness.end.role);
        if run.sizes == Sizes::Endless && !is_passive {
            return self.session.wire().check_open().map(|()| None);
        }
        self.connected.runs_left -= 1;
        self.connected.is_finished = self.connected.runs_left == 0;
        let is_last = self.connected.is_finished;
        let exchange_rows = |case: &mut Self| {
            let start = Instant::now();
            let row = case.after_peers_part(harness, |wire, waiting| wire.exchange_rows(ours, waiting))?;
            Result::Ok((row, start.elapsed()))
        };
        let is_sweep = !run.is_lat && run.sizes == Sizes::All;
        let mut theirs = None;
        if is_sweep && (run.op == Opcode::WriteImm || run.bidirectional && !run.op.is_send()) {
            self.repeat_keys(harness)?;
        }
        if run.bidirectional && !(run.is_two_sided() && run.is_timed()) {
            let (row, for_row) = exchange_rows(self)?;
            if !is_sweep && !run.is_two_sided() {
                check_directions(true, row, self.connected.wait_for_start, for_row)?;
            }
            theirs = Some(row);
        }
        if is_sweep && run.op.is_send() {
            self.repeat_keys(harness)?;
        }
        if is_last && !run.is_lat && !run.bidirectional && !run.is_two_sided() {
            let sent_at = self.session.wire().sent_at;
            self.repeat_keys(harness)?;
            let for_keys = time_since(sent_at);
            let (row, for_row) = exchange_rows(self)?;
            if !is_passive && row.check().is_ok() {
                return Err(failed!("perftest runs with -b and this end does not, so the two directions took turns"));
            } else if is_passive && run.sizes != Sizes::Endless {
                check_directions(false, row, for_keys, for_row)?;
                theirs = Some(row);
            }
        }
        if is_last && !(run.is_lat && run.op.is_write()) {
            self.repeat_keys(harness)?;
        }
        Ok(theirs)
    }
}

/// A server that only lends its memory succeeds if an endless run is ended by the usual last exchanges.
pub fn end_endless_run(session: &PerftestSession, own_keys: Keys) -> Result<()> {
    let wire = &mut *session.wire();
    if session.run.sizes != Sizes::Endless || session.run.is_two_sided() || wire.version < Version::FIRST_TO_SAY_GOODBYE
    {
        return Ok(());
    }
    wire.outlasts_signal = true;
    let deadline = Instant::now() + GOODBYE_TIMEOUT;
    let mut waiting = || if Instant::now() < deadline { Ok(POLL_INTERVAL) } else { Err(failed!("no answer")) };
    wire.exchange_keys(own_keys, Some(&mut waiting))?;
    wire.exchange_rows(BandwidthRow::default(), &mut waiting)?;
    wire.exchange_keys(own_keys, Some(&mut waiting)).map(drop)
}

/// After the last size. `ib_write_lat` says nothing at its end, so only its leaving shows that it has finished too.
pub fn close(connected: Connected, session: &PerftestSession) -> Result<()> {
    let wire = &mut *session.wire();
    let is_silent = session.run.is_lat && session.run.op.is_write();
    let left = connected.ends_at.filter(|_| is_silent).map(|at| at.saturating_duration_since(Instant::now()));
    wire.is_closed_within(left.map_or(LINGER, |left| left + 10 * LINGER));
    // With rdma_cm, its client waits for this.
    drop(connected);
    let time = wire.timeout + allowed_silence(&session.run, true);
    if is_silent && !wire.is_closed_within(time) {
        device::host::signals::check()?;
        return Err(failed!("perftest has not finished {} after this end did", format_duration(time)));
    }
    Ok(())
}
