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
use self::tier::{Node, Tier, Trial};
pub use self::wording::blind_spots;
use super::acceptance::{Reading, is_same_fault};
use crate::peers::Tolerance;
use model::plan::Role;
use model::plan::topology::Topology;
use model::report::{Finding, FindingCode};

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
    /// For each port, what its own counters showed, whoever its partner was.
    own_findings: Vec<Vec<Finding>>,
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
        let own_findings = vec![Vec::new(); ports.len()];
        Self {
            ports,
            topology,
            strategy,
            tiers,
            has_tested_tiers: false,
            bisection_gbits: Vec::new(),
            own_findings,
            steps: 0,
        }
    }

    /// Its ports take no further part, and what it spoiled is held against nobody else.
    pub fn lose(&mut self, rank: u32) {
        for node in self.tiers.iter_mut().flat_map(|tier| &mut tier.nodes) {
            node.ports.retain(|port| self.ports[*port].rank != rank);
        }
        for tier in &mut self.tiers {
            tier.forget_failures_of_empty_nodes();
        }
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
    pub fn record(&mut self, step: &Step, readings: Vec<Option<Reading>>) {
        self.steps += 1;
        let mut flows = Vec::new();
        for (ends, reading) in step.flows.iter().zip(readings) {
            flows.push(reading.map(|reading| self.without_own_symptoms(Trial { ends: *ends, reading })));
        }
        let Some(height) = step.height else {
            return self.record_bisection(flows.into_iter().flatten().collect());
        };
        let mut flows = flows.into_iter();
        for (ends, count) in &step.node_pairs {
            let mut own: Vec<_> = flows.by_ref().take(*count).flatten().collect();
            // What only some of a switch's ports show is not known to be the switch's.
            if 2 * own.iter().filter(|flow| flow.has_symptoms()).count() <= own.len() {
                for flow in own.extract_if(.., |flow| flow.has_symptoms()) {
                    self.suspect_ports(flow);
                }
            }
            self.tiers[height].flows.extend(Trial::of(*ends, own.into_iter().map(|flow| flow.reading).collect()));
        }
    }

    /// Gives each end what is plainly its own, so that its partner is not suspected of it.
    fn without_own_symptoms(&mut self, mut flow: Trial) -> Trial {
        for symptom in flow.reading.symptoms.extract_if(.., |symptom| symptom.own_end().is_some()) {
            let port = flow.ends[usize::from(symptom.own_end() == Some(Role::Server))];
            let known = &mut self.own_findings[port];
            if !known.iter().any(|known| is_same_fault(known, &symptom.finding)) {
                known.push(symptom.finding);
            }
        }
        flow
    }

    fn record_bisection(&mut self, flows: Vec<Trial>) {
        self.bisection_gbits
            .push(flows.iter().filter_map(|flow| flow.reading.gbits).fold(0.0, |sum, gbits| sum + gbits));
        let is_sound = self.sound_ports();
        for flow in flows {
            if flow.has_symptoms() && flow.ends.iter().all(|port| is_sound[*port]) {
                self.suspect_ports(flow);
            }
        }
    }

    /// Its ports were good, and get their retests anew.
    fn suspect_ports(&mut self, flow: Trial) {
        self.tiers[0].flows.push(flow);
        self.tiers[0].retests = 0;
    }

    /// For each port, whether it is in service and no tier so far has found fault with it or its switch.
    fn sound_ports(&self) -> Vec<bool> {
        let mut is_sound = vec![false; self.ports.len()];
        for port in self.tiers[0].nodes.iter().flat_map(|node| &node.ports) {
            is_sound[*port] = true;
        }
        for tier in &self.tiers {
            let evidence = Evidence::of(tier);
            let faulty = tier.nodes.iter().enumerate().filter(|(node, _)| evidence.is_faulty(*node));
            for port in faulty.flat_map(|(_, node)| &node.ports) {
                is_sound[*port] = false;
            }
        }
        is_sound
    }

    fn tier_above(&self) -> Option<Tier> {
        let tree = self.topology?;
        let mut nodes = BTreeMap::<(usize, usize), Vec<usize>>::new();
        let is_sound = self.sound_ports();
        for port in (0..self.ports.len()).filter(|port| is_sound[*port]) {
            let Some(leaf) = self.tiers[0].nodes[port].parent else { continue };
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
        let tree = self.topology?;
        if self.bisection_gbits.len() == 2 {
            return None;
        }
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
