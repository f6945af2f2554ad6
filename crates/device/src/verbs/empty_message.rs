//! The empty messages that some connections need before or after their traffic.
//!
//! Each takes the next completion of the queue pair's send CQ for its own, so no other request may be out.

use ibverbs_sys as sys;
use model::error::{Result, failed};

use super::qp::QueuePair;
use super::{cannot, lacks_data_path, status};
use crate::Deadline;

/// On iWARP, the end that accepted may send nothing until a message has come from the end that connected (RFC 5044).
/// An empty write is such a message, and needs neither a key nor a receive.
pub fn empty_write(qp: &QueuePair, deadline: &Deadline) -> Result<()> {
    let mut request = sys::ibv_send_wr { opcode: sys::ibv_wr_opcode::IBV_WR_RDMA_WRITE, ..Default::default() };
    // Some cards take a key of 0 for a privileged one, whatever the length.
    request.wr.rdma.rkey = 1;
    // SAFETY: it has no SGE and no successor.
    unsafe { send(qp, request, deadline) }
}

/// It is answered only when all that was posted before it has arrived.
pub fn empty_read(qp: &QueuePair, deadline: &Deadline) -> Result<()> {
    // Soft-iWARP takes a read only with one SGE.
    let mut nothing = sys::ibv_sge { addr: 0, length: 0, lkey: 1 };
    let opcode = sys::ibv_wr_opcode::IBV_WR_RDMA_READ;
    let mut request = sys::ibv_send_wr { opcode, sg_list: &mut nothing, num_sge: 1, ..Default::default() };
    request.wr.rdma.rkey = 1;
    // SAFETY: it has no successor, and its SGE is empty and outlives the call.
    unsafe { send(qp, request, deadline) }
}

/// A datagram whose immediate data is the queue pair's number.
pub fn own_qpn(qp: &QueuePair, deadline: &Deadline) -> Result<()> {
    let to = qp.destination.as_ref().ok_or_else(|| failed!("this queue pair has no destination"))?;
    let mut request = sys::ibv_send_wr { opcode: sys::ibv_wr_opcode::IBV_WR_SEND_WITH_IMM, ..Default::default() };
    request.__bindgen_anon_1.imm_data = qp.address().qpn.to_be();
    to.address_request(&mut request);
    // SAFETY: it has no SGE and no successor, and the destination is the queue pair's own.
    unsafe { send(qp, request, deadline) }
}

/// # Safety
/// The request points to nothing but an empty SGE, or the queue pair's own destination.
unsafe fn send(qp: &QueuePair, mut request: sys::ibv_send_wr, deadline: &Deadline) -> Result<()> {
    request.send_flags = sys::ibv_send_flags::IBV_SEND_SIGNALED.0;
    let mut completion = sys::ibv_wc::default();
    // SAFETY: the queue pair and its CQ are live. The request names no memory, and one completion fits.
    unsafe {
        let ops = &(*(*qp.raw()).context).ops;
        let (post, poll) = ops.post_send.zip(ops.poll_cq).ok_or_else(lacks_data_path)?;
        status(post(qp.raw(), &mut request, &mut std::ptr::null_mut()))
            .map_err(|error| cannot("post an empty message", &error))?;
        let mut found = 0;
        while found == 0 && !deadline.has_passed() {
            (deadline.check)()?;
            std::thread::yield_now();
            found = poll((*qp.raw()).send_cq, 1, &mut completion);
        }
        if found == 1 && completion.is_valid() {
            return Ok(());
        }
    }
    Err(failed!("a connection was made, but an empty message on it did not complete").blaming_the_path())
}
