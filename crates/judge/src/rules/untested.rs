//! A card of the rails' own model was not taken for a rail, as when its switch is dead or misconfigured.

use std::collections::{HashMap, HashSet};

use model::hardware::Port;
use model::report::{Finding, FindingCode, Place, PortState, Severity};

use super::link_rate;
use crate::acceptance::{Ports, model_of};
use crate::peers::odd::best;

const WAIVER: &str = "If it is not meant to be a rail, list the others in --rails or count them in --require rails=N";

pub fn find(ports: &Ports) -> Vec<Finding> {
    let mut findings = too_few(ports);
    if ports.acceptance.names_ports {
        return findings;
    }
    let fastest = best(ports.cards().filter_map(|port| Some((port.model(), port.facts.link_gbits?))), |gbits| gbits);
    let judged: HashSet<_> = ports.all.iter().map(|port| &port.place).chain(&ports.absent).collect();
    let in_use: HashSet<_> =
        ports.all.iter().filter_map(|port| Some((port.place.host(), port.facts.card.slot.as_ref()?))).collect();
    let counts = main_counts(ports);
    for (host_place, host) in &ports.hosts {
        if ports.acceptance.required.rails.is_some_and(|rails| counts.get(host_place) >= Some(&rails)) {
            continue;
        }
        for untested @ PortState { facts, .. } in &host.untested {
            let place = host_place.port(Some(facts.port_name()), &facts.card);
            let Some(&gbits) = fastest.get(&model_of(facts)).filter(|_| !judged.contains(&place)) else { continue };
            let has_tested_sibling =
                facts.card.slot.as_ref().is_some_and(|slot| in_use.contains(&(host_place.clone(), slot)));
            findings.push(fault(untested, gbits, has_tested_sibling).at(place));
        }
    }
    findings
}

fn fault(PortState { state, facts }: &PortState, rails_gbits: f64, has_tested_sibling: bool) -> Finding {
    match facts.link_gbits {
        _ if state != Port::ACTIVE && has_tested_sibling => {
            let seen = format!("the card's other port is {state}, and is taken to have no cable");
            Finding::new(Severity::Warn, FindingCode::Unreachable, seen)
                .with_figures(state, Port::ACTIVE)
                .with_remedy("to have it fail, list every rail in --rails or count them in --require rails=N")
        }
        _ if state != Port::ACTIVE => {
            Finding::fail(FindingCode::Unreachable, format!("the port is {state}, on a card of the rails' model"))
                .with_figures(state, Port::ACTIVE)
                .with_remedy(format!("check its cable and its switch. {WAIVER}"))
        }
        Some(gbits) if gbits < rails_gbits => {
            link_rate::below(gbits, facts.link_width, rails_gbits, "others of its model have")
        }
        _ => Finding::fail(
            FindingCode::NotMeasured,
            "a card of the rails' model was not tested, since it found no partner",
        )
        .with_figures("untested", "tested")
        .with_remedy(format!("check its address and its switch. {WAIVER}")),
    }
}

/// A rail that cannot run counts, since it has its own finding.
fn main_counts(ports: &Ports) -> HashMap<Place, u32> {
    let main_rails = ports.main_rails();
    let mut counts = HashMap::new();
    let working = ports.all.iter().filter(|port| main_rails.contains(&port.rail)).map(|port| &port.place);
    for place in HashSet::<_>::from_iter(working.chain(&ports.absent)) {
        *counts.entry(place.host()).or_default() += 1;
    }
    counts
}

fn too_few(ports: &Ports) -> Vec<Finding> {
    let Some(required) = ports.acceptance.required.rails else { return Vec::new() };
    let counts = main_counts(ports);
    let mut findings = Vec::new();
    for (place, _) in &ports.hosts {
        let count = counts.get(place).copied().unwrap_or(0);
        if count < required {
            let rails = model::units::counted(count.into(), "rail");
            let finding =
                Finding::fail(FindingCode::Inventory, format!("it has {rails}, where --require has {required}"));
            let remedy =
                "look for a missing card in lspci and dmesg, and for a port that is down in `rdmabench devices`";
            findings.push(finding.with_figures(rails, required).with_remedy(remedy).at(place.clone()));
        }
    }
    findings
}
