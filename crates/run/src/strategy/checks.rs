//! Running the cases of an acceptance on some pairs of ports: a link's rails, or the flows of a mesh's step.

use std::rc::Rc;

use judge::limits::refusal;
use model::error::{Error, Kind, Result};
use model::plan::Case;
use model::plan::acceptance::{Acceptance, Purpose};
use model::report::{Outcome, Status, WarningCode};
use model::stats::paths::{PairPaths, are_unavoidable, sound_labels};

use crate::{Driver, Job, Route, Step};

/// One pair of ports, with its outcomes so far.
pub struct Lane {
    route: Route,
    /// Its place among the route's rails.
    rail: usize,
    pub runs: Vec<(Purpose, Outcome)>,
    /// Given where they were to be tried.
    pub paths: Option<PairPaths>,
}

impl Lane {
    /// Its data does not get through, or may not by no fault of its ports, so its other cases could add nothing.
    fn is_dead(&self) -> bool {
        self.paths.as_ref().is_some_and(are_unavoidable)
            || self.runs.last().is_some_and(|(_, outcome)| outcome.is_broken() && outcome.verified != Some(false))
    }

    fn pilot_gbits(&self, is_reversed: bool) -> Option<f64> {
        let is_it =
            |(purpose, run): &&(Purpose, Outcome)| *purpose == Purpose::Pilot && run.params.run.reversed == is_reversed;
        self.runs.iter().rfind(is_it)?.1.flow.gbits_per_sec
    }
}

pub struct Checks {
    pub acceptance: Acceptance,
    pub lanes: Vec<Lane>,
    /// How many each route has.
    rails: usize,
    /// Whether the report gets each outcome as it comes.
    pub keeps_all: bool,
    pub cases_run: u32,
    /// Why the last case failed, if it did.
    pub last_cause: Option<Error>,
}

impl Checks {
    pub fn new(acceptance: Acceptance, routes: Vec<Route>, rails: usize) -> Self {
        let lanes = routes.iter().flat_map(|route| {
            (0..rails).map(|rail| Lane { route: route.clone(), rail, runs: Vec::new(), paths: None })
        });
        Self { acceptance, lanes: lanes.collect(), rails, keeps_all: false, cases_run: 0, last_cause: None }
    }

    pub fn all(&self) -> Vec<usize> {
        (0..self.lanes.len()).collect()
    }

    /// Runs one case on these lanes at once. `case_of` is given the lanes of one route.
    fn run(
        &mut self,
        driver: &mut Driver,
        purpose: Purpose,
        lanes: &[usize],
        case_of: impl Fn(&[&Lane]) -> Case,
    ) -> Result<()> {
        let living: Vec<_> = lanes.iter().copied().filter(|lane| !self.lanes[*lane].is_dead()).collect();
        let by_route: Vec<_> = living.chunk_by(|a, b| a / self.rails == b / self.rails).collect();
        let mut step = Step::default();
        for places in &by_route {
            let own: Vec<_> = places.iter().map(|place| &self.lanes[*place]).collect();
            let rails = if own.len() == self.rails { Vec::new() } else { own.iter().map(|lane| lane.rail).collect() };
            let sound_labels = own.iter().map(|lane| lane.paths.as_ref().and_then(sound_labels)).collect();
            step.jobs.push(Job {
                route: Route { rails, sound_labels, ..own[0].route.clone() },
                case: Rc::new(case_of(&own)),
            });
        }
        let Some(first) = step.jobs.first() else { return Ok(()) };
        if self.keeps_all {
            driver.announce(&first.case)?;
        }
        let results = driver.run(&step);
        self.cases_run += 1;
        for (places, mut outcome) in by_route.into_iter().zip(results.outcomes) {
            // Settings that cannot run here say nothing of the link.
            if outcome.cause.as_ref().is_some_and(|cause| matches!(cause.kind(), Kind::Usage | Kind::Unsupported)) {
                outcome.status = Status::Skipped;
            }
            // A verdict quotes only the median.
            outcome
                .warnings
                .retain(|warning| !matches!(warning.code, WarningCode::FewSamples | WarningCode::VerifyInTiming));
            if self.keeps_all {
                let case = driver.journal.report.results.len();
                if case == 0 && outcome.status == Status::Skipped {
                    return Err(refusal(&outcome));
                }
                driver.keep(Outcome { case, ..outcome.clone() })?;
            }
            self.last_cause.clone_from(&outcome.cause);
            for (rail, place) in places.iter().enumerate() {
                self.lanes[*place].runs.push((purpose, outcome.of_rail(rail)));
            }
        }
        results.cause.map_or(Ok(()), Err)
    }

    /// It comes first, so that the other cases can keep to the sound paths. A lane that knows its paths is left out. An
    /// error has ended the session, here and below.
    pub fn try_paths(&mut self, driver: &mut Driver) -> Result<()> {
        let Some(trial) = self.acceptance.path_trial() else { return Ok(()) };
        let unknown = Vec::from_iter(self.lanes.chunks_mut(self.rails).filter(|lanes| lanes[0].paths.is_none()));
        let routes = Vec::from_iter(unknown.iter().map(|lanes| lanes[0].route.clone()));
        for (lane, paths) in unknown.into_iter().flatten().zip(driver.executor.try_paths(&routes, &trial)?) {
            lane.paths = paths;
        }
        Ok(())
    }

    pub fn check_data(&mut self, driver: &mut Driver, is_bidirectional: bool) -> Result<()> {
        for case in self.acceptance.data(is_bidirectional) {
            // A device that moves no data would let a send wait.
            let mut lanes = self.all();
            lanes.retain(|lane| self.lanes[*lane].runs.last().is_none_or(|(_, run)| run.verified != Some(false)));
            self.run(driver, Purpose::Data, &lanes, |_| case.clone())?;
        }
        Ok(())
    }

    pub fn time_latency(&mut self, driver: &mut Driver, turns: &[Vec<usize>]) -> Result<()> {
        let Some(case) = self.acceptance.in_turns(turns.len()).latency() else { return Ok(()) };
        turns.iter().try_for_each(|lanes| self.run(driver, Purpose::Latency, lanes, |_| case.clone()))
    }

    /// It comes before the bandwidth, since the queues must drain on the slowest rail.
    pub fn run_pilot(&mut self, driver: &mut Driver, is_reversed: bool) -> Result<()> {
        let pilot = self.acceptance.pilot(is_reversed);
        self.run(driver, Purpose::Pilot, &self.all(), |_| pilot.clone())
    }

    /// Writes and then reads, on the lanes of each turn together.
    pub fn measure_bandwidth(&mut self, driver: &mut Driver, is_reversed: bool, turns: &[Vec<usize>]) -> Result<()> {
        let acceptance = self.acceptance.in_turns(turns.len());
        let slowest = |lanes: &[&Lane]| lanes.iter().filter_map(|lane| lane.pilot_gbits(is_reversed)).reduce(f64::min);
        for lanes in turns {
            self.run(driver, Purpose::Bandwidth, lanes, |own| acceptance.bandwidth(slowest(own), is_reversed))?;
            if acceptance.times_reads() {
                self.run(driver, Purpose::Reads, lanes, |own| acceptance.reads(slowest(own), is_reversed))?;
            }
        }
        Ok(())
    }

    /// Before these lanes run again.
    pub fn supersede(&mut self, lanes: &[usize], is_reversed: bool) {
        for lane in lanes {
            for (purpose, run) in &mut self.lanes[*lane].runs {
                if *purpose > Purpose::Pilot && run.params.run.reversed == is_reversed && run.is_ok() {
                    *purpose = Purpose::Superseded;
                }
            }
        }
    }
}
