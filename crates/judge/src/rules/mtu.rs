//! A port's MTU is below that of others of its model, or below what was ordered. Its flows then lower their own limits.

use model::hardware::LinkLayer;
use model::report::{Finding, FindingCode};

use crate::acceptance::Ports;
use crate::peers::odd::best;

pub fn find(ports: &Ports) -> Vec<Finding> {
    let main_rails = ports.main_rails();
    // iWARP cuts its own segments.
    let sized =
        || ports.all.iter().filter(|port| !port.facts.iwarp).filter_map(|port| Some((port, port.facts.mtu_bytes?)));
    let largest = best(sized().map(|(port, mtu)| (port.model(), mtu)), f64::from);
    let mut findings = Vec::new();
    for (port, mtu) in sized() {
        let of_peers = largest[&port.model()].min(ports.acceptance.given_mtu().unwrap_or(u32::MAX));
        let (expected, whose) = match ports.acceptance.required.mtu_bytes {
            Some(required) if main_rails.contains(&port.rail) => (required, "--require has"),
            _ => (of_peers, "others of its model have"),
        };
        if mtu >= expected {
            continue;
        }
        let remedy = match port.facts.link_layer {
            Some(LinkLayer::Ethernet) => {
                format!("raise its interface's MTU to {} or more, and its switch port's", expected + 104)
            }
            _ => "raise the MTU of its switch port, and of its partition in the subnet manager".into(),
        };
        let finding = Finding::fail(FindingCode::Mtu, format!("the port's MTU is {mtu}, where {whose} {expected}"));
        findings.push(finding.with_figures(mtu, expected).with_remedy(remedy).at(port.place.clone()));
    }
    findings
}
