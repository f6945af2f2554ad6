//! Which port of this host probes which of a peer's. They are paired as rails are, but by their addresses and names
//! alone, since a port that is tried with others until it gets through would hide its own fault.

use device::rails::RailPairing;
use device::verbs::Heading;
use link::monitor::{FarStation, MonitorCard};
use model::hardware::{Endpoint, RailChoice, SourcePorts};

/// Bounds the work that a peer's card can cause.
const MOST_ENDPOINTS: usize = 256;

pub struct PortPair {
    /// This host's, and the peer's.
    pub names: [String; 2],
    pub far: FarStation,
    /// Given where they have a choice of paths.
    pub source_ports: Option<[SourcePorts; 2]>,
}

fn endpoints(card: &MonitorCard, is_wanted: impl Fn(&String) -> bool) -> (Vec<usize>, Vec<Endpoint>) {
    let all = card.ports.iter().enumerate().flat_map(|(at, port)| port.endpoints.iter().map(move |end| (at, end)));
    all.filter(|(_, end)| is_wanted(&end.port.name())).take(MOST_ENDPOINTS).map(|(at, end)| (at, end.clone())).unzip()
}

/// The `known` pairs stay as they are, whatever becomes of their rates or of the other ports.
pub fn between(own: &MonitorCard, theirs: &MonitorCard, rails: &RailChoice, known: &[[String; 2]]) -> Vec<PortPair> {
    let cards = [own, theirs];
    let is_known = |side: usize, name: &String| known.iter().any(|pair| pair[side] == *name);
    // A port whose namesake is down at the other end must not take the partner of one that is down here.
    let is_orphan = |side: usize, name: &String| {
        !cards[side].unusable.is_empty() && cards[1 - side].unusable.iter().any(|down| down.name == *name)
    };
    let mut pairs = likeliest(cards, rails, known, |side, name| !is_orphan(side, name));
    pairs.retain(|pair| !known.contains(&pair.names));
    pairs.extend(likeliest(cards, &RailChoice::Devices(Vec::new()), known, is_known));
    pairs
}

fn likeliest(
    [own, theirs]: [&MonitorCard; 2],
    rails: &RailChoice,
    known: &[[String; 2]],
    is_wanted: impl Fn(usize, &String) -> bool,
) -> Vec<PortPair> {
    let (own_places, client) = endpoints(own, |name| is_wanted(0, name));
    let (their_places, server) = endpoints(theirs, |name| is_wanted(1, name));
    let unusable = [own.unusable.clone(), theirs.unusable.clone()];
    let Ok(mut pairing) = RailPairing::new([&client, &server], unusable, rails, false) else { return Vec::new() };
    pairing.keep_to(known);
    while let round @ [_, ..] = &pairing.next_round()[..] {
        pairing.connected.extend(round);
    }
    let mut pairs = Vec::new();
    for pair in &pairing.connected {
        let (local, peer) = (&client[pair.client], &server[pair.server]);
        let ports = [&own.ports[own_places[pair.client]], &theirs.ports[their_places[pair.server]]];
        let (out, back) = (Heading::between(local, peer), Heading::between(peer, local));
        pairs.push(PortPair {
            names: [local.port.name(), peer.port.name()],
            far: FarStation { ticket: theirs.ticket, qpn: ports[1].qpn, out, back },
            source_ports: local.chooses_its_paths().then(|| ports.map(|port| port.source_ports.clone())),
        });
    }
    pairs
}
