//! The sentences that follow a report's table.

use std::collections::HashSet;

use model::document::Line;
use model::plan::{Metric, Scenario};
use model::report::{BreakEven, Outcome, Report};
use model::units::{counted, format_bytes, format_gbits, format_nanos, format_size, join, printable};

use super::{MOST_LINES, collective, limits, mesh, tuning};
use crate::best::{BestRow, best_rows};
use crate::{break_even, settings};

/// The GPUs, and the answers of sweeps, searches, migrations, rendezvous and meshes.
pub fn conclusions(report: &Report) -> Vec<Line> {
    let mut texts = gpus(report);
    texts.extend(report.results.iter().filter_map(|run| capacity(run).or_else(|| downtime(run))));
    texts.extend(footprints(report));
    texts.extend(best_rows(report).iter().take(MOST_LINES).map(best));
    texts.extend((0..report.results.len()).filter_map(|at| beside_background(report, at)).take(MOST_LINES));
    texts.extend(super::kv::conclusions(report));
    texts.extend(crate::rules::knees(report).into_iter().take(MOST_LINES).map(|knee| knee.message));
    let mut lines: Vec<_> = texts.into_iter().map(Line::from).collect();
    lines.extend(report.tuning.iter().flat_map(tuning::conclusions));
    lines.extend(report.results.iter().flat_map(outages).map(Line::from));
    lines.extend(limits::conclusions(report).into_iter().map(Line::from));
    lines.extend(break_even(report).iter().map(rendezvous).map(Line::from));
    lines.extend(report.mesh.iter().flat_map(|found| mesh::conclusions(found, report)));
    lines.extend(collective::conclusions(report));
    lines
}

pub(super) fn mean_size(bytes: u64) -> String {
    format!("mean {}", format_bytes(bytes))
}

fn mix_size(mean_bytes: u64) -> String {
    format!("a mix of {} on average", format_bytes(mean_bytes))
}

/// Each GPU that was used, once. A mesh has too many, and has them in its results.
pub fn gpus(report: &Report) -> Vec<String> {
    let all = report.results.iter().filter(|outcome| outcome.ends.is_none()).flat_map(|outcome| &outcome.gpus);
    let mut seen = HashSet::new();
    all.map(|gpu| printable(&gpu.to_string())).filter(|line| seen.insert(line.clone())).collect()
}

fn capacity(Outcome { name, params, capacity, .. }: &Outcome) -> Option<String> {
    let answer = capacity.as_ref()?.conclusion();
    let background = params.load.background.map(|traffic| format!(" beside {traffic}")).unwrap_or_default();
    let size = if params.load.mix.is_empty() {
        format_size(params.traffic.size_bytes)
    } else {
        mix_size(params.mean_size().round() as u64)
    };
    Some(format!("{name}{background}, {size}: {answer}"))
}

fn downtime(Outcome { name, details, .. }: &Outcome) -> Option<String> {
    let ending = if details.converged? { "converged" } else { "did not converge" };
    Some(format!("{name}: {ending}, with a downtime of {}", format_nanos(details.downtime_ns? as f64)))
}

fn queues_used(outcome: &Outcome) -> String {
    let mut ends = Vec::new();
    for (role, end) in &outcome.details.footprint {
        let bytes = end.queue_bytes.map(|bytes| format!(" and {} of queues", format_size(bytes))).unwrap_or_default();
        ends.push(format!("{}{bytes} at the {role}", counted(end.queue_pairs, "QP")));
    }
    ends.join(", ")
}

/// What XRC and DC save, beside any transport that they are compared with.
fn footprints(report: &Report) -> Vec<String> {
    let results = || report.results.iter().filter(|outcome| outcome.ends.is_none());
    if report.tuning.is_some() || !results().any(|outcome| outcome.params.traffic.transport.has_target_qps()) {
        return Vec::new();
    }
    let title = |outcome: &Outcome| format!("{} on {}", outcome.name, outcome.params.traffic.transport);
    let mut seen = HashSet::new();
    let is_new = |run: &&Outcome| !run.details.footprint.is_empty() && seen.insert((title(run), queues_used(run)));
    let shown: Vec<_> = results().filter(is_new).take(MOST_LINES).collect();
    let mut lines = Vec::new();
    for outcome in &shown {
        let namesakes = shown.iter().copied().filter(|other| title(other) == title(outcome));
        let size = outcome.params.traffic.size_bytes;
        let mut words = Vec::new();
        if namesakes.clone().any(|other| other.params.traffic.size_bytes != size) {
            words.push(format_size(size));
        }
        words.extend(settings::varied(namesakes).iter().filter_map(|setting| setting.describe(outcome)));
        let words = if words.is_empty() { String::new() } else { format!(" ({})", words.join(", ")) };
        lines.push(format!("{}{words} used {}", title(outcome), queues_used(outcome)));
    }
    lines
}

fn best(best: &BestRow) -> String {
    let settings = settings::varied(best.rivals.iter().copied());
    let size = format_size(best.first.params.traffic.size_bytes);
    let words = [size].into_iter().chain(settings.iter().filter_map(|setting| setting.describe(best.first)));
    let figure = if best.metric.is_latency() { format!("a {} of ", best.metric) } else { String::new() };
    format!("best of {}: {}, with {figure}{}", best.first.name, join(words, ", "), best.metric.format(best.value))
}

/// A result with other traffic, against the last one before it without.
fn beside_background(report: &Report, place: usize) -> Option<String> {
    let loaded = &report.results[place];
    let (traffic, carried) = loaded.params.load.background.zip(loaded.details.background)?;
    let ranks = |run: &Outcome| run.ends.as_ref().map(|ends| [ends.client.rank, ends.server.rank]);
    let load = |run: &Outcome| run.params.load.share_of_peak.or(run.params.load.rate_per_sec);
    let idle = report.results[..place].iter().rfind(|other| {
        let is_alike = other.scenario == Scenario::Capacity || load(other) == load(loaded);
        other.params.load.background.is_none() && ranks(other) == ranks(loaded) && is_alike
    })?;
    let change = |metric: Metric| {
        let (before, after) = (idle.figure(metric)?, loaded.figure(metric)?);
        Some(format!("{metric} from {} to {}", metric.format(before), metric.format(after)))
    };
    let mut changes = change(loaded.main_metric())?;
    // A search holds the tail to its objective.
    if loaded.scenario != Scenario::Capacity {
        changes += &format!(", and {}", change(Metric::P99)?);
    }
    let ends = ranks(loaded).map(|[from, to]| format!(", {from} to {to}")).unwrap_or_default();
    let (size, gbits) = (format_size(loaded.params.traffic.size_bytes), format_gbits(carried.gbits_per_sec?));
    Some(format!("{}, {size}{ends}: {traffic} carried {gbits}, and took {changes}", loaded.name))
}

fn outages(outcome: &Outcome) -> impl Iterator<Item = String> {
    let ends =
        outcome.ends.as_ref().map(|ends| format!(" from {} to {}", ends.client, ends.server)).unwrap_or_default();
    outcome.outages.iter().take(MOST_LINES).map(move |outage| {
        let end = outage.ended_at.as_deref().unwrap_or("the end");
        format!("outage of {}{ends}, between {} and {end}: {}", outcome.name, outage.started_at, outage.error)
    })
}

fn rendezvous(found: &BreakEven) -> String {
    match found.size_bytes {
        Some(size) => format!("{}: beats a plain send from {}", found.case, format_size(size)),
        None => format!("{}: does not beat a plain send at the largest size tried", found.case),
    }
}
