//! A card's model or firmware, or a host's driver or kernel, differs from its peers' or from what was ordered.

use model::plan::acceptance::Check;
use model::report::{Finding, FindingCode, Place, Severity};

use crate::acceptance::Ports;
use crate::peers::odd::{Odd, best, odd_ones};

fn finding<T>(odd: &Odd<T>, severity: Severity, code: FindingCode, what: &str, place: &Place) -> Finding {
    Finding::new(odd.severity(severity), code, odd.in_words(what)).with_figures(&odd.own, &odd.usual).at(place.clone())
}

pub fn find(ports: &Ports) -> Vec<Finding> {
    let mut findings = firmware(ports);
    if ports.acceptance.has(Check::Audit) {
        findings.extend(models(ports));
        findings.extend(software(ports));
    }
    findings
}

fn firmware(ports: &Ports) -> Vec<Finding> {
    const REMEDY: &str = "flash the card with the same version, and reset it";
    let (required, main_rails) = (ports.acceptance.required.firmware.as_ref(), ports.main_rails());
    let mut findings = Vec::new();
    let mut others = Vec::new();
    for port in &ports.all {
        let own = port.facts.firmware.as_ref();
        match (required.filter(|_| main_rails.contains(&port.rail)), own) {
            (Some(required), Some(own)) if own.eq_ignore_ascii_case(required) => {}
            (Some(required), Some(own)) => {
                let seen = format!("the firmware is {own}, where --require has {required}");
                let finding = Finding::fail(FindingCode::Firmware, seen).with_figures(own, required);
                findings.push(finding.with_remedy(REMEDY).at(port.place.clone()));
            }
            (Some(_), None) => {
                let finding = Finding::fail(FindingCode::NotMeasured, "the driver shows no version of its firmware");
                findings.push(finding.with_remedy("leave firmware out of --require").at(port.place.clone()));
            }
            (None, Some(own)) if ports.acceptance.has(Check::Audit) => others.push((port, port.model(), own.clone())),
            (None, _) => {}
        }
    }
    for odd in odd_ones(others) {
        findings.push(
            finding(&odd, Severity::Fail, FindingCode::Firmware, "the firmware", &odd.thing.place).with_remedy(REMEDY),
        );
    }
    findings
}

/// Another model fails only where it is slower, since its flows would then lower their own limits.
fn models(ports: &Ports) -> Vec<Finding> {
    let fastest = best(ports.cards().filter_map(|port| Some((port.rail, port.facts.link_gbits?))), |gbits| gbits);
    let mut findings = Vec::new();
    for odd in odd_ones(ports.cards().filter_map(|port| Some((port, port.rail, port.facts.card.part.clone()?)))) {
        let port = odd.thing;
        let is_slower = port.facts.link_gbits.is_some_and(|gbits| gbits < fastest[&port.rail]);
        let severity = if is_slower { Severity::Fail } else { Severity::Warn };
        let mut finding = finding(&odd, severity, FindingCode::Inventory, "the card's model", &port.place);
        if let Some(gbits) = port.facts.link_gbits.filter(|_| is_slower) {
            finding.message += &format!(", and it runs at {gbits} Gbit/s where they run at {}", fastest[&port.rail]);
        }
        findings
            .push(finding.with_remedy("check that it is the card that was ordered, in the slot that it was meant for"));
    }
    findings
}

/// These slow nothing by themselves, and so only warn.
fn software(ports: &Ports) -> Vec<Finding> {
    const REMEDY: &str = "give the hosts one image";
    let mut findings = Vec::new();
    for odd in odd_ones(ports.all.iter().filter_map(|port| Some((port, port.model(), port.facts.card.driver.clone()?))))
    {
        let host = odd.thing.place.host();
        findings.push(finding(&odd, Severity::Warn, FindingCode::Firmware, "the driver", &host).with_remedy(REMEDY));
    }
    for odd in odd_ones(ports.hosts.iter().filter_map(|(place, host)| Some((place, (), host.kernel.clone()?)))) {
        findings
            .push(finding(&odd, Severity::Warn, FindingCode::Firmware, "the kernel", odd.thing).with_remedy(REMEDY));
    }
    findings
}
