//! A small read takes longer than its limit.

use model::hardware::CounterKind;
use model::plan::acceptance::Purpose;
use model::report::{Finding, FindingCode};

use crate::acceptance::{OneWay, Symptom};

const REMEDY: &str = "look for a longer path or a full queue on the way, and for power saving on either host. For a \
                      link that is meant to be long, give a limit such as --expect 'p50<=1ms'";

pub fn find(traffic: &OneWay) -> Vec<Symptom> {
    let Some(run) = traffic.finished(Purpose::Latency) else { return Vec::new() };
    for expectation in run.judge(&traffic.acceptance.latency_limits()) {
        let Some(miss) = expectation.miss() else { continue };
        // One timeout can outlast the case, and be its only sample.
        let is_lossy = run.counters.values().any(|end| CounterKind::Retransmits.raised(end).next().is_some());
        let loss = if is_lossy { "packets were lost while it was timed, which may be the cause. If not, " } else { "" };
        let seen = format!("for {}, {miss}", traffic.acceptance.ports.timed_in_words());
        let finding = Finding::fail(FindingCode::Latency, seen)
            .with_figures(expectation.measured_in_words(), expectation.limit)
            .with_remedy(format!("{loss}{REMEDY}"));
        return vec![Symptom::of_the_path(finding)];
    }
    Vec::new()
}
