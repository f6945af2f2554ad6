//! Keeping send queues full: the one place that posts measured requests and retires them.

mod hooks;
mod one_by_one;
mod queue;
mod timer;

use device::{Copies, DataPath, SendWr, SlotCycle, WcError, WorkCompletion};
use model::error::{Error, Result, failed};
use model::hardware::Opcode;

pub use self::hooks::SendHooks;
use self::queue::{QpSender, move_to_next_slot};
use self::timer::{PostTimer, TIMED, are_of_one_qp, plain_id, qp_in, qp_of};
use super::{Meter, SendWindow};

/// A mix with more parts than this, on all of a thread's queue pairs together, sets each request as it is posted.
pub const MOST_READY_PARTS: usize = 4096;
/// Completions that are looked through together.
const FEW: usize = 4;
/// Setting a burst up costs about as much as it saves on this many lists.
const FEWEST_LISTS: usize = 4;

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
            wr.set_id(plain_id(qp), false);
            wr
        };
        let window = match spec.unordered_span {
            Some(span) => SendWindow::unordered(spec.depth, spec.post_list, span),
            None => SendWindow::new(spec.depth, spec.signal_every, spec.post_list),
        };
        let freed_by_a_poll = (spec.depth as usize).min(spec.poll_batch * spec.signal_every as usize);
        let times_one_of_a_list = spec.time_every != Some(1) || spec.signal_every == spec.post_list;
        let is_shallow = freed_by_a_poll < FEWEST_LISTS * spec.post_list as usize && times_one_of_a_list;
        let new_queue = |qp| QpSender {
            qp,
            window: window.clone(),
            to_copy: is_shallow.then(|| new_wr(qp)),
            copies: None,
            timer: PostTimer::new(spec.time_every, spec.unordered_span.unwrap_or(spec.depth)),
            list: (0..spec.post_list).map(|_| new_wr(qp)).collect(),
            burst_wr: new_wr(qp),
            parts: Box::default(),
            slots: SlotCycle::FIXED,
            list_moves: false,
            allowed: u64::MAX,
            granted: u64::MAX,
        };
        // A poll that has filled its batch does not look for more.
        let in_whole_lists = spec.depth - spec.depth % spec.post_list;
        let most_signaled = spec.qps * in_whole_lists.div_ceil(spec.signal_every) as usize;
        let batch = vec![P::Completion::default(); spec.poll_batch.min(most_signaled)].into();
        Self {
            op: spec.op,
            is_unordered: spec.unordered_span.is_some(),
            queues: (0..spec.qps).map(new_queue).collect(),
            batch,
            remaining: 0,
            completions: 0,
        }
    }

    /// Call this once, before the first message. The slots are for hooks that do not prepare each.
    pub fn cycle_through(&mut self, hooks: &impl SendHooks, slots_of: impl Fn(usize) -> SlotCycle) {
        for queue in &mut self.queues {
            queue.slots = slots_of(queue.qp);
            if let (Some(wr), false) = (queue.to_copy.take(), hooks.prepares()) {
                queue.copies = Copies::new(wr, queue.list.len() as u32, queue.window.every() as u32, queue.slots);
            }
            queue.list_moves = !queue.slots.repeats_after(queue.list.len() as u64);
            let mut slots = queue.slots;
            queue.list.iter_mut().for_each(|wr| move_to_next_slot(hooks, queue.qp, &mut slots, wr));
        }
    }

    /// Makes a request for each part of a mix. `initialise` is given the queue pair and the part.
    pub fn ready_parts(&mut self, path: &P, parts: usize, initialise: impl Fn(usize, usize, &mut P::SendWr)) {
        let ready = if parts * self.queues.len() <= MOST_READY_PARTS { parts } else { 0 };
        for queue in &mut self.queues {
            queue.copies = None;
            let new_wr = |part| {
                let mut wr = path.new_send_wr(Opcode::Send);
                initialise(queue.qp, part, &mut wr);
                wr.set_id(plain_id(queue.qp), false);
                wr
            };
            queue.parts = (0..ready).map(new_wr).collect();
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
        if H::TIMES_EACH || found > FEW || batch.iter().any(is_notable) {
            self.examine(hooks, meter, found)?;
        }
        if self.is_unordered {
            return self.retire_each(path, hooks, found);
        }
        // A completion frees all earlier requests of its queue pair, so only the last of a series matters.
        let before = self.remaining;
        self.completions += found as u64;
        match (&mut *self.queues, &self.batch[found - 1]) {
            ([only], last) if qp_of(last) == 0 => {
                self.remaining -= only.retire(hooks, last.id())?;
                only.fill(path, hooks)?;
            }
            _ => self.retire_series(path, hooks, found)?,
        }
        Ok(before - self.remaining)
    }

    #[inline(never)]
    fn retire_series(&mut self, path: &mut P, hooks: &mut impl SendHooks, found: usize) -> Result<()> {
        let mut rest = self.batch[..found].iter().map(WorkCompletion::id);
        let mut next = rest.next();
        while let Some(mut last) = next {
            let first = last;
            loop {
                next = rest.next();
                match next {
                    Some(id) if are_of_one_qp(first, id) => last = id,
                    _ => break,
                }
            }
            let queue = self.queues.get_mut(qp_in(last)).ok_or_else(phantom)?;
            self.remaining -= queue.retire(hooks, last)?;
            queue.fill(path, hooks)?;
        }
        Ok(())
    }

    /// Fails if one of the batch has, and takes the samples.
    #[inline(never)]
    fn examine<H: SendHooks>(&mut self, hooks: &mut H, meter: &mut Meter, found: usize) -> Result<()> {
        let batch = &self.batch[..found];
        let mut now = if H::TIMES_EACH { meter.completion_time() } else { 0 };
        let mut unseen = batch;
        while let Some(completion) = next_notable(&mut unseen) {
            let qp = qp_of(completion);
            if let Some(failure) = completion.error() {
                return Err(explain(failure, self.op, qp));
            }
            if now == 0 {
                now = meter.completion_time();
            }
            let posted = *self.queues.get_mut(qp).ok_or_else(phantom)?.timer.stamp_of(completion.id());
            let end = meter.sample_end(posted, now, || completion.timestamp())?;
            meter.record(posted, end);
            if H::TIMES_EACH && meter.has_card_clock() {
                hooks.time(qp, [completion.id() as u32].into_iter(), end);
            }
        }
        if H::TIMES_EACH && !meter.has_card_clock() {
            let mut rest = batch;
            while let Some((qp, series)) = next_series(&mut rest, self.queues.len() == 1) {
                self.queues.get(qp).ok_or_else(phantom)?;
                hooks.time(qp, series.iter().map(|completion| completion.id() as u32), now);
            }
        }
        meter.observe(now)
    }

    /// Where each completion stands for its own request alone.
    #[inline(never)]
    fn retire_each(&mut self, path: &mut P, hooks: &mut impl SendHooks, found: usize) -> Result<u64> {
        let one_qp = self.queues.len() == 1;
        let mut batch = &self.batch[..found];
        while let Some((qp, series)) = next_series(&mut batch, one_qp) {
            let queue = self.queues.get_mut(qp).ok_or_else(phantom)?;
            let freed = queue.window.retire_each(series, |completion| completion.id() as u32);
            hooks.retire(qp, freed.ok_or_else(phantom)?);
            queue.fill(path, hooks)?;
        }
        self.remaining -= found as u64;
        self.completions += found as u64;
        Ok(found as u64)
    }
}

/// Takes the next completions of a batch that are of one queue pair.
#[inline(always)]
fn next_series<'a, C: WorkCompletion>(rest: &mut &'a [C], one_qp: bool) -> Option<(usize, &'a [C])> {
    let qp = qp_of(rest.first()?);
    let len = if one_qp { rest.len() } else { 1 + rest[1..].iter().take_while(|next| qp_of(*next) == qp).count() };
    let series;
    (series, *rest) = rest.split_at(len);
    Some((qp, series))
}

#[inline(always)]
fn is_notable(completion: &impl WorkCompletion) -> bool {
    completion.has_failed() || completion.id() & TIMED != 0
}

/// Takes the next of a batch that has failed or is timed. In a long batch most are neither, and are passed over a few
/// at a time.
#[inline(always)]
fn next_notable<'a, C: WorkCompletion>(unseen: &mut &'a [C]) -> Option<&'a C> {
    while let Some((few, later)) = unseen.split_first_chunk::<FEW>() {
        let has_error = few.iter().fold(false, |any, completion| any | completion.has_failed());
        if has_error || few.iter().fold(0, |ids, completion| ids | completion.id()) & TIMED != 0 {
            break;
        }
        *unseen = later;
    }
    let index = unseen.iter().position(is_notable)?;
    let notable = &unseen[index];
    *unseen = &unseen[index + 1..];
    Some(notable)
}

#[cold]
fn explain(failure: WcError, op: Option<Opcode>, qp: usize) -> Error {
    failure.explain(&op.map_or("request".into(), |op| op.to_string()), qp)
}

#[cold]
pub(crate) fn phantom() -> Error {
    failed!("the device completed a request that was not in flight, so its counts cannot be trusted; update its driver")
}
