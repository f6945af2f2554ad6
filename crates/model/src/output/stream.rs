//! Writing to a reader that may have stopped. It may take its time, until the process has been told to end.

use std::io;
use std::os::fd::AsFd;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{FileType, fstat};
use rustix::io::Errno;

/// A pipe that has room takes this much without waiting.
const PIPE_BYTES: usize = 4096;
const POLL_INTERVAL: Timespec = Timespec { tv_sec: 0, tv_nsec: 100_000_000 };
/// For all the waits after a signal together.
const LAST_WAIT: Duration = Duration::from_secs(2);

static IS_ENDING: OnceLock<fn() -> bool> = OnceLock::new();

/// Says how to tell that the process has been told to end. Only the first call counts.
pub fn give_up_when(is_ending: fn() -> bool) {
    let _ = IS_ENDING.set(is_ending);
}

fn has_waited_enough() -> bool {
    static SINCE: OnceLock<Instant> = OnceLock::new();
    IS_ENDING.get().is_some_and(|is_ending| is_ending()) && SINCE.get_or_init(Instant::now).elapsed() > LAST_WAIT
}

pub fn write_all(stream: impl AsFd, mut bytes: &[u8]) -> io::Result<()> {
    let is_file = FileType::from_raw_mode(fstat(&stream)?.st_mode) == FileType::RegularFile;
    let most = if is_file { usize::MAX } else { PIPE_BYTES };
    while !bytes.is_empty() {
        match poll(&mut [PollFd::new(&stream, PollFlags::OUT)], Some(&POLL_INTERVAL)) {
            Ok(0) if has_waited_enough() => return Err(io::Error::other("its reader has stopped")),
            Ok(0) | Err(Errno::INTR) => continue,
            ready => ready?,
        };
        match rustix::io::write(&stream, &bytes[..bytes.len().min(most)]) {
            Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
            Err(Errno::INTR | Errno::AGAIN) => {}
            written => bytes = &bytes[written?..],
        }
    }
    Ok(())
}

/// The same, for code that takes a writer.
pub struct Stream<F>(pub F);

impl<F: AsFd> io::Write for Stream<F> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        write_all(&self.0, bytes).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
