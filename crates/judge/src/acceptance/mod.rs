//! The verdict of `accept`, and what that of `mesh accept` shares with it.

mod blame;
mod hindrance;
mod link;
pub(crate) mod loss;
mod reading;
mod subjects;
pub mod turns;

use model::error::Result;
use model::plan::acceptance::{Acceptance, Check};
use model::report::{Verdict, exit_status};
use model::units::join;

pub(crate) use self::blame::{Blame, conclude, is_told_once};
pub use self::hindrance::Hindrance;
pub use self::link::{Cable, link_verdict, unmeasured_verdict};
pub use self::reading::{Reading, Symptom};
pub(crate) use self::subjects::{OneWay, Ports, RailPort, model_of};

pub fn limits_in_words(acceptance: &Acceptance) -> String {
    let mut limits = Vec::new();
    if acceptance.has(Check::Data) {
        limits.push("data intact".into());
    }
    limits.push(format!("{} each way, and two thirds of that in reads", join(acceptance.bandwidth_limits(), " and ")));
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
        let given = join(acceptance.retransmit_limits(), " and ");
        let retransmits = if given.is_empty() { "no more retransmits than their peers".into() } else { given };
        limits.push(format!("{retransmits}, no link errors"));
    }
    limits.push("ports trained as their peers".into());
    if acceptance.has(Check::Pcie) {
        limits.push("PCIe links likewise".into());
    }
    if acceptance.has(Check::Audit) {
        limits.push("no card or setting that stands out".into());
    }
    limits.extend(Some(acceptance.required.in_words()).filter(|words| !words.is_empty()));
    limits.join("; ")
}

/// The verdict is the last word, so the error has none.
pub fn check_passed(verdict: &Verdict) -> Result<()> {
    exit_status(&verdict.findings, |_| String::new())
}
