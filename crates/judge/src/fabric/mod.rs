//! Planning and diagnosis for `mesh accept`, with no input or output.
//!
//! A bad port shows with any good partner, so a few rounds and a retest are enough at any size. With a
//! topology, each tier of switches is then tested in the same way, with a switch's uplinks in place of a port.

mod congestion;
mod evidence;
mod findings;
mod grouping;
mod rails;
mod schedule;
#[cfg(test)]
mod simulation;
mod spacing;
mod tier;
mod wording;

use std::collections::{BTreeMap, BTreeSet};

use model::plan::Metric;

use self::evidence::{Evidence, may_be_of_load};
pub use self::rails::{FabricPort, HostPorts, RailMap};
pub use self::schedule::{MOST_RETESTS, Strategy};
use self::spacing::Spacing;
use self::tier::{Load, Node, Tier, Trial, collision_error};
pub use self::wording::blind_spots;
use super::acceptance::turns::{End, by_pcie_links};
use super::acceptance::{Reading, loss};
use crate::peers::Tolerance;
use model::plan::Role;
use model::plan::topology::Topology;
use model::report::{DeviceFacts, Finding, FindingCode};
use model::stats::paths::PairPaths;

/// One pairing of the ports. No port is in two flows.
pub struct Step {
    pub purpose: String,
    pub is_retest: bool,
    /// As places among the ports.
    pub flows: Vec<[usize; 2]>,
    /// The places of the flows that run together, turn by turn.
    pub turns: Vec<Vec<usize>>,
    /// It tests uplinks, and so needs many queue pairs.
    pub must_spread: bool,
    load: Load,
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
    /// The share of their packets that the better flows of the rounds sent again.
    usual_loss: f64,
    /// How many of the ports' flows, which are in order, ran in the first round.
    flows_of_first_round: usize,
    /// By the ports of a pair, in the order in which they were tried.
    paths: BTreeMap<[usize; 2], PairPaths>,
    /// The traffic is between GPUs.
    pub uses_gpu: bool,
    pub steps: u32,
}

impl<'a> Survey<'a> {
    /// Every host of `ports` is in the topology, if there is one.
    pub fn new(ports: Vec<FabricPort>, topology: Option<&'a Topology>, strategy: Strategy) -> Self {
        let models = BTreeSet::from_iter(ports.iter().map(|port| &port.card.part));
        let node = |(at, port): (usize, &FabricPort)| Node {
            rail: port.rail,
            model: models.range::<&Option<String>, _>(..&port.card.part).count(),
            order: port.rank as usize,
            switch: None,
            parent: topology.and_then(|tree| tree.leaf_of(port.host.hostname.as_deref()?)),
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
            usual_loss: 0.0,
            flows_of_first_round: 0,
            paths: BTreeMap::new(),
            uses_gpu: false,
            steps: 0,
        }
    }

    /// Its ports take no further part, and what it spoiled is held against nobody else.
    pub fn lose(&mut self, rank: u32) {
        self.retire(|port| port.rank == rank);
    }

    fn retire(&mut self, is_out: impl Fn(&FabricPort) -> bool) {
        for node in self.tiers.iter_mut().flat_map(|tier| &mut tier.nodes) {
            node.ports.retain(|port| !is_out(&self.ports[*port]));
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
        let stage = schedule::next(&mut self.tiers[height], &self.strategy)?;
        let tier = &self.tiers[height];
        let subject = if height == 0 { "ports".into() } else { format!("uplinks of tier {height}") };
        let (mut flows, mut node_pairs) = (Vec::new(), Vec::new());
        for pair in stage.pairs {
            let [from, to] = pair.map(|node| &tier.nodes[node].ports);
            flows.extend(from.iter().zip(to).map(|(from, to)| [*from, *to]));
            node_pairs.push((pair, from.len().min(to.len())));
        }
        let (turns, load) = match (height, stage.has_collisions) {
            (0, Some(has_collisions)) => {
                let hosts: Vec<_> = flows.iter().map(|ends| ends.map(|port| self.ports[port].rank)).collect();
                Spacing { ports: self.ports.len(), retest: tier.retests, has_collisions }.turns(&hosts)
            }
            (0, None) => (self.turns_under_load(&flows), Load::Full),
            // Their own load is what uplinks are tested with.
            _ => (self.turns_under_load(&flows), Load::Quiet),
        };
        Some(Step {
            purpose: format!("{subject}, {}", stage.name),
            is_retest: tier.retests > 0,
            flows,
            turns,
            must_spread: height > 0,
            load,
            height: Some(height),
            node_pairs,
        })
    }

    fn turns_under_load(&self, flows: &[[usize; 2]]) -> Vec<Vec<usize>> {
        let unknown = DeviceFacts::default();
        let end = |port: usize| {
            let FabricPort { rank, facts, .. } = &self.ports[port];
            End { host: *rank, facts: facts.as_ref().unwrap_or(&unknown), uses_gpu: self.uses_gpu }
        };
        by_pcie_links(flows.iter().map(|ends| ends.map(end)))
    }

    /// What the paths of two ports have shown, from the first and back, whichever of them was the client.
    pub fn paths_of(&self, [from, to]: [usize; 2]) -> Option<PairPaths> {
        let tried = |ends| self.paths.get(&ends)?.clone().ok();
        tried([from, to]).or_else(|| tried([to, from]).map(|[out, back]| [back, out])).map(Ok)
    }

    /// `reading` is of the traffic that followed. Paths that could not be tried count only if that got through.
    pub fn record_paths(&mut self, ends: [usize; 2], paths: PairPaths, reading: Option<&Reading>) {
        if self.paths_of(ends).is_none() && (paths.is_ok() || reading.is_some_and(|reading| reading.gbits.is_some())) {
            self.paths.insert(ends, paths);
        }
    }

    /// One reading for each of the step's flows. One whose rank was lost has none.
    pub fn record(&mut self, step: &Step, readings: Vec<Option<Reading>>) {
        self.steps += 1;
        // The first step is between neighbours, and so has the least congestion.
        if self.steps == 1 {
            self.usual_loss = loss::usual_share(readings.iter().flatten());
        }
        let mut flows = Vec::new();
        for (ends, reading) in step.flows.iter().zip(readings) {
            let load = if step.height == Some(0) { step.load } else { Load::Full };
            flows.push(reading.and_then(|reading| self.without_own_symptoms(Trial { ends: *ends, reading, load })));
        }
        self.retire(|port| port.fault.is_some());
        let Some(height) = step.height else {
            return self.record_bisection(step, flows);
        };
        let mut flows = flows.into_iter();
        for (ends, count) in &step.node_pairs {
            let mut own: Vec<_> = flows.by_ref().take(*count).flatten().collect();

            if height > 0 {
                self.drop_scattered_symptoms(&mut own);
            }
            let readings: Vec<_> = own.into_iter().map(|flow| flow.reading).collect();
            let tier = &mut self.tiers[height];
            tier.collision_errors.extend(collision_error(&readings));
            tier.flows.extend(Trial::of(*ends, readings, step.load));
        }
        if self.steps <= 2 {
            self.flows_of_first_round = self.tiers[0].flows.len();
        }
    }

    /// What only some of a switch's ports show is not known to be the switch's, and neither is loss where they collide, or
    /// on a fabric that loses packets even between neighbours.
    fn drop_scattered_symptoms(&mut self, flows: &mut Vec<Trial>) {
        let is_lossy = self.usual_loss > 0.0;
        let have_collided = is_lossy || flows.iter().any(|flow| flow.reading.misses_its_limit());
        for flow in flows.iter_mut().filter(|_| have_collided) {
            flow.reading.symptoms.retain(|symptom| !may_be_of_load(symptom.finding.code));
        }
        if 2 * flows.iter().filter(|flow| flow.has_symptoms()).count() <= flows.len() {
            for flow in flows.extract_if(.., |flow| flow.has_symptoms()) {
                self.suspect_ports(flow);
            }
        }
    }

    /// Gives each end what is plainly its own, so that its partner is not suspected of it. `None` if nothing is left.
    fn without_own_symptoms(&mut self, mut flow: Trial) -> Option<Trial> {
        loss::excuse(&mut flow.reading, self.usual_loss);
        let has_run = flow.reading.gbits.is_some() || flow.reading.p50_ns.is_some();
        for symptom in flow.reading.symptoms.extract_if(.., |symptom| symptom.own_end().is_some()) {
            let (port, found) = (flow.ends[usize::from(symptom.own_end() == Some(Role::Server))], symptom.finding);
            let is_same = |known: &Finding| known.code == found.code && known.remedy == found.remedy;
            let is_fatal = found.code == FindingCode::Unreachable || !has_run;
            if is_fatal {
                self.ports[port].fault.get_or_insert(found);
            } else if !self.own_findings[port].iter().any(is_same) {
                self.own_findings[port].push(found);
            }
        }
        (flow.reading.gbits.is_some() || flow.has_symptoms()).then_some(flow)
    }

    fn record_bisection(&mut self, step: &Step, flows: Vec<Option<Trial>>) {
        // Turns do not add up.
        let total = |turn: &Vec<usize>| turn.iter().filter_map(|flow| flows[*flow].as_ref()?.reading.gbits).sum();
        self.bisection_gbits.push(step.turns.iter().map(total).fold(0.0, f64::max));
        let is_sound = self.sound_ports();
        for flow in flows.into_iter().flatten() {
            let is_grave = flow.reading.symptoms.iter().any(|symptom| !may_be_of_load(symptom.finding.code));
            let is_suspect = is_grave || flow.has_symptoms() && !flow.reading.misses_its_limit();
            if is_suspect && flow.ends.iter().all(|port| is_sound[*port]) {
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
        let node = |((switch, rail), ports): ((usize, usize), Vec<usize>)| Node {
            rail,
            model: self.tiers[0].nodes[ports[0]].model,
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
            turns: self.turns_under_load(&flows),
            flows,
            must_spread: true,
            load: Load::Full,
            height: None,
            node_pairs: Vec::new(),
        })
    }
}
