//! Steps and drift in a series of figures, with the noise taken from the series itself.
//!
//! The steps come from optimal partitioning (Jackson and others, 2005): of all ways to cut the series into stretches,
//! the one with the least squared error plus a penalty for each cut. It runs on logarithms, with and without one slope
//! for all stretches, after lone outliers have been set aside.

use std::ops::Range;

use super::median;

/// Fewer say too little of the noise.
pub const FEWEST_POINTS: usize = 5;
/// The least noise that is believed, as a share.
const LEAST_NOISE: f64 = 0.001;
/// The median of the absolute value of a standard normal variable.
const NORMAL_MEDIAN: f64 = 0.6745;
/// A level must have held for this many points before later ones are measured against it.
const POINTS_OF_A_LEVEL: usize = 3;

#[derive(Debug)]
pub struct Trend {
    /// For each point, the level without the noise.
    pub levels: Vec<f64>,
    /// The first point after each step, and the step's ratio.
    pub steps: Vec<(usize, f64)>,
    /// The ratio from the first point to the last, without the steps.
    pub drift: Option<f64>,
    /// The standard deviation of one point, as a share.
    pub noise: f64,
    /// The least step that the series could show, as a share. That is one in its middle.
    pub least_change: f64,
}

/// A point's place in the series, and its logarithm.
type Point = (f64, f64);

fn noise(logs: &[f64]) -> f64 {
    let gaps: Vec<_> = logs.windows(2).map(|two| two[1] - two[0]).collect();
    let usual = median(gaps.clone()).unwrap_or(0.0);
    let sizes: Vec<_> = gaps.iter().map(|gap| (gap - usual).abs()).collect();
    let rough = median(sizes.clone()).unwrap_or(0.0) / NORMAL_MEDIAN;
    // The mean square is the steadier estimate, once the steps themselves are left out.
    let squares: Vec<_> = sizes.iter().filter(|size| **size <= 3.5 * rough).map(|size| size * size).collect();
    (squares.iter().sum::<f64>() / squares.len().max(1) as f64 / 2.0).sqrt().max(LEAST_NOISE)
}

/// A point that stands out from both sides in one direction. Nothing yet says that of the last.
fn is_outlier(logs: &[f64], at: usize, noise: f64) -> bool {
    let sides = [&logs[at.saturating_sub(3)..at], &logs[at + 1..logs.len().min(at + 4)]];
    let nearest = [sides[0].last(), sides[1].first()];
    let stands_out = |sign: f64| {
        let from_medians =
            sides.iter().filter_map(|side| median(side.to_vec())).all(|level| sign * (logs[at] - level) > 3.0 * noise);
        from_medians && nearest.iter().flatten().all(|next| sign * (logs[at] - **next) > 2.0 * noise)
    };
    at + 1 < logs.len() && (stands_out(1.0) || stands_out(-1.0))
}

/// Stretches of points, with one slope and a level for each.
struct Fit<'a> {
    points: &'a [Point],
    /// Of each stretch, and then the end of the last.
    starts: Vec<usize>,
    slope: f64,
}

impl<'a> Fit<'a> {
    /// Each stretch but the last has two points or more.
    fn partition(points: &'a [Point], slope: f64, penalty: f64) -> Self {
        let mut sums = vec![0.0];
        points.iter().for_each(|(x, y)| sums.push(sums[sums.len() - 1] + y - points[0].1 - slope * x));
        // The sum of squares is the same for every partition, so only what the levels explain is counted.
        let mut best = vec![(0.0, 0)];
        for end in 1..=points.len() {
            let starts = (0..end).filter(|start| end - start >= 2 || end == points.len());
            let cost =
                |start: usize| best[start].0 + penalty - (sums[end] - sums[start]).powi(2) / (end - start) as f64;
            let cheapest = starts.map(|start| (cost(start), start)).min_by(|a, b| a.0.total_cmp(&b.0));
            best.push(cheapest.unwrap_or((f64::INFINITY, 0)));
        }
        let mut starts: Vec<_> =
            std::iter::successors(Some(points.len()), |end| (*end > 0).then(|| best[*end].1)).collect();
        starts.reverse();
        Self { points, starts, slope }
    }

    fn stretches(&self) -> impl Iterator<Item = Range<usize>> {
        self.starts.windows(2).map(|two| two[0]..two[1])
    }

    fn centre(&self, stretch: Range<usize>) -> Point {
        let count = stretch.len() as f64;
        self.points[stretch].iter().fold((0.0, 0.0), |sum, (x, y)| (sum.0 + x / count, sum.1 + y / count))
    }

    /// Each point, less the centre of its stretch.
    fn centred(&self) -> impl Iterator<Item = Point> {
        self.stretches().flat_map(|stretch| {
            let centre = self.centre(stretch.clone());
            self.points[stretch].iter().map(move |(x, y)| (x - centre.0, y - centre.1))
        })
    }

    fn with_best_slope(self) -> Self {
        let (products, squares) = self.centred().fold((0.0, 0.0), |sum, (x, y)| (sum.0 + x * y, sum.1 + x * x));
        Self { slope: if squares > 0.0 { products / squares } else { 0.0 }, ..self }
    }

    /// Each stretch's level at the first place of the series.
    fn levels(&self) -> Vec<f64> {
        self.stretches().map(|stretch| self.centre(stretch)).map(|(x, y)| y - self.slope * x).collect()
    }

    fn cost(&self, penalty: f64) -> f64 {
        let squares: f64 = self.centred().map(|(x, y)| (y - self.slope * x).powi(2)).sum();
        squares + penalty * (self.starts.len() + usize::from(self.slope != 0.0)) as f64
    }

    fn without_steps_below(mut self, least: f64) -> Self {
        let smallest = |fit: &Self| {
            let sizes = Vec::from_iter(fit.levels().windows(2).map(|two| (two[1] - two[0]).abs()));
            (1..).zip(sizes).min_by(|a, b| a.1.total_cmp(&b.1)).filter(|(_, size)| *size < least)
        };
        while let Some((place, _)) = smallest(&self) {
            self.starts.remove(place);
        }
        self
    }
}

impl Trend {
    /// Changes by less than `threshold` are left out. `series` is how many are looked at together, since each is
    /// another chance of a false alarm. `None` for too few values.
    pub fn find(values: &[f64], threshold: f64, series: usize) -> Option<Self> {
        if values.len() < FEWEST_POINTS {
            return None;
        }
        let logs: Vec<_> = values.iter().map(|value| value.max(1e-12).ln()).collect();
        // The newest is the one in question, and must not excuse itself. It counts only if it is like the others.
        let (last, earlier) = (logs.len() - 1, noise(&logs[..logs.len() - 1]));
        let is_usual = (logs[last] - logs[last - 1]).abs() <= 3.0 * earlier;
        let noise = if is_usual { noise(&logs) } else { earlier };
        let kept = (0..logs.len()).filter(|at| !is_outlier(&logs, *at, noise));
        let points: Vec<_> = kept.map(|at| (at as f64, logs[at])).collect();
        let count = logs.len() as f64;
        let if_noise_were_known = 3.0 * count.max(20.0).ln() + 2.0 * (series.max(1) as f64).ln();
        let penalty = if_noise_were_known * (1.0 + if_noise_were_known / (1.5 * count)) * noise * noise;
        let least = threshold.ln_1p();

        let flat = Fit::partition(&points, 0.0, penalty);
        let one_line = Fit { points: &points, starts: vec![0, points.len()], slope: 0.0 };
        let sloped = [one_line, Fit { starts: flat.starts.clone(), ..flat }].map(|first| {
            (0..2).fold(first.with_best_slope(), |fit, _| Fit::partition(&points, fit.slope, penalty).with_best_slope())
        });
        let drifting = sloped.into_iter().filter(|fit| fit.slope.abs() * (count - 1.0) >= least);
        let fits = [flat].into_iter().chain(drifting).map(|fit| (fit.cost(penalty), fit));
        let fit = fits.min_by(|a, b| a.0.total_cmp(&b.0))?.1.without_steps_below(least);

        let stretch_levels = fit.levels();
        let firsts: Vec<_> = fit.stretches().skip(1).map(|stretch| points[stretch.start].0 as usize).collect();
        let level =
            |at: usize| (stretch_levels[firsts.partition_point(|first| *first <= at)] + fit.slope * at as f64).exp();
        Some(Self {
            levels: (0..logs.len()).map(level).collect(),
            steps: firsts
                .iter()
                .zip(stretch_levels.windows(2))
                .map(|(first, two)| (*first, (two[1] - two[0]).exp()))
                .collect(),
            drift: (fit.slope != 0.0).then(|| (fit.slope * (count - 1.0)).exp()),
            noise,
            least_change: (2.0 * (penalty / count).sqrt()).exp_m1(),
        })
    }

    /// The first point of the last run of points whose level is worse, by the threshold, than the best that held
    /// before them. `None` unless the newest is such a point.
    pub fn first_bad(&self, more_is_better: bool, threshold: f64) -> Option<usize> {
        let merit = |at: usize| if more_is_better { self.levels[at].ln() } else { -self.levels[at].ln() };
        let starts: Vec<_> =
            [0].into_iter().chain(self.steps.iter().map(|(first, _)| *first)).chain([self.levels.len()]).collect();
        let held = starts
            .windows(2)
            .filter(|two| two[0] == 0 || two[1] - two[0] >= POINTS_OF_A_LEVEL)
            .flat_map(|two| two[0]..two[1]);
        let best = held.max_by(|a, b| merit(*a).total_cmp(&merit(*b)))?;
        (best..self.levels.len()).rev().take_while(|at| merit(best) - merit(*at) >= threshold.ln_1p()).last()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NIGHTS: usize = 30;

    /// How many of 200 seeded series with 2% of normal noise it holds for. Each has a night of its own for `level`.
    fn count(level: impl Fn(usize, usize) -> f64, holds: impl Fn(&Trend, usize) -> bool) -> usize {
        let series = |seed: &u64| {
            let mut random = fastrand::Rng::with_seed(*seed);
            let night = random.usize(2..NIGHTS - 1);
            let mut normal =
                || (-2.0 * (1.0 - random.f64()).ln()).sqrt() * (std::f64::consts::TAU * random.f64()).cos();
            let values: Vec<_> = (0..NIGHTS).map(|at| 50.0 * level(at, night) * (1.0 + 0.02 * normal())).collect();
            holds(&Trend::find(&values, 0.05, 1).unwrap(), night)
        };
        let count = (0..200).filter(series).count();
        println!("{count} of 200");
        count
    }

    #[test]
    fn a_step_is_placed_on_its_night() {
        for ratio in [0.9, 1.1] {
            let is_placed = |trend: &Trend, night| {
                matches!(trend.steps[..], [(first, found)] if first == night && (found - ratio).abs() < 0.05)
                    && trend.drift.is_none()
                    && trend.first_bad(ratio < 1.0, 0.05) == Some(night)
                    && trend.first_bad(ratio > 1.0, 0.05).is_none()
            };
            assert!(count(|at, night| if at < night { 1.0 } else { ratio }, is_placed) >= 190);
        }
    }

    #[test]
    fn a_drift_is_found() {
        let is_found = |trend: &Trend, _| {
            trend.steps.is_empty()
                && trend.drift.is_some_and(|ratio| (ratio - 0.747).abs() < 0.04)
                && trend.first_bad(true, 0.05).is_some()
        };
        assert!(count(|at, _| 0.99f64.powi(at as i32), is_found) >= 190);
    }

    #[test]
    fn noise_and_one_bad_night_raise_no_alarm() {
        let raises_one = |trend: &Trend, _| !trend.steps.is_empty() || trend.drift.is_some();
        assert!(count(|_, _| 1.0, raises_one) <= 4);
        for bad in [0.0, 0.5, 0.9] {
            assert!(count(|at, night| if at == night { bad } else { 1.0 }, raises_one) <= 4);
        }
    }

    #[test]
    fn a_bad_newest_night_counts_and_a_recovery_clears_it() {
        let is_bad = |trend: &Trend, _| trend.first_bad(true, 0.05) == Some(NIGHTS - 1);
        assert!(count(|at, _| if at == NIGHTS - 1 { 0.85 } else { 1.0 }, is_bad) >= 190);
        let has_recovered = |trend: &Trend, _| trend.steps.len() == 2 && trend.first_bad(true, 0.05).is_none();
        assert!(count(|at, _| if (10..20).contains(&at) { 0.8 } else { 1.0 }, has_recovered) >= 190);
    }

    #[test]
    fn a_few_exact_values_are_enough() {
        assert_eq!(Trend::find(&[9.0, 9.0, 9.0, 3.0, 3.0], 0.05, 1).unwrap().first_bad(true, 0.05), Some(3));
        assert!(Trend::find(&[9.0, 9.0, 9.0, 3.0], 0.05, 1).is_none());
    }
}
