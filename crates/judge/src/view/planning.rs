//! The planning summary: the answer, and then what lies behind it.

use model::document::ColumnKind::{Figure, Name};
use model::document::{Block, Document, Table};
use model::plan::Role;
use model::report::Planning;
use model::units::{format_gbits, format_nanos, format_rate, format_size};

use super::conclusions::mean_size;

fn name(summary: &Planning) -> String {
    let objective = summary.objective.as_ref().map(|objective| format!(", {objective}")).unwrap_or_default();
    format!("{}{objective}", summary.traffic)
}

/// What one link carries, and what a demand needs.
pub fn answer(summaries: &[Planning]) -> Document {
    let mut table = Table::new(&[
        ("traffic", Name),
        ("size", Figure),
        ("carried", Figure),
        ("messages", Figure),
        ("links", Figure),
        ("cores", Figure),
    ]);
    for summary in summaries {
        table.add([
            Some(name(summary)),
            Some(if summary.is_mix { mean_size(summary.size_bytes) } else { format_size(summary.size_bytes) }),
            Some(format_gbits(summary.peak_gbits_per_sec)),
            Some(format_rate(summary.messages_per_sec)),
            summary.links_needed.map(|links| links.to_string()),
            summary.cores_needed.map(|cores| cores.to_string()),
        ]);
    }
    let demand = summaries.first().and_then(|first| first.demand.as_ref());
    let mut notes = Vec::from_iter(demand.map(|demand| format!("The demand is {demand}.")));
    if demand.is_some() && summaries.iter().any(|summary| summary.traffic.contains("both ways")) {
        notes.push("Where traffic goes both ways, that is the sum of the two directions.".into());
    }
    for summary in summaries.iter().filter(|summary| summary.is_core_bound && demand.is_some()) {
        notes.push(format!("{}: the threads were the limit, and not the link.", name(summary)));
        notes.push("Fewer links may do; measure with more --threads to learn how many.".into());
    }
    Document::from_iter([Block::Narrow(table.without_blank_columns()), Block::lines(notes)])
}

pub fn basis(summaries: &[Planning]) -> Block {
    let mut table = Table::new(&[
        ("traffic", Name),
        ("of line", Figure),
        ("client CPU", Figure),
        ("server CPU", Figure),
        ("half from", Figure),
        ("90% from depth", Figure),
    ]);
    for summary in summaries {
        let cost = |role: Role| summary.cpu_ns_per_message.get(&role).copied().map(format_nanos);
        table.add([
            Some(name(summary)),
            summary.share_of_line.map(|share| format!("{:.1}%", share * 100.0)),
            cost(Role::Client),
            cost(Role::Server),
            summary.half_peak_size_bytes.map(format_size),
            summary.depth_for_90_percent.map(|depth| depth.to_string()),
        ]);
    }
    let table = table.without_blank_columns();
    Block::Narrow(if table.columns.len() > 1 { table } else { Table::default() })
}
