//! Writing to the standard streams, which may be closed or full.

use std::io::{self, ErrorKind, Write};

use crate::error::{Result, failed};

/// A reader that has seen enough, like `head`, is no error.
pub fn print(text: &str) -> Result<()> {
    let mut output = io::stdout().lock();
    match output.write_all(text.as_bytes()).and_then(|()| output.flush()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(failed!("cannot write to standard output: {error}")),
        _ => Ok(()),
    }
}

pub fn print_json(value: &impl serde::Serialize) -> Result<()> {
    print(&(serde_json::to_string_pretty(value).map_err(|error| failed!("cannot encode JSON: {error}"))? + "\n"))
}

/// One line on standard error.
pub fn note(line: &str) {
    let _ = io::stderr().write_all(format!("{line}\n").as_bytes());
}

/// This process's command line, as a shell would take it, without the folder that the program is in.
pub fn command_line() -> String {
    let mut words: Vec<_> = std::env::args_os().map(|word| word.to_string_lossy().into_owned()).collect();
    if let Some(program) = words.first_mut() {
        program.drain(..program.rfind('/').map_or(0, |slash| slash + 1));
    }
    crate::units::join(words.iter().map(|word| crate::units::shell_word(word)), " ")
}

/// For what every session of a process would find again.
pub fn note_once(text: &str) {
    static SAID: std::sync::Mutex<Vec<String>> = std::sync::Mutex::new(Vec::new());
    let mut said = SAID.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
    if !said.iter().any(|earlier| earlier == text) {
        note(text);
        said.push(text.into());
    }
}
