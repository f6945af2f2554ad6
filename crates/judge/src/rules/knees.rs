//! Beyond some amount of memory, or number of regions or queue pairs, a sweep gets slower and stays so.

use std::collections::BTreeMap;

use model::plan::{Metric, Params, Scenario};
use model::report::{Finding, FindingCode, Outcome, Place, Report, Severity};
use model::stats::median;
use model::units::{counted, format_size};
use serde_json::{Value, json};

use crate::peers::Tolerance;

/// A smaller change is no knee, however sure it is.
const LEAST_FALL: f64 = 0.1;

struct Axis {
    key: &'static str,
    value: fn(&Params) -> Option<u64>,
    in_words: fn(u64) -> String,
    remedy: &'static str,
}

const AXES: [Axis; 3] = [
    Axis {
        key: "working_set_bytes",
        value: |params| params.memory.working_set_bytes,
        in_words: |bytes| format!("a working set of {}", format_size(bytes)),
        remedy: "a cache of address translations or of data is full; try --hugepages",
    },
    Axis {
        key: "regions",
        value: |params| params.memory.regions.map(u64::from),
        in_words: |count| counted(count, "region"),
        remedy: "the card's cache of keys is likely full; register fewer, larger regions",
    },
    Axis {
        key: "qps",
        value: |params| Some(params.traffic.qps.into()),
        in_words: |count| counted(count, "queue pair"),
        remedy: "the card's or the processor's cache of queues is likely full; use fewer, or -c dc",
    },
];

pub fn find(report: &Report) -> Vec<Finding> {
    // `tune` names its own cliffs.
    if report.tuning.is_some() {
        return Vec::new();
    }
    let is_software = report.hosts.iter().any(|host| host.device.is_software());
    let fall = if is_software { Tolerance::OTHERWISE } else { LEAST_FALL };
    let is_plain = |run: &&Outcome| matches!(run.scenario, Scenario::Lat | Scenario::Bw | Scenario::Kv) && run.is_ok();
    let runs = Vec::from_iter(report.results.iter().filter(is_plain));
    let mut findings = Vec::new();
    for axis in &AXES {
        if runs.windows(2).all(|pair| (axis.value)(&pair[0].params) == (axis.value)(&pair[1].params)) {
            continue;
        }
        let mut sweeps = BTreeMap::<String, BTreeMap<u64, Vec<&Outcome>>>::new();
        for run in runs.iter().filter(|run| !run.chosen.iter().any(|key| key == axis.key)) {
            if let Some(value) = (axis.value)(&run.params) {
                sweeps.entry(all_else(run, axis.key)).or_default().entry(value).or_default().push(run);
            }
        }
        findings.extend(sweeps.values().filter_map(|sweep| knee(axis, sweep, fall)));
    }
    findings
}

/// What the user gave, but for this setting.
fn all_else(run: &Outcome, varied: &str) -> String {
    let Value::Object(mut settings) = json!(run.params) else { return String::new() };
    settings.retain(|key, _| key != varied && !Params::INCIDENTAL.contains(&key.as_str()) && !run.chosen.contains(key));
    json!([run.name, settings, run.ends]).to_string()
}

fn points_of(sweep: &BTreeMap<u64, Vec<&Outcome>>, metric: Metric) -> Vec<(u64, f64)> {
    let figure_of = |runs: &Vec<&Outcome>| median(runs.iter().filter_map(|run| run.figure(metric)).collect());
    sweep.iter().filter_map(|(value, runs)| Some((*value, figure_of(runs)?))).collect()
}

fn falls_after(points: &[(u64, f64)], at: usize, metric: Metric, fall: f64) -> bool {
    let speed = |point: &(u64, f64)| if metric.more_is_better() { point.1 } else { 1.0 / point.1 };
    // Never the best point alone, so that a lucky one makes no knee.
    let recent = points[at.saturating_sub(1)..=at].iter().map(speed).fold(f64::MAX, f64::min);
    let level = median(points[..=at].iter().map(speed).collect()).unwrap_or(recent).max(recent);
    points[at + 1..].iter().all(|later| speed(later) < (1.0 - fall) * level)
}

/// Many of its messages were the first to touch their memory.
fn was_cold(run: &Outcome) -> bool {
    let (lap, each) = (
        run.params.lap(),
        run.flow.messages.unwrap_or(0) / u64::from(run.params.senders().saturating_mul(run.params.traffic.qps).max(1)),
    );
    run.params.length.warmup_iters.unwrap_or(0) < lap && each < 10 * lap
}

fn knee(axis: &Axis, sweep: &BTreeMap<u64, Vec<&Outcome>>, fall: f64) -> Option<Finding> {
    let first = sweep.values().next()?[0];
    // More queue pairs have more in flight, so their latency rises anyway.
    let metric = match Metric::main(first.scenario, &first.params) {
        Metric::P50 if axis.key == "qps" => Metric::MessagesPerSec,
        main => main,
    };
    let (points, medians) = (points_of(sweep, metric), points_of(sweep, Metric::P50));
    // A preemption lowers a rate, and leaves the median latency as it was.
    let is_confirmed =
        |at| axis.key == "qps" || medians.len() != points.len() || falls_after(&medians, at, Metric::P50, fall);
    let is_knee = |at: &usize| falls_after(&points, *at, metric, fall) && is_confirmed(*at);
    let at = (0..points.len().checked_sub(1)?).find(is_knee).filter(|_| points.len() >= 3)?;
    if axis.key == "working_set_bytes" && sweep[&points[at + 1].0].iter().any(|run| was_cold(run)) {
        return None;
    }
    let ((value, figure), (next, fallen), (last, worst)) = (points[at], points[at + 1], *points.last()?);
    let mut seen = format!(
        "knee: {} of {} holds {} up to {}, and has {} with {}",
        first.name,
        format_size(first.params.traffic.size_bytes),
        metric.format(figure),
        (axis.in_words)(value),
        metric.format(fallen),
        (axis.in_words)(next)
    );
    if last != next {
        seen += &format!(" and {} with {}", metric.format(worst), (axis.in_words)(last));
    }
    let finding = Finding::new(Severity::Note, FindingCode::Knee, seen).at(Place::of_case(&first.name));
    Some(finding.with_figures(metric.format(fallen), metric.format(figure)).with_remedy(axis.remedy))
}
