//! A port trained below its peers.

use model::report::{Finding, FindingCode};

use crate::acceptance::Ports;
use crate::peers::commonest;

const REMEDY: &str = "reseat or replace its cable, and check the switch port's speed. If it is meant to be slower, \
                      name the others in --rails";

pub fn find(ports: &Ports) -> Vec<Finding> {
    let rates = || ports.cards().filter_map(|port| Some((port.rail, port.facts.link_gbits?)));
    let of_rails = commonest(rates(), |gbits| gbits);
    // Both ends of a cable train alike, so a rail is held to the other rails too.
    let of_all = commonest(rates().map(|(_, gbits)| ((), gbits)), |gbits| gbits);
    let mut findings = Vec::new();
    for port in ports.cards() {
        let Some(gbits) = port.facts.link_gbits else { continue };
        let expected = of_rails[&port.rail].max(of_all[&()]);
        if gbits < expected {
            let lanes = port.facts.link_width.map(|width| format!(" on {width} lanes")).unwrap_or_default();
            let seen = format!("the port trained at {gbits} Gbit/s{lanes}, and its peers at {expected}");
            findings.push(
                Finding::fail(FindingCode::LinkRate, seen)
                    .at(port.place.clone())
                    .with_figures(format!("{gbits} Gbit/s"), format!("{expected} Gbit/s"))
                    .with_remedy(REMEDY),
            );
        }
    }
    findings
}
