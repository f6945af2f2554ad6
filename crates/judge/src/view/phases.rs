//! The table of a workload's phases.

use model::document::ColumnKind::{Figure, Name};
use model::document::Table;
use model::report::Phase;
use model::units::{format_gbits, format_nanos};

pub fn table(phases: &[Phase]) -> Table {
    if phases.is_empty() {
        return Table::default();
    }
    let figures = ["time", "pages", "bandwidth", "count", "p50", "p99", "max"].map(|heading| (heading, Figure));
    let mut table = Table::new(&[&[("phase", Name)][..], &figures].concat());
    let time = |nanos: Option<u64>| nanos.map(|nanos| format_nanos(nanos as f64));
    for Phase { name, flow, pages, latency } in phases {
        let latency = latency.as_ref();
        table.add([
            Some(name.clone()),
            time(flow.elapsed_ns),
            pages.map(|pages| pages.to_string()),
            flow.gbits_per_sec.map(format_gbits),
            latency.map(|latency| latency.count.to_string()),
            time(latency.and_then(|latency| latency.p50_ns)),
            time(latency.and_then(|latency| latency.p99_ns)),
            time(latency.and_then(|latency| latency.max_ns)),
        ]);
    }
    table
}
