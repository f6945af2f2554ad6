//! Noticing that messages have arrived: by their completions, or by a marker in written memory.

use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use super::payload::Cursor;
use super::{SlotBuffer, Verifier};
use crate::device::{Chain, Opcode, Queues, Receive, Span, WcError, WcStatus, WorkCompletion};
use crate::error::{Error, Result, failed};
use crate::host::clock::{Clock, Ticks};
use crate::host::memory::Buffer;
use crate::stats::Intervals;

/// Arrivals are found, then answered or timed, and only then released, which may take a while.
pub trait ArrivalPoller<Q> {
    /// Returns how many were found. The other methods take a place among those.
    fn poll(&mut self, queues: &mut Q) -> Result<usize>;
    fn qp(&self, place: usize) -> usize;
    /// The message's last byte.
    fn marker(&self, place: usize) -> u8;
    fn release(&mut self, queues: &mut Q, place: usize) -> Result<()>;
}

#[derive(Clone, Copy, Debug)]
pub struct ReceiverSpec {
    pub op: Opcode,
    /// The queue pairs, or 1 where they share a receive queue.
    pub recv_queues: usize,
    pub depth: u32,
    pub post_list: u32,
    pub poll_batch: usize,
    /// The bytes of a receive that come before the payload.
    pub header: usize,
    /// The last byte is a marker, not payload.
    pub marks: bool,
    /// A written slot stays as it is until the message is answered, so it can be checked on arrival.
    pub answers: bool,
}

struct RecvQueue {
    chain: Chain<Receive>,
    waiting: usize,
    arrived: u64,
    posting: Cursor,
    landing: Cursor,
}

/// When messages arrived, for transports on which sending proves nothing.
#[derive(Clone, Debug, Default)]
pub struct ArrivalTimes {
    pub first: Option<Ticks>,
    pub last: Ticks,
    pub intervals: Intervals,
}

pub struct Receiver<Q: Queues> {
    spec: ReceiverSpec,
    /// Where payload lands: the receives of sends, or the target of writes.
    slots: SlotBuffer,
    recv_queues: Box<[RecvQueue]>,
    batch: Box<[Q::WorkCompletion]>,
    received: u64,
    pub verifier: Option<Verifier>,
    pub arrivals: Option<ArrivalTimes>,
}

impl<Q: Queues> Receiver<Q> {
    /// Fills the receive queues.
    pub fn new(queues: &mut Q, spec: ReceiverSpec, slots: SlotBuffer, verifier: Option<Verifier>) -> Result<Self> {
        let queue = |_| {
            let chain = Chain::receives(spec.post_list as usize);
            RecvQueue { chain, waiting: 0, arrived: 0, posting: Cursor::default(), landing: Cursor::default() }
        };
        let recv_queues = (0..spec.recv_queues).map(queue).collect();
        let batch = vec![Q::WorkCompletion::default(); spec.poll_batch].into();
        let mut receiver = Self { spec, slots, recv_queues, batch, received: 0, verifier, arrivals: None };
        let mut single = Chain::receives(1);
        for qp in 0..spec.recv_queues {
            for _ in 0..spec.depth {
                let slot = receiver.next_slot(qp);
                single.all()[0].set(id(qp, slot), receiver.span(qp, slot));
                queues.post_recv(qp, single.all())?;
            }
        }
        Ok(receiver)
    }

    pub fn received(&self) -> u64 {
        self.received
    }

    /// Where a message that was found lies, until it is released.
    pub fn payload(&self, place: usize) -> (&Buffer, usize) {
        (&self.slots.buffer, self.offset(place) + self.spec.header)
    }

    /// Polls once, and releases all that it finds.
    #[inline(always)]
    pub fn absorb(&mut self, queues: &mut Q) -> Result<usize> {
        let found = self.poll(queues)?;
        if let (Some(arrivals), 1..) = (&mut self.arrivals, found) {
            let clock = Clock::get();
            arrivals.last = clock.now();
            arrivals
                .intervals
                .add(clock.nanos_between(*arrivals.first.get_or_insert(arrivals.last), arrivals.last), found as u64);
        }
        (0..found).try_for_each(|place| self.release(queues, place))?;
        Ok(found)
    }

    #[inline(always)]
    fn next_slot(&mut self, qp: usize) -> usize {
        let cursor = &mut self.recv_queues[qp].posting;
        let slot = cursor.slot;
        cursor.advance(&self.slots.layout);
        slot
    }

    /// A write-with-immediate takes a receive, but puts nothing in it.
    #[inline(always)]
    fn span(&self, qp: usize, slot: usize) -> Span {
        let SlotBuffer { spans, layout, .. } = &self.slots;
        if self.spec.op.is_send() { spans.part(qp, layout.offset(qp, slot), layout.size) } else { Span::default() }
    }

    fn offset(&self, place: usize) -> usize {
        let qp = self.qp(place);
        let slot = if self.spec.op.is_send() {
            self.batch[place].id() as u32 as usize
        } else {
            self.recv_queues[qp].landing.slot
        };
        self.slots.layout.offset(qp, slot)
    }

    #[inline(never)]
    fn examine(&mut self, place: usize) {
        let qp = self.qp(place);
        let offset = self.offset(place);
        let completion = self.batch[place];
        let spec = self.spec;
        let (Some(verifier), queue, SlotBuffer { buffer, layout, .. }) =
            (&mut self.verifier, &mut self.recv_queues[qp], &self.slots)
        else {
            return;
        };
        if spec.op.is_send() {
            verifier.compare("the length of a message", qp, completion.bytes() as u64, layout.size as u64);
        }
        match completion.immediate() {
            Some(value) if verifier.ordered => {
                verifier.compare("an immediate value", qp, value.into(), (queue.arrived as u32).into())
            }
            None if spec.op.has_immediate() => {
                verifier.object(|| format!("a message on queue pair {qp} lacks its immediate value"))
            }
            _ => {}
        }
        if spec.op.is_send() || spec.answers {
            verifier.check(
                buffer,
                offset + spec.header,
                layout.size - spec.header - usize::from(spec.marks),
                qp,
                queue.arrived,
            );
        }
        if spec.op.is_send() {
            buffer.clear(offset, layout.size);
        }
        queue.arrived += 1;
        queue.landing.advance(layout);
    }
}

#[inline(always)]
fn id(qp: usize, slot: usize) -> u64 {
    (qp as u64) << 32 | slot as u64
}

/// A send that fails flushes the receives too. Its status says more, and may come a moment later.
#[cold]
fn first_cause<Q: Queues>(queues: &mut Q, failure: WcError, qp: usize) -> Error {
    let mut sent = [Q::WorkCompletion::default()];
    let deadline = Instant::now() + Duration::from_millis(100);
    while failure.status == WcStatus::Flushed && Instant::now() < deadline {
        match queues.poll_send_cq(&mut sent).map(|found| sent[..found].iter().find_map(WorkCompletion::failure)) {
            Ok(Some(cause)) if cause.status != WcStatus::Flushed => return cause.explain("request", qp),
            _ => std::thread::yield_now(),
        }
    }
    failure.explain("receive", qp)
}

impl<Q: Queues> ArrivalPoller<Q> for Receiver<Q> {
    #[inline(always)]
    fn poll(&mut self, queues: &mut Q) -> Result<usize> {
        let found = queues.poll_recv_cq(&mut self.batch[..])?;
        for place in 0..found {
            if let Some(failure) = self.batch[place].failure() {
                return Err(first_cause(queues, failure, self.qp(place)));
            } else if self.qp(place) >= self.recv_queues.len() {
                return Err(failed!("the device completed a receive that was never posted; update its driver"));
            }
        }
        Ok(found)
    }

    #[inline(always)]
    fn qp(&self, place: usize) -> usize {
        (self.batch[place].id() >> 32) as usize
    }

    fn marker(&self, place: usize) -> u8 {
        self.slots.buffer.byte(self.offset(place) + self.slots.layout.size - 1).load(Ordering::Acquire)
    }

    #[inline(always)]
    fn release(&mut self, queues: &mut Q, place: usize) -> Result<()> {
        let qp = self.qp(place);
        self.received += 1;
        // A shared queue completes out of order, and a checked slot must be posted only once at a time.
        let slot = if self.verifier.is_some() {
            self.examine(place);
            self.batch[place].id() as u32 as usize
        } else {
            self.next_slot(qp)
        };
        let span = self.span(qp, slot);
        let queue = &mut self.recv_queues[qp];
        let list = queue.chain.all();
        list[queue.waiting].set(id(qp, slot), span);
        queue.waiting += 1;
        if queue.waiting < list.len() {
            return Ok(());
        }
        queue.waiting = 0;
        queues.post_recv(qp, list)
    }
}

/// Plain writes, which show only as a change in the last byte of their slot.
pub struct LastBytePoller {
    slots: SlotBuffer,
    reliable: bool,
    qps: Box<[PolledSlot]>,
    found: Vec<usize>,
    pub verifier: Option<Verifier>,
}

#[derive(Clone, Default)]
struct PolledSlot {
    cursor: Cursor,
    seen: u8,
    arrived: u64,
}

impl LastBytePoller {
    /// Where messages may be lost, a lane has one slot.
    pub fn new(slots: SlotBuffer, qps: usize, reliable: bool, verifier: Option<Verifier>) -> Self {
        Self { slots, reliable, qps: vec![PolledSlot::default(); qps].into(), found: Vec::with_capacity(qps), verifier }
    }
}

impl<Q> ArrivalPoller<Q> for LastBytePoller {
    #[inline(always)]
    fn poll(&mut self, _: &mut Q) -> Result<usize> {
        let SlotBuffer { buffer, layout, .. } = &self.slots;
        self.found.clear();
        for (index, qp) in self.qps.iter_mut().enumerate() {
            let marker = buffer.byte(layout.offset(index, qp.cursor.slot) + layout.size - 1).load(Ordering::Acquire);
            if if self.reliable { marker == qp.cursor.marker() } else { marker != qp.seen } {
                qp.seen = marker;
                self.found.push(index);
            }
        }
        Ok(self.found.len())
    }

    #[inline(always)]
    fn qp(&self, place: usize) -> usize {
        self.found[place]
    }

    fn marker(&self, place: usize) -> u8 {
        self.qps[self.found[place]].seen
    }

    #[inline(always)]
    fn release(&mut self, _: &mut Q, place: usize) -> Result<()> {
        let index = self.found[place];
        let SlotBuffer { buffer, layout, .. } = &self.slots;
        let qp = &mut self.qps[index];
        if let Some(verifier) = &mut self.verifier {
            verifier.check(buffer, layout.offset(index, qp.cursor.slot), layout.size - 1, index, qp.arrived);
        }
        qp.arrived += 1;
        qp.cursor.advance(layout);
        Ok(())
    }
}
