//! The figures of an open loop, and of a mix.

use std::collections::BTreeSet;

use engine::{MixedStream, OpenLoop, PartResult};
use model::plan::{Params, Part};
use model::report::{Load, Outcome, PartFigures, Throughput, VerbFigures};
use model::stats::{Definition, Recorder};

use crate::control::messages::OfferedLoad;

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
            all.part_messages.resize(all.part_messages.len().max(sender.part_messages.len()), 0);
            all.part_messages
                .iter_mut()
                .zip(&sender.part_messages)
                .for_each(|(sum, more)| *sum = sum.saturating_add(*more));
        }
        all
    }
}

impl OfferedLoad {
    pub fn of_open_loop(open_loop: OpenLoop, params: &Params) -> Self {
        let scheduled = open_loop.scheduled;
        let (part_results, part_messages) = open_loop.into_results();
        Self { scheduled, part_results, part_messages: if params.has_long_mix() { part_messages } else { Vec::new() } }
    }

    pub fn of_stream(stream: MixedStream) -> Self {
        Self { part_messages: stream.messages, ..Self::default() }
    }

    fn counted(&self, params: &Params) -> impl Iterator<Item = (Part, u64)> {
        let of_results =
            self.part_results.iter().filter(|_| self.part_messages.is_empty()).map(|result| result.messages);
        params.parts().into_iter().zip(of_results.chain(self.part_messages.iter().copied()))
    }

    pub fn sum(&self, params: &Params, each: impl Fn(&Part) -> u64) -> u64 {
        self.counted(params).fold(0, |sum, (part, messages)| sum.saturating_add(messages.saturating_mul(each(&part))))
    }

    fn mix_figures(&self, params: &Params, elapsed_ns: u64) -> (Vec<PartFigures>, Vec<VerbFigures>) {
        if params.load.mix.is_empty() {
            return Default::default();
        }
        let of_part = |(place, (part, messages)): (usize, (Part, u64))| PartFigures {
            part,
            flow: Throughput::new(messages, messages.saturating_mul(part.size_bytes), elapsed_ns),
            latency: self
                .part_results
                .get(place)
                .filter(|_| !params.has_long_mix())
                .and_then(|result| result.latency.summary(Definition::DueToCompletion)),
        };
        let of_verb = |op| {
            let parts = params.load.mix.iter().zip(params.histogram_of_parts());
            let places: BTreeSet<_> = parts.filter(|(part, _)| part.op == op).map(|(_, place)| place).collect();
            let latency: Recorder =
                places.into_iter().filter_map(|place| Some(&self.part_results.get(place)?.latency)).collect();
            let sum = |each: fn(&Part) -> u64| self.sum(params, |part| if part.op == op { each(part) } else { 0 });
            VerbFigures {
                op,
                flow: Throughput::new(sum(|_| 1), sum(|part| part.size_bytes), elapsed_ns),
                latency: latency.summary(Definition::DueToCompletion),
            }
        };
        (
            self.counted(params).enumerate().map(of_part).collect(),
            params.posted_ops().into_iter().map(of_verb).collect(),
        )
    }

    pub fn latency(&self) -> Recorder {
        self.part_results.iter().map(|part_results| &part_results.latency).collect()
    }

    /// `outcome` has its flow already.
    pub fn describe(&self, outcome: &mut Outcome, post_to_completion: &Recorder) {
        let params = &outcome.params;
        let elapsed_ns = outcome.flow.elapsed_ns.unwrap_or(0);
        let (parts, verbs) = self.mix_figures(params, elapsed_ns);
        outcome.details.verbs = verbs;
        if !outcome.scenario.is_open_loop() {
            outcome.details.parts = parts;
            return;
        }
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
            parts,
            peak_per_sec: None,
        };
        if !load.sustained {
            outcome.warn(load.shortfall_warning());
        }
        outcome.load = Some(load);
    }
}
