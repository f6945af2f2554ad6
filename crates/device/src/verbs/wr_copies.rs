//! Posting [`Copies`] through `ibv_wr_*`. They keep the functions for their kind, so a burst decides nothing.

use ibverbs_sys as sys;
use sys::ibv_wr_opcode as opcode;

use super::destination::Destination;
use super::request::VerbsSendWr;
use super::wr::{ListBuilder, begin, has_verb};
use crate::burst::{Posted, RHYTHMS, posted_if_zero};
use crate::{Burst, Copies};

type PostCopies = unsafe fn(*mut sys::ibv_qp_ex, *const Destination, *mut Copies<VerbsSendWr>, Burst) -> Posted;

/// By [`kind_of`] the destination, and by rhythm.
pub struct PostFunctions([[PostCopies; RHYTHMS.len()]; 4]);

#[inline(always)]
fn kind_of(destination: Option<&Destination>) -> usize {
    match destination {
        None => 0,
        Some(Destination::Datagram(_)) => 1,
        Some(Destination::Dc(_)) => 2,
        Some(Destination::Xrc { .. }) => 3,
    }
}

/// `None` unless the request has one SGE.
pub fn functions_for(wr: &VerbsSendWr) -> Option<&'static PostFunctions> {
    const fn to<const V: opcode::Type, const I: bool, const KIND: usize>() -> [PostCopies; RHYTHMS.len()] {
        [
            post_as::<V, I, KIND, 0>,
            post_as::<V, I, KIND, 1>,
            post_as::<V, I, KIND, 2>,
            post_as::<V, I, KIND, 3>,
            post_as::<V, I, KIND, 4>,
        ]
    }
    fn of<const V: opcode::Type, const I: bool>() -> Option<&'static PostFunctions> {
        Some(&const { PostFunctions([to::<V, I, 0>(), to::<V, I, 1>(), to::<V, I, 2>(), to::<V, I, 3>()]) })
    }
    match (wr.raw.opcode, wr.is_inline()) {
        _ if wr.raw.num_sge != 1 => None,
        (opcode::IBV_WR_SEND, false) => of::<{ opcode::IBV_WR_SEND }, false>(),
        (opcode::IBV_WR_SEND, true) => of::<{ opcode::IBV_WR_SEND }, true>(),
        (opcode::IBV_WR_SEND_WITH_IMM, false) => of::<{ opcode::IBV_WR_SEND_WITH_IMM }, false>(),
        (opcode::IBV_WR_SEND_WITH_IMM, true) => of::<{ opcode::IBV_WR_SEND_WITH_IMM }, true>(),
        (opcode::IBV_WR_RDMA_WRITE, false) => of::<{ opcode::IBV_WR_RDMA_WRITE }, false>(),
        (opcode::IBV_WR_RDMA_WRITE, true) => of::<{ opcode::IBV_WR_RDMA_WRITE }, true>(),
        (opcode::IBV_WR_RDMA_WRITE_WITH_IMM, false) => of::<{ opcode::IBV_WR_RDMA_WRITE_WITH_IMM }, false>(),
        (opcode::IBV_WR_RDMA_WRITE_WITH_IMM, true) => of::<{ opcode::IBV_WR_RDMA_WRITE_WITH_IMM }, true>(),
        (opcode::IBV_WR_RDMA_READ, false) => of::<{ opcode::IBV_WR_RDMA_READ }, false>(),
        (opcode::IBV_WR_ATOMIC_FETCH_AND_ADD, false) => of::<{ opcode::IBV_WR_ATOMIC_FETCH_AND_ADD }, false>(),
        (opcode::IBV_WR_ATOMIC_CMP_AND_SWP, false) => of::<{ opcode::IBV_WR_ATOMIC_CMP_AND_SWP }, false>(),
        _ => None,
    }
}

/// # Safety
/// The queue pair is live and borrowed, has the functions that all verbs need, and has that destination.
#[inline(always)]
pub unsafe fn post(
    qp: *mut sys::ibv_qp_ex,
    destination: Option<&Destination>,
    copies: &mut Copies<VerbsSendWr>,
    burst: Burst,
) -> Posted {
    let Some(PostFunctions(functions)) = copies.prepared else { return Ok(()) };
    let post = functions[kind_of(destination)][burst.rhythm() as usize];
    // SAFETY: the caller's promise.
    unsafe { post(qp, destination.map_or(std::ptr::null(), std::ptr::from_ref), copies, burst) }
}

/// It takes pointers, so that the compiler reads each field where it is needed, and does not first copy them all.
///
/// # Safety
/// As for [`post`], and the constants describe the request, the destination and the burst.
unsafe fn post_as<const VERB: opcode::Type, const IS_INLINE: bool, const KIND: usize, const RHYTHM: usize>(
    qp: *mut sys::ibv_qp_ex,
    destination: *const Destination,
    copies: *mut Copies<VerbsSendWr>,
    burst: Burst,
) -> Posted {
    let has_address = !IS_INLINE || !matches!(VERB, opcode::IBV_WR_SEND | opcode::IBV_WR_SEND_WITH_IMM);
    // SAFETY: the caller's promise. The verb says which member of each union is set, and the cycle admits the SGE.
    unsafe {
        if !has_verb(&*qp, VERB) {
            return posted_if_zero(libc::EOPNOTSUPP);
        }
        let (wr, mut offset) = (&raw const (*copies).wr, (*copies).slots.offset);
        let mut builder = ListBuilder::new(
            qp,
            wr,
            #[inline(always)]
            |_| {
                begin(qp, VERB, &(*wr).raw, offset).unwrap_unchecked();
                if KIND > 0 {
                    std::hint::assert_unchecked(kind_of(Some(&*destination)) == KIND);
                    (*destination).address_open_request(qp);
                }
                let sys::ibv_sge { addr, length, lkey } = (*wr).only_sge;
                if IS_INLINE {
                    (*qp).wr_set_inline_data.unwrap_unchecked()(qp, addr as _, length as usize);
                } else {
                    (*qp).wr_set_sge.unwrap_unchecked()(qp, lkey, addr + offset, length);
                }
                if has_address {
                    offset = (*copies).slots.after(offset);
                }
            },
        );
        let posted = burst.post_in(RHYTHMS[RHYTHM], &mut builder);
        (*copies).slots.offset = offset;
        posted
    }
}
