//! What differs between the circumstances of two reports.

use model::report::Report;
use serde::Serialize;
use serde_json::{Value, json};

const HOST_FACTS: [&str; 17] = [
    "hostname",
    "kernel",
    "rdma_core",
    "cpu_model",
    "governor",
    "emulated",
    "clock/source",
    "device/name",
    "device/firmware",
    "device/link_layer",
    "device/link_gbits",
    "device/link_width",
    "device/pcie/trained",
    "device/gid_type",
    "device/mtu_bytes",
    "device/numa_node",
    "device/software",
];

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Difference {
    pub what: String,
    pub baseline: Value,
    pub candidate: Value,
}

impl Difference {
    pub fn between(what: String, baseline: Option<&Value>, candidate: Option<&Value>) -> Option<Self> {
        let [baseline, candidate] = [baseline, candidate].map(|value| value.cloned().unwrap_or_default());
        (baseline != candidate).then_some(Self { what, baseline, candidate })
    }
}

impl std::fmt::Display for Difference {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let plain = |value: &Value| match value {
            Value::Null => "unknown".into(),
            Value::String(text) => model::units::printable(text),
            other => other.to_string(),
        };
        write!(f, "{} was {}, and is {}", self.what, plain(&self.baseline), plain(&self.candidate))
    }
}

pub fn differences(baseline: &Report, candidate: &Report) -> Vec<Difference> {
    let whole = |what: &str, fact: fn(&Report) -> Value| {
        Difference::between(what.into(), Some(&fact(baseline)), Some(&fact(candidate)))
    };
    let mut found = Vec::from_iter(whole("tool version", |report| json!(report.tool_version)));
    found.extend(whole("complete", |report| json!(report.complete)));
    found.extend(whole("number of hosts", |report| json!(report.hosts.len())));
    for (old, new) in baseline.hosts.iter().zip(&candidate.hosts) {
        let role = old.rank.map_or(old.role.to_string(), |rank| format!("rank {rank}"));
        let rails = old.devices.len().min(new.devices.len());
        let old = json!(old);
        let new = json!(new);
        found.extend(HOST_FACTS.iter().filter_map(|fact| {
            let what = format!("{role} {}", fact.replace(['/', '_'], " "));
            let pointer = format!("/{fact}");
            // The first release did not look at these.
            let is_added = ["rdma_core", "device/link_width", "device/pcie/trained"].contains(fact);
            let is_known = |host: &Value| host.pointer(&pointer).is_some_and(|value| !value.is_null());
            if is_added && !(is_known(&old) && is_known(&new)) {
                return None;
            }
            Difference::between(what, old.pointer(&pointer), new.pointer(&pointer))
        }));
        let of_devices = HOST_FACTS.iter().filter_map(|fact| fact.strip_prefix("device/"));
        found.extend(of_devices.flat_map(|fact| (1..rails).map(move |rail| (rail, fact))).filter_map(
            |(rail, fact)| {
                let what = format!("{role} rail {} {}", rail + 1, fact.replace(['/', '_'], " "));
                let pointer = format!("/devices/{rail}/{fact}");
                Difference::between(what, old.pointer(&pointer), new.pointer(&pointer))
            },
        ));
    }
    found.extend(
        whole("the list of GPUs", |report| json!(gpus(report)))
            .filter(|change| change.baseline != "" && change.candidate != ""),
    );
    found
}

/// Those of the first result that has any.
fn gpus(report: &Report) -> String {
    let first = report.results.iter().find(|outcome| !outcome.gpus.is_empty());
    model::units::join(first.into_iter().flat_map(|outcome| &outcome.gpus), "; ")
}
