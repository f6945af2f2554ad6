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
    let member = |rank, device: Option<&String>| {
        let member = Member::of(rank, hosts.get(&Some(rank)).copied());
        Member { device: device.cloned().or(member.device), ..member }
    };
    let place =
        |Member { rank, hostname, device }| Place { hostname, rank: Some(rank), device, ..Place::of_case(&case.name) };
    // The typical figure is that of a whole flow, and not of one rail.
    let suspect = |subject: String, figure: Option<f64>, is_rail: bool| {
        let measured = figure.map(|figure| case.metric.format(figure));
        let code = if measured.is_some() { FindingCode::Slow } else { FindingCode::Unreachable };
        let seen = format!("{subject}: {}", measured.as_deref().unwrap_or("failed"));
        let expected = if is_rail { None } else { case.typical.map(|typical| case.metric.format(typical)) };
        Finding { measured, expected, ..Finding::new(Severity::Warn, code, seen) }
    };
    let mut findings = Vec::new();
    for host in &case.slow_hosts {
        let side = match (host.as_client, host.as_server) {
            (true, false) => "as the client",
            (false, true) => "as the server",
            _ => "both ways",
        };
        let (who, is_rail) = (member(host.rank, host.device.as_ref()), host.device.is_some());
        let subject = format!("slow {}: {who}, {side}", if is_rail { "port" } else { "host" });
        findings.push(suspect(subject, host.median, is_rail).at(place(who)));
    }
    for link in &case.slow_links {
        let device = |end: usize| link.devices.as_ref().map(|devices| &devices[end]);
        let (client, server) = (member(link.client, device(0)), member(link.server, device(1)));
        let subject = format!("slow link: {client} to {server}");
        let path = Place { path_to: Some(Place { case: None, ..place(server) }.to_string()), ..place(client) };
        findings.push(suspect(subject, link.figure, link.devices.is_some()).at(path));
    }
    findings
}
