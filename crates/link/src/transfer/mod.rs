//! A step of plain verbs, for `lat`, `bw` and `load`. Every rank that has a flow in it runs this same code.

pub mod gpu;
mod hop;
mod pass;
mod plan;
mod set_up;
mod step;
mod stuck;
mod task;
mod worker;

use std::time::{Duration, SystemTime};

use engine::stream::LOSS_TIMEOUT;
use model::error::{Error, Reason, Result};
use model::plan::Scenario;
use model::stats::{Latency, Measurement};
use serde::{Deserialize, Serialize};

pub use self::gpu::PortGpu;
use self::pass::{Pass, PassKind, Seat};
pub use self::plan::{LastingRoom, TransferPlan};
use self::step::Step;
pub use self::worker::Worker;
use crate::group::Patience;
use crate::team::Team;
use crate::{EndMeasurement, FlowMeasurement, Group, Order, Rank, ThreadMeasurement};

/// What one rank has measured of each of its flows since it last told.
#[derive(Serialize, Deserialize)]
pub struct Measured(pub Vec<(u32, EndMeasurement)>);

/// The leader sets the pace of a soak.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
enum Pace {
    EndInterval,
    /// The last interval ends with the traffic.
    Finish,
    EndEarly,
}

crate::messages!(Measured, Pace);

/// At the leader it gets each interval of a soak but the last, with when that ended, and says whether to go on.
pub type OnInterval<'a> = &'a mut dyn FnMut(Vec<FlowMeasurement>, SystemTime) -> bool;

pub struct StepEnd {
    /// At the leader, one for each flow. In a soak they are of the last interval.
    pub flows: Vec<FlowMeasurement>,
    /// Given where the session has ended. The flows then have what was measured until then.
    pub cause: Option<Error>,
}

pub fn run(rank: &Rank, group: &Group, order: &Order, on_interval: OnInterval) -> StepEnd {
    if group.is_mesh {
        rank.close_failed_ports();
    }

    let mut seats = Vec::new();
    let mut step = Step::new(rank, order, Team::new(group, order));
    let (_reservation, made) = match set_up::make_ends(&mut step, &mut seats) {
        Ok(reservation) => (reservation, Ok(())),
        Err(error) => (None, Err(error)),
    };
    let measured = made
        .and_then(|()| set_up::connect(&mut step, &mut seats))
        .and_then(|()| measure(&step, &mut seats, on_interval));
    let end = match measured {
        Ok(()) => {
            let own = own_measurements(&step, None);
            match step.team.gather(own, Patience::Short, &|| group.check()) {
                Ok(told) => StepEnd { flows: by_flow(&step, told, true), cause: None },
                Err(error) => StepEnd { flows: by_flow(&step, Vec::new(), true), cause: Some(group.fail(error)) },
            }
        }
        Err(error) => cut_short(&step, error),
    };
    // Only now, or a far end would blame the loss of these queue pairs.
    drop(seats);
    end
}

fn measure(step: &Step, seats: &mut [Seat], on_interval: OnInterval) -> Result<()> {
    if step.team.is_over() {
        return Ok(());
    }
    let (seats, background) = seats.split_at_mut(seats.partition_point(|seat| !step.ends[seat.end].flow.is_background));
    if step.order.has_background {
        pass::run(step, background, PassKind::Background, |pass| {
            pass.await_traffic()?;
            warm_up_and_measure(step, seats, on_interval)?;
            pass.end_early();
            Ok(())
        })?;
    } else {
        warm_up_and_measure(step, seats, on_interval)?;
    }
    if !step.team.group.is_leader() {
        // Before the client can go on, since its next case may want them.
        step.rank.release_cores(&[]);
    }
    verify(step, seats)?;
    step.barrier(Patience::Short)
}

fn warm_up_and_measure(step: &Step, seats: &mut [Seat], on_interval: OnInterval) -> Result<()> {
    if step.order.cases.iter().any(|case| case.scenario == Scenario::Kv) {
        measure_contiguous(step, seats)?;
    }
    if step.order.has_warmup {
        step.is_warming_up.set(true);
        step.read_counters();
        pass::run(step, seats, PassKind::Warmup, |_| Ok(()))?;
        for end in step.ends.iter().filter(|end| !end.flow.is_background) {
            end.take_threads();
        }
        step.is_warming_up.set(false);
    }
    let mut to_clear = seats.iter().filter(|seat| step.ends[seat.end].plan.must_forget_warmup()).peekable();
    if to_clear.peek().is_some() {
        std::thread::sleep(LOSS_TIMEOUT);
        to_clear.try_for_each(|seat| seat.worker.clear_target())?;
    }
    step.read_counters();
    pass::run(step, seats, PassKind::Measured, |pass| {
        if let Some(interval) = step.order.interval {
            soak(step, pass, interval, on_interval)?;
        }
        hop::end_rounds(step, pass)
    })
}

fn measure_contiguous(step: &Step, seats: &mut [Seat]) -> Result<()> {
    step.is_warming_up.set(true);
    step.read_counters();
    let ending = pass::run(step, seats, PassKind::FirstContiguous, |_| Ok(())).and_then(|()| {
        step.ends.iter().for_each(|end| drop(end.take_threads()));
        pass::run(step, seats, PassKind::Contiguous, |_| Ok(()))
    });
    for end in &step.ends {
        let Some(plan) = end.plan.contiguous() else { continue };
        // Its messages are no descriptors, so they must not pass for those of a run that was cut short.
        let sent = end.take_threads().into_iter().filter_map(|thread| thread.sent).filter(|sent| sent.elapsed_ns > 0);
        let gbits = |sent: Measurement| {
            let mean = sent.counts.messages as f64 * plan.layout().size as f64 * 8.0 / sent.elapsed_ns as f64;
            let typical = || sent.latency?.typical_gbits(plan.params.request_bytes()?, plan.params.kv.requests?);
            typical().map_or(mean, |typical| typical.max(mean))
        };
        end.kept.borrow_mut().contiguous_gbits =
            sent.map(gbits).reduce(|sum, more| sum + more).filter(|_| !end.has_failed() && ending.is_ok());
    }
    ending?;
    step.is_warming_up.set(false);
    seats.iter_mut().try_for_each(|seat| seat.worker.turn_to_pages(&step.ends[seat.end].plan))
}

fn soak(step: &Step, pass: &mut Pass, interval: Duration, on_interval: OnInterval) -> Result<()> {
    let is_leader = step.team.group.is_leader();
    let mut goes_on = true;
    loop {
        let mut pace = Pace::EndEarly;
        if is_leader && goes_on && !step.team.is_over() {
            pace = await_end_of_interval(step, pass, interval)?;
        }
        // A rank may take long to tell, and the figures of the others are still those up to now.
        let ended_at = SystemTime::now();
        match step.team.scatter(|_| pace, Patience::ForTheRun, &|| step.check())? {
            Pace::EndInterval => {}
            Pace::Finish => return Ok(()),
            Pace::EndEarly => {
                pass.end_early();
                return Ok(());
            }
        }
        step.rank.start_time_limit(step.team.group, step.order);
        let own = end_interval(step, pass)?;
        let told = step.team.gather(own, Patience::Short, &|| step.check())?;
        if is_leader {
            goes_on = on_interval(by_flow(step, told, false), ended_at);
        }
    }
}

/// An interval that has nearly passed joins the next, and so does a sliver at the end.
fn await_end_of_interval(step: &Step, pass: &mut Pass, interval: Duration) -> Result<Pace> {
    let least = interval / 4;
    let number = (pass.began.elapsed() + least).as_nanos() / interval.as_nanos() + 1;
    let end = Duration::from_nanos((number * interval.as_nanos()).try_into().unwrap_or(u64::MAX));
    if end.saturating_add(least) > step.order.cases[0].params.length().time() {
        return Ok(Pace::Finish);
    }
    pass.wait_until(pass.began + end)?;
    Ok(Pace::EndInterval)
}

fn end_interval(step: &Step, pass: &mut Pass) -> Result<Measured> {
    pass.take_snapshots()?;
    step.barrier(Patience::Short)?;
    let mut threads: Vec<_> = step.ends.iter().map(|end| end.take_threads()).collect();
    // What has not arrived by now of what was sent before the barrier is lost, and not just late.
    if step.ends.iter().any(|end| !end.plan.is_reliable() && end.plan.sees_arrivals()) {
        let ending = pass.take_snapshots();
        for (end, threads) in step.ends.iter().zip(&mut threads) {
            for (later, thread) in end.kept.borrow_mut().threads.iter_mut().zip(threads) {
                thread.merge(&ThreadMeasurement { arrived: later.arrived.take(), ..ThreadMeasurement::default() });
            }
        }
        ending?;
    }
    Ok(own_measurements(step, Some(threads)))
}

fn verify(step: &Step, seats: &[Seat]) -> Result<()> {
    let to_check = || {
        seats
            .iter()
            .map(|seat| (seat, &step.ends[seat.end]))
            .filter(|(_, end)| end.plan.params.run.verify && !end.has_failed())
    };
    if to_check().any(|(_, end)| !end.plan.is_reliable() && !end.plan.has_threads()) {
        // Nothing tells of an unreliable write's arrival.
        std::thread::sleep(LOSS_TIMEOUT);
    }
    for (Seat { worker, thread, .. }, end) in to_check() {
        match end.port.await_writes(end.cancellation, || worker.holds_peers_writes(&end.plan)) {
            Ok(()) => end.kept.borrow_mut().verifications[*thread] = worker.verify(&end.plan),
            Err(error) => _ = end.faults[0].set(error),
        }
    }
    Ok(())
}

/// `threads` has those of each end, where they have been taken already.
fn own_measurements(step: &Step, threads: Option<Vec<Vec<ThreadMeasurement>>>) -> Measured {
    let threads = threads.unwrap_or_else(|| step.ends.iter().map(|end| end.take_threads()).collect());
    let changes = step.read_counters();
    let mut all = Vec::new();
    for (end, threads) in step.ends.iter().zip(threads) {
        let mut measured = end.measurement(threads, changes.get(&end.port_index).cloned().unwrap_or_default());
        measured.is_of_warmup = step.is_warming_up.get();
        if step.order.is_brief {
            measured.counters.retain(|_, change| *change > 0);
            for measurement in measured.measurements() {
                measurement.latency = measurement.latency.take().map(Latency::without_histogram);
            }
        }
        all.push((end.flow.id, measured));
    }
    Measured(all)
}

/// Sorts what the ranks told by flow. At the end of a step, a rank that was stopped may still tell.
fn by_flow(step: &Step, mut told: Vec<(u32, Measured)>, is_last: bool) -> Vec<FlowMeasurement> {
    let group = step.team.group;
    if !group.is_leader() {
        return Vec::new();
    }
    let mut deadline = None;
    for rank in step.team.members() {
        if is_last
            && told.iter().all(|(other, _)| *other != rank)
            && let Some(control) = group.control(rank)
        {
            let deadline = *deadline.get_or_insert_with(|| control.last_deadline());
            told.extend(control.receive_last(deadline).map(|measured| (rank, measured)));
        }
    }
    let blank = |flow: &crate::Flow| FlowMeasurement {
        ends: vec![None; flow.ends.len()],
        fault: step.team.fault_or_loss(flow),
    };
    let mut flows: Vec<_> = step.order.flows.iter().map(blank).collect();
    for (rank, Measured(ends)) in told {
        for (id, measured) in ends {
            let flow = step.order.flows.get(id as usize);
            if let Some(place) = flow.and_then(|flow| flow.ends.iter().position(|end| end.rank == rank)) {
                flows[id as usize].ends[place] = Some(measured);
            }
        }
    }
    flows
}

/// Ends the session, and keeps what was measured.
fn cut_short(step: &Step, mut error: Error) -> StepEnd {
    let group = step.team.group;
    let own = own_measurements(step, None);
    if group.is_leader() && error.reason() == Some(Reason::OfAHop) {
        // A hop may fail just before the connection of the rank that died at its end is seen to close.
        std::thread::sleep(step.poll_interval());
        error = step.team.loss_of_any().filter(|loss| loss.reason() == Some(Reason::RankLost)).unwrap_or(error);
    }
    let cause = Some(group.fail(error));
    if !group.is_leader() {
        group.controls().for_each(|leader| leader.send_last(&own));
        return StepEnd { flows: Vec::new(), cause };
    }
    StepEnd { flows: by_flow(step, vec![(0, own)], true), cause }
}
