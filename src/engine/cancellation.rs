//! Lets any thread end the waits of all the others.

use std::sync::OnceLock;

use crate::error::{Error, Result};
use crate::host::signals;

/// Keeps the first cause, since later errors follow from it.
#[derive(Debug, Default)]
pub struct Cancellation(OnceLock<Error>);

impl Cancellation {
    pub fn cancel(&self, cause: Error) {
        let _ = self.0.set(cause);
    }

    pub fn cause(&self) -> Option<Error> {
        self.0.get().cloned()
    }

    /// Also fails after Ctrl-C.
    pub fn check(&self) -> Result<()> {
        signals::check()?;
        self.0.get().map_or(Ok(()), |cause| Err(cause.clone()))
    }
}
