//! Things that are tested against each other: ports, or the uplinks of switches.

use crate::acceptance::Reading;

pub struct Node {
    /// Nodes are paired only within a rail.
    pub rail: usize,
    /// Equal for cards of one model.
    pub model: usize,
    /// The same for all of a host's or a switch's nodes, so that the rounds load all its rails at once.
    pub order: usize,
    /// Given for uplinks.
    pub switch: Option<usize>,
    /// The switch that it hangs on. Nodes of one parent are tested against each other first.
    pub parent: Option<usize>,
    /// Those whose traffic tests it. Empty for a node that takes no part.
    pub ports: Vec<usize>,
}

/// What ran beside a flow.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Load {
    /// All other ports, as in a round.
    Full,
    /// Nothing on its own hosts, but enough elsewhere for paths to collide.
    Thin,
    /// So little that about one flow in a hundred meets another. It takes three such flows to get a host drained,
    Sparse,
    /// or two with nothing that could slow them.
    Quiet,
}

/// A flow that has run, with what it showed.
pub struct Trial {
    /// The sender and the receiver.
    pub ends: [usize; 2],
    pub reading: Reading,
    pub load: Load,
}

impl Trial {
    pub fn has_symptoms(&self) -> bool {
        !self.reading.symptoms.is_empty()
    }

    /// The flows between the ports of two nodes, as one with their mean figures and all their symptoms.
    pub fn of(ends: [usize; 2], readings: Vec<Reading>, load: Load) -> Option<Self> {
        let has_collisions = collision_error(&readings).is_some();
        let mean = |figure: fn(&Reading) -> Option<f64>| {
            let count = readings.iter().filter_map(figure).count();
            (count > 0).then(|| readings.iter().filter_map(figure).sum::<f64>() / count as f64)
        };
        let means = [mean(|it| it.gbits), mean(|it| it.line_gbits), mean(|it| it.least_gbits)];
        let mut reading = readings.into_iter().reduce(|mut all, mut next| {
            next.symptoms.retain(|new| all.symptoms.iter().all(|known| known.finding.code != new.finding.code));
            all.symptoms.extend(next.symptoms);
            Reading {
                congestion: all.congestion.or(next.congestion),
                hindrance: all.hindrance.or(next.hindrance),
                read_gbits: None,
                ..all
            }
        })?;
        [reading.gbits, reading.line_gbits, reading.least_gbits] = means;
        // The ports' own limit cannot be met then, and the switch is held only to its peers.
        if has_collisions {
            reading.least_gbits = None;
        }
        Some(Self { ends, reading, load })
    }
}

/// Flows that share an uplink by chance are far slower than the others of their switch, of which enough meet their
/// limit. Returns the standard error of their mean, as a share of it.
pub fn collision_error(readings: &[Reading]) -> Option<f64> {
    const FEWEST_UNHARMED: f64 = 0.125;
    const OF_A_SHARED_LINK: f64 = 0.8;
    let scores: Vec<_> = readings.iter().filter_map(|reading| Some(reading.gbits? / reading.least_gbits?)).collect();
    let count = scores.len() as f64;
    let unharmed = scores.iter().filter(|score| **score >= 1.0).count() as f64;
    if unharmed < (FEWEST_UNHARMED * count).max(1.0) || scores.iter().all(|score| *score > OF_A_SHARED_LINK) {
        return None;
    }
    let mean = scores.iter().sum::<f64>() / count;
    let variance = scores.iter().map(|score| (score - mean).powi(2)).sum::<f64>() / (count - 1.0);
    Some((variance / count).sqrt() / mean).filter(|error| error.is_finite())
}

pub struct Tier {
    pub nodes: Vec<Node>,
    pub flows: Vec<Trial>,
    /// A node that is this much below the typical one is slow.
    pub tolerance: f64,
    /// The most nodes on one rail.
    pub largest_rail: u32,
    /// Steps of the rounds that were planned, empty ones included.
    pub round_steps: u32,
    pub retests: u32,
    /// For each flow between switches that had collisions, its [`collision_error`].
    pub collision_errors: Vec<f64>,
}

impl Tier {
    pub fn new(nodes: Vec<Node>, tolerance: f64) -> Self {
        let mut counts = std::collections::HashMap::<usize, u32>::new();
        for node in &nodes {
            *counts.entry(node.rail).or_default() += 1;
        }
        Self {
            largest_rail: counts.into_values().max().unwrap_or(0),
            nodes,
            flows: Vec::new(),
            tolerance,
            round_steps: 0,
            retests: 0,
            collision_errors: Vec::new(),
        }
    }

    /// Where most switches' flows collide, one is slow only beyond what collisions explain.
    pub fn tolerance_in_effect(&self) -> f64 {
        const STANDARD_ERRORS: f64 = 4.0;
        const WIDEST: f64 = 0.75;
        match model::stats::median(self.collision_errors.clone()) {
            Some(error) if 2 * self.collision_errors.len() > self.flows.len() => {
                (self.tolerance + STANDARD_ERRORS * error).min(WIDEST.max(self.tolerance))
            }
            _ => self.tolerance,
        }
    }

    pub fn is_of_ports(&self) -> bool {
        self.nodes.first().is_none_or(|node| node.switch.is_none())
    }

    /// Those that a finding about the node marks. A port marks itself, even when it is out of service.
    pub fn ports_of(&self, node: usize) -> Vec<usize> {
        if self.is_of_ports() { vec![node] } else { self.nodes[node].ports.clone() }
    }

    /// A rank is known to be lost only some time after its flows have failed.
    pub fn forget_failures_of_empty_nodes(&mut self) {
        let has_empty_end = |flow: &Trial| flow.ends.iter().any(|end| self.nodes[*end].ports.is_empty());
        self.flows.retain(|flow| flow.reading.gbits.is_some() || !has_empty_end(flow));
    }
}
