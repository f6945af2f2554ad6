//! Keeping send queues full: the one place that posts measured requests and retires them.

use std::ops::Range;

use device::host::clock::{Clock, Ticks};
use device::{DataPath, SendQueue, SendWr, SlotCycle, WorkCompletion};
use model::error::{Error, Result, failed};
use model::hardware::Opcode;

use super::{CreditReader, Meter, SendWindow};

/// A work request's id holds its queue pair's index. If signaled, it also has the low half of its
/// number, and this flag if it is timed.
const TIMED: u64 = 1 << 63;
const QP_SHIFT: u32 = 32;

/// What a [`Sender`] calls for each message.
pub trait SendHooks {
    /// Without this, a request can be posted many times in one go.
    const PREPARES: bool = true;
    /// Whether [`Self::time`] takes samples of its own. Every message must then be timed.
    const TIMES_EACH: bool = false;

    /// Just before the post. `wr` is as its last use left it.
    #[inline(always)]
    fn prepare(&mut self, _qp: usize, _number: u64, _wr: &mut impl SendWr) {}

    /// In place of [`Self::prepare`], where there is none and a request cannot move to another slot by itself.
    #[inline(always)]
    fn move_to(&self, _qp: usize, _offset: u64, _wr: &mut impl SendWr) {}

    /// On iWARP, what says how many receives the peer has posted.
    #[inline(always)]
    fn credits(&mut self) -> Option<&mut CreditReader> {
        None
    }

    /// For a timed message, by the low half of its number. `end` is where its sample ends.
    #[inline(always)]
    fn time(&mut self, _qp: usize, _number: u32, _end: Ticks) {}

    /// Once messages have completed.
    #[inline(always)]
    fn retire(&mut self, _qp: usize, _numbers: Range<u64>) {}
}

#[derive(Clone, Copy, Debug)]
pub struct SenderSpec {
    /// `None` where each request sets its own.
    pub op: Option<Opcode>,
    pub qps: usize,
    pub depth: u32,
    pub signal_every: u32,
    pub post_list: u32,
    pub poll_batch: usize,
    /// One message in about this many is timed. Only a signaled one can be.
    pub time_every: Option<u64>,
    /// Given where completions come in any order: how many messages may follow the oldest in flight.
    pub unordered_span: Option<u32>,
}

/// Which of a queue pair's messages are timed, and when those were posted.
struct PostTimer {
    clock: Clock,
    every: u64,
    /// The first signaled message from this number on is timed.
    next: u64,
    /// By the messages' numbers. The length is a power of two.
    stamps: Box<[Ticks]>,
}

impl PostTimer {
    /// The id of a signaled message that is about to be posted.
    #[inline(always)]
    fn id_of(&mut self, plain_id: u64, number: u64) -> u64 {
        let id = plain_id | u64::from(number as u32);
        if number < self.next {
            return id;
        }
        self.stamp(number);
        id | TIMED
    }

    /// Kept out of the loops, since most small messages are not timed.
    #[cold]
    #[inline(never)]
    fn stamp(&mut self, number: u64) {
        self.next = number + self.every;
        let stamp = &mut self.stamps[number as usize & (self.stamps.len() - 1)];
        *stamp = self.clock.now();
    }

    #[inline(always)]
    fn posted_at(&self, number: u32) -> Ticks {
        self.stamps[number as usize & (self.stamps.len() - 1)]
    }
}

struct QpSender<P: DataPath> {
    qp: usize,
    window: SendWindow,
    timer: PostTimer,
    /// As many as go with one doorbell.
    list: Box<[P::SendWr]>,
    /// The requests of the list that were signaled at its last post. It has room for all.
    signaled: Vec<usize>,
    /// Stays at the first slot.
    burst_wr: P::SendWr,
    slots: SlotCycle,
    /// A request of the list is for another slot each time that it is posted.
    list_moves: bool,
    /// The messages that the scenario allows, and those that the peer has receives for.
    allowed: u64,
    granted: u64,
}

/// Only a signaled request is given an id of its own, so the others are posted without being touched.
impl<P: DataPath> QpSender<P> {
    /// Posts all that the window allows.
    #[inline(always)]
    fn fill<H: SendHooks>(&mut self, path: &mut P, hooks: &mut H) -> Result<()> {
        if !H::PREPARES && self.post_burst(path)? {
            return Ok(());
        }
        if self.list.len() == 1 { self.post_singly(path, hooks) } else { self.post_lists(path, hooks) }
    }

    /// Says whether that was all that could be posted.
    #[inline(never)]
    fn post_burst(&mut self, path: &mut P) -> Result<bool> {
        let Self { qp, window, timer, burst_wr, slots, .. } = self;
        let plain_id = (*qp as u64) << QP_SHIFT;
        if let Some(mut burst) = window.burst(*slots, move |number| timer.id_of(plain_id, number)) {
            path.send_queue(*qp)?.post_burst(burst_wr, &mut burst)?;
            *slots = burst.slots;
            window.post_burst(&burst);
        }
        Ok(window.next_list() == 0)
    }

    #[inline(always)]
    fn post_singly(&mut self, path: &mut P, hooks: &mut impl SendHooks) -> Result<()> {
        let Self { qp, window, timer, list, slots, list_moves, .. } = self;
        let qp = *qp;
        let mut slots = list_moves.then_some(slots);
        let plain_id = (qp as u64) << QP_SHIFT;
        let limit = window.limit();
        let wr = &mut list[0];
        let mut queue = path.send_queue(qp)?;
        while window.posted() < limit {
            if window.is_signal_next() {
                let number = window.post_signaled();
                prepare(hooks, qp, number, slots.as_deref_mut(), wr);
                wr.set_id(timer.id_of(plain_id, number), true);
                queue.post(std::slice::from_mut(wr))?;
                continue;
            }
            wr.set_id(plain_id, false);
            for number in window.post_unsignaled(limit) {
                prepare(hooks, qp, number, slots.as_deref_mut(), wr);
                queue.post(std::slice::from_mut(wr))?;
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn post_lists(&mut self, path: &mut P, hooks: &mut impl SendHooks) -> Result<()> {
        let Self { qp, window, timer, list, signaled, slots, list_moves, .. } = self;
        let qp = *qp;
        let mut slots = list_moves.then_some(slots);
        let plain_id = (qp as u64) << QP_SHIFT;
        let mut queue = path.send_queue(qp)?;
        while let len @ 1.. = window.next_list() {
            while let Some(index) = signaled.pop() {
                list[index].set_id(plain_id, false);
            }
            let list = &mut list[..len];
            let first = window.posted();
            for (wr, number) in list.iter_mut().zip(first..) {
                prepare(hooks, qp, number, slots.as_deref_mut(), wr);
            }
            window.post_list(len, |number| {
                let index = (number - first) as usize;
                list[index].set_id(timer.id_of(plain_id, number), true);
                signaled.push(index);
            });
            queue.post(list)?;
        }
        Ok(())
    }
}

/// What is done to each request that is not posted in a burst.
#[inline(always)]
fn prepare<H: SendHooks>(hooks: &mut H, qp: usize, number: u64, slots: Option<&mut SlotCycle>, wr: &mut impl SendWr) {
    match slots {
        _ if H::PREPARES => hooks.prepare(qp, number, wr),
        Some(slots) => move_to_next_slot(hooks, qp, slots, wr),
        None => {}
    }
}

#[inline(always)]
fn move_to_next_slot(hooks: &impl SendHooks, qp: usize, slots: &mut SlotCycle, wr: &mut impl SendWr) {
    if !wr.move_to_next_slot(slots) {
        hooks.move_to(qp, slots.advance(), wr);
    }
}

/// Keeps one thread's send queues as full as their windows allow.
pub struct Sender<P: DataPath> {
    op: Option<Opcode>,
    is_unordered: bool,
    queues: Box<[QpSender<P>]>,
    batch: Box<[P::Completion]>,
    /// Messages yet to be posted or to complete. Saturates for a run without a count.
    remaining: u64,
    completions: u64,
}

impl<P: DataPath> Sender<P> {
    /// `initialise` is called once for each work request, with its queue pair.
    pub fn new(path: &P, spec: SenderSpec, initialise: impl Fn(usize, &mut P::SendWr)) -> Self {
        let new_wr = |qp| {
            let mut wr = path.new_send_wr(spec.op.unwrap_or(Opcode::Send));
            initialise(qp, &mut wr);
            wr.set_id((qp as u64) << QP_SHIFT, false);
            wr
        };
        let stamps =
            if spec.time_every.is_some() { spec.unordered_span.unwrap_or(spec.depth).next_power_of_two() } else { 1 };
        let new_queue = |qp| QpSender {
            qp,
            window: match spec.unordered_span {
                Some(span) => SendWindow::unordered(spec.depth, spec.post_list, span),
                None => SendWindow::new(spec.depth, spec.signal_every, spec.post_list),
            },
            timer: PostTimer {
                clock: Clock::get(),
                every: spec.time_every.unwrap_or(0),
                next: if spec.time_every.is_some() { 0 } else { u64::MAX },
                stamps: vec![Ticks::MAX; stamps as usize].into(),
            },
            list: (0..spec.post_list).map(|_| new_wr(qp)).collect(),
            signaled: Vec::with_capacity(spec.post_list as usize),
            burst_wr: new_wr(qp),
            slots: SlotCycle::FIXED,
            list_moves: false,
            allowed: u64::MAX,
            granted: u64::MAX,
        };
        let batch = vec![P::Completion::default(); spec.poll_batch].into();
        Self {
            op: spec.op,
            is_unordered: spec.unordered_span.is_some(),
            queues: (0..spec.qps).map(new_queue).collect(),
            batch,
            remaining: 0,
            completions: 0,
        }
    }

    /// For hooks that do not prepare each message.
    pub fn cycle_through(&mut self, hooks: &impl SendHooks, slots_of: impl Fn(usize) -> SlotCycle) {
        for queue in &mut self.queues {
            queue.slots = slots_of(queue.qp);
            queue.list_moves = !queue.slots.repeats_after(queue.list.len() as u64);
            let mut slots = queue.slots;
            queue.list.iter_mut().for_each(|wr| move_to_next_slot(hooks, queue.qp, &mut slots, wr));
        }
    }

    /// Whether one more message would be posted at once, if it were allowed.
    #[inline(always)]
    pub fn has_room(&self, qp: usize) -> bool {
        let queue = &self.queues[qp];
        queue.window.has_room() && queue.window.posted() < queue.granted
    }

    /// Posts what the peer's new receives make room for.
    #[inline(never)]
    pub fn take_credits(&mut self, path: &mut P, hooks: &mut impl SendHooks) -> Result<()> {
        for queue in &mut self.queues {
            let granted = hooks.credits().map_or(u64::MAX, |credits| credits.granted(queue.qp));
            if std::mem::replace(&mut queue.granted, granted) != granted {
                queue.window.allow(queue.allowed.min(granted));
                queue.fill(path, hooks)?;
            }
        }
        Ok(())
    }

    pub fn qps(&self) -> usize {
        self.queues.len()
    }

    #[inline(always)]
    pub fn window(&self, qp: usize) -> &SendWindow {
        &self.queues[qp].window
    }

    pub fn posted(&self) -> u64 {
        self.queues.iter().map(|queue| queue.window.posted()).sum()
    }

    pub fn completions(&self) -> u64 {
        self.completions
    }

    #[inline(always)]
    pub fn is_drained(&self) -> bool {
        self.remaining == 0
    }

    /// Adds `count` messages for each queue pair to post.
    pub fn extend(&mut self, count: u64) {
        self.change_ends(|queue| {
            queue.window.extend(count);
            if queue.timer.every > 0 {
                queue.timer.next = 0;
            }
        });
    }

    pub fn stop(&mut self) {
        self.change_ends(|queue| queue.window.stop());
    }

    fn change_ends(&mut self, change: impl Fn(&mut QpSender<P>)) {
        self.queues.iter_mut().for_each(change);
        self.remaining = self.queues.iter().fold(0, |sum, queue| sum.saturating_add(queue.window.remaining()));
    }

    /// Lets a queue pair post its first `credit` messages, and posts those that fit.
    #[inline(always)]
    pub fn allow(&mut self, path: &mut P, hooks: &mut impl SendHooks, qp: usize, credit: u64) -> Result<()> {
        let queue = &mut self.queues[qp];
        queue.allowed = credit;
        queue.window.allow(credit.min(queue.granted));
        queue.fill(path, hooks)
    }

    #[inline(never)]
    pub fn fill(&mut self, path: &mut P, hooks: &mut impl SendHooks) -> Result<()> {
        self.queues.iter_mut().try_for_each(|queue| queue.fill(path, hooks))
    }

    /// Polls once, and refills the queue pairs that it frees. Returns how many messages completed.
    #[inline(always)]
    pub fn poll_and_refill<H: SendHooks>(&mut self, path: &mut P, hooks: &mut H, meter: &mut Meter) -> Result<u64> {
        if hooks.credits().is_some() {
            self.take_credits(path, hooks)?;
        }
        let found = path.poll_send_cq(&mut self.batch[..])?;
        if found == 0 {
            return Ok(0);
        }
        let batch = &self.batch[..found];
        let mut now = 0;
        let mut unseen = batch;
        loop {
            for completion in next_notable(&mut unseen, found) {
                if let Some(failure) = completion.error() {
                    return Err(
                        failure.explain(&self.op.map_or("request".into(), |op| op.to_string()), qp_of(completion))
                    );
                }
                if completion.id() & TIMED != 0 {
                    if now == 0 {
                        now = meter.completion_time();
                    }
                    let timer = &self.queues.get(qp_of(completion)).ok_or_else(phantom)?.timer;
                    let posted = timer.posted_at(completion.id() as u32);
                    let end = meter.sample_end(posted, now, || completion.timestamp())?;
                    meter.record(posted, end);
                    if H::TIMES_EACH {
                        hooks.time(qp_of(completion), completion.id() as u32, end);
                    }
                }
            }
            if unseen.is_empty() {
                break;
            }
        }
        meter.observe(now)?;
        if self.is_unordered {
            return self.retire_each(path, hooks, found);
        }
        // A completion frees all earlier requests of its queue pair, so only the last of a series matters.
        let one_qp = self.queues.len() == 1;
        let mut completed = 0;
        for index in if one_qp { found - 1 } else { 0 }..found {
            let qp = qp_of(&batch[index]);
            if batch.get(index + 1).is_some_and(|next| qp_of(next) == qp) {
                continue;
            }
            let queue = self.queues.get_mut(qp).ok_or_else(phantom)?;
            let freed = queue.window.retire(batch[index].id() as u32).ok_or_else(phantom)?;
            completed += freed.end - freed.start;
            hooks.retire(qp, freed);
            queue.fill(path, hooks)?;
        }
        self.remaining -= completed;
        self.completions += found as u64;
        Ok(completed)
    }

    /// Where each completion stands for its own request alone.
    #[inline(never)]
    fn retire_each(&mut self, path: &mut P, hooks: &mut impl SendHooks, found: usize) -> Result<u64> {
        let one_qp = self.queues.len() == 1;
        let mut batch = &self.batch[..found];
        while let [first, ..] = batch {
            let qp = qp_of(first);
            let len = if one_qp { found } else { batch.iter().take_while(|next| qp_of(*next) == qp).count() };
            let (series, rest) = batch.split_at(len);
            let queue = self.queues.get_mut(qp).ok_or_else(phantom)?;
            let freed = queue.window.retire_each(series, |completion| completion.id() as u32);
            hooks.retire(qp, freed.ok_or_else(phantom)?);
            queue.fill(path, hooks)?;
            batch = rest;
        }
        self.remaining -= found as u64;
        self.completions += found as u64;
        Ok(found as u64)
    }
}

/// Takes the next few of a batch that may have failed or be timed. In a long batch most are neither, and are passed
/// over four at a time. In a short one, as with sparse signaling, too many are timed for that to pay.
#[inline(always)]
fn next_notable<'a, C: WorkCompletion>(unseen: &mut &'a [C], batch_len: usize) -> &'a [C] {
    const SHORT_BATCH: usize = 8;
    if batch_len > SHORT_BATCH {
        while let Some((four, later)) = unseen.split_first_chunk::<4>() {
            *unseen = later;
            let has_error = four.iter().fold(false, |any, completion| any | completion.has_failed());
            if has_error || four.iter().fold(0, |ids, completion| ids | completion.id()) & TIMED != 0 {
                return four;
            }
        }
    }
    std::mem::take(unseen)
}

#[inline(always)]
fn qp_of(completion: &impl WorkCompletion) -> usize {
    ((completion.id() & !TIMED) >> QP_SHIFT) as usize
}

#[cold]
fn phantom() -> Error {
    failed!("the device completed a request that was not in flight, so its counts cannot be trusted; update its driver")
}
