//! The checks of `accept`, as functions of what was measured.

mod link;
mod reading;
mod training;

pub use self::link::{link_verdict, unmeasured_verdict};
pub use self::reading::{Reading, Symptom};
pub use self::training::training_findings;
use model::error::{Error, Kind, Result};
use model::plan::acceptance::{Acceptance, Check};
use model::report::{Finding, FindingCode, Verdict};
use model::units::join;

/// Orders the findings by place and gravity, and keeps one of each code for a place.
pub fn conclude(acceptance: &Acceptance, mut findings: Vec<Finding>, steps: u32) -> Verdict {
    let mut seen = std::collections::HashSet::new();
    // Each thing that was not measured has its own remedy.
    let subject = |finding: &Finding| (finding.code == FindingCode::NotMeasured).then(|| finding.message.clone());
    findings.retain(|finding| seen.insert((finding.code, finding.place.clone(), subject(finding))));
    findings.sort_by_cached_key(|Finding { code, place, .. }| {
        (place.switch.is_none(), place.rank, place.hostname.clone(), place.device.clone(), *code)
    });
    Verdict {
        passed: findings.is_empty(),
        steps,
        findings,
        skipped: acceptance.skipped.clone(),
        notes: vec![format!("Limits: {}.", limits_in_words(acceptance))],
        ..Verdict::default()
    }
}

pub fn limits_in_words(acceptance: &Acceptance) -> String {
    let checks = [
        (Some(Check::Data), "data intact".into()),
        (None, format!("{} each way", join(acceptance.bandwidth_limits(), " and "))),
        (
            Some(Check::Latency),
            format!("{} for {}", join(acceptance.latency_limits(), " and "), acceptance.ports.timed_in_words()),
        ),
        (Some(Check::Stalls), "no stalls".into()),
        (Some(Check::Counters), format!("{}, no link errors", join(acceptance.retransmit_limits(), " and "))),
        (None, "ports trained as their peers".into()),
        (Some(Check::Pcie), "PCIe links likewise".into()),
    ];
    join(
        checks.into_iter().filter(|(check, _)| check.is_none_or(|check| acceptance.has(check))).map(|(_, text)| text),
        "; ",
    )
}

/// What a verdict means for the exit status. The verdict is the last word, so the error has none.
pub fn check_passed(verdict: &Verdict) -> Result<()> {
    if verdict.passed { Ok(()) } else { Err(Error::new(Kind::Unmet, "")) }
}
