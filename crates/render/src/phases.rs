//! The table of a workload's phases.

use model::report::Phase;
use model::units::{format_gbits, format_nanos, printable};

use super::columns::used_columns;

pub fn table(phases: &[Phase]) -> Vec<Vec<String>> {
    let time = |nanos: Option<u64>| nanos.map(|nanos| format_nanos(nanos as f64));
    let cells = |Phase { name, flow, pages, latency }: &Phase| {
        [
            ("phase", Some(printable(name))),
            ("time", time(flow.elapsed_ns)),
            ("pages", pages.map(|pages| pages.to_string())),
            ("bandwidth", flow.gbits_per_sec.map(format_gbits)),
            ("count", latency.as_ref().map(|latency| latency.count.to_string())),
            ("p50", time(latency.as_ref().and_then(|latency| latency.p50_ns))),
            ("p99", time(latency.as_ref().and_then(|latency| latency.p99_ns))),
            ("max", time(latency.as_ref().and_then(|latency| latency.max_ns))),
        ]
    };
    used_columns(&phases.iter().map(cells).collect::<Vec<_>>())
}
