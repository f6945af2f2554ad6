//! Starting the far end with the system's `ssh`.
//!
//! The token goes in on the server's standard input, and the server ends when that closes. So it
//! ends with this process, however that ends.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::SocketAddr;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use super::ClientConfig;
use crate::control::{Address, Token};
use crate::error::{Error, Result, failed};
use crate::host::signals;
use crate::units::{Parsed, format_duration, join, printable, shell_word};

/// Starts the line on which an attached server gives its address. A login script may print others.
pub const ANNOUNCEMENT: &str = "rdmabench listens on ";
const POLL_INTERVAL: Duration = Duration::from_millis(20);
const EXIT_TIMEOUT: Duration = Duration::from_secs(2);
/// A person may have a password to type.
const TIME_TO_TYPE: Duration = Duration::from_secs(60);

#[derive(Clone, Debug)]
pub struct Login {
    pub destination: String,
    pub binary: String,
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

pub struct Remote {
    child: Child,
    stderr: mpsc::Receiver<String>,
}

fn lines_of(stream: Option<impl Read + Send + 'static>) -> Result<mpsc::Receiver<String>> {
    let (sender, lines) = mpsc::channel();
    let forward = move || {
        let lines = stream
            .into_iter()
            .flat_map(|stream| BufReader::new(stream.take(1 << 20)).split(b'\n'))
            .map_while(|line| line.ok());
        lines.for_each(|line| _ = sender.send(String::from_utf8_lossy(&line).into_owned()));
    };
    std::thread::Builder::new().spawn(forward).map_err(|error| failed!("cannot start a thread: {error}"))?;
    Ok(lines)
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
        join([from_home(&self.binary), "serve".into()].into_iter().chain(options).map(|word| shell_word(&word)), " ")
    }

    pub fn start(&self, client_config: &ClientConfig) -> Result<(Remote, Address, Token)> {
        let secret = Token::fresh_secret()?;
        let mut ssh = Command::new("ssh");
        let connect_timeout = format!("-oConnectTimeout={}", client_config.timeout.as_secs().clamp(1, 86_400));
        ssh.args(["-T", &connect_timeout, "--", &self.destination, &format!("exec {}", self.command(client_config))]);
        let child = ssh.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
        let mut child = child.map_err(|error| failed!("cannot run ssh ({error}); install openssh-client"))?;
        let output = lines_of(child.stdout.take());
        let stderr = lines_of(child.stderr.take());
        let mut remote = Remote { stderr: stderr?, child };
        // If ssh has ended already, its status says why.
        let _ = remote.child.stdin.as_mut().map(|input| writeln!(input, "{secret}"));
        let is_attended = std::fs::File::open("/dev/tty").is_ok();
        let output = output?;
        let time_limit = client_config.timeout + if is_attended { TIME_TO_TYPE } else { EXIT_TIMEOUT };
        let deadline = Instant::now() + time_limit;
        while Instant::now() < deadline {
            let line = output.recv_timeout(POLL_INTERVAL);
            signals::check()?;
            match line.map(|line| line.rsplit_once(ANNOUNCEMENT)?.1.trim().parse::<SocketAddr>().ok()) {
                Ok(Some(bound)) => return Ok((remote, self.address(bound), Token::new(&secret)?)),
                Err(RecvTimeoutError::Disconnected) => return Err(self.explain(&mut remote)),
                _ => {}
            }
        }
        Err(failed!(
            "ssh started no server on {} within {}; try `ssh {0} true`",
            self.destination,
            format_duration(time_limit)
        ))
    }

    /// The server listens where the login arrived, if it was told that.
    fn address(&self, bound: SocketAddr) -> Address {
        let named = self.destination.rsplit('@').next().unwrap_or_default().to_owned();
        let host = if bound.ip().is_unspecified() { named } else { bound.ip().to_string() };
        Address { host, port: Some(bound.port()), source: None }
    }

    fn explain(&self, remote: &mut Remote) -> Error {
        let Self { destination, binary, .. } = self;
        let status = remote.end();
        let stderr_tail: Vec<_> = std::iter::from_fn(|| remote.stderr.recv_timeout(POLL_INTERVAL * 10).ok()).collect();
        let stderr_tail = printable(stderr_tail[stderr_tail.len().saturating_sub(5)..].join(" ").trim());
        match status {
            Some(126 | 127) => failed!(
                "{destination} cannot run {binary:?} ({stderr_tail}); install rdmabench there, or give its path with --remote-bin"
            ),
            Some(255) => failed!("ssh cannot log in to {destination} ({stderr_tail}); try `ssh {destination} true`"),
            _ => failed!("the server on {destination} did not start: {stderr_tail}"),
        }
    }
}

impl Remote {
    /// Returns ssh's exit status, if it ended by itself.
    fn end(&mut self) -> Option<i32> {
        drop(self.child.stdin.take());
        let deadline = Instant::now() + EXIT_TIMEOUT;
        while self.child.try_wait().is_ok_and(|status| status.is_none()) && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(2));
        }
        let _ = self.child.kill();
        self.child.wait().ok()?.code()
    }
}

impl Drop for Remote {
    fn drop(&mut self) {
        self.end();
    }
}
