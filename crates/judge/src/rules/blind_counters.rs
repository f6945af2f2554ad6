//! A port's counters could not have shown a fault, so their silence is no pass.

use model::hardware::{CounterKind, shm};
use model::report::{Finding, FindingCode};
use model::units::join;

use crate::acceptance::{OneWay, Symptom};

pub fn find(traffic: &OneWay) -> Vec<Symptom> {
    let mut symptoms = Vec::new();
    for (role, counters) in traffic.counters() {
        let stuck = join(CounterKind::LinkErrors.stuck(&counters), ", ");
        // Shared memory loses nothing, and software has no cable to count the errors of.
        let hides_loss = CounterKind::Retransmits.total(&counters).is_none() && !counters.contains_key(shm::RNR_WAITS);
        let hides_errors = CounterKind::LinkErrors.total(&counters).is_none() && !traffic.acceptance.ports.is_software;
        let finding = if !stuck.is_empty() {
            Finding::fail(FindingCode::NotMeasured, format!("error counters have stopped at their maximum ({stuck})"))
                .with_remedy("clear them with `perfquery -R`")
        } else if hides_loss || hides_errors {
            let seen = "the port shows no counters of retransmits or of link errors: the driver has none, or a \
                        container hides them";
            Finding::fail(FindingCode::NotMeasured, seen).with_remedy("waive them with --skip counters")
        } else {
            continue;
        };
        symptoms.push(Symptom::seen_at(role, finding));
    }
    symptoms
}
