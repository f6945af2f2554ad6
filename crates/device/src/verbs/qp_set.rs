//! One thread's queue pairs and completion queues: their lifetimes, their connections and their events.

use std::io;
use std::net::IpAddr;
use std::ptr::null_mut;
use std::sync::Arc;
use std::time::Duration;

use ibverbs_sys as sys;
use model::error::{Error, Result, failed};
use model::hardware::{Api, Endpoint, Footprint, Opcode, Transport};
use model::words::Term;

use super::cm::ConnectionManager;
use super::context::{Context, is_readable};
use super::cq::{Completes, CompletionQueues};
use super::destination::Destination;
use super::multicast::Membership;
use super::qp::QueuePair;
use super::qp_creation::pinned_bytes;
use super::targets::Targets;
use super::{Owned, ProtectionDomain, VerbsDevice, cannot, empty_message, extended, lacks_data_path, probe, status};
use crate::host::locked_memory;
use crate::{
    AccessFlags, CmAddress, CmListening, Connector, Deadline, Groups, MULTICAST_QPN, QpAddress, QpPath, QpSpec,
};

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
    /// On XRC and DC, an end that posts nothing has none.
    pub qps: Vec<QueuePair>,
    targets: Option<Targets>,

    multicast_cm: Option<ConnectionManager>,
    pub srq: Option<Owned<sys::ibv_srq>>,
    srq_bytes: Option<u64>,
    pub(super) xrcd: Option<Owned<sys::ibv_xrcd>>,
    pub send_cqs: CompletionQueues,
    pub recv_cqs: CompletionQueues,
    pub(super) channel: Option<Owned<sys::ibv_comp_channel>>,
    thread_domain: Option<ThreadDomain>,
    pub(super) pd: Arc<ProtectionDomain>,
    pub(super) endpoint: Endpoint,
    pub spec: QpSpec,
    pub(super) style: QpStyle,
}

/// Queues made in its parent domain take no locks, and have a doorbell register of their own.
struct ThreadDomain {
    parent: Owned<sys::ibv_pd>,
    _td: Owned<sys::ibv_td>,
}

impl ThreadDomain {
    /// # Safety
    /// The protection domain outlives the result.
    unsafe fn new(pd: &ProtectionDomain) -> Result<Self> {
        // SAFETY: the caller's promise, and the protection domain keeps the context.
        let allocate = || unsafe {
            let td = extended::alloc_td(&pd.context)?;
            io::Result::Ok(Self { parent: extended::alloc_parent_domain(pd.raw(), td.raw())?, _td: td })
        };
        allocate().map_err(|error| {
            failed!(["cannot allocate a thread domain ({error}); use fewer threads, or ", Term::TurnOffThreadDomain])
        })
    }
}

impl QpSet {
    pub fn create(device: &VerbsDevice, spec: &QpSpec, style: QpStyle) -> Result<Self> {
        Self::create_unexplained(device, spec, style).map_err(|error| {
            // The limit on locked memory is the first thing to raise.
            if locked_memory::limit_passed_by(pinned_bytes(spec)).is_some() {
                return error;
            }
            probe::explain_misfit(device, spec, style).unwrap_or(error)
        })
    }

    pub(super) fn create_unexplained(device: &VerbsDevice, spec: &QpSpec, style: QpStyle) -> Result<Self> {
        let pd = device.pd.clone();
        let endpoint = &device.endpoint;
        let is_split = spec.transport.has_target_qps();
        let has_targets = is_split && spec.is_target;
        let spec = &QpSpec { srq: spec.srq || has_targets, ..spec.clone() };
        // SAFETY: the set drops the domain before the protection domain, which keeps the context.
        let xrcd =
            (has_targets && spec.transport == Transport::Xrc).then(|| unsafe { extended::open_xrcd(&pd.context) });
        let xrcd = xrcd.transpose().map_err(|error| cannot("open an XRC domain", &error))?;
        // SAFETY: the context outlives the channel.
        let channel = spec.events.then(|| unsafe {
            Owned::new(sys::ibv_create_comp_channel(pd.context.raw()), sys::ibv_destroy_comp_channel)
        });
        let channel = channel.transpose().map_err(|error| {
            failed!([&endpoint.port.device, " has no completion channel ({error}); ", Term::TurnOffEvents])
        })?;
        let raw_channel = channel.as_ref().map_or(null_mut(), Owned::raw);
        let most = endpoint.port.limits.max_cq_entries;
        // SAFETY: the set drops it before the protection domain.
        let thread_domain = spec.thread_domain.then(|| unsafe { ThreadDomain::new(&pd) }).transpose()?;
        let parent = thread_domain.as_ref().map_or(null_mut(), |domain| domain.parent.raw());
        // SAFETY: the set drops them before its channel and its domains, which keep the context.
        let cqs =
            |completes| unsafe { CompletionQueues::create(&pd.context, raw_channel, parent, spec, completes, most) };
        let (send_cqs, recv_cqs) = (cqs(Completes::Sends)?, cqs(Completes::Receives)?);
        let mut set = Self {
            cm: None,
            qps: Vec::with_capacity(spec.count),
            targets: None,
            multicast_cm: None,
            srq: None,
            srq_bytes: None,
            xrcd,
            send_cqs,
            recv_cqs,
            channel,
            thread_domain,
            pd,
            endpoint: endpoint.clone(),
            spec: spec.clone(),
            style,
        };
        set.srq = spec.srq.then(|| set.create_srq()).transpose()?;
        // SAFETY: the queue is new.
        set.srq_bytes = set.srq.as_ref().map_or(Some(0), |srq| unsafe { set.context().mlx5?.srq_bytes(srq.raw()) });
        if has_targets && let Some(srq) = &set.srq {
            set.targets = Some(set.new_targets(srq)?);
        }
        if spec.posts || !is_split {
            for index in 0..spec.count {
                let qp = set.new_qp(index)?;
                set.qps.push(qp);
            }
        }
        Ok(set)
    }

    /// Soft-iWARP completes a send or a write once it has left, ahead of earlier reads. A completion would then
    /// not stand for all the requests before it.
    #[inline]
    pub fn must_fence_after_reads(&self) -> bool {
        let port = &self.endpoint.port;
        port.software && port.attachment.iwarp && self.spec.ops.contains(&Opcode::Read)
    }

    pub fn context(&self) -> &Context {
        &self.pd.context
    }

    /// The domain that queues are made in.
    pub(super) fn queue_domain(&self) -> *mut sys::ibv_pd {
        self.thread_domain.as_ref().map_or(self.pd.raw(), |domain| domain.parent.raw())
    }

    /// `None` on RC and UC.
    #[inline(always)]
    pub fn destination(&self, qp: usize) -> Result<Option<&Destination>> {
        if !self.spec.transport.addresses_each() {
            return Ok(None);
        }
        self.qps[qp].destination.as_ref().map(Some).ok_or_else(no_destination)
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

fn started_cm(cm: &mut Option<ConnectionManager>, transport: Transport) -> Result<&mut ConnectionManager> {
    let running = cm.take().map_or_else(|| ConnectionManager::new(transport), Ok)?;
    Ok(cm.insert(running))
}

#[cold]
fn no_destination() -> Error {
    failed!("a request was posted before its queue pair had a destination")
}

impl Connector for QpSet {
    fn open_targets(&mut self, path: &QpPath) -> Result<()> {
        self.targets.iter_mut().try_for_each(|targets| targets.open(&self.endpoint, path))
    }

    fn address(&self, qp: usize) -> QpAddress {
        let target = self.targets.as_ref().and_then(|targets| targets.address(qp));
        QpAddress { target, ..self.qps.get(qp).map(QueuePair::address).unwrap_or_default() }
    }

    fn connect(&mut self, qp: usize, path: &QpPath, remote: &QpAddress) -> Result<()> {
        self.targets.iter().try_for_each(|targets| targets.connect(qp, &self.endpoint, path, remote))?;
        let Some(own) = self.qps.get_mut(qp) else { return Ok(()) };
        own.connect(&self.pd, &self.endpoint, self.spec.transport, path, remote, None)
    }

    fn connect_multicast(&mut self, qp: usize, path: &QpPath, groups: Groups, deadline: &Deadline) -> Result<()> {
        let (own, local) = (&mut self.qps[qp], &self.endpoint);
        let mut join = |group| match groups.cm_source {
            Some(source) => {
                let cm = started_cm(&mut self.multicast_cm, Transport::Ud)?;
                Membership::through_cm(cm, (source, local), group, path, deadline)
            }
            None => Ok(Membership::direct(local, group, path)),
        };
        let sent_to = groups.sent_to.map(&mut join).transpose()?;
        own.groups.extend(sent_to);
        if let Some(group) = groups.received_from {
            // SAFETY: a queue pair drops its groups first.
            let attached = unsafe { join(group)?.attach(own, local, group) }?;
            own.groups.push(attached);
        }
        let route = own.groups.first().map(|group| group.route);
        let all = QpAddress { qpn: MULTICAST_QPN, ..QpAddress::default() };
        own.connect(&self.pd, local, Transport::Ud, path, &all, route)
    }

    fn footprint(&self) -> Option<Footprint> {
        let qps = || self.qps.iter().chain(self.targets.iter().flat_map(|targets| &targets.qps));
        let queue_bytes = qps().map(|qp| qp.queue_bytes).chain([self.srq_bytes]).sum();
        Some(Footprint { queue_pairs: qps().count() as u64, queue_bytes, buffer_bytes: 0 })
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
            empty_message::empty_write(own, deadline)?;
        }
        Ok(agreed)
    }

    fn send_own_qpn(&mut self, qp: usize, deadline: &Deadline) -> Result<()> {
        empty_message::own_qpn(&self.qps[qp], deadline)
    }

    fn cm_accept(&mut self, qp: usize, path: &QpPath, deadline: &Deadline) -> Result<QpPath> {
        started_cm(&mut self.cm, self.spec.transport)?.accept(&mut self.qps[qp], path, deadline)
    }

    fn reset(&mut self, qp: usize) -> Result<()> {
        // A DC target cannot be reset, and no case goes on with these transports after a failure.
        self.targets = None;
        if qp >= self.qps.len() {
            return Ok(());
        } else if self.endpoint.port.limits.provider.rigid_qps {
            return self.new_qp(qp).map(|new| self.qps[qp] = new);
        }
        self.qps[qp].reset()?;
        self.qps[qp].initialise(&self.endpoint, &self.spec)
    }

    fn await_landing(&mut self, qp: usize, deadline: &Deadline) -> Result<()> {
        empty_message::empty_read(&self.qps[qp], deadline)
    }

    fn lands_writes_in_order(&self, qp: usize) -> bool {
        let responder = self.targets.as_ref().map_or(self.qps.get(qp), |targets| targets.of(qp));
        // SAFETY: the set keeps the queue pair.
        responder.is_some_and(|qp| unsafe { extended::lands_writes_in_order(qp.raw()) })
    }

    fn set_access(&mut self, qp: usize, access: AccessFlags) -> Result<()> {
        self.qps[qp].set_access(access)
    }
}
