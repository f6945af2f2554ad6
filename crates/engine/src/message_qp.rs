//! One RC queue pair that carries a workload's protocol: requests of any kind in order, and short
//! messages both ways.

use std::collections::VecDeque;

use device::memory::{Buffer, HostMemory, HostView};
use device::{DataPath, MemoryRegion, RemoteBuffer, SendWr, Sge};
use model::error::Result;
use model::hardware::Opcode;

use super::payload::goes_inline;
use super::{ArrivalPoller, Meter, Receiver, ReceiverSpec, SendHooks, Sender, SenderSpec, SlotBuffer, SlotLayout};

const POLL_BATCH: usize = 64;

/// One send, read or write, waiting to be posted.
pub struct Operation {
    op: Opcode,
    local: Sge,
    remote: RemoteBuffer,
    inline: Option<HostView>,
    solicited: bool,
}

impl Operation {
    pub fn new(op: Opcode, local: Sge, remote: RemoteBuffer) -> Self {
        Self { op, local, remote, inline: None, solicited: false }
    }

    /// Sends it inline if it fits. `buffer` holds its local bytes.
    pub fn inline_up_to(self, inline_bytes: u32, buffer: &Buffer) -> Self {
        let inline = buffer.host_view().filter(|_| goes_inline(self.op, self.local.size(), inline_bytes));
        Self { inline: inline.cloned(), ..self }
    }

    pub fn size(&self) -> usize {
        self.local.size()
    }

    pub fn solicited(self) -> Self {
        Self { solicited: true, ..self }
    }

    pub(super) fn write_into(&self, wr: &mut impl SendWr) {
        wr.set_opcode(self.op);
        wr.set_local(self.local, self.inline.as_ref());
        wr.set_remote(self.remote);
        wr.set_solicited(self.solicited);
    }
}

struct OperationQueue(VecDeque<Operation>);

impl SendHooks for OperationQueue {
    #[inline]
    fn prepare(&mut self, _: usize, _: u64, wr: &mut impl SendWr) {
        self.0.pop_front().inspect(|operation| operation.write_into(wr));
    }
}

#[derive(Clone, Copy)]
pub struct MessageQpSpec {
    pub depth: u32,
    pub signal_every: u32,
    pub post_list: u32,
    pub inline_bytes: u32,
    /// The slots for messages, each way.
    pub messages: SlotLayout,
}

pub struct MessageQp<P: DataPath> {
    // Dropped first, so that no request meets a key that has gone.
    pub path: P,
    sender: Sender<P>,
    operations: OperationQueue,
    queued: u64,
    completed: u64,
    send_slots: SlotBuffer,
    send_view: HostView,
    recv_view: HostView,
    inline_bytes: u32,
    /// For each send slot, how many operations must have completed before it is free.
    frees_at: VecDeque<(usize, u64)>,
    receiver: Receiver<P>,
    unread: std::ops::Range<usize>,
    /// This end only answers, so it leaves a stopped run to the peer's watchdog, until the peer has finished.
    is_responder: bool,
    _regions: [MemoryRegion; 2],
}

impl<P: DataPath> MessageQp<P> {
    /// Each region holds `spec.messages`.
    pub fn new(mut path: P, spec: MessageQpSpec, regions: [MemoryRegion; 2], is_responder: bool) -> Result<Self> {
        let MessageQpSpec { depth, signal_every, post_list, inline_bytes, messages } = spec;
        let [send_slots, recv_slots] = regions.each_ref().map(|region| SlotBuffer::new(region, messages));
        let receiving = ReceiverSpec {
            buffer_limits: (0, usize::MAX),
            op: Opcode::Send,
            recv_queues: 1,
            depth: messages.slots as u32,
            post_list: 1,
            poll_batch: POLL_BATCH,
            header: 0,
            has_markers: false,
            answers: false,
        };
        let sending = SenderSpec {
            op: None,
            qps: 1,
            depth,
            signal_every,
            post_list,
            poll_batch: POLL_BATCH,
            time_every: None,
            unordered_span: None,
        };
        Ok(Self {
            send_view: send_slots.buffer.require_host_view()?,
            recv_view: recv_slots.buffer.require_host_view()?,
            inline_bytes,
            sender: Sender::new(&path, sending, |_, _| ()),
            receiver: Receiver::new(&mut path, receiving, recv_slots, None)?,
            path,
            operations: OperationQueue(VecDeque::with_capacity(2 * depth as usize + messages.slots)),
            queued: 0,
            completed: 0,
            send_slots,
            frees_at: (0..messages.slots).map(|slot| (slot, 0)).collect(),
            unread: 0..0,
            is_responder,
            _regions: regions,
        })
    }

    /// Returns what [`Self::completed`] will have reached once it is done.
    pub fn push(&mut self, operation: Operation) -> u64 {
        self.operations.0.push_back(operation);
        self.queued += 1;
        self.queued
    }

    /// Posts what was pushed. What does not fit is posted as completions make room.
    pub fn flush(&mut self) -> Result<()> {
        self.sender.extend(self.operations.0.len() as u64);
        self.sender.fill(&mut self.path, &mut self.operations)
    }

    pub fn completed(&self) -> u64 {
        self.completed
    }

    /// Polls the send CQ once.
    pub fn poll(&mut self, meter: &mut Meter) -> Result<()> {
        let completed = self.sender.poll_and_refill(&mut self.path, &mut self.operations, meter)?;
        self.completed += completed;
        meter.expect_silence(self.is_responder && self.completed == self.queued && !meter.is_peer_waiting());
        if completed > 0 { meter.note_progress() } else { meter.idle(&mut self.path).map(drop) }
    }

    /// Returns once all that was pushed has completed.
    pub fn drain(&mut self, meter: &mut Meter) -> Result<()> {
        self.flush()?;
        while self.completed < self.queued {
            self.poll(meter)?;
        }
        Ok(())
    }

    /// Sends `len` bytes, which `compose` puts at the offset that it is given.
    pub fn send_with(&mut self, meter: &mut Meter, len: usize, compose: impl FnOnce(&HostMemory, usize)) -> Result<()> {
        let (slot, frees_at) = self.frees_at.pop_front().unwrap_or_default();
        while self.completed < frees_at {
            self.poll(meter)?;
        }
        let offset = self.send_slots.layout.offset(0, slot);
        compose(&self.send_view, offset);
        let send = Operation::new(Opcode::Send, self.send_slots.ranges.part(0, offset, len), RemoteBuffer::default());
        let frees_at = self.push(send.inline_up_to(self.inline_bytes, &self.send_slots.buffer));
        self.frees_at.push_back((slot, frees_at));
        self.flush()
    }

    pub fn send(&mut self, meter: &mut Meter, bytes: &[u8]) -> Result<()> {
        self.send_with(meter, bytes.len(), |buffer, offset| buffer.write(offset, bytes))
    }

    /// If a message has come, gives `take` its offset. Its slot is as long as the longest message.
    pub fn try_receive<T>(
        &mut self,
        meter: &mut Meter,
        take: impl FnOnce(&HostMemory, usize) -> T,
    ) -> Result<Option<T>> {
        if self.unread.is_empty() {
            self.unread = 0..self.receiver.poll(&mut self.path)?;
        }
        let Some(index) = self.unread.next() else { return Ok(None) };
        let taken = take(&self.recv_view, self.receiver.payload_offset(index));
        self.receiver.release(&mut self.path, index)?;
        meter.note_progress().map(|()| Some(taken))
    }

    pub fn receive_with<T>(&mut self, meter: &mut Meter, mut take: impl FnMut(&HostMemory, usize) -> T) -> Result<T> {
        loop {
            match self.try_receive(meter, &mut take)? {
                Some(taken) => return Ok(taken),
                None => self.poll(meter)?,
            }
        }
    }

    pub fn receive(&mut self, meter: &mut Meter, bytes: &mut [u8]) -> Result<()> {
        self.receive_with(meter, |buffer, offset| buffer.read(offset, bytes))
    }
}
