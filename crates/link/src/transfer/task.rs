//! A measuring thread. It serves one flow, or several in turn where a mesh has more flows than cores.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::thread::{self, Thread};
use std::time::Duration;

use device::Deadline;
use device::host::cpu::{Usage, UsageMeter, pin};
use engine::stream::Turn;
use engine::{
    CardClock, Meter, MeterConfig, PeerTotal, Progress, Requests, SendWindow, SenderPlace, Snapshot, Traffic,
    Verification,
};
use model::error::{Error, Result};
use model::plan::Scenario;
use model::units::Length;
use serde::{Deserialize, Serialize};

use super::stuck::Standings;
use super::{TransferPlan, Worker};

/// What a thread has sent, once its messages have completed.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Posted {
    /// On each queue pair, the warm-up included.
    pub totals: Vec<u64>,
    /// The messages of this pass that consume a receive.
    pub to_receive: u64,
}

pub struct Published {
    pub snapshot: Snapshot,
    /// Of all passes so far.
    pub verification: Verification,
    /// Given in the last.
    pub usage: Option<Usage>,
    pub samples_ns: Vec<u64>,
}

impl Published {
    pub fn blank(plan: &TransferPlan) -> Self {
        Self {
            snapshot: Snapshot::for_case(plan.case),
            verification: Verification::default(),
            usage: None,
            samples_ns: Vec::new(),
        }
    }
}

/// All that a task and its rank's main thread share.
#[derive(Default)]
pub struct Mailbox {
    pub requests: Requests,
    pub progress: Progress,
    pub peer_total: PeerTotal,
    pub is_ready: AtomicBool,
    pub posted: OnceLock<Posted>,
    /// The main thread puts a blank one here before it asks for a snapshot.
    pub spare: Mutex<Option<Published>>,
    pub last: Mutex<Option<Published>>,
    pub has_ended: AtomicBool,
}

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// What the threads of one pass share.
pub struct Gate {
    /// When the pass began, and 0 until then.
    pub opened_at: AtomicU64,
    /// It is woken when a task has news.
    pub main: Thread,
}

/// One worker's part in one pass.
pub struct Assignment<'a> {
    pub worker: &'a mut Worker,
    pub plan: TransferPlan<'a>,
    pub config: MeterConfig<'a>,
    pub mailbox: &'a Mailbox,
    pub thread: usize,
    pub standings: &'a Standings,
    pub length: Length,
    pub sender: SenderPlace,
    /// An error here is the flow's alone, so its queue pairs must stop.
    pub confines_faults: bool,
}

struct Task<'a> {
    of: Assignment<'a>,
    meter: Meter<'a>,
    response_meter: Meter<'a>,
    traffic: Option<Traffic>,
    posted_before: u64,
    is_sending: bool,
    usage_meter: UsageMeter,
    usage: Option<Usage>,
}

impl<'a> Task<'a> {
    fn new(of: Assignment<'a>) -> Self {
        let plan = &of.plan;
        let mut meter = Meter::new(of.config);
        meter.keep_samples(plan.kept_samples() as usize);
        let mut response_meter = Meter::new(MeterConfig { stall_criteria: None, ..of.config });
        if plan.case.scenario != Scenario::Lat && plan.hop.is_none() {
            (if plan.initiates { &mut meter } else { &mut response_meter }).measure_cost();
        }
        of.worker.loops.begin_receiving(!plan.is_reliable() && !plan.ping_pong);
        Self {
            meter,
            response_meter,
            traffic: plan.initiates.then(|| Traffic::of(plan.params, of.length, of.sender)),
            posted_before: of.worker.loops.totals().posted,
            is_sending: plan.initiates,
            usage_meter: UsageMeter::start(),
            usage: None,
            of,
        }
    }

    fn begin(&mut self, card_clock: Option<CardClock>) -> Result<()> {
        if let Some(card_clock) = card_clock {
            self.meter.use_card_clock(card_clock)?;
        }
        self.usage_meter = UsageMeter::start();
        if let Some(traffic) = self.traffic.take() {
            return self.of.worker.loops.begin_sending(&mut self.meter, self.of.length, traffic);
        }
        // Its time moves the progress bar.
        self.response_meter.start(Some(self.of.length).filter(|length| matches!(length, Length::Time(_))));
        Ok(())
    }

    fn turn(&mut self, main: &Thread) -> Result<Turn> {
        let Assignment { worker, plan, mailbox, config, .. } = &mut self.of;
        if self.is_sending {
            if worker.loops.send(&mut self.meter)? == Turn::Paused {
                return Ok(Turn::Paused);
            }
            if plan.ends_with_empty_read() {
                let check = || config.cancellation.check();
                for qp in 0..plan.qps {
                    worker.loops.connector().await_landing(qp, &Deadline::after(config.timeout, &check))?;
                }
                self.meter.end_later();
            }
            self.is_sending = false;
            self.usage = Some(self.usage_meter.read());
            let mut to_receive = worker.loops.totals().posted - self.posted_before;
            if !plan.params.load.mix.is_empty() {
                let parts = plan.params.load.mix.iter().zip(worker.loops.part_messages());
                to_receive = parts.filter(|(part, _)| part.op.consumes_receive()).map(|(_, messages)| messages).sum();
            }
            let _ = mailbox
                .posted
                .set(Posted { totals: worker.loops.windows().iter().map(SendWindow::posted).collect(), to_receive });
            main.unpark();
            if plan.ping_pong {
                return Ok(Turn::Finished);
            }
            self.response_meter.start(None);
        }
        let turn = worker.loops.respond(&mut self.response_meter, &mailbox.peer_total)?;
        if turn == Turn::Finished {
            self.response_meter.stop();
        }
        Ok(turn)
    }

    fn publish(&mut self, into: &mut Published) {
        self.meter.snapshot(&mut into.snapshot.tally);
        self.of.worker.loops.snapshot(&mut into.snapshot);
        into.verification = self.of.worker.loops.verification();
    }

    fn answer_request(&mut self) {
        let mailbox = self.of.mailbox;
        if mailbox.requests.wants_snapshot() {
            if let Some(spare) = &mut *lock(&mailbox.spare) {
                self.publish(spare);
            }
            mailbox.requests.set_wants_snapshot(false);
        }
    }

    /// However it ends, what it has measured is kept. `sharing` tasks had its thread.
    fn end(mut self, error: Option<Error>, sharing: u64, main: &Thread) {
        let usage = self.usage.unwrap_or_else(|| self.usage_meter.read());
        self.meter.stop_if_running();
        let mut last = Published::blank(&self.of.plan);
        self.publish(&mut last);
        last.snapshot.totals.unsent = self.of.worker.loops.unsent(last.snapshot.tally.end);
        let cpu_ns = usage.cpu_ns / sharing;
        let knows_cost = self.meter.sleeps() || self.of.plan.case.scenario != Scenario::Lat && sharing == 1;
        let busy_ns = self.meter.busy_ns().or(self.response_meter.busy_ns()).unwrap_or(cpu_ns).min(cpu_ns);
        last.usage = Some(Usage { cpu_ns, busy_ns: knows_cost.then_some(busy_ns), ..usage });
        last.samples_ns = self.meter.into_tally().samples;
        *lock(&self.of.mailbox.last) = Some(last);
        self.of.standings.set(self.of.thread, Some(self.of.worker.loops.windows()));
        if let Some(error) = error {
            let _ = self.of.config.faults[0].set(error);
            if self.of.confines_faults {
                self.of.worker.stop_qps(&self.of.plan);
            }
        }
        self.of.mailbox.has_ended.store(true, Ordering::Release);
        main.unpark();
    }
}

/// The body of a thread. All its assignments have one core.
pub fn serve(assignments: Vec<Assignment>, gate: &Gate) {
    let sharing = assignments.len() as u64;
    let pinned = pin(assignments[0].worker.core);
    let is_contested = assignments[0].config.shares_core;
    let mut waiting = Vec::new();
    for assignment in assignments {
        let task = Task::new(assignment);
        let device_clock = task.of.worker.device_clock.clone();
        match pinned.as_ref().map_err(Error::clone).and_then(|_| device_clock.map(CardClock::calibrate).transpose()) {
            Ok(card_clock) => {
                task.of.mailbox.is_ready.store(true, Ordering::Release);
                waiting.push((task, card_clock));
            }
            Err(error) => task.end(Some(error), sharing, &gate.main),
        }
    }
    gate.main.unpark();
    // A thread that only answers starts at once, so that it is polling when the first message comes.
    let must_wait = waiting.iter().any(|(task, _)| task.is_sending);
    while must_wait && gate.opened_at.load(Ordering::Acquire) == 0 {
        if sharing > 1 { thread::sleep(Duration::from_micros(200)) } else { thread::yield_now() }
    }
    let mut tasks = Vec::with_capacity(waiting.len());
    for (mut task, card_clock) in waiting {
        let fault = task.of.config.faults.iter().find_map(|fault| fault.get().cloned());
        match fault.map_or_else(|| task.begin(card_clock), Err) {
            Ok(()) => tasks.push(task),
            Err(error) => task.end(Some(error), sharing, &gate.main),
        }
    }
    while !tasks.is_empty() {
        let mut place = 0;
        while let Some(task) = tasks.get_mut(place) {
            match task.turn(&gate.main) {
                Ok(Turn::Paused) => {
                    task.answer_request();
                    place += 1;
                }
                ending => tasks.swap_remove(place).end(ending.err(), sharing, &gate.main),
            }
        }
        if is_contested && sharing > 1 {
            thread::yield_now();
        }
    }
}
