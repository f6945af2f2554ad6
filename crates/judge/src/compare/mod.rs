//! Two reports, case by case.

mod check;
mod environment;
mod matching;

use std::collections::{BTreeMap, HashMap};

use serde::Serialize;

pub use self::check::FigureCheck;
use self::check::range;
pub use self::environment::{Difference, differences};
pub use self::matching::{Runs, pair};
use super::settings;
use model::error::{Error, Kind, Result, usage};
use model::plan::{Metric, Params, Scenario};
use model::report::{Outcome, Report, Status};
use model::stats::{Criteria, MOST_REPEATS, Verdict};
use model::units::{format_rate, format_size, join};

/// The chance that any interval of a comparison misses the truth.
const RISK: f64 = 0.05;

#[derive(Clone, Debug, Serialize)]
pub struct Rules {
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
    pub rules: Rules,
    /// Of all intervals together.
    pub confidence: f64,
    pub caveat: Option<&'static str>,
    pub environment: Vec<Difference>,
    pub cases: Vec<CaseComparison>,
}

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

impl CaseVerdict {
    pub fn fails(self, rules: &Rules) -> bool {
        self <= if rules.strict { Self::Inconclusive } else { Self::Regressed }
    }
}

impl std::fmt::Display for CaseVerdict {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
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
}

impl Rules {
    fn timed_metrics(&self, case: &Outcome) -> Vec<Metric> {
        if self.exact_only { Vec::new() } else { timed_metrics(&self.metrics, case) }
    }
}

/// Those that were `asked` for, or else the scenario's main one.
pub fn timed_metrics(asked: &[Metric], case: &Outcome) -> Vec<Metric> {
    if asked.is_empty() { vec![case.main_metric()] } else { asked.into() }
}

/// Gives each of these cases its name, with what tells it from the others.
pub fn labeller<'a>(cases: impl Iterator<Item = &'a Outcome>) -> impl Fn(&Outcome) -> String {
    let mut namesakes = HashMap::<_, Vec<_>>::new();
    cases.for_each(|case| namesakes.entry(title(case)).or_default().push(case));
    let varied: HashMap<_, _> =
        namesakes.into_iter().map(|(title, cases)| (title, settings::split(cases.iter().copied()).0)).collect();
    move |case| {
        let title = title(case);
        let distinctions = varied.get(&title).into_iter().flatten().filter_map(|setting| setting.describe(case));
        join([title].into_iter().chain(distinctions), ", ")
    }
}

fn title(case: &Outcome) -> String {
    let subject = case.params.subject();
    let subject = if case.name.ends_with(&subject) { String::new() } else { format!(", {subject}") };
    let rate = case.params.load.rate_per_sec.filter(|_| case.scenario == Scenario::Load);
    let share = case.params.load.share_of_peak.map(|share| format!(", {}% of the peak", (share * 1e4).round() / 100.0));
    let rate = share.or(rate.map(|rate| format!(", {}", format_rate(rate)))).unwrap_or_default();
    let ends =
        case.ends.as_ref().map(|ends| format!(", {} to {}", ends.client.rank, ends.server.rank)).unwrap_or_default();
    format!("{}{subject}, {}{rate}{ends}", case.name, format_size(case.params.traffic.size_bytes))
}

impl Comparison {
    pub fn new(baseline: &Report, candidate: &Report, rules: Rules) -> Result<Self> {
        if !baseline.results.iter().any(Outcome::is_ok) {
            return Err(usage!("the baseline has no finished result to compare with; measure it again"));
        } else if [baseline, candidate]
            .iter()
            .any(|report| report.mesh.as_ref().is_some_and(|mesh| mesh.omitted_results > 0))
        {
            return Err(usage!(
                "a mesh this large keeps too few of its results to compare; read its summary with `show`"
            ));
        } else if baseline.is_simulated() != candidate.is_simulated() {
            let which = if baseline.is_simulated() { "baseline" } else { "candidate" };
            return Err(usage!(
                "the {which} is simulated (shm) and the other is not; measure both on one kind of device"
            ));
        }
        let old = Runs::of(baseline);
        let new = Runs::of(candidate);
        let partners = pair(&old, &new);
        let paired = old.iter().zip(&partners).filter(|(_, partner)| partner.is_some());
        let risk = RISK / paired.map(|(case, _)| rules.timed_metrics(case.first()).len()).sum::<usize>().max(1) as f64;
        let label_of = labeller(old.iter().chain(&new).map(Runs::first));
        let blank = |case: &Runs, verdict| {
            let Outcome { name, scenario, params, .. } = case.first().clone();
            let label = label_of(case.first());
            CaseComparison {
                name,
                label,
                scenario,
                params,
                verdict,
                baseline_runs: 0,
                candidate_runs: 0,
                checks: vec![],
                notes: vec![],
            }
        };
        let mut cases = Vec::new();
        let mut is_new = vec![true; new.len()];
        for (case, partner) in
            old.iter().zip(partners).filter(|(case, _)| case.all.iter().any(|run| run.status != Status::Skipped))
        {
            let mut finding = CaseComparison { baseline_runs: case.ok().count(), ..blank(case, CaseVerdict::Missing) };
            if let Some(place) = partner {
                finding.compare_runs(case, &new[place], &rules, risk);
                is_new[place] = false;
            }
            cases.push(finding);
        }
        for (case, _) in
            new.iter().zip(is_new).filter(|(case, is_new)| *is_new && case.first().status != Status::Skipped)
        {
            let mut finding = CaseComparison { candidate_runs: case.ok().count(), ..blank(case, CaseVerdict::New) };
            finding.note_failure(case, "");
            cases.push(finding);
        }
        let passed = candidate.complete && !cases.iter().any(|case| case.verdict.fails(&rules));
        let environment = differences(baseline, candidate);
        Ok(Self {
            passed,
            candidate_complete: candidate.complete,
            rules,
            confidence: 1.0 - RISK,
            caveat: candidate.caveat().or(baseline.caveat()),
            environment,
            cases,
        })
    }

    /// Such as "1 regressed, 3 unchanged".
    pub fn counts(&self) -> String {
        let mut counts = BTreeMap::new();
        self.cases.iter().for_each(|case| *counts.entry(case.verdict).or_insert(0) += 1);
        let unfinished = (!self.candidate_complete).then(|| "the candidate is incomplete".to_owned());
        join(unfinished.into_iter().chain(counts.iter().map(|(verdict, count)| format!("{count} {verdict}"))), ", ")
    }

    pub fn outcome(&self) -> Result<()> {
        if self.passed {
            Ok(())
        } else {
            Err(Error::new(Kind::Unmet, format!("the comparison failed: {}", self.counts())))
        }
    }
}

impl CaseComparison {
    fn note_failure(&mut self, runs: &Runs, whose: &str) -> bool {
        let Some(failure) = runs.all.iter().find(|run| run.is_broken()) else { return false };
        self.notes.push(format!("{whose}{}", failure.error.as_deref().unwrap_or_default()));
        self.verdict = CaseVerdict::Failed;
        true
    }

    fn compare_runs(&mut self, old: &Runs, new: &Runs, rules: &Rules, risk: f64) {
        self.candidate_runs = new.ok().count();
        if self.note_failure(new, "") || self.baseline_runs == 0 && self.note_failure(old, "in the baseline: ") {
            return;
        } else if self.candidate_runs == 0 {
            return self
                .notes
                .extend(new.first().error.as_ref().map(|error| format!("{}: {error}", new.first().status)));
        } else if self.baseline_runs == 0 {
            self.verdict = CaseVerdict::New;
            return;
        }
        self.notes.extend(old.changed_settings(new));
        let figures =
            |metric| [old, new].map(|runs| runs.ok().filter_map(|run| run.figure(metric)).collect::<Vec<_>>());
        let definitions = [old, new].map(|runs| runs.ok().find_map(|run| Some(run.latency.as_ref()?.definition)));
        let mut is_undecided = false;
        for metric in rules.timed_metrics(old.first()) {
            let [before, after] = figures(metric);
            let obstacle = match definitions {
                _ if before.is_empty() || after.is_empty() => format!("{metric} was not measured on both sides"),
                // A ratio to nothing has no interval.
                _ if before.contains(&0.0) && after.contains(&0.0) => format!("{metric} was 0 on both sides"),
                _ if before.contains(&0.0) || after.contains(&0.0) => {
                    let verdict = if after.contains(&0.0) == metric.more_is_better() {
                        Verdict::Regressed
                    } else {
                        Verdict::Improved
                    };
                    self.checks.push(FigureCheck::exact(metric, range(&before).0, range(&after).0, verdict));
                    continue;
                }
                [Some(was), Some(is)] if metric.is_latency() && was != is => {
                    format!("latency was {} and is {}, which are not compared", was.label(), is.label())
                }
                _ => {
                    self.check_timed(
                        metric,
                        &before,
                        &after,
                        Criteria { threshold: rules.threshold, risk, more_is_better: metric.more_is_better() },
                    );
                    continue;
                }
            };
            is_undecided = true;
            self.notes.push(obstacle);
        }
        for (metric, [before, after]) in Metric::EXACT.map(|metric| (metric, figures(metric))) {
            let is_of_ports = matches!(metric, Metric::PacketsPerMessage | Metric::Retransmits);
            match FigureCheck::of_counts(metric, &before, &after) {
                _ if before.is_empty() || after.is_empty() => {}
                _ if is_of_ports && old.ok().chain(new.ok()).any(Outcome::shared_its_ports) => {
                    self.notes.push(format!("{metric} is not compared, since the ports carried other traffic too"))
                }
                Some(check) => self.checks.push(check),
                None => self.notes.push(format!("{metric} is not compared, since the baseline has some too")),
            }
        }
        let case_verdict = |check: &FigureCheck| match check.verdict {
            Verdict::Regressed => CaseVerdict::Regressed,
            Verdict::Improved => CaseVerdict::Improved,
            Verdict::Unchanged => CaseVerdict::Unchanged,
            Verdict::Inconclusive => CaseVerdict::Inconclusive,
        };
        let verdicts = self.checks.iter().map(case_verdict).chain(is_undecided.then_some(CaseVerdict::Inconclusive));
        self.verdict = verdicts.min().unwrap_or(CaseVerdict::Inconclusive);
    }

    fn check_timed(&mut self, metric: Metric, before: &[f64], after: &[f64], criteria: Criteria) {
        let change = criteria.compare(before, after);
        self.notes.extend(match (change.verdict, change.interval, change.repeats_to_settle) {
            (Verdict::Inconclusive, None, _) => Some("single runs show no spread; measure with --repeat 5".into()),
            (Verdict::Inconclusive, _, Some(repeats)) => {
                Some(format!("about {repeats} repeats on each side would settle {metric}"))
            }
            (Verdict::Inconclusive, ..) => {
                Some(format!("over {MOST_REPEATS} repeats would be needed; change --threshold"))
            }
            _ => None,
        });
        self.checks.push(FigureCheck {
            metric,
            exact: false,
            baseline: change.baseline,
            candidate: change.candidate,
            ratio: Some(change.candidate / change.baseline),
            interval: change.interval,
            verdict: change.verdict,
            repeats_to_settle: change.repeats_to_settle,
        });
    }
}
