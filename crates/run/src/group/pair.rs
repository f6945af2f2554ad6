//! Bringing a client and its servers together: a group whose ranks were named on the command line.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use device::PortSelection;
use engine::Progress;
use link::control::{Address, Control, FramedSocket, PendingClient, Token, handshake};
use link::{FileStore, FlowEnd, Group, Leader, OwnSettings, Rank, RankConfig, Request};
use model::error::{Result, usage};
use model::hardware::RailChoice;
use model::plan::Role;
use model::report::Host;
use model::units::join;

use super::Ranks;
use super::pairing::{Wish, choose, other_ports, pairing_of};
use super::session::{LocalRank, Session};
use super::ssh::{Login, Remote};
use crate::server::serve_client;
use crate::{Pairing, Route};
use model::units::shell_word;

/// Where the other end is.
#[derive(Clone, Debug)]
pub enum Target {
    Host(Address),
    /// In this process.
    Local,
    /// Started for this run.
    Ssh(Login),
}

/// As a command line gives it.
impl std::fmt::Display for Target {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Host(Address { host, port: None, .. }) => f.write_str(&shell_word(host)),
            Self::Host(address) => f.write_str(&shell_word(&address.to_string())),
            Self::Local => f.write_str("--local"),
            Self::Ssh(login) => write!(f, "--ssh {}", shell_word(&login.destination)),
        }
    }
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
}

/// Control connections, before any device is chosen.
pub struct Connections {
    controls: Vec<Control>,
    config: ClientConfig,
    local_ranks: Vec<LocalRank>,
    remotes: Vec<Remote>,
}

impl Ranks {
    /// `on_wait` is told why a server cannot be had yet.
    pub fn connect(config: &ClientConfig, on_wait: impl FnMut(&str)) -> Result<Self> {
        // A fault on this side should not have to wait for the other.
        config.selection.candidates(None)?;
        Connections::open(config, on_wait)?.choose_ports()
    }
}

impl Connections {
    pub fn open(config: &ClientConfig, mut on_wait: impl FnMut(&str)) -> Result<Self> {
        let mut connections = Self::over(Vec::new(), config);
        // No server starts until all logins are ready, since each waits only so long for its client.
        let mut logins = Vec::new();
        for target in &config.targets {
            logins.push(if let Target::Ssh(login) = target { Some(login.prepare(config)?) } else { None });
        }
        for (target, login) in config.targets.iter().zip(logins) {
            let control = match (target, login) {
                (_, Some(login)) => {
                    let (remote, address, token) = login.start()?;
                    connections.remotes.push(remote);
                    address.connect_to(Some(&token), config.timeout, |_| ())?
                }
                (Target::Host(address), _) => address.connect_to(config.token.as_ref(), config.timeout, |reason| {
                    on_wait(&format!("{address}: {reason}"))
                })?,
                _ => connections.start_local()?,
            };
            connections.controls.push(control);
        }
        Ok(connections)
    }

    /// With servers that have admitted this end.
    pub fn over(controls: Vec<Control>, config: &ClientConfig) -> Self {
        Self { controls, config: config.clone(), local_ranks: Vec::new(), remotes: Vec::new() }
    }

    fn start_local(&mut self) -> Result<Control> {
        let ClientConfig { selection, store, own, timeout, .. } = self.config.clone();
        let selection = PortSelection { rails: None, device: selection.device_of_own_server(), ..selection };
        let store = store.map(|folder| FileStore::new(&folder, false)).transpose()?;
        let config = RankConfig { store, own, ..RankConfig::new(selection) };
        let (near, far) = FramedSocket::pair()?;

        self.local_ranks.push(LocalRank::start(move || {
            let control = PendingClient::receive(far, None, Duration::MAX, timeout)?.admit()?;
            serve_client(control, config, &|_| ())
        })?);
        handshake(near, None, timeout)?.made()
    }

    pub fn peer_names(&self) -> String {
        join(self.controls.iter().map(Control::peer_name), ", ")
    }

    pub fn choose_ports(self) -> Result<Ranks> {
        let (progress, mut again) = (Arc::<Progress>::default(), self.config.clone());
        let (session, hosts) = self.into_session(progress.clone())?;
        if let Some(pairing) = session.pairings.values().next() {
            keep_to(&mut again.selection, pairing);
        }
        Ok(Ranks { session: Some(session), again: Some(again), hosts, facts: Vec::new(), progress })
    }

    pub(super) fn into_session(self, progress: Arc<Progress>) -> Result<(Session, Vec<Host>)> {
        // The connections go before the ranks that end with them.
        let Self { local_ranks, remotes, config, controls } = self;
        let local_ip = controls.first().ok_or_else(|| usage!("there is no server to run against"))?.local_ip;
        let group = Group::led(controls.into_iter().map(Some).collect(), false, config.timeout);
        let offered = config.selection.candidates(local_ip).map_err(|error| group.fail(error))?;
        let mut rank = Rank::new(
            RankConfig { own: config.own, ..RankConfig::new(config.selection) },
            offered,
            local_ip,
            config.timeout,
        );
        rank.progress = progress;
        let mut session = Session::new(Leader::new(rank, group, !local_ranks.is_empty())?, local_ranks, remotes);
        let hosts = open_ports(&mut session).map_err(|error| session.fail(error))?;
        Ok((session, hosts))
    }
}

/// The client picks its own ports with its first server, and the best match for them at each other.
fn open_ports(session: &mut Session) -> Result<Vec<Host>> {
    let leader = &mut session.leader;
    let route = Route { servers: (1..leader.group.size()).collect(), ..Route::between(0, 1) };
    let mut ports = BTreeMap::<u32, Vec<usize>>::new();
    let mut first = None;
    for &server in &route.servers {
        let wish = Wish { ranks: [0, server], client_ports: ports.get(&0).cloned(), names: None };
        let choice = choose(leader, &[wish])?.remove(0).map_err(|error| match leader.group.control(server) {
            Some(control) if route.servers.len() > 1 => error.on(control.peer_name()),
            _ => error,
        })?;
        ports.insert(0, choice.pairs.iter().map(|pair| pair.client).collect());
        ports.insert(server, choice.pairs.iter().map(|pair| pair.server).collect());
        first.get_or_insert(choice);
    }
    let choice = first.unwrap_or_default();
    let mut hosts = Vec::new();
    for (rank, host) in leader.open(&ports)? {
        let mut host = Host { role: if rank == 0 { Role::Client } else { Role::Server }, ..host? };
        host.device.other_ports = other_ports(leader.offered(rank), &ports[&rank]);
        hosts.push(host);
    }
    hosts[0].device.chosen_as = choice.chosen_as.map(Into::into);
    let ends_of = |rail: usize| ports.iter().map(|(&rank, ports)| FlowEnd { rank, port: ports[rail] }).collect();
    let pairing = pairing_of(leader, (0..choice.pairs.len()).map(ends_of).collect(), choice)?;
    for &server in &route.servers {
        leader.group.send(server, &Request::Meet(vec![hosts[0].clone(), hosts[server as usize].clone()]))?;
    }
    session.pairings.insert(route, Rc::new(pairing));
    Ok(hosts)
}

/// Narrows `selection` to the ports that it has led to.
fn keep_to(selection: &mut PortSelection, pairing: &Pairing) {
    let Some(unpaired) = &pairing.unpaired else {
        let [ours, theirs] = [0, 1].map(|side| &pairing.rails[0].endpoints[side].port);
        selection.device = Some(ours.device.clone());
        if pairing.rails[0].ends.len() == 2 {
            (selection.server_device, selection.server_port) = (Some(theirs.device.clone()), Some(theirs.port));
        }
        // `-i` is passed on to a server that this end starts.
        if ours.port == theirs.port {
            selection.port.get_or_insert(ours.port);
        }
        return;
    };
    let absent = unpaired.absent.iter().filter_map(|rail| rail.client.as_deref()?.split(' ').next());
    let names = pairing.rails.iter().map(|rail| rail.endpoints[0].port.device.as_str()).chain(absent);
    selection.rails = RailChoice::parse(&join(names, ",")).ok();
    let absent = unpaired.absent.iter().filter_map(|rail| Some([rail.client.clone()?, rail.server.clone()?]));
    selection.known_rails = pairing.rails.iter().map(|rail| rail.names()).chain(absent).collect();
}
