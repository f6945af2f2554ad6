//! Every GPU ends with the sum of all the buffers.
//!
//! A lap takes one chunk for each GPU. Each chunk goes round the ring twice: first every GPU adds its own input to it,
//! and then the whole sum is passed on until all have it.

use super::ring::{self, CHUNK, Position, SLICES_IN_A_CHUNK};
use super::{Definition, ELEMENT_BYTES, Hop, Lane, Shape, Slice, Terms};

pub const COLLECTIVE: Definition = Definition {
    bus_factor: |gpus| 2.0 * (gpus - 1.0) / gpus,
    has_blocks: false,
    adds: true,
    largest_slice: ring::LARGEST_SLICE,
    depth: ring::DEPTH,
    most_ranks: ring::MOST_RANKS,
    hops: ring::hops,
    lag: ring::lag,
    lane,
    slice,
};

#[inline]
fn steps(gpus: u64) -> u64 {
    2 * (gpus - 1)
}

fn lane(shape: &Shape, hop: Hop, channel: u64) -> Lane {
    let gpus = shape.gpus();
    let part = ring::part(shape, hop, channel, shape.size, 2);
    Lane { slices: part.bytes.div_ceil(gpus * CHUNK) * steps(gpus) * SLICES_IN_A_CHUNK, ..part }
}

#[inline(always)]
fn slice(shape: &Shape, lane: &Lane, number: u64) -> Slice {
    let (gpus, sender) = (shape.gpus(), shape.last_gpu(lane.hop.from));
    let at = Position::of(number, steps(gpus));
    let done = at.lap * gpus * CHUNK;
    let left = lane.bytes - done;
    // The last lap shares out what is left, so its last chunks may be short or empty.
    let each = left.div_ceil(gpus).next_multiple_of(16).min(CHUNK);
    let start = (sender + 2 * gpus - 1 - at.step) % gpus * each;
    let chunk = Slice {
        offset: lane.offset + done + start,
        bytes: each.min(left.saturating_sub(start)),
        terms: Terms::ending_at(sender, gpus.min(at.step + 1), gpus),
        is_forwarded: at.step >= shape.gpus_per_host,
    };
    at.cut(chunk, ELEMENT_BYTES)
}
