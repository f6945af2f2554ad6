//! Turning CQEs into work completions.

use ibverbs_sys::ibv_wc_status as wc;

use super::cq::{Cq, Cqe, NewCqes, kind};
use super::rq::{Received, Rq};
use super::sq::Sq;
use crate::verbs::completion::{VerbsCompletion, WITH_IMMEDIATE};

/// What a poll returns for a CQE that belongs to nothing that was posted.
const UNEXPECTED: i32 = -1;

/// Finds a queue pair's index by its QPN. QPNs mostly follow each other, so their low bits are the hash.
pub struct QpnTable(Box<[Option<(u32, usize)>]>);

impl QpnTable {
    pub fn new(qpns: &[u32]) -> Self {
        let mut table = Self(vec![None; (2 * qpns.len()).next_power_of_two()].into());
        for (qp, qpn) in qpns.iter().enumerate() {
            table.0[table.place(*qpn)] = Some((*qpn, qp));
        }
        table
    }

    #[inline(always)]
    fn place(&self, qpn: u32) -> usize {
        let mask = self.0.len() - 1;
        let mut place = qpn as usize & mask;
        while self.0[place].is_some_and(|(other, _)| other != qpn) {
            place = (place + 1) & mask;
        }
        place
    }

    #[inline(always)]
    fn find(&self, qpn: u32) -> Option<usize> {
        self.0[self.place(qpn)].map(|(_, qp)| qp)
    }
}

/// Returns how many completions it filled, or a negative number.
#[inline(always)]
pub fn poll_sends(
    cq: &mut Cq,
    sqs: &mut [Sq],
    qpns: &QpnTable,
    has_timestamps: bool,
    completions: &mut [VerbsCompletion],
) -> i32 {
    let (mut cqes, most) = cq.new_cqes();
    let room = most.min(completions.len());
    let mut found = 0;
    while found < room {
        // SAFETY: no more are taken than there is room for, and none is used after `consume`.
        let Some(cqe) = (unsafe { cqes.next() }) else { break };
        let Some(sq) = qpns.find(cqe.qpn()).map(|qp| &mut sqs[qp]) else { return UNEXPECTED };
        if cqe.kind() != kind::REQUEST {
            let Some(count) = complete_failed_send(cqe, sq, &mut completions[found]) else { return UNEXPECTED };
            cq.consume(found + 1);
            return found as i32 + count;
        }
        let completions = &mut completions[found..room];
        // SAFETY: as above.
        found += unsafe {
            match has_timestamps {
                true => complete_series::<true>(cqe, &mut cqes, sq, completions),
                false => complete_series::<false>(cqe, &mut cqes, sq, completions),
            }
        };
    }
    if found > 0 {
        cq.consume(found);
    }
    found as i32
}

/// Completes `first`, and the good requests of its queue pair that follow it. Returns how many that is.
///
/// # Safety
/// As many CQEs may be taken, with `first`, as there are `completions`.
#[inline(never)]
unsafe fn complete_series<const HAS_TIMESTAMPS: bool>(
    first: &Cqe,
    cqes: &mut NewCqes,
    sq: &mut Sq,
    completions: &mut [VerbsCompletion],
) -> usize {
    let ring = sq.ring;
    let mut rest = *cqes;
    let mut cqe = first;
    let room = completions.len();
    let mut unfilled = completions.iter_mut();
    while let Some(completion) = unfilled.next() {
        completion.id = ring.id_at(cqe.wqe_index());
        completion.status = wc::IBV_WC_SUCCESS;
        if HAS_TIMESTAMPS {
            completion.timestamp = cqe.timestamp();
        }
        // SAFETY: the caller's promise.
        match (unfilled.len() > 0).then(|| unsafe { rest.next_like(first) }).flatten() {
            Some(next) => cqe = next,
            None => break,
        }
    }
    sq.complete(cqe.wqe_index());
    *cqes = rest;
    room - unfilled.len()
}

#[cold]
fn complete_failed_send(cqe: &Cqe, sq: &mut Sq, completion: &mut VerbsCompletion) -> Option<i32> {
    if cqe.kind() != kind::REQUEST_ERROR {
        return (cqe.kind() == kind::DISCARDED).then_some(0);
    }
    completion.id = sq.complete_with_error(cqe.wqe_index());
    (completion.status, completion.vendor_code) = cqe.error();
    Some(1)
}

/// As [`poll_sends`]. `rqs` has one for each queue pair, or the one that they share.
#[inline(always)]
pub fn poll_receives(cq: &mut Cq, rqs: &mut [Rq], qpns: &QpnTable, completions: &mut [VerbsCompletion]) -> i32 {
    let (mut cqes, most) = cq.new_cqes();
    let mut taken = 0;
    let mut found = 0;
    while taken < most && found < completions.len() {
        // SAFETY: no more are taken than were allowed, and none is used after `consume`.
        let Some(cqe) = (unsafe { cqes.next() }) else { break };
        taken += 1;
        if cqe.kind() == kind::DISCARDED {
            continue;
        }
        let rq = if rqs.len() == 1 { Some(0) } else { qpns.find(cqe.qpn()) };
        let Some(received) = rq.and_then(|rq| rqs[rq].complete(cqe.wqe_index())) else { return UNEXPECTED };
        let completion = &mut completions[found];
        completion.id = received.id;
        match cqe.kind() {
            kind::SEND | kind::SEND_IMM | kind::WRITE_IMM => {
                // SAFETY: the CQE is of this queue, and the receive has just completed.
                completion.status = unsafe { deliver(cqe, cq.slot_bytes, &received) };
                completion.byte_len = cqe.byte_len();
                completion.flags = if cqe.kind() == kind::SEND { 0 } else { WITH_IMMEDIATE };
                completion.immediate = cqe.immediate;
                completion.timestamp = cqe.timestamp();
            }
            kind::RECEIVE_ERROR => (completion.status, completion.vendor_code) = cqe.error(),
            _ => return UNEXPECTED,
        }
        found += 1;
    }
    if taken > 0 {
        cq.consume(taken);
    }
    found as i32
}

/// Copies a message that came in its CQE to where the receive said.
///
/// # Safety
/// The CQE lies in a slot of that size, and the receive's WQE has not been posted again.
#[inline(always)]
unsafe fn deliver(cqe: &Cqe, slot_bytes: usize, received: &Received) -> wc::Type {
    let Some((payload, most)) = cqe.payload(slot_bytes) else { return wc::IBV_WC_SUCCESS };
    // SAFETY: the receive queue took only memory of its own protection domain, which keeps it mapped, and lets the
    // card scatter only if the CPU can address all of it. Both lengths are checked.
    unsafe {
        let [length_and_key, address] = received.segment.read().map(u64::from_be);
        if cqe.byte_len() > most.min((length_and_key >> 32) as u32) {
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
