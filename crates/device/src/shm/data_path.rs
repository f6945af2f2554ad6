//! Send queues and completions of the simulated device.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use model::error::{Result, failed};
use model::hardware::{Opcode, Transport};

use super::execute::{ExecuteError, RemoteQps, ShmSendWr};
use super::fault::InjectedFault;
use super::keys::{KeyTable, KeyView, ShmRange, access_bits};
use super::shared::{QpState, RecvResult, SharedQps};
use super::{ShmAddress, ShmDevice};
use crate::{
    AccessFlags, Connector, Copies, DataPath, DomainId, Key, QpAddress, QpPath, QpSpec, RecvWr, SendQueue, Sge,
    SlotCycle, WcError, WcStatus, WorkCompletion, foreign_receive,
};

/// How soon a sleeper tries again a message that found no receive.
const RNR_DELAY: Duration = Duration::from_micros(50);

#[derive(Clone, Copy, Default)]
pub struct ShmCompletion {
    id: u64,
    status: Option<WcStatus>,
    result: RecvResult,
}

impl WorkCompletion for ShmCompletion {
    #[inline]
    fn id(&self) -> u64 {
        self.id
    }

    #[inline]
    fn error(&self) -> Option<WcError> {
        self.status.map(|status| WcError { status, vendor_code: 0 })
    }

    #[inline]
    fn has_failed(&self) -> bool {
        self.status.is_some()
    }

    #[inline]
    fn byte_len(&self) -> usize {
        self.result.bytes as usize
    }

    #[inline]
    fn immediate(&self) -> Option<u32> {
        self.result.immediate
    }
}

#[derive(Default)]
pub struct ShmRecvWr {
    id: u64,
    local: ShmRange,
    domain: DomainId,
}

impl RecvWr for ShmRecvWr {
    fn set(&mut self, id: u64, local: Sge) {
        let (key, domain) = (local.key.number(), local.key.domain());
        *self = Self { id, local: ShmRange { address: local.address, len: local.len, key }, domain };
    }
}

#[derive(Default)]
struct SendState {
    /// The peer's place in `peers`, and its queue pair.
    remote: Option<(usize, usize)>,
    mtu: u32,
    /// Requests that wait behind one that found no receive.
    waiting: VecDeque<ShmSendWr>,
    rnr_blocked: bool,
    posted: u64,
    freed: u64,
}

struct SendCqe {
    completion: ShmCompletion,
    qp: usize,
    frees_up_to: u64,
}

pub struct ShmDataPath {
    domain: DomainId,
    spec: QpSpec,
    shared: SharedQps,
    queues: Vec<SendState>,
    rnr_blocked: usize,
    sent: VecDeque<SendCqe>,
    next_recv_queue: usize,
    peers: Vec<RemoteQps>,
    keys: Arc<KeyTable>,
    local: KeyView,
    rnr_waits: Arc<AtomicU64>,
    fault: Option<Arc<InjectedFault>>,
}

impl ShmDataPath {
    /// Carries out waiting requests in order, until one finds no receive.
    fn advance(&mut self, qp: usize) {
        let queue = &mut self.queues[qp];
        let Some((peer, remote_qp)) = queue.remote else { return };
        let peer = &mut self.peers[peer];
        let transport = self.spec.transport;
        let mut is_new_wait = !queue.rnr_blocked;
        while let Some(wr) = queue.waiting.front() {
            let outcome = match self.shared.state(qp) {
                QpState::Failed => Err(ExecuteError::Local(WcStatus::Flushed)),
                _ if transport == Transport::Ud && wr.local.len > queue.mtu.into() => {
                    Err(ExecuteError::Local(WcStatus::LocalLength))
                }
                _ => peer.execute(remote_qp, transport, wr, &mut self.local, self.fault.as_deref()),
            };
            let status = match outcome {
                Ok(()) => None,
                Err(ExecuteError::Local(status)) => Some(status),
                // Without acknowledgements, what goes wrong at the peer is only a lost message.
                Err(_) if !transport.is_reliable() => None,
                Err(ExecuteError::NoReceive) => {
                    self.rnr_waits.fetch_add(is_new_wait.into(), Ordering::Relaxed);
                    break;
                }
                Err(ExecuteError::Remote(status)) => {
                    if status != WcStatus::RetryExceeded {
                        peer.shared.set_state(remote_qp, QpState::Failed);
                    }
                    Some(status)
                }
            };
            if status.is_some() {
                self.shared.set_state(qp, QpState::Failed);
            }
            if status.is_some() || wr.signaled {
                let completion = ShmCompletion { id: wr.id, status, ..ShmCompletion::default() };
                self.sent.push_back(SendCqe {
                    completion,
                    qp,
                    frees_up_to: queue.posted + 1 - queue.waiting.len() as u64,
                });
                if self.spec.events {
                    self.shared.raise_event(status.is_some());
                }
            }
            queue.waiting.pop_front();
            is_new_wait = true;
        }
        self.rnr_blocked -= usize::from(queue.rnr_blocked);
        queue.rnr_blocked = !queue.waiting.is_empty();
        self.rnr_blocked += usize::from(queue.rnr_blocked);
    }

    fn refusal(&self, qp: usize, wr: &ShmSendWr) -> Option<&'static str> {
        let queue = &self.queues[qp];

        let too_long_for_inline = wr.op.fetches() || wr.local.len > self.spec.inline_bytes.into();
        [
            (queue.remote.is_none(), "it is not connected"),
            (queue.posted - queue.freed >= self.spec.send_depth.into(), "its send queue is full"),
            (!self.spec.transport.carries(wr.op), "its transport lacks that verb"),
            (wr.inline && too_long_for_inline, "the message cannot go inline"),
        ]
        .into_iter()
        .find_map(|(applies, reason)| applies.then_some(reason))
    }
}

impl Connector for ShmDataPath {
    fn lands_writes_in_order(&self, _qp: usize) -> bool {
        true
    }

    fn address(&self, qp: usize) -> QpAddress {
        let location =
            ShmAddress { pid: std::process::id(), qps_fd: self.shared.descriptor(), keys_fd: self.keys.descriptor() };
        QpAddress { qpn: qp as u32, psn: 0, shm: Some(location), target: None }
    }

    fn connect(&mut self, qp: usize, path: &QpPath, remote: &QpAddress) -> Result<()> {
        let unreachable = |reason: &dyn std::fmt::Display| {
            failed!("cannot map the peer's memory ({reason}); shm needs both ends on one host, run by one user")
        };
        let location = remote.shm.ok_or_else(|| unreachable(&"it is not on shm"))?;
        let peer = self.peers.iter().position(|peer| peer.location == location).unwrap_or(self.peers.len());
        if peer == self.peers.len() {
            self.peers.push(RemoteQps::open(location).map_err(|error| unreachable(&error))?);
        }
        if remote.qpn as usize >= self.peers[peer].shared.qps() {
            return Err(unreachable(&"it has no such queue pair"));
        }
        self.queues[qp].remote = Some((peer, remote.qpn as usize));
        self.queues[qp].mtu = path.mtu;
        self.shared.set_state(qp, QpState::Ready);
        Ok(())
    }

    fn reset(&mut self, qp: usize) -> Result<()> {
        let queue = &mut self.queues[qp];
        self.rnr_blocked -= usize::from(std::mem::take(&mut queue.rnr_blocked));
        queue.waiting.clear();
        queue.remote = None;
        queue.freed = queue.posted;
        self.sent.retain(|sent| sent.qp != qp);
        self.shared.set_state(qp, QpState::Init);
        if !self.spec.srq {
            self.shared.recv_queue(qp).clear();
        }
        self.set_access(qp, self.spec.access)
    }

    fn set_access(&mut self, qp: usize, access: AccessFlags) -> Result<()> {
        self.shared.access(qp).store(access_bits(access), Ordering::Release);
        Ok(())
    }
}

impl DataPath for ShmDataPath {
    type Device = ShmDevice;
    type SendQueue<'a> = ShmSendQueue<'a>;
    type SendWr = ShmSendWr;
    type RecvWr = ShmRecvWr;
    type Completion = ShmCompletion;

    fn create(device: &ShmDevice, spec: &QpSpec) -> Result<Self> {
        let depth = spec.send_depth as usize;
        let local = KeyView::open(std::process::id(), device.keys.descriptor())
            .map_err(|error| failed!("shm cannot map its own memory ({error}); it needs /proc mounted"))?;
        let shared = SharedQps::create(spec)?;
        (0..spec.count).for_each(|qp| shared.access(qp).store(access_bits(spec.access), Ordering::Release));
        Ok(Self {
            domain: device.keys.domain,
            spec: spec.clone(),
            shared,
            queues: (0..spec.count)
                .map(|_| SendState { waiting: VecDeque::with_capacity(depth), ..SendState::default() })
                .collect(),
            rnr_blocked: 0,
            sent: VecDeque::with_capacity(spec.count * depth),
            next_recv_queue: 0,
            peers: Vec::new(),
            keys: device.keys.clone(),
            local,
            rnr_waits: device.rnr_waits.clone(),
            fault: device.fault.clone(),
        })
    }

    fn connector(&mut self) -> &mut dyn Connector {
        self
    }

    fn new_send_wr(&self, op: Opcode) -> ShmSendWr {
        ShmSendWr::new(op, self.spec.sges)
    }

    fn new_copies(&self, _: usize, wr: ShmSendWr, slots: SlotCycle) -> Option<Copies<ShmSendWr>> {
        (slots == SlotCycle::FIXED).then_some(Copies { wr, slots, prepared: () })
    }

    fn send_queue(&mut self, qp: usize) -> Result<ShmSendQueue<'_>> {
        Ok(ShmSendQueue { path: self, qp })
    }

    #[inline]
    fn post_recv(&mut self, qp: usize, list: &mut [ShmRecvWr]) -> Result<()> {
        let recv_queue = self.shared.recv_queue(qp);
        for wr in list {
            if !self.domain.admits(wr.domain) {
                return Err(foreign_receive(qp));
            }
            if !recv_queue.post(self.spec.recv_depth, wr.id, wr.local) {
                return Err(failed!("the device refused a receive on queue pair {qp}: its receive queue is full"));
            }
        }
        Ok(())
    }

    fn poll_send_cq(&mut self, completions: &mut [ShmCompletion]) -> Result<usize> {
        if self.rnr_blocked > 0 {
            (0..self.queues.len()).for_each(|qp| self.advance(qp));
        }
        let count = completions.len().min(self.sent.len());
        for (slot, sent) in completions.iter_mut().zip(self.sent.drain(..count)) {
            self.queues[sent.qp].freed = sent.frees_up_to;
            *slot = sent.completion;
        }
        Ok(count)
    }

    fn poll_recv_cq(&mut self, completions: &mut [ShmCompletion]) -> Result<usize> {
        let mut count = 0;
        for _ in 0..self.shared.recv_queues() {
            self.next_recv_queue =
                if self.next_recv_queue + 1 < self.shared.recv_queues() { self.next_recv_queue + 1 } else { 0 };
            let flush = !self.spec.srq && self.shared.state(self.next_recv_queue) == QpState::Failed;
            let recv_queue = self.shared.recv_queue(self.next_recv_queue);
            for slot in &mut completions[count..] {
                let Some((id, result)) = recv_queue.poll(flush) else { break };
                let status =
                    result.map_or(Some(WcStatus::Flushed), |result| result.too_long.then_some(WcStatus::LocalLength));
                *slot = ShmCompletion { id, status, result: result.unwrap_or_default() };
                count += 1;
            }
        }
        Ok(count)
    }

    fn request_event(&mut self, solicited_only: bool) -> Result<()> {
        self.shared.arm(solicited_only);
        Ok(())
    }

    fn await_event(&mut self, timeout: Duration) -> Result<bool> {
        Ok(self.shared.sleep(if self.rnr_blocked > 0 { timeout.min(RNR_DELAY) } else { timeout }))
    }
}

pub struct ShmSendQueue<'a> {
    path: &'a mut ShmDataPath,
    qp: usize,
}

impl SendQueue<ShmSendWr> for ShmSendQueue<'_> {
    fn post(&mut self, list: &mut [ShmSendWr]) -> Result<()> {
        let Self { path, qp } = self;
        for wr in list {
            if let Some(reason) = path.refusal(*qp, wr) {
                return Err(failed!("the device refused a request on queue pair {qp}: {reason}"));
            }
            path.queues[*qp].posted += 1;
            path.queues[*qp].waiting.push_back(*wr);
            path.advance(*qp);
        }
        Ok(())
    }
}
