//! The connections that have yet to prove themselves. Those that say nothing must not keep a client out.

use std::net::IpAddr;
use std::sync::{Arc, Weak};

use link::control::FramedSocket;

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
    pub fn enter(&mut self, socket: &FramedSocket) -> Option<Ticket> {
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
