//! A timed case had requests out and none completing.

use model::plan::acceptance::Check;
use model::report::{Finding, FindingCode};
use model::units::{counted, format_nanos};

use crate::acceptance::{OneWay, Symptom};

pub fn find(traffic: &OneWay) -> Vec<Symptom> {
    if !traffic.acceptance.has(Check::Stalls) {
        return Vec::new();
    }
    let Some(longest_ns) = traffic.timed().filter_map(|run| run.details.longest_stall_ns).max() else {
        return Vec::new();
    };
    let count: u64 = traffic.timed().filter_map(|run| run.details.stall_count).sum();
    let seen = format!("stalls of up to {}, {count} in all, where none is allowed", format_nanos(longest_ns as f64));
    let finding = Finding::fail(FindingCode::Stalls, seen)
        .with_figures(counted(count, "stall"), "none")
        .with_remedy("look for pause frames, a link that flaps, or retransmission timeouts");
    vec![Symptom::of_the_path(finding)]
}
