//! Which clients a server is serving.

use std::sync::{Condvar, Mutex, MutexGuard};
use std::time::Duration;

use crate::control::messages::Nonce;

/// Long enough for the last client's session to be cleared away.
const HANDOVER: Duration = Duration::from_millis(200);

struct Connection {
    id: Option<Nonce>,
    /// It is a client's second, which carries its `--background`.
    is_second: bool,
}

pub struct Clients {
    most: usize,
    connections: Mutex<Vec<Connection>>,
    one_has_left: Condvar,
}

/// An admitted connection.
pub struct Admission<'a> {
    clients: &'a Clients,
    id: Option<Nonce>,
    pub is_second: bool,
}

impl Clients {
    pub fn new(most: usize) -> Self {
        Self { most, connections: Mutex::default(), one_has_left: Condvar::new() }
    }

    fn lock(&self) -> MutexGuard<'_, Vec<Connection>> {
        self.connections.lock().unwrap_or_else(|poisoned| poisoned.into_inner())
    }

    /// `None` while the server is busy.
    pub fn admit(&self, id: Option<Nonce>) -> Option<Admission<'_>> {
        let is_second = |connections: &[Connection]| {
            let own = || connections.iter().filter(|connection| id.is_some() && connection.id == id);
            own().count() == 1 && own().all(|connection| !connection.is_second)
        };
        // A second connection that has outlived its first still takes the place.
        let has_room = |connections: &[Connection]| {
            let is_pair = |second: &&Connection| {
                second.is_second && connections.iter().any(|first| first.id == second.id && !first.is_second)
            };
            connections.len() - connections.iter().filter(is_pair).count() < self.most
        };
        let waited =
            self.one_has_left.wait_timeout_while(self.lock(), HANDOVER, |all| !has_room(all) && !is_second(all));
        let (mut connections, _) = waited.unwrap_or_else(|poisoned| poisoned.into_inner());
        let is_second = is_second(&connections);
        (is_second || has_room(&connections)).then(|| {
            connections.push(Connection { id, is_second });
            Admission { clients: self, id, is_second }
        })
    }

    /// Keeps all others out meanwhile. `None` while there is a client.
    pub fn while_idle<T>(&self, action: impl FnOnce() -> T) -> Option<T> {
        let connections = self.lock();
        connections.is_empty().then(action)
    }
}

impl Drop for Admission<'_> {
    fn drop(&mut self) {
        let mut connections = self.clients.lock();
        let own = connections.iter().position(|other| (other.id, other.is_second) == (self.id, self.is_second));
        own.inspect(|place| _ = connections.swap_remove(*place));
        self.clients.one_has_left.notify_all();
    }
}

#[test]
fn a_client_has_two_connections_at_most_and_keeps_its_place_with_either() {
    let clients = Clients::new(2);
    let first = clients.admit(Some([1; 16])).unwrap();
    let _released = clients.admit(None).unwrap();
    let second = clients.admit(Some([1; 16])).unwrap();
    assert!(second.is_second && clients.admit(Some([1; 16])).is_none() && clients.admit(None).is_none());
    drop(first);
    assert!(clients.admit(Some([2; 16])).is_none());
    drop(second);
    assert!(clients.admit(Some([2; 16])).is_some_and(|admission| !admission.is_second));
}
