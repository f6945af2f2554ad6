//! A link has errors after FEC, or many more before it than its peers.

use model::report::{Finding, FindingCode, Severity};
use model::units::counted;

use crate::acceptance::Ports;
use crate::peers::odd::lower_medians;

/// OCI's health check fails a link above this. Lanes of 100 Gbit/s may all be above it, and are then held to each other.
const MOST_RAW_RATE: f64 = 1e-7;
const TIMES_THE_USUAL: f64 = 10.0;
/// RS-FEC gives up at about twenty times this.
const MOST_RAW_RATE_OF_ANY: f64 = 1e-5;
const REMEDY: &str = "clean, reseat or replace its cable or its transceivers";

pub fn find(ports: &Ports) -> Vec<Finding> {
    let usual =
        lower_medians(ports.audited().filter_map(|(port, health)| Some((port.model(), health.raw_bit_error_rate?))));
    let mut findings = Vec::new();
    for (port, health) in ports.audited() {
        let finding = match (health.errors_after_fec, health.raw_bit_error_rate) {
            (Some(count @ 1..), _) => {
                let errors = counted(count, "error");
                let seen = format!("{errors} got past FEC in this run, where none is allowed");
                Finding::fail(FindingCode::Fec, seen).with_figures(errors, "none")
            }
            (_, Some(rate)) if rate > MOST_RAW_RATE => raw_errors(rate, usual[&port.model()]),
            _ => continue,
        };
        findings.push(finding.with_remedy(REMEDY).at(port.place.clone()));
    }
    findings
}

fn raw_errors(rate: f64, usual: f64) -> Finding {
    let limit = (TIMES_THE_USUAL * usual).clamp(MOST_RAW_RATE, MOST_RAW_RATE_OF_ANY);
    if rate > limit {
        let seen = format!("FEC corrected {rate:.1e} of the bits, where the limit is {limit:.1e}");
        return Finding::fail(FindingCode::Fec, seen).with_figures(format!("{rate:.1e}"), format!("{limit:.1e}"));
    }
    let seen =
        format!("FEC corrected more than {MOST_RAW_RATE:.0e} of the bits, where the typical link has {usual:.1e}");
    Finding::new(Severity::Warn, FindingCode::Fec, seen)
        .with_figures(format!("{usual:.1e}"), format!("{MOST_RAW_RATE:.0e}"))
}
