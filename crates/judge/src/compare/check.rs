//! One figure of one case, on both sides.

use model::plan::Metric;
use model::stats::{ChangeKind, MOST_REPEATS};
use serde::Serialize;

/// A timed run's last message is signaled out of turn, so its counts for each message wobble.
const COUNT_TOLERANCE: f64 = 0.01;

#[derive(Debug, Serialize)]
pub struct FigureCheck {
    pub metric: Metric,
    pub exact: bool,
    pub baseline: f64,
    pub candidate: f64,
    /// Candidate over baseline.
    pub ratio: Option<f64>,
    pub interval: Option<(f64, f64)>,
    pub verdict: ChangeKind,
    pub repeats_to_settle: Option<u32>,
}

/// The lowest and the highest.
pub fn range(values: &[f64]) -> (f64, f64) {
    values.iter().fold((f64::INFINITY, 0.0), |(low, high), value| (low.min(*value), high.max(*value)))
}

fn median(values: &[f64]) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted.get(sorted.len() / 2).copied().unwrap_or(0.0)
}

impl FigureCheck {
    pub fn exact(metric: Metric, baseline: f64, candidate: f64, verdict: ChangeKind) -> Self {
        let ratio = (baseline > 0.0).then(|| candidate / baseline);
        Self { metric, exact: true, baseline, candidate, ratio, interval: None, verdict, repeats_to_settle: None }
    }

    /// For an inconclusive one.
    pub fn what_would_settle(&self) -> String {
        match (self.interval, self.repeats_to_settle) {
            (None, _) => "single runs show no spread; measure with --repeat 5".into(),
            (_, Some(repeats)) => format!("about {repeats} repeats on each side would settle {}", self.metric),
            (_, None) => format!("over {MOST_REPEATS} repeats would be needed; change --threshold"),
        }
    }

    /// `None` where counts cannot tell: that a link has begun to lose is a finding, and how much it loses is chance.
    pub fn of_counts(metric: Metric, before: &[f64], after: &[f64]) -> Option<Self> {
        let baseline = median(before);
        let candidate = median(after);
        let margin = 1.0 + COUNT_TOLERANCE;
        let verdict = match metric {
            Metric::Retransmits | Metric::LostMessages => match (baseline > 0.0, candidate > 0.0) {
                (true, true) => return None,
                (true, false) => ChangeKind::Improved,
                (false, true) => ChangeKind::Regressed,
                (false, false) => ChangeKind::Unchanged,
            },
            _ if range(after).0 > range(before).1 * margin => ChangeKind::Regressed,
            _ if range(before).0 > range(after).1 * margin => ChangeKind::Improved,
            _ => ChangeKind::Unchanged,
        };
        Some(Self::exact(metric, baseline, candidate, verdict))
    }
}
