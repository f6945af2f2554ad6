//! The sentences of a fabric's findings.

use std::collections::BTreeSet;

use model::plan::acceptance::Acceptance;
use model::report::FindingCode;
use model::stats::median;
use model::units::{format_duration, format_gbits, join};

use super::Strategy;
use super::evidence::Evidence;

pub const NO_PARTNER: &str = "it was not measured both ways, since no other host had a working port on its rail. If it is \
    not meant to be a rail, list the others in --rails";

pub fn blind_spots(acceptance: &Acceptance, strategy: &Strategy, has_topology: bool) -> String {
    let spots = [
        (!has_topology).then(|| "which switch or uplink is at fault, for which it needs --topology".into()),
        (!strategy.is_thorough)
            .then(|| "a fault between two ports that were not paired, for which it needs --thorough".into()),
        Some(format!(
            "a fault that comes less often than once in {}, or only under many senders to one port, for which a soak \
             or --pattern incast is needed",
            format_duration(acceptance.duration)
        )),
    ];
    format!("This run cannot see {}.", join(spots.into_iter().flatten(), "; nor "))
}

/// One message for each of a node's faults.
pub fn describe(evidence: &Evidence, node: usize) -> Vec<(FindingCode, String)> {
    let standings = &evidence.standings[node];
    let is_switch = evidence.tier.nodes[node].switch.is_some();
    let codes = BTreeSet::from_iter(standings.iter().flat_map(|standing| &standing.faults).map(|(code, _)| *code));
    let mut messages = Vec::new();
    for code in codes {
        let showing = |side: usize| standings[side].faults.iter().find(|(own, _)| *own == code).map(|(_, flows)| flows);
        let sides: Vec<_> = (0..2).filter_map(|side| Some((side, showing(side)?))).collect();
        let subject = if is_switch { "through its uplinks, each port" } else { "it" };
        let verbs = [
            format!("{subject} sends"),
            if sides.len() == 2 { "receives".into() } else { format!("{subject} receives") },
        ];
        let parts: Vec<_> = sides.iter().map(|(side, flows)| (verbs[*side].as_str(), *flows)).collect();
        let partners = sides.iter().map(|(side, flows)| evidence.partners(flows, *side)).max().unwrap_or(0);
        let proof = match sides.iter().any(|(side, _)| standings[*side].has_good_partners) {
            true if partners == 1 => "It showed with a partner that is good with others".into(),
            true => format!("It showed with {partners} partners that are good with others"),
            false => "No partner was known to be good, so the fault may be at the other end".to_owned(),
        };
        let uplinks = if is_switch && code != FindingCode::Slow { "through its uplinks, " } else { "" };
        messages.push((code, format!("{uplinks}{}. {proof}", in_words(evidence, code, &parts))));
        let congestion = parts
            .iter()
            .flat_map(|(_, flows)| *flows)
            .find_map(|flow| evidence.tier.flows[*flow].reading.congestion_in_words());
        if [FindingCode::Slow, FindingCode::Stalls].contains(&code)
            && !messages.iter().any(|(code, _)| *code == FindingCode::Congestion)
        {
            messages.extend(congestion.map(|message| (FindingCode::Congestion, message)));
        }
    }
    let is_unmeasured =
        |side| evidence.flows_of((node, side)).iter().all(|flow| evidence.tier.flows[*flow].reading.gbits.is_none());
    // Uplinks with no other switch left to run against have had their cause named already.
    if messages.is_empty() && !is_switch && (0..2).any(is_unmeasured) {
        messages.push((FindingCode::NotMeasured, NO_PARTNER.into()));
    }
    messages
}

/// The figure, the limit and the likely cause. Each part has its verb and some flows.
pub fn in_words(evidence: &Evidence, code: FindingCode, parts: &[(&str, &Vec<usize>)]) -> String {
    let flows = &evidence.tier.flows;
    let Some(last) = parts.iter().flat_map(|(_, flows)| flows.iter()).max().map(|flow| &flows[*flow]) else {
        return String::new();
    };
    if let Some(symptom) = last.reading.symptoms.iter().find(|symptom| symptom.code == code) {
        return symptom.text.trim_end_matches('.').into();
    }
    let figure = |(verb, own): &(&str, &Vec<usize>)| {
        let gbits = median(own.iter().filter_map(|flow| flows[*flow].reading.gbits).collect());
        format!("{verb} {}", format_gbits(gbits.unwrap_or(0.0)))
    };
    let least = evidence.least_gbits(last);
    let limit = match last.reading.least_gbits {
        Some(own) if own >= least => last.reading.limit_in_words(),
        _ => format!(
            "{}, since the typical figure is {}",
            format_gbits(least),
            format_gbits(evidence.typical_gbits(last))
        ),
    };
    let cause = match evidence.tier.nodes[last.ends[0]].switch {
        Some(_) => "suspect an uplink that is down or has trained low, or the routing".into(),
        None => last.reading.cause_of_slowness(),
    };
    format!("{}, where the limit is {limit}; {cause}", join(parts.iter().map(figure), " and "))
}
