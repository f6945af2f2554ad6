//! What a measuring thread counts, in the form that is cheapest to add to.

use device::host::clock::{Clock, Ticks};
use model::stats::{Counts, Definition, Intervals, Measurement, Recorder, Stalls, TimestampAccuracy};

/// What one thread measured between a meter's start and its stop.
#[derive(Clone, Debug, Default)]
pub struct Tally {
    pub start: Ticks,
    pub end: Ticks,
    pub messages: u64,
    pub latency: Recorder,
    pub intervals: Intervals,
    /// Every latency in order, if they were asked for.
    pub samples: Vec<u64>,
    pub empty_polls: u64,
    pub timestamps: Option<TimestampAccuracy>,
    pub stalls: Stalls,
}

impl Tally {
    pub fn elapsed_ns(&self) -> u64 {
        Clock::get().nanos_between(self.start, self.end)
    }

    /// `origin` is when the run began.
    pub fn measurement(&self, origin: Ticks, definition: Definition, size_bytes: u64) -> Measurement {
        if self.start == 0 {
            return Measurement::default();
        }
        let Self { messages, empty_polls, .. } = *self;
        Measurement {
            start_ns: Clock::get().nanos_between(origin, self.start),
            elapsed_ns: self.elapsed_ns().max(1),
            counts: Counts { messages, bytes: messages.saturating_mul(size_bytes), empty_polls, ..Counts::default() },
            latency: self.latency.summary(definition),
            intervals: self.intervals.clone(),
            stalls: self.stalls.clone(),
            timestamps: self.timestamps,
            ..Measurement::default()
        }
    }
}
