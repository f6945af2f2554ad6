//! The little that a history keeps of each report, so that thousands fit in memory.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use model::plan::Metric;
use model::report::{Finding, Outcome, Report};
use model::stats::median;
use model::units::Parsed;

use crate::compare::{Runs, by_port, comparable_figure, timed_metrics};
use crate::rules;

/// One run of a case, without its figures. All reports with the same name and settings share it.
pub type Specimen = Arc<Outcome>;

#[derive(Default)]
pub struct Specimens(Mutex<HashMap<String, Specimen>>);

pub struct Digest {
    pub file: String,
    pub time: SystemTime,
    /// Its label `date` is none, and it is placed by when it started.
    pub has_bad_date: bool,
    /// Without its results.
    pub report: Report,
    pub cases: Vec<CaseDigest>,
    /// What fails it, if it is the newest.
    pub findings: Vec<Finding>,
}

pub struct CaseDigest {
    pub specimen: Specimen,
    /// The medians of its repeats, in the order of [`timed_metrics`].
    pub values: Vec<Option<f64>>,
    pub failure: Option<Box<str>>,
    /// Likewise, in the order of [`Metric::EXACT`]. Those of ports that carried other traffic say nothing.
    pub counts: [Option<f64>; 4],
}

/// A date, or a time with or without its offset from UTC.
fn parse_time(text: &str) -> Option<SystemTime> {
    let text = text.trim();
    match text.rfind(['+', '-']).filter(|at| *at > 18).map(|at| text.split_at(at)) {
        Some((time, offset)) => {
            let digits = offset[1..].replace(':', "");
            let (hours, minutes) = digits.split_at_checked(2).filter(|(_, minutes)| minutes.len() == 2)?;
            let shift =
                std::time::Duration::from_secs(hours.parse::<u64>().ok()? * 3600 + minutes.parse::<u64>().ok()? * 60);
            let local = humantime::parse_rfc3339_weak(time.trim()).ok()?;
            if offset.starts_with('+') { local.checked_sub(shift) } else { local.checked_add(shift) }
        }
        None => humantime::parse_rfc3339_weak(text)
            .or_else(|_| humantime::parse_rfc3339_weak(&format!("{text}T00:00:00")))
            .ok(),
    }
}

impl Specimens {
    fn of(&self, runs: &Runs) -> Specimen {
        let first = runs.first();
        let mut specimens = self.0.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
        let bare = || Outcome { chosen: runs.identity().defaults, ..first.clone() };
        specimens
            .entry(format!("{} {} {}", first.name, first.is_ok(), runs.effective))
            .or_insert_with(|| Arc::new(bare()))
            .clone()
    }
}

impl Digest {
    /// `report` has only its figures.
    pub fn new(file: String, report: Report, metrics: &[Metric], specimens: &Specimens) -> Parsed<Self> {
        let date = report.labels.get("date").map(|date| parse_time(date));
        // A label of the very day on which it started says less than its start does.
        let is_own_day = report.labels.get("date").is_some_and(|date| report.started_at.starts_with(date.trim()));
        let labelled = date.flatten().filter(|_| !is_own_day);
        let time = labelled.or(parse_time(&report.started_at)).ok_or("it does not say when it started")?;
        if report.mesh.as_ref().is_some_and(|mesh| mesh.omitted_results > 0) {
            return Err("a mesh this large keeps too few of its results".into());
        }
        let findings = rules::on_newest(&report);
        let mut report = by_port(report, true);
        let digest = |runs: &Runs| {
            let value = |metric| median(runs.ok().filter_map(|run| comparable_figure(run, metric)).collect());
            CaseDigest {
                specimen: specimens.of(runs),
                counts: Metric::EXACT.map(|metric| {
                    let is_of_ports = matches!(metric, Metric::PacketsPerMessage | Metric::Retransmits);
                    value(metric).filter(|_| !is_of_ports || !runs.ok().any(Outcome::shared_its_ports))
                }),
                values: timed_metrics(metrics, runs.first()).into_iter().map(value).collect(),
                failure: runs
                    .all
                    .iter()
                    .find(|run| !run.is_ok())
                    .map(|run| run.error.as_deref().unwrap_or_default().into()),
            }
        };
        let cases = Runs::of(&report).iter().map(digest).collect();
        report.results = Vec::new();
        (report.mesh, report.planning, report.break_even, report.tuning, report.verdict) = Default::default();
        Ok(Self { file, time, has_bad_date: date == Some(None), report, cases, findings })
    }
}

#[test]
fn each_way_to_write_a_time_is_read() {
    let times = [
        "2026-03-01",
        "2026-03-01T00:00:00Z",
        "2026-03-01 00:00:00.000",
        "2026-03-01T02:30:00+02:30",
        "2026-02-28 19:00:00 -0500",
    ];
    assert_eq!(times.map(parse_time), [humantime::parse_rfc3339(times[1]).ok(); 5]);
    assert_eq!(["", "March", "2026-13-01", "2026-03-01T00:00:00+é:00"].map(parse_time), [None; 4]);
}
