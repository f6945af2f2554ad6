//! Every GPU ends with the sum of one block of all the buffers.
//!
//! A lap takes one chunk of each block. A chunk starts just after the GPU that is to have it, and each GPU on its way
//! round the ring adds its own input.

use super::ring::{self, CHUNK, Position};
use super::{Definition, ELEMENT_BYTES, Lane, Shape, Slice, Terms};

pub const COLLECTIVE: Definition = Definition {
    bus_factor: |gpus| (gpus - 1.0) / gpus,
    has_blocks: true,
    adds: true,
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
    let block = (sender + gpus - 1 - at.step) % gpus;
    let chunk = Slice {
        offset: block * (shape.size / gpus) + lane.offset + done,
        bytes: CHUNK.min(lane.bytes - done),
        terms: Terms::ending_at(sender, at.step + 1, gpus),
        is_forwarded: at.step >= shape.gpus_per_host,
    };
    at.cut(chunk, ELEMENT_BYTES)
}
