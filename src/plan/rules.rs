//! Which settings go together, and what those left open become on a given pair of ports.
//!
//! The server applies the same rules to what a client sends, so nothing past here meets a value
//! that they refuse.

use super::{Case, Params, Role, Scenario, TrafficParams, Wait};
use crate::device::{DeviceLimits, Opcode, Port, Transport};
use crate::error::{Result, require};
use crate::memory::CACHE_LINE;
use crate::units::{Length, format_size, join};

pub const MTUS: [u32; 5] = [256, 512, 1024, 2048, 4096];
/// Larger messages gain nothing from being copied into the request.
const DEFAULT_INLINE: u32 = 256;
const PING_PONG_SIGNAL_EVERY: u32 = 16;
const CHECKED_RECEIVE_BYTES: u64 = 4 << 20;
const MOST_THREADS: u32 = 4096;
const MOST_ITERS: u64 = 1 << 50;

/// A case with nothing left open.
#[derive(Clone, Debug)]
pub struct Resolved {
    pub case: Case,
    /// The keys of the settings that were left to the tool.
    pub chosen: Vec<String>,
    /// Options that were given but cannot affect this case.
    pub idle_options: Vec<&'static str>,
}

impl Case {
    /// Each message is answered by the peer's software.
    pub fn is_ping_pong(&self) -> bool {
        self.scenario == Scenario::Lat && !self.params.traffic.op.fetches()
    }

    /// Whether the client and the server each need a core.
    pub fn polling_ends(&self) -> [bool; 2] {
        let target_polls =
            self.params.run.bidirectional || self.is_ping_pong() || self.params.any_op(Opcode::consumes_receive);
        if self.params.run.reversed { [target_polls, true] } else { [true, target_polls] }
    }

    /// A ping-pong needs room for requests that are answered but not yet known to be complete.
    pub fn send_queue_depth(&self) -> u32 {
        let TrafficParams { depth, signal_every, .. } = self.params.traffic;
        if self.is_ping_pong() { depth.max(signal_every.unwrap_or(1)).saturating_mul(2) } else { depth }
    }

    /// What makes the CPU itself read or write the messages' memory, if anything does.
    fn host_view_user(&self) -> Option<&'static str> {
        let TrafficParams { op, transport, inline_bytes, .. } = self.params.traffic;
        let users = [
            (inline_bytes > Some(0), "--inline"),
            (self.is_ping_pong() && op == Opcode::Write, "`lat write`"),
            (self.is_ping_pong() && !transport.is_reliable(), "a ping-pong on uc or ud"),
            (self.scenario.is_workload(), "a workload"),
        ];
        users.into_iter().find_map(|(applies, user)| applies.then_some(user))
    }

    /// Refuses what no device could run.
    pub fn check(&self) -> Result<()> {
        check_ranges(&self.params)?;
        check_verb(&self.params)?;
        if let Some(user) = self.host_view_user() {
            require!(
                self.params.memory_kind().has_host_view(),
                "{user} needs memory that the CPU can address; use host memory"
            );
        }
        super::data_path::check(self)?;
        super::load::check(self.scenario, &self.params)?;
        require!(
            self.params.tuning.gap_ns.is_none() || self.scenario == Scenario::Lat,
            "--gap is for lat; pace others with `load --rate`"
        );
        let workload = self.params.workload.as_ref();
        let fits = workload.map_or(!self.scenario.is_workload(), |workload| workload.scenario() == self.scenario);
        require!(fits, "the workload's settings do not fit the scenario");
        workload.map_or(Ok(()), |workload| workload.check(&self.params))?;
        let TrafficParams { depth, post_list, .. } = self.params.traffic;
        require!(post_list <= depth, "--post-list {post_list} is above --depth {depth}, so no list would ever fit");
        if self.is_ping_pong() {
            return check_ping_pong(&self.params);
        }
        let every = self.params.traffic.signal_every.unwrap_or(1);
        require!(
            every <= depth,
            "--signal-every {every} is above --depth {depth}: the queue would fill before any request asks for a \
             completion. Lower -Q or raise -t"
        );
        Ok(())
    }

    /// Settles what was left open, for all the ports that the case will use.
    pub fn resolve(&self, owned_ports: &[(Role, &Port)]) -> Result<Resolved> {
        self.check()?;
        let ports: &[_] = &owned_ports.iter().map(|(_, port)| *port).collect::<Vec<_>>();
        let mut resolved = Resolved { case: self.clone(), chosen: Vec::new(), idle_options: Vec::new() };
        resolved.drop_idle_options(ports);
        resolved.choose(ports);
        super::data_path::choose(&mut resolved, ports);
        resolved.case.check()?;
        for (role, port) in owned_ports {
            let owner = format!("the {role}'s {}", port.device);
            check_limits(&resolved.case, port, &owner)?;
            super::data_path::check_port(&resolved.case.params, port, &owner)?;
        }
        Ok(resolved)
    }
}

impl Resolved {
    fn drop_idle_options(&mut self, ports: &[&Port]) {
        let params = &mut self.case.params;
        let mut note = |given: bool, option| self.idle_options.extend(given.then_some(option));
        if !params.can_inline() {
            note(params.traffic.inline_bytes.take().is_some_and(|bytes| bytes > 0), "--inline");
        }
        if !params.any_op(Opcode::fetches) {
            note(params.queues.outstanding_reads.take().is_some(), "--outstanding-reads");
        }
        if !params.any_op(Opcode::consumes_receive) {
            note(params.queues.recv_depth.take().is_some(), "--recv-depth");
            note(params.queues.recv_post_list.take().is_some(), "--recv-post-list");
            note(std::mem::take(&mut params.queues.srq), "--srq");
        }
        if ports.iter().any(|port| port.is_simulated()) {
            let is_default = matches!(self.case.scenario, Scenario::Getput | Scenario::Copy);
            note(std::mem::take(&mut params.path.rdma_cm) && !is_default, "--rdma-cm");
        }
        let usual = super::PathParams::default();
        if !params.traffic.transport.is_reliable() {
            note(params.path.qp_timeout != usual.qp_timeout, "--qp-timeout");
            note(params.path.retry_count != usual.retry_count, "--retry-count");
        }
    }

    fn choose(&mut self, ports: &[&Port]) {
        let least = |limit: fn(&DeviceLimits) -> u32| ports.iter().map(|port| limit(&port.limits)).min().unwrap_or(0);
        let is_ping_pong = self.case.is_ping_pong();
        let is_lat = self.case.scenario == Scenario::Lat;
        let params = &mut self.case.params;
        let mut choose = |key: &str, setting: &mut Option<u32>, value: u32| {
            self.chosen.extend(setting.is_none().then(|| key.to_owned()));
            *setting.get_or_insert(value)
        };
        let mtu = choose(
            "mtu_bytes",
            &mut params.traffic.mtu_bytes,
            ports.iter().map(|port| port.mtu_bytes).min().unwrap_or(0),
        );
        let largest = match params.traffic.transport {
            Transport::Ud => mtu,
            _ => 1 << least(|limits| limits.max_message_bytes.min(1 << 31) as u32).max(1).ilog2(),
        };
        let shrinks = self.case.size_is_default && params.traffic.size_bytes > largest.into();
        if shrinks {
            params.traffic.size_bytes = largest.into();
        }
        let is_plain = params.workload.is_none();
        let every = match params.traffic.size_bytes {
            _ if is_ping_pong => PING_PONG_SIGNAL_EVERY,
            size if size > 8192 || self.case.scenario != Scenario::Bw => 1,
            _ => (params.traffic.depth / 4)
                .clamp(1, 64)
                .next_multiple_of(params.traffic.post_list)
                .min(params.traffic.depth),
        };
        if is_plain {
            choose("signal_every", &mut params.traffic.signal_every, every);
        }
        if params.any_op(Opcode::fetches) {
            let reads = least(|limits| limits.max_outstanding_reads).min(255);
            choose("outstanding_reads", &mut params.queues.outstanding_reads, reads);
        }
        if params.can_inline() {
            let inline = least(|limits| limits.max_inline_bytes.unwrap_or(0)).min(DEFAULT_INLINE);
            let inline = if params.memory_kind().has_host_view() { inline } else { 0 };
            choose("inline_bytes", &mut params.traffic.inline_bytes, inline);
        }
        if params.any_op(Opcode::consumes_receive) {
            let in_flight = params.traffic.depth.saturating_mul(if params.queues.srq { params.traffic.qps } else { 1 });
            let mut ample = in_flight.saturating_mul(4).max(512);
            if params.run.verify {
                // Checked receives each need memory of their own.
                let affordable =
                    (CHECKED_RECEIVE_BYTES / params.traffic.size_bytes.max(1) / u64::from(params.traffic.qps)) as u32;
                ample = affordable.clamp(in_flight.max(8).saturating_mul(2), ample);
            }
            let most = least(if params.queues.srq { |limits| limits.max_srq_depth } else { |limits| limits.max_depth });
            let most = most.min(least(|limits| limits.max_cq_entries));
            let wanted = ample.max(params.queues.recv_post_list.unwrap_or(1));
            let depth = choose("recv_depth", &mut params.queues.recv_depth, wanted.min(most));
            choose(
                "recv_post_list",
                &mut params.queues.recv_post_list,
                if is_lat { 1 } else { (depth / 4).clamp(1, 16) },
            );
        }
        self.chosen.extend(shrinks.then(|| "size_bytes".to_owned()));
        if params.has_length() {
            params.set_length(params.length());
            params.set_warmup(params.warmup());
        }
    }
}

fn check_ranges(params: &Params) -> Result<()> {
    let counts = [
        ("--depth", Some(params.traffic.depth)),
        ("--signal-every", params.traffic.signal_every),
        ("--post-list", Some(params.traffic.post_list)),
        ("--qps", Some(params.traffic.qps)),
        ("--threads", Some(params.traffic.threads)),
        ("--sges", Some(params.queues.sges)),
        ("--outstanding-reads", params.queues.outstanding_reads),
        ("--recv-depth", params.queues.recv_depth),
        ("--recv-post-list", params.queues.recv_post_list),
        ("--burst", params.load.burst),
    ];
    for (option, count) in counts {
        require!(count.is_none_or(|count| (1..=1 << 24).contains(&count)), "{option} must be from 1 to 16,777,216");
    }
    require!(params.traffic.threads <= MOST_THREADS, "--threads must be {MOST_THREADS} or fewer");
    require!(params.traffic.size_bytes <= 1 << 31, "--size is above 2 GiB, the most that one RDMA message holds");
    require!(
        params.traffic.mtu_bytes.is_none_or(|mtu| MTUS.contains(&mtu)),
        "--mtu must be one of {}",
        join(MTUS, ", ")
    );
    require!(params.length.iters != Some(0) && params.length.duration_ns != Some(0), "a run cannot be empty");
    let is_countable = |length| !matches!(length, Length::Count(count) if count > MOST_ITERS);
    require!(is_countable(params.length()) && is_countable(params.warmup()), "a count must be {MOST_ITERS} or less");
    require!(
        params.tuning.poll_batch.is_none_or(|batch| (1..=4096).contains(&batch)),
        "--poll-batch must be from 1 to 4096"
    );
    require!(params.tuning.gap_ns.is_none_or(|nanos| nanos <= 1_000_000_000), "--gap must be a second or less");
    let path = &params.path;
    require!(path.service_level <= 15 && path.flow_label < 1 << 20, "the service level or flow label is out of range");
    require!(path.qp_timeout <= 31 && path.retry_count <= 7, "the queue pair's timeout or retry count is out of range");
    if let (Some(list), Some(depth)) = (params.queues.recv_post_list, params.queues.recv_depth) {
        require!(list <= depth, "--recv-post-list {list} is above --recv-depth {depth}, so no list would ever fill");
    }
    let least_set =
        params.traffic.size_bytes.max(1).next_multiple_of(CACHE_LINE as u64) * u64::from(params.traffic.qps);
    require!(
        params.memory.working_set_bytes.is_none_or(|bytes| bytes >= least_set),
        "--working-set must hold one message for each queue pair, which takes {}",
        format_size(least_set)
    );
    Ok(())
}

fn check_verb(params: &Params) -> Result<()> {
    let TrafficParams { op, transport, size_bytes, .. } = params.traffic;
    let sges = params.queues.sges;
    let carried = join(transport.verbs(), ", ");
    require!(transport.carries(op), "the {transport} transport cannot carry {op}, only {carried}; use -c rc");
    require!(
        !op.is_atomic() || size_bytes == 8 || !params.load.mix.is_empty(),
        "{op} always moves 8 bytes, not {size_bytes}; leave out --size"
    );
    require!(
        !params.path.rdma_cm || transport.is_reliable(),
        "--rdma-cm connects rc only; leave it out for {transport}"
    );
    require!(
        !params.path.rdma_cm || params.path.pkey_index == 0,
        "rdma_cm takes the partition from the address; leave out --pkey-index"
    );
    require!(!op.is_atomic() || sges == 1, "{op} takes one buffer; leave out --sges");
    require!(sges == 1 || u64::from(sges) <= size_bytes, "{size_bytes} bytes cannot be split over --sges {sges}");
    require!(
        !(params.run.bidirectional && params.run.reversed),
        "--bidirectional already runs both ways; leave out --reversed"
    );
    Ok(())
}

fn check_ping_pong(params: &Params) -> Result<()> {
    let op = params.traffic.op;
    require!(
        !params.run.bidirectional,
        "`lat {op}` is a ping-pong, which already runs both ways; leave out --bidirectional"
    );
    if op == Opcode::Write {
        let because = "`lat write` sees a message arrive by polling its last byte";
        require!(params.traffic.size_bytes > 0, "{because}, so --size must be at least 1; write-imm takes 0");
        require!(params.run.wait == Wait::Poll, "{because}, and no event tells of it; use write-imm with --wait event");
        require!(!params.memory.relaxed_ordering, "{because}, which --relaxed-ordering may land first; use write-imm");
    }
    if !params.traffic.transport.is_reliable() {
        let because = "on uc and ud a ping-pong tells late answers from current ones by their last byte";
        require!(params.traffic.size_bytes > 0, "{because}, so --size must be at least 1");
        require!(
            params.traffic.depth == 1 && params.memory.working_set_bytes.is_none(),
            "{because}; leave out --depth and --working-set"
        );
    }
    let shares_receives = params.queues.srq && op.consumes_receive() && params.traffic.qps > 1;
    require!(!shares_receives, "a ping-pong on a shared receive queue takes one queue pair a thread; use --threads");
    Ok(())
}

fn check_limits(case: &Case, port: &Port, owner: &str) -> Result<()> {
    let params = &case.params;
    let limits = &port.limits;
    let within = |what: &str, asked: Option<u32>, most: u32| {
        let asked = asked.unwrap_or(0);
        require!(asked <= most, "{what} is {asked}, but {owner} allows at most {most}");
        Ok(())
    };
    within("--mtu", params.traffic.mtu_bytes, port.mtu_bytes)?;
    let send_queue = if case.is_ping_pong() { "the send queue (twice --depth or --signal-every)" } else { "--depth" };
    within(send_queue, Some(case.send_queue_depth()), limits.max_depth)?;
    within("the completion queue that --depth needs", Some(case.send_queue_depth()), limits.max_cq_entries)?;
    within(
        "--recv-depth",
        params.queues.recv_depth,
        if params.queues.srq { limits.max_srq_depth } else { limits.max_depth },
    )?;
    within("the completion queue that --recv-depth needs", params.queues.recv_depth, limits.max_cq_entries)?;
    within("--inline", params.traffic.inline_bytes, limits.max_inline_bytes.unwrap_or(0))?;
    within("--outstanding-reads", params.queues.outstanding_reads, limits.max_outstanding_reads.min(255))?;
    within("--sges", Some(params.queues.sges), limits.max_sges)?;
    within("--qps times --threads", Some(params.traffic.qps.saturating_mul(params.traffic.threads)), limits.max_qps)?;
    within("--pkey-index", Some(params.path.pkey_index.into()), limits.pkeys.saturating_sub(1).into())?;
    within("--size", Some(params.traffic.size_bytes as u32), limits.max_message_bytes.min(u32::MAX.into()) as u32)?;
    let size = params.traffic.size_bytes;
    let mtu = params.traffic.mtu_bytes.unwrap_or(0);
    require!(
        params.traffic.transport != Transport::Ud || size <= mtu.into(),
        "a ud message is one packet, so --size {size} cannot be above the MTU of {mtu}"
    );
    require!(!params.any_op(Opcode::is_atomic) || limits.atomics, "{owner} has no atomic operations");
    require!(!params.memory.odp || limits.odp, "{owner} has no on-demand paging; leave out --odp");
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::device::shm;
    use crate::plan::QueueParams;
    use crate::plan::TrafficParams;

    fn resolve(params: Params, server_mtu: u32) -> Result<Resolved> {
        Case::new(Scenario::Bw, params)
            .resolve(&[(Role::Client, &shm::port()), (Role::Server, &Port { mtu_bytes: server_mtu, ..shm::port() })])
    }

    #[test]
    fn the_lower_mtu_is_chosen_and_a_higher_one_refused() {
        let resolved = resolve(Params::default(), 1024).unwrap();
        assert_eq!(resolved.case.params.traffic.mtu_bytes, Some(1024));
        assert!(resolved.chosen.contains(&"mtu_bytes".into()));
        let error = resolve(
            Params { traffic: TrafficParams { mtu_bytes: Some(2048), ..Default::default() }, ..Params::default() },
            1024,
        )
        .unwrap_err();
        assert_eq!(error.to_string(), "--mtu is 2048, but the server's shm allows at most 1024");
    }

    #[test]
    fn an_option_without_effect_is_named() {
        let params = Params {
            traffic: TrafficParams { op: Opcode::Read, inline_bytes: Some(64), ..Default::default() },
            queues: QueueParams { recv_depth: Some(8), ..Default::default() },
            ..Params::default()
        };
        assert_eq!(resolve(params, 4096).unwrap().idle_options, ["--inline", "--recv-depth"]);
    }

    #[test]
    fn resolving_twice_changes_nothing() {
        for (op, depth, post_list) in Opcode::ALL.into_iter().flat_map(|op| [(op, 1, 1), (op, 7, 5), (op, 128, 64)]) {
            let once = resolve(
                Params { traffic: TrafficParams { op, depth, post_list, ..Default::default() }, ..Params::default() },
                4096,
            )
            .unwrap()
            .case
            .params;
            let twice = resolve(once.clone(), 4096).unwrap();
            assert_eq!((twice.case.params, twice.chosen.len(), twice.idle_options.len()), (once, 0, 0));
        }
    }
}
