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
use super::{
    Owned, ProtectionDomain, VerbsDevice, cannot, cannot_pin, extended, first_message, lacks_data_path, probe, status,
};
use crate::device::{
    AccessFlags, Api, CmAddress, CmListening, Connector, Deadline, Endpoint, Opcode, QpAddress, QpPath, QpSpec,
    Transport,
};
use crate::error::{Error, Result, failed};
use crate::host::locked_memory;

#[derive(Clone, Copy, PartialEq)]
pub enum QpStyle {
    /// With room in each WQE for any verb.
    Classic,
    /// With `send_ops_flags`, which name the verbs and make `ibv_wr_*` available.
    WithSendOps,
}

impl From<Api> for QpStyle {
    fn from(api: Api) -> Self {
        if api == Api::Post { Self::Classic } else { Self::WithSendOps }
    }
}

/// Fields are dropped in this order, which is the order that the device needs.
pub struct QpSet {
    pub cm: Option<ConnectionManager>,
    pub qps: Vec<QueuePair>,
    pub srq: Option<Owned<sys::ibv_srq>>,
    pub send_cqs: CompletionQueues,
    pub recv_cqs: CompletionQueues,
    channel: Option<Owned<sys::ibv_comp_channel>>,
    thread_domain: Option<ThreadDomain>,
    pd: Arc<ProtectionDomain>,
    endpoint: Endpoint,
    pub spec: QpSpec,
    style: QpStyle,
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
        Self::create_unexplained(device, spec, style).map_err(|error| {
            // The limit on locked memory is the first thing to raise.
            let is_locked_out = locked_memory::limit_passed_by(queue_bytes(spec)).is_some();
            (!is_locked_out).then(|| probe::explain_misfit(device, spec, style)).flatten().unwrap_or(error)
        })
    }

    pub(super) fn create_unexplained(device: &VerbsDevice, spec: &QpSpec, style: QpStyle) -> Result<Self> {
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
            style,
        };
        set.srq = spec.srq.then(|| set.create_srq()).transpose()?;
        for index in 0..spec.count {
            let qp = set.new_qp(index)?;
            set.qps.push(qp);
        }
        Ok(set)
    }

    /// In INIT.
    fn new_qp(&self, index: usize) -> Result<QueuePair> {
        let qp = QueuePair::new(self.create_qp(index).map_err(|error| {
            let QpSpec { send_depth, recv_depth, inline_bytes, .. } = self.spec;
            let sizes = format!("{send_depth} sends, {recv_depth} receives and {inline_bytes} bytes inline");
            cannot_pin(&format!("create queue pair {index} with {sizes}"), &error, queue_bytes(&self.spec))
        })?);
        qp.initialise(&self.endpoint, &self.spec).map(|()| qp)
    }

    /// Soft-iWARP completes a send or a write once it has left, ahead of earlier reads. A completion would then
    /// not stand for all the requests before it.
    pub fn must_fence_after_reads(&self) -> bool {
        let port = &self.endpoint.port;
        port.software && port.attachment.iwarp && self.spec.ops.contains(&Opcode::Read)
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
        srq.map_err(|error| {
            cannot_pin(&format!("create a shared receive queue of {depth}"), &error, queue_bytes(&self.spec))
        })
    }

    fn create_qp(&self, index: usize) -> io::Result<Owned<sys::ibv_qp>> {
        let spec = &self.spec;
        let style = self.style;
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
                Transport::Xrc | Transport::Dc | Transport::Srd => return Err(std::io::ErrorKind::Unsupported.into()),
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

/// About what a provider pins for one queue pair.
fn queue_bytes(spec: &QpSpec) -> u64 {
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

fn started_cm(cm: &mut Option<ConnectionManager>, transport: Transport) -> Result<&mut ConnectionManager> {
    let running = cm.take().map_or_else(|| ConnectionManager::new(transport), Ok)?;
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
        self.qps[qp].connect(&self.pd, &self.endpoint, self.spec.transport, path, remote, None)
    }

    fn cm_listen(&mut self, listening: CmListening, path: &QpPath) -> Result<CmAddress> {
        started_cm(&mut self.cm, self.spec.transport)?.listen(listening, &self.endpoint, path)
    }

    fn cm_connect(
        &mut self,
        qp: usize,
        from: IpAddr,
        to: &CmAddress,
        path: &QpPath,
        deadline: &Deadline,
    ) -> Result<QpPath> {
        let cm = started_cm(&mut self.cm, self.spec.transport)?;
        let (own, from) = (&mut self.qps[qp], (from, &self.endpoint));
        if self.spec.transport == Transport::Ud {
            let (route, remote) = cm.find_datagram_peer(own, from, to, path, deadline)?;
            own.connect(&self.pd, &self.endpoint, Transport::Ud, path, &remote, Some(route))?;
            return Ok(path.clone());
        }
        let agreed = cm.connect(own, from, to, path, deadline)?;
        if self.endpoint.port.attachment.iwarp {
            first_message::empty_write(own, self.send_cqs.of(qp), deadline)?;
        }
        Ok(agreed)
    }

    fn send_own_qpn(&mut self, qp: usize, deadline: &Deadline) -> Result<()> {
        first_message::own_qpn(&self.qps[qp], self.send_cqs.of(qp), deadline)
    }

    fn cm_accept(&mut self, qp: usize, path: &QpPath, deadline: &Deadline) -> Result<QpPath> {
        started_cm(&mut self.cm, self.spec.transport)?.accept(&mut self.qps[qp], path, deadline)
    }

    fn reset(&mut self, qp: usize) -> Result<()> {
        if self.endpoint.port.limits.provider.rigid_qps {
            return self.new_qp(qp).map(|new| self.qps[qp] = new);
        }
        self.qps[qp].reset()?;
        self.qps[qp].initialise(&self.endpoint, &self.spec)
    }

    fn lands_writes_in_order(&self, qp: usize) -> bool {
        // SAFETY: the set keeps the queue pair.
        unsafe { extended::lands_writes_in_order(self.qps[qp].raw()) }
    }

    fn set_access(&mut self, qp: usize, access: AccessFlags) -> Result<()> {
        self.qps[qp].set_access(access)
    }
}
