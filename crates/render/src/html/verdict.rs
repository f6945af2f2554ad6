//! A verdict for the top of a page: the word, the findings, and hosts against rails.

use std::collections::HashMap;

use model::report::{Place, PortFigures, Verdict};
use model::units::{format_gbits, join};

use super::markup::{element, list, omission, paragraph, table, titled};
use crate::verdict::{headline, notes};

const MOST_FINDINGS: usize = 500;
const MOST_HOSTS: usize = 256;
const MOST_RAILS: usize = 64;

pub fn render(verdict: &Verdict) -> String {
    let kept = &verdict.findings[..verdict.findings.len().min(MOST_FINDINGS)];
    let mut rows = vec![["where", "code", "figure, limit and likely cause"].map(String::from).into()];
    rows.extend(kept.iter().map(|found| vec![found.place.to_string(), found.code.to_string(), found.message.clone()]));
    [
        paragraph(if verdict.passed { "verdict pass" } else { "verdict fail" }, &headline(verdict)),
        table(&rows, |_| false) + &omission("Findings", kept.len(), verdict.findings.len()),
        titled("Hosts against rails", grid(&verdict.ports)),
        titled("About this verdict", list(&notes(verdict), MOST_FINDINGS)),
    ]
    .concat()
}

/// A cell has the port's slower direction. Where hosts are left out, those with findings stay.
fn grid(ports: &[PortFigures]) -> String {
    let rails = ports.iter().map(|port| port.rail.saturating_add(1)).max().unwrap_or(0).min(MOST_RAILS);
    let mut hosts: Vec<(Place, Vec<Option<&PortFigures>>)> = Vec::new();
    let mut rows = HashMap::new();
    for port in ports.iter().filter(|port| port.rail < rails) {
        let host = Place { device: None, ..port.place.clone() };
        let row = *rows.entry(host.clone()).or_insert(hosts.len());
        hosts.extend((row == hosts.len()).then(|| (host, vec![None; rails])));
        hosts[row].1[port.rail] = Some(port);
    }
    let all = hosts.len();
    if all > MOST_HOSTS {
        hosts.sort_by_key(|(_, ports)| ports.iter().flatten().all(|port| port.codes.is_empty()));
        hosts.truncate(MOST_HOSTS);
    }
    let name = |rail: usize| hosts.iter().find_map(|(_, ports)| ports[rail]?.place.device.clone()).unwrap_or_default();
    let names: Vec<_> = (0..rails).map(name).collect();
    let row = |(host, ports): &(Place, Vec<Option<&PortFigures>>)| {
        let cells: String = ports.iter().zip(&names).map(|(port, name)| cell(*port, name)).collect();
        format!("<tr>{}{cells}</tr>\n", element("td", "", &host.to_string()))
    };
    if hosts.is_empty() {
        return String::new();
    }
    format!(
        "{}{}<div class=\"scroll\"><table class=\"grid\">\n<thead>\n<tr><th>host</th>{}</tr>\n</thead>\n<tbody>\n{}</tbody>\n</table></div>\n",
        paragraph("note", "Each cell has a port's bandwidth in its slower direction."),
        omission("Hosts", hosts.len(), all),
        names.iter().map(|name| element("th", "", name)).collect::<String>(),
        hosts.iter().map(row).collect::<String>()
    )
}

fn cell(port: Option<&PortFigures>, rail_name: &str) -> String {
    let Some(port) = port else { return element("td", "", "") };
    let slower = port.sent_gbits_per_sec.into_iter().chain(port.received_gbits_per_sec).reduce(f64::min);
    let own_name = port.place.device.clone().filter(|name| name != rail_name);
    let words = own_name.into_iter().chain(slower.map(format_gbits)).chain(port.codes.iter().map(ToString::to_string));
    element("td", if port.codes.is_empty() { "good" } else { "bad" }, &join(words, ", "))
}
