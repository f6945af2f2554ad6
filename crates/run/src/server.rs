//! The end that stays up.

use std::net::IpAddr;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use device::host::{heap, signals};
use ipnet::IpNet;
use link::control::{Control, FramedSocket, PendingClient, Token};
use link::{Group, Rank, RankConfig, Seen, follow};
use model::error::{Error, Result, failed};
use model::report::{Host, Outcome};
use socket2::Socket;

use crate::clients::Clients;
use crate::lobby::{Lobby, Ticket};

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
        let open = AtomicUsize::new(0);
        let ending = OnceLock::new();
        let mut lobby = Lobby::default();
        // Connections that the lobby has ended, or that wait for a place, keep their threads a moment longer.
        let most_open = 4 * Lobby::PLACES + self.clients;
        let handle = |socket: FramedSocket, ticket: Option<Ticket>| {
            self.handle(socket, ticket, &clients, &ending, log);
            open.fetch_sub(1, Ordering::Relaxed);
        };
        std::thread::scope(|scope| {
            loop {
                if let Some(ending) = ending.get() {
                    return Result::clone(ending);
                }
                signals::check()?;
                let take = |other: &dyn OtherProtocol| -> Result<()> {
                    if ending.get().is_none() && other.has_client()? {
                        let _ = ending.set(Ok(()));
                    }
                    Ok(())
                };
                if let Some(other) = self.other_protocol {
                    clients.while_idle(|| take(other)).transpose()?;
                    if let Some(ending) = ending.get() {
                        return ending.clone();
                    }
                }
                let socket = match listener.accept() {
                    Ok((socket, _)) => FramedSocket::new(socket),
                    Err(error) if error.kind() == std::io::ErrorKind::WouldBlock => continue,
                    // Such as having no descriptor left, which passes.
                    Err(_) => {
                        std::thread::sleep(Duration::from_millis(10));
                        continue;
                    }
                };
                let from = socket.peer_ip();
                if !self.allowed.is_empty() && !from.is_some_and(|ip| self.allowed.iter().any(|net| net.contains(&ip)))
                {
                    let error = failed!("this client's address is not in the server's --allow list");
                    log(Event::Dropped(from, &error));
                    PendingClient::refuse(socket, Some(error));
                } else if open.load(Ordering::Relaxed) >= most_open {
                    log(Event::Dropped(from, &failed!("{most_open} connections are open already")));
                    PendingClient::refuse(socket, None);
                } else {
                    open.fetch_add(1, Ordering::Relaxed);
                    let ticket = lobby.enter(&socket);
                    let thread = std::thread::Builder::new().name("session".into());
                    if let Err(error) = thread.spawn_scoped(scope, move || handle(socket, ticket)) {
                        open.fetch_sub(1, Ordering::Relaxed);
                        log(Event::Dropped(from, &failed!("cannot start a thread: {error}")));
                    }
                }
            }
        })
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
