//! A card, or a bridge above it, has counted PCIe errors.

use model::plan::acceptance::Check;
use model::report::{Finding, FindingCode, Severity};
use model::units::counted;

use crate::acceptance::Ports;

/// A sound link corrects an error now and then, and a bad one thousands a second.
const MOST_CORRECTED: u64 = 100;
const REMEDY: &str = "see which function dmesg names, and reseat the card or its riser";

pub fn find(ports: &Ports) -> Vec<Finding> {
    let mut findings = Vec::new();
    for (port, health) in ports.audited().filter(|_| ports.acceptance.has(Check::Pcie)) {
        let finding = match (health.corrected_pcie_errors, health.uncorrected_pcie_errors) {
            (Some(count), _) if count > MOST_CORRECTED => {
                let seen = format!(
                    "its way over PCIe corrected {count} errors in this run, where the limit is {MOST_CORRECTED}"
                );
                Finding::fail(FindingCode::Pcie, seen).with_figures(counted(count, "corrected error"), MOST_CORRECTED)
            }
            // It may be long past, and the card has worked since.
            (_, Some(count @ 1..)) => {
                let errors = counted(count, "uncorrected error");
                let seen = format!("its way over PCIe has had {errors} since the host started");
                Finding::new(Severity::Warn, FindingCode::Pcie, seen).with_figures(errors, "none")
            }
            _ => continue,
        };
        findings.push(finding.with_remedy(REMEDY).at(port.place.clone()));
    }
    findings
}
