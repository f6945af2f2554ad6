//! The messages between a mesh's coordinator and its ranks.

use std::net::SocketAddr;

use judge::acceptance::Reading;
use model::error::Result;
use model::hardware::UnusablePort;
use model::plan::{Case, CoreSlot, OpenSettings};
use model::report::{DeviceFacts, Host, Outcome};
use serde::{Deserialize, Serialize};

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
    /// It is known even of a rank that cannot take part.
    #[serde(default)]
    pub hostname: Option<String>,
    #[serde(default)]
    pub spare_ports: SparePorts,
}

/// With rails, the ports that a rank does not take for any.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct SparePorts {
    pub active: Vec<DeviceFacts>,
    pub unusable: Vec<UnusablePort>,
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
    /// A step of `mesh accept`, whose cases every rank has from its own options.
    Accept {
        flows: Vec<FlowOrder>,
        keeps_results: bool,
    },
    /// It is answered once, with [`RailPairs`].
    FindRails(FlowOrder),
    Go,
    End,
}

/// A flow for which this rank is the client.
#[derive(Serialize, Deserialize)]
pub struct FlowOrder {
    pub server: SocketAddr,
    #[serde(rename = "seats")]
    pub core_slots: [CoreSlot; 2],
    /// The client's device and port, and the server's, where the ranks have several.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ports: Option<[(String, u8); 2]>,
}

/// One for each [`FlowOrder`] of a step.
#[derive(Serialize, Deserialize)]
pub struct FlowResults(pub Vec<Outcome>);

/// The same in `mesh accept`, each with its last case's outcome if that was asked for.
#[derive(Serialize, Deserialize)]
pub struct FlowReadings(pub Vec<(Reading, Option<Outcome>)>);

/// The names of a rank's ports, each with that of the server's port that it reaches.
#[derive(Serialize, Deserialize)]
pub struct RailPairs(pub Vec<[String; 2]>);
