//! Which settings go together, and which a port can run.
//!
//! The server applies the same rules to what a client sends, so nothing past here meets a value
//! that they refuse.

use super::workload::{FailoverMethod, Workload};
use super::{Case, Params, Resolved, Role, Scenario, TrafficParams, Wait};
use crate::error::{Result, require, unsupported};
use crate::hardware::{LinkLayer, Opcode, Port, Transport};
use crate::stats::Definition;
use crate::units::{Length, format_size, join};
use crate::words::{Term, Words};
use crate::{advice, words};

pub const MTUS: [u32; 5] = [256, 512, 1024, 2048, 4096];
const MOST_THREADS: u32 = 4096;
const MOST_ITERS: u64 = 1 << 50;

impl Case {
    /// Each message is answered by the peer's software.
    pub fn is_ping_pong(&self) -> bool {
        self.scenario == Scenario::Lat && !self.params.traffic.op.fetches()
    }

    pub fn latency_definition(&self) -> Definition {
        self.scenario.latency_definition(self.params.traffic.op)
    }

    /// Whether the client and the server each need a core.
    pub fn polling_ends(&self) -> [bool; 2] {
        let target_polls =
            self.params.run.bidirectional || self.is_ping_pong() || self.params.any_op(Opcode::consumes_receive);
        if self.params.run.reversed { [target_polls, true] } else { [true, target_polls] }
    }

    /// A ping-pong needs room for requests that are answered but not yet known to be complete.
    pub fn send_queue_depth(&self) -> u32 {
        const POLLED_TOGETHER: u32 = 16;
        let TrafficParams { depth, signal_every, .. } = self.params.traffic;
        if self.is_ping_pong() {
            depth.max(signal_every.unwrap_or(1)).max(POLLED_TOGETHER).saturating_mul(2)
        } else {
            depth
        }
    }

    /// Refuses what no device could run.
    pub fn check(&self) -> Result<()> {
        super::collective::rules::check(self)?;
        super::kv::check(self)?;
        check_ranges(&self.params)?;
        super::access::check(self)?;
        super::transport::check(self)?;
        check_verb(&self.params)?;
        super::gpu::check(self)?;
        super::data_path::check(self)?;
        super::load::check(self.scenario, &self.params)?;
        super::mix::check(self.scenario, &self.params)?;
        super::background::check(self)?;
        require!(
            self.params.tuning.gap_ns.is_none() || self.scenario == Scenario::Lat,
            "--gap is for lat; pace others with `load --rate`"
        );
        let workload = self.params.workload.as_ref();
        let fits = workload.map_or(!self.scenario.is_workload(), |workload| workload.scenario() == self.scenario);
        require!(fits, "the workload's settings do not fit the scenario");
        require!(
            workload.is_none() || self.params.data_path.rails.is_none(),
            "a workload runs on one port; use -d in place of --rails"
        );
        workload.map_or(Ok(()), |workload| workload.check(&self.params))?;
        let TrafficParams { depth, post_list, .. } = self.params.traffic;
        require!(
            post_list <= depth,
            [Term::PostList, " {post_list} is above ", Term::Depth, " {depth}, so no list would ever fit"]
        );
        if self.is_ping_pong() {
            return check_ping_pong(&self.params);
        }
        let every = self.params.traffic.signal_every.unwrap_or(1);
        require!(
            every <= depth,
            [
                Term::SignalEvery,
                " {every} is above ",
                Term::Depth,
                " {depth}: the queue would fill before any request asks for a completion. Lower -Q or raise -t"
            ]
        );
        Ok(())
    }

    /// Settles what was left open, for all the ports that the case will use.
    pub fn resolve(&self, owned_ports: &[(Role, &Port)]) -> Result<Resolved> {
        if !self.list_is_default {
            return self.resolve_as_given(owned_ports);
        }
        let mut in_lists = self.clone();
        in_lists.params.traffic.post_list = self.usual_list();
        // Lists are no reason to refuse a case, as they would be on a provider or with a receive queue that has none.
        let mut resolved = in_lists.resolve_as_given(owned_ports).or_else(|_| self.resolve_as_given(owned_ports))?;
        resolved.case.list_is_default = false;
        resolved.chosen.push("post_list".into());
        Ok(resolved)
    }

    fn resolve_as_given(&self, owned_ports: &[(Role, &Port)]) -> Result<Resolved> {
        self.check()?;
        let ports: &[_] = &owned_ports.iter().map(|(_, port)| *port).collect::<Vec<_>>();
        let mut resolved = Resolved::choose_for(self, owned_ports);
        super::data_path::choose(&mut resolved, ports);
        super::gpu::choose(&mut resolved);
        if let [ours, theirs, ..] = ports
            && resolved.case.params.path.pkey_index == 0
            && !*resolved.case.params.path.rdma_cm
            && let [client, server] = [ours.usual_pkey_index(theirs), theirs.usual_pkey_index(ours)]
            && client.max(server) > 0
        {
            resolved.fallbacks.push(format!(
                "the ports cannot reach each other in the partition at P_Key index 0, so each takes its first full \
                 membership: index {client} at the client, and {server} at the server"
            ));
        }
        let owned = Vec::from_iter(
            owned_ports.iter().map(|(role, port)| (role, port, format!("the {role}'s {}", port.device))),
        );
        for (_, port, owner) in &owned {
            super::iwarp::check(&resolved.case, port, owner)?;
        }
        for (_, port, owner) in &owned {
            super::transport::check_port(&resolved.case, port, owner)?;
        }
        resolved.case.check()?;
        for (_, port, owner) in &owned {
            super::efa::check(&resolved.case, port, owner)?;
        }
        for (role, port, owner) in owned {
            super::gpu::check_port(&resolved.case.params, *role, port, &owner)?;
            check_limits(&resolved.case, port, &owner)?;
            super::data_path::check_port(&resolved.case.params, port, &owner)?;
        }
        Ok(resolved)
    }
}

fn check_ranges(params: &Params) -> Result<()> {
    let counts = [
        (Term::Depth, Some(params.traffic.depth)),
        (Term::SignalEvery, params.traffic.signal_every),
        (Term::PostList, Some(params.traffic.post_list)),
        (Term::Qps, Some(params.traffic.qps)),
        (Term::Threads, Some(params.traffic.threads)),
        (Term::Sges, Some(params.queues.sges)),
        (Term::OutstandingReads, params.queues.outstanding_reads),
        (Term::RecvDepth, params.queues.recv_depth),
        (Term::RecvPostList, params.queues.recv_post_list),
        (Term::Burst, params.load.burst),
    ];
    for (option, count) in counts {
        require!(count.is_none_or(|count| (1..=1 << 24).contains(&count)), [option, " must be from 1 to 16,777,216"]);
    }
    require!(params.traffic.threads <= MOST_THREADS, "--threads must be {MOST_THREADS} or fewer");
    require!(
        params.largest_message() <= 1 << 31,
        [Term::Size, " is above 2 GiB, the most that one RDMA message holds"]
    );
    require!(
        params.traffic.mtu_bytes.is_none_or(|mtu| MTUS.contains(&mtu)),
        [Term::Mtu, " must be one of ", join(MTUS, ", ")]
    );
    require!(params.length.iters != Some(0) && params.length.duration_ns != Some(0), "a run cannot be empty");
    let is_countable = |length| !matches!(length, Length::Count(count) if count > MOST_ITERS);
    require!(is_countable(params.length()) && is_countable(params.warmup()), "a count must be {MOST_ITERS} or less");
    require!(
        params.tuning.poll_batch.is_none_or(|batch| (1..=4096).contains(&batch)),
        [Term::PollBatch, " must be from 1 to 4096"]
    );
    require!(params.tuning.gap_ns.is_none_or(|nanos| nanos <= 1_000_000_000), [Term::Gap, " must be a second or less"]);
    let path = &params.path;
    require!(path.service_level <= 15 && path.flow_label < 1 << 20, "the service level or flow label is out of range");
    require!(path.qp_timeout <= 31 && path.retry_count <= 7, "the queue pair's timeout or retry count is out of range");
    if let (Some(list), Some(depth)) = (params.queues.recv_post_list, params.queues.recv_depth) {
        require!(
            list <= depth,
            [Term::RecvPostList, " {list} is above ", Term::RecvDepth, " {depth}, so no list would ever fill"]
        );
    }
    let least_set = params.slot_bytes() * u64::from(params.traffic.qps);
    require!(
        params.memory.working_set_bytes.is_none_or(|bytes| bytes == 0 || bytes >= least_set),
        "--working-set must hold one message for each queue pair, which takes {}; 0 stands for that",
        format_size(least_set)
    );
    Ok(())
}

fn check_verb(params: &Params) -> Result<()> {
    let TrafficParams { op, size_bytes, .. } = params.traffic;
    let sges = params.queues.sges;
    require!(
        !op.is_atomic() || size_bytes == 8 || !params.load.mix.is_empty(),
        ["{op} always moves 8 bytes, not {size_bytes}; leave out ", Term::Size]
    );
    require!(
        !*params.path.rdma_cm || params.path.pkey_index == 0,
        ["rdma_cm takes the partition from the address; leave out ", Term::PkeyIndex]
    );
    require!(!op.is_atomic() || sges == 1, "{op} takes one buffer; leave out --sges");
    require!(
        sges == 1 || u64::from(sges) <= size_bytes,
        "a message of {size_bytes} B cannot be split over --sges {sges}"
    );
    require!(
        !(params.run.bidirectional && params.run.reversed),
        [Term::Bidirectional, " already runs both ways; leave out --reversed"]
    );
    Ok(())
}

fn check_ping_pong(params: &Params) -> Result<()> {
    let op = params.traffic.op;
    require!(
        !params.run.bidirectional,
        ["`lat {op}` is a ping-pong, which already runs both ways; leave out ", Term::Bidirectional]
    );
    if op == Opcode::Write {
        let because = &words![Term::LatWrite, " sees a message arrive by polling its last byte"];
        require!(
            params.traffic.size_bytes > 0,
            [because, ", so ", Term::Size, " must be at least 1; ", Term::WriteImm, " takes 0"]
        );
        require!(
            params.run.wait == Wait::Poll,
            [because, ", and no event tells of it; use ", Term::WriteImm, " with ", Term::Events]
        );
        require!(
            !*params.memory.relaxed_ordering,
            [because, ", which --relaxed-ordering may land first; use ", Term::WriteImm]
        );
    }
    if !params.traffic.transport.is_reliable() {
        let because = "on uc and ud a ping-pong tells late answers from current ones by their last byte";
        require!(params.traffic.size_bytes > 0, ["{because}, so ", Term::Size, " must be at least 1"]);
        require!(
            params.traffic.depth == 1 && params.memory.working_set_bytes.unwrap_or(0) == 0,
            ["{because}; leave out ", Term::Depth, advice![" and ", Term::WorkingSet]]
        );
    }
    let shares_receives = params.queues.srq && op.consumes_receive() && params.traffic.qps > 1;
    require!(
        !shares_receives,
        ["a ping-pong on a shared receive queue takes one queue pair a thread", advice!["; use ", Term::Threads]]
    );
    Ok(())
}

fn check_limits(case: &Case, port: &Port, owner: &str) -> Result<()> {
    let params = &case.params;
    let limits = &port.limits;
    let within = |what: Words, asked: Option<u32>, most: u32| {
        let asked = asked.unwrap_or(0);
        require!(asked <= most, [what, " is {asked}, but {owner} allows at most {most}"]);
        Ok(())
    };
    within(Term::Mtu.into(), params.traffic.mtu_bytes, port.mtu_bytes)?;
    let send_queue = if case.is_ping_pong() {
        words!["the send queue (twice ", Term::Depth, " or ", Term::SignalEvery, ")"]
    } else {
        Term::Depth.into()
    };
    within(send_queue, Some(case.send_queue_depth()), limits.max_depth)?;
    within(
        words!["the completion queue that ", Term::Depth, " needs"],
        Some(case.send_queue_depth()),
        limits.max_cq_entries,
    )?;
    within(
        Term::RecvDepth.into(),
        params.queues.recv_depth,
        if params.queues.srq { limits.max_srq_depth } else { limits.max_depth },
    )?;
    within(
        words!["the completion queue that ", Term::RecvDepth, " needs"],
        params.queues.recv_depth,
        limits.max_cq_entries,
    )?;
    within(Term::Inline.into(), params.traffic.inline_bytes, limits.max_inline_bytes.unwrap_or(0))?;
    within(Term::OutstandingReads.into(), params.queues.outstanding_reads, limits.max_outstanding_reads.min(255))?;
    within(Term::Sges.into(), Some(params.queues.sges), limits.max_sges)?;
    within(
        words![Term::Qps, advice![" times ", Term::Threads]],
        Some(params.traffic.qps.saturating_mul(params.traffic.threads)),
        limits.max_qps,
    )?;
    within(Term::PkeyIndex.into(), Some(params.path.pkey_index.into()), limits.pkeys.saturating_sub(1).into())?;
    for part in params.parts() {
        within(
            Term::Size.into(),
            Some(part.size_bytes as u32),
            limits.largest_message(part.op).min(u32::MAX.into()) as u32,
        )?;
    }
    let size = params.traffic.size_bytes;
    let mtu = params.traffic.mtu_bytes.unwrap_or(0);
    require!(
        params.traffic.transport != Transport::Ud || size <= mtu.into(),
        ["a ud message is one packet, so ", Term::Size, " {size} cannot be above the MTU of {mtu}"]
    );
    require!(!params.any_op(Opcode::is_atomic) || limits.atomics, "{owner} has no atomic operations");
    if *params.path.rdma_cm
        && let Some(obstacle) = &port.attachment.rdma_cm_obstacle
    {
        let remedy = match port.link_layer {
            _ if port.attachment.iwarp => "iWARP connects in no other way".into(),
            LinkLayer::Infiniband if params.traffic.multicast => "a group is joined in no other way".into(),
            _ => words!["or ", Term::TurnOffCm],
        };
        return Err(unsupported!([
            "rdma_cm cannot connect, since {owner} {obstacle}. ",
            "Put that right (on InfiniBand, an address is IPoIB's); ",
            remedy
        ]));
    }
    require!(
        !(limits.provider.rigid_qps && params.workload == Some(Workload::Failover(FailoverMethod::QpFlags))),
        "{owner} cannot change a connected queue pair's access; use --method reregister"
    );
    require!(!params.memory.odp || limits.odp, "{owner} has no on-demand paging; leave out --odp");
    Ok(())
}
