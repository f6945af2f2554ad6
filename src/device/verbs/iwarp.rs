//! What an iWARP connection needs before it carries traffic.

use ibverbs_sys as sys;

use super::qp::QueuePair;
use super::{cannot, lacks_data_path, status};
use crate::device::Deadline;
use crate::error::{Result, failed};

/// The end that accepted may send nothing until a message has come from the end that connected (RFC 5044).
/// An empty write is such a message, and needs neither a key nor a receive.
///
/// `cq` is the queue pair's send CQ, on which nothing else is outstanding.
pub fn send_first(qp: &QueuePair, cq: *mut sys::ibv_cq, deadline: &Deadline) -> Result<()> {
    let mut request = sys::ibv_send_wr {
        opcode: sys::ibv_wr_opcode::IBV_WR_RDMA_WRITE,
        send_flags: sys::ibv_send_flags::IBV_SEND_SIGNALED.0,
        ..Default::default()
    };
    // Some cards take a key of 0 for a privileged one, whatever the length.
    request.wr.rdma.rkey = 1;
    let mut completion = sys::ibv_wc::default();
    // SAFETY: the queue pair and its CQ are live. The request names no memory, and one completion fits.
    unsafe {
        let ops = &(*(*qp.raw()).context).ops;
        let (post, poll) = ops.post_send.zip(ops.poll_cq).ok_or_else(lacks_data_path)?;
        status(post(qp.raw(), &mut request, &mut std::ptr::null_mut()))
            .map_err(|error| cannot("post an iWARP connection's first message", &error))?;
        let mut found = 0;
        while found == 0 && !deadline.has_passed() {
            (deadline.check)()?;
            std::thread::yield_now();
            found = poll(cq, 1, &mut completion);
        }
        if found == 1 && completion.is_valid() {
            return Ok(());
        }
    }
    Err(failed!("an iWARP connection was made, but its first message did not leave").blaming_the_path())
}
