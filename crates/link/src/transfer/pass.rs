//! One pass of a rank's workers: the warm-up, the measured run, or the background. All ranks start it together, and
//! tell each other what they have sent when it ends.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use device::host::clock::Clock;
use engine::{MeterConfig, SenderPlace, SnapshotReader};
use model::error::{Result, failed};
use model::plan::{Role, Scenario, Wait};
use model::units::Length;
use model::words::Term;

use super::Worker;
use super::step::{LocalEnd, Step};
use super::task::{self, Assignment, Gate, Mailbox, Posted, Published, lock};
use crate::ThreadMeasurement;
use crate::group::Patience;

/// A measuring thread answers at its next tick, and does not wake the one that asked.
const SNAPSHOT_POLL: Duration = Duration::from_micros(500);
const MOST_CONTIGUOUS_REQUESTS: u64 = 1000;
const LONGEST_CONTIGUOUS: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, PartialEq)]
pub enum PassKind {
    /// What `kv` is held against, after one request that may meet cold caches and pages.
    FirstContiguous,
    Contiguous,
    Warmup,
    Measured,
    Background,
}

/// A worker, with the index of its end and its number among that end's threads.
pub struct Seat {
    pub end: usize,
    pub thread: usize,
    pub worker: Worker,
}

/// The main thread's view of one task.
struct Handle<'a> {
    end: &'a LocalEnd<'a>,
    thread: usize,
    mailbox: &'a Mailbox,
    reader: SnapshotReader,
}

pub struct Pass<'a> {
    step: &'a Step<'a>,
    gate: &'a Gate,
    handles: Vec<Handle<'a>>,
    /// What the far ends' threads have posted, by flow.
    peers_posted: BTreeMap<u32, Vec<Posted>>,
    pub began: Instant,
    ends_early: bool,
}

/// Starts the threads, calls `meanwhile`, and returns once both ends of every flow have drained. What was measured is
/// left with the ends, however the pass ends.
pub fn run(
    step: &Step,
    seats: &mut [Seat],
    kind: PassKind,
    meanwhile: impl FnOnce(&mut Pass) -> Result<()>,
) -> Result<()> {
    let mailboxes: Vec<_> = seats.iter().map(|_| Mailbox::default()).collect();
    let gate = Gate { opened_at: AtomicU64::new(0), main: thread::current() };
    let mut pass = Pass {
        step,
        gate: &gate,
        handles: Vec::new(),
        peers_posted: BTreeMap::new(),
        began: Instant::now(),
        ends_early: false,
    };
    let mut threads = BTreeMap::<(usize, usize), Vec<Assignment>>::new();
    for (place, (seat, mailbox)) in seats.iter_mut().zip(&mailboxes).enumerate() {
        let end = &step.ends[seat.end];
        let Some(length) = length_of(end, kind) else { continue };
        pass.handles.push(Handle {
            end,
            thread: seat.thread,
            mailbox,
            reader: SnapshotReader::new(seat.worker.loops.totals()),
        });
        end.standings.set(seat.thread, None);
        let params = end.plan.params;
        // An open loop numbers the senders of both ends, the client's first.
        let first = if params.run.bidirectional && end.role == Role::Server { params.senders() / 2 } else { 0 };
        let index = first
            .saturating_add(end.flow.rail.saturating_mul(params.traffic.threads))
            .saturating_add(seat.thread as u32);
        let can_take_turns = step.team.group.is_mesh && params.run.wait == Wait::Poll;
        threads.entry((seat.worker.core, if can_take_turns { usize::MAX } else { place })).or_default().push(
            Assignment {
                worker: &mut seat.worker,
                plan: end.plan,
                config: meter_config(step, end, mailbox, kind),
                mailbox,
                thread: seat.thread,
                standings: &end.standings,
                length,
                sender: SenderPlace { index, flow: if step.team.group.is_mesh { end.flow.id } else { 0 } },
                confines_faults: step.order.confines_faults,
            },
        );
    }
    let ending = thread::scope(|scope| {
        let ending = threads
            .into_values()
            .try_for_each(|mut assignments| {
                let takes_turns = assignments.len() > 1;
                for assignment in &mut assignments {
                    assignment.config.takes_turns = takes_turns;
                }
                let spawned = thread::Builder::new()
                    .name("measure".into())
                    .spawn_scoped(scope, || task::serve(assignments, &gate));
                spawned.map(drop).map_err(|error| failed!(["cannot start a thread ({error}); lower ", Term::Threads]))
            })
            .and_then(|()| pass.go())
            .and_then(|()| meanwhile(&mut pass))
            .and_then(|()| pass.drain());
        if let Err(error) = &ending {
            let _ = step.stop.set(error.clone());
            let _ = gate.opened_at.compare_exchange(0, Clock::get().now(), Ordering::Release, Ordering::Relaxed);
        }
        ending
    });
    pass.collect();
    let peers_posted = std::mem::take(&mut pass.peers_posted);
    for seat in seats {
        if let Some(posted) =
            peers_posted.get(&step.ends[seat.end].flow.id).and_then(|threads| threads.get(seat.thread))
        {
            seat.worker.peer_posted.clone_from(&posted.totals);
        }
    }
    ending?;
    step.barrier(Patience::ForTheRun)
}

/// `None` for an end that has no thread in this pass.
fn length_of(end: &LocalEnd, kind: PassKind) -> Option<Length> {
    let params = end.plan.params;
    let length = match (kind, params.length()) {
        (PassKind::FirstContiguous | PassKind::Contiguous, _) if end.plan.case.scenario != Scenario::Kv => return None,
        (PassKind::FirstContiguous, _) => Length::Count(1),
        (PassKind::Contiguous, Length::Count(count)) => Length::Count(count.min(MOST_CONTIGUOUS_REQUESTS)),
        (PassKind::Contiguous, Length::Time(time)) => Length::Time((time / 2).min(LONGEST_CONTIGUOUS)),
        (PassKind::Warmup, _) => params.warmup(),
        (_, length) => length,
    };
    (end.plan.has_threads()
        && end.plan.hop.is_none_or(|hop| hop.carries())
        && !end.has_failed()
        && length != Length::Count(0))
    .then_some(length)
}

fn meter_config<'a>(step: &'a Step, end: &'a LocalEnd, mailbox: &'a Mailbox, kind: PassKind) -> MeterConfig<'a> {
    MeterConfig {
        cancellation: end.cancellation,
        timeout: step.rank.timeout,
        wait: end.plan.params.run.wait,
        shares_core: end.shared_core.is_some(),
        port_activity: &end.port.open.activity,
        faults: &end.faults,
        requests: Some(&mailbox.requests),
        takes_turns: false,
        bytes_per_completion: end.port.bytes_per_completion(),
        progress: match kind {
            PassKind::FirstContiguous | PassKind::Contiguous | PassKind::Warmup => None,
            PassKind::Measured => Some(&step.rank.progress),
            PassKind::Background => Some(&mailbox.progress),
        },
        keeper: None,
        stall_criteria: end.port.stall_criteria(),
    }
}

impl Pass<'_> {
    /// The threads' own watchdogs bound the wait.
    fn await_each(&mut self, poll: Duration, is_done: impl Fn(&Handle) -> bool) -> Result<()> {
        while !self.handles.iter().all(|handle| handle.mailbox.has_ended.load(Ordering::Acquire) || is_done(handle)) {
            self.check()?;
            thread::park_timeout(poll);
        }
        self.check()
    }

    /// What a failed thread had completed is evidence of why it failed.
    pub fn check(&mut self) -> Result<()> {
        if self.handles.iter().any(|handle| handle.end.has_new_fault()) {
            self.collect();
        }
        self.step.check()
    }

    fn go(&mut self) -> Result<()> {
        self.await_each(self.step.poll_interval(), |handle| handle.mailbox.is_ready.load(Ordering::Acquire))?;
        self.step.barrier(Patience::Short)?;
        self.began = Instant::now();
        self.gate.opened_at.store(Clock::get().now(), Ordering::Release);
        Ok(())
    }

    /// Returns once every sender has been at work for a moment.
    pub fn await_traffic(&mut self) -> Result<()> {
        self.await_each(SNAPSHOT_POLL, |handle| !handle.end.plan.initiates || handle.mailbox.progress.get() > 0.0)
    }

    /// Its timed streams then end as if their time were up.
    pub fn end_early(&mut self) {
        self.ends_early = true;
        for handle in &self.handles {
            if handle.mailbox.posted.get().is_some() && handle.end.flow.is_background {
                let _ = handle.end.faults[0].set(failed!(["the case outlasted it; give the case a ", Term::Duration]));
            }
            handle.mailbox.requests.end_early();
        }
    }

    pub fn is_ending_early(&self) -> bool {
        self.ends_early
    }

    pub fn wait_until(&mut self, time: Instant) -> Result<()> {
        while let Some(left) = time.checked_duration_since(Instant::now()) {
            self.check()?;
            thread::park_timeout(left.min(self.step.poll_interval()));
        }
        Ok(())
    }

    /// Leaves what has been measured so far with the ends, while the traffic goes on.
    pub fn take_snapshots(&mut self) -> Result<()> {
        for Handle { end, mailbox, .. } in &self.handles {
            lock(&mailbox.spare).get_or_insert_with(|| Published::blank(&end.plan));
        }
        for handle in &self.handles {
            handle.mailbox.requests.set_wants_snapshot(true);
        }
        let mut ending = Ok(());
        let is_pending = |Handle { mailbox, .. }: &Handle| {
            mailbox.requests.wants_snapshot() && !mailbox.has_ended.load(Ordering::Acquire)
        };
        while ending.is_ok() && self.handles.iter().any(is_pending) {
            thread::sleep(SNAPSHOT_POLL);
            ending = self.step.team.group.check();
        }
        let origin = self.gate.opened_at.load(Ordering::Acquire);
        for handle in self.handles.iter_mut().filter(|handle| !handle.mailbox.requests.wants_snapshot()) {
            if let Some(spare) = &mut *lock(&handle.mailbox.spare) {
                handle.read(spare, origin);
                spare.snapshot.clear();
            }
        }
        self.collect();
        ending
    }

    /// Takes what the tasks that have ended have left.
    fn collect(&mut self) {
        let origin = self.gate.opened_at.load(Ordering::Acquire);
        for handle in &mut self.handles {
            if let Some(mut last) = lock(&handle.mailbox.last).take() {
                handle.read(&mut last, origin);
            }
        }
    }

    fn drain(&mut self) -> Result<()> {
        let poll = self.step.poll_interval();
        self.await_each(poll, |handle| !handle.end.plan.initiates || handle.mailbox.posted.get().is_some())?;
        let mut letters = BTreeMap::<u32, Vec<Posted>>::new();
        for Handle { end, mailbox, .. } in self.handles.iter().filter(|handle| handle.end.plan.initiates) {
            letters.entry(end.flow.id).or_default().push(mailbox.posted.get().cloned().unwrap_or_default());
        }
        for (flow, mut letters) in self.step.exchange(letters.into_iter().collect(), Patience::ForTheRun)? {
            self.peers_posted.insert(flow, letters.swap_remove(0));
        }
        // The threads of a flow that has failed see its fault, and would take a count for a mismatch.
        for Handle { end, thread, mailbox, .. } in self.handles.iter().filter(|handle| !handle.end.has_failed()) {
            let posted = self.peers_posted.get(&end.flow.id).and_then(|threads| threads.get(*thread));
            mailbox.peer_total.set(posted.map_or(0, |posted| posted.to_receive));
        }
        self.await_each(poll, |_| false)
    }
}

impl Handle<'_> {
    fn read(&mut self, published: &mut Published, origin: u64) {
        let LocalEnd { plan, .. } = self.end;
        let snapshot = &published.snapshot;
        let measured = ThreadMeasurement {
            sent: plan.initiates.then(|| self.reader.sent(snapshot, plan.case, origin)),
            arrived: plan.sees_arrivals().then(|| self.reader.arrived(snapshot, plan.case, origin)),
            usage: published.usage,
            samples_ns: std::mem::take(&mut published.samples_ns),
            ..ThreadMeasurement::default()
        };
        self.end.add(self.thread, &measured, published.verification.clone());
    }
}
