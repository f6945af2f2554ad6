//! The figures of an open loop, and of a mix.

use std::collections::BTreeSet;

use model::plan::Params;
use model::report::{Load, Outcome, PartFigures, Throughput, VerbFigures};
use model::stats::{Latency, Measurement};

/// A run that ends later than this share of its length, beyond a typical message's time, has fallen behind.
const TOLERATED_LATENESS: f64 = 0.01;

fn part_figures(sent: &Measurement, params: &Params, elapsed_ns: u64) -> Vec<PartFigures> {
    let mut parts = Vec::new();
    for (place, (part, messages)) in params.load.mix.iter().zip(&sent.part_messages).enumerate() {
        parts.push(PartFigures {
            part: *part,
            flow: Throughput::new(*messages, messages.saturating_mul(part.size_bytes), elapsed_ns),
            latency: if params.has_long_mix() { None } else { sent.due_latencies.get(place).cloned().flatten() },
        });
    }
    parts
}

fn verb_figures(sent: &Measurement, params: &Params, parts: &[PartFigures], elapsed_ns: u64) -> Vec<VerbFigures> {
    let mut verbs = Vec::new();
    for op in params.posted_ops() {
        let (mut messages, mut bytes, mut histograms) = (0u64, 0u64, BTreeSet::new());
        for (figures, histogram) in parts.iter().zip(params.histogram_of_parts()) {
            if figures.part.op == op {
                messages = messages.saturating_add(figures.flow.messages.unwrap_or(0));
                bytes = bytes.saturating_add(figures.flow.bytes.unwrap_or(0));
                histograms.insert(histogram);
            }
        }
        let mut latency = None;
        for histogram in histograms {
            Latency::merge(&mut latency, sent.due_latencies.get(histogram).and_then(Option::as_ref));
        }
        verbs.push(VerbFigures { op, flow: Throughput::new(messages, bytes, elapsed_ns), latency });
    }
    verbs
}

/// `outcome` has its flow and its losses already.
pub fn describe_offered(sent: &Measurement, outcome: &mut Outcome) {
    let params = &outcome.params;
    let elapsed_ns = outcome.flow.elapsed_ns.unwrap_or(0);
    let parts = part_figures(sent, params, elapsed_ns);
    if !parts.is_empty() {
        outcome.details.verbs = verb_figures(sent, params, &parts, elapsed_ns);
    }
    if !outcome.scenario.is_open_loop() {
        outcome.details.parts = parts;
        return;
    }
    let span_ns = params.schedule(params.length()).unwrap_or_default().1.as_nanos() as f64;
    let typical_ns = sent.latency.as_ref().and_then(|latency| latency.p50_ns).unwrap_or(0) as f64;
    let load = Load {
        offered_per_sec: params.load.rate_per_sec.unwrap_or(0.0),
        achieved_per_sec: outcome.flow.messages_per_sec.unwrap_or(0.0),
        unsent_messages: sent.counts.unsent,
        sustained: sent.counts.unsent == 0
            && outcome.lost_messages.unwrap_or(0) == 0
            && elapsed_ns as f64 <= span_ns * (1.0 + TOLERATED_LATENESS) + typical_ns,
        post_to_completion: sent.latency.clone(),
        slo_met: None,
        parts,
        peak_per_sec: None,
    };
    if !load.sustained {
        outcome.warn(load.shortfall_warning());
    }
    outcome.load = Some(load);
}
