//! Two reports, case by case.

mod case;
mod check;
mod environment;
mod labels;
mod matching;
mod ports;

use std::collections::BTreeMap;

use model::error::{Result, usage};
use model::hardware::CounterKind;
use model::plan::Metric;
use model::report::{Finding, Outcome, Report, Status, WarningCode, exit_status};
use model::stats::Latency;
use serde::Serialize;

pub(crate) use self::case::comparable_figure;
pub use self::case::{CaseComparison, CaseVerdict};
pub use self::check::FigureCheck;
pub use self::environment::{Difference, differences};
pub(crate) use self::labels::Labels;
pub use self::matching::{Runs, pair};
pub(crate) use self::ports::by_port;
use crate::rules;

/// The chance that any interval of a comparison misses the truth.
const RISK: f64 = 0.05;

/// What the candidate must do to pass.
#[derive(Clone, Debug, Serialize)]
pub struct Gate {
    pub threshold: f64,
    pub strict: bool,
    pub exact_only: bool,
    /// Empty for each scenario's main figure.
    pub metrics: Vec<Metric>,
}

#[derive(Debug, Serialize)]
pub struct Comparison {
    pub passed: bool,
    /// A candidate that was cut short fails.
    pub candidate_complete: bool,
    #[serde(flatten)]
    pub gate: Gate,
    /// Of all intervals together.
    pub confidence: f64,
    pub caveat: Option<&'static str>,
    pub environment: Vec<Difference>,
    pub cases: Vec<CaseComparison>,
    /// Those about no one case.
    pub findings: Vec<Finding>,
}

impl Gate {
    fn timed_metrics(&self, case: &Outcome) -> Vec<Metric> {
        if self.exact_only { Vec::new() } else { timed_metrics(&self.metrics, case) }
    }
}

/// Those that were `asked` for, or else the case's main one.
pub fn timed_metrics(asked: &[Metric], case: &Outcome) -> Vec<Metric> {
    match case.main_metric() {
        _ if !asked.is_empty() => asked.into(),
        // A timed run of perftest's prints only the mean.
        Metric::P50 if case.latency.as_ref().is_some_and(|latency| latency.p50_ns.is_none()) => vec![Metric::Mean],
        main => vec![main],
    }
}

/// Drops what no comparison looks at, which is most of a result. So a report takes less memory than its file.
pub fn keep_only_figures(outcome: &mut Outcome) {
    (outcome.intervals, outcome.stalls, outcome.outages, outcome.rails, outcome.gpus) = Default::default();
    (outcome.started_at, outcome.ended_at, outcome.load) = Default::default();
    outcome.latency = outcome.latency.take().map(Latency::without_histogram);
    let details = &mut outcome.details;
    (details.threads, details.directions, details.parts, details.verbs, details.phases) = Default::default();
    (details.cpu_ns, details.footprint) = Default::default();
    for receiver in &mut details.receivers {
        receiver.latency = None;
    }
    details.retransmits = outcome.counters.values().filter_map(|end| CounterKind::Retransmits.total(end)).max();
    outcome.counters = BTreeMap::new();
    outcome.warnings.retain(|warning| warning.code == WarningCode::OtherTraffic);
    outcome.warnings.shrink_to_fit();
}

fn check_comparable(baseline: &Report, candidate: &Report) -> Result<()> {
    if !baseline.results.iter().any(Outcome::is_ok) {
        return Err(usage!("the baseline has no finished result to compare with; measure it again"));
    }
    if baseline.mesh.iter().chain(&candidate.mesh).any(|mesh| mesh.omitted_results > 0) {
        return Err(usage!("a mesh this large keeps too few of its results to compare; read its summary with `show`"));
    }
    if !candidate.hosts.is_empty() && baseline.is_simulated() != candidate.is_simulated() {
        let which = if baseline.is_simulated() { "baseline" } else { "candidate" };
        return Err(usage!("the {which} is simulated (shm) and the other is not; measure both on one kind of device"));
    }
    Ok(())
}

/// Those of the baseline, and then those that only the candidate has.
fn compare_cases(old: &[Runs], new: &[Runs], gate: &Gate) -> Vec<CaseComparison> {
    let partners = pair(old, new, false);
    let paired = old.iter().zip(&partners).filter(|(_, partner)| partner.is_some());
    let intervals: usize = paired.map(|(case, _)| gate.timed_metrics(case.first()).len()).sum();
    let risk = RISK / intervals.max(1) as f64;
    let labels = Labels::among(old.iter().chain(new).map(Runs::first));
    let mut cases = Vec::new();
    let mut is_new = vec![true; new.len()];
    for (case, partner) in old.iter().zip(partners) {
        if case.all.iter().all(|run| run.status == Status::Skipped) {
            continue;
        }
        let mut comparison = CaseComparison::missing(case, &labels);
        if let Some(place) = partner {
            comparison.compare(case, &new[place], gate, risk);
            is_new[place] = false;
        }
        cases.push(comparison);
    }
    for (case, is_new) in new.iter().zip(is_new) {
        if is_new && case.first().status != Status::Skipped {
            cases.push(CaseComparison::without_baseline(case, &labels));
        }
    }
    cases
}

impl Comparison {
    pub fn new(baseline: Report, candidate: Report, gate: Gate) -> Result<Self> {
        let mut findings = rules::on_newest(&candidate);
        // One link may be weighed against another. In a fabric, a host that is gone is missing.
        let names_hosts = [&baseline, &candidate].iter().flat_map(|it| &it.hosts).any(|host| host.rank.is_some());
        let (baseline, candidate) = (&by_port(baseline, names_hosts), &by_port(candidate, names_hosts));
        check_comparable(baseline, candidate)?;
        let mut cases = compare_cases(&Runs::of(baseline), &Runs::of(candidate), &gate);
        for case in &mut cases {
            case.findings = rules::on_baseline(case, &gate);
        }
        let has_timed = cases.iter().flat_map(|case| &case.checks).any(|check| !Metric::EXACT.contains(&check.metric));
        if !has_timed && !gate.exact_only && cases.iter().any(|case| case.verdict == CaseVerdict::Inconclusive) {
            findings.push(rules::nothing_to_judge());
        }
        let mut comparison = Self {
            passed: false,
            candidate_complete: candidate.complete,
            gate,
            confidence: 1.0 - RISK,
            caveat: candidate.caveat().or(baseline.caveat()),
            environment: differences(baseline, candidate),
            cases,
            findings,
        };
        comparison.passed = comparison.outcome().is_ok();
        Ok(comparison)
    }

    /// Such as "1 regressed, 3 unchanged".
    pub fn counts(&self) -> String {
        let mut counts = BTreeMap::new();
        for case in &self.cases {
            *counts.entry(case.verdict).or_insert(0) += 1;
        }
        let mut words: Vec<_> = counts.iter().map(|(verdict, count)| format!("{count} {verdict}")).collect();
        let all = self.cases.iter().flat_map(|case| &case.findings);
        words.extend(rules::looking_worse(all));
        words.splice(..0, rules::in_a_phrase("the candidate", &self.findings));
        words.join(", ")
    }

    pub fn outcome(&self) -> Result<()> {
        let all = self.cases.iter().flat_map(|case| &case.findings).chain(&self.findings);
        exit_status(all, |_| format!("the comparison failed: {}", self.counts()))
    }
}

#[cfg(test)]
mod tests {
    use model::report::{FindingCode, Severity};

    use super::*;
    use crate::samples::{report_of, run_at};

    fn judged(candidate: Vec<Outcome>, strict: bool) -> (u8, Vec<(FindingCode, Severity)>) {
        let gate = Gate { threshold: 0.05, strict, exact_only: false, metrics: Vec::new() };
        let baseline = report_of([100.0, 100.1, 100.2].map(run_at).into());
        let comparison = Comparison::new(baseline, report_of(candidate), gate).unwrap();
        let status = comparison.outcome().map_or_else(|error| error.exit_status(), |()| 0);
        assert_eq!(comparison.passed, status == 0);
        (status, comparison.cases[0].findings.iter().map(|finding| (finding.code, finding.severity)).collect())
    }

    #[test]
    fn each_verdict_has_its_finding_and_its_exit_status() {
        use FindingCode::{Broken, Inconclusive, Missing, Regressed};
        let runs = |gbits: [f64; 3]| Vec::from(gbits.map(run_at));
        let failed = Outcome { status: Status::Failed, ..run_at(100.0) };
        assert_eq!(judged(runs([100.2, 100.0, 100.1]), true), (0, vec![]));
        assert_eq!(judged(runs([120.0, 120.1, 120.2]), true), (0, vec![]));
        assert_eq!(judged(runs([80.0, 80.1, 80.2]), false), (3, vec![(Regressed, Severity::Fail)]));
        assert_eq!(judged(runs([80.0, 100.0, 125.0]), false), (0, vec![(Inconclusive, Severity::Warn)]));
        assert_eq!(judged(runs([80.0, 100.0, 125.0]), true), (3, vec![(Inconclusive, Severity::Fail)]));
        assert_eq!(judged(runs([60.0, 90.0, 120.0]), false), (3, vec![(Inconclusive, Severity::Fail)]));
        assert_eq!(judged(Vec::new(), false), (3, vec![(Missing, Severity::Fail)]));
        assert_eq!(judged(vec![failed], false), (3, vec![(Broken, Severity::Fail)]));
    }
}
