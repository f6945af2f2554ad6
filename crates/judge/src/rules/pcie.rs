//! A PCIe link trained below its peers, or cannot carry its port's line.

use model::hardware::{PcieLink, PcieSlot};
use model::plan::acceptance::Check;
use model::report::{DeviceFacts, Finding, FindingCode};

use crate::acceptance::Ports;
use crate::peers::commonest;

const REMEDY: &str = "reseat the card, or move it to a faster slot";

/// Only cards that could do the same are each other's peers.
fn ability(slot: PcieSlot) -> Option<u64> {
    slot.capable.map(|capable| capable.gbits().to_bits())
}

pub fn find(ports: &Ports) -> Vec<Finding> {
    if !ports.acceptance.has(Check::Pcie) {
        return Vec::new();
    }
    let slots = ports.cards().filter_map(|port| port.facts.pcie);
    let usual = commonest(slots.map(|slot| (ability(slot), slot.trained)), PcieLink::gbits);
    let mut findings = Vec::new();
    for port in ports.cards() {
        let finding = match port.facts.pcie {
            Some(slot) => below_peers(slot, usual[&ability(slot)]).or_else(|| below_the_line(slot, port.facts)),
            None => Some(hidden()),
        };
        findings.extend(finding.map(|finding| finding.at(port.place.clone())));
    }
    findings
}

fn hidden() -> Finding {
    Finding::fail(FindingCode::NotMeasured, "sysfs shows no PCIe link for the card, as in many virtual machines")
        .with_remedy("waive it with --skip pcie")
}

fn below_peers(slot: PcieSlot, peers: PcieLink) -> Option<Finding> {
    if slot.trained.gbits() >= peers.gbits() {
        return None;
    }
    let seen = format!("the PCIe link trained at {}, and its peers' at {peers}", slot.trained);
    Some(Finding::fail(FindingCode::Pcie, seen).with_figures(slot.trained, peers).with_remedy(REMEDY))
}

fn below_the_line(slot: PcieSlot, facts: &DeviceFacts) -> Option<Finding> {
    let (most, line) = (slot.trained.gbits(), facts.member_gbits.or(facts.link_gbits)?);
    if most >= line {
        return None;
    }
    let seen = format!("the PCIe link runs at {slot}, which carries {most:.0} of the port's {line} Gbit/s");
    let finding = Finding::fail(FindingCode::Pcie, seen);
    Some(finding.with_figures(format!("{most:.0} Gbit/s"), format!("{line} Gbit/s")).with_remedy(REMEDY))
}
