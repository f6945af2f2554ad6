//! A port sent more packets again than its limit allows.

use model::hardware::CounterKind;
use model::report::{Finding, FindingCode};
use model::units::{counted, join};

use crate::acceptance::{OneWay, Symptom};

pub fn find(traffic: &OneWay) -> Vec<Symptom> {
    let limits = traffic.acceptance.retransmit_limits();
    let mut symptoms = Vec::new();
    for (role, counters) in traffic.counters() {
        let Some(count) = CounterKind::Retransmits.total(&counters) else { continue };
        let Some(limit) = limits.iter().find(|limit| !limit.admits(count as f64)) else { continue };
        let raised = if count == 0 { "none".into() } else { join(CounterKind::Retransmits.raised(&counters), ", ") };
        let seen = format!("packets were lost and sent again ({raised}), where the limit is {limit}");
        let finding = Finding::fail(FindingCode::Retransmits, seen)
            .with_figures(counted(count, "retransmit"), limit)
            .with_remedy("suspect the cable, or flow control that differs between the port and its switch");
        symptoms.push(Symptom::seen_at(role, finding));
    }
    symptoms
}
