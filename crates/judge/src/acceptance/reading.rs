//! One direction of one pair of ports, reduced to its figures and to what was wrong with it.

use model::hardware::CounterKind;
use model::plan::acceptance::{Acceptance, Purpose};
use model::plan::{Metric, Role};
use model::report::{DeviceFacts, Finding, FindingCode, Outcome, WarningCode};
use model::units::{format_gbits, join};
use serde::{Deserialize, Serialize};

use super::loss::Loss;
use super::{Hindrance, OneWay};
use crate::rules;

/// The warnings that explain a low bandwidth, the likeliest first.
const CAUSES: [WarningCode; 7] = [
    WarningCode::DepthBound,
    WarningCode::Pcie,
    WarningCode::FarGpu,
    WarningCode::Acs,
    WarningCode::Iommu,
    WarningCode::FarCore,
    WarningCode::CpuBound,
];
const OF_A_BOND: &str = "the port is a bond, whose hashing may leave a member idle";
/// Of the limit on writes. Reads are timed only briefly.
const LEAST_READS: f64 = 2.0 / 3.0;
/// Of what was asked for, since a card may have fewer reads out at once.
const FEWEST_READS_OUT: f64 = 0.25;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Reading {
    pub gbits: Option<f64>,
    /// What the line allows after headers.
    pub line_gbits: Option<f64>,
    /// The limit on `gbits`.
    pub least_gbits: Option<f64>,
    pub read_gbits: Option<f64>,
    pub least_read_gbits: Option<f64>,
    pub p50_ns: Option<u64>,
    /// Given where retransmits are judged as a rate.
    pub loss: Option<Loss>,
    /// That of the writes.
    pub hindrance: Option<Hindrance>,
    /// Given where it may be why something else missed its limit. That is then left out of this reading.
    pub excuse: Option<Hindrance>,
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

    /// `runs` are of these two ports.
    pub fn of(acceptance: &Acceptance, runs: &[(Purpose, Outcome)], ends: [&DeviceFacts; 2]) -> Self {
        let least = |gbits: fn(&DeviceFacts) -> Option<f64>| Some(gbits(ends[0])?.min(gbits(ends[1])?));
        let lines = least(DeviceFacts::gbits_to_carry).zip(least(|end| end.member_gbits.or(end.link_gbits)));
        let traffic = OneWay { acceptance, runs, lines: lines.map_or(1.0, |(all, one)| all / one) };
        let mut reading =
            Self { symptoms: rules::on_traffic(&traffic), loss: rules::loss_of(&traffic), ..Self::default() };
        if let Some(run) = traffic.finished(Purpose::Latency) {
            reading.p50_ns = run.latency.as_ref().and_then(|latency| latency.p50_ns);
        }
        if let Some(run) = traffic.finished(Purpose::Bandwidth) {
            reading.gbits = run.figure(Metric::GbitsPerSec);
            reading.line_gbits = traffic.line_gbits();
            reading.hindrance = Hindrance::of(run);
            reading.least_gbits = traffic.least_gbits();
            let cause = CAUSES.iter().find_map(|code| run.warnings.iter().find(|warning| warning.code == *code));
            let of_a_bond = ends.iter().any(|end| end.member_gbits.is_some()).then_some(OF_A_BOND.into());
            reading.likely_cause = cause.map(|warning| warning.message.to_string()).or(of_a_bond);
        }
        let mut raised =
            traffic.counters().into_iter().map(|(_, end)| join(CounterKind::Congestion.raised(&end), ", "));
        reading.congestion = raised.find(|names| !names.is_empty());
        reading.add_reads(&traffic);
        reading.excuse_symptoms(&traffic);
        reading
    }

    fn add_reads(&mut self, traffic: &OneWay) {
        let (Some(run), Some(least)) = (traffic.finished(Purpose::Reads), self.least_gbits) else { return };
        let mut least = LEAST_READS * least;
        // Only so many reads can be out, which on a long link is the limit.
        if let Some(round_trip_ns) = traffic.finished(Purpose::Pilot).and_then(|pilot| pilot.latency.as_ref()?.min_ns) {
            let asked = &run.params.traffic;
            let bits_out = 8.0 * asked.size_bytes as f64 * f64::from(asked.depth) * f64::from(asked.qps);
            least = least.min(FEWEST_READS_OUT * bits_out / round_trip_ns.max(1) as f64);
        }
        let gbits = run.figure(Metric::GbitsPerSec).unwrap_or(0.0);
        match Hindrance::of(run) {
            Some(hindrance) if hindrance.explains(gbits, least) => self.excuse = Some(hindrance),
            _ => (self.read_gbits, self.least_read_gbits) = (Some(gbits), Some(least)),
        }
    }

    fn excuse_symptoms(&mut self, traffic: &OneWay) {
        let grave = |run: &Outcome| Hindrance::of(run).filter(|hindrance| hindrance.most_gain.is_none());
        let of_latency = traffic.finished(Purpose::Latency).and_then(grave);
        let of_writes = traffic.finished(Purpose::Bandwidth).and_then(grave);
        for (code, hindrance) in [(FindingCode::Latency, of_latency), (FindingCode::Stalls, of_writes)] {
            if hindrance.is_some() && self.symptom(code).is_some() {
                self.symptoms.retain(|symptom| symptom.finding.code != code);
                self.excuse = hindrance;
            }
        }
    }

    fn is_hindered_below(&self, least_gbits: f64) -> bool {
        self.hindrance.as_ref().zip(self.gbits).is_some_and(|(hindrance, gbits)| hindrance.explains(gbits, least_gbits))
    }

    /// Its reads over their limit, if they miss it.
    pub fn read_score(&self) -> Option<f64> {
        Some(self.read_gbits? / self.least_read_gbits?).filter(|score| *score < 1.0)
    }

    /// Its bandwidth over this limit, or that of its reads if they miss theirs by more. `None` where that says nothing.
    pub fn score(&self, least_gbits: f64) -> Option<f64> {
        let of_writes = self.gbits.filter(|_| !self.is_hindered_below(least_gbits)).map(|gbits| gbits / least_gbits);
        of_writes.into_iter().chain(self.read_score()).reduce(f64::min)
    }

    /// Given where the flow shows no fault, and yet cannot vouch for its ends.
    pub fn why_unsure(&self, least_gbits: f64) -> Option<&Hindrance> {
        if self.symptoms.iter().any(|symptom| symptom.own_end().is_none())
            || self.score(least_gbits).is_some_and(|score| score < 1.0)
        {
            return None;
        }
        self.hindrance.as_ref().filter(|_| self.is_hindered_below(least_gbits)).or(self.excuse.as_ref())
    }

    /// Whether another load may be why it is not good.
    pub fn deserves_a_retest(&self) -> bool {
        let is_of_load =
            |symptom: &Symptom| matches!(symptom.finding.code, FindingCode::Retransmits | FindingCode::Stalls);
        self.gbits.is_some() && (self.misses_its_limit() || self.symptoms.iter().any(is_of_load))
    }

    /// By its own limit.
    pub fn is_unsure(&self) -> bool {
        self.why_unsure(self.least_gbits.unwrap_or(0.0)).is_some()
    }

    /// For one whose reads miss their limit, and whose writes do not miss `least_gbits` by more.
    pub fn slow_reads(&self, least_gbits: f64) -> Option<Finding> {
        self.read_score().filter(|score| self.score(least_gbits) == Some(*score))?;
        let [gbits, least, writes] =
            [self.read_gbits, self.least_read_gbits, self.gbits].map(|gbits| format_gbits(gbits.unwrap_or(0.0)));
        let seen = format!("reads carry {gbits}, where the limit is {least} and writes carry {writes}");
        let remedy = "suspect the PCIe settings of either end, such as relaxed ordering, MaxReadReq or ACS, and then the \
                      path that the answers take";
        Some(Finding::fail(FindingCode::Slow, seen).with_figures(gbits, least).with_remedy(remedy))
    }

    pub fn symptom(&self, code: FindingCode) -> Option<&Finding> {
        self.symptoms.iter().map(|symptom| &symptom.finding).find(|finding| finding.code == code)
    }

    /// Why its settings could not run, where that is not one end's alone.
    pub fn refusal(&self) -> Option<&str> {
        let first = &self.symptoms.first()?.finding;
        let ends =
            self.symptoms.iter().filter(|symptom| symptom.seen_at.is_some() && symptom.finding == *first).count();
        let is_refusal = matches!(first.code, FindingCode::NotMeasured | FindingCode::Inventory);
        (is_refusal && ends != 1 && self.gbits.is_none()).then_some(&first.message)
    }

    pub fn misses_its_limit(&self) -> bool {
        self.least_gbits.and_then(|least| self.score(least)).is_some_and(|score| score < 1.0)
    }

    pub fn limit_in_words(&self) -> String {
        let least = self.least_gbits.unwrap_or(0.0);
        let Some(line) = self.line_gbits else { return format_gbits(least) };
        format!(
            "{}, {}% of the {} that the line allows",
            format_gbits(least),
            (1e4 * least / line).round() / 100.0,
            format_gbits(line)
        )
    }

    pub fn cause_of_slowness(&self) -> String {
        match &self.likely_cause {
            Some(cause) => format!("suspect the cable, the switch port or the card, unless this explains it: {cause}"),
            None => "suspect the cable, the switch port, a rate limit or the card".into(),
        }
    }

    /// To go beside a finding that the flow is slow or stalls.
    pub fn congestion_finding(&self) -> Option<Finding> {
        let seen = format!("packets were held back ({})", self.congestion.as_ref()?);
        let remedy = "look for other traffic, a slower link on the path, or a receiver that cannot keep up";
        Some(
            Finding::fail(FindingCode::Congestion, seen)
                .with_figures(self.congestion.as_ref()?, "none")
                .with_remedy(remedy),
        )
    }
}
