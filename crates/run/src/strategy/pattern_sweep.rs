//! A plan in a mesh: each run of each case goes through the steps of a pattern, or is a collective of all ranks.

use std::time::{Duration, Instant};

use judge::peers::Tolerance;
use model::error::{Reason, Result, failed};
use model::hardware::Transport;
use model::notes;
use model::plan::topology::Topology;
use model::plan::{Case, Metric, Pattern, Plan, Run};
use model::report::mesh::{LostRank, Mesh};
use model::report::{Outcome, Report};

use super::mesh_results::MeshResults;
use super::ring::Ring;
use super::rounds::Rounds;
use crate::{Driver, Route, Step, Strategy};

pub struct PatternSweep<'a> {
    pub plan: &'a Plan,
    pub pattern: Pattern,
    pub tolerance: Option<f64>,
    /// The rings of collectives follow it.
    pub topology: Option<Topology>,
}

pub(super) fn lost_ranks(driver: &Driver) -> Vec<LostRank> {
    let ranks = driver.executor.ranks().into_iter();
    // A rank that tells of a failed hop ends its part, and is not at fault for that.
    let lost = ranks.filter(|facts| facts.loss.as_ref().is_some_and(|loss| loss.reason() != Some(Reason::OfAHop)));
    lost.filter_map(|facts| Some(LostRank { reason: facts.loss?.message().into(), member: facts.member })).collect()
}

impl PatternSweep<'_> {
    /// Each case as it will take effect, as far as that is known beforehand. Fails if none can run.
    fn shown(&self, driver: &mut Driver, ring: Option<&Ring>) -> Result<Vec<Case>> {
        let usual = Transport::usual(driver.executor.hosts().iter().any(|host| host.device.efa));
        let (mut shown, mut refusals) = (Vec::new(), Vec::new());
        for case in &self.plan.cases {
            let mut resolved = Ok(case.with_usual_transport(usual));
            if let Some((ring, op)) = ring.zip(case.params.collective.collective) {
                resolved = ring.resolve(driver, op, case)?;
            }
            shown.push(resolved.unwrap_or_else(|refusal| {
                refusals.push(refusal);
                case.with_usual_transport(usual)
            }));
        }
        if refusals.len() == shown.len() { Err(refusals.swap_remove(0)) } else { Ok(shown) }
    }

    fn run_steps(
        &self,
        driver: &mut Driver,
        rounds: &Rounds,
        ring: Option<&Ring>,
        runs: &[Run],
        kept: &mut MeshResults,
    ) -> Result<()> {
        let mut save_at = Instant::now();
        for (place, run) in runs.iter().enumerate() {
            let case = self.plan.cases[run.case].for_repeat(run.repeat);
            driver.current = *run;
            if let Some((ring, op)) = ring.zip(case.params.collective.collective) {
                driver.announce(&case)?;
                let (outcome, ending) = ring.run(driver, op, &case, self.plan.soak);
                let expectations = outcome.judge(&case.limits);
                driver.keep(Outcome { case: run.case, repeat: run.repeat, expectations, ..outcome })?;
                ending?;
                continue;
            }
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
        let collectives = plan.cases.iter().filter(|case| case.params.is_collective()).count();
        let mut ring = None;
        if collectives > 0 {
            ring = Some(Ring::new(&driver.executor.ranks(), self.topology.as_ref(), self.tolerance)?);
        }
        if rounds.rails() > 1 && collectives < plan.cases.len() {
            notes::note(&format!("note: the ranks are on {} rails, and are paired only within each", rounds.rails()));
        }
        let tolerance = Tolerance::on(self.tolerance, hosts.iter().map(|host| &host.device));
        let of_first = tolerance.of(Metric::main(plan.cases[0].scenario, &plan.cases[0].params));
        let shape =
            Mesh { pattern, ranks, tolerance: of_first, omitted_results: 0, lost_ranks: Vec::new(), cases: Vec::new() };
        let mut kept = MeshResults::new(shape, plan, &rounds, tolerance);
        driver.journal.report.suite = plan.suite.clone();
        driver.journal.report.add_labels(&plan.labels);
        let (shown, runs) = (self.shown(driver, ring.as_ref())?, plan.runs());
        let steps = |run: &Run| if shown[run.case].params.is_collective() { 1 } else { rounds.steps() as usize };
        driver.begin(&shown, &Vec::from_iter(runs.iter().flat_map(|run| std::iter::repeat_n(*run, steps(run)))))?;
        let ending = self.run_steps(driver, &rounds, ring.as_ref(), &runs, &mut kept);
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
