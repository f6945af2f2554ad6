//! A fault that nearly all ports of a rail share is the rail's, and likewise for a switch.

use std::collections::{BTreeMap, BTreeSet};

use model::report::{FindingCode, Place};

use super::Survey;
use super::evidence::Evidence;
use super::findings::{Blame, NodeFault};
use super::tier::Node;

/// Fewer nodes than this may share a fault by chance.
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
        // A switch has no hand in a host's slot, or in what a host can measure.
        let is_the_switchs = has_one_switch && !matches!(code, FindingCode::Pcie | FindingCode::NotMeasured);
        is_the_switchs == (self == Self::Switch)
    }
}

impl Survey<'_> {
    pub(super) fn group(&self, evidence: &Evidence, mut faults: Vec<NodeFault>) -> Vec<Blame> {
        let mut blames = Vec::new();
        if evidence.tier.is_of_ports() {
            blames.extend(self.take_shared(evidence, Scope::Rail, &mut faults));
        }
        blames.extend(self.take_shared(evidence, Scope::Switch, &mut faults));
        for NodeFault { node, finding, is_its_own } in faults {
            let finding = finding.at(self.place(evidence, node));
            blames.push(Blame { finding, ports: evidence.tier.ports_of(node), is_hosts_own: is_its_own });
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
            if !scope.can_explain(code, members)
                || count < FEWEST
                || (count as f64) < LEAST_SHARE * members.count as f64
            {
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
            // The worst of them decides whether the family fails.
            let worst = alike.iter().find(|fault| fault.finding.fails()).unwrap_or(&alike[0]);
            let mut finding = alike[0].finding.clone().introduced_by(&words).at(place);
            finding.severity = worst.finding.severity;
            finding.remedy = Some(advice.into());
            let ports = alike.iter().flat_map(|fault| evidence.tier.ports_of(fault.node)).collect();
            blames.push(Blame::on_no_host(finding, ports));
        }
        blames
    }
}
