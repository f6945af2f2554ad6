//! Throughput through a run of any length, in a fixed number of bins.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

const BINS: usize = 100;
const FIRST_WIDTH_NS: u64 = 1_000_000;

/// The messages that completed in one stretch of the measured window.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Interval {
    pub start_ns: u64,
    pub elapsed_ns: u64,
    pub messages: u64,
    pub gbits_per_sec: f64,
}

/// Bins start at 1 ms and double in width whenever the run outgrows them.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Intervals {
    doublings: u8,
    #[serde(deserialize_with = "all_bins")]
    bins: Vec<u64>,
}

fn all_bins<'de, D: serde::Deserializer<'de>>(input: D) -> Result<Vec<u64>, D::Error> {
    let bins = Vec::<u64>::deserialize(input)?;
    let is_sane = bins.len() == BINS && bins.iter().all(|messages| *messages < 1 << 56);
    if is_sane { Ok(bins) } else { Err(serde::de::Error::custom("impossible intervals")) }
}

impl Default for Intervals {
    fn default() -> Self {
        Self { doublings: 0, bins: vec![0; BINS] }
    }
}

impl Intervals {
    /// Every bin boundary is a multiple of this.
    pub const GRAIN_NS: u64 = FIRST_WIDTH_NS;

    #[inline]
    fn width_ns(&self) -> u64 {
        FIRST_WIDTH_NS << self.doublings.min(37)
    }

    #[inline]
    pub fn add(&mut self, at_ns: u64, messages: u64) {
        let mut bin = (at_ns / self.width_ns()) as usize;
        if bin >= BINS {
            bin = self.widen_for(at_ns);
        }
        self.bins[bin] = self.bins[bin].saturating_add(messages);
    }

    /// Returns the bin of that time.
    #[cold]
    fn widen_for(&mut self, at_ns: u64) -> usize {
        let at_ns = at_ns.min((FIRST_WIDTH_NS << 37) * BINS as u64 - 1);
        while at_ns / self.width_ns() >= BINS as u64 {
            for bin in 0..BINS {
                self.bins[bin] =
                    if bin < BINS / 2 { self.bins[2 * bin].saturating_add(self.bins[2 * bin + 1]) } else { 0 };
            }
            self.doublings += 1;
        }
        (at_ns / self.width_ns()) as usize
    }

    pub fn times(&self, factor: u64) -> Self {
        Self { bins: self.bins.iter().map(|messages| messages.saturating_mul(factor)).collect(), ..*self }
    }

    /// Each bin's messages are shared among the bins that it then overlaps.
    pub fn delayed(&self, nanos: u64) -> Self {
        let mut later = Self::default();
        let Some(last) = self.bins.iter().rposition(|messages| *messages > 0) else { return later };
        let width = self.width_ns();
        later.add(nanos.saturating_add((last as u64 + 1) * width - 1), 0);
        for (bin, messages) in self.bins[..=last].iter().enumerate() {
            let start = nanos.saturating_add(bin as u64 * width);
            let room = later.width_ns() - start % later.width_ns();
            let early = (u128::from(*messages) * u128::from(room.min(width)) / u128::from(width)) as u64;
            later.add(start, early);
            later.add(start.saturating_add(width - 1), messages - early);
        }
        later
    }

    pub fn is_empty(&self) -> bool {
        self.bins.iter().all(|messages| *messages == 0)
    }

    pub fn merge(&mut self, other: &Self) {
        self.add(other.width_ns() * (BINS as u64 - 1), 0);
        for (bin, messages) in other.bins.iter().take(BINS).enumerate() {
            self.add(bin as u64 * other.width_ns(), *messages);
        }
    }

    /// Covers `elapsed_ns` exactly. A sliver at the end joins the bin before it.
    pub fn series(&self, elapsed_ns: u64, bytes_per_message: f64) -> Vec<Interval> {
        let width = self.width_ns();
        let count = (elapsed_ns.saturating_add(width / 2) / width).clamp(1, BINS as u64) as usize;
        let interval = |bin: usize| {
            let start_ns = bin as u64 * width;
            let (elapsed_ns, messages) = match bin + 1 == count {
                true => (
                    elapsed_ns - start_ns,
                    self.bins[bin..].iter().fold(0, |sum: u64, messages| sum.saturating_add(*messages)),
                ),
                false => (width, self.bins[bin]),
            };
            let gbits_per_sec = messages as f64 * bytes_per_message * 8.0 / elapsed_ns.max(1) as f64;
            Interval { start_ns, elapsed_ns, messages, gbits_per_sec }
        };
        (0..count).map(interval).collect()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_stall_shows_as_empty_intervals() {
        let mut intervals = Intervals::default();
        (0..1000).filter(|ms| !(320..368).contains(ms)).for_each(|ms| intervals.add(ms * 1_000_000, 10));
        let series = intervals.series(1_000_000_000, 125.0);
        assert_eq!(series[19..24].iter().map(|interval| interval.messages).collect::<Vec<_>>(), [160, 0, 0, 0, 160]);
        assert_eq!(series[0].gbits_per_sec, 0.01);
    }

    proptest! {
        #![proptest_config(testing::seeded())]

        #[test]
        fn merged_series_keep_every_message_and_nanosecond(
            events in prop::collection::vec((0..40u32, any::<u32>(), any::<u32>(), any::<bool>()), 1..50),
        ) {
            let mut halves = [Intervals::default(), Intervals::default()];
            let mut elapsed = 1;
            let mut total = 0;
            for (shift, time, messages, half) in events {
                let at = (u64::from(time) << 20) >> shift;
                halves[usize::from(half)].add(at, messages.into());
                elapsed = elapsed.max(at);
                total += u64::from(messages);
            }
            let [mut merged, other] = halves;
            merged.merge(&other);
            let series = merged.series(elapsed, 1.0);
            prop_assert!(series.len() <= BINS);
            prop_assert_eq!(series.iter().map(|interval| interval.messages).sum::<u64>(), total);
            prop_assert_eq!(series.iter().map(|interval| interval.elapsed_ns).sum::<u64>(), elapsed);
        }
    }
}
