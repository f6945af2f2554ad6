//! Which port and GID of the client's go with which of the server's.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::net::IpAddr;

use model::error::{Result, usage};
use model::hardware::{Endpoint, GidType, LinkLayer};
use model::units::join;

/// Enough for eight rails by name, and then for one port against each of the others.
const MOST_PAIRS_OF_A_RATE: usize = 16;

/// Enough for two addresses at each end.
const MOST_GID_PAIRS: usize = 4;

/// Indices into the client's endpoints and the server's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct EndpointPair {
    pub client: usize,
    pub server: usize,
}

/// How likely two ports are to be the ones meant. The fields are in order of weight.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct PortFit {
    mbits: u64,
    is_routable: bool,
    is_on_route: bool,
    shares_subnet: bool,
    shares_fabric_prefix: bool,
    /// Names shift when a card is missing.
    has_same_pci_address: bool,
    has_same_name: bool,
    shared_address_bits: u32,
    has_same_position: bool,
    ends_on_route: u8,
}

/// The same for two GIDs of given ports.
#[derive(Default, PartialEq, Eq, PartialOrd, Ord)]
struct GidFit {
    ends_on_route: u8,
    /// Neither is an address of 169.254, which an interface gives itself when nothing else does.
    is_meant: bool,
    is_routable: bool,
    is_roce_v2: bool,
    shares_subnet: bool,
    is_ipv4: bool,
    shared_address_bits: u32,
}

/// `None` where they cannot work together.
fn gid_fit(ours: &Endpoint, theirs: &Endpoint) -> Option<GidFit> {
    if ours.port.network() != theirs.port.network() {
        return None;
    }
    let ends_on_route = u8::from(ours.on_route) + u8::from(theirs.on_route);
    let fit = GidFit {
        ends_on_route,
        is_meant: true,
        is_routable: true,
        shares_subnet: ours.shares_subnet(theirs),
        ..GidFit::default()
    };
    let (true, Some(a), Some(b)) = (ours.port.is_roce(), &ours.gid, &theirs.gid) else { return Some(fit) };
    let is_stray = |ip| matches!(ip, IpAddr::V4(ip) if ip.is_link_local());
    let is_meant = !is_stray(a.ip()) && !is_stray(b.ip());
    (a.gid_type == b.gid_type && a.ip().is_ipv4() == b.ip().is_ipv4()).then_some(GidFit {
        is_meant,
        is_routable: is_meant && !a.gid.is_unicast_link_local() && !b.gid.is_unicast_link_local(),
        is_roce_v2: a.gid_type == GidType::RoceV2,
        is_ipv4: a.ip().is_ipv4(),
        shared_address_bits: (a.gid.to_bits() ^ b.gid.to_bits()).leading_zeros(),
        ..fit
    })
}

fn port_fit(ours: &Endpoint, theirs: &Endpoint, gids: &GidFit) -> PortFit {
    let prefix = |end: &Endpoint| end.gid.as_ref().map(|gid| gid.gid.to_bits() >> 64);
    let address = |end: &Endpoint| end.port.attachment.card.pci_address.clone();
    let place = |end: &Endpoint| end.port.attachment.position.map(|position| (position, end.port.port));
    PortFit {
        mbits: ours.mbits().min(theirs.mbits()),
        is_routable: gids.is_routable,
        is_on_route: gids.ends_on_route == 2,
        shares_subnet: gids.shares_subnet,
        shares_fabric_prefix: ours.port.link_layer != LinkLayer::Infiniband || prefix(ours) == prefix(theirs),
        has_same_pci_address: address(ours).is_some() && address(ours) == address(theirs),
        has_same_name: ours.port.is_same(&theirs.port),
        shared_address_bits: gids.shared_address_bits,
        has_same_position: place(ours).is_some() && place(ours) == place(theirs),
        ends_on_route: gids.ends_on_route,
    }
}

/// Of the GIDs of two ports, which come best first: the best, and those others that may pass where it does not.
fn worth_trying(gids: &[(GidFit, EndpointPair)]) -> Vec<EndpointPair> {
    let best = &gids[0].0;
    // Every port has a link-local address and RoCE v1, so those say nothing of how the fabric is meant to be used.
    let is_other_network = |fit: &GidFit| fit.is_roce_v2 == best.is_roce_v2 && (fit.is_routable || !fit.is_meant);
    let others = gids[1..].iter().filter(|(fit, _)| is_other_network(fit));
    let mut chosen = Vec::from_iter(gids[..1].iter().chain(others.clone()).take(MOST_GID_PAIRS));
    // Many addresses of one family must not crowd out the other.
    if chosen.iter().all(|(fit, _)| fit.is_ipv4 == best.is_ipv4) {
        chosen.extend(others.filter(|(fit, _)| fit.is_ipv4 != best.is_ipv4).take(1));
    }
    chosen.into_iter().map(|(_, pair)| *pair).collect()
}

/// Each two ports that fit, with the GIDs to try. Finding none is an error.
fn fitting(client: &[Endpoint], server: &[Endpoint]) -> Result<Vec<(Reverse<PortFit>, Vec<EndpointPair>)>> {
    let mut by_ports = BTreeMap::<_, Vec<_>>::new();
    for (at, ours) in client.iter().enumerate() {
        for (other, theirs) in server.iter().enumerate() {
            if let Some(fit) = gid_fit(ours, theirs) {
                let pair = EndpointPair { client: at, server: other };
                by_ports.entry([ours.port.name(), theirs.port.name()]).or_default().push((fit, pair));
            }
        }
    }
    let mut ranked = Vec::new();
    for mut gids in by_ports.into_values() {
        gids.sort_by(|a, b| b.0.cmp(&a.0));
        let (fit, pair) = &gids[0];
        ranked.push((Reverse(port_fit(&client[pair.client], &server[pair.server], fit)), worth_trying(&gids)));
    }
    if ranked.is_empty() {
        let list =
            |ends: &[Endpoint]| join(ends.iter().take(8).map(|end| format!("{end} on {}", end.port.kind())), "; ");
        return Err(usage!(
            "the two ends have no link layer, RoCE version and address family in common. The client has {}. \
             The server has {}. Choose a matching pair with -d and -x on both",
            list(client),
            list(server)
        ));
    }
    Ok(ranked)
}

/// The pairs to try for one link, the best first. Never empty.
pub fn rank(client: &[Endpoint], server: &[Endpoint]) -> Result<Vec<EndpointPair>> {
    let mut ranked = fitting(client, server)?;
    ranked.sort();
    let of_each_rate = ranked.chunk_by(|a, b| a.0.0.mbits == b.0.0.mbits);
    Ok(of_each_rate
        .flat_map(|pairs| pairs.iter().take(MOST_PAIRS_OF_A_RATE))
        .flat_map(|(_, gids)| gids.clone())
        .collect())
}

/// Every pair, whatever its rate, since a rail that has trained down still has the same partner.
pub fn by_likelihood(client: &[Endpoint], server: &[Endpoint]) -> Result<Vec<EndpointPair>> {
    let mut ranked = fitting(client, server)?;
    ranked.iter_mut().for_each(|(fit, _)| fit.0.mbits = 0);
    ranked.sort();
    Ok(ranked.into_iter().flat_map(|(_, gids)| gids).collect())
}

/// The one that would be tried first with a peer that is like this host.
pub fn best_of(candidates: &[Endpoint]) -> Result<&Endpoint> {
    rank(candidates, candidates).map(|pairs| &candidates[pairs[0].client])
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::PortSelection;
    use model::hardware::{Attachment, Gid, InterfaceAddress, Port};

    fn roce(device: &str, addresses: &[&str]) -> Port {
        let both_versions = addresses.iter().flat_map(|gid| [(gid, GidType::RoceV1), (gid, GidType::RoceV2)]);
        let gids =
            both_versions.zip(0..).map(|((gid, gid_type), index)| Gid { index, gid: gid.parse().unwrap(), gid_type });
        Port {
            device: device.into(),
            link_layer: LinkLayer::Ethernet,
            gids: gids.collect(),
            ..model::hardware::shm::port()
        }
    }

    fn infiniband(device: &str, gbits: f64, position: u32, ipoib: Option<&str>) -> Port {
        let own = |address: &str| InterfaceAddress { interface: "ib0".into(), address: address.parse().unwrap() };
        Port {
            device: device.into(),
            link_layer: LinkLayer::Infiniband,
            link_gbits: Some(gbits),
            attachment: Attachment {
                position: Some(position),
                addresses: Vec::from_iter(ipoib.map(own)),
                ..Attachment::default()
            },
            ..model::hardware::shm::port()
        }
    }

    fn endpoints(ports: Vec<Port>) -> Vec<Endpoint> {
        PortSelection::default().narrow(ports).unwrap()
    }

    fn servers_in_order(client: &[Endpoint], server: &[Endpoint]) -> String {
        join(rank(client, server).unwrap().iter().map(|pair| &server[pair.server].port.device), " ")
    }

    #[test]
    fn off_the_route_the_same_subnet_on_roce_v2_wins() {
        let client = endpoints(vec![roce("a", &["fe80::1", "::ffff:192.0.2.1"]), roce("b", &["::ffff:198.51.100.1"])]);
        let server = endpoints(vec![roce("c", &["fe80::2", "::ffff:203.0.113.2", "::ffff:198.51.100.2"])]);
        let best = rank(&client, &server).unwrap()[0];
        assert_eq!(client[best.client].to_string(), "b port 1, GID 1 (198.51.100.1, RoCE v2)");
        assert_eq!(server[best.server].to_string(), "c port 1, GID 5 (198.51.100.2, RoCE v2)");
    }

    #[test]
    fn of_one_ports_gids_that_of_the_control_connection_comes_first() {
        let client = endpoints(vec![roce("a", &["::ffff:192.0.2.1", "2001:db8::1"])]);
        let mut server = endpoints(vec![roce("b", &["::ffff:192.0.2.2", "2001:db8::2"])]);
        server[2..].iter_mut().for_each(|endpoint| endpoint.on_route = true);
        assert_eq!(rank(&client, &server), Ok([3, 1].map(|at| EndpointPair { client: at, server: at }).into()));
    }

    #[test]
    fn a_stray_address_is_tried_last() {
        let host = |own: &str| endpoints(vec![roce("a", &["fe80::1", "::ffff:169.254.0.1", own])]);
        let (client, server) = (host("2001:db8::1"), host("2001:db8::2"));
        let tried =
            rank(&client, &server).unwrap().into_iter().map(|pair| client[pair.client].gid.as_ref().unwrap().ip());
        assert_eq!(join(tried, " "), "2001:db8::1 169.254.0.1");
    }

    #[test]
    fn many_addresses_of_one_family_leave_room_for_the_other() {
        let host = |last: u8| {
            let own = ["::ffff:192.0.2.", "::ffff:198.51.100.", "::ffff:203.0.113.", "2001:db8::"];
            endpoints(vec![roce("a", &own.map(|start| format!("{start}{last}")).each_ref().map(String::as_str))])
        };
        let (client, server) = (host(1), host(2));
        let tried =
            rank(&client, &server).unwrap().into_iter().map(|pair| client[pair.client].gid.as_ref().unwrap().ip());
        assert_eq!(Vec::from_iter(tried.map(|ip| ip.is_ipv4())), [true, true, true, true, false]);
    }

    #[test]
    fn the_order_is_rate_then_route_then_subnet_then_name_then_position() {
        let mut client = endpoints(vec![infiniband("name", 400.0, 3, Some("192.0.2.1/24"))]);
        let mut server = endpoints(vec![
            infiniband("slow", 100.0, 0, Some("192.0.2.9/24")),
            infiniband("other", 400.0, 1, Some("198.51.100.2/24")),
            infiniband("position", 400.0, 3, None),
            infiniband("name", 400.0, 4, None),
            infiniband("subnet", 400.0, 5, Some("192.0.2.2/24")),
            infiniband("route", 400.0, 6, None),
        ]);
        [0, 5].into_iter().for_each(|at| server[at].on_route = true);
        assert_eq!(servers_in_order(&client, &server), "subnet name position route other slow");
        client[0].on_route = true;
        assert_eq!(servers_in_order(&client, &server), "route subnet name position other slow");
    }

    #[test]
    fn different_transports_do_not_pair() {
        let server = endpoints(vec![roce("b", &["fe80::1"])]);
        let error = rank(&endpoints(vec![model::hardware::shm::port()]), &server).unwrap_err();
        assert!(error.to_string().contains("shm port 1 on shared memory"), "{error}");
        let iwarp = Port { attachment: Attachment { iwarp: true, ..Attachment::default() }, ..roce("a", &["fe80::2"]) };
        assert!(rank(&endpoints(vec![iwarp]), &server).unwrap_err().to_string().contains("a port 1 on iWARP"));
    }

    #[test]
    fn rdma_cm_gets_the_address_in_the_peers_subnet() {
        let mut ours = endpoints(vec![infiniband("a", 400.0, 0, Some("192.0.2.1/24"))]).remove(0);
        let mut theirs = endpoints(vec![infiniband("a", 400.0, 0, Some("198.51.100.2/24"))]).remove(0);
        let child = InterfaceAddress { interface: "ib0.8001".into(), address: "198.51.100.1/24".parse().unwrap() };
        ours.port.attachment.addresses.push(child);
        let control = "192.0.2.1".parse().ok();
        assert_eq!(ours.address_towards(&theirs, control), "198.51.100.1".parse().ok());
        theirs.on_route = true;
        assert_eq!(ours.address_towards(&theirs, control), control);
    }
}
