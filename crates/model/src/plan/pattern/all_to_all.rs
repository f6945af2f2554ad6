//! Every path at once. Rank 0 holds a result for each flow, which bounds the number of ranks.

use super::{Definition, Pair};

pub(super) const PATTERN: Definition =
    Definition { help: "Each rank to every other, all at once", most_ranks: 1024, steps: |_| 1, flows };

fn flows(ranks: u32, _step: u32) -> Vec<Pair> {
    (0..ranks).flat_map(|from| (0..ranks).filter(move |to| *to != from).map(move |to| (from, to))).collect()
}
