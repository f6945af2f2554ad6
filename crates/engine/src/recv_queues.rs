//! Keeping receive queues full.

use device::{DataPath, RecvWr, Sge, WorkCompletion};
use model::error::{Error, Result, failed};

use super::{CreditWriter, ReceiverSpec, SlotBuffer, SlotLayout};

/// Completions of one queue that follow each other are worth replacing together from about this many.
const LONG_SERIES: usize = 8;

type Credits<P> = Option<CreditWriter<P>>;

/// The receives that each of this many queues keeps ready to post, unless one list has more.
pub fn most_ready_receives(queues: usize) -> usize {
    (4096 / queues.max(1)).clamp(64, 1024)
}

#[inline(always)]
pub fn receive_id(qp: usize, slot: usize) -> u64 {
    (qp as u64) << 32 | slot as u64
}

#[inline(always)]
pub fn queue_in(id: u64) -> usize {
    (id >> 32) as usize
}

#[inline(always)]
pub fn slot_in(id: u64) -> usize {
    id as u32 as usize
}

#[cold]
pub fn never_posted() -> Error {
    failed!("the device completed a receive that was never posted; update its driver")
}

/// What all of a thread's receives have in common.
struct Receives {
    layout: SlotLayout,
    /// Of each. A write-with-immediate takes one, but puts nothing in it.
    buffer_bytes: usize,
    list_len: usize,
    /// A queue has one list, which is for other slots each time that it is posted.
    lists_move: bool,
}

impl Receives {
    #[inline(always)]
    fn point(&self, wr: &mut impl RecvWr, memory: Sge, qp: usize, slot: usize) {
        let offset = if self.buffer_bytes > 0 { self.layout.offset(0, slot) } else { 0 };
        wr.set(receive_id(qp, slot), memory.part(offset, self.buffer_bytes));
    }
}

struct RecvQueue<P: DataPath> {
    /// They are posted in turn, each with one doorbell, once as many receives are `waiting` to be replaced.
    lists: Box<[P::RecvWr]>,
    next_list: usize,
    waiting: usize,
    /// The receives' memory, and the slot of the next.
    memory: Sge,
    next_slot: usize,
}

impl<P: DataPath> RecvQueue<P> {
    /// Points the first `count` receives at the next slots.
    #[inline(never)]
    fn move_on(&mut self, receives: &Receives, qp: usize, count: usize) {
        let mut slot = self.next_slot;
        for wr in &mut self.lists[..count] {
            receives.point(wr, self.memory, qp, slot);
            slot = if slot + 1 < receives.layout.slots { slot + 1 } else { 0 };
        }
        self.next_slot = slot;
    }

    #[inline(always)]
    fn post_list(&mut self, path: &mut P, receives: &Receives, qp: usize, len: usize) -> Result<()> {
        let end = self.next_list + len;
        path.post_recv(qp, &mut self.lists[self.next_list..end])?;
        self.go_on_from(receives, qp, end);
        Ok(())
    }

    #[inline(always)]
    fn go_on_from(&mut self, receives: &Receives, qp: usize, next: usize) {
        self.next_list = next;
        if next == self.lists.len() {
            self.next_list = 0;
            if receives.lists_move {
                self.move_on(receives, qp, next);
            }
        }
    }

    /// Returns how many of these receives are left, which make no whole list.
    #[inline(never)]
    fn post_lists(&mut self, path: &mut P, receives: &Receives, qp: usize, mut left: usize) -> Result<usize> {
        while left >= receives.list_len {
            self.post_list(path, receives, qp, receives.list_len)?;
            left -= receives.list_len;
        }
        Ok(left)
    }

    #[inline(never)]
    fn post_singly(&mut self, path: &mut P, receives: &Receives, qp: usize, mut left: usize) -> Result<()> {
        while left > 0 {
            let end = self.lists.len().min(self.next_list + left);
            path.post_recv_singly(qp, &mut self.lists[self.next_list..end])?;
            left -= end - self.next_list;
            self.go_on_from(receives, qp, end);
        }
        Ok(())
    }

    /// Out of line, which leaves its caller's loop the registers.
    #[inline(never)]
    fn post_one_list(&mut self, path: &mut P, receives: &Receives, qp: usize) -> Result<()> {
        self.post_list(path, receives, qp, receives.list_len)
    }
}

/// One for each queue pair, or the one that they share.
pub struct RecvQueues<P: DataPath> {
    queues: Box<[RecvQueue<P>]>,
    receives: Receives,
}

impl<P: DataPath> RecvQueues<P> {
    /// Fills them. Slots that are checked are posted as they come free, by [`Self::reuse_slot_of`].
    pub fn new(path: &mut P, spec: &ReceiverSpec, slots: &SlotBuffer, are_checked: bool) -> Result<Self> {
        let layout = slots.layout;
        let buffer_bytes =
            if spec.op.is_send() { layout.size } else { 0 }.clamp(spec.buffer_limits.0, spec.buffer_limits.1);
        let list_len = spec.post_list as usize;
        // After this many, the lists and the slots both start anew.
        let slots_used = if buffer_bytes == 0 || are_checked { 1 } else { layout.slots };
        let ready = (list_len..=list_len.max(most_ready_receives(spec.recv_queues)))
            .step_by(list_len)
            .find(|len| len % slots_used == 0);
        let receives = Receives { layout, buffer_bytes, list_len, lists_move: ready.is_none() };
        let mut queues = Vec::new();
        for qp in 0..spec.recv_queues {
            let mut queue = RecvQueue::<P> {
                next_list: 0,
                lists: (0..ready.unwrap_or(list_len)).map(|_| P::RecvWr::default()).collect(),
                waiting: 0,
                memory: Sge::default(),
                next_slot: 0,
            };
            if buffer_bytes > 0 {
                queue.memory =
                    slots.ranges.part(qp, layout.offset(qp, 0), layout.offset(0, layout.slots - 1) + buffer_bytes);
            }
            for _ in 0..spec.depth {
                queue.move_on(&receives, qp, 1);
                path.post_recv(qp, &mut queue.lists[..1])?;
            }
            queue.move_on(&receives, qp, queue.lists.len());
            queues.push(queue);
        }
        Ok(Self { queues: queues.into(), receives })
    }

    #[inline(always)]
    pub fn len(&self) -> usize {
        self.queues.len()
    }

    #[inline(always)]
    pub fn first_receive(&mut self) -> &mut P::RecvWr {
        &mut self.queues[0].lists[0]
    }

    /// For before a receive is replaced. A shared queue completes out of order, and a checked slot must be posted only
    /// once at a time.
    pub fn reuse_slot_of(&mut self, id: u64) {
        let queue = &mut self.queues[queue_in(id)];
        self.receives.point(&mut queue.lists[queue.waiting], queue.memory, queue_in(id), slot_in(id));
    }

    /// Posts as many whole lists as this many more completed receives of one queue make up.
    #[inline(always)]
    pub fn replace(&mut self, path: &mut P, credits: &mut Credits<P>, qp: usize, count: usize) -> Result<()> {
        let queue = self.queues.get_mut(qp).ok_or_else(never_posted)?;
        let waiting = queue.waiting + count;
        if self.receives.list_len == 1 {
            queue.post_singly(path, &self.receives, qp, waiting)?;
        } else {
            queue.waiting = queue.post_lists(path, &self.receives, qp, waiting)?;
        }
        grant(credits, qp, waiting - queue.waiting)
    }

    /// As [`Self::replace`], for the completions of a poll.
    #[inline(always)]
    pub fn replace_all(&mut self, path: &mut P, credits: &mut Credits<P>, found: &[P::Completion]) -> Result<()> {
        let is_alike = |a: &P::Completion, b: &P::Completion| queue_in(a.id()) == queue_in(b.id());
        if let ([_], [first, ..]) = (&*self.queues, found) {
            self.replace(path, credits, queue_in(first.id()), found.len())
        } else if found.len() >= LONG_SERIES && found[1..LONG_SERIES].iter().all(|next| is_alike(&found[0], next)) {
            for series in found.chunk_by(is_alike) {
                self.replace(path, credits, queue_in(series[0].id()), series.len())?;
            }
            Ok(())
        } else if self.receives.list_len == 1 {
            self.replace_each(path, credits, found)
        } else {
            self.count_each(path, credits, found)
        }
    }

    /// For lists of one receive.
    #[inline(never)]
    fn replace_each(&mut self, path: &mut P, credits: &mut Credits<P>, found: &[P::Completion]) -> Result<()> {
        for completion in found {
            let qp = queue_in(completion.id());
            self.queues.get_mut(qp).ok_or_else(never_posted)?.post_list(path, &self.receives, qp, 1)?;
            grant(credits, qp, 1)?;
        }
        Ok(())
    }

    #[inline(never)]
    fn count_each(&mut self, path: &mut P, credits: &mut Credits<P>, found: &[P::Completion]) -> Result<()> {
        let (queues, list_len) = (&mut *self.queues, self.receives.list_len);
        for completion in found {
            let qp = queue_in(completion.id());
            let queue = queues.get_mut(qp).ok_or_else(never_posted)?;
            queue.waiting += 1;
            if queue.waiting == list_len {
                queue.waiting = 0;
                queue.post_one_list(path, &self.receives, qp)?;
                grant(credits, qp, list_len)?;
            }
        }
        Ok(())
    }
}

#[inline(always)]
fn grant<P: DataPath>(credits: &mut Credits<P>, qp: usize, receives: usize) -> Result<()> {
    credits.as_mut().map_or(Ok(()), |credits| credits.count_receives(qp, receives))
}
