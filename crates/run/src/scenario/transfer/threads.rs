//! One pass of an end's threads. They start together, and learn from the control connection when the
//! peer has finished.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc;
use std::thread;

use device::DataPath;
use device::host::cpu::{UsageMeter, pin};
use engine::{ArrivalTimes, CardClock, Meter, MeterConfig, MixedStream, OpenLoop, PeerTotal};
use model::error::{Error, Kind, Result, failed};
use model::units::Length;

use super::plan::TransferPlan;
use super::worker::{Worker, WorkerResult};
use crate::control::messages::{OfferedLoad, Posted, PostedCounts, Ready};
use crate::scenario::end::Placement;
use crate::scenario::harness::{Harness, Pass};

/// How a worker's thread and its end's main thread keep in step.
struct ThreadSync<'a> {
    /// Dropped when the thread is about to start.
    ready: mpsc::Sender<()>,
    go: &'a AtomicBool,
    /// Gets what the thread posted, once its own messages have completed.
    done: &'a mpsc::Sender<Posted>,
    peer_total: &'a PeerTotal,
}

/// Returns once both ends have drained. A thread of a rail that fails gives what it had measured by then.
pub fn run<P: DataPath>(
    harness: &Harness<P>,
    plan: &TransferPlan,
    workers: &mut [Worker<P>],
    pass: Pass,
) -> Result<Vec<WorkerResult>> {
    let control = harness.control();
    let cancellation = control.cancellation();
    let go = AtomicBool::new(false);
    let (ready, all_ready) = mpsc::channel();
    let peer_totals: Vec<_> = harness.placements.iter().map(|_| PeerTotal::default()).collect();
    let state_of = |thread: usize| &harness.end.port_states[harness.placements[thread].port];
    // An open loop numbers the senders of both ends, the client's first.
    let first_sender = if plan.params.run.bidirectional && !harness.end.is_client() { peer_totals.len() } else { 0 };
    let cancel = |error: Error| {
        cancellation.cancel(error.clone());
        cancellation.cause().filter(|_| error.kind() != Kind::Interrupted).unwrap_or(error)
    };
    let (results, peer_posted) = thread::scope(|scope| {
        let mut threads = Vec::new();
        let mut posted = Vec::new();
        for worker in
            workers.iter_mut().filter(|worker| plan.has_threads() && harness.fault(worker.placement.port).is_none())
        {
            let Placement { thread: index, port, .. } = worker.placement;
            let (done, counts) = mpsc::channel();
            posted.push((index, counts));
            let (ready, go, peer_total) = (ready.clone(), &go, &peer_totals[index]);
            let config = harness.meter_config(port, Some(pass));
            // `done` outlives the handling of an error, so that the main thread knows the cause when it wakes.
            let work = move || {
                let sync = ThreadSync { ready, go, done: &done, peer_total };
                let (result, ending) = work(worker, plan, config, pass.length, (first_sender + index) as u32, sync);
                let confine = |error| harness.confine(port, error).map(|()| worker.stop_qps(plan));
                ending.or_else(confine).map(|()| result).map_err(cancel)
            };
            let thread = thread::Builder::new().name("measure".into()).spawn_scoped(scope, work);
            threads.push(thread.map_err(|error| cancel(failed!("cannot start a thread ({error}); lower --threads")))?);
        }
        drop(ready);
        // These waits end with the threads, which have their own watchdogs.
        let _ = all_ready.recv();
        let coordinate = || {
            harness.end.exchange_with_each(Ok(Ready))?;
            go.store(true, Ordering::Release);
            let mut ours = vec![Posted::default(); if plan.has_threads() { peer_totals.len() } else { 0 }];
            posted.iter().for_each(|(index, counts)| ours[*index] = counts.recv().unwrap_or_default());
            ours.iter_mut().enumerate().for_each(|(index, posted)| posted.fault = state_of(index).fault.get().cloned());
            cancellation.check()?;
            let (ours, peers) = (PostedCounts(ours), &harness.end.peers);
            peers.iter().try_for_each(|peer| peer.control.send(&ours))?;
            let PostedCounts(theirs) = control.await_end()?;
            // A multicast's other receivers post nothing.
            peers[1..].iter().try_for_each(|peer| peer.control.await_end::<PostedCounts>().map(drop))?;
            for (index, total) in peer_totals.iter().enumerate() {
                match theirs.get(index).and_then(|posted| posted.fault.clone()) {
                    Some(fault) => _ = state_of(index).fault.set(fault.received_from_peer()),
                    None => total.set(theirs.get(index).map_or(0, |posted| posted.to_receive)),
                }
            }
            Ok(theirs)
        };
        let peer_posted = coordinate().map_err(cancel);
        let join = |thread: thread::ScopedJoinHandle<_>| {
            thread.join().unwrap_or_else(|_| Err(failed!("a measuring thread failed")))
        };
        let results: Vec<_> = threads.into_iter().map(join).collect();
        let peer_posted = peer_posted?;
        Ok((results.into_iter().collect::<Result<Vec<_>>>()?, peer_posted))
    })?;
    for worker in workers {
        worker.peer_posted =
            peer_posted.get(worker.placement.thread).map_or(Vec::new(), |posted| posted.totals.clone());
    }
    harness.agree_on_faults()?;
    Ok(results)
}

fn work<P: DataPath>(
    worker: &mut Worker<P>,
    plan: &TransferPlan,
    config: MeterConfig,
    length: Length,
    sender_index: u32,
    sync: ThreadSync,
) -> (WorkerResult, Result<()>) {
    let pinned = pin(worker.placement.core);
    let before = worker.counts();
    worker.offered = None;
    let mut meter = Meter::new(config);
    let mut response_meter = Meter::new(MeterConfig { keeper: None, stall_criteria: None, ..config });
    worker.replace_arrival_times((!plan.is_reliable() && !plan.ping_pong).then(ArrivalTimes::default));
    let mut open_loop = OpenLoop::new(plan.params, length, sender_index).filter(|_| plan.initiates);
    worker.mixed_stream = MixedStream::new(plan.params, sender_index).filter(|_| plan.initiates);
    meter.keep_samples(plan.kept_samples() as usize);
    let mut usage = Default::default();
    let measure = || {
        pinned.as_ref().map_err(Error::clone)?;
        let card_clock = worker.device_clock.clone().map(CardClock::calibrate).transpose()?;
        drop(sync.ready);
        while plan.initiates && !sync.go.load(Ordering::Acquire) {
            config.cancellation.check()?;
            thread::yield_now();
        }

        card_clock.map(|card_clock| meter.use_card_clock(card_clock)).transpose()?;
        let usage_meter = UsageMeter::start();
        let initiated = if plan.initiates { worker.initiate(&mut meter, length, open_loop.as_mut()) } else { Ok(()) };
        let of_open_loop = open_loop.map(|open_loop| OfferedLoad::of_open_loop(open_loop, plan.params));
        worker.offered = of_open_loop.or(worker.mixed_stream.take().map(OfferedLoad::of_stream));
        initiated?;
        let mut posted = Posted::default();
        if plan.initiates {
            let of_mix = |offered: &OfferedLoad| offered.sum(plan.params, |part| part.op.consumes_receive().into());
            posted.to_receive = worker.offered.as_ref().map_or(worker.counts().posted - before.posted, of_mix);
            posted.totals = worker.posted_by_qp();
        }
        let _ = sync.done.send(posted);
        usage = usage_meter.read();

        if !(plan.initiates && plan.ping_pong) {
            response_meter.start(Some(length).filter(|length| !plan.initiates && matches!(length, Length::Time(_))));
            worker.respond(&mut response_meter, sync.peer_total, before.received)?;
            response_meter.stop();
        }
        if !plan.initiates {
            usage = usage_meter.read();
        }
        Ok(())
    };
    let ending = measure();
    let result = WorkerResult {
        usage,
        placement: worker.placement,
        measurement: meter.into_measurement(),
        counts: worker.counts().since(before),
        arrivals: worker.replace_arrival_times(None),
        offered: worker.offered.clone(),
    };
    (result, ending)
}
