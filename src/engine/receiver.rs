//! Noticing that messages have arrived: by their completions, or by a marker in written memory.

use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use super::payload::Cursor;
use super::{Audit, Slots};
use crate::device::{Chain, Completion, Failure, Op, Queues, Receive, Span, Status};
use crate::error::{Error, Result, failed};
use crate::host::clock::{Clock, Ticks};
use crate::host::memory::Buffer;
use crate::stats::Intervals;

/// Arrivals are found, then answered or timed, and only then released, which may take a while.
pub trait Inbox<Q> {
    /// Returns how many were found. The other methods take a place among those.
    fn poll(&mut self, queues: &mut Q) -> Result<usize>;
    fn lane(&self, place: usize) -> usize;
    /// The message's last byte.
    fn marker(&self, place: usize) -> u8;
    fn release(&mut self, queues: &mut Q, place: usize) -> Result<()>;
}

#[derive(Clone, Copy, Debug)]
pub struct ReceiverSpec {
    pub op: Op,
    /// The queue pairs, or 1 where they share a receive queue.
    pub rings: usize,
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

struct Ring {
    chain: Chain<Receive>,
    waiting: usize,
    arrived: u64,
    posting: Cursor,
    landing: Cursor,
}

/// When messages arrived, for transports on which sending proves nothing.
#[derive(Clone, Debug, Default)]
pub struct Arrivals {
    pub first: Option<Ticks>,
    pub last: Ticks,
    pub intervals: Intervals,
}

pub struct Receiver<Q: Queues> {
    spec: ReceiverSpec,
    /// Where payload lands: the receives of sends, or the target of writes.
    slots: Slots,
    rings: Box<[Ring]>,
    batch: Box<[Q::Completion]>,
    received: u64,
    pub audit: Option<Audit>,
    pub arrivals: Option<Arrivals>,
}

impl<Q: Queues> Receiver<Q> {
    /// Fills the receive queues.
    pub fn new(queues: &mut Q, spec: ReceiverSpec, slots: Slots, audit: Option<Audit>) -> Result<Self> {
        let ring = |_| {
            let chain = Chain::receives(spec.post_list as usize);
            Ring { chain, waiting: 0, arrived: 0, posting: Cursor::default(), landing: Cursor::default() }
        };
        let rings = (0..spec.rings).map(ring).collect();
        let batch = vec![Q::Completion::default(); spec.poll_batch].into();
        let mut receiver = Self { spec, slots, rings, batch, received: 0, audit, arrivals: None };
        let mut single = Chain::receives(1);
        for lane in 0..spec.rings {
            for _ in 0..spec.depth {
                let slot = receiver.next_slot(lane);
                single.all()[0].set(id(lane, slot), receiver.span(lane, slot));
                queues.post_receive(lane, single.all())?;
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
    fn next_slot(&mut self, lane: usize) -> usize {
        let cursor = &mut self.rings[lane].posting;
        let slot = cursor.slot;
        cursor.advance(&self.slots.layout);
        slot
    }

    /// A write-with-immediate takes a receive, but puts nothing in it.
    #[inline(always)]
    fn span(&self, lane: usize, slot: usize) -> Span {
        let Slots { spans, layout, .. } = &self.slots;
        if self.spec.op.is_send() { spans.part(lane, layout.offset(lane, slot), layout.size) } else { Span::default() }
    }

    fn offset(&self, place: usize) -> usize {
        let lane = self.lane(place);
        let slot =
            if self.spec.op.is_send() { self.batch[place].id() as u32 as usize } else { self.rings[lane].landing.slot };
        self.slots.layout.offset(lane, slot)
    }

    #[inline(never)]
    fn examine(&mut self, place: usize) {
        let lane = self.lane(place);
        let offset = self.offset(place);
        let completion = self.batch[place];
        let spec = self.spec;
        let (Some(audit), ring, Slots { buffer, layout, .. }) = (&mut self.audit, &mut self.rings[lane], &self.slots)
        else {
            return;
        };
        if spec.op.is_send() {
            audit.compare("the length of a message", lane, completion.bytes() as u64, layout.size as u64);
        }
        match completion.immediate() {
            Some(value) if audit.ordered => {
                audit.compare("an immediate value", lane, value.into(), (ring.arrived as u32).into())
            }
            None if spec.op.has_immediate() => {
                audit.object(|| format!("a message on queue pair {lane} lacks its immediate value"))
            }
            _ => {}
        }
        if spec.op.is_send() || spec.answers {
            audit.check(
                buffer,
                offset + spec.header,
                layout.size - spec.header - usize::from(spec.marks),
                lane,
                ring.arrived,
            );
        }
        if spec.op.is_send() {
            buffer.clear(offset, layout.size);
        }
        ring.arrived += 1;
        ring.landing.advance(layout);
    }
}

#[inline(always)]
fn id(lane: usize, slot: usize) -> u64 {
    (lane as u64) << 32 | slot as u64
}

/// A send that fails flushes the receives too. Its status says more, and may come a moment later.
#[cold]
fn first_cause<Q: Queues>(queues: &mut Q, failure: Failure, lane: usize) -> Error {
    let mut sent = [Q::Completion::default()];
    let deadline = Instant::now() + Duration::from_millis(100);
    while failure.status == Status::Flushed && Instant::now() < deadline {
        match queues.poll_sent(&mut sent).map(|found| sent[..found].iter().find_map(Completion::failure)) {
            Ok(Some(cause)) if cause.status != Status::Flushed => return cause.explain("request", lane),
            _ => std::thread::yield_now(),
        }
    }
    failure.explain("receive", lane)
}

impl<Q: Queues> Inbox<Q> for Receiver<Q> {
    #[inline(always)]
    fn poll(&mut self, queues: &mut Q) -> Result<usize> {
        let found = queues.poll_received(&mut self.batch[..])?;
        for place in 0..found {
            if let Some(failure) = self.batch[place].failure() {
                return Err(first_cause(queues, failure, self.lane(place)));
            } else if self.lane(place) >= self.rings.len() {
                return Err(failed!("the device completed a receive that was never posted; update its driver"));
            }
        }
        Ok(found)
    }

    #[inline(always)]
    fn lane(&self, place: usize) -> usize {
        (self.batch[place].id() >> 32) as usize
    }

    fn marker(&self, place: usize) -> u8 {
        self.slots.buffer.byte(self.offset(place) + self.slots.layout.size - 1).load(Ordering::Acquire)
    }

    #[inline(always)]
    fn release(&mut self, queues: &mut Q, place: usize) -> Result<()> {
        let lane = self.lane(place);
        self.received += 1;
        // A shared queue completes out of order, and a checked slot must be posted only once at a time.
        let slot = if self.audit.is_some() {
            self.examine(place);
            self.batch[place].id() as u32 as usize
        } else {
            self.next_slot(lane)
        };
        let span = self.span(lane, slot);
        let ring = &mut self.rings[lane];
        let list = ring.chain.all();
        list[ring.waiting].set(id(lane, slot), span);
        ring.waiting += 1;
        if ring.waiting < list.len() {
            return Ok(());
        }
        ring.waiting = 0;
        queues.post_receive(lane, list)
    }
}

/// Plain writes, which show only as a change in the last byte of their slot.
pub struct Markers {
    slots: Slots,
    reliable: bool,
    lanes: Box<[Watched]>,
    found: Vec<usize>,
    pub audit: Option<Audit>,
}

#[derive(Clone, Default)]
struct Watched {
    cursor: Cursor,
    seen: u8,
    arrived: u64,
}

impl Markers {
    /// Where messages may be lost, a lane has one slot.
    pub fn new(slots: Slots, lanes: usize, reliable: bool, audit: Option<Audit>) -> Self {
        Self { slots, reliable, lanes: vec![Watched::default(); lanes].into(), found: Vec::with_capacity(lanes), audit }
    }
}

impl<Q> Inbox<Q> for Markers {
    #[inline(always)]
    fn poll(&mut self, _: &mut Q) -> Result<usize> {
        let Slots { buffer, layout, .. } = &self.slots;
        self.found.clear();
        for (index, lane) in self.lanes.iter_mut().enumerate() {
            let marker = buffer.byte(layout.offset(index, lane.cursor.slot) + layout.size - 1).load(Ordering::Acquire);
            if if self.reliable { marker == lane.cursor.marker() } else { marker != lane.seen } {
                lane.seen = marker;
                self.found.push(index);
            }
        }
        Ok(self.found.len())
    }

    #[inline(always)]
    fn lane(&self, place: usize) -> usize {
        self.found[place]
    }

    fn marker(&self, place: usize) -> u8 {
        self.lanes[self.found[place]].seen
    }

    #[inline(always)]
    fn release(&mut self, _: &mut Q, place: usize) -> Result<()> {
        let index = self.found[place];
        let Slots { buffer, layout, .. } = &self.slots;
        let lane = &mut self.lanes[index];
        if let Some(audit) = &mut self.audit {
            audit.check(buffer, layout.offset(index, lane.cursor.slot), layout.size - 1, index, lane.arrived);
        }
        lane.arrived += 1;
        lane.cursor.advance(layout);
        Ok(())
    }
}
