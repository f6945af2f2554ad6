//! Latency samples in constant memory.

use hdrhistogram::Histogram;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::histogram::{self, Buckets, HIGHEST_NS};

/// What a latency sample spans.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Definition {
    /// From posting a message until the peer's answer has arrived.
    RoundTrip,
    /// From posting a request until its completion is polled.
    PostToCompletion,
    /// From when a request was due, sent or not, until its completion is polled.
    DueToCompletion,
    /// From the start to the end of one step of a workload.
    Step,
    /// From the start of a KV cache's transfer until its last page has completed.
    WholeRequest,
    /// Half of a round trip. Only results imported from perftest have it.
    HalfRoundTrip,
}

impl Definition {
    pub fn label(self) -> &'static str {
        match self {
            Self::RoundTrip => "round trip",
            Self::PostToCompletion => "post to completion",
            Self::DueToCompletion => "due to completion",
            Self::Step => "one cycle",
            Self::WholeRequest => "a whole request",
            Self::HalfRoundTrip => "half a round trip",
        }
    }
}

/// A latency distribution. Count, extremes, mean and deviation are exact; percentiles come from the
/// histogram and are at most 0.1% high.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Latency {
    pub definition: Definition,
    /// 0 for an imported number that does not say.
    pub count: u64,
    /// Samples above one hour, which the histogram holds as one hour.
    pub overflows: u64,
    pub min_ns: Option<u64>,
    pub mean_ns: Option<f64>,
    pub stdev_ns: Option<f64>,
    pub p50_ns: Option<u64>,
    pub p90_ns: Option<u64>,
    pub p99_ns: Option<u64>,
    pub p999_ns: Option<u64>,
    pub p9999_ns: Option<u64>,
    pub max_ns: Option<u64>,
    /// HdrHistogram V2, deflated, in base64. Values are nanoseconds.
    pub histogram: Option<String>,
}

impl Latency {
    pub fn unknown(definition: Definition) -> Self {
        let (min_ns, p50_ns, p90_ns, p99_ns, p999_ns, p9999_ns, max_ns) = Default::default();
        let (count, overflows, mean_ns, stdev_ns, histogram) = Default::default();
        Self {
            definition,
            count,
            overflows,
            min_ns,
            mean_ns,
            stdev_ns,
            p50_ns,
            p90_ns,
            p99_ns,
            p999_ns,
            p9999_ns,
            max_ns,
            histogram,
        }
    }

    pub fn decode(&self) -> Option<Histogram<u64>> {
        histogram::decode(self.histogram.as_ref()?)
    }

    /// Adds `more` to `sum`. Percentiles need both histograms, and are null without.
    pub fn merge(sum: &mut Option<Self>, more: Option<&Self>) {
        if let Some(more) = more {
            *sum = Some(sum.as_ref().map_or_else(|| more.clone(), |sum| sum.merged(more)));
        }
    }

    pub fn without_histogram(self) -> Self {
        Self { histogram: None, ..self }
    }

    /// The rate of a closed loop at its median time, which a stall or a preemption does not move.
    pub fn typical_gbits(&self, request_bytes: u64, at_once: u32) -> Option<f64> {
        // The first requests meet fewer others.
        let is_steady = self.count >= 3 * u64::from(at_once);
        Some(request_bytes as f64 * 8.0 * f64::from(at_once) / self.p50_ns.filter(|_| is_steady)?.max(1) as f64)
    }

    pub fn merged(&self, other: &Self) -> Self {
        let count = self.count.saturating_add(other.count);
        let parts =
            [self, other].map(|part| (part.count as f64, part.mean_ns.unwrap_or(0.0), part.stdev_ns.unwrap_or(0.0)));
        let mean = parts.iter().map(|(count, mean, _)| count * mean).sum::<f64>() / count.max(1) as f64;
        let squares: f64 =
            parts.iter().map(|(count, own, stdev)| (count - 1.0) * stdev.powi(2) + count * (own - mean).powi(2)).sum();
        let (min_ns, max_ns) = (self.min_ns.into_iter().chain(other.min_ns).min(), self.max_ns.max(other.max_ns));
        let histogram = self.decode().zip(other.decode()).and_then(|(mut all, more)| all.add(more).ok().map(|()| all));
        let percentile = |quantile| Some(histogram.as_ref()?.value_at_quantile(quantile).max(min_ns?).min(max_ns?));
        Self {
            definition: self.definition,
            count,
            overflows: self.overflows.saturating_add(other.overflows),
            min_ns,
            mean_ns: Some(mean),
            stdev_ns: (count > 1).then(|| (squares / (count - 1) as f64).sqrt()),
            p50_ns: percentile(0.5),
            p90_ns: percentile(0.9),
            p99_ns: percentile(0.99),
            p999_ns: percentile(0.999),
            p9999_ns: percentile(0.9999),
            max_ns,
            histogram: histogram.as_ref().and_then(histogram::encode),
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Recorder {
    buckets: Buckets,
    overflows: u64,
    min: u64,
    max: u64,
    sum: u128,
    sum_of_squares: u128,
    #[serde(skip)]
    latest: u64,
}

impl Default for Recorder {
    fn default() -> Self {
        Self { buckets: Buckets::default(), overflows: 0, min: u64::MAX, max: 0, sum: 0, sum_of_squares: 0, latest: 0 }
    }
}

impl<'a> FromIterator<&'a Self> for Recorder {
    fn from_iter<I: IntoIterator<Item = &'a Self>>(parts: I) -> Self {
        let mut all = Self::default();
        parts.into_iter().for_each(|part| all.merge(part));
        all
    }
}

impl Recorder {
    #[inline(always)]
    pub fn record(&mut self, nanos: u64) {
        self.latest = nanos;
        if !self.buckets.count_if_usual(nanos) {
            return self.record_long(nanos);
        }
        if nanos < self.min {
            crate::seldom();
            self.min = nanos;
        }
        if nanos > self.max {
            crate::seldom();
            self.max = nanos;
        }
        self.sum += u128::from(nanos);
        // It has room for 10^13 of the longest samples.
        self.sum_of_squares = self.sum_of_squares.wrapping_add(u128::from(nanos) * u128::from(nanos));
    }

    #[cold]
    fn record_long(&mut self, nanos: u64) {
        self.buckets.count(nanos);
        self.overflows += u64::from(nanos > HIGHEST_NS);
        (self.min, self.max) = (self.min.min(nanos), self.max.max(nanos));
        self.sum += u128::from(nanos);
        self.sum_of_squares = self.sum_of_squares.saturating_add(u128::from(nanos) * u128::from(nanos));
    }

    pub fn merge(&mut self, other: &Self) {
        self.buckets.add(&other.buckets, other.max);
        self.overflows = self.overflows.saturating_add(other.overflows);
        self.min = self.min.min(other.min);
        self.max = self.max.max(other.max);
        self.sum = self.sum.saturating_add(other.sum);
        self.sum_of_squares = self.sum_of_squares.saturating_add(other.sum_of_squares);
    }

    pub fn clear(&mut self) {
        self.buckets.clear();
        (self.overflows, self.min, self.max, self.sum, self.sum_of_squares) = (0, u64::MAX, 0, 0, 0);
    }

    pub fn latest(&self) -> u64 {
        self.latest
    }

    pub fn total_ns(&self) -> u64 {
        self.sum.try_into().unwrap_or(u64::MAX)
    }

    /// `None` when nothing was recorded.
    pub fn summary(&self, definition: Definition) -> Option<Latency> {
        let histogram = self.buckets.histogram();
        let count = histogram.len();
        if count == 0 {
            return None;
        }
        let percentile = |quantile| Some(histogram.value_at_quantile(quantile).max(self.min).min(self.max));
        Some(Latency {
            definition,
            count,
            overflows: self.overflows,
            min_ns: Some(self.min),
            mean_ns: Some(self.sum as f64 / count as f64),
            stdev_ns: (count > 1).then(|| self.standard_deviation(count.into())),
            p50_ns: percentile(0.5),
            p90_ns: percentile(0.9),
            p99_ns: percentile(0.99),
            p999_ns: percentile(0.999),
            p9999_ns: percentile(0.9999),
            max_ns: Some(self.max),
            histogram: histogram::encode(&histogram),
        })
    }

    /// The large terms cancel as integers, so a small spread around a large mean survives.
    fn standard_deviation(&self, count: u128) -> f64 {
        let mean = self.sum / count;
        let rest = self.sum % count;
        let around_floor = self.sum_of_squares.saturating_sub(mean.saturating_mul(self.sum.saturating_add(rest)));
        let around_mean = around_floor as f64 - (rest * rest) as f64 / count as f64;
        (around_mean.max(0.0) / (count - 1) as f64).sqrt()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn recorded(samples: impl IntoIterator<Item = u64>) -> Recorder {
        let mut recorder = Recorder::default();
        samples.into_iter().for_each(|sample| recorder.record(sample));
        recorder
    }

    #[test]
    fn known_samples_give_known_figures() {
        let latency = recorded(1..=1000).summary(Definition::RoundTrip).unwrap();
        assert_eq!((latency.count, latency.min_ns, latency.max_ns), (1000, Some(1), Some(1000)));
        assert_eq!([latency.p50_ns, latency.p90_ns, latency.p99_ns, latency.p999_ns], [500, 900, 990, 999].map(Some));
        assert_eq!(latency.mean_ns, Some(500.5));
        assert!((latency.stdev_ns.unwrap() - 288.819_436).abs() < 1e-5);
        assert_eq!(latency.decode().unwrap().count_between(1, 10), 10);
    }

    #[test]
    fn a_small_spread_around_a_large_mean_is_exact() {
        let latency = recorded([0, 1, 2].map(|step| 1_000_000_000_000 + step)).summary(Definition::RoundTrip).unwrap();
        assert_eq!(latency.stdev_ns, Some(1.0));
    }

    #[test]
    fn merging_equals_recording_together() {
        let mut merged = recorded(1..500);
        merged.merge(&recorded(70_000..70_100));
        let together = recorded((1..500).chain(70_000..70_100));
        assert_eq!(merged.summary(Definition::RoundTrip), together.summary(Definition::RoundTrip));
        let [low, high, all] =
            [recorded(1..500), recorded(70_000..70_100), together].map(|it| it.summary(Definition::RoundTrip).unwrap());
        let merged = low.merged(&high);
        assert!(
            (merged.mean_ns.unwrap() - all.mean_ns.unwrap()).abs()
                + (merged.stdev_ns.unwrap() - all.stdev_ns.unwrap()).abs()
                < 1e-6
        );
        assert_eq!(Latency { mean_ns: all.mean_ns, stdev_ns: all.stdev_ns, ..merged }, all);
    }

    #[test]
    fn overflows_are_counted_and_nothing_is_none() {
        let latency = recorded([5, 2 * HIGHEST_NS]).summary(Definition::RoundTrip).unwrap();
        assert_eq!((latency.count, latency.overflows, latency.max_ns), (2, 1, Some(2 * HIGHEST_NS)));
        assert_eq!(Recorder::default().summary(Definition::RoundTrip), None);
    }
}
