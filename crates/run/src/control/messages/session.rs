//! The messages that admit a client, choose ports, and start each case.

use std::time::Duration;

use device::RemoteBuffer;
use model::error::Error;
use model::hardware::{AbsentRail, Endpoint, Probing, UnusablePort};
use model::plan::{Case, ServerGpu};
use model::report::Host;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::control::versions::unknown_keys;

pub type Nonce = [u8; 16];

/// What a server says before a client is admitted.
#[derive(Serialize, Deserialize)]
pub enum Greeting {
    Challenge(Nonce),
    Welcome { hostname: String, proof: Option<Vec<u8>> },
    Busy,
    Refused(Error),
}

/// A client's answer to the challenge.
#[derive(Serialize, Deserialize)]
pub struct Hello {
    pub hostname: String,
    pub timeout: Duration,
    pub nonce: Nonce,
    pub proof: Option<Vec<u8>>,
    /// The same in all the connections of one client. The first release leaves this out.
    #[serde(default)]
    pub client_id: Option<Nonce>,
}

/// The ports and GIDs that the server could use.
#[derive(Serialize, Deserialize)]
pub struct PortOffer(pub Vec<OfferedPort>);

#[derive(Serialize, Deserialize)]
pub struct OfferedPort {
    #[serde(flatten)]
    pub endpoint: Endpoint,
    /// False in the first release.
    #[serde(default)]
    pub takes_probes: bool,
}

/// An index into the [`PortOffer`].
#[derive(Serialize, Deserialize)]
#[serde(untagged)]
pub enum PortChoice {
    Final(usize),
    /// The two ends try whether each of these ports is reached, and the client then chooses again.
    Probes {
        probes: Vec<usize>,
        how: Probing,
    },
    /// The server sends its [`UnusablePorts`], and the client then chooses again.
    ListUnusable {
        list_unusable: bool,
    },
    /// As `Final`, with a port for each rail.
    Rails {
        rails: Vec<usize>,
        absent: Vec<AbsentRail>,
    },
}

#[derive(Serialize, Deserialize)]
pub struct UnusablePorts(pub Vec<UnusablePort>);

/// A port that was opened for a probe, and the memory to write to.
#[derive(Serialize, Deserialize)]
pub struct ProbeTarget {
    pub endpoint: Endpoint,
    pub memory: RemoteBuffer,
}

/// What an end says of itself once its devices are open.
#[derive(Clone, Serialize, Deserialize)]
pub struct Introduction {
    /// Its first port.
    pub endpoint: Endpoint,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub more_endpoints: Vec<Endpoint>,
    pub host: Host,
    pub boot_id: String,
    pub listed_cpus: Vec<usize>,
    /// The first release leaves this out.
    #[serde(default)]
    pub version: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub server_gpu: Option<ServerGpu>,
}

/// What a client asks of a server.
#[derive(Serialize, Deserialize)]
pub enum Request {
    Run(Box<RunRequest>),
    Bye,
}

/// On the wire this is only the case.
#[derive(Clone, Serialize, Deserialize)]
#[serde(try_from = "Value", into = "Case")]
pub struct RunRequest {
    pub case: Case,
    /// Settings that the client sent and this version does not have.
    pub unknown_keys: Vec<String>,
}

impl TryFrom<Value> for RunRequest {
    type Error = serde_json::Error;

    fn try_from(sent: Value) -> Result<Self, Self::Error> {
        let case = Case::deserialize(&sent)?;
        Ok(Self { unknown_keys: unknown_keys(&sent, &serde_json::to_value(&case)?), case })
    }
}

impl From<RunRequest> for Case {
    fn from(request: RunRequest) -> Self {
        request.case
    }
}
