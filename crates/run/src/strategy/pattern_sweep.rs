//! A plan in a mesh: each run of each case goes through the steps of a pattern.

use std::time::{Duration, Instant};

use judge::peers::Tolerance;
use model::error::{Result, failed};
use model::hardware::Transport;
use model::notes;
use model::plan::{Metric, Pattern, Plan, Run};
use model::report::Report;
use model::report::mesh::{LostRank, Mesh};

use super::mesh_results::MeshResults;
use super::rounds::Rounds;
use crate::{Driver, Route, Step, Strategy};

pub struct PatternSweep<'a> {
    pub plan: &'a Plan,
    pub pattern: Pattern,
    pub tolerance: Option<f64>,
}

pub(super) fn lost_ranks(driver: &Driver) -> Vec<LostRank> {
    let ranks = driver.executor.ranks().into_iter();
    ranks.filter_map(|facts| Some(LostRank { reason: facts.loss?.message().into(), member: facts.member })).collect()
}

impl PatternSweep<'_> {
    fn run_steps(&self, driver: &mut Driver, rounds: &Rounds, runs: &[Run], kept: &mut MeshResults) -> Result<()> {
        let mut save_at = Instant::now();
        for (place, run) in runs.iter().enumerate() {
            let case = self.plan.cases[run.case].for_repeat(run.repeat);
            driver.current = *run;
            for number in 0..rounds.steps() {
                driver.observer.starting(&case);
                let pairs = rounds.step(number);
                let routes = pairs.iter().map(|(from, to)| Route::between(*from, *to));
                let step = Step { soak: self.plan.soak, is_brief: kept.is_brief(), ..Step::of(case.clone(), routes) };
                let mut results = driver.run(&step);
                for outcome in &mut results.outcomes {
                    (outcome.case, outcome.repeat, outcome.expectations) =
                        (run.case, run.repeat, outcome.judge(&case.limits));
                }
                driver.journal.report.results.extend(kept.add(
                    run.case,
                    number == 0,
                    pairs.into_iter().zip(results.outcomes).collect(),
                ));
                results.cause.map_or(Ok(()), Err)?;
                // Another case's steps may be far longer, and these results must not wait for one.
                let ends_case =
                    number + 1 == rounds.steps() && runs.get(place + 1).is_some_and(|next| next.case != run.case);
                let now = Instant::now();
                if now >= save_at || ends_case {
                    driver.journal.report.mesh = Some(kept.summary(lost_ranks(driver)));
                    driver.journal.save_before(Duration::MAX)?;
                    driver.show_saved();
                    // A large mesh's matrices take long to write, so that gets a twentieth of the time at most.
                    save_at = now + 20 * now.elapsed();
                }
            }
        }
        Ok(())
    }
}

impl Strategy for PatternSweep<'_> {
    fn run(&mut self, driver: &mut Driver) -> Result<()> {
        let Self { plan, pattern, .. } = *self;
        let (hosts, ranks) = (driver.executor.hosts(), driver.executor.ranks().len() as u32);
        let rounds = Rounds::new(pattern, ranks, &hosts);
        if rounds.rails() > 1 {
            notes::note(&format!("note: the ranks are on {} rails, and are paired only within each", rounds.rails()));
        }
        let tolerance = Tolerance::on(self.tolerance, hosts.iter().map(|host| &host.device));
        let of_first = tolerance.of(Metric::main(plan.cases[0].scenario, &plan.cases[0].params));
        let shape =
            Mesh { pattern, ranks, tolerance: of_first, omitted_results: 0, lost_ranks: Vec::new(), cases: Vec::new() };
        let mut kept = MeshResults::new(shape, plan, &rounds, tolerance);
        driver.journal.report.suite = plan.suite.clone();
        driver.journal.report.add_labels(&plan.labels);
        let usual = Transport::usual(hosts.iter().any(|host| host.device.efa));
        let shown = Vec::from_iter(plan.cases.iter().map(|case| case.with_usual_transport(usual)));
        let runs = plan.runs();
        driver.begin(&shown, &runs.repeat(rounds.steps() as usize))?;
        let ending = self.run_steps(driver, &rounds, &runs, &mut kept);
        driver.journal.report.mesh = Some(kept.summary(lost_ranks(driver)));
        ending
    }

    fn verdict(&self, report: &Report) -> Result<()> {
        match report.mesh.as_ref().map_or(&[][..], |mesh| &mesh.lost_ranks) {
            [] => judge::limits::verdict(report),
            lost => Err(failed!(
                "{} of the ranks were lost; the first is {}: {}",
                lost.len(),
                lost[0].member,
                lost[0].reason
            )),
        }
    }
}
