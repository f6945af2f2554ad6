//! The ports of all of a collective's hops, which must be on the same rails.

use std::collections::BTreeSet;
use std::rc::Rc;

use model::error::{Error, Result, failed, usage};
use model::hardware::Unpaired;
use model::plan::collective::CollectiveOp;
use model::report::mesh::Member;
use model::units::{counted, join, printable};

use super::session::Session;
use crate::{Pairing, Route};

const MOST_NAMED_PORTS: usize = 8;
const SAME_RAILS: &str = "A collective needs the same rails on every host. To run on those that all have, list them in \
                          --rails or NCCL_IB_HCA";

impl Session {
    fn member(&self, rank: u32) -> Member {
        Member { rank, hostname: self.leader.introduction(rank).map(|own| own.hostname.clone()), device: None }
    }

    /// The outer error ends the session.
    pub(super) fn pair_hops(&mut self, op: CollectiveOp, route: &Route) -> Result<Result<Rc<Pairing>>> {
        if let Some(loss) = self.loss_on(route) {
            return Ok(Err(loss));
        } else if let Some(known) = self.pairings.get(route) {
            return Ok(Ok(known.clone()));
        }
        let ring = Vec::from_iter(route.ranks());
        let hops = op.hops(ring.len() as u32);
        let routes =
            Vec::from_iter(hops.iter().map(|hop| Route::between(ring[hop.from as usize], ring[hop.to as usize])));
        let pairings = self.pair(&routes)?;
        let whole = self.join_hops(&routes, pairings).map(|whole| Rc::new(Pairing { hops, ..whole }));
        if let Ok(whole) = &whole {
            self.pairings.insert(route.clone(), whole.clone());
        }
        Ok(whole)
    }

    fn join_hops(&self, routes: &[Route], pairings: Vec<Result<Rc<Pairing>>>) -> Result<Pairing> {
        let (mut whole, mut left_out) = (Pairing::default(), BTreeSet::new());
        let mut first: Option<(String, usize)> = None;
        for (route, pairing) in routes.iter().zip(pairings) {
            let ends = [route.client, route.servers[0]].map(|rank| self.member(rank));
            let hop = format!("the hop from {} to {}", ends[0], ends[1]);
            let pairing = pairing.map_err(|cause| self.loss_on(route).unwrap_or(cause.context(format!("on {hop}"))))?;
            if let Some(unpaired) = &pairing.unpaired {
                unequal_rails(unpaired, &ends, &pairing).map_or(Ok(()), Err)?;
                left_out.extend(unpaired.left_out.iter().map(|port| in_ranks(port, &ends)));
                whole.unpaired = Some(Unpaired::default());
            }
            let (other, usual) = first.get_or_insert_with(|| (hop.clone(), pairing.rails.len()));
            if pairing.rails.len() != *usual {
                let own = counted(pairing.rails.len() as u64, "rail");
                return Err(usage!("{hop} has {own}, and {other} has {usual}. {SAME_RAILS}"));
            }
            whole.rails.extend(pairing.rails.iter().cloned());
            whole.shares_kernel |= pairing.shares_kernel;
        }
        if let Some(unpaired) = &mut whole.unpaired {
            unpaired.left_out.extend(left_out.into_iter().take(MOST_NAMED_PORTS));
        }
        Ok(whole)
    }
}

/// A pairing speaks of a client and a server.
fn in_ranks(text: &str, [from, to]: &[Member; 2]) -> String {
    printable(text).replace("the client's", &format!("{from}'s")).replace("the server's", &format!("{to}'s"))
}

fn unequal_rails(unpaired: &Unpaired, ends: &[Member; 2], pairing: &Pairing) -> Option<Error> {
    if let Some(absent) = unpaired.absent.first() {
        let cause = in_ranks(&absent.cause, ends);
        return Some(failed!("a rail from {} to {} cannot run: {cause}. {SAME_RAILS}", ends[0], ends[1]));
    }
    let richer = unpaired.alone.iter().position(|alone| !alone.is_empty())?;
    let poorer = 1 - richer;
    let shared = join(pairing.rails.iter().map(|rail| printable(&rail.endpoints[poorer].port.name())), ", ");
    let (has, more) = (pairing.rails.len(), unpaired.alone[richer].len());
    Some(usage!(
        "{} has {} ({shared}), and {} has {}. {SAME_RAILS}",
        ends[poorer],
        counted(has as u64, "rail"),
        ends[richer],
        has + more
    ))
}
