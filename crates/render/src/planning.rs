//! The table of the planning summary.

use model::report::Planning;
use model::units::{format_gbits, format_number, format_rate, format_size, join, printable};

use super::columns::used_columns;
use super::summary::mix_size;

fn cells(summary: &Planning) -> [(&'static str, Option<String>); 9] {
    let objective = summary.objective.as_ref().map(|objective| format!(" with {objective}")).unwrap_or_default();
    let cpu =
        summary.cpu_seconds_per_gigabyte.iter().map(|(role, seconds)| format!("{role} {}", format_number(*seconds)));
    [
        ("planning", Some(printable(&format!("{}{objective}", summary.traffic)))),
        ("peak", Some(format_gbits(summary.peak_gbits_per_sec))),
        ("of line rate", summary.share_of_line_rate.map(|share| format!("{:.1}%", share * 100.0))),
        ("messages", Some(format_rate(summary.messages_per_sec))),
        ("of size", Some(if summary.is_mix { mix_size(summary.size_bytes) } else { format_size(summary.size_bytes) })),
        ("half from", summary.half_peak_size_bytes.map(format_size)),
        ("90% from depth", summary.depth_for_90_percent.map(|depth| depth.to_string())),
        ("links needed", summary.links_needed.map(|links| links.to_string())),
        ("CPU seconds a GB", Some(join(cpu, ", ")).filter(|cpu| !cpu.is_empty())),
    ]
}

pub fn table(summaries: &[Planning]) -> Vec<Vec<String>> {
    used_columns(&summaries.iter().map(cells).collect::<Vec<_>>())
}
