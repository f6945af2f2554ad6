//! A link went down in this run, or has done so much more often than its peers.

use model::report::{Finding, FindingCode, Severity};
use model::units::counted;

use crate::acceptance::Ports;
use crate::peers::odd::lower_medians;

/// A start, or a switch's, takes a link down once or twice.
const NOTABLE_EXCESS: f64 = 3.0;
const MOST_EXCESS: f64 = 10.0;
const REMEDY: &str =
    "clean, reseat or replace its cable. A restart of the host, or `perfquery -R`, then clears the count";

pub fn find(ports: &Ports) -> Vec<Finding> {
    let usual = lower_medians(ports.audited().filter_map(|(port, health)| Some((port.model(), health.flaps? as f64))));
    let mut findings = Vec::new();
    for (port, health) in ports.audited() {
        let Some(flaps) = health.flaps else { continue };
        let peers = usual[&port.model()];
        let excess = flaps as f64 - 2.0 * peers;
        let finding = if let Some(new @ 1..) = health.new_flaps {
            let times = counted(new, "time");
            Finding::fail(FindingCode::Flaps, format!("the link went down {times} in this run"))
                .with_figures(times, "never")
        } else if excess >= NOTABLE_EXCESS {
            // An interface under a software device is often taken down by hand.
            let is_grave = excess >= MOST_EXCESS && !port.facts.is_software();
            let seen =
                format!("the link has gone down {flaps} times since its counters were cleared, and its peers' {peers}");
            Finding::new(if is_grave { Severity::Fail } else { Severity::Warn }, FindingCode::Flaps, seen)
                .with_figures(flaps, peers)
        } else {
            continue;
        };
        findings.push(finding.with_remedy(REMEDY).at(port.place.clone()));
    }
    findings
}
