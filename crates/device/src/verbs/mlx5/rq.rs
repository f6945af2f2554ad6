//! Writing receive WQEs, into a queue pair's own ring or into a shared receive queue.

use model::error::Result;

use super::barrier;
use super::library::dv;
use super::wqe::{SEGMENT_BYTES, Segment, data_segment, pair};
use crate::verbs::provider::refused;
use crate::{DomainId, Key, RecvWr, Sge, foreign_receive};

/// Ends a list of SGEs.
const INVALID_LKEY: u32 = 0x100;

#[derive(Default)]
pub struct Mlx5RecvWr {
    id: u64,
    segment: Segment,
    domain: DomainId,
}

impl RecvWr for Mlx5RecvWr {
    #[inline]
    fn set(&mut self, id: u64, local: Sge) {
        self.id = id;
        self.domain = local.key.domain();
        self.segment = if local.len > 0 { data_segment(local) } else { [pair(0, INVALID_LKEY), 0] };
    }
}

/// Each WQE has one SGE. In a shared queue it follows a segment that links the free WQEs.
pub struct Rq {
    start: *mut Segment,
    record: *mut u32,
    ids: Box<[u64]>,
    posted: u32,
    order: Order,
    domain: DomainId,
}

enum Order {
    /// WQEs complete in the order of the ring.
    Ring { completed: u32 },
    /// The card takes WQEs from the head of a list, and they may complete in any order. The tail stays unused.
    Linked { head: u16, tail: u16 },
}

/// A receive that has completed.
pub struct Received {
    pub id: u64,
    /// Its SGE.
    pub segment: *const Segment,
}

impl Rq {
    /// `None` for a layout other than the one that this writes.
    ///
    /// # Safety
    /// The layout is the provider's, of a queue in this domain that outlives the result and has no other writer.
    pub unsafe fn of_qp(layout: &dv::mlx5dv_qp, domain: DomainId) -> Option<Self> {
        if layout.rq.stride as usize != SEGMENT_BYTES || !layout.rq.wqe_cnt.is_power_of_two() {
            return None;
        }
        let ids = vec![u64::MAX; layout.rq.wqe_cnt as usize].into();
        let order = Order::Ring { completed: 0 };
        Some(Self { start: layout.rq.buf.cast(), record: layout.dbrec, ids, posted: 0, order, domain })
    }

    /// # Safety
    /// As for [`Self::of_qp`].
    pub unsafe fn shared(layout: &dv::mlx5dv_srq, domain: DomainId) -> Option<Self> {
        if layout.stride as usize != 2 * SEGMENT_BYTES || layout.head != 0 {
            return None;
        }
        let order = Order::Linked { head: 0, tail: layout.tail.try_into().ok()? };
        let ids = vec![u64::MAX; layout.tail as usize + 1].into();
        Some(Self { start: layout.buf.cast(), record: layout.dbrec, ids, posted: 0, order, domain })
    }

    /// For after the queue pair's RESET, which leaves a shared queue as it is.
    pub fn reset(&mut self) {
        if let Order::Ring { completed } = &mut self.order {
            *completed = 0;
            self.posted = 0;
        }
    }

    /// Where a shared queue's WQE has the index of the next.
    #[inline(always)]
    fn link(start: *mut Segment, index: u16) -> *mut u16 {
        start.wrapping_add(2 * usize::from(index)).cast::<u16>().wrapping_add(1)
    }

    /// Those before the first that is refused stay posted, but a ring that has no room for all takes none. `qp` is for the error.
    #[inline(always)]
    pub fn post<const SINGLY: bool>(&mut self, qp: usize, list: &[Mlx5RecvWr]) -> Result<()> {
        let Order::Ring { completed } = self.order else { return self.post_linked::<SINGLY>(qp, list) };
        let (start, record, ids, mut position) = (self.start, self.record, self.ids.as_mut_ptr(), self.posted);
        if position.wrapping_sub(completed) as usize + list.len() > self.ids.len() {
            return Err(refused("receive", qp, libc::ENOMEM));
        }
        let mask = self.ids.len() - 1;
        for wr in list {
            if !self.domain.admits(wr.domain) {
                self.announce(position);
                return Err(foreign_receive(qp));
            }
            // SAFETY: the ring has a power of two of WQEs and of ids, and the card has finished with this one. The
            // record stays mapped with the queue.
            unsafe {
                ids.add(position as usize & mask).write(wr.id);
                start.add(position as usize & mask).write(wr.segment);
                position = position.wrapping_add(1);
                if SINGLY {
                    write_record(record, position);
                }
            }
        }
        if SINGLY {
            self.posted = position
        } else {
            self.announce(position)
        }
        Ok(())
    }

    #[inline(always)]
    fn announce(&mut self, posted: u32) {
        self.posted = posted;
        // SAFETY: the record stays mapped with the queue.
        unsafe { write_record(self.record, posted) };
    }

    #[inline(never)]
    fn post_linked<const SINGLY: bool>(&mut self, qp: usize, wrs: &[Mlx5RecvWr]) -> Result<()> {
        for list in wrs.chunks(if SINGLY { 1 } else { usize::MAX }) {
            let linked = self.link_in(qp, list);
            self.announce(self.posted);
            linked?;
        }
        Ok(())
    }

    #[inline(always)]
    fn link_in(&mut self, qp: usize, list: &[Mlx5RecvWr]) -> Result<()> {
        let full = || refused("receive", qp, libc::ENOMEM);
        let Order::Linked { head, tail } = &mut self.order else { return Err(full()) };
        for wr in list {
            // Polling may copy to its address.
            if !self.domain.admits(wr.domain) {
                return Err(foreign_receive(qp));
            } else if head == tail {
                return Err(full());
            }
            *self.ids.get_mut(usize::from(*head)).ok_or_else(full)? = wr.id;
            // SAFETY: the index has an id, and so lies within the queue. The card has finished with that WQE.
            unsafe {
                self.start.add(2 * usize::from(*head) + 1).write(wr.segment);
                *head = u16::from_be(Self::link(self.start, *head).read());
            }
            self.posted = self.posted.wrapping_add(1);
        }
        Ok(())
    }

    /// Frees up to `most` of a ring's oldest WQEs, for as long as `has_completed` says so. Returns how many.
    #[inline(always)]
    pub fn complete_in_order(&mut self, most: usize, mut has_completed: impl FnMut(Received) -> bool) -> usize {
        let Order::Ring { completed } = &mut self.order else { return 0 };
        let first = *completed as usize & (self.ids.len() - 1);
        let most = most.min(self.posted.wrapping_sub(*completed) as usize).min(self.ids.len() - first);
        let (mut segment, mut count) = (self.start.wrapping_add(first), 0);
        for id in &self.ids[first..first + most] {
            if !has_completed(Received { id: *id, segment }) {
                break;
            }
            segment = segment.wrapping_add(1);
            count += 1;
        }
        *completed = completed.wrapping_add(count as u32);
        count
    }

    /// The receive that a ring completes next.
    #[inline(always)]
    pub fn oldest(&self) -> Option<Received> {
        let Order::Ring { completed } = self.order else { return None };
        if completed == self.posted {
            return None;
        }
        let index = completed as usize & (self.ids.len() - 1);
        // SAFETY: the ring has a power of two of ids.
        Some(Received { id: unsafe { *self.ids.get_unchecked(index) }, segment: self.start.wrapping_add(index) })
    }

    /// For after [`Self::oldest`] has found one.
    #[inline(always)]
    pub fn complete_oldest(&mut self) {
        if let Order::Ring { completed } = &mut self.order {
            *completed = completed.wrapping_add(1);
        }
    }

    /// Frees the WQE of a CQE that names this index. `None` if there is no such WQE.
    #[inline(always)]
    pub fn complete(&mut self, index: u16) -> Option<Received> {
        match &mut self.order {
            Order::Ring { .. } => self.oldest().inspect(|_| self.complete_oldest()),
            Order::Linked { tail, .. } => {
                let id = *self.ids.get(usize::from(index))?;
                // SAFETY: the tail is the queue's last WQE, or one that had an id.
                unsafe { Self::link(self.start, *tail).write(index.to_be()) };
                *tail = index;
                Some(Received { id, segment: self.start.wrapping_add(2 * usize::from(index) + 1) })
            }
        }
    }
}

/// # Safety
/// The record is that of a live receive queue.
#[inline(always)]
unsafe fn write_record(record: *mut u32, posted: u32) {
    barrier::after_writing_wqes();
    // SAFETY: the caller's promise.
    unsafe { record.write_volatile(u32::from(posted as u16).to_be()) };
}
