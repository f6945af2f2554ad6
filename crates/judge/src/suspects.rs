//! Which hosts and links of a mesh are to blame for its slow flows.

use std::collections::{BTreeMap, HashSet};

use model::plan::{Case, Metric, Pair};
use model::report::Outcome;
use model::report::mesh::{Mesh, MeshCase, SlowHost, SlowLink};
use model::stats::median;

use crate::lagging::RailFigures;
use crate::peers::{Peers, Tolerance};

/// The most links that a summary lists for a case.
const MOST_LINKS: usize = 1000;

/// A fabric with more lagging rails than this has a fault that the first show too.
const MOST_LAGGING: usize = 100_000;

/// A rank, and one of its devices.
type Port = (u32, String);

/// One case's figures as they come in.
pub struct FlowMatrix {
    ranks: usize,
    pub metric: Metric,
    tolerance: f64,
    /// As it took effect.
    size_bytes: u64,
    /// A row for each client.
    cells: Vec<FlowTotals>,
    /// The rails that lagged behind the others of their flow, with their figure in each such run.
    lagging: BTreeMap<[Port; 2], Vec<f64>>,
}

/// In single precision, since 4,096 ranks have 16 million.
#[derive(Clone, Copy, Default)]
struct FlowTotals {
    sum: f32,
    rate_sum: f32,
    runs: u32,
    has_failed: bool,
}

impl FlowTotals {
    fn mean(&self) -> Option<f32> {
        (self.runs > 0).then(|| self.sum / self.runs as f32)
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Health {
    /// It did not run, or failed only because a rank was lost.
    Unknown,
    Good,
    Slow(f64),
    Failed,
}

impl Health {
    fn is_bad(self) -> bool {
        matches!(self, Self::Slow(_) | Self::Failed)
    }

    fn slow_figure(self) -> Option<f64> {
        if let Self::Slow(figure) = self { Some(figure) } else { None }
    }
}

/// A host's flows as the client, or as the server.
#[derive(Default, PartialEq)]
struct Tally {
    flows: usize,
    bad: usize,
}

impl Tally {
    fn is_mostly_bad(&self) -> bool {
        self.bad >= 2 && 4 * self.bad >= 3 * self.flows
    }
}

impl FlowMatrix {
    pub fn new(ranks: u32, case: &Case, tolerance: Tolerance) -> Self {
        let metric = Metric::main(case.scenario, &case.params);
        Self {
            ranks: ranks as usize,
            metric,
            tolerance: tolerance.of(metric),
            size_bytes: case.params.traffic.size_bytes,
            cells: vec![FlowTotals::default(); (ranks as usize).pow(2)],
            lagging: BTreeMap::new(),
        }
    }

    pub fn add(&mut self, (from, to): Pair, outcome: &Outcome) {
        let cell = &mut self.cells[from as usize * self.ranks + to as usize];
        cell.has_failed |= outcome.is_broken();
        if let Some(figure) = outcome.figure(self.metric) {
            cell.sum += figure as f32;
            cell.runs += 1;
            cell.rate_sum += outcome.flow.messages_per_sec.unwrap_or(0.0) as f32;
            self.size_bytes = outcome.params.traffic.size_bytes;
        }
        let figures = RailFigures::of(outcome).map_or(Vec::new(), |rails| rails.figures);
        for (rail, figure) in outcome.rails.iter().zip(figures) {
            if let (Some(client), Some(server), Some(figure)) = (&rail.client_device, &rail.server_device, figure)
                && rail.lags
                && self.lagging.len() < MOST_LAGGING
            {
                self.lagging.entry([(from, client.clone()), (to, server.clone())]).or_default().push(figure);
            }
        }
    }

    /// The ports that are to blame for lagging rails, and the lagging rails that no port explains.
    fn slow_rails(&self) -> (Vec<SlowHost>, Vec<SlowLink>) {
        let mut by_port = BTreeMap::<&Port, BTreeMap<Pair, f64>>::new();
        let mut links = Vec::new();
        for ([client, server], figures) in &self.lagging {
            let runs = self.cells[client.0 as usize * self.ranks + server.0 as usize].runs;
            if let Some(figure) = median(figures.clone())
                && 2 * figures.len() > runs as usize
            {
                by_port.entry(client).or_default().insert((client.0, server.0), figure);
                by_port.entry(server).or_default().insert((client.0, server.0), figure);
                links.push((client, server, figure));
            }
        }
        let mut blamed = BTreeMap::new();
        for (port, flows) in by_port {
            let health = |from: usize, to: usize| match flows.get(&(from as u32, to as u32)) {
                Some(figure) => Health::Slow(*figure),
                None if self.cells[from * self.ranks + to].runs > 0 => Health::Good,
                None => Health::Unknown,
            };
            let host = self.blame(port.0 as usize, health);
            if host.as_client || host.as_server {
                blamed.insert(port, SlowHost { device: Some(port.1.clone()), ..host });
            }
        }
        links.retain(|(client, server, _)| {
            !blamed.get(client).is_some_and(|port| port.as_client)
                && !blamed.get(server).is_some_and(|port| port.as_server)
        });
        let link = |(client, server, figure): (&Port, &Port, f64)| SlowLink {
            client: client.0,
            server: server.0,
            devices: Some([client.1.clone(), server.1.clone()]),
            figure: Some(figure),
        };
        (blamed.into_values().collect(), links.into_iter().take(MOST_LINKS).map(link).collect())
    }

    /// Some of this case's figures, to be held against each other.
    pub fn peers(&self, figures: impl Iterator<Item = f64>) -> Option<Peers> {
        Peers::of(self.metric, figures.collect(), self.tolerance)
    }

    /// `place` is the case's in the plan.
    pub fn summary(&self, place: usize, case: &Case, mesh: &Mesh) -> MeshCase {
        let peers = self.peers(self.cells.iter().filter_map(FlowTotals::mean).map(f64::from));
        let mut is_lost = vec![false; self.ranks];
        for lost in &mesh.lost_ranks {
            is_lost[lost.member.rank as usize] = true;
        }
        let health = |from: usize, to: usize| {
            let cell = &self.cells[from * self.ranks + to];
            if cell.has_failed && !is_lost[from] && !is_lost[to] {
                return Health::Failed;
            }
            match cell.mean().map(f64::from).zip(peers) {
                None => Health::Unknown,
                Some((figure, peers)) if peers.is_slow(figure) => Health::Slow(figure),
                Some(_) => Health::Good,
            }
        };
        let hosts: Vec<_> = (0..self.ranks).map(|rank| self.blame(rank, health)).collect();
        let (mut slow_hosts, mut slow_links) = self.slow_rails();
        // A slow port also slows its whole flow, and is the more exact finding.
        let ports: HashSet<_> = slow_hosts.iter().map(|port| port.rank).collect();
        let rails: HashSet<_> = slow_links.iter().map(|link| (link.client, link.server)).collect();
        let is_explained = |link: &SlowLink| {
            let has_port = ports.contains(&link.client) || ports.contains(&link.server);
            link.figure.is_some() && (has_port || rails.contains(&(link.client, link.server)))
        };
        slow_links.splice(..0, self.slow_links(&hosts, health).into_iter().filter(|link| !is_explained(link)));
        slow_hosts
            .extend(hosts.into_iter().filter(|host| (host.as_client || host.as_server) && !ports.contains(&host.rank)));
        let mut summary = MeshCase {
            case: place,
            name: case.name.clone(),
            size_bytes: self.size_bytes,
            metric: self.metric,
            typical: peers.map(|peers| peers.typical),
            tolerance: Some(self.tolerance),
            failed_flows: self.cells.iter().filter(|cell| cell.has_failed).count() as u64,
            slow_hosts,
            slow_links,
            total_gbits_per_sec: None,
            fairness: None,
            matrix: self.cells.chunks(self.ranks).map(|row| row.iter().map(FlowTotals::mean).collect()).collect(),
        };
        // The rates of flows that take turns do not add up.
        if mesh.pattern.steps(self.ranks as u32) == 1 {
            self.add_totals(&mut summary);
        }
        summary
    }

    fn blame(&self, rank: usize, health: impl Fn(usize, usize) -> Health) -> SlowHost {
        let (mut sent, mut served) = (Tally::default(), Tally::default());
        let mut slow_figures = Vec::new();
        let mut bad_partners = 0;
        for other in 0..self.ranks {
            bad_partners += usize::from(health(rank, other).is_bad() || health(other, rank).is_bad());
            for (tally, flow) in [(&mut sent, health(rank, other)), (&mut served, health(other, rank))] {
                tally.flows += usize::from(flow != Health::Unknown);
                tally.bad += usize::from(flow.is_bad());
                slow_figures.extend(flow.slow_figure());
            }
        }
        // A host may have just one flow each way. If both are with one partner, either of the two may be at fault.
        let has_only_two_bad = bad_partners == 2 && sent == served && sent == Tally { flows: 1, bad: 1 };
        SlowHost {
            rank: rank as u32,
            device: None,
            as_client: has_only_two_bad || sent.is_mostly_bad(),
            as_server: has_only_two_bad || served.is_mostly_bad(),
            median: median(slow_figures),
        }
    }

    /// The bad flows that no host explains, the worst first.
    fn slow_links(&self, hosts: &[SlowHost], health: impl Fn(usize, usize) -> Health) -> Vec<SlowLink> {
        let mut links = Vec::new();
        for client in hosts.iter().filter(|host| !host.as_client) {
            for server in hosts.iter().filter(|host| !host.as_server) {
                let flow = health(client.rank as usize, server.rank as usize);
                if flow.is_bad() {
                    links.push(SlowLink {
                        client: client.rank,
                        server: server.rank,
                        devices: None,
                        figure: flow.slow_figure(),
                    });
                }
            }
        }
        let speed = |link: &SlowLink| match link.figure {
            None => 0.0,
            Some(figure) if self.metric.more_is_better() => figure,
            Some(figure) => 1.0 / figure,
        };
        links.sort_by(|a, b| speed(a).total_cmp(&speed(b)));
        links.truncate(MOST_LINKS);
        links
    }

    fn add_totals(&self, summary: &mut MeshCase) {
        let (mut flows, mut total, mut squares) = (0.0, 0.0, 0.0);
        for cell in self.cells.iter().filter(|cell| cell.runs > 0) {
            let rate = f64::from(cell.rate_sum) / f64::from(cell.runs);
            flows += 1.0;
            total += rate;
            squares += rate * rate;
        }
        if total > 0.0 {
            summary.total_gbits_per_sec = Some(total * self.size_bytes as f64 * 8.0 / 1e9);
            summary.fairness = Some(total * total / flows / squares);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use model::plan::Pattern;
    use model::plan::{Params, Scenario};
    use model::report::Throughput;

    fn summary(pattern: Pattern, ranks: u32, gbits: impl Fn(Pair) -> u64) -> MeshCase {
        let case = Case::new(Scenario::Bw, Params::default());
        let mut matrix = FlowMatrix::new(ranks, &case, Tolerance::default());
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
        let slow_if = |is_slow: bool| if is_slow { 85 } else { 100 };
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
        let halves = summary(Pattern::Bisection, 6, |(from, to)| slow_if(from == 2 || to == 2));
        assert_eq!(blamed(&halves), (vec![], vec![(2, 5), (5, 2)]));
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
