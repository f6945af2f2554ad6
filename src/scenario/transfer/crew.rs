//! One end's threads: a common start, and an end that the control connection tells.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc;
use std::thread;

use serde::{Deserialize, Serialize};

use super::offered::Offered;
use super::shape::Shape;
use super::worker::{Counts, Worker};
use crate::device::{Device, Path, Queues, Spans, Tallied};
use crate::engine::stream::LOSS_TIMEOUT;
use crate::engine::{Arrivals, Findings, Finish, Meter, Pace, Tally, Watch};
use crate::error::{Error, Kind, Result, failed};
use crate::host::cpu::{Usage, UsageMeter, pin};
use crate::scenario::Session;
use crate::units::Length;

/// What one thread did in one run.
pub struct Shift {
    pub core: usize,
    pub tally: Tally,
    pub counts: Counts,
    pub arrivals: Option<Arrivals>,
    pub usage: Usage,
    pub offered: Option<Offered>,
}

pub struct Crew<'a, D: Device> {
    session: &'a Session,
    device: &'a D,
    shape: &'a Shape<'a>,
    workers: Vec<Worker<D::Queues>>,
    crowded: bool,
    /// What each of the peer's threads has posted on each lane in all.
    peer_posted: Vec<Vec<u64>>,
}

/// What a thread tells the peer's of its messages.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Sent {
    /// On each lane, since the queues were made.
    totals: Vec<u64>,
    /// Those of this run that take a receive.
    to_receive: u64,
}

/// How a thread and its end's main thread keep in step.
struct Cues<'a> {
    /// Dropped when the thread is about to start.
    ready: mpsc::Sender<()>,
    go: &'a AtomicBool,
    /// Gets what the thread sent, once its own messages are done.
    done: mpsc::Sender<Sent>,
    /// Which of both ends' senders this is.
    place: u32,
    finish: &'a Finish,
}

impl<'a, D: Device> Crew<'a, D> {
    pub fn new(
        session: &'a Session,
        device: &'a D,
        shape: &'a Shape,
        workers: Vec<Worker<D::Queues>>,
        crowded: bool,
    ) -> Self {
        Self { session, device, shape, peer_posted: vec![Vec::new(); workers.len()], workers, crowded }
    }

    /// Returns the path as it took effect.
    pub fn connect(&mut self, offers: &[Option<Spans>]) -> Result<Option<Path>> {
        self.workers
            .iter_mut()
            .zip(offers)
            .try_fold(None, |_, (worker, offer)| worker.connect(self.session, self.shape, offer.clone()).map(Some))
    }

    /// Runs until both ends have drained.
    pub fn run(&mut self, length: Length, shows_progress: bool) -> Result<Vec<Shift>> {
        let Self { session, device, shape, workers, crowded, peer_posted } = self;
        let control = session.control();
        let params = shape.params;
        let shape = &**shape;
        let in_flight = u64::from(params.depth) * u64::from(params.qps) * u64::from(params.threads);
        let watch = Watch {
            alarm: control.alarm(),
            timeout: control.timeout(),
            wait: params.wait,
            crowded: *crowded,
            packets: &|| Tallied::PacketsReceived.total(&device.counters()),
            bytes_per_completion: params.size_bytes.saturating_mul(in_flight),
            progress: shows_progress.then_some(&*session.progress),
        };
        let go = AtomicBool::new(false);
        let (ready, all_ready) = mpsc::channel();
        let finishes: Vec<_> = workers.iter().map(|_| Finish::default()).collect();
        let raise = |error: Error| {
            watch.alarm.raise(error.clone());
            watch.alarm.cause().filter(|_| error.kind() != Kind::Interrupted).unwrap_or(error)
        };
        thread::scope(|scope| {
            let mut threads = Vec::new();
            let mut totals = Vec::new();
            for (worker, finish) in workers.iter_mut().zip(&finishes).filter(|_| shape.has_threads()) {
                let (done, total) = mpsc::channel();
                let place =
                    totals.len() as u32 + if params.bidirectional && !session.is_client() { params.threads } else { 0 };
                let cues = Cues { ready: ready.clone(), go: &go, done, place, finish };
                let work = move || work(worker, shape, watch, length, cues).map_err(raise);
                let thread = thread::Builder::new().name("measure".into()).spawn_scoped(scope, work);
                threads
                    .push(thread.map_err(|error| raise(failed!("cannot start a thread ({error}); lower --threads")))?);
                totals.push(total);
            }
            drop(ready);
            // These waits end with the threads, which watch the alarm and their own progress.
            let _ = all_ready.recv();
            let mut conduct = || {
                control.meet()?;
                go.store(true, Ordering::Release);
                let ours: Vec<_> = totals.iter().map(|total| total.recv().unwrap_or_default()).collect();
                watch.alarm.check()?;
                control.send(&ours)?;
                let theirs: Vec<Sent> = control.await_end()?;
                for (place, (finish, totals)) in finishes.iter().zip(peer_posted.iter_mut()).enumerate() {
                    let sent = theirs.get(place).cloned().unwrap_or_default();
                    finish.announce(sent.to_receive);
                    *totals = sent.totals;
                }
                Ok(())
            };
            let conducted = conduct().map_err(raise);
            let joined = threads
                .into_iter()
                .map(|thread| thread.join().unwrap_or_else(|_| Err(failed!("a measuring thread failed"))));
            let shifts: Vec<_> = joined.collect();
            conducted.and(shifts.into_iter().collect())
        })
        .and_then(|shifts| control.meet().map(|()| shifts))
    }

    pub fn findings(&self) -> Findings {
        if self.shape.params.verify && !self.shape.is_reliable() && !self.shape.has_threads() {
            // Nothing tells of an unreliable write's arrival.
            thread::sleep(LOSS_TIMEOUT);
        }
        self.workers.iter().zip(&self.peer_posted).map(|(worker, posted)| worker.findings(self.shape, posted)).collect()
    }
}

fn work<Q: Queues>(worker: &mut Worker<Q>, shape: &Shape, watch: Watch, length: Length, cues: Cues) -> Result<Shift> {
    let _pinned = pin(worker.core)?;
    let before = worker.counts();
    let mut meter = Meter::new(watch);
    let mut responding = Meter::new(watch);
    worker.swap_arrivals((!shape.is_reliable() && !shape.ping_pong).then(Arrivals::default));
    let mut pace = Pace::new(shape.params, length, cues.place).filter(|_| shape.initiates);
    meter.keep_samples(shape.kept_samples() as usize);
    drop(cues.ready);
    while shape.initiates && !cues.go.load(Ordering::Acquire) {
        watch.alarm.check()?;
        thread::yield_now();
    }
    let usage = UsageMeter::start();
    if shape.initiates {
        worker.initiate(&mut meter, length, pace.as_mut())?;
    }
    let offered = pace.map(|pace| Offered { scheduled: pace.scheduled, served: pace.into_served() });
    let mixed = offered.as_ref().map(|offered| offered.sum(shape.params, |part| part.op.consumes_receive().into()));
    if shape.initiates {
        let to_receive = mixed.unwrap_or(worker.counts().posted - before.posted);
        let _ = cues.done.send(Sent { totals: worker.posted_by_lane(), to_receive });
    }
    drop(cues.done);
    let initiated = usage.read();
    if !(shape.initiates && shape.ping_pong) {
        responding.start(Some(length).filter(|length| !shape.initiates && matches!(length, Length::Time(_))));
        worker.respond(&mut responding, cues.finish, before.received)?;
        responding.stop();
    }
    let usage = if shape.initiates { initiated } else { usage.read() };
    let after = worker.counts();
    let counts = Counts {
        posted: after.posted - before.posted,
        completions: after.completions - before.completions,
        received: after.received - before.received,
        unanswered: after.unanswered - before.unanswered,
    };
    Ok(Shift {
        core: worker.core,
        tally: meter.into_tally(),
        counts,
        arrivals: worker.swap_arrivals(None),
        usage,
        offered,
    })
}
