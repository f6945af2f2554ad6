//! A hop or a rank held a collective back. That alone fails nothing.

use model::report::collective::{SlowCause, SlowHop};
use model::report::{Finding, FindingCode, Outcome, Place, Report, Severity};
use model::units::format_size;

pub fn find(report: &Report) -> Vec<Finding> {
    let mut named: Vec<(&Outcome, &SlowHop)> = Vec::new();
    for run in &report.results {
        let Some(slow) = run.collective.as_ref().and_then(|collective| collective.slowest.as_ref()) else { continue };
        // One cause is one finding, with the figures of the last size that showed it.
        named.retain(|(_, known)| (known.suspect(), known.is_off_core()) != (slow.suspect(), slow.is_off_core()));
        named.push((run, slow));
    }
    named.into_iter().map(|(run, slow)| finding(report, run, slow)).collect()
}

fn finding(report: &Report, run: &Outcome, slow: &SlowHop) -> Finding {
    let suspect = slow.suspect();
    let mut place = Place { hostname: suspect.hostname.clone(), rank: Some(suspect.rank), ..Place::default() };
    let host = report.hosts.iter().find(|host| host.rank == Some(suspect.rank));
    if let Some(port) = host.and_then(|host| host.port(suspect.device.as_ref()?)) {
        place = place.port(suspect.device.clone(), &port.card);
    }
    if slow.cause == SlowCause::Link {
        place.path_to = Some(slow.to.to_string());
    }
    let remedy = match slow.cause {
        SlowCause::Port | SlowCause::Sending | SlowCause::Receiving => {
            "check its link rate, cable and PCIe slot, which `rdmabench mesh accept` reads"
        }
        SlowCause::Link => "run `rdmabench mesh accept`, which tells the two ports from the path between them",
        SlowCause::Rail => "check that rail's switches, and that its cards have the rate of the others",
        _ => "the network is not at fault; give the rank a free core for each rail, as with srun -c or --cpu",
    };
    let seen = format!("{slow}, in {} of {}", run.name, format_size(run.params.traffic.size_bytes));
    let code = if slow.is_off_core() { FindingCode::NotMeasured } else { FindingCode::Slow };
    let finding = Finding::new(Severity::Warn, code, seen).at(place);
    finding.with_figures(format!("{:.0}%", slow.ratio * 100.0), "100%").with_remedy(remedy)
}
