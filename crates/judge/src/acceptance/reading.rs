//! One direction of one pair of ports, reduced to its figures and to what was wrong with it.

use model::hardware::{CounterKind, Counters};
use model::plan::acceptance::{Acceptance, Check, Purpose};
use model::plan::{Limit, Metric, Role};
use model::report::{FindingCode, Outcome, Status, WarningCode};
use model::units::{format_gbits, format_nanos, join};
use serde::{Deserialize, Serialize};

/// The warnings that explain a low bandwidth, the likeliest first.
const CAUSES: [WarningCode; 8] = [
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

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Symptom {
    pub code: FindingCode,
    /// The end whose counters showed it.
    pub seen_at: Option<Role>,
    /// The figure, the limit and the likely cause.
    pub text: String,
}

impl Symptom {
    /// The end that is at fault, where the symptom alone says so. Both ends count a retransmit.
    pub fn own_end(&self) -> Option<Role> {
        self.seen_at.filter(|_| self.code != FindingCode::Retransmits)
    }
}

impl Reading {
    pub fn failed(code: FindingCode, text: String) -> Self {
        Self { symptoms: vec![Symptom { code, seen_at: None, text }], ..Self::default() }
    }

    /// `runs` are of one pair of ports.
    pub fn of(acceptance: &Acceptance, runs: &[(Purpose, Outcome)]) -> Self {
        let mut reading = Self::default();
        for (purpose, outcome) in runs {
            let cause = outcome.error.clone().unwrap_or_default().replace(model::error::RUN_CHECK, "");
            match (outcome.status, purpose) {
                (Status::Ok, Purpose::Latency) => reading.read_latency(acceptance, outcome),
                (Status::Ok, Purpose::Bandwidth) => reading.read_bandwidth(acceptance, outcome),
                (Status::Ok, _) => {}
                (Status::Failed, _) if outcome.verified == Some(false) => reading.add(FindingCode::Data, None, cause),
                (Status::Failed, _) => reading.add(FindingCode::Unreachable, None, cause),
                _ => reading.add(
                    FindingCode::NotMeasured,
                    None,
                    format!("the {} case did not run: {cause}", outcome.name),
                ),
            }
        }
        // A send that waits for a receive is sent again, with nothing lost.
        let timed = runs.iter().filter(|(purpose, outcome)| *purpose != Purpose::Data && outcome.is_ok());
        let timed: Vec<_> = timed.map(|(_, outcome)| outcome).collect();
        if acceptance.has(Check::Stalls) {
            reading.read_stalls(&timed);
        }
        if acceptance.has(Check::Counters) && !timed.is_empty() {
            for role in Role::BOTH {
                let counters = model::hardware::sum_of(timed.iter().filter_map(|outcome| outcome.counters.get(&role)));
                reading.read_counters(acceptance, role, &counters);
            }
        }
        reading
    }

    fn add(&mut self, code: FindingCode, seen_at: Option<Role>, text: String) {
        let is_same = |known: &Symptom| {
            known.code == code && known.seen_at == seen_at && (seen_at.is_none() || known.text == text)
        };
        if !self.symptoms.iter().any(is_same) {
            self.symptoms.push(Symptom { code, seen_at, text });
        }
    }

    fn read_latency(&mut self, acceptance: &Acceptance, outcome: &Outcome) {
        self.p50_ns = outcome.latency.as_ref().and_then(|latency| latency.p50_ns);
        let judged = outcome.judge(&acceptance.latency_limits());
        if let Some(miss) = judged.iter().find_map(|expectation| expectation.miss()) {
            // One timeout can outlast the case, and be its only sample.
            let is_lossy = outcome.counters.values().any(|end| CounterKind::Retransmits.raised(end).next().is_some());
            let loss =
                if is_lossy { "packets were lost while it was timed, which may be the cause. If not, " } else { "" };
            let cause = "look for a longer path or a full queue on the way, and for power saving on either host. For a \
                         link that is meant to be long, give a limit such as --expect 'p50<=1ms'";
            let timed = acceptance.ports.timed_in_words();
            self.add(FindingCode::Latency, None, format!("for {timed}, {miss}; {loss}{cause}"));
        }
    }

    fn read_bandwidth(&mut self, acceptance: &Acceptance, outcome: &Outcome) {
        self.gbits = outcome.figure(Metric::GbitsPerSec);
        self.line_gbits = outcome.details.line_gbits_per_sec;
        let on_line = |limit: &Limit| limit.on_line(self.line_gbits).map(|limit| limit.bound);
        let bounds: Option<Vec<_>> = acceptance.bandwidth_limits().iter().map(on_line).collect();
        self.least_gbits = bounds.into_iter().flatten().reduce(f64::max);
        let warning = |code: &WarningCode| outcome.warnings.iter().find(|warning| warning.code == *code);
        self.likely_cause = CAUSES.iter().find_map(warning).map(|warning| warning.message.clone());
        if self.least_gbits.is_none() {
            let text = "this device has no true line rate to hold its bandwidth to; say what it should carry, as in \
                        --expect 'gbits_per_sec>=0.1'";
            Role::BOTH.into_iter().for_each(|role| self.add(FindingCode::NotMeasured, Some(role), text.into()));
        }
    }

    fn read_stalls(&mut self, timed: &[&Outcome]) {
        let count: u64 = timed.iter().filter_map(|outcome| outcome.details.stall_count).sum();
        if let Some(longest_ns) = timed.iter().filter_map(|outcome| outcome.details.longest_stall_ns).max() {
            let text = format!(
                "stalls of up to {}, {count} in all, where none is allowed; look for pause frames, a link that \
                 flaps, or retransmission timeouts",
                format_nanos(longest_ns as f64)
            );
            self.add(FindingCode::Stalls, None, text);
        }
    }

    fn read_counters(&mut self, acceptance: &Acceptance, role: Role, counters: &Counters) {
        let raised = |kind: CounterKind| Some(join(kind.raised(counters), ", ")).filter(|names| !names.is_empty());
        let retransmits = CounterKind::Retransmits.total(counters);
        let is_missed = |limit: &Limit| retransmits.is_some_and(|count| !limit.admits(count as f64));
        if let Some(limit) = acceptance.retransmit_limits().into_iter().find(is_missed) {
            let text = format!(
                "packets were lost and sent again ({}), where the limit is {limit}; suspect the cable, or flow \
                 control that differs between the port and its switch",
                raised(CounterKind::Retransmits).unwrap_or_else(|| "none".into())
            );
            self.add(FindingCode::Retransmits, Some(role), text);
        }
        if let Some(errors) = raised(CounterKind::LinkErrors) {
            let text = format!(
                "the port counted errors ({errors}), where none is allowed; reseat or replace its cable, or try \
                 another switch port"
            );
            self.add(FindingCode::LinkErrors, Some(role), text);
        }
        self.congestion = self.congestion.take().or(raised(CounterKind::Congestion));
        let stuck = join(CounterKind::LinkErrors.stuck(counters), ", ");
        // Software has no cable to count the errors of, and shared memory loses nothing.
        let is_blind = retransmits.is_none() && !counters.contains_key(model::hardware::shm::RNR_WAITS)
            || CounterKind::LinkErrors.total(counters).is_none() && !acceptance.ports.is_software;
        if !stuck.is_empty() {
            let text =
                format!("error counters have stopped at their maximum ({stuck}); clear them with `perfquery -R`");
            self.add(FindingCode::NotMeasured, Some(role), text);
        } else if is_blind {
            let text = "the port shows no counters of retransmits or of link errors: the driver has none, or a \
                        container hides them. Waive them with --skip counters";
            self.add(FindingCode::NotMeasured, Some(role), text.into());
        }
    }

    /// The limit in words, for a bandwidth that misses it.
    pub fn limit_in_words(&self) -> String {
        let least = self.least_gbits.unwrap_or(0.0);
        let share =
            |line: f64| format!(", {:.0}% of the {} that the line allows", 100.0 * least / line, format_gbits(line));
        format_gbits(least) + &self.line_gbits.map(share).unwrap_or_default()
    }

    pub fn cause_of_slowness(&self) -> String {
        let is_lossy = |symptom: &&Symptom| {
            matches!(symptom.code, FindingCode::Retransmits | FindingCode::Stalls | FindingCode::LinkErrors)
        };
        match (self.symptoms.iter().find(is_lossy), &self.likely_cause) {
            (Some(symptom), _) => format!("the likely cause is that of its {}", symptom.code),
            (_, Some(cause)) => {
                format!("suspect the cable, the switch port or the card, unless this explains it: {cause}")
            }
            _ => "suspect the cable, the switch port, a rate limit or the card".into(),
        }
    }

    pub fn congestion_in_words(&self) -> Option<String> {
        Some(format!(
            "packets were held back ({}); look for other traffic, a slower link on the path, or a receiver that \
             cannot keep up",
            self.congestion.as_ref()?
        ))
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use model::stats::{Definition, Recorder};

    #[test]
    fn a_slow_read_names_loss_only_where_there_was_some() {
        let acceptance = Acceptance::new(Duration::from_secs(1), vec![Check::Counters]);
        let mut recorder = Recorder::default();
        recorder.record(1_085_000_000);
        for retries in [0, 1] {
            let mut outcome = Outcome::new(&acceptance.latency().unwrap());
            outcome.status = Status::Ok;
            outcome.latency = recorder.summary(Definition::PostToCompletion);
            outcome.counters.insert(Role::Client, [("completer_retry_err".into(), retries)].into());
            let symptoms = Reading::of(&acceptance, &[(Purpose::Latency, outcome)]).symptoms;
            assert_eq!(Vec::from_iter(symptoms.iter().map(|symptom| symptom.code)), [FindingCode::Latency]);
            let text = &symptoms[0].text;
            assert_eq!(text.contains("packets were lost"), retries > 0, "{text}");
            assert!(text.contains("a longer path"), "{text}");
        }
    }
}
