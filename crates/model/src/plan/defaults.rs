//! What the settings that were left open become, on given ports.

use serde::{Deserialize, Serialize};

use super::collective::USUAL_QP_TIMEOUT;
use super::workload::{FailoverMethod, Workload};
use super::{Case, Role, Scenario, TrafficParams};
use crate::hardware::{DeviceLimits, LinkLayer, Opcode, Port, Transport};
use crate::units::Length;
use crate::words::Term;

/// Larger messages gain nothing from being copied into the request.
const DEFAULT_INLINE: u32 = 256;
/// Up to this size, a doorbell for each message would limit a stream before the card does.
const LARGEST_IN_LISTS: u64 = 1024;
const LONGEST_USUAL_LIST: u32 = 16;
const PING_PONG_SIGNAL_EVERY: u32 = 16;
const SHORTEST_LAP: u64 = 1000;
const CHECKED_RECEIVE_BYTES: u64 = 4 << 20;

/// Whose defaults a case follows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Defaults {
    /// Also for a case that a client sent, where what is left open must mean the same to every server.
    #[default]
    FirstRelease,
    Current,
    Perftest,
}

impl Case {
    /// The longest that leaves at most a sixteenth of the depth unused, and needs no more signals than were asked for.
    /// Two must fit, or the link would rest between one list's completion and the next one's doorbell.
    pub fn usual_list(&self) -> u32 {
        let TrafficParams { size_bytes, depth, signal_every, .. } = self.params.traffic;
        if size_bytes > LARGEST_IN_LISTS && self.scenario != Scenario::Kv || self.params.tuning.gap_ns.unwrap_or(0) > 0
        {
            return 1;
        }
        let keeps_signals = |list: u32, every: u32| {
            every.saturating_add(list - 1) <= depth || every.is_multiple_of(list) || list.is_multiple_of(every)
        };
        let fits =
            |list: &u32| depth % list <= depth / 16 && signal_every.is_none_or(|every| keeps_signals(*list, every));
        (2..=LONGEST_USUAL_LIST.min(depth / 2)).rev().find(fits).unwrap_or(1)
    }

    /// Before the devices' own limit.
    fn usual_inline(&self) -> u32 {
        let traffic = &self.params.traffic;
        match self.defaults {
            Defaults::FirstRelease if self.params.workload.is_some() => 0,
            Defaults::Perftest if self.scenario != Scenario::Lat => 0,
            Defaults::Perftest if traffic.transport == Transport::Dc => 150,
            Defaults::Perftest if traffic.op.is_write() => 220,
            Defaults::Perftest if traffic.transport == Transport::Ud => 188,
            Defaults::Perftest => 236,
            _ => DEFAULT_INLINE,
        }
    }
}

/// A case with nothing left open.
#[derive(Clone, Debug)]
pub struct Resolved {
    pub case: Case,
    /// The keys of the settings that were left to the tool.
    pub chosen: Vec<String>,
    /// Options that were given but cannot affect this case.
    pub idle_options: Vec<Term>,
    /// Defaults that these ports could not follow, each with what was done instead.
    pub fallbacks: Vec<String>,
}

impl Resolved {
    pub(super) fn choose_for(case: &Case, owned_ports: &[(Role, &Port)]) -> Self {
        let ports: Vec<_> = owned_ports.iter().map(|(_, port)| *port).collect();
        let mut resolved =
            Self { case: case.clone(), chosen: Vec::new(), idle_options: Vec::new(), fallbacks: Vec::new() };
        resolved.choose_transport(&ports);
        resolved.drop_idle_options(&ports);
        resolved.lower_as_perftest(&ports);
        if case.params.is_collective() {
            resolved.choose_for_collective(&ports);
        } else {
            resolved.choose(&ports);
        }
        resolved.choose_memory();
        let (asked, params) = (&case.params, &mut resolved.case.params);
        let is_open = asked.length.warmup_iters.or(asked.length.warmup_ns).is_none();
        // Otherwise the misses of a cold cache pass for those of a full one. Software would take minutes, and has none.
        if is_open
            && asked.ample_working_set().is_some()
            && matches!(case.scenario, Scenario::Lat | Scenario::Bw)
            && !ports.iter().any(|port| port.software)
        {
            params.set_warmup(Length::Count(params.lap().max(SHORTEST_LAP)));
        }
        for (role, port) in owned_ports {
            resolved.adapt_to(port, &format!("the {role}'s {}", port.device));
        }
        resolved
    }

    fn choose_transport(&mut self, ports: &[&Port]) {
        let taken =
            ports.first().map(|port| self.case.with_usual_transport(port.usual_transport()).params.traffic.transport);
        let params = &mut self.case.params;
        if let Some(taken) = taken.filter(|taken| *taken != params.traffic.transport) {
            params.traffic.transport = taken;
            self.chosen.push("transport".into());
        }
        if params.traffic.transport.has_target_qps() && params.any_op(Opcode::consumes_receive) && !params.queues.srq {
            params.queues.srq = true;
            self.chosen.push("srq".into());
        }
    }

    fn lower_as_perftest(&mut self, ports: &[&Port]) {
        let Case { params, defaults: Defaults::Perftest, .. } = &mut self.case else { return };
        if ports.iter().any(|port| port.attachment.efa)
            && params.traffic.signal_every.replace(1).is_some_and(|every| every > 1)
        {
            self.fallbacks.push("-Q is lowered to 1, since EFA signals every request".into());
        }
        let least = |limit: fn(&Port) -> u32| ports.iter().map(|port| limit(port)).min().unwrap_or(0);
        for (flag, value, most) in [
            ("-m", &mut params.traffic.mtu_bytes, least(|port| port.mtu_bytes)),
            ("-o", &mut params.queues.outstanding_reads, least(|port| port.limits.max_outstanding_reads).min(255)),
        ] {
            if let Some(asked) = value.filter(|asked| *asked > most) {
                *value = Some(most);
                self.fallbacks.push(format!("{flag} {asked} is lowered to {most}, the most that both ends allow"));
            }
        }
    }

    fn choose_memory(&mut self) {
        let polls_memory = self.case.is_ping_pong() && self.case.params.traffic.op == Opcode::Write;
        let Case { params, scenario, defaults, .. } = &mut self.case;
        if *defaults == Defaults::FirstRelease {
            return;
        }
        if params.memory.relaxed_ordering.is_open() {
            params.memory.relaxed_ordering = (!polls_memory).into();
            self.chosen.push("relaxed_ordering".into());
        }
        if let (None, Some(bytes), true) =
            (params.memory.working_set_bytes, params.ample_working_set(), params.load.mix.is_empty())
        {
            params.memory.working_set_bytes = Some(bytes);
            self.chosen.push("working_set_bytes".into());
        }
        let is_stream = (*scenario == Scenario::Bw || scenario.is_open_loop()) && params.load.mix.is_empty();
        // perftest polls one address.
        let has_one_address = polls_memory && *defaults == Defaults::Perftest;
        if (is_stream || has_one_address) && params.memory.working_set_bytes.is_none() {
            params.memory.working_set_bytes = if is_stream { params.usual_working_set() } else { Some(0) };
            self.chosen.push("working_set_bytes".into());
        }
    }

    /// Changes the defaults that a port cannot follow. `owner` names it.
    fn adapt_to(&mut self, port: &Port, owner: &str) {
        let params = &mut self.case.params;
        let needs_cm = port.attachment.iwarp || params.traffic.multicast && port.link_layer == LinkLayer::Infiniband;
        let rdma_cm = &mut params.path.rdma_cm;
        match &port.attachment.rdma_cm_obstacle {
            _ if !rdma_cm.is_open() => {}
            _ if needs_cm && !**rdma_cm => {
                *rdma_cm = true.into();
                self.chosen.push("rdma_cm".into());
            }
            Some(obstacle) if **rdma_cm && !needs_cm && !port.attachment.efa => {
                *rdma_cm = false.into();
                self.chosen.push("rdma_cm".into());
                self.fallbacks.push(format!(
                    "this connected without rdma_cm, since {owner} {obstacle}; only the time of connecting differs"
                ));
            }
            _ => {}
        }
        if port.limits.provider.rigid_qps && std::mem::take(&mut self.case.method_is_default) {
            params.workload = Some(Workload::Failover(FailoverMethod::Reregister));
            self.fallbacks.push(format!(
                "this used --method reregister, since {owner} cannot change a connected queue pair's access"
            ));
        }
    }

    fn drop_idle_options(&mut self, ports: &[&Port]) {
        let params = &mut self.case.params;
        let mut note = |given: bool, option| self.idle_options.extend(given.then_some(option));
        if !params.can_inline() {
            note(params.traffic.inline_bytes.take().is_some_and(|bytes| bytes > 0), Term::Inline);
        }
        let is_srd = params.traffic.transport == Transport::Srd;
        if !params.any_op(Opcode::fetches) || is_srd {
            note(params.queues.outstanding_reads.take().is_some(), Term::OutstandingReads);
        }
        if !params.any_op(Opcode::consumes_receive) {
            note(params.queues.recv_depth.take().is_some(), Term::RecvDepth);
            note(params.queues.recv_post_list.take().is_some(), Term::RecvPostList);
            note(std::mem::take(&mut params.queues.srq), Term::Srq);
        }
        if ports.iter().any(|port| port.is_simulated()) {
            let asked = std::mem::replace(&mut params.path.rdma_cm, false.into());
            note(*asked && !asked.is_open(), Term::RdmaCm);
        }
        let usual = super::PathParams::default();
        let is_iwarp = ports.iter().any(|port| port.attachment.iwarp);
        let is_efa = ports.iter().any(|port| port.attachment.efa);
        // TCP or the card decides these.
        if is_iwarp || is_srd {
            note(params.traffic.mtu_bytes.take().is_some(), Term::Mtu);
        }
        if is_efa {
            note(std::mem::take(&mut params.path.traffic_class) != 0, Term::TrafficClass);
        }
        if is_iwarp || is_efa {
            note(std::mem::take(&mut params.path.service_level) != 0, Term::ServiceLevel);
            let spreads = std::mem::take(&mut params.path.spread_labels);
            note(std::mem::take(&mut params.path.flow_label) != 0 || spreads, Term::FlowLabel);
        }
        if is_iwarp || is_efa || !params.traffic.transport.is_reliable() {
            let usual_timeout = if params.is_collective() { USUAL_QP_TIMEOUT } else { usual.qp_timeout };
            note(params.path.qp_timeout != usual_timeout, Term::QpTimeout);
            note(params.path.retry_count != usual.retry_count, Term::RetryCount);
        }
    }

    fn choose(&mut self, ports: &[&Port]) {
        let least = |limit: fn(&DeviceLimits) -> u32| ports.iter().map(|port| limit(&port.limits)).min().unwrap_or(0);
        let is_ping_pong = self.case.is_ping_pong();
        let is_lat = self.case.scenario == Scenario::Lat;
        let is_efa = ports.iter().any(|port| port.attachment.efa);
        let has_no_inline = self.case.posts_from_a_gpu() || is_efa && self.case.params.any_op(Opcode::is_write);
        let usual_inline = if has_no_inline { 0 } else { self.case.usual_inline() };
        let signals_all = ports.iter().any(|port| super::iwarp::must_signal_all(&self.case, port));
        let params = &mut self.case.params;
        let mut choose = |key: &str, setting: &mut Option<u32>, value: u32| {
            self.chosen.extend(setting.is_none().then(|| key.to_owned()));
            *setting.get_or_insert(value)
        };
        let is_srd = params.traffic.transport == Transport::Srd;
        let mtu = ports.iter().map(|port| port.mtu_bytes).min().unwrap_or(0);
        let mtu = if is_srd { mtu } else { choose("mtu_bytes", &mut params.traffic.mtu_bytes, mtu) };
        let of_verb = ports.iter().map(|port| port.limits.largest_message(params.traffic.op));
        let of_verb = of_verb.min().unwrap_or(0).clamp(1, 1 << 31) as u32;
        let largest = match params.traffic.transport {
            Transport::Ud => mtu,
            Transport::Srd => of_verb,
            _ => 1 << of_verb.ilog2(),
        };
        let shrinks = self.case.size_is_default && params.traffic.size_bytes > largest.into();
        if shrinks {
            params.traffic.size_bytes = largest.into();
        }
        let is_plain = params.workload.is_none();
        let every = match params.traffic.size_bytes {
            _ if is_efa => 1,
            _ if is_ping_pong => PING_PONG_SIGNAL_EVERY,
            _ if signals_all || !self.case.scenario.fills_its_queues() => 1,
            // A request is timed as a whole, so its pages need no signals of their own.
            size if size > 8192 && self.case.scenario == Scenario::Bw => 1,
            _ => (params.traffic.depth / 4)
                .clamp(1, 64)
                .next_multiple_of(params.traffic.post_list)
                .min(params.traffic.depth),
        };
        if is_plain {
            choose("signal_every", &mut params.traffic.signal_every, every);
        }
        if params.any_op(Opcode::fetches) && !is_srd {
            let reads = least(|limits| limits.max_outstanding_reads).min(255);
            choose("outstanding_reads", &mut params.queues.outstanding_reads, reads);
        }
        if params.can_inline() {
            let inline = least(|limits| limits.max_inline_bytes.unwrap_or(0)).min(usual_inline);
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
            // A device without shared queues is refused later, by name.
            let most = most.min(least(|limits| limits.max_cq_entries)).max(1);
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::error::Result;
    use crate::hardware::shm;
    use crate::plan::{Params, QueueParams};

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
    fn small_messages_go_in_lists_as_far_as_the_depth_and_the_signals_allow() {
        for (size_bytes, depth, signal_every, list) in [
            (8, 128, None, 16),
            (1024, 128, None, 16),
            (1025, 128, None, 1),
            (8, 1, None, 1),
            (8, 3, None, 1),
            (8, 4, None, 2),
            (8, 16, None, 8),
            (8, 24, None, 12),
            (8, 100, None, 16),
            (8, 128, Some(1), 16),
            (8, 128, Some(100), 16),
            (8, 128, Some(120), 15),
        ] {
            let traffic = TrafficParams { size_bytes, depth, signal_every, ..Default::default() };
            let given = Case::new(Scenario::Bw, Params { traffic, ..Params::default() });
            let ports = [(Role::Client, &shm::port())];
            let resolved = Case { list_is_default: true, ..given.clone() }.resolve(&ports).unwrap();
            assert_eq!(resolved.case.params.traffic.post_list, list, "{size_bytes} {depth} {signal_every:?}");
            assert!(resolved.chosen.contains(&"post_list".into()));
            assert_eq!(given.resolve(&ports).unwrap().case.params.traffic.post_list, 1);
        }
    }

    #[test]
    fn an_option_without_effect_is_named() {
        let params = Params {
            traffic: TrafficParams { op: Opcode::Read, inline_bytes: Some(64), ..Default::default() },
            queues: QueueParams { recv_depth: Some(8), ..Default::default() },
            ..Params::default()
        };
        assert_eq!(resolve(params, 4096).unwrap().idle_options, [Term::Inline, Term::RecvDepth]);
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

    #[test]
    fn a_server_leaves_open_what_its_client_left_open() {
        let sent: Case = serde_json::from_value(serde_json::json!(Case::new(Scenario::Bw, Params::default()))).unwrap();
        let memory = sent.resolve(&[(Role::Server, &shm::port())]).unwrap().case.params.memory;
        assert_eq!((*memory.relaxed_ordering, memory.working_set_bytes), (false, None));
    }

    #[test]
    fn failover_falls_back_where_a_queue_pairs_access_cannot_change() {
        let mut port = shm::port();
        port.limits.provider.rigid_qps = true;
        let given = Case::new(
            Scenario::Failover,
            Params { workload: Some(Workload::Failover(FailoverMethod::QpFlags)), ..Params::default() },
        );
        let ports = [(Role::Client, &shm::port()), (Role::Server, &port)];
        assert!(given.resolve(&ports).unwrap_err().to_string().contains("use --method reregister"));
        let resolved = Case { method_is_default: true, ..given }.resolve(&ports).unwrap();
        assert_eq!(resolved.case.params.workload, Some(Workload::Failover(FailoverMethod::Reregister)));
        assert!(resolved.fallbacks[0].contains("the server's shm cannot change"));
    }
}
