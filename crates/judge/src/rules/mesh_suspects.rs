//! A host or a link of a mesh was slower than its peers. That alone fails nothing.

use std::collections::HashMap;

use model::report::mesh::{Member, MeshCase};
use model::report::{Finding, FindingCode, Place, Report, Severity};

pub fn find(report: &Report) -> Vec<Finding> {
    report.mesh.iter().flat_map(|mesh| &mesh.cases).flat_map(|case| of_case(case, report)).collect()
}

/// The hosts, and then the links.
pub fn of_case(case: &MeshCase, report: &Report) -> Vec<Finding> {
    let hosts: HashMap<_, _> = report.hosts.iter().map(|host| (host.rank, host)).collect();
    let member = |rank| Member::of(rank, hosts.get(&Some(rank)).copied());
    let place = |rank| {
        let Member { hostname, device, .. } = member(rank);
        Place { hostname, rank: Some(rank), device, ..Place::of_case(&case.name) }
    };
    let suspect = |subject: String, figure: Option<f64>| {
        let measured = figure.map(|figure| case.metric.format(figure));
        let code = if measured.is_some() { FindingCode::Slow } else { FindingCode::Unreachable };
        let seen = format!("{subject}: {}", measured.as_deref().unwrap_or("failed"));
        let expected = case.typical.map(|typical| case.metric.format(typical));
        Finding { measured, expected, ..Finding::new(Severity::Warn, code, seen) }
    };
    let mut findings = Vec::new();
    for host in &case.slow_hosts {
        let side = match (host.as_client, host.as_server) {
            (true, false) => "as the client",
            (false, true) => "as the server",
            _ => "both ways",
        };
        findings.push(suspect(format!("slow host: {}, {side}", member(host.rank)), host.median).at(place(host.rank)));
    }
    for link in &case.slow_links {
        let path =
            Place { path_to: Some(Place { case: None, ..place(link.server) }.to_string()), ..place(link.client) };
        let subject = format!("slow link: {} to {}", member(link.client), member(link.server));
        findings.push(suspect(subject, link.figure).at(path));
    }
    findings
}
