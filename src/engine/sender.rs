//! Keeping send queues full: the one place that posts measured requests and retires them.

use std::ops::Range;

use super::{Meter, SendWindow};
use crate::device::{Chain, Opcode, Queues, Request, SendFlags, WorkCompletion};
use crate::error::{Error, Result, failed};
use crate::host::clock::{Clock, Ticks};

/// A request's id is this bit, its lane, and the low half of its number.
const TIMED: u64 = 1 << 63;
const QP_SHIFT: u32 = 32;

/// What differs from one message to the next. A lane is a queue pair, and numbers its messages from 0.
pub trait SendHooks {
    /// Returns the flags to post with, given the usual ones.
    #[inline(always)]
    fn prepare(&mut self, _lane: usize, _number: u64, _request: &mut Request, flags: SendFlags) -> SendFlags {
        flags
    }

    /// `now` is the time of the poll, if it found a timed message.
    #[inline(always)]
    fn retire(&mut self, _lane: usize, _numbers: Range<u64>, _now: Ticks) {}
}

/// The same message again and again.
pub struct NoHooks;

impl SendHooks for NoHooks {}

#[derive(Clone, Copy, Debug)]
pub struct SenderSpec {
    /// `None` where each request sets its own.
    pub op: Option<Opcode>,
    pub qps: usize,
    pub depth: u32,
    pub signal_every: u32,
    pub post_list: u32,
    pub poll_batch: usize,
    pub sges: u32,
    pub flags: SendFlags,
    /// The first signaled message after each this many is timed.
    pub time_every: Option<u64>,
}

struct SendQueue {
    index: usize,
    window: SendWindow,
    chain: Chain<Request>,
    flags: SendFlags,
    clock: Clock,
    time_every: u64,
    time_at: u64,
    /// Indexed by message number. The length is a power of two.
    stamps: Box<[Ticks]>,
}

impl SendQueue {
    #[inline(always)]
    fn fill(&mut self, queues: &mut impl Queues, traffic: &mut impl SendHooks) -> Result<()> {
        let Self { index, window, chain, flags, clock, time_every, time_at, stamps } = self;
        let index = *index;
        let flags = *flags;
        let mut prepare = |window: &mut SendWindow, request: &mut Request, ends_list: bool| {
            let number = window.posted();
            let flags = traffic.prepare(index, number, request, flags);
            let id = (index as u64) << QP_SHIFT | u64::from(number as u32);
            if !window.post(ends_list) {
                request.tag(id, flags);
            } else if number < *time_at {
                request.tag(id, flags.with(SendFlags::SIGNALED, true));
            } else {
                request.tag(id | TIMED, flags.with(SendFlags::SIGNALED, true));
                *time_at = number + *time_every;
                let stamp = &mut stamps[number as usize & (stamps.len() - 1)];
                *stamp = clock.now();
            }
        };
        if let [request] = chain.all() {
            for _ in window.posted()..window.limit() {
                prepare(window, request, false);
                queues.post_send(index, std::slice::from_mut(request))?;
            }
            return Ok(());
        }
        while let len @ 1.. = window.next_list() {
            let list = chain.tail(len);
            for (place, request) in list.iter_mut().enumerate() {
                prepare(window, request, place + 1 == len);
            }
            queues.post_send(index, list)?;
        }
        Ok(())
    }
}

pub struct Sender<Q: Queues> {
    op: Option<Opcode>,
    qps: Box<[SendQueue]>,
    batch: Box<[Q::WorkCompletion]>,
    /// Saturates for a run without a count.
    remaining: u64,
    completions: u64,
}

impl<Q: Queues> Sender<Q> {
    /// `build` sets what all of a lane's requests share.
    pub fn new(queues: &Q, spec: SenderSpec, mut build: impl FnMut(usize, &mut Request)) -> Self {
        let qp = |index| {
            let mut chain = Chain::sends(spec.op.unwrap_or(Opcode::Send), spec.post_list as usize, spec.sges as usize);
            for request in chain.all() {
                build(index, request);
                queues.aim(index, request);
            }
            let stamps = if spec.time_every.is_some() { spec.depth.next_power_of_two() } else { 1 };
            SendQueue {
                index,
                window: SendWindow::new(spec.depth, spec.signal_every, spec.post_list),
                chain,
                flags: spec.flags,
                clock: Clock::get(),
                time_every: spec.time_every.unwrap_or(0),
                time_at: if spec.time_every.is_some() { 0 } else { u64::MAX },
                stamps: vec![Ticks::MAX; stamps as usize].into(),
            }
        };
        let batch = vec![Q::WorkCompletion::default(); spec.poll_batch].into();
        Self { op: spec.op, qps: (0..spec.qps).map(qp).collect(), batch, remaining: 0, completions: 0 }
    }

    pub fn qps(&self) -> usize {
        self.qps.len()
    }

    #[inline(always)]
    pub fn window(&self, qp: usize) -> &SendWindow {
        &self.qps[qp].window
    }

    pub fn posted(&self) -> u64 {
        self.qps.iter().map(|qp| qp.window.posted()).sum()
    }

    pub fn completions(&self) -> u64 {
        self.completions
    }

    #[inline(always)]
    pub fn is_drained(&self) -> bool {
        self.remaining == 0
    }

    /// Sets out to post `count` more messages on each lane.
    pub fn extend(&mut self, count: u64) {
        self.change_ends(|qp| {
            qp.window.extend(count);
            if qp.time_every > 0 {
                qp.time_at = 0;
            }
        });
    }

    pub fn stop(&mut self) {
        self.change_ends(|qp| qp.window.stop());
    }

    fn change_ends(&mut self, change: impl Fn(&mut SendQueue)) {
        self.qps.iter_mut().for_each(change);
        self.remaining = self.qps.iter().fold(0, |sum, qp| sum.saturating_add(qp.window.remaining()));
    }

    /// Lets a lane post its first `credit` messages, and posts those that fit.
    #[inline(always)]
    pub fn allow(&mut self, queues: &mut Q, traffic: &mut impl SendHooks, qp: usize, credit: u64) -> Result<()> {
        let qp = &mut self.qps[qp];
        qp.window.allow(credit);
        qp.fill(queues, traffic)
    }

    #[inline(never)]
    pub fn fill(&mut self, queues: &mut Q, traffic: &mut impl SendHooks) -> Result<()> {
        self.qps.iter_mut().try_for_each(|qp| qp.fill(queues, traffic))
    }

    /// Polls once, and refills the lanes that it frees. Returns how many messages completed.
    #[inline(always)]
    pub fn reap(&mut self, queues: &mut Q, traffic: &mut impl SendHooks, meter: &mut Meter) -> Result<u64> {
        let found = queues.poll_send_cq(&mut self.batch[..])?;
        if found == 0 {
            return Ok(0);
        }
        let batch = &self.batch[..found];
        let mut any_bits = 0;
        let mut all_bits = u64::MAX;
        for completion in batch {
            if let Some(failure) = completion.failure() {
                return Err(failure.explain(&self.op.map_or("request".into(), |op| op.to_string()), qp_of(completion)));
            }
            any_bits |= completion.id();
            all_bits &= completion.id();
        }
        let mut now = 0;
        if any_bits & TIMED != 0 {
            now = meter.completion_time();
            for completion in batch.iter().filter(|completion| completion.id() & TIMED != 0) {
                let stamps = &self.qps.get(qp_of(completion)).ok_or_else(phantom)?.stamps;
                meter.record(stamps[completion.id() as usize & (stamps.len() - 1)], now);
            }
            meter.observe(now)?;
        }
        // Of a lane's completions in a row, the last says it all.
        let one_qp = ((any_bits ^ all_bits) & !TIMED) >> QP_SHIFT == 0;
        let mut completed = 0;
        for place in if one_qp { found - 1 } else { 0 }..found {
            let index = qp_of(&batch[place]);
            if batch.get(place + 1).is_some_and(|next| qp_of(next) == index) {
                continue;
            }
            let qp = self.qps.get_mut(index).ok_or_else(phantom)?;
            let freed = qp.window.retire(batch[place].id() as u32).ok_or_else(phantom)?;
            completed += freed.end - freed.start;
            traffic.retire(index, freed, now);
            qp.fill(queues, traffic)?;
        }
        self.remaining -= completed;
        self.completions += found as u64;
        Ok(completed)
    }
}

#[inline(always)]
fn qp_of(completion: &impl WorkCompletion) -> usize {
    ((completion.id() & !TIMED) >> QP_SHIFT) as usize
}

#[cold]
fn phantom() -> Error {
    failed!("the device completed a request that was not in flight, so its counts cannot be trusted; update its driver")
}
