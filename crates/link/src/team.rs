//! The ranks that have a flow in one step, and how they keep in step.
//!
//! In an exchange each rank sends the leader its letters and its new faults. The leader passes each letter on to the
//! other end of its flow, and tells both ends which of their flows have failed. A barrier is an exchange of nothing.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};

use model::error::{Error, Kind, Reason, Result, failed};
use model::plan::Role;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::control::Message;
use crate::group::Patience;
use crate::{Flow, Group, Order};

#[derive(Serialize, Deserialize)]
struct Mail<T> {
    /// Each with the id of its flow.
    letters: Vec<(u32, T)>,
    faults: Vec<(u32, Error)>,
    /// From the leader: no flow is left to measure.
    is_over: bool,
}

crate::messages!(Mail<T>);

impl<T> Default for Mail<T> {
    fn default() -> Self {
        Self { letters: Vec::new(), faults: Vec::new(), is_over: false }
    }
}

/// For each flow, what its far ends sent.
pub type Letters<T> = BTreeMap<u32, Vec<T>>;

#[derive(Default)]
struct Faults {
    unsent: Vec<(u32, Error)>,
    /// Only these may decide what the ranks do next.
    agreed: BTreeMap<u32, Error>,
    is_over: bool,
}

pub struct Team<'a> {
    pub group: &'a Group,
    /// The leader's has every flow.
    order: &'a Order,
    /// At the leader, the other ranks.
    members: BTreeSet<u32>,
    faults: RefCell<Faults>,
}

impl<'a> Team<'a> {
    pub fn new(group: &'a Group, order: &'a Order) -> Self {
        let mut members = BTreeSet::new();
        if group.is_leader() {
            members.extend(order.flows.iter().flat_map(|flow| &flow.ends).map(|end| end.rank).filter(|rank| *rank > 0));
        }
        Self { group, order, members, faults: RefCell::default() }
    }

    pub fn members(&self) -> impl Iterator<Item = u32> {
        self.members.iter().copied()
    }

    /// The others learn of it in the next exchange.
    pub fn report(&self, flow: u32, fault: Error) {
        self.faults.borrow_mut().unsent.push((flow, fault));
    }

    pub fn fault(&self, flow: u32) -> Option<Error> {
        self.faults.borrow().agreed.get(&flow).cloned()
    }

    pub fn is_over(&self) -> bool {
        self.faults.borrow().is_over
    }

    /// The leader gets each rank's message, its own first. A member gets none.
    pub fn gather<T: Message>(
        &self,
        own: T,
        patience: Patience,
        check: &dyn Fn() -> Result<()>,
    ) -> Result<Vec<(u32, T)>> {
        if !self.group.is_leader() {
            return self.group.send(0, &own).map(|()| Vec::new());
        }
        let mut all = vec![(0, own)];
        for rank in self.members() {
            all.extend(self.group.receive_while(rank, patience, check)?.map(|message| (rank, message)));
        }
        Ok(all)
    }

    /// Only the leader calls `make`, once for each rank.
    pub fn scatter<T: Message>(
        &self,
        mut make: impl FnMut(u32) -> T,
        patience: Patience,
        check: &dyn Fn() -> Result<()>,
    ) -> Result<T> {
        if !self.group.is_leader() {
            return self.group.receive_while(0, patience, check)?.ok_or_else(|| failed!("the leader has gone"));
        }
        for rank in self.members() {
            self.group.send(rank, &make(rank))?;
        }
        Ok(make(0))
    }

    pub fn exchange<T: Clone + Serialize + DeserializeOwned>(
        &self,
        letters: Vec<(u32, T)>,
        patience: Patience,
        check: &dyn Fn() -> Result<()>,
    ) -> Result<Letters<T>> {
        let faults = std::mem::take(&mut self.faults.borrow_mut().unsent);
        let sent = self.gather(Mail { letters, faults, is_over: false }, patience, check)?;
        let mut routed = self.route(sent);
        let is_over = self.is_over();
        let mail =
            self.scatter(|rank| Mail { is_over, ..routed.remove(&rank).unwrap_or_default() }, patience, check)?;
        let mut faults = self.faults.borrow_mut();
        faults.is_over = mail.is_over;
        for (flow, fault) in mail.faults {
            faults.agreed.entry(flow).or_insert_with(|| fault.received_from_peer());
        }
        let mut letters = Letters::new();
        for (flow, letter) in mail.letters {
            letters.entry(flow).or_insert_with(Vec::new).push(letter);
        }
        Ok(letters)
    }

    /// The leader's part of an exchange. A member has nothing to route.
    fn route<T: Clone>(&self, sent: Vec<(u32, Mail<T>)>) -> BTreeMap<u32, Mail<T>> {
        let mut routed = BTreeMap::<u32, Mail<T>>::new();
        if !self.group.is_leader() {
            return routed;
        }
        let mut reported = BTreeMap::<u32, [Option<Error>; 2]>::new();
        for (rank, mail) in sent {
            let sender =
                |id: u32| self.order.flows.get(id as usize).and_then(|flow| Some((flow, flow.end_of(rank)?.0)));
            for (id, letter) in mail.letters {
                let Some((flow, role)) = sender(id) else { continue };
                for end in flow.far_ends(role) {
                    routed.entry(end.rank).or_default().letters.push((id, letter.clone()));
                }
            }
            for (id, fault) in mail.faults {
                let Some((_, role)) = sender(id) else { continue };
                let fault = if rank == 0 { fault } else { fault.received_from_peer() };
                reported.entry(id).or_default()[usize::from(role == Role::Server)].get_or_insert(fault);
            }
        }
        let lost: BTreeSet<u32> = self.members().filter(|rank| self.group.loss(*rank).is_some()).collect();
        let mut faults = self.faults.borrow_mut();
        faults.is_over = true;
        for flow in &self.order.flows {
            if faults.agreed.contains_key(&flow.id) {
                continue;
            }
            let Some(fault) = self.loss_among(flow, &lost).or_else(|| reported.remove(&flow.id).and_then(one_cause))
            else {
                faults.is_over &= flow.is_background;
                continue;
            };
            for end in &flow.ends {
                routed.entry(end.rank).or_default().faults.push((flow.id, fault.clone()));
            }
            faults.agreed.insert(flow.id, fault);
        }
        faults.is_over |= self.order.is_collective() && !faults.agreed.is_empty();
        routed
    }

    /// A rank that has gone explains whatever its far ends saw.
    fn loss_among(&self, flow: &Flow, lost: &BTreeSet<u32>) -> Option<Error> {
        flow.ends.iter().find(|end| lost.contains(&end.rank)).and_then(|end| self.group.loss_as_fault(end.rank))
    }

    /// At the leader of a collective, why it cannot go on. A rank that has gone explains what the others say of its hops.
    pub fn loss_of_any(&self) -> Option<Error> {
        let mut of_a_hop = None;
        for rank in self.members() {
            match self.group.loss(rank) {
                Some(cause) if cause.reason() == Some(Reason::OfAHop) => of_a_hop = of_a_hop.or(Some(cause)),
                Some(_) => return self.group.loss_as_fault(rank),
                None => {}
            }
        }
        of_a_hop.map(|cause| failed!("{}", cause.message()).because(Reason::OfAHop))
    }

    /// For a rank that is lost after the last exchange.
    pub fn fault_or_loss(&self, flow: &Flow) -> Option<Error> {
        let loss = flow.ends.iter().find_map(|end| self.group.loss_as_fault(end.rank));
        // A collective ends for all with one cause, which the leader has chosen.
        loss.filter(|_| !self.order.is_collective()).or_else(|| self.fault(flow.id))
    }
}

/// Of the client's and the server's. Where both refuse a case, they have the same reason.
fn one_cause(reported: [Option<Error>; 2]) -> Option<Error> {
    let [Some(client), Some(server)] = reported else { return reported.into_iter().flatten().next() };
    let is_each_ends_own = !client.own_ends().is_empty() && client.reason() == server.reason();
    let reason = client.reason();
    let both = if client.kind() == Kind::Failed { failed!([client.words(), "; and ", server.words()]) } else { client };
    Some(match reason {
        Some(reason) if is_each_ends_own => both.because(reason).at_both_ends(),
        _ => both,
    })
}
