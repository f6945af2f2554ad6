//! What is known about a port before any traffic.

use std::fmt;
use std::net::{IpAddr, Ipv6Addr};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::ProviderFeatures;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Port {
    pub device: String,
    pub port: u8,
    pub state: String,
    pub link_layer: LinkLayer,
    pub link_gbits: Option<f64>,
    pub mtu_bytes: u32,
    pub lid: u16,
    pub firmware: Option<String>,
    pub numa_node: Option<u32>,
    /// The kernel does the card's work: Soft-RoCE or Soft-iWARP.
    pub software: bool,
    pub limits: DeviceLimits,
    pub gids: Vec<Gid>,
}

impl Port {
    pub const ACTIVE: &str = "active";

    pub fn is_active(&self) -> bool {
        self.state == Self::ACTIVE
    }

    pub fn is_simulated(&self) -> bool {
        self.link_layer == LinkLayer::Shm
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum LinkLayer {
    Infiniband,
    Ethernet,
    Shm,
}

impl fmt::Display for LinkLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Infiniband => "InfiniBand",
            Self::Ethernet => "Ethernet",
            Self::Shm => "shared memory",
        })
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DeviceLimits {
    pub max_qps: u32,
    pub max_depth: u32,
    pub max_cq_entries: u32,
    pub max_srq_depth: u32,
    pub max_sges: u32,
    pub max_message_bytes: u64,
    pub max_outstanding_reads: u32,
    /// Known only once the device is open, since it has to be probed.
    pub max_inline_bytes: Option<u32>,
    pub pkeys: u16,
    pub atomics: bool,
    pub odp: bool,
    #[serde(default)]
    pub provider: ProviderFeatures,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Gid {
    pub index: u8,
    pub gid: Ipv6Addr,
    pub gid_type: GidType,
}

impl Gid {
    /// On RoCE a GID is an IP address.
    pub fn ip(&self) -> IpAddr {
        self.gid.to_canonical()
    }
}

impl fmt::Display for Gid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({}, {})", self.index, self.ip(), self.gid_type)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "GidKind")]
pub enum GidType {
    Ib,
    RoceV1,
    RoceV2,
}

impl fmt::Display for GidType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Ib => "IB",
            Self::RoceV1 => "RoCE v1",
            Self::RoceV2 => "RoCE v2",
        })
    }
}
