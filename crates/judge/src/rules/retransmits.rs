//! A flow sent more packets again than its limit allows. A rate is then held against its peers' too.

use model::hardware::CounterKind;
use model::report::{Finding, FindingCode};
use model::units::{counted, join};

use crate::acceptance::loss::{self, Loss};
use crate::acceptance::{OneWay, Symptom};

/// `None` where the limit is a count.
pub fn loss_of(traffic: &OneWay) -> Option<Loss> {
    let counts = traffic.counters().into_iter().filter_map(|(_, counters)| CounterKind::Retransmits.total(&counters));
    let retransmits = counts.max().filter(|_| traffic.acceptance.retransmit_limits().is_empty())?;
    Some(Loss { retransmits, packets: traffic.packets() })
}

pub fn find(traffic: &OneWay) -> Vec<Symptom> {
    let limits = traffic.acceptance.retransmit_limits();
    let mut symptoms = Vec::new();
    for (role, counters) in traffic.counters() {
        let Some(count) = CounterKind::Retransmits.total(&counters) else { continue };
        let own = Loss { retransmits: count, packets: traffic.packets() };
        let (measured, limit) = match limits.iter().find(|limit| !limit.admits(count as f64)) {
            Some(limit) => (counted(count, "retransmit"), limit.to_string()),
            None if limits.is_empty() && own.is_notable() => (loss::per_million(own.share()), loss::limit_in_words()),
            None => continue,
        };
        let raised = if count == 0 { "none".into() } else { join(CounterKind::Retransmits.raised(&counters), ", ") };
        let seen =
            format!("packets were lost and sent again ({raised}), which is {measured}, where the limit is {limit}");
        let finding = Finding::fail(FindingCode::Retransmits, seen)
            .with_figures(measured, limit)
            .with_remedy("suspect the cable, or flow control that differs between the port and its switch");
        symptoms.push(Symptom::seen_at(role, finding));
    }
    symptoms
}
