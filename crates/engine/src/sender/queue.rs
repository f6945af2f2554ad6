//! Filling one queue pair's send queue.

use device::{BlockTable, Burst, Copies, DataPath, SendQueue, SendWr, SlotCycle};
use model::error::Result;

use super::SendHooks;
use super::timer::PostTimer;
use crate::{MixDraw, SendWindow};

/// Of requests that differ. Setting it up costs about as much as it saves on this many.
const SHORTEST_BURST: u64 = 4;

pub struct QpSender<P: DataPath> {
    pub qp: usize,
    pub window: SendWindow,
    pub timer: PostTimer,
    /// Given where the requests differ in their slots and their markers at most.
    pub copies: Option<Copies<P::SendWr>>,
    /// Until the data path has declined one.
    pub tries_bursts: bool,
    /// As many as go with one doorbell.
    pub list: Box<[P::SendWr]>,
    /// A request for each part of a mix, unless those would take too much memory.
    pub parts: Box<[Copies<P::SendWr>]>,
    /// Those of the list.
    pub slots: SlotCycle,
    /// A request of the list is for another slot each time that it is posted.
    pub list_moves: bool,
    /// The messages that the scenario allows, and those that the peer has receives for.
    pub allowed: u64,
    pub granted: u64,
}

impl<P: DataPath> QpSender<P> {
    /// Posts all that the window allows.
    #[inline(always)]
    pub fn fill<H: SendHooks>(&mut self, path: &mut P, hooks: &mut H) -> Result<()> {
        if H::BURSTS { self.fill_in_bursts(path, hooks) } else { self.post_each(path, hooks) }
    }

    #[inline(never)]
    fn fill_in_bursts(&mut self, path: &mut P, hooks: &mut impl SendHooks) -> Result<()> {
        if self.tries_bursts
            && let Some(end) = self.window.burst_end()
        {
            let Self { qp, window, timer, copies, .. } = self;
            if let (Some(copies), false) = (copies, hooks.prepares()) {
                let before = window.posted();
                self.tries_bursts = post_and_time(
                    window,
                    timer,
                    end,
                    #[inline(always)]
                    |burst| path.send_queue(*qp)?.post_copies(copies, burst),
                )?;
                if window.posted() > before {
                    window.stay_calm_before(timer.next, timer.oldest);
                }
                if window.is_last(end) {
                    return self.post_last(path, hooks);
                }
            } else if window.posted() + SHORTEST_BURST <= end {
                if let Some(mix) = hooks.mix() {
                    self.tries_bursts = self.post_parts(path, mix, end)?;
                } else if let Some(table) = hooks.blocks(self.qp) {
                    self.tries_bursts = self.post_blocks(path, table, end)?;
                }
            }
        }
        self.post_each(path, hooks)
    }

    /// The list takes the slots that the copies would have taken.
    #[cold]
    fn post_last(&mut self, path: &mut P, hooks: &mut impl SendHooks) -> Result<()> {
        self.slots.skip_to(self.window.posted());
        self.post_each(path, hooks)?;
        if let Some(copies) = &mut self.copies {
            copies.skip_to(self.window.posted());
        }
        Ok(())
    }

    #[inline(never)]
    fn post_parts(&mut self, path: &mut P, mix: &MixDraw, end: u64) -> Result<bool> {
        let Self { qp, window, timer, parts, .. } = self;
        post_and_time(window, timer, end, |burst| {
            let mut drawer = mix.drawer(*qp);
            path.send_queue(*qp)?.post_parts(
                parts,
                #[inline(always)]
                move |parts| drawer.draw(parts),
                burst,
            )
        })
    }

    #[inline(never)]
    fn post_blocks(&mut self, path: &mut P, table: &BlockTable, end: u64) -> Result<bool> {
        let Self { qp, window, timer, list, .. } = self;
        list[0].set_id(window.id_of(0), false);
        post_and_time(window, timer, end, |burst| path.send_queue(*qp)?.post_blocks(&list[0], table, burst))
    }

    /// Sets each request as it is posted.
    #[inline(always)]
    fn post_each(&mut self, path: &mut P, hooks: &mut impl SendHooks) -> Result<()> {
        let limit = self.window.limit();
        if self.window.posted() >= limit {
            return Ok(());
        } else if self.list.len() == 1 {
            return self.post_singly(path, hooks, limit);
        }
        while let len @ 1.. = self.window.next_list() {
            self.post_list(path, hooks, len)?;
        }
        Ok(())
    }

    #[inline(never)]
    fn post_singly<H: SendHooks>(&mut self, path: &mut P, hooks: &mut H, limit: u64) -> Result<()> {
        let Self { qp, window, timer, list, slots, list_moves, .. } = self;
        let (qp, [wr]) = (*qp, &mut list[..]) else { return Ok(()) };
        while window.posted() < limit {
            let number = window.posted();
            let is_signaled = window.post_one();
            prepare(hooks, qp, number, *list_moves, slots, wr);
            wr.set_id(window.id_of(number), is_signaled);
            if is_signaled {
                timer.stamp_if_due(number);
            }
            path.post_send(qp, std::slice::from_mut(wr))?;
        }
        Ok(())
    }

    #[inline(never)]
    fn post_list<H: SendHooks>(&mut self, path: &mut P, hooks: &mut H, len: usize) -> Result<()> {
        let Self { qp, window, timer, list, slots, list_moves, .. } = self;
        let list = &mut list[..len];
        let (first, any_id) = (window.posted(), window.id_of(0));
        for (wr, number) in list.iter_mut().zip(first..) {
            prepare(hooks, *qp, number, *list_moves, slots, wr);
            wr.set_id(any_id, false);
        }
        window.post_list(len, |number, id| {
            list[(number - first) as usize].set_id(id, true);
            timer.stamp_if_due(number);
        });
        path.post_send(*qp, list)
    }
}

/// Posts the whole lists before `end`. A timed message's list starts a burst, so the clock is read just before it.
/// Returns false if the data path declines.
#[inline(always)]
fn post_and_time(
    window: &SendWindow,
    timer: &mut PostTimer,
    end: u64,
    mut post: impl FnMut(Burst) -> Result<()>,
) -> Result<bool> {
    let mut until = if timer.next < end { window.first_signaled_from(timer.next).min(end) } else { end };
    loop {
        let before = window.posted();
        if let Some(burst) = window.burst(until) {
            post(burst)?;
            if window.posted() == before {
                return Ok(false);
            }
        }
        if window.burst(end).is_none() {
            return Ok(true);
        }
        let number = until;
        until = end.min(number + timer.every);
        timer.stamp(number);
    }
}

/// What is done to each request that is not posted in a burst.
#[inline(always)]
fn prepare(
    hooks: &mut impl SendHooks,
    qp: usize,
    number: u64,
    moves: bool,
    slots: &mut SlotCycle,
    wr: &mut impl SendWr,
) {
    if hooks.prepares() {
        hooks.prepare(qp, number, wr);
    } else if moves {
        move_to_next_slot(hooks, qp, slots, wr);
    }
}

#[inline(always)]
pub fn move_to_next_slot(hooks: &impl SendHooks, qp: usize, slots: &mut SlotCycle, wr: &mut impl SendWr) {
    if !wr.move_to_next_slot(slots) {
        hooks.move_to(qp, slots.advance(), wr);
    }
}
