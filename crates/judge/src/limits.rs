//! What a finished report means for the exit status.

use std::collections::HashSet;

use model::error::{Error, Kind, Result, failed, unsupported};
use model::plan::Limit;
use model::report::{Outcome, Report};
use model::units::{join, printable};

pub fn refusal(outcome: &Outcome) -> Error {
    unsupported!("{}", outcome.error.as_deref().unwrap_or_default())
}

pub fn verdict(report: &Report) -> Result<()> {
    let results = &report.results;
    let mut failures = results.iter().filter(|outcome| outcome.is_broken());
    match (failures.next().and_then(|first| first.error.as_ref()), failures.count()) {
        (Some(error), 0) => Err(failed!("{error}")),
        (Some(error), others) => Err(failed!("{} runs failed; the first: {error}", others + 1)),
        (None, _) if results.iter().any(Outcome::is_ok) => check_limits(results),
        (None, _) => results.first().map_or(Ok(()), |first| Err(refusal(first))),
    }
}

/// A case with limits must have run in at least one of its cells.
fn check_limits(results: &[Outcome]) -> Result<()> {
    let key = |outcome: &Outcome| {
        (outcome.name.clone(), join(outcome.expectations.iter().map(|expected| expected.limit), ","))
    };
    let ran: HashSet<_> = results.iter().filter(|outcome| outcome.is_ok()).map(key).collect();
    let miss = |outcome: &Outcome| {
        let never_ran = !outcome.expectations.is_empty() && !ran.contains(&key(outcome));
        let miss = outcome.misses().next().or(never_ran.then(|| "it has limits, but could not run".into()))?;
        Some(printable(&format!("{}: {miss}", outcome.name)))
    };
    let mut misses = results.iter().filter_map(miss);
    match (misses.next(), misses.count()) {
        (None, _) => Ok(()),
        (Some(only), 0) => Err(Error::new(Kind::Unmet, only)),
        (Some(first), others) => {
            Err(Error::new(Kind::Unmet, format!("{} runs missed a limit; the first: {first}", others + 1)))
        }
    }
}

/// For limits that any one result may meet, such as the best size of a sweep.
pub fn check_best(report: &Report, limits: &[Limit]) -> Result<()> {
    for limit in limits {
        let expectations: Vec<_> = report.results.iter().flat_map(|outcome| outcome.judge(&[*limit])).collect();
        if !expectations.iter().any(|expectation| expectation.met == Some(true)) {
            let best = expectations.iter().filter_map(|expectation| expectation.measured).reduce(f64::max);
            let best = best.map_or("not measured".into(), |best| limit.metric.format(best));
            return Err(Error::new(Kind::Unmet, format!("the best result, {best}, is below the limit of {limit}")));
        }
    }
    Ok(())
}
