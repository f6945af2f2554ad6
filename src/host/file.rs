//! Keeping a command from replacing its own input, and what the standard library cannot ask about a file.

use std::fs::{File, Metadata};
use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::{Mutex, MutexGuard};

/// The device and inode of each regular file that this command has read, whatever its name was.
fn inputs() -> MutexGuard<'static, Vec<(u64, u64)>> {
    static INPUTS: Mutex<Vec<(u64, u64)>> = Mutex::new(Vec::new());
    INPUTS.lock().unwrap_or_else(|poisoned| poisoned.into_inner())
}

fn identity(metadata: io::Result<Metadata>) -> Option<(u64, u64)> {
    metadata.ok().filter(Metadata::is_file).map(|metadata| (metadata.dev(), metadata.ino()))
}

/// Every input is opened through this. `-` is standard input.
pub fn open_input(path: &Path) -> io::Result<File> {
    let file =
        if path == Path::new("-") { io::stdin().as_fd().try_clone_to_owned()?.into() } else { File::open(path)? };
    inputs().extend(identity(file.metadata()));
    Ok(file)
}

pub fn is_input(path: &Path) -> bool {
    identity(path.metadata()).is_some_and(|file| inputs().contains(&file))
}

/// For an input that is read in order to be written anew.
pub fn allow_replacing(path: &Path) {
    let replaced = identity(path.metadata());
    inputs().retain(|file| Some(*file) != replaced);
}

/// Whether `file` has one name and no other open handle, so that nobody can see it change.
pub fn is_private(file: &File) -> bool {
    const F_SETSIG: i32 = 10;
    let fd = file.as_raw_fd();
    // SAFETY: these calls take an open descriptor and integers. The kernel grants a write lease only
    // to a file's sole opener. Breaking a lease sends a signal: SIGURG is ignored, unlike the default.
    let sole_opener = unsafe {
        libc::fcntl(fd, F_SETSIG, libc::SIGURG) == 0
            && libc::fcntl(fd, libc::F_SETLEASE, libc::F_WRLCK) == 0
            && libc::fcntl(fd, libc::F_SETLEASE, libc::F_UNLCK) == 0
    };
    sole_opener && file.metadata().is_ok_and(|metadata| metadata.nlink() == 1)
}
