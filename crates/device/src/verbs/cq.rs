//! Completion queues, and polling them through the provider.

use std::ptr::null_mut;

use ibverbs_sys as sys;
use model::error::{Result, failed, require};
use sys::ibv_wc_status::IBV_WC_SUCCESS;

use super::completion::{VerbsCompletion, WITH_IMMEDIATE};
use super::context::Context;
use super::{Owned, cannot_pin, extended, lacks_data_path};
use crate::data_path::outcome_of;
use crate::{QpSpec, WcError};

/// The most that a provider pins for an entry, with its rounding up.
const ENTRY_BYTES: u64 = 256;

type PollCq = unsafe extern "C" fn(*mut sys::ibv_cq, i32, *mut sys::ibv_wc) -> i32;

/// The send CQs of a thread's queue pairs, or their receive CQs. There is room for every request of every
/// queue pair, since after an error all of them complete. That can take more than one queue.
pub struct CompletionQueues {
    queues: Vec<Owned<sys::ibv_cq>>,
    qps_each: usize,
    next: usize,
    polling: Polling,
    /// The queue, if it is the only one, is mlx5's, is extended, and has no timestamps. Otherwise null.
    only_extended: *mut sys::ibv_cq_ex,
}

// SAFETY: the pointer is to a queue that this owns.
unsafe impl Send for CompletionQueues {}

#[derive(Clone, Copy)]
enum Polling {
    Classic(PollCq),
    /// `ibv_start_poll`, and whether to read a receive's length and immediate value.
    Stamped {
        receives: bool,
    },
}

#[derive(Clone, Copy, PartialEq)]
pub enum Completes {
    Sends,
    Receives,
}

impl CompletionQueues {
    /// `most` is the device's limit on the entries of one queue.
    ///
    /// # Safety
    /// `channel` and `parent_domain` are null or of this context, and all three outlive the result.
    pub unsafe fn create(
        context: &Context,
        channel: *mut sys::ibv_comp_channel,
        parent_domain: *mut sys::ibv_pd,
        spec: &QpSpec,
        completes: Completes,
        most: u32,
    ) -> Result<Self> {
        let is_for_sends = completes == Completes::Sends;
        let depth = if is_for_sends { spec.send_depth } else { spec.recv_depth }.max(1) as usize;
        let qps = if spec.srq && !is_for_sends { 1 } else { spec.count };
        let qps_each = (most as usize / depth).clamp(1, qps);
        let entries = qps_each * depth;
        // `ibv_poll_cq` is the cheaper for a batch, and rxe's `ibv_start_poll` invents completions.
        let receives = spec.inspects_receives && !is_for_sends;
        let polling = if spec.timestamps {
            Polling::Stamped { receives }
        } else {
            Polling::Classic(context.ops().poll_cq.ok_or_else(lacks_data_path)?)
        };
        let is_extended = spec.thread_domain || spec.timestamps;
        // SAFETY: the context is open.
        let (vector, vectors) = (spec.completion_vector, unsafe { (*context.raw()).num_comp_vectors });
        require!(
            vector == 0 || vector < vectors as u32,
            "the device has {vectors} completion vectors, from 0; lower -X"
        );
        let create = |_| {
            // SAFETY: the context and the channel, if any, outlive the queue.
            let cq = unsafe {
                if !is_extended {
                    Owned::new(
                        sys::ibv_create_cq(context.raw(), entries as i32, null_mut(), channel, vector as i32),
                        sys::ibv_destroy_cq,
                    )
                } else {
                    let flag = |is_set: bool, flag: u32| if is_set { flag } else { 0 };
                    let fields = flag(receives, sys::IBV_WC_EX_WITH_BYTE_LEN | sys::IBV_WC_EX_WITH_IMM)
                        | flag(spec.timestamps, sys::IBV_WC_EX_WITH_COMPLETION_TIMESTAMP);
                    let mut attributes = sys::ibv_cq_init_attr_ex {
                        cqe: entries as u32,
                        channel,
                        comp_vector: vector,
                        wc_flags: fields.into(),
                        comp_mask: flag(spec.thread_domain, sys::IBV_CQ_INIT_ATTR_MASK_FLAGS),
                        flags: flag(spec.thread_domain, sys::IBV_CREATE_CQ_ATTR_SINGLE_THREADED),
                        ..Default::default()
                    };
                    // hns and ionic do without a lock only in a parent domain, and older providers refuse one.
                    let comp_mask = attributes.comp_mask | sys::IBV_CQ_INIT_ATTR_MASK_PD;
                    let mut in_domain = sys::ibv_cq_init_attr_ex { comp_mask, parent_domain, ..attributes };
                    let made = (!parent_domain.is_null()).then(|| extended::create_cq(context, &mut in_domain));
                    made.and_then(Result::ok).map_or_else(|| extended::create_cq(context, &mut attributes), Ok)
                }
            };
            cq.map_err(|error| {
                cannot_pin(
                    &format!("create a completion queue of {entries} entries"),
                    &error,
                    entries as u64 * ENTRY_BYTES,
                )
            })
        };
        let queues: Vec<_> = (0..qps.div_ceil(qps_each)).map(create).collect::<Result<_>>()?;
        let only_extended = match &queues[..] {
            // Only mlx5's is known to be the cheaper, and ionic's source calls its own slow.
            [only] if is_extended && !spec.timestamps && context.mlx5.is_some() => only.raw().cast(),
            _ => null_mut(),
        };
        Ok(Self { queues, qps_each, next: 0, polling, only_extended })
    }

    pub fn of(&self, qp: usize) -> *mut sys::ibv_cq {
        self.queues[(qp / self.qps_each).min(self.queues.len() - 1)].raw()
    }

    pub fn all(&self) -> impl Iterator<Item = *mut sys::ibv_cq> {
        self.queues.iter().map(Owned::raw)
    }

    #[inline(always)]
    pub fn poll(&mut self, completions: &mut [VerbsCompletion]) -> Result<usize> {
        count_of(match (&self.queues[..], self.polling) {
            // SAFETY: the queue is live, and the provider writes at most that many completions.
            ([cq], Polling::Classic(poll)) => unsafe {
                poll(cq.raw(), completions.len() as i32, completions.as_mut_ptr().cast())
            },
            _ => self.poll_any(completions),
        })
    }

    /// For one completion, `ibv_start_poll` is the cheaper. It has only an id, or an error.
    #[inline(always)]
    pub fn poll_one(&mut self) -> Result<Option<Result<u64, WcError>>> {
        if self.only_extended.is_null() {
            return outcome_of(|found| count_of(self.poll_any(found)));
        }
        // SAFETY: the queue is live, and extended.
        outcome_of(
            #[inline(always)]
            |found| count_of(unsafe { poll_extended(self.only_extended, found, false, false) }),
        )
    }

    #[inline(never)]
    fn poll_any(&mut self, completions: &mut [VerbsCompletion]) -> i32 {
        let polling = self.polling;
        poll_in_turn(&mut self.queues, &mut self.next, move |cq| {
            // SAFETY: the queue is live, and was made for this kind of polling. The provider writes at most
            // that many completions.
            unsafe {
                match polling {
                    Polling::Classic(poll) => poll(cq.raw(), completions.len() as i32, completions.as_mut_ptr().cast()),
                    Polling::Stamped { receives } => poll_extended(cq.raw().cast(), completions, receives, true),
                }
            }
        })
    }
}

#[inline(always)]
fn count_of(found: i32) -> Result<usize> {
    usize::try_from(found).map_err(|_| failed!("polling a completion queue failed; look in dmesg"))
}

/// Polls each queue once, from the one after `last`, until one returns other than 0.
#[inline(always)]
pub fn poll_in_turn<Q>(queues: &mut [Q], last: &mut usize, mut poll: impl FnMut(&mut Q) -> i32) -> i32 {
    if let [only] = queues { poll(only) } else { poll_several(queues, last, poll) }
}

#[cold]
#[inline(never)]
fn poll_several<Q>(queues: &mut [Q], last: &mut usize, mut poll: impl FnMut(&mut Q) -> i32) -> i32 {
    let mut untried = queues.len();
    loop {
        *last = if *last + 1 < queues.len() { *last + 1 } else { 0 };
        let found = poll(&mut queues[*last]);
        untried -= 1;
        if found != 0 || untried == 0 {
            return found;
        }
    }
}

/// Returns how many it found, or -1.
///
/// # Safety
/// The queue is live, is used by no other thread, and was created with the fields that are asked for.
#[inline(always)]
unsafe fn poll_extended(
    cq: *mut sys::ibv_cq_ex,
    completions: &mut [VerbsCompletion],
    receives: bool,
    timestamps: bool,
) -> i32 {
    // SAFETY: the caller's promise. Every extended queue has the functions that poll and read errors.
    unsafe {
        let room = completions.len();
        let mut code = match room {
            0 => libc::ENOENT,
            _ => (*cq).start_poll.unwrap_unchecked()(cq, &mut sys::ibv_poll_cq_attr::default()),
        };
        if code != 0 {
            return -i32::from(code != libc::ENOENT);
        }

        let mut found = 0;
        while code == 0 {
            let completion = completions.get_unchecked_mut(found);
            completion.id = (*cq).wr_id;
            completion.status = (*cq).status;
            if completion.status != IBV_WC_SUCCESS {
                completion.vendor_code = (*cq).read_vendor_err.map_or(0, |read| read(cq));
            } else if receives | timestamps {
                read_details(cq, completion, receives, timestamps);
            }
            found += 1;
            if found == room {
                break;
            }
            code = (*cq).next_poll.unwrap_unchecked()(cq);
        }
        (*cq).end_poll.unwrap_unchecked()(cq);
        if code == 0 || code == libc::ENOENT { found as i32 } else { -1 }
    }
}

/// # Safety
/// As for [`poll_extended`], while the queue stands at a completion.
#[inline(never)]
unsafe fn read_details(cq: *mut sys::ibv_cq_ex, completion: &mut VerbsCompletion, receives: bool, timestamps: bool) {
    // SAFETY: the caller's promise.
    unsafe {
        if timestamps {
            completion.timestamp = (*cq).read_completion_ts.map_or(0, |read| read(cq));
        }
        if receives {
            completion.byte_len = (*cq).read_byte_len.map_or(0, |read| read(cq));
            completion.flags = (*cq).read_wc_flags.map_or(0, |read| read(cq));
            if completion.flags & WITH_IMMEDIATE != 0 {
                completion.immediate = (*cq).read_imm_data.map_or(0, |read| read(cq));
            }
        }
    }
}
