//! One direction of one pair of ports, reduced to its figures and to what was wrong with it.

use model::hardware::CounterKind;
use model::plan::acceptance::{Acceptance, Purpose};
use model::plan::{Metric, Role};
use model::report::{Finding, FindingCode, Outcome, WarningCode};
use model::units::{format_gbits, join};
use serde::{Deserialize, Serialize};

use super::OneWay;
use crate::rules;

/// The warnings that explain a low bandwidth, the likeliest first.
const CAUSES: [WarningCode; 9] = [
    WarningCode::DepthBound,
    WarningCode::Pcie,
    WarningCode::FarGpu,
    WarningCode::Acs,
    WarningCode::Iommu,
    WarningCode::OtherTraffic,
    WarningCode::CpuBound,
    WarningCode::SharedCore,
    WarningCode::Preempted,
];

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Reading {
    pub gbits: Option<f64>,
    /// What the line allows after headers.
    pub line_gbits: Option<f64>,
    /// The limit on `gbits`.
    pub least_gbits: Option<f64>,
    pub p50_ns: Option<u64>,
    /// What would explain a low bandwidth.
    pub likely_cause: Option<String>,
    /// The counters that rose. They rise on a healthy link at full rate too, and so only explain another finding.
    pub congestion: Option<String>,
    /// All that was wrong but the bandwidth, which a mesh judges against the rest too.
    pub symptoms: Vec<Symptom>,
}

/// A finding that has no place yet, since one flow cannot always tell which end is at fault.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Symptom {
    /// The end whose counters showed it.
    pub seen_at: Option<Role>,
    pub finding: Finding,
}

impl Symptom {
    pub fn of_the_path(finding: Finding) -> Self {
        Self { seen_at: None, finding }
    }

    pub fn seen_at(role: Role, finding: Finding) -> Self {
        Self { seen_at: Some(role), finding }
    }

    /// The end that is at fault, where the symptom alone says so. Both ends count a retransmit.
    pub fn own_end(&self) -> Option<Role> {
        if self.finding.code == FindingCode::Retransmits { None } else { self.seen_at }
    }
}

impl Reading {
    pub fn failed(code: FindingCode, cause: String) -> Self {
        Self { symptoms: vec![Symptom::of_the_path(Finding::fail(code, cause))], ..Self::default() }
    }

    /// `runs` are of one pair of ports.
    pub fn of(acceptance: &Acceptance, runs: &[(Purpose, Outcome)]) -> Self {
        let traffic = OneWay { acceptance, runs };
        let mut reading = Self { symptoms: rules::on_traffic(&traffic), ..Self::default() };
        if let Some(run) = traffic.finished(Purpose::Latency) {
            reading.p50_ns = run.latency.as_ref().and_then(|latency| latency.p50_ns);
        }
        if let Some(run) = traffic.finished(Purpose::Bandwidth) {
            reading.gbits = run.figure(Metric::GbitsPerSec);
            reading.line_gbits = run.details.line_gbits_per_sec;
            reading.least_gbits = traffic.least_gbits();
            let cause = CAUSES.iter().find_map(|code| run.warnings.iter().find(|warning| warning.code == *code));
            reading.likely_cause = cause.map(|warning| warning.message.to_string());
        }
        let mut raised =
            traffic.counters().into_iter().map(|(_, end)| join(CounterKind::Congestion.raised(&end), ", "));
        reading.congestion = raised.find(|names| !names.is_empty());
        reading
    }

    pub fn symptom(&self, code: FindingCode) -> Option<&Finding> {
        self.symptoms.iter().map(|symptom| &symptom.finding).find(|finding| finding.code == code)
    }

    /// Why its settings could not run, which says nothing of either host.
    pub fn refusal(&self) -> Option<&str> {
        let first = &self.symptoms.first()?.finding;
        (first.code == FindingCode::NotMeasured && self.gbits.is_none()).then_some(&first.message)
    }

    pub fn misses_its_limit(&self) -> bool {
        self.gbits.zip(self.least_gbits).is_some_and(|(gbits, least)| gbits < least)
    }

    pub fn limit_in_words(&self) -> String {
        let least = self.least_gbits.unwrap_or(0.0);
        let Some(line) = self.line_gbits else { return format_gbits(least) };
        format!(
            "{}, {:.0}% of the {} that the line allows",
            format_gbits(least),
            100.0 * least / line,
            format_gbits(line)
        )
    }

    pub fn cause_of_slowness(&self) -> String {
        let losses = [FindingCode::Stalls, FindingCode::Retransmits, FindingCode::LinkErrors];
        if let Some(code) = losses.into_iter().find(|code| self.symptom(*code).is_some()) {
            return format!("the likely cause is that of its {code}");
        }
        match &self.likely_cause {
            Some(cause) => format!("suspect the cable, the switch port or the card, unless this explains it: {cause}"),
            None => "suspect the cable, the switch port, a rate limit or the card".into(),
        }
    }

    /// To go beside a finding that the flow is slow or stalls.
    pub fn congestion_finding(&self) -> Option<Finding> {
        let seen = format!("packets were held back ({})", self.congestion.as_ref()?);
        let remedy = "look for other traffic, a slower link on the path, or a receiver that cannot keep up";
        Some(Finding::fail(FindingCode::Congestion, seen).with_remedy(remedy))
    }
}
