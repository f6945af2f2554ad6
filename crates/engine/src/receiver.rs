//! Polling for what arrives in receive queues, and checking it.

use std::sync::atomic::{AtomicU8, Ordering};
use std::time::{Duration, Instant};

use device::host::clock::{Clock, Ticks};
use device::memory::HostView;
use device::{DataPath, WcError, WcStatus, WorkCompletion, has_any_failed};
use model::error::{Error, Result};
use model::hardware::Opcode;
use model::stats::Intervals;

use super::recv_queues::{RecvQueues, never_posted, queue_in, receive_id, slot_in};
use super::slots::Cursor;
use super::{CreditWriter, SlotBuffer, Verifier};

/// Finds arrived messages. The caller times or answers each before releasing it, since that may be slow.
pub trait ArrivalPoller<P> {
    /// Whether [`Self::lone`] may be called, if there is one queue pair with one message in flight.
    fn can_go_alone(&self) -> bool {
        true
    }
    fn lone(&mut self) -> impl LoneArrivals<P>;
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

/// What finds the messages of one queue pair that has one slot and one in flight, where none is verified.
pub trait LoneArrivals<P> {
    /// If a message has come, returns its marker.
    fn poll_lone(&mut self, path: &mut P) -> Result<Option<u8>>;
    fn release_lone(&mut self, path: &mut P) -> Result<()>;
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

/// When messages arrived. Kept on UC and UD, where a send completion does not prove arrival.
#[derive(Clone, Debug, Default)]
pub struct ArrivalTimes {
    pub first: Option<Ticks>,
    pub last: Ticks,
    pub intervals: Intervals,
}

/// Counted only while messages are verified.
#[derive(Default)]
struct Landing {
    arrived: u64,
    next: Cursor,
}

pub struct Receiver<P: DataPath> {
    spec: ReceiverSpec,
    /// Where payload lands: the receives of sends, or the target of writes.
    slots: SlotBuffer,
    marker_view: Option<HostView>,
    queues: RecvQueues<P>,
    landings: Box<[Landing]>,
    batch: Box<[P::Completion]>,
    received: u64,
    pub verifier: Option<Verifier>,
    pub arrivals: Option<ArrivalTimes>,
    pub credits: Option<CreditWriter<P>>,
}

impl<P: DataPath> Receiver<P> {
    /// Fills the receive queues.
    pub fn new(path: &mut P, spec: ReceiverSpec, slots: SlotBuffer, verifier: Option<Verifier>) -> Result<Self> {
        let marker_view = spec.has_markers.then(|| slots.buffer.require_host_view()).transpose()?;
        let queues = RecvQueues::new(path, &spec, &slots, verifier.is_some())?;
        let landings = (0..spec.recv_queues).map(|_| Landing::default()).collect();
        Ok(Self {
            spec,
            slots,
            marker_view,
            queues,
            landings,
            batch: vec![P::Completion::default(); spec.poll_batch].into(),
            received: 0,
            verifier,
            arrivals: None,
            credits: None,
        })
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
    #[inline(never)]
    pub fn poll_and_release(&mut self, path: &mut P) -> Result<usize> {
        let found = path.poll_recv_cq(&mut self.batch[..])?;
        if found == 0 {
            return Ok(0);
        }
        if has_any_failed(&self.batch[..found]) || self.verifier.is_some() {
            for completion in &self.batch[..found] {
                check(path, completion, self.queues.len())?;
            }
        }
        if let Some(arrivals) = &mut self.arrivals {
            let clock = Clock::get();
            arrivals.last = clock.now();
            arrivals
                .intervals
                .add(clock.nanos_between(*arrivals.first.get_or_insert(arrivals.last), arrivals.last), found as u64);
        }
        if self.verifier.is_some() {
            for index in 0..found {
                self.release(path, index)?;
            }
            return Ok(found);
        }
        self.received += found as u64;
        self.queues.replace_all(path, &mut self.credits, &self.batch[..found])?;
        Ok(found)
    }

    fn offset(&self, index: usize) -> usize {
        let qp = self.qp(index);
        let slot = if self.spec.op.is_send() { slot_in(self.batch[index].id()) } else { self.landings[qp].next.slot };
        self.slots.offset(qp, slot)
    }

    #[inline(never)]
    fn verify(&mut self, index: usize) {
        let qp = self.qp(index);
        let offset = self.offset(index);
        let completion = self.batch[index];
        let spec = self.spec;
        let Some(verifier) = &mut self.verifier else { return };
        let landing = &mut self.landings[qp];
        let SlotBuffer { buffer, layout, .. } = &self.slots;
        if spec.op.is_send() {
            verifier.compare("the length of a message", qp, completion.byte_len() as u64, layout.size as u64);
        }
        match completion.immediate() {
            Some(value) if verifier.ordered => {
                verifier.compare("an immediate value", qp, value.into(), (landing.arrived as u32).into())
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
                landing.arrived,
            );
        }
        if spec.op.is_send() {
            verifier.note_copy(buffer.clear(offset, layout.size));
        }
        landing.arrived += 1;
        landing.next.advance(layout);
        self.queues.reuse_slot_of(completion.id());
    }
}

/// A send that fails flushes the receives too. Its status says more, and may come a moment later.
#[cold]
fn first_cause<P: DataPath>(path: &mut P, failure: Option<WcError>, qp: usize) -> Error {
    let Some(failure) = failure else { return never_posted() };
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

/// Posts the same receive again and again.
struct LoneReceiver<'a, P: DataPath> {
    wr: &'a mut P::RecvWr,
    marker: Option<&'a AtomicU8>,
    received: &'a mut u64,
}

impl<P: DataPath> LoneArrivals<P> for LoneReceiver<'_, P> {
    #[inline(always)]
    fn poll_lone(&mut self, path: &mut P) -> Result<Option<u8>> {
        match path.poll_one_receive()? {
            None => Ok(None),
            Some(Ok(found)) if found == receive_id(0, 0) => {
                Ok(Some(self.marker.map_or(0, |byte| byte.load(Ordering::Acquire))))
            }
            Some(outcome) => Err(first_cause(path, outcome.err(), 0)),
        }
    }

    #[inline(always)]
    fn release_lone(&mut self, path: &mut P) -> Result<()> {
        *self.received += 1;
        path.post_recv(0, std::slice::from_mut(self.wr))
    }
}

#[inline(always)]
fn check<P: DataPath>(path: &mut P, completion: &P::Completion, queues: usize) -> Result<()> {
    let qp = queue_in(completion.id());
    if completion.has_failed() || qp >= queues { Err(first_cause(path, completion.error(), qp)) } else { Ok(()) }
}

impl<P: DataPath> ArrivalPoller<P> for Receiver<P> {
    fn can_go_alone(&self) -> bool {
        let has_one_receive = self.slots.layout.slots == 1 && self.spec.post_list == 1;
        has_one_receive && self.credits.is_none() && self.verifier.is_none()
    }

    #[inline(always)]
    fn lone(&mut self) -> impl LoneArrivals<P> {
        let marker =
            self.marker_view.as_ref().map(|view| view.byte(self.slots.offset(0, 0) + self.slots.layout.size - 1));
        LoneReceiver::<P> { wr: self.queues.first_receive(), marker, received: &mut self.received }
    }

    #[inline(always)]
    fn poll(&mut self, path: &mut P) -> Result<usize> {
        let found = path.poll_recv_cq(&mut self.batch[..])?;
        for completion in &self.batch[..found] {
            check(path, completion, self.queues.len())?;
        }
        Ok(found)
    }

    #[inline(always)]
    fn qp(&self, index: usize) -> usize {
        queue_in(self.batch[index].id())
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
        if self.verifier.is_some() {
            self.verify(index);
        }
        self.queues.replace(path, &mut self.credits, qp, 1)
    }
}
