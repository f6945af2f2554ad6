//! Whether each port, and its PCIe link, trained as its peers did.

use std::collections::HashMap;
use std::hash::Hash;

use model::hardware::{PcieLink, PcieSlot};
use model::plan::acceptance::{Acceptance, Check};
use model::report::{DeviceFacts, Finding, FindingCode, Place};

/// For each key, its commonest rate. Of equally common ones that is the highest, since links train down.
fn usual<K: Eq + Hash, T: Copy>(values: impl Iterator<Item = (K, T)>, gbits: fn(T) -> f64) -> HashMap<K, T> {
    let mut counts = HashMap::<K, HashMap<u64, (usize, T)>>::new();
    for (key, value) in values {
        counts.entry(key).or_default().entry((gbits(value) * 1e3) as u64).or_insert((0, value)).0 += 1;
    }
    let commonest =
        |rates: HashMap<u64, (usize, T)>| rates.into_iter().max_by_key(|(rate, (count, _))| (*count, *rate));
    counts.into_iter().filter_map(|(key, rates)| Some((key, commonest(rates)?.1.1))).collect()
}

/// Each port comes with its rail.
pub fn training_findings(acceptance: &Acceptance, ports: &[(Place, usize, &DeviceFacts)]) -> Vec<Finding> {
    let cards = || ports.iter().filter(|(.., facts)| !facts.software && !facts.simulated);
    // Both ends of a cable train alike, so a rail is held to the other rails too.
    let rates = cards().filter_map(|(_, rail, facts)| Some((*rail, facts.link_gbits?)));
    let rates = usual(rates.flat_map(|(rail, gbits)| [(Some(rail), gbits), (None, gbits)]), |gbits| gbits);
    // Only cards that could do the same are each other's peers.
    let model = |slot: PcieSlot| slot.capable.map(|capable| capable.gbits().to_bits());
    let slots =
        usual(cards().filter_map(|(.., facts)| facts.pcie).map(|slot| (model(slot), slot.trained)), PcieLink::gbits);
    let mut findings = Vec::new();
    for (place, rail, facts) in cards() {
        let mut add = |code, message| findings.push(Finding { code, place: place.clone(), message });
        let expected = [Some(*rail), None].iter().filter_map(|key| rates.get(key).copied()).fold(0.0, f64::max);
        if let Some(gbits) = facts.link_gbits.filter(|gbits| *gbits < expected) {
            let lanes = facts.link_width.map(|width| format!(" on {width} lanes")).unwrap_or_default();
            let message = format!(
                "the port trained at {gbits} Gbit/s{lanes}, and its peers at {expected}; reseat or replace its cable, \
                 and check the switch port's speed. If it is meant to be slower, name the others in --rails"
            );
            add(FindingCode::LinkRate, message);
        }
        let remedy = "reseat the card, or move it to a faster slot";
        match facts.pcie {
            _ if !acceptance.has(Check::Pcie) => {}
            None => add(
                FindingCode::NotMeasured,
                "sysfs shows no PCIe link for the card, as in many virtual machines. Waive it with --skip pcie".into(),
            ),
            Some(slot) if slot.trained.gbits() < slots[&model(slot)].gbits() => {
                let peers = slots[&model(slot)];
                add(
                    FindingCode::Pcie,
                    format!("the PCIe link trained at {}, and its peers' at {peers}; {remedy}", slot.trained),
                );
            }
            Some(slot) => {
                if let Some(line) = facts.member_gbits.or(facts.link_gbits).filter(|line| slot.trained.gbits() < *line)
                {
                    let most = slot.trained.gbits();
                    let message = format!(
                        "the PCIe link runs at {slot}, which carries {most:.0} of the port's {line} Gbit/s; {remedy}"
                    );
                    add(FindingCode::Pcie, message);
                }
            }
        }
    }
    findings
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Of ports given by their rail, rate, and PCIe lanes at 32 GT/s.
    fn named(ports: &[(usize, f64, u8)]) -> Vec<(u32, FindingCode)> {
        let link = |width| PcieLink { gigatransfers_per_sec: 32.0, width };
        let facts = |(_, gbits, width): &(usize, f64, u8)| DeviceFacts {
            link_gbits: Some(*gbits),
            pcie: (*width > 0).then(|| PcieSlot { trained: link(*width), capable: Some(link(16)) }),
            ..DeviceFacts::default()
        };
        let facts: Vec<_> = ports.iter().map(facts).collect();
        let port = |at: usize| (Place { rank: Some(at as u32), ..Place::default() }, ports[at].0, &facts[at]);
        let findings = training_findings(
            &Acceptance::new(Default::default(), Vec::new()),
            &Vec::from_iter((0..ports.len()).map(port)),
        );
        findings.iter().map(|finding| (finding.place.rank.unwrap(), finding.code)).collect()
    }

    #[test]
    fn what_trained_below_its_peers_is_named() {
        use FindingCode::*;
        assert_eq!(named(&[(0, 100.0, 8), (0, 100.0, 8)]), []);
        assert_eq!(named(&[(0, 100.0, 16), (0, 200.0, 8)]), [(0, LinkRate), (1, Pcie)]);
        assert_eq!(
            named(&[(0, 400.0, 16), (0, 400.0, 16), (1, 200.0, 16), (1, 200.0, 16)]),
            [(2, LinkRate), (3, LinkRate)]
        );
        assert_eq!(named(&[(0, 400.0, 8), (0, 400.0, 8)]), [(0, Pcie), (1, Pcie)]);
        assert_eq!(named(&[(0, 100.0, 16), (0, 100.0, 0)]), [(1, NotMeasured)]);
    }
}
