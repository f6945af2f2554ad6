//! The verdict on the rails between two hosts.

use model::hardware::Unpaired;
use model::plan::Role;
use model::plan::acceptance::{Acceptance, Purpose};
use model::report::{Finding, FindingCode, Host, Outcome, Place, PortFigures, Verdict};
use model::units::format_gbits;

use super::{Ports, RailPort, Reading, conclude};
use crate::rules;

/// For a link on which nothing could run.
pub fn unmeasured_verdict(acceptance: &Acceptance, place: Place, cause: String) -> Verdict {
    conclude(acceptance, vec![Finding::fail(FindingCode::Unreachable, cause).at(place)], 0)
}

/// One rail. Both arrays have the client first.
struct Cable {
    places: [Place; 2],
    /// Of what each end sent.
    readings: [Reading; 2],
}

/// `hosts` are the client and the server. There is at least one run.
pub fn link_verdict(
    acceptance: &Acceptance,
    hosts: &[Host],
    unpaired: &Unpaired,
    runs: &[(Purpose, Outcome)],
) -> Verdict {
    let mut findings = Vec::new();
    let mut figures = Vec::new();
    let mut ports = Ports { acceptance, all: Vec::new() };
    for (rail, places) in places_of_rails(hosts, runs).into_iter().enumerate() {
        let readings = [false, true].map(|is_reversed| {
            let one_way = runs.iter().filter(|(_, run)| run.params.run.reversed == is_reversed);
            Reading::of(acceptance, &Vec::from_iter(one_way.map(|(purpose, run)| (*purpose, run.of_rail(rail)))))
        });
        let cable = Cable { places, readings };
        findings.extend(cable.findings(unpaired));
        for (end, place) in cable.places.iter().enumerate() {
            figures.push(cable.figures(end, rail));
            if let Some(facts) = hosts[end].ports().iter().find(|port| Some(port.port_name()) == place.device) {
                ports.all.push(RailPort { place: place.clone(), rail, facts });
            }
        }
    }
    findings.extend(lacking_rails(hosts, unpaired));
    findings.extend(rules::on_ports(&ports));

    let mut verdict = conclude(acceptance, findings, runs.len() as u32);
    for port in &mut figures {
        let own = verdict.findings.iter().filter(|finding| finding.place == port.place);
        port.codes = own.map(|finding| finding.code).collect();
        port.codes.dedup();
    }
    verdict.notes.extend(notes(&verdict.findings, unpaired, runs));
    Verdict { ports: figures, ..verdict }
}

fn places_of_rails(hosts: &[Host], runs: &[(Purpose, Outcome)]) -> Vec<[Place; 2]> {
    let place = |end: usize, device| Place { hostname: hosts[end].hostname.clone(), device, ..Place::default() };
    // A run that failed early may know fewer.
    let rails = runs.iter().map(|(_, run)| &run.rails[..]).max_by_key(|rails| rails.len()).unwrap_or_default();
    if rails.is_empty() {
        return vec![[0, 1].map(|end| place(end, Some(hosts[end].device.port_name())))];
    }
    rails.iter().map(|rail| [place(0, rail.client_device.clone()), place(1, rail.server_device.clone())]).collect()
}

impl Cable {
    fn findings(&self, unpaired: &Unpaired) -> Vec<Finding> {
        let both_ways = [0, 1].into_iter().flat_map(|from| self.findings_from(from));
        let (failures, mut findings): (Vec<_>, Vec<_>) =
            both_ways.partition(|finding| finding.code == FindingCode::Unreachable);
        // Every later case fails for the same cause as the first.
        if let Some(first) = failures.into_iter().next() {
            findings.push(self.absence(unpaired).unwrap_or(first));
        } else if findings.is_empty() && self.readings.iter().any(|reading| reading.gbits.is_none()) {
            let seen = "the run ended before the bandwidth was measured each way";
            findings.push(Finding::fail(FindingCode::NotMeasured, seen).at(self.places[0].clone()));
        }
        findings
    }

    /// A fault that no counter places is the sender's.
    fn findings_from(&self, from: usize) -> Vec<Finding> {
        let (reading, sender, receiver) = (&self.readings[from], &self.places[from], &self.places[1 - from]);
        let mut findings = Vec::new();
        for symptom in &reading.symptoms {
            let finding = symptom.finding.clone();
            findings.push(match symptom.seen_at {
                Some(role) => finding.at(self.places[usize::from(role == Role::Server)].clone()),
                None => finding.introduced_by(&format!("towards {receiver}: ")).at(sender.clone()),
            });
        }
        if reading.misses_its_limit() {
            let [gbits, least] = [reading.gbits, reading.least_gbits].map(|gbits| format_gbits(gbits.unwrap_or(0.0)));
            let seen = format!("it sends {gbits} to {receiver}, where the limit is {}", reading.limit_in_words());
            let finding = Finding::fail(FindingCode::Slow, seen).with_figures(gbits, least);
            findings.push(finding.with_remedy(reading.cause_of_slowness()).at(sender.clone()));
        }
        if reading.misses_its_limit() || reading.symptom(FindingCode::Stalls).is_some() {
            findings.extend(reading.congestion_finding().map(|finding| finding.at(sender.clone())));
        }
        findings
    }

    /// For a rail that was never paired, whose end at fault is known.
    fn absence(&self, unpaired: &Unpaired) -> Option<Finding> {
        let [client, server] = &self.places;
        let rail = unpaired.absent.iter().find(|rail| rail.client == client.device && rail.server == server.device)?;
        let place = if rail.is_servers { server } else { client };
        Some(Finding::fail(FindingCode::Unreachable, &rail.cause).at(place.clone()))
    }

    fn figures(&self, end: usize, rail: usize) -> PortFigures {
        PortFigures {
            place: self.places[end].clone(),
            rail,
            line_gbits_per_sec: self.readings[end].line_gbits,
            sent_gbits_per_sec: self.readings[end].gbits,
            received_gbits_per_sec: self.readings[1 - end].gbits,
            p50_ns: self.readings[end].p50_ns,
            codes: Vec::new(),
        }
    }
}

fn lacking_rails(hosts: &[Host], unpaired: &Unpaired) -> Vec<Finding> {
    let remedy =
        "look for a missing card in lspci and dmesg. If the hosts are meant to differ, list the rails in --rails";
    let mut findings = Vec::new();
    for (end, names) in unpaired.alone.iter().enumerate().filter(|(_, names)| !names.is_empty()) {
        let seen = format!("it has no port for the {}'s {}", hosts[end].role, names.join(", "));
        let place = Place { hostname: hosts[1 - end].hostname.clone(), ..Place::default() };
        findings.push(Finding::fail(FindingCode::Unreachable, seen).at(place).with_remedy(remedy));
    }
    findings
}

fn notes(findings: &[Finding], unpaired: &Unpaired, runs: &[(Purpose, Outcome)]) -> Vec<String> {
    use FindingCode::{Data, Latency, Retransmits, Slow, Stalls};
    let mut notes = Vec::new();
    if !unpaired.left_out.is_empty() {
        let ports = unpaired.left_out.join(", ");
        notes.push(format!("Not tested: {ports}. To have such a port fail, list every rail in --rails."));
    }
    // Two hosts allow no retest with another partner, so only a rail's own limit can fail it.
    let mut lagging = Vec::new();
    for (_, run) in runs.iter().filter(|(purpose, _)| *purpose == Purpose::Bandwidth) {
        lagging.extend(run.rails.iter().filter(|rail| rail.lags).map(|rail| rail.name()));
    }
    lagging.sort();
    lagging.dedup();
    if !lagging.is_empty() {
        notes.push(format!("Slower than the other rails: {}.", lagging.join(", ")));
    }
    if findings.iter().any(|finding| matches!(finding.code, Slow | Stalls | Latency | Retransmits | Data)) {
        notes.push("With two hosts, a fault of the traffic may be at either end. A third host tells which.".into());
    }
    notes
}
