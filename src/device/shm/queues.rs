//! Send queues and completions of the simulated device.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use super::fault::Fault;
use super::keys::{KeyTable, KeyView, access_bits};
use super::mailbox::{Delivery, Mailbox, State};
use super::transfer::{Obstacle, Peer, Work};
use super::{Location, Shm};
use crate::device::{
    Access, Completion, Failure, Flags, Path, QpAddress, Queues, QueuesSpec, Receive, Request, Status, Transport,
};
use crate::error::{Result, failed};

/// How soon a sleeper tries again a message that found no receive.
const RNR_DELAY: Duration = Duration::from_micros(50);

#[derive(Clone, Copy, Default)]
pub struct ShmCompletion {
    id: u64,
    status: Option<Status>,
    delivery: Delivery,
}

impl Completion for ShmCompletion {
    fn id(&self) -> u64 {
        self.id
    }

    fn failure(&self) -> Option<Failure> {
        self.status.map(|status| Failure { status, vendor_code: 0 })
    }

    fn bytes(&self) -> usize {
        self.delivery.bytes as usize
    }

    fn immediate(&self) -> Option<u32> {
        self.delivery.immediate
    }
}

#[derive(Default)]
struct SendQueue {
    /// The peer's place in `peers`, and its queue pair.
    remote: Option<(usize, usize)>,
    mtu: u32,
    /// Requests held up behind one that found no receive.
    waiting: VecDeque<Work>,
    held_up: bool,
    posted: u64,
    freed: u64,
}

struct Sent {
    completion: ShmCompletion,
    qp: usize,
    frees_up_to: u64,
}

pub struct ShmQueues {
    spec: QueuesSpec,
    mailbox: Mailbox,
    queues: Vec<SendQueue>,
    held_up: usize,
    sent: VecDeque<Sent>,
    next_ring: usize,
    peers: Vec<Peer>,
    keys: Arc<KeyTable>,
    local: KeyView,
    rnr_waits: Arc<AtomicU64>,
    fault: Option<Arc<Fault>>,
}

impl ShmQueues {
    pub(super) fn create(device: &Shm, spec: &QueuesSpec) -> Result<Self> {
        let depth = spec.send_depth as usize;
        let local = KeyView::open(std::process::id(), device.keys.descriptor())
            .map_err(|error| failed!("shm cannot map its own memory ({error}); it needs /proc mounted"))?;
        let mailbox = Mailbox::create(spec)?;
        (0..spec.count).for_each(|qp| mailbox.access(qp).store(access_bits(spec.access), Ordering::Release));
        Ok(Self {
            spec: spec.clone(),
            mailbox,
            queues: (0..spec.count)
                .map(|_| SendQueue { waiting: VecDeque::with_capacity(depth), ..SendQueue::default() })
                .collect(),
            held_up: 0,
            sent: VecDeque::with_capacity(spec.count * depth),
            next_ring: 0,
            peers: Vec::new(),
            keys: device.keys.clone(),
            local,
            rnr_waits: device.rnr_waits.clone(),
            fault: device.fault.clone(),
        })
    }

    /// Carries out waiting requests in order, until one finds no receive.
    fn advance(&mut self, qp: usize) {
        let queue = &mut self.queues[qp];
        let Some((peer, remote_qp)) = queue.remote else { return };
        let peer = &mut self.peers[peer];
        let transport = self.spec.transport;
        let mut is_new_wait = !queue.held_up;
        while let Some(work) = queue.waiting.front() {
            let outcome = match self.mailbox.state(qp) {
                State::Failed => Err(Obstacle::Local(Status::Flushed)),
                _ if transport == Transport::Ud && work.fields.remote.len > queue.mtu.into() => {
                    Err(Obstacle::Local(Status::LocalLength))
                }
                _ => peer.carry_out(remote_qp, transport, work, &mut self.local, self.fault.as_deref()),
            };
            let status = match outcome {
                Ok(()) => None,
                Err(Obstacle::Local(status)) => Some(status),
                // Without acknowledgements, what goes wrong at the peer is only a lost message.
                Err(_) if !transport.is_reliable() => None,
                Err(Obstacle::NoReceive) => {
                    self.rnr_waits.fetch_add(is_new_wait.into(), Ordering::Relaxed);
                    break;
                }
                Err(Obstacle::Remote(status)) => {
                    if status != Status::RetryExceeded {
                        peer.mailbox.set_state(remote_qp, State::Failed);
                    }
                    Some(status)
                }
            };
            if status.is_some() {
                self.mailbox.set_state(qp, State::Failed);
            }
            if status.is_some() || work.fields.flags.has(Flags::SIGNALED) {
                let completion = ShmCompletion { id: work.fields.id, status, ..ShmCompletion::default() };
                self.sent.push_back(Sent {
                    completion,
                    qp,
                    frees_up_to: queue.posted + 1 - queue.waiting.len() as u64,
                });
                if self.spec.events {
                    self.mailbox.ring_bell(status.is_some());
                }
            }
            queue.waiting.pop_front();
            is_new_wait = true;
        }
        self.held_up -= usize::from(queue.held_up);
        queue.held_up = !queue.waiting.is_empty();
        self.held_up += usize::from(queue.held_up);
    }

    fn objection(&self, qp: usize, work: &Work) -> Option<&'static str> {
        let queue = &self.queues[qp];
        let fields = &work.fields;
        let too_long_for_inline = fields.op.fetches() || fields.remote.len > self.spec.inline_bytes.into();
        [
            (queue.remote.is_none(), "it is not connected"),
            (queue.posted - queue.freed >= self.spec.send_depth.into(), "its send queue is full"),
            (!self.spec.transport.carries(fields.op), "its transport lacks that verb"),
            (fields.flags.has(Flags::INLINE) && too_long_for_inline, "the message cannot go inline"),
        ]
        .into_iter()
        .find_map(|(applies, reason)| applies.then_some(reason))
    }
}

impl Queues for ShmQueues {
    type Completion = ShmCompletion;

    fn address(&self, qp: usize) -> QpAddress {
        let location = Location {
            pid: std::process::id(),
            mailbox_fd: self.mailbox.descriptor(),
            keys_fd: self.keys.descriptor(),
        };
        QpAddress { number: qp as u32, first_packet: 0, shm: Some(location) }
    }

    fn connect(&mut self, qp: usize, path: &Path, remote: &QpAddress) -> Result<()> {
        let unreachable = |reason: &dyn std::fmt::Display| {
            failed!("cannot map the peer's memory ({reason}); shm needs both ends on one host, run by one user")
        };
        let location = remote.shm.ok_or_else(|| unreachable(&"it is not on shm"))?;
        let peer = self.peers.iter().position(|peer| peer.location == location).unwrap_or(self.peers.len());
        if peer == self.peers.len() {
            self.peers.push(Peer::open(location).map_err(|error| unreachable(&error))?);
        }
        if remote.number as usize >= self.peers[peer].mailbox.pairs() {
            return Err(unreachable(&"it has no such queue pair"));
        }
        self.queues[qp].remote = Some((peer, remote.number as usize));
        self.queues[qp].mtu = path.mtu;
        self.mailbox.set_state(qp, State::Ready);
        Ok(())
    }

    fn reset(&mut self, qp: usize) -> Result<()> {
        let queue = &mut self.queues[qp];
        self.held_up -= usize::from(std::mem::take(&mut queue.held_up));
        queue.waiting.clear();
        queue.remote = None;
        queue.freed = queue.posted;
        self.sent.retain(|sent| sent.qp != qp);
        self.mailbox.set_state(qp, State::Init);
        if !self.spec.shared_receives {
            self.mailbox.ring(qp).clear();
        }
        self.set_access(qp, self.spec.access)
    }

    fn set_access(&mut self, qp: usize, access: Access) -> Result<()> {
        self.mailbox.access(qp).store(access_bits(access), Ordering::Release);
        Ok(())
    }

    fn aim(&self, _: usize, _: &mut Request) {}

    fn post_send(&mut self, qp: usize, requests: &mut [Request]) -> Result<()> {
        for request in requests {
            let work = Work::new(request);
            if let Some(reason) = self.objection(qp, &work) {
                return Err(failed!("the device refused a request on queue pair {qp}: {reason}"));
            }
            self.queues[qp].posted += 1;
            self.queues[qp].waiting.push_back(work);
            self.advance(qp);
        }
        Ok(())
    }

    fn post_receive(&mut self, qp: usize, receives: &mut [Receive]) -> Result<()> {
        let ring = self.mailbox.ring(qp);
        match receives.iter().map(Receive::fields).all(|(id, span)| ring.post(self.spec.receive_depth, id, span)) {
            true => Ok(()),
            false => Err(failed!("the device refused a receive on queue pair {qp}: its receive queue is full")),
        }
    }

    fn poll_sent(&mut self, completions: &mut [ShmCompletion]) -> Result<usize> {
        if self.held_up > 0 {
            (0..self.queues.len()).for_each(|qp| self.advance(qp));
        }
        let count = completions.len().min(self.sent.len());
        for (slot, sent) in completions.iter_mut().zip(self.sent.drain(..count)) {
            self.queues[sent.qp].freed = sent.frees_up_to;
            *slot = sent.completion;
        }
        Ok(count)
    }

    fn poll_received(&mut self, completions: &mut [ShmCompletion]) -> Result<usize> {
        let mut count = 0;
        for _ in 0..self.mailbox.rings() {
            self.next_ring = if self.next_ring + 1 < self.mailbox.rings() { self.next_ring + 1 } else { 0 };
            let flush = !self.spec.shared_receives && self.mailbox.state(self.next_ring) == State::Failed;
            let ring = self.mailbox.ring(self.next_ring);
            for slot in &mut completions[count..] {
                let Some((id, delivery)) = ring.poll(flush) else { break };
                let status =
                    delivery.map_or(Some(Status::Flushed), |delivery| delivery.too_long.then_some(Status::LocalLength));
                *slot = ShmCompletion { id, status, delivery: delivery.unwrap_or_default() };
                count += 1;
            }
        }
        Ok(count)
    }

    fn arm(&mut self, solicited_only: bool) -> Result<()> {
        self.mailbox.arm(solicited_only);
        Ok(())
    }

    fn sleep(&mut self, timeout: Duration) -> Result<bool> {
        Ok(self.mailbox.sleep(if self.held_up > 0 { timeout.min(RNR_DELAY) } else { timeout }))
    }
}
