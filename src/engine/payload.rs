//! Where messages lie in memory, and what goes into them.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::{SendHooks, Verifier};
use crate::device::{MemoryRegion, Opcode, Request, SendFlags, Spans};
use crate::host::clock::{Clock, Ticks};
use crate::host::memory::{Buffer, CACHE_LINE};

/// Each lane cycles through slots of its own, which share no cache line.
#[derive(Clone, Copy, Debug)]
pub struct SlotLayout {
    pub size: usize,
    pub slots: usize,
    stride: usize,
}

impl SlotLayout {
    pub fn new(size: usize, slots: usize) -> Self {
        Self { size, slots, stride: size.max(1).next_multiple_of(CACHE_LINE) }
    }

    pub fn bytes(&self, qps: usize) -> usize {
        self.stride.saturating_mul(self.slots).saturating_mul(qps)
    }

    #[inline(always)]
    pub fn offset(&self, qp: usize, slot: usize) -> usize {
        (qp * self.slots + slot) * self.stride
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
    pub fn advance(&mut self, layout: &SlotLayout) {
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
pub struct SlotBuffer {
    pub buffer: Arc<Buffer>,
    pub spans: Spans,
    pub layout: SlotLayout,
}

impl SlotBuffer {
    pub fn new(region: &MemoryRegion, layout: SlotLayout) -> Self {
        Self::over(std::slice::from_ref(region), layout)
    }

    /// One region for all lanes, or one for each, in one buffer.
    pub fn over(regions: &[MemoryRegion], layout: SlotLayout) -> Self {
        Self { buffer: regions[0].buffer().clone(), spans: Spans::of(regions.iter().map(MemoryRegion::local)), layout }
    }

    /// Fills memory that the peer will read.
    pub fn offer(&self, qps: usize, verifier: &Verifier) {
        for (qp, slot) in (0..qps).flat_map(|qp| (0..self.layout.slots).map(move |slot| (qp, slot))) {
            verifier.fill(&self.buffer, self.layout.offset(qp, slot), self.layout.size, qp, slot as u64);
        }
    }

    /// Checks what `count` writes or atomics must have left in a lane. Of writes, the last lap remains.
    pub fn check_remains(&self, op: Opcode, qp: usize, count: u64, verifier: &mut Verifier) {
        let Self { buffer, layout, .. } = self;
        if op.is_atomic() {
            verifier.compare("the final value", qp, buffer.word(layout.offset(qp, 0)).load(Ordering::Acquire), count);
        } else if op.is_write() {
            for number in count.saturating_sub(layout.slots as u64)..count {
                verifier.check(
                    buffer,
                    layout.offset(qp, (number % layout.slots as u64) as usize),
                    layout.size,
                    qp,
                    number,
                );
            }
        }
    }
}

/// Messages that move through their slots, and may carry checkable bytes or a marker.
pub struct SendBuffers {
    op: Opcode,
    local: SlotBuffer,
    /// Laid out like `local`. Sends have none.
    remote: Option<Spans>,
    /// The last byte tells the peer of a new message.
    marks: bool,
    pub verifier: Option<Verifier>,
    /// The pause before each message.
    pub gap: Ticks,
    posting: Box<[Cursor]>,
    retiring: Box<[Cursor]>,
}

impl SendBuffers {
    pub fn new(
        op: Opcode,
        qps: usize,
        local: SlotBuffer,
        remote: Option<Spans>,
        marks: bool,
        verifier: Option<Verifier>,
    ) -> Self {
        let cursors = || vec![Cursor::default(); qps].into();
        Self { op, local, remote, marks, verifier, gap: 0, posting: cursors(), retiring: cursors() }
    }

    /// Whether [`super::NoHooks`] would do, after [`Self::aim`].
    pub fn never_changes(&self) -> bool {
        self.local.layout.slots == 1 && !self.marks && self.verifier.is_none() && self.gap == 0
    }

    /// Points a request at a slot.
    #[inline(always)]
    pub fn aim(&self, qp: usize, slot: usize, request: &mut Request) {
        let layout = &self.local.layout;
        request.set_local(self.local.spans.part(qp, layout.offset(qp, slot), layout.size));
        if let Some(remote) = &self.remote {
            // Checked atomics all count in one word.
            let slot = if self.op.is_atomic() && self.verifier.is_some() { 0 } else { slot };
            request.set_remote(remote.part(qp, layout.offset(qp, slot), layout.size));
        }
        if self.op == Opcode::FetchAdd {
            request.set_operands(1, 0);
        }
    }

    /// Makes a request into another verb and size, within the lane's first slot.
    #[inline]
    pub(super) fn recast(&self, qp: usize, op: Opcode, size: usize, request: &mut Request) {
        let offset = self.local.layout.offset(qp, 0);
        request.set_op(op);
        request.set_local(self.local.spans.part(qp, offset, size));
        if op.is_atomic() {
            request.set_operands(1, 0);
        }
        if let Some(remote) = &self.remote {
            request.set_remote(remote.part(qp, offset, size));
        }
    }

    pub(super) fn next_marker(&self, qp: usize) -> u8 {
        self.posting[qp].marker()
    }

    pub(super) fn set_next_marker(&mut self, qp: usize, marker: u8) {
        self.posting[qp].lap = marker;
    }

    fn load(&self, verifier: &Verifier, qp: usize, number: u64, offset: usize, request: &mut Request) {
        let SlotBuffer { buffer, layout, .. } = &self.local;
        match self.op {
            Opcode::Read => buffer.clear(offset, layout.size),
            Opcode::FetchAdd | Opcode::CmpSwap => buffer.word(offset).store(u64::MAX, Ordering::Relaxed),
            _ => verifier.fill(buffer, offset, layout.size, qp, number),
        }
        if self.op == Opcode::CmpSwap {
            request.set_operands(number, number + 1);
        } else if self.op.has_immediate() {
            request.set_immediate(number as u32);
        }
    }
}

impl SendHooks for SendBuffers {
    #[inline(always)]
    fn prepare(&mut self, qp: usize, number: u64, request: &mut Request, flags: SendFlags) -> SendFlags {
        if self.gap > 0 {
            Clock::get().spin(self.gap);
        }
        let cursor = self.posting[qp];
        let layout = self.local.layout;
        self.posting[qp].advance(&layout);
        let offset = layout.offset(qp, cursor.slot);
        if layout.slots > 1 {
            self.aim(qp, cursor.slot, request);
        }
        if let Some(verifier) = &self.verifier {
            self.load(verifier, qp, number, offset, request);
        }
        if self.marks {
            self.local.buffer.byte(offset + layout.size - 1).store(cursor.marker(), Ordering::Release);
        }
        flags
    }

    #[inline]
    fn retire(&mut self, qp: usize, numbers: Range<u64>, _: Ticks) {
        let (Some(verifier), true) = (&mut self.verifier, self.op.fetches()) else { return };
        let SlotBuffer { buffer, layout, .. } = &self.local;
        for number in numbers {
            let slot = self.retiring[qp].slot;
            self.retiring[qp].advance(layout);
            if self.op == Opcode::Read {
                verifier.check(buffer, layout.offset(qp, slot), layout.size, qp, slot as u64);
            } else {
                verifier.verification.checked += 1;
                verifier.compare(
                    "a fetched value",
                    qp,
                    buffer.word(layout.offset(qp, slot)).load(Ordering::Acquire),
                    number,
                );
            }
        }
    }
}
