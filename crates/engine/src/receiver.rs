//! Keeping receive queues full, and polling for what arrives in them.

use std::sync::atomic::{AtomicU8, Ordering};
use std::time::{Duration, Instant};

use device::host::clock::{Clock, Ticks};
use device::memory::HostView;
use device::{DataPath, RecvWr, Sge, WcError, WcStatus, WorkCompletion};
use model::error::{Error, Result, failed};
use model::hardware::Opcode;
use model::stats::Intervals;

use super::slots::Cursor;
use super::{CreditWriter, SlotBuffer, SlotLayout, Verifier};

/// The receives that each of this many queues keeps ready to post, unless one list has more.
pub fn most_ready_receives(queues: usize) -> usize {
    (4096 / queues.max(1)).clamp(64, 1024)
}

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

struct RecvQueue<P: DataPath> {
    /// They are posted in turn, each with one doorbell, once as many receives are `waiting` to be replaced.
    lists: Box<[P::RecvWr]>,
    next_list: usize,
    waiting: usize,
    /// The receives' memory, and the slot of the next.
    memory: Sge,
    next_slot: usize,
    arrived: u64,
    landing: Cursor,
}

impl<P: DataPath> RecvQueue<P> {
    /// Points the first `count` receives at the next slots.
    #[inline(always)]
    fn move_on(&mut self, qp: usize, count: usize, layout: &SlotLayout, buffer_bytes: usize) {
        let mut slot = self.next_slot;
        for wr in &mut self.lists[..count] {
            wr.set(id(qp, slot), part_of(self.memory, layout, slot, buffer_bytes));
            slot = if slot + 1 < layout.slots { slot + 1 } else { 0 };
        }
        self.next_slot = slot;
    }
}

#[inline(always)]
fn part_of(memory: Sge, layout: &SlotLayout, slot: usize, buffer_bytes: usize) -> Sge {
    memory.part(if buffer_bytes > 0 { layout.offset(0, slot) } else { 0 }, buffer_bytes)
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
    /// There is one list, which is for other slots each time that it is posted.
    lists_move: bool,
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
        let layout = slots.layout;
        let buffer_bytes =
            if spec.op.is_send() { layout.size } else { 0 }.clamp(spec.buffer_limits.0, spec.buffer_limits.1);
        let list_len = spec.post_list as usize;
        // After this many, the lists and the slots both start anew. Checked slots are posted as they come free.
        let slots_used = if buffer_bytes == 0 || verifier.is_some() { 1 } else { layout.slots };
        let ready = (list_len..=list_len.max(most_ready_receives(spec.recv_queues)))
            .step_by(list_len)
            .find(|len| len % slots_used == 0);
        let mut recv_queues = Vec::new();
        for qp in 0..spec.recv_queues {
            let mut queue = RecvQueue::<P> {
                next_list: 0,
                lists: (0..ready.unwrap_or(list_len)).map(|_| P::RecvWr::default()).collect(),
                waiting: 0,
                memory: Sge::default(),
                next_slot: 0,
                arrived: 0,
                landing: Cursor::default(),
            };
            if buffer_bytes > 0 {
                queue.memory =
                    slots.ranges.part(qp, layout.offset(qp, 0), layout.offset(0, layout.slots - 1) + buffer_bytes);
            }
            for _ in 0..spec.depth {
                queue.move_on(qp, 1, &layout, buffer_bytes);
                path.post_recv(qp, &mut queue.lists[..1])?;
            }
            queue.move_on(qp, queue.lists.len(), &layout, buffer_bytes);
            recv_queues.push(queue);
        }
        Ok(Self {
            spec,
            slots,
            buffer_bytes,
            marker_view,
            recv_queues: recv_queues.into(),
            lists_move: ready.is_none(),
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
        let batch = &self.batch[..found];
        // All are looked at together first, which takes no branch for each.
        if batch.iter().fold(false, |any, completion| any | completion.has_failed()) || self.verifier.is_some() {
            batch.iter().try_for_each(|completion| check(path, completion, self.recv_queues.len()))?;
        }
        if let (Some(arrivals), 1..) = (&mut self.arrivals, found) {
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
        let mut first = 0;
        while first < found {
            let qp = self.qp(first);
            check(path, &self.batch[first], self.recv_queues.len())?;
            let others = if self.recv_queues.len() == 1 {
                None
            } else {
                self.batch[first..found].iter().position(|next| next.id() >> 32 != qp as u64)
            };
            let end = others.map_or(found, |len| first + len);
            self.replace(path, qp, end - first)?;
            first = end;
        }
        Ok(found)
    }

    /// Posts as many whole lists as this many more completed receives make up.
    #[inline(always)]
    fn replace(&mut self, path: &mut P, qp: usize, count: usize) -> Result<()> {
        let (queue, len) = (&mut self.recv_queues[qp], self.spec.post_list as usize);
        let (mut waiting, mut next) = (queue.waiting + count, queue.next_list);
        while waiting >= len {
            let posted = if len == 1 { waiting.min(queue.lists.len() - next) } else { len };
            let wrs = &mut queue.lists[next..][..posted];
            if len == 1 {
                path.post_recv_singly(qp, wrs)?
            } else {
                path.post_recv(qp, wrs)?
            }
            (waiting, next) = (waiting - posted, next + posted);
            if next == queue.lists.len() {
                next = 0;
                if self.lists_move {
                    queue.move_on(qp, queue.lists.len(), &self.slots.layout, self.buffer_bytes);
                }
            }
        }
        let posted = queue.waiting + count - waiting;
        (queue.waiting, queue.next_list) = (waiting, next);
        self.credits.as_mut().map_or(Ok(()), |credits| credits.count_receives(qp, posted))
    }

    fn offset(&self, index: usize) -> usize {
        let qp = self.qp(index);
        let slot = if self.spec.op.is_send() {
            self.batch[index].id() as u32 as usize
        } else {
            self.recv_queues[qp].landing.slot
        };
        self.slots.offset(qp, slot)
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
        // A shared queue completes out of order, and a checked slot must be posted only once at a time.
        let slot = completion.id() as u32 as usize;
        queue.lists[queue.waiting].set(id(qp, slot), part_of(queue.memory, layout, slot, self.buffer_bytes));
    }
}

#[inline(always)]
fn id(qp: usize, slot: usize) -> u64 {
    (qp as u64) << 32 | slot as u64
}

/// A send that fails flushes the receives too. Its status says more, and may come a moment later.
#[cold]
fn first_cause<P: DataPath>(path: &mut P, failure: Option<WcError>, qp: usize) -> Error {
    let Some(failure) = failure else {
        return failed!("the device completed a receive that was never posted; update its driver");
    };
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
            Some(Ok(found)) if found == id(0, 0) => {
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
    let qp = (completion.id() >> 32) as usize;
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
        LoneReceiver::<P> { wr: &mut self.recv_queues[0].lists[0], marker, received: &mut self.received }
    }

    #[inline(always)]
    fn poll(&mut self, path: &mut P) -> Result<usize> {
        let found = path.poll_recv_cq(&mut self.batch[..])?;
        for completion in &self.batch[..found] {
            check(path, completion, self.recv_queues.len())?;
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
        if self.verifier.is_some() {
            self.verify(index);
        }
        self.replace(path, qp, 1)
    }
}
