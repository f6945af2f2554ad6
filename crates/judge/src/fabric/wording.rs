//! The sentences of a fabric's findings.

use std::collections::BTreeSet;

use model::plan::Role;
use model::plan::acceptance::Acceptance;
use model::report::{Finding, FindingCode};
use model::stats::median;
use model::units::{format_duration, format_gbits, join};

use super::Strategy;
use super::evidence::Evidence;
use super::findings::NodeFault;

/// Some flows that have one fault, with the words that go before their bandwidth.
pub struct Showing<'a> {
    pub verb: String,
    pub flows: &'a [usize],
}

pub fn blind_spots(acceptance: &Acceptance, strategy: &Strategy, has_topology: bool) -> String {
    let mut spots = Vec::new();
    if !has_topology {
        spots.push("which switch or uplink is at fault, for which it needs --topology".into());
    }
    if !strategy.is_thorough {
        spots.push("a fault between two ports that were not paired, for which it needs --thorough".into());
    }
    spots.push(format!(
        "a fault that comes less often than once in {}, or only under many senders to one port, for which a soak or \
         `mesh bw --pattern incast` is needed",
        format_duration(acceptance.duration)
    ));
    format!("This run cannot see {}.", spots.join("; nor "))
}

/// All that the flows show of one node.
pub fn describe_node(evidence: &Evidence, node: usize) -> Vec<NodeFault> {
    let all = evidence.surest_faults(node).into_iter();
    let mut findings = Vec::new();
    for code in BTreeSet::from_iter(all.clone().map(|fault| fault.code)) {
        findings.push(describe_fault(evidence, node, code));
    }
    let hindered = all.filter(|fault| matches!(fault.code, FindingCode::Slow | FindingCode::Stalls));
    let mut readings = hindered.flat_map(|fault| &fault.flows).map(|flow| &evidence.tier.flows[*flow].reading);
    findings.extend(
        readings.find_map(|reading| reading.congestion_finding()).map(|finding| NodeFault::unplaced(node, finding)),
    );
    if findings.is_empty() {
        findings.extend((0..2).filter_map(|side| hindrance(evidence, node, side)));
    }

    let is_unmeasured =
        |side| evidence.flows_of((node, side)).iter().all(|flow| evidence.tier.flows[*flow].reading.gbits.is_none());
    // Uplinks with no other switch left to run against have had their cause named already.
    if findings.is_empty() && evidence.tier.nodes[node].switch.is_none() && (0..2).any(is_unmeasured) {
        let seen = "it was not measured both ways, since no other host had a working port on its rail";
        let finding = Finding::fail(FindingCode::NotMeasured, seen)
            .with_remedy("if it is not meant to be a rail, list the others in --rails");
        findings.push(NodeFault::unplaced(node, finding));
    }
    findings
}

/// Where no flow of this side has vouched for it, and something kept one from doing so. It is that end's which had it.
fn hindrance(evidence: &Evidence, node: usize, side: usize) -> Option<NodeFault> {
    let flows = evidence.flows_of((node, side));
    if flows.iter().any(|flow| evidence.is_good(*flow)) {
        return None;
    }
    let mut latest_first = flows.iter().rev().map(|flow| &evidence.tier.flows[*flow]);
    let (flow, hindrance) =
        latest_first.find_map(|flow| Some((flow, flow.reading.why_unsure(evidence.least_gbits(flow))?)))?;
    Some(NodeFault::unplaced(flow.ends[usize::from(hindrance.role == Role::Server)], hindrance.finding.clone()))
}

fn describe_fault(evidence: &Evidence, node: usize, code: FindingCode) -> NodeFault {
    let is_switch = evidence.tier.nodes[node].switch.is_some();
    let subject = if is_switch { "through its uplinks, each port" } else { "it" };
    let mut sides = Vec::new();
    let mut partners = 0;
    let mut has_good_partners = false;
    let mut is_placed = false;
    let mut others = Vec::new();
    for (side, verb) in ["sends", "receives"].into_iter().enumerate() {
        let standing = &evidence.standings[node][side];
        let Some(fault) = standing.faults.iter().find(|fault| fault.code == code) else { continue };
        let flows = &fault.flows;
        is_placed |= fault.is_placed;
        if !standing.has_good_partners {
            others.extend(flows.iter().map(|flow| evidence.tier.flows[*flow].ends[1 - side]));
        }
        let verb = if sides.is_empty() { format!("{subject} {verb}") } else { verb.into() };
        sides.push(Showing { verb, flows });
        partners = partners.max(evidence.partners(flows, side));
        has_good_partners |= standing.has_good_partners;
    }
    let proof = match partners {
        _ if !has_good_partners => "No partner was known to be good, so the fault may be at the other end".into(),
        _ if !is_placed && !is_switch => {
            "Too few retests ran with no other load to tell whether the fault is this port's".into()
        }
        1 => "It showed with a partner that is good with others".into(),
        _ => format!("It showed with {partners} partners that are good with others"),
    };
    let uplinks = if is_switch && code != FindingCode::Slow { "through its uplinks, " } else { "" };
    let mut finding = describe(evidence, code, &sides);
    finding = finding.introduced_by(uplinks).followed_by(&proof);
    NodeFault { node, finding, is_its_own: is_placed, partners: if has_good_partners { Vec::new() } else { others } }
}

/// The newest flow speaks for the others.
pub fn describe(evidence: &Evidence, code: FindingCode, sides: &[Showing]) -> Finding {
    let all = &evidence.tier.flows;
    let Some(newest) = sides.iter().flat_map(|side| side.flows).max().map(|flow| &all[*flow]) else {
        return Finding::fail(code, code.to_string());
    };
    if let Some(finding) = newest.reading.symptom(code) {
        return finding.clone();
    }
    if let Some(finding) = newest.reading.slow_reads(evidence.least_gbits(newest)) {
        return finding;
    }
    let gbits = |side: &Showing| median(side.flows.iter().filter_map(|flow| all[*flow].reading.gbits).collect());
    let figures = sides.iter().map(|side| format!("{} {}", side.verb, format_gbits(gbits(side).unwrap_or(0.0))));
    let least = evidence.least_gbits(newest);
    let limit = if newest.reading.least_gbits >= Some(least) {
        newest.reading.limit_in_words()
    } else {
        format!("{}, since the typical figure is {}", format_gbits(least), format_gbits(evidence.typical_gbits(newest)))
    };
    let remedy = match evidence.tier.nodes[newest.ends[0]].switch {
        Some(_) => "suspect an uplink that is down or has trained low, or the routing".into(),
        None => newest.reading.cause_of_slowness(),
    };
    let slower = sides.iter().filter_map(gbits).reduce(f64::min).unwrap_or(0.0);
    Finding::fail(code, format!("{}, where the limit is {limit}", join(figures, " and ")))
        .with_figures(format_gbits(slower), format_gbits(least))
        .with_remedy(remedy)
}
