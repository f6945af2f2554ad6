//! Keeping receive queues full, and polling for what arrives in them.

use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use device::host::clock::{Clock, Ticks};
use device::memory::HostView;
use device::{DataPath, RecvWr, Sge, WcError, WcStatus, WorkCompletion};
use model::error::{Error, Result, failed};
use model::hardware::Opcode;
use model::stats::Intervals;

use super::payload::Cursor;
use super::{CreditWriter, SlotBuffer, Verifier};

/// Finds arrived messages. The caller times or answers each before releasing it, since that may be slow.
pub trait ArrivalPoller<P> {
    /// Returns how many were found. The other methods take an index among those.
    fn poll(&mut self, path: &mut P) -> Result<usize>;
    fn qp(&self, index: usize) -> usize;
    /// The message's last byte, where messages have markers.
    fn marker(&self, index: usize) -> u8;
    /// The card's stamp, where messages have completions and those were asked to have one.
    fn timestamp(&self, _index: usize) -> u64 {
        0
    }
    fn release(&mut self, path: &mut P, index: usize) -> Result<()>;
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
    /// The least and the most bytes that the provider can post a receive for.
    pub buffer_limits: (usize, usize),
    /// The last byte is a marker, not payload.
    pub has_markers: bool,
    /// A written slot stays as it is until the message is answered, so it can be checked on arrival.
    pub answers: bool,
}

struct RecvQueue<P: DataPath> {
    /// Reposted with one doorbell, once all are `waiting`.
    list: Box<[P::RecvWr]>,
    waiting: usize,
    arrived: u64,
    posting: Cursor,
    landing: Cursor,
}

/// When messages arrived. Kept on UC and UD, where a send completion does not prove arrival.
#[derive(Clone, Debug, Default)]
pub struct ArrivalTimes {
    pub first: Option<Ticks>,
    pub last: Ticks,
    pub intervals: Intervals,
}

pub struct Receiver<P: DataPath> {
    spec: ReceiverSpec,
    /// Where payload lands: the receives of sends, or the target of writes.
    slots: SlotBuffer,
    /// Of each receive. A write-with-immediate takes one, but puts nothing in it.
    buffer_bytes: usize,
    marker_view: Option<HostView>,
    recv_queues: Box<[RecvQueue<P>]>,
    batch: Box<[P::Completion]>,
    received: u64,
    pub verifier: Option<Verifier>,
    pub arrivals: Option<ArrivalTimes>,
    pub credits: Option<CreditWriter<P>>,
}

impl<P: DataPath> Receiver<P> {
    /// Fills the receive queues.
    pub fn new(path: &mut P, spec: ReceiverSpec, slots: SlotBuffer, verifier: Option<Verifier>) -> Result<Self> {
        let queue = |_| {
            let list = (0..spec.post_list).map(|_| P::RecvWr::default()).collect();
            RecvQueue { list, waiting: 0, arrived: 0, posting: Cursor::default(), landing: Cursor::default() }
        };
        let recv_queues = (0..spec.recv_queues).map(queue).collect();
        let batch = vec![P::Completion::default(); spec.poll_batch].into();
        let marker_view = spec.has_markers.then(|| slots.buffer.require_host_view()).transpose()?;
        let buffer_bytes =
            if spec.op.is_send() { slots.layout.size } else { 0 }.clamp(spec.buffer_limits.0, spec.buffer_limits.1);
        let mut receiver = Self {
            spec,
            slots,
            buffer_bytes,
            marker_view,
            recv_queues,
            batch,
            received: 0,
            verifier,
            arrivals: None,
            credits: None,
        };
        let mut single = [P::RecvWr::default()];
        for qp in 0..spec.recv_queues {
            for _ in 0..spec.depth {
                let slot = receiver.next_slot(qp);
                single[0].set(id(qp, slot), receiver.sge(qp, slot));
                path.post_recv(qp, &mut single)?;
            }
        }
        Ok(receiver)
    }

    pub fn received(&self) -> u64 {
        self.received
    }

    /// The payload of a message of the last poll that found any. The queue pairs must inspect their receives.
    pub fn last_len(&self) -> usize {
        self.batch[0].byte_len().saturating_sub(self.spec.header)
    }

    /// Where a message that was found lies, until it is released.
    pub fn payload_offset(&self, index: usize) -> usize {
        self.offset(index) + self.spec.header
    }

    /// Polls once, and releases all that it finds.
    #[inline(always)]
    pub fn poll_and_release(&mut self, path: &mut P) -> Result<usize> {
        let found = self.poll(path)?;
        if let (Some(arrivals), 1..) = (&mut self.arrivals, found) {
            let clock = Clock::get();
            arrivals.last = clock.now();
            arrivals
                .intervals
                .add(clock.nanos_between(*arrivals.first.get_or_insert(arrivals.last), arrivals.last), found as u64);
        }
        for index in 0..found {
            self.release(path, index)?;
        }
        Ok(found)
    }

    #[inline(always)]
    fn next_slot(&mut self, qp: usize) -> usize {
        let cursor = &mut self.recv_queues[qp].posting;
        let slot = cursor.slot;
        cursor.advance(&self.slots.layout);
        slot
    }

    #[inline(always)]
    fn sge(&self, qp: usize, slot: usize) -> Sge {
        let SlotBuffer { ranges, layout, .. } = &self.slots;
        if self.buffer_bytes > 0 { ranges.part(qp, layout.offset(qp, slot), self.buffer_bytes) } else { Sge::default() }
    }

    fn offset(&self, index: usize) -> usize {
        let qp = self.qp(index);
        let slot = if self.spec.op.is_send() {
            self.batch[index].id() as u32 as usize
        } else {
            self.recv_queues[qp].landing.slot
        };
        self.slots.layout.offset(qp, slot)
    }

    #[inline(never)]
    fn verify(&mut self, index: usize) {
        let qp = self.qp(index);
        let offset = self.offset(index);
        let completion = self.batch[index];
        let spec = self.spec;
        let Some(verifier) = &mut self.verifier else { return };
        let queue = &mut self.recv_queues[qp];
        let SlotBuffer { buffer, layout, .. } = &self.slots;
        if spec.op.is_send() {
            verifier.compare("the length of a message", qp, completion.byte_len() as u64, layout.size as u64);
        }
        match completion.immediate() {
            Some(value) if verifier.ordered => {
                verifier.compare("an immediate value", qp, value.into(), (queue.arrived as u32).into())
            }
            None if spec.op.has_immediate() => {
                verifier.fail(|| format!("a message on queue pair {qp} lacks its immediate value"))
            }
            _ => {}
        }
        if spec.op.is_send() || spec.answers {
            verifier.check(
                buffer,
                offset + spec.header,
                layout.size - spec.header - usize::from(spec.has_markers),
                qp,
                queue.arrived,
            );
        }
        if spec.op.is_send() {
            verifier.note_copy(buffer.clear(offset, layout.size));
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
fn first_cause<P: DataPath>(path: &mut P, failure: WcError, qp: usize) -> Error {
    let mut sent = [P::Completion::default()];
    let deadline = Instant::now() + Duration::from_millis(100);
    while failure.status == WcStatus::Flushed && Instant::now() < deadline {
        match path.poll_send_cq(&mut sent).map(|found| sent[..found].iter().find_map(WorkCompletion::error)) {
            Ok(Some(cause)) if cause.status != WcStatus::Flushed => return cause.explain("request", qp),
            _ => std::thread::yield_now(),
        }
    }
    failure.explain("receive", qp)
}

impl<P: DataPath> ArrivalPoller<P> for Receiver<P> {
    #[inline(always)]
    fn poll(&mut self, path: &mut P) -> Result<usize> {
        let found = path.poll_recv_cq(&mut self.batch[..])?;
        for completion in &self.batch[..found] {
            let qp = (completion.id() >> 32) as usize;
            if completion.has_failed() || qp >= self.recv_queues.len() {
                return Err(match completion.error() {
                    Some(failure) => first_cause(path, failure, qp),
                    None => failed!("the device completed a receive that was never posted; update its driver"),
                });
            }
        }
        Ok(found)
    }

    #[inline(always)]
    fn qp(&self, index: usize) -> usize {
        (self.batch[index].id() >> 32) as usize
    }

    fn marker(&self, index: usize) -> u8 {
        let last = self.offset(index) + self.slots.layout.size - 1;
        self.marker_view.as_ref().map_or(0, |view| view.byte(last).load(Ordering::Acquire))
    }

    #[inline(always)]
    fn timestamp(&self, index: usize) -> u64 {
        self.batch[index].timestamp()
    }

    #[inline(always)]
    fn release(&mut self, path: &mut P, index: usize) -> Result<()> {
        let qp = self.qp(index);
        self.received += 1;
        // A shared queue completes out of order, and a checked slot must be posted only once at a time.
        let slot = if self.verifier.is_some() {
            self.verify(index);
            self.batch[index].id() as u32 as usize
        } else {
            self.next_slot(qp)
        };
        let sge = self.sge(qp, slot);
        let queue = &mut self.recv_queues[qp];
        let list = &mut queue.list[..];
        list[queue.waiting].set(id(qp, slot), sge);
        queue.waiting += 1;
        if queue.waiting < list.len() {
            return Ok(());
        }
        queue.waiting = 0;
        path.post_recv(qp, list)?;
        self.credits.as_mut().map_or(Ok(()), |credits| credits.count_receives(qp, list.len()))
    }
}
