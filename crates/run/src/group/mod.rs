//! The executor of real runs: a group of ranks, however they were brought together.

mod collective_result;
mod hops;
mod job_result;
mod mesh;
mod pair;
mod pairing;
mod paths;
mod rails;
mod session;
mod soak;
mod soak_log;
pub mod ssh;

use std::rc::Rc;
use std::sync::Arc;
use std::time::SystemTime;

use engine::Progress;
use model::error::{Kind, Result};
use model::plan::acceptance::PathTrial;
use model::plan::{Case, Resolved};
use model::report::mesh::Ends;
use model::report::{Audit, Host, Outcome};
use model::stats::paths::PairPaths;

pub use self::mesh::{MeshConfig, take_part};
pub use self::pair::{ClientConfig, Connections, Target};
pub use self::pairing::other_ports;
use self::session::Session;
use crate::{Executor, OnInterval, Pairing, RankFacts, Results, Route, Step, timestamp};

pub struct Ranks {
    /// A soak that goes on after a failure closes it, and the next step opens another.
    session: Option<Session>,
    /// For the same ports again, so that a dead link is not gone around. A mesh never connects again.
    again: Option<ClientConfig>,
    /// As they were at first.
    hosts: Vec<Host>,
    /// In a mesh, without their losses.
    facts: Vec<RankFacts>,
    progress: Arc<Progress>,
}

impl Ranks {
    fn session(&mut self) -> Result<&mut Session> {
        let session = match (self.session.take(), &self.again) {
            (Some(session), _) => session,
            (None, Some(config)) => Connections::open(config, |_| ())?.into_session(self.progress.clone())?.0,
            (None, None) => return Err(model::error::failed!("the session has ended")),
        };
        Ok(self.session.insert(session))
    }
}

impl Executor for Ranks {
    fn hosts(&self) -> Vec<Host> {
        self.hosts.clone()
    }

    fn ranks(&self) -> Vec<RankFacts> {
        let loss = |rank| self.session.as_ref()?.leader.group.loss(rank).cloned();
        self.facts.iter().map(|facts| RankFacts { loss: loss(facts.member.rank), ..facts.clone() }).collect()
    }

    fn progress(&self) -> Arc<Progress> {
        self.progress.clone()
    }

    fn pair(&mut self, routes: &[Route]) -> Result<Vec<Result<Rc<Pairing>>>> {
        self.session()?.pair(routes)
    }

    fn resolve(&self, pairing: &Pairing, case: &Case) -> Result<Resolved> {
        self.session.as_ref().map_or_else(|| pairing.resolve(case), |session| session.resolve(pairing, case))
    }

    fn run(&mut self, step: &Step, on_interval: OnInterval) -> Results {
        let started_at = timestamp(SystemTime::now());
        let mut results = match (step.soak, self.session()) {
            (Some(soak), _) => soak::run(self, step, soak, on_interval),
            (None, Ok(session)) => session.run(step),
            (None, Err(cause)) => Results::failed(step, cause),
        };
        let ended_at = timestamp(SystemTime::now());
        for (job, outcome) in step.jobs.iter().zip(&mut results.outcomes) {
            name_ends(&self.facts, &job.route, outcome);
            (outcome.started_at, outcome.ended_at) = (Some(started_at.clone()), Some(ended_at.clone()));
        }
        results
    }

    fn try_paths(&mut self, routes: &[Route], trial: &PathTrial) -> Result<Vec<Option<PairPaths>>> {
        self.session()?.try_paths(routes, trial)
    }

    fn begin_audit(&mut self) -> Result<()> {
        self.session()?.leader.begin_audit()
    }

    fn audit(&mut self) -> Result<Vec<Option<Audit>>> {
        self.session()?.leader.audit()
    }

    fn end(&mut self, ending: Result<()>) -> Result<()> {
        let Some(Session { leader, has_ended: false, .. }) = &self.session else { return ending };
        // Settings that cannot run are no failure of a server's.
        let is_orderly = |kind| !leader.group.is_mesh && matches!(kind, Kind::Usage | Kind::Unsupported | Kind::Unmet);
        match ending {
            Err(error) if !is_orderly(error.kind()) => Err(leader.group.fail(error)),
            ending => {
                leader.group.dismiss();
                ending
            }
        }
    }
}

/// Only a mesh has `facts`.
fn name_ends(facts: &[RankFacts], route: &Route, outcome: &mut Outcome) {
    if route.collective.is_some() {
        // A launcher may know a host by another name than its own.
        for member in outcome.collective.iter_mut().flat_map(|collective| collective.members()) {
            member.hostname.clone_from(&facts[member.rank as usize].member.hostname);
        }
        return;
    }
    let (Some(client), Some(server)) = (facts.get(route.client as usize), facts.get(route.servers[0] as usize)) else {
        return;
    };
    let mut ends = Ends { client: client.member.clone(), server: server.member.clone() };
    if let Some([client, server]) = route.ports.clone() {
        (ends.client.device, ends.server.device) = (Some(client), Some(server));
    }
    outcome.ends = Some(ends);
    // Other flows move the same port's counters.
    outcome.details.packets_per_message = None;
}
