//! Asking the provider for each kind of queue pair, and for the shared receive queue.

use std::io;
use std::ptr::null_mut;

use ibverbs_sys as sys;
use model::error::Result;
use model::hardware::{Opcode, Transport};
use sys::ibv_qp_type as qp_type;

use super::qp::QueuePair;
use super::qp_set::{QpSet, QpStyle};
use super::targets::Targets;
use super::{Owned, cannot, cannot_pin, efa, extended};
use crate::QpSpec;

impl QpSet {
    /// In INIT. On XRC and DC it only sends.
    pub(super) fn new_qp(&self, index: usize) -> Result<QueuePair> {
        let qp = self.create_qp(index).map_err(|error| {
            let QpSpec { send_depth, recv_depth, inline_bytes, .. } = self.spec;
            let sizes = format!("{send_depth} sends, {recv_depth} receives and {inline_bytes} bytes inline");
            cannot_pin(&format!("create queue pair {index} with {sizes}"), &error, pinned_bytes(&self.spec))
        })?;
        qp.initialise(&self.endpoint, &self.spec).map(|()| qp)
    }

    /// In INIT. The set has its shared receive queue.
    pub(super) fn new_targets(&self, srq: &Owned<sys::ibv_srq>) -> Result<Targets> {
        let transport = self.spec.transport;
        let new_target = |_| {
            let mut init = match &self.xrcd {
                Some(xrcd) => sys::ibv_qp_init_attr_ex {
                    qp_type: qp_type::IBV_QPT_XRC_RECV,
                    comp_mask: sys::IBV_QP_INIT_ATTR_XRCD,
                    xrcd: xrcd.raw(),
                    ..Default::default()
                },
                None => sys::ibv_qp_init_attr_ex {
                    qp_type: qp_type::IBV_QPT_DRIVER,
                    comp_mask: sys::IBV_QP_INIT_ATTR_PD,
                    pd: self.queue_domain(),
                    send_cq: self.recv_cqs.of(0),
                    recv_cq: self.recv_cqs.of(0),
                    srq: srq.raw(),
                    ..Default::default()
                },
            };
            // SAFETY: `init` names only what the set owns, and drops after its targets.
            let qp = unsafe { self.ask_provider(&mut init) }
                .map_err(|error| cannot(&format!("create a target for {transport}"), &error))?;
            let qp = QueuePair::new(qp, Some(0));
            qp.initialise(&self.endpoint, &self.spec).map(|()| qp)
        };
        let count = if transport == Transport::Dc { 1 } else { self.spec.count };
        let srqn = extended::srq_number(srq).map_err(|error| cannot("read a shared receive queue's number", &error))?;
        Ok(Targets::new(transport, (0..count).map(new_target).collect::<Result<_>>()?, srqn))
    }

    pub(super) fn create_srq(&self) -> Result<Owned<sys::ibv_srq>> {
        let depth = self.spec.recv_depth;
        let attr = sys::ibv_srq_attr { max_wr: depth.max(1), max_sge: 1, srq_limit: 0 };
        // SAFETY: the domains and the CQ outlive the queue.
        let srq = unsafe {
            match &self.xrcd {
                Some(xrcd) => {
                    const WITH_TYPE_PD_XRCD_AND_CQ: u32 = 0b1111;
                    let mut init = sys::ibv_srq_init_attr_ex {
                        attr,
                        comp_mask: WITH_TYPE_PD_XRCD_AND_CQ,
                        srq_type: sys::IBV_SRQT_XRC,
                        pd: self.queue_domain(),
                        xrcd: xrcd.raw(),
                        cq: self.recv_cqs.of(0),
                        ..Default::default()
                    };
                    extended::create_srq(self.context(), &mut init)
                }
                None => {
                    let mut init = sys::ibv_srq_init_attr { srq_context: null_mut(), attr };
                    Owned::new(sys::ibv_create_srq(self.queue_domain(), &mut init), sys::ibv_destroy_srq)
                }
            }
        };
        srq.map_err(|error| {
            cannot_pin(&format!("create a shared receive queue of {depth}"), &error, pinned_bytes(&self.spec))
        })
    }

    fn create_qp(&self, index: usize) -> io::Result<QueuePair> {
        let spec = &self.spec;
        let only_sends = spec.transport.has_target_qps();
        let has_rq = !spec.srq && !only_sends;
        let cap = sys::ibv_qp_cap {
            max_send_wr: spec.send_depth.max(1),
            max_recv_wr: if has_rq { spec.recv_depth.max(1) } else { 0 },
            max_send_sge: spec.sges,
            max_recv_sge: has_rq.into(),
            max_inline_data: spec.inline_bytes,
        };
        let mut init = sys::ibv_qp_init_attr_ex {
            send_cq: self.send_cqs.of(index),
            recv_cq: if spec.transport == Transport::Xrc { null_mut() } else { self.recv_cqs.of(index) },
            srq: match &self.srq {
                Some(srq) if !only_sends => srq.raw(),
                _ => null_mut(),
            },
            cap,
            qp_type: match spec.transport {
                Transport::Rc => qp_type::IBV_QPT_RC,
                Transport::Uc => qp_type::IBV_QPT_UC,
                Transport::Ud => qp_type::IBV_QPT_UD,
                Transport::Xrc => qp_type::IBV_QPT_XRC_SEND,
                Transport::Dc | Transport::Srd => qp_type::IBV_QPT_DRIVER,
            },
            comp_mask: sys::IBV_QP_INIT_ATTR_PD,
            pd: self.queue_domain(),
            ..Default::default()
        };
        if self.style == QpStyle::WithSendOps || spec.transport == Transport::Dc {
            init.comp_mask |= sys::IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
            init.send_ops_flags = spec.ops.iter().fold(0, |flags, op| flags | u64::from(send_op_flag(*op)));
        }
        // SAFETY: `init` names only what the set owns, and drops after its queue pairs.
        let qp = unsafe { self.ask_provider(&mut init) }?;
        let sys::ibv_qp_cap { max_send_wr: sends, max_recv_wr: receives, max_inline_data: inline, .. } = init.cap;
        if sends < cap.max_send_wr || inline < cap.max_inline_data {
            return Err(io::Error::other(format!("the device granted only {sends} sends and {inline} bytes inline")));
        }
        let context = self.context();
        let on_efa = u64::from(sends) * efa::SEND_ENTRY_BYTES + u64::from(receives) * efa::RECEIVE_ENTRY_BYTES;
        // SAFETY: the queue pair is live, and has a send queue.
        let queue_bytes = context.mlx5.and_then(|mlx5| unsafe { mlx5.qp_bytes(qp.raw()) });
        Ok(QueuePair::new(qp, queue_bytes.or(context.efa.map(|_| on_efa))))
    }

    /// # Safety
    /// The domains and the queues that `init` names are live, and outlive the result.
    unsafe fn ask_provider(&self, init: &mut sys::ibv_qp_init_attr_ex) -> io::Result<Owned<sys::ibv_qp>> {
        let context = self.context();
        let lacking = || io::Error::from_raw_os_error(libc::EOPNOTSUPP);
        let is_classic = init.comp_mask == sys::IBV_QP_INIT_ATTR_PD && self.spec.transport != Transport::Xrc;
        // SAFETY: the caller's promise. The older attributes are a prefix of the extended ones.
        unsafe {
            let qp = match (self.spec.transport, context.mlx5) {
                (Transport::Srd, _) => context.efa.ok_or_else(lacking)?.create_srd_qp(context.raw(), init),
                (Transport::Dc, mlx5) => {
                    mlx5.ok_or_else(lacking)?.create_dc_qp(context.raw(), init, self.pd.allow_scatter())
                }
                (_, Some(mlx5)) if !self.pd.allow_scatter() => mlx5.create_qp_without_scatter(context.raw(), init),
                _ if is_classic => sys::ibv_create_qp(init.pd, std::ptr::from_mut(init).cast()),
                _ => extended::create_qp(context, init),
            };
            Owned::new(qp, sys::ibv_destroy_qp)
        }
    }
}

/// About what a provider pins for one queue pair.
pub fn pinned_bytes(spec: &QpSpec) -> u64 {
    let send = 256 + u64::from(spec.inline_bytes) + 16 * u64::from(spec.sges);
    (u64::from(spec.send_depth) * send).next_power_of_two() + u64::from(spec.recv_depth) * 128
}

fn send_op_flag(op: Opcode) -> u32 {
    match op {
        Opcode::Send => sys::IBV_QP_EX_WITH_SEND,
        Opcode::SendImm => sys::IBV_QP_EX_WITH_SEND_WITH_IMM,
        Opcode::Read => sys::IBV_QP_EX_WITH_RDMA_READ,
        Opcode::Write => sys::IBV_QP_EX_WITH_RDMA_WRITE,
        Opcode::WriteImm => sys::IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM,
        Opcode::FetchAdd => sys::IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD,
        Opcode::CmpSwap => sys::IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP,
    }
}
