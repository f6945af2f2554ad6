//! Turning CQEs into work completions.

use ibverbs_sys::ibv_wc_status as wc;

use super::cq::{Cq, Cqe, Likeness, NewCqes, OWNER_BIT, PAYLOAD_BITS, kind};
use super::rq::{Received, Rq};
use super::sq::Sq;
use crate::Series;
use crate::verbs::completion::{VerbsCompletion, WITH_IMMEDIATE};

/// What a poll returns for a CQE that belongs to nothing that was posted.
const UNEXPECTED: i32 = -1;
/// Setting a series of receives up costs about as much as it saves on this many.
const SHORTEST_SERIES: usize = 3;

/// Finds a queue pair's index by its QPN. QPNs mostly follow each other, so their low bits are the hash.
pub struct QpnTable {
    /// QPNs and indices. At least half are [`Self::EMPTY`], and the length is a power of two.
    entries: Box<[(u32, u32)]>,
    mask: usize,
}

impl QpnTable {
    /// A QPN has only 24 bits.
    const EMPTY: u32 = u32::MAX;

    pub fn new(qpns: &[u32]) -> Self {
        let len = (2 * qpns.len()).next_power_of_two();
        let mut entries = vec![(Self::EMPTY, 0); len];
        for (qpn, qp) in qpns.iter().zip(0..) {
            let mut place = *qpn as usize % len;
            while entries[place].0 != Self::EMPTY {
                place = (place + 1) % len;
            }
            entries[place] = (*qpn, qp);
        }
        Self { entries: entries.into(), mask: len - 1 }
    }

    #[inline(always)]
    fn find(&self, qpn: u32) -> Option<usize> {
        let mut place = qpn as usize;
        loop {
            // SAFETY: the mask is one less than the length.
            match unsafe { *self.entries.get_unchecked(place & self.mask) } {
                (found, qp) if found == qpn => return Some(qp as usize),
                (Self::EMPTY, _) => return None,
                _ => place += 1,
            }
        }
    }

    #[inline(always)]
    fn find_among<'a>(&self, sqs: &'a mut [Sq], cqe: &Cqe) -> Option<&'a mut Sq> {
        match sqs {
            [only] => cqe.has_qpn(only.big_endian_qpn).then_some(only),
            _ => sqs.get_mut(self.find(cqe.qpn())?),
        }
    }

    /// There is one for each queue pair, or one that they share.
    #[inline(always)]
    fn find_rq<'a>(&self, rqs: &'a mut [Rq], cqe: &Cqe) -> Option<&'a mut Rq> {
        match rqs {
            [only] => Some(only),
            _ => rqs.get_mut(self.find(cqe.qpn())?),
        }
    }
}

/// Returns how many completions it filled, or a negative number.
#[inline(always)]
pub fn poll_sends(cq: &mut Cq, sqs: &mut [Sq], qpns: &QpnTable, completions: &mut [VerbsCompletion]) -> i32 {
    let (mut cqes, most) = cq.new_cqes();
    let room = most.min(completions.len());
    let mut found = 0;
    while found < room {
        // SAFETY: no more are taken than there is room for, and none is used after `consume`.
        let Some(cqe) = (unsafe { cqes.next_request() }) else { break };
        let Some(sq) = qpns.find_among(sqs, cqe) else { return UNEXPECTED };
        let (receipt, completion) = (sq.ring.receipt(cqe.wqe_index()), &mut completions[found]);
        (completion.id, completion.status, completion.timestamp) = (receipt.id, wc::IBV_WC_SUCCESS, cqe.timestamp());
        sq.freed = receipt.end;
        found += 1;
    }
    if found > 0 {
        // SAFETY: that many were taken.
        unsafe { cq.consume(found, cqes) };
        return found as i32;
    }
    // SAFETY: as above.
    match (completions.first_mut(), unsafe { cqes.next() }) {
        (Some(completion), Some(cqe)) => unsafe { take_unusual_send(cq, cqe, cqes, sqs, qpns, completion) },
        _ => 0,
    }
}

#[inline(always)]
pub fn take_series(cq: &mut Cq, sqs: &mut [Sq], qpns: &QpnTable, most: usize) -> Series {
    let (mut cqes, _) = cq.new_cqes();
    // SAFETY: one may always be taken, and more within the lap. None is used after `consume`.
    unsafe {
        let Some(mut cqe) = cqes.next_request() else {
            return if cq.is_empty() { Series::Empty } else { Series::NeedsPoll };
        };
        let Some(sq) = qpns.find_among(sqs, cqe) else { return Series::NeedsPoll };
        let (like, mut completions) = (cqe.likeness(), 1);
        if !cq.ends_before(&cqes) && cqes.is_next_of_same_qp(like) {
            let room = cq.new_cqes().1.min(most);
            while completions < room && cqes.is_next_of_same_qp(like) {
                cqe = cqes.advance();
                completions += 1;
            }
        }
        let receipt = sq.ring.receipt(cqe.wqe_index());
        sq.freed = receipt.end;
        cq.consume(completions, cqes);
        Series::Good { last_id: receipt.id, completions }
    }
}

/// Takes the next CQE, if it is of this queue's request and that succeeded. Returns the request's id.
#[inline(always)]
pub fn take_request(cq: &mut Cq, sq: &mut Sq) -> Option<u64> {
    let (mut cqes, _) = cq.new_cqes();
    // SAFETY: one may always be taken, and it is not used after `consume`.
    unsafe {
        let cqe = cqes.next_request().filter(|cqe| cqe.has_qpn(sq.big_endian_qpn))?;
        let receipt = sq.ring.receipt(cqe.wqe_index());
        sq.freed = receipt.end;
        cq.consume(1, cqes);
        Some(receipt.id)
    }
}

/// Takes the next CQE, if it is of a receive that succeeded in this ring. Returns the receive's id.
#[inline(always)]
pub fn take_receive(cq: &mut Cq, rq: &mut Rq) -> Option<u64> {
    let (mut cqes, _) = cq.new_cqes();
    // SAFETY: one may always be taken, and it is not used after `consume`. The receive has not been posted again.
    unsafe {
        let (cqe, received) = (cqes.next_receive()?, rq.oldest()?);
        if deliver(cqe, cq.slot_bytes, &received) != wc::IBV_WC_SUCCESS {
            return None;
        }
        rq.complete_oldest();
        cq.consume(1, cqes);
        Some(received.id)
    }
}

/// # Safety
/// The CQE is the only one that was taken from the queue, and `rest` follows it.
#[cold]
unsafe fn take_unusual_send(
    cq: &mut Cq,
    cqe: &Cqe,
    rest: NewCqes,
    sqs: &mut [Sq],
    qpns: &QpnTable,
    completion: &mut VerbsCompletion,
) -> i32 {
    let found = match (cqe.kind(), qpns.find_among(sqs, cqe)) {
        // It has come since the poll looked.
        (kind::REQUEST, _) => return 0,
        (kind::DISCARDED, _) => 0,
        (kind::REQUEST_ERROR, Some(sq)) => {
            completion.id = sq.complete_with_error(cqe.wqe_index());
            (completion.status, completion.vendor_code) = cqe.error();
            1
        }
        _ => return UNEXPECTED,
    };
    // SAFETY: the caller's promise.
    unsafe { cq.consume(1, rest) };
    found
}

/// As [`poll_sends`].
#[inline(always)]
pub fn poll_receives(
    cq: &mut Cq,
    rqs: &mut [Rq],
    qpns: &QpnTable,
    has_details: bool,
    completions: &mut [VerbsCompletion],
) -> i32 {
    let (mut cqes, most) = cq.new_cqes();
    let room = most.min(completions.len());
    if room == 0 {
        return 0;
    }
    // SAFETY: no more are taken than were allowed, and none is used after `consume`.
    unsafe {
        let Some(first) = { cqes }.next() else { return 0 };
        let take = if has_details { take_receives::<true> } else { take_receives::<false> };
        let found = take(&cq.unread, rqs, qpns, &mut completions[..room]);
        cqes.skip(found.max(1));
        if found > 0 {
            cq.consume(found, cqes);
            return found as i32;
        }
        let Some(has_failed) = take_unusual_receive(first, qpns.find_rq(rqs, first), &mut completions[0]) else {
            return UNEXPECTED;
        };
        cq.consume(1, cqes);
        has_failed.into()
    }
}

/// Completes the good receives that come next, and returns how many they are.
///
/// # Safety
/// As many CQEs may be taken as there are `completions`.
#[inline(never)]
unsafe fn take_receives<const HAS_DETAILS: bool>(
    unread: &NewCqes,
    rqs: &mut [Rq],
    qpns: &QpnTable,
    completions: &mut [VerbsCompletion],
) -> usize {
    let (mut cqes, room, mut unfilled) = (*unread, completions.len(), completions);
    // SAFETY: the caller's promise. Each receive has just completed.
    unsafe {
        while !unfilled.is_empty()
            && let Some(cqe) = cqes.next_receive()
            && let Some(rq) = qpns.find_rq(rqs, cqe)
            && let Some(received) = rq.complete(cqe.wqe_index())
        {
            let completion = unfilled.split_off_first_mut().unwrap_unchecked();
            completion.id = received.id;
            completion.status = deliver(cqe, cqes.slot_bytes, &received);
            if HAS_DETAILS {
                completion.byte_len = cqe.byte_len();
                completion.flags = if cqe.kind() == kind::SEND { 0 } else { WITH_IMMEDIATE };
                completion.immediate = cqe.immediate;
                completion.timestamp = cqe.timestamp();
            } else if unfilled.len() >= SHORTEST_SERIES && starts_series(cqes, cqe.likeness()) {
                let has_payloads = cqe.likeness().0 & PAYLOAD_BITS != 0;
                let receive = if has_payloads { receive_series::<true> } else { receive_series::<false> };
                let count = receive(cqes.next, cqes.slot_bytes, cqe.likeness(), rq, unfilled);
                cqes.skip(count);
                unfilled = unfilled.get_unchecked_mut(count..);
            }
        }
    }
    room - unfilled.len()
}

/// A guess, from the first and the last CQE of a shortest series.
///
/// # Safety
/// That many may be taken.
#[inline(always)]
unsafe fn starts_series(mut cqes: NewCqes, like: Likeness) -> bool {
    // SAFETY: the caller's promise.
    unsafe {
        let is_first_like = cqes.is_next_like(like);
        cqes.skip(SHORTEST_SERIES - 1);
        is_first_like && cqes.is_next_like(like)
    }
}

/// Completes the good receives from `next` on that are alike, with only their ids, and returns how many they are. It
/// leaves those of a shared queue.
///
/// # Safety
/// As many CQEs of that size may be taken as there are `completions`, and those that are alike are of this queue.
#[inline(never)]
unsafe fn receive_series<const HAS_PAYLOADS: bool>(
    next: *mut Cqe,
    slot_bytes: usize,
    like: Likeness,
    rq: &mut Rq,
    completions: &mut [VerbsCompletion],
) -> usize {
    let mut rest = NewCqes { next, slot_bytes, owner: like.0 & OWNER_BIT };
    let place = Cqe::payload_place(like.0, slot_bytes);
    let mut unfilled = completions.iter_mut();
    // SAFETY: the caller's promise. Each receive has just completed.
    rq.complete_in_order(unfilled.len(), |received| unsafe {
        if !rest.is_next_like(like) {
            return false;
        }
        let (cqe, completion) = (rest.advance(), unfilled.next().unwrap_unchecked());
        completion.id = received.id;
        completion.status = if HAS_PAYLOADS { copy_payload(cqe, place, &received) } else { wc::IBV_WC_SUCCESS };
        true
    })
}

/// Says whether it has filled the completion. `None` if the CQE belongs to nothing.
#[cold]
fn take_unusual_receive(cqe: &Cqe, rq: Option<&mut Rq>, completion: &mut VerbsCompletion) -> Option<bool> {
    if cqe.kind() != kind::RECEIVE_ERROR {
        return (cqe.kind() == kind::DISCARDED).then_some(false);
    }
    completion.id = rq?.complete(cqe.wqe_index())?.id;
    (completion.status, completion.vendor_code) = cqe.error();
    Some(true)
}

/// Copies a message that came in its CQE to where the receive said.
///
/// # Safety
/// The CQE lies in a slot of that size, and the receive's WQE has not been posted again.
#[inline(always)]
unsafe fn deliver(cqe: &Cqe, slot_bytes: usize, received: &Received) -> wc::Type {
    let last_byte = cqe.likeness().0;
    if last_byte & PAYLOAD_BITS == 0 {
        return wc::IBV_WC_SUCCESS;
    }
    // SAFETY: the caller's promise.
    unsafe { copy_payload(cqe, Cqe::payload_place(last_byte, slot_bytes), received) }
}

/// # Safety
/// As for [`deliver`], and the CQE has a payload at that place.
#[inline(always)]
unsafe fn copy_payload(cqe: &Cqe, (before, most): (usize, u32), received: &Received) -> wc::Type {
    let payload = std::ptr::with_exposed_provenance(std::ptr::from_ref(cqe).addr() - before);
    // SAFETY: the receive queue took only memory of its own protection domain, which keeps it mapped, and lets the
    // card scatter only if the CPU can address all of it. Both lengths are checked.
    unsafe {
        let (room, address) =
            (u32::from_be(received.segment.cast::<u32>().read()), u64::from_be((*received.segment)[1]));
        if cqe.byte_len() > most.min(room) {
            return wc::IBV_WC_LOC_LEN_ERR;
        }
        crate::memory::copy_racing(address as *mut u8, payload, cqe.byte_len() as usize);
    }
    wc::IBV_WC_SUCCESS
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(testing::seeded())]

        #[test]
        fn each_qpn_is_found_and_no_other(qpns in prop::collection::hash_set(0..200u32, 1..70)) {
            let qpns = Vec::from_iter(qpns);
            let table = QpnTable::new(&qpns);
            for qpn in 0..200 {
                prop_assert_eq!(table.find(qpn), qpns.iter().position(|known| *known == qpn));
            }
        }
    }
}
