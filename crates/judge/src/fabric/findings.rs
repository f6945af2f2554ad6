//! From the evidence of each tier to the verdict.

use std::collections::{BTreeSet, HashMap};

use model::plan::acceptance::Acceptance;
use model::report::{Finding, FindingCode, Place, PortFigures, Verdict};
use model::stats::median;
use model::units::format_gbits;

use super::Survey;
use super::evidence::{Evidence, Standing};
use super::wording::{Showing, blind_spots, describe, describe_node};
use crate::acceptance::{Ports, RailPort, conclude};
use crate::rules;

/// A node's finding, before it is known whether the rest of its rail or switch has the same.
pub struct NodeFault {
    pub node: usize,
    pub finding: Finding,
    /// False where the node only suffers from a fault elsewhere.
    pub is_its_own: bool,
}

/// A finding in its final place.
pub struct Blame {
    pub finding: Finding,
    /// The ports that get its code.
    pub ports: Vec<usize>,
    /// Taking the host out of service would remove the fault.
    pub is_hosts_own: bool,
}

impl Blame {
    pub fn on_no_host(finding: Finding, ports: Vec<usize>) -> Self {
        Self { finding, ports, is_hosts_own: false }
    }
}

impl Survey<'_> {
    pub(super) fn switch_place(&self, switch: usize, rail: usize) -> Place {
        let switch = self.topology.map(|tree| tree.switches[switch].name.clone());
        let device = self.ports.iter().find(|port| port.rail == rail).map(|port| port.name.clone());
        Place { switch, device, ..Place::default() }
    }

    pub(super) fn place(&self, evidence: &Evidence, node: usize) -> Place {
        let own = &evidence.tier.nodes[node];
        match own.switch {
            Some(switch) => self.switch_place(switch, own.rail),
            None => self.ports[node].place(),
        }
    }

    /// Those that would be named, or whose counters have shown errors, by the steps so far.
    pub fn suspects(&self) -> Vec<Place> {
        let mut ports = BTreeSet::new();
        for (at, port) in self.ports.iter().enumerate() {
            let has_errors = self.own_findings[at].iter().any(|finding| finding.code != FindingCode::NotMeasured);
            if has_errors || port.fault.is_some() {
                ports.insert(at);
            }
        }
        let mut switches = Vec::new();
        for evidence in self.tiers.iter().map(Evidence::of) {
            for node in (0..evidence.tier.nodes.len()).filter(|node| evidence.is_faulty(*node)) {
                if evidence.tier.nodes[node].switch.is_some() {
                    switches.push(self.place(&evidence, node));
                } else {
                    ports.insert(node);
                }
            }
        }
        switches.into_iter().chain(ports.into_iter().map(|port| self.ports[port].place())).collect()
    }

    /// `of_hosts` are findings that the flows cannot show, such as a rank that was lost.
    pub fn verdict(&self, acceptance: &Acceptance, of_hosts: Vec<Finding>) -> Verdict {
        let evidence: Vec<_> = self.tiers.iter().map(Evidence::of).collect();
        let mut notes = Vec::new();
        let mut blames = self.blames(acceptance, &evidence, &mut notes);
        for finding in of_hosts {
            let ports = (0..self.ports.len()).filter(|at| Some(self.ports[*at].rank) == finding.place.rank).collect();
            blames.push(Blame { finding, ports, is_hosts_own: true });
        }

        let mut ports: Vec<_> = (0..self.ports.len()).map(|port| self.figures(&evidence[0], port)).collect();
        let mut hosts_to_drain = BTreeSet::new();
        for blame in &blames {
            for port in &blame.ports {
                ports[*port].codes.push(blame.finding.code);
            }
            if blame.is_hosts_own && blame.finding.fails() {
                hosts_to_drain.extend(blame.finding.place.hostname.clone());
            }
        }
        for port in &mut ports {
            port.codes.sort();
            port.codes.dedup();
        }

        let mut verdict = conclude(acceptance, blames.into_iter().map(|blame| blame.finding).collect(), self.steps);
        let tolerance = (self.tiers[0].tolerance * 1e4).round() / 100.0;
        verdict.notes.push(format!("A port that is {tolerance}% below the typical one is slow too."));
        verdict.notes.extend(notes);
        verdict.notes.push(blind_spots(acceptance, &self.strategy, self.topology.is_some()));
        let bisection_gbits_per_sec = self.bisection_gbits.iter().copied().reduce(f64::min);
        Verdict { ports, hosts_to_drain: Vec::from_iter(hosts_to_drain), bisection_gbits_per_sec, ..verdict }
    }

    fn blames(&self, acceptance: &Acceptance, evidence: &[Evidence], notes: &mut Vec<String>) -> Vec<Blame> {
        // The first tier is that of the ports, and so takes these too.
        let (mut faults, mut blames) = self.faults_of_ports(acceptance);
        blames.extend(self.take_shared_blindness(&mut faults));
        for tier in evidence {
            for node in (0..tier.tier.nodes.len()).filter(|node| !tier.tier.nodes[*node].ports.is_empty()) {
                faults.extend(describe_node(tier, node));
            }
            blames.extend(self.group(tier, std::mem::take(&mut faults)));
            blames.extend(congestion(tier, notes).map(|finding| Blame::on_no_host(finding, Vec::new())));
        }
        let mut under_bad_switches = BTreeSet::new();
        for Blame { finding, ports, .. } in &blames {
            if finding.place.hostname.is_none() && finding.place.device.is_some() {
                under_bad_switches.extend(ports);
            }
        }
        for tier in evidence {
            let of_paths = self.path_findings(tier, &under_bad_switches, notes);
            blames.extend(of_paths.into_iter().map(|finding| Blame::on_no_host(finding, Vec::new())));
        }
        blames
    }

    fn figures(&self, evidence: &Evidence, port: usize) -> PortFigures {
        let readings = |side: usize| {
            let Standing { flows, .. } = &evidence.standings[port][side];
            let flows = if flows.is_empty() { evidence.flows_of((port, side)) } else { flows };
            flows.iter().map(|flow| &evidence.tier.flows[*flow].reading)
        };
        let p50_ns = median(readings(0).filter_map(|reading| Some(reading.p50_ns? as f64)).collect());
        PortFigures {
            place: self.ports[port].place(),
            rail: self.ports[port].rail,
            line_gbits_per_sec: readings(0).filter_map(|reading| reading.line_gbits).reduce(f64::max),
            sent_gbits_per_sec: median(readings(0).filter_map(|reading| reading.gbits).collect()),
            received_gbits_per_sec: median(readings(1).filter_map(|reading| reading.gbits).collect()),
            p50_ns: p50_ns.map(|nanos| nanos as u64),
            codes: Vec::new(),
        }
    }

    /// Those that need no partner to tell whose they are, and what the rules found of no one port.
    fn faults_of_ports(&self, acceptance: &Acceptance) -> (Vec<NodeFault>, Vec<Blame>) {
        let mut faults = Vec::new();
        let mut active = Ports { acceptance, all: Vec::new() };
        let mut nodes = HashMap::new();
        for (node, port) in self.ports.iter().enumerate() {
            for finding in port.fault.iter().chain(&self.own_findings[node]) {
                faults.push(NodeFault { node, finding: finding.clone(), is_its_own: true });
            }
            if let Some(facts) = &port.facts {
                active.all.push(RailPort { place: port.place(), rail: port.rail, facts });
                nodes.insert(port.place(), node);
            }
        }
        let mut others = Vec::new();
        for finding in rules::on_ports(&active) {
            match nodes.get(&finding.place) {
                Some(&node) => faults.push(NodeFault { node, finding: finding.at(Place::default()), is_its_own: true }),
                None => others.push(Blame { finding, ports: Vec::new(), is_hosts_own: true }),
            }
        }
        (faults, others)
    }

    /// What no host could measure is one finding about the fabric, and drains none.
    fn take_shared_blindness(&self, faults: &mut Vec<NodeFault>) -> Vec<Blame> {
        let hosts = |ports: &[usize]| BTreeSet::from_iter(ports.iter().map(|at| self.ports[*at].rank)).len();
        let measured = self.tiers[0].flows.iter().filter(|flow| flow.reading.gbits.is_some());
        let in_service = hosts(&Vec::from_iter(measured.flat_map(|flow| flow.ends)));
        let mut shared: Vec<Blame> = Vec::new();
        for fault in faults.iter().filter(|fault| fault.finding.code == FindingCode::NotMeasured) {
            match shared.iter_mut().find(|blame| blame.finding == fault.finding) {
                Some(blame) => blame.ports.push(fault.node),
                None => shared.push(Blame::on_no_host(fault.finding.clone(), vec![fault.node])),
            }
        }
        shared.retain(|blame| hosts(&blame.ports) >= in_service);
        faults.retain(|fault| shared.iter().all(|blame| blame.finding != fault.finding));
        shared
    }

    /// A bad flow between good nodes is a finding, unless congestion could have caused it and it has passed.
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
                let flows = evidence.showing(&Vec::from_iter(evidence.between(ends)), code);
                let is_grave = matches!(code, FindingCode::Data | FindingCode::Unreachable | FindingCode::NotMeasured);
                if flows.len() < 2 && !is_grave && evidence.has_passed(flow) {
                    passing.push(format!("{code}, from {from} to {to}"));
                    continue;
                }
                let suspicion = "both ends are good with other partners, so suspect a link or congestion between \
                                 their switches: ";
                let finding = describe(evidence, code, &[Showing { verb: "it carries".into(), flows: &flows }]);
                findings
                    .push(finding.introduced_by(suspicion).at(Place { path_to: Some(to.to_string()), ..from.clone() }));
            }
        }
        if let Some(first) = passing.first() {
            let count = passing.len();
            notes.push(format!(
                "Faults that showed once and in no retest, as congestion does: {count}. The first: {first}."
            ));
        }
        findings
    }
}

/// Flows that the network between good nodes slowed are held only to their own limit.
fn congestion(evidence: &Evidence, notes: &mut Vec<String>) -> Option<Finding> {
    let readings = || evidence.congested.iter().map(|flow| &evidence.tier.flows[*flow].reading);
    let gbits = format_gbits(median(readings().filter_map(|reading| reading.gbits).collect())?);
    let count = evidence.congested.len();
    let seen = format!("{count} flows between ports that are good with others carried about {gbits}");
    let Some(missed) = readings().find(|reading| reading.misses_its_limit()) else {
        notes.push(format!("{seen}, which is within the limit and below the typical figure."));
        return None;
    };
    let remedy = "suspect the uplinks, which --topology tests, or the routing. A fabric that is oversubscribed by \
                  design needs a lower --expect";
    let finding =
        Finding::fail(FindingCode::Congestion, format!("{seen}, where the limit is {}", missed.limit_in_words()));
    Some(finding.with_figures(gbits, format_gbits(missed.least_gbits?)).with_remedy(remedy))
}
