//! The sentences around a report's table, which every format shares.

use judge::{self, BestRow};
use model::hardware::Footprint;
use model::plan::{Metric, Role, Scenario};
use model::report::{BreakEven, Expectation, Host, Outcome, Report, Warning, WarningCode, port_choice};
use model::units::{counted, format_bytes, format_gbits, format_nanos, format_size, join, printable};

use super::sketch::sketch;
use super::table::Table;

const MOST_HOSTS: usize = 16;
const MOST_LIMITS: usize = 20;
const BESIDE_A_VERDICT: [WarningCode; 7] = [
    WarningCode::PortsUnreachable,
    WarningCode::IdleOption,
    WarningCode::Fallback,
    WarningCode::Negotiated,
    WarningCode::FarGpu,
    WarningCode::Acs,
    WarningCode::Iommu,
];

/// What was measured on.
pub fn ends(report: &Report) -> Vec<String> {
    let suite = report.suite.as_ref().map(|name| format!("suite: {}", printable(name)));
    let others = report
        .hosts
        .len()
        .checked_sub(MOST_HOSTS)
        .filter(|others| *others > 0)
        .map(|others| format!("and {others} more hosts"));
    let labels = report.labels.iter().map(|(key, value)| printable(&format!("{key}={value}")));
    suite
        .into_iter()
        .chain((!report.labels.is_empty()).then(|| format!("labels: {}", join(labels, ", "))))
        .chain(report.hosts.iter().take(MOST_HOSTS).map(Host::to_string))
        .chain(others)
        .chain(port_choice(&report.hosts))
        .chain(report.caveat().map(Into::into))
        .collect()
}

/// What all rows share. `first` says which cores were used.
pub fn settings(table: &Table, first: &Outcome) -> String {
    let first = Some(first).filter(|first| first.is_ok() && first.ends.is_none() && table.constant.contains("threads"));
    let cores = first
        .into_iter()
        .flat_map(|first| [("client", &first.params.run.cpus), ("server", &first.params.run.server_cpus)]);
    let cores = cores
        .filter(|(_, cores)| !cores.is_empty())
        .map(|(role, cores)| format!("{role} on core {}", join(cores, ",")));
    join(std::iter::once(table.constant.clone()).chain(cores), ", ")
}

pub fn preface(report: &Report, table: &Table) -> Vec<String> {
    ends(report).into_iter().chain(report.results.first().map(|first| settings(table, first))).collect()
}

/// The first warning of each kind, with how many results have one.
pub fn warnings(report: &Report) -> Vec<String> {
    // A verdict has judged what these would warn of, and its short cases are not meant to be quoted.
    let is_worth_saying = |warning: &Warning| report.verdict.is_none() || BESIDE_A_VERDICT.contains(&warning.code);
    let mut kinds: Vec<(&Outcome, &Warning, usize)> = Vec::new();
    let is_same = |a: &Warning, b: &Warning| a.code == b.code && (a.code != WarningCode::IdleOption || a == b);
    for outcome in report.results.iter().filter(|outcome| !outcome.is_search_step()) {
        for (place, warning) in outcome.warnings.iter().enumerate().filter(|(_, warning)| is_worth_saying(warning)) {
            match kinds.iter_mut().find(|(_, known, _)| is_same(known, warning)) {
                Some(_) if outcome.warnings[..place].iter().any(|earlier| is_same(earlier, warning)) => {}
                Some((.., others)) => *others += 1,
                None => kinds.push((outcome, warning, 0)),
            }
        }
    }
    let line = |(outcome, warning, others): (&Outcome, &Warning, usize)| {
        let ends = outcome.ends.as_ref().map(|ends| format!(", from {} to {}", ends.client, ends.server));
        let name = format!("{}{}", outcome.name, ends.unwrap_or_default());
        match others {
            _ if report.results.len() == 1 && outcome.ends.is_none() => format!("warning: {}", warning.message),
            0 => format!("warning: {name}: {}", warning.message),
            _ => format!("warning: {name} (and {others} more): {}", warning.message),
        }
    };
    kinds.into_iter().map(line).map(|line| printable(&line)).collect()
}

/// A histogram, where the report is of one latency case.
pub fn lone_sketch(report: &Report) -> Option<String> {
    let [outcome] = report.results.as_slice() else { return None };
    sketch(outcome.latency.as_ref().filter(|_| outcome.scenario == Scenario::Lat)?)
}

pub fn mix_size(mean_bytes: u64) -> String {
    format!("a mix of {} on average", format_bytes(mean_bytes))
}

/// Each GPU that was used, once. A mesh has too many, and has them in its results.
pub fn gpus(report: &Report) -> Vec<String> {
    let all = report.results.iter().filter(|outcome| outcome.ends.is_none()).flat_map(|outcome| &outcome.gpus);
    let mut seen = std::collections::HashSet::new();
    all.map(ToString::to_string).filter(|line| seen.insert(line.clone())).map(|line| printable(&line)).collect()
}

/// What XRC and DC save, beside any transport that they are compared with.
fn footprints(report: &Report) -> Vec<String> {
    let results = || report.results.iter().filter(|outcome| outcome.ends.is_none());
    if report.tuning.is_some() || !results().any(|outcome| outcome.params.traffic.transport.has_target_qps()) {
        return Vec::new();
    }
    let mut seen = std::collections::HashSet::new();
    let title = |outcome: &Outcome| format!("{} on {}", outcome.name, outcome.params.traffic.transport);
    let used = |outcome: &Outcome| {
        let of_end = |(role, end): (&Role, &Footprint)| {
            let bytes = end.queue_bytes.map(|bytes| format!(" and {} of queues", format_size(bytes)));
            format!("{}{} at the {role}", counted(end.queue_pairs, "QP"), bytes.unwrap_or_default())
        };
        join(outcome.details.footprint.iter().map(of_end), ", ")
    };
    let is_new = |outcome: &&Outcome| !used(outcome).is_empty() && seen.insert((title(outcome), used(outcome)));
    let shown = Vec::from_iter(results().filter(is_new).take(MOST_LIMITS));
    let line = |outcome: &&Outcome| {
        let namesakes = shown.iter().copied().filter(|other| title(other) == title(outcome));
        let size = outcome.params.traffic.size_bytes;
        let size = namesakes.clone().any(|other| other.params.traffic.size_bytes != size).then(|| format_size(size));
        let varied = judge::settings::varied(namesakes);
        let words = join(size.into_iter().chain(varied.iter().filter_map(|setting| setting.describe(outcome))), ", ");
        let words = if words.is_empty() { words } else { format!(" ({words})") };
        format!("{}{words} used {}", title(outcome), used(outcome))
    };
    shown.iter().map(line).collect()
}

/// For each case and limit, whether it was met.
fn limits(report: &Report) -> Vec<String> {
    let mut groups: Vec<(String, Vec<&Expectation>)> = Vec::new();
    for outcome in &report.results {
        for expectation in &outcome.expectations {
            let title = format!("{}: {}", outcome.name, expectation.limit);
            match groups.iter().position(|(known, _)| *known == title) {
                Some(at) => groups[at].1.push(expectation),
                None if groups.len() <= MOST_LIMITS => groups.push((title, vec![expectation])),
                None => {}
            }
        }
    }
    let line = |(title, all): &(String, Vec<&Expectation>)| {
        let count = |met| all.iter().filter(|expectation| expectation.met == Some(met)).count();
        let figures = || all.iter().filter_map(|expectation| expectation.measured);
        let ends = [figures().reduce(f64::min), figures().reduce(f64::max)].into_iter().flatten();
        let mut ends: Vec<_> = ends.map(|figure| all[0].limit.metric.format(figure)).collect();
        ends.dedup();
        let range = if ends.is_empty() { String::new() } else { format!(", at {}", ends.join(" to ")) };
        match (count(true), count(false)) {
            (0, 0) => format!("limit not judged: {title}, since no run ended well"),
            (_, 0) => format!("limit met: {title}{range}"),
            (0, _) => format!("limit MISSED: {title}{range}"),
            (met, missed) => format!("limit MISSED in {missed} of {} runs: {title}{range}", met + missed),
        }
    };
    let more = (groups.len() > MOST_LIMITS).then(|| "more limits are in the report".into());
    groups.iter().take(MOST_LIMITS).map(line).chain(more).collect()
}

fn outages(outcome: &Outcome) -> impl Iterator<Item = String> {
    let ends =
        outcome.ends.as_ref().map(|ends| format!(" from {} to {}", ends.client, ends.server)).unwrap_or_default();
    outcome.outages.iter().take(MOST_LIMITS).map(move |outage| {
        let end = outage.ended_at.as_deref().unwrap_or("the end");
        format!("outage of {}{ends}, between {} and {end}: {}", outcome.name, outage.started_at, outage.error)
    })
}

/// The GPUs, and the answers of searches, migrations, rendezvous and meshes.
pub fn conclusions(report: &Report) -> Vec<String> {
    let line = |outcome: &Outcome| {
        Some(format!(
            "{}{}, {}: {}",
            outcome.name,
            outcome.params.load.background.map(|traffic| format!(" beside {traffic}")).unwrap_or_default(),
            match outcome.params.load.mix.is_empty() {
                true => format_size(outcome.params.traffic.size_bytes),
                false => mix_size(outcome.params.mean_size().round() as u64),
            },
            outcome.capacity.as_ref()?.conclusion()
        ))
    };
    let downtime = |outcome: &Outcome| {
        let verdict = if outcome.details.converged? { "converged" } else { "did not converge" };
        Some(format!(
            "{}: {verdict}, with a downtime of {}",
            outcome.name,
            format_nanos(outcome.details.downtime_ns? as f64)
        ))
    };
    let of_results = report.results.iter().filter_map(|outcome| line(outcome).or_else(|| downtime(outcome)));
    gpus(report)
        .into_iter()
        .chain(of_results)
        .chain(footprints(report))
        .chain(judge::best_rows(report).iter().take(MOST_LIMITS).map(best_line))
        .chain(beside_background(report))
        .chain(report.tuning.iter().flat_map(super::tuning::conclusions))
        .chain(report.results.iter().flat_map(outages))
        .chain(limits(report))
        .chain(judge::break_even(report).iter().map(break_even_line))
        .chain(report.mesh.iter().flat_map(|mesh| super::mesh::conclusions(mesh, report)))
        .map(|line| printable(&line))
        .collect()
}

fn best_line(best: &BestRow) -> String {
    let settings = judge::settings::varied(best.rivals.iter().copied());
    let size = format_size(best.first.params.traffic.size_bytes);
    let words = [size].into_iter().chain(settings.iter().filter_map(|setting| setting.describe(best.first)));
    let figure = if best.metric.is_latency() { format!("a {} of ", best.metric) } else { String::new() };
    format!("best of {}: {}, with {figure}{}", best.first.name, join(words, ", "), best.metric.format(best.value))
}

/// Each result with other traffic, against the last one before it without.
fn beside_background(report: &Report) -> Vec<String> {
    let flow = |outcome: &Outcome| outcome.ends.as_ref().map(|ends| [ends.client.rank, ends.server.rank]);
    let line = |(place, loaded): (usize, &Outcome)| {
        let (traffic, carried) = loaded.params.load.background.zip(loaded.details.background)?;
        let load = |outcome: &Outcome| outcome.params.load.share_of_peak.or(outcome.params.load.rate_per_sec);
        let is_its_idle_run = |other: &&Outcome| {
            let is_alike = other.scenario == Scenario::Capacity || load(other) == load(loaded);
            other.params.load.background.is_none() && flow(other) == flow(loaded) && is_alike
        };
        let idle = report.results[..place].iter().rev().find(is_its_idle_run)?;
        let change = |metric: Metric| {
            Some(format!(
                "{metric} from {} to {}",
                metric.format(idle.figure(metric)?),
                metric.format(loaded.figure(metric)?)
            ))
        };
        let changes = match loaded.scenario {
            Scenario::Capacity => change(Metric::MaxRatePerSec)?,
            Scenario::Bw => format!("{}, and {}", change(Metric::GbitsPerSec)?, change(Metric::P99)?),
            _ => format!("{}, and {}", change(Metric::P50)?, change(Metric::P99)?),
        };
        let ends = flow(loaded).map(|[from, to]| format!(", {from} to {to}")).unwrap_or_default();
        Some(format!(
            "{}, {}{ends}: {traffic} carried {}, and took {changes}",
            loaded.name,
            format_size(loaded.params.traffic.size_bytes),
            format_gbits(carried.gbits_per_sec?)
        ))
    };
    report.results.iter().enumerate().filter_map(line).take(MOST_LIMITS).collect()
}

pub fn notes(report: &Report) -> Vec<String> {
    let unfinished =
        (!report.complete).then(|| "This report is incomplete: the run ended before its last case.".to_owned());
    conclusions(report).into_iter().chain(unfinished).chain(warnings(report)).collect()
}

fn break_even_line(found: &BreakEven) -> String {
    match found.size_bytes {
        Some(size) => format!("{}: beats a plain send from {}", found.case, format_size(size)),
        None => format!("{}: does not beat a plain send at the largest size tried", found.case),
    }
}
