//! The process may use no core near a card. That alone fails nothing.

use model::report::{Finding, FindingCode, Severity};

use crate::acceptance::Ports;

pub fn find(ports: &Ports) -> Vec<Finding> {
    let seen = "the process may use no core of the card's NUMA node, so it polled from another, which may cost speed";
    let finding = Finding::new(Severity::Warn, FindingCode::Numa, seen)
        .with_figures("far cores", "a core of the card's node")
        .with_remedy("give it cores on every socket, as with `srun --exclusive --cpu-bind=none`");
    let far = ports.audited().filter(|(_, health)| health.has_only_far_cores);
    far.map(|(port, _)| finding.clone().at(port.place.clone())).collect()
}
