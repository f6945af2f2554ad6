//! The bandwidth is to be a share of the line, and the device has none.

use model::plan::Role;
use model::plan::acceptance::Purpose;
use model::report::{Finding, FindingCode};

use crate::acceptance::{OneWay, Symptom};

pub fn find(traffic: &OneWay) -> Vec<Symptom> {
    if traffic.finished(Purpose::Bandwidth).is_none() || traffic.least_gbits().is_some() {
        return Vec::new();
    }
    let finding = Finding::fail(FindingCode::NotMeasured, "this device has no true line rate to hold its bandwidth to")
        .with_remedy("say what it should carry, as in --expect 'gbits_per_sec>=0.1'");
    Role::BOTH.map(|role| Symptom::seen_at(role, finding.clone())).into()
}
