//! What the leader orders: flows from a port of one rank to a port of another, which start together.

use std::time::Duration;

use model::error::{Result, failed};
use model::hardware::Endpoint;
use model::plan::collective::Hop;
use model::plan::{Case, Role};
use serde::{Deserialize, Serialize};

use crate::CoreOrder;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct FlowEnd {
    pub rank: u32,
    /// An index into the ports that the rank offers.
    pub port: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Flow {
    /// Its place in the leader's order. A member gets only its own flows.
    pub id: u32,
    /// An index into the order's cases.
    pub case: usize,
    /// The client's, and then the server's. Only a multicast and a quorum have several servers.
    pub ends: Vec<FlowEnd>,
    /// Its place among the flows that share their case's rate, one on each rail.
    pub rail: u32,
    /// It starts before the others, and is stopped when they have ended.
    pub is_background: bool,
    /// In a collective, where the client sends to the server.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hop: Option<Hop>,
    /// For the client and the server, the flow labels of paths that were found sound.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sound_labels: Option<[Vec<u32>; 2]>,
}

impl Flow {
    pub fn between(id: usize, ends: Vec<FlowEnd>) -> Self {
        Self { id: id as u32, case: 0, ends, rail: 0, is_background: false, hop: None, sound_labels: None }
    }

    pub fn end_of(&self, rank: u32) -> Option<(Role, FlowEnd)> {
        let place = self.ends.iter().position(|end| end.rank == rank)?;
        Some((if place == 0 { Role::Client } else { Role::Server }, self.ends[place]))
    }

    /// Empty where any path will do.
    pub fn sound_labels_of(&self, role: Role) -> &[u32] {
        self.sound_labels.as_ref().map_or(&[], |labels| &labels[usize::from(role == Role::Server)])
    }

    /// Those that this role talks to.
    pub fn far_ends(&self, role: Role) -> &[FlowEnd] {
        if role == Role::Client { &self.ends[1..] } else { &self.ends[..1] }
    }
}

/// What a rank knows of a port at the other end of one of its flows.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FarPort {
    pub end: FlowEnd,
    pub endpoint: Endpoint,
    pub hostname: String,
    /// The two ranks compete for the same cores.
    pub shares_kernel: bool,
}

/// One step, as one rank is told of it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Order {
    pub own_rank: u32,
    /// Each is resolved.
    pub cases: Vec<Case>,
    /// In the order of their ids, and the backgrounds last.
    pub flows: Vec<Flow>,
    /// In the order of their ends.
    pub far_ports: Vec<FarPort>,
    pub cores: CoreOrder,
    /// Whether any flow of the step has one, since all ranks keep in step.
    pub has_warmup: bool,
    pub has_background: bool,
    /// A flow that fails stops no other. Otherwise it ends the session.
    pub confines_faults: bool,
    /// In a soak, how often all ranks tell what they have measured.
    pub interval: Option<Duration>,
    /// The flows are so many that histograms, and counters that did not move, are left out.
    pub is_brief: bool,
}

impl Order {
    /// With no cases.
    pub fn of_pairs(pairs: &[[FlowEnd; 2]]) -> Self {
        let flows = pairs.iter().enumerate().map(|(id, ends)| Flow::between(id, ends.into())).collect();
        Self { flows, ..Self::default() }
    }

    pub fn own_flows(&self) -> impl Iterator<Item = (&Flow, Role, FlowEnd)> {
        self.flows.iter().filter_map(|flow| flow.end_of(self.own_rank).map(|(role, end)| (flow, role, end)))
    }

    /// Its flows wait for each other, so none can go on without the rest.
    pub fn is_collective(&self) -> bool {
        self.cases.first().is_some_and(|case| case.params.is_collective())
    }

    pub fn far_port(&self, end: FlowEnd) -> Result<&FarPort> {
        let place = self.far_ports.binary_search_by_key(&end, |port| port.end);
        place.map(|place| &self.far_ports[place]).map_err(|_| failed!("the order of a step lacks one of its ports"))
    }

    /// For an order that came from the network.
    pub(crate) fn check(&self) -> Result<()> {
        let is_whole = |flow: &Flow| {
            flow.ends.len() >= 2 && flow.end_of(self.own_rank).is_some() && flow.hop.is_some() == self.is_collective()
        };
        if self.own_rank > 0
            && !self.flows.is_empty()
            && self.flows.iter().all(is_whole)
            && self.flows.is_sorted_by(|a, b| a.id < b.id && a.is_background <= b.is_background)
        {
            return Ok(());
        }
        Err(failed!("the order of a step makes no sense; install the same release at both ends"))
    }
}
