//! A port trained below the best of its model, or below what was ordered.

use model::report::{Finding, FindingCode};

use crate::acceptance::Ports;
use crate::peers::odd::best;

const REMEDY: &str = "reseat or replace its cable, and check the switch port's speed. If it is meant to be slower, \
                      name the others in --rails";

pub fn find(ports: &Ports) -> Vec<Finding> {
    let main_rails = ports.main_rails();
    // Links train down and never up, so however few are the fastest, they show what all could do.
    let fastest = best(ports.cards().filter_map(|port| Some((port.model(), port.facts.link_gbits?))), |gbits| gbits);
    let mut findings = Vec::new();
    for port in ports.cards() {
        let Some(gbits) = port.facts.link_gbits else { continue };
        let (expected, whose) = match ports.acceptance.required.gbits {
            Some(required) if main_rails.contains(&port.rail) => (required, "--require has"),
            _ => (fastest[&port.model()], "others of its model have"),
        };
        if gbits < expected {
            findings.push(below(gbits, port.facts.link_width, expected, whose).at(port.place.clone()));
        }
    }
    findings
}

pub(super) fn below(gbits: f64, lanes: Option<u8>, expected: f64, whose: &str) -> Finding {
    let lanes = lanes.map(|width| format!(" on {width} lanes")).unwrap_or_default();
    let seen = format!("the port trained at {gbits} Gbit/s{lanes}, where {whose} {expected}");
    Finding::fail(FindingCode::LinkRate, seen)
        .with_figures(format!("{gbits} Gbit/s"), format!("{expected} Gbit/s"))
        .with_remedy(REMEDY)
}
