//! How the two ends agree on their rails: each port with the one that it reaches.

use device::PortSelection;
use device::rails::RailPairing;
use model::error::{Result, failed, require};
use model::hardware::{Endpoint, RailChoice, Unpaired};
use model::plan::Role;
use model::units::{join, printable};

use super::port_choice::ChosenPorts;
use super::probe::probe;
use crate::control::Control;
use crate::control::messages::{PortChoice, PortOffer, UnusablePorts};

pub fn as_client(
    control: &Control,
    PortOffer(offer): PortOffer,
    ours: &[Endpoint],
    selection: &PortSelection,
    choice: &RailChoice,
    is_local: bool,
) -> Result<ChosenPorts> {
    require!(
        offer.iter().all(|offered| offered.takes_probes),
        "the server's rdmabench is the first release, which runs on one port; update it, or leave out --rails"
    );
    let theirs: Vec<_> = offer.into_iter().map(|offered| offered.endpoint).collect();
    control.send(&PortChoice::ListUnusable { list_unusable: true })?;
    let UnusablePorts(unusable) = control.receive()?;
    let mut pairing = RailPairing::new([ours, &theirs], [selection.unusable(ours)?, unusable], choice, is_local)?;
    pairing.keep_to(&selection.known_rails);
    let mut first_fault = None;
    while let round @ [_, ..] = &pairing.next_round()[..] {
        let how = selection.probing;
        control.send(&PortChoice::Probes { probes: round.iter().map(|pair| pair.server).collect(), how })?;
        let faults = probe(control, Role::Client, round.iter().map(|pair| ours[pair.client].clone()), how)?;
        pairing.connected.extend(round.iter().zip(&faults).filter(|(_, fault)| fault.is_none()).map(|(pair, _)| pair));
        first_fault = first_fault.or(faults.into_iter().flatten().next());
    }
    let Unpaired { absent, left_out, alone } = pairing.unpaired();
    let mut pairs = pairing.connected;
    if pairs.is_empty() {
        let causes = first_fault.map(|fault| fault.message().to_owned()).into_iter();
        let causes = causes.chain(absent.first().map(|rail| rail.cause.clone())).chain(left_out);
        return Err(failed!(
            "no rail connects: {}. To measure other ports, list them in --rails",
            printable(&join(causes, "; "))
        ));
    }
    let listed_at = |end: &Endpoint| match choice {
        RailChoice::All => None,
        RailChoice::Devices(names) => names.iter().position(|name| *name == end.port.device),
    };
    pairs.sort_by_key(|pair| {
        let end = &ours[pair.client];
        (listed_at(end), end.port.attachment.position, end.port.port)
    });
    control
        .send(&PortChoice::Rails { rails: pairs.iter().map(|pair| pair.server).collect(), absent: absent.clone() })?;
    let places: Vec<_> = pairs.iter().map(|pair| pair.client).collect();
    Ok(ChosenPorts { rails: Some(Unpaired { absent, left_out, alone }), ..ChosenPorts::of(ours, &places) })
}
