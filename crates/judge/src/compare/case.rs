//! One case, on both sides.

use model::plan::{Metric, Params, Scenario};
use model::report::{Finding, Outcome};
use model::stats::{ChangeKind, Criteria, Definition};
use serde::Serialize;

use super::check::range;
use super::{FigureCheck, Gate, Labels, Runs};

/// The worst comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum CaseVerdict {
    Failed,
    Missing,
    Regressed,
    Inconclusive,
    Improved,
    Unchanged,
    /// The baseline has no figures for it.
    New,
}

impl std::fmt::Display for CaseVerdict {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

impl From<ChangeKind> for CaseVerdict {
    fn from(change: ChangeKind) -> Self {
        match change {
            ChangeKind::Regressed => Self::Regressed,
            ChangeKind::Improved => Self::Improved,
            ChangeKind::Unchanged => Self::Unchanged,
            ChangeKind::Inconclusive => Self::Inconclusive,
        }
    }
}

#[derive(Debug, Serialize)]
pub struct CaseComparison {
    pub name: String,
    /// The name, with what tells the case from the others.
    pub label: String,
    pub scenario: Scenario,
    pub params: Params,
    pub verdict: CaseVerdict,
    pub baseline_runs: usize,
    pub candidate_runs: usize,
    pub checks: Vec<FigureCheck>,
    pub notes: Vec<String>,
    pub findings: Vec<Finding>,
}

fn is_halved(outcome: &Outcome) -> bool {
    outcome.latency.as_ref().is_some_and(|latency| latency.definition == Definition::HalfRoundTrip)
}

/// perftest halves its round trips, and its results may be held against this program's.
pub fn comparable_figure(outcome: &Outcome, metric: Metric) -> Option<f64> {
    let factor = if metric.is_latency() && is_halved(outcome) { 2.0 } else { 1.0 };
    outcome.figure(metric).map(|value| factor * value)
}

fn figures(runs: &Runs, metric: Metric) -> Vec<f64> {
    runs.ok().filter_map(|run| comparable_figure(run, metric)).collect()
}

impl CaseComparison {
    /// A case of the baseline, until it is compared with a candidate.
    pub(super) fn missing(case: &Runs, labels: &Labels) -> Self {
        let first = case.first();
        Self {
            name: first.name.clone(),
            label: labels.of(first),
            scenario: first.scenario,
            params: first.params.clone(),
            verdict: CaseVerdict::Missing,
            baseline_runs: case.ok().count(),
            candidate_runs: 0,
            checks: Vec::new(),
            notes: Vec::new(),
            findings: Vec::new(),
        }
    }

    pub(super) fn without_baseline(case: &Runs, labels: &Labels) -> Self {
        let candidate_runs = case.ok().count();
        let mut new =
            Self { verdict: CaseVerdict::New, baseline_runs: 0, candidate_runs, ..Self::missing(case, labels) };
        if let Some(cause) = case.failure() {
            new.fail(cause.into());
        }
        new
    }

    fn fail(&mut self, cause: String) {
        self.notes.push(cause);
        self.verdict = CaseVerdict::Failed;
    }

    /// `risk` is the chance that any one interval misses the truth.
    pub(super) fn compare(&mut self, old: &Runs, new: &Runs, gate: &Gate, risk: f64) {
        self.candidate_runs = new.ok().count();
        if let Some(cause) = new.failure() {
            return self.fail(cause.into());
        }
        if let (0, Some(cause)) = (self.baseline_runs, old.failure()) {
            return self.fail(format!("in the baseline: {cause}"));
        }
        if self.candidate_runs == 0 {
            let Outcome { status, error, .. } = new.first();
            return self.notes.extend(error.as_ref().map(|error| format!("{status}: {error}")));
        }
        if self.baseline_runs == 0 {
            self.verdict = CaseVerdict::New;
            return;
        }
        self.notes.extend(old.changed_settings(new));
        let mut verdicts = Vec::new();
        for metric in gate.timed_metrics(old.first()) {
            let criteria = Criteria { threshold: gate.threshold, risk, more_is_better: metric.more_is_better() };
            if let Err((verdict, obstacle)) = self.check_timed(metric, old, new, criteria) {
                self.notes.push(obstacle);
                verdicts.push(verdict);
            }
        }
        for metric in Metric::EXACT {
            self.check_count(metric, old, new);
        }
        verdicts.extend(self.checks.iter().map(|check| CaseVerdict::from(check.verdict)));
        self.verdict = verdicts.into_iter().min().unwrap_or(CaseVerdict::Inconclusive);
    }

    /// An error says why the figures cannot be compared.
    fn check_timed(
        &mut self,
        metric: Metric,
        old: &Runs,
        new: &Runs,
        criteria: Criteria,
    ) -> Result<(), (CaseVerdict, String)> {
        let (before, after) = (figures(old, metric), figures(new, metric));
        if before.is_empty() {
            return Err((CaseVerdict::Inconclusive, format!("{metric} was not measured on both sides")));
        } else if after.is_empty() {
            return Err((CaseVerdict::Missing, format!("the candidate has no {metric}; choose another with --metric")));
        }
        // A ratio to nothing has no interval.
        let (was_zero, is_zero) = (before.contains(&0.0), after.contains(&0.0));
        if was_zero && is_zero {
            return Err((CaseVerdict::Inconclusive, format!("{metric} was 0 on both sides")));
        }
        if was_zero || is_zero {
            let change = if is_zero == metric.more_is_better() { ChangeKind::Regressed } else { ChangeKind::Improved };
            self.checks.push(FigureCheck::exact(metric, range(&before).0, range(&after).0, change));
            return Ok(());
        }
        if metric.is_latency() && old.ok().chain(new.ok()).any(is_halved) {
            self.notes.push("perftest's halved round trips are doubled".into());
        }
        let change = criteria.compare(&before, &after);
        let check = FigureCheck {
            metric,
            exact: false,
            baseline: change.baseline,
            candidate: change.candidate,
            ratio: Some(change.candidate / change.baseline),
            interval: change.interval,
            verdict: change.verdict,
            repeats_to_settle: change.repeats_to_settle,
        };
        if change.verdict == ChangeKind::Inconclusive {
            self.notes.push(check.what_would_settle());
        }
        self.checks.push(check);
        Ok(())
    }

    fn check_count(&mut self, metric: Metric, old: &Runs, new: &Runs) {
        let (before, after) = (figures(old, metric), figures(new, metric));
        if before.is_empty() || after.is_empty() {
            return;
        }
        let is_of_ports = matches!(metric, Metric::PacketsPerMessage | Metric::Retransmits);
        if is_of_ports && old.ok().chain(new.ok()).any(Outcome::shared_its_ports) {
            return self.notes.push(format!("{metric} is not compared, since the ports carried other traffic too"));
        }
        match FigureCheck::of_counts(metric, &before, &after) {
            Some(check) => self.checks.push(check),
            None => self.notes.push(format!("{metric} is not compared, since the baseline has some too")),
        }
    }
}
