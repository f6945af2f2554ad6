//! Every port sends and receives, with one flow each way.

use super::{Definition, Pair};

pub(super) const PATTERN: Definition =
    Definition { help: "Each rank to the next, all at once", most_ranks: 4096, steps: |_| 1, flows };

fn flows(ranks: u32, _step: u32) -> Vec<Pair> {
    (0..ranks).map(|rank| (rank, (rank + 1) % ranks)).collect()
}
