//! A time for each message in flight.

use device::host::clock::Ticks;

pub struct PerMessage {
    bits: u32,
    mask: usize,
    times: Box<[Ticks]>,
}

impl PerMessage {
    /// `span` is the most messages from a queue pair's oldest in flight to its newest.
    pub fn new(qps: usize, span: u32) -> Self {
        let bits = span.next_power_of_two().ilog2();
        Self { bits, mask: (1 << bits) - 1, times: vec![Ticks::MAX; qps << bits].into() }
    }

    #[inline(always)]
    pub fn of(&mut self, qp: usize, number: u64) -> &mut Ticks {
        &mut self.times[qp << self.bits | number as usize & self.mask]
    }

    #[inline(always)]
    pub fn of_qp(&mut self, qp: usize) -> OfQp<'_> {
        OfQp(&mut self.times[qp << self.bits..][..=self.mask])
    }
}

/// Those of one queue pair. The length is a power of two.
pub struct OfQp<'a>(&'a mut [Ticks]);

impl OfQp<'_> {
    #[inline(always)]
    pub fn of(&mut self, number: u64) -> &mut Ticks {
        &mut self.0[number as usize & (self.0.len() - 1)]
    }
}
