//! What EFA cannot run.

use super::Case;
use crate::error::{Result, require};
use crate::hardware::{Opcode, Port, Transport};
use crate::units::{format_size, join};
use crate::words::Term;

/// `owner` names the port.
pub(super) fn check(case: &Case, port: &Port, owner: &str) -> Result<()> {
    if !port.attachment.efa {
        return Ok(());
    }
    let (params, limits) = (&case.params, &port.limits);
    let traffic = &params.traffic;
    let because = format!("{owner} is EFA, which");
    let verbs = limits.provider.verbs_of(traffic.transport);
    require!(
        params.regions() == 1 || !params.any_op(Opcode::consumes_receive),
        "{because} needs a buffer in each receive; with --regions, use write"
    );
    for part in params.parts() {
        let (op, most) = (part.op, limits.largest_message(part.op));
        let library = if op.is_write() { ". Writes need rdma-core 46 or later, and a card that has them" } else { "" };
        require!(verbs.contains(&op), "{owner} has no {op}; it has {}{library}", join(&verbs, ", "));
        let larger = verbs.iter().filter(|other| limits.largest_message(**other) >= part.size_bytes);
        let others =
            Some(join(larger, " or ")).filter(|verbs| !verbs.is_empty()).map(|verbs| format!(", or use {verbs}"));
        require!(
            part.size_bytes <= most || traffic.transport == Transport::Ud,
            [
                "{because} carries at most ",
                format_size(most),
                " in a {op}; lower ",
                Term::Size,
                others.unwrap_or_default()
            ]
        );
        require!(op.is_send() || part.size_bytes > 0, ["{because} has no empty {op}; raise ", Term::Size]);
        let most_sges = limits.max_read_sges.unwrap_or(1);
        require!(
            op.is_send() || params.queues.sges <= most_sges,
            "{because} takes {most_sges} SGE in a {op}; lower --sges"
        );
    }
    require!(
        traffic.signal_every.is_none_or(|every| every == 1),
        ["{because} signals every request; leave out ", Term::SignalEvery]
    );
    require!(
        traffic.inline_bytes.unwrap_or(0) == 0 || !params.any_op(Opcode::is_write),
        ["{because} takes only sends inline; leave out ", Term::Inline]
    );
    require!(!params.queues.srq, ["{because} has no shared receive queues; leave out ", Term::Srq]);
    Ok(())
}
