//! How many clients a server is serving.

use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

/// Long enough for the last client's session to be cleared away.
const HANDOVER: Duration = Duration::from_millis(200);

pub struct Clients {
    most: usize,
    served: Mutex<usize>,
    one_has_left: Condvar,
}

/// A client's place, which it keeps until this is dropped.
pub struct Admission<'a>(&'a Clients);

impl Clients {
    pub fn new(most: usize) -> Self {
        Self { most, served: Mutex::default(), one_has_left: Condvar::new() }
    }

    fn lock(&self) -> MutexGuard<'_, usize> {
        self.served.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// `None` while the server is busy.
    pub fn admit(&self) -> Option<Admission<'_>> {
        let waited = self.one_has_left.wait_timeout_while(self.lock(), HANDOVER, |served| *served >= self.most);
        let (mut served, _) = waited.unwrap_or_else(PoisonError::into_inner);
        if *served >= self.most {
            return None;
        }
        *served += 1;
        Some(Admission(self))
    }

    /// Keeps all others out meanwhile. `None` while there is a client.
    pub fn while_idle<T>(&self, action: impl FnOnce() -> T) -> Option<T> {
        let served = self.lock();
        (*served == 0).then(action)
    }
}

impl Drop for Admission<'_> {
    fn drop(&mut self) {
        *self.0.lock() -= 1;
        self.0.one_has_left.notify_all();
    }
}
