//! What arrived at each receiver of a multicast stream.

use std::cmp::Reverse;

use model::error::{Result, failed};
use model::report::ReceiverFigures;
use model::units::join;

use super::figures::arrived;
use super::plan::TransferPlan;
use crate::control::messages::TransferSummary;
use crate::scenario::{End, Peer};

/// `theirs` has a summary of each server. Empty for any other case, and at a server.
pub fn figures(
    end: &End,
    plan: &TransferPlan,
    ours: &TransferSummary,
    theirs: &[TransferSummary],
) -> Vec<ReceiverFigures> {
    let Some(sent) = ours.sent.as_ref().filter(|_| plan.case.is_for_many_receivers()) else { return Vec::new() };
    let figures = |(peer, summary): (&Peer, &TransferSummary)| ReceiverFigures {
        hostname: peer.host.hostname.clone(),
        device: peer.host.device.port_name(),
        flow: arrived(sent, summary).flow(plan.params, None),
        lost_messages: sent.posted.saturating_sub(summary.received.unwrap_or(0)),
    };
    end.peers.iter().zip(theirs).map(figures).collect()
}

/// The one that got least, or took longest, stands for all, except in the verification. There is at least one.
pub fn worst(mut all: Vec<TransferSummary>) -> TransferSummary {
    let verification = all.iter().map(|summary| summary.verification.clone()).collect();
    all.sort_by_key(|summary| (summary.received, Reverse(summary.arrivals.as_ref().map(|them| them.elapsed_ns))));
    TransferSummary { verification, ..all.swap_remove(0) }
}

pub fn check_all_were_reached(all: &[ReceiverFigures]) -> Result<()> {
    let missed = Vec::from_iter(all.iter().filter(|each| each.flow.messages == Some(0) && each.lost_messages > 0));
    let Some(first) = missed.first() else { return Ok(()) };
    Err(failed!(
        "none of {} messages arrived at {}. If `rdmabench check` passes there, the switches do not forward the group: \
         on Ethernet, IGMP or MLD snooping needs a querier",
        first.lost_messages,
        join(missed.iter().map(|each| each.name()), ", ")
    ))
}
