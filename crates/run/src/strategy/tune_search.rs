//! The search of `tune`: a pattern search along one setting at a time, within a budget of runs.

use std::collections::BTreeMap;

use model::plan::tuning::{Knob, Settings};
use model::stats::median;

/// A gain must be more than this, so that noise does not lead the search.
const NOISE: f64 = 0.02;
/// The share of the best that cheaper settings must reach.
const NEAR_BEST: f64 = 0.95;
/// Twice, and clear of the doubling that twice the depth brings where latency sets the rate.
const CLIFF: f64 = 2.1;
const FEWEST_TRIES: usize = 8;
const MOST_TRIES: usize = 60;
/// The candidates that are confirmed before the objective is given up.
const MOST_CANDIDATES: usize = 4;
/// Where the search starts: near the top of most cards' curves, on one core.
const START: Settings = [256, 8, 16, u32::MAX, 1, 1];
/// Cores cost most, and then the memory of queue pairs and of their queues.
const BY_COST: [Knob; 3] = [Knob::Threads, Knob::Qps, Knob::Depth];

/// One run's messages a second, and its latency over what the objective allows, where that is missed.
#[derive(Clone, Copy)]
pub struct Reading {
    pub rate: f64,
    pub excess: Option<f64>,
}

impl Reading {
    /// Any that meets the objective is above any that does not.
    fn score(&self) -> f64 {
        self.excess.map_or(self.rate, |excess| -excess)
    }
}

/// An index into each knob's values.
type Point = [usize; 6];

/// The knob in which they differ, and each one's settings and rate, the lower value first.
pub type Neighbours = (Knob, [(Settings, f64); 2]);

pub struct Found {
    /// `None` where nothing met the objective.
    pub best_and_cheapest: Option<[Settings; 2]>,
    pub cliffs: Vec<Neighbours>,
}

/// `measure` gives `None` for settings that cannot run.
pub struct Search<M> {
    ranges: [Vec<u32>; 6],
    confirmations: u32,
    measure: M,
    tried: BTreeMap<Point, Option<Reading>>,
    tries_left: usize,
}

/// How many cases a sweep of all these values would run.
pub fn grid_size(ranges: &[Vec<u32>; 6]) -> usize {
    let within = |knob: Knob, depth: &u32| ranges[knob as usize].iter().filter(|value| *value <= depth).count();
    let queues = ranges[Knob::Depth as usize]
        .iter()
        .map(|depth| within(Knob::PostList, depth) * within(Knob::SignalEvery, depth));
    ranges[Knob::Inline as usize..].iter().fold(queues.sum(), |size, values| size.saturating_mul(values.len()))
}

impl<E, M: FnMut(Settings) -> Result<Option<Reading>, E>> Search<M> {
    /// With the two confirmations, it takes a fifth of a sweep's runs at most, unless that is very few.
    pub fn new(ranges: [Vec<u32>; 6], confirmations: u32, measure: M) -> Self {
        let tries_left =
            (grid_size(&ranges) / 5).saturating_sub(2 * confirmations as usize + 1).clamp(FEWEST_TRIES, MOST_TRIES);
        Self { ranges, confirmations, measure, tried: BTreeMap::new(), tries_left }
    }

    fn settings(&self, point: Point) -> Settings {
        std::array::from_fn(|knob| self.ranges[knob][point[knob]])
    }

    /// The highest value up to `most`, or else the lowest.
    fn index_within(&self, knob: Knob, most: u32) -> usize {
        self.ranges[knob as usize].partition_point(|value| *value <= most).saturating_sub(1)
    }

    /// A shallower queue would stand empty under the same lists and signaling, so those shrink with it.
    fn moved(&self, mut point: Point, knob: Knob, index: usize) -> Point {
        let is_shallower = knob == Knob::Depth && index < point[knob as usize];
        point[knob as usize] = index;
        if is_shallower { self.fitted(point) } else { point }
    }

    fn fitted(&self, mut point: Point) -> Point {
        let quarter = self.settings(point)[Knob::Depth as usize] / 4;
        for knob in [Knob::PostList, Knob::SignalEvery] {
            point[knob as usize] = point[knob as usize].min(self.index_within(knob, quarter));
        }
        point
    }

    /// `None` too once only `spare` tries are left.
    fn reading(&mut self, point: Point, spare: usize) -> Result<Option<Reading>, E> {
        if !self.tried.contains_key(&point) && self.tries_left > spare {
            let settings = self.settings(point);
            let reading = (self.measure)(settings)?;
            self.tries_left -= usize::from(reading.is_some());
            self.tried.insert(point, reading);
        }
        Ok(self.tried.get(&point).copied().flatten())
    }

    /// Those that ran, the best first.
    fn ranking(&self) -> Vec<(Point, f64)> {
        let mut scores: Vec<_> =
            self.tried.iter().filter_map(|(point, reading)| Some((*point, reading.as_ref()?.score()))).collect();
        scores.sort_by(|a, b| b.1.total_cmp(&a.1));
        scores
    }

    /// Moves along one knob for as long as that gains.
    fn climb(&mut self, (point, score): &mut (Point, f64), knob: Knob, stride: isize, spare: usize) -> Result<(), E> {
        let last = self.ranges[knob as usize].len() - 1;
        let from = *point;
        // A missed objective calls for less in flight.
        for step in if *score < 0.0 { [-stride, stride] } else { [stride, -stride] } {
            loop {
                let next = self.moved(*point, knob, point[knob as usize].saturating_add_signed(step).min(last));
                match self.reading(next, spare)?.map(|reading| reading.score()) {
                    Some(gained) if gained > *score + NOISE * score.abs() => (*point, *score) = (next, gained),
                    _ => break,
                }
            }
            if *point != from {
                break;
            }
        }
        Ok(())
    }

    fn ascend(&mut self) -> Result<(), E> {
        let start = self.fitted(Knob::ALL.map(|knob| self.index_within(knob, START[knob as usize])));
        let depths = 0..self.ranges[Knob::Depth as usize].len();
        let lowest = depths.map(|depth| self.moved([0; 6], Knob::Depth, depth));
        // The devices may not allow that much.
        for point in [start].into_iter().chain(lowest.collect::<Vec<_>>()) {
            if self.reading(point, 0)?.is_some() {
                break;
            }
        }
        let Some(mut best) = self.ranking().first().copied() else { return Ok(()) };
        let spare = (self.tries_left / 5).min(6);
        for stride in [2].into_iter().chain(std::iter::repeat(1)) {
            let before = best.0;
            Knob::ALL.into_iter().try_for_each(|knob| self.climb(&mut best, knob, stride, spare))?;
            if stride == 1 && best.0 == before {
                break;
            }
        }
        Ok(())
    }

    fn near_best(&self, least: f64) -> Vec<Point> {
        let mut points: Vec<_> =
            self.ranking().into_iter().filter(|(_, score)| *score >= least).map(|(point, _)| point).collect();
        points.sort_by_key(|point| BY_COST.map(|knob| point[knob as usize]));
        points
    }

    /// Bisects each costly knob for the least that still reaches `least`.
    fn cheapen(&mut self, least: f64) -> Result<(), E> {
        for knob in BY_COST {
            let point = self.near_best(least)[0];
            let (mut low, mut high) = (0, point[knob as usize]);
            // Most often the next lower is too low already.
            let mut middle = high.saturating_sub(1);
            while low < high {
                match self.reading(self.moved(point, knob, middle), 0)? {
                    Some(reading) if reading.score() >= least => high = middle,
                    _ => low = middle + 1,
                }
                middle = low.midpoint(high);
            }
        }
        Ok(())
    }

    /// Points that differ in one knob, with none tried between them.
    fn neighbours(&self) -> Vec<(Knob, [(Point, f64); 2])> {
        let rates: Vec<_> =
            self.tried.iter().filter_map(|(point, reading)| Some((*point, reading.as_ref()?.rate))).collect();
        let above = |knob: Knob, low: (Point, f64)| {
            let at = knob as usize;
            let is_above = |(high, _): &&(Point, f64)| {
                high[at] > low.0[at] && (0..6).all(|other| other == at || high[other] == low.0[other])
            };
            Some((knob, [low, *rates.iter().find(is_above)?]))
        };
        Knob::ALL.into_iter().flat_map(|knob| rates.iter().filter_map(move |low| above(knob, *low))).collect()
    }

    /// Spare tries go between points that differ too much for there to be no cliff.
    fn cliffs(&mut self) -> Result<Vec<Neighbours>, E> {
        let apart = |knob: Knob, [low, high]: &[(Point, f64); 2]| high.0[knob as usize] - low.0[knob as usize];
        let is_steep = |(knob, ends): &(Knob, [(Point, f64); 2])| {
            ends[0].1.max(ends[1].1) > ends[0].1.min(ends[1].1) * CLIFF.powi(apart(*knob, ends) as i32)
        };
        let middle = |(knob, ends): (Knob, [(Point, f64); 2])| {
            let mut point = ends[0].0;
            point[knob as usize] += apart(knob, &ends) / 2;
            point
        };
        while self.tries_left > 0
            && let Some(point) =
                self.neighbours().into_iter().filter(is_steep).map(middle).find(|point| !self.tried.contains_key(point))
        {
            self.reading(point, 0)?;
        }
        // A busy moment makes a cliff too, so the slower side gets a second try.
        for (_, [low, high]) in self.neighbours().into_iter().filter(is_steep).take(self.tries_left.max(1)) {
            let (point, rate) = if low.1 < high.1 { low } else { high };
            let settings = self.settings(point);
            self.tries_left = self.tries_left.saturating_sub(1);
            if let Some(again) = (self.measure)(settings)?.filter(|again| again.rate > rate) {
                self.tried.insert(point, Some(again));
            }
        }
        let cliffs = self.neighbours().into_iter().filter(is_steep).filter(|(knob, ends)| apart(*knob, ends) == 1);
        Ok(cliffs.map(|(knob, ends)| (knob, ends.map(|(point, rate)| (self.settings(point), rate)))).collect())
    }

    /// The median score of fresh runs, since the best of many tries was partly lucky.
    fn confirm(&mut self, point: Point) -> Result<f64, E> {
        let settings = self.settings(point);
        let readings = (0..self.confirmations).map(|_| (self.measure)(settings)).collect::<Result<Vec<_>, _>>()?;
        let scores: Vec<_> =
            readings.into_iter().map(|reading| reading.map_or(0.0, |reading| reading.score())).collect();
        let holds = 2 * scores.iter().filter(|score| **score > 0.0).count() > scores.len();
        Ok(median(scores).filter(|_| holds).unwrap_or(0.0))
    }

    fn winners(&mut self) -> Result<Option<[Point; 2]>, E> {
        let mut best = None;
        for (point, tried) in self.ranking().into_iter().take_while(|(_, score)| *score > 0.0).take(MOST_CANDIDATES) {
            let score = self.confirm(point)?;
            if score > 0.0 {
                best = Some((point, tried, score));
                break;
            }
        }
        let Some((best, tried, score)) = best else { return Ok(None) };
        let cost = |point: &Point| BY_COST.map(|knob| point[knob as usize]);
        let cheaper =
            self.near_best(NEAR_BEST * tried.min(score)).into_iter().take_while(|point| cost(point) < cost(&best));
        for (turn, point) in cheaper.take(2).enumerate() {
            if turn > 0 && self.tries_left < self.confirmations as usize {
                break;
            }
            match self.confirm(point)? {
                own if own > score => return Ok(Some([point; 2])),
                own if own >= NEAR_BEST * score => return Ok(Some([best, point])),
                _ => {}
            }
        }
        Ok(Some([best; 2]))
    }

    pub fn run(mut self) -> Result<Found, E> {
        self.ascend()?;
        if let Some((_, best)) = self.ranking().first().filter(|(_, best)| *best > 0.0) {
            self.cheapen(NEAR_BEST * best)?;
        }
        let cliffs = self.cliffs()?;
        let best_and_cheapest = self.winners()?.map(|points| points.map(|point| self.settings(point)));
        Ok(Found { best_and_cheapest, cliffs })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn doubling(most: u32) -> Vec<u32> {
        (0..=most.ilog2()).map(|power| 1 << power).collect()
    }

    fn ranges() -> [Vec<u32>; 6] {
        [doubling(1024), doubling(64), doubling(64), vec![0, 8], doubling(16), doubling(4)]
    }

    /// A simulated link, on which the least of the window, the cores and the card sets the rate.
    #[derive(Clone, Copy, Debug)]
    struct Link {
        latency_ns: f64,
        doorbell_ns: f64,
        card_ns: f64,
        slo_ns: f64,
    }

    impl Link {
        fn read(self, settings: Settings) -> Option<Reading> {
            let [depth, list, signal, inline, qps, threads] = settings.map(f64::from);
            let in_flight = (depth - (list.max(signal) - 1.0) / 2.0) * qps * threads;
            let each_ns = 10.0 + self.doorbell_ns / list + 30.0 / signal + if inline > 0.0 { 0.0 } else { 4.0 };
            let rate = (in_flight / self.latency_ns).min(threads / each_ns).min(1.0 / self.card_ns);
            let excess = Some(in_flight / rate / self.slo_ns).filter(|excess| *excess > 1.0);
            (list <= depth && signal <= depth).then_some(Reading { rate: rate * 1e9, excess })
        }

        fn best(self) -> f64 {
            let grid = ranges().iter().fold(vec![Vec::new()], |all, values| {
                all.iter().flat_map(|head| values.iter().map(move |value| [&head[..], &[*value]].concat())).collect()
            });
            let scores = grid.into_iter().filter_map(|settings| self.read(settings.try_into().unwrap()));
            scores.map(|reading| reading.score()).fold(0.0, f64::max)
        }
    }

    #[test]
    fn it_comes_near_the_best_of_simulated_links_in_few_runs() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut misses = Vec::new();
        for turn in 0..100 {
            let latency_ns = 1000.0 * 200f64.powf(random.f64());
            let slo_ns = if turn % 2 == 0 { f64::MAX } else { latency_ns * (1.5 + 8.0 * random.f64()) };
            let link = Link {
                latency_ns,
                doorbell_ns: 100.0 * random.f64(),
                card_ns: 2.0 * 500f64.powf(random.f64()),
                slo_ns,
            };
            let mut runs = 0;
            let measure = |settings| {
                let noisy = |reading: Reading| Reading { rate: reading.rate * (1.0 - 0.01 * random.f64()), ..reading };
                Ok::<_, ()>(link.read(settings).map(noisy).inspect(|_| runs += 1))
            };
            let found = Search::new(ranges(), 3, measure).run().unwrap().best_and_cheapest.unwrap();
            let [best, cheapest] = found.map(|settings| link.read(settings).unwrap().score());
            assert!(runs <= 71 && cheapest >= 0.94 * best, "{link:?}: {runs} runs, {found:?}");
            misses.extend((best < 0.95 * link.best()).then_some((link, found[0], best / link.best())));
        }
        assert!(misses.len() <= 3, "{misses:#?}");
    }

    #[test]
    fn the_cheapest_is_where_the_link_is_just_full() {
        let link = Link { latency_ns: 10_000.0, doorbell_ns: 50.0, card_ns: 400.0, slo_ns: f64::MAX };
        let found = Search::new(ranges(), 3, |settings| Ok::<_, ()>(link.read(settings))).run().unwrap();
        let [depth, _, _, _, qps, threads] = found.best_and_cheapest.unwrap()[1];
        assert_eq!((depth, qps, threads, found.cliffs.len()), (32, 1, 1, 0));
        let hopeless = Link { slo_ns: 5000.0, ..link };
        assert!(
            Search::new(ranges(), 3, |settings| Ok::<_, ()>(hopeless.read(settings)))
                .run()
                .unwrap()
                .best_and_cheapest
                .is_none()
        );
    }

    #[test]
    fn a_cliff_is_narrowed_down_to_neighbours() {
        let measure = |settings: Settings| {
            Ok::<_, ()>(Some(Reading { rate: if settings[Knob::Qps as usize] > 2 { 1.0 } else { 10.0 }, excess: None }))
        };
        let cliffs = Search::new(ranges(), 3, measure).run().unwrap().cliffs;
        let [(knob, [(low, _), (high, _)])] = cliffs[..] else { panic!("{} cliffs", cliffs.len()) };
        assert_eq!((knob, low[knob as usize], high[knob as usize]), (Knob::Qps, 2, 4));
    }
}
