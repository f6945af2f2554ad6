//! The files that a command has read, so that no output replaces one.

use std::fs::{File, Metadata};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::{Mutex, MutexGuard};

/// The device and inode of each regular file that this command has read, whatever its name was.
fn inputs() -> MutexGuard<'static, Vec<(u64, u64)>> {
    static INPUTS: Mutex<Vec<(u64, u64)>> = Mutex::new(Vec::new());
    INPUTS.lock().unwrap_or_else(|poisoned| poisoned.into_inner())
}

pub(crate) fn identity(metadata: io::Result<Metadata>) -> Option<(u64, u64)> {
    metadata.ok().filter(Metadata::is_file).map(|metadata| (metadata.dev(), metadata.ino()))
}

/// Every input is opened through this. `-` is standard input.
pub fn open(path: &Path) -> io::Result<File> {
    let file =
        if path == Path::new("-") { io::stdin().as_fd().try_clone_to_owned()?.into() } else { File::open(path)? };
    inputs().extend(identity(file.metadata()));
    Ok(file)
}

pub fn was_read(path: &Path) -> bool {
    identity(path.metadata()).is_some_and(|file| inputs().contains(&file))
}

/// For an input that is read in order to be written anew.
pub fn allow_replacing(path: &Path) {
    let replaced = identity(path.metadata());
    inputs().retain(|file| Some(*file) != replaced);
}
