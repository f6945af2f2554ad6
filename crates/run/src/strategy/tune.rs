//! Running the search of `tune`. To the server it is a series of `bw` cases.

use std::collections::HashMap;

use device::host::cpu::Cores;
use judge::limits::refusal;
use model::error::{Error, Kind, Result, failed};
use model::plan::tuning::{Knob, Settings, TuningPlan};
use model::plan::{Case, Limit, Params, Run};
use model::report::{Cliff, Outcome, Report, Status, Tuned, Tuning};
use model::stats::median;
use model::units::join;

use super::tune_search::{Found, Neighbours, Reading, Search, grid_size};
use crate::{Driver, Pairing, Strategy};

/// For the progress bar.
const USUAL_RUNS: usize = 35;

/// The command lines for some settings: rdmabench's, and perftest's if it has one.
pub type Commands<'a> = &'a dyn Fn(&Params) -> (String, Option<String>);

fn reading(outcome: &Outcome, slo: &[Limit]) -> Option<Reading> {
    let misses = outcome.judge(slo).into_iter().filter(|objective| objective.met != Some(true));
    let excess =
        misses.map(|miss| miss.measured.map_or(f64::MAX, |value| value / miss.limit.bound.max(1.0))).reduce(f64::max);
    if outcome.is_ok() { Some(Reading { rate: outcome.flow.messages_per_sec?, excess }) } else { None }
}

/// The ranges, and a case for each end of them, as far as the devices allow.
fn settle(driver: &Driver, pairing: &Pairing, plan: &TuningPlan) -> Result<([Vec<u32>; 6], [Case; 2])> {
    let listed = Some(&plan.case.params.run.cpus[..]).filter(|listed| !listed.is_empty());
    let polling_here = if pairing.shares_kernel && plan.case.polling_ends() == [true; 2] { 2 } else { 1 };
    let cores =
        Cores::new(listed, pairing.rails[0].endpoints[0].port.numa_node)?.count() / polling_here / pairing.rails.len();
    let ranges = plan.ranges(&driver.executor.resolve(pairing, &plan.case)?.case.params, cores);
    let corner = |pick: fn(&Vec<u32>) -> u32| {
        let case = plan.case_with(ranges.each_ref().map(pick));
        Case { repeats: 2, ..driver.executor.resolve(pairing, &case).map_or(case, |resolved| resolved.case) }
    };
    let corners = [corner(|values| values[0]), corner(|values| values[values.len() - 1])];
    Ok((ranges, corners))
}

pub struct Tune<'a> {
    pub plan: &'a TuningPlan,
    /// They are on the cheapest settings.
    pub limits: &'a [Limit],
    pub commands: Commands<'a>,
}

impl Strategy for Tune<'_> {
    fn run(&mut self, driver: &mut Driver) -> Result<()> {
        let plan = self.plan;
        let (route, pairing) = driver.only_route()?;
        let (mut ranges, corners) = settle(driver, &pairing, plan)?;
        let expected_runs = USUAL_RUNS.min(grid_size(&ranges) + 2 * plan.confirmations as usize);
        driver.begin(&corners, &vec![Run { case: 0, repeat: 1 }; expected_runs])?;
        if let Some(pilot) = plan.pilot() {
            let (outcome, ending) = driver.run_one(&route, pilot);
            if ending.is_err() {
                return driver.keep(outcome).and(ending);
            }
            let depths = &mut ranges[Knob::Depth as usize];
            while outcome.is_ok() && depths[depths.len() - 1] < outcome.params.traffic.depth {
                depths.push(2 * depths[depths.len() - 1]);
            }
        }
        let grid_runs = grid_size(&ranges);
        let mut runs = HashMap::<Settings, Run>::new();
        let mut first_refusal = None;
        let measure = |settings| {
            let case = plan.case_with(settings);
            if driver.executor.resolve(&pairing, &case).is_ok() {
                driver.announce(&case)?;
            }
            let (outcome, ending) = driver.run_one(&route, case);
            if outcome.status == Status::Skipped {
                first_refusal.get_or_insert_with(|| refusal(&outcome));
                return Ok(None);
            }
            let next = Run { case: runs.len(), repeat: 0 };
            let run = runs.entry(settings).or_insert(next);
            run.repeat += 1;
            let (reading, failure) = (reading(&outcome, &plan.slo), outcome.error.clone());
            driver.keep(Outcome { case: run.case, repeat: run.repeat, ..outcome })?;
            ending?;
            failure.map_or(Ok(reading), |error| Err(failed!("{error}")))
        };
        let found = Search::new(ranges, plan.confirmations, measure).run()?;
        if let (Some(refusal), true) = (first_refusal, runs.is_empty()) {
            return Err(refusal);
        }
        let report = &mut driver.journal.report;
        report.tuning = Some(conclude(plan, found, &report.results, &runs, grid_runs, self.commands));
        Ok(())
    }

    fn verdict(&self, report: &Report) -> Result<()> {
        judge::limits::verdict(report)?;
        let Some(Tuning { best: Some(_), cheapest, .. }) = &report.tuning else {
            return Err(Error::new(
                Kind::Unmet,
                format!("none of the settings tried meets {}", join(&self.plan.slo, " and ")),
            ));
        };
        let confirming = report
            .results
            .iter()
            .filter(|outcome| cheapest.as_ref().is_some_and(|cheapest| cheapest.is_confirmed_by(outcome)));
        match confirming.flat_map(|outcome| outcome.judge(self.limits)).find_map(|limit| limit.miss()) {
            Some(miss) => Err(Error::new(Kind::Unmet, format!("with the cheapest settings, {miss}"))),
            None => Ok(()),
        }
    }
}

fn conclude(
    plan: &TuningPlan,
    found: Found,
    results: &[Outcome],
    runs: &HashMap<Settings, Run>,
    grid_runs: usize,
    commands: Commands,
) -> Tuning {
    let tuned = |which: usize| {
        let case = runs.get(&found.best_and_cheapest?[which])?.case;
        let confirming = || results.iter().filter(|outcome| outcome.case == case && outcome.repeat > 1);
        let middle = |figure: fn(&Outcome) -> Option<f64>| median(confirming().filter_map(figure).collect());
        Some(Tuned {
            params: confirming().next()?.params.clone(),
            gbits_per_sec: middle(|outcome| outcome.flow.gbits_per_sec)?,
            messages_per_sec: middle(|outcome| outcome.flow.messages_per_sec)?,
        })
    };
    let cliff = |(knob, ends): &Neighbours| {
        let others = Knob::ALL.into_iter().zip(ends[0].0).filter(|(other, _)| other != knob);
        Cliff {
            setting: knob.key().into(),
            values: ends.map(|(settings, _)| settings[*knob as usize]),
            messages_per_sec: ends.map(|(_, rate)| rate),
            beside: join(others.map(|(other, value)| format!("{} {value}", other.option())), " "),
        }
    };
    let cheapest = tuned(1);
    let (command, perftest_command) = cheapest.as_ref().map(|cheapest| commands(&cheapest.params)).unzip();
    Tuning {
        best: tuned(0),
        cheapest,
        command,
        perftest_command: perftest_command.flatten(),
        slo: plan.slo.clone(),
        runs: results.len() as u64,
        grid_runs: grid_runs as u64,
        cliffs: found.cliffs.iter().map(cliff).collect(),
    }
}
