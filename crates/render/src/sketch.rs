//! A small histogram for a terminal.

use std::fmt::Write;

use model::stats::Latency;
use model::units::format_nanos;

const BANDS: usize = 10;
const WIDTH: f64 = 40.0;

/// Bands widen evenly on a logarithmic scale up to p99, and one more holds the tail.
pub fn sketch(latency: &Latency) -> Option<String> {
    let histogram = latency.decode()?;
    let low = latency.min_ns?.max(1);
    let high = latency.p99_ns?.max(1);
    let edge = |band: usize| (low as f64 * (high as f64 / low as f64).powf(band as f64 / BANDS as f64)).round() as u64;
    let mut tops: Vec<_> = (1..=BANDS).map(edge).chain(latency.max_ns).collect();
    tops.dedup();
    let mut counts = vec![0u64; tops.len()];
    for step in histogram.iter_recorded() {
        let band = tops.partition_point(|top| *top < histogram.lowest_equivalent(step.value_iterated_to()));
        counts[band.min(tops.len() - 1)] += step.count_at_value();
    }
    let most = *counts.iter().max()?;
    let mut text = String::new();
    for (top, count) in tops.iter().zip(counts) {
        let bar = "█".repeat((count as f64 / most.max(1) as f64 * WIDTH).ceil() as usize);
        let _ = writeln!(text, "  ≤ {:>8}  {count:>10}  {bar}", format_nanos(*top as f64));
    }
    Some(text)
}
