//! From the evidence of each tier to the verdict.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use model::plan::acceptance::Acceptance;
use model::report::{Finding, FindingCode, Place, PortFigures, Verdict};
use model::stats::median;
use model::units::format_gbits;

use super::Survey;
use super::evidence::{Evidence, Standing};
use super::wording::{NO_PARTNER, blind_spots, describe, in_words};
use crate::acceptance::{conclude, training_findings};

/// A finding, with the ports that it marks.
pub type Marked = (Finding, Vec<usize>);
/// A node, with a code and its message.
pub type NodeFault = (usize, FindingCode, String);

impl Survey<'_> {
    pub(super) fn switch_place(&self, switch: usize, rail: usize) -> Place {
        let switch = self.topology.map(|tree| tree.switches[switch].name.clone());
        let device = self.ports.iter().find(|port| port.rail == rail).map(|port| port.name.clone());
        Place { switch, device, ..Place::default() }
    }

    pub(super) fn place(&self, evidence: &Evidence, node: usize) -> Place {
        let own = &evidence.tier.nodes[node];
        own.switch.map_or_else(|| self.ports[node].place(), |switch| self.switch_place(switch, own.rail))
    }

    /// Those that would be named, or whose counters have shown errors, by the steps so far.
    pub fn suspects(&self) -> Vec<Place> {
        let counted = self.own_symptoms.keys().filter(|(_, code, _)| *code != FindingCode::NotMeasured);
        let mut ports: BTreeSet<_> = counted.map(|(port, ..)| *port).collect();
        ports.extend((0..self.ports.len()).filter(|port| self.ports[*port].fault.is_some()));
        let mut switches = Vec::new();
        for evidence in self.tiers.iter().map(Evidence::of) {
            for node in (0..evidence.tier.nodes.len()).filter(|node| evidence.is_faulty(*node)) {
                match evidence.tier.nodes[node].switch {
                    Some(_) => switches.push(self.place(&evidence, node)),
                    None => _ = ports.insert(node),
                }
            }
        }
        switches.into_iter().chain(ports.into_iter().map(|port| self.ports[port].place())).collect()
    }

    /// `of_hosts` are findings that the flows cannot show, such as a rank that was lost.
    pub fn verdict(&self, acceptance: &Acceptance, of_hosts: Vec<Finding>) -> Verdict {
        let evidence: Vec<_> = self.tiers.iter().map(Evidence::of).collect();
        let (mut marked, mut of_ports) = self.own_findings(acceptance);
        let mut notes = Vec::new();
        for tier in &evidence {
            let of_node = |node| describe(tier, node).into_iter().map(move |(code, message)| (node, code, message));
            let faults =
                (0..tier.tier.nodes.len()).filter(|node| !tier.tier.nodes[*node].ports.is_empty()).flat_map(of_node);
            marked.extend(self.group(tier, std::mem::take(&mut of_ports).into_iter().chain(faults)));
            marked.extend(congestion_finding(tier, &mut notes).map(|finding| (finding, Vec::new())));
        }
        let of_switches =
            marked.iter().filter(|(finding, _)| finding.place.hostname.is_none() && finding.place.device.is_some());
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
        let tolerance = (self.tiers[0].tolerance * 1e4).round() / 100.0;
        verdict.notes.push(format!("A port that is {tolerance}% below the typical one is slow too."));
        verdict.hosts_to_drain = hosts_to_drain(&verdict.findings);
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

    /// Those that need no partner to tell whose they are: what no host could measure, and the faults of ports.
    fn own_findings(&self, acceptance: &Acceptance) -> (Vec<Marked>, Vec<NodeFault>) {
        let ports = || self.ports.iter().enumerate();
        let absent = ports().filter_map(|(at, port)| Some((at, FindingCode::Unreachable, port.fault.clone()?)));
        let counted = self.own_symptoms.iter().map(|((at, code, _), symptom)| (*at, *code, symptom.text.clone()));
        let facts: Vec<_> =
            ports().filter_map(|(_, port)| Some((port.place(), port.rail, port.facts.as_ref()?))).collect();
        let places: HashMap<_, _> = ports().map(|(at, port)| (port.place(), at)).collect();
        let trained = training_findings(acceptance, &facts)
            .into_iter()
            .map(|found| (places[&found.place], found.code, found.message));
        let (blind, mut faults): (Vec<_>, Vec<_>) =
            absent.chain(counted).chain(trained).partition(|(_, code, _)| *code == FindingCode::NotMeasured);
        let mut by_message = BTreeMap::<String, Vec<usize>>::new();
        blind.into_iter().for_each(|(port, _, message)| by_message.entry(message).or_default().push(port));
        let hosts = |ports: &[usize]| BTreeSet::from_iter(ports.iter().map(|at| self.ports[*at].rank)).len();
        let measured = self.tiers[0].flows.iter().filter(|flow| flow.reading.gbits.is_some());
        let in_service = hosts(&Vec::from_iter(measured.flat_map(|flow| flow.ends)));
        let mut marked = Vec::new();
        for (message, ports) in by_message {
            let code = FindingCode::NotMeasured;
            if hosts(&ports) < in_service {
                faults.extend(ports.into_iter().map(|port| (port, code, message.clone())));
            } else {
                marked.push((Finding { code, place: Place::default(), message }, ports));
            }
        }
        (marked, faults)
    }

    /// A bad flow between good nodes is a finding, unless congestion could have caused it and it has passed.
    /// Ports under a bad switch are `explained`.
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
                let is_grave = matches!(code, FindingCode::Data | FindingCode::Unreachable | FindingCode::NotMeasured);
                if showing.len() < 2 && !is_grave && evidence.has_passed(flow) {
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

/// A finding about a switch, a rail, a path or the lack of a partner is no host's own.
fn hosts_to_drain(findings: &[Finding]) -> Vec<String> {
    let own = findings.iter().filter(|finding| finding.place.path_to.is_none() && finding.message != NO_PARTNER);
    Vec::from_iter(BTreeSet::from_iter(own.filter_map(|finding| finding.place.hostname.clone())))
}

/// Flows that the network between good nodes slowed are held only to their own limit.
fn congestion_finding(evidence: &Evidence, notes: &mut Vec<String>) -> Option<Finding> {
    let readings = || evidence.congested.iter().map(|flow| &evidence.tier.flows[*flow].reading);
    let gbits = format_gbits(median(readings().filter_map(|reading| reading.gbits).collect())?);
    let seen =
        format!("{} flows between ports that are good with others carried about {gbits}", evidence.congested.len());
    let Some(missed) = readings().find(|reading| reading.gbits < reading.least_gbits) else {
        notes.push(format!("{seen}, which is within the limit and below the typical figure."));
        return None;
    };
    let message = format!(
        "{seen}, where the limit is {}; suspect the uplinks, which --topology tests, or the routing. A fabric that is \
         oversubscribed by design needs a lower --expect",
        missed.limit_in_words()
    );
    Some(Finding { code: FindingCode::Congestion, place: Place::default(), message })
}
