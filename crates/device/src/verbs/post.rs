//! `--api post`: `ibv_post_send`, which every provider has.

use std::ptr::null_mut;

use ibverbs_sys as sys;
use model::advice;
use model::error::{Result, unsupported};
use model::hardware::{Api, PostingNeeds, ProviderFeatures};
use model::words::Term;

use super::destination::Destination;
use super::lacks_data_path;
use super::provider::{ProviderDataPath, SendApi, check};
use super::qp_set::{QpSet, QpStyle};
use super::request::{SIGNALED, VerbsSendWr};
use crate::burst::{ListWriter, Posted, posted_if_zero};
use crate::{Burst, Copies, SendQueue, SlotCycle};

type PostSend = unsafe extern "C" fn(*mut sys::ibv_qp, *mut sys::ibv_send_wr, *mut *mut sys::ibv_send_wr) -> i32;

pub type PostDataPath = ProviderDataPath<PostApi>;

pub struct PostApi;

impl SendApi for PostApi {
    const STYLE: QpStyle = QpStyle::Classic;
    type Queue<'a> = PostSendQueue<'a>;

    fn check(set: &QpSet) -> Result<()> {
        let needs = PostingNeeds {
            transport: set.spec.transport,
            ops: set.spec.ops.clone(),
            sge_lists: false,
            lists: false,
            inline: false,
        };
        if !ProviderFeatures::default().can_post(Api::Post, &needs) {
            return Err(unsupported!([
                "ibv_post_send cannot post these verbs on ",
                needs.transport.to_string(),
                advice!["; use ", Term::WrApi]
            ]));
        }
        set.context().ops().post_send.map(drop).ok_or_else(lacks_data_path)
    }

    #[inline(always)]
    unsafe fn queue(set: &mut QpSet, qp: usize) -> Result<PostSendQueue<'_>> {
        let raw = set.qps[qp].raw();
        // SAFETY: the queue pair is live, and `check` found the function.
        let post_send = unsafe { (*(*raw).context).ops.post_send.unwrap_unchecked() };
        Ok(PostSendQueue { post_send, raw, qp, destination: set.destination(qp)?, bad: null_mut() })
    }
}

pub struct PostSendQueue<'a> {
    post_send: PostSend,
    raw: *mut sys::ibv_qp,
    qp: usize,
    destination: Option<&'a Destination>,
    bad: *mut sys::ibv_send_wr,
}

/// A request that is named as bad was refused, whatever the code.
#[inline(always)]
fn outcome(code: i32, bad: *mut sys::ibv_send_wr) -> Posted {
    posted_if_zero(code)?;
    posted_if_zero(if bad.is_null() { 0 } else { libc::EINVAL })
}

impl SendQueue<VerbsSendWr> for PostSendQueue<'_> {
    #[inline(always)]
    fn post(&mut self, list: &mut [VerbsSendWr]) -> Result<()> {
        let mut first = null_mut();
        for wr in list.iter_mut().rev() {
            // Done at each post, since the address handle shares its place with the remote address.
            if let Some(destination) = self.destination {
                destination.address_request(&mut wr.raw);
            }
            wr.raw.next = first;
            first = &raw mut wr.raw;
        }
        // SAFETY: the list was just linked, and is borrowed for the call. Each request owns its SGEs, and
        // keeps its inline data mapped. A datagram has the queue pair's live address handle.
        let code = unsafe { (self.post_send)(self.raw, first, &mut self.bad) };
        check(self.qp, outcome(code, self.bad))
    }

    /// Leaves lists, whose requests must all exist at once, and datagrams.
    #[inline(never)]
    fn post_copies(&mut self, Copies { wr, slots, .. }: &mut Copies<VerbsSendWr>, burst: Burst) -> Result<()> {
        let (&[sge], 1, None | Some(Destination::Xrc { .. })) = (wr.sges(), burst.cadence.list(), self.destination)
        else {
            return Ok(());
        };
        let mut request = BurstRequest { raw: sys::ibv_send_wr { next: null_mut(), ..wr.raw }, sge, bad: null_mut() };
        self.destination.inspect(|destination| destination.address_request(&mut request.raw));
        let request = &raw mut request;
        // SAFETY: it is on the stack. An atomic has its address where a read or a write does, and a send has none.
        let remote_address = unsafe {
            (*request).raw.sg_list = &raw mut (*request).sge;
            wr.raw.wr.rdma.remote_addr
        };
        let mut writer = BurstWriter {
            queue: self,
            request,
            flags: wr.flags,
            local_address: sge.addr,
            local_mask: if wr.is_inline() { 0 } else { u64::MAX },
            remote_address,
            slots: *slots,
        };
        let posted = burst.post_with(&mut writer);
        slots.offset = writer.slots.offset;
        check(self.qp, posted)
    }
}

struct BurstRequest {
    raw: sys::ibv_send_wr,
    sge: sys::ibv_sge,
    bad: *mut sys::ibv_send_wr,
}

/// Changes one request in place, and so writes lists of one.
struct BurstWriter<'a> {
    queue: &'a PostSendQueue<'a>,
    request: *mut BurstRequest,
    flags: u32,
    local_address: u64,
    /// Keeps inline data at the first slot.
    local_mask: u64,
    remote_address: u64,
    slots: SlotCycle,
}

// SAFETY, for each block: the request outlives the writer, the queue pair is live and borrowed, and the cycle
// admitted the SGE.
impl ListWriter for BurstWriter<'_> {
    #[inline(always)]
    fn stop_signaling(&mut self) {
        unsafe { (*self.request).raw.send_flags = self.flags };
    }

    #[inline(always)]
    fn write_unsignaled(&mut self) {
        let offset = self.slots.advance();
        unsafe {
            (*self.request).sge.addr = self.local_address + (offset & self.local_mask);
            (*self.request).raw.wr.rdma.remote_addr = self.remote_address.wrapping_add(offset);
        }
    }

    #[inline(always)]
    fn start_signaling(&mut self) {
        unsafe { (*self.request).raw.send_flags = self.flags | SIGNALED };
    }

    #[inline(always)]
    fn write_signaled(&mut self, id: u64) {
        unsafe { (*self.request).raw.wr_id = id };
        self.write_unsignaled();
    }

    #[inline(always)]
    fn ring_doorbell(&mut self) -> Posted {
        let Self { queue, request, .. } = *self;
        let code = unsafe { (queue.post_send)(queue.raw, &raw mut (*request).raw, &raw mut (*request).bad) };
        outcome(code, unsafe { (*request).bad })
    }
}
