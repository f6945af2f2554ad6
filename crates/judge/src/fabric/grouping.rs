//! A fault that nearly all ports of a rail share is the rail's, and likewise for a switch.

use std::collections::{BTreeMap, BTreeSet};

use model::report::{Finding, FindingCode, Place};

use model::units::join;

use super::Survey;
use super::evidence::Evidence;
use super::findings::NodeFault;
use super::tier::Node;
use crate::acceptance::{Blame, is_told_once};

/// Fewer nodes than this may share a fault by chance, unless it was read on every one.
const FEWEST: usize = 3;
const LEAST_SHARE: f64 = 0.9;

#[derive(Clone, Copy, PartialEq)]
enum Scope {
    Rail,
    Switch,
}

/// A rail, or the part of it that hangs on one switch.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Family {
    rail: usize,
    switch: Option<usize>,
}

#[derive(Default)]
struct Members {
    count: usize,
    parents: BTreeSet<Option<usize>>,
}

impl Scope {
    fn family_of(self, node: &Node) -> Family {
        Family { rail: node.rail, switch: if self == Self::Switch { node.parent } else { None } }
    }

    fn can_explain(self, code: FindingCode, members: &Members) -> bool {
        let has_one_switch = members.parents.len() == 1 && !members.parents.contains(&None);
        use FindingCode::{Firmware, GpuPath, Inventory, Pcie};
        // A switch has no hand in what is inside a host.
        let is_the_switchs = has_one_switch && !matches!(code, Pcie | GpuPath | Firmware | Inventory);
        is_the_switchs == (self == Self::Switch)
    }
}

impl Survey<'_> {
    pub(super) fn group(&self, evidence: &Evidence, mut faults: Vec<NodeFault>) -> Vec<Blame> {
        let mut blames = Vec::new();
        let told_once = Vec::from_iter(faults.extract_if(.., |fault| is_told_once(&fault.finding)));
        if evidence.tier.is_of_ports() {
            blames = self.of_every_rail(self.take_shared(evidence, Scope::Rail, &mut faults));
        }
        blames.extend(self.take_shared(evidence, Scope::Switch, &mut faults));
        for NodeFault { node, finding, is_its_own, partners } in faults.into_iter().chain(told_once) {
            let finding = finding.at(self.place(evidence, node));
            let partners = if evidence.tier.is_of_ports() { partners } else { Vec::new() };
            blames.push(Blame { finding, ports: evidence.tier.ports_of(node), partners, is_hosts_own: is_its_own });
        }
        blames
    }

    /// A fault that every rail has is the fabric's.
    fn of_every_rail(&self, of_rails: Vec<Blame>) -> Vec<Blame> {
        let rails = self.ports.iter().map(|port| port.rail + 1).max().unwrap_or(0);
        let mut by_code = BTreeMap::<FindingCode, Vec<Blame>>::new();
        for blame in of_rails {
            by_code.entry(blame.finding.code).or_default().push(blame);
        }
        let mut blames = Vec::new();
        for alike in by_code.into_values() {
            if alike.len() < rails.max(2) {
                blames.extend(alike);
                continue;
            }
            let words = format!("each of the {rails} rails has this fault. On {}, ", alike[0].finding.place);
            let finding = alike[0].finding.clone().introduced_by(&words).at(Place::default());
            blames.push(Blame::on_no_host(finding, alike.into_iter().flat_map(|blame| blame.ports).collect()));
        }
        blames
    }

    /// Takes from `faults` those that a whole family has.
    fn take_shared(&self, evidence: &Evidence, scope: Scope, faults: &mut Vec<NodeFault>) -> Vec<Blame> {
        let nodes = &evidence.tier.nodes;
        let mut families = BTreeMap::<Family, Members>::new();
        for (at, node) in nodes.iter().enumerate() {
            let is_down = node.switch.is_none() && self.ports[at].fault.is_some();
            if is_down || !node.ports.is_empty() {
                let members = families.entry(scope.family_of(node)).or_default();
                members.count += 1;
                members.parents.insert(node.parent);
            }
        }
        let mut groups = BTreeMap::<_, Vec<NodeFault>>::new();
        for fault in faults.drain(..) {
            groups.entry((scope.family_of(&nodes[fault.node]), fault.finding.code)).or_default().push(fault);
        }
        let mut blames = Vec::new();
        for ((family, code), alike) in groups {
            let members = families.entry(family).or_default();
            let count = BTreeSet::from_iter(alike.iter().map(|fault| fault.node)).len();
            let is_read_on_all =
                scope == Scope::Rail && count == members.count && alike.iter().all(|fault| fault.is_its_own);
            let is_enough = count >= if is_read_on_all { 2 } else { FEWEST };
            if !scope.can_explain(code, members) || !is_enough || (count as f64) < LEAST_SHARE * members.count as f64 {
                faults.extend(alike);
                continue;
            }
            let first = self.place(evidence, alike[0].node);
            let (things, advice) = match scope {
                Scope::Rail => ("ports on it", "look for a cause that they share"),
                Scope::Switch if evidence.tier.is_of_ports() => ("ports under it", "suspect the switch"),
                Scope::Switch => {
                    ("switches under it", "suspect the switch, unless the fabric is oversubscribed by design")
                }
            };
            let words =
                format!("{count} of the {} {things} have this fault, so {advice}. One is {first}: ", members.count);
            let place = match family.switch {
                Some(switch) => self.switch_place(switch, family.rail),
                None => Place { device: first.device, ..Place::default() },
            };
            let mut finding = alike[0].finding.clone().introduced_by(&words).at(place);
            finding.remedy = Some(join([advice.into()].into_iter().chain(finding.remedy), "; "));
            let ports = alike.iter().flat_map(|fault| evidence.tier.ports_of(fault.node)).collect();
            blames.push(Blame::on_no_host(finding, ports));
        }
        blames
    }
}

/// For findings about no rail: of a whole host, or of a port that was not tested. What nearly all hosts share drains none.
pub(super) fn of_hosts(findings: Vec<Finding>, hosts: usize) -> Vec<Blame> {
    let mut groups = BTreeMap::<_, Vec<Finding>>::new();
    for finding in findings {
        groups.entry((finding.code, finding.place.device.clone(), finding.message.clone())).or_default().push(finding);
    }
    let mut blames = Vec::new();
    for ((_, device, _), mut alike) in groups {
        let count = alike.len();
        if is_told_once(&alike[0]) || count < 2 || (count as f64) < LEAST_SHARE * hosts as f64 {
            blames.extend(alike.into_iter().map(|finding| Blame::on_its_host(finding, Vec::new())));
            continue;
        }
        let first = alike.swap_remove(0);
        let words = format!(
            "{count} of the {hosts} hosts have this fault, so look for a cause that they share. One is {}: ",
            first.place
        );
        blames
            .push(Blame::on_no_host(first.introduced_by(&words).at(Place { device, ..Place::default() }), Vec::new()));
    }
    blames
}
