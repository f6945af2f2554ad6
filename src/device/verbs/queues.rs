//! Queue pairs and their completion queues: creation and the data path.

use std::io;
use std::net::IpAddr;
use std::ptr::null_mut;
use std::sync::Arc;
use std::time::Duration;

use ibverbs_sys as sys;

use super::cm::ConnectionManager;
use super::context::is_readable;
use super::qp::{QueuePair, UD_QKEY};
use super::{Owned, ProtectionDomain, cannot, status};
use crate::device::{
    AccessFlags, CmAddress, Endpoint, Patience, QpAddress, QpPath, QpSpec, Queues, Receive, Request, Transport,
};
use crate::error::{Error, Result, failed};

type PostSend = unsafe extern "C" fn(*mut sys::ibv_qp, *mut sys::ibv_send_wr, *mut *mut sys::ibv_send_wr) -> i32;
type PollCq = unsafe extern "C" fn(*mut sys::ibv_cq, i32, *mut sys::ibv_wc) -> i32;

/// Fields are dropped in this order, which is the order that the device needs.
pub struct VerbsQueues {
    // The header's inline functions look these up on every call.
    post_send: PostSend,
    poll_cq: PollCq,
    cm: Option<ConnectionManager>,
    pairs: Vec<QueuePair>,
    srq: Option<Owned<sys::ibv_srq>>,
    sent: CompletionQueues,
    received: CompletionQueues,
    channel: Option<Owned<sys::ibv_comp_channel>>,
    domain: Arc<ProtectionDomain>,
    endpoint: Endpoint,
    spec: QpSpec,
}

/// Room for every request of every queue pair, since after an error all of them complete. That can
/// take more than one queue.
struct CompletionQueues {
    queues: Vec<Owned<sys::ibv_cq>>,
    pairs_each: usize,
    next: usize,
}

impl CompletionQueues {
    fn create(
        domain: &ProtectionDomain,
        channel: *mut sys::ibv_comp_channel,
        pairs: usize,
        depth: u32,
        most: u32,
    ) -> Result<Self> {
        let depth = depth.max(1) as usize;
        let pairs_each = (most as usize / depth).clamp(1, pairs);
        let create = |_| {
            let entries = pairs_each * depth;
            // SAFETY: the context and the channel, if any, outlive the queue.
            let cq = unsafe { sys::ibv_create_cq(domain.context.raw(), entries as i32, null_mut(), channel, 0) };
            Owned::new(cq, sys::ibv_destroy_cq)
                .map_err(|error| cannot(&format!("create a completion queue of {entries} entries"), &error))
        };
        Ok(Self { queues: (0..pairs.div_ceil(pairs_each)).map(create).collect::<Result<_>>()?, pairs_each, next: 0 })
    }

    fn of(&self, qp: usize) -> *mut sys::ibv_cq {
        self.queues[(qp / self.pairs_each).min(self.queues.len() - 1)].raw()
    }

    #[inline(always)]
    fn poll(&mut self, poll_cq: PollCq, completions: &mut [sys::ibv_wc]) -> Result<usize> {
        // SAFETY: the queue is live, and the provider writes at most that many completions.
        let mut poll =
            |cq: &Owned<sys::ibv_cq>| unsafe { poll_cq(cq.raw(), completions.len() as i32, completions.as_mut_ptr()) };
        let found = match self.queues.as_slice() {
            [only] => poll(only),
            all => {
                let in_turn = all.iter().map(|_| {
                    self.next = if self.next + 1 < all.len() { self.next + 1 } else { 0 };
                    poll(&all[self.next])
                });
                in_turn.into_iter().find(|found| *found != 0).unwrap_or(0)
            }
        };
        usize::try_from(found).map_err(|_| failed!("polling a completion queue failed; look in dmesg"))
    }
}

impl VerbsQueues {
    pub(super) fn create(domain: Arc<ProtectionDomain>, endpoint: &Endpoint, spec: &QpSpec) -> Result<Self> {
        let context = domain.context.raw();
        // SAFETY: the context is open.
        let ops = unsafe { (*context).ops };
        let (post_send, poll_cq) = ops.post_send.zip(ops.poll_cq).ok_or_else(lacks_data_path)?;
        // SAFETY: the context outlives the channel.
        let channel = spec
            .events
            .then(|| Owned::new(unsafe { sys::ibv_create_comp_channel(context) }, sys::ibv_destroy_comp_channel));
        let channel = channel.transpose().map_err(|error| {
            failed!("{} has no completion channel ({error}); use --wait poll", endpoint.port.device)
        })?;
        let raw_channel = channel.as_ref().map_or(null_mut(), Owned::raw);
        let most = endpoint.port.limits.max_cq_entries;
        let receive_queues = if spec.srq { 1 } else { spec.count };
        let mut queues = Self {
            post_send,
            poll_cq,
            cm: None,
            pairs: Vec::with_capacity(spec.count),
            sent: CompletionQueues::create(&domain, raw_channel, spec.count, spec.send_depth, most)?,
            received: CompletionQueues::create(&domain, raw_channel, receive_queues, spec.recv_depth, most)?,
            srq: spec.srq.then(|| create_srq(&domain, spec.recv_depth)).transpose()?,
            channel,
            domain,
            endpoint: endpoint.clone(),
            spec: spec.clone(),
        };
        let srq = queues.srq.as_ref().map_or(null_mut(), Owned::raw);
        for index in 0..spec.count {
            let qp = create_pair(&queues.domain, spec, queues.sent.of(index), queues.received.of(index), srq).map_err(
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
            queues.pairs.push(QueuePair::new(qp));
            queues.pairs[index].initialise(endpoint, spec)?;
        }
        Ok(queues)
    }

    fn ops(&self) -> &sys::ibv_context_ops {
        // SAFETY: the domain keeps the context open, and its table of functions never changes.
        unsafe { &(*self.domain.context.raw()).ops }
    }
}

fn started(cm: &mut Option<ConnectionManager>) -> Result<&mut ConnectionManager> {
    let running = cm.take().map_or_else(ConnectionManager::new, Ok)?;
    Ok(cm.insert(running))
}

fn lacks_data_path() -> Error {
    failed!("this device's provider lacks the classic verbs data path; choose another with -d")
}

fn create_srq(domain: &ProtectionDomain, depth: u32) -> Result<Owned<sys::ibv_srq>> {
    let attr = sys::ibv_srq_attr { max_wr: depth.max(1), max_sge: 1, srq_limit: 0 };
    // SAFETY: the protection domain outlives the queue.
    let srq =
        unsafe { sys::ibv_create_srq(domain.pd.raw(), &mut sys::ibv_srq_init_attr { srq_context: null_mut(), attr }) };
    Owned::new(srq, sys::ibv_destroy_srq)
        .map_err(|error| cannot(&format!("create a shared receive queue of {depth}"), &error))
}

fn create_pair(
    domain: &ProtectionDomain,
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
    let mut init = sys::ibv_qp_init_attr { send_cq, recv_cq, srq, cap, qp_type, ..Default::default() };
    // SAFETY: the domain and the queues named in `init` outlive the queue pair.
    let qp = Owned::new(unsafe { sys::ibv_create_qp(domain.pd.raw(), &mut init) }, sys::ibv_destroy_qp)?;
    let granted = init.cap;
    if granted.max_send_wr < cap.max_send_wr || granted.max_inline_data < cap.max_inline_data {
        let sends = granted.max_send_wr;
        let inline = granted.max_inline_data;
        return Err(io::Error::other(format!("the device granted only {sends} sends and {inline} bytes inline")));
    }
    Ok(qp)
}

/// No query gives the inline limit, so it is found by asking for queue pairs.
pub(super) fn probe_inline(domain: &ProtectionDomain) -> Result<u32> {
    let cq = CompletionQueues::create(domain, null_mut(), 1, 2, 2)?;
    let grants = |inline_bytes| {
        let spec = QpSpec { inline_bytes, ..QpSpec::reliable(1, 1, 1, AccessFlags::LOCAL) };
        create_pair(domain, &spec, cq.of(0), cq.of(0), null_mut()).is_ok()
    };
    let sizes: Vec<u32> = (1..=1024).collect();
    Ok(sizes.partition_point(|size| grants(*size)) as u32)
}

#[cold]
fn refused(what: &str, qp: usize, code: i32) -> Error {
    let reason = status(code).err().map_or("no error number".into(), |error| error.to_string());
    failed!(
        "the device refused a {what} on queue pair {qp} ({reason}); its queue has failed or is full, so look in dmesg"
    )
}

impl Queues for VerbsQueues {
    type WorkCompletion = sys::ibv_wc;

    fn address(&self, qp: usize) -> QpAddress {
        self.pairs[qp].address()
    }

    fn connect(&mut self, qp: usize, path: &QpPath, remote: &QpAddress) -> Result<()> {
        self.pairs[qp].connect(&self.domain, &self.endpoint, self.spec.transport, path, remote)
    }

    fn listen(&mut self, address: IpAddr) -> Result<CmAddress> {
        started(&mut self.cm)?.listen(address, &self.endpoint)
    }

    fn connect_to(
        &mut self,
        qp: usize,
        from: IpAddr,
        to: &CmAddress,
        path: &QpPath,
        time_limit: &Patience,
    ) -> Result<QpPath> {
        started(&mut self.cm)?.connect_to(&self.pairs[qp], (from, &self.endpoint), to, path, time_limit)
    }

    fn accept(&mut self, qp: usize, path: &QpPath, time_limit: &Patience) -> Result<QpPath> {
        started(&mut self.cm)?.accept(&self.pairs[qp], path, time_limit)
    }

    fn reset(&mut self, qp: usize) -> Result<()> {
        self.pairs[qp].reset()?;
        self.pairs[qp].initialise(&self.endpoint, &self.spec)
    }

    fn set_access(&mut self, qp: usize, access: AccessFlags) -> Result<()> {
        self.pairs[qp].set_access(access)
    }

    fn aim(&self, qp: usize, request: &mut Request) {
        if let Some((handle, number)) = &self.pairs[qp].destination {
            request.set_destination(handle.raw(), *number, UD_QKEY);
        }
    }

    #[inline(always)]
    fn post_send(&mut self, qp: usize, requests: &mut [Request]) -> Result<()> {
        assert!(!requests.is_empty(), "nothing to post");
        let mut bad = null_mut();
        // SAFETY: a request starts with an `ibv_send_wr`, and links only within its chain. The device
        // checks each buffer against its key; inline buffers are live by this trait's contract.
        let code = unsafe { (self.post_send)(self.pairs[qp].raw(), requests.as_mut_ptr().cast(), &mut bad) };
        if code != 0 || !bad.is_null() { Err(refused("request", qp, code)) } else { Ok(()) }
    }

    #[inline]
    fn post_recv(&mut self, qp: usize, receives: &mut [Receive]) -> Result<()> {
        assert!(!receives.is_empty(), "nothing to post");
        let first = receives.as_mut_ptr().cast();
        let mut bad = null_mut();
        // SAFETY: as in `post_send`.
        let code = unsafe {
            match &self.srq {
                Some(srq) => self.ops().post_srq_recv.ok_or_else(lacks_data_path)?(srq.raw(), first, &mut bad),
                None => self.ops().post_recv.ok_or_else(lacks_data_path)?(self.pairs[qp].raw(), first, &mut bad),
            }
        };
        if code != 0 || !bad.is_null() { Err(refused("receive", qp, code)) } else { Ok(()) }
    }

    #[inline(always)]
    fn poll_send_cq(&mut self, completions: &mut [sys::ibv_wc]) -> Result<usize> {
        self.sent.poll(self.poll_cq, completions)
    }

    #[inline(always)]
    fn poll_recv_cq(&mut self, completions: &mut [sys::ibv_wc]) -> Result<usize> {
        self.received.poll(self.poll_cq, completions)
    }

    fn arm(&mut self, solicited_only: bool) -> Result<()> {
        let notify = self.ops().req_notify_cq.ok_or_else(lacks_data_path)?;
        // SAFETY: the queues are live.
        let arm = |cq: &Owned<sys::ibv_cq>| status(unsafe { notify(cq.raw(), solicited_only.into()) });
        self.sent
            .queues
            .iter()
            .chain(&self.received.queues)
            .try_for_each(arm)
            .map_err(|error| cannot("arm a completion queue", &error))
    }

    fn sleep(&mut self, timeout: Duration) -> Result<bool> {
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
}
