//! A small histogram, drawn in characters.

use model::document::ColumnKind::{Figure, Name, Word};
use model::document::Table;
use model::plan::Scenario;
use model::report::Report;
use model::stats::Latency;
use model::units::format_nanos;

const BANDS: usize = 10;
const WIDTH: f64 = 40.0;

/// It has rows only where the report is of one latency case.
pub fn sketch(report: &Report) -> Table {
    match &report.results[..] {
        [only] if only.scenario == Scenario::Lat => only.latency.as_ref().and_then(bands).unwrap_or_default(),
        _ => Table::default(),
    }
}

/// They widen evenly on a logarithmic scale up to p99, and one more holds the tail.
fn bands(latency: &Latency) -> Option<Table> {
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
    // The marks and the bars say what the columns are.
    let mut table = Table::new(&[("", Name), ("", Figure), ("", Word)]);
    for (top, count) in tops.iter().zip(counts) {
        let bar = "█".repeat((count as f64 / most.max(1) as f64 * WIDTH).ceil() as usize);
        table.add([format!("  ≤ {:>8}", format_nanos(*top as f64)), count.to_string(), bar]);
    }
    Some(table)
}
