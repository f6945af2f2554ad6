//! A report as CSV, with its own keys and units.

use model::error::{Result, failed};
use model::plan::Params;
use model::report::{Finding, Outcome, Report};
use model::units::{join, printable};
use serde_json::{Value, json};

const LEADING_KEYS: [&str; 5] = ["name", "scenario", "repeat", "status", "error"];
const FIGURE_KEYS: [&str; 7] =
    ["messages", "bytes", "elapsed_ns", "messages_per_sec", "gbits_per_sec", "lost_messages", "verified"];
const TIME_KEYS: [&str; 9] =
    ["min_ns", "mean_ns", "stdev_ns", "p50_ns", "p90_ns", "p99_ns", "p999_ns", "p9999_ns", "max_ns"];
const ORIGIN_KEYS: [&str; 3] = ["host", "device", "other_memory"];
const COLLECTIVE_SETTINGS: [&str; 8] = [
    "collective",
    "experts",
    "experts_per_token",
    "ranks",
    "gpus_per_host",
    "channels",
    "split_data",
    "adaptive_routing",
];
const MEMORY_SETTINGS: [&str; 9] =
    ["access", "regions", "model", "layers", "tokens", "page_tokens", "tp", "element_bytes", "requests"];
const KV_KEYS: [&str; 5] = ["descriptors", "descriptor_bytes", "request_bytes", "contiguous_gbits_per_sec", "limit"];
const COLLECTIVE_KEYS: [&str; 4] = ["time_ns", "algbw_gbytes_per_sec", "busbw_gbytes_per_sec", "share_of_rails"];
const PART_KEYS: [&str; 6] = ["result", "part", "client_device", "server_device", "server_hostname", "lags"];

const FINDING_KEYS: [&str; 17] = [
    "severity",
    "code",
    "hostname",
    "rank",
    "device",
    "pci_address",
    "guid",
    "serial",
    "switch",
    "path_to",
    "case",
    "measured",
    "expected",
    "remedy",
    "drain",
    "message",
    "source_ports",
];

#[derive(Clone, Copy, PartialEq)]
pub enum Rows {
    /// One for each result, so that a column can be added up.
    Results,
    /// Each result is followed by its rails and its multicast receivers.
    WithParts,
}

struct CsvColumn {
    heading: String,
    /// Into a row's JSON.
    pointer: String,
}

fn columns(report: &Report, rows: Rows) -> Vec<CsvColumn> {
    let mut settings = serde_json::Map::new();
    for params in [&Params::default()].into_iter().chain(report.results.iter().map(|outcome| &outcome.params)) {
        settings.extend(json!(params).as_object().cloned().unwrap_or_default());
    }
    // Settings that were added later go last, so that no released column moves.
    let is_added = |key: &&str| {
        ["background", "share_of_peak", "spread_labels"].contains(key)
            || COLLECTIVE_SETTINGS.contains(key)
            || MEMORY_SETTINGS.contains(key)
            || Params::implied_by_first_release().iter().any(|(added, _)| added == key)
    };
    let (added_settings, settings): (Vec<_>, Vec<_>) = settings.keys().map(String::as_str).partition(is_added);
    let mut columns = Vec::new();
    let mut add = |parent: &str, prefix: &str, keys: &[&str]| {
        for key in keys {
            columns.push(CsvColumn { heading: format!("{prefix}{key}"), pointer: format!("{parent}/{key}") });
        }
    };
    add("", "", &LEADING_KEYS);
    add("/params", "", &settings);
    add("", "", &FIGURE_KEYS);
    add("/latency", "latency_", &["definition", "count"]);
    add("/latency", "", &TIME_KEYS);
    add("", "", &["warnings", "simulated"]);
    add("/load", "", &["unsent_messages", "slo_met"]);
    add("/capacity", "", &["max_rate_per_sec"]);
    add("/ends/client", "client_", &["rank"]);
    add("/ends/server", "server_", &["rank"]);
    add("/params", "", &added_settings);
    if report.results.iter().any(|outcome| outcome.details.origin.is_some()) {
        add("/details/origin", "", &ORIGIN_KEYS);
    }
    if report.results.iter().any(|outcome| outcome.params.is_collective()) {
        add("/collective", "", &COLLECTIVE_KEYS);
        add("/collective/slowest", "slowest_", &["cause", "ratio"]);
        add("/collective/slowest/from", "slowest_from_", &["hostname", "rank", "device"]);
        add("/collective/slowest/to", "slowest_to_", &["hostname", "rank", "device"]);
    }
    if report.results.iter().any(|outcome| outcome.params.descriptors().is_some()) {
        add("/kv", "", &KV_KEYS);
    }
    if rows == Rows::WithParts {
        add("", "", &PART_KEYS);
    }
    columns
}

fn record_of(outcome: &Outcome, part: &str) -> Value {
    let mut record = json!(outcome);
    record["warnings"] = join(outcome.warnings.iter().map(|warning| &warning.code), " ").into();
    record["part"] = part.into();
    record
}

fn records_of_parts(outcome: &Outcome) -> Vec<Value> {
    let mut records = Vec::new();
    for (at, rail) in outcome.rails.iter().enumerate() {
        // What was offered, and what a search found, are known only of all the rails together.
        let mut record = record_of(&Outcome { load: None, capacity: None, ..outcome.of_rail(at) }, "rail");
        record["client_device"] = json!(rail.client_device);
        record["server_device"] = json!(rail.server_device);
        record["lags"] = rail.lags.into();
        records.push(record);
    }
    for receiver in &outcome.details.receivers {
        let own = Outcome { lost_messages: Some(receiver.lost_messages), ..outcome.part(receiver.flow, None) };
        let mut record = record_of(&own, "receiver");
        record["server_device"] = json!(receiver.device);
        record["server_hostname"] = json!(receiver.hostname);
        records.push(record);
    }
    records
}

fn cell(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        // A spreadsheet would run text that starts like a formula.
        Value::String(text) if text.trim_start().starts_with(['=', '+', '-', '@']) => format!("'{}", printable(text)),
        Value::String(text) => printable(text),
        Value::Array(items) => join(items.iter().map(cell), " "),
        other => other.to_string(),
    }
}

fn as_text(written: std::io::Result<Vec<u8>>) -> Result<String> {
    let bytes = written.map_err(|error| failed!("cannot write CSV: {error}"))?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

pub fn write(report: &Report, rows: Rows) -> Result<String> {
    as_text(write_records(report, rows))
}

/// A row for each, for a ticket system.
pub fn write_findings(findings: &[Finding], hosts_to_drain: &[String]) -> Result<String> {
    let write = || {
        let mut writer = csv::Writer::from_writer(Vec::new());
        writer.write_record(FINDING_KEYS)?;
        for finding in findings {
            let mut record = json!(finding);
            let is_listed = finding.place.hostname.as_ref().is_some_and(|name| hosts_to_drain.contains(name));
            record["drain"] = (is_listed && finding.fails()).into();
            writer.write_record(FINDING_KEYS.map(|key| cell(&record[key])))?;
        }
        writer.into_inner().map_err(csv::IntoInnerError::into_error)
    };
    as_text(write())
}

fn write_records(report: &Report, rows: Rows) -> std::io::Result<Vec<u8>> {
    let columns = columns(report, rows);
    let is_simulated = report.is_simulated();
    let mut writer = csv::Writer::from_writer(Vec::new());
    writer.write_record(columns.iter().map(|column| &column.heading))?;
    for (place, outcome) in report.results.iter().enumerate() {
        let mut records = vec![record_of(outcome, "whole")];
        if rows == Rows::WithParts {
            records.extend(records_of_parts(outcome));
        }
        for mut record in records {
            record["result"] = place.into();
            record["simulated"] = is_simulated.into();
            writer.write_record(
                columns.iter().map(|column| record.pointer(&column.pointer).map(cell).unwrap_or_default()),
            )?;
        }
    }
    writer.into_inner().map_err(csv::IntoInnerError::into_error)
}
