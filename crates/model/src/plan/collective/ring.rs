//! What the collectives on a ring share: how the channels divide a buffer, and how a chunk is cut into slices.

use super::{Hop, Lane, Shape, Slice};

pub const MOST_RANKS: u32 = 4096;
/// A connection has a buffer of 4 MiB, and a chunk takes half of it.
pub const CHUNK: u64 = 2 << 20;
pub const SLICES_IN_A_CHUNK: u64 = 2;
pub const LARGEST_SLICE: u64 = CHUNK / SLICES_IN_A_CHUNK;
pub const DEPTH: u32 = 4;
/// A chunk of up to this size goes in its first slice, and the second is empty.
const LEAST_FIRST_SLICE: u64 = 32 << 10;
/// With less of the buffer than this for each, NCCL takes fewer channels.
const LEAST_FOR_A_CHANNEL: u64 = 32 << 10;
/// The channels share the traffic in cells of about this size.
const CELL_TRAFFIC: u64 = 16 << 10;

pub fn hops(hosts: u32) -> Vec<Hop> {
    (0..hosts).map(|from| Hop { from, to: (from + 1) % hosts, batch: 0 }).collect()
}

/// A chunk takes a step from each of a host's GPUs to the next.
pub fn lag(shape: &Shape) -> Option<u64> {
    Some(SLICES_IN_A_CHUNK * shape.gpus_per_host)
}

/// A channel's part of `whole` bytes, of which each causes `traffic` bytes. It has no slices yet.
pub fn part(shape: &Shape, hop: Hop, channel: u64, whole: u64, traffic: u64) -> Lane {
    let channels = (shape.size / LEAST_FOR_A_CHANNEL).clamp(1, shape.rails * shape.channels);
    let cell = CELL_TRAFFIC.div_ceil(traffic).next_multiple_of(16);
    let each = (whole * traffic / channels).max(CELL_TRAFFIC).div_ceil(cell * traffic) * cell;
    let start = |channel: u64| if channel < channels { whole.min(channel * each) } else { whole };
    Lane { hop, offset: start(channel), bytes: start(channel + 1) - start(channel), slices: 0 }
}

/// For a collective that takes each chunk of a block once round the ring.
pub fn lane_of_blocks(shape: &Shape, hop: Hop, channel: u64) -> Lane {
    let gpus = shape.gpus();
    let part = part(shape, hop, channel, shape.size / gpus, gpus);
    Lane { slices: part.bytes.div_ceil(CHUNK) * (gpus - 1) * SLICES_IN_A_CHUNK, ..part }
}

/// Where a slice is in its lane. A lane goes through its part in laps, and each step of a lap sends one chunk.
pub struct Position {
    pub lap: u64,
    pub step: u64,
    is_second: bool,
}

impl Position {
    #[inline]
    pub fn of(number: u64, steps: u64) -> Self {
        let chunk = number / SLICES_IN_A_CHUNK;
        Self { lap: chunk / steps, step: chunk % steps, is_second: number % SLICES_IN_A_CHUNK == 1 }
    }

    /// This slice of a whole chunk, which is cut at a multiple of 16 elements.
    #[inline]
    pub fn cut(&self, chunk: Slice, element_bytes: u64) -> Slice {
        let half = chunk.bytes.div_ceil(SLICES_IN_A_CHUNK).next_multiple_of(16 * element_bytes);
        let first = half.max(LEAST_FIRST_SLICE).min(chunk.bytes);
        if self.is_second {
            Slice { offset: chunk.offset + first, bytes: chunk.bytes - first, ..chunk }
        } else {
            Slice { bytes: first, ..chunk }
        }
    }
}
