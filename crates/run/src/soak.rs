//! Running a case in intervals that keep to the wall clock, between two hosts or in a mesh.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use device::host::signals;
use judge::soak::SoakTotal;
use model::error::{Kind, Result};
use model::plan::{Case, Pair, Run, Soak};
use model::report::{Host, IntervalRecord, Outcome, Status};

use super::client::{CutShort, timestamp};
use super::session::Session;
use super::{Client, Observer};

const POLL_INTERVAL: Duration = Duration::from_millis(20);
const LONGEST_RETRY_PAUSE: Duration = Duration::from_secs(1);

/// Each interval measures until its slot ends, less the time that setting up and ending took last time.
struct Slots<'a> {
    case: &'a Case,
    interval: Duration,
    began: Instant,
    number: u64,
    slot_end: Duration,
    overhead: Duration,
    /// When the current interval began, and its length.
    current: (Instant, Duration),
    started_at: String,
}

impl<'a> Slots<'a> {
    fn new(case: &'a Case, soak: Soak) -> Self {
        // The duration starts after the warm-up.
        let began = Instant::now().checked_add(case.params.warmup().time()).unwrap_or_else(Instant::now);
        let (slot_end, overhead) = Default::default();
        let current = (began, Duration::ZERO);
        Self { case, interval: soak.interval, began, number: 0, slot_end, overhead, current, started_at: String::new() }
    }

    /// `None` once the duration is over.
    fn next(&mut self) -> Option<Case> {
        let duration = self.case.params.length().time();
        let least = self.interval.min(duration) / 4;
        let now = self.began.elapsed();
        if self.slot_end >= duration || self.number > 0 && now >= duration {
            return None;
        }
        // A slot that has nearly passed joins the next, and so does a sliver at the end.
        let slot = (now + least).max(self.slot_end).as_nanos() / self.interval.as_nanos() + 1;
        let slot_end = Duration::from_nanos((slot * self.interval.as_nanos()).try_into().unwrap_or(u64::MAX));
        self.slot_end = if slot_end.saturating_add(least) > duration { duration } else { slot_end };
        let length = self.slot_end.saturating_sub(now + self.overhead).max(least).max(Duration::from_nanos(1));
        self.current = (Instant::now(), length);
        self.started_at = timestamp();
        Some(self.case.for_interval(self.number, length))
    }

    fn stamp(&self, outcome: &mut Outcome) {
        outcome.started_at = Some(self.started_at.clone());
        outcome.ended_at = Some(timestamp());
    }

    /// A failure that is found at once is tried again in the next slot, or within a long one.
    fn end(&mut self, went_well: bool) {
        let (began, length) = self.current;
        // The first has the warm-up too.
        let warmup = if self.number == 0 { self.case.params.warmup().time() } else { Duration::ZERO };
        self.number += 1;
        if went_well {
            self.overhead = began.elapsed().saturating_sub(length + warmup);
        }
        while !went_well && self.began.elapsed() < self.slot_end && signals::check().is_ok() {
            if began.elapsed() >= LONGEST_RETRY_PAUSE {
                self.slot_end = self.began.elapsed();
            }
            std::thread::sleep(POLL_INTERVAL);
        }
    }
}

pub fn soak_link(
    soak: Soak,
    (case, run): (&Case, Run),
    session: &mut Session,
    observer: &mut impl Observer,
) -> Result<Outcome, Box<CutShort>> {
    let mut slots = Slots::new(case, soak);
    let mut total = SoakTotal::default();
    let mut ending = None;
    while let Some(part) = slots.next() {
        let measured = session.run(&part, Client::run);
        let (outcome, cause) = measured.map_or_else(|cut| (cut.outcome, Some(cut.cause)), |outcome| (outcome, None));
        let mut outcome = Outcome { case: run.case, repeat: run.repeat, ..outcome };
        if outcome.status == Status::Skipped && slots.number == 0 {
            return Ok(outcome);
        }
        slots.stamp(&mut outcome);
        observer.interval(&[IntervalRecord::new(slots.number, &outcome, &session.hosts)]);
        let went_well = outcome.is_ok();
        total.add(outcome);
        if !went_well && !soak.keeps_going || cause.as_ref().is_some_and(|cause| cause.kind() == Kind::Interrupted) {
            ending = cause;
            break;
        }
        if !went_well {
            // A rail that has failed stays out for the rest of its session.
            session.close();
        }
        slots.end(went_well);
    }
    let outcome = total.finish(case, soak.keeps_going);
    match ending {
        Some(cause) => Err(Box::new(CutShort { cause, outcome })),
        None => Ok(outcome),
    }
}

type StepResults = (Vec<(Pair, Outcome)>, Result<()>);

/// One step of a mesh. Its flows connect anew for each interval, and without `--keep-going` one that fails drops out.
pub fn soak_flows(
    soak: Soak,
    case: &Case,
    all_pairs: Vec<Pair>,
    hosts: &[Host],
    observer: &mut impl Observer,
    mut measure: impl FnMut(&Case, &[Pair]) -> StepResults,
) -> StepResults {
    let mut slots = Slots::new(case, soak);
    let mut totals = BTreeMap::<Pair, SoakTotal>::new();
    let mut pairs = all_pairs.clone();
    let mut ending = Ok(());
    while let Some(part) = slots.next() {
        let mut results;
        (results, ending) = measure(&part, &pairs);
        results.iter_mut().for_each(|(_, outcome)| slots.stamp(outcome));
        observer.interval(&Vec::from_iter(
            results.iter().map(|(_, outcome)| IntervalRecord::new(slots.number, outcome, hosts)),
        ));
        let went_well = results.iter().all(|(_, outcome)| outcome.is_ok());
        let goes_on = |outcome: &Outcome| {
            outcome.is_ok() || soak.keeps_going && (slots.number > 0 || outcome.status != Status::Skipped)
        };
        pairs = results.iter().filter(|(_, outcome)| goes_on(outcome)).map(|(pair, _)| *pair).collect();
        results.into_iter().for_each(|(pair, outcome)| totals.entry(pair).or_default().add(outcome));
        if ending.is_err() || pairs.is_empty() {
            break;
        }
        slots.end(went_well);
    }
    let finish = |pair: Pair| Some((pair, totals.remove(&pair)?.finish(case, soak.keeps_going)));
    (all_pairs.into_iter().filter_map(finish).collect(), ending)
}
