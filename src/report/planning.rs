//! What a planner wants from whichever sweeps a report holds.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::compare::Runs;
use super::render::used_columns;
use super::{Outcome, Report};
use crate::control::Role;
use crate::plan::Scenario;
use crate::units::{Rate, format_gbits, format_number, format_rate, format_size, join, printable};

/// What the link carries of one kind of traffic. Each figure is the median of its case's repeats.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Planning {
    /// The verb, with its transport and direction where those are unusual.
    pub traffic: String,
    /// Set when the figures are a search's answer, and not the best of a sweep.
    pub objective: Option<String>,
    pub peak_gbits_per_sec: f64,
    /// This, the size and the depth are those of the case with the highest bandwidth.
    pub messages_per_sec: f64,
    pub size_bytes: u64,
    pub depth: u32,
    /// Null where the device has no line rate.
    pub share_of_line_rate: Option<f64>,
    /// The smallest size that reaches half of the peak. Null unless sizes were swept.
    pub half_peak_size_bytes: Option<u64>,
    /// The smallest depth that reaches 90% of the peak. Null unless depths were swept.
    pub depth_for_90_percent: Option<u32>,
    /// Of the measuring threads, for 10^9 bytes. Polling counts.
    pub cpu_seconds_per_gigabyte: BTreeMap<Role, f64>,
    /// For the demand given to `show`.
    pub links_needed: Option<u64>,
}

#[derive(Clone, Copy, Debug)]
pub struct Demand {
    pub rate: Rate,
    /// The share of each link to leave unused.
    pub headroom: f64,
}

struct Cell<'a> {
    runs: Vec<&'a Outcome>,
    gbits: f64,
}

fn median(runs: &[&Outcome], figure: impl Fn(&Outcome) -> Option<f64>) -> Option<f64> {
    let mut values: Vec<_> = runs.iter().filter_map(|run| figure(run)).collect();
    values.sort_by(f64::total_cmp);
    Some(values.get(values.len() / 2)?.midpoint(values[(values.len() - 1) / 2]))
}

fn traffic(outcome: &Outcome) -> String {
    let params = &outcome.params;
    let unusual = [
        (!params.transport.is_reliable(), format!("on {}", params.transport)),
        (params.bidirectional, "both ways".into()),
        (params.reversed, "reversed".into()),
        (params.verify, "verified".into()),
    ];
    join([params.subject()].into_iter().chain(unusual.into_iter().filter_map(|(is, word)| is.then_some(word))), " ")
}

impl Planning {
    pub fn of(report: &Report, demand: Option<Demand>) -> Vec<Self> {
        let (mut sweeps, mut searches) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
        for case in Runs::of(report).into_iter().filter(|case| case.first().ends.is_none()) {
            let runs: Vec<_> = case.ok().collect();
            let gbits = median(&runs, |run| {
                run.capacity.as_ref().map_or(run.flow.gbits_per_sec, |found| found.max_gbits_per_sec.or(Some(0.0)))
            });
            match (case.first().scenario, gbits.filter(|gbits| *gbits > 0.0)) {
                (Scenario::Bw, Some(gbits)) => {
                    sweeps.entry(traffic(case.first())).or_default().push(Cell { runs, gbits })
                }
                (Scenario::Capacity, Some(gbits)) => searches.push(vec![Cell { runs, gbits }]),
                _ => {}
            }
        }
        let rates = report.hosts.iter().map(|host| host.device.link_gbits).collect::<Option<Vec<_>>>();
        let line_rate = rates.and_then(|rates| rates.into_iter().reduce(f64::min)).filter(|rate| *rate > 0.0);
        sweeps.into_values().chain(searches).filter_map(|cells| Self::from_cells(&cells, line_rate, demand)).collect()
    }

    fn from_cells(cells: &[Cell], line_rate: Option<f64>, demand: Option<Demand>) -> Option<Self> {
        let Cell { runs, gbits: peak } = cells.iter().max_by(|a, b| a.gbits.total_cmp(&b.gbits))?;
        let (best, params) = (runs[0], &runs[0].params);
        let least_to_reach = |share: f64, setting: fn(&Outcome) -> u64| {
            let is_swept = cells.iter().any(|cell| setting(cell.runs[0]) != setting(best));
            cells.iter().filter(|cell| is_swept && cell.gbits >= share * peak).map(|cell| setting(cell.runs[0])).min()
        };
        let messages_per_sec = median(runs, |run| {
            run.capacity.as_ref().map_or(run.flow.messages_per_sec, |found| found.max_rate_per_sec.or(Some(0.0)))
        })?;
        let cpu = |role| {
            Some((
                role,
                median(runs, |run| Some(*run.details.cpu_ns.get(&role)? as f64 / run.flow.bytes?.max(1) as f64))?,
            ))
        };
        let links = |Demand { rate, headroom }| match rate {
            Rate::Bits(bits) => bits / 1e9 / peak / (1.0 - headroom),
            Rate::Messages(count) => count / messages_per_sec / (1.0 - headroom),
        };
        Some(Self {
            traffic: traffic(best),
            objective: best.capacity.as_ref().map(|found| join(&found.slo, " and ")),
            peak_gbits_per_sec: *peak,
            messages_per_sec,
            size_bytes: params.size_bytes,
            depth: params.depth,
            share_of_line_rate: line_rate.map(|rate| peak / rate / if params.bidirectional { 2.0 } else { 1.0 }),
            half_peak_size_bytes: least_to_reach(0.5, |run| run.params.size_bytes),
            depth_for_90_percent: least_to_reach(0.9, |run| run.params.depth.into()).map(|depth| depth as u32),
            cpu_seconds_per_gigabyte: [Role::Client, Role::Server].into_iter().filter_map(cpu).collect(),
            links_needed: demand.map(|demand| (links(demand) - 1e-9).ceil().max(1.0) as u64),
        })
    }

    fn cells(&self) -> [(&'static str, Option<String>); 9] {
        let objective = self.objective.as_ref().map(|objective| format!(" with {objective}")).unwrap_or_default();
        let cpu =
            self.cpu_seconds_per_gigabyte.iter().map(|(role, seconds)| format!("{role} {}", format_number(*seconds)));
        [
            ("planning", Some(printable(&format!("{}{objective}", self.traffic)))),
            ("peak", Some(format_gbits(self.peak_gbits_per_sec))),
            ("of line rate", self.share_of_line_rate.map(|share| format!("{:.1}%", share * 100.0))),
            ("messages", Some(format_rate(self.messages_per_sec))),
            ("of size", Some(format_size(self.size_bytes))),
            ("half from", self.half_peak_size_bytes.map(format_size)),
            ("90% from depth", self.depth_for_90_percent.map(|depth| depth.to_string())),
            ("links needed", self.links_needed.map(|links| links.to_string())),
            ("CPU seconds a GB", Some(join(cpu, ", ")).filter(|cpu| !cpu.is_empty())),
        ]
    }

    pub fn table(summaries: &[Self]) -> Vec<Vec<String>> {
        used_columns(&summaries.iter().map(Self::cells).collect::<Vec<_>>())
    }
}
