//! The cases of `accept`, on one link or on all the flows of a mesh's step.

use std::rc::Rc;

use device::host::facts::hostname;
use judge::acceptance::{check_passed, link_verdict, unmeasured_verdict};
use judge::limits::refusal;
use model::error::{Error, Kind, Reason, Result, Site};
use model::plan::acceptance::{Acceptance, Purpose};
use model::plan::{Case, Role, Run};
use model::report::{Outcome, Place, Report, Status};

use crate::group::{ClientConfig, Connections};
use crate::{Driver, Job, Journal, Observer, Route, Step, Strategy, drive};

/// The checks of some routes, which take each step together, with their outcomes so far.
pub struct Checks {
    pub acceptance: Acceptance,
    routes: Vec<Route>,
    pub runs: Vec<Vec<(Purpose, Outcome)>>,
    /// Whether the report gets each outcome as it comes.
    pub keeps_all: bool,
}

/// Its data does not get through, so its other cases could add nothing.
fn is_dead(outcome: &Outcome) -> bool {
    outcome.is_broken()
        && outcome.verified != Some(false)
        && outcome.rails.iter().all(|rail| !rail.is_ok() && rail.verified.is_none())
}

fn is_damaged(outcome: &Outcome) -> bool {
    (0..outcome.rails.len().max(1)).all(|rail| outcome.of_rail(rail).verified == Some(false))
}

impl Checks {
    pub fn new(acceptance: Acceptance, routes: Vec<Route>) -> Self {
        Self { acceptance, runs: vec![Vec::new(); routes.len()], routes, keeps_all: false }
    }

    /// `case_of` is given a route's last outcome, and may leave that route out.
    fn run(
        &mut self,
        driver: &mut Driver,
        purpose: Purpose,
        case_of: impl Fn(Option<&Outcome>) -> Option<Case>,
    ) -> Result<()> {
        let (mut places, mut step) = (Vec::new(), Step::default());
        for (place, (route, runs)) in self.routes.iter().zip(&self.runs).enumerate() {
            let last = runs.last().map(|(_, outcome)| outcome);
            if !last.is_some_and(is_dead)
                && let Some(case) = case_of(last)
            {
                places.push(place);
                step.jobs.push(Job { route: route.clone(), case: Rc::new(case) });
            }
        }
        let Some(first) = step.jobs.first() else { return Ok(()) };
        if self.keeps_all {
            driver.announce(&first.case)?;
        }
        let results = driver.run(&step);
        for (place, mut outcome) in places.into_iter().zip(results.outcomes) {
            // Settings that cannot run here say nothing of the link.
            if outcome.cause.as_ref().is_some_and(|cause| matches!(cause.kind(), Kind::Usage | Kind::Unsupported)) {
                outcome.status = Status::Skipped;
            }
            if self.keeps_all {
                let case = driver.journal.report.results.len();
                if case == 0 && outcome.status == Status::Skipped {
                    return Err(refusal(&outcome));
                }
                driver.keep(Outcome { case, ..outcome.clone() })?;
            }
            self.runs[place].push((purpose, outcome));
        }
        results.cause.map_or(Ok(()), Err)
    }

    /// An error has ended the session.
    pub fn check_data_and_latency(&mut self, driver: &mut Driver, is_bidirectional: bool) -> Result<()> {
        for case in self.acceptance.data(is_bidirectional) {
            // A device that moves no data would let a send wait.
            self.run(driver, Purpose::Data, |last| (!last.is_some_and(is_damaged)).then(|| case.clone()))?;
        }
        let latency = self.acceptance.latency();
        self.run(driver, Purpose::Latency, |_| latency.clone())
    }

    /// A pilot comes first, since the queues must drain on the slowest rail.
    pub fn measure_bandwidth(&mut self, driver: &mut Driver, is_reversed: bool) -> Result<()> {
        let acceptance = self.acceptance.clone();
        self.run(driver, Purpose::Pilot, |_| Some(acceptance.pilot(is_reversed)))?;
        self.run(driver, Purpose::Bandwidth, |pilot| {
            let of_rails = pilot?.rails.iter().filter(|rail| rail.is_ok()).filter_map(|rail| rail.flow.gbits_per_sec);
            Some(acceptance.bandwidth(of_rails.reduce(f64::min).or(pilot?.flow.gbits_per_sec), is_reversed))
        })
    }
}

/// It leaves a verdict in the report, unless the settings are at fault and not the link.
pub struct Accept<'a> {
    pub acceptance: &'a Acceptance,
}

impl Strategy for Accept<'_> {
    fn run(&mut self, driver: &mut Driver) -> Result<()> {
        let (route, pairing) = driver.only_route()?;
        let acceptance = self.acceptance.on(pairing.abilities());
        let ways =
            [false, true].into_iter().flat_map(|back| [acceptance.pilot(back), acceptance.bandwidth(None, back)]);
        let cases: Vec<_> = acceptance.data(true).into_iter().chain(acceptance.latency()).chain(ways).collect();
        for case in &cases {
            driver.executor.resolve(&pairing, case)?;
        }
        driver.begin(&cases, &Vec::from_iter((0..cases.len()).map(|case| Run { case, repeat: 1 })))?;
        let mut checks = Checks { keeps_all: true, ..Checks::new(acceptance, vec![route]) };
        let ending = checks
            .check_data_and_latency(driver, true)
            .and_then(|()| [false, true].into_iter().try_for_each(|back| checks.measure_bandwidth(driver, back)));
        let runs = &checks.runs[0];
        let is_of_link = |cause: &Error| {
            let has_ended_a_run = runs.last().is_some_and(|(_, outcome)| outcome.cause.as_ref() == Some(cause));
            has_ended_a_run && cause.reason() != Some(Reason::ServerInUse)
        };
        if let Err(cause) = &ending
            && !is_of_link(cause)
        {
            return ending;
        }
        let report = &mut driver.journal.report;
        let verdict =
            link_verdict(&checks.acceptance, &report.hosts, &pairing.unpaired.clone().unwrap_or_default(), runs);
        let passed = check_passed(&verdict);
        report.verdict = Some(verdict);
        // A link that fails part way has its verdict, in a report that is not complete.
        ending.map_err(|cause| if cause.kind() == Kind::Failed { passed.err().unwrap_or(cause) } else { cause })
    }

    fn verdict(&self, report: &Report) -> Result<()> {
        report.verdict.iter().try_for_each(check_passed)
    }
}

/// A server that answers, and whose ports cannot be reached, gets a verdict too.
pub fn accept(
    acceptance: &Acceptance,
    config: &ClientConfig,
    journal: &mut Journal,
    observer: &mut dyn Observer,
) -> Result<()> {
    let mut config = config.clone();
    config.selection.probing = acceptance.plan()?.probing();
    let mut strategy = Accept { acceptance };
    let error = match Connections::open(&config, |reason| observer.waiting(reason))?.choose_ports() {
        Ok(mut ranks) => return drive(&mut ranks, &mut strategy, journal, observer),
        Err(error) if error.kind() == Kind::Failed => error,
        Err(error) => return Err(error),
    };
    let place = match error.site() {
        Some(Site { role: Role::Server, hostname }) => Place { hostname: hostname.clone(), ..Place::default() },
        _ => Place { hostname: Some(hostname()), device: config.selection.device, ..Place::default() },
    };
    journal.report.verdict = Some(unmeasured_verdict(acceptance, place, error.to_string()));
    journal.end(true, judge::summarise)?;
    strategy.verdict(&journal.report)
}
