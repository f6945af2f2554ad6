//! Keeping a command from replacing its own input, and replacing a small file whole.

use std::fs::{File, Metadata, Permissions};
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard};

use tempfile::NamedTempFile;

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

/// Neither need exist yet.
pub fn is_same(a: &Path, b: &Path) -> bool {
    let are_linked = identity(a.metadata()).is_some_and(|file| Some(file) == identity(b.metadata()));
    are_linked || std::path::absolute(a).ok() == std::path::absolute(b).ok()
}

/// A file beside the one that `path` leads to, and that one's path. `None` for a pipe or a device.
fn beside(path: &Path) -> io::Result<Option<(NamedTempFile, PathBuf)>> {
    let old = path.metadata().ok();
    if old.as_ref().is_some_and(Metadata::is_dir) {
        return Err(io::ErrorKind::IsADirectory.into());
    } else if old.as_ref().is_some_and(|old| !old.is_file())
        || path.starts_with("/dev") && !path.starts_with("/dev/shm")
    {
        return Ok(None);
    }
    let target = path.canonicalize().or_else(|_| std::path::absolute(path))?;
    let mut builder = tempfile::Builder::new();
    builder.prefix(".rdmabench-").permissions(old.map_or(Permissions::from_mode(0o666), |old| old.permissions()));
    Ok(Some((builder.tempfile_in(target.parent().unwrap_or(Path::new("/")))?, target)))
}

pub fn check_replaceable(path: &Path) -> io::Result<()> {
    beside(path).map(drop)
}

/// A reader sees the old contents or the new, and never a part.
pub fn replace(path: &Path, contents: &[u8]) -> io::Result<()> {
    let Some((mut file, target)) = beside(path)? else {
        return File::options().append(true).open(path)?.write_all(contents);
    };
    file.write_all(contents)?;
    file.persist(target).map(drop).map_err(|error| error.error)
}

/// For an input that is read in order to be written anew.
pub fn allow_replacing(path: &Path) {
    let replaced = identity(path.metadata());
    inputs().retain(|file| Some(*file) != replaced);
}
