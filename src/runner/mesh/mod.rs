//! Many hosts at once. Every rank is a member, which serves the others and runs the flows that it is
//! told to. Rank 0 is the coordinator too, and talks to its own member as to any other.

mod coordinator;
mod member;
mod ranks;
mod results;

use std::net::IpAddr;

use super::{ClientConfig, Observer};
use crate::control::{Address, listen};
use crate::error::{Result, failed};
use crate::host::launcher::Membership;
use crate::plan::{Pattern, Plan};
use crate::report::Journal;

pub struct MeshConfig {
    pub membership: Membership,
    pub coordinator: Address,
    pub pattern: Pattern,
    pub tolerance: f64,
    pub plan: Plan,
    /// Without targets.
    pub client_config: ClientConfig,
}

impl MeshConfig {
    fn plan_key(&self) -> String {
        format!("{} {:?} {}", self.membership.ranks, self.pattern, self.plan.digest())
    }

    /// A name may stand for loopback on its own host, and for another address everywhere else.
    fn listens_everywhere(&self) -> bool {
        self.coordinator.host != "localhost" && self.coordinator.host.parse::<IpAddr>().is_err()
    }

    pub fn take_part(&self) -> Result<()> {
        member::take_part(self)
    }

    /// For rank 0.
    pub fn coordinate(&self, journal: &mut Journal, observer: &mut impl Observer) -> Result<()> {
        let address = self.coordinator.resolve(self.client_config.timeout)?[0];
        let listening = listen(Some(address).filter(|_| !self.listens_everywhere()), address.port());
        let (listener, _) =
            listening.map_err(|error| failed!("--coordinator must be rank 0's host, and there: {error}"))?;
        std::thread::scope(|scope| {
            // Its failure shows as the loss of rank 0.
            let own = std::thread::Builder::new().name("member".into()).spawn_scoped(scope, || self.take_part());
            own.map_err(|error| failed!("cannot start a thread: {error}"))?;
            coordinator::run(self, listener, journal, observer)
        })
    }
}
