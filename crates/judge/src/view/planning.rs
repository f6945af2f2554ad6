//! The table of the planning summary.

use model::document::ColumnKind::{Figure, Name};
use model::document::Table;
use model::report::Planning;
use model::units::{format_gbits, format_number, format_rate, format_size, join};

use super::conclusions::mix_size;

pub fn table(summaries: &[Planning]) -> Table {
    let mut table = Table::new(&[
        ("planning", Name),
        ("peak", Figure),
        ("of line rate", Figure),
        ("of nominal", Figure),
        ("messages", Figure),
        ("of size", Figure),
        ("half from", Figure),
        ("90% from depth", Figure),
        ("links needed", Figure),
        ("CPU seconds a GB", Figure),
    ]);
    let percent = |share: f64| format!("{:.1}%", share * 100.0);
    for summary in summaries {
        let objective = summary.objective.as_ref().map(|objective| format!(" with {objective}")).unwrap_or_default();
        let cpu =
            summary.cpu_seconds_per_gigabyte.iter().map(|(role, time)| format!("{role} {}", format_number(*time)));
        table.add([
            Some(format!("{}{objective}", summary.traffic)),
            Some(format_gbits(summary.peak_gbits_per_sec)),
            summary.share_of_line.map(percent),
            summary.share_of_nominal_rate.map(percent),
            Some(format_rate(summary.messages_per_sec)),
            Some(if summary.is_mix { mix_size(summary.size_bytes) } else { format_size(summary.size_bytes) }),
            summary.half_peak_size_bytes.map(format_size),
            summary.depth_for_90_percent.map(|depth| depth.to_string()),
            summary.links_needed.map(|links| links.to_string()),
            Some(join(cpu, ", ")),
        ]);
    }
    table.without_blank_columns()
}
