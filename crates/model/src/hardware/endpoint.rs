//! A port with one of its GIDs, which is what a flow starts or ends at.

use std::cmp::Reverse;
use std::fmt;
use std::net::IpAddr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::{Gid, GidType, LinkLayer, Port};

/// A probe connects as the cases will, since a port may be usable in one partition or by one method alone.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Probing {
    pub pkey_index: u16,
    pub rdma_cm: bool,
    /// Given where bad paths are to be found, and not gone around: so many are tried between ports that do not connect.
    pub paths: Option<u32>,
}

/// A port with one of its GIDs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Endpoint {
    pub port: Port,
    pub gid: Option<Gid>,
    /// On InfiniBand, packets get a global route header: the user named the GID, or the port requires one.
    pub needs_grh: bool,
    /// The control connection runs through this port.
    pub on_route: bool,
}

impl Endpoint {
    pub fn is_global(&self) -> bool {
        self.port.is_roce()
            || self.port.attachment.efa
            || self.needs_grh && self.port.link_layer == LinkLayer::Infiniband
    }

    /// Only RoCE v2 has the UDP header by which switches choose a path.
    pub fn chooses_its_paths(&self) -> bool {
        self.port.is_roce() && self.gid.as_ref().is_some_and(|gid| gid.gid_type == GidType::RoceV2)
    }

    /// Those that rdma_cm could bind to, each with its subnet. On RoCE that is the GID alone.
    pub fn addresses(&self) -> impl Iterator<Item = IpNet> {
        let mut all = Vec::from_iter(self.port.attachment.addresses.iter().map(|own| own.address));
        if self.port.is_roce() {
            let with_subnet = |ip: IpAddr| all.iter().copied().find(|own| own.addr() == ip).unwrap_or(ip.into());
            all = Vec::from_iter(self.gid.as_ref().map(Gid::ip).map(with_subnet));
        }
        all.into_iter().filter(|own| !matches!(own.addr(), IpAddr::V6(ip) if ip.is_unicast_link_local()))
    }

    /// This port's address for reaching `peer`. `control` is that of the control connection.
    pub fn address_towards(&self, peer: &Self, control: Option<IpAddr>) -> Option<IpAddr> {
        let fit = |own: &IpNet| {
            let is_ipv4 = own.addr().is_ipv4();
            (
                // The control connection has shown that this address reaches the peer.
                Some(own.addr()) == control && peer.on_route,
                peer.addresses().any(|theirs| own.contains(&theirs.addr())),
                peer.addresses().any(|theirs| theirs.addr().is_ipv4() == is_ipv4),
                is_ipv4,
                Reverse(own.addr()),
            )
        };
        self.addresses().max_by_key(fit).map(|own| own.addr())
    }

    pub fn shares_subnet(&self, peer: &Self) -> bool {
        self.addresses().any(|own| peer.addresses().any(|theirs| own.contains(&theirs.addr())))
    }

    /// For sorting. A software device has no rate, and comes last.
    pub fn mbits(&self) -> u64 {
        (self.port.gbits_for_one_qp().unwrap_or(0.0) * 1000.0) as u64
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} port {}", self.port.device, self.port.port)?;
        if self.port.link_layer == LinkLayer::Infiniband {
            write!(f, ", LID {}", self.port.lid)?;
        }
        match &self.gid {
            Some(gid) if self.is_global() => write!(f, ", GID {gid}"),
            _ => Ok(()),
        }
    }
}
