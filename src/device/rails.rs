//! Which ports are a host's rails, and which of the server's each should be tried with.

use serde::{Deserialize, Serialize};

use super::pairing::{EndpointPair, by_likelihood};
use super::{Endpoint, LinkLayer, Port};
use crate::error::{Result, usage};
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
}

/// A rail that cannot run at all. An end that is not known has no name.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AbsentRail {
    pub client: Option<String>,
    pub server: Option<String>,
    pub cause: String,
}

/// What became of the ports that got no partner.
#[derive(Debug, Default, PartialEq)]
pub struct Unpaired {
    pub absent: Vec<AbsentRail>,
    /// Those that may be meant to stay unused, each with its state.
    pub left_out: Vec<String>,
}

fn network(port: &Port) -> (LinkLayer, bool) {
    (port.link_layer, port.attachment.iwarp)
}

/// The pairing of rails, as rounds of probes find out which ports reach each other.
pub struct RailPairing<'a> {
    client: &'a [Endpoint],
    server: &'a [Endpoint],
    is_listed: bool,
    /// For each endpoint of the client and of the server, whether it is meant to be a rail.
    is_rail: [Vec<bool>; 2],
    /// The likeliest first.
    untried: Vec<EndpointPair>,
    pub connected: Vec<EndpointPair>,
}

impl<'a> RailPairing<'a> {
    /// With `is_local`, each port is paired with itself.
    pub fn new(client: &'a [Endpoint], server: &'a [Endpoint], choice: &RailChoice, is_local: bool) -> Result<Self> {
        let mut untried = by_likelihood(client, server)?;
        untried.retain(|pair| !is_local || client[pair.client].port.is_same(&server[pair.server].port));
        let mbits = |pair: &EndpointPair| client[pair.client].mbits().min(server[pair.server].mbits());
        let top = untried.iter().map(mbits).max().unwrap_or(0);
        let of_top = || untried.iter().filter(|pair| mbits(pair) == top).map(|pair| network(&client[pair.client].port));
        let usual = of_top().rev().max_by_key(|kind| of_top().filter(|other| other == kind).count());
        let is_listed = *choice != RailChoice::All;
        // A link that trained at half its rate is a rail with a fault. A slower port that carries the control
        // connection is the management network's.
        let may_be_rail = |end: &Endpoint| Some(network(&end.port)) == usual && !(end.on_route && end.mbits() < top);
        let is_fast = |end: &Endpoint| may_be_rail(end) && 2 * end.mbits() >= top;
        let ends = |pair: &EndpointPair| [&client[pair.client], &server[pair.server]];
        untried
            .retain(|pair| is_listed || ends(pair).into_iter().all(may_be_rail) && ends(pair).into_iter().any(is_fast));
        untried.sort_by_key(|pair| is_fast(ends(pair)[0]) != is_fast(ends(pair)[1]));
        if is_listed && client.iter().any(|end| end.port.attachment.iwarp != client[0].port.attachment.iwarp) {
            return Err(usage!("iWARP connects in its own way, so --rails cannot mix it with others; run them apart"));
        }
        let is_rail = [
            client.iter().map(|end| is_listed || is_fast(end)).collect(),
            server.iter().map(|end| !is_listed && is_fast(end)).collect(),
        ];
        Ok(Self { client, server, is_listed, is_rail, untried, connected: Vec::new() })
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

    /// A port that is down may just have no cable. It is a rail if it was listed, or if the other end has
    /// a rail to spare. `unusable` are the client's and the server's.
    pub fn unpaired(&self, mut unusable: [Vec<UnusablePort>; 2]) -> Unpaired {
        const ENDS: [&str; 2] = ["client", "server"];
        let mut alone = [0, 1].map(|side| self.alone(side));
        let mut found = Unpaired::default();
        let mut add = |side: usize, own: Option<String>, other: Option<String>, cause: String| {
            let (client, server) = if side == 0 { (own, other) } else { (other, own) };
            found.absent.push(AbsentRail { client, server, cause });
        };
        let state = |side: usize, port: &UnusablePort| format!("the {}'s {} is {}", ENDS[side], port.name, port.state);
        let cause = |side, port: &UnusablePort| state(side, port) + "; check its cable, its switch port and `ibstat`";
        // Names say most, and after them a port's being down.
        for needs_same_name in [true, false] {
            for side in [0, 1] {
                alone[side].retain(|name| {
                    let at = unusable[1 - side].iter().position(|port| !needs_same_name || port.name == *name);
                    let Some(down) = at.map(|at| unusable[1 - side].remove(at)) else { return true };
                    add(side, Some(name.clone()), Some(down.name.clone()), cause(1 - side, &down));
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
            add(0, Some(name), at.map(|at| theirs.remove(at)), cause);
        }
        if self.is_listed {
            unusable[0].iter().for_each(|port| add(0, Some(port.name.clone()), None, cause(0, port)));
            return found;
        }
        for side in [0, 1] {
            found.left_out.extend(unusable[side].iter().map(|port| state(side, port)));
            found.left_out.extend(alone[side].iter().map(|name| format!("the {}'s {name} has no partner", ENDS[side])));
        }
        found
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::device::{Attachment, PortSelection, shm};

    /// Ports of the given rates, named by their place. The LID stands for the network that each is on.
    fn host(ports: &[(u32, u16)]) -> Vec<Endpoint> {
        let port = |(position, (gbits, lid)): (u32, &(u32, u16))| Port {
            device: format!("p{position}"),
            link_layer: LinkLayer::Infiniband,
            link_gbits: Some((*gbits).into()),
            state: if *gbits == 0 { "down" } else { Port::ACTIVE }.into(),
            lid: *lid,
            attachment: Attachment { position: Some(position), ..Attachment::default() },
            ..shm::port()
        };
        PortSelection::default().narrow((0..).zip(ports).map(port).collect()).unwrap()
    }

    /// The pairs by name, what is left, and the number of rounds.
    fn paired(client: &[(u32, u16)], server: &[(u32, u16)]) -> (Vec<String>, Unpaired, usize) {
        let (ours, theirs) = (host(client), host(server));
        let mut pairing = RailPairing::new(&ours, &theirs, &RailChoice::All, false).unwrap();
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
        let down = [client, server].map(|ports| {
            let places = (0..ports.len()).filter(|at| ports[*at].0 == 0);
            places.map(|at| UnusablePort { name: format!("p{at}"), state: "down".into() }).collect()
        });
        (names, pairing.unpaired(down), rounds)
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
    fn a_port_without_a_partner_is_a_fault_only_where_one_was_meant() {
        let three = [(400, 0), (400, 1), (400, 2)];
        let causes = |client: &[_], server: &[_]| {
            let Unpaired { absent, left_out } = paired(client, server).1;
            (
                crate::units::join(absent.iter().map(|rail| rail.cause.split([';', '.']).next().unwrap()), ", "),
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
        #![proptest_config(ProptestConfig { cases: 32, ..crate::testing::seeded() })]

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
