//! `--api post`: `ibv_post_send`, which every provider has.

use std::ptr::null_mut;

use ibverbs_sys as sys;

use super::lacks_data_path;
use super::provider::{ProviderDataPath, SendApi, refused};
use super::qp::{Destination, UD_QKEY};
use super::qp_set::{QpSet, QpStyle};
use super::request::VerbsSendWr;
use crate::device::SendQueue;
use crate::error::Result;

type PostSend = unsafe extern "C" fn(*mut sys::ibv_qp, *mut sys::ibv_send_wr, *mut *mut sys::ibv_send_wr) -> i32;

pub type PostDataPath = ProviderDataPath<PostApi>;

pub struct PostApi;

impl SendApi for PostApi {
    const STYLE: QpStyle = QpStyle::Classic;
    type Queue<'a> = PostSendQueue<'a>;

    fn check(set: &QpSet) -> Result<()> {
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

impl SendQueue<VerbsSendWr> for PostSendQueue<'_> {
    #[inline(always)]
    fn post(&mut self, list: &mut [VerbsSendWr]) -> Result<()> {
        let mut first = null_mut();
        for wr in list.iter_mut().rev() {
            // Done at each post, since the address handle shares its place with the remote address.
            if let Some(destination) = self.destination {
                wr.raw.wr.ud.ah = destination.ah.raw();
                wr.raw.wr.ud.remote_qpn = destination.qpn;
                wr.raw.wr.ud.remote_qkey = UD_QKEY;
            }
            wr.raw.next = first;
            first = &raw mut wr.raw;
        }
        // SAFETY: the list was just linked, and is borrowed for the call. Each request owns its SGEs, and
        // keeps its inline data mapped. A datagram has the queue pair's live address handle.
        let code = unsafe { (self.post_send)(self.raw, first, &mut self.bad) };
        if code != 0 || !self.bad.is_null() { Err(refused("request", self.qp, code)) } else { Ok(()) }
    }
}
