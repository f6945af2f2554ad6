//! What a mesh keeps of its results, which grow with the square of its size.

use std::collections::BTreeMap;

use judge::peers::Tolerance;
use judge::suspects::FlowMatrix;
use model::plan::{Pair, Plan};
use model::report::Outcome;
use model::report::mesh::{LostRank, Mesh};
use model::stats::Latency;

use super::rounds::Rounds;

/// Beyond this many results, each loses its histogram, intervals and counters.
const MOST_WHOLE: u64 = 2_000;
/// Beyond this many, only those that stand out are kept, and no more than this many. All are in the matrices.
const MOST_KEPT: u64 = 20_000;

pub fn brief(mut outcome: Outcome) -> Outcome {
    outcome.latency.iter_mut().for_each(|latency| latency.histogram = None);
    (outcome.intervals, outcome.counters, outcome.stalls) = Default::default();
    (outcome.details.threads, outcome.details.directions, outcome.gpus) = Default::default();
    for rail in &mut outcome.rails {
        rail.counters.clear();
        rail.directions.clear();
        rail.latency = rail.latency.take().map(Latency::without_histogram);
    }
    if let Some(load) = &mut outcome.load {
        load.post_to_completion = load.post_to_completion.take().map(Latency::without_histogram);
    }
    outcome
}

pub struct MeshResults<'a> {
    /// Without any result.
    shape: Mesh,
    plan: &'a Plan,
    /// By case.
    matrices: BTreeMap<usize, FlowMatrix>,
    expected: u64,
    kept: u64,
    omitted: u64,
}

impl<'a> MeshResults<'a> {
    pub fn new(shape: Mesh, plan: &'a Plan, rounds: &Rounds, tolerance: Tolerance) -> Self {
        let flows = u64::from(rounds.steps()) * rounds.step(0).len() as u64;
        // A collective has one result, and no matrix.
        let of_pairs = plan.cases.iter().enumerate().filter(|(_, case)| !case.params.is_collective());
        let matrices: BTreeMap<_, _> =
            of_pairs.map(|(place, case)| (place, FlowMatrix::new(shape.ranks, case, tolerance))).collect();
        let runs = plan.runs().iter().filter(|run| matrices.contains_key(&run.case)).count() as u64;
        Self { shape, plan, matrices, expected: flows * runs, kept: 0, omitted: 0 }
    }

    pub fn is_brief(&self) -> bool {
        self.expected > MOST_WHOLE
    }

    /// Takes one step's results, and returns those for the report. A case's first shows its settings.
    pub fn add(&mut self, case: usize, is_first: bool, results: Vec<(Pair, Outcome)>) -> Vec<Outcome> {
        let is_brief = self.is_brief();
        let Some(matrix) = self.matrices.get_mut(&case) else { return Vec::new() };
        let count = results.len() as u64;
        results.iter().for_each(|(pair, outcome)| matrix.add(*pair, outcome));
        let figure = |outcome: &Outcome| outcome.figure(matrix.metric);
        let peers = matrix.peers(results.iter().filter_map(|(_, outcome)| figure(outcome)));
        let stands_out = |outcome: &Outcome| {
            let is_slow = figure(outcome).zip(peers).is_some_and(|(figure, peers)| peers.is_slow(figure));
            is_slow && self.kept < MOST_KEPT / 2 || outcome.is_broken() || outcome.misses().next().is_some()
        };
        let wanted = results.into_iter().enumerate().filter(|(place, (_, outcome))| {
            self.expected <= MOST_KEPT || is_first && *place == 0 || stands_out(outcome)
        });
        let kept: Vec<_> = wanted
            .map(|(_, (_, outcome))| if is_brief { brief(outcome) } else { outcome })
            .take(MOST_KEPT.saturating_sub(self.kept) as usize)
            .collect();
        self.kept += kept.len() as u64;
        self.omitted = self.omitted + count - kept.len() as u64;
        kept
    }

    pub fn summary(&self, lost_ranks: Vec<LostRank>) -> Mesh {
        let mesh = Mesh { omitted_results: self.omitted, lost_ranks, ..self.shape.clone() };
        let cases = self
            .matrices
            .iter()
            .map(|(place, matrix)| matrix.summary(*place, &self.plan.cases[*place], &mesh))
            .collect();
        Mesh { cases, ..mesh }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use model::plan::{Case, Params, Pattern, Scenario};
    use model::report::Throughput;

    #[test]
    fn a_thousand_ranks_make_a_report_that_can_be_opened() {
        let case = Case::new(Scenario::Bw, Params::default());
        let plan = Plan::new(None, vec![case.clone()]).unwrap();
        let shape = Mesh {
            pattern: Pattern::Pairs,
            ranks: 1024,
            tolerance: 0.25,
            omitted_results: 0,
            lost_ranks: Vec::new(),
            cases: Vec::new(),
        };
        let mut kept_results = MeshResults::new(
            shape,
            &plan,
            &Rounds::new(Pattern::Pairs, 1024, &[]),
            Tolerance { given: Some(0.25), is_software: false },
        );
        let mut kept = 0;
        let mut random = fastrand::Rng::with_seed(1);
        for step in 0..Pattern::Pairs.steps(1024) {
            let mut result = |pair: Pair| {
                let bytes = if pair.0 == 9 { 1_000_000 } else { random.u64(11_000_000..12_000_000) };
                (pair, Outcome { flow: Throughput::new(1, bytes, 1_000_000), ..Outcome::new(&case) })
            };
            kept += kept_results
                .add(0, step == 0, Pattern::Pairs.step(1024, step).into_iter().map(&mut result).collect())
                .len() as u64;
        }
        let mesh = kept_results.summary(Vec::new());
        assert_eq!((kept_results.is_brief(), kept, kept + mesh.omitted_results), (true, 1024, 1024 * 1023));
        assert_eq!(mesh.cases[0].slow_hosts[0].rank, 9);
        assert!((9e6..10e6).contains(&(serde_json::to_vec(&mesh).unwrap().len() as f64)));
    }
}
