//! The messages between a mesh's coordinator and its ranks.

use std::net::SocketAddr;

use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::plan::{Case, CoreSlot, OpenSettings};
use crate::report::{Host, Outcome};

/// A member's first message.
#[derive(Serialize, Deserialize)]
pub struct RankHello {
    /// The first release leaves this out.
    #[serde(default)]
    pub version: Option<String>,
    pub rank: u32,
    /// Equal among ranks that were started alike.
    #[serde(rename = "intent")]
    pub plan_key: String,
    pub port: u16,
    /// Equal among ranks that share their cores.
    pub cores: String,
    /// Or why it cannot take part.
    pub host: Result<Host>,
}

/// A member answers a step twice: when its flows are ready, and, after `Go`, with their outcomes.
#[derive(Serialize, Deserialize)]
pub enum MeshCommand {
    Step {
        case: Box<Case>,
        flows: Vec<FlowOrder>,
        is_brief: bool,
        #[serde(default)]
        open: OpenSettings,
    },
    Go,
    End,
}

/// A flow for which this rank is the client.
#[derive(Serialize, Deserialize)]
pub struct FlowOrder {
    pub server: SocketAddr,
    #[serde(rename = "seats")]
    pub core_slots: [CoreSlot; 2],
}

/// One for each [`FlowOrder`] of a step.
#[derive(Serialize, Deserialize)]
pub struct FlowResults(pub Vec<Outcome>);
