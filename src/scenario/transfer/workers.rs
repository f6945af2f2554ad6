//! One end's threads: a common start, and an end that the control connection tells.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc;
use std::thread;

use serde::{Deserialize, Serialize};

use super::offered::Offered;
use super::resources::Resources;
use super::worker::{Counts, Worker};
use crate::device::{CounterKind, Device, QpPath, Queues, Spans};
use crate::engine::stream::LOSS_TIMEOUT;
use crate::engine::{ArrivalTimes, Measurement, Meter, MeterConfig, OpenLoop, PeerTotal, Verification};
use crate::error::{Error, Kind, Result, failed};
use crate::host::cpu::{Usage, UsageMeter, pin};
use crate::scenario::End;
use crate::units::Length;

/// What one thread did in one run.
pub struct WorkerResult {
    pub core: usize,
    pub measurement: Measurement,
    pub counts: Counts,
    pub arrivals: Option<ArrivalTimes>,
    pub usage: Usage,
    pub offered: Option<Offered>,
}

pub struct Workers<'a, D: Device> {
    end: &'a End,
    device: &'a D,
    resources: &'a Resources<'a>,
    workers: Vec<Worker<D::Queues>>,
    crowded: bool,
    /// What each of the peer's threads has posted on each lane in all.
    peer_posted: Vec<Vec<u64>>,
}

/// What a thread tells the peer's of its messages.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Posted {
    /// On each lane, since the queues were made.
    totals: Vec<u64>,
    /// Those of this run that take a receive.
    to_receive: u64,
}

/// How a thread and its end's main thread keep in step.
struct WorkerSync<'a> {
    /// Dropped when the thread is about to start.
    ready: mpsc::Sender<()>,
    go: &'a AtomicBool,
    /// Gets what the thread sent, once its own messages are done.
    done: mpsc::Sender<Posted>,
    /// Which of both ends' senders this is.
    place: u32,
    finish: &'a PeerTotal,
}

impl<'a, D: Device> Workers<'a, D> {
    pub fn new(
        end: &'a End,
        device: &'a D,
        resources: &'a Resources,
        workers: Vec<Worker<D::Queues>>,
        crowded: bool,
    ) -> Self {
        Self { end, device, resources, peer_posted: vec![Vec::new(); workers.len()], workers, crowded }
    }

    /// Returns the path as it took effect.
    pub fn connect(&mut self, offers: &[Option<Spans>]) -> Result<Option<QpPath>> {
        self.workers
            .iter_mut()
            .zip(offers)
            .try_fold(None, |_, (worker, offer)| worker.connect(self.end, self.resources, offer.clone()).map(Some))
    }

    /// Runs until both ends have drained.
    pub fn run(&mut self, length: Length, shows_progress: bool) -> Result<Vec<WorkerResult>> {
        let Self { end, device, resources, workers, crowded, peer_posted } = self;
        let control = end.control();
        let params = resources.params;
        let resources = &**resources;
        let in_flight =
            u64::from(params.traffic.depth) * u64::from(params.traffic.qps) * u64::from(params.traffic.threads);
        let watch = MeterConfig {
            cancellation: control.cancellation(),
            timeout: control.timeout(),
            wait: params.run.wait,
            crowded: *crowded,
            packets: &|| CounterKind::PacketsReceived.total(&device.counters()),
            bytes_per_completion: params.traffic.size_bytes.saturating_mul(in_flight),
            progress: shows_progress.then_some(&*end.progress),
        };
        let go = AtomicBool::new(false);
        let (ready, all_ready) = mpsc::channel();
        let finishes: Vec<_> = workers.iter().map(|_| PeerTotal::default()).collect();
        let cancel = |error: Error| {
            watch.cancellation.cancel(error.clone());
            watch.cancellation.cause().filter(|_| error.kind() != Kind::Interrupted).unwrap_or(error)
        };
        thread::scope(|scope| {
            let mut threads = Vec::new();
            let mut totals = Vec::new();
            for (worker, finish) in workers.iter_mut().zip(&finishes).filter(|_| resources.has_threads()) {
                let (done, total) = mpsc::channel();
                let place = totals.len() as u32
                    + if params.run.bidirectional && !end.is_client() { params.traffic.threads } else { 0 };
                let sync = WorkerSync { ready: ready.clone(), go: &go, done, place, finish };
                let work = move || work(worker, resources, watch, length, sync).map_err(cancel);
                let thread = thread::Builder::new().name("measure".into()).spawn_scoped(scope, work);
                threads
                    .push(thread.map_err(|error| cancel(failed!("cannot start a thread ({error}); lower --threads")))?);
                totals.push(total);
            }
            drop(ready);
            // These waits end with the threads, which watch the alarm and their own progress.
            let _ = all_ready.recv();
            let mut coordinate = || {
                control.barrier()?;
                go.store(true, Ordering::Release);
                let ours: Vec<_> = totals.iter().map(|total| total.recv().unwrap_or_default()).collect();
                watch.cancellation.check()?;
                control.send(&ours)?;
                let theirs: Vec<Posted> = control.await_end()?;
                for (place, (finish, totals)) in finishes.iter().zip(peer_posted.iter_mut()).enumerate() {
                    let sent = theirs.get(place).cloned().unwrap_or_default();
                    finish.announce(sent.to_receive);
                    *totals = sent.totals;
                }
                Ok(())
            };
            let coordinated = coordinate().map_err(cancel);
            let joined = threads
                .into_iter()
                .map(|thread| thread.join().unwrap_or_else(|_| Err(failed!("a measuring thread failed"))));
            let results: Vec<_> = joined.collect();
            coordinated.and(results.into_iter().collect())
        })
        .and_then(|results| control.barrier().map(|()| results))
    }

    pub fn verification(&self) -> Verification {
        if self.resources.params.run.verify && !self.resources.is_reliable() && !self.resources.has_threads() {
            // Nothing tells of an unreliable write's arrival.
            thread::sleep(LOSS_TIMEOUT);
        }
        self.workers
            .iter()
            .zip(&self.peer_posted)
            .map(|(worker, posted)| worker.verification(self.resources, posted))
            .collect()
    }
}

fn work<Q: Queues>(
    worker: &mut Worker<Q>,
    resources: &Resources,
    watch: MeterConfig,
    length: Length,
    sync: WorkerSync,
) -> Result<WorkerResult> {
    let _pinned = pin(worker.core)?;
    let before = worker.counts();
    let mut meter = Meter::new(watch);
    let mut responding = Meter::new(watch);
    worker.swap_arrivals((!resources.is_reliable() && !resources.ping_pong).then(ArrivalTimes::default));
    let mut open_loop = OpenLoop::new(resources.params, length, sync.place).filter(|_| resources.initiates);
    meter.keep_samples(resources.kept_samples() as usize);
    drop(sync.ready);
    while resources.initiates && !sync.go.load(Ordering::Acquire) {
        watch.cancellation.check()?;
        thread::yield_now();
    }
    let usage = UsageMeter::start();
    if resources.initiates {
        worker.initiate(&mut meter, length, open_loop.as_mut())?;
    }
    let offered = open_loop
        .map(|open_loop| Offered { scheduled: open_loop.scheduled, part_results: open_loop.into_part_results() });
    let mixed = offered.as_ref().map(|offered| offered.sum(resources.params, |part| part.op.consumes_receive().into()));
    if resources.initiates {
        let to_receive = mixed.unwrap_or(worker.counts().posted - before.posted);
        let _ = sync.done.send(Posted { totals: worker.posted_by_qp(), to_receive });
    }
    drop(sync.done);
    let initiated = usage.read();
    if !(resources.initiates && resources.ping_pong) {
        responding.start(Some(length).filter(|length| !resources.initiates && matches!(length, Length::Time(_))));
        worker.respond(&mut responding, sync.finish, before.received)?;
        responding.stop();
    }
    let usage = if resources.initiates { initiated } else { usage.read() };
    let after = worker.counts();
    let counts = Counts {
        posted: after.posted - before.posted,
        completions: after.completions - before.completions,
        received: after.received - before.received,
        unanswered: after.unanswered - before.unanswered,
    };
    Ok(WorkerResult {
        core: worker.core,
        measurement: meter.into_measurement(),
        counts,
        arrivals: worker.swap_arrivals(None),
        usage,
        offered,
    })
}
