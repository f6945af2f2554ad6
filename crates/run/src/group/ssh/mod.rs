//! Starting the far end with the system's `ssh`.
//!
//! The token goes in on the server's standard input, and the server ends when that closes. So it
//! ends with this process, however that ends.

mod own_copy;
mod remote;

use std::net::SocketAddr;
use std::sync::mpsc::RecvTimeoutError;
use std::time::{Duration, Instant};

use self::own_copy::OwnCopy;
pub use self::remote::Remote;
use crate::group::ClientConfig;
use link::control::{Address, Token};
use model::error::{Error, Result, failed};
use model::units::{Parsed, format_duration, join, shell_word};

/// Starts the line on which an attached server gives its address. A login script may print others.
pub const ANNOUNCEMENT: &str = "rdmabench listens on ";
/// Beyond the timeout, which ssh may use up in connecting.
const TIME_TO_LOG_IN: Duration = Duration::from_secs(2);
/// A person may have a password to type.
const TIME_TO_TYPE: Duration = Duration::from_secs(60);

#[derive(Clone, Debug)]
pub struct Login {
    pub destination: String,
    /// `None` for this release on the far PATH, or else a copy of this one.
    pub binary: Option<String>,
    pub port: Option<u16>,
}

/// A destination or a path that neither `ssh` nor the far shell could take for an option.
pub fn parse_operand(text: &str) -> Parsed<String> {
    match text.is_empty() || text.starts_with('-') || text.contains(char::is_control) {
        true => Err("it cannot be empty, start with a dash, or hold control characters".into()),
        false => Ok(text.to_owned()),
    }
}

/// An ssh configuration may put the host or the user into a shell command.
pub fn parse_destination(text: &str) -> Parsed<String> {
    let is_plain = text.chars().all(|c| c.is_alphanumeric() || "._-@:[]%/+".contains(c)) && !text.contains("@-");
    if is_plain { parse_operand(text) } else { Err("write [USER@]HOST, with no spaces or shell characters".into()) }
}

impl Login {
    /// Quoted for a POSIX shell. That starts in the home folder, so `~/` needs no expanding.
    fn command(&self, client_config: &ClientConfig) -> String {
        let from_home = |path: &str| path.strip_prefix("~/").map_or(path.to_owned(), |rest| format!("./{rest}"));
        let options = [
            ("attached", Some(format!("{}ms", client_config.timeout.as_millis().max(1)))),
            ("port", Some(self.port.unwrap_or(0).to_string())),
            ("device", client_config.selection.device_of_own_server()),
            ("ib-port", client_config.selection.port.map(|port| port.to_string())),
            ("gid-index", client_config.selection.gid_index.map(|index| index.to_string())),
            ("dir", client_config.store.as_ref().map(|folder| from_home(&folder.to_string_lossy()))),
        ];
        let options = options.into_iter().filter_map(|(name, value)| Some(format!("--{name}={}", value?)));
        let program = self.binary.as_ref().map_or_else(own_copy::program, |path| shell_word(&from_home(path)));
        format!("exec {program} serve {}", join(options.map(|word| shell_word(&word)), " "))
    }

    /// Logs in, and sends this program if it has to. The server's time to be called does not run yet.
    pub fn prepare(&self, client_config: &ClientConfig) -> Result<Prepared<'_>> {
        let timeout = client_config.timeout;
        let is_attended = std::fs::File::open("/dev/tty").is_ok();
        let mut prepared = Prepared {
            login: self,
            remote: Remote::start(&self.destination, &self.command(client_config), timeout)?,
            copy: None,
            time_limit: timeout + if is_attended { TIME_TO_TYPE } else { TIME_TO_LOG_IN },
        };
        let is_missing = |line: &str| match line.rsplit_once(own_copy::MISSING) {
            Some((_, host)) => Some(Some(host.to_owned())),
            None => line.contains(own_copy::READY).then_some(None),
        };
        if self.binary.is_none()
            && let Some(host) = prepared.await_line(is_missing)?
        {
            let (copy, input) = OwnCopy::for_host(&self.destination, &host)?;
            prepared.copy = Some(copy);
            prepared.remote.send(&input)?;
            prepared.await_line(|line| line.contains(own_copy::READY).then_some(()))?;
        }
        Ok(prepared)
    }

    /// The server listens where the login arrived, if it was told that.
    fn address(&self, bound: SocketAddr) -> Address {
        let named = self.destination.rsplit('@').next().unwrap_or_default().to_owned();
        let host = if bound.ip().is_unspecified() { named } else { bound.ip().to_string() };
        Address { host, port: Some(bound.port()), source: None }
    }

    fn explain(&self, remote: &mut Remote, copy: Option<&OwnCopy>) -> Error {
        let destination = &self.destination;
        let status = remote.end();
        let stderr = remote.last_errors();
        let known = explain_libraries(destination, &stderr).or_else(|| copy?.explain(status?, &stderr));
        known.unwrap_or_else(|| match status {
            Some(126 | 127) => match &self.binary {
                Some(path) => failed!(
                    "{destination} cannot run {path:?} ({stderr}); correct --remote-bin, or leave it out to send this program"
                ),
                None => failed!("{destination} cannot run its own rdmabench ({stderr}); name another with --remote-bin"),
            },
            Some(255) => failed!("ssh cannot log in to {destination} ({stderr}); try `ssh {destination} true`"),
            _ => failed!("the server on {destination} did not start: {stderr}"),
        })
    }
}

/// A login whose server waits for its token.
pub struct Prepared<'a> {
    login: &'a Login,
    remote: Remote,
    copy: Option<OwnCopy>,
    time_limit: Duration,
}

impl Prepared<'_> {
    pub fn start(mut self) -> Result<(Remote, Address, Token)> {
        let secret = Token::fresh_secret()?;
        self.remote.send(format!("{secret}\n").as_bytes())?;
        let bound = self.await_line(|line| line.rsplit_once(ANNOUNCEMENT)?.1.trim().parse().ok())?;
        Ok((self.remote, self.login.address(bound), Token::new(&secret)?))
    }

    /// The first that `read` accepts.
    fn await_line<T>(&mut self, read: impl Fn(&str) -> Option<T>) -> Result<T> {
        let deadline = Instant::now() + self.time_limit;
        while Instant::now() < deadline {
            match self.remote.next_line()?.map(|line| read(&line)) {
                Ok(Some(found)) => return Ok(found),
                Err(RecvTimeoutError::Disconnected) => {
                    return Err(self.login.explain(&mut self.remote, self.copy.as_ref()));
                }
                _ => {}
            }
        }
        Err(failed!(
            "ssh started no server on {} within {}; try `ssh {0} true`",
            self.login.destination,
            format_duration(self.time_limit)
        ))
    }
}

/// What the dynamic loader says of a library that is missing or too old.
fn explain_libraries(destination: &str, stderr: &str) -> Option<Error> {
    if stderr.contains("error while loading shared libraries") {
        Some(failed!(
            "{destination} lacks a library that rdmabench needs ({stderr}). There, run `apt-get install libibverbs1 \
             librdmacm1 ibverbs-providers` or `dnf install libibverbs librdmacm`"
        ))
    } else if stderr.contains("version `") && stderr.contains("not found") {
        Some(failed!(
            "{destination} has older libraries than this build of rdmabench needs ({stderr}). Use the packaged one, \
             which needs glibc 2.28 and rdma-core 28"
        ))
    } else {
        None
    }
}
