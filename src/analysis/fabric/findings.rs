//! From the evidence of each tier to the verdict.

use std::collections::{BTreeMap, BTreeSet};

use super::evidence::{Evidence, Standing};
use super::{Strategy, Survey};
use crate::analysis::acceptance::{conclude, training_findings};
use crate::plan::acceptance::Acceptance;
use crate::report::{Finding, FindingCode, Place, PortFigures, Verdict};
use crate::stats::median;
use crate::units::{format_duration, format_gbits, join};

/// Fewer nodes than this may share a fault by chance.
const FEWEST_FOR_A_SWITCH: usize = 3;
const SHARE_FOR_A_SWITCH: f64 = 0.9;

/// A finding, with the ports that it marks.
type Marked = (Finding, Vec<usize>);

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

impl Survey<'_> {
    fn switch_place(&self, switch: usize, rail: usize) -> Place {
        let switch = self.topology.map(|tree| tree.switches[switch].name.clone());
        let device = self.ports.iter().find(|port| port.rail == rail).map(|port| port.name.clone());
        Place { switch, device, ..Place::default() }
    }

    fn place(&self, evidence: &Evidence, node: usize) -> Place {
        let own = &evidence.tier.nodes[node];
        own.switch.map_or_else(|| self.ports[node].place(), |switch| self.switch_place(switch, own.rail))
    }

    /// Those of the tier being tested that are not yet known to be good.
    pub fn suspects(&self) -> Vec<Place> {
        let Some(evidence) = self.tiers.last().map(|tier| Evidence::of(tier, &self.strategy)) else {
            return Vec::new();
        };
        (0..evidence.tier.nodes.len())
            .filter(|node| evidence.is_faulty(*node))
            .map(|node| self.place(&evidence, node))
            .collect()
    }

    /// `of_hosts` are findings that the flows cannot show, such as a rank that was lost.
    pub fn verdict(&self, acceptance: &Acceptance, of_hosts: Vec<Finding>) -> Verdict {
        let evidence: Vec<_> = self.tiers.iter().map(|tier| Evidence::of(tier, &self.strategy)).collect();
        let mut marked = self.own_findings(acceptance);
        let mut notes = Vec::new();
        marked.extend(evidence.iter().flat_map(|tier| self.node_findings(tier)));
        let of_switches = marked.iter().filter(|(finding, _)| finding.place.switch.is_some());
        let explained: BTreeSet<_> = of_switches.flat_map(|(_, ports)| ports.iter().copied()).collect();
        for tier in &evidence {
            marked.extend(
                self.path_findings(tier, &explained, &mut notes).into_iter().map(|finding| (finding, Vec::new())),
            );
        }
        let mut ports: Vec<_> = (0..self.ports.len()).map(|port| self.figures(&evidence[0], port)).collect();
        for (finding, places) in &marked {
            places.iter().for_each(|port| ports[*port].codes.push(finding.code));
        }
        for port in &mut ports {
            port.codes
                .extend(of_hosts.iter().filter(|found| found.place.rank == port.place.rank).map(|found| found.code));
            port.codes = Vec::from_iter(BTreeSet::from_iter(port.codes.drain(..)));
        }
        let findings = marked.into_iter().map(|(finding, _)| finding).chain(of_hosts).collect();
        let mut verdict = conclude(acceptance, findings, self.steps);
        let tolerance = (self.strategy.tolerance * 1e4).round() / 100.0;
        verdict.notes.push(format!("A port that is {tolerance}% below the typical one is slow too."));
        if ports.iter().all(|port| port.codes.contains(&FindingCode::Slow)) && !ports.is_empty() {
            notes.push("Every port is slow, so look for a cause that they share before replacing any.".into());
        }
        verdict.notes.extend(notes);
        verdict.notes.push(blind_spots(acceptance, &self.strategy, self.topology.is_some()));
        let bisection_gbits_per_sec = self.bisection_gbits.iter().copied().reduce(f64::min);
        Verdict { ports, bisection_gbits_per_sec, ..verdict }
    }

    fn figures(&self, evidence: &Evidence, port: usize) -> PortFigures {
        let readings = |side: usize| {
            let Standing { flows, .. } = &evidence.standings[port][side];
            let flows = if flows.is_empty() { evidence.flows_of((port, side)) } else { flows };
            flows.iter().map(|flow| &evidence.tier.flows[*flow].reading)
        };
        PortFigures {
            place: self.ports[port].place(),
            rail: self.ports[port].rail,
            line_gbits_per_sec: readings(0).filter_map(|reading| reading.line_gbits).reduce(f64::max),
            sent_gbits_per_sec: median(readings(0).filter_map(|reading| reading.gbits).collect()),
            received_gbits_per_sec: median(readings(1).filter_map(|reading| reading.gbits).collect()),
            p50_ns: median(readings(0).filter_map(|reading| Some(reading.p50_ns? as f64)).collect())
                .map(|nanos| nanos as u64),
            codes: Vec::new(),
        }
    }

    /// Those that need no partner to tell whose they are.
    fn own_findings(&self, acceptance: &Acceptance) -> Vec<Marked> {
        let ports = || self.ports.iter().enumerate();
        let of_port = |at: usize, code, message: &String| {
            (Finding { code, place: self.ports[at].place(), message: message.clone() }, vec![at])
        };
        let absent = ports().filter_map(|(at, port)| Some(of_port(at, FindingCode::Unreachable, port.fault.as_ref()?)));
        let counted = self.own_symptoms.iter().map(|((at, code, _), symptom)| of_port(*at, *code, &symptom.text));
        let facts: Vec<_> =
            ports().filter_map(|(_, port)| Some((port.place(), port.rail, port.facts.as_ref()?))).collect();
        let places: std::collections::HashMap<_, _> = ports().map(|(at, port)| (port.place(), at)).collect();
        let trained = training_findings(acceptance, &facts)
            .into_iter()
            .map(|found| of_port(places[&found.place], found.code, &found.message));
        let (blind, mut marked): (Vec<_>, Vec<_>) =
            absent.chain(counted).chain(trained).partition(|(finding, _)| finding.code == FindingCode::NotMeasured);
        // What no port can show is the run's fault, and no reason to drain a host.
        let mut by_message = BTreeMap::<String, Vec<Marked>>::new();
        blind.into_iter().for_each(|each| by_message.entry(each.0.message.clone()).or_default().push(each));
        let hosts =
            |ports: &mut dyn Iterator<Item = usize>| BTreeSet::from_iter(ports.map(|at| self.ports[at].rank)).len();
        let in_service = hosts(
            &mut self.tiers[0].flows.iter().filter(|flow| flow.reading.gbits.is_some()).flat_map(|flow| flow.ends),
        );
        for (message, alike) in by_message {
            if hosts(&mut alike.iter().map(|(_, ports)| ports[0])) < in_service {
                marked.extend(alike);
            } else {
                let finding = Finding { code: FindingCode::NotMeasured, place: Place::default(), message };
                marked.push((finding, alike.into_iter().flat_map(|(_, ports)| ports).collect()));
            }
        }
        marked
    }

    /// A fault that nearly all nodes of one switch share is that switch's.
    fn node_findings(&self, evidence: &Evidence) -> Vec<Marked> {
        let nodes = &evidence.tier.nodes;
        let mut families = BTreeMap::<_, Vec<usize>>::new();
        for (at, node) in nodes.iter().enumerate().filter(|(_, node)| !node.ports.is_empty()) {
            families.entry((node.parent, node.rail)).or_default().push(at);
        }
        let mut marked = Vec::new();
        for ((parent, rail), family) in families {
            let mut by_code = BTreeMap::<FindingCode, Vec<Marked>>::new();
            for node in &family {
                for (code, message) in describe(evidence, *node) {
                    let finding = Finding { code, place: self.place(evidence, *node), message };
                    by_code.entry(code).or_default().push((finding, nodes[*node].ports.clone()));
                }
            }
            for (code, alike) in by_code {
                let is_shared = alike.len() >= FEWEST_FOR_A_SWITCH
                    && alike.len() as f64 >= SHARE_FOR_A_SWITCH * family.len() as f64;
                let Some(switch) = parent.filter(|_| is_shared && code != FindingCode::NotMeasured) else {
                    marked.extend(alike);
                    continue;
                };
                let (things, design) = match nodes[family[0]].switch {
                    None => ("ports", ""),
                    Some(_) => ("switches", ", or the fabric is oversubscribed by design and needs a lower --expect"),
                };
                let Finding { place: first, message, .. } = &alike[0].0;
                let message = format!(
                    "{} of the {} {things} under it have this fault, so suspect the switch{design}. One is {first}: {message}",
                    alike.len(),
                    family.len()
                );
                let finding = Finding { code, place: self.switch_place(switch, rail), message };
                marked.push((finding, alike.into_iter().flat_map(|(_, ports)| ports).collect()));
            }
        }
        marked
    }

    /// A bad flow between good nodes is a finding if it came again, or damaged data. Ports under a bad
    /// switch are `explained`.
    fn path_findings(&self, evidence: &Evidence, explained: &BTreeSet<usize>, notes: &mut Vec<String>) -> Vec<Finding> {
        let mut findings = Vec::new();
        let mut passing = Vec::new();
        for flow in evidence.unexplained() {
            let ends = evidence.tier.flows[flow].ends;
            if ends.iter().flat_map(|node| &evidence.tier.nodes[*node].ports).any(|port| explained.contains(port)) {
                continue;
            }
            let [from, to] = ends.map(|node| self.place(evidence, node));
            for code in evidence.codes(flow) {
                let showing: Vec<_> =
                    evidence.between(ends).filter(|flow| evidence.codes(*flow).any(|own| own == code)).collect();
                if showing.len() < 2 && code != FindingCode::Data {
                    passing.push(format!("{code}, from {from} to {to}"));
                    continue;
                }
                let message = format!(
                    "both ends are good with other partners, so suspect a link or congestion between their switches: {}",
                    in_words(evidence, code, &[("it carries", &showing)])
                );
                findings.push(Finding {
                    code,
                    place: Place { path_to: Some(to.to_string()), ..from.clone() },
                    message,
                });
            }
        }
        notes.extend(passing.first().map(|first| {
            format!(
                "Faults that showed once and in no retest, as congestion does: {}. The first: {first}.",
                passing.len()
            )
        }));
        findings
    }
}

/// One message for each of a node's faults.
fn describe(evidence: &Evidence, node: usize) -> Vec<(FindingCode, String)> {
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
        let message = "it was not measured both ways, since no other host had a working port on its rail";
        messages.push((FindingCode::NotMeasured, message.into()));
    }
    messages
}

/// The figure, the limit and the likely cause. Each part has its verb and some flows.
fn in_words(evidence: &Evidence, code: FindingCode, parts: &[(&str, &Vec<usize>)]) -> String {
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
