//! The two halves of the ranks against each other, which loads the links between them most.

use super::{Definition, Pair};

pub(super) const PATTERN: Definition = Definition {
    help: "Each rank to its counterpart in the other half, all at once",
    most_ranks: 4096,
    steps: |_| 1,
    flows,
};

/// Of an odd number, the middle rank sends within its own half, so that every port has one flow each way.
fn flows(ranks: u32, _step: u32) -> Vec<Pair> {
    (0..ranks).map(|rank| (rank, (rank + ranks / 2) % ranks)).collect()
}

#[test]
fn every_flow_but_an_odd_one_crosses_the_middle() {
    assert_eq!(flows(4, 0), [(0, 2), (1, 3), (2, 0), (3, 1)]);
    assert_eq!(flows(5, 0), [(0, 2), (1, 3), (2, 4), (3, 0), (4, 1)]);
}
