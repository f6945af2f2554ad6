//! What "slower than its peers" means, for the rails of a run, the flows of a mesh and the ports of a fabric.

#[cfg(test)]
mod agreement;
pub(crate) mod odd;

use std::collections::HashMap;
use std::hash::Hash;

use model::plan::Metric;
use model::report::DeviceFacts;
use model::stats::median;

/// The least noise that is assumed, as a share of the figure.
pub(crate) const LEAST_NOISE: f64 = 0.005;
/// The standard deviation of normal noise is this many times its median deviation.
const DEVIATIONS_IN_A_SIGMA: f64 = 1.4826;

/// How far below its peers a figure may be.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tolerance {
    /// From `--tolerance`.
    pub given: Option<f64>,
    pub is_software: bool,
}

impl Tolerance {
    /// A line sets a card's bandwidth, so healthy cards agree closely.
    pub const ON_A_LINE: f64 = 0.07;
    /// The processor sets the pace of software and of empty messages, and a latency grows with each switch.
    pub const OTHERWISE: f64 = 0.25;

    pub fn on<'a>(given: Option<f64>, devices: impl IntoIterator<Item = &'a DeviceFacts>) -> Self {
        Self { given, is_software: devices.into_iter().any(|device| device.software || device.simulated) }
    }

    /// As a share of the typical figure.
    pub fn of(self, metric: Metric) -> f64 {
        let is_set_by_the_line = metric == Metric::GbitsPerSec && !self.is_software;
        self.given.unwrap_or(if is_set_by_the_line { Self::ON_A_LINE } else { Self::OTHERWISE })
    }
}

/// The figures of things that should be alike.
#[derive(Clone, Copy, Debug)]
pub struct Peers {
    metric: Metric,
    tolerance: f64,
    /// The median of the best group, which need not be the largest: one slow host of four spoils half of the flows.
    pub typical: f64,
    /// That group's standard deviation, as a share of `typical`.
    pub noise: f64,
}

/// Below 1 where `figure` is the worse.
fn ratio(metric: Metric, figure: f64, reference: f64) -> f64 {
    if metric.more_is_better() { figure / reference } else { reference / figure }
}

/// Whether a figure that is this share of its limit misses it by more than chance would.
pub(crate) fn is_beyond_noise(share_of_limit: f64, noise: f64) -> bool {
    // As a factor, so that no amount of noise excuses every figure.
    share_of_limit * (1.0 + noise) < 1.0
}

impl Peers {
    /// `None` if there are no figures.
    pub fn of(metric: Metric, mut figures: Vec<f64>, tolerance: f64) -> Option<Self> {
        figures.sort_by(|a, b| if metric.more_is_better() { b.total_cmp(a) } else { a.total_cmp(b) });
        // The very best may be lucky, and more of them where the figures are noisy enough to need a wide tolerance.
        let lucky = figures.len() as f64 * tolerance.clamp(0.1, Tolerance::OTHERWISE);
        let near_best = *figures.get(lucky as usize)?;
        let least_ratio = 1.0 - tolerance.max(Tolerance::ON_A_LINE);
        figures.retain(|figure| *figure == near_best || ratio(metric, *figure, near_best) >= least_ratio);
        let typical = median(figures.clone())?;
        let mut noise = LEAST_NOISE;
        if typical > 0.0 {
            let deviation = median(figures.iter().map(|figure| (figure / typical - 1.0).abs()).collect())?;
            noise = noise.max(DEVIATIONS_IN_A_SIGMA * deviation);
        }
        Some(Self { metric, tolerance, typical, noise })
    }

    /// The worst figure that is within the tolerance.
    pub fn limit(&self) -> f64 {
        let share = 1.0 - self.tolerance;
        if self.metric.more_is_better() { self.typical * share } else { self.typical / share }
    }

    pub fn is_slow(&self, figure: f64) -> bool {
        is_beyond_noise(ratio(self.metric, figure, self.limit()), self.noise)
    }
}

/// For each key, its commonest setting. Of equally common ones that is the fastest, since links train down.
pub(crate) fn commonest<K: Eq + Hash, T: Copy>(
    settings: impl Iterator<Item = (K, T)>,
    gbits: fn(T) -> f64,
) -> HashMap<K, T> {
    let mut groups = HashMap::<K, Vec<T>>::new();
    for (key, setting) in settings {
        groups.entry(key).or_default().push(setting);
    }
    let mut usual = HashMap::new();
    for (key, mut group) in groups {
        group.sort_by(|a, b| gbits(*a).total_cmp(&gbits(*b)));
        if let Some(most) = group.chunk_by(|a, b| gbits(*a) == gbits(*b)).max_by_key(|alike| alike.len()) {
            usual.insert(key, most[0]);
        }
    }
    usual
}

#[cfg(test)]
mod tests {
    use super::*;

    const CARDS: Tolerance = Tolerance { given: None, is_software: false };
    const SOFTWARE: Tolerance = Tolerance { given: None, is_software: true };

    fn slow(metric: Metric, tolerance: Tolerance, figures: &[f64]) -> Vec<f64> {
        let peers = Peers::of(metric, figures.into(), tolerance.of(metric)).unwrap();
        figures.iter().copied().filter(|figure| peers.is_slow(*figure)).collect()
    }

    #[test]
    fn a_card_is_held_closer_to_its_peers_than_software_is() {
        let gbits = [391.0, 390.0, 392.0, 370.0, 332.0, 200.0];
        assert_eq!(slow(Metric::GbitsPerSec, CARDS, &gbits), [332.0, 200.0]);
        assert_eq!(slow(Metric::GbitsPerSec, SOFTWARE, &gbits), [200.0]);
    }

    #[test]
    fn a_given_tolerance_holds_on_any_device() {
        let gbits = [100.0, 100.0, 100.0, 96.0, 60.0];
        for device in [CARDS, SOFTWARE] {
            let given = |share| Tolerance { given: Some(share), ..device };
            assert_eq!(slow(Metric::GbitsPerSec, given(0.02), &gbits), [96.0, 60.0]);
            assert_eq!(slow(Metric::GbitsPerSec, given(0.5), &gbits), [0.0; 0]);
            assert_eq!(slow(Metric::P50, given(1.0), &gbits), [0.0; 0]);
        }
    }

    #[test]
    fn the_good_ones_set_the_standard_even_where_they_are_fewer() {
        assert_eq!(slow(Metric::GbitsPerSec, CARDS, &[100.0, 100.0, 85.0, 85.0, 85.0, 85.0]), [85.0; 4]);
    }

    #[test]
    fn a_few_near_neighbours_do_not_make_the_other_latencies_slow() {
        let nanos = [&[1600.0; 2][..], &[2400.0; 13], &[4000.0]].concat();
        assert_eq!(slow(Metric::P50, CARDS, &nanos), [4000.0]);
    }

    #[test]
    fn noisy_peers_do_not_hide_one_that_is_ten_times_slower() {
        let mbits = [14.54, 22.17, 1.942, 71.95, 13.65, 38.01, 1.844, 47.25, 14.99, 33.70, 1.932, 17.06];
        assert_eq!(
            slow(Metric::GbitsPerSec, Tolerance { given: Some(0.8), ..SOFTWARE }, &mbits),
            [1.942, 1.844, 1.932]
        );
    }

    #[test]
    fn nothing_is_slow_among_zeros() {
        assert_eq!(slow(Metric::GbitsPerSec, CARDS, &[0.0, 0.0]), [0.0; 0]);
        assert_eq!(slow(Metric::GbitsPerSec, CARDS, &[9.0, 0.0]), [0.0]);
    }
}
