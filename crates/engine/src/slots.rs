//! Where messages lie in memory.

use device::memory::Buffer;
use device::{BlockTable, Lkey, MemoryRegion, QpRanges, Rkey};
use model::error::Result;
use model::hardware::{CACHE_LINE, Opcode};

use super::{Scatter, Verifier};

/// Each queue pair cycles through slots of its own, which share no cache line.
#[derive(Clone, Copy, Debug)]
pub struct SlotLayout {
    pub size: usize,
    pub slots: usize,
    pub(super) stride: usize,
}

impl SlotLayout {
    pub fn new(size: usize, slots: usize) -> Self {
        Self { size, slots, stride: size.max(1).next_multiple_of(CACHE_LINE) }
    }

    /// At most this many slots, as far apart as it takes to span the same memory.
    pub fn thinned_to(self, slots: usize) -> Self {
        let factor = self.slots.div_ceil(slots.max(1));
        Self { slots: self.slots / factor, stride: self.stride.saturating_mul(factor), ..self }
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

/// Registered memory with a slot for each message.
#[derive(Clone)]
pub struct SlotBuffer {
    pub buffer: Buffer,
    pub ranges: QpRanges<Lkey>,
    pub layout: SlotLayout,
    /// With this, the keys of `ranges` are those of its regions.
    pub(super) scatter: Option<Scatter>,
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
        Self { buffer: regions[0].buffer().clone(), ranges, layout, scatter: None }
    }

    /// The regions follow each other, as `scatter` has them.
    pub fn scattered(regions: &[MemoryRegion], layout: SlotLayout, scatter: Scatter) -> Self {
        let ranges = QpRanges::of(regions.iter().map(MemoryRegion::local));
        Self { buffer: regions[0].buffer().clone(), ranges, layout, scatter: Some(scatter) }
    }

    #[inline(always)]
    pub fn offset(&self, qp: usize, slot: usize) -> usize {
        match &self.scatter {
            None => self.layout.offset(qp, slot),
            Some(scatter) => self.layout.offset(0, scatter.place_of(qp * self.layout.slots + slot)),
        }
    }

    /// A queue pair's slots here, each with its own at the peer.
    pub(super) fn block_table(&self, qp: usize, remote: &QpRanges<Rkey>, scatters: [&Scatter; 2]) -> BlockTable {
        let Self { ranges, layout, .. } = self;
        BlockTable::new((qp * layout.slots..(qp + 1) * layout.slots).map(|slot| {
            let [here, there] = scatters.map(|scatter| {
                let place = scatter.place_of(slot);
                (scatter.region_of(place), layout.offset(0, place))
            });
            (ranges.part(here.0, here.1, layout.size), remote.part(there.0, there.1, layout.size))
        }))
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
        slots.try_for_each(|(qp, slot)| verifier.fill(buffer, self.offset(qp, slot), layout.size, qp, slot as u64))
    }

    /// The number and offset of the last of `count` writes in each slot.
    fn last_writes(&self, qp: usize, count: u64) -> impl DoubleEndedIterator<Item = (u64, usize)> {
        let slots = self.layout.slots as u64;
        (count.saturating_sub(slots)..count).map(move |number| (number, self.offset(qp, (number % slots) as usize)))
    }

    pub fn holds_last_writes(&self, qp: usize, count: u64, verifier: &Verifier) -> bool {
        let holds = |(number, offset)| verifier.matches(&self.buffer, offset, self.layout.size, qp, number);
        self.last_writes(qp, count).rev().all(holds)
    }

    /// Checks what `count` writes or atomics must have left.
    pub fn check_final_contents(&self, op: Opcode, qp: usize, count: u64, verifier: &mut Verifier, may_be_lost: bool) {
        let Self { buffer, layout, .. } = self;
        if op.is_atomic() {
            verifier.check_word("the final value", qp, buffer, self.offset(qp, 0), count);
        } else if op.is_write() {
            for (number, offset) in self.last_writes(qp, count) {
                if !(may_be_lost && verifier.is_cut_off(buffer, offset, layout.size, qp, number)) {
                    verifier.check(buffer, offset, layout.size, qp, number);
                }
            }
        }
    }
}
