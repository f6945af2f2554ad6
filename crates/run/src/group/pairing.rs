//! Finding the ports of each route: the fastest pair that connects, or with `--rails` each port with the one that it
//! reaches. The routes of a step are tried together.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use device::pairing::{EndpointPair, rank};
use device::rails::RailPairing;
use link::{FlowEnd, Leader};
use model::error::{Error, Kind, Result, failed, usage};
use model::hardware::{Endpoint, RailChoice, Unpaired, UnusablePort};
use model::units::{join, printable};

use super::session::Session;
use crate::{Pairing, RailPorts, Route};

const MOST_NAMED_PAIRS: usize = 4;
/// A probe opens its device, so a rank takes part in only so many searches at once.
const MOST_SEARCHES_OF_A_RANK: usize = 2;

/// What a search has found. Its ports may not be open yet.
#[derive(Default)]
pub struct Choice {
    pub pairs: Vec<EndpointPair>,
    pub unpaired: Option<Unpaired>,
    pub unreachable: Vec<String>,
    pub dead_addresses: Vec<String>,
    /// Given where there was a choice.
    pub chosen_as: Option<&'static str>,
    took_probes: bool,
}

/// Two ranks, and the ports of the client's that may be used.
pub struct Wish {
    pub ranks: [u32; 2],
    pub client_ports: Option<Vec<usize>>,
    pub names: Option<[String; 2]>,
}

enum Search<'a> {
    /// The pairs are tried in turn, the best first.
    OnePort {
        pairs: Vec<EndpointPair>,
        failures: Vec<Error>,
        has_connected: bool,
    },
    Rails {
        pairing: Box<RailPairing<'a>>,
        first_fault: Option<Error>,
        failed: Vec<EndpointPair>,
    },
}

/// The active ports that were not chosen, as in "mlx5_0 (25 Gbit/s RoCE)".
pub fn other_ports(offered: &[Endpoint], chosen: &[usize]) -> Vec<String> {
    let mut others: Vec<_> = offered.iter().map(|endpoint| &endpoint.port).collect();
    others.retain(|port| !chosen.iter().any(|at| port.is_same(&offered[*at].port)));
    others.sort_by_key(|port| (port.attachment.position, port.port));
    others.dedup_by(|a, b| a.is_same(b));
    others.iter().map(|port| format!("{} ({})", port.name(), port.kind())).collect()
}

fn abridged(mut pairs: Vec<String>) -> Vec<String> {
    if let more @ 1.. = pairs.len().saturating_sub(MOST_NAMED_PAIRS) {
        pairs.splice(MOST_NAMED_PAIRS.., [format!("and {more} more")]);
    }
    pairs
}

/// Those that passed nothing between two ports that other addresses then connected.
fn dead_addresses([client, server]: [&[Endpoint]; 2], failed: &[EndpointPair], chosen: &[EndpointPair]) -> Vec<String> {
    let mut dead = Vec::new();
    for pair in failed {
        let (ours, theirs) = (&client[pair.client], &server[pair.server]);
        let has_same_ports = |other: &EndpointPair| {
            client[other.client].port.is_same(&ours.port) && server[other.server].port.is_same(&theirs.port)
        };
        if let (Some(from), Some(to), true) = (&ours.gid, &theirs.gid, chosen.iter().any(has_same_ports)) {
            dead.push(format!("{} to {}", from.ip(), to.ip()));
        }
    }
    abridged(dead)
}

impl Wish {
    pub fn ends(&self, pair: EndpointPair) -> [FlowEnd; 2] {
        [FlowEnd { rank: self.ranks[0], port: pair.client }, FlowEnd { rank: self.ranks[1], port: pair.server }]
    }

    fn wants_rails<'a>(&self, leader: &'a Leader) -> Option<&'a RailChoice> {
        if self.names.is_some() { None } else { leader.rank.config.selection.rails.as_ref() }
    }

    fn start<'a>(&self, leader: &'a Leader, unusable: &BTreeMap<u32, Vec<UnusablePort>>) -> Result<Search<'a>> {
        let selection = &leader.rank.config.selection;
        let [client, server] = self.ranks.map(|rank| leader.offered(rank));
        if let Some(choice) = self.wants_rails(leader) {
            let mut pairing = RailPairing::new(
                [client, server],
                self.ranks.map(|rank| unusable[&rank].clone()),
                choice,
                leader.is_local,
            )?;
            pairing.keep_to(&selection.known_rails);
            return Ok(Search::Rails { pairing: Box::new(pairing), first_fault: None, failed: Vec::new() });
        }
        let is_named =
            |side: usize, end: &Endpoint| self.names.as_ref().is_none_or(|names| names[side] == end.port.name());
        let is_allowed = |place: usize| self.client_ports.as_ref().is_none_or(|ports| ports.contains(&place));
        let fits_options = |end: &Endpoint| {
            selection.server_device.as_ref().is_none_or(|name| end.port.device == *name)
                && selection.server_port.is_none_or(|port| end.port.port == port)
        };
        let (our_places, ours): (Vec<_>, Vec<_>) =
            client.iter().cloned().enumerate().filter(|(place, end)| is_named(0, end) && is_allowed(*place)).unzip();
        let (their_places, theirs): (Vec<_>, Vec<_>) =
            server.iter().cloned().enumerate().filter(|(_, end)| is_named(1, end) && fits_options(end)).unzip();
        if let (Some(name), []) = (&selection.server_device, &*theirs) {
            let names = BTreeSet::from_iter(server.iter().map(|end| printable(&end.port.device)));
            return Err(usage!(
                "--server-device {name:?} is not among the active devices that the server offers: {}",
                join(names, ", ")
            ));
        }
        let in_offers =
            |pair: EndpointPair| EndpointPair { client: our_places[pair.client], server: their_places[pair.server] };
        let pairs: Vec<_> = rank(&ours, &theirs)?.into_iter().map(in_offers).collect();
        // With `--local`, both ends take the same port.
        let has_connected = pairs.len() == 1 || leader.is_local && selection.server_device.is_none();
        Ok(Search::OnePort { pairs, failures: Vec::new(), has_connected })
    }

    fn finish(&self, leader: &Leader, search: Search, took_probes: bool) -> Result<Choice> {
        let [client, server] = self.ranks.map(|rank| leader.offered(rank));
        match search {
            Search::OnePort { pairs, failures, .. } => {
                let name = |pair: &EndpointPair| {
                    format!("{} to {}", client[pair.client].port.name(), printable(&server[pair.server].port.name()))
                };
                let mbits = |pair: &EndpointPair| client[pair.client].mbits().min(server[pair.server].mbits());
                // Two ports may be tried by several of their addresses.
                let names = |pairs: &mut dyn Iterator<Item = &EndpointPair>| {
                    let mut names: Vec<_> = pairs.map(name).collect();
                    names.dedup();
                    names
                };
                let Some(chosen) = pairs.get(failures.len()) else {
                    if !failures[0].own_ends().is_empty() {
                        return Err(failures[0].clone().with_kind(Kind::Failed));
                    }
                    let tried = abridged(names(&mut pairs.iter())).join(", ");
                    let advice = client[pairs[0].client].port.path_advice();
                    return Err(failed!(
                        "no pair of ports connects ({tried}). Of the first: {}. {advice}",
                        failures[0].message()
                    ));
                };
                let chosen_as = match (names(&mut pairs.iter()).len(), took_probes) {
                    (1, _) if other_ports(client, &[chosen.client]).is_empty() => None,
                    (1, _) => Some("the only ports that fit each other"),
                    (_, false) => Some("the fastest ports"),
                    (_, true) => Some("the fastest ports that connect"),
                };
                let mut faster = pairs[..failures.len()].iter().filter(|pair| mbits(pair) > mbits(chosen));
                Ok(Choice {
                    pairs: vec![*chosen],
                    unpaired: None,
                    unreachable: abridged(names(&mut faster)),
                    dead_addresses: dead_addresses([client, server], &pairs[..failures.len()], &[*chosen]),
                    chosen_as,
                    took_probes,
                })
            }
            Search::Rails { pairing, first_fault, failed } => {
                let unpaired = pairing.unpaired();
                let mut pairs = pairing.connected;
                if pairs.is_empty() {
                    if let Some(fault) = first_fault.clone().filter(|fault| !fault.own_ends().is_empty()) {
                        return Err(fault.with_kind(Kind::Failed));
                    }
                    let is_servers =
                        first_fault.is_none() && unpaired.absent.first().is_some_and(|rail| rail.is_servers);
                    let causes = first_fault.map(|fault| fault.message().to_owned()).into_iter();
                    let causes =
                        causes.chain(unpaired.absent.first().map(|rail| rail.cause.clone())).chain(unpaired.left_out);
                    let causes = printable(&join(causes, "; "));
                    let error = failed!("no rail connects: {causes}. To measure other ports, list them in --rails");
                    return Err(match leader.group.control(self.ranks[1]) {
                        Some(server) if is_servers => error.on(server.peer_name()),
                        _ => error,
                    });
                }
                pairs.sort_by_key(|pair| {
                    let port = &client[pair.client].port;
                    let listed_at = match self.wants_rails(leader) {
                        Some(RailChoice::Devices(names)) => names.iter().position(|name| *name == port.device),
                        _ => None,
                    };
                    (listed_at, port.attachment.position, port.port)
                });
                let dead_addresses = dead_addresses([client, server], &failed, &pairs);
                Ok(Choice { pairs, unpaired: Some(unpaired), dead_addresses, took_probes, ..Choice::default() })
            }
        }
    }
}

impl Search<'_> {
    /// The pairs to try at once. None once the search is over.
    fn next_round(&mut self) -> Vec<EndpointPair> {
        match self {
            Self::OnePort { has_connected: true, .. } => Vec::new(),
            Self::OnePort { pairs, failures, .. } => Vec::from_iter(pairs.get(failures.len()).copied()),
            Self::Rails { pairing, .. } => pairing.next_round(),
        }
    }

    fn record(&mut self, pair: EndpointPair, fault: Option<Error>) {
        match (self, fault) {
            (Self::OnePort { has_connected, .. }, None) => *has_connected = true,
            (Self::OnePort { failures, .. }, Some(fault)) => failures.push(fault),
            (Self::Rails { pairing, .. }, None) => pairing.connected.push(pair),
            (Self::Rails { first_fault, failed, .. }, Some(fault)) => {
                first_fault.get_or_insert(fault);
                failed.push(pair);
            }
        }
    }
}

/// For each wish its ports, or why it has none. The outer error ends the session.
pub fn choose(leader: &mut Leader, wishes: &[Wish]) -> Result<Vec<Result<Choice>>> {
    let mut unusable = BTreeMap::new();
    for wish in wishes {
        if wish.wants_rails(leader).is_some() {
            for rank in wish.ranks {
                unusable.insert(rank, leader.unusable(rank)?);
            }
        }
    }
    let mut choices = BTreeMap::new();
    let mut waiting = Vec::from_iter(0..wishes.len());
    let mut open = Vec::new();
    while choices.len() < wishes.len() {
        let mut busy = BTreeMap::<u32, usize>::new();
        let mut probes = Vec::new();
        let mut later = Vec::new();
        let mut still_open = Vec::new();
        let begun = open.drain(..).map(|(place, search)| (place, Some(search)));
        for (place, search) in begun.chain(waiting.drain(..).map(|place| (place, None))) {
            let wish: &Wish = &wishes[place];
            let took_probes = search.is_some();
            if !took_probes && wish.ranks.iter().any(|rank| busy.get(rank) >= Some(&MOST_SEARCHES_OF_A_RANK)) {
                later.push(place);
                continue;
            }
            let mut search: Search = match search.map_or_else(|| wish.start(leader, &unusable), Ok) {
                Ok(search) => search,
                Err(error) => {
                    choices.insert(place, Err(error));
                    continue;
                }
            };
            let round = search.next_round();
            if round.is_empty() {
                choices.insert(place, wish.finish(leader, search, took_probes));
                continue;
            }
            for rank in wish.ranks {
                *busy.entry(rank).or_default() += 1;
            }
            probes.extend(round.into_iter().map(|pair| (still_open.len(), wish.ends(pair), pair)));
            still_open.push((place, search));
        }
        (open, waiting) = (still_open, later);
        if !probes.is_empty() {
            let faults = leader.probe(
                &Vec::from_iter(probes.iter().map(|(_, ends, _)| *ends)),
                leader.rank.config.selection.probing,
            )?;
            for ((search, _, pair), fault) in probes.into_iter().zip(faults) {
                open[search].1.record(pair, fault);
            }
        }
    }
    Ok(choices.into_values().collect())
}

/// Its ports have been opened.
pub fn pairing_of(leader: &Leader, rails: Vec<Vec<FlowEnd>>, choice: Choice) -> Result<Pairing> {
    let [client, server] = [rails[0][0].rank, rails[0][1].rank];
    let mut pairing = Pairing {
        rails: Vec::new(),
        hops: Vec::new(),
        unpaired: choice.unpaired,
        unreachable: choice.unreachable,
        dead_addresses: choice.dead_addresses,
        shares_kernel: leader.share_kernel(client, server),
        server_gpu: leader.introduction(server).and_then(|server| server.server_gpu),
    };
    for ends in rails {
        let endpoints: Vec<_> = ends
            .iter()
            .map(|end| leader.opened(*end))
            .collect::<Option<_>>()
            .ok_or_else(|| failed!("a port is not open"))?;
        if endpoints[0].port.is_simulated() && ends.iter().any(|end| !leader.share_kernel(client, end.rank)) {
            return Err(usage!("the shm device is shared memory, so both ends must be on one host"));
        }
        pairing.rails.push(RailPorts { ends, endpoints });
    }
    Ok(pairing)
}

impl Session {
    /// A pair has found its ports when it connected, so only a mesh searches here.
    pub fn pair(&mut self, routes: &[Route]) -> Result<Vec<Result<Rc<Pairing>>>> {
        if let [route @ Route { collective: Some(op), .. }] = routes {
            return Ok(vec![self.pair_hops(*op, route)?]);
        }
        let mut found: Vec<_> = routes
            .iter()
            .map(|route| self.loss_on(route).map(Err).or_else(|| self.pairings.get(route).cloned().map(Ok)))
            .collect();
        let places = Vec::from_iter((0..routes.len()).filter(|place| found[*place].is_none()));
        let wish = |place: &usize| {
            let route = &routes[*place];
            Wish { ranks: [route.client, route.servers[0]], client_ports: None, names: route.ports.clone() }
        };
        let wishes: Vec<_> = places.iter().map(wish).collect();
        let choices = choose(&mut self.leader, &wishes)?;
        let mut closed = BTreeMap::<u32, BTreeSet<usize>>::new();
        for (wish, choice) in wishes.iter().zip(&choices) {
            for end in choice.iter().flat_map(|choice| &choice.pairs).flat_map(|pair| wish.ends(*pair)) {
                if self.leader.opened(end).is_none() {
                    closed.entry(end.rank).or_default().insert(end.port);
                }
            }
        }
        let hosts =
            self.leader.open(&closed.into_iter().map(|(rank, ports)| (rank, Vec::from_iter(ports))).collect())?;
        for ((place, wish), choice) in places.into_iter().zip(wishes).zip(choices) {
            let route = &routes[place];
            let pairing = choice.and_then(|choice| {
                let took_probes = choice.took_probes;
                let rails = choice.pairs.iter().map(|pair| wish.ends(*pair).into()).collect();
                let not_opened = || wish.ranks.iter().find_map(|rank| hosts.get(rank)?.as_ref().err().cloned());
                let pairing =
                    Rc::new(pairing_of(&self.leader, rails, choice).map_err(|error| not_opened().unwrap_or(error))?);
                if took_probes {
                    self.pairings.insert(route.clone(), pairing.clone());
                }
                Ok(pairing)
            });
            found[place] = Some(self.loss_on(route).map_or(pairing, Err));
        }
        Ok(found.into_iter().flatten().collect())
    }

    pub fn loss_on(&self, route: &Route) -> Option<Error> {
        route.ranks().find_map(|rank| self.leader.group.loss_as_fault(rank))
    }
}
