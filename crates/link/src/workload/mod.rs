//! What every workload needs of its rank. The protocols themselves are in the `workload` crate.

pub mod harness;
pub mod messages;
pub mod store;

use model::error::{Error, Result, failed};
use model::report::Outcome;

use self::harness::{End, Peer};
pub use self::store::FileStore;
use crate::{Group, Order, Rank};

/// Runs one end of whichever workload its case names.
pub type Protocol = fn(&End) -> Result<Outcome>;

pub struct WorkloadEnd {
    /// With a cause, it has what was measured until then.
    pub outcome: Option<Outcome>,
    /// Both ends know that the case cannot run, and the next can.
    pub refusal: Option<Error>,
    /// Given where the session has ended.
    pub cause: Option<Error>,
}

/// The order has one flow.
pub fn run(rank: &Rank, group: &Group, order: &Order, protocol: Protocol) -> WorkloadEnd {
    let end = match end_of(rank, group, order) {
        Ok(end) => end,
        Err(error) => return WorkloadEnd { outcome: None, refusal: None, cause: Some(group.fail(error)) },
    };
    let ending = protocol(&end);
    let ended = match ending {
        Ok(outcome) => WorkloadEnd { outcome: Some(outcome), refusal: None, cause: None },
        Err(reason) if end.peers.len() == 1 && end.control().take_refusal() => {
            WorkloadEnd { outcome: None, refusal: Some(reason), cause: None }
        }
        Err(error) => WorkloadEnd { cause: Some(end.fail(error)), outcome: end.partial.take(), refusal: None },
    };
    group.controls().for_each(|control| control.stop_watching());
    ended
}

fn end_of<'a>(rank: &'a Rank, group: &'a Group, order: &'a Order) -> Result<End<'a>> {
    let (flow, role, own) = order.own_flows().next().ok_or_else(|| failed!("the order of a step has no flow"))?;
    let mut peers = Vec::new();
    for far in flow.far_ends(role) {
        let control =
            group.control(far.rank).ok_or_else(|| failed!("a workload runs only between a client and its servers"))?;
        peers.push(Peer { control, far: order.far_port(*far)? });
    }
    Ok(End::new(rank, role, rank.port(own.port)?, peers, &order.cases[flow.case], order.cores.clone()))
}
