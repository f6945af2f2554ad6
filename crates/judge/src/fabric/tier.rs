//! Things that are tested against each other: ports, or the uplinks of switches.

use crate::acceptance::Reading;

pub struct Node {
    /// Nodes are paired only within a rail.
    pub rail: usize,
    /// The same for all of a host's or a switch's nodes, so that the rounds load all its rails at once.
    pub order: usize,
    /// Given for uplinks.
    pub switch: Option<usize>,
    /// The switch that it hangs on. Nodes of one parent are tested against each other first.
    pub parent: Option<usize>,
    /// Those whose traffic tests it. Empty for a node that takes no part.
    pub ports: Vec<usize>,
}

/// A flow that has run, with what it showed.
pub struct Trial {
    /// The sender and the receiver.
    pub ends: [usize; 2],
    pub reading: Reading,
}

impl Trial {
    pub fn has_symptoms(&self) -> bool {
        !self.reading.symptoms.is_empty()
    }

    /// The flows between the ports of two nodes, as one with their mean figures and all their symptoms.
    pub fn of(ends: [usize; 2], readings: Vec<Reading>) -> Option<Self> {
        let mean = |figure: fn(&Reading) -> Option<f64>| {
            let count = readings.iter().filter_map(figure).count();
            (count > 0).then(|| readings.iter().filter_map(figure).sum::<f64>() / count as f64)
        };
        let means = [mean(|it| it.gbits), mean(|it| it.line_gbits), mean(|it| it.least_gbits)];
        let mut reading = readings.into_iter().reduce(|mut all, mut next| {
            next.symptoms.retain(|new| all.symptoms.iter().all(|known| known.finding.code != new.finding.code));
            all.symptoms.extend(next.symptoms);
            Reading { congestion: all.congestion.or(next.congestion), ..all }
        })?;
        [reading.gbits, reading.line_gbits, reading.least_gbits] = means;
        Some(Self { ends, reading })
    }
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
