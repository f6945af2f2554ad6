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

/// Of an alias table: a draw picks one of its equal columns, and then one of that column's two parts.
#[derive(Clone, Copy)]
struct Column {
    /// The first part's share, of 2^32.
    share: u32,
    parts: [u16; 2],
}

pub struct MixDraw {
    pub(super) parts: Vec<Part>,
    columns: Box<[Column]>,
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
        Some(Self { parts: parts.to_vec(), columns: alias_table(parts), seed, lanes: Box::default(), drawn })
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

    /// Each call gives the part of a queue pair's next message.
    #[inline(always)]
    pub(super) fn drawer(&self, qp: usize) -> impl Fn() -> usize + Copy {
        let (next_seed, columns, drawn) = (&self.lanes[qp].next_seed, &self.columns[..], &self.drawn[..]);
        #[inline(always)]
        move || {
            let part = part_at(columns, next_seed.replace(next_seed.get().wrapping_add(step())));
            drawn[part].set(drawn[part].get() + 1);
            part
        }
    }

    #[inline(always)]
    pub(super) fn part_of(&self, qp: usize, number: u64) -> usize {
        part_at(&self.columns, self.lanes[qp].seed_of(number))
    }

    /// Of each part, those that have completed. `windows` are the queue pairs'.
    pub(super) fn count_completed<'a>(&self, windows: impl Iterator<Item = &'a SendWindow>, counts: &mut Vec<u64>) {
        counts.clear();
        counts.extend(self.drawn.iter().map(Cell::get));
        for (lane, window) in self.lanes.iter().zip(windows) {
            let mut seed = lane.seed_of(window.retired());
            while seed != lane.next_seed.get() {
                counts[part_at(&self.columns, seed)] -= 1;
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

#[inline(always)]
fn part_at(columns: &[Column], seed: u64) -> usize {
    let bits = fastrand::Rng::with_seed(seed).u64(..);
    let column = &columns[(bits >> 32) as usize & (columns.len() - 1)];
    column.parts[usize::from(bits as u32 >= column.share)].into()
}

/// Walker's method: a part with less than a column's worth gets a column, which one with more fills up.
fn alias_table(parts: &[Part]) -> Box<[Column]> {
    let height: u64 = parts.iter().map(|part| u64::from(part.weight)).sum();
    // Parts without weight make the columns a power of two.
    let count = parts.len().next_power_of_two();
    let mut left = Vec::from_iter(parts.iter().map(|part| u64::from(part.weight) * count as u64));
    left.resize(count, 0);
    let (mut small, mut large): (Vec<_>, Vec<_>) = (0..count).partition(|part| left[*part] < height);
    let mut columns = Vec::from_iter((0..count).map(|part| Column { share: 0, parts: [part as u16; 2] }));
    while let (Some(part), Some(&filler)) = (small.pop(), large.last()) {
        let share = (u128::from(left[part]) << 32).div_ceil(height.into()).min(u32::MAX.into()) as u32;
        columns[part] = Column { share, parts: [part as u16, filler as u16] };
        left[filler] -= height - left[part];
        if left[filler] < height {
            small.extend(large.pop());
        }
    }
    columns.into()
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
            let table = alias_table(&parts(&weights));
            let mut shares = vec![0.0; table.len()];
            for Column { share, parts } in &table {
                let share = f64::from(*share) / 2f64.powi(32);
                shares[usize::from(parts[0])] += share / table.len() as f64;
                shares[usize::from(parts[1])] += (1.0 - share) / table.len() as f64;
            }
            prop_assert!(shares[weights.len()..].iter().all(|share| *share == 0.0));
            let total: f64 = weights.iter().map(|weight| f64::from(*weight)).sum();
            for (share, weight) in shares.iter().zip(&weights) {
                prop_assert!(*share > 0.0 && (share - f64::from(*weight) / total).abs() < 1e-9);
            }
        }
    }

    #[test]
    fn a_thousand_parts_are_drawn_by_their_weights() {
        const DRAWS: f64 = 5e6;
        let weights = Vec::from_iter((0..1000).map(|part| 1 + part * 7 % 499));
        let total = f64::from(weights.iter().sum::<u32>());
        let mut mix = MixDraw::new(&parts(&weights), 1).unwrap();
        mix.begin([0].into_iter());
        (0..DRAWS as u64).for_each(|_| _ = mix.drawer(0)());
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
        let drawn = Vec::from_iter((0..200_000).map(|_| (window.post_one(), mix.drawer(0)()).1));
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
