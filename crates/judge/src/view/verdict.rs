//! The verdict of `accept` or `mesh accept`.

use std::collections::{HashMap, HashSet};

use model::document::ColumnKind::{Figure, Name, Word};
use model::document::{Block, Cell, Column, Document, Headline, Table, Tone};
use model::report::{Finding, Place, PortFigures, Severity, Verdict};
use model::stats::median;
use model::units::{counted, format_gbits, format_nanos, join};

use super::page::omission;

const MOST_PORTS: usize = 16;
const MOST_FINDINGS: usize = 60;
const MOST_FINDINGS_ON_A_PAGE: usize = 500;
const MOST_HOSTS: usize = 256;
const MOST_RAILS: usize = 64;

pub fn verdict(verdict: &Verdict) -> Document {
    Document::from_iter([
        Block::Table(port_table(&verdict.ports)),
        notes(verdict),
        findings(&verdict.findings, MOST_FINDINGS),
        drain(verdict),
        headline(verdict),
    ])
}

/// For a saved report, whose reader wants the answer first.
pub(super) fn answer_first(verdict: &Verdict) -> Document {
    let blocks = [headline(verdict), findings(&verdict.findings, MOST_FINDINGS), drain(verdict)];
    blocks.into_iter().chain([Block::Table(port_table(&verdict.ports)), notes(verdict)]).collect()
}

fn drain(verdict: &Verdict) -> Block {
    let hosts = &verdict.hosts_to_drain;
    let more =
        if hosts.len() > MOST_FINDINGS { format!(" and {} more", hosts.len() - MOST_FINDINGS) } else { String::new() };
    let line = match (hosts.is_empty(), verdict.passed || verdict.ports.iter().all(|port| port.place.rank.is_none())) {
        (true, true) => String::new(),
        (true, false) => "No host is to be drained.".into(),
        (false, _) => format!("To drain: {}{more}", join(hosts.iter().take(MOST_FINDINGS), ", ")),
    };
    Block::Note(Tone::Plain, line)
}

/// A page has room for more findings, and for every host.
pub(super) fn at_length(verdict: &Verdict) -> Document {
    let mut document =
        Document::from_iter([headline(verdict), findings(&verdict.findings, MOST_FINDINGS_ON_A_PAGE), drain(verdict)]);
    document.add_titled("Hosts against rails", hosts_against_rails(&verdict.ports));
    document.add_titled("About this verdict", notes(verdict).into());
    document
}

fn headline(verdict: &Verdict) -> Block {
    let ports = counted(verdict.ports.len() as u64, "port");
    let named = verdict.ports.iter().filter(|port| !port.codes.is_empty()).count();
    let failures = verdict.findings.iter().filter(|finding| finding.fails()).count();
    let findings = counted(failures as u64, "finding");
    let mut text = if verdict.passed {
        format!("{ports} in {}", counted(verdict.steps.into(), "step"))
    } else if named == 0 {
        findings
    } else {
        format!("{findings}, on {named} of {ports}")
    };
    if let warnings @ 1.. = verdict.findings.iter().filter(|finding| finding.severity == Severity::Warn).count() {
        text += &format!(", with {}", counted(warnings as u64, "warning"));
    }
    if !verdict.skipped.is_empty() {
        text += &format!(", without the checks that were skipped: {}", join(&verdict.skipped, ", "));
    }
    Block::Headline(Headline { passed: verdict.passed, word: if verdict.passed { "PASS" } else { "FAIL" }, text })
}

fn findings(findings: &[Finding], most: usize) -> Block {
    let mut lines: Vec<_> = findings.iter().take(most).map(Finding::to_string).collect();
    if findings.len() > most {
        lines.push(format!("and {} more findings, which --json keeps", findings.len() - most));
    }
    Block::lines(lines)
}

fn notes(verdict: &Verdict) -> Block {
    let bisection = verdict.bisection_gbits_per_sec.map(format_gbits);
    let bisection = bisection.map(|gbits| format!("The bisection bandwidth is {gbits}."));
    Block::lines(bisection.into_iter().chain(verdict.notes.iter().take(MOST_FINDINGS_ON_A_PAGE).cloned()))
}

/// A large mesh has a row for the median port instead of one for each good one.
fn port_table(ports: &[PortFigures]) -> Table {
    let mut table = Table::new(&[
        ("port", Name),
        ("sends", Figure),
        ("receives", Figure),
        ("reads", Figure),
        ("line allows", Figure),
        ("read p50", Figure),
        ("findings", Word),
    ]);
    let mut add = |name: String, port: &PortFigures| {
        table.add([
            Some(name),
            port.sent_gbits_per_sec.map(format_gbits),
            port.received_gbits_per_sec.map(format_gbits),
            port.read_gbits_per_sec.map(format_gbits),
            port.line_gbits_per_sec.map(format_gbits),
            port.p50_ns.map(|nanos| format_nanos(nanos as f64)),
            Some(join(&port.codes, ", ")),
        ]);
    };
    let is_large = ports.len() > MOST_PORTS;
    if is_large {
        add("the median port".into(), &median_port(ports));
    }
    // With --local, both ends are one port.
    let mut seen = HashSet::new();
    for port in ports.iter().filter(|port| !is_large || !port.codes.is_empty()).take(MOST_PORTS) {
        if seen.insert(&port.place) {
            add(port.place.to_string(), port);
        }
    }
    table
}

fn median_port(ports: &[PortFigures]) -> PortFigures {
    let median = |figure: fn(&PortFigures) -> Option<f64>| median(ports.iter().filter_map(figure).collect());
    PortFigures {
        sent_gbits_per_sec: median(|port| port.sent_gbits_per_sec),
        received_gbits_per_sec: median(|port| port.received_gbits_per_sec),
        read_gbits_per_sec: median(|port| port.read_gbits_per_sec),
        line_gbits_per_sec: median(|port| port.line_gbits_per_sec),
        p50_ns: median(|port| Some(port.p50_ns? as f64)).map(|nanos| nanos as u64),
        ..PortFigures::default()
    }
}

struct HostRow<'a> {
    host: Place,
    /// One for each rail.
    ports: Vec<Option<&'a PortFigures>>,
}

/// Where hosts are left out, those with findings stay.
fn hosts_against_rails(ports: &[PortFigures]) -> Document {
    let rails = ports.iter().map(|port| port.rail.saturating_add(1)).max().unwrap_or(0).min(MOST_RAILS);
    let mut rows = Vec::new();
    let mut places = HashMap::new();
    for port in ports.iter().filter(|port| port.rail < rails) {
        let host = port.place.host();
        let at = *places.entry(host.clone()).or_insert(rows.len());
        if at == rows.len() {
            rows.push(HostRow { host, ports: vec![None; rails] });
        }
        rows[at].ports[port.rail] = Some(port);
    }
    if rows.is_empty() {
        return Document::default();
    }
    if rows.len() > MOST_HOSTS {
        rows.sort_by_key(|row| row.ports.iter().flatten().all(|port| port.codes.is_empty()));
        rows.truncate(MOST_HOSTS);
    }
    let name = |rail: usize| rows.iter().find_map(|row| row.ports[rail]?.place.device.clone()).unwrap_or_default();
    let names: Vec<_> = (0..rails).map(name).collect();
    let mut table = Table::new(&[("host", Name)]);
    table.columns.extend(names.iter().map(|name| Column::new(name, Word)));
    for row in &rows {
        let cells = row.ports.iter().zip(&names).map(|(port, name)| port.map_or(Cell::default(), |it| cell(it, name)));
        table.add([Cell::from(row.host.to_string())].into_iter().chain(cells));
    }
    Document::from_iter([
        Block::Note(Tone::Aside, "Each cell has a port's bandwidth in its slower direction.".into()),
        omission("Hosts", rows.len(), places.len()),
        Block::Table(table),
    ])
}

fn cell(port: &PortFigures, rail_name: &str) -> Cell {
    let slower = port.sent_gbits_per_sec.into_iter().chain(port.received_gbits_per_sec).reduce(f64::min);
    let own_name = port.place.device.clone().filter(|name| name != rail_name);
    let words = own_name.into_iter().chain(slower.map(format_gbits)).chain(port.codes.iter().map(ToString::to_string));
    Cell { tone: if port.codes.is_empty() { Tone::Good } else { Tone::Bad }, ..join(words, ", ").into() }
}
