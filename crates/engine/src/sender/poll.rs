//! Retiring the messages that have completed, and taking their samples.

use device::host::clock::Ticks;
use device::{DataPath, QP_BITS, SendQueue, Series, WorkCompletion, has_any_failed};
use model::error::{Error, Result};

use super::queue::QpSender;
use super::{SendHooks, Sender, explain, phantom};
use crate::Meter;

const QP_MASK: u64 = (1 << QP_BITS) - 1;

impl<P: DataPath> Sender<P> {
    /// Polls once, and refills the queue pairs that it frees. Returns how many messages completed.
    #[inline(always)]
    pub fn poll_and_refill<H: SendHooks>(&mut self, path: &mut P, hooks: &mut H, meter: &mut Meter) -> Result<u64> {
        if hooks.credits().is_some() {
            self.take_credits(path, hooks)?;
        }
        if self.is_unordered || meter.has_card_clock() {
            return self.poll_each(path, hooks, meter);
        }
        self.poll_in_order(path, hooks, meter)
    }

    /// Whether [`Self::run_in_order`] may be called.
    pub fn goes_in_order(&self, hooks: &mut impl SendHooks, meter: &Meter) -> bool {
        hooks.credits().is_none() && !self.is_unordered && !meter.has_card_clock()
    }

    /// Polls, counts and idles, until the meter has news or the last message has completed.
    #[inline(never)]
    pub fn run_in_order(&mut self, path: &mut P, hooks: &mut impl SendHooks, meter: &mut Meter) -> Result<()> {
        while !meter.has_news() && !self.is_drained() {
            match self.poll_in_order(path, hooks, meter)? {
                0 => _ = meter.idle(path)?,
                completed => meter.count(completed),
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn poll_in_order<H: SendHooks>(&mut self, path: &mut P, hooks: &mut H, meter: &mut Meter) -> Result<u64> {
        // One series at a time would make a queue pair's samples wait while another is refilled.
        let goes_by_series = if H::TIMES_EACH { self.queues.len() == 1 } else { self.goes_by_series };
        match if goes_by_series { path.take_send_series(self.batch.len()) } else { Series::NeedsPoll } {
            Series::Empty => Ok(0),
            Series::NeedsPoll => self.poll_batch(path, hooks, meter),
            Series::Good { last_id, completions } => {
                self.completions += completions as u64;
                let queue = self.queues.get_mut(qp_in(last_id)).ok_or_else(phantom)?;
                let completed = queue.retire_and_fill(path, hooks, meter, last_id, &mut 0)?;
                self.remaining -= completed;
                Ok(completed)
            }
        }
    }

    #[inline(always)]
    fn poll_batch(&mut self, path: &mut P, hooks: &mut impl SendHooks, meter: &mut Meter) -> Result<u64> {
        let filled = path.poll_send_cq(&mut self.batch)?;
        if filled == 0 {
            return Ok(0);
        } else if has_any_failed(&self.batch[..filled]) {
            return Err(self.first_failure(filled));
        }
        self.completions += filled as u64;
        // A completion frees all earlier requests of its queue pair, so only the last of a series matters.
        let completed = match (&mut *self.queues, self.batch[filled - 1].id()) {
            ([only], last) if qp_in(last) == 0 => only.retire_and_fill(path, hooks, meter, last, &mut 0)?,
            _ => self.retire_series(path, hooks, meter, filled)?,
        };
        self.remaining -= completed;
        Ok(completed)
    }

    #[inline(always)]
    fn retire_series(
        &mut self,
        path: &mut P,
        hooks: &mut impl SendHooks,
        meter: &mut Meter,
        filled: usize,
    ) -> Result<u64> {
        let (mut rest, mut completed, mut now) = (&self.batch[..filled], 0, 0);
        while let [first, later @ ..] = rest {
            let mut last = first.id();
            rest = later;
            while let [next, later @ ..] = rest
                && (next.id() ^ last) & QP_MASK == 0
            {
                (last, rest) = (next.id(), later);
            }
            let queue = self.queues.get_mut(qp_in(last)).ok_or_else(phantom)?;
            completed += queue.retire_and_fill(path, hooks, meter, last, &mut now)?;
        }
        Ok(completed)
    }

    /// Where each completion has something of its own to tell: its stamp, or that its request alone has ended.
    #[inline(never)]
    fn poll_each<H: SendHooks>(&mut self, path: &mut P, hooks: &mut H, meter: &mut Meter) -> Result<u64> {
        let found = path.poll_send_cq(&mut self.batch)?;
        if found == 0 {
            return Ok(0);
        }
        let (mut rest, mut completed, mut now) = (&self.batch[..found], 0, 0);
        if has_any_failed(rest) {
            return Err(self.first_failure(found));
        }
        while let Some((qp, series)) = next_series(&mut rest, self.queues.len() == 1) {
            let queue = self.queues.get_mut(qp).ok_or_else(phantom)?;
            for completion in series {
                let number = number_in(completion.id());
                let mut end = None;
                if let Some(posted) = queue.timer.take(number) {
                    let polled = poll_time(meter, &mut now)?;
                    let sample_end = meter.sample_end(posted, polled, || completion.timestamp())?;
                    meter.record(posted, sample_end);
                    end = Some(sample_end);
                }
                if H::TIMES_EACH {
                    hooks.time(qp, [number].into_iter(), end.map_or_else(|| poll_time(meter, &mut now), Ok)?);
                }
            }
            let freed = if self.is_unordered {
                queue.window.retire_each(series, |completion| number_in(completion.id()))
            } else {
                queue.window.retire(number_in(series[series.len() - 1].id()))
            };
            let freed = freed.ok_or_else(phantom)?;
            completed += if self.is_unordered { series.len() as u64 } else { freed.end - freed.start };
            hooks.retire(qp, freed);
            queue.fill(path, hooks)?;
        }
        self.remaining -= completed;
        self.completions += found as u64;
        Ok(completed)
    }

    #[cold]
    fn first_failure(&self, filled: usize) -> Error {
        for completion in &self.batch[..filled] {
            if let Some(failure) = completion.error() {
                return explain(failure, self.op, qp_in(completion.id()));
            }
        }
        phantom()
    }
}

impl<P: DataPath> QpSender<P> {
    /// Takes the id of a completion, and returns how many messages that has freed. See [`poll_time`] for `now`.
    #[inline(always)]
    fn retire_and_fill<H: SendHooks>(
        &mut self,
        path: &mut P,
        hooks: &mut H,
        meter: &mut Meter,
        id: u64,
        now: &mut Ticks,
    ) -> Result<u64> {
        if H::BURSTS
            && !H::TIMES_EACH
            && let Some(copies) = &mut self.copies
            && let Some((count, burst)) = self.window.retire_calmly(number_in(id))
        {
            if let Some(burst) = burst {
                path.send_queue(qp_in(id))?.post_copies(copies, burst)?;
            }
            return Ok(count);
        }
        self.retire_with_care(path, hooks, meter, id, now)
    }

    #[inline(never)]
    fn retire_with_care<H: SendHooks>(
        &mut self,
        path: &mut P,
        hooks: &mut H,
        meter: &mut Meter,
        id: u64,
        now: &mut Ticks,
    ) -> Result<u64> {
        let freed = self.window.retire(number_in(id)).ok_or_else(phantom)?;
        let count = freed.end - freed.start;
        if H::TIMES_EACH {
            let first = freed.start as u32;
            hooks.time(self.qp, (0..count as u32).map(|index| first.wrapping_add(index)), poll_time(meter, now)?);
        }
        while self.timer.oldest < freed.end {
            let now = poll_time(meter, now)?;
            meter.record(self.timer.take_oldest(), now);
        }
        hooks.retire(self.qp, freed);
        self.fill(path, hooks)?;
        Ok(count)
    }
}

/// The clock is read once for a poll, and only if a sample needs it. `now` is 0 until then.
#[inline(always)]
fn poll_time(meter: &mut Meter, now: &mut Ticks) -> Result<Ticks> {
    if *now == 0 {
        *now = meter.completion_time();
        meter.observe(*now)?;
    }
    Ok(*now)
}

#[inline(always)]
fn qp_in(id: u64) -> usize {
    (id & QP_MASK) as usize
}

/// The low 32 bits of the message's number.
#[inline(always)]
fn number_in(id: u64) -> u32 {
    (id >> QP_BITS) as u32
}

/// Takes the next completions of a batch that are of one queue pair.
#[inline(always)]
fn next_series<'a, C: WorkCompletion>(rest: &mut &'a [C], one_qp: bool) -> Option<(usize, &'a [C])> {
    let qp = qp_in(rest.first()?.id());
    let len = if one_qp { rest.len() } else { rest.iter().take_while(|next| qp_in(next.id()) == qp).count() };
    let series;
    (series, *rest) = rest.split_at(len);
    Some((qp, series))
}
