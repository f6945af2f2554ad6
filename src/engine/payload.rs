//! Where messages lie in memory, and what goes into them.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::{Audit, Traffic};
use crate::device::{Flags, Op, Region, Request, Spans};
use crate::host::clock::{Clock, Ticks};
use crate::host::memory::{Buffer, CACHE_LINE};

/// Each lane cycles through slots of its own, which share no cache line.
#[derive(Clone, Copy, Debug)]
pub struct Layout {
    pub size: usize,
    pub slots: usize,
    stride: usize,
}

impl Layout {
    pub fn new(size: usize, slots: usize) -> Self {
        Self { size, slots, stride: size.max(1).next_multiple_of(CACHE_LINE) }
    }

    pub fn bytes(&self, lanes: usize) -> usize {
        self.stride.saturating_mul(self.slots).saturating_mul(lanes)
    }

    #[inline(always)]
    pub fn offset(&self, lane: usize, slot: usize) -> usize {
        (lane * self.slots + slot) * self.stride
    }
}

/// A place in a lane's cycle, kept without dividing.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Cursor {
    pub slot: usize,
    lap: u8,
}

impl Cursor {
    #[inline(always)]
    pub fn advance(&mut self, layout: &Layout) {
        self.slot += 1;
        if self.slot == layout.slots {
            *self = Self { slot: 0, lap: self.lap.wrapping_add(1) };
        }
    }

    /// Differs from what the slot held a lap ago, and from untouched memory.
    #[inline(always)]
    pub fn marker(&self) -> u8 {
        self.lap | 0x80
    }
}

/// Registered memory, cut into slots.
#[derive(Clone)]
pub struct Slots {
    pub buffer: Arc<Buffer>,
    pub spans: Spans,
    pub layout: Layout,
}

impl Slots {
    pub fn new(region: &Region, layout: Layout) -> Self {
        Self::over(std::slice::from_ref(region), layout)
    }

    /// One region for all lanes, or one for each, in one buffer.
    pub fn over(regions: &[Region], layout: Layout) -> Self {
        Self { buffer: regions[0].buffer().clone(), spans: Spans::of(regions.iter().map(Region::local)), layout }
    }

    /// Fills memory that the peer will read.
    pub fn offer(&self, lanes: usize, audit: &Audit) {
        for (lane, slot) in (0..lanes).flat_map(|lane| (0..self.layout.slots).map(move |slot| (lane, slot))) {
            audit.fill(&self.buffer, self.layout.offset(lane, slot), self.layout.size, lane, slot as u64);
        }
    }

    /// Checks what `count` writes or atomics must have left in a lane. Of writes, the last lap remains.
    pub fn check_remains(&self, op: Op, lane: usize, count: u64, audit: &mut Audit) {
        let Self { buffer, layout, .. } = self;
        if op.is_atomic() {
            audit.compare("the final value", lane, buffer.word(layout.offset(lane, 0)).load(Ordering::Acquire), count);
        } else if op.is_write() {
            for number in count.saturating_sub(layout.slots as u64)..count {
                audit.check(
                    buffer,
                    layout.offset(lane, (number % layout.slots as u64) as usize),
                    layout.size,
                    lane,
                    number,
                );
            }
        }
    }
}

/// Messages that move through their slots, and may carry checkable bytes or a marker.
pub struct Outgoing {
    op: Op,
    local: Slots,
    /// Laid out like `local`. Sends have none.
    remote: Option<Spans>,
    /// The last byte tells the peer of a new message.
    marks: bool,
    pub audit: Option<Audit>,
    /// The pause before each message.
    pub gap: Ticks,
    posting: Box<[Cursor]>,
    retiring: Box<[Cursor]>,
}

impl Outgoing {
    pub fn new(op: Op, lanes: usize, local: Slots, remote: Option<Spans>, marks: bool, audit: Option<Audit>) -> Self {
        let cursors = || vec![Cursor::default(); lanes].into();
        Self { op, local, remote, marks, audit, gap: 0, posting: cursors(), retiring: cursors() }
    }

    /// Whether [`super::Same`] would do, after [`Self::aim`].
    pub fn never_changes(&self) -> bool {
        self.local.layout.slots == 1 && !self.marks && self.audit.is_none() && self.gap == 0
    }

    /// Points a request at a slot.
    #[inline(always)]
    pub fn aim(&self, lane: usize, slot: usize, request: &mut Request) {
        let layout = &self.local.layout;
        request.set_local(self.local.spans.part(lane, layout.offset(lane, slot), layout.size));
        if let Some(remote) = &self.remote {
            // Checked atomics all count in one word.
            let slot = if self.op.is_atomic() && self.audit.is_some() { 0 } else { slot };
            request.set_remote(remote.part(lane, layout.offset(lane, slot), layout.size));
        }
        if self.op == Op::FetchAdd {
            request.set_operands(1, 0);
        }
    }

    /// Makes a request into another verb and size, within the lane's first slot.
    #[inline]
    pub(super) fn recast(&self, lane: usize, op: Op, size: usize, request: &mut Request) {
        let offset = self.local.layout.offset(lane, 0);
        request.set_op(op);
        request.set_local(self.local.spans.part(lane, offset, size));
        if op.is_atomic() {
            request.set_operands(1, 0);
        }
        if let Some(remote) = &self.remote {
            request.set_remote(remote.part(lane, offset, size));
        }
    }

    pub(super) fn next_marker(&self, lane: usize) -> u8 {
        self.posting[lane].marker()
    }

    pub(super) fn set_next_marker(&mut self, lane: usize, marker: u8) {
        self.posting[lane].lap = marker;
    }

    fn load(&self, audit: &Audit, lane: usize, number: u64, offset: usize, request: &mut Request) {
        let Slots { buffer, layout, .. } = &self.local;
        match self.op {
            Op::Read => buffer.clear(offset, layout.size),
            Op::FetchAdd | Op::CmpSwap => buffer.word(offset).store(u64::MAX, Ordering::Relaxed),
            _ => audit.fill(buffer, offset, layout.size, lane, number),
        }
        if self.op == Op::CmpSwap {
            request.set_operands(number, number + 1);
        } else if self.op.has_immediate() {
            request.set_immediate(number as u32);
        }
    }
}

impl Traffic for Outgoing {
    #[inline(always)]
    fn prepare(&mut self, lane: usize, number: u64, request: &mut Request, flags: Flags) -> Flags {
        if self.gap > 0 {
            Clock::get().spin(self.gap);
        }
        let cursor = self.posting[lane];
        let layout = self.local.layout;
        self.posting[lane].advance(&layout);
        let offset = layout.offset(lane, cursor.slot);
        if layout.slots > 1 {
            self.aim(lane, cursor.slot, request);
        }
        if let Some(audit) = &self.audit {
            self.load(audit, lane, number, offset, request);
        }
        if self.marks {
            self.local.buffer.byte(offset + layout.size - 1).store(cursor.marker(), Ordering::Release);
        }
        flags
    }

    #[inline]
    fn retire(&mut self, lane: usize, numbers: Range<u64>, _: Ticks) {
        let (Some(audit), true) = (&mut self.audit, self.op.fetches()) else { return };
        let Slots { buffer, layout, .. } = &self.local;
        for number in numbers {
            let slot = self.retiring[lane].slot;
            self.retiring[lane].advance(layout);
            if self.op == Op::Read {
                audit.check(buffer, layout.offset(lane, slot), layout.size, lane, slot as u64);
            } else {
                audit.findings.checked += 1;
                audit.compare(
                    "a fetched value",
                    lane,
                    buffer.word(layout.offset(lane, slot)).load(Ordering::Acquire),
                    number,
                );
            }
        }
    }
}
