//! Which ranks of a mesh run against which, and when. Each pattern is a file, and a line in the list below.

use clap::ValueEnum;
use serde::{Deserialize, Serialize};

/// A client's rank and its server's.
pub type Pair = (u32, u32);

struct Definition {
    help: &'static str,
    most_ranks: u32,
    /// How many steps so many ranks take.
    steps: fn(u32) -> u32,
    /// Of so many ranks, the flows that start together in a step.
    flows: fn(u32, u32) -> Vec<Pair>,
}

macro_rules! patterns {
    ($($name:ident in $file:ident,)*) => {
        $(mod $file;)*

        #[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ValueEnum)]
        #[serde(rename_all = "kebab-case")]
        pub enum Pattern {
            $(#[value(help = $file::PATTERN.help)] $name,)*
        }

        impl Pattern {
            fn definition(self) -> Definition {
                match self {
                    $(Self::$name => $file::PATTERN,)*
                }
            }
        }
    };
}

patterns! {
    Pairs in pairs,
    Ring in ring,
    Incast in incast,
    AllToAll in all_to_all,
    Bisection in bisection,
}

impl Pattern {
    pub fn most_ranks(self) -> u32 {
        self.definition().most_ranks
    }

    pub fn steps(self, ranks: u32) -> u32 {
        (self.definition().steps)(ranks)
    }

    /// The flows that start together.
    pub fn step(self, ranks: u32, step: u32) -> Vec<Pair> {
        (self.definition().flows)(ranks, step)
    }
}

#[test]
fn every_pattern_measures_every_rank_and_no_flow_twice() {
    use std::collections::BTreeSet;
    for pattern in Pattern::value_variants() {
        for ranks in 2..12 {
            let flows = Vec::from_iter((0..pattern.steps(ranks)).flat_map(|step| pattern.step(ranks, step)));
            assert!(flows.iter().all(|(from, to)| from != to), "{pattern:?} of {ranks}");
            assert_eq!(BTreeSet::from_iter(&flows).len(), flows.len(), "{pattern:?} of {ranks}");
            let measured = BTreeSet::from_iter(flows.iter().flat_map(|(from, to)| [*from, *to]));
            assert_eq!(measured, (0..ranks).collect(), "{pattern:?} of {ranks}");
        }
    }
}
