//! The end that holds the plan.

use std::path::PathBuf;
use std::thread::JoinHandle;
use std::time::Duration;

use super::link::{Link, Order, Terms};
use super::server::host;
use super::ssh::{Login, Remote};
use crate::control::{Address, Control, Token, Visitor, Wire, knock};
use crate::device::route::Selection;
use crate::error::{Error, Result, failed};
use crate::plan::{Case, Resolved};
use crate::report::{Doubt, Outcome, Status};
use crate::scenario::{Quota, Store};

/// Where the other end is.
#[derive(Clone, Debug)]
pub enum Target {
    Host(Address),
    /// In this process.
    Local,
    /// Started for this run.
    Ssh(Login),
}

/// How to get to the other end.
#[derive(Clone)]
pub struct Reach {
    pub targets: Vec<Target>,
    pub selection: Selection,
    pub token: Option<Token>,
    pub timeout: Duration,
    /// The folder for a server that this end starts.
    pub store: Option<PathBuf>,
}

/// Ends once its connection has closed.
struct LocalServer(Option<JoinHandle<()>>);

impl Drop for LocalServer {
    fn drop(&mut self) {
        let _ = self.0.take().map(JoinHandle::join);
    }
}

pub struct Client {
    // Dropped first, which tells the servers that this end started to end.
    pub link: Link,
    _local_servers: Vec<LocalServer>,
    _remotes: Vec<Remote>,
}

/// Control connections, before any device is chosen.
pub struct Dialed {
    controls: Vec<Control>,
    pub terms: Terms,
    local_servers: Vec<LocalServer>,
    remotes: Vec<Remote>,
}

impl Dialed {
    /// `on_wait` hears why a server cannot be had yet.
    pub fn new(reach: &Reach, mut on_wait: impl FnMut(&str)) -> Result<Self> {
        let is_local = reach.targets.iter().all(|target| matches!(target, Target::Local));
        let store = reach.store.as_deref().filter(|_| is_local).map(|folder| Store::new(folder, false)).transpose()?;
        let terms = Terms {
            selection: reach.selection.clone(),
            listed_cpus: None,
            quota: Quota::NONE,
            store,
            gate: None,
            is_local,
        };
        let mut local_servers = Vec::new();
        let mut remotes = Vec::new();
        let open = |target: &Target| match target {
            Target::Host(address) => {
                address.dial(reach.token.as_ref(), reach.timeout, |reason| on_wait(&format!("{address}: {reason}")))
            }
            Target::Ssh(login) => {
                let (remote, address, token) = login.start(reach)?;
                remotes.push(remote);
                address.dial(Some(&token), reach.timeout, |_| ())
            }
            Target::Local => start_local(&terms, reach.timeout, &mut local_servers),
        };
        let controls = reach.targets.iter().map(open).collect::<Result<_>>()?;
        Ok(Self { controls, terms, local_servers, remotes })
    }

    pub fn peer_name(&self) -> String {
        crate::units::join(self.controls.iter().map(Control::peer_name), ", ")
    }

    pub fn link(self) -> Result<Client> {
        Ok(Client {
            link: Link::as_client(self.controls, self.terms)?,
            _local_servers: self.local_servers,
            _remotes: self.remotes,
        })
    }
}

impl Client {
    pub fn connect(reach: &Reach, on_wait: impl FnMut(&str)) -> Result<Self> {
        // A fault on this side should not have to wait for the other.
        reach.selection.candidates(None)?;
        Dialed::new(reach, on_wait)?.link()
    }

    /// A case that cannot run here comes back as skipped. An error ends the session.
    pub fn run(&self, case: &Case) -> Result<Outcome> {
        let Resolved { mut case, chosen, idle_options } = match self.link.resolve(case) {
            Ok(resolved) => resolved,
            Err(reason) => return Ok(Outcome::ended_by(case, Status::Skipped, &reason)),
        };
        let session = &self.link.session;
        session.place_client(&mut case.params)?;
        session.progress.set(0.0);
        let order = Order::Run(Box::new(case.clone()));
        // A peer that has gone shows in the first exchange, where a quorum can go on without it.
        session.peers.iter().for_each(|peer| _ = peer.control.send(&order));
        let mut outcome = match self.link.play(&case) {
            Ok(outcome) => outcome,
            Err(reason) if session.peers.len() == 1 && session.control().take_refusal() => {
                Outcome::ended_by(&case, Status::Skipped, &reason)
            }
            Err(error) => return Err(error),
        };
        outcome.chosen = chosen;
        idle_options.into_iter().for_each(|option| outcome.warn(Doubt::IdleOption(option)));
        Ok(outcome)
    }

    /// All is measured by now, so a server that has gone takes nothing from the run.
    pub fn say_goodbye(&self) {
        self.link.session.peers.iter().for_each(|peer| _ = peer.control.send(&Order::Bye));
    }

    /// Ends the session, and returns the cause that all ends report.
    pub fn abort(&self, error: Error) -> Error {
        match self.link.session.peers.as_slice() {
            [only] => only.control.fail(error),
            peers => {
                peers.iter().for_each(|peer| _ = peer.control.fail(error.clone()));
                error
            }
        }
    }
}

fn start_local(terms: &Terms, timeout: Duration, servers: &mut Vec<LocalServer>) -> Result<Control> {
    let (near, far) = Wire::pair()?;
    let terms = terms.clone();
    // Its errors reach the client over the connection.
    let serve = move || {
        _ = Visitor::receive(far, None, Duration::MAX, timeout)
            .and_then(Visitor::admit)
            .and_then(|control| host(control, terms, &|_| ()))
    };
    let thread = std::thread::Builder::new().name("server".into()).spawn(serve);
    servers.push(LocalServer(Some(thread.map_err(|error| failed!("cannot start a thread: {error}"))?)));
    knock(near, None, timeout)?.ok_or_else(|| failed!("the local server did not start"))
}
