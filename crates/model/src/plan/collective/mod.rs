//! NCCL's collectives as their traffic between hosts: who sends which bytes to whom, and what each send waits for.
//!
//! The rules are those of NCCL 2.28's ring algorithm and its protocol Simple, for 4-byte elements. A new collective is a
//! file with its [`Definition`], and a line in `collectives!`.

mod all_gather;
mod all_reduce;
mod all_to_all;
mod broadcast;
mod experts;
mod nccl_variables;
pub mod options;
mod point_to_point;
mod reduce_scatter;
mod ring;
pub(super) mod rules;
mod sendrecv;
mod shape;
#[cfg(test)]
mod tests;

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::experts::Routing;
pub use self::nccl_variables::NcclVariables;
pub use self::rules::USUAL_QP_TIMEOUT;
pub use self::shape::{ELEMENT_BYTES, Hop, Lane, Shape, Slice, Terms};

struct Definition {
    /// From nccl-tests' algbw to its busbw, for so many GPUs.
    bus_factor: fn(f64) -> f64,
    /// The buffer is cut into a block for each GPU.
    has_blocks: bool,
    adds: bool,
    largest_slice: u64,
    /// The slices that a connection has room for.
    depth: u32,
    most_ranks: u32,
    /// Between so many hosts.
    hops: fn(u32) -> Vec<Hop>,
    /// See [`Shape::lag`].
    lag: fn(&Shape) -> Option<u64>,
    /// Of a channel, by its number among those of all the rails.
    lane: fn(&Shape, Hop, u64) -> Lane,
    slice: fn(&Shape, &Lane, u64) -> Slice,
}

macro_rules! collectives {
    ($($name:ident in $file:ident,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
        #[serde(rename_all = "kebab-case")]
        pub enum CollectiveOp {
            $($name,)*
        }

        impl CollectiveOp {
            pub const ALL: &[Self] = &[$(Self::$name,)*];

            #[inline]
            fn definition(self) -> &'static Definition {
                match self {
                    $(Self::$name => &$file::COLLECTIVE,)*
                }
            }

            /// Not through [`Self::definition`], so that it is compiled with the loop that calls it.
            #[inline(always)]
            fn slice(self, shape: &Shape, lane: &Lane, number: u64) -> Slice {
                match self {
                    $(Self::$name => ($file::COLLECTIVE.slice)(shape, lane, number),)*
                }
            }
        }
    };
}

collectives! {
    AllReduce in all_reduce,
    AllGather in all_gather,
    ReduceScatter in reduce_scatter,
    Broadcast in broadcast,
    AllToAll in all_to_all,
    Sendrecv in sendrecv,
    Dispatch in experts,
    Combine in experts,
}

impl CollectiveOp {
    pub fn most_ranks(self) -> u32 {
        self.definition().most_ranks
    }

    pub fn hops(self, hosts: u32) -> Vec<Hop> {
        (self.definition().hops)(hosts)
    }

    pub fn depth(self) -> u32 {
        self.definition().depth
    }

    pub fn adds(self) -> bool {
        self.definition().adds
    }

    pub fn largest_slice(self) -> u64 {
        self.definition().largest_slice
    }

    pub fn bus_factor(self, gpus: u64) -> f64 {
        (self.definition().bus_factor)(gpus as f64)
    }

    /// The blocks that nccl-tests cuts the buffer into. It counts the elements of one.
    pub fn blocks(self, gpus: u64) -> u64 {
        if self.definition().has_blocks { gpus } else { 1 }
    }

    /// A buffer's size is a multiple of this. nccl-tests keeps each block to 16 bytes.
    pub fn grain(self, gpus: u64) -> u64 {
        if self.definition().has_blocks { 16 * gpus } else { ELEMENT_BYTES }
    }
}

impl fmt::Display for CollectiveOp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
