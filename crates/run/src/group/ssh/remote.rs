//! A running `ssh`, and its standard streams.

use std::io::{BufRead, BufReader, ErrorKind, Read, Write};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use device::host::signals;
use model::error::{Result, failed};
use model::units::{format_duration, printable};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

const POLL_INTERVAL: Duration = Duration::from_millis(20);
const EXIT_TIMEOUT: Duration = Duration::from_secs(2);

pub struct Remote {
    child: Child,
    destination: String,
    timeout: Duration,
    stdout: mpsc::Receiver<String>,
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

impl Remote {
    pub(super) fn start(destination: &str, command: &str, timeout: Duration) -> Result<Self> {
        let mut ssh = Command::new("ssh");
        let connect_timeout = format!("-oConnectTimeout={}", timeout.as_secs().clamp(1, 86_400));
        ssh.args(["-T", &connect_timeout, "--", destination, command]);
        let child = ssh.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
        let mut child = child.map_err(|error| failed!("cannot run ssh ({error}); install openssh-client"))?;
        let stdout = lines_of(child.stdout.take())?;
        let stderr = lines_of(child.stderr.take())?;
        Ok(Self { child, destination: destination.into(), timeout, stdout, stderr })
    }

    /// It is no error if ssh has ended, since its status then says why.
    pub(super) fn send(&mut self, mut bytes: &[u8]) -> Result<()> {
        let Some(input) = &mut self.child.stdin else { return Ok(()) };
        rustix::io::ioctl_fionbio(&*input, true).map_err(|error| failed!("cannot write to ssh: {error}"))?;
        let mut moved_at = Instant::now();
        while !bytes.is_empty() {
            signals::check()?;
            match input.write(bytes) {
                Ok(count) => {
                    bytes = &bytes[count..];
                    moved_at = Instant::now();
                }
                Err(error) if ![ErrorKind::WouldBlock, ErrorKind::Interrupted].contains(&error.kind()) => break,
                Err(_) if moved_at.elapsed() > self.timeout => {
                    return Err(failed!(
                        "ssh has passed nothing on to {} for {}; check the network, or install rdmabench there",
                        self.destination,
                        format_duration(self.timeout)
                    ));
                }
                Err(_) => {
                    _ = poll(&mut [PollFd::new(input, PollFlags::OUT)], Timespec::try_from(POLL_INTERVAL).ok().as_ref())
                }
            }
        }
        Ok(())
    }

    /// Waits only a moment. The outer error is a signal.
    pub(super) fn next_line(&self) -> Result<Result<String, RecvTimeoutError>> {
        let line = self.stdout.recv_timeout(POLL_INTERVAL);
        signals::check().map(|()| line)
    }

    /// Returns ssh's exit status, if it ended by itself.
    pub(super) fn end(&mut self) -> Option<i32> {
        drop(self.child.stdin.take());
        let deadline = Instant::now() + EXIT_TIMEOUT;
        while self.child.try_wait().is_ok_and(|status| status.is_none()) && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(2));
        }
        let _ = self.child.kill();
        self.child.wait().ok()?.code()
    }

    /// The end of its standard error, on one line.
    pub(super) fn last_errors(&self) -> String {
        let lines: Vec<_> = std::iter::from_fn(|| self.stderr.recv_timeout(POLL_INTERVAL * 10).ok()).collect();
        printable(lines[lines.len().saturating_sub(5)..].join(" ").trim())
    }
}

impl Drop for Remote {
    fn drop(&mut self) {
        self.end();
    }
}
