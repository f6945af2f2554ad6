//! What the link carries, from whichever sweeps a report holds.

use std::collections::BTreeMap;

use model::hardware::Transport;
use model::plan::{Role, Scenario};
use model::report::{Outcome, Planning, Report};
use model::units::{Rate, format_gbits, format_rate, join, printable};

use crate::compare::Runs;
use crate::settings;

#[derive(Clone, Copy, Debug)]
pub struct Demand {
    pub rate: Rate,
    /// The share of each link to leave unused.
    pub headroom: f64,
}

impl Demand {
    fn in_words(self) -> String {
        let rate = match self.rate {
            Rate::Bits(bits) => format_gbits(bits / 1e9),
            Rate::Messages(count) => format!("{} messages a second", format_rate(count).trim_end_matches("/s")),
        };
        format!("{rate}, with {}% of headroom", (self.headroom * 1e4).round() / 100.0)
    }
}

/// A thread or a line that is used for more of its time than this is the limit.
const MOST_BUSY: f64 = 0.85;

struct CaseRuns<'a> {
    runs: Vec<&'a Outcome>,
    gbits: f64,
}

fn median(runs: &[&Outcome], figure: impl Fn(&Outcome) -> Option<f64>) -> Option<f64> {
    model::stats::median(runs.iter().filter_map(|run| figure(run)).collect())
}

/// `names_origin` is for a report that was imported from several hosts or devices.
fn traffic(outcome: &Outcome, names_origin: bool) -> String {
    let params = &outcome.params;
    let mut words = vec![params.subject()];
    if params.traffic.transport != Transport::Rc {
        words.push(format!("on {}", settings::transport(params)));
    }
    for (is_set, word) in
        [(params.run.bidirectional, "both ways"), (params.run.reversed, "reversed"), (params.run.verify, "verified")]
    {
        if is_set {
            words.push(word.into());
        }
    }
    if Role::BOTH.into_iter().any(|role| params.gpu_of(role).is_some()) {
        words.push(format!("in {} memory", settings::gpus(params)));
    }
    if let Some(background) = params.load.background {
        words.push(format!("beside {background}"));
    }
    if let Some(rails @ 2..) = params.data_path.rails {
        words.push(format!("on {rails} rails"));
    }
    if let Some(origin) = &outcome.details.origin {
        words.extend(origin.other_memory.iter().map(|memory| format!("in {memory} memory")));
        let place = join(origin.host.iter().chain(&origin.device), " ");
        if names_origin && !place.is_empty() {
            words.push(format!("at {place}"));
        }
    }
    printable(&words.join(" "))
}

pub fn planning(report: &Report, demand: Option<Demand>) -> Vec<Planning> {
    // Most of a verdict's cases are too short to plan by.
    if report.verdict.is_some() {
        return Vec::new();
    }
    let names_origin = report.results.windows(2).any(|two| two[0].details.origin != two[1].details.origin);
    let mut sweeps = BTreeMap::<_, Vec<_>>::new();
    let mut searches = Vec::new();
    for case in Runs::of(report).into_iter().filter(|case| case.first().ends.is_none()) {
        let runs: Vec<_> = case.ok().filter(|run| !run.counts_only_what_was_sent()).collect();
        let gbits = median(&runs, |run| {
            run.capacity.as_ref().map_or(run.flow.gbits_per_sec, |found| found.max_gbits_per_sec.or(Some(0.0)))
        });
        match (case.first().scenario, gbits.filter(|gbits| *gbits > 0.0)) {
            (Scenario::Bw, Some(gbits)) => {
                sweeps.entry(traffic(case.first(), names_origin)).or_default().push(CaseRuns { runs, gbits })
            }
            (Scenario::Capacity, Some(gbits)) => searches.push(vec![CaseRuns { runs, gbits }]),
            _ => {}
        }
    }
    let of_rail = |rail: usize| {
        let rates = report.hosts.iter().map(|host| host.devices.get(rail).unwrap_or(&host.device).link_gbits);
        rates.collect::<Option<Vec<_>>>()?.into_iter().reduce(f64::min)
    };
    let rails = report.hosts.first().map_or(1, |host| host.devices.len().max(1));
    let nominal_gbits = (0..rails).map(of_rail).sum::<Option<f64>>().filter(|rate| *rate > 0.0);
    sweeps
        .into_values()
        .chain(searches)
        .filter_map(|cases| summarise(&cases, names_origin, nominal_gbits, demand))
        .collect()
}

fn summarise(
    cases: &[CaseRuns],
    names_origin: bool,
    nominal_gbits: Option<f64>,
    demand: Option<Demand>,
) -> Option<Planning> {
    let CaseRuns { runs, gbits: peak } = cases.iter().max_by(|a, b| a.gbits.total_cmp(&b.gbits))?;
    let best = runs[0];
    let params = &runs[0].params;
    let least_to_reach = |share: f64, setting: fn(&Outcome) -> u64| {
        let is_swept = cases.iter().any(|each| setting(each.runs[0]) != setting(best));
        cases.iter().filter(|each| is_swept && each.gbits >= share * peak).map(|each| setting(each.runs[0])).min()
    };
    let messages_per_sec = median(runs, |run| {
        run.capacity.as_ref().map_or(run.flow.messages_per_sec, |found| found.max_rate_per_sec.or(Some(0.0)))
    })?;
    let cpu = |role| {
        Some((role, median(runs, |run| Some(*run.details.cpu_ns.get(&role)? as f64 / run.flow.bytes?.max(1) as f64))?))
    };
    let cost = |role| {
        Some((
            role,
            median(runs, |run| Some(*run.details.busy_ns.get(&role)? as f64 / run.flow.messages?.max(1) as f64))?,
        ))
    };
    let cpu_ns_per_message = BTreeMap::from_iter(Role::BOTH.into_iter().filter_map(cost));
    // How many times what was measured.
    let times = demand.map(|Demand { rate, headroom }| match rate {
        Rate::Bits(bits) => bits / 1e9 / peak / (1.0 - headroom),
        Rate::Messages(count) => count / messages_per_sec / (1.0 - headroom),
    });
    let needed = |each: f64| times.map(|times| (times * each - 1e-9).ceil().max(1.0) as u64);
    let dearest_ns = cpu_ns_per_message.values().copied().reduce(f64::max);
    let threads = params.traffic.threads * params.data_path.rails.unwrap_or(1);
    Some(Planning {
        traffic: traffic(best, names_origin),
        objective: best.capacity.as_ref().map(|found| join(&found.slo, " and ")),
        peak_gbits_per_sec: *peak,
        messages_per_sec,
        size_bytes: params.mean_size().round() as u64,
        is_mix: !params.load.mix.is_empty(),
        depth: params.traffic.depth,
        share_of_line: best.share_of_line(*peak),
        share_of_nominal_rate: nominal_gbits.map(|rate| peak / rate / if params.run.bidirectional { 2.0 } else { 1.0 }),
        half_peak_size_bytes: least_to_reach(0.5, |run| run.params.traffic.size_bytes),
        depth_for_90_percent: least_to_reach(0.9, |run| run.params.traffic.depth.into()).map(|depth| depth as u32),
        cpu_seconds_per_gigabyte: [Role::Client, Role::Server].into_iter().filter_map(cpu).collect(),
        links_needed: needed(params.data_path.rails.unwrap_or(1).into()),
        cores_needed: dearest_ns.and_then(|nanos| needed(messages_per_sec * nanos / 1e9)),
        cpu_ns_per_message,
        demand: demand.map(Demand::in_words),
        is_core_bound: dearest_ns.is_some_and(|nanos| messages_per_sec * nanos / 1e9 > MOST_BUSY * f64::from(threads))
            && best.share_of_line(*peak).is_none_or(|share| share < MOST_BUSY),
    })
}
