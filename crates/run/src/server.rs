//! The end that stays up.

use std::net::IpAddr;
use std::sync::OnceLock;
use std::time::Duration;

use device::host::{heap, signals};
use ipnet::IpNet;
use link::control::{Control, FramedSocket, PendingClient, Token};
use link::{Group, Rank, RankConfig, Seen, follow};
use model::error::{Error, Result, failed};
use model::report::{Host, Outcome};
use socket2::Socket;

use crate::clients::Clients;
use crate::lobby::{Door, Lobby, Ticket};

pub enum Event<'a> {
    Dropped(Option<IpAddr>, &'a Error),
    Admitted(Option<IpAddr>, &'a [Host]),
    Measured(&'a Outcome),
    Ended(Option<IpAddr>, &'a Result<()>),
}

/// Clients of another program, which share the server's port. The first of them ends the serving.
pub trait OtherProtocol: Sync {
    /// Gives the connection back unless it is of that program.
    fn screen(&self, socket: FramedSocket) -> Result<Option<FramedSocket>>;

    fn has_client(&self) -> Result<bool>;
}

pub struct Server<'a> {
    pub config: RankConfig,
    /// Empty for anyone.
    pub allowed: Vec<IpNet>,
    pub token: Option<Token>,
    pub once: bool,
    /// How many it serves at a time.
    pub clients: usize,
    pub other_protocol: Option<&'a dyn OtherProtocol>,
}

type Log<'a> = &'a (dyn Fn(Event) + Sync);

impl Server<'_> {
    /// The most connections that may be in their opening exchange at once.
    pub const MOST_WAITING: usize = Lobby::PLACES;

    /// For anyone, one at a time.
    pub fn new(config: RankConfig) -> Self {
        Self { config, allowed: Vec::new(), token: None, once: false, clients: 1, other_protocol: None }
    }

    /// Returns after a signal, or with the first session's ending if there is to be only one.
    pub fn serve(&self, listener: &Socket, log: Log) -> Result<()> {
        heap::use_one_heap();
        // A server for one client has no place to give to another.
        let clients = Clients::new(self.clients, if self.once { Duration::MAX } else { self.config.limits.time });
        let ending = OnceLock::new();
        let look_round = || -> Result<()> {
            if ending.get().is_some() {
                return Ok(());
            }
            signals::check()?;
            let take = |other: &dyn OtherProtocol| -> Result<()> {
                if ending.get().is_none() && other.has_client()? {
                    let _ = ending.set(Ok(()));
                }
                Ok(())
            };
            self.other_protocol.and_then(|other| clients.while_idle(|| take(other))).unwrap_or(Ok(()))
        };
        let on_dropped = &|from, error: &Error| log(Event::Dropped(from, error));
        Door { allowed: &self.allowed, clients: self.clients, on_dropped }.keep(
            listener,
            || look_round().map_or_else(|error| Some(Err(error)), |()| ending.get().cloned()),
            |socket, ticket| self.handle(socket, ticket, &clients, &ending, log),
        )
    }

    fn handle(
        &self,
        socket: FramedSocket,
        ticket: Option<Ticket>,
        clients: &Clients,
        last_ending: &OnceLock<Result<()>>,
        log: Log,
    ) {
        let from = socket.peer_ip();
        let screened = match self.other_protocol {
            Some(other) => other.screen(socket),
            None => Ok(Some(socket)),
        };
        let socket = match screened {
            Ok(Some(socket)) => socket,
            Ok(None) => return,
            Err(error) => return log(Event::Dropped(from, &error)),
        };
        let longest_timeout = self.config.limits.time.max(Duration::from_secs(60));
        let client = match PendingClient::receive(socket, self.token.as_ref(), longest_timeout, PendingClient::TIMEOUT)
        {
            Ok(client) => client,
            Err(error) => return log(Event::Dropped(from, &error)),
        };
        drop(ticket);
        let admission = match clients.admit(client.name(), client.timeout()) {
            Ok(admission) if last_ending.get().is_none() => admission,
            refused => return client.send_busy(refused.err().flatten()),
        };
        let ending = client.admit().and_then(|control| {
            admission.end_it_with(control.stopper());
            serve_client(control, self.config.clone(), log)
        });
        heap::release_free_heap();
        log(Event::Ended(from, &ending));
        if self.once {
            let _ = last_ending.set(ending);
        }
    }
}

/// Does what one client asks, until it says goodbye. A case that failed fails the session too.
pub(crate) fn serve_client(control: Control, config: RankConfig, log: Log) -> Result<()> {
    let (local_ip, from, timeout) = (control.local_ip, control.peer_ip, control.timeout());
    let group = Group::joined(control, false);
    let offered = config.selection.candidates(local_ip).map_err(|error| group.fail(error))?;
    let mut failure = None;
    follow(&Rank::new(config, offered, local_ip, timeout), &group, workload::run, &mut |seen| match seen {
        Seen::Hosts(hosts) => log(Event::Admitted(from, hosts)),
        Seen::Outcome(outcome) => {
            if let Some(error) = &outcome.error {
                failure.get_or_insert_with(|| failed!([error]).received_from_peer());
            }
            log(Event::Measured(outcome));
        }
    })?;
    failure.map_or(Ok(()), Err)
}
