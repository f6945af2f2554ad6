//! Which ranks of a mesh run against which, and when.

use clap::ValueEnum;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Pattern {
    /// Every pair, in rounds of disjoint pairs, one way and then the other
    Pairs,
    /// Each rank to the next, all at once
    Ring,
    /// Every other rank to rank 0, all at once
    Incast,
    /// Each rank to every other, all at once
    AllToAll,
}

/// A client's rank and its server's.
pub type Pair = (u32, u32);

impl Pattern {
    /// Each flow of all-to-all takes threads at both ends.
    pub fn most_ranks(self) -> u32 {
        if self == Self::AllToAll { 256 } else { 4096 }
    }

    pub fn steps(self, ranks: u32) -> u32 {
        if self == Self::Pairs { 2 * (ranks.next_multiple_of(2) - 1) } else { 1 }
    }

    /// The flows that start together.
    pub fn step(self, ranks: u32, step: u32) -> Vec<Pair> {
        match self {
            Self::Pairs => {
                round(ranks, step / 2).map(|(a, b)| if step.is_multiple_of(2) { (a, b) } else { (b, a) }).collect()
            }
            Self::Ring => (0..ranks).map(|rank| (rank, (rank + 1) % ranks)).collect(),
            Self::Incast => (1..ranks).map(|rank| (rank, 0)).collect(),
            Self::AllToAll => {
                (0..ranks).flat_map(|from| (0..ranks).filter(move |to| *to != from).map(move |to| (from, to))).collect()
            }
        }
    }
}

/// A round of a tournament: one player stays, and the others turn in a circle. An odd one out rests.
fn round(ranks: u32, round: u32) -> impl Iterator<Item = Pair> {
    let circle = ranks.next_multiple_of(2) - 1;
    let across = (1..=circle / 2).map(move |apart| ((round + apart) % circle, (round + circle - apart) % circle));
    [(round, circle)].into_iter().chain(across).filter(move |(_, other)| *other < ranks)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn disjoint_rounds_cover_every_pair_once_each_way() {
        for ranks in [2, 3, 4, 7, 1023, 1024] {
            let mut met = vec![0; (ranks * ranks) as usize];
            for step in 0..Pattern::Pairs.steps(ranks) {
                let mut is_busy = vec![false; ranks as usize];
                for (from, to) in Pattern::Pairs.step(ranks, step) {
                    assert!([from, to].iter().all(|rank| !std::mem::replace(&mut is_busy[*rank as usize], true)));
                    met[(from * ranks + to) as usize] += 1;
                }
            }
            assert!((0..).zip(met).all(|(cell, count)| count == u32::from(cell / ranks != cell % ranks)));
            assert!(Pattern::Pairs.steps(ranks) <= 2 * ranks);
        }
    }
}
