//! What was measured of some messages, in the one form that adds up: over threads, ports, directions and time.

use serde::{Deserialize, Serialize};

use super::{Intervals, Latency, Stalls, TimestampAccuracy};

/// Declares some counts, so that a new one cannot be left out of a sum or of a difference.
macro_rules! counts {
    ($(#[$about:meta])* $Counts:ident { $($(#[$doc:meta])* $name:ident,)* }) => {
        $(#[$about])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
        pub struct $Counts {
            $($(#[$doc])* pub $name: u64,)*
        }

        impl $Counts {
            pub fn merge(&mut self, other: &Self) {
                $(self.$name = self.$name.saturating_add(other.$name);)*
            }

            pub fn since(&self, earlier: &Self) -> Self {
                Self { $($name: self.$name.saturating_sub(earlier.$name),)* }
            }
        }
    };
}

counts! {
    Counts {
        /// Those that completed, or at a receiver those that arrived.
        messages,
        bytes,
        posted,
        completions,
        /// Pings that got no answer.
        unanswered,
        /// Messages of an open loop that were due and never posted.
        unsent,
        empty_polls,
    }
}

counts! {
    /// How an end of a collective's hop spent its time.
    Waits {
        /// It had a slice to send, and the receiver had no room.
        clear_to_send_ns,
        /// It had nothing to send.
        upstream_ns,
        /// It had slices in flight.
        completions_ns,
        /// The part of that in which they may have completed unseen.
        unwatched_ns,
        /// In gaps of a millisecond or more between two polls. It is a part of the first three.
        off_core_ns,
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Measurement {
    /// From the start of the run.
    pub start_ns: u64,
    /// 0 where nothing was measured.
    pub elapsed_ns: u64,
    pub counts: Counts,
    pub latency: Option<Latency>,
    /// These two are placed in the run, and not in this part of it.
    pub intervals: Intervals,
    pub stalls: Stalls,
    pub timestamps: Option<TimestampAccuracy>,
    /// The messages of each part of a mix.
    pub part_messages: Vec<u64>,
    /// In an open loop, from due to completion: one for each part, or for each verb of a long mix.
    pub due_latencies: Vec<Option<Latency>>,
    /// In a collective, where `messages` are rounds and `bytes` those of the slices.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub waits: Option<Waits>,
    /// In `kv`, the shortest time from the start of a request on empty queues to its first completion.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub first_completion_ns: Option<u64>,
}

impl Measurement {
    /// Adds what was measured beside this or after it. The time is then from the first start to the last end.
    pub fn merge(&mut self, other: &Self) {
        if self.elapsed_ns == 0 {
            (self.start_ns, self.elapsed_ns) = (other.start_ns, other.elapsed_ns);
        } else if other.elapsed_ns > 0 {
            let end_ns = self.end_ns().max(other.end_ns());
            self.start_ns = self.start_ns.min(other.start_ns);
            self.elapsed_ns = end_ns - self.start_ns;
        }
        self.counts.merge(&other.counts);
        if let Some(more) = &other.waits {
            self.waits.get_or_insert_default().merge(more);
        }
        self.first_completion_ns = self.first_completion_ns.into_iter().chain(other.first_completion_ns).min();
        Latency::merge(&mut self.latency, other.latency.as_ref());
        self.intervals.merge(&other.intervals);
        self.stalls.merge(&other.stalls);
        self.timestamps = self.timestamps.into_iter().chain(other.timestamps).reduce(TimestampAccuracy::merge);
        self.part_messages.resize(self.part_messages.len().max(other.part_messages.len()), 0);
        for (sum, messages) in self.part_messages.iter_mut().zip(&other.part_messages) {
            *sum = sum.saturating_add(*messages);
        }
        self.due_latencies.resize(self.due_latencies.len().max(other.due_latencies.len()), None);
        for (sum, latency) in self.due_latencies.iter_mut().zip(&other.due_latencies) {
            Latency::merge(sum, latency.as_ref());
        }
    }

    pub fn end_ns(&self) -> u64 {
        self.start_ns.saturating_add(self.elapsed_ns)
    }

    /// For a run that goes on where another has ended.
    pub fn delay(&mut self, nanos: u64) {
        self.start_ns = self.start_ns.saturating_add(nanos);
        self.intervals = self.intervals.delayed(nanos);
        self.stalls.delay(nanos);
    }

    /// In an open loop, the latency that counts is that from when a message was due.
    pub fn main_latency(&self) -> Option<Latency> {
        if self.due_latencies.is_empty() {
            return self.latency.clone();
        }
        let mut all = None;
        for latency in &self.due_latencies {
            Latency::merge(&mut all, latency.as_ref());
        }
        all
    }
}

impl<'a> FromIterator<&'a Self> for Measurement {
    fn from_iter<I: IntoIterator<Item = &'a Self>>(parts: I) -> Self {
        let mut all = Self::default();
        for part in parts {
            all.merge(part);
        }
        all
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::stats::{Definition, Recorder};

    /// Each message takes its own latency, and they follow each other from `start_ns` on.
    fn measure(start_ns: u64, latencies: &[u64]) -> Measurement {
        let mut measurement = Measurement { start_ns, ..Measurement::default() };
        let mut recorder = Recorder::default();
        for nanos in latencies {
            measurement.elapsed_ns += nanos;
            measurement.counts.messages += 1;
            measurement.intervals.add(measurement.end_ns(), 1);
            recorder.record(*nanos);
        }
        Measurement { latency: recorder.summary(Definition::RoundTrip), ..measurement }
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 32, ..testing::seeded() })]
        #[test]
        fn the_pieces_of_a_run_add_up_to_the_run(
            latencies in prop::collection::vec(1..50_000_000u64, 1..200),
            piece in 20..100usize,
        ) {
            let whole = measure(7, &latencies);
            let mut sum = Measurement::default();
            for latencies in latencies.chunks(piece) {
                sum.merge(&measure(sum.end_ns().max(7), latencies));
            }
            prop_assert_eq!((sum.start_ns, sum.elapsed_ns, sum.counts), (7, whole.elapsed_ns, whole.counts));
            let [ours, theirs] = [&sum, &whole].map(|each| each.latency.clone().unwrap());
            prop_assert!((ours.stdev_ns.unwrap_or(0.0) - theirs.stdev_ns.unwrap_or(0.0)).abs() < 1e-3);
            prop_assert!((ours.mean_ns.unwrap() - theirs.mean_ns.unwrap()).abs() < 1e-3);
            prop_assert_eq!(Latency { mean_ns: theirs.mean_ns, stdev_ns: theirs.stdev_ns, ..ours }, theirs);
            prop_assert_eq!(sum.intervals.series(sum.end_ns(), 1.0), whole.intervals.series(sum.end_ns(), 1.0));
        }
    }

    #[test]
    fn threads_span_from_the_first_start_to_the_last_end() {
        let all = Measurement::from_iter(&[measure(30, &[100]), Measurement::default(), measure(10, &[20, 20])]);
        assert_eq!((all.start_ns, all.elapsed_ns, all.counts.messages), (10, 120, 3));
    }
}
