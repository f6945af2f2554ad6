//! Keeping send queues full: the one place that posts measured requests and retires them.

mod hooks;
mod one_by_one;
mod poll;
mod queue;
mod timer;

use device::{DataPath, SendWr, SlotCycle, WcError};
use model::error::{Error, Result, failed};
use model::hardware::Opcode;

pub use self::hooks::SendHooks;
use self::queue::{QpSender, move_to_next_slot};
use self::timer::PostTimer;
use super::{SendBuffers, SendWindow};

/// A mix with more parts than this, on all of a thread's queue pairs together, sets each request as it is posted.
pub const MOST_READY_PARTS: usize = 4096;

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

/// Keeps one thread's send queues as full as their windows allow.
pub struct Sender<P: DataPath> {
    op: Option<Opcode>,
    is_unordered: bool,
    /// There is one queue pair, or few messages are timed.
    goes_by_series: bool,
    queues: Box<[QpSender<P>]>,
    batch: Box<[P::Completion]>,
    /// Messages yet to be posted or to complete. Saturates for a run without a count.
    remaining: u64,
    completions: u64,
}

impl<P: DataPath> Sender<P> {
    /// `initialise` is called once for each work request, with its queue pair.
    pub fn new(path: &P, spec: SenderSpec, initialise: impl Fn(usize, &mut P::SendWr)) -> Self {
        let signal_every = if spec.unordered_span.is_some() { 1 } else { spec.signal_every.into() };
        let new_queue = |qp| {
            let window = match spec.unordered_span {
                Some(span) => SendWindow::unordered(qp, spec.depth, spec.post_list, span),
                None => SendWindow::new(qp, spec.depth, spec.signal_every, spec.post_list),
            };
            let new_wr = |_| new_wr(path, spec.op, &window, |wr| initialise(qp, wr));
            QpSender {
                qp,
                list: (0..spec.post_list).map(new_wr).collect(),
                window,
                copies: None,
                tries_bursts: true,
                timer: PostTimer::new(spec.time_every, signal_every, spec.unordered_span.unwrap_or(spec.depth)),
                parts: Box::default(),
                slots: SlotCycle::FIXED,
                list_moves: false,
                allowed: u64::MAX,
                granted: u64::MAX,
            }
        };
        // A poll that has filled its batch does not look for more.
        let in_whole_lists = spec.depth - spec.depth % spec.post_list;
        let most_signaled = spec.qps * in_whole_lists.div_ceil(spec.signal_every) as usize;
        let batch = vec![P::Completion::default(); spec.poll_batch.min(most_signaled)].into();
        Self {
            op: spec.op,
            is_unordered: spec.unordered_span.is_some(),
            goes_by_series: spec.qps == 1 || spec.time_every != Some(1),
            queues: (0..spec.qps).map(new_queue).collect(),
            batch,
            remaining: 0,
            completions: 0,
        }
    }

    /// For messages from slots that they go through in turn.
    pub fn over_slots(path: &P, spec: SenderSpec, buffers: &SendBuffers) -> Self {
        let mut sender = Self::new(path, spec, |qp, wr| buffers.point_at_slot(qp, 0, wr));
        for queue in &mut sender.queues {
            queue.slots = buffers.slot_cycle(queue.qp);
            let first = new_wr(path, spec.op, &queue.window, |wr| buffers.point_at_slot(queue.qp, 0, wr));
            queue.copies = path.new_copies(queue.qp, first, queue.slots);
            queue.list_moves = !queue.slots.repeats_after(queue.list.len() as u64);
            let mut slots = queue.slots;
            queue.list.iter_mut().for_each(|wr| move_to_next_slot(buffers, queue.qp, &mut slots, wr));
        }
        sender
    }

    /// Makes a request for each part of a mix. `initialise` is given the queue pair and the part.
    pub fn ready_parts(&mut self, path: &P, parts: usize, initialise: impl Fn(usize, usize, &mut P::SendWr)) {
        let ready = if parts * self.queues.len() <= MOST_READY_PARTS { parts } else { 0 };
        for queue in &mut self.queues {
            queue.copies = None;
            let new_part = |part| new_wr(path, None, &queue.window, |wr| initialise(queue.qp, part, wr));
            let parts = (0..ready).map(|part| path.new_copies(queue.qp, new_part(part), SlotCycle::FIXED));
            queue.parts = parts.collect::<Option<_>>().unwrap_or_default();
        }
    }

    /// The messages, from a queue pair's first, that it has room for now.
    #[inline(always)]
    pub fn room_until(&self, qp: usize) -> u64 {
        let queue = &self.queues[qp];
        queue.window.room_until().min(queue.granted)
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

    pub fn windows(&self) -> impl Iterator<Item = &SendWindow> {
        self.queues.iter().map(|queue| &queue.window)
    }

    pub fn posted(&self) -> u64 {
        self.windows().map(SendWindow::posted).sum()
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
            queue.timer.time_the_next();
        });
    }

    /// For a queue pair that has posted all it had.
    #[inline(never)]
    pub fn extend_and_fill(&mut self, path: &mut P, hooks: &mut impl SendHooks, qp: usize, count: u64) -> Result<()> {
        self.queues[qp].window.extend(count);
        self.remaining += count;
        self.queues[qp].fill(path, hooks)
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
}

fn new_wr<P: DataPath>(
    path: &P,
    op: Option<Opcode>,
    window: &SendWindow,
    initialise: impl FnOnce(&mut P::SendWr),
) -> P::SendWr {
    let mut wr = path.new_send_wr(op.unwrap_or(Opcode::Send));
    initialise(&mut wr);
    wr.set_id(window.id_of(0), false);
    wr
}

#[cold]
fn explain(failure: WcError, op: Option<Opcode>, qp: usize) -> Error {
    failure.explain(&op.map_or("request".into(), |op| op.to_string()), qp)
}

#[cold]
pub(crate) fn phantom() -> Error {
    failed!("the device completed a request that was not in flight, so its counts cannot be trusted; update its driver")
}
