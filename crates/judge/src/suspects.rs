//! Which hosts and links of a mesh are to blame for its slow flows.

use model::plan::{Case, Metric, Pair, Pattern, Scenario};
use model::report::Outcome;
use model::report::mesh::{Mesh, MeshCase, SlowHost, SlowLink};

/// The most links that a summary lists for a case.
const MOST_LINKS: usize = 1000;

/// One case's figures as they come in.
pub struct FlowMatrix {
    ranks: usize,
    pub metric: Metric,
    /// As it took effect.
    size_bytes: u64,
    cells: Vec<FlowTotals>,
}

#[derive(Clone, Copy, Default)]
struct FlowTotals {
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

impl FlowMatrix {
    pub fn new(ranks: u32, case: &Case) -> Self {
        let metric = match case.scenario {
            Scenario::Bw if case.params.traffic.size_bytes == 0 => Metric::MessagesPerSec,
            Scenario::Bw => Metric::GbitsPerSec,
            _ => Metric::P50,
        };
        Self {
            ranks: ranks as usize,
            metric,
            size_bytes: case.params.traffic.size_bytes,
            cells: vec![FlowTotals::default(); (ranks as usize).pow(2)],
        }
    }

    pub fn add(&mut self, (from, to): Pair, outcome: &Outcome) {
        let cell = &mut self.cells[from as usize * self.ranks + to as usize];
        cell.has_failed |= outcome.is_broken();
        if let Some(figure) = outcome.figure(self.metric) {
            cell.sum += figure as f32;
            cell.runs += 1;
            self.size_bytes = outcome.params.traffic.size_bytes;
            cell.rate_sum += outcome.flow.messages_per_sec.unwrap_or(0.0) as f32;
        }
    }

    /// Flows of `lost` ranks failed for a reason that is known already.
    pub fn summary(&self, place: usize, case: &Case, mesh: &Mesh) -> MeshCase {
        let ranks = self.ranks;
        let metric = self.metric;
        let mean = |cell: &FlowTotals| (cell.runs > 0).then(|| cell.sum / cell.runs as f32);
        let typical = typical(metric, self.cells.iter().filter_map(mean).map(f64::from).collect());
        let mut is_lost = vec![false; ranks];
        mesh.lost_ranks.iter().for_each(|lost| is_lost[lost.member.rank as usize] = true);
        // For each flow that says anything: its figure, and whether it is bad.
        let judge = |from: usize, to: usize| {
            let cell = &self.cells[from * ranks + to];
            let figure = mean(cell).map(f64::from);
            let has_failed = cell.has_failed && !is_lost[from] && !is_lost[to];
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

#[cfg(test)]
mod tests {
    use super::*;
    use model::plan::Params;
    use model::report::Throughput;

    fn summary(pattern: Pattern, ranks: u32, gbits: impl Fn(Pair) -> u64) -> MeshCase {
        let case = Case::new(Scenario::Bw, Params::default());
        let mut matrix = FlowMatrix::new(ranks, &case);
        let mut outcome = Outcome::new(&case);
        for pair in (0..pattern.steps(ranks)).flat_map(|step| pattern.step(ranks, step)) {
            outcome.flow = Throughput::new(gbits(pair), gbits(pair) * 8, 64);
            matrix.add(pair, &outcome);
        }
        matrix.summary(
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
