//! All ranks compete for one port, which shows the congestion control.

use super::{Definition, Pair};

pub(super) const PATTERN: Definition =
    Definition { help: "Every other rank to rank 0, all at once", most_ranks: 4096, steps: |_| 1, flows };

fn flows(ranks: u32, _step: u32) -> Vec<Pair> {
    (1..ranks).map(|rank| (rank, 0)).collect()
}
