//! Choosing the port and GID at each end that reach each other.

use std::fmt;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use super::{Gid, GidType, LinkLayer, Port, shm, verbs};
use crate::error::{Result, failed, usage};
use crate::units::join;

/// Bounds what one end tells the other, on hosts with hundreds of virtual functions.
const MOST_CANDIDATES: usize = 128;

pub const NO_DEVICE: &str = "this host has no RDMA device. Load your card's driver and install ibverbs-providers; \
    or make a Soft-RoCE device with `sudo rdma link add rxe0 type rxe netdev INTERFACE`; \
    or pass `-d shm` to try the tool on its simulated device";

/// What the user fixed with `-d`, `-i` and `-x`.
#[derive(Clone, Debug, Default)]
pub struct PortSelection {
    pub device: Option<String>,
    pub port: Option<u8>,
    pub gid_index: Option<u8>,
    /// On RoCE, only IPv6 GIDs will do.
    pub needs_ipv6: bool,
}

/// A port with one of its GIDs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Endpoint {
    pub port: Port,
    pub gid: Option<Gid>,
    /// The user named the GID, which on InfiniBand asks for a global route header.
    pub gid_named: bool,
    /// The control connection runs through this port.
    pub on_route: bool,
}

impl Endpoint {
    pub fn is_global(&self) -> bool {
        self.port.link_layer == LinkLayer::Ethernet || self.gid_named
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

impl PortSelection {
    /// The endpoints of this host that fit, those nearest the control connection's `address` first.
    pub fn candidates(&self, address: Option<IpAddr>) -> Result<Vec<Endpoint>> {
        let ports = if self.device.as_deref() == Some(shm::NAME) { vec![shm::port()] } else { verbs::ports()? };
        let mut candidates = self.narrow(ports)?;
        if let Some(address) = address {
            let interface = crate::host::network::interface_with(address);
            for candidate in &mut candidates {
                candidate.on_route = match candidate.port.link_layer {
                    LinkLayer::Ethernet => candidate.gid.as_ref().is_some_and(|gid| gid.ip() == address),
                    _ => interface.as_ref().is_some_and(|name| verbs::carries_interface(&candidate.port, name)),
                };
            }
        }
        candidates.sort_by_key(|candidate| !candidate.on_route);
        candidates.truncate(MOST_CANDIDATES);
        Ok(candidates)
    }

    fn narrow(&self, mut ports: Vec<Port>) -> Result<Vec<Endpoint>> {
        let describe =
            |ports: &[Port]| join(ports.iter().map(|p| format!("{} port {} ({})", p.device, p.port, p.state)), ", ");
        let all = describe(&ports);
        match &self.device {
            None if ports.is_empty() => return Err(failed!("{NO_DEVICE}")),
            Some(name) if ports.is_empty() => return Err(usage!("there is no device {name:?}: {NO_DEVICE}")),
            Some(name) if ports.iter().all(|port| port.device != *name) => {
                return Err(usage!("there is no device {name:?}; this host has {all}, and the simulated shm"));
            }
            Some(name) => ports.retain(|port| port.device == *name),
            None => {}
        }
        if let Some(number) = self.port {
            ports.retain(|port| port.port == number);
            if ports.is_empty() {
                return Err(usage!("there is no port {number} (--ib-port); this host has {all}"));
            }
        }
        if !ports.iter().any(Port::is_active) {
            return Err(failed!(
                "no port is active: {}; check the cable and `ip link`, and on InfiniBand the subnet manager",
                describe(&ports)
            ));
        }
        ports.retain(Port::is_active);
        let endpoints: Vec<_> = ports.iter().flat_map(|port| self.endpoints_of(port)).collect();
        let gids =
            || join(ports.iter().flat_map(|port| port.gids.iter().map(|gid| format!("{} {gid}", port.device))), ", ");
        match self.gid_index {
            _ if !endpoints.is_empty() => Ok(endpoints),
            Some(index) if gids().is_empty() => Err(usage!("there is no GID index {index}: {all} has no GIDs")),
            Some(index) => Err(usage!("there is no GID index {index}; choose from {}, or leave out -x", gids())),
            None => Err(failed!("{} has no GID; give its interface an IP address", describe(&ports))),
        }
    }

    fn endpoints_of(&self, port: &Port) -> Vec<Endpoint> {
        let gids: Vec<_> = match (self.gid_index, port.link_layer) {
            (Some(index), _) => port.gids.iter().filter(|gid| gid.index == index).map(Some).collect(),
            (None, LinkLayer::Ethernet) => {
                port.gids.iter().filter(|gid| !self.needs_ipv6 || gid.ip().is_ipv6()).map(Some).collect()
            }
            (None, _) => vec![port.gids.first()],
        };
        let port = Port { gids: Vec::new(), ..port.clone() };
        let gid_named = self.gid_index.is_some();
        gids.into_iter()
            .map(|gid| Endpoint { port: port.clone(), gid: gid.cloned(), gid_named, on_route: false })
            .collect()
    }
}

/// The positions of the best pair.
pub fn pair(client: &[Endpoint], server: &[Endpoint]) -> Result<(usize, usize)> {
    let pairs = (0..client.len()).flat_map(|ours| (0..server.len()).map(move |theirs| (ours, theirs)));
    let scored = pairs.filter_map(|pair| Some((fit(&client[pair.0], &server[pair.1])?, std::cmp::Reverse(pair))));
    scored.max().map(|(_, pair)| pair.0).ok_or_else(|| {
        let list =
            |ends: &[Endpoint]| join(ends.iter().take(8).map(|end| format!("{end} on {}", end.port.link_layer)), "; ");
        usage!(
            "the two ends have no link layer, RoCE version and address family in common. The client has {}. \
             The server has {}. Choose a matching pair with -d and -x on both",
            list(client),
            list(server)
        )
    })
}

/// Greater is better, and `None` cannot work.
fn fit(ours: &Endpoint, theirs: &Endpoint) -> Option<impl Ord + use<>> {
    if ours.port.link_layer != theirs.port.link_layer {
        return None;
    }
    let on_route = u8::from(ours.on_route) + u8::from(theirs.on_route);
    let (LinkLayer::Ethernet, Some(a), Some(b)) = (ours.port.link_layer, &ours.gid, &theirs.gid) else {
        return Some((on_route, true, true, true, 0));
    };
    let routable = !a.gid.is_unicast_link_local() && !b.gid.is_unicast_link_local();
    let shared_prefix = (a.gid.to_bits() ^ b.gid.to_bits()).leading_zeros();
    (a.gid_type == b.gid_type && a.ip().is_ipv4() == b.ip().is_ipv4()).then_some((
        on_route,
        routable,
        a.gid_type == GidType::RoceV2,
        a.ip().is_ipv4(),
        shared_prefix,
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn roce(device: &str, addresses: &[&str]) -> Port {
        let both_versions = addresses.iter().flat_map(|gid| [(gid, GidType::RoceV1), (gid, GidType::RoceV2)]);
        let gids =
            both_versions.zip(0..).map(|((gid, gid_type), index)| Gid { index, gid: gid.parse().unwrap(), gid_type });
        Port { device: device.into(), link_layer: LinkLayer::Ethernet, gids: gids.collect(), ..shm::port() }
    }

    fn endpoints(ports: Vec<Port>) -> Vec<Endpoint> {
        PortSelection::default().narrow(ports).unwrap()
    }

    #[test]
    fn off_the_route_the_same_subnet_on_roce_v2_wins() {
        let client = endpoints(vec![roce("a", &["fe80::1", "::ffff:192.0.2.1"]), roce("b", &["::ffff:198.51.100.1"])]);
        let server = endpoints(vec![roce("c", &["fe80::2", "::ffff:203.0.113.2", "::ffff:198.51.100.2"])]);
        let (ours, theirs) = pair(&client, &server).unwrap();
        assert_eq!(client[ours].to_string(), "b port 1, GID 1 (198.51.100.1, RoCE v2)");
        assert_eq!(server[theirs].to_string(), "c port 1, GID 5 (198.51.100.2, RoCE v2)");
    }

    #[test]
    fn the_route_of_the_control_connection_comes_first() {
        let client = endpoints(vec![roce("a", &["::ffff:192.0.2.1", "2001:db8::1"])]);
        let mut server = endpoints(vec![roce("b", &["::ffff:192.0.2.2", "2001:db8::2"])]);
        server[2..].iter_mut().for_each(|endpoint| endpoint.on_route = true);
        assert_eq!(pair(&client, &server), Ok((3, 3)));
    }

    #[test]
    fn different_link_layers_do_not_pair() {
        let error = pair(&endpoints(vec![shm::port()]), &endpoints(vec![roce("b", &["fe80::1"])])).unwrap_err();
        assert!(error.to_string().contains("shm port 1 on shared memory"), "{error}");
    }
}
