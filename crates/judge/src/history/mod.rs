//! Many reports in order of time: where each case stepped or drifted, and whether the newest is worse.

mod counts;
mod digest;
mod series;

use std::collections::BTreeMap;

use model::report::{Finding, FindingCode, exit_status};
use model::stats::{ChangeKind, Criteria, median};
use serde::Serialize;

use crate::rules;

pub use self::digest::{Digest, Specimens};
use self::series::{CaseSeries, follow, runs_of};
use super::compare::{Labels, differences, timed_metrics};
use model::error::{Result, usage};
use model::plan::{Metric, Scenario};
use model::report::Status;
use model::stats::Trend;
use model::units::join;

#[derive(Debug, Serialize)]
pub struct History {
    pub passed: bool,
    /// A newest report that was cut short fails.
    pub newest_complete: bool,
    pub threshold: f64,
    pub caveat: Option<&'static str>,
    /// The oldest first.
    pub reports: Vec<DatedReport>,
    pub left_out: Vec<LeftOut>,
    /// One for each case and figure.
    pub cases: Vec<CaseHistory>,
    /// Those about no one case.
    pub findings: Vec<Finding>,
}

#[derive(Debug, Serialize)]
pub struct DatedReport {
    pub file: String,
    /// RFC 3339, in UTC.
    pub time: String,
    pub labels: BTreeMap<String, String>,
}

#[derive(Debug, Serialize)]
pub struct LeftOut {
    pub file: String,
    pub reason: String,
    /// Nothing shows that it is older than the newest report that can be read, and so the history fails.
    pub may_be_newest: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Course {
    /// In the last report that has the case.
    Failed,
    Worse,
    /// The noise would hide a change by the threshold, or the newest figure looks worse and may be chance.
    CannotTell,
    /// Later reports of the same run no longer have it.
    Gone,
    /// It has too few figures to be judged.
    TooFew,
    /// It has changed, and is no worse for it.
    Changed,
    Steady,
}

impl Course {
    pub fn word(self) -> &'static str {
        match self {
            Self::Failed => "failed",
            Self::Worse => "worse",
            Self::CannotTell => "cannot tell",
            Self::Gone => "gone",
            Self::TooFew => "too few",
            Self::Changed => "changed",
            Self::Steady => "steady",
        }
    }
}

#[derive(Debug, Serialize)]
pub struct CaseHistory {
    pub name: String,
    /// The name, with what tells the case from the others.
    pub label: String,
    pub scenario: Scenario,
    pub metric: Metric,
    pub verdict: Course,
    pub error: Option<String>,
    /// The standard deviation of one report's figure, as a share.
    pub noise: Option<f64>,
    /// The least lasting change that this series could show, as a share.
    pub least_change: Option<f64>,
    /// The median of the reports before the newest, since the last step.
    pub usual: Option<f64>,
    pub steps: Vec<LevelShift>,
    pub drift: Option<Drift>,
    /// The file from which on it has failed, or has been worse than its best level by the threshold.
    pub first_bad: Option<String>,
    pub points: Vec<Observation>,
    pub findings: Vec<Finding>,
}

#[derive(Debug, Serialize)]
pub struct LevelShift {
    /// The first file at the new level.
    pub first: String,
    /// Its place in `reports`.
    pub report: usize,
    pub ratio: f64,
    pub is_worse: bool,
    pub labels: BTreeMap<String, String>,
    /// Of the hosts and the settings, since the report before.
    pub changes: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct Drift {
    /// From the first report to the last, without the steps.
    pub ratio: f64,
    pub is_worse: bool,
}

#[derive(Debug, Serialize)]
pub struct Observation {
    /// A place in `reports`.
    pub report: usize,
    pub value: f64,
    /// Without the noise.
    pub level: Option<f64>,
}

/// The chance that the newest figure alone is taken for a change, among all the cases.
const RISK: f64 = 0.005;

/// One figure of one case.
struct Track<'a> {
    series: &'a CaseSeries<'a>,
    metric: Metric,
    is_gone: bool,
    /// Each with its place in the series.
    values: Vec<(usize, f64)>,
}

impl Track<'_> {
    fn step(&self, digests: &[Digest], (first, ratio): (usize, f64)) -> LevelShift {
        let [before, after] = [first - 1, first].map(|at| self.series[self.values[at].0]);
        let of_hosts = differences(&digests[before.0].report, &digests[after.0].report);
        let of_case = runs_of(before.1).zip(runs_of(after.1)).map(|(before, after)| before.changed_settings(&after));
        LevelShift {
            first: digests[after.0].file.clone(),
            report: after.0,
            ratio,
            is_worse: (ratio < 1.0) == self.metric.more_is_better(),
            labels: digests[after.0].report.labels.clone(),
            changes: of_hosts.iter().map(ToString::to_string).chain(of_case.into_iter().flatten()).collect(),
        }
    }

    fn judge(&self, digests: &[Digest], label: String, threshold: f64, tracks: usize) -> CaseHistory {
        let (_, newest) = self.series[self.series.len() - 1];
        let more_is_better = self.metric.more_is_better();
        let values = Vec::from_iter(self.values.iter().map(|(_, value)| *value));
        let is_count = Metric::EXACT.contains(&self.metric);
        let trend = if is_count { None } else { Trend::find(&values, threshold, tracks) };
        let mut first_worse = trend.as_ref().and_then(|trend| trend.first_bad(more_is_better, threshold));
        // One report is too little for a step to show, so the newest is also compared with those of its level.
        let level_from = trend.as_ref().and_then(|trend| trend.steps.last()).map_or(0, |(first, _)| *first);
        let criteria = Criteria { threshold, risk: RISK / tracks as f64, more_is_better };
        let (mut usual, mut looks_worse) = (None, false);
        if let [earlier @ .., last] = &values[level_from..]
            && let Some(level) = median(earlier.into())
        {
            (usual, looks_worse) = (Some(level), !is_count && criteria.looks_worse(level, *last));
            if trend.is_some() && looks_worse && criteria.compare(earlier, &[*last]).verdict == ChangeKind::Regressed {
                first_worse.get_or_insert(values.len() - 1);
            }
        }
        let first_failed = self.series.iter().rev().take_while(|(_, case)| case.failure.is_some()).last();
        let (first_rise, rise) = counts::first_rise(self.series).unzip();
        let first_failed = first_failed.or(first_rise.map(|place| &self.series[place]));
        let first_bad =
            if self.is_gone { None } else { first_failed.or(first_worse.map(|at| &self.series[self.values[at].0])) };
        let point = |(at, (place, value)): (usize, &(usize, f64))| Observation {
            report: self.series[*place].0,
            value: *value,
            level: trend.as_ref().map(|trend| trend.levels[at]),
        };
        let mut case = CaseHistory {
            name: newest.specimen.name.clone(),
            label,
            scenario: newest.specimen.scenario,
            metric: self.metric,
            verdict: match &trend {
                _ if self.is_gone => Course::Gone,
                _ if first_failed.is_some() => Course::Failed,
                _ if first_worse.is_some() => Course::Worse,
                None if is_count && !values.is_empty() => Course::Steady,
                None => Course::TooFew,
                Some(_) if looks_worse => Course::CannotTell,
                Some(trend) if !trend.steps.is_empty() || trend.drift.is_some() => Course::Changed,
                Some(trend) if trend.least_change > threshold => Course::CannotTell,
                Some(_) => Course::Steady,
            },
            error: newest.failure.as_deref().map(Into::into).or(rise),
            noise: trend.as_ref().map(|trend| trend.noise),
            least_change: trend.as_ref().map(|trend| trend.least_change),
            usual,
            steps: trend.iter().flat_map(|trend| &trend.steps).map(|step| self.step(digests, *step)).collect(),
            drift: trend
                .as_ref()
                .and_then(|trend| trend.drift)
                .map(|ratio| Drift { ratio, is_worse: (ratio < 1.0) == more_is_better }),
            first_bad: first_bad.map(|(place, _)| digests[*place].file.clone()),
            points: self.values.iter().enumerate().map(point).collect(),
            findings: Vec::new(),
        };
        case.findings = rules::on_history(&case, threshold);
        case
    }
}

fn tracks<'a>(series: &'a CaseSeries<'a>, asked: &[Metric], is_gone: bool) -> impl Iterator<Item = Track<'a>> {
    let track = move |(column, metric)| {
        let values =
            series.iter().enumerate().filter_map(|(at, (_, case))| Some((at, (*case.values.get::<usize>(column)?)?)));
        Track { series, metric, is_gone, values: values.collect() }
    };
    timed_metrics(asked, &series[series.len() - 1].1.specimen).into_iter().enumerate().map(track)
}

impl History {
    /// Reports of one time stay in the order given.
    pub fn new(
        mut digests: Vec<Digest>,
        mut left_out: Vec<LeftOut>,
        metrics: &[Metric],
        threshold: f64,
    ) -> Result<Self> {
        digests.sort_by_key(|digest| digest.time);
        if digests.iter().any(|digest| !digest.report.hosts.is_empty() && !digest.report.is_simulated()) {
            let newest_real = digests.iter().rposition(|digest| !digest.report.is_simulated());
            for (place, digest) in std::mem::take(&mut digests).into_iter().enumerate() {
                if digest.report.is_simulated() {
                    let reason = "it is simulated (shm), and others are real".into();
                    left_out.push(LeftOut { file: digest.file, reason, may_be_newest: Some(place) > newest_real });
                } else {
                    digests.push(digest);
                }
            }
        }
        let newest = digests.last().ok_or_else(|| usage!("none of the files is a report that can be used"))?;
        let (newest_complete, mut findings) = (newest.report.complete, newest.findings.clone());
        for LeftOut { file, reason, .. } in left_out.iter().filter(|file| file.may_be_newest) {
            let seen = format!("{file} may be the newest report, and cannot be used: {reason}");
            findings
                .push(Finding::fail(FindingCode::Incomplete, seen).with_remedy("if it is an old one, leave it out"));
        }
        let mut all = follow(&digests);
        // A cell of a sweep that has never been able to run is no case.
        all.retain(|series| series.iter().any(|(_, case)| case.specimen.status != Status::Skipped));
        // For each report, the last complete one that has any of its cases.
        let mut continued_in = vec![0; digests.len()];
        for series in &all {
            let last =
                series.iter().rev().map(|(place, _)| *place).find(|place| digests[*place].report.complete).unwrap_or(0);
            for (place, _) in series {
                continued_in[*place] = continued_in[*place].max(last);
            }
        }
        let is_gone = |series: &CaseSeries| series.last().is_some_and(|(place, _)| continued_in[*place] > *place);
        let newest_of = |series: &CaseSeries| series[series.len() - 1].1.specimen.clone();
        let specimens: Vec<_> = all.iter().map(newest_of).collect();
        let labels = Labels::among(specimens.iter().map(|specimen| &**specimen));
        let tracks: Vec<_> = all.iter().flat_map(|series| tracks(series, metrics, is_gone(series))).collect();
        let judge = |track: &Track| track.judge(&digests, labels.of(&newest_of(track.series)), threshold, tracks.len());
        let cases: Vec<_> = tracks.iter().map(judge).collect();
        if findings.is_empty() && cases.iter().all(|case| case.points.is_empty() && case.findings.is_empty()) {
            findings.push(rules::nothing_to_judge());
        }
        let entry = |digest: &Digest| DatedReport {
            file: digest.file.clone(),
            time: humantime::format_rfc3339_seconds(digest.time.max(std::time::UNIX_EPOCH)).to_string(),
            labels: digest.report.labels.clone(),
        };
        Ok(Self {
            passed: !cases.iter().flat_map(|case| &case.findings).chain(&findings).any(Finding::fails),
            newest_complete,
            threshold,
            caveat: digests.iter().rev().find_map(|digest| digest.report.caveat()),
            reports: digests.iter().map(entry).collect(),
            left_out,
            cases,
            findings,
        })
    }

    /// Such as "1 worse, 3 steady".
    pub fn counts(&self) -> String {
        let mut counts = BTreeMap::new();
        for case in &self.cases {
            *counts.entry(case.verdict).or_insert(0) += 1;
        }
        let of_newest = rules::in_a_phrase("the newest report", &self.findings);
        let counts = counts.iter().map(|(verdict, count)| format!("{count} {}", verdict.word()));
        let unsettled = rules::looking_worse(self.cases.iter().flat_map(|case| &case.findings));
        join(of_newest.into_iter().chain(counts).chain(unsettled), ", ")
    }

    pub fn outcome(&self) -> Result<()> {
        let all = self.cases.iter().flat_map(|case| &case.findings).chain(&self.findings);
        exit_status(all, |_| format!("the newest does not pass: {}", self.counts()))
    }
}
