//! The figures of an open loop.

use crate::control::messages::OfferedLoad;

use crate::engine::PartResult;
use crate::plan::{Params, Part};
use crate::report::{Load, Outcome, PartFigures, Throughput};
use crate::stats::{Definition, Recorder};

/// A run that ends later than this share of its length, beyond a typical message's time, has fallen behind.
const TOLERATED_LATENESS: f64 = 0.01;

impl<'a> FromIterator<&'a Self> for OfferedLoad {
    fn from_iter<I: IntoIterator<Item = &'a Self>>(senders: I) -> Self {
        let mut all = Self::default();
        for sender in senders {
            all.scheduled = all.scheduled.saturating_add(sender.scheduled);
            all.part_results.resize_with(all.part_results.len().max(sender.part_results.len()), PartResult::default);
            for (sum, part_results) in all.part_results.iter_mut().zip(&sender.part_results) {
                sum.messages = sum.messages.saturating_add(part_results.messages);
                sum.latency.merge(&part_results.latency);
            }
        }
        all
    }
}

impl OfferedLoad {
    pub fn sum(&self, params: &Params, each: impl Fn(&Part) -> u64) -> u64 {
        let parts = params.parts().into_iter().zip(&self.part_results);
        parts.fold(0, |sum, (part, part_results)| sum.saturating_add(part_results.messages.saturating_mul(each(&part))))
    }

    pub fn latency(&self) -> Recorder {
        self.part_results.iter().map(|part_results| &part_results.latency).collect()
    }

    /// `outcome` has its flow already.
    pub fn describe(&self, outcome: &mut Outcome, post_to_completion: &Recorder) {
        let params = &outcome.params;
        let elapsed_ns = outcome.flow.elapsed_ns.unwrap_or(0);
        let figures = |(part, part_results): (&Part, &PartResult)| PartFigures {
            part: *part,
            flow: Throughput::new(
                part_results.messages,
                part_results.messages.saturating_mul(part.size_bytes),
                elapsed_ns,
            ),
            latency: part_results.latency.summary(Definition::DueToCompletion),
        };
        let post_to_completion = post_to_completion.summary(Definition::PostToCompletion);
        let span_ns = params.schedule(params.length()).unwrap_or_default().1.as_nanos() as f64;
        let typical_ns = post_to_completion.as_ref().and_then(|latency| latency.p50_ns).unwrap_or(0) as f64;
        let unsent_messages = self.scheduled.saturating_sub(self.sum(params, |_| 1));
        let load = Load {
            offered_per_sec: params.load.rate_per_sec.unwrap_or(0.0),
            achieved_per_sec: outcome.flow.messages_per_sec.unwrap_or(0.0),
            unsent_messages,
            sustained: unsent_messages == 0
                && outcome.lost_messages.unwrap_or(0) == 0
                && elapsed_ns as f64 <= span_ns * (1.0 + TOLERATED_LATENESS) + typical_ns,
            post_to_completion,
            slo_met: None,
            parts: params.load.mix.iter().zip(&self.part_results).map(figures).collect(),
        };
        if !load.sustained {
            outcome.warn(load.shortfall_warning());
        }
        outcome.load = Some(load);
    }
}
