//! A rail was slower than the others of its run. That alone fails nothing.

use model::report::{Finding, FindingCode, Outcome, Place, Severity};

use crate::lagging::RailFigures;

pub fn find(outcome: &Outcome) -> Vec<Finding> {
    let Some(rails) = RailFigures::of(outcome) else { return Vec::new() };
    let typical = rails.metric.format(rails.peers.typical);
    let mut findings = Vec::new();
    for (rail, figure) in outcome.rails.iter().zip(rails.figures) {
        // A soak marks a rail that lagged in any interval, so the mark decides and not the total.
        let (true, Some(figure)) = (rail.lags, figure) else { continue };
        let figure = rails.metric.format(figure);
        let seen = format!("{} has {figure}, where the typical rail has {typical}", rail.name());
        findings.push(
            Finding::new(Severity::Warn, FindingCode::Slow, seen)
                .at(Place { device: rail.client_device.clone(), ..Place::of_case(&outcome.name) })
                .with_figures(figure, &typical)
                .with_remedy("run it alone with -d, and check its link rate, cable and PCIe slot at both ends"),
        );
    }
    findings
}
