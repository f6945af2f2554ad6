//! Posting [`Copies`] through `ibv_wr_*`. A request keeps the function for its kind, so nothing is decided for a list.

use ibverbs_sys as sys;
use sys::ibv_wr_opcode as opcode;

use super::destination::Destination;
use super::request::{SIGNALED, VerbsSendWr};
use super::wr::{begin, has_verb};
use crate::Copies;

/// Returns the provider's code, or [`UNSUITED`] if it has posted nothing.
///
/// # Safety
/// The queue pair is live and borrowed, has the functions that all verbs need, and has that destination. The copies are
/// of the request that holds this function.
pub type PostCopies = unsafe fn(*mut sys::ibv_qp_ex, Option<&Destination>, *mut Copies<VerbsSendWr>) -> i32;

pub const UNSUITED: i32 = i32::MIN;

/// For a request with one SGE: without a destination, and with one.
pub fn functions_for(verb: opcode::Type, is_inline: bool) -> &'static [PostCopies; 2] {
    fn of<const VERB: opcode::Type>(is_inline: bool) -> &'static [PostCopies; 2] {
        if is_inline {
            &[post::<VERB, true, false>, post::<VERB, true, true>]
        } else {
            &[post::<VERB, false, false>, post::<VERB, false, true>]
        }
    }
    match verb {
        opcode::IBV_WR_SEND => of::<{ opcode::IBV_WR_SEND }>(is_inline),
        opcode::IBV_WR_SEND_WITH_IMM => of::<{ opcode::IBV_WR_SEND_WITH_IMM }>(is_inline),
        opcode::IBV_WR_RDMA_READ => of::<{ opcode::IBV_WR_RDMA_READ }>(is_inline),
        opcode::IBV_WR_RDMA_WRITE => of::<{ opcode::IBV_WR_RDMA_WRITE }>(is_inline),
        opcode::IBV_WR_RDMA_WRITE_WITH_IMM => of::<{ opcode::IBV_WR_RDMA_WRITE_WITH_IMM }>(is_inline),
        opcode::IBV_WR_ATOMIC_FETCH_AND_ADD => of::<{ opcode::IBV_WR_ATOMIC_FETCH_AND_ADD }>(is_inline),
        _ => of::<{ opcode::IBV_WR_ATOMIC_CMP_AND_SWP }>(is_inline),
    }
}

/// It takes pointers, so that the compiler reads each field where it is needed, and does not first copy them all.
unsafe fn post<const VERB: opcode::Type, const IS_INLINE: bool, const IS_ADDRESSED: bool>(
    qp: *mut sys::ibv_qp_ex,
    destination: Option<&Destination>,
    copies: *mut Copies<VerbsSendWr>,
) -> i32 {
    // SAFETY: see `PostCopies`. The verb says which member of each union is set, and the cycle admits the SGE.
    unsafe {
        if !has_verb(&*qp, VERB) {
            return UNSUITED;
        }
        let wr = &raw const (*copies).wr;
        let (mut id, mut offset) = ((*copies).first_id.wrapping_sub(1), (*copies).slots.offset);
        let last_id = id.wrapping_add((*copies).len);
        ((*qp).wr_id, (*qp).wr_flags) = ((*copies).first_id, (*wr).flags | SIGNALED);
        (*qp).wr_start.unwrap_unchecked()(qp);
        loop {
            let mut unsignaled = (*copies).signal_every - 1;
            if unsignaled > 0 {
                (*qp).wr_flags &= !SIGNALED;
                while unsignaled > 0 {
                    write::<VERB, IS_INLINE, IS_ADDRESSED>(qp, destination, wr, offset);
                    offset = (*copies).slots.after(offset);
                    unsignaled -= 1;
                }
                (*qp).wr_flags |= SIGNALED;
            }
            id = id.wrapping_add((*copies).signal_every);
            (*qp).wr_id = (*copies).with_mark(id);
            write::<VERB, IS_INLINE, IS_ADDRESSED>(qp, destination, wr, offset);
            offset = (*copies).slots.after(offset);
            if id == last_id {
                (*copies).slots.offset = offset;
                return (*qp).wr_complete.unwrap_unchecked()(qp);
            }
        }
    }
}

#[inline(always)]
unsafe fn write<const VERB: opcode::Type, const IS_INLINE: bool, const IS_ADDRESSED: bool>(
    qp: *mut sys::ibv_qp_ex,
    destination: Option<&Destination>,
    wr: *const VerbsSendWr,
    offset: u64,
) {
    // SAFETY: as in `post`, which has begun a list and has checked the verb.
    unsafe {
        begin(qp, VERB, &(*wr).raw, offset).unwrap_unchecked();
        if IS_ADDRESSED {
            destination.unwrap_unchecked().address_open_request(qp);
        }
        let sys::ibv_sge { addr, length, lkey } = (*wr).only_sge;
        if IS_INLINE {
            (*qp).wr_set_inline_data.unwrap_unchecked()(qp, addr as _, length as usize);
        } else {
            (*qp).wr_set_sge.unwrap_unchecked()(qp, lkey, addr + offset, length);
        }
    }
}
