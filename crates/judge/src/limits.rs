//! How a command that measures ends.

use model::error::{Error, Result, unsupported};
use model::plan::Limit;
use model::report::{Finding, FindingCode, Outcome, Report, exit_status};
use model::units::printable;

use crate::rules;

/// For a run that was skipped.
pub fn refusal(outcome: &Outcome) -> Error {
    unsupported!("{}", outcome.error.as_deref().unwrap_or_default())
}

pub fn verdict(report: &Report) -> Result<()> {
    // The message counts runs, so each gives only its first failure.
    let of_runs = report.results.iter().filter_map(|run| rules::on_run(run).into_iter().find(Finding::fails));
    let findings: Vec<_> = of_runs.chain(rules::on_report(report)).collect();
    exit_status(&findings, |failures| {
        let Finding { code, place, message, .. } = failures[0];
        let (what, first) = match code {
            FindingCode::RunFailed | FindingCode::NothingRan => ("failed", message.clone()),
            _ => ("missed a limit", printable(&format!("{place}: {message}"))),
        };
        if failures.len() == 1 { first } else { format!("{} runs {what}; the first: {first}", failures.len()) }
    })
}

/// For limits that any one result may meet, such as the best size of a sweep.
pub fn check_best(report: &Report, limits: &[Limit]) -> Result<()> {
    let mut findings = Vec::new();
    for limit in limits {
        let expectations: Vec<_> = report.results.iter().flat_map(|outcome| outcome.judge(&[*limit])).collect();
        if expectations.iter().all(|expectation| expectation.met != Some(true)) {
            let best = expectations.iter().filter_map(|expectation| expectation.measured).reduce(f64::max);
            let best = best.map_or("not measured".into(), |best| limit.metric.format(best));
            let seen = format!("the best result, {best}, is below the limit of {limit}");
            findings.push(Finding::fail(FindingCode::Limit, seen).with_figures(best, limit));
        }
    }
    exit_status(&findings, |failures| failures[0].message.clone())
}
