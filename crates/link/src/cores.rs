//! Which core each of a rank's threads runs on.

use std::rc::Rc;

use device::host::cpu::Cores;
use model::error::Result;
use serde::{Deserialize, Serialize};

use crate::Rank;

/// What the leader says of a rank's cores.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum CoreOrder {
    /// The leader's own, one for each thread, which it has chosen before it gives its orders.
    Chosen(Vec<usize>),
    /// Free ones, away from those that the client has `taken` on the same host. With `--local`, from its `list`.
    Free { taken: Vec<usize>, list: Vec<usize> },
    /// In a mesh. Of all the threads that poll on this host's cores, this rank's start at `first`.
    Shared { first: usize, of: usize },
}

impl Default for CoreOrder {
    fn default() -> Self {
        Self::Free { taken: Vec::new(), list: Vec::new() }
    }
}

/// What one thread needs of its core.
#[derive(Clone, Copy, PartialEq)]
pub struct CoreNeed {
    pub numa_node: Option<u32>,
    /// Otherwise it only allocates there.
    pub polls: bool,
}

#[derive(Clone, Copy)]
pub struct Placement {
    pub core: usize,
    /// Another thread polls on it too.
    pub is_contested: bool,
}

impl Rank {
    /// The listed ones, if there are any.
    pub fn cores_near(&self, numa_node: Option<u32>) -> Result<Rc<Cores>> {
        if let Some(cores) = self.cores_by_node.borrow().get(&numa_node) {
            return Ok(cores.clone());
        }
        let cores = Rc::new(Cores::new(self.config.listed_cpus.as_deref(), numa_node)?);
        self.cores_by_node.borrow_mut().insert(numa_node, cores.clone());
        Ok(cores)
    }

    pub fn release_cores(&self, but: &[usize]) {
        self.claims.borrow_mut().keep_only(but);
    }

    /// A core for each thread, from `list` or else near its port. Those that poll avoid other processes' cores.
    pub fn choose_cores(&self, needs: &[CoreNeed], list: Option<Cores>, taken: &[usize]) -> Result<Vec<usize>> {
        let list = match (list, &self.config.listed_cpus) {
            (Some(list), _) => Some(Rc::new(list)),
            (None, Some(_)) => Some(self.cores_near(None)?),
            (None, None) => None,
        };
        let mut busy = taken.to_vec();
        for alike in needs.chunk_by(|a, b| list.is_some() || a == b) {
            let cores = list.clone().map_or_else(|| self.cores_near(alike[0].numa_node), Ok)?;
            busy.extend(match alike.iter().any(|need| need.polls) {
                true => cores.claim(alike.len(), &busy, &mut self.claims.borrow_mut()),
                false => cores.assign(alike.len(), &busy),
            });
        }
        Ok(busy.split_off(taken.len()))
    }

    pub fn place(&self, needs: &[CoreNeed], order: &CoreOrder) -> Result<Vec<Placement>> {
        let cores = match order {
            CoreOrder::Shared { first, of } => return self.share_cores(needs, *first, *of),
            CoreOrder::Chosen(cores) if cores.len() == needs.len() => cores.clone(),
            CoreOrder::Free { taken, list } if !list.is_empty() && self.config.listed_cpus.is_none() => {
                self.choose_cores(needs, Some(Cores::new(Some(list), None)?.shared()), taken)?
            }
            CoreOrder::Free { taken, .. } => self.choose_cores(needs, None, taken)?,
            CoreOrder::Chosen(_) => self.choose_cores(needs, None, &[])?,
        };
        let mut placements = Vec::new();
        for (need, core) in needs.iter().zip(&cores) {
            let pollers = needs.iter().zip(&cores).filter(|(need, other)| need.polls && *other == core).count();
            let is_contested = need.polls && (pollers > 1 || !self.claims.borrow_mut().claim(*core));
            placements.push(Placement { core: *core, is_contested });
        }
        Ok(placements)
    }

    fn share_cores(&self, needs: &[CoreNeed], mut place: usize, of: usize) -> Result<Vec<Placement>> {
        let mut placements = Vec::new();
        for need in needs {
            let cores = self.cores_near(need.numa_node)?;
            let core = cores.assign(cores.count(), &[])[place % cores.count()];
            placements.push(Placement { core, is_contested: need.polls && of > cores.count() });
            place = place.wrapping_add(need.polls.into());
        }
        Ok(placements)
    }
}
