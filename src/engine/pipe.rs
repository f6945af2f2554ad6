//! One queue pair that carries a protocol: requests of any kind in order, and short messages both ways.

use std::collections::VecDeque;

use super::{ArrivalPoller, Meter, Receiver, ReceiverSpec, SendHooks, Sender, SenderSpec, SlotBuffer, SlotLayout};
use crate::device::{MemoryRegion, Opcode, Queues, Request, SendFlags, Span};
use crate::error::Result;
use crate::host::memory::Buffer;

const POLL_BATCH: usize = 64;

#[derive(Clone, Copy)]
pub struct Operation {
    pub op: Opcode,
    pub local: Span,
    pub remote: Span,
    pub flags: SendFlags,
}

impl Operation {
    pub fn new(op: Opcode, local: Span, remote: Span) -> Self {
        Self { op, local, remote, flags: SendFlags::NONE }
    }

    pub(super) fn write_into(&self, request: &mut Request) {
        request.set_op(self.op);
        request.set_local(self.local);
        request.set_remote(self.remote);
    }
}

struct OperationQueue(VecDeque<Operation>);

impl SendHooks for OperationQueue {
    #[inline]
    fn prepare(&mut self, _: usize, _: u64, request: &mut Request, flags: SendFlags) -> SendFlags {
        self.0.pop_front().inspect(|operation| operation.write_into(request)).map_or(flags, |operation| operation.flags)
    }
}

#[derive(Clone, Copy)]
pub struct MessageQpSpec {
    pub depth: u32,
    pub signal_every: u32,
    pub post_list: u32,
    /// The slots for messages, each way.
    pub messages: SlotLayout,
}

pub struct MessageQp<Q: Queues> {
    // Dropped first: the device stops before its memory goes.
    pub queues: Q,
    sender: Sender<Q>,
    operations: OperationQueue,
    queued: u64,
    completed: u64,
    outbox: SlotBuffer,
    /// For each slot of the outbox, how many errands must have completed before it is free.
    frees_at: VecDeque<(usize, u64)>,
    receiver: Receiver<Q>,
    unread: std::ops::Range<usize>,
    /// This end only answers, so a silent peer is for the peer to notice.
    answers: bool,
    _regions: [MemoryRegion; 2],
}

impl<Q: Queues> MessageQp<Q> {
    /// Each region holds `spec.messages`.
    pub fn new(mut queues: Q, spec: MessageQpSpec, regions: [MemoryRegion; 2], answers: bool) -> Result<Self> {
        let MessageQpSpec { depth, signal_every, post_list, messages } = spec;
        let [outbox, arrivals_in] = regions.each_ref().map(|region| SlotBuffer::new(region, messages));
        let receiving = ReceiverSpec {
            op: Opcode::Send,
            recv_queues: 1,
            depth: messages.slots as u32,
            post_list: 1,
            poll_batch: POLL_BATCH,
            header: 0,
            marks: false,
            answers: false,
        };
        let sending = SenderSpec {
            op: None,
            qps: 1,
            depth,
            signal_every,
            post_list,
            poll_batch: POLL_BATCH,
            sges: 1,
            flags: SendFlags::NONE,
            time_every: None,
        };
        Ok(Self {
            sender: Sender::new(&queues, sending, |_, _| ()),
            receiver: Receiver::new(&mut queues, receiving, arrivals_in, None)?,
            queues,
            operations: OperationQueue(VecDeque::with_capacity(2 * depth as usize + messages.slots)),
            queued: 0,
            completed: 0,
            outbox,
            frees_at: (0..messages.slots).map(|slot| (slot, 0)).collect(),
            unread: 0..0,
            answers,
            _regions: regions,
        })
    }

    /// Returns what [`Self::completed`] will have reached once it is done.
    pub fn push(&mut self, operation: Operation) -> u64 {
        self.operations.0.push_back(operation);
        self.queued += 1;
        self.queued
    }

    /// Starts on all that was pushed. What does not fit follows as room is made.
    pub fn flush(&mut self) -> Result<()> {
        self.sender.extend(self.operations.0.len() as u64);
        self.sender.fill(&mut self.queues, &mut self.operations)
    }

    pub fn completed(&self) -> u64 {
        self.completed
    }

    /// Polls for completions, and rests if there were none.
    pub fn turn(&mut self, meter: &mut Meter) -> Result<()> {
        let completed = self.sender.reap(&mut self.queues, &mut self.operations, meter)?;
        self.completed += completed;
        meter.expect_silence(self.answers && self.completed == self.queued);
        if completed > 0 { meter.note_progress() } else { meter.idle(&mut self.queues).map(drop) }
    }

    /// Carries out all that was pushed.
    pub fn settle(&mut self, meter: &mut Meter) -> Result<()> {
        self.flush()?;
        while self.completed < self.queued {
            self.turn(meter)?;
        }
        Ok(())
    }

    /// Sends `len` bytes, which `compose` puts at the offset that it is given.
    pub fn say_with(&mut self, meter: &mut Meter, len: usize, compose: impl FnOnce(&Buffer, usize)) -> Result<()> {
        let (slot, frees_at) = self.frees_at.pop_front().unwrap_or_default();
        while self.completed < frees_at {
            self.turn(meter)?;
        }
        let offset = self.outbox.layout.offset(0, slot);
        compose(&self.outbox.buffer, offset);
        let frees_at = self.push(Operation::new(Opcode::Send, self.outbox.spans.part(0, offset, len), Span::default()));
        self.frees_at.push_back((slot, frees_at));
        self.flush()
    }

    pub fn say(&mut self, meter: &mut Meter, bytes: &[u8]) -> Result<()> {
        self.say_with(meter, bytes.len(), |buffer, offset| buffer.write(offset, bytes))
    }

    /// If a message has come, gives `take` its offset. Its slot is as long as the longest message.
    pub fn try_hear<T>(&mut self, meter: &mut Meter, take: impl FnOnce(&Buffer, usize) -> T) -> Result<Option<T>> {
        if self.unread.is_empty() {
            self.unread = 0..self.receiver.poll(&mut self.queues)?;
        }
        let Some(place) = self.unread.next() else { return Ok(None) };
        let (buffer, offset) = self.receiver.payload(place);
        let taken = take(buffer, offset);
        self.receiver.release(&mut self.queues, place)?;
        meter.note_progress().map(|()| Some(taken))
    }

    pub fn hear_with<T>(&mut self, meter: &mut Meter, mut take: impl FnMut(&Buffer, usize) -> T) -> Result<T> {
        loop {
            match self.try_hear(meter, &mut take)? {
                Some(taken) => return Ok(taken),
                None => self.turn(meter)?,
            }
        }
    }

    pub fn hear(&mut self, meter: &mut Meter, bytes: &mut [u8]) -> Result<()> {
        self.hear_with(meter, |buffer, offset| buffer.read(offset, bytes))
    }
}
