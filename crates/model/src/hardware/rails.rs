//! What `--rails` says, and what became of the ports that it could not pair.

use serde::{Deserialize, Serialize};

use super::{LinkLayer, Port};
use crate::units::{Parsed, parse_list};

/// What `--rails` says.
#[derive(Clone, Debug, PartialEq)]
pub enum RailChoice {
    All,
    Devices(Vec<String>),
}

impl RailChoice {
    pub fn parse(text: &str) -> Parsed<Self> {
        let mut names = parse_list(text, |name| Ok(name.trim().to_owned()))?.0;
        let mut seen = std::collections::HashSet::new();
        names.retain(|name| seen.insert(name.clone()));
        match (names.iter().any(|name| name.eq_ignore_ascii_case("all")), names.len()) {
            (true, 1) => Ok(Self::All),
            (true, _) => Err("write all alone, or a list of devices such as mlx5_0,mlx5_1".into()),
            (false, _) => Ok(Self::Devices(names)),
        }
    }
}

/// A port that an end has and cannot offer.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct UnusablePort {
    pub name: String,
    /// As in "down".
    pub state: String,
    /// `None` for a device that does not answer.
    pub link_layer: Option<LinkLayer>,
    /// `None` where its rate says nothing.
    pub mbits: Option<u64>,
}

impl UnusablePort {
    pub const DOWN: &str = "down";

    pub fn of(port: &Port) -> Self {
        // A port with no link shows a stand-in rate, such as 10 or 40 Gbit/s.
        let gbits = port.gbits_for_one_qp().filter(|gbits| port.state != Self::DOWN || *gbits >= 100.0);
        Self {
            name: port.name(),
            state: if port.is_active() { "without a usable GID".into() } else { port.state.clone() },
            link_layer: Some(port.link_layer),
            mbits: gbits.map(|gbits| (gbits * 1000.0) as u64),
        }
    }

    /// It is cabled at this rate or more, though it is not active.
    pub fn has_link_of(&self, least_mbits: u64) -> bool {
        self.state != Self::DOWN && self.mbits.is_some_and(|mbits| mbits >= least_mbits)
    }

    pub fn not_answering(name: String) -> Self {
        Self { name, state: "not answering".into(), link_layer: None, mbits: None }
    }
}

/// A rail that cannot run at all. An end that is not known has no name.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AbsentRail {
    pub client: Option<String>,
    pub server: Option<String>,
    pub cause: String,
    /// The cause is at the server.
    pub is_servers: bool,
}

/// What became of the ports that got no partner.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Unpaired {
    pub absent: Vec<AbsentRail>,
    /// Those that may be meant to stay unused, each with its state.
    pub left_out: Vec<String>,
    /// Of those, the client's and the server's that are active rails.
    pub alone: [Vec<String>; 2],
}
