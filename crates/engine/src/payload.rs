//! Which slots a sender's messages take, and what goes into them.

use std::ops::Range;
use std::sync::atomic::{AtomicU8, Ordering};

use device::host::clock::{Clock, Ticks};
use device::memory::HostView;
use device::{BlockTable, QpRanges, Rkey, SendWr, SlotCycle};
use model::error::Result;
use model::hardware::Opcode;
use model::plan::Part;

use super::slots::Cursor;
use super::{CreditReader, MixDraw, Scatter, SendHooks, SlotBuffer, Verifier};

/// Whether a message is sent inline, when those up to `inline_bytes` are.
#[inline(always)]
pub(super) fn goes_inline(op: Opcode, len: usize, inline_bytes: u32) -> bool {
    inline_bytes > 0 && len <= inline_bytes as usize && !op.fetches()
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

pub struct SendBuffersSpec {
    pub op: Opcode,
    pub qps: usize,
    pub local: SlotBuffer,
    /// Laid out like `local`. Sends have none.
    pub remote: Option<QpRanges<Rkey>>,
    /// Given where `local` is scattered.
    pub remote_scatter: Option<Scatter>,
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
    /// One for each queue pair, where the slots are scattered.
    tables: Box<[BlockTable]>,
    /// Requests differ in their blocks alone.
    only_scatters: bool,
    /// Requests differ in more than their slots.
    prepares: bool,
    /// They differ in their markers at most.
    only_marks: bool,
    posting: Box<[Cursor]>,
    retiring: Box<[Cursor]>,
}

impl SendBuffers {
    pub fn new(spec: SendBuffersSpec) -> Result<Self> {
        let SendBuffersSpec {
            op,
            qps,
            local,
            remote,
            remote_scatter,
            inline_bytes,
            has_markers,
            verifier,
            gap,
            credits,
        } = spec;
        if inline_bytes > 0 {
            local.buffer.require_host_view()?;
        }
        let marker_view = has_markers.then(|| local.buffer.require_host_view()).transpose()?;
        let cursors = || vec![Cursor::default(); qps].into();
        let is_plain = verifier.is_none() && gap == 0;
        let tables: Box<[_]> = match (&remote, &local.scatter, &remote_scatter) {
            (Some(remote), Some(here), Some(there)) => {
                (0..qps).map(|qp| local.block_table(qp, remote, [here, there])).collect()
            }
            _ => Box::default(),
        };
        Ok(Self {
            op,
            mix: None,
            prepares: has_markers || !is_plain || !tables.is_empty(),
            only_marks: is_plain && local.layout.slots == 1 && tables.is_empty(),
            only_scatters: is_plain && !has_markers && !tables.is_empty(),
            tables,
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
        match self.tables.get(qp) {
            Some(table) => self.point_at_block(table, slot, wr),
            None => self.point_at(self.op, qp, self.local.layout.offset(0, slot), self.local.layout.size, wr),
        }
    }

    #[inline(always)]
    fn point_at_block(&self, table: &BlockTable, slot: usize, wr: &mut impl SendWr) {
        let (local, mut remote) = table.get(slot);
        if self.op.is_atomic() && self.verifier.is_some() {
            remote = table.get(0).1;
        }
        let is_inline = goes_inline(self.op, local.size(), self.inline_bytes);
        wr.set_local(local, if is_inline { self.local.buffer.host_view() } else { None });
        wr.set_remote(remote);
        if self.op.is_atomic() {
            wr.set_operands((self.op == Opcode::FetchAdd).into(), 0);
        }
    }

    /// Makes a request this part of a mix, within the first slot.
    pub(super) fn point_at_part(&self, qp: usize, part: Part, wr: &mut impl SendWr) {
        wr.set_opcode(part.op);
        self.point_at(part.op, qp, 0, part.size_bytes as usize, wr);
    }

    /// `offset` counts from the queue pair's first slot.
    #[inline(always)]
    fn point_at(&self, op: Opcode, qp: usize, offset: usize, size: usize, wr: &mut impl SendWr) {
        let SlotBuffer { buffer, ranges, layout, .. } = &self.local;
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
            return self.point_at_part(qp, mix.parts[mix.draw(qp)], wr);
        }
        if self.only_scatters {
            // Bursts do not move the cursor.
            return self.point_at_block(&self.tables[qp], number as usize % self.local.layout.slots, wr);
        }
        let (cursor, layout) = (self.posting[qp], self.local.layout);
        self.posting[qp].advance(&layout);
        let offset = self.local.offset(qp, cursor.slot);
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
                verifier.check(buffer, self.local.offset(qp, slot), layout.size, qp, slot as u64);
            } else {
                verifier.result.checked += 1;
                verifier.check_word("a fetched value", qp, buffer, self.local.offset(qp, slot), number);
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
    fn blocks(&self, qp: usize) -> Option<&BlockTable> {
        if self.only_scatters { self.tables.get(qp) } else { None }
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
