//! A port counted errors of its link.

use model::hardware::CounterKind;
use model::report::{Finding, FindingCode};
use model::units::join;

use crate::acceptance::{OneWay, Symptom};

pub fn find(traffic: &OneWay) -> Vec<Symptom> {
    let mut symptoms = Vec::new();
    for (role, counters) in traffic.all_counters() {
        let errors = join(CounterKind::LinkErrors.raised(&counters), ", ");
        if !errors.is_empty() {
            let seen = format!("the port counted errors ({errors}), where none is allowed");
            let finding = Finding::fail(FindingCode::LinkErrors, seen)
                .with_figures(errors, "none")
                .with_remedy("reseat or replace its cable, or try another switch port");
            symptoms.push(Symptom::seen_at(role, finding));
        }
    }
    symptoms
}
