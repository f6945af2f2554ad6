//! One collective of one size on given hosts, and the slices that it sends.

use serde::{Deserialize, Serialize};

use super::{CollectiveOp, Routing};
use crate::plan::Params;

pub const ELEMENT_BYTES: u64 = 4;

/// From one host to another, by their places in the ring.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Hop {
    pub from: u32,
    pub to: u32,
    /// A host starts the hops of a batch once those of the batch before have ended.
    pub batch: u32,
}

/// What one channel of one hop carries in a round.
#[derive(Clone, Copy, Debug)]
pub struct Lane {
    pub hop: Hop,
    /// Its part of the buffer, or of each block.
    pub offset: u64,
    pub bytes: u64,
    pub slices: u64,
}

/// Whose inputs a slice is the sum of: how many GPUs, and the sum of their numbers.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Terms {
    pub count: u64,
    pub sum: u64,
}

/// One message.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Slice {
    /// Where in the inputs its first byte is from.
    pub offset: u64,
    pub bytes: u64,
    pub terms: Terms,
    /// It is made from a slice that came from the host before, and not from this host's inputs alone.
    pub is_forwarded: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Shape {
    pub op: CollectiveOp,
    pub hosts: u64,
    pub gpus_per_host: u64,
    pub rails: u64,
    /// On each rail.
    pub channels: u64,
    /// Of the whole buffer, or with a routing of one token.
    pub size: u64,
    pub routing: Option<Routing>,
}

impl Params {
    /// Given for a collective. What its ports have not settled yet is the least that it can be.
    pub fn shape(&self) -> Option<Shape> {
        let rails = self.data_path.rails.unwrap_or(1);
        Some(Shape {
            op: self.collective.collective?,
            hosts: self.collective.ranks.unwrap_or(2).into(),
            gpus_per_host: self.collective.gpus_per_host.unwrap_or(rails).into(),
            rails: rails.into(),
            channels: self.collective.channels.unwrap_or(1).into(),
            size: self.traffic.size_bytes,
            routing: Routing::of(self),
        })
    }
}

impl Shape {
    #[inline]
    pub fn gpus(&self) -> u64 {
        self.hosts * self.gpus_per_host
    }

    /// A ring leaves a host from the last of its GPUs.
    #[inline]
    pub(super) fn last_gpu(&self, host: u32) -> u64 {
        (u64::from(host) + 1) * self.gpus_per_host - 1
    }

    /// A host's slice k waits for its slice k - lag from the host before. `None` where no send waits for a receive.
    pub fn lag(&self) -> Option<u64> {
        (self.op.definition().lag)(self)
    }

    /// The slices that a host can hold between receiving and sending, since each GPU has a connection's buffers.
    pub fn slices_held(&self) -> u64 {
        u64::from(self.op.depth()) * self.gpus_per_host
    }

    /// One for each channel. The first channels are on different rails, so a small buffer takes as many as it can.
    pub fn lanes(&self, hop: Hop, rail: u32) -> Vec<Lane> {
        let lane = |channel| (self.op.definition().lane)(self, hop, channel * self.rails + u64::from(rail));
        (0..self.channels).map(lane).collect()
    }

    /// `number` is below the lane's count of slices.
    #[inline(always)]
    pub fn slice(&self, lane: &Lane, number: u64) -> Slice {
        self.op.slice(self, lane, number)
    }

    /// No slice is larger.
    pub fn slot_bytes(&self) -> u64 {
        self.op.largest_slice().min(self.size)
    }

    /// What algbw counts. As in DeepEP, that takes in the tokens that stay on their host.
    pub fn algorithm_bytes(&self) -> u64 {
        self.size * self.routing.map_or(1, |routing| routing.tokens * routing.experts_per_token)
    }

    /// What a host sends in a round, on all its rails. A ring's hosts differ by the rounding of their chunks.
    pub fn bytes_per_host(&self) -> f64 {
        let (size, of_host) = (self.algorithm_bytes() as f64, self.gpus_per_host as f64);
        match self.lag() {
            Some(_) => size * self.op.bus_factor(self.gpus()),
            None if self.op.definition().has_blocks || self.routing.is_some() => {
                size * of_host * (1.0 - 1.0 / self.hosts as f64)
            }
            None => size * of_host,
        }
    }
}

impl Terms {
    #[inline]
    pub(super) fn of_one(gpu: u64) -> Self {
        Self { count: 1, sum: gpu }
    }

    /// Of so many neighbours in a ring of `gpus`, which end with `last`.
    #[inline]
    pub(super) fn ending_at(last: u64, count: u64, gpus: u64) -> Self {
        let below = |gpu: u64| gpu * gpu.saturating_sub(1) / 2;
        let sum = match (last + 1).checked_sub(count) {
            Some(first) => below(last + 1) - below(first),
            None => below(last + 1) + below(gpus) - below(gpus + last + 1 - count),
        };
        Self { count, sum }
    }
}
