//! Filling one queue pair's send queue.

use device::{BlockTable, Copies, DataPath, SendQueue, SendWr, SlotCycle};
use model::error::Result;

use super::timer::{PostTimer, plain_id};
use super::{SendHooks, phantom};
use crate::{MixDraw, SendWindow};

/// Setting a burst up costs about as much as it saves on this many messages.
const SHORTEST_BURST: u64 = 4;

pub struct QpSender<P: DataPath> {
    pub qp: usize,
    pub window: SendWindow,
    pub timer: PostTimer,
    /// As many as go with one doorbell.
    pub list: Box<[P::SendWr]>,
    /// Stays at the first slot.
    pub burst_wr: P::SendWr,
    /// A request for each part of a mix, unless those would take too much memory.
    pub parts: Box<[P::SendWr]>,
    pub slots: SlotCycle,
    /// What to make [`Self::copies`] of, where a poll makes room for too few lists to pay for a burst.
    pub to_copy: Option<P::SendWr>,
    /// Given where that is so, and the requests and the lists are alike.
    pub copies: Option<Copies<P::SendWr>>,
    /// A request of the list is for another slot each time that it is posted.
    pub list_moves: bool,
    /// The messages that the scenario allows, and those that the peer has receives for.
    pub allowed: u64,
    pub granted: u64,
}

impl<P: DataPath> QpSender<P> {
    /// Takes the id of a completion, and returns how many messages that has freed.
    #[inline(always)]
    pub fn retire(&mut self, hooks: &mut impl SendHooks, id: u64) -> Result<u64> {
        let freed = self.window.retire(id as u32).ok_or_else(phantom)?;
        let count = freed.end - freed.start;
        hooks.retire(self.qp, freed);
        Ok(count)
    }

    /// Posts all that the window allows.
    #[inline(always)]
    pub fn fill<H: SendHooks>(&mut self, path: &mut P, hooks: &mut H) -> Result<()> {
        let limit = self.window.limit();
        if H::BURSTS && self.post_copies(path, limit)? {
            return Ok(());
        }
        if H::BURSTS && self.window.posted() + SHORTEST_BURST <= limit {
            if !hooks.prepares() {
                self.post_burst(path, limit)?;
            } else if let Some(mix) = hooks.mix() {
                self.post_mixed_burst(path, mix, limit)?;
            } else if let Some(table) = hooks.blocks(self.qp) {
                self.post_block_burst(path, table, limit)?;
            }
        }
        if self.window.posted() >= limit {
            Ok(())
        } else if self.list.len() == 1 {
            self.post_singly(path, hooks, limit)
        } else {
            self.post_lists(path, hooks)
        }
    }

    /// Says whether that was all that could be posted.
    #[inline(always)]
    fn post_copies(&mut self, path: &mut P, limit: u64) -> Result<bool> {
        let Self { qp, window, timer, copies: Some(copies), .. } = self else { return Ok(false) };
        if !window.ends_signaled() {
            return Ok(false);
        }
        while let Some(numbers) = window.whole_list(limit) {
            copies.first_id = plain_id(*qp) | numbers.start & u64::from(u32::MAX);
            if timer.is_due_before(numbers.end) {
                copies.marked_id = copies.first_id + timer.mark(numbers.clone(), window.every());
            }
            if !path.send_queue(*qp)?.post_copies(copies)? {
                // The message that was to be timed has not gone.
                timer.time_the_next();
                self.copies = None;
                return Ok(false);
            }
            window.post_whole_list(numbers.end);
            if numbers.end == limit {
                return Ok(true);
            }
        }
        Ok(window.ends_beyond(limit))
    }

    #[inline(never)]
    fn post_burst(&mut self, path: &mut P, limit: u64) -> Result<()> {
        let Self { qp, window, timer, burst_wr, slots, .. } = self;
        let plain_id = plain_id(*qp);
        if let Some(mut burst) = window.burst(limit, *slots, move |number| timer.id_of(plain_id, number)) {
            path.send_queue(*qp)?.post_burst(burst_wr, &mut burst)?;
            *slots = burst.slots;
            window.post_burst(&burst);
        }
        Ok(())
    }

    #[inline(never)]
    fn post_mixed_burst(&mut self, path: &mut P, mix: &MixDraw, limit: u64) -> Result<()> {
        let Self { qp, window, timer, parts, .. } = self;
        let plain_id = plain_id(*qp);
        let id_of = move |number| timer.id_of(plain_id, number);
        if let Some(mut burst) = window.burst(limit, SlotCycle::FIXED, id_of) {
            path.send_queue(*qp)?.post_mixed_burst(parts, mix.drawer(*qp), &mut burst)?;
            window.post_burst(&burst);
        }
        Ok(())
    }

    #[inline(never)]
    fn post_block_burst(&mut self, path: &mut P, table: &BlockTable, limit: u64) -> Result<()> {
        let Self { qp, window, timer, burst_wr, .. } = self;
        let plain_id = plain_id(*qp);
        if let Some(mut burst) = window.burst(limit, SlotCycle::FIXED, move |number| timer.id_of(plain_id, number)) {
            path.send_queue(*qp)?.post_block_burst(burst_wr, table, &mut burst)?;
            window.post_burst(&burst);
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
            let id = if is_signaled { timer.id_of(plain_id(qp), number) } else { plain_id(qp) };
            wr.set_id(id, is_signaled);
            path.post_send(qp, std::slice::from_mut(wr))?;
        }
        Ok(())
    }

    #[inline(always)]
    fn post_lists(&mut self, path: &mut P, hooks: &mut impl SendHooks) -> Result<()> {
        while let len @ 1.. = self.window.next_list() {
            self.post_list(path, hooks, len)?;
        }
        Ok(())
    }

    #[inline(never)]
    fn post_list<H: SendHooks>(&mut self, path: &mut P, hooks: &mut H, len: usize) -> Result<()> {
        let Self { qp, window, timer, list, slots, list_moves, .. } = self;
        let plain_id = plain_id(*qp);

        let list = &mut list[..len];
        let first = window.posted();
        for (wr, number) in list.iter_mut().zip(first..) {
            prepare(hooks, *qp, number, *list_moves, slots, wr);
            wr.set_id(plain_id, false);
        }
        window.post_list(len, |number| list[(number - first) as usize].set_id(timer.id_of(plain_id, number), true));
        path.post_send(*qp, list)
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
