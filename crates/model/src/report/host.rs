//! What a report says about each end.

use std::collections::{HashMap, HashSet};
use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Place;
use crate::hardware::{Card, Endpoint, GidType, Health, InstalledGpu, LinkLayer, PcieSlot, Port};
use crate::plan::Role;
use crate::units::printable;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Host {
    pub role: Role,
    /// In a mesh, where each host plays both roles.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rank: Option<u32>,
    pub hostname: Option<String>,
    /// Slurm's name for it, which findings use.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node_name: Option<String>,
    /// It tells two hosts of one name apart.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub boot_id: Option<String>,
    /// Given where this end is not rdmabench, as in "perftest 6.06".
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub program: Option<String>,
    pub kernel: Option<String>,
    /// The version of its libibverbs.
    #[serde(default)]
    pub rdma_core: Option<String>,
    pub cpu_model: Option<String>,
    pub governor: Option<String>,
    /// The processor itself is software.
    pub emulated: bool,
    /// The most that may be registered. Null where nothing limits it.
    pub locked_memory_bytes: Option<u64>,
    pub clock: Option<ClockFacts>,
    /// The first port in use.
    pub device: DeviceFacts,
    /// Every port in use.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub devices: Vec<DeviceFacts>,
    /// From an acceptance: the ports that it did not test.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub untested: Vec<PortState>,
    /// From an acceptance. Those that the driver shows if one was used, and otherwise those in sysfs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gpus: Option<Vec<InstalledGpu>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PortState {
    /// As in "down".
    pub state: String,
    #[serde(flatten)]
    pub facts: DeviceFacts,
}

/// What a host reads of itself when an acceptance ends.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Audit {
    /// All that it was allowed to use, in any state.
    pub ports: Vec<PortState>,
    pub gpus: Vec<InstalledGpu>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ClockFacts {
    pub source: String,
    /// Each latency sample includes about one reading. It is not subtracted.
    pub read_cost_ns: f64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct DeviceFacts {
    pub name: Option<String>,
    pub port: Option<u8>,
    pub firmware: Option<String>,
    pub link_layer: Option<LinkLayer>,
    pub link_gbits: Option<f64>,
    pub gid: Option<String>,
    pub gid_index: Option<u8>,
    pub gid_type: Option<GidType>,
    pub lid: Option<u16>,
    /// The port's active MTU.
    pub mtu_bytes: Option<u32>,
    pub numa_node: Option<u32>,
    /// The built-in `shm` device.
    pub simulated: bool,
    /// Soft-RoCE or Soft-iWARP.
    pub software: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub iwarp: bool,
    /// AWS's Elastic Fabric Adapter.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub efa: bool,
    /// Where `link_gbits` is a bond's, the rate of one member.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub member_gbits: Option<f64>,
    /// Lanes.
    #[serde(default)]
    pub link_width: Option<u8>,
    #[serde(default)]
    pub pcie: Option<PcieSlot>,
    /// The active ports that this end could have used instead, as in "mlx5_0 (25 Gbit/s RoCE)".
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub other_ports: Vec<String>,
    /// At the client, where there was a choice: why this port and the server's were taken.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub chosen_as: Option<String>,
    #[serde(flatten)]
    pub card: Card,
    /// From an acceptance.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub health: Option<Health>,
}

impl Host {
    pub fn with_only(role: Role, device: DeviceFacts) -> Self {
        Self {
            role,
            rank: None,
            hostname: None,
            node_name: None,
            boot_id: None,
            program: None,
            kernel: None,
            rdma_core: None,
            cpu_model: None,
            governor: None,
            emulated: false,
            locked_memory_bytes: None,
            clock: None,
            device,
            devices: Vec::new(),
            untested: Vec::new(),
            gpus: None,
        }
    }

    /// What a scheduler knows it by.
    pub fn name(&self) -> Option<&String> {
        self.node_name.as_ref().or(self.hostname.as_ref())
    }

    /// For each host. Only those that share a name with another host are given their boot ids.
    pub fn places(hosts: &[Self]) -> Vec<Place> {
        let mut boots = HashMap::<_, HashSet<_>>::new();
        for host in hosts {
            boots.entry(host.name()).or_default().insert(&host.boot_id);
        }
        let place = |host: &Self| Place {
            hostname: host.name().cloned(),
            rank: host.rank,
            boot_id: if boots[&host.name()].len() > 1 { host.boot_id.clone() } else { None },
            ..Place::default()
        };
        hosts.iter().map(place).collect()
    }

    /// Gives the ports in use their serial numbers and health, and keeps the others as untested.
    pub fn add_audit(&mut self, audit: Audit) {
        self.gpus = Some(audit.gpus);
        for port in audit.ports {
            let mut is_in_use = false;
            for facts in self.devices.iter_mut().chain([&mut self.device]) {
                if facts.port_name() == port.facts.port_name() {
                    facts.card.serial.clone_from(&port.facts.card.serial);
                    facts.health.clone_from(&port.facts.health);
                    is_in_use = true;
                }
            }
            if !is_in_use {
                self.untested.push(port);
            }
        }
    }

    /// Of any port, tested or not.
    pub fn port(&self, name: &str) -> Option<&DeviceFacts> {
        self.ports().iter().chain(self.untested.iter().map(|port| &port.facts)).find(|port| port.port_name() == name)
    }

    pub fn ports(&self) -> &[DeviceFacts] {
        if self.devices.is_empty() { std::slice::from_ref(&self.device) } else { &self.devices }
    }
}

impl DeviceFacts {
    pub fn port_name(&self) -> String {
        let name = self.name.clone().unwrap_or_default();
        self.port.filter(|port| *port != 1).map_or(name.clone(), |port| format!("{name} port {port}"))
    }

    fn kind(&self) -> String {
        let rate = self.link_gbits.filter(|_| !self.software).map(|gbits| format!("{gbits} Gbit/s "));
        let network = if self.efa { Some("EFA".into()) } else { self.link_layer.map(|layer| layer.to_string()) };
        rate.unwrap_or_default() + &network.unwrap_or_default()
    }

    /// What it should carry of its port: all of a bond that its slot has room for, or its share of a port that several
    /// devices fill.
    pub fn gbits_to_carry(&self) -> Option<f64> {
        let mut gbits = self.link_gbits?;
        if let Some((member, slot)) = self.member_gbits.zip(self.pcie) {
            gbits = gbits.min(slot.trained.usable_gbits()).max(member);
        }
        Some(gbits / f64::from(self.card.devices_on_port.unwrap_or(1)))
    }

    pub fn fills_port_with(&self, other: &Self) -> bool {
        self.card.devices_on_port.is_some() && self.card.shares_port_with(&other.card)
    }

    /// The processor does a card's work, and there is no cable or slot.
    pub fn is_software(&self) -> bool {
        self.software || self.simulated
    }

    pub fn of(endpoint: &Endpoint) -> Self {
        let gid = endpoint.gid.as_ref().filter(|_| endpoint.is_global());
        Self {
            gid: gid.map(|gid| gid.gid.to_string()),
            gid_index: gid.map(|gid| gid.index),
            gid_type: gid.map(|gid| gid.gid_type),
            // Only a port that was opened has told it.
            mtu_bytes: Some(endpoint.port.mtu_bytes).filter(|bytes| *bytes > 0),
            ..Self::of_port(&endpoint.port)
        }
    }

    /// Without what only its opening or a GID would tell.
    pub fn of_port(port: &Port) -> Self {
        Self {
            name: Some(port.device.clone()),
            port: Some(port.port),
            firmware: port.firmware.clone(),
            link_layer: Some(port.link_layer),
            link_gbits: port.link_gbits,
            lid: (port.link_layer == LinkLayer::Infiniband).then_some(port.lid),

            numa_node: port.numa_node,
            simulated: port.is_simulated(),
            software: port.software,
            iwarp: port.attachment.iwarp,
            efa: port.attachment.efa,
            member_gbits: port.attachment.member_gbits,
            link_width: port.attachment.link_width,
            pcie: port.attachment.pcie,
            card: port.attachment.card.clone(),
            ..Self::default()
        }
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let device = &self.device;
        let gid = device.gid.as_ref().map(|gid| gid.strip_prefix("::ffff:").unwrap_or(gid));
        let facts = [
            self.hostname.clone(),
            self.program.clone(),
            device.name.clone().map(|name| device.port.map_or(name.clone(), |port| format!("{name} port {port}"))),
            device.gid_type.filter(|kind| *kind != GidType::Ib).map(|kind| kind.to_string()),
            device.iwarp.then(|| "iWARP".into()),
            device.efa.then(|| "EFA".into()),
            device.link_layer.filter(|layer| *layer != LinkLayer::Ethernet).map(|layer| layer.to_string()),
            device.link_gbits.filter(|_| !device.software).map(|gbits| format!("{gbits} Gbit/s")),
            device.lid.map(|lid| format!("LID {lid}")),
            gid.zip(device.gid_index).map(|(gid, index)| format!("GID {index} ({gid})")),
        ];
        let mut facts = Vec::from(facts);
        if self.devices.len() > 1 {
            facts.truncate(1);
            facts.extend(self.devices.chunk_by(|a, b| a.kind() == b.kind()).map(|alike| {
                Some(format!(
                    "{} ({})",
                    crate::units::join(alike.iter().map(DeviceFacts::port_name), ", "),
                    alike[0].kind()
                ))
            }));
        }
        write!(
            f,
            "{}: {}",
            self.rank.map_or(self.role.to_string(), |rank| format!("rank {rank}")),
            printable(&crate::units::join(facts.into_iter().flatten(), ", "))
        )
    }
}

/// Why these ports, and which others there were. Nothing where there was no choice.
pub fn port_choice(hosts: &[Host]) -> Vec<String> {
    let why = hosts.iter().filter_map(|host| host.device.chosen_as.as_ref()).map(|why| format!("these are {why}"));
    let can_be_chosen = |host: &&Host| host.devices.len() < 2 || host.role == Role::Client;
    let with_others = hosts.iter().filter(can_be_chosen).filter(|host| !host.device.other_ports.is_empty());
    let others = with_others.map(|host| {
        let kinds: Vec<_> =
            host.device.other_ports.iter().map(|port| port.split_once(" (").unwrap_or((port, ")"))).collect();
        let alike = kinds.chunk_by(|a, b| a.1 == b.1);
        let groups = alike
            .map(|ports| format!("{} ({}", crate::units::join(ports.iter().map(|(name, _)| name), ", "), ports[0].1));
        let option = match host.role {
            _ if host.devices.len() > 1 => "--rails",
            Role::Client => "-d",
            Role::Server => "--server-device",
        };
        format!("the {}'s other ports, for {option}: {}", host.role, crate::units::join(groups, "; "))
    });
    why.chain(others).map(|line| printable(&line)).collect()
}
