//! Drawing each message of a mix.
//!
//! Its part is a function of its queue pair and its number, so nothing need be kept of a message in flight.

use std::cell::Cell;

use model::plan::Part;

use super::SendWindow;

/// What the generator adds to its seed for each number, so that a message's seed follows from its own number.
#[inline(always)]
fn step() -> u64 {
    let mut random = fastrand::Rng::with_seed(0);
    random.u64(..);
    random.get_seed()
}

/// Finds the part that 64 random bits stand for. Each part has a range of them as wide as its weight.
struct Ranges {
    /// The last value of each part.
    lasts: Box<[u64]>,
    /// By the high bits: the first part that they may stand for, with [`SHARED`] unless it is the only one.
    guide: Box<[u16; 1 << GUIDE_BITS]>,
}

const GUIDE_BITS: u32 = 12;
const SHARED: u16 = 1 << 15;

/// Gives the parts of a queue pair's next messages.
pub(super) struct Drawer<'a> {
    seed: u64,
    lane: &'a Lane,
    ranges: &'a Ranges,
    guide: &'a [u16; 1 << GUIDE_BITS],
    drawn: &'a [Cell<u64>],
}

pub struct MixDraw {
    pub(super) parts: Vec<Part>,
    ranges: Ranges,
    seed: u64,
    lanes: Box<[Lane]>,
    /// Of each part.
    drawn: Box<[Cell<u64>]>,
}

/// A queue pair's draws.
struct Lane {
    /// The number of the run's first message, and its seed.
    first: u64,
    first_seed: u64,
    next_seed: Cell<u64>,
}

impl MixDraw {
    /// `None` without a mix.
    pub fn new(parts: &[Part], seed: u64) -> Option<Self> {
        if parts.is_empty() {
            return None;
        }
        let drawn = vec![Cell::new(0); parts.len()].into();
        Some(Self { parts: parts.to_vec(), ranges: Ranges::of(parts), seed, lanes: Box::default(), drawn })
    }

    /// Takes the number of each queue pair's first message.
    pub(super) fn begin(&mut self, firsts: impl Iterator<Item = u64>) {
        let mut seeds = fastrand::Rng::with_seed(self.seed);
        let lane = |first| {
            let first_seed = seeds.u64(..);
            Lane { first, first_seed, next_seed: Cell::new(first_seed) }
        };
        self.lanes = firsts.map(lane).collect();
    }

    #[inline(always)]
    pub(super) fn drawer(&self, qp: usize) -> Drawer<'_> {
        let (lane, ranges) = (&self.lanes[qp], &self.ranges);
        Drawer { seed: lane.next_seed.get(), lane, ranges, guide: &ranges.guide, drawn: &self.drawn }
    }

    #[inline(always)]
    pub(super) fn part_of(&self, qp: usize, number: u64) -> usize {
        self.ranges.part_at(bits_of(self.lanes[qp].seed_of(number)))
    }

    /// Of each part, those that have completed. `windows` are the queue pairs'.
    pub(super) fn count_completed<'a>(&self, windows: impl Iterator<Item = &'a SendWindow>, counts: &mut Vec<u64>) {
        counts.clear();
        counts.extend(self.drawn.iter().map(Cell::get));
        for (lane, window) in self.lanes.iter().zip(windows) {
            let mut seed = lane.seed_of(window.retired());
            while seed != lane.next_seed.get() {
                counts[self.ranges.part_at(bits_of(seed))] -= 1;
                seed = seed.wrapping_add(step());
            }
        }
    }
}

impl Lane {
    #[inline(always)]
    fn seed_of(&self, number: u64) -> u64 {
        self.first_seed.wrapping_add(number.wrapping_sub(self.first).wrapping_mul(step()))
    }
}

impl Drawer<'_> {
    #[inline(always)]
    pub fn draw(&mut self) -> usize {
        let bits = bits_of(self.seed);
        self.seed = self.seed.wrapping_add(step());
        // The test of the index also finds the flag.
        let mut part = usize::from(self.guide[(bits >> (u64::BITS - GUIDE_BITS)) as usize]);
        let count = self.drawn.get(part).unwrap_or_else(|| {
            model::seldom();
            part = self.ranges.part_at(bits);
            &self.drawn[part]
        });
        count.set(count.get() + 1);
        part
    }
}

impl Drop for Drawer<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.lane.next_seed.set(self.seed);
    }
}

#[inline(always)]
fn bits_of(seed: u64) -> u64 {
    fastrand::Rng::with_seed(seed).u64(..)
}

impl Ranges {
    fn of(parts: &[Part]) -> Self {
        let total: u128 = parts.iter().map(|part| u128::from(part.weight)).sum();
        let (mut lasts, mut sum) = (Vec::new(), 0);
        for part in parts {
            sum += u128::from(part.weight);
            lasts.push(((sum << u64::BITS) / total).saturating_sub(1) as u64);
        }
        let guide = std::array::from_fn(|cell| {
            let first = (cell as u64) << (u64::BITS - GUIDE_BITS);
            let part = lasts.partition_point(|last| *last < first);
            if lasts[part] >= first | u64::MAX >> GUIDE_BITS { part as u16 } else { part as u16 | SHARED }
        });
        Self { lasts: lasts.into(), guide: Box::new(guide) }
    }

    #[inline(always)]
    fn part_at(&self, bits: u64) -> usize {
        let mut part = usize::from(self.guide[(bits >> (u64::BITS - GUIDE_BITS)) as usize] & !SHARED);
        while self.lasts[part] < bits {
            part += 1;
        }
        part
    }
}

#[cfg(test)]
mod tests {
    use model::hardware::Opcode;
    use proptest::prelude::*;

    use super::*;

    fn parts(weights: &[u32]) -> Vec<Part> {
        weights.iter().map(|weight| Part { op: Opcode::Write, size_bytes: 8, weight: *weight }).collect()
    }

    proptest! {
        #![proptest_config(testing::seeded())]

        #[test]
        fn the_table_gives_each_part_its_weight(weights in prop::collection::vec(prop_oneof![1..9u32, 1..u32::MAX], 1..40)) {
            let ranges = Ranges::of(&parts(&weights));
            let total: f64 = weights.iter().map(|weight| f64::from(*weight)).sum();
            let mut first = 0;
            for (part, (last, weight)) in ranges.lasts.iter().zip(&weights).enumerate() {
                let share = (last - first) as f64 / 2f64.powi(64);
                prop_assert!((share / (f64::from(*weight) / total) - 1.0).abs() < 1e-6);
                for bits in [first, first.midpoint(*last), *last] {
                    let guide = ranges.guide[(bits >> (64 - GUIDE_BITS)) as usize];
                    prop_assert!(ranges.part_at(bits) == part && (guide >= SHARED || usize::from(guide) == part));
                }
                first = last.wrapping_add(1);
            }
            prop_assert_eq!(first, 0);
        }
    }

    #[test]
    fn a_thousand_parts_are_drawn_by_their_weights() {
        const DRAWS: f64 = 5e6;
        let weights = Vec::from_iter((0..1000).map(|part| 1 + part * 7 % 499));
        let total = f64::from(weights.iter().sum::<u32>());
        let mut mix = MixDraw::new(&parts(&weights), 1).unwrap();
        mix.begin([0].into_iter());
        (0..DRAWS as u64).for_each(|_| _ = mix.drawer(0).draw());
        let expected = weights.iter().map(|weight| DRAWS * f64::from(*weight) / total);
        let chi_square: f64 =
            mix.drawn.iter().zip(expected).map(|(drawn, due)| (drawn.get() as f64 - due).powi(2) / due).sum();
        // Its mean is 999, and its standard deviation 45.
        assert!((850.0..1150.0).contains(&chi_square), "{chi_square}");
    }

    #[test]
    fn draws_are_independent_and_only_those_that_completed_count() {
        let mut mix = MixDraw::new(&parts(&[1, 3]), 7).unwrap();
        let mut window = SendWindow::new(0, 200_000, 1, 1);
        window.extend(200_000);
        mix.begin([0].into_iter());
        let drawn = Vec::from_iter((0..200_000).map(|_| (window.post_one(), mix.drawer(0).draw()).1));
        assert!((0..200_000).all(|number| mix.part_of(0, number) == drawn[number as usize]));
        let twice = drawn.windows(2).filter(|pair| *pair == [0, 0]).count();
        assert!((twice as f64 / 2e5 - 1.0 / 16.0).abs() < 0.002, "{twice}");
        window.retire(99_999);
        let mut counts = Vec::new();
        mix.count_completed([&window].into_iter(), &mut counts);
        let ones: usize = drawn[..100_000].iter().sum();
        assert_eq!(counts, [100_000 - ones as u64, ones as u64]);
        assert!(ones.abs_diff(75_000) < 500, "{ones}");
    }
}
