//! Planning and diagnosis for `mesh accept`, with no input or output.
//!
//! A bad port shows with any good partner, so a few rounds and a retest are enough at any size. With a
//! topology, each tier of switches is then tested in the same way, with a switch's uplinks in place of a port.

mod evidence;
mod findings;
mod grouping;
mod rails;
mod schedule;
#[cfg(test)]
mod simulation;
mod tier;
mod wording;

use std::collections::BTreeMap;

use model::plan::Metric;

use self::evidence::Evidence;
pub use self::rails::{FabricPort, HostPorts, RailMap};
pub use self::schedule::{MOST_RETESTS, Strategy};
use self::tier::{Flow, Node, Tier};
pub use self::wording::blind_spots;
use super::acceptance::{Reading, Symptom};
use crate::peers::Tolerance;
use model::plan::Role;
use model::plan::topology::Topology;
use model::report::FindingCode;

/// Flows that start together, as places among the ports. No port is in two.
pub struct Step {
    pub purpose: String,
    pub is_retest: bool,
    pub flows: Vec<[usize; 2]>,
    /// The tier's. The bisection has none.
    height: Option<usize>,
    /// For each pair of the tier's nodes, how many of the flows are theirs.
    node_pairs: Vec<([usize; 2], usize)>,
}

pub struct Survey<'a> {
    pub ports: Vec<FabricPort>,
    topology: Option<&'a Topology>,
    strategy: Strategy,
    /// The ports' own, and then one for each tier of switches so far.
    tiers: Vec<Tier>,
    has_tested_tiers: bool,
    /// What crossed the bisection, one way and then the other.
    bisection_gbits: Vec<f64>,
    /// Those that a port's own counters showed, whoever its partner was. A port may have several things not measured.
    own_symptoms: BTreeMap<(usize, FindingCode, Option<String>), Symptom>,
    pub steps: u32,
}

impl<'a> Survey<'a> {
    /// Every host of `ports` is in the topology, if there is one.
    pub fn new(ports: Vec<FabricPort>, topology: Option<&'a Topology>, strategy: Strategy) -> Self {
        let node = |(at, port): (usize, &FabricPort)| Node {
            rail: port.rail,
            order: port.rank as usize,
            switch: None,
            parent: topology.and_then(|tree| tree.leaf_of(&port.hostname)),
            ports: if port.fault.is_none() { vec![at] } else { Vec::new() },
        };
        let tolerance = Tolerance::on(strategy.tolerance, ports.iter().flat_map(|port| &port.facts));
        let tiers = vec![Tier::new(ports.iter().enumerate().map(node).collect(), tolerance.of(Metric::GbitsPerSec))];
        let own_symptoms = BTreeMap::new();
        Self {
            ports,
            topology,
            strategy,
            tiers,
            has_tested_tiers: false,
            bisection_gbits: Vec::new(),
            own_symptoms,
            steps: 0,
        }
    }

    /// Its ports take no further part, and what it spoiled is held against nobody else.
    pub fn lose(&mut self, rank: u32) {
        for node in self.tiers.iter_mut().flat_map(|tier| &mut tier.nodes) {
            node.ports.retain(|port| self.ports[*port].rank != rank);
        }
        self.tiers.iter_mut().for_each(Tier::forget_failures_of_empty_nodes);
    }

    /// `None` once all is decided, or the steps are used up.
    pub fn next_step(&mut self) -> Option<Step> {
        while !self.has_tested_tiers {
            if let Some(step) = self.step_of_tier(self.tiers.len() - 1) {
                return Some(step);
            }
            let above = self.tier_above();
            self.has_tested_tiers = above.is_none();
            self.tiers.extend(above);
        }
        // A port may have failed while the switches were tested.
        self.bisection_step().or_else(|| self.step_of_tier(0))
    }

    fn step_of_tier(&mut self, height: usize) -> Option<Step> {
        let tier = &mut self.tiers[height];
        let (stage, pairs) = schedule::next(tier, &self.strategy)?;
        let subject = if height == 0 { "ports".into() } else { format!("uplinks of tier {height}") };
        let mut step = Step {
            purpose: format!("{subject}, {stage}"),
            is_retest: tier.retests > 0,
            flows: Vec::new(),
            height: Some(height),
            node_pairs: Vec::new(),
        };
        for pair in pairs {
            let [from, to] = pair.map(|node| &tier.nodes[node].ports);
            step.flows.extend(from.iter().zip(to).map(|(from, to)| [*from, *to]));
            step.node_pairs.push((pair, from.len().min(to.len())));
        }
        Some(step)
    }

    /// One reading for each of the step's flows. One whose rank was lost has none.
    pub fn record(&mut self, step: &Step, mut readings: Vec<Option<Reading>>) {
        self.steps += 1;
        for (flow, reading) in step.flows.iter().zip(&mut readings) {
            let symptoms =
                reading.iter_mut().flat_map(|reading| reading.symptoms.extract_if(.., |it| it.own_end().is_some()));
            for symptom in symptoms {
                let port = flow[usize::from(symptom.own_end() == Some(Role::Server))];
                let subject = (symptom.code == FindingCode::NotMeasured).then(|| symptom.text.clone());
                self.own_symptoms.entry((port, symptom.code, subject)).or_insert(symptom);
            }
        }
        let mut flows =
            step.flows.iter().zip(readings).map(|(ends, reading)| Some(Flow { ends: *ends, reading: reading? }));
        let Some(height) = step.height else {
            let flows: Vec<_> = flows.flatten().collect();
            self.bisection_gbits
                .push(flows.iter().filter_map(|flow| flow.reading.gbits).fold(0.0, |sum, gbits| sum + gbits));
            let is_sound = self.sound_ports();
            let is_news =
                |flow: &Flow| !flow.reading.symptoms.is_empty() && flow.ends.iter().all(|port| is_sound[*port]);
            return self.suspect_ports(flows.into_iter().filter(is_news));
        };
        for (ends, count) in &step.node_pairs {
            let mut own: Vec<_> = flows.by_ref().take(*count).flatten().collect();
            let has_symptom = |flow: &Flow| !flow.reading.symptoms.is_empty();
            // What only some of a switch's ports show is not known to be the switch's.
            if 2 * own.iter().filter(|flow| has_symptom(flow)).count() <= own.len() {
                self.suspect_ports(Vec::from_iter(own.extract_if(.., |flow| has_symptom(flow))).into_iter());
            }
            self.tiers[height].flows.extend(Flow::of(*ends, own.into_iter().map(|flow| flow.reading).collect()));
        }
    }

    /// These ports were good, and get their retests anew.
    fn suspect_ports(&mut self, flows: impl Iterator<Item = Flow>) {
        for flow in flows {
            self.tiers[0].flows.push(flow);
            self.tiers[0].retests = 0;
        }
    }

    /// For each port, whether it is in service and no tier so far has found fault with it or its switch.
    fn sound_ports(&self) -> Vec<bool> {
        let mut is_sound = vec![false; self.ports.len()];
        self.tiers[0].nodes.iter().flat_map(|node| &node.ports).for_each(|port| is_sound[*port] = true);
        for tier in &self.tiers {
            let evidence = Evidence::of(tier);
            let faulty = tier.nodes.iter().enumerate().filter(|(node, _)| evidence.is_faulty(*node));
            faulty.flat_map(|(_, node)| &node.ports).for_each(|port| is_sound[*port] = false);
        }
        is_sound
    }

    /// Each port that is sound, with its leaf.
    fn sound_ports_by_leaf(&self) -> impl Iterator<Item = (usize, usize)> {
        let is_sound = self.sound_ports();
        let leaves = self.tiers[0].nodes.iter().map(|node| node.parent).enumerate();
        leaves.filter_map(move |(port, leaf)| Some((port, leaf.filter(|_| is_sound[port])?)))
    }

    fn tier_above(&self) -> Option<Tier> {
        let tree = self.topology?;
        let mut nodes = BTreeMap::<(usize, usize), Vec<usize>>::new();
        for (port, leaf) in self.sound_ports_by_leaf() {
            if let Some(switch) = tree.above(leaf).nth(self.tiers.len() - 1) {
                nodes.entry((switch, self.ports[port].rail)).or_default().push(port);
            }
        }
        let has_several = nodes.first_key_value()?.0.0 != nodes.last_key_value()?.0.0;
        let node = |((switch, rail), ports): ((usize, usize), _)| Node {
            rail,
            order: switch,
            switch: Some(switch),
            parent: tree.switches[switch].parent,
            ports,
        };
        has_several.then(|| Tier::new(nodes.into_iter().map(node).collect(), self.tiers[0].tolerance))
    }

    /// The halves follow the tree, so that as few links as can be join them. Bad uplinks count.
    fn bisection_step(&self) -> Option<Step> {
        let tree = self.topology.filter(|_| self.bisection_gbits.len() < 2)?;
        let evidence = Evidence::of(&self.tiers[0]);
        let mut rails = BTreeMap::<usize, Vec<(Vec<usize>, usize)>>::new();
        for (port, node) in self.tiers[0].nodes.iter().enumerate() {
            if !node.ports.is_empty() && !evidence.has_fault(port, FindingCode::Unreachable) {
                let mut path: Vec<_> = node.parent.into_iter().flat_map(|leaf| tree.above(leaf)).collect();
                path.reverse();
                rails.entry(node.rail).or_default().push((path, port));
            }
        }
        let mut flows = Vec::new();
        for mut ports in rails.into_values() {
            ports.sort();
            let between_leaves = (1..ports.len()).filter(|at| ports[at - 1].0 != ports[*at].0);
            let cut = between_leaves.min_by_key(|at| (2 * at).abs_diff(ports.len())).unwrap_or(ports.len() / 2);
            let across = ports[..cut].iter().zip(&ports[cut..]);
            flows.extend(across.map(|(a, b)| if self.bisection_gbits.is_empty() { [a.1, b.1] } else { [b.1, a.1] }));
        }
        (!flows.is_empty()).then(|| Step {
            purpose: "bisection".into(),
            is_retest: false,
            flows,
            height: None,
            node_pairs: Vec::new(),
        })
    }
}
