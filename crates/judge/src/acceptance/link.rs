//! The verdict on the rails between two hosts.

use model::hardware::{Card, Unpaired};
use model::plan::Role;
use model::plan::acceptance::{Acceptance, Purpose};
use model::report::{DeviceFacts, Finding, FindingCode, Host, Outcome, Place, PortFigures, Severity, Verdict};
use model::units::format_gbits;

use super::{Blame, Hindrance, Ports, RailPort, Reading, conclude, loss};
use crate::paths::{self, Reproduction, TriedPair};
use crate::peers::{Peers, Tolerance};
use crate::rules;
use model::stats::paths::{PairPaths, are_unavoidable};

/// For a link on which nothing could run.
pub fn unmeasured_verdict(acceptance: &Acceptance, place: Place, cause: String) -> Verdict {
    let finding = Finding::fail(FindingCode::Unreachable, cause).with_figures("no link", "a link").at(place);
    let finding =
        Finding { remedy: Some("run `rdmabench devices` on both hosts, and check the cables".into()), ..finding };
    conclude(acceptance, vec![Blame::on_no_host(finding, Vec::new())], Vec::new(), 0)
}

/// One rail, with all that ran on it.
pub struct Cable<'a> {
    /// The client's first.
    pub ends: [&'a DeviceFacts; 2],
    pub runs: &'a [(Purpose, Outcome)],
    /// Given where they were to be tried.
    pub paths: Option<&'a PairPaths>,
}

impl Cable<'_> {
    pub fn reading(&self, acceptance: &Acceptance, is_reversed: bool) -> Reading {
        let one_way: Vec<_> =
            self.runs.iter().filter(|(_, run)| run.params.run.reversed == is_reversed).cloned().collect();
        Reading::of(acceptance, &one_way, self.ends)
    }

    /// Whether its writes missed their limit beside the other rails, and then met it alone.
    fn was_crowded(&self, readings: &[Reading; 2]) -> bool {
        self.runs.iter().any(|(purpose, run)| {
            let alone = &readings[usize::from(run.params.run.reversed)];
            let is_earlier_writes = *purpose == Purpose::Superseded && !run.params.traffic.op.fetches();
            let has_missed = run.flow.gbits_per_sec.zip(alone.least_gbits).is_some_and(|(gbits, least)| {
                gbits < least && !Hindrance::of(run).is_some_and(|hindrance| hindrance.explains(gbits, least))
            });
            is_earlier_writes && has_missed && !alone.deserves_a_retest() && !alone.is_unsure()
        })
    }
}

/// Port `2 * rail` is the client's, and the next the server's.
struct Link<'a> {
    hosts: &'a [Host],
    host_places: Vec<Place>,
    ports: Vec<PortFigures>,
    blames: Vec<Blame>,
    doubt: Option<&'static str>,
}

/// `hosts` are the client and the server, and `target` the words that led the one to the other.
pub fn link_verdict(
    acceptance: &Acceptance,
    (hosts, target): (&[Host], &str),
    unpaired: &Unpaired,
    cables: &[Cable],
    steps: u32,
) -> Verdict {
    let mut link = Link {
        hosts,
        host_places: Host::places(hosts),
        ports: Vec::new(),
        blames: Vec::new(),
        doubt: paths::doubt(acceptance),
    };
    let mut readings: Vec<_> =
        cables.iter().map(|cable| [false, true].map(|back| cable.reading(acceptance, back))).collect();
    let usual_loss = loss::usual_share(readings.iter().flatten());
    let (mut active, mut tried) = (Vec::new(), Vec::new());
    for (rail, (cable, readings)) in cables.iter().zip(&mut readings).enumerate() {
        for reading in readings.iter_mut() {
            loss::excuse(reading, usual_loss);
        }
        link.add_rail(cable.ends.map(|end| Some(end.port_name())), readings);
        if !cable.paths.is_some_and(are_unavoidable) {
            link.judge_traffic(rail, readings);
        }
        if let Some(paths) = cable.paths.filter(|paths| paths.is_ok() || readings[0].gbits.is_some()) {
            let ends = [0, 1].map(|end| link.ports[2 * rail + end].place.clone());
            tried.push(TriedPair { ends, rail, gid_index: cable.ends[0].gid_index, paths: paths.clone() });
        }
        if cable.was_crowded(readings) {
            link.blames.push(Blame::on_no_host(crowding().at(link.ports[2 * rail].place.clone()), Vec::new()));
        }
        for (end, host) in hosts.iter().enumerate() {
            let facts = host.port(&cable.ends[end].port_name()).unwrap_or(cable.ends[end]);
            active.push(RailPort { place: link.ports[2 * rail + end].place.clone(), rail, facts });
        }
    }
    link.add_unpaired(unpaired);
    let mut absent: Vec<_> = link.ports[active.len()..].iter().map(|port| port.place.clone()).collect();
    for (end, names) in unpaired.alone.iter().enumerate() {
        let alone = names.iter().filter_map(|name| hosts[end].port(name));
        absent.extend(alone.map(|facts| link.host_places[end].port(Some(facts.port_name()), &facts.card)));
    }
    let hosts = link.host_places.iter().cloned().zip(hosts).collect();
    for finding in rules::on_ports(&Ports { acceptance, all: active, hosts, absent }) {
        let ports = (0..link.ports.len()).filter(|port| link.ports[*port].place == finding.place).collect();
        link.blames.push(Blame::on_its_host(finding, ports));
    }
    let again = Reproduction { target: Some(target), settings: acceptance.path_trial().map(|trial| trial.settings) };
    let of_no_port = paths::findings(&tried, None, &again).into_iter().chain(loss::note(usual_loss));
    link.blames.extend(of_no_port.map(|finding| Blame::on_no_host(finding, Vec::new())));
    let mut verdict = conclude(acceptance, link.blames, link.ports, steps);
    verdict.notes.extend(paths::note(acceptance, tried.len()));
    verdict.notes.extend(notes(&verdict, unpaired, acceptance));
    verdict
}

fn crowding() -> Finding {
    let seen = "it missed its limit beside the other rails, and met it alone, so they share something that sysfs does not show";
    let remedy =
        "in a virtual machine that is usually a PCIe switch. `mesh accept` tells whether other hosts are alike";
    Finding::new(Severity::Warn, FindingCode::Slow, seen).with_remedy(remedy)
}

impl Link<'_> {
    fn add_rail(&mut self, names: [Option<String>; 2], readings: &[Reading; 2]) {
        let rail = self.ports.len() / 2;
        for (end, name) in names.into_iter().enumerate() {
            let card =
                name.as_ref().and_then(|name| self.hosts[end].port(name)).map_or(Card::default(), |it| it.card.clone());
            self.ports.push(PortFigures {
                place: self.host_places[end].port(name, &card),
                rail,
                line_gbits_per_sec: readings[end].line_gbits,
                sent_gbits_per_sec: readings[end].gbits,
                received_gbits_per_sec: readings[1 - end].gbits,
                read_gbits_per_sec: readings[end].read_gbits,
                p50_ns: readings[end].p50_ns,
                codes: Vec::new(),
            });
        }
    }

    fn blame_port(&mut self, port: usize, finding: Finding) {
        self.blames.push(Blame::on_its_host(finding.at(self.ports[port].place.clone()), vec![port]));
    }

    /// Two hosts cannot tell which end it is at.
    fn blame_cable(&mut self, from: usize, finding: Finding) {
        let (to, finding) = (from ^ 1, self.doubt.into_iter().fold(finding, Finding::followed_by));
        let place = Place { path_to: Some(self.ports[to].place.to_string()), ..self.ports[from].place.clone() };
        self.blames.push(Blame { partners: vec![to], ..Blame::on_no_host(finding.at(place), vec![from]) });
    }

    fn judge_traffic(&mut self, rail: usize, readings: &[Reading; 2]) {
        let known = self.blames.len();
        let port_of = |role: Role| 2 * rail + usize::from(role == Role::Server);
        for (end, reading) in readings.iter().enumerate() {
            let sender = 2 * rail + end;
            for symptom in &reading.symptoms {
                match symptom.own_end() {
                    Some(role) => self.blame_port(port_of(role), symptom.finding.clone()),
                    None => self.blame_cable(sender, symptom.finding.clone()),
                }
            }
            let least = reading.least_gbits.unwrap_or(0.0);
            if reading.misses_its_limit() {
                self.blame_cable(sender, reading.slow_reads(least).unwrap_or_else(|| slow_writes(reading)));
            }
            if reading.misses_its_limit() || reading.symptom(FindingCode::Stalls).is_some() {
                reading.congestion_finding().into_iter().for_each(|finding| self.blame_cable(sender, finding));
            }
            if let Some(hindrance) = reading.why_unsure(least) {
                self.blame_port(port_of(hindrance.role), hindrance.finding.clone());
            }
        }
        let has_failed = self.blames[known..].iter().any(|blame| blame.finding.fails());
        if !has_failed && readings.iter().any(|reading| reading.gbits.is_none()) {
            let seen = "the run ended before the bandwidth was measured each way";
            self.blame_port(2 * rail, Finding::fail(FindingCode::NotMeasured, seen).with_remedy("run it again"));
        }
    }

    fn add_unpaired(&mut self, unpaired: &Unpaired) {
        for rail in &unpaired.absent {
            let port = self.ports.len() + usize::from(rail.is_servers);
            self.add_rail([rail.client.clone(), rail.server.clone()], &Default::default());
            let (seen, remedy) = (&rail.cause, "check its cable and its switch port");
            let finding = Finding::fail(FindingCode::Unreachable, seen).with_figures("no link", "a link");
            self.blame_port(port, Finding { remedy: Some(remedy.into()), ..finding });
        }
        let remedy =
            "look for a missing card in lspci and dmesg. If the hosts are meant to differ, list the rails in --rails";
        for (end, names) in unpaired.alone.iter().enumerate().filter(|(_, names)| !names.is_empty()) {
            let with_address =
                |name: &String| match self.hosts[end].port(name).and_then(|it| it.card.pci_address.as_ref()) {
                    Some(address) => format!("{name} at {address}"),
                    None => name.clone(),
                };
            let theirs = model::units::join(names.iter().map(with_address), ", ");
            let seen = format!("it has no port for the {}'s {theirs}", self.hosts[end].role);
            let finding =
                Finding::fail(FindingCode::Unreachable, seen).with_figures("no port", theirs).with_remedy(remedy);
            self.blames.push(Blame::on_its_host(finding.at(self.host_places[1 - end].clone()), Vec::new()));
        }
    }
}

fn slow_writes(reading: &Reading) -> Finding {
    let [gbits, least] = [reading.gbits, reading.least_gbits].map(|gbits| format_gbits(gbits.unwrap_or(0.0)));
    let seen = format!("writes carry {gbits}, where the limit is {}", reading.limit_in_words());
    Finding::fail(FindingCode::Slow, seen).with_figures(gbits, least).with_remedy(reading.cause_of_slowness())
}

/// Two hosts allow no retest with another partner, so only a rail's own limit can fail it.
fn lagging(ports: &[PortFigures], acceptance: &Acceptance) -> Option<String> {
    let metric = model::plan::Metric::GbitsPerSec;
    let share = |port: &PortFigures| Some(port.sent_gbits_per_sec? / port.line_gbits_per_sec.unwrap_or(1.0));
    let tolerance = Tolerance { given: None, is_software: acceptance.ports.is_software }.of(metric);
    let peers = Peers::of(metric, ports.iter().filter_map(share).collect(), tolerance).filter(|_| ports.len() > 2)?;
    let slow =
        ports.iter().filter(|port| port.codes.is_empty() && share(port).is_some_and(|share| peers.is_slow(share)));
    let names = model::units::join(slow.map(|port| &port.place), ", ");
    (!names.is_empty()).then(|| format!("Slower to send than the other rails: {names}."))
}

fn notes(verdict: &Verdict, unpaired: &Unpaired, acceptance: &Acceptance) -> Vec<String> {
    let mut notes = Vec::new();
    if !unpaired.left_out.is_empty() {
        notes.push(format!(
            "Not tested: {}. To test such a port, list every rail in --rails.",
            unpaired.left_out.join(", ")
        ));
    }
    notes.extend(lagging(&verdict.ports, acceptance));
    if verdict.findings.iter().any(|finding| finding.place.path_to.is_some() && finding.code != FindingCode::Path) {
        notes.push("With two hosts, a fault of the traffic may be at either end. A third host tells which.".into());
    }
    notes
}
