//! How the two ends agree on their ports: the fastest pair that connects.

use device::PortSelection;
use device::pairing::{EndpointPair, rank};
use model::error::{Result, failed, usage};
use model::hardware::{Endpoint, Unpaired};
use model::plan::Role;
use model::units::{join, printable};

use super::probe::probe;
use crate::control::Control;
use crate::control::messages::{OfferedPort, PortChoice, PortOffer, UnusablePorts};

/// Far more than a client asks for.
const MOST_PROBES: usize = 256;
const MOST_NAMED_PAIRS: usize = 4;

/// One end's ports, and what a person should know of how they were chosen.
#[derive(Default)]
pub struct ChosenPorts {
    pub ports: Vec<Endpoint>,
    pub others: Vec<String>,
    pub chosen_as: Option<String>,
    /// Pairs that were faster, and did not connect.
    pub unreachable: Vec<String>,
    /// Given with `--rails`.
    pub rails: Option<Unpaired>,
}

impl ChosenPorts {
    pub(super) fn of(candidates: &[Endpoint], chosen: &[usize]) -> Self {
        let mut others: Vec<_> = candidates.iter().map(|endpoint| &endpoint.port).collect();
        others.retain(|port| !chosen.iter().any(|at| port.is_same(&candidates[*at].port)));
        others.sort_by_key(|port| (port.attachment.position, port.port));
        others.dedup_by(|a, b| a.is_same(b));
        let others = others.iter().map(|port| format!("{} ({})", port.name(), port.kind())).collect();
        Self { ports: chosen.iter().map(|at| candidates[*at].clone()).collect(), others, ..Self::default() }
    }
}

fn abridged(mut pairs: Vec<String>) -> Vec<String> {
    if let more @ 1.. = pairs.len().saturating_sub(MOST_NAMED_PAIRS) {
        pairs.splice(MOST_NAMED_PAIRS.., [format!("and {more} more")]);
    }
    pairs
}

/// With `is_local`, both ends take the same port.
pub fn as_client(
    control: &Control,
    PortOffer(offer): PortOffer,
    ours: &[Endpoint],
    selection: &PortSelection,
    is_local: bool,
) -> Result<ChosenPorts> {
    let (server_device, how) = (selection.server_device.as_deref(), selection.probing);
    let takes_probes = offer.iter().all(|offered| offered.takes_probes);
    let offered = offer.iter().map(|offered| offered.endpoint.clone()).enumerate();
    let offered = offered.filter(|(_, end)| selection.server_port.is_none_or(|port| end.port.port == port));
    let (places, theirs): (Vec<_>, Vec<_>) =
        offered.filter(|(_, end)| server_device.is_none_or(|name| end.port.device == name)).unzip();
    if let (Some(name), []) = (server_device, &*theirs) {
        let names: std::collections::BTreeSet<_> =
            offer.iter().map(|offered| printable(&offered.endpoint.port.device)).collect();
        return Err(usage!(
            "--server-device {name:?} is not among the active devices that the server offers: {}",
            join(names, ", ")
        ));
    }
    let mut pairs = rank(ours, &theirs)?;
    let ends = |pair: &EndpointPair| (&ours[pair.client], &theirs[pair.server]);
    let mbits = |pair: &EndpointPair| ends(pair).0.mbits().min(ends(pair).1.mbits());
    let name =
        |pair: &EndpointPair| format!("{} to {}", ends(pair).0.port.name(), printable(&ends(pair).1.port.name()));
    let mut failures = Vec::new();
    let (chosen, chosen_as) = match pairs[..] {
        [only] => (only, "the only ports that fit each other"),
        [best, ..] if is_local && server_device.is_none() => (best, "the fastest ports"),
        _ if !takes_probes => {
            pairs.sort_by_key(|pair| !(ends(pair).0.on_route && ends(pair).1.on_route));
            (pairs[0], "the likeliest to connect, since this server's release cannot try them")
        }
        _ => {
            for pair in &pairs {
                control.send(&PortChoice::Probes { probes: vec![places[pair.server]], how })?;
                let faults = probe(control, Role::Client, [ends(pair).0.clone()].into_iter(), how)?;
                let Some(cause) = faults.into_iter().flatten().next() else { break };
                failures.push((*pair, cause));
            }
            let Some(connected) = pairs.get(failures.len()) else {
                let tried = abridged(pairs.iter().map(name).collect()).join(", ");
                let advice = ends(&pairs[0]).0.port.path_advice();
                return Err(failed!(
                    "no pair of ports connects ({tried}). Of the first: {}. {advice}",
                    failures[0].1.message()
                ));
            };
            (*connected, "the fastest ports that connect")
        }
    };
    control.send(&PortChoice::Final(places[chosen.server]))?;
    let choice = ChosenPorts::of(ours, &[chosen.client]);
    let had_choice = !choice.others.is_empty() || pairs.len() > 1;
    let faster = failures.iter().filter(|(pair, _)| mbits(pair) > mbits(&chosen));
    Ok(ChosenPorts {
        chosen_as: had_choice.then(|| chosen_as.into()),
        unreachable: abridged(faster.map(|(pair, _)| name(pair)).collect()),
        ..choice
    })
}

pub fn as_server(control: &Control, selection: &PortSelection) -> Result<ChosenPorts> {
    let ours = &selection.candidates(control.local_ip)?;
    let were_offered =
        |places: &[usize]| (1..=ours.len()).contains(&places.len()) && places.iter().all(|place| *place < ours.len());
    let offered = |endpoint: &Endpoint| OfferedPort { endpoint: endpoint.clone(), takes_probes: true };
    control.send(&PortOffer(ours.iter().map(offered).collect()))?;
    for _ in 0..MOST_PROBES {
        match control.receive()? {
            PortChoice::Final(place) if place < ours.len() => return Ok(ChosenPorts::of(ours, &[place])),
            PortChoice::Rails { rails, absent } if were_offered(&rails) => {
                let unpaired = Unpaired { absent, ..Unpaired::default() };
                return Ok(ChosenPorts { rails: Some(unpaired), ..ChosenPorts::of(ours, &rails) });
            }
            PortChoice::Probes { probes, how } if were_offered(&probes) => {
                _ = probe(control, Role::Server, probes.iter().map(|place| ours[*place].clone()), how)?
            }
            PortChoice::ListUnusable { .. } => control.send(&UnusablePorts(selection.unusable(ours)?))?,
            _ => return Err(failed!("the client chose a port that was not offered")),
        }
    }
    Err(failed!("the client tried ports {MOST_PROBES} times, and chose none"))
}
