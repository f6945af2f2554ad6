//! From the evidence of each tier to the verdict.

use std::collections::{BTreeSet, HashMap};

use model::plan::acceptance::Acceptance;
use model::report::{Finding, FindingCode, Host, Place, PortFigures, Verdict};
use model::stats::median;
use model::stats::paths::are_unavoidable;

use super::Survey;
use super::congestion::congestion;
use super::evidence::{Evidence, may_be_of_load};
use super::wording::{Showing, blind_spots, describe, describe_node};
use crate::acceptance::{Blame, Ports, RailPort, conclude, loss};
use crate::paths::{self, Reproduction, TriedPair};
use crate::rules;

/// A node's finding, before it is known whether the rest of its rail or switch has the same.
pub struct NodeFault {
    pub node: usize,
    pub finding: Finding,
    /// It was read on the node, or a retest placed it there.
    pub is_its_own: bool,
    /// The nodes that it ran with, where none of them was known to be good.
    pub partners: Vec<usize>,
}

impl NodeFault {
    pub fn unplaced(node: usize, finding: Finding) -> Self {
        Self { node, finding, is_its_own: false, partners: Vec::new() }
    }

    fn read_on(node: usize, finding: Finding) -> Self {
        Self { is_its_own: true, ..Self::unplaced(node, finding) }
    }
}

impl Survey<'_> {
    pub(super) fn switch_place(&self, switch: usize, rail: usize) -> Place {
        let switch = self.topology.map(|tree| tree.switches[switch].name.clone());
        let device =
            self.ports.iter().find(|port| port.rail == rail && !port.name.is_empty()).map(|port| port.name.clone());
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

    /// Gives the ports what the audit has read of them.
    pub fn add_audits(&mut self, hosts: &[Host]) {
        let hosts: HashMap<_, _> = hosts.iter().map(|host| (host.rank, host)).collect();
        for port in &mut self.ports {
            let Some(audited) = hosts.get(&Some(port.rank)).and_then(|host| host.port(&port.name)) else { continue };
            port.card.clone_from(&audited.card);
            if let Some(facts) = &mut port.facts {
                facts.health.clone_from(&audited.health);
            }
        }
    }

    /// `of_ranks` are findings that the flows cannot show, such as a rank that was lost.
    pub fn verdict(&self, acceptance: &Acceptance, hosts: &[Host], of_ranks: Vec<Finding>) -> Verdict {
        let evidence: Vec<_> = self.tiers.iter().map(Evidence::of).collect();
        let mut notes = Vec::new();
        let mut blames = self.blames(acceptance, hosts, &evidence, &mut notes);
        self.blame_paths(acceptance, &mut blames, &mut notes);
        for finding in of_ranks {
            let ports = (0..self.ports.len()).filter(|at| Some(self.ports[*at].rank) == finding.place.rank).collect();
            blames.push(Blame::on_its_host(finding, ports));
        }
        let ports = (0..self.ports.len()).map(|port| self.figures(&evidence[0], port)).collect();
        let mut verdict = conclude(acceptance, blames, ports, self.steps);
        let tolerance = (self.tiers[0].tolerance * 1e4).round() / 100.0;
        verdict.notes.push(format!("A port that is {tolerance}% below the typical one is slow too."));
        verdict.notes.extend(notes);
        verdict.notes.push(blind_spots(acceptance, &self.strategy, self.topology.is_some()));
        let bisection_gbits_per_sec = self.bisection_gbits.iter().copied().reduce(f64::min);
        Verdict { bisection_gbits_per_sec, ..verdict }
    }

    fn blame_paths(&self, acceptance: &Acceptance, blames: &mut Vec<Blame>, notes: &mut Vec<String>) {
        let (mut tried, mut kept_idle) = (Vec::new(), BTreeSet::new());
        for (ends, paths) in &self.paths {
            if are_unavoidable(paths) {
                kept_idle.extend(*ends);
            }
            let (first, ends) = (&self.ports[ends[0]], ends.map(|port| self.ports[port].place()));
            let gid_index = first.facts.as_ref().and_then(|facts| facts.gid_index);
            tried.push(TriedPair { ends, rail: first.rail, gid_index, paths: paths.clone() });
        }
        // The finding of their paths says why.
        let is_of_idle = |blame: &Blame| !blame.ports.is_empty() && blame.ports.iter().all(|it| kept_idle.contains(it));
        blames.retain(|blame| blame.finding.code != FindingCode::NotMeasured || !is_of_idle(blame));
        let again = Reproduction { target: None, settings: acceptance.path_trial().map(|trial| trial.settings) };
        let findings = paths::findings(&tried, self.topology, &again);
        blames.extend(findings.into_iter().map(|finding| Blame::on_no_host(finding, Vec::new())));
        notes.extend(paths::note(acceptance, tried.iter().filter(|pair| pair.paths.is_ok()).count()));
    }

    fn blames(
        &self,
        acceptance: &Acceptance,
        hosts: &[Host],
        evidence: &[Evidence],
        notes: &mut Vec<String>,
    ) -> Vec<Blame> {
        // The first tier is that of the ports, and so takes these too.
        let (mut faults, mut blames) = self.faults_of_ports(acceptance, hosts);
        blames.extend(loss::note(self.usual_loss).map(|finding| Blame::on_no_host(finding, Vec::new())));
        blames.extend(self.load_findings(&evidence[0]));
        for tier in evidence {
            for node in (0..tier.tier.nodes.len()).filter(|node| !tier.tier.nodes[*node].ports.is_empty()) {
                for mut fault in describe_node(tier, node) {
                    if let Some(doubt) = paths::doubt(acceptance)
                        && fault.finding.code != FindingCode::NotMeasured
                    {
                        (fault.finding, fault.is_its_own) = (fault.finding.followed_by(doubt), false);
                    }
                    faults.push(fault);
                }
            }
            blames.extend(self.group(tier, std::mem::take(&mut faults)));
        }
        for (height, tier) in evidence.iter().enumerate().skip(1) {
            let flows = Vec::from_iter(0..tier.tier.flows.len());
            blames.extend(congestion(tier, &flows).map(|finding| Blame::on_no_host(finding, Vec::new())));
            let percent = 100.0 * tier.tier.tolerance_in_effect();
            if percent > 100.0 * tier.tier.tolerance {
                notes.push(format!(
                    "Flows collide on the uplinks of tier {height}, as with static routes, so a switch there is slow only \
                     {percent:.0}% below the typical one."
                ));
            }
        }
        let mut under_bad_switches = BTreeSet::new();
        for Blame { finding, ports, .. } in &blames {
            if finding.place.hostname.is_none() && finding.fails() {
                under_bad_switches.extend(ports);
            }
        }
        for tier in evidence {
            let of_pairs = self.pair_findings(tier, &under_bad_switches, notes);
            blames.extend(of_pairs.into_iter().map(|finding| Blame::on_no_host(finding, Vec::new())));
        }
        blames
    }

    fn figures(&self, evidence: &Evidence, port: usize) -> PortFigures {
        let readings = |side: usize| {
            let (standing, mut flows) = (&evidence.standings[port][side], evidence.flows_of((port, side)).to_vec());
            let is_innocent = standing.faults.is_empty() && flows.iter().any(|flow| evidence.is_good(*flow));
            if is_innocent {
                flows.retain(|flow| evidence.is_good(*flow));
            } else if !standing.flows.is_empty() {
                flows.clone_from(&standing.flows);
            }
            flows.into_iter().map(|flow| &evidence.tier.flows[flow].reading)
        };
        let p50_ns = median(readings(0).filter_map(|reading| Some(reading.p50_ns? as f64)).collect());
        PortFigures {
            place: self.ports[port].place(),
            rail: self.ports[port].rail,
            line_gbits_per_sec: readings(0).filter_map(|reading| reading.line_gbits).reduce(f64::max),
            sent_gbits_per_sec: median(readings(0).filter_map(|reading| reading.gbits).collect()),
            received_gbits_per_sec: median(readings(1).filter_map(|reading| reading.gbits).collect()),
            read_gbits_per_sec: median(readings(0).filter_map(|reading| reading.read_gbits).collect()),
            p50_ns: p50_ns.map(|nanos| nanos as u64),
            codes: Vec::new(),
        }
    }

    /// Those that need no partner to tell whose they are, and what the rules found of no one port.
    fn faults_of_ports(&self, acceptance: &Acceptance, hosts: &[Host]) -> (Vec<NodeFault>, Vec<Blame>) {
        let mut faults = Vec::new();
        let hosts = Vec::from_iter(Host::places(hosts).into_iter().zip(hosts));
        let mut active = Ports { acceptance, all: Vec::new(), hosts, absent: Vec::new() };
        let mut nodes = HashMap::new();
        for (node, port) in self.ports.iter().enumerate() {
            for finding in port.fault.iter().chain(&self.own_findings[node]) {
                faults.push(NodeFault::read_on(node, finding.clone()));
            }
            match &port.facts {
                Some(facts) => active.all.push(RailPort { place: port.place(), rail: port.rail, facts }),
                None => active.absent.push(port.place()),
            }
            nodes.insert(port.place(), node);
        }
        let mut others = Vec::new();
        for finding in rules::on_ports(&active) {
            match nodes.get(&finding.place) {
                Some(&node) => faults.push(NodeFault::read_on(node, finding)),
                None => others.push(finding),
            }
        }
        (faults, super::grouping::of_hosts(others, active.hosts.len()))
    }

    /// A bad flow between good nodes is a finding, unless congestion could have caused it and quiet retests do not show it.
    fn pair_findings(&self, evidence: &Evidence, explained: &BTreeSet<usize>, notes: &mut Vec<String>) -> Vec<Finding> {
        let mut findings = Vec::new();
        let mut passing = Vec::new();
        let mut seen = BTreeSet::new();
        for flow in evidence.unexplained() {
            let ends = evidence.tier.flows[flow].ends;
            if ends.iter().flat_map(|node| &evidence.tier.nodes[*node].ports).any(|port| explained.contains(port)) {
                continue;
            }
            let [from, to] = ends.map(|node| self.place(evidence, node));
            for code in evidence.codes(flow).filter(|code| seen.insert((ends, *code))) {
                let flows = evidence.showing(&Vec::from_iter(evidence.between(ends)), code);
                if may_be_of_load(code) && !evidence.is_beyond_load(code, &flows) {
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
                "Faults that no quiet retest bore out, as with congestion: {count}. The first: {first}."
            ));
        }
        findings
    }
}
