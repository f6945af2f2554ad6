//! One thread's queue pairs and completion queues: creating and connecting them, and their events.

use std::io;
use std::net::IpAddr;
use std::ptr::null_mut;
use std::sync::Arc;
use std::time::Duration;

use ibverbs_sys as sys;

use super::cm::ConnectionManager;
use super::context::{Context, is_readable};
use super::cq::{Completes, CompletionQueues};
use super::qp::{Destination, QueuePair};
use super::{Owned, ProtectionDomain, VerbsDevice, cannot, extended, lacks_data_path, status};
use crate::device::{
    AccessFlags, CmAddress, Connector, Deadline, Endpoint, Opcode, QpAddress, QpPath, QpSpec, Transport,
};
use crate::error::{Error, Result, failed};

#[derive(Clone, Copy, PartialEq)]
pub enum QpStyle {
    /// With room in each WQE for any verb.
    Classic,
    /// With `send_ops_flags`, which name the verbs and make `ibv_wr_*` available.
    WithSendOps,
}

/// Fields are dropped in this order, which is the order that the device needs.
pub struct QpSet {
    cm: Option<ConnectionManager>,
    pub qps: Vec<QueuePair>,
    pub srq: Option<Owned<sys::ibv_srq>>,
    pub send_cqs: CompletionQueues,
    pub recv_cqs: CompletionQueues,
    channel: Option<Owned<sys::ibv_comp_channel>>,
    thread_domain: Option<ThreadDomain>,
    pd: Arc<ProtectionDomain>,
    endpoint: Endpoint,
    pub spec: QpSpec,
}

/// Queues made in its parent domain take no locks, and have a doorbell register of their own.
struct ThreadDomain {
    parent: Owned<sys::ibv_pd>,
    _td: Owned<sys::ibv_td>,
}

impl ThreadDomain {
    fn new(pd: &ProtectionDomain) -> Result<Self> {
        // SAFETY: the set drops this before the protection domain, which keeps the context.
        let allocate = || unsafe {
            let td = extended::alloc_td(&pd.context)?;
            io::Result::Ok(Self { parent: extended::alloc_parent_domain(pd.raw(), td.raw())?, _td: td })
        };
        allocate().map_err(|error| {
            failed!("cannot allocate a thread domain ({error}); use fewer threads, or --thread-domain=false")
        })
    }
}

impl QpSet {
    pub fn create(device: &VerbsDevice, spec: &QpSpec, style: QpStyle) -> Result<Self> {
        let pd = device.pd.clone();
        let endpoint = &device.endpoint;
        // SAFETY: the context outlives the channel.
        let channel = spec.events.then(|| unsafe {
            Owned::new(sys::ibv_create_comp_channel(pd.context.raw()), sys::ibv_destroy_comp_channel)
        });
        let channel = channel.transpose().map_err(|error| {
            failed!("{} has no completion channel ({error}); use --wait poll", endpoint.port.device)
        })?;
        let raw_channel = channel.as_ref().map_or(null_mut(), Owned::raw);
        let most = endpoint.port.limits.max_cq_entries;
        let mut set = Self {
            cm: None,
            qps: Vec::with_capacity(spec.count),
            srq: None,
            send_cqs: CompletionQueues::create(&pd.context, raw_channel, spec, Completes::Sends, most)?,
            recv_cqs: CompletionQueues::create(&pd.context, raw_channel, spec, Completes::Receives, most)?,
            channel,
            thread_domain: spec.thread_domain.then(|| ThreadDomain::new(&pd)).transpose()?,
            pd,
            endpoint: endpoint.clone(),
            spec: spec.clone(),
        };
        set.srq = spec.srq.then(|| set.create_srq()).transpose()?;
        for index in 0..spec.count {
            let qp = set.create_qp(index, style).map_err(|error| {
                let QpSpec { send_depth, recv_depth, inline_bytes, .. } = spec;
                let sizes = format!("{send_depth} sends, {recv_depth} receives and {inline_bytes} bytes inline");
                cannot(&format!("create queue pair {index} with {sizes}"), &error)
            })?;
            set.qps.push(QueuePair::new(qp));
            set.qps[index].initialise(endpoint, spec)?;
        }
        Ok(set)
    }

    pub fn context(&self) -> &Context {
        &self.pd.context
    }

    /// The domain that queues are made in.
    fn queue_domain(&self) -> *mut sys::ibv_pd {
        self.thread_domain.as_ref().map_or(self.pd.raw(), |domain| domain.parent.raw())
    }

    fn create_srq(&self) -> Result<Owned<sys::ibv_srq>> {
        let depth = self.spec.recv_depth;
        let attr = sys::ibv_srq_attr { max_wr: depth.max(1), max_sge: 1, srq_limit: 0 };
        let mut init = sys::ibv_srq_init_attr { srq_context: null_mut(), attr };
        // SAFETY: the domain outlives the queue.
        let srq = unsafe { Owned::new(sys::ibv_create_srq(self.queue_domain(), &mut init), sys::ibv_destroy_srq) };
        srq.map_err(|error| cannot(&format!("create a shared receive queue of {depth}"), &error))
    }

    fn create_qp(&self, index: usize, style: QpStyle) -> io::Result<Owned<sys::ibv_qp>> {
        let spec = &self.spec;
        let cap = sys::ibv_qp_cap {
            max_send_wr: spec.send_depth.max(1),
            max_recv_wr: if spec.srq { 0 } else { spec.recv_depth.max(1) },
            max_send_sge: spec.sges,
            max_recv_sge: (!spec.srq).into(),
            max_inline_data: spec.inline_bytes,
        };
        let mut init = sys::ibv_qp_init_attr_ex {
            send_cq: self.send_cqs.of(index),
            recv_cq: self.recv_cqs.of(index),
            srq: self.srq.as_ref().map_or(null_mut(), Owned::raw),
            cap,
            qp_type: match spec.transport {
                Transport::Rc => sys::ibv_qp_type::IBV_QPT_RC,
                Transport::Uc => sys::ibv_qp_type::IBV_QPT_UC,
                Transport::Ud => sys::ibv_qp_type::IBV_QPT_UD,
            },
            comp_mask: sys::IBV_QP_INIT_ATTR_PD,
            pd: self.queue_domain(),
            ..Default::default()
        };
        if style == QpStyle::WithSendOps {
            init.comp_mask |= sys::IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
            init.send_ops_flags = spec.ops.iter().fold(0, |flags, op| flags | u64::from(send_op_flag(*op)));
        }
        let context = self.context();
        // SAFETY: the domain and the queues named in `init` outlive the queue pair. The older attributes are
        // a prefix of the extended ones.
        let qp = unsafe {
            let qp = match (context.mlx5.filter(|_| !self.pd.allow_scatter()), style) {
                (Some(mlx5), _) => mlx5.create_qp_without_scatter(context.raw(), &mut init),
                (None, QpStyle::WithSendOps) => extended::create_qp(context, &mut init),
                (None, QpStyle::Classic) => sys::ibv_create_qp(init.pd, (&raw mut init).cast()),
            };
            Owned::new(qp, sys::ibv_destroy_qp)?
        };
        let sys::ibv_qp_cap { max_send_wr: sends, max_inline_data: inline, .. } = init.cap;
        if sends < cap.max_send_wr || inline < cap.max_inline_data {
            return Err(io::Error::other(format!("the device granted only {sends} sends and {inline} bytes inline")));
        }
        Ok(qp)
    }

    /// `None` on a connected transport.
    #[inline(always)]
    pub fn destination(&self, qp: usize) -> Result<Option<&Destination>> {
        match &self.qps[qp].destination {
            None if self.spec.transport == Transport::Ud => Err(no_destination()),
            destination => Ok(destination.as_ref()),
        }
    }

    pub fn request_event(&mut self, solicited_only: bool) -> Result<()> {
        let notify = self.context().ops().req_notify_cq.ok_or_else(lacks_data_path)?;
        // SAFETY: the queues are live.
        let arm = |cq| status(unsafe { notify(cq, solicited_only.into()) });
        let mut cqs = self.send_cqs.all().chain(self.recv_cqs.all());
        cqs.try_for_each(arm).map_err(|error| cannot("arm a completion queue", &error))
    }

    /// The queue that raised an event, or `None` after the timeout.
    pub fn await_event(&mut self, timeout: Duration) -> Result<Option<*mut sys::ibv_cq>> {
        let channel = self.channel.as_ref().ok_or_else(|| failed!("these queues have no completion channel"))?.raw();
        let mut cq = null_mut();
        let mut user_data = null_mut();
        // SAFETY: the channel is live. An event is read only when one is waiting, and acknowledged at
        // once, since destroying its queue would wait for that.
        unsafe {
            if !is_readable((*channel).fd, timeout) {
                return Ok(None);
            }
            status(sys::ibv_get_cq_event(channel, &mut cq, &mut user_data))
                .map_err(|error| cannot("read a completion event", &error))?;
            sys::ibv_ack_cq_events(cq, 1);
        }
        Ok(Some(cq))
    }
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

fn started_cm(cm: &mut Option<ConnectionManager>) -> Result<&mut ConnectionManager> {
    let running = cm.take().map_or_else(ConnectionManager::new, Ok)?;
    Ok(cm.insert(running))
}

#[cold]
fn no_destination() -> Error {
    failed!("a datagram was posted before its queue pair had a destination")
}

impl Connector for QpSet {
    fn address(&self, qp: usize) -> QpAddress {
        self.qps[qp].address()
    }

    fn connect(&mut self, qp: usize, path: &QpPath, remote: &QpAddress) -> Result<()> {
        self.qps[qp].connect(&self.pd, &self.endpoint, self.spec.transport, path, remote)
    }

    fn cm_listen(&mut self, address: IpAddr) -> Result<CmAddress> {
        started_cm(&mut self.cm)?.listen(address, &self.endpoint)
    }

    fn cm_connect(
        &mut self,
        qp: usize,
        from: IpAddr,
        to: &CmAddress,
        path: &QpPath,
        deadline: &Deadline,
    ) -> Result<QpPath> {
        started_cm(&mut self.cm)?.connect(&self.qps[qp], (from, &self.endpoint), to, path, deadline)
    }

    fn cm_accept(&mut self, qp: usize, path: &QpPath, deadline: &Deadline) -> Result<QpPath> {
        started_cm(&mut self.cm)?.accept(&self.qps[qp], path, deadline)
    }

    fn reset(&mut self, qp: usize) -> Result<()> {
        self.qps[qp].reset()?;
        self.qps[qp].initialise(&self.endpoint, &self.spec)
    }

    fn set_access(&mut self, qp: usize, access: AccessFlags) -> Result<()> {
        self.qps[qp].set_access(access)
    }
}
