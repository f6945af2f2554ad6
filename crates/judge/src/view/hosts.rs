//! What a report was measured on.

use std::collections::{HashMap, HashSet};

use model::document::ColumnKind::Word;
use model::document::{Block, Column, Document, Table, Tone};
use model::report::{DeviceFacts, Host, Report, port_choice};
use model::units::{format_number, format_size, join};
use serde_json::{Value, json};

use super::page::{fair_share, omission};

const MOST_LINES: usize = 16;
const MOST_ROWS: usize = 100;

/// A line for each host, between the labels and the caveat.
pub fn ends(report: &Report) -> Vec<String> {
    let mut lines = Vec::from_iter(report.suite.as_ref().map(|name| format!("suite: {name}")));
    if !report.labels.is_empty() {
        lines
            .push(format!("labels: {}", join(report.labels.iter().map(|(key, value)| format!("{key}={value}")), ", ")));
    }
    lines.extend(report.hosts.iter().take(MOST_LINES).map(Host::to_string));
    if report.hosts.len() > MOST_LINES {
        lines.push(format!("and {} more hosts", report.hosts.len() - MOST_LINES));
    }
    lines.extend(port_choice(&report.hosts));
    lines.extend(report.caveat().map(Into::into));
    lines
}

/// Each is named by its key, so that a new one needs no code here.
pub(super) fn every_fact(report: &Report) -> Document {
    let mut origin = Vec::from_iter(report.suite.as_ref().map(|name| format!("suite: {name}")));
    origin.push(format!("command: {}", report.command));
    origin.push(format!("started at {}, with rdmabench {}", report.started_at, report.tool_version));
    let mut document: Document = origin.into_iter().map(|fact| Block::Note(Tone::Aside, fact)).collect();

    let hosts = sample(report);
    let mut names = Vec::new();
    let mut ports = Vec::new();
    for host in &hosts {
        for device in host.ports() {
            let device = DeviceFacts { health: None, ..device.clone() };
            let mut facts = facts(
                "",
                &json!(Host {
                    device,
                    devices: Vec::new(),
                    untested: Vec::new(),
                    gpus: None,
                    boot_id: None,
                    ..(*host).clone()
                }),
            );
            // It is measured anew in each run, and so would differ between like hosts.
            facts.retain(|(name, _)| name != "clock read cost ns");
            for (name, _) in &facts {
                if !names.contains(name) {
                    names.push(name.clone());
                }
            }
            ports.push(HashMap::<_, _>::from_iter(facts));
        }
    }
    let is_shared = |name: &String| ports.iter().all(|port| port.get(name) == ports[0].get(name));
    let (shared, varied): (Vec<_>, Vec<_>) = names.into_iter().partition(is_shared);
    let mut each = Table { columns: varied.iter().map(|name| Column::new(name, Word)).collect(), rows: Vec::new() };
    if !varied.is_empty() {
        for port in &ports {
            each.add(varied.iter().map(|name| port.get(name).cloned()));
        }
    }
    let mut same = Table::new(&[("fact", Word), ("value", Word)]);
    for name in shared {
        same.add([name.clone(), ports[0][&name].clone()]);
    }
    document.add(omission("Hosts", hosts.len(), report.hosts.len()));
    document.add(Block::Table(each));
    document.add_titled("The same on each", Block::Table(same).into());
    document
}

/// The slow hosts and those of a rare kind are the last to be left out.
fn sample(report: &Report) -> Vec<&Host> {
    let cases = report.mesh.iter().flat_map(|mesh| &mesh.cases);
    let slow: HashSet<_> = cases.flat_map(|case| &case.slow_hosts).map(|host| host.rank).collect();
    fair_share(&Vec::from_iter(&report.hosts), MOST_ROWS, |host| {
        let device = &host.device;
        let hardware = json!([device.name, device.firmware, device.link_gbits, device.mtu_bytes]);
        let system = json!([host.kernel, host.cpu_model, host.governor]);
        (host.rank.is_some_and(|rank| slow.contains(&rank)), hardware, system)
    })
}

fn facts(key: &str, value: &Value) -> Vec<(String, String)> {
    let text = match value {
        Value::Null => return Vec::new(),
        Value::Object(inner) => return inner.iter().flat_map(|(name, v)| facts(&format!("{key} {name}"), v)).collect(),
        Value::Bool(is) => if *is { "yes" } else { "no" }.to_owned(),
        Value::String(text) => text.clone(),
        Value::Number(number) if key.ends_with("_bytes") => number.as_u64().map(format_size).unwrap_or_default(),
        Value::Number(number) if number.is_f64() => number.as_f64().map(format_number).unwrap_or_default(),
        Value::Array(items) if items.iter().any(Value::is_object) => {
            return items.iter().zip(1..).flat_map(|(item, number)| facts(&format!("{key} {number}"), item)).collect();
        }
        Value::Number(_) | Value::Array(_) => value.to_string(),
    };
    vec![(key.trim().trim_end_matches("_bytes").replace('_', " "), text)]
}
