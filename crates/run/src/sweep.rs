//! Running a plan from its first case to its last, with the report kept whole throughout.

use std::sync::Arc;

use device::host::cpu::Cores;
use engine::Progress;
use judge::limits::{refusal, verdict};
use model::error::Result;
use model::plan::{Case, Plan, Run, Scenario};
use model::report::{IntervalRecord, Outcome, Report, Status};

use super::session::Session;
use super::{Client, ClientConfig, background, capacity, soak};
use crate::Journal;

/// Whoever shows the run to a person.
pub trait Observer {
    fn waiting(&mut self, reason: &str);
    /// `cases` hold the settings as they will take effect, and `runs` are those still to do.
    fn connected(&mut self, report: &Report, cases: &[Case], runs: &[Run], progress: Arc<Progress>);
    fn starting(&mut self, case: &Case);
    fn finished(&mut self, outcome: &Outcome);
    /// In a soak, with one record for each flow. It must not wait.
    fn interval(&mut self, _records: &[IntervalRecord]) {}
    /// In place of rows.
    fn progress(&mut self, _line: &str) {}
}

pub fn sweep(
    plan: &Plan,
    client_config: &ClientConfig,
    journal: &mut Journal,
    observer: &mut impl Observer,
) -> Result<()> {
    for listed in plan.cases.iter().map(|case| &case.params.run.cpus).filter(|listed| !listed.is_empty()) {
        Cores::new(Some(listed), None)?;
    }
    let digest = plan.digest();
    // A report must not mix the figures of two sets of defaults.
    let as_begun =
        journal.report.results.iter().any(Outcome::is_from_first_release).then(|| plan.with_first_defaults());
    let plan = as_begun.as_ref().unwrap_or(plan);
    let mut client_config = client_config.clone();
    client_config.selection.probing = plan.probing();
    let on_wait = |reason: &str| observer.waiting(reason);
    let (client, plan) = match &client_config.perftest {
        Some(peer) => super::perftest::connect(peer, plan, &client_config, on_wait)?,
        None => (Client::connect(&client_config, on_wait)?, plan.clone()),
    };
    sweep_with(client, (&plan, digest), client_config, journal, observer)
}

/// The same, once connected. The digest is that of the plan as it was given.
pub fn sweep_with(
    client: Client,
    (plan, digest): (&Plan, String),
    client_config: ClientConfig,
    journal: &mut Journal,
    observer: &mut impl Observer,
) -> Result<()> {
    let resolved: Vec<_> = plan.cases.iter().map(|case| client.resolve(case).map(|resolved| resolved.case)).collect();
    if let Some(Err(reason)) = resolved.first().filter(|_| resolved.iter().all(Result::is_err)) {
        client.send_bye();
        return Err(reason.clone());
    }
    // In a suite only that case fails, when its turn comes.
    let mut checked = resolved.iter().flatten().filter(|_| plan.suite.is_none());
    checked.try_for_each(|case| background::check(&client, case)).inspect_err(|_| client.send_bye())?;
    let cases: Vec<_> = resolved
        .into_iter()
        .zip(&plan.cases)
        .map(|(resolved, case)| resolved.unwrap_or_else(|_| client.as_shown(case)))
        .collect();
    let runs = journal.report.lacks(plan);
    journal.report.set_hosts(client.link.hosts()).inspect_err(|_| client.send_bye())?;
    journal.report.suite = plan.suite.clone();
    journal.report.add_labels(&plan.labels);
    journal.report.plan_digest = Some(digest);
    observer.connected(&journal.report, &cases, &runs, client.link.end.progress.clone());
    journal.begin().map_err(|error| client.abort(error))?;
    let mut session = Session::new(client, client_config);
    let endless_runs = (2..=u32::MAX)
        .take_while(|_| plan.is_endless)
        .flat_map(|repeat| (0..plan.cases.len()).map(move |case| Run { case, repeat }));
    for run in runs.into_iter().chain(endless_runs) {
        if plan.is_endless {
            journal.forget_unsaved();
        }
        journal.save_before(cases[run.case].expected_time()).map_err(|error| session.abort(error))?;
        show_saved(journal, observer);
        observer.starting(&cases[run.case]);
        let case = plan.cases[run.case].for_repeat(run.repeat);
        let soaked = plan.soak.map(|soak| soak::soak_link(soak, (&case, run), &mut session, observer));
        let mut keep = |outcome: Outcome| {
            let expectations = if outcome.is_search_step() { Vec::new() } else { outcome.judge(&case.limits) };
            let saved = journal.add(Outcome { case: run.case, repeat: run.repeat, expectations, ..outcome });
            show_saved(journal, observer);
            saved
        };
        let measured = match (soaked, case.scenario) {
            (Some(measured), _) => measured,
            (_, Scenario::Capacity) => session.run(&case, |client, case| capacity::find(client, case, &mut keep)),
            _ => session.run(&case, Client::run),
        };
        match measured {
            Ok(outcome) if plan.cases.len() == 1 && outcome.status == Status::Skipped => {
                session.send_bye();
                return Err(refusal(&outcome));
            }
            Ok(outcome) => keep(outcome).map_err(|error| session.abort(error))?,
            Err(cut) => return keep(cut.outcome).and_then(|()| close(journal, observer, false)).and(Err(cut.cause)),
        }
    }
    session.send_bye();
    close(journal, observer, true)?;
    verdict(&journal.report)
}

/// So that a row that was printed is in the file, however the process ends.
pub(super) fn show_saved(journal: &mut Journal, observer: &mut impl Observer) {
    journal.newly_saved().iter().for_each(|outcome| observer.finished(outcome));
}

pub(super) fn close(journal: &mut Journal, observer: &mut impl Observer, is_complete: bool) -> Result<()> {
    let saved = journal.end(is_complete, judge::summarise);
    show_saved(journal, observer);
    saved
}
