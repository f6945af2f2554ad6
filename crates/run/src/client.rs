//! The end that holds the plan.

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::thread::JoinHandle;
use std::time::Duration;

use device::PortSelection;
use device::host::signals;
use model::error::{Error, Result, failed, unsupported};
use model::plan::acceptance::PortAbilities;
use model::plan::{Case, Resolved};
use model::report::{Outcome, Status, WarningKind};

use super::link::{EndConfig, Link};
use super::perftest::PerftestPeer;
use super::server::serve_client;
use super::ssh::{Login, Prepared, Remote};
use crate::control::messages::{Request, RunRequest};
use crate::control::versions::fit_to_first_release;
use crate::control::{Address, Control, FramedSocket, PendingClient, Token, handshake};
use crate::scenario::{FileStore, OwnSettings, ServerLimits};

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
pub struct ClientConfig {
    pub targets: Vec<Target>,
    pub selection: PortSelection,
    pub token: Option<Token>,
    pub timeout: Duration,
    /// The folder for a server that this end starts.
    pub store: Option<PathBuf>,
    pub own: OwnSettings,
    /// Only a sweep looks at this.
    pub perftest: Option<PerftestPeer>,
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
    /// Where a server that ssh started listens, and its token.
    pub(super) started_server: Option<(Address, Token)>,
}

/// A run that ended its session, with what it had measured by then.
pub struct CutShort {
    pub cause: Error,
    pub outcome: Outcome,
}

pub(super) fn timestamp() -> String {
    humantime::format_rfc3339_millis(std::time::SystemTime::now()).to_string()
}

/// Control connections, before any device is chosen.
pub struct ControlConnections {
    controls: Vec<Control>,
    pub end_config: EndConfig,
    local_servers: Vec<LocalServer>,
    remotes: Vec<Remote>,
    started_server: Option<(Address, Token)>,
}

impl ControlConnections {
    /// `on_wait` is told why a server cannot be had yet.
    pub fn new(client_config: &ClientConfig, mut on_wait: impl FnMut(&str)) -> Result<Self> {
        let is_local = client_config.targets.iter().all(|target| matches!(target, Target::Local));
        let store = client_config
            .store
            .as_deref()
            .filter(|_| is_local)
            .map(|folder| FileStore::new(folder, false))
            .transpose()?;
        let end_config = EndConfig {
            selection: client_config.selection.clone(),
            listed_cpus: None,
            limits: ServerLimits::NONE,
            store,
            gate: None,
            is_local,
            server_gpu: None,
            own: client_config.own.clone(),
        };
        let mut local_servers = Vec::new();
        let mut remotes = Vec::new();
        let mut started_server = None;
        // No server starts until all logins are ready, since each waits only so long for its client.
        let logins = client_config.targets.iter().map(|target| match target {
            Target::Ssh(login) => login.prepare(client_config).map(Some),
            _ => Ok(None),
        });
        let logins = logins.collect::<Result<Vec<_>>>()?;
        let open = |(target, login): (&Target, Option<Prepared>)| match (target, login) {
            (_, Some(login)) => {
                let (remote, address, token) = login.start()?;
                remotes.push(remote);
                let (address, token) = started_server.insert((address, token));
                address.connect_to(Some(token), client_config.timeout, |_| ())
            }
            (Target::Host(address), _) => {
                address.connect_to(client_config.token.as_ref(), client_config.timeout, |reason| {
                    on_wait(&format!("{address}: {reason}"))
                })
            }
            _ => start_local(&end_config, client_config.timeout, &mut local_servers),
        };
        let controls = client_config.targets.iter().zip(logins).map(open).collect::<Result<_>>()?;
        Ok(Self { controls, end_config, local_servers, remotes, started_server })
    }

    pub fn peer_name(&self) -> String {
        model::units::join(self.controls.iter().map(Control::peer_name), ", ")
    }

    pub fn link(self) -> Result<Client> {
        Ok(Client {
            link: Link::as_client(self.controls, self.end_config)?,
            _local_servers: self.local_servers,
            _remotes: self.remotes,
            started_server: self.started_server,
        })
    }
}

impl Client {
    pub fn connect(client_config: &ClientConfig, on_wait: impl FnMut(&str)) -> Result<Self> {
        // A fault on this side should not have to wait for the other.
        client_config.selection.candidates(None)?;
        ControlConnections::new(client_config, on_wait)?.link()
    }

    /// With a server that has admitted this end.
    pub(super) fn over(control: Control, client_config: &ClientConfig) -> Result<Self> {
        let no_targets = ClientConfig { targets: Vec::new(), ..client_config.clone() };
        let mut connections = ControlConnections::new(&no_targets, |_| ())?;
        connections.end_config.is_local = false;
        connections.controls.push(control);
        connections.link()
    }

    pub(super) fn of(link: Link) -> Self {
        Self { link, _local_servers: Vec::new(), _remotes: Vec::new(), started_server: None }
    }

    /// The case as it will take effect with these servers.
    pub fn resolve(&self, case: &Case) -> Result<Resolved> {
        let peers = &self.link.end.peers;
        let first_release = peers.iter().find(|peer| peer.version.is_none());
        let fit_to_first_release = |case: &mut Case, chosen: &[String]| {
            fit_to_first_release(case, chosen).map_err(|error| match first_release {
                Some(peer) if peers.len() > 1 => error.on(peer.control.peer_name()),
                _ => error,
            })
        };
        if first_release.is_some() {
            // Before its device is blamed for what its program lacks.
            let mut sent = case.clone();
            sent.params.load.share_of_peak = None;
            fit_to_first_release(&mut sent, &[])?;
        }
        let mut resolved = self.link.resolve(case)?;
        resolved.case.file_mode =
            case.source.as_ref().and_then(|path| path.metadata().ok()).map(|file| file.mode() & 0o777);
        if first_release.is_some() {
            let share = resolved.case.params.load.share_of_peak.take();
            fit_to_first_release(&mut resolved.case, &resolved.chosen)?;
            resolved.case.params.load.share_of_peak = share;
        }
        let has_line = self.link.line_gbits(&resolved.case.params).iter().all(Option::is_some);
        match case.limits.iter().find(|limit| limit.line_share.is_some() && !has_line) {
            Some(limit) => Err(unsupported!(
                "this device has no true line rate, so {limit} cannot be judged; give a figure, as in 'gbits_per_sec>=0.1'"
            )),
            None => Ok(resolved),
        }
    }

    pub fn abilities(&self) -> PortAbilities {
        let end = &self.link.end;
        PortAbilities::of(end.ports.iter().chain(&end.peer().ports).map(|end| &end.port))
    }

    /// A case that cannot be resolved, with the transport that it would have taken here.
    pub(super) fn as_shown(&self, case: &Case) -> Case {
        case.with_usual_transport(self.link.end.ports[0].port.usual_transport())
    }

    pub fn skipped(&self, case: &Case, reason: &Error) -> Outcome {
        Outcome::ended_by(&self.as_shown(case), Status::Skipped, reason)
    }

    /// A case that cannot run here comes back as skipped. An error ends the session.
    pub fn run(&self, case: &Case) -> Result<Outcome, Box<CutShort>> {
        let started_at = timestamp();
        let timed = |outcome| Outcome { started_at: Some(started_at), ended_at: Some(timestamp()), ..outcome };
        let Resolved { mut case, chosen, idle_options, fallbacks } = match self.resolve(case) {
            Ok(resolved) => resolved,
            Err(reason) => return Ok(self.skipped(case, &reason)),
        };
        let end = &self.link.end;
        let (mut outcome, cause) = match self.run_resolved(&mut case) {
            Ok(outcome) => (outcome, None),
            Err(reason) if end.peers.len() == 1 && end.control().take_refusal() => {
                (Outcome::ended_by(&case, Status::Skipped, &reason), None)
            }
            Err(error) => {
                let cause = self.abort(error);
                (
                    end.take_partial().unwrap_or_else(|| Outcome::new(&case)).cut_short(Status::Failed, &cause),
                    Some(cause),
                )
            }
        };
        let lines = self.link.line_gbits(&case.params);
        outcome.details.line_gbits_per_sec = lines.iter().copied().sum();
        outcome.rails.iter_mut().zip(lines).for_each(|(rail, line)| rail.line_gbits_per_sec = line);
        judge::find_lagging(&mut outcome);
        outcome.chosen.splice(..0, chosen);
        idle_options.into_iter().for_each(|option| outcome.warn(WarningKind::IdleOption(option)));
        fallbacks.into_iter().for_each(|what| outcome.warn(WarningKind::Fallback(what)));
        match cause {
            None => Ok(timed(outcome)),
            Some(cause) => Err(Box::new(CutShort { cause, outcome: timed(outcome) })),
        }
    }

    fn run_resolved(&self, case: &mut Case) -> Result<Outcome> {
        let end = &self.link.end;
        signals::check()?;
        end.place_client(case)?;
        end.progress.set(0.0);
        let mut sent = case.clone();
        // These are the client's own affair.
        (sent.params.load.background, sent.params.load.share_of_peak) = (None, None);
        let request = Request::Run(Box::new(RunRequest { case: sent, unknown_keys: Vec::new() }));
        // A peer that has gone shows in the first exchange, where a quorum can go on without it.
        end.peers.iter().for_each(|peer| _ = peer.control.send(&request));
        self.link.run(case, Ok(()))
    }

    /// All is measured by now, so a server that has gone takes nothing from the run.
    pub fn send_bye(&self) {
        self.link.end.peers.iter().for_each(|peer| _ = peer.control.send(&Request::Bye));
    }

    /// Ends the session, and returns the cause that all ends report.
    pub fn abort(&self, error: Error) -> Error {
        self.link.end.fail(error)
    }
}

fn start_local(end_config: &EndConfig, timeout: Duration, servers: &mut Vec<LocalServer>) -> Result<Control> {
    let (near, far) = FramedSocket::pair()?;
    let mut end_config = end_config.clone();
    end_config.selection.rails = None;
    end_config.selection.device = end_config.selection.device_of_own_server();
    // Its errors reach the client over the connection.
    let serve = move || {
        _ = PendingClient::receive(far, None, Duration::MAX, timeout)
            .and_then(PendingClient::admit)
            .and_then(|control| serve_client(control, end_config, &|_| ()))
    };
    let thread = std::thread::Builder::new().name("server".into()).spawn(serve);
    servers.push(LocalServer(Some(thread.map_err(|error| failed!("cannot start a thread: {error}"))?)));
    handshake(near, None, timeout)?.ok_or_else(|| failed!("the local server did not start"))
}
