//! Sending this program to a host that lacks this release. `start.sh` is the other side.

use model::error::{Error, Result, failed};
use model::notes;
use model::units::{format_bytes, join, printable, shell_word};

const RELEASE: &str = env!("CARGO_PKG_VERSION");
/// The script's lines. After the first come the host's architecture and its temporary folder.
pub const MISSING: &str = "rdmabench is missing: ";
pub const READY: &str = "rdmabench is ready";
/// Its exit statuses.
const CANNOT_WRITE: i32 = 73;
const CANNOT_EXECUTE: i32 = 77;

/// The words that stand for `rdmabench` in a command for the far shell.
pub fn program() -> String {
    let statements = include_str!("start.sh").lines().filter(|line| !line.starts_with('#'));
    format!("sh -c {} sh", shell_word(&join(statements, " ").replace("THIS_RELEASE", RELEASE)))
}

pub struct OwnCopy {
    destination: String,
    folder: String,
}

impl OwnCopy {
    /// From what follows [`MISSING`]. Also returns the bytes for the script's standard input.
    pub fn for_host(destination: &str, description: &str) -> Result<(Self, Vec<u8>)> {
        let description = printable(description.trim());
        let (theirs, folder) = description.split_once(' ').unwrap_or((&description, ""));
        let ours = rustix::system::uname().machine().to_string_lossy().into_owned();
        if theirs != ours {
            return Err(failed!(
                "{destination} has no rdmabench {RELEASE}, and cannot run this one: it is {theirs}, and this host is {ours}. \
                 Install the {theirs} package there, or give a program's path with --remote-bin"
            ));
        }
        if std::env::current_exe()
            .is_ok_and(|path| path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"ld-")))
        {
            return Err(failed!(
                "{destination} has no rdmabench {RELEASE}, and one that is run through ld.so cannot send itself; install it there"
            ));
        }
        // This name leads to the running program even after an upgrade has replaced its file.
        let program = std::fs::read("/proc/self/exe").map_err(|error| {
            failed!("{destination} has no rdmabench {RELEASE}, and this one cannot be read ({error}); install it there")
        })?;
        notes::note(&format!(
            "note: {destination} has no rdmabench {RELEASE}, so this one ({}) is sent to a private folder in {folder} there, and \
             removed afterwards",
            format_bytes(program.len() as u64)
        ));
        let input = [format!("{}\n", program.len()).as_bytes(), &program].concat();
        Ok((Self { destination: destination.into(), folder: folder.into() }, input))
    }

    /// `None` where the status is not about the copy.
    pub fn explain(&self, status: i32, stderr: &str) -> Option<Error> {
        let Self { destination, folder } = self;
        let remedy = "install rdmabench there, or have its login set TMPDIR to another folder";
        match status {
            CANNOT_WRITE => Some(failed!("{destination} cannot store rdmabench in {folder} ({stderr}); {remedy}")),
            CANNOT_EXECUTE => Some(failed!("{destination} runs no program from {folder}, which is noexec; {remedy}")),
            126 | 127 => {
                Some(failed!("{destination} cannot run the rdmabench sent to it ({stderr}); install it there"))
            }
            _ => None,
        }
    }
}

#[test]
fn the_script_passes_through_any_login_shell() {
    let program = program();
    let script = program.strip_prefix("sh -c '").and_then(|rest| rest.strip_suffix("' sh")).unwrap();
    assert!(!script.contains(['\'', '\\', '!', '\n', '#']), "{script}");
}
