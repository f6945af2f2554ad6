//! Where messages lie in memory, and what goes into them.

use std::ops::Range;
use std::sync::atomic::{AtomicU8, Ordering};

use device::host::clock::{Clock, Ticks};
use device::memory::{Buffer, HostView};
use device::{Lkey, MemoryRegion, QpRanges, Rkey, SendWr, SlotCycle};
use model::error::Result;
use model::hardware::{CACHE_LINE, Opcode};
use model::plan::Part;

use super::{CreditReader, MixDraw, SendHooks, Verifier};

/// Whether a message is sent inline, when those up to `inline_bytes` are.
#[inline(always)]
pub(super) fn goes_inline(op: Opcode, len: usize, inline_bytes: u32) -> bool {
    inline_bytes > 0 && len <= inline_bytes as usize && !op.fetches()
}

/// Each queue pair cycles through slots of its own, which share no cache line.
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

/// A queue pair's current slot, tracked without a division.
#[derive(Clone, Copy, Debug)]
pub(super) struct Cursor {
    pub slot: usize,
    pub lap: u8,
    marker_bits: u8,
}

impl Default for Cursor {
    fn default() -> Self {
        Self { slot: 0, lap: 0, marker_bits: 0x80 }
    }
}

impl Cursor {
    /// Its markers count from 1, as perftest's do.
    pub const COUNTING: Self = Self { slot: 0, lap: 1, marker_bits: 0 };

    #[inline(always)]
    pub fn advance(&mut self, layout: &SlotLayout) {
        self.slot += 1;
        if self.slot == layout.slots {
            self.slot = 0;
            self.next_lap();
        }
    }

    #[inline(always)]
    pub fn next_lap(&mut self) {
        self.lap = self.lap.wrapping_add(1);
    }

    /// Differs from what the slot held a lap ago, and from untouched memory.
    #[inline(always)]
    pub fn marker(&self) -> u8 {
        self.lap | self.marker_bits
    }
}

/// The last byte of a slot that every message is sent from, if that is a marker.
pub(super) struct LoneMarker<'a> {
    byte: Option<&'a AtomicU8>,
    pub cursor: &'a mut Cursor,
}

impl LoneMarker<'_> {
    /// Returns the marker that it has given the next message.
    #[inline(always)]
    pub fn mark(&mut self) -> u8 {
        let marker = self.cursor.marker();
        if let Some(byte) = self.byte {
            byte.store(marker, Ordering::Release);
            self.cursor.next_lap();
        }
        marker
    }
}

/// Registered memory with a slot for each message.
#[derive(Clone)]
pub struct SlotBuffer {
    pub buffer: Buffer,
    pub ranges: QpRanges<Lkey>,
    pub layout: SlotLayout,
}

impl SlotBuffer {
    pub fn new(region: &MemoryRegion, layout: SlotLayout) -> Self {
        Self::over(std::slice::from_ref(region), layout)
    }

    /// One region for all queue pairs, or one for each, in one buffer.
    pub fn over(regions: &[MemoryRegion], layout: SlotLayout) -> Self {
        let parts = regions.iter().map(MemoryRegion::local);
        let has_gaps = regions.len() > 1 && regions[0].local().size() > layout.bytes(1);
        let ranges = if has_gaps { QpRanges::scattered(parts, layout.bytes(1)) } else { QpRanges::of(parts) };
        Self { buffer: regions[0].buffer().clone(), ranges, layout }
    }

    /// Each slot starts with the pattern, and repeats it.
    pub fn fill_with(&self, qps: usize, pattern: &[u8]) -> Result<()> {
        let Self { buffer, layout, .. } = self;
        let bytes = Vec::from_iter(pattern.iter().copied().cycle().take(layout.size));
        (0..qps * layout.slots).try_for_each(|slot| buffer.write(layout.offset(0, slot), &bytes))
    }

    pub fn fill_for_reads(&self, qps: usize, verifier: &Verifier) -> Result<()> {
        let Self { buffer, layout, .. } = self;
        let mut slots = (0..qps).flat_map(|qp| (0..layout.slots).map(move |slot| (qp, slot)));
        slots.try_for_each(|(qp, slot)| verifier.fill(buffer, layout.offset(qp, slot), layout.size, qp, slot as u64))
    }

    /// The number and offset of the last of `count` writes in each slot.
    fn last_writes(&self, qp: usize, count: u64) -> impl DoubleEndedIterator<Item = (u64, usize)> {
        let slots = self.layout.slots as u64;
        (count.saturating_sub(slots)..count)
            .map(move |number| (number, self.layout.offset(qp, (number % slots) as usize)))
    }

    pub fn holds_last_writes(&self, qp: usize, count: u64, verifier: &Verifier) -> bool {
        let holds = |(number, offset)| verifier.matches(&self.buffer, offset, self.layout.size, qp, number);
        self.last_writes(qp, count).rev().all(holds)
    }

    /// Checks what `count` writes or atomics must have left.
    pub fn check_final_contents(&self, op: Opcode, qp: usize, count: u64, verifier: &mut Verifier, may_be_lost: bool) {
        let Self { buffer, layout, .. } = self;
        if op.is_atomic() {
            verifier.check_word("the final value", qp, buffer, layout.offset(qp, 0), count);
        } else if op.is_write() {
            for (number, offset) in self.last_writes(qp, count) {
                if !(may_be_lost && verifier.is_cut_off(buffer, offset, layout.size, qp, number)) {
                    verifier.check(buffer, offset, layout.size, qp, number);
                }
            }
        }
    }
}

pub struct SendBuffersSpec {
    pub op: Opcode,
    pub qps: usize,
    pub local: SlotBuffer,
    /// Laid out like `local`. Sends have none.
    pub remote: Option<QpRanges<Rkey>>,
    pub inline_bytes: u32,
    /// Each message's last byte is a marker, by which the peer tells it from the one before.
    pub has_markers: bool,
    pub verifier: Option<Verifier>,
    /// The pause before each message.
    pub gap: Ticks,
    pub credits: Option<CreditReader>,
}

/// The local and remote slots that a sender's messages cycle through, and what goes into them.
pub struct SendBuffers {
    op: Opcode,
    local: SlotBuffer,
    remote: Option<QpRanges<Rkey>>,
    inline_bytes: u32,
    marker_view: Option<HostView>,
    pub verifier: Option<Verifier>,
    gap: Ticks,
    credits: Option<CreditReader>,
    pub(super) mix: Option<MixDraw>,
    /// Requests differ in more than their slots.
    prepares: bool,
    /// They differ in their markers at most.
    only_marks: bool,
    posting: Box<[Cursor]>,
    retiring: Box<[Cursor]>,
}

impl SendBuffers {
    pub fn new(spec: SendBuffersSpec) -> Result<Self> {
        let SendBuffersSpec { op, qps, local, remote, inline_bytes, has_markers, verifier, gap, credits } = spec;
        if inline_bytes > 0 {
            local.buffer.require_host_view()?;
        }
        let marker_view = has_markers.then(|| local.buffer.require_host_view()).transpose()?;
        let cursors = || vec![Cursor::default(); qps].into();
        let is_plain = verifier.is_none() && gap == 0;
        Ok(Self {
            op,
            mix: None,
            prepares: has_markers || !is_plain,
            only_marks: is_plain && local.layout.slots == 1,
            local,
            remote,
            inline_bytes,
            marker_view,
            verifier,
            gap,
            credits,
            posting: cursors(),
            retiring: cursors(),
        })
    }

    /// Before the first message: its markers count from 1.
    pub fn count_in_markers(&mut self) {
        self.posting.fill(Cursor::COUNTING);
    }

    /// From now on, each message is drawn from this mix.
    pub(super) fn draw_from(&mut self, mix: MixDraw) {
        (self.mix, self.prepares, self.only_marks) = (Some(mix), true, false);
    }

    pub fn slot_cycle(&self, qp: usize) -> SlotCycle {
        let SlotBuffer { ranges, layout, .. } = &self.local;
        SlotCycle::over(ranges.part(qp, layout.offset(qp, 0), layout.bytes(1)), layout.stride)
    }

    #[inline(always)]
    pub fn point_at_slot(&self, qp: usize, slot: usize, wr: &mut impl SendWr) {
        self.point_at(self.op, qp, self.local.layout.offset(0, slot), self.local.layout.size, wr);
    }

    /// Makes a request this part of a mix, within the first slot.
    pub(super) fn point_at_part(&self, qp: usize, part: Part, wr: &mut impl SendWr) {
        wr.set_opcode(part.op);
        self.point_at(part.op, qp, 0, part.size_bytes as usize, wr);
    }

    /// `offset` counts from the queue pair's first slot.
    #[inline(always)]
    fn point_at(&self, op: Opcode, qp: usize, offset: usize, size: usize, wr: &mut impl SendWr) {
        let SlotBuffer { buffer, ranges, layout } = &self.local;
        let inline = buffer.host_view().filter(|_| goes_inline(op, size, self.inline_bytes));
        wr.set_local(ranges.part(qp, layout.offset(qp, 0) + offset, size), inline);
        if let Some(remote) = &self.remote {
            // Verified atomics all count in one word.
            let offset = if op.is_atomic() && self.verifier.is_some() { 0 } else { offset };
            wr.set_remote(remote.part(qp, layout.offset(qp, 0) + offset, size));
        }
        if op.is_atomic() {
            wr.set_operands((op == Opcode::FetchAdd).into(), 0);
        }
    }

    /// Whether a ping-pong's messages differ in their markers at most, and have one slot.
    pub(super) fn only_marks(&self) -> bool {
        self.only_marks
    }

    /// For the first queue pair of buffers that only mark.
    #[inline(always)]
    pub(super) fn lone_marker(&mut self) -> LoneMarker<'_> {
        let byte = self.marker_view.as_ref().map(|view| view.byte(self.local.layout.size - 1));
        LoneMarker { byte, cursor: &mut self.posting[0] }
    }

    pub(super) fn next_marker(&self, qp: usize) -> u8 {
        self.posting[qp].marker()
    }

    pub(super) fn set_next_marker(&mut self, qp: usize, marker: u8) {
        self.posting[qp].lap = marker;
    }

    #[inline(never)]
    fn prepare_in_full(&mut self, qp: usize, number: u64, wr: &mut impl SendWr) {
        if self.gap > 0 {
            Clock::get().spin(self.gap);
        }
        if let Some(mix) = &self.mix {
            return self.point_at_part(qp, mix.parts[mix.drawer(qp)()], wr);
        }
        let (cursor, layout) = (self.posting[qp], self.local.layout);
        self.posting[qp].advance(&layout);
        let offset = layout.offset(qp, cursor.slot);
        if layout.slots > 1 {
            self.point_at_slot(qp, cursor.slot, wr);
        }
        if self.verifier.is_some() {
            self.prepare_verified(qp, number, offset, wr);
        }
        if let Some(view) = &self.marker_view {
            view.byte(offset + layout.size - 1).store(cursor.marker(), Ordering::Release);
        }
    }

    #[inline(never)]
    fn verify_fetched(&mut self, qp: usize, numbers: Range<u64>) {
        let Some(verifier) = &mut self.verifier else { return };
        let SlotBuffer { buffer, layout, .. } = &self.local;
        for number in numbers {
            let slot = self.retiring[qp].slot;
            self.retiring[qp].advance(layout);
            if self.op == Opcode::Read {
                verifier.check(buffer, layout.offset(qp, slot), layout.size, qp, slot as u64);
            } else {
                verifier.result.checked += 1;
                verifier.check_word("a fetched value", qp, buffer, layout.offset(qp, slot), number);
            }
        }
    }

    /// Fills a slot that is to be sent, or spoils one that is to be fetched into.
    fn prepare_verified(&mut self, qp: usize, number: u64, offset: usize, wr: &mut impl SendWr) {
        let Some(verifier) = &mut self.verifier else { return };
        let SlotBuffer { buffer, layout, .. } = &self.local;
        let copied = match self.op {
            Opcode::Read => buffer.clear(offset, layout.size),
            Opcode::FetchAdd | Opcode::CmpSwap => buffer.write(offset, &[u8::MAX; 8]),
            _ => verifier.fill(buffer, offset, layout.size, qp, number),
        };
        verifier.note_copy(copied);
        if self.op == Opcode::CmpSwap {
            wr.set_operands(number, number + 1);
        } else if self.op.has_immediate() {
            wr.set_immediate(number as u32);
        }
    }
}

impl SendHooks for SendBuffers {
    const BURSTS: bool = true;

    #[inline(always)]
    fn prepares(&self) -> bool {
        self.prepares
    }

    #[inline(always)]
    fn mix(&self) -> Option<&MixDraw> {
        if self.gap == 0 { self.mix.as_ref() } else { None }
    }

    #[inline(always)]
    fn prepare(&mut self, qp: usize, number: u64, wr: &mut impl SendWr) {
        if !self.only_marks || self.marker_view.is_some() {
            self.prepare_in_full(qp, number, wr);
        }
    }

    #[inline(never)]
    fn move_to(&self, qp: usize, offset: u64, wr: &mut impl SendWr) {
        self.point_at(self.op, qp, offset as usize, self.local.layout.size, wr);
    }

    #[inline(always)]
    fn credits(&mut self) -> Option<&mut CreditReader> {
        self.credits.as_mut()
    }

    #[inline(always)]
    fn retire(&mut self, qp: usize, numbers: Range<u64>) {
        if self.prepares && self.op.fetches() {
            self.verify_fetched(qp, numbers);
        }
    }
}
