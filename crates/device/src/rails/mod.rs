//! Which ports are a host's rails, and which of the server's each should be tried with.

mod network;

use model::error::{Result, failed, usage};
use model::hardware::{AbsentRail, Endpoint, Port, RailChoice, Unpaired, UnusablePort};

use self::network::RailNetwork;
use super::pairing::{EndpointPair, by_likelihood};

/// The pairing of rails, as rounds of probes find out which ports reach each other.
pub struct RailPairing<'a> {
    client: &'a [Endpoint],
    server: &'a [Endpoint],
    is_listed: bool,
    network: RailNetwork,
    /// Those of the client and of the server that could be rails.
    unusable: [Vec<UnusablePort>; 2],
    /// For each endpoint of the client and of the server, whether it is meant to be a rail.
    is_rail: [Vec<bool>; 2],
    /// The likeliest first.
    untried: Vec<EndpointPair>,
    pub connected: Vec<EndpointPair>,
}

impl<'a> RailPairing<'a> {
    /// With `is_local`, each port is paired with itself. `unusable` are the client's and the server's.
    pub fn new(
        [client, server]: [&'a [Endpoint]; 2],
        mut unusable: [Vec<UnusablePort>; 2],
        choice: &RailChoice,
        is_local: bool,
    ) -> Result<Self> {
        let is_listed = *choice != RailChoice::All;
        if is_listed && client.iter().any(|end| end.port.attachment.iwarp != client[0].port.attachment.iwarp) {
            return Err(usage!("iWARP connects in its own way, so --rails cannot mix it with others; run them apart"));
        }
        let mut untried = by_likelihood(client, server)?;
        let network = RailNetwork::between([client, server], &unusable).ok_or_else(|| usage!("there is no port"))?;
        unusable[1].retain(|_| !is_local);
        unusable.iter_mut().for_each(|ports| ports.retain(|port| is_listed || network.may_have(port)));
        // A slow port is taken for a rail that has trained down, unless its host has one that is down altogether.
        let fits =
            |side: usize, end: &Endpoint| network.is_rail(end) || network.may_be_rail(end) && unusable[side].is_empty();
        untried.retain(|pair| {
            let (ours, theirs) = (&client[pair.client], &server[pair.server]);
            let is_rail = fits(0, ours) && fits(1, theirs) && (network.is_rail(ours) || network.is_rail(theirs));
            (is_listed || is_rail) && (!is_local || ours.port.is_same(&theirs.port))
        });
        let is_rail = [
            client.iter().map(|end| is_listed || network.is_rail(end)).collect(),
            server.iter().map(|end| !is_listed && network.is_rail(end)).collect(),
        ];
        Ok(Self { client, server, is_listed, network, unusable, is_rail, untried, connected: Vec::new() })
    }

    /// A port that is in one of these pairs of names is tried with no other partner.
    pub fn keep_to(&mut self, pairs: &[[String; 2]]) {
        self.untried.retain(|pair| {
            let names = [&self.client[pair.client], &self.server[pair.server]].map(|end| end.port.name());
            pairs.iter().all(|kept| (kept[0] == names[0]) == (kept[1] == names[1]))
        });
    }

    fn overlap(&self, a: &EndpointPair, b: &EndpointPair) -> bool {
        self.client[a.client].port.is_same(&self.client[b.client].port)
            || self.server[a.server].port.is_same(&self.server[b.server].port)
    }

    /// Pairs that share no port, to be tried at once. Empty when nothing is left to try.
    pub fn next_round(&mut self) -> Vec<EndpointPair> {
        let mut untried = std::mem::take(&mut self.untried);
        untried.retain(|pair| !self.connected.iter().any(|taken| self.overlap(pair, taken)));
        // A rail is tried with a slow port only after every rail that it could be paired with.
        let joins_rails =
            |pair: &EndpointPair| self.is_listed || self.is_rail[0][pair.client] && self.is_rail[1][pair.server];
        let has_better = untried.iter().any(joins_rails);
        let mut round: Vec<EndpointPair> = Vec::new();
        untried.retain(|pair| {
            let fits = joins_rails(pair) == has_better && !round.iter().any(|other| self.overlap(pair, other));
            round.extend(fits.then_some(*pair));
            !fits
        });
        self.untried = untried;
        round
    }

    /// The names of one end's rails that are in no connected pair. `side` is 0 for the client.
    fn alone(&self, side: usize) -> Vec<String> {
        let ends = [self.client, self.server][side];
        let is_paired =
            |port: &Port| self.connected.iter().any(|pair| ends[[pair.client, pair.server][side]].port.is_same(port));
        let rails = ends.iter().zip(&self.is_rail[side]).filter(|(_, is_rail)| **is_rail).map(|(end, _)| &end.port);
        let mut ports: Vec<_> = rails.filter(|port| !is_paired(port)).collect();
        ports.sort_by_key(|port| (port.attachment.position, port.port));
        ports.dedup_by(|a, b| a.is_same(b));
        ports.into_iter().map(Port::name).collect()
    }

    /// A port that is down may just have no cable. It is a rail if it was listed, if the other end has
    /// a rail to spare, or if it does have a link of the rails' rate.
    pub fn unpaired(&self) -> Unpaired {
        const ENDS: [&str; 2] = ["client", "server"];
        let mut alone = [0, 1].map(|side| self.alone(side));
        let mut unusable = self.unusable.clone();
        let mut found = Unpaired::default();
        let mut add = |side: usize, own: Option<String>, other: Option<String>, cause: String, faulty: usize| {
            let (client, server) = if side == 0 { (own, other) } else { (other, own) };
            found.absent.push(AbsentRail { client, server, cause, is_servers: faulty == 1 });
        };
        let state = |side: usize, port: &UnusablePort| format!("the {}'s {} is {}", ENDS[side], port.name, port.state);
        let cause = |side, port: &UnusablePort| {
            state(side, port) + "; check its cable and its switch port, and on InfiniBand the subnet manager"
        };
        // Names say most, and after them a port's being down.
        for needs_same_name in [true, false] {
            for side in [0, 1] {
                alone[side].retain(|name| {
                    let at = unusable[1 - side].iter().position(|port| !needs_same_name || port.name == *name);
                    let Some(down) = at.map(|at| unusable[1 - side].remove(at)) else { return true };
                    add(side, Some(name.clone()), Some(down.name.clone()), cause(1 - side, &down), 1 - side);
                    false
                });
            }
        }
        let [ours, theirs] = &mut alone;
        let advice = self.client[0].port.path_advice();
        while !ours.is_empty() && (self.is_listed || !theirs.is_empty()) {
            let name = ours.remove(0);
            let at = theirs.iter().position(|other| *other == name).or((!theirs.is_empty()).then_some(0));
            let cause = format!("{name} reaches none of the server's free ports. {advice}");
            add(0, Some(name), at.map(|at| theirs.remove(at)), cause, 0);
        }
        let has_link = |port: &UnusablePort| {
            port.state != UnusablePort::DOWN && port.mbits.is_some_and(|mbits| self.network.is_fast(mbits))
        };
        for side in [0, 1] {
            let is_rail = |port: &mut UnusablePort| if self.is_listed { side == 0 } else { has_link(port) };
            for port in Vec::from_iter(unusable[side].extract_if(.., is_rail)) {
                let partner = unusable[1 - side].extract_if(.., |other| other.name == port.name).next();
                add(side, Some(port.name.clone()), partner.map(|partner| partner.name), cause(side, &port), side);
            }
        }
        if self.is_listed {
            return found;
        }
        for side in [0, 1] {
            found.left_out.extend(unusable[side].iter().map(|port| state(side, port)));
            found.left_out.extend(alone[side].iter().map(|name| format!("the {}'s {name} has no partner", ENDS[side])));
            found.alone[side].clone_from(&alone[side]);
        }
        found
    }
}

/// A host's rails, as they would be with a peer that is like it. Never empty.
pub fn own_rails(ours: &[Endpoint], unusable: &[UnusablePort], choice: &RailChoice) -> Result<Vec<Endpoint>> {
    let mut pairing = RailPairing::new([ours, ours], [unusable.to_vec(), unusable.to_vec()], choice, true)?;
    let mut rails: Vec<_> = pairing.next_round().into_iter().map(|pair| ours[pair.client].clone()).collect();
    rails.sort_by_key(|end| (end.port.attachment.position, end.port.port));
    let states = model::units::join(unusable.iter().map(|port| format!("{} is {}", port.name, port.state)), ", ");
    if rails.is_empty() {
        Err(failed!("no rail is up ({states}); check the cables and the switches"))
    } else {
        Ok(rails)
    }
}

#[cfg(test)]
mod tests {
    use model::hardware::LinkLayer;
    use proptest::prelude::*;

    use super::*;
    use crate::PortSelection;
    use model::hardware::Attachment;

    /// Ports of the given rates, named by their place. The LID stands for the network that each is on.
    fn all_ports(ports: &[(u32, u16)]) -> Vec<Port> {
        let port = |(position, (gbits, lid)): (u32, &(u32, u16))| Port {
            device: format!("p{position}"),
            link_layer: LinkLayer::Infiniband,
            link_gbits: Some((*gbits).into()),
            state: if *gbits == 0 { "down" } else { Port::ACTIVE }.into(),
            lid: *lid,
            attachment: Attachment { position: Some(position), ..Attachment::default() },
            ..model::hardware::shm::port()
        };
        (0..).zip(ports).map(port).collect()
    }

    /// The pairs by name, what is left, and the number of rounds.
    fn paired(client: &[(u32, u16)], server: &[(u32, u16)]) -> (Vec<String>, Unpaired, usize) {
        let [ours, theirs] = [client, server].map(|ports| PortSelection::default().narrow(all_ports(ports)).unwrap());
        let down = [client, server].map(|ports| {
            Vec::from_iter(all_ports(ports).iter().filter(|port| !port.is_active()).map(UnusablePort::of))
        });
        let mut pairing = RailPairing::new([&ours, &theirs], down, &RailChoice::All, false).unwrap();
        let mut rounds = 0;
        while let round @ [_, ..] = &pairing.next_round()[..] {
            rounds += 1;
            pairing
                .connected
                .extend(round.iter().filter(|pair| ours[pair.client].port.lid == theirs[pair.server].port.lid));
        }
        let name =
            |pair: &EndpointPair| format!("{}-{}", ours[pair.client].port.device, theirs[pair.server].port.device);
        let mut names: Vec<_> = pairing.connected.iter().map(name).collect();
        names.sort();
        (names, pairing.unpaired(), rounds)
    }

    #[test]
    fn a_slow_rail_is_kept_and_a_slow_network_is_not() {
        let (pairs, left, _) =
            paired(&[(100, 0), (400, 0), (200, 0), (400, 0)], &[(400, 0), (400, 0), (200, 0), (100, 0)]);
        assert_eq!((pairs, left), (["p1-p1", "p2-p2", "p3-p0"].map(String::from).into(), Unpaired::default()));
        let (pairs, ..) = paired(&[(100, 0), (400, 1), (400, 2)], &[(100, 0), (400, 1), (100, 2)]);
        assert_eq!(pairs, ["p1-p1", "p2-p2"]);
    }

    #[test]
    fn a_slow_network_never_stands_in_for_rails_that_are_down() {
        let (pairs, left, _) = paired(&[(400, 0), (0, 0), (25, 0)], &[(400, 0), (400, 0), (25, 0)]);
        assert_eq!((pairs, left.absent.len()), (vec!["p0-p0".into()], 1));
        let (pairs, left, _) = paired(&[(0, 0), (0, 0), (25, 0)], &[(400, 0), (400, 0), (25, 0)]);
        assert_eq!((pairs.len(), left.absent.len()), (0, 2));
    }

    #[test]
    fn one_faster_port_does_not_hide_the_rails() {
        let host = [(100, 0), (100, 1), (100, 2), (100, 3), (400, 4)];
        assert_eq!(paired(&host, &host).0.len(), 5);
    }

    #[test]
    fn a_port_without_a_partner_is_a_fault_only_where_one_was_meant() {
        let three = [(400, 0), (400, 1), (400, 2)];
        let causes = |client: &[_], server: &[_]| {
            let Unpaired { absent, left_out, .. } = paired(client, server).1;
            (
                model::units::join(absent.iter().map(|rail| rail.cause.split([';', '.']).next().unwrap()), ", "),
                left_out.join(", "),
            )
        };
        assert_eq!(causes(&three, &[(0, 2), (400, 1), (400, 0)]), ("the server's p0 is down".into(), "".into()));
        assert_eq!(causes(&[(400, 0), (0, 1), (400, 2)], &three), ("the client's p1 is down".into(), "".into()));
        assert_eq!(causes(&three, &[(400, 0), (400, 9), (400, 2)]).0, "p1 reaches none of the server's free ports");
        assert_eq!(causes(&three, &three[..2]), ("".into(), "the client's p2 has no partner".into()));
        assert_eq!(causes(&[(400, 0), (0, 1)], &three[..1]), ("".into(), "the client's p1 is down".into()));
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 32, ..testing::seeded() })]

        #[test]
        fn isolated_rails_are_found_in_any_order(order in Just(Vec::from_iter(0..8_u16)).prop_shuffle()) {
            let rails = |networks: &[u16]| Vec::from_iter(networks.iter().map(|network| (400, *network)));
            let (pairs, left, rounds) = paired(&rails(&Vec::from_iter(0..8)), &rails(&order));
            let mut expected: Vec<_> = order.iter().enumerate().map(|(at, network)| format!("p{network}-p{at}")).collect();
            expected.sort();
            prop_assert_eq!((pairs, left), (expected, Unpaired::default()));
            prop_assert!(rounds < 16);
        }
    }
}
