//! A report as CSV.

use model::error::{Result, failed};
use model::plan::Params;
use model::report::{Outcome, Report};
use model::units::{join, printable};
use serde_json::{Value, json};

const LATENCY_KEYS: [&str; 11] = [
    "definition",
    "count",
    "min_ns",
    "mean_ns",
    "stdev_ns",
    "p50_ns",
    "p90_ns",
    "p99_ns",
    "p999_ns",
    "p9999_ns",
    "max_ns",
];
const LEADING_KEYS: [&str; 5] = ["name", "scenario", "repeat", "status", "error"];
const FIGURE_KEYS: [&str; 7] =
    ["messages", "bytes", "elapsed_ns", "messages_per_sec", "gbits_per_sec", "lost_messages", "verified"];

const LOAD_KEYS: [(&str, &str); 3] =
    [("load", "unsent_messages"), ("load", "slo_met"), ("capacity", "max_rate_per_sec")];

/// A spreadsheet would run text that starts like a formula.
fn cell(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) if text.trim_start().starts_with(['=', '+', '-', '@']) => format!("'{}", printable(text)),
        Value::String(text) => printable(text),
        Value::Array(items) => join(items.iter().map(cell), " "),
        other => other.to_string(),
    }
}

/// One row for each result, with the report's own keys and units.
pub fn render(report: &Report) -> Result<String> {
    let mut present = serde_json::Map::new();
    for params in [&Params::default()].into_iter().chain(report.results.iter().map(|outcome| &outcome.params)) {
        present.extend(json!(params).as_object().cloned().unwrap_or_default());
    }
    // Settings that were added later go last, so that no released column moves.
    let is_added = |key: &&str| {
        ["background", "share_of_peak"].contains(key)
            || Params::implied_by_first_release().iter().any(|(added, _)| added == key)
    };
    let (added_settings, settings): (Vec<_>, Vec<_>) = present.keys().map(String::as_str).partition(is_added);
    let latency_headings =
        LATENCY_KEYS.map(|key| if key.ends_with("_ns") { key.to_owned() } else { format!("latency_{key}") });
    let mut headings = [&LEADING_KEYS[..], &settings, &FIGURE_KEYS].concat();
    headings.extend(latency_headings.iter().map(String::as_str).chain(["warnings", "simulated"]));
    headings.extend(LOAD_KEYS.map(|(_, key)| key));
    headings.extend(["client_rank", "server_rank"]);
    headings.extend(&added_settings);
    let is_imported = report.results.iter().any(|outcome| outcome.details.origin.is_some());
    let origin_keys: &[&str] = if is_imported { &["host", "device", "other_memory"] } else { &[] };
    headings.extend(origin_keys);
    let row = |outcome: &Outcome| {
        let whole = json!(outcome);
        let mut cells = LEADING_KEYS.map(|key| cell(&whole[key])).to_vec();
        cells.extend(settings.iter().map(|key| cell(&whole["params"][key])));
        cells.extend(FIGURE_KEYS.map(|key| cell(&whole[key])));
        cells.extend(LATENCY_KEYS.map(|key| cell(&whole["latency"][key])));
        cells.push(cell(&json!(join(outcome.warnings.iter().map(|warning| &warning.code), " "))));
        cells.push(report.is_simulated().to_string());
        cells.extend(LOAD_KEYS.map(|(parent, key)| cell(&whole[parent][key])));
        cells.extend(["client", "server"].map(|end| cell(&whole["ends"][end]["rank"])));
        cells.extend(added_settings.iter().map(|key| cell(&whole["params"][key])));
        cells.extend(origin_keys.iter().map(|key| cell(&whole["details"]["origin"][key])));
        cells
    };
    let mut writer = csv::Writer::from_writer(Vec::new());
    let written = writer
        .write_record(headings)
        .and_then(|()| report.results.iter().try_for_each(|outcome| writer.write_record(row(outcome))));
    let bytes = written.ok().and_then(|()| writer.into_inner().ok()).ok_or_else(|| failed!("cannot write CSV"))?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}
