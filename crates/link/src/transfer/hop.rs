//! A rank's ends of a collective's hops: their memory, their queue pairs, and how all ranks agree on the last round.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use device::{AccessFlags, MemoryRegion, QpSpec};
use engine::collective::{FIFO_BYTES, HopEnd, HopSpec, Rounds, TokenLayout};
use model::error::Result;
use model::hardware::Port;
use model::plan::collective::Shape;
use model::plan::{Case, Params, Role};
use model::units::Length;
use serde::{Deserialize, Serialize};

use super::PortGpu;
use super::pass::Pass;
use super::step::Step;
use crate::group::Patience;
use crate::{CasePort, Demand, Flow};

/// A run of a given time goes on for about this long while its ranks agree on the last round, so that none need rest.
const TIME_TO_AGREE: Duration = Duration::from_millis(20);
/// What an end touches of its meters and its queues.
const END_BYTES: u64 = 128 << 10;

#[derive(Clone, Copy)]
pub struct HopPlan {
    shape: Shape,
    end: HopEnd,
    /// Given among experts.
    tokens: Option<TokenLayout>,
    qps_of_a_connection: usize,
    /// Of the send queue and the receive queue.
    depths: (u32, u32),
    /// Otherwise it uses the slots of its port's first end, as NCCL does among the peers of an all-to-all.
    pub has_own_slots: bool,
    /// The other ends of its rail take turns with it.
    pub has_own_thread: bool,
}

/// Plans a rank's ends, one after the other.
#[derive(Default)]
pub struct HopPlanner {
    rails: BTreeSet<u32>,
    ports: BTreeSet<(u32, usize, Role)>,
    carrying: Vec<HopEnd>,
}

impl HopPlanner {
    /// `None` outside a collective.
    pub fn plan(&mut self, case: &Case, flow: &Flow, role: Role, port_index: usize, port: &Port) -> Option<HopPlan> {
        let (shape, hop) = case.params.shape().zip(flow.hop)?;
        let mut end = HopEnd { hop, rail: flow.rail, sends: role == Role::Client, keeps_time: false };
        if end.carries(&shape) {
            end.keeps_time = self.carrying.is_empty();
            self.carrying.push(end);
        }
        let tokens = shape.routing.map(|_| TokenLayout::new(shape.size, &shape.token_counts(hop, flow.rail)));
        Some(HopPlan {
            tokens,
            shape,
            end,
            qps_of_a_connection: case.params.traffic.qps as usize,
            depths: Case::collective_depths(port),
            has_own_slots: self.ports.insert((flow.rail, port_index, role))
                || case.params.run.verify
                || tokens.is_some(),
            has_own_thread: self.rails.insert(flow.rail),
        })
    }

    pub fn rounds(&self, params: &Params, timeout: Duration) -> Option<Arc<Rounds>> {
        let (shape, warmup) = (params.shape()?, params.length.warmup_iters.unwrap_or(0));
        Some(Arc::new(Rounds::new(&shape, &self.carrying, warmup, params.length(), params.run.verify, timeout)))
    }
}

/// The slots that a rank's ends share, by rail, port and whether they send.
pub type SharedSlots = BTreeMap<(u32, usize, bool), Arc<MemoryRegion>>;

impl HopPlan {
    pub fn qps(&self) -> usize {
        self.shape.channels as usize * self.qps_of_a_connection
    }

    /// A small buffer leaves some rails out.
    pub fn carries(&self) -> bool {
        self.end.carries(&self.shape)
    }

    /// Of all its connections.
    pub fn slot_bytes(&self) -> u64 {
        if let Some(tokens) = self.tokens {
            return tokens.slot_bytes(self.end.sends) as u64;
        }
        self.shape.channels * u64::from(self.shape.op.depth()) * self.shape.slot_bytes()
    }

    pub fn fifo_bytes(&self) -> usize {
        self.tokens.map_or(self.shape.channels as usize * FIFO_BYTES, |tokens| tokens.count_bytes())
    }

    pub fn qp_spec(&self, params: &Params) -> QpSpec {
        let (send_depth, recv_depth) = self.depths;
        QpSpec {
            transport: params.traffic.transport,
            ..QpSpec::rc(self.qps(), send_depth, recv_depth, AccessFlags::WRITE)
        }
    }

    pub fn demand(&self, params: &Params, uses_gpu: bool) -> Demand {
        let mut memory = END_BYTES + self.fifo_bytes() as u64;
        if self.has_own_slots && !uses_gpu {
            memory += self.slot_bytes();
        }
        if params.run.verify && self.shape.lag().is_some() && self.end.sends {
            memory += self.slot_bytes() * self.shape.gpus_per_host;
        }
        let own = Demand::of_memory(memory).and(Demand::of_queues(&self.qp_spec(params)));
        if self.has_own_thread { own.and(Demand::of_thread(4)) } else { own }
    }

    pub fn spec(
        &self,
        port: &CasePort,
        port_index: usize,
        gpu: Option<&PortGpu>,
        rounds: Arc<Rounds>,
        shared: &mut SharedSlots,
    ) -> Result<HopSpec> {
        let (Self { shape, end, .. }, params) = (*self, port.params());
        let key = (end.rail, port_index, end.sends);
        let slots = match shared.get(&key) {
            Some(slots) if !self.has_own_slots => slots.clone(),
            _ => {
                let bytes = self.slot_bytes() as usize;
                let buffer = gpu.map_or_else(|| port.allocate(bytes), |gpu| gpu.allocate(bytes))?;
                Arc::new(port.register(&buffer, 0..bytes, AccessFlags::WRITE)?)
            }
        };
        shared.insert(key, slots.clone());
        Ok(HopSpec {
            shape,
            depth: shape.op.depth().into(),
            slot_bytes: shape.slot_bytes() as usize,
            lag: shape.lag().unwrap_or(0),
            slices_held: shape.slices_held(),
            end,
            rounds,
            qps: self.qps_of_a_connection,
            splits_data: params.collective.split_data == Some(true),
            has_adaptive_routing: params.collective.adaptive_routing == Some(true),
            is_efa: port.endpoint().port.attachment.efa,
            send_depth: self.depths.0,
            verifies: params.run.verify,
            slots,
            fifos: port.new_control_region(self.fifo_bytes(), AccessFlags::WRITE)?,
        })
    }
}

/// How many rounds a rank may have begun, or from the leader how many all are to do.
#[derive(Serialize, Deserialize)]
struct LastRound(u64);

crate::messages!(LastRound);

/// For a collective that runs for a time. The ranks' clocks would each end it in another round.
pub fn end_rounds(step: &Step, pass: &mut Pass) -> Result<()> {
    let (Some(rounds), Length::Time(time)) = (&step.rounds, step.order.cases[0].params.length()) else { return Ok(()) };
    if !pass.is_ending_early() {
        pass.wait_until(pass.began + time)?;
    }
    let own = rounds.hold(TIME_TO_AGREE.min(time / 20).div_duration_f64(Instant::now() - pass.began));
    let all = step.team.gather(LastRound(own), Patience::Short, &|| step.check())?;
    let most = all.iter().map(|(_, LastRound(rounds))| *rounds).max().unwrap_or(own);
    let LastRound(last) = step.team.scatter(|_| LastRound(most), Patience::Short, &|| step.check())?;
    rounds.end_at(last);
    Ok(())
}
