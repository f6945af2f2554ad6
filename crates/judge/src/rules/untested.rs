//! A card of the rails' own model was not taken for a rail, as when its switch is dead or misconfigured.

use std::collections::{HashMap, HashSet};

use model::hardware::Port;
use model::report::{DeviceFacts, Finding, FindingCode, Place, PortState, Severity};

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
    findings.extend(missing_cards(ports));
    let mut active = HashMap::<_, usize>::new();
    for port in ports.hosts.iter().flat_map(|(_, host)| &host.untested).filter(|port| port.state == Port::ACTIVE) {
        *active.entry((port.facts.port_name(), model_of(&port.facts))).or_default() += 1;
    }
    for (host_place, host) in &ports.hosts {
        if ports.acceptance.required.rails.is_some_and(|rails| counts.get(host_place) >= Some(&rails)) {
            continue;
        }
        for untested @ PortState { facts, .. } in &host.untested {
            let place = host_place.port(Some(facts.port_name()), &facts.card);
            if judged.contains(&place) {
                continue;
            }
            let Some(&gbits) = fastest.get(&model_of(facts)) else {
                let peers = active.get(&(facts.port_name(), model_of(facts))).copied().unwrap_or(0);
                let is_odd = untested.state != Port::ACTIVE && 2 * peers >= ports.hosts.len();
                findings.extend(is_odd.then(|| down_here_alone(&untested.state).at(place)));
                continue;
            };
            let has_tested_sibling =
                facts.card.slot.as_ref().is_some_and(|slot| in_use.contains(&(host_place.clone(), slot)));
            findings.push(fault(untested, gbits, has_tested_sibling).at(place));
        }
    }
    findings
}

/// A model that half of the hosts have beside their rails, and that another lacks. If it is as fast as the rails, the
/// rails may be only what is left.
fn missing_cards(ports: &Ports) -> Vec<Finding> {
    let rails_gbits = ports.cards().filter_map(|port| port.facts.link_gbits).fold(0.0, f64::max);
    let of_rails: HashSet<_> = ports.all.iter().map(|port| port.model()).collect();
    let mut spares = HashMap::<_, (&DeviceFacts, HashSet<&Place>)>::new();
    for (place, host) in &ports.hosts {
        for facts in host.untested.iter().filter(|port| port.state == Port::ACTIVE).map(|port| &port.facts) {
            if !of_rails.contains(&model_of(facts)) && !facts.is_software() {
                spares.entry(model_of(facts)).or_insert((facts, HashSet::new())).1.insert(place);
            }
        }
    }
    let mut findings = Vec::new();
    for (spare, _) in spares.into_values().filter(|(_, owners)| 2 * owners.len() >= ports.hosts.len()) {
        for (place, host) in &ports.hosts {
            let mut own = host.ports().iter().chain(host.untested.iter().map(|port| &port.facts));
            if own.any(|port| {
                model_of(port) == model_of(spare)
                    || port.link_layer == spare.link_layer && port.link_gbits >= spare.link_gbits
            }) {
                continue;
            }
            let severity = if spare.link_gbits >= Some(rails_gbits) { Severity::Fail } else { Severity::Warn };
            let theirs = format!("{} at {} Gbit/s", spare.port_name(), spare.link_gbits.unwrap_or(0.0));
            let finding = Finding::new(severity, FindingCode::Inventory, format!("it has no port like its peers' {theirs}"))
                .with_figures("no port", theirs)
                .with_remedy("look for a missing card in lspci and dmesg. If the hosts are meant to differ, list the rails in --rails");
            findings.push(finding.at(place.clone()));
        }
    }
    findings
}

/// It is no rail, but a host that has lost its storage port is not fit for service either.
fn down_here_alone(state: &str) -> Finding {
    Finding::fail(FindingCode::Unreachable, format!("the port is {state}, where its peers on other hosts are active"))
        .with_figures(state, Port::ACTIVE)
        .with_remedy("check its cable and its switch port. To leave it out, list the rails in --rails")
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
