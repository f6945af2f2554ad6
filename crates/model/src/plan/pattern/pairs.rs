//! Every link by itself, with half of the ranks sending at a time.

use super::{Definition, Pair};

pub(super) const PATTERN: Definition = Definition {
    help: "Every pair, in rounds of disjoint pairs, one way and then the other",
    most_ranks: 4096,
    steps: |ranks| 2 * (ranks.next_multiple_of(2) - 1),
    flows,
};

fn flows(ranks: u32, step: u32) -> Vec<Pair> {
    round(ranks, step / 2).map(|(a, b)| if step.is_multiple_of(2) { (a, b) } else { (b, a) }).collect()
}

/// A round of a tournament: one player stays, and the others turn in a circle. An odd one out rests.
fn round(ranks: u32, round: u32) -> impl Iterator<Item = Pair> {
    let circle = ranks.next_multiple_of(2) - 1;
    let across = (1..=circle / 2).map(move |apart| ((round + apart) % circle, (round + circle - apart) % circle));
    [(round, circle)].into_iter().chain(across).filter(move |(_, other)| *other < ranks)
}

#[cfg(test)]
mod tests {
    use crate::plan::Pattern;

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
