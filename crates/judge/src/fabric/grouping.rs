//! A fault that nearly all ports of a rail share is the rail's, and likewise for a switch.

use std::collections::{BTreeMap, BTreeSet};

use model::report::{Finding, FindingCode, Place};

use super::Survey;
use super::evidence::Evidence;
use super::findings::{Marked, NodeFault};

/// Fewer nodes than this may share a fault by chance.
const FEWEST: usize = 3;
const LEAST_SHARE: f64 = 0.9;

/// A rail, or the part of it that hangs on one switch.
type Family = (usize, Option<usize>);

impl Survey<'_> {
    pub(super) fn group(&self, evidence: &Evidence, faults: impl Iterator<Item = NodeFault>) -> Vec<Marked> {
        let nodes = &evidence.tier.nodes;
        let is_of_ports = nodes.iter().all(|node| node.switch.is_none());
        let ports_of = |node: usize| if is_of_ports { vec![node] } else { nodes[node].ports.clone() };
        let mut left: Vec<_> = faults.collect();
        let mut marked = Vec::new();
        for is_whole_rail in [true, false].into_iter().filter(|is_whole_rail| is_of_ports || !is_whole_rail) {
            let family = |node: usize| -> Family { (nodes[node].rail, nodes[node].parent.filter(|_| !is_whole_rail)) };
            let mut members = BTreeMap::<Family, (usize, BTreeSet<_>)>::new();
            for node in (0..nodes.len())
                .filter(|node| !nodes[*node].ports.is_empty() || is_of_ports && self.ports[*node].fault.is_some())
            {
                let (count, parents) = members.entry(family(node)).or_default();
                *count += 1;
                parents.insert(nodes[node].parent);
            }
            let mut groups = BTreeMap::<_, Vec<NodeFault>>::new();
            left.drain(..).for_each(|fault| groups.entry((family(fault.0), fault.1)).or_default().push(fault));
            for (((rail, switch), code), alike) in groups {
                let (size, parents) =
                    members.get(&(rail, switch)).map_or((0, None), |(size, parents)| (*size, Some(parents)));
                let has_one_switch = parents.is_some_and(|parents| parents.len() == 1 && !parents.contains(&None));
                // A switch has no hand in a host's slot, or in what a host can measure.
                let is_hosts_own = matches!(code, FindingCode::Pcie | FindingCode::NotMeasured);
                let can_be_named =
                    if is_whole_rail { !has_one_switch || is_hosts_own } else { switch.is_some() && !is_hosts_own };
                let count = BTreeSet::from_iter(alike.iter().map(|(node, ..)| node)).len();
                if !can_be_named || count < FEWEST || (count as f64) < LEAST_SHARE * size as f64 {
                    left.extend(alike);
                    continue;
                }
                let (things, advice) = match (switch, is_of_ports) {
                    (None, _) => ("ports on it", "look for a cause that they share"),
                    (_, true) => ("ports under it", "suspect the switch"),
                    _ => ("switches under it", "suspect the switch, unless the fabric is oversubscribed by design"),
                };
                let (first, _, message) = &alike[0];
                let first = self.place(evidence, *first);
                let message =
                    format!("{count} of the {size} {things} have this fault, so {advice}. One is {first}: {message}");
                let place = switch.map_or(Place { device: first.device, ..Place::default() }, |switch| {
                    self.switch_place(switch, rail)
                });
                marked.push((
                    Finding { code, place, message },
                    alike.iter().flat_map(|(node, ..)| ports_of(*node)).collect(),
                ));
            }
        }
        let alone =
            |(node, code, message)| (Finding { code, place: self.place(evidence, node), message }, ports_of(node));
        marked.into_iter().chain(left.into_iter().map(alone)).collect()
    }
}
