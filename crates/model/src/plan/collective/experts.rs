//! A mixture of experts in decoding, as DeepEP sends it: one write for each token and expert, and then a count for each
//! expert. Dispatch takes the tokens to their experts, and combine brings the results back.

use super::{CollectiveOp, Definition, Hop, Lane, Shape, Slice, Terms};
use crate::plan::Params;

/// A dispatched token has a byte for each element, a scale for each block of them, and a header.
const SCALE_BYTES: u64 = 4;
const ELEMENTS_IN_A_BLOCK: u64 = 128;
const HEADER_BYTES: u64 = 16;

pub const COLLECTIVE: Definition = Definition {
    bus_factor: |gpus| (gpus - 1.0) / gpus,
    has_blocks: false,
    adds: false,
    largest_slice: 1 << 22,
    depth: 1,
    most_ranks: 256,
    hops,
    lag: |_| None,
    lane,
    slice: |shape, _, number| Slice {
        offset: number * shape.size,
        bytes: shape.size,
        terms: Terms::default(),
        is_forwarded: false,
    },
};

#[derive(Clone, Copy, Debug)]
pub struct Routing {
    pub experts: u64,
    pub experts_per_token: u64,
    /// Of each GPU.
    pub tokens: u64,
    seed: u64,
}

/// All at once, since nothing waits for room.
fn hops(hosts: u32) -> Vec<Hop> {
    let at_distance = |distance| (0..hosts).map(move |from| Hop { from, to: (from + distance) % hosts, batch: 0 });
    (1..hosts).flat_map(at_distance).collect()
}

/// Its slices are its counts.
fn lane(shape: &Shape, hop: Hop, rail: u64) -> Lane {
    let (gpus, experts) = shape.parties(hop, rail);
    Lane { hop, offset: 0, bytes: 0, slices: (gpus.len() * experts.len()) as u64 }
}

impl CollectiveOp {
    pub fn is_of_experts(self) -> bool {
        matches!(self, Self::Dispatch | Self::Combine)
    }

    /// For a model of this width. A result has two bytes for each element.
    pub(super) fn token_bytes(self, width: u64) -> u64 {
        let dispatched = width + width.div_ceil(ELEMENTS_IN_A_BLOCK) * SCALE_BYTES + HEADER_BYTES;
        (if self == Self::Dispatch { dispatched } else { 2 * width }).next_multiple_of(4)
    }
}

impl Routing {
    pub(super) fn of(params: &Params) -> Option<Self> {
        Some(Self {
            experts: params.collective.experts?.into(),
            experts_per_token: params.collective.experts_per_token?.into(),
            tokens: params.kv.tokens?.into(),
            seed: params.load.seed?,
        })
    }

    /// How many of a GPU's tokens go to each expert. A token's experts all differ.
    fn loads(&self, gpu: u64) -> Vec<u32> {
        let mut random = fastrand::Rng::with_seed(self.seed << 32 ^ gpu);
        let (mut loads, mut order) = (vec![0; self.experts as usize], Vec::from_iter(0..self.experts as usize));
        for _ in 0..self.tokens {
            for chosen in 0..self.experts_per_token as usize {
                order.swap(chosen, random.usize(chosen..loads.len()));
                loads[order[chosen]] += 1;
            }
        }
        loads
    }
}

impl Shape {
    /// The GPUs whose tokens, and the experts whose work, a hop carries on a rail. Each GPU sends on its own rail.
    fn parties(&self, hop: Hop, rail: u64) -> (Vec<u64>, Vec<u64>) {
        let (experts, is_dispatch) =
            (self.routing.map_or(0, |routing| routing.experts), self.op == CollectiveOp::Dispatch);
        let takes_part = |gpu: u64, sends: bool| {
            let host = u64::from(if sends { hop.from } else { hop.to });
            gpu / self.gpus_per_host == host && (!sends || gpu % self.gpus_per_host % self.rails == rail)
        };
        let first_gpu = u64::from(if is_dispatch { hop.from } else { hop.to }) * self.gpus_per_host;
        let gpus = (first_gpu..first_gpu + self.gpus_per_host).filter(|gpu| takes_part(*gpu, is_dispatch));
        let experts = (0..experts).filter(|expert| takes_part(expert * self.gpus() / experts, !is_dispatch));
        (gpus.collect(), experts.collect())
    }

    /// For each GPU and expert that a hop joins on a rail, the tokens that pass between them.
    pub fn token_counts(&self, hop: Hop, rail: u32) -> Vec<u32> {
        let (gpus, experts) = self.parties(hop, rail.into());
        let loads = gpus.into_iter().filter_map(|gpu| Some(self.routing?.loads(gpu)));
        loads.flat_map(|loads| experts.iter().map(move |expert| loads[*expert as usize])).collect()
    }
}

#[test]
fn every_token_reaches_its_experts_once_and_comes_back() {
    let mut random = fastrand::Rng::with_seed(3);
    for _ in 0..50 {
        let (hosts, gpus_per_host, rails) = (random.u32(2..7), random.u64(1..5), random.u32(1..4));
        let routing = Routing { experts: random.u64(8..70), experts_per_token: random.u64(1..9), tokens: 9, seed: 5 };
        let carried = |op, from, to| {
            let shape = Shape {
                op,
                hosts: hosts.into(),
                gpus_per_host,
                rails: rails.into(),
                channels: 1,
                size: 4,
                routing: Some(routing),
            };
            (0..rails).flat_map(|rail| shape.token_counts(Hop { from, to, batch: 0 }, rail)).sum::<u32>()
        };
        for from in 0..hosts {
            let sent = Vec::from_iter((0..hosts).map(|to| carried(CollectiveOp::Dispatch, from, to)));
            assert_eq!(u64::from(sent.iter().sum::<u32>()), gpus_per_host * 9 * routing.experts_per_token);
            assert_eq!(sent, Vec::from_iter((0..hosts).map(|to| carried(CollectiveOp::Combine, to, from))));
        }
    }
}
