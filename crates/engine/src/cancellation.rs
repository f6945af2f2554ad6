//! Lets any thread end the waits of all the others.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use device::host::signals;
use model::error::{Error, Result};

/// Why a port or a flow has failed. The first cause stands.
pub type Fault = OnceLock<Error>;

/// Keeps the first cause, since later errors follow from it.
#[derive(Debug, Default)]
pub struct Cancellation {
    cause: OnceLock<Error>,
    /// The control messages that have come and were not read yet.
    pub unread: AtomicUsize,
}

impl Cancellation {
    pub fn cancel(&self, cause: Error) {
        let _ = self.cause.set(cause);
    }

    pub fn cause(&self) -> Option<Error> {
        self.cause.get().cloned()
    }

    pub fn is_peer_waiting(&self) -> bool {
        self.unread.load(Ordering::Relaxed) > 0
    }

    /// Also fails after Ctrl-C.
    pub fn check(&self) -> Result<()> {
        signals::check()?;
        self.cause.get().map_or(Ok(()), |cause| Err(cause.clone()))
    }
}
