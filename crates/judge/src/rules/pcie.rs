//! A PCIe link of a card, or of a switch above it, trained below its peers or cannot carry the port's line.

use model::hardware::{PcieLink, PcieSlot};
use model::plan::acceptance::Check;
use model::report::{DeviceFacts, Finding, FindingCode, Severity};

use crate::acceptance::Ports;
use crate::peers::commonest;
use crate::peers::odd::best;

/// Each in words, the card's own first.
fn links(facts: &DeviceFacts) -> Vec<(String, PcieSlot)> {
    let at = facts.card.slot.as_ref().map(|slot| format!(" of {slot}")).unwrap_or_default();
    let own = facts.pcie.map(|slot| (format!("the PCIe link{at}"), slot));
    let uplinks =
        facts.card.pcie_uplinks.iter().map(|up| (format!("the uplink of the PCIe switch at {}", up.address), up.link));
    own.into_iter().chain(uplinks).collect()
}

/// Only links that could do the same are each other's peers.
fn ability(slot: PcieSlot) -> Option<u64> {
    slot.capable.map(|capable| capable.gbits().to_bits())
}

pub fn find(ports: &Ports) -> Vec<Finding> {
    if !ports.acceptance.has(Check::Pcie) {
        return Vec::new();
    }
    let mut all = Vec::new();
    let mut findings = Vec::new();
    for port in ports.cards() {
        if port.facts.pcie.is_none() {
            findings.push(hidden().at(port.place.clone()));
        }
        for (height, (name, slot)) in links(port.facts).into_iter().enumerate() {
            all.push((port, (port.model(), height, ability(slot)), name, slot));
        }
    }
    // A host may have one narrower slot by design, so the best counts only on the same rail.
    let usual = commonest(all.iter().map(|(_, kind, _, slot)| (*kind, slot.trained)), PcieLink::gbits);
    let of_rails = best(all.iter().map(|(port, kind, _, slot)| ((port.rail, *kind), slot.trained)), PcieLink::gbits);
    for (port, kind @ (_, height, _), name, slot) in all {
        let peers =
            [usual[&kind], of_rails[&(port.rail, kind)]].into_iter().find(|it| it.gbits() > slot.trained.gbits());
        let remedy = if height == 0 {
            "reseat the card, or move it to a faster slot"
        } else {
            "reseat the riser or the cable of that switch"
        };
        let finding =
            peers.map(|peers| below_peers(&name, slot, peers)).or_else(|| below_the_line(&name, slot, port.facts));
        findings.extend(finding.map(|finding| finding.with_remedy(remedy).at(port.place.clone())));
    }
    findings
}

fn hidden() -> Finding {
    let seen =
        "sysfs shows no PCIe link for the card, as in many virtual machines, so only its bandwidth vouches for that";
    Finding::new(Severity::Note, FindingCode::Pcie, seen)
}

fn below_peers(name: &str, slot: PcieSlot, peers: PcieLink) -> Finding {
    let seen = format!("{name} trained at {}, and its peers' at {peers}", slot.trained);
    Finding::fail(FindingCode::Pcie, seen).with_figures(slot.trained, peers)
}

fn below_the_line(name: &str, slot: PcieSlot, facts: &DeviceFacts) -> Option<Finding> {
    let line = facts.member_gbits.or(facts.gbits_to_carry())?;
    let most = slot.trained.gbits();
    if most >= line {
        return None;
    }
    let seen = format!("{name} runs at {slot}, which carries {most:.0} of the port's {line} Gbit/s");
    Some(Finding::fail(FindingCode::Pcie, seen).with_figures(format!("{most:.0} Gbit/s"), format!("{line} Gbit/s")))
}
