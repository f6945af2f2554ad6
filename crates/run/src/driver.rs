//! The one way from a strategy to a report: announce the run, take each step, keep each result, and end.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use engine::Progress;
use model::error::{Kind, Result};
use model::plan::{Case, DepthChoice, HIGHEST_RATE, Params, Run, USUAL_DEPTH};
use model::report::{IntervalRecord, Outcome, Report, Status, WarningKind};
use model::units::Length;

use crate::{Executor, Job, Journal, Pairing, Results, Route, Step};

const FLOOD_TIME: Duration = Duration::from_secs(1);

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

/// It decides each step from the results so far, and which results the report gets.
pub trait Strategy {
    /// An error leaves the report incomplete.
    fn run(&mut self, driver: &mut Driver) -> Result<()>;

    /// The exit status of a run that came to its end.
    fn verdict(&self, report: &Report) -> Result<()> {
        judge::limits::verdict(report)
    }
}

pub struct Driver<'a> {
    pub executor: &'a mut dyn Executor,
    pub journal: &'a mut Journal,
    pub observer: &'a mut dyn Observer,
    /// The run that a soak's intervals belong to.
    pub current: Run,
    /// Messages a second. Each is measured once, so that all the shares of it can be held against each other.
    peaks: Vec<(Params, Vec<Route>, Vec<Outcome>)>,
}

pub fn drive(
    executor: &mut dyn Executor,
    strategy: &mut dyn Strategy,
    journal: &mut Journal,
    observer: &mut dyn Observer,
) -> Result<()> {
    let mut driver = Driver { executor, journal, observer, current: Run { case: 0, repeat: 1 }, peaks: Vec::new() };
    let ending = strategy.run(&mut driver);
    let has_lost_a_rank = driver.executor.ranks().iter().any(|rank| rank.loss.is_some());
    let ending = driver.executor.end(ending);
    let Report { results, verdict, mesh, .. } = &driver.journal.report;
    let has_news = driver.journal.has_begun() && (!results.is_empty() || verdict.is_some() || mesh.is_some());
    if has_news {
        let saved = driver.journal.end(ending.is_ok() && !has_lost_a_rank, judge::summarise);
        driver.show_saved();
        saved?;
    }
    ending.and_then(|()| strategy.verdict(&driver.journal.report))
}

impl Driver<'_> {
    /// Outside a mesh: from the client to all its servers, with the ports that it runs on.
    pub fn only_route(&mut self) -> Result<(Route, Rc<Pairing>)> {
        let route = Route { servers: (1..self.executor.hosts().len() as u32).collect(), ..Route::between(0, 1) };
        let pairing = self.executor.pair(std::slice::from_ref(&route))?.remove(0)?;
        Ok((route, pairing))
    }

    /// Call this once the report has all but its results.
    pub fn begin(&mut self, cases: &[Case], runs: &[Run]) -> Result<()> {
        self.journal.report.set_hosts(self.executor.hosts())?;
        self.observer.connected(&self.journal.report, cases, runs, self.executor.progress());
        self.journal.begin()
    }

    /// Adds to the report's hosts what each has read of itself.
    pub fn add_audits(&mut self) -> Result<()> {
        let mut audits = self.executor.audit()?;
        for (place, host) in self.journal.report.hosts.iter_mut().enumerate() {
            if let Some(audit) = audits.get_mut(host.rank.map_or(place, |rank| rank as usize)).and_then(Option::take) {
                host.add_audit(audit);
            }
        }
        self.journal.start_over();
        Ok(())
    }

    /// Says that a run of `case` comes next. What is unsaved does not wait for a long one.
    pub fn announce(&mut self, case: &Case) -> Result<()> {
        self.journal.save_before(case.expected_time())?;
        self.show_saved();
        self.observer.starting(case);
        Ok(())
    }

    /// The outcomes are not kept unless the strategy says so.
    pub fn run(&mut self, step: &Step) -> Results {
        if step.jobs.iter().all(|job| job.case.params.load.share_of_peak.is_none()) {
            return self.run_deep_enough(step);
        }
        let Results { outcomes: floods, cause } = self.peaks_of(step);
        let peak_of = |flood: &Outcome| flood.flow.messages_per_sec.filter(|rate| flood.is_ok() && *rate > 0.0);
        let mut jobs = Vec::new();
        for (job, flood) in step.jobs.iter().zip(&floods) {
            let (Some(peak), None) = (peak_of(flood), &cause) else { continue };
            let mut case = Case::clone(&job.case);
            case.params.load.rate_per_sec = case.params.load.share_of_peak.map(|share| share * peak);
            case.params.traffic.depth = flood.params.traffic.depth;
            jobs.push(Job { case: Rc::new(case), route: job.route.clone() });
        }
        let results = if jobs.is_empty() {
            Results { outcomes: Vec::new(), cause }
        } else {
            self.run_deep_enough(&Step { jobs, ..*step })
        };
        let mut measured = results.outcomes.into_iter();
        let mut outcomes = Vec::new();
        for (job, flood) in step.jobs.iter().zip(floods) {
            let Some(mut outcome) = peak_of(&flood).and_then(|_| measured.next()) else {
                let blank = Outcome { ends: flood.ends, ..Outcome::new(&job.case) };
                outcomes.push(match (&results.cause, flood.status) {
                    (Some(cause), Status::Ok) => blank.cut_short(Status::Failed, cause),
                    (_, status) => Outcome { status, error: flood.error, cause: flood.cause, ..blank },
                });
                continue;
            };
            if let Some(load) = &mut outcome.load {
                load.peak_per_sec = peak_of(&flood);
            }
            outcome.take_depth_warning_from(&flood);
            outcomes.push(outcome);
        }
        Results { outcomes, cause: results.cause }
    }

    /// What each job carries when all are offered as much as they take, on the idle path.
    fn peaks_of(&mut self, step: &Step) -> Results {
        let mut flood = Case::clone(&step.jobs[0].case);
        let Params { load, .. } = &mut flood.params;
        (load.rate_per_sec, load.share_of_peak, load.background, load.seed) = (Some(HIGHEST_RATE), None, None, Some(0));
        let time = if let Length::Time(time) = flood.params.length() { time.min(FLOOD_TIME) } else { FLOOD_TIME };
        flood.params.set_length(Length::Time(time));
        flood.params.set_warmup(Length::Time(time / 10));
        let routes: Vec<_> = step.jobs.iter().map(|job| job.route.clone()).collect();
        if let Some((.., known)) =
            self.peaks.iter().find(|(params, known, _)| *params == flood.params && *known == routes)
        {
            return Results { outcomes: known.clone(), cause: None };
        }
        let params = flood.params.clone();
        let results = self.run_deep_enough(&Step { is_brief: true, ..Step::of(flood, routes.clone()) });
        if results.outcomes.iter().all(Outcome::is_ok) {
            self.peaks.push((params, routes, results.outcomes.clone()));
        }
        results
    }

    /// Runs the step again for as long as a depth that may grow is the limit, and the devices take a deeper one.
    fn run_deep_enough(&mut self, step: &Step) -> Results {
        let mut results = self.execute(step);
        let mut jobs = step.jobs.clone();
        let is_too_shallow = |outcome: &Outcome| outcome.is_bound_by_depth() || outcome.has_bursts_beyond_its_depth();
        while step.soak.is_none() && results.cause.is_none() && results.outcomes.iter().any(is_too_shallow) {
            let deepen = |job: &Job| Some(Job { case: Rc::new(job.case.deepened()?), route: job.route.clone() });
            let Some(deeper) = jobs.iter().map(deepen).collect() else { break };
            jobs = deeper;
            let again = self.execute(&Step { jobs: jobs.clone(), ..*step });
            let is_refused =
                |outcome: &Outcome| outcome.cause.as_ref().is_some_and(|it| it.kind() == Kind::Unsupported);
            if again.cause.is_none() && again.outcomes.iter().any(is_refused) {
                break;
            }
            results = again;
        }
        for (Job { case, .. }, outcome) in step.jobs.iter().zip(&mut results.outcomes) {
            let depth = outcome.params.traffic.depth;
            if case.depth_choice == DepthChoice::Growing && depth != USUAL_DEPTH {
                outcome.chosen.push("depth".into());
            }
            // A depth that was given to a closed loop, or a wait behind a background, is what was to be measured.
            let is_meant = case.depth_choice == DepthChoice::Given || case.params.load.background.is_some();
            if outcome.is_bound_by_depth() && (case.scenario.is_open_loop() || !is_meant) {
                outcome.warn(WarningKind::DepthBound { depth, ample: outcome.ample_depth() });
            }
        }
        results
    }

    fn execute(&mut self, step: &Step) -> Results {
        let Self { executor, journal, observer, current, .. } = self;
        executor.run(step, &mut |number, outcomes| {
            let record = |outcome| {
                IntervalRecord::new(
                    number,
                    &Outcome { case: current.case, repeat: current.repeat, ..outcome },
                    &journal.report.hosts,
                )
            };
            observer.interval(&Vec::from_iter(outcomes.into_iter().map(record)));
        })
    }

    /// For a step of one job. The error says that no further step can run.
    pub fn run_one(&mut self, route: &Route, case: Case) -> (Outcome, Result<()>) {
        let Results { mut outcomes, cause } = self.run(&Step::of(case, [route.clone()]));
        (outcomes.remove(0), cause.map_or(Ok(()), Err))
    }

    pub fn keep(&mut self, outcome: Outcome) -> Result<()> {
        let saved = self.journal.add(outcome);
        self.show_saved();
        saved
    }

    /// So that a row that was printed is in the file, however the process ends.
    pub fn show_saved(&mut self) {
        for outcome in self.journal.newly_saved() {
            self.observer.finished(outcome);
        }
    }
}
