//! A port's flow control differs from its peers', or the traffic took a priority that it does not cover.

use model::hardware::Health;
use model::report::{Finding, FindingCode, Severity};
use model::units::join;

use crate::acceptance::Ports;
use crate::peers::odd::odd_ones;

type Setting = fn(&Health) -> Option<String>;

fn list(items: impl IntoIterator<Item = impl std::fmt::Display>) -> String {
    Some(join(items, " ")).filter(|list| !list.is_empty()).unwrap_or("none".into())
}

/// With DSCP trusted, every value has an entry, and most have the priority of their top three bits.
fn dscp_map(entries: &[[u8; 2]]) -> String {
    let is_whole = entries.len() >= 64;
    let shown = entries.iter().filter(|[dscp, priority]| !is_whole || dscp / 8 != *priority);
    list(
        is_whole.then(|| "DSCP/8".into()).into_iter().chain(shown.map(|[dscp, priority]| format!("{dscp}:{priority}"))),
    )
}

const SETTINGS: [(&str, Setting); 3] = [
    ("the set of PFC's priorities", |health| Some(list(&health.qos.as_ref()?.pfc_priorities))),
    ("the map from DSCP to priority", |health| Some(dscp_map(&health.qos.as_ref()?.dscp_priorities))),
    ("the priority that the traffic took", |health| Some(health.priority_taken?.to_string())),
];

pub fn find(ports: &Ports) -> Vec<Finding> {
    let mut findings: Vec<Finding> = Vec::new();
    let mut named = std::collections::HashSet::new();
    for (what, setting) in SETTINGS {
        for odd in odd_ones(ports.audited().filter_map(|(port, health)| Some((port, port.model(), setting(health)?)))) {
            // The later ones follow from the earlier.
            if named.insert(&odd.thing.place) {
                let finding = Finding::new(odd.severity(Severity::Fail), FindingCode::Qos, odd.in_words(what));
                let finding = finding
                    .with_figures(odd.own, odd.usual)
                    .with_remedy("set it as on its peers, with `dcb` or `mlnx_qos`");
                findings.push(finding.at(odd.thing.place.clone()));
            }
        }
    }
    for (port, health) in ports.audited().filter(|(port, _)| !named.contains(&port.place)) {
        let (Some(qos), Some(taken)) = (&health.qos, health.priority_taken) else { continue };
        if !qos.pfc_priorities.is_empty() && !qos.pfc_priorities.contains(&taken) {
            let lossless = list(&qos.pfc_priorities);
            let seen = format!(
                "the traffic took priority {taken}, and PFC covers only {lossless}, so the lossless class was not tested"
            );
            let finding = Finding::new(Severity::Note, FindingCode::Qos, seen).with_figures(taken, lossless);
            findings.push(finding.with_remedy("give the --traffic-class that your jobs use").at(port.place.clone()));
        }
    }
    findings
}
