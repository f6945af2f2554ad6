//! Every GPU ends with the buffer of the first.
//!
//! The ring is open: the first host only sends, the last only receives, and each other passes a slice on once it has it.

use super::{Definition, Hop, Lane, Shape, Slice, Terms, ring};

const SLICE: u64 = 512 << 10;

pub const COLLECTIVE: Definition = Definition {
    bus_factor: |_| 1.0,
    has_blocks: false,
    adds: false,
    largest_slice: SLICE,
    depth: 8,
    most_ranks: ring::MOST_RANKS,
    hops,
    lag: |_| Some(0),
    lane,
    slice,
};

fn hops(hosts: u32) -> Vec<Hop> {
    let mut hops = ring::hops(hosts);
    hops.pop();
    hops
}

fn lane(shape: &Shape, hop: Hop, channel: u64) -> Lane {
    let part = ring::part(shape, hop, channel, shape.size, 1);
    Lane { slices: part.bytes.div_ceil(SLICE), ..part }
}

#[inline(always)]
fn slice(_: &Shape, lane: &Lane, number: u64) -> Slice {
    let done = number * SLICE;
    Slice {
        offset: lane.offset + done,
        bytes: SLICE.min(lane.bytes - done),
        terms: Terms::of_one(0),
        is_forwarded: lane.hop.from > 0,
    }
}
