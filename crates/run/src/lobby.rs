//! The connections that have yet to prove themselves. Those that say nothing must not keep a client out.

use std::net::IpAddr;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use ipnet::IpNet;
use link::control::{FramedSocket, PendingClient};
use model::error::{Error, Result, failed};
use socket2::Socket;

/// Who may connect, and how many at once.
pub struct Door<'a> {
    /// Empty for anyone.
    pub allowed: &'a [IpNet],
    /// Beside those that are in the lobby.
    pub clients: usize,
    pub on_dropped: &'a dyn Fn(Option<IpAddr>, &Error),
}

impl Door<'_> {
    /// Gives each connection a thread, until `ending` gives one. That is asked whenever the listener's wait ends.
    pub fn keep(
        &self,
        listener: &Socket,
        mut ending: impl FnMut() -> Option<Result<()>>,
        handle: impl Fn(FramedSocket, Option<Ticket>) + Sync,
    ) -> Result<()> {
        let (open, mut lobby) = (AtomicUsize::new(0), Lobby::default());
        // Connections that the lobby has ended, or that wait for a place, keep their threads a moment longer.
        let most_open = 4 * Lobby::PLACES + self.clients;
        let handle = |socket: FramedSocket, ticket: Option<Ticket>| {
            handle(socket, ticket);
            open.fetch_sub(1, Ordering::Relaxed);
        };
        std::thread::scope(|scope| {
            loop {
                if let Some(ending) = ending() {
                    return ending;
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
                    (self.on_dropped)(from, &error);
                    PendingClient::refuse(socket, Some(error));
                } else if open.load(Ordering::Relaxed) >= most_open {
                    (self.on_dropped)(from, &failed!("{most_open} connections are open already"));
                    PendingClient::refuse(socket, None);
                } else {
                    open.fetch_add(1, Ordering::Relaxed);
                    let ticket = lobby.enter(&socket);
                    let thread = std::thread::Builder::new().name("session".into());
                    if let Err(error) = thread.spawn_scoped(scope, move || handle(socket, ticket)) {
                        open.fetch_sub(1, Ordering::Relaxed);
                        (self.on_dropped)(from, &failed!("cannot start a thread: {error}"));
                    }
                }
            }
        })
    }
}

#[derive(Default)]
pub struct Lobby {
    /// The oldest first.
    waiting: Vec<(Option<IpAddr>, Weak<FramedSocket>)>,
}

/// A connection waits until this is dropped.
pub type Ticket = Arc<FramedSocket>;

impl Lobby {
    pub const PLACES: usize = 64;

    /// `None` if there is no descriptor to spare. A full lobby ends the oldest connection of the address that has most.
    fn enter(&mut self, socket: &FramedSocket) -> Option<Ticket> {
        self.waiting.retain(|(_, ticket)| ticket.strong_count() > 0);
        if self.waiting.len() >= Self::PLACES {
            let company = |place: &usize| self.waiting.iter().filter(|(ip, _)| *ip == self.waiting[*place].0).count();
            let place = (0..self.waiting.len()).rev().max_by_key(company)?;
            if let Some(oldest) = self.waiting.remove(place).1.upgrade() {
                oldest.close();
            }
        }
        let ticket = Arc::new(socket.writer().ok()?);
        self.waiting.push((socket.peer_ip(), Arc::downgrade(&ticket)));
        Some(ticket)
    }
}
