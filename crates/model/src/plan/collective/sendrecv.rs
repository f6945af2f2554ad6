//! Every GPU sends its buffer to the GPU at the same place in the next host, as the stages of a pipeline do.
//!
//! Neighbours within a host would not use the network, and would leave all rails but one idle.

use super::point_to_point::{self, Messages};
use super::{Definition, Shape, ring};

pub const COLLECTIVE: Definition = Definition {
    bus_factor: |_| 1.0,
    has_blocks: false,
    adds: false,
    largest_slice: point_to_point::LARGEST_SLICE,
    depth: point_to_point::DEPTH,
    most_ranks: ring::MOST_RANKS,
    hops: ring::hops,
    lag: |_| None,
    lane: |shape, hop, channel| messages(shape).lane(shape, hop, channel),
    slice: |shape, lane, number| messages(shape).slice(shape, lane, number),
};

#[inline]
fn messages(shape: &Shape) -> Messages {
    Messages { count: shape.gpus_per_host, bytes: shape.size }
}
