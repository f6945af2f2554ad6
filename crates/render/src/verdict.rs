//! A verdict in lines of text. The last says PASS or FAIL.

use std::collections::HashSet;

use model::report::{Finding, PortFigures, Verdict};
use model::units::{counted, format_gbits, format_nanos, join, printable};

use super::columns;

const MOST_PORTS: usize = 16;
const MOST_FINDINGS: usize = 60;

pub fn finding_line(finding: &Finding) -> String {
    finding.to_string()
}

pub fn headline(verdict: &Verdict) -> String {
    let ports = counted(verdict.ports.len() as u64, "port");
    let skipped = if verdict.skipped.is_empty() {
        String::new()
    } else {
        format!(", without the checks that were skipped: {}", join(&verdict.skipped, ", "))
    };
    if verdict.passed {
        return format!("PASS: {ports} in {}{skipped}", counted(verdict.steps.into(), "step"));
    }
    let named = verdict.ports.iter().filter(|port| !port.codes.is_empty()).count();
    let named = if named == 0 { String::new() } else { format!(", on {named} of {ports}") };
    format!("FAIL: {}{named}{skipped}", counted(verdict.findings.len() as u64, "finding"))
}

/// The first row holds the headings. A large mesh has a row for the typical port instead of one for each.
pub fn port_table(verdict: &Verdict) -> Vec<Vec<String>> {
    let row = |name: String, port: &PortFigures| {
        let gbits = [port.sent_gbits_per_sec, port.received_gbits_per_sec, port.line_gbits_per_sec];
        let figures = gbits
            .map(|gbits| gbits.map(format_gbits))
            .into_iter()
            .chain([port.p50_ns.map(|ns| format_nanos(ns as f64))]);
        let figures = figures.map(|figure| figure.unwrap_or_else(|| "-".into()));
        Vec::from_iter([name].into_iter().chain(figures).chain([join(&port.codes, ", ")]))
    };
    let mut rows = vec![["port", "sends", "receives", "line allows", "read p50", "findings"].map(String::from).into()];
    let is_large = verdict.ports.len() > MOST_PORTS;
    rows.extend(is_large.then(|| row("the median port".into(), &median_port(&verdict.ports))));
    let shown = verdict.ports.iter().filter(|port| !is_large || !port.codes.is_empty()).take(MOST_PORTS);
    let mut seen = HashSet::new();
    rows.extend(shown.filter(|port| seen.insert(&port.place)).map(|port| row(port.place.to_string(), port)));
    rows
}

fn median_port(ports: &[PortFigures]) -> PortFigures {
    let median =
        |figure: fn(&PortFigures) -> Option<f64>| model::stats::median(ports.iter().filter_map(figure).collect());
    PortFigures {
        sent_gbits_per_sec: median(|port| port.sent_gbits_per_sec),
        received_gbits_per_sec: median(|port| port.received_gbits_per_sec),
        line_gbits_per_sec: median(|port| port.line_gbits_per_sec),
        p50_ns: median(|port| Some(port.p50_ns? as f64)).map(|nanos| nanos as u64),
        ..PortFigures::default()
    }
}

pub fn notes(verdict: &Verdict) -> Vec<String> {
    let bisection =
        verdict.bisection_gbits_per_sec.map(|gbits| format!("The bisection bandwidth is {}.", format_gbits(gbits)));
    bisection.into_iter().chain(verdict.notes.iter().map(|note| printable(note))).collect()
}

pub fn findings(verdict: &Verdict) -> Vec<String> {
    let more = verdict.findings.len().saturating_sub(MOST_FINDINGS);
    let more = (more > 0).then(|| format!("and {more} more findings, which --json keeps"));
    verdict.findings.iter().take(MOST_FINDINGS).map(finding_line).chain(more).collect()
}

pub fn text(verdict: &Verdict, width: Option<usize>) -> String {
    let paragraph = |lines: Vec<String>| lines.into_iter().map(|line| line + "\n").collect::<String>();
    let table = if verdict.ports.is_empty() { String::new() } else { columns::fit(port_table(verdict), 1..5, width) };
    let parts = [table, paragraph(notes(verdict)), paragraph(findings(verdict)), headline(verdict) + "\n"];
    join(parts.iter().filter(|part| !part.is_empty()), "\n")
}
