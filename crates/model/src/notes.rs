//! Remarks for the user from layers that do not print. The command line decides where they go.

use std::sync::{Mutex, OnceLock, PoisonError};

static LISTENER: OnceLock<fn(&str)> = OnceLock::new();

/// Notes are dropped until this is called, and only the first call counts.
pub fn listen(listener: fn(&str)) {
    let _ = LISTENER.set(listener);
}

pub fn note(text: &str) {
    if let Some(listener) = LISTENER.get() {
        listener(text);
    }
}

/// For what every session of a process would find again.
pub fn note_once(text: &str) {
    static SAID: Mutex<Vec<String>> = Mutex::new(Vec::new());
    let mut said = SAID.lock().unwrap_or_else(PoisonError::into_inner);
    if !said.iter().any(|earlier| earlier == text) {
        note(text);
        said.push(text.into());
    }
}
