//! The search for the highest rate that meets an objective. To the server it is a series of loads.

use model::error::Result;
use model::plan::{Case, HIGHEST_RATE, Run, Scenario};
use model::report::{Capacity, Outcome, Status};
use model::units::{format_rate, join};
use model::words;

use crate::{Driver, Route};

/// The runs in a row that a rate must pass.
const CONFIRMATIONS: u32 = 3;
/// The search ends when a passing and a failing rate are this close.
const PRECISION: f64 = 1.02;
/// Fewer messages than this say little about a percentile.
const FEWEST_MESSAGES: f64 = 100.0;

/// Shares of the peak that are tried first, so that the curve shows before its knee and past it.
const CURVE: [f64; 3] = [0.1, 0.3, 0.9];
const OVERLOAD: f64 = 1.1;
const MOST_FLOODS: u32 = 4;

/// One bad moment must not halve the search, so there a rate gets two tries. The answer gets none.
fn search<E>(peak: f64, floor: f64, mut passes: impl FnMut(f64) -> Result<bool, E>) -> Result<Option<f64>, E> {
    let mut can_pass = |rate| Ok(passes(rate)? || passes(rate)?);
    let mut low = peak / 2.0;
    let mut high = peak;
    while !can_pass(low)? {
        if low <= floor {
            return Ok(None);
        }
        (low, high) = ((low / 4.0).max(floor), low);
    }
    while high / low > PRECISION {
        let middle = low.midpoint(high);
        *if can_pass(middle)? { &mut low } else { &mut high } = middle;
    }
    let mut retreat = PRECISION - 1.0;
    loop {
        if (0..CONFIRMATIONS).try_fold(true, |so_far, _| Ok(so_far && passes(low)?))? {
            return Ok(Some(low));
        } else if low <= floor {
            return Ok(None);
        }
        low = (low * (1.0 - retreat)).max(floor);
        retreat = (retreat * 1.5).min(0.5);
    }
}

/// Why a search ended early: the outcome of the run that gave no figures, and whether the session went with it.
type Halt = Box<(Outcome, Result<()>)>;

struct Offers<'a, 'b> {
    driver: &'a mut Driver<'b>,
    route: &'a Route,
    case: Case,
    tries: u64,
    /// The highest rate that has passed a run.
    held: Option<f64>,
    /// It is kept only when another follows, since the last carries the answer.
    last: Option<Outcome>,
}

impl Offers<'_, '_> {
    fn offer(&mut self, rate: f64) -> Result<Outcome, Halt> {
        self.tries += 1;
        let mut load = Case { scenario: Scenario::Load, ..self.case.clone() };
        load.params.load.rate_per_sec = Some(rate);
        load.params.load.seed = self.case.params.load.seed.map(|seed| seed + (self.tries << 32));
        let (mut outcome, ending) = self.driver.run_one(self.route, load);
        outcome.scenario = Scenario::Capacity;
        if outcome.is_ok() && ending.is_ok() {
            outcome.chosen.push("rate_per_sec".into());
            return Ok(outcome);
        }
        if ending.is_ok() {
            outcome.params.load.rate_per_sec = None;
        }
        if let (Some(held), Some(cause)) = (self.held, &outcome.error) {
            let (runs, slo) = (self.tries, join(&self.case.params.load.slo, " and "));
            let so_far = format!("the search failed in run {runs}, after {} had met {slo}: ", format_rate(held));
            outcome.error = Some(words![so_far, cause]);
            outcome.status = if outcome.status == Status::Skipped { Status::Failed } else { outcome.status };
        }
        Err(Box::new((outcome, ending)))
    }

    fn passes(&mut self, rate: f64) -> Result<bool, Halt> {
        let Run { case, repeat } = self.driver.current;
        if let Some(last) = self.last.take()
            && let Err(error) = self.driver.keep(Outcome { case, repeat, ..last })
        {
            return Err(Box::new((Outcome::ended_by(&self.case, Status::Failed, &error), Err(error))));
        }
        let mut outcome = self.offer(rate)?;
        let is_within = outcome.judge(&self.case.params.load.slo).iter().all(|objective| objective.met == Some(true));
        let passes = outcome.load.as_mut().is_some_and(|load| *load.slo_met.insert(is_within && load.sustained));
        self.last = Some(outcome);
        if passes {
            self.held = Some(self.held.unwrap_or(0.0).max(rate));
        }
        Ok(passes)
    }

    fn find(&mut self) -> Result<Outcome, Halt> {
        let flooded = self.offer(HIGHEST_RATE)?;
        self.case.params.traffic.depth = flooded.params.traffic.depth;
        let params = self.case.params.clone();
        let mut peak = flooded.flow.messages_per_sec.unwrap_or(0.0);
        // If more than the peak passes, that was measured in a bad moment.
        for _ in 1..MOST_FLOODS {
            if peak * params.length().time().as_secs_f64() < FEWEST_MESSAGES || !self.passes(OVERLOAD * peak)? {
                break;
            }
            peak = self.offer(HIGHEST_RATE)?.flow.messages_per_sec.unwrap_or(0.0).max(OVERLOAD * peak);
        }
        let seconds = params.length().time().as_secs_f64();
        let least = f64::from(params.senders()) / seconds;
        let floor = (peak / 1024.0).max(FEWEST_MESSAGES / seconds).min(peak / 2.0).max(least);
        for rate in CURVE.map(|share| share * peak).into_iter().filter(|rate| *rate >= floor) {
            self.passes(rate)?;
        }
        self.held = None;
        let max_rate_per_sec = search(peak, floor, |rate| self.passes(rate.max(least)))?;
        let gbits = |rate| rate * params.mean_size() * 8e-9;
        let capacity = Capacity {
            slo: params.load.slo.clone(),
            max_rate_per_sec,
            max_gbits_per_sec: max_rate_per_sec.map(gbits),
            peak_per_sec: peak,
            held_per_sec: if max_rate_per_sec.is_none() { self.held } else { None },
        };
        let mut answer = self.last.take().unwrap_or_else(|| flooded.clone());
        answer.take_depth_warning_from(&flooded);
        Ok(Outcome { capacity: Some(capacity), ..answer })
    }
}

/// The report gets each rate tried but the last, which is returned with the answer.
pub fn find(driver: &mut Driver, route: &Route, case: &Case) -> (Outcome, Result<()>) {
    match (Offers { driver, route, case: case.clone(), tries: 0, held: None, last: None }).find() {
        Ok(outcome) => (outcome, Ok(())),
        Err(halt) => *halt,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn found(mut passes: impl FnMut(f64) -> bool) -> Option<f64> {
        search(1000.0, 1.0, |rate| Ok::<_, ()>(passes(rate))).unwrap()
    }

    #[test]
    fn it_ends_just_below_the_limit() {
        for limit in [1.5, 37.0, 499.0, 800.0, 1000.0] {
            let rate = found(|rate| rate <= limit).unwrap();
            assert!(rate <= limit && rate >= limit / PRECISION, "{rate} for {limit}");
        }
        assert_eq!(found(|_| false), None);
    }

    #[test]
    fn one_unlucky_or_lucky_run_barely_moves_the_answer() {
        for odd_one in 0..15 {
            let mut runs = 0..;
            let rate = found(|rate| (rate <= 800.0) != (runs.next() == Some(odd_one))).unwrap();
            assert!((700.0..=800.0).contains(&rate), "{rate} with run {odd_one} reversed");
        }
    }
}
