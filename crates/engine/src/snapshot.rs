//! Reading a run while it goes on. The measuring thread only trades its histograms for empty ones and copies its
//! totals, so it neither allocates nor waits. Another thread makes a [`Measurement`] of that.

use device::host::clock::{Clock, Ticks};
use model::plan::Case;
use model::stats::{Counts, Definition, Intervals, Measurement, Recorder, Stalls};

use crate::collective::HopTotals;
use crate::{ArrivalTimes, Tally};

/// The samples since the snapshot before, and the totals so far.
#[derive(Default)]
pub struct Snapshot {
    pub tally: Tally,
    /// Those of [`crate::Loops::totals`].
    pub totals: Counts,
    pub part_messages: Vec<u64>,
    pub due_latencies: Vec<Recorder>,
    pub arrivals: ArrivalTimes,
    pub hop: Option<HopTotals>,
    pub first_completion_ns: Option<u64>,
}

impl Snapshot {
    /// With room for all that a run of `case` puts into it.
    pub fn for_case(case: &Case) -> Self {
        let mut spare = Self { part_messages: Vec::with_capacity(case.params.parts().len()), ..Self::default() };
        if case.scenario.is_open_loop() {
            let last = case.params.histogram_of_parts().into_iter().max().unwrap_or(0);
            spare.due_latencies.resize_with(last + 1, Recorder::default);
        }
        spare.tally.stalls = Stalls::with_room();
        spare
    }

    /// Once it has been read, for the next time.
    pub fn clear(&mut self) {
        self.tally.latency.clear();
        self.due_latencies.iter_mut().for_each(Recorder::clear);
        (self.tally.intervals, self.arrivals.intervals) = (Intervals::default(), Intervals::default());
        self.tally.stalls = Stalls::with_room();
    }
}

/// Turns one thread's successive snapshots into what it measured between them.
#[derive(Default)]
pub struct SnapshotReader {
    sent: Counts,
    sent_until_ns: u64,
    part_messages: Vec<u64>,
    arrived: u64,
    arrived_until_ns: u64,
    hop: HopTotals,
}

impl SnapshotReader {
    /// `totals` are those from before the run.
    pub fn new(totals: Counts) -> Self {
        Self { sent: Counts { messages: 0, ..totals }, arrived: totals.messages, ..Self::default() }
    }

    /// This end's own messages. `origin` is when the run began.
    pub fn sent(&mut self, snapshot: &Snapshot, case: &Case, origin: Ticks) -> Measurement {
        let is_open_loop = case.scenario.is_open_loop();
        let definition = if is_open_loop { Definition::PostToCompletion } else { case.latency_definition() };
        let mut sent = snapshot.tally.measurement(origin, definition, case.params.traffic.size_bytes);
        let Counts { posted, completions, unanswered, unsent, .. } = snapshot.totals;
        let totals = Counts { posted, completions, unanswered, unsent, ..sent.counts };
        sent.counts = totals.since(&std::mem::replace(&mut self.sent, totals));
        start_after(&mut sent, &mut self.sent_until_ns);
        sent.first_completion_ns = snapshot.first_completion_ns;
        sent.due_latencies =
            snapshot.due_latencies.iter().map(|each| each.summary(Definition::DueToCompletion)).collect();
        if let Some(totals) = snapshot.hop {
            let earlier = std::mem::replace(&mut self.hop, totals);
            (sent.counts.bytes, sent.waits) = (totals.bytes - earlier.bytes, Some(totals.waits.since(&earlier.waits)));
        }
        if !case.params.load.mix.is_empty() {
            self.part_messages.resize(snapshot.part_messages.len(), 0);
            sent.counts.bytes = 0;
            for ((total, earlier), part) in
                snapshot.part_messages.iter().zip(&mut self.part_messages).zip(&case.params.load.mix)
            {
                let messages = total - std::mem::replace(earlier, *total);
                sent.part_messages.push(messages);
                sent.counts.bytes = sent.counts.bytes.saturating_add(messages.saturating_mul(part.size_bytes));
            }
        }
        sent
    }

    /// The peer's messages. They have times only on UC and UD.
    pub fn arrived(&mut self, snapshot: &Snapshot, case: &Case, origin: Ticks) -> Measurement {
        let total = snapshot.totals.messages;
        let messages = total - std::mem::replace(&mut self.arrived, total);
        let bytes = messages.saturating_mul(case.params.traffic.size_bytes);
        let mut arrived =
            Measurement { counts: Counts { messages, bytes, ..Counts::default() }, ..Measurement::default() };
        if let ArrivalTimes { first: Some(first), last, intervals } = &snapshot.arrivals {
            arrived.start_ns = Clock::get().nanos_between(origin, *first);
            arrived.elapsed_ns = Clock::get().nanos_between(*first, *last);
            arrived.intervals = intervals.clone();
            start_after(&mut arrived, &mut self.arrived_until_ns);
        }
        arrived
    }
}

/// Cuts the time of a whole run so far down to what follows `until_ns`, and moves that on.
fn start_after(measurement: &mut Measurement, until_ns: &mut u64) {
    let end_ns = measurement.end_ns();
    measurement.start_ns = measurement.start_ns.max(std::mem::replace(until_ns, end_ns));
    measurement.elapsed_ns = end_ns.saturating_sub(measurement.start_ns);
}
