//! Drawing each message of a mix, and a full queue of such messages.

use std::ops::Range;

use device::SendWr;
use model::plan::{Params, Part};

use super::{CreditReader, SendBuffers, SendHooks};

pub(super) struct MixDraw {
    parts: Vec<Part>,
    /// For each part, the sum of the weights up to its own.
    bounds: Box<[u64]>,
    random: fastrand::Rng,
}

impl MixDraw {
    pub fn new(parts: Vec<Part>, random: fastrand::Rng) -> Self {
        let add = |sum: &mut u64, part: &Part| {
            *sum += u64::from(part.weight);
            Some(*sum)
        };
        Self { bounds: parts.iter().scan(0, add).collect(), parts, random }
    }

    /// Makes `wr` the next message, and says which part that is.
    #[inline]
    pub fn prepare(&mut self, send_buffers: &SendBuffers, qp: usize, wr: &mut impl SendWr) -> usize {
        let ticket = self.random.u64(..self.bounds[self.bounds.len() - 1]);
        let chosen = self.bounds.partition_point(|bound| *bound <= ticket);
        let Part { op, size_bytes, .. } = self.parts[chosen];
        send_buffers.change_kind(qp, op, size_bytes as usize, wr);
        chosen
    }
}

/// A value for each message in flight.
pub(super) struct PerMessage<T> {
    bits: u32,
    values: Box<[T]>,
}

impl<T: Clone> PerMessage<T> {
    pub fn new(params: &Params, blank: T) -> Self {
        let bits = params.message_span().next_power_of_two().ilog2();
        Self { bits, values: vec![blank; (params.traffic.qps as usize) << bits].into() }
    }

    #[inline(always)]
    pub fn of(&mut self, qp: usize, number: u64) -> &mut T {
        &mut self.values[qp << self.bits | number as usize & ((1 << self.bits) - 1)]
    }
}

/// One sender's mix in `bw`.
pub struct MixedStream {
    draw: MixDraw,
    in_flight: PerMessage<usize>,
    /// Of each part, those that have completed.
    pub messages: Vec<u64>,
}

impl MixedStream {
    /// `None` without a mix, or with a rate. `index` numbers this sender among all, from 0.
    pub fn new(params: &Params, index: u32) -> Option<Self> {
        let parts = &params.load.mix;
        (!parts.is_empty() && params.load.rate_per_sec.is_none()).then(|| Self {
            draw: MixDraw::new(parts.clone(), fastrand::Rng::with_seed(index.into())),
            in_flight: PerMessage::new(params, usize::MAX),
            messages: vec![0; parts.len()],
        })
    }

    pub fn hooks<'a>(&'a mut self, send_buffers: &'a mut SendBuffers) -> impl SendHooks + 'a {
        MixedStreamHooks(self, send_buffers)
    }
}

struct MixedStreamHooks<'a>(&'a mut MixedStream, &'a mut SendBuffers);

impl SendHooks for MixedStreamHooks<'_> {
    #[inline(always)]
    fn prepare(&mut self, qp: usize, number: u64, wr: &mut impl SendWr) {
        *self.0.in_flight.of(qp, number) = self.0.draw.prepare(self.1, qp, wr);
    }

    #[inline(always)]
    fn retire(&mut self, qp: usize, numbers: Range<u64>) {
        numbers.for_each(|number| self.0.messages[*self.0.in_flight.of(qp, number)] += 1);
    }

    #[inline(always)]
    fn credits(&mut self) -> Option<&mut CreditReader> {
        self.1.credits()
    }
}
