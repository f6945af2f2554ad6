//! Every fact that a report has of its hosts, named by its key so that a new one needs no code here.

use std::collections::{HashMap, HashSet};

use model::report::{Host, Report};
use model::units::{format_number, format_size};
use serde_json::{Value, json};

use super::markup::{fair_share, omission, table, titled};

const MOST_HOSTS: usize = 100;

pub fn render(report: &Report) -> String {
    let cases = report.mesh.iter().flat_map(|mesh| &mesh.cases);
    let slow: HashSet<_> = cases.flat_map(|case| &case.slow_hosts).map(|host| host.rank).collect();
    let kind = |host: &Host| {
        let device = &host.device;
        let hardware = json!([device.name, device.firmware, device.link_gbits, device.mtu_bytes]);
        let system = json!([host.kernel, host.cpu_model, host.governor]);
        (host.rank.is_some_and(|rank| slow.contains(&rank)), hardware, system)
    };
    let all: Vec<_> = report.hosts.iter().collect();
    // A host with rails has a row for each port.
    let ports = |host: &Host| {
        let devices = if host.devices.len() > 1 { host.devices.clone() } else { vec![host.device.clone()] };
        Vec::from_iter(
            devices.into_iter().map(|device| facts("", &json!(Host { device, devices: Vec::new(), ..host.clone() }))),
        )
    };
    let shown = fair_share(&all, MOST_HOSTS, kind);
    let omitted = omission("Hosts", shown.len(), all.len());
    let hosts: Vec<_> = shown.into_iter().flat_map(ports).collect();

    let mut seen = HashSet::new();
    let names: Vec<_> =
        hosts.iter().flatten().map(|(name, _)| name.clone()).filter(|n| seen.insert(n.clone())).collect();
    let hosts: Vec<HashMap<_, _>> = hosts.into_iter().map(HashMap::from_iter).collect();
    let is_shared = |name: &String| hosts.iter().all(|host| host.get(name) == hosts[0].get(name));

    let own: Vec<_> = names.iter().filter(|name| !is_shared(name)).cloned().collect();
    let mut each = vec![own.clone()];
    if !own.is_empty() {
        each.extend(hosts.iter().map(|host| own.iter().map(|n| host.get(n).map_or("-", |v| v).to_owned()).collect()));
    }
    let mut shared = vec![vec!["fact".to_owned(), "value".to_owned()]];
    shared.extend(names.iter().filter(|name| is_shared(name)).map(|name| vec![name.clone(), hosts[0][name].clone()]));
    [omitted, table(&each, |_| false), titled("The same on each", table(&shared, |_| false))].concat()
}

fn facts(key: &str, value: &Value) -> Vec<(String, String)> {
    let text = match value {
        Value::Null => return Vec::new(),
        Value::Object(inner) => return inner.iter().flat_map(|(name, v)| facts(&format!("{key} {name}"), v)).collect(),
        Value::Bool(is) => if *is { "yes" } else { "no" }.to_owned(),
        Value::String(text) => text.clone(),
        Value::Number(number) if key.ends_with("_bytes") => number.as_u64().map(format_size).unwrap_or_default(),
        Value::Number(number) if number.is_f64() => number.as_f64().map(format_number).unwrap_or_default(),
        Value::Number(_) | Value::Array(_) => value.to_string(),
    };
    vec![(key.trim().trim_end_matches("_bytes").replace('_', " "), text)]
}
