//! The rails of one run that are slower than their peers.

use model::plan::{Metric, Scenario};
use model::report::{Outcome, Rail, WarningCode, WarningKind};

use crate::peers::{Peers, Tolerance};

pub(crate) struct RailFigures {
    pub metric: Metric,
    /// One for each rail that ended well.
    pub figures: Vec<Option<f64>>,
    pub peers: Peers,
}

impl RailFigures {
    pub fn of(outcome: &Outcome) -> Option<Self> {
        // A search has no answer for each rail, but each of its steps is a load.
        let scenario = if outcome.scenario == Scenario::Capacity { Scenario::Load } else { outcome.scenario };
        let metric = Metric::main(scenario, &outcome.params);
        let figure = |rail: &Rail| {
            Outcome { status: rail.status, ..outcome.part(rail.flow, rail.latency.clone()) }.figure(metric)
        };
        let figures: Vec<_> = outcome.rails.iter().map(figure).collect();
        let is_software = outcome.rails.iter().any(|rail| rail.is_ok() && rail.line_gbits_per_sec.is_none());
        let tolerance = Tolerance { given: None, is_software }.of(metric);
        let peers = Peers::of(metric, figures.iter().flatten().copied().collect(), tolerance)?;
        Some(Self { metric, figures, peers })
    }
}

/// Marks the rails that lag, and warns of them. Rails without their line rates are taken for software.
pub fn find_lagging(outcome: &mut Outcome) {
    let Some(RailFigures { metric, figures, peers }) = RailFigures::of(outcome) else { return };
    let mut lagging = Vec::new();
    for (rail, figure) in outcome.rails.iter_mut().zip(figures) {
        rail.lags = false;
        if let Some(figure) = figure.filter(|figure| peers.is_slow(*figure)) {
            rail.lags = true;
            lagging.push(format!("{} has {}", rail.name(), metric.format(figure)));
        }
    }
    outcome.warnings.retain(|warning| warning.code != WarningCode::RailLags);
    if !lagging.is_empty() {
        outcome.warn(WarningKind::RailLags { rails: lagging.join(", "), typical: metric.format(peers.typical) });
    }
}

#[cfg(test)]
mod tests {
    use model::plan::{Case, Params};
    use model::report::{Status, Throughput};

    use super::*;

    fn lags(gbits: &[u64], line_gbits_per_sec: Option<f64>) -> Vec<bool> {
        let mut outcome = Outcome::new(&Case::new(Scenario::Bw, Params::default()));
        for gbits in gbits {
            let alone = Outcome { flow: Throughput::new(1, *gbits, 8), ..outcome.clone() };
            outcome.rails.push(Rail { line_gbits_per_sec, ..Rail::of(["c".into(), "s".into()], alone) });
        }
        find_lagging(&mut outcome);
        find_lagging(&mut outcome);
        let lags: Vec<_> = outcome.rails.iter().map(|rail| rail.lags).collect();
        assert_eq!((outcome.status, outcome.warnings.len()), (Status::Ok, usize::from(lags.contains(&true))));
        lags
    }

    #[test]
    fn a_rail_that_is_15_percent_slow_lags_on_a_card_and_not_in_software() {
        assert_eq!(lags(&[100, 85, 97], Some(100.0)), [false, true, false]);
        assert_eq!(lags(&[100, 85, 97], None), [false; 3]);
        assert_eq!(lags(&[100, 50], None), [false, true]);
    }
}
