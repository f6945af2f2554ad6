//! What one end needs for a case: its part in the traffic, its memory and its queues.

use std::ops::Range;

use device::memory::gpu::Gpu;
use device::{AccessFlags, GRH_BYTES, QpSpec};
use engine::{
    CREDIT_QUEUE_DEPTH, MOST_READY_PARTS, ReceiverSpec, RequestLoop, Scatter, SenderSpec, SlotLayout, Verifier,
    most_ready_receives,
};
use model::hardware::{Opcode, Port, Transport};
use model::plan::{Case, MOST_BLOCKS, Params, Role, Scenario, TrafficParams};
use model::units::Length;

use super::hop::HopPlan;
use crate::Demand;
use crate::qp_link::spread_label;

/// A prime, so that sampling does not fall into step with the depth or the signaling.
const SPARSE_SAMPLING: u64 = 61;
/// A timed message splits a burst, which costs more beside the little that a message in a list does.
const SAMPLING_OF_LISTS: u64 = 251;
/// A run has fewer of these.
const SAMPLING_OF_LARGE_MESSAGES: u64 = 13;
const LARGE_MESSAGE_BYTES: u64 = 64 << 10;
/// An open loop times every message from when it was due. From this rate for a thread, it times only some from their posts.
const FAST_RATE: f64 = 1e6;
const SPARSE_SERVICE_TIMES: u64 = 13;
/// For each part of a mix: its copies, its bound, its counts and its figures in a message.
const PART_BYTES: u64 = 256;
const REQUEST_BYTES: u64 = 384;
const READY_PART_BYTES: u64 = 1024;
const DECK_BYTES: u64 = 128 << 10;
const RECEIVE_BYTES: u64 = 64;
/// In a table, and in the orders of both ends.
const BLOCK_BYTES: u64 = 32;
/// Larger messages are no faster, and on a slow link would look like a hang.
const LARGEST_PIECE: u64 = 8 << 20;
const PIECES_IN_FLIGHT: u32 = 16;

/// What one end does in a case of plain verbs.
#[derive(Clone, Copy)]
pub struct TransferPlan<'a> {
    pub case: &'a Case,
    pub params: &'a Params,
    pub ping_pong: bool,
    /// This end starts messages, and times them.
    pub initiates: bool,
    /// The peer's messages land in this end's memory, or read from it.
    pub is_target: bool,
    is_software: bool,
    is_simulated: bool,
    uses_gpu: bool,
    pub is_iwarp: bool,
    /// Requests complete and arrive in any order.
    is_efa: bool,
    /// A stream of sends on iWARP, where the receiver must pace the sender.
    pub uses_credits: bool,
    /// For each thread.
    pub qps: usize,
    /// Given where the peer is perftest.
    pub lasting: Option<LastingRoom>,
    /// Given in a collective, which has its own memory and queues.
    pub hop: Option<HopPlan>,
    /// The most that its port takes in one message.
    largest_message: u64,
    /// Given while `kv` moves its requests from adjoining memory: in how many messages each.
    pieces: Option<u64>,
}

/// perftest keeps its queue pairs and memory for all its sizes, so they have room for each.
#[derive(Clone, Copy)]
pub struct LastingRoom {
    pub bytes_per_qp: usize,
    pub inline_bytes: u32,
}

impl<'a> TransferPlan<'a> {
    pub fn new(case: &'a Case, role: Role, port: &Port) -> Self {
        let params = &case.params;
        let ping_pong = case.is_ping_pong();
        let initiates = params.run.bidirectional || (role == Role::Client) != params.run.reversed;
        let is_target = params.run.bidirectional || ping_pong || !initiates;
        let is_software = port.software;
        let is_iwarp = port.attachment.iwarp;
        let uses_credits = is_iwarp && !ping_pong && params.any_op(Opcode::consumes_receive);
        Self {
            case,
            params,
            ping_pong,
            initiates,
            is_target,
            is_software,
            is_simulated: port.is_simulated(),
            uses_gpu: params.gpu_of(role).is_some(),
            is_iwarp,
            is_efa: port.attachment.efa,
            uses_credits,
            qps: params.traffic.qps as usize,
            lasting: None,
            hop: None,
            largest_message: port.limits.largest_message(params.traffic.op).max(params.traffic.size_bytes),
            pieces: None,
        }
    }

    /// Both ends post, and each is done when its rank's rounds are.
    pub(super) fn for_hop(self, hop: HopPlan) -> Self {
        Self { initiates: true, is_target: false, qps: hop.qps(), hop: Some(hop), ..self }
    }

    /// For `kv`: the same requests in large messages, through the same memory in order.
    pub(super) fn contiguous(self) -> Option<Self> {
        let largest = LARGEST_PIECE.min(self.largest_message).min(self.layout().bytes(1) as u64);
        let pieces = self.params.request_bytes()?.div_ceil(largest.max(1)).max(self.qps as u64);
        Some(Self { pieces: Some(pieces), ..self })
    }

    pub(super) fn requests(&self) -> Option<RequestLoop> {
        Some(RequestLoop::new(self.pieces.or(self.params.descriptors())?, self.params.kv.requests?, self.qps))
    }

    /// Of the initiator's memory, or of the target's.
    pub(super) fn scatter(&self, is_of_target: bool) -> Option<Scatter> {
        let seed = self.params.is_random().then(|| self.params.load.seed.unwrap_or(1) << 1 | u64::from(is_of_target));
        (self.params.scatters() && self.pieces.is_none())
            .then(|| Scatter::new(self.layout().slots * self.qps, self.params.regions() as usize, seed))
    }

    /// The ranges of bytes to register.
    pub(super) fn regions(&self, layout: SlotLayout, qps: usize) -> impl Iterator<Item = Range<usize>> {
        let count = if self.params.tuning.region_per_qp { qps } else { self.params.regions() as usize };
        let slots = layout.slots * qps;
        Scatter::regions(slots, count.min(slots.max(1)))
            .map(move |slots| layout.offset(0, slots.start)..layout.offset(0, slots.end))
    }

    /// In perftest's ping-pong, both ends time their own messages.
    pub fn against_perftest(self, room: LastingRoom) -> Self {
        Self { initiates: self.initiates || self.ping_pong, lasting: Some(room), ..self }
    }

    /// On XRC and DC, whether perftest has queue pairs that send and others that are sent to.
    pub fn perftest_has_both_halves(&self) -> bool {
        let is_two_way = self.params.run.bidirectional || self.case.scenario == Scenario::Lat;
        self.lasting.is_some() && self.params.traffic.transport.has_target_qps() && is_two_way
    }

    /// Whether a ping-pong goes on after a lost message. perftest's cannot.
    pub fn survives_loss(&self) -> bool {
        !self.is_reliable() && self.lasting.is_none()
    }

    /// The memory of the requests that this end posts.
    pub fn source_layout(&self) -> SlotLayout {
        self.lasting.map_or_else(|| self.layout(), |room| SlotLayout::new(room.bytes_per_qp, 1))
    }

    /// With `--flow-label spread`, that of a thread's first queue pair.
    pub(super) fn first_label(&self, thread: usize) -> Option<u32> {
        self.params.path.spread_labels.then(|| spread_label(1, thread * self.qps))
    }

    pub fn posts(&self) -> bool {
        self.initiates || self.ping_pong
    }

    pub fn receives(&self) -> bool {
        self.is_target && self.params.any_op(Opcode::consumes_receive)
    }

    /// Some message names the peer's memory.
    pub fn is_one_sided(&self) -> bool {
        self.params.any_op(|op| !op.is_send())
    }

    /// Whether it counts the peer's messages. A ping's sender counts only the answers to its own.
    pub fn sees_arrivals(&self) -> bool {
        if self.ping_pong { !self.initiates } else { self.receives() }
    }

    /// The target of one-sided verbs has nothing to do.
    pub fn has_threads(&self) -> bool {
        self.posts() || self.receives()
    }

    pub fn is_reliable(&self) -> bool {
        self.params.traffic.transport.is_reliable()
    }

    /// Whether the last byte is a marker: of a write's arrival, or of which ping an answer belongs to.
    pub fn has_markers(&self) -> bool {
        self.ping_pong && (self.params.traffic.op == Opcode::Write || self.survives_loss())
    }

    /// Unreliable writes all have the same bytes and leave no other trace, so the warm-up's would pass for the run's.
    pub fn must_forget_warmup(&self) -> bool {
        let is_unseen = self.is_target && !self.is_reliable() && !self.ping_pong && !self.receives();
        is_unseen && self.params.run.verify && self.params.warmup() != Length::Count(0)
    }

    /// Soft-iWARP completes a send or a write once its socket has it, and a socket holds megabytes.
    pub fn ends_with_empty_read(&self) -> bool {
        // A queue pair that is busy sending checks even an empty read's key, and ends the connection.
        let target_sends = self.params.run.bidirectional || self.params.any_op(Opcode::fetches);
        self.is_iwarp && self.is_software && self.case.scenario.fills_its_queues() && !target_sends
    }

    pub fn uses_card_clock(&self) -> bool {
        self.initiates && self.params.has_card_timestamps()
    }

    pub fn verifier(&self) -> Option<Verifier> {
        let is_shuffled = self.is_efa && !self.ping_pong && self.params.any_op(Opcode::consumes_receive);
        let knows_order = self.is_reliable() && !(self.params.queues.srq && self.qps > 1) && !is_shuffled;
        (self.params.run.verify && self.pieces.is_none()).then(|| Verifier::new(knows_order))
    }

    /// The initiator's memory, which the target of one-sided verbs mirrors.
    pub fn layout(&self) -> SlotLayout {
        let TrafficParams { size_bytes, depth, .. } = self.params.traffic;
        let verify = self.params.run.verify;
        let one_lap = SlotLayout::new(size_bytes as usize, 1).bytes(self.qps) as u64;
        // A slot whose bytes matter must not be used again while its message is in flight.
        let least = match self.ping_pong {
            true if !self.is_reliable() => 1,
            true if !verify
                && (depth == 1 || self.params.memory.working_set_bytes == Some(0))
                && self.has_markers() =>
            {
                depth
            }
            true if verify || self.has_markers() => 2 * depth,
            false if verify => depth,
            _ => 1,
        };
        let slots = (self.params.memory.working_set_bytes.unwrap_or(0) / one_lap).max(least.into());
        let mut layout = SlotLayout::new(size_bytes as usize, slots as usize);
        if self.params.scatters() {
            let most = MOST_BLOCKS.max(self.params.descriptors_at_once().unwrap_or(0)).div_ceil(self.qps as u64);
            // Thinning leaves at least half of that.
            layout = layout.thinned_to(most.max(2 * u64::from(least)) as usize);
        }
        match self.pieces.zip(self.params.request_bytes()) {
            Some((pieces, bytes)) => {
                let one = SlotLayout::new((bytes / pieces) as usize, 1);
                SlotLayout::new(one.size, layout.bytes(1) / one.bytes(1))
            }
            None => layout,
        }
    }

    fn header(&self) -> usize {
        if self.params.traffic.transport == Transport::Ud { GRH_BYTES } else { 0 }
    }

    fn recv_depth(&self) -> u32 {
        self.params.queues.recv_depth.filter(|_| self.receives()).unwrap_or(0)
    }

    fn recv_queues(&self) -> usize {
        if self.params.queues.srq { 1 } else { self.qps }
    }

    /// Where the peer's messages land or come from, and how many queue pairs or receive queues divide it.
    pub fn target_layout(&self) -> (SlotLayout, usize) {
        let layout = self.source_layout();
        if self.is_one_sided() {
            return (layout, self.qps);
        }
        let slots = if self.params.run.verify {
            self.recv_depth() as usize
        } else {
            layout.slots * self.qps / self.recv_queues()
        };
        (SlotLayout::new(layout.size + self.header(), slots), self.recv_queues())
    }

    /// The sizes of each thread's buffers.
    fn buffers(&self) -> impl Iterator<Item = u64> {
        let (target, target_qps) = self.target_layout();
        let source = self.posts().then(|| self.source_layout().bytes(self.qps));
        source.into_iter().chain(self.is_target.then(|| target.bytes(target_qps))).map(|bytes| bytes as u64)
    }

    /// For each thread of an end that uses a GPU.
    pub fn gpu_memory(&self) -> u64 {
        if let Some(hop) = &self.hop {
            return if hop.has_own_slots { Gpu::footprint(hop.slot_bytes()) } else { 0 };
        }
        self.buffers().map(Gpu::footprint).fold(0, u64::saturating_add)
    }

    /// For each thread.
    pub fn demand(&self) -> Demand {
        let params = self.params;
        if let Some(hop) = &self.hop {
            return hop.demand(params, self.uses_gpu);
        }
        let of_parts = params.histogram_of_parts().into_iter().max().map_or(0, |last| last as u64 + 1);
        // Two meters have one each, and an open loop its own. A snapshot and the last figures copy all but one.
        let histograms = 1 + 3 * (1 + if self.case.scenario.is_open_loop() { of_parts } else { 0 });
        let in_flight = u64::from(params.message_span()).next_power_of_two() * self.qps as u64;
        let ready_parts = (params.load.mix.len() * self.qps).min(MOST_READY_PARTS) as u64;
        let ready_receives =
            (most_ready_receives(self.recv_queues()) * self.recv_queues() * usize::from(self.receives())) as u64;
        let blocks = if params.scatters() { (self.layout().slots * self.qps) as u64 } else { 0 };
        let own = 16 * in_flight
            + BLOCK_BYTES * blocks
            + REQUEST_BYTES * u64::from(params.regions() - 1)
            + RECEIVE_BYTES * ready_receives
            + PART_BYTES * params.load.mix.len() as u64
            + READY_PART_BYTES * ready_parts
            + if params.load.mix.is_empty() { 0 } else { DECK_BYTES };
        let buffer_bytes = if self.uses_gpu { 0 } else { self.buffers().fold(0, u64::saturating_add) };
        let demand = Demand::of_thread(histograms)
            .and(Demand::of_memory(own.saturating_add(self.kept_samples().saturating_mul(32))))
            .and(Demand::of_buffers(buffer_bytes, self.is_simulated && self.posts()))
            .and(Demand::of_queues(&self.qp_spec()));
        if self.uses_credits { demand.and(Demand::of_queues(&credit_spec())) } else { demand }
    }

    pub fn kept_samples(&self) -> u64 {
        if self.initiates { self.params.kept_samples() } else { 0 }
    }

    /// What every region is registered with, as in perftest. The queue pairs admit only what this end is a target of.
    pub fn region_access(&self) -> AccessFlags {
        AccessFlags::for_ops(self.params.parts().iter().map(|part| part.op))
    }

    pub fn qp_spec(&self) -> QpSpec {
        let params = self.params;
        let send_depth = if self.posts() { self.case.send_queue_depth() } else { 1 };
        let inline_bytes = self.lasting.map_or_else(|| params.largest_inline(), |room| room.inline_bytes);
        QpSpec {
            transport: params.traffic.transport,
            posts: self.posts() || self.perftest_has_both_halves(),
            is_target: self.is_target || self.perftest_has_both_halves(),
            srq: params.queues.srq && self.receives(),
            inline_bytes: if self.posts() { inline_bytes } else { 0 },
            sges: params.queues.sges,
            timestamps: self.uses_card_clock(),
            inspects_receives: params.run.verify || self.lasting.is_some(),
            one_in_flight: params.traffic.depth == 1,
            ..QpSpec::rc(
                self.qps,
                send_depth,
                self.recv_depth(),
                if self.is_target { self.region_access() } else { AccessFlags::LOCAL },
            )
        }
    }

    /// Timing every message would slow small ones down, on a card that is fast enough to tell.
    pub fn sample_every(&self) -> Option<u64> {
        let traffic = &self.params.traffic;
        let is_large = traffic.size_bytes >= LARGE_MESSAGE_BYTES;
        if self.ping_pong || self.case.scenario == Scenario::Kv {
            None
        } else if self.case.scenario != Scenario::Bw || self.is_software || is_large && self.uses_card_clock() {
            Some(1)
        } else if traffic.post_list > 1 {
            Some(SAMPLING_OF_LISTS)
        } else if is_large {
            Some(SAMPLING_OF_LARGE_MESSAGES)
        } else {
            Some(SPARSE_SAMPLING)
        }
    }

    /// The same, as it comes out with the case's signaling.
    pub fn sampled_every(&self) -> Option<u64> {
        self.sample_every().map(|every| every.next_multiple_of(self.params.traffic.signal_every.unwrap_or(1).into()))
    }

    fn is_fast_open_loop(&self) -> bool {
        let rate = self.params.load.rate_per_sec.unwrap_or(0.0) / f64::from(self.params.senders());
        rate >= FAST_RATE && !self.uses_card_clock()
    }

    pub fn sender(&self) -> SenderSpec {
        let params = self.params;
        let spec = SenderSpec {
            op: params.load.mix.is_empty().then_some(params.traffic.op),
            qps: self.qps,
            depth: self.case.send_queue_depth(),
            signal_every: params.traffic.signal_every.unwrap_or(1),
            // An answer cannot wait for others to fill a list.
            post_list: if self.initiates { params.traffic.post_list } else { 1 },
            poll_batch: params.poll_batch(),
            time_every: if self.is_fast_open_loop() { Some(SPARSE_SERVICE_TIMES) } else { self.sample_every() },
            unordered_span: self.is_efa.then(|| params.message_span().max(self.case.send_queue_depth())),
        };
        match self.pieces {
            Some(_) => SenderSpec { depth: spec.depth.min(PIECES_IN_FLIGHT), signal_every: 1, post_list: 1, ..spec },
            None => spec,
        }
    }

    /// A poll that has filled its batch does not look for more.
    fn most_arrivals(&self) -> usize {
        if self.ping_pong { self.qps * self.params.traffic.depth as usize } else { usize::MAX }
    }

    pub fn receiver(&self) -> ReceiverSpec {
        ReceiverSpec {
            // A receive that has room for a send will do for a write-with-immediate too.
            op: self
                .params
                .parts()
                .iter()
                .map(|part| part.op)
                .filter(|op| op.consumes_receive())
                .max_by_key(|op| op.is_send())
                .unwrap_or(self.params.traffic.op),
            recv_queues: self.recv_queues(),
            depth: self.recv_depth(),
            post_list: self.params.queues.recv_post_list.unwrap_or(1),
            poll_batch: self.params.poll_batch().min(self.most_arrivals()),
            header: self.header(),
            // libefa posts nothing for a receive without a buffer, and keeps 16 bits of a length.
            buffer_limits: if self.is_efa { (1, u16::MAX.into()) } else { (0, usize::MAX) },
            has_markers: self.has_markers(),
            answers: self.ping_pong,
        }
    }
}

pub(super) fn credit_spec() -> QpSpec {
    QpSpec { ops: vec![Opcode::Write], ..QpSpec::rc(1, CREDIT_QUEUE_DEPTH, 1, AccessFlags::WRITE) }
}
