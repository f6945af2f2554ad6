//! What iWARP cannot run.

use super::{Case, Scenario, Wait};
use crate::error::{Result, require};
use crate::hardware::{Opcode, Port, Transport};
use crate::words::Term;

/// Soft-iWARP hands TCP the pages of an unsignaled request of a page or more, and does not wait for them to be sent.
/// A stream that verifies would write the next message over them.
pub(super) fn must_signal_all(case: &Case, port: &Port) -> bool {
    const SMALLEST_PAGE: u64 = 4096;
    let params = &case.params;
    let rewrites_slots = params.run.verify && params.workload.is_none() && !case.is_ping_pong();
    let sends_pages = params.traffic.size_bytes >= SMALLEST_PAGE && params.any_op(|op| !op.fetches());
    port.attachment.iwarp && port.software && rewrites_slots && sends_pages
}

/// `owner` names the port.
pub(super) fn check(case: &Case, port: &Port, owner: &str) -> Result<()> {
    if !port.attachment.iwarp {
        return Ok(());
    }
    let params = &case.params;
    let traffic = &params.traffic;
    let because = format!("{owner} is iWARP, which");
    require!(traffic.transport == Transport::Rc, "{because} has no {} transport; use -c rc", traffic.transport);
    require!(*params.path.rdma_cm, "{because} connects only through rdma_cm; leave out --rdma-cm=false");
    require!(case.scenario != Scenario::Migrate, "{because} has no write-imm, and migrate ends with one; try copy");
    require!(
        case.scenario != Scenario::Failover,
        "{because} cannot restart a queue pair after a refused write, as failover does"
    );
    require!(!params.is_collective(), "{because} has no write-imm, and NCCL sends with that; try mesh bw");
    if let Some(op) = params.posted_ops().into_iter().find(|op| op.has_immediate()) {
        require!(false, "{because} has no immediate data, and so no {op}; use send, read or write");
    }
    require!(
        traffic.signal_every.is_none_or(|every| every == 1) || !must_signal_all(case, port),
        [
            "{owner} is Soft-iWARP, which reads an unsignaled message after it has completed; verify with ",
            Term::SignalEvery,
            " 1"
        ]
    );
    let most_sges = port.limits.max_read_sges.unwrap_or(1);
    require!(
        params.queues.sges <= most_sges || !params.any_op(|op| op == Opcode::Read),
        "{because} reads into at most {most_sges} SGE; lower --sges"
    );
    let Some(recv_depth) = params.queues.recv_depth else { return Ok(()) };
    let because = format!("{because} ends the connection when a send finds no receive");
    let unposted = params.queues.recv_post_list.unwrap_or(1) - 1;
    let least = if case.is_ping_pong() {
        2 * traffic.depth + unposted
    } else {
        let paced = "so the receiver paces the sender by writing to its memory";
        require!(params.run.wait == Wait::Poll, ["{because}, {paced}, which raises no event; ", Term::TurnOffEvents]);
        require!(params.load.mix.is_empty(), "{because}, {paced}, which a mix cannot follow; run its sends alone");
        require!(
            !params.queues.srq || traffic.qps == 1,
            ["{because}, {paced}, for each queue pair; leave out ", Term::Srq, " or ", Term::Qps]
        );
        traffic.post_list + unposted + params.receives_per_grant() - 1
    };
    require!(recv_depth >= least, ["{because}; raise ", Term::RecvDepth, " above {least}"]);
    Ok(())
}
