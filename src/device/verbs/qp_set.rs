//! One thread's queue pairs and completion queues: creating and connecting them, and their events.

use std::io;
use std::net::IpAddr;
use std::ptr::null_mut;
use std::sync::Arc;
use std::time::Duration;

use ibverbs_sys as sys;

use super::cm::ConnectionManager;
use super::context::is_readable;
use super::qp::{Destination, QueuePair};
use super::{Owned, ProtectionDomain, VerbsDevice, cannot, status};
use crate::device::{AccessFlags, CmAddress, Connector, Deadline, Endpoint, QpAddress, QpPath, QpSpec, Transport};
use crate::error::{Error, Result, failed};

/// Fields are dropped in this order, which is the order that the device needs.
pub struct QpSet {
    cm: Option<ConnectionManager>,
    pub qps: Vec<QueuePair>,
    pub srq: Option<Owned<sys::ibv_srq>>,
    pub send_cqs: CompletionQueues,
    pub recv_cqs: CompletionQueues,
    channel: Option<Owned<sys::ibv_comp_channel>>,
    pd: Arc<ProtectionDomain>,
    endpoint: Endpoint,
    pub spec: QpSpec,
}

/// Room for every request of every queue pair, since after an error all of them complete. That can
/// take more than one queue.
pub struct CompletionQueues {
    queues: Vec<Owned<sys::ibv_cq>>,
    qps_each: usize,
    next: usize,
}

impl CompletionQueues {
    fn create(
        pd: &ProtectionDomain,
        channel: *mut sys::ibv_comp_channel,
        qps: usize,
        depth: u32,
        most: u32,
    ) -> Result<Self> {
        let depth = depth.max(1) as usize;
        let qps_each = (most as usize / depth).clamp(1, qps);
        let create = |_| {
            let entries = qps_each * depth;
            // SAFETY: the context and the channel, if any, outlive the queue.
            let cq = unsafe {
                Owned::new(
                    sys::ibv_create_cq(pd.context.raw(), entries as i32, null_mut(), channel, 0),
                    sys::ibv_destroy_cq,
                )
            };
            cq.map_err(|error| cannot(&format!("create a completion queue of {entries} entries"), &error))
        };
        Ok(Self { queues: (0..qps.div_ceil(qps_each)).map(create).collect::<Result<_>>()?, qps_each, next: 0 })
    }

    fn of(&self, qp: usize) -> *mut sys::ibv_cq {
        self.queues[(qp / self.qps_each).min(self.queues.len() - 1)].raw()
    }

    /// Calls `poll_one` on each queue in turn, until one returns other than 0.
    #[inline(always)]
    pub fn poll(&mut self, mut poll_one: impl FnMut(*mut sys::ibv_cq) -> i32) -> Result<usize> {
        let found = match self.queues.as_slice() {
            [only] => poll_one(only.raw()),
            all => {
                let in_turn = all.iter().map(|_| {
                    self.next = if self.next + 1 < all.len() { self.next + 1 } else { 0 };
                    poll_one(all[self.next].raw())
                });
                in_turn.into_iter().find(|found| *found != 0).unwrap_or(0)
            }
        };
        usize::try_from(found).map_err(|_| failed!("polling a completion queue failed; look in dmesg"))
    }
}

impl QpSet {
    pub fn create(device: &VerbsDevice, spec: &QpSpec) -> Result<Self> {
        let pd = device.pd.clone();
        let endpoint = &device.endpoint;
        let context = pd.context.raw();
        // SAFETY: the context outlives the channel.
        let channel = spec
            .events
            .then(|| unsafe { Owned::new(sys::ibv_create_comp_channel(context), sys::ibv_destroy_comp_channel) });
        let channel = channel.transpose().map_err(|error| {
            failed!("{} has no completion channel ({error}); use --wait poll", endpoint.port.device)
        })?;
        let raw_channel = channel.as_ref().map_or(null_mut(), Owned::raw);
        let most = endpoint.port.limits.max_cq_entries;
        let receive_queues = if spec.srq { 1 } else { spec.count };
        let mut queues = Self {
            cm: None,
            qps: Vec::with_capacity(spec.count),
            send_cqs: CompletionQueues::create(&pd, raw_channel, spec.count, spec.send_depth, most)?,
            recv_cqs: CompletionQueues::create(&pd, raw_channel, receive_queues, spec.recv_depth, most)?,
            srq: spec.srq.then(|| create_srq(&pd, spec.recv_depth)).transpose()?,
            channel,
            pd,
            endpoint: endpoint.clone(),
            spec: spec.clone(),
        };
        let srq = queues.srq.as_ref().map_or(null_mut(), Owned::raw);
        for index in 0..spec.count {
            let qp = create_qp(&queues.pd, spec, queues.send_cqs.of(index), queues.recv_cqs.of(index), srq).map_err(
                |error| {
                    let send = spec.send_depth;
                    let receive = spec.recv_depth;
                    let inline = spec.inline_bytes;
                    cannot(
                        &format!(
                            "create queue pair {index} with {send} sends, {receive} receives and {inline} bytes inline"
                        ),
                        &error,
                    )
                },
            )?;
            queues.qps.push(QueuePair::new(qp));
            queues.qps[index].initialise(endpoint, spec)?;
        }
        Ok(queues)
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
        let notify = self.ops().req_notify_cq.ok_or_else(lacks_data_path)?;
        // SAFETY: the queues are live.
        let arm = |cq: &Owned<sys::ibv_cq>| status(unsafe { notify(cq.raw(), solicited_only.into()) });
        self.send_cqs
            .queues
            .iter()
            .chain(&self.recv_cqs.queues)
            .try_for_each(arm)
            .map_err(|error| cannot("arm a completion queue", &error))
    }

    pub fn await_event(&mut self, timeout: Duration) -> Result<bool> {
        let channel = self.channel.as_ref().ok_or_else(|| failed!("these queues have no completion channel"))?.raw();
        let mut cq = null_mut();
        let mut user_data = null_mut();
        // SAFETY: the channel is live. An event is read only when one is waiting, and acknowledged at
        // once, since destroying its queue would wait for that.
        unsafe {
            if !is_readable((*channel).fd, timeout) {
                return Ok(false);
            }
            status(sys::ibv_get_cq_event(channel, &mut cq, &mut user_data))
                .map_err(|error| cannot("read a completion event", &error))?;
            sys::ibv_ack_cq_events(cq, 1);
        }
        Ok(true)
    }

    pub fn ops(&self) -> &sys::ibv_context_ops {
        // SAFETY: the domain keeps the context open, and its table of functions never changes.
        unsafe { &(*self.pd.context.raw()).ops }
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

pub fn lacks_data_path() -> Error {
    failed!("this device's provider lacks the classic verbs data path; choose another with -d")
}

fn create_srq(pd: &ProtectionDomain, depth: u32) -> Result<Owned<sys::ibv_srq>> {
    let attr = sys::ibv_srq_attr { max_wr: depth.max(1), max_sge: 1, srq_limit: 0 };
    // SAFETY: the protection domain outlives the queue.
    let srq = unsafe {
        Owned::new(
            sys::ibv_create_srq(pd.raw(), &mut sys::ibv_srq_init_attr { srq_context: null_mut(), attr }),
            sys::ibv_destroy_srq,
        )
    };
    srq.map_err(|error| cannot(&format!("create a shared receive queue of {depth}"), &error))
}

fn create_qp(
    pd: &ProtectionDomain,
    spec: &QpSpec,
    send_cq: *mut sys::ibv_cq,
    recv_cq: *mut sys::ibv_cq,
    srq: *mut sys::ibv_srq,
) -> io::Result<Owned<sys::ibv_qp>> {
    let cap = sys::ibv_qp_cap {
        max_send_wr: spec.send_depth.max(1),
        max_recv_wr: if srq.is_null() { spec.recv_depth.max(1) } else { 0 },
        max_send_sge: spec.sges,
        max_recv_sge: srq.is_null().into(),
        max_inline_data: spec.inline_bytes,
    };
    let qp_type = match spec.transport {
        Transport::Rc => sys::ibv_qp_type::IBV_QPT_RC,
        Transport::Uc => sys::ibv_qp_type::IBV_QPT_UC,
        Transport::Ud => sys::ibv_qp_type::IBV_QPT_UD,
    };
    let mut init = sys::ibv_qp_init_attr_ex {
        send_cq,
        recv_cq,
        srq,
        cap,
        qp_type,
        comp_mask: sys::IBV_QP_INIT_ATTR_PD,
        pd: pd.raw(),
        ..Default::default()
    };
    // SAFETY: the domain and the queues named in `init` outlive the queue pair. The older attributes are a
    // prefix of the extended ones.
    let qp = unsafe {
        let qp = match pd.context.mlx5.filter(|_| !pd.allow_scatter()) {
            Some(mlx5) => mlx5.create_qp_without_scatter(pd.context.raw(), &mut init),
            None => sys::ibv_create_qp(pd.raw(), (&raw mut init).cast()),
        };
        Owned::new(qp, sys::ibv_destroy_qp)?
    };
    let granted = init.cap;
    if granted.max_send_wr < cap.max_send_wr || granted.max_inline_data < cap.max_inline_data {
        let sends = granted.max_send_wr;
        let inline = granted.max_inline_data;
        return Err(io::Error::other(format!("the device granted only {sends} sends and {inline} bytes inline")));
    }
    Ok(qp)
}

/// No query gives the inline limit, so it is found by asking for queue pairs.
pub(super) fn probe_inline(pd: &ProtectionDomain) -> Result<u32> {
    let cq = CompletionQueues::create(pd, null_mut(), 1, 2, 2)?;
    let grants = |inline_bytes| {
        let spec = QpSpec { inline_bytes, ..QpSpec::rc(1, 1, 1, AccessFlags::LOCAL) };
        create_qp(pd, &spec, cq.of(0), cq.of(0), null_mut()).is_ok()
    };
    let sizes: Vec<u32> = (1..=1024).collect();
    Ok(sizes.partition_point(|size| grants(*size)) as u32)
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
