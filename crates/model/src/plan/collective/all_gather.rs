//! Every GPU has one block, and ends with all of them.
//!
//! A lap takes one chunk of each block. A GPU sends its own, and then passes on each that it gets.

use super::ring::{self, CHUNK, Position};
use super::{Definition, Lane, Shape, Slice, Terms};

pub const COLLECTIVE: Definition = Definition {
    bus_factor: |gpus| (gpus - 1.0) / gpus,
    has_blocks: true,
    adds: false,
    largest_slice: ring::LARGEST_SLICE,
    depth: ring::DEPTH,
    most_ranks: ring::MOST_RANKS,
    hops: ring::hops,
    lag: ring::lag,
    lane: ring::lane_of_blocks,
    slice,
};

#[inline(always)]
fn slice(shape: &Shape, lane: &Lane, number: u64) -> Slice {
    let (gpus, sender) = (shape.gpus(), shape.last_gpu(lane.hop.from));
    let at = Position::of(number, gpus - 1);
    let done = at.lap * CHUNK;
    let owner = (sender + gpus - at.step) % gpus;
    let chunk = Slice {
        offset: lane.offset + done,
        bytes: CHUNK.min(lane.bytes - done),
        terms: Terms::of_one(owner),
        is_forwarded: at.step >= shape.gpus_per_host,
    };
    // It only copies, so NCCL takes each byte for an element.
    at.cut(chunk, 1)
}
