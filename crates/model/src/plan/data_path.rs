//! The rules for `--api`, `--thread-domain` and `--timestamps`.

use super::{Case, DataPathParams, Params, Resolved, Timestamps};
use crate::error::{Result, require};
use crate::hardware::{Api, Opcode, Port, PostingNeeds};
use crate::units::join;
use crate::words::Term;

fn can_post(api: Api, params: &Params, port: &Port) -> bool {
    let needs = PostingNeeds {
        transport: params.traffic.transport,
        ops: params.posted_ops(),
        sge_lists: params.queues.sges > 1,
        lists: params.traffic.post_list > 1
            || params.workload.is_some()
            || params.collective.adaptive_routing == Some(true),
        inline: params.traffic.inline_bytes != Some(0),
    };
    port.limits.provider.can_post(api, &needs)
}

/// Refuses what no device could run.
pub(super) fn check(case: &Case) -> Result<()> {
    let params = &case.params;
    if params.data_path.api == Some(Api::Mlx5) {
        require!(
            params.data_path.thread_domain != Some(false),
            "--api mlx5 needs a doorbell of its own, which only a thread domain has; leave out --thread-domain=false"
        );
        require!(
            !(params.memory.odp && params.queues.srq),
            "only the provider can recover from a page fault on a shared receive queue; use --api wr with --odp and --srq"
        );
    }
    if params.has_card_timestamps() {
        require!(params.workload.is_none(), "a workload's steps are timed by the CPU; leave out --timestamps");
        require!(
            !(case.is_ping_pong() && params.traffic.op == Opcode::Write),
            "the answer in `lat write` leaves no completion for the card to stamp; use write-imm, or --timestamps cpu"
        );
    }
    Ok(())
}

/// Both ends post in the same way, so that one setting describes the run. mlx5 is never chosen.
pub(super) fn choose(resolved: &mut Resolved, ports: &[&Port]) {
    let params = &mut resolved.case.params;
    let has_wr = ports.iter().all(|port| can_post(Api::Wr, params, port));
    let is_needed = !ports.iter().all(|port| can_post(Api::Post, params, port));
    let takes_wr = has_wr && (is_needed || ports.iter().all(|port| port.limits.provider.wr_is_proven));
    let has_thread_domains = ports.iter().all(|port| port.limits.provider.thread_domains);
    let DataPathParams { api, thread_domain, timestamps, .. } = &mut params.data_path;
    let open =
        [("api", api.is_none()), ("thread_domain", thread_domain.is_none()), ("timestamps", timestamps.is_none())];
    resolved.chosen.extend(open.into_iter().filter(|(_, is_open)| *is_open).map(|(key, _)| key.into()));
    // The default does without locks where it can, whichever way it posts.
    let avoids_locks = *api == Some(Api::Wr) || api.is_none() && has_wr;
    let api = *api.get_or_insert(if takes_wr { Api::Wr } else { Api::Post });
    thread_domain.get_or_insert(api == Api::Mlx5 || avoids_locks && has_thread_domains);
    timestamps.get_or_insert(Timestamps::Cpu);
}

/// `owner` names the port.
pub(super) fn check_port(params: &Params, port: &Port, owner: &str) -> Result<()> {
    let provider = &port.limits.provider;
    let api = params.data_path.api.unwrap_or(Api::Post);
    let others = join(Api::ALL.into_iter().filter(|api| can_post(*api, params, port)), " and ");
    let scope = if provider.apis().any(|known| known == api) {
        " for this verb, transport, --inline, --sges or --post-list"
    } else {
        ""
    };
    let remedy = match api {
        Api::Mlx5 if provider.thread_domains && scope.is_empty() => {
            ". On a ConnectX, unset MLX5_QP_SIGNATURE and MLX5_SRQ_SIGNATURE"
        }
        Api::Wr if scope.is_empty() && !port.is_simulated() => {
            ". It came to rxe with rdma-core 34, to hns with 40 and to bnxt_re with 56"
        }
        _ => "",
    };
    require!(can_post(api, params, port), "{owner} has no --api {api}{scope}; it has {others}{remedy}");
    require!(
        params.data_path.thread_domain != Some(true) || provider.thread_domains,
        ["{owner} has no thread domains, so its provider always locks; leave out ", Term::ThreadDomain]
    );
    require!(
        !params.has_card_timestamps() || provider.timestamps,
        "{owner} has no --timestamps card, since it stamps no completions or its clock cannot be read; it has cpu"
    );
    Ok(())
}

#[test]
fn a_provider_that_is_unproven_or_cannot_build_lists_gets_post() {
    let mut port = crate::hardware::shm::port();
    port.limits.provider.wr_verbs = vec![(crate::hardware::Transport::Rc, vec![Opcode::Write])];
    port.limits.provider.wr_inline = true;
    for (is_proven, post_list, api) in [(true, 1, Api::Wr), (true, 4, Api::Post), (false, 1, Api::Post)] {
        port.limits.provider.wr_is_proven = is_proven;
        let mut params = Params::default();
        params.traffic.depth = 8;
        params.traffic.post_list = post_list;
        let resolved = Case::new(super::Scenario::Bw, params).resolve(&[(super::Role::Client, &port)]).unwrap();
        assert_eq!(resolved.case.params.data_path.api, Some(api));
    }
}
