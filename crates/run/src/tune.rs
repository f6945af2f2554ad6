//! Running the search of `tune`. To the server it is a series of `bw` cases.

use std::collections::HashMap;

use device::host::cpu::Cores;
use judge::limits::{refusal, verdict};
use judge::tuning::{Found, Neighbours, Reading, Search, grid_size};
use model::error::{Error, Kind, Result, failed};
use model::plan::tuning::{Knob, Settings, TuningPlan};
use model::plan::{Case, Limit, Params, Plan, Run};
use model::report::{Cliff, Outcome, Status, Tuned, Tuning};
use model::stats::median;
use model::units::join;

use super::session::Session;
use super::sweep::{close, show_saved};
use super::{Client, ClientConfig, Observer};
use crate::Journal;

/// For the progress bar.
const USUAL_RUNS: usize = 35;

/// The command lines for some settings: rdmabench's, and perftest's if it has one.
pub type Commands<'a> = &'a dyn Fn(&Params) -> (String, Option<String>);

fn reading(outcome: &Outcome, slo: &[Limit]) -> Option<Reading> {
    let misses = outcome.judge(slo).into_iter().filter(|objective| objective.met != Some(true));
    let excess =
        misses.map(|miss| miss.measured.map_or(f64::MAX, |value| value / miss.limit.bound.max(1.0))).reduce(f64::max);
    Some(Reading { rate: outcome.flow.messages_per_sec.filter(|_| outcome.is_ok())?, excess })
}

/// The ranges, and a case for each end of them, as far as the devices allow.
fn settle(client: &Client, plan: &TuningPlan) -> Result<([Vec<u32>; 6], [Case; 2])> {
    let end = &client.link.end;
    let listed = Some(&plan.case.params.run.cpus[..]).filter(|listed| !listed.is_empty());
    let polling_here = if end.peer().shares_kernel && plan.case.polling_ends() == [true; 2] { 2 } else { 1 };
    let cores = Cores::new(listed, end.ports[0].port.numa_node)?.count() / polling_here / end.ports.len();
    let ranges = plan.ranges(&client.resolve(&plan.case)?.case.params, cores);
    let corner = |pick: fn(&Vec<u32>) -> u32| {
        let case = plan.case_with(ranges.each_ref().map(pick));
        Case { repeats: 2, ..client.resolve(&case).map_or(case, |resolved| resolved.case) }
    };
    let corners = [corner(|values| values[0]), corner(|values| values[values.len() - 1])];
    Ok((ranges, corners))
}

/// `limits` are on the cheapest settings.
pub fn tune(
    (plan, limits): (&TuningPlan, &[Limit]),
    config: &ClientConfig,
    commands: Commands,
    journal: &mut Journal,
    observer: &mut impl Observer,
) -> Result<()> {
    let mut config = config.clone();
    config.selection.probing = Plan::new(None, vec![plan.case.clone()])?.probing();
    let client = Client::connect(&config, |reason| observer.waiting(reason))?;
    let (ranges, corners) = settle(&client, plan).inspect_err(|_| client.send_bye())?;
    let grid_runs = grid_size(&ranges);
    journal.report.hosts = client.link.hosts();
    let expected = vec![Run { case: 0, repeat: 1 }; USUAL_RUNS.min(grid_runs + 2 * plan.confirmations as usize)];
    observer.connected(&journal.report, &corners, &expected, client.link.end.progress.clone());
    journal.begin().map_err(|error| client.abort(error))?;

    let mut session = Session::new(client, config);
    let mut runs = HashMap::<Settings, Run>::new();
    let mut first_refusal = None;
    let measure = |settings| {
        let case = plan.case_with(settings);
        let (outcome, ending) = match session.run(&case, |client, case| {
            client.resolve(case).map_or_else(
                |reason| Ok(client.skipped(case, &reason)),
                |_| {
                    observer.starting(case);
                    client.run(case)
                },
            )
        }) {
            Ok(refused) if refused.status == Status::Skipped => {
                first_refusal.get_or_insert_with(|| refusal(&refused));
                return Ok(None);
            }
            Ok(outcome) => {
                let ending = outcome.error.as_ref().map_or(Ok(()), |error| Err(failed!("{error}")));
                (outcome, ending)
            }
            Err(cut) => (cut.outcome, Err(cut.cause)),
        };
        let next = Run { case: runs.len(), repeat: 0 };
        let run = runs.entry(settings).or_insert(next);
        run.repeat += 1;
        let reading = reading(&outcome, &plan.slo);
        journal.add(Outcome { case: run.case, repeat: run.repeat, ..outcome })?;
        journal.save_before(case.expected_time())?;
        show_saved(journal, observer);
        ending.map(|()| reading)
    };
    let found = Search::new(ranges, plan.confirmations, measure).run();
    session.send_bye();
    let found = match (found, first_refusal) {
        (Ok(_), Some(refusal)) if runs.is_empty() => return Err(refusal),
        (found, _) => found.or_else(|cause| close(journal, observer, false).and(Err(cause)))?,
    };
    let tuning = conclude(plan, found, (&journal.report.results, &runs), grid_runs, commands);
    let confirming =
        |outcome: &Outcome| tuning.cheapest.as_ref().is_some_and(|cheapest| cheapest.is_confirmed_by(outcome));
    let missed: Vec<_> = journal
        .report
        .results
        .iter()
        .filter(|outcome| confirming(outcome))
        .flat_map(|outcome| outcome.judge(limits))
        .filter_map(|limit| limit.miss())
        .collect();
    let unmet = match (&tuning.best, missed.first()) {
        (None, _) => Some(format!("none of the settings tried meets {}", join(&plan.slo, " and "))),
        (_, miss) => miss.map(|miss| format!("with the cheapest settings, {miss}")),
    };
    journal.report.tuning = Some(tuning);
    close(journal, observer, true)?;
    verdict(&journal.report).and(unmet.map_or(Ok(()), |reason| Err(Error::new(Kind::Unmet, reason))))
}

fn conclude(
    plan: &TuningPlan,
    found: Found,
    (results, runs): (&[Outcome], &HashMap<Settings, Run>),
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
