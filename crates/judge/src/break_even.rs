//! The size from which a rendezvous beats a plain send.

use std::collections::BTreeMap;

use model::plan::Scenario;
use model::report::{BreakEven, Report};

pub fn break_even(report: &Report) -> Vec<BreakEven> {
    let mut leads = BTreeMap::<String, BTreeMap<u64, i64>>::new();
    for outcome in report.results.iter().filter(|outcome| outcome.is_ok() && outcome.scenario == Scenario::Getput) {
        let (Some(workload), Some(won)) = (&outcome.params.workload, outcome.details.beats_send) else { continue };
        let sizes = leads.entry(format!("getput {}, {workload}", outcome.params.subject())).or_default();
        *sizes.entry(outcome.params.traffic.size_bytes).or_default() += if won { 1 } else { -1 };
    }
    let from = |sizes: BTreeMap<u64, i64>| sizes.into_iter().rev().take_while(|(_, lead)| *lead > 0).last();
    leads.into_iter().map(|(case, sizes)| BreakEven { case, size_bytes: from(sizes).map(|(size, _)| size) }).collect()
}
