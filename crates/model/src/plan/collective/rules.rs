//! What a collective refuses, and what its open settings become.

use super::Routing;
use crate::error::{Result, require};
use crate::hardware::{LinkLayer, Port, Transport};
use crate::plan::{Case, Resolved, Scenario};
use crate::units::{Length, format_bytes, format_size};

/// NCCL's own.
pub const USUAL_QP_TIMEOUT: u8 = 20;
const USUAL_CHANNELS: u32 = 2;
const SEND_DEPTH: u32 = 512;
const RECV_DEPTH: u32 = 256;
/// nccl-tests' own.
const USUAL_ROUNDS: u64 = 20;
const USUAL_WARMUP_ROUNDS: u64 = 1;

const LARGEST_SIZE: u64 = 1 << 40;
const MOST_CHANNELS: u32 = 64;
const MOST_GPUS_PER_HOST: u32 = 128;
const MOST_QPS: u32 = 128;
const MOST_TOKENS: u64 = 16384;
const MOST_EXPERTS: u64 = 4096;
/// A round of theirs takes well under a millisecond.
const USUAL_ROUNDS_OF_EXPERTS: u64 = 100;
const MOST_ROUNDS: u64 = 1_000_000_000;

/// Refuses what no device could run.
pub fn check(case: &Case) -> Result<()> {
    let params = &case.params;
    let is_collective = case.scenario == Scenario::Collective;
    require!(is_collective == params.shape().is_some(), "the collective's settings do not fit the scenario");
    let Some(shape) = params.shape() else { return Ok(()) };
    let (op, size) = (shape.op, shape.size);
    require!((2..=op.most_ranks().into()).contains(&shape.hosts), "{op} takes from 2 to {} ranks", op.most_ranks());
    require!(size <= LARGEST_SIZE, "--size is above {}, the most that a collective takes", format_size(LARGEST_SIZE));
    require!((1..=MOST_CHANNELS.into()).contains(&shape.channels), "--channels must be from 1 to {MOST_CHANNELS}");
    require!(
        (1..=MOST_GPUS_PER_HOST.into()).contains(&shape.gpus_per_host),
        "--gpus-per-host must be from 1 to {MOST_GPUS_PER_HOST}"
    );
    require!(params.traffic.qps <= MOST_QPS, "--qps must be {MOST_QPS} or fewer in a collective");
    require!(op.is_of_experts() == shape.routing.is_some(), "the collective's settings do not fit the scenario");
    if let Some(Routing { experts, experts_per_token, tokens, .. }) = shape.routing {
        require!((1..=MOST_TOKENS).contains(&tokens), "--tokens must be from 1 to {MOST_TOKENS} in {op}");
        let is_usual = experts <= MOST_EXPERTS && (1..=experts.min(64)).contains(&experts_per_token);
        require!(
            is_usual && size <= op.largest_slice(),
            "{op} takes {MOST_EXPERTS} experts at most, 64 for a token, and tokens of 4 MiB"
        );
        require!(experts >= shape.hosts, "the model has {experts} experts, which is too few for {} ranks", shape.hosts);
        let own = &params.collective;
        require!(
            shape.channels == 1 && own.split_data != Some(true) && own.adaptive_routing != Some(true),
            "--channels, --split-data and --adaptive-routing are NCCL's, and not for {op}; -q gives it more queue pairs"
        );
    }
    let (gpus, least) = (shape.gpus(), op.grain(shape.gpus()));
    let among = if op.blocks(gpus) > 1 { format!("among {gpus} GPUs") } else { "into elements".into() };
    require!(
        size >= least,
        "{} is too small for {op} to divide {among}; raise --size to {} or more",
        format_bytes(size),
        format_size(least)
    );
    require!(
        matches!(params.traffic.transport, Transport::Rc | Transport::Srd),
        "a collective runs on rc, or on EFA's srd"
    );
    require!(params.length.warmup_ns.is_none(), "a collective warms up for a count of rounds, as in --warmup 5");
    let rounds = params.length.iters.max(params.length.warmup_iters);
    require!(rounds.unwrap_or(0) <= MOST_ROUNDS, "a collective takes at most {MOST_ROUNDS} rounds");
    Ok(())
}

impl Case {
    /// The send queue and the receive queue of each queue pair of a collective.
    pub fn collective_depths(port: &Port) -> (u32, u32) {
        (SEND_DEPTH.min(port.limits.max_depth), RECV_DEPTH.min(port.limits.max_depth))
    }
}

impl Resolved {
    pub(in crate::plan) fn choose_for_collective(&mut self, ports: &[&Port]) {
        let params = &mut self.case.params;
        let Some(shape) = params.shape() else { return };
        let is_srd = params.traffic.transport == Transport::Srd;
        let own = &mut params.collective;
        if is_srd && own.adaptive_routing.replace(false) == Some(true) {
            self.fallbacks.push("adaptive routing is left off, since on EFA a write may land after the next".into());
        }
        let is_infiniband = ports.iter().all(|port| port.link_layer == LinkLayer::Infiniband);
        let open = [
            ("gpus_per_host", own.gpus_per_host.is_none()),
            ("channels", own.channels.is_none()),
            ("split_data", own.split_data.is_none()),
            ("adaptive_routing", own.adaptive_routing.is_none()),
            ("mtu_bytes", params.traffic.mtu_bytes.is_none() && !is_srd),
        ];
        self.chosen.extend(open.into_iter().filter(|(_, is_open)| *is_open).map(|(key, _)| key.into()));
        own.gpus_per_host = Some(shape.gpus_per_host as u32);
        let is_nccl = shape.routing.is_none();
        own.channels.get_or_insert(if is_nccl { USUAL_CHANNELS } else { 1 });
        own.split_data.get_or_insert(false);
        own.adaptive_routing.get_or_insert(is_infiniband && is_nccl);
        if !is_srd {
            params.traffic.mtu_bytes = params.traffic.mtu_bytes.or(ports.iter().map(|port| port.mtu_bytes).min());
        }
        params.traffic.inline_bytes = Some(0);
        let grain = shape.op.grain(shape.gpus());
        if shape.size > grain && !shape.size.is_multiple_of(grain) {
            params.traffic.size_bytes -= shape.size % grain;
            self.fallbacks.push(format!("the size is rounded down to a multiple of {grain} bytes, as in nccl-tests"));
        }
        if params.length.duration_ns.is_none() {
            params.length.iters.get_or_insert(if is_nccl { USUAL_ROUNDS } else { USUAL_ROUNDS_OF_EXPERTS });
        }
        params.set_warmup(Length::Count(params.length.warmup_iters.unwrap_or(USUAL_WARMUP_ROUNDS)));
    }
}
