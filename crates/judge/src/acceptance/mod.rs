//! The verdict of `accept`, and what that of `mesh accept` shares with it.

mod link;
mod reading;
mod subjects;

use std::collections::HashMap;

use model::error::Result;
use model::plan::acceptance::{Acceptance, Check};
use model::report::{Finding, FindingCode, Place, Verdict, exit_status};
use model::units::join;

pub use self::link::{link_verdict, unmeasured_verdict};
pub use self::reading::{Reading, Symptom};
pub(crate) use self::subjects::{OneWay, Ports, RailPort};

/// Whether two findings of one place are one fault. Each thing that was not measured has its own remedy.
pub(crate) fn is_same_fault(a: &Finding, b: &Finding) -> bool {
    a.code == b.code && a.severity == b.severity && (a.code != FindingCode::NotMeasured || a == b)
}

/// Orders the findings by place and gravity, and keeps the first of each fault.
pub(crate) fn conclude(acceptance: &Acceptance, all: Vec<Finding>, steps: u32) -> Verdict {
    let mut by_place = HashMap::<&Place, Vec<&Finding>>::new();
    let mut findings = Vec::new();
    for finding in &all {
        let known = by_place.entry(&finding.place).or_default();
        if !known.iter().any(|known| is_same_fault(known, finding)) {
            known.push(finding);
            findings.push(finding.clone());
        }
    }
    findings.sort_by_cached_key(|Finding { code, place, .. }| {
        (place.switch.is_none(), place.rank, place.hostname.clone(), place.device.clone(), *code)
    });
    Verdict {
        passed: !findings.iter().any(Finding::fails),
        steps,
        findings,
        skipped: acceptance.skipped.clone(),
        notes: vec![format!("Limits: {}.", limits_in_words(acceptance))],
        ..Verdict::default()
    }
}

pub fn limits_in_words(acceptance: &Acceptance) -> String {
    let mut limits = Vec::new();
    if acceptance.has(Check::Data) {
        limits.push("data intact".into());
    }
    limits.push(format!("{} each way", join(acceptance.bandwidth_limits(), " and ")));
    if acceptance.has(Check::Latency) {
        limits.push(format!(
            "{} for {}",
            join(acceptance.latency_limits(), " and "),
            acceptance.ports.timed_in_words()
        ));
    }
    if acceptance.has(Check::Stalls) {
        limits.push("no stalls".into());
    }
    if acceptance.has(Check::Counters) {
        limits.push(format!("{}, no link errors", join(acceptance.retransmit_limits(), " and ")));
    }
    limits.push("ports trained as their peers".into());
    if acceptance.has(Check::Pcie) {
        limits.push("PCIe links likewise".into());
    }
    limits.join("; ")
}

/// The verdict is the last word, so the error has none.
pub fn check_passed(verdict: &Verdict) -> Result<()> {
    exit_status(&verdict.findings, |_| String::new())
}
