//! The verdict on the rails between two hosts.

use model::hardware::Unpaired;
use model::plan::Role;
use model::plan::acceptance::{Acceptance, Purpose};
use model::report::{Finding, FindingCode, Host, Outcome, Place, PortFigures, Verdict};
use model::units::format_gbits;

use super::{Reading, conclude, training_findings};

/// For a link on which nothing could run.
pub fn unmeasured_verdict(acceptance: &Acceptance, place: Place, message: String) -> Verdict {
    conclude(acceptance, vec![Finding { code: FindingCode::Unreachable, place, message }], 0)
}

/// `hosts` are the client and the server. There is at least one run.
pub fn link_verdict(
    acceptance: &Acceptance,
    hosts: &[Host],
    unpaired: &Unpaired,
    runs: &[(Purpose, Outcome)],
) -> Verdict {
    let rails = runs.iter().map(|(_, outcome)| &outcome.rails).max_by_key(|rails| rails.len());
    let names: Vec<[Option<String>; 2]> = match rails.filter(|rails| !rails.is_empty()) {
        Some(rails) => rails.iter().map(|rail| [rail.client_device.clone(), rail.server_device.clone()]).collect(),
        None => vec![[0, 1].map(|end| Some(hosts[end].device.port_name()))],
    };
    let mut findings = Vec::new();
    let mut ports = Vec::new();
    let mut facts = Vec::new();
    for (rail, names) in names.into_iter().enumerate() {
        let places = [0, 1].map(|end| Place {
            hostname: hosts[end].hostname.clone(),
            device: names[end].clone(),
            ..Place::default()
        });
        let readings = [false, true].map(|is_reversed| {
            let one_way = runs.iter().filter(|(_, outcome)| outcome.params.run.reversed == is_reversed);
            Reading::of(acceptance, &Vec::from_iter(one_way.map(|(purpose, run)| (*purpose, run.of_rail(rail)))))
        });
        let mut found: Vec<_> =
            [0, 1].into_iter().flat_map(|from| findings_of(&readings[from], &places, from)).collect();
        if let Some(first) = found.iter().position(|finding| finding.code == FindingCode::Unreachable) {
            // Every later case fails for the same cause.
            let cause = found.remove(first);
            found.retain(|finding| finding.code != FindingCode::Unreachable);
            let absent = unpaired.absent.iter().find(|rail| [&rail.client, &rail.server] == names.each_ref());
            found.push(absent.map_or(cause, |rail| Finding {
                code: FindingCode::Unreachable,
                place: places[usize::from(rail.is_servers)].clone(),
                message: rail.cause.clone(),
            }));
        } else if found.is_empty() && readings.iter().any(|reading| reading.gbits.is_none()) {
            let message = "the run ended before the bandwidth was measured each way".into();
            found.push(Finding { code: FindingCode::NotMeasured, place: places[0].clone(), message });
        }
        findings.extend(found);
        for (end, place) in places.into_iter().enumerate() {
            let own = hosts[end].ports().iter().find(|device| Some(device.port_name()) == place.device);
            facts.extend(own.map(|device| (place.clone(), rail, device)));
            ports.push(PortFigures {
                place,
                rail,
                line_gbits_per_sec: readings[end].line_gbits,
                sent_gbits_per_sec: readings[end].gbits,
                received_gbits_per_sec: readings[1 - end].gbits,
                p50_ns: readings[end].p50_ns,
                codes: Vec::new(),
            });
        }
    }
    for (end, names) in unpaired.alone.iter().enumerate().filter(|(_, names)| !names.is_empty()) {
        let message = format!(
            "it has no port for the {}'s {}; look for a missing card in lspci and dmesg. If the hosts are meant to differ, \
             list the rails in --rails",
            hosts[end].role,
            names.join(", ")
        );
        let place = Place { hostname: hosts[1 - end].hostname.clone(), ..Place::default() };
        findings.push(Finding { code: FindingCode::Unreachable, place, message });
    }
    findings.extend(training_findings(acceptance, &facts));
    let mut verdict = conclude(acceptance, findings, runs.len() as u32);
    for port in &mut ports {
        port.codes =
            verdict.findings.iter().filter(|found| found.place == port.place).map(|found| found.code).collect();
        port.codes.dedup();
    }
    if !unpaired.left_out.is_empty() {
        verdict.notes.push(format!(
            "Not tested: {}. To have such a port fail, list every rail in --rails.",
            unpaired.left_out.join(", ")
        ));
    }
    let is_of_either_end = |finding: &Finding| {
        use FindingCode::*;
        matches!(finding.code, Slow | Stalls | Latency | Retransmits | Data)
    };
    if verdict.findings.iter().any(is_of_either_end) {
        verdict
            .notes
            .push("With two hosts, a fault of the traffic may be at either end. A third host tells which.".into());
    }
    Verdict { ports, ..verdict }
}

/// A fault that no counter places is the sender's.
fn findings_of(reading: &Reading, places: &[Place; 2], from: usize) -> Vec<Finding> {
    let (sender, receiver) = (&places[from], &places[1 - from]);
    let mut findings = Vec::new();
    let mut add = |code, place: &Place, message| findings.push(Finding { code, place: place.clone(), message });
    for symptom in &reading.symptoms {
        match symptom.seen_at {
            Some(role) => add(symptom.code, &places[usize::from(role == Role::Server)], symptom.text.clone()),
            None => add(symptom.code, sender, format!("towards {receiver}: {}", symptom.text)),
        }
    }
    let too_low = reading.gbits.filter(|gbits| reading.least_gbits.is_some_and(|least| *gbits < least));
    if let Some(gbits) = too_low {
        let (limit, cause) = (reading.limit_in_words(), reading.cause_of_slowness());
        add(
            FindingCode::Slow,
            sender,
            format!("it sends {} to {receiver}, where the limit is {limit}; {cause}", format_gbits(gbits)),
        );
    }
    let has_stalls = reading.symptoms.iter().any(|symptom| symptom.code == FindingCode::Stalls);
    if let Some(message) = reading.congestion_in_words().filter(|_| too_low.is_some() || has_stalls) {
        add(FindingCode::Congestion, sender, message);
    }
    findings
}
