//! A plan from its first case to its last, between a client and its servers.

use device::host::cpu::Cores;
use judge::limits::refusal;
use model::error::Result;
use model::plan::{Plan, Run, Scenario};
use model::report::{Outcome, Report, Status};

use super::capacity;
use crate::{Driver, Results, Step, Strategy};

pub struct Sweep {
    pub plan: Plan,
    /// That of the plan as it was given.
    digest: String,
}

impl Sweep {
    /// `report` has what an interrupted run has left.
    pub fn new(plan: &Plan, report: &Report) -> Result<Self> {
        for listed in plan.cases.iter().map(|case| &case.params.run.cpus).filter(|listed| !listed.is_empty()) {
            Cores::new(Some(listed), None)?;
        }
        // A report must not mix the figures of two sets of defaults.
        let is_of_first_release = report.results.iter().any(Outcome::is_from_first_release);
        let mut kept = if is_of_first_release { plan.with_first_defaults() } else { plan.clone() };
        if report.predates_default_lists() {
            kept.cases.iter_mut().for_each(|case| case.list_is_default = false);
        }
        Ok(Self { plan: kept, digest: plan.digest() })
    }
}

impl Strategy for Sweep {
    fn run(&mut self, driver: &mut Driver) -> Result<()> {
        let plan = &self.plan;
        let (route, pairing) = driver.only_route()?;
        let resolved: Vec<_> = plan.cases.iter().map(|case| driver.executor.resolve(&pairing, case)).collect();
        if let Some(Err(reason)) = resolved.first()
            && resolved.iter().all(Result::is_err)
        {
            return Err(reason.clone());
        }
        let mut shown = Vec::new();
        for (resolved, case) in resolved.into_iter().zip(&plan.cases) {
            // In a suite only that case fails, when its turn comes.
            if resolved.is_ok() && plan.suite.is_none() {
                pairing.resolve_background(case)?;
            }
            shown.push(resolved.map_or_else(|_| pairing.as_shown(case), |resolved| resolved.case));
        }
        let report = &mut driver.journal.report;
        let runs = report.lacks(plan);
        (report.suite, report.plan_digest) = (plan.suite.clone(), Some(self.digest.clone()));
        report.add_labels(&plan.labels);
        driver.begin(&shown, &runs)?;
        let more_repeats = 2..=if plan.is_endless { u32::MAX } else { 0 };
        let endless_runs = more_repeats.flat_map(|repeat| (0..plan.cases.len()).map(move |case| Run { case, repeat }));
        for run in runs.into_iter().chain(endless_runs) {
            if plan.is_endless {
                driver.journal.forget_unsaved();
            }
            driver.announce(&shown[run.case])?;
            driver.current = run;
            let case = plan.cases[run.case].for_repeat(run.repeat);
            let (outcome, ending) = if case.scenario == Scenario::Capacity {
                capacity::find(driver, &route, &case)
            } else {
                let Results { mut outcomes, cause } =
                    driver.run(&Step { soak: plan.soak, ..Step::of(case.clone(), [route.clone()]) });
                (outcomes.remove(0), cause.map_or(Ok(()), Err))
            };
            if plan.cases.len() == 1 && outcome.status == Status::Skipped {
                return Err(refusal(&outcome));
            }
            driver.keep(Outcome {
                case: run.case,
                repeat: run.repeat,
                expectations: outcome.judge(&case.limits),
                ..outcome
            })?;
            ending?;
        }
        Ok(())
    }
}
