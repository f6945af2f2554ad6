//! Many hosts at once. Every rank is a member, which serves the others and runs the flows that it is
//! told to. Rank 0 is the coordinator too, and talks to its own member as to any other.

mod accept;
mod coordinator;
mod flows;
mod member;
mod ranks;
mod results;
mod rounds;

use std::net::IpAddr;
use std::time::Duration;

use device::host::launcher::Membership;
use judge::fabric::Strategy;
use model::error::{Result, failed};
use model::notes;
use model::plan::acceptance::Acceptance;
use model::plan::topology::Topology;
use model::plan::{Pattern, Plan};

use super::{ClientConfig, Observer};
use crate::Journal;
use crate::control::{Address, listen};

pub enum Job {
    /// Runs the plan's cases.
    Measure {
        pattern: Pattern,
        tolerance: Option<f64>,
    },
    Accept(Box<FabricAcceptance>),
}

pub struct FabricAcceptance {
    pub acceptance: Acceptance,
    pub strategy: Strategy,
    pub topology: Option<Topology>,
}

pub struct MeshConfig {
    pub membership: Membership,
    pub coordinator: Address,
    /// For the coordinator's name, for the coordinator, and for each further rank.
    pub join_timeout: Duration,
    pub job: Job,
    pub plan: Plan,
    /// Without targets.
    pub client_config: ClientConfig,
}

impl MeshConfig {
    fn plan_key(&self) -> String {
        let job = match &self.job {
            Job::Measure { pattern, .. } => format!("{pattern:?}"),
            Job::Accept(fabric) => fabric.acceptance.key(),
        };
        let rails = if self.client_config.selection.rails.is_some() { " rails" } else { "" };
        format!("{} {job} {}{rails}", self.membership.ranks, self.plan.digest())
    }

    /// A name may stand for loopback on its own host, and for another address everywhere else.
    fn listens_everywhere(&self) -> bool {
        self.coordinator.host != "localhost" && self.coordinator.host.parse::<IpAddr>().is_err()
    }

    pub fn take_part(&self) -> Result<()> {
        member::take_part(self)
    }

    fn acceptance(&self) -> Option<&Acceptance> {
        match &self.job {
            Job::Accept(fabric) => Some(&fabric.acceptance),
            Job::Measure { .. } => None,
        }
    }

    /// For rank 0.
    pub fn coordinate(&self, journal: &mut Journal, observer: &mut impl Observer) -> Result<()> {
        let on_wait = || notes::note(&format!("waiting for the name {:?} to resolve", self.coordinator.host));
        let address = self.coordinator.await_name(self.join_timeout, on_wait)?[0];
        let listening = listen(Some(address).filter(|_| !self.listens_everywhere()), address.port());
        let (listener, _) =
            listening.map_err(|error| failed!("--coordinator must be rank 0's host, and there: {error}"))?;
        std::thread::scope(|scope| {
            // Its failure shows as the loss of rank 0.
            let own = std::thread::Builder::new().name("member".into()).spawn_scoped(scope, || self.take_part());
            own.map_err(|error| failed!("cannot start a thread: {error}"))?;
            match &self.job {
                Job::Measure { pattern, tolerance } => {
                    coordinator::run(self, (*pattern, *tolerance), listener, journal, observer)
                }
                Job::Accept(fabric) => {
                    accept::run(self, fabric, listener, journal, &mut |line| observer.progress(line))
                }
            }
        })
    }
}
