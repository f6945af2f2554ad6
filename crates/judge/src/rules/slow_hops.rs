//! A hop or a rank held a collective back. That alone fails nothing.

use model::report::collective::{Collective, SlowCause, SlowHop};
use model::report::{Finding, FindingCode, Host, Outcome, Place, Report, Severity};
use model::units::format_size;

use super::link_rate;
use crate::peers::odd::best;

pub fn find(report: &Report) -> Vec<Finding> {
    let mut named: Vec<(&Outcome, &SlowHop)> = Vec::new();
    for run in &report.results {
        for slow in run.collective.iter().flat_map(Collective::slow_hops) {
            // One cause is one finding, with the figures of the last size that showed it.
            named.retain(|(_, known)| cause_of(known) != cause_of(slow));
            named.push((run, slow));
        }
    }
    let mut findings = Vec::from_iter(named.into_iter().map(|(run, slow)| finding(report, run, slow)));
    if report.results.iter().any(|run| run.collective.is_some()) {
        findings.extend(slower_links(&report.hosts));
    }
    findings
}

fn cause_of(slow: &SlowHop) -> (Option<u32>, &Option<String>, bool) {
    ((slow.cause != SlowCause::Rail).then_some(slow.suspect().rank), &slow.suspect().device, slow.is_off_core())
}

/// With every other host's port slow, all hops of a ring are alike. The rates that the ports state still differ.
fn slower_links(hosts: &[Host]) -> Vec<Finding> {
    let rates = hosts.iter().flat_map(Host::ports).filter_map(|port| Some((port.port_name(), port.link_gbits?)));
    let (fastest, mut findings) = (best(rates, |gbits| gbits), Vec::new());
    for (host, place) in hosts.iter().zip(Host::places(hosts)) {
        for port in host.ports() {
            let name = port.port_name();
            if let Some(gbits) = port.link_gbits.filter(|gbits| *gbits < fastest[&name]) {
                let place = place.clone().port(Some(name.clone()), &port.card);
                let mut finding = link_rate::below(gbits, port.link_width, fastest[&name], "others on its rail have");
                (finding.severity, finding.message) = (Severity::Warn, format!("{place}: {}", finding.message));
                findings.push(finding.at(place));
            }
        }
    }
    findings
}

fn finding(report: &Report, run: &Outcome, slow: &SlowHop) -> Finding {
    let suspect = slow.suspect();
    let mut place = Place { hostname: suspect.hostname.clone(), rank: Some(suspect.rank), ..Place::default() };
    let host = report.hosts.iter().find(|host| host.rank == Some(suspect.rank));
    if let Some(port) = host.and_then(|host| host.port(suspect.device.as_ref()?)) {
        place = place.port(suspect.device.clone(), &port.card);
    }
    match slow.cause {
        SlowCause::Link => place.path_to = Some(slow.to.to_string()),
        SlowCause::Rail => place = Place { device: suspect.device.clone(), ..Place::default() },
        _ => {}
    }
    let remedy = match slow.cause {
        SlowCause::Port | SlowCause::Sending | SlowCause::Receiving => {
            "check its link rate, cable and PCIe slot, which `rdmabench mesh accept` reads"
        }
        SlowCause::Link => "run `rdmabench mesh accept`, which tells the two ports from the path between them",
        SlowCause::Rail => "run `rdmabench mesh accept`, which tells several slow ports from that rail's switches",
        _ => "the network is not at fault; give the rank a free core for each rail, as with srun -c or --cpu",
    };
    let seen = format!("{slow}, in {} of {}", run.name, format_size(run.params.traffic.size_bytes));
    let code = if slow.is_off_core() { FindingCode::NotMeasured } else { FindingCode::Slow };
    let finding = Finding::new(Severity::Warn, code, seen).at(place);
    finding.with_figures(format!("{:.0}%", slow.ratio * 100.0), "100%").with_remedy(remedy)
}
