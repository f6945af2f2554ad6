//! A mesh's figures as matrices, and who is to blame for the slow ones.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Host, Outcome};
use crate::plan::{Case, Metric, Pair, Pattern, Scenario};
use crate::units::{format_gbits, format_size, join, printable};

/// The most links that a summary lists for a case, and that its text names.
const MOST_LINKS: usize = 1000;
const MOST_NAMED: usize = 20;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Member {
    pub rank: u32,
    pub hostname: Option<String>,
}

impl std::fmt::Display for Member {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "rank {}", self.rank)?;
        self.hostname.iter().try_for_each(|name| write!(f, " ({})", printable(name)))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Ends {
    pub client: Member,
    pub server: Member,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Mesh {
    pub pattern: Pattern,
    pub ranks: u32,
    /// A flow that is worse than the typical one by this share is slow.
    pub tolerance: f64,
    /// Results of a large mesh that are only in the matrices.
    pub omitted_results: u64,
    pub lost_ranks: Vec<LostRank>,
    pub cases: Vec<MeshCase>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct LostRank {
    #[serde(flatten)]
    pub member: Member,
    pub reason: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct MeshCase {
    pub case: usize,
    pub name: String,
    pub size_bytes: u64,
    pub metric: Metric,
    /// A quarter of the flows are better than this.
    pub typical: Option<f64>,
    pub failed_flows: u64,
    pub slow_hosts: Vec<SlowHost>,
    /// The slow or failed flows that no slow host explains, the worst first.
    pub slow_links: Vec<SlowLink>,
    /// Of flows that ran at once.
    pub total_gbits_per_sec: Option<f64>,
    /// Jain's index of their rates: 1 when all are equal, and 1/N when one takes all.
    pub fairness: Option<f64>,
    /// A row for each client and a column for each server: the mean of the repeats.
    pub matrix: Vec<Vec<Option<f32>>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SlowHost {
    pub rank: u32,
    pub as_client: bool,
    pub as_server: bool,
    /// Of its slow flows. Null if they all failed.
    pub median: Option<f64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SlowLink {
    pub client: u32,
    pub server: u32,
    /// Null if it failed.
    pub figure: Option<f64>,
}

/// One case's figures as they come in.
pub struct Grid {
    ranks: usize,
    pub metric: Metric,
    /// As it took effect.
    size_bytes: u64,
    cells: Vec<Cell>,
}

#[derive(Clone, Copy, Default)]
struct Cell {
    sum: f32,
    rate_sum: f32,
    runs: u32,
    has_failed: bool,
}

/// Whether `value` is worse than `typical` by more than the tolerance.
pub fn is_slow(metric: Metric, value: f64, typical: f64, tolerance: f64) -> bool {
    (if metric.more_is_better() { value / typical } else { typical / value }) < 1.0 - tolerance
}

/// Not the median, since one slow host of four spoils half of the flows.
pub fn typical(metric: Metric, mut values: Vec<f64>) -> Option<f64> {
    values.sort_by(|a, b| if metric.more_is_better() { b.total_cmp(a) } else { a.total_cmp(b) });
    values.get(values.len() / 4).copied()
}

impl Grid {
    pub fn new(ranks: u32, case: &Case) -> Self {
        let metric = match case.scenario {
            Scenario::Bw if case.params.size_bytes == 0 => Metric::MessagesPerSec,
            Scenario::Bw => Metric::GbitsPerSec,
            _ => Metric::P50,
        };
        Self {
            ranks: ranks as usize,
            metric,
            size_bytes: case.params.size_bytes,
            cells: vec![Cell::default(); (ranks as usize).pow(2)],
        }
    }

    pub fn add(&mut self, (from, to): Pair, outcome: &Outcome) {
        let cell = &mut self.cells[from as usize * self.ranks + to as usize];
        cell.has_failed |= outcome.status == super::Status::Failed;
        if let Some(figure) = outcome.figure(self.metric).filter(|_| outcome.is_ok()) {
            (cell.sum, cell.runs) = (cell.sum + figure as f32, cell.runs + 1);
            self.size_bytes = outcome.params.size_bytes;
            cell.rate_sum += outcome.flow.messages_per_sec.unwrap_or(0.0) as f32;
        }
    }

    /// Flows of `lost` ranks failed for a reason that is known already.
    pub fn summary(&self, place: usize, case: &Case, mesh: &Mesh) -> MeshCase {
        let (ranks, metric) = (self.ranks, self.metric);
        let mean = |cell: &Cell| (cell.runs > 0).then(|| cell.sum / cell.runs as f32);
        let typical = typical(metric, self.cells.iter().filter_map(mean).map(f64::from).collect());
        let mut is_lost = vec![false; ranks];
        mesh.lost_ranks.iter().for_each(|lost| is_lost[lost.member.rank as usize] = true);
        // For each flow that says anything: its figure, and whether it is bad.
        let judge = |from: usize, to: usize| {
            let cell = &self.cells[from * ranks + to];
            let (figure, has_failed) = (mean(cell).map(f64::from), cell.has_failed && !is_lost[from] && !is_lost[to]);
            let is_slow =
                figure.zip(typical).is_some_and(|(figure, typical)| is_slow(metric, figure, typical, mesh.tolerance));
            (has_failed || figure.is_some()).then_some((figure.filter(|_| !has_failed), has_failed || is_slow))
        };
        let blame = |rank: usize| {
            let sides: [Vec<_>; 2] = [
                (0..ranks).filter_map(|to| judge(rank, to)).collect(),
                (0..ranks).filter_map(|from| judge(from, rank)).collect(),
            ];
            let bad = sides.each_ref().map(|flows| flows.iter().filter(|(_, is_bad)| *is_bad).count());
            // In a ring, a host has one flow each way.
            let is_all_bad = ranks > 2 && bad == [1, 1] && sides.iter().all(|flows| flows.len() == 1);
            let [as_client, as_server] =
                [0, 1].map(|side| is_all_bad || bad[side] >= 2 && 4 * bad[side] >= 3 * sides[side].len());
            let mut figures: Vec<_> =
                sides.iter().flatten().filter_map(|(figure, is_bad)| figure.filter(|_| *is_bad)).collect();
            figures.sort_by(f64::total_cmp);
            SlowHost { rank: rank as u32, as_client, as_server, median: figures.get(figures.len() / 2).copied() }
        };
        let hosts: Vec<_> = (0..ranks).map(blame).collect();
        let link = |(from, to): (usize, usize)| {
            let (figure, _) =
                judge(from, to).filter(|(_, is_bad)| *is_bad && !hosts[from].as_client && !hosts[to].as_server)?;
            Some(SlowLink { client: from as u32, server: to as u32, figure })
        };
        let mut slow_links: Vec<_> = (0..ranks * ranks).filter_map(|cell| link((cell / ranks, cell % ranks))).collect();
        let goodness = |link: &SlowLink| {
            link.figure.map_or(0.0, |figure| if metric.more_is_better() { figure } else { 1.0 / figure })
        };
        slow_links.sort_by(|a, b| goodness(a).total_cmp(&goodness(b)));
        slow_links.truncate(MOST_LINKS);
        let rates = || {
            self.cells.iter().filter(|cell| cell.runs > 0).map(|cell| f64::from(cell.rate_sum) / f64::from(cell.runs))
        };
        let total = Some(rates().sum::<f64>()).filter(|total| *total > 0.0 && mesh.pattern != Pattern::Pairs);
        MeshCase {
            case: place,
            name: case.name.clone(),
            size_bytes: self.size_bytes,
            metric,
            typical,
            failed_flows: self.cells.iter().filter(|cell| cell.has_failed).count() as u64,
            slow_hosts: hosts.into_iter().filter(|host| host.as_client || host.as_server).collect(),
            slow_links,
            total_gbits_per_sec: total.map(|total| total * self.size_bytes as f64 * 8.0 / 1e9),
            fairness: total
                .map(|total| total * total / rates().count() as f64 / rates().map(|rate| rate * rate).sum::<f64>()),
            matrix: self.cells.chunks(ranks).map(|row| row.iter().map(mean).collect()).collect(),
        }
    }
}

impl Mesh {
    pub fn conclusions(&self, hosts: &[Host]) -> Vec<String> {
        let member = |rank| Member {
            rank,
            hostname: hosts.iter().find(|host| host.rank == Some(rank)).and_then(|host| host.hostname.clone()),
        };
        let mut lines: Vec<_> =
            self.lost_ranks.iter().map(|lost| format!("lost {}: {}", lost.member, lost.reason)).collect();
        for case in &self.cases {
            let show = |figure: Option<f64>| figure.map_or("failed".into(), |figure| case.metric.format(figure));
            let facts =
                [
                    Some(case.typical.map_or("no flow finished".into(), |typical| {
                        format!("typically {}", case.metric.format(typical))
                    })),
                    case.total_gbits_per_sec.map(|total| format!("{} in all", format_gbits(total))),
                    case.fairness.map(|fairness| format!("fairness {fairness:.3}")),
                    (case.failed_flows > 0).then(|| format!("{} flows failed", case.failed_flows)),
                    (case.slow_hosts.is_empty() && case.slow_links.is_empty() && case.typical.is_some())
                        .then(|| "no host or link stands out".into()),
                ];
            lines.push(format!(
                "{}, {}: {}",
                case.name,
                format_size(case.size_bytes),
                join(facts.into_iter().flatten(), ", ")
            ));
            lines.extend(case.slow_hosts.iter().map(|host| {
                let side = if host.as_client == host.as_server {
                    "both ways"
                } else if host.as_client {
                    "as the client"
                } else {
                    "as the server"
                };
                format!("  slow host: {}, {side}: {}", member(host.rank), show(host.median))
            }));
            let links = case.slow_links.iter().take(MOST_NAMED);
            lines.extend(links.map(|link| {
                format!("  slow link: {} to {}: {}", member(link.client), member(link.server), show(link.figure))
            }));
            lines.extend((case.slow_links.len() > MOST_NAMED).then(|| "  more slow links are in the report".into()));
        }
        lines
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::Params;
    use crate::report::Flow;

    fn summary(pattern: Pattern, ranks: u32, gbits: impl Fn(Pair) -> u64) -> MeshCase {
        let case = Case::new(Scenario::Bw, Params::default());
        let (mut grid, mut outcome) = (Grid::new(ranks, &case), Outcome::new(&case));
        for pair in (0..pattern.steps(ranks)).flat_map(|step| pattern.step(ranks, step)) {
            outcome.flow = Flow::new(gbits(pair), gbits(pair) * 8, 64);
            grid.add(pair, &outcome);
        }
        grid.summary(
            0,
            &case,
            &Mesh { pattern, ranks, tolerance: 0.25, omitted_results: 0, lost_ranks: Vec::new(), cases: Vec::new() },
        )
    }

    fn blamed(case: &MeshCase) -> (Vec<(u32, bool, bool)>, Vec<Pair>) {
        let hosts = case.slow_hosts.iter().map(|host| (host.rank, host.as_client, host.as_server)).collect();
        (hosts, case.slow_links.iter().map(|link| (link.client, link.server)).collect())
    }

    #[test]
    fn a_slow_host_is_told_from_a_slow_link() {
        let slow_if = |is_slow: bool| if is_slow { 40 } else { 100 };
        assert_eq!(
            blamed(&summary(Pattern::Pairs, 4, |(from, to)| slow_if(from == 2 || to == 2))),
            (vec![(2, true, true)], vec![])
        );
        assert_eq!(
            blamed(&summary(Pattern::Pairs, 4, |pair| slow_if([(1, 3), (3, 1)].contains(&pair)))),
            (vec![], vec![(1, 3), (3, 1)])
        );
        assert_eq!(
            blamed(&summary(Pattern::Ring, 6, |(from, to)| slow_if(from == 2 || to == 2))),
            (vec![(2, true, true)], vec![])
        );
        assert_eq!(blamed(&summary(Pattern::Pairs, 5, |(from, _)| 100 - u64::from(from))), (vec![], vec![]));
        let large = summary(Pattern::Pairs, 1024, |pair| slow_if(pair.1 == 700 || pair == (5, 9)));
        assert_eq!(blamed(&large), (vec![(700, false, true)], vec![(5, 9)]));
    }

    #[test]
    fn fairness_is_jains_index() {
        let case = summary(Pattern::Incast, 4, |(from, _)| if from == 1 { 40 } else { 10 });
        assert!(
            (case.fairness.unwrap() - 2.0 / 3.0).abs() < 1e-6
                && (case.total_gbits_per_sec.unwrap() - 60.0).abs() < 1e-4
        );
    }
}
