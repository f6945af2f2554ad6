//! Which port of this host probes which of a peer's. They are guessed as rails are, by their addresses and names. A pair
//! that has been answered stays, so a port that dies never hides by finding another partner.

use device::pairing::EndpointPair;
use device::rails::RailPairing;
use device::verbs::Heading;
use link::monitor::{FarStation, MonitorCard};
use model::hardware::{Endpoint, RailChoice, SourcePorts};

/// Bounds the work that a peer's card can cause.
const MOST_ENDPOINTS: usize = 256;
const MOST_SPARES: usize = 256;

#[derive(Clone, Copy, PartialEq)]
pub enum Standing {
    Answered,
    Guessed,
    /// It is tried, and not counted, if a guess gets no answer.
    Spare,
}

pub struct PortPair {
    /// This host's, and the peer's.
    pub names: [String; 2],
    pub standing: Standing,
    pub far: FarStation,
    /// Given where they have a choice of paths.
    pub source_ports: Option<[SourcePorts; 2]>,
}

/// Some of the ports of this host and of a peer, each GID with the place of its port.
struct Candidates<'a> {
    cards: [&'a MonitorCard; 2],
    places: [Vec<usize>; 2],
    endpoints: [Vec<Endpoint>; 2],
}

impl<'a> Candidates<'a> {
    fn of(cards: [&'a MonitorCard; 2], is_wanted: impl Fn(usize, &String) -> bool) -> Self {
        let (mut places, mut endpoints) = <([Vec<_>; 2], [Vec<_>; 2])>::default();
        for side in [0, 1] {
            let all = cards[side]
                .ports
                .iter()
                .enumerate()
                .flat_map(|(at, port)| port.endpoints.iter().map(move |end| (at, end)));
            let wanted = all.filter(|(_, end)| is_wanted(side, &end.port.name())).take(MOST_ENDPOINTS);
            (places[side], endpoints[side]) = wanted.map(|(at, end)| (at, end.clone())).unzip();
        }
        Self { cards, places, endpoints }
    }

    /// With `takes_each`, no port is in two of them. Otherwise they are all that could be, the likeliest first.
    fn pairs(&self, rails: &RailChoice, answered: &[[String; 2]], takes_each: bool) -> Vec<EndpointPair> {
        let (ends, unusable) =
            (self.endpoints.each_ref().map(Vec::as_slice), self.cards.map(|card| card.unusable.clone()));
        let Ok(mut pairing) = RailPairing::new(ends, unusable, rails, false) else { return Vec::new() };
        pairing.keep_to(answered);
        let mut pairs = Vec::new();
        while let round @ [_, ..] = &pairing.next_round()[..]
            && pairs.len() < MOST_SPARES
        {
            pairs.extend(round);
            if takes_each {
                pairing.connected.extend(round);
            }
        }
        pairs
    }

    /// Leaves out a pair that is there by other GIDs, and one whose ports are in two partitions.
    fn add(&self, all: &mut Vec<PortPair>, pairs: Vec<EndpointPair>, standing: Standing) {
        for EndpointPair { client, server } in pairs {
            let (local, peer) = (&self.endpoints[0][client], &self.endpoints[1][server]);
            let ports = [&self.cards[0].ports[self.places[0][client]], &self.cards[1].ports[self.places[1][server]]];
            let names = [local.port.name(), peer.port.name()];
            if ports[0].has_left_default_partition != ports[1].has_left_default_partition
                || all.iter().any(|it| it.names == names)
            {
                continue;
            }
            let (out, back) = (Heading::between(local, peer), Heading::between(peer, local));
            all.push(PortPair {
                names,
                standing,
                far: FarStation { ticket: self.cards[1].ticket, qpn: ports[1].qpn, out, back },
                source_ports: local.chooses_its_paths().then(|| ports.map(|port| port.source_ports.clone())),
            });
        }
    }
}

/// The `answered` pairs stay as they are, whatever becomes of their rates or of the other ports.
pub fn between(own: &MonitorCard, theirs: &MonitorCard, rails: &RailChoice, answered: &[[String; 2]]) -> Vec<PortPair> {
    let (cards, mut all) = ([own, theirs], Vec::new());
    let known = Candidates::of(cards, |side, name| answered.iter().any(|pair| pair[side] == *name));
    known.add(&mut all, known.pairs(&RailChoice::Devices(Vec::new()), answered, true), Standing::Answered);
    // A port whose namesake is down at the other end must not take the partner of one that is down here.
    let is_orphan = |side: usize, name: &String| {
        !cards[side].unusable.is_empty() && cards[1 - side].unusable.iter().any(|down| down.name == *name)
    };
    let others = Candidates::of(cards, |side, name| !is_orphan(side, name));
    others.add(&mut all, others.pairs(rails, answered, true), Standing::Guessed);
    others.add(&mut all, others.pairs(rails, answered, false), Standing::Spare);
    all
}
