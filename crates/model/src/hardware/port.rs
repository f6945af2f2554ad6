//! What is known about a port before any traffic.

use std::fmt;
use std::net::{IpAddr, Ipv6Addr};

use ipnet::IpNet;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Card, Opcode, PartitionKeys, ProviderFeatures, Transport};
use crate::words::{Term, Words};
use crate::{advice, words};

/// The MTU and the limits are 0 until the device has been opened.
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
    #[serde(flatten)]
    pub attachment: Attachment,
}

/// How a port is joined to its host and its network.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Attachment {
    /// RDMA over TCP, on Ethernet.
    pub iwarp: bool,
    /// AWS's Elastic Fabric Adapter, on Ethernet. It signals every request, and completes them in any order.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub efa: bool,
    /// The device's place among its host's, by name.
    pub position: Option<u32>,
    /// Lanes.
    pub link_width: Option<u8>,
    /// Where the rate is a bond's, that of one member.
    pub member_gbits: Option<f64>,
    pub pcie: Option<PcieSlot>,
    /// The addresses on the port's own interface, and on the bonds, VLANs and partitions above that.
    pub addresses: Vec<InterfaceAddress>,
    /// The interfaces at the bottom, which hold the pause counters.
    pub interfaces: Vec<String>,
    /// Why rdma_cm cannot use this port. Known once it is open.
    pub rdma_cm_obstacle: Option<String>,
    #[serde(flatten)]
    pub card: Card,
    /// Given on InfiniBand.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub partition_keys: Option<PartitionKeys>,
    /// The PCI address of the function through which it reaches a GPU directly. Known once it is open.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub data_direct: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct InterfaceAddress {
    pub interface: String,
    pub address: IpNet,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PcieSlot {
    pub trained: PcieLink,
    /// What the card could do.
    pub capable: Option<PcieLink>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PcieLink {
    pub gigatransfers_per_sec: f64,
    pub width: u8,
}

impl PcieLink {
    /// Each way, after the line code and before any header.
    pub fn gbits(self) -> f64 {
        let code = match self.gigatransfers_per_sec {
            ..8.0 => 8.0 / 10.0,
            8.0..64.0 => 128.0 / 130.0,
            _ => 242.0 / 256.0,
        };
        self.gigatransfers_per_sec * f64::from(self.width) * code
    }

    /// About what is left for a port after PCIe's own headers.
    pub fn usable_gbits(self) -> f64 {
        0.85 * self.gbits()
    }
}

impl fmt::Display for PcieLink {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} GT/s x{}", self.gigatransfers_per_sec, self.width)
    }
}

impl fmt::Display for PcieSlot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.trained.fmt(f)?;
        self.capable
            .filter(|capable| *capable != self.trained)
            .map_or(Ok(()), |capable| write!(f, " of the card's {capable}"))
    }
}

impl Port {
    pub const ACTIVE: &str = "active";

    pub fn is_active(&self) -> bool {
        self.state == Self::ACTIVE
    }

    pub fn is_simulated(&self) -> bool {
        self.link_layer == LinkLayer::Shm
    }

    pub fn is_roce(&self) -> bool {
        self.link_layer == LinkLayer::Ethernet && !self.attachment.iwarp && !self.attachment.efa
    }

    pub fn is_same(&self, other: &Self) -> bool {
        self.device == other.device && self.port == other.port
    }

    /// As in "400 Gbit/s InfiniBand".
    pub fn kind(&self) -> String {
        self.link_gbits.map_or(self.network().into(), |gbits| format!("{gbits} Gbit/s {}", self.network()))
    }

    /// Only ports of one network can reach each other.
    pub fn network(&self) -> &'static str {
        match self.link_layer {
            LinkLayer::Infiniband => "InfiniBand",
            LinkLayer::Ethernet if self.attachment.iwarp => "iWARP",
            LinkLayer::Ethernet if self.attachment.efa => "EFA",
            LinkLayer::Ethernet => "RoCE",
            LinkLayer::Shm => "shared memory",
        }
    }

    pub fn usual_transport(&self) -> Transport {
        Transport::usual(self.attachment.efa)
    }

    /// Most devices have one port, which needs no number.
    pub fn name(&self) -> String {
        if self.port == 1 { self.device.clone() } else { format!("{} port {}", self.device, self.port) }
    }

    /// A queue pair uses one member of a bond.
    pub fn gbits_for_one_qp(&self) -> Option<f64> {
        self.attachment.member_gbits.or(self.link_gbits)
    }

    /// The slot, if it cannot carry its share of the line rate.
    pub fn narrow_slot(&self) -> Option<PcieSlot> {
        let share = self.gbits_for_one_qp()? / f64::from(self.attachment.card.devices_on_port.unwrap_or(1));
        self.attachment.pcie.filter(|slot| slot.trained.gbits() < share)
    }

    /// What to look at when packets do not get through.
    pub fn path_advice(&self) -> Words {
        match self.link_layer {
            LinkLayer::Infiniband => {
                words![
                    "On InfiniBand, check that both ports are on one fabric and in one partition (`ibstat`, ",
                    "`ibping`), or pair others with -d",
                    advice![" and ", Term::ServerDevice]
                ]
            }
            LinkLayer::Ethernet if self.attachment.iwarp => {
                words![
                    "On iWARP, check that the ports' addresses can ping each other, and that no firewall blocks TCP ",
                    "between them"
                ]
            }
            LinkLayer::Ethernet if self.attachment.efa => {
                words![
                    "On EFA, check that both instances are in one availability zone, and that their security group ",
                    "allows all traffic from and to itself"
                ]
            }
            LinkLayer::Ethernet => {
                words![
                    "On RoCE, check that the GIDs' addresses can ping each other, the path's MTU, and any firewall ",
                    "on UDP port 4791"
                ]
            }
            LinkLayer::Shm => words!["On shm, check that the other end still runs"],
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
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

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct DeviceLimits {
    pub max_qps: u32,
    pub max_depth: u32,
    pub max_cq_entries: u32,
    pub max_srq_depth: u32,
    pub max_sges: u32,
    /// Given on iWARP and EFA, where it is lower. On EFA it holds for writes too.
    pub max_read_sges: Option<u32>,
    pub max_message_bytes: u64,
    /// Given on EFA, where a send is one packet, and a read or a write may be many.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_rdma_bytes: Option<u64>,
    pub max_multicast_groups: u32,
    pub max_outstanding_reads: u32,
    pub max_inline_bytes: Option<u32>,
    pub pkeys: u16,
    pub atomics: bool,
    pub odp: bool,
    pub provider: ProviderFeatures,
}

impl DeviceLimits {
    pub fn largest_message(&self, op: Opcode) -> u64 {
        match self.max_rdma_bytes {
            Some(bytes) if !op.is_send() => bytes,
            _ => self.max_message_bytes,
        }
    }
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
