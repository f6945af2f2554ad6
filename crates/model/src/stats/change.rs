//! Whether two sets of runs differ. The evidence is a run, never a single sample.
//!
//! Welch's interval on the logarithms gives an interval on the ratio of the geometric means.

use serde::Serialize;
use statrs::distribution::{ContinuousCDF, StudentsT};

/// The most repeats that are ever suggested.
pub const MOST_REPEATS: u32 = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum ChangeKind {
    Regressed,
    Improved,
    Unchanged,
    Inconclusive,
}

impl std::fmt::Display for ChangeKind {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Criteria {
    /// A smaller change, as a share, does not matter.
    pub threshold: f64,
    /// The chance that this one interval misses the truth.
    pub risk: f64,
    pub more_is_better: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Change {
    pub baseline: f64,
    pub candidate: f64,
    /// Around candidate over baseline. Two single runs give none.
    pub interval: Option<(f64, f64)>,
    pub verdict: ChangeKind,
    /// How many runs on each side would settle an inconclusive change, if they spread as these do.
    pub repeats_to_settle: Option<u32>,
}

#[derive(Clone, Copy)]
struct Logs {
    count: f64,
    mean: f64,
    variance: Option<f64>,
}

impl Logs {
    fn of(values: &[f64]) -> Self {
        let count = values.len() as f64;
        let logs = || values.iter().map(|value| value.max(1e-12).ln());
        let mean = logs().sum::<f64>() / count;
        let variance = (count > 1.0).then(|| logs().map(|log| (log - mean).powi(2)).sum::<f64>() / (count - 1.0));
        Self { count, mean, variance }
    }
}

fn interval(before: Logs, after: Logs, risk: f64) -> Option<(f64, f64)> {
    let (variance, freedom) = match (before.variance, after.variance) {
        (Some(a), Some(b)) => {
            let a = (a / before.count).max(1e-30);
            let b = (b / after.count).max(1e-30);
            (a + b, (a + b).powi(2) / (a * a / (before.count - 1.0) + b * b / (after.count - 1.0)))
        }
        // A single run is taken to spread as the other side's do.
        (a, b) => (a.or(b)? * (1.0 / before.count + 1.0 / after.count), before.count + after.count - 2.0),
    };
    let margin = StudentsT::new(0.0, 1.0, freedom).ok()?.inverse_cdf(1.0 - risk / 2.0) * variance.sqrt();
    let bound = |margin: f64| (after.mean - before.mean + margin).min(700.0).exp();
    Some((bound(-margin), bound(margin)))
}

impl Criteria {
    /// By more than the threshold, whether or not that could be chance.
    pub fn looks_worse(&self, was: f64, is: f64) -> bool {
        if self.more_is_better { is < was * (1.0 - self.threshold) } else { is > was * (1.0 + self.threshold) }
    }

    fn judge(&self, before: Logs, after: Logs) -> ChangeKind {
        let Some((low, high)) = interval(before, after, self.risk) else { return ChangeKind::Inconclusive };
        let ratio = (after.mean - before.mean).exp();
        if (low > 1.0 || high < 1.0) && (ratio - 1.0).abs() > self.threshold {
            if (ratio > 1.0) == self.more_is_better { ChangeKind::Improved } else { ChangeKind::Regressed }
        } else if low >= 1.0 - self.threshold && high <= 1.0 + self.threshold {
            ChangeKind::Unchanged
        } else {
            ChangeKind::Inconclusive
        }
    }

    /// Each side has at least one run.
    pub fn compare(&self, baseline: &[f64], candidate: &[f64]) -> Change {
        let before = Logs::of(baseline);
        let after = Logs::of(candidate);
        let verdict = self.judge(before, after);
        let spread = if verdict == ChangeKind::Inconclusive { before.variance.or(after.variance) } else { None };
        let settles = |repeats: &u32| {
            let grown = |logs: Logs| Logs {
                count: logs.count.max((*repeats).into()),
                variance: logs.variance.or(spread),
                ..logs
            };
            self.judge(grown(before), grown(after)) != ChangeKind::Inconclusive
        };
        let tries = std::iter::successors(Some(2), |repeats| Some(repeats + 1 + repeats / 10));
        Change {
            baseline: before.mean.exp(),
            candidate: after.mean.exp(),
            interval: interval(before, after, self.risk),
            verdict,
            repeats_to_settle: spread.and_then(|_| tries.take_while(|repeats| *repeats <= MOST_REPEATS).find(settles)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const RATE: Criteria = Criteria { threshold: 0.05, risk: 0.05, more_is_better: true };

    #[test]
    fn the_interval_is_welchs() {
        // Logarithms 1 apart with variance 1: t(4) = 2.7764, and the standard error is the root of 2/3.
        let (low, high) =
            RATE.compare(&[0.0, 1.0, 2.0].map(f64::exp), &[1.0, 2.0, 3.0].map(f64::exp)).interval.unwrap();
        assert!((low.ln() + 1.2670).abs() < 1e-3 && (high.ln() - 3.2670).abs() < 1e-3, "{low} {high}");
    }

    #[test]
    fn each_verdict_is_reached() {
        let steady = [100.0, 100.5, 99.5];
        let verdict =
            |criteria: Criteria, factor: f64| criteria.compare(&steady, &steady.map(|run| run * factor)).verdict;
        assert_eq!(
            [0.9, 1.1, 1.02].map(|factor| verdict(RATE, factor)),
            [ChangeKind::Regressed, ChangeKind::Improved, ChangeKind::Unchanged]
        );
        assert_eq!(verdict(Criteria { more_is_better: false, ..RATE }, 1.1), ChangeKind::Regressed);
        assert_eq!(RATE.compare(&[100.0], &[1.0]).verdict, ChangeKind::Inconclusive);
        assert_eq!(RATE.compare(&steady, &[50.0]).verdict, ChangeKind::Regressed);
        assert_eq!(RATE.compare(&[7.0; 3], &[7.0; 3]).verdict, ChangeKind::Unchanged);
    }

    #[test]
    fn the_suggested_repeats_settle_it() {
        let noisy = [90.0, 110.0];
        let change = RATE.compare(&noisy, &noisy);
        let many = noisy.repeat(change.repeats_to_settle.unwrap() as usize / 2);
        assert_eq!(
            (change.verdict, RATE.compare(&many, &many).verdict),
            (ChangeKind::Inconclusive, ChangeKind::Unchanged)
        );
    }

    #[test]
    fn noise_alone_raises_an_alarm_no_more_often_than_the_risk() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut runs = || [(); 5].map(|()| (random.f64() + random.f64()).exp());
        let alarms = (0..1000).filter(|_| RATE.compare(&runs(), &runs()).verdict == ChangeKind::Regressed).count();
        assert!((5..=35).contains(&alarms), "{alarms}");
    }
}
