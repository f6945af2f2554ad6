//! A port's counters could not have shown a fault, so their silence is no pass.

use model::hardware::{CounterKind, shm};
use model::report::{Finding, FindingCode, Severity};
use model::units::join;

use crate::acceptance::{OneWay, Symptom};

pub fn find(traffic: &OneWay) -> Vec<Symptom> {
    let mut symptoms = Vec::new();
    for (role, counters) in traffic.counters() {
        let stuck = join(CounterKind::LinkErrors.stuck(&counters), ", ");
        // Shared memory loses nothing, and software has no cable to count the errors of.
        let is_blind = |kind: CounterKind| kind.total(&counters).is_none();
        let blind_to_loss = is_blind(CounterKind::Retransmits) && !counters.contains_key(shm::RNR_WAITS);
        let blind_to_errors = is_blind(CounterKind::LinkErrors) && !traffic.acceptance.ports.is_software;
        let hides_loss = blind_to_loss && !CounterKind::Retransmits.is_lacked_by_driver(&counters);
        let hides_errors = blind_to_errors && !CounterKind::LinkErrors.is_lacked_by_driver(&counters);
        let finding = if !stuck.is_empty() {
            Finding::fail(FindingCode::NotMeasured, format!("error counters have stopped at their maximum ({stuck})"))
                .with_remedy("clear them with `perfquery -R`")
        } else if hides_loss || hides_errors {
            let seen = "the port shows no counters of retransmits or of link errors: the driver has none, or a \
                        container hides them";
            Finding::fail(FindingCode::NotMeasured, seen).with_remedy("waive them with --skip counters")
        } else if blind_to_loss || blind_to_errors {
            let what = if blind_to_loss { "retransmits" } else { "link errors" };
            Finding::new(Severity::Note, FindingCode::NotMeasured, format!("the driver does not count {what}"))
        } else {
            continue;
        };
        symptoms.push(Symptom::seen_at(role, finding));
    }
    symptoms
}
