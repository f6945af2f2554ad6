//! Every GPU sends one block to every other.
//!
//! A host takes its peers in turns. In turn x it sends to the host that is (x² + x) / 2 places ahead, modulo the next
//! power of two, and receives from the one that is as far behind. Distances that are too large are skipped.

use super::point_to_point::{self, Messages};
use super::{Definition, Hop, Shape};

/// NCCL starts this many sends and receives together.
const TURNS_IN_A_BATCH: u32 = 8;

pub const COLLECTIVE: Definition = Definition {
    bus_factor: |gpus| (gpus - 1.0) / gpus,
    has_blocks: true,
    adds: false,
    largest_slice: point_to_point::LARGEST_SLICE,
    depth: point_to_point::DEPTH,
    most_ranks: 256,
    hops,
    lag: |_| None,
    lane: |shape, hop, channel| messages(shape).lane(shape, hop, channel),
    slice: |shape, lane, number| messages(shape).slice(shape, lane, number),
};

fn hops(hosts: u32) -> Vec<Hop> {
    let modulus = hosts.next_power_of_two();
    let distances = (1..modulus).map(|x| x * (x + 1) / 2 % modulus).filter(|distance| *distance < hosts);
    let mut hops = Vec::new();
    for (turn, distance) in (0..).zip(distances) {
        hops.extend((0..hosts).map(|from| Hop { from, to: (from + distance) % hosts, batch: turn / TURNS_IN_A_BATCH }));
    }
    hops
}

#[inline]
fn messages(shape: &Shape) -> Messages {
    Messages { count: shape.gpus_per_host * shape.gpus_per_host, bytes: shape.size / shape.gpus() }
}
