//! Keeping a command from replacing its own input, and replacing a file whole.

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

/// Where output to a path goes.
pub enum Output {
    /// A pipe, a device, or a file that a shell has opened, which a rename would cut off. It can only be added to.
    Stream,
    /// The regular file that the path's links lead to, which need not exist yet.
    File(PathBuf),
}

impl Output {
    pub fn at(path: &Path) -> io::Result<Self> {
        const MOST_LINKS: usize = 40;
        if path.is_dir() || path.as_os_str().as_encoded_bytes().ends_with(b"/") {
            return Err(io::ErrorKind::IsADirectory.into());
        }
        let is_descriptor = ["/dev/fd", "/dev/stdout", "/dev/stderr"].iter().any(|name| path.starts_with(name));
        if path.metadata().is_ok_and(|old| is_descriptor || !old.is_file()) {
            return Ok(Self::Stream);
        }
        // `canonicalize` would fail on a link to a file that is yet to be made.
        let mut target = std::path::absolute(path)?;
        for _ in 0..MOST_LINKS {
            let Ok(next) = target.read_link() else { break };
            target = target.with_file_name("").join(next);
        }
        Ok(Self::File(target))
    }
}

/// A new file that can be renamed to `target`, with the permissions that it has, if it exists.
pub fn beside(target: &Path) -> io::Result<NamedTempFile> {
    let mut builder = tempfile::Builder::new();
    builder.prefix(".rdmabench-").permissions(Permissions::from_mode(0o666));
    let file = builder.tempfile_in(target.parent().unwrap_or(Path::new("/")))?;
    if let Ok(old) = target.metadata() {
        // Some file systems have no permissions to set.
        let _ = file.as_file().set_permissions(old.permissions());
    }
    Ok(file)
}

pub fn check_replaceable(path: &Path) -> io::Result<()> {
    match Output::at(path)? {
        Output::Stream => Ok(()),
        Output::File(target) => beside(&target).map(drop),
    }
}

/// A reader sees the old contents or the new, and never a part.
pub fn replace(path: &Path, contents: &[u8]) -> io::Result<()> {
    let Output::File(target) = Output::at(path)? else {
        return File::options().append(true).open(path)?.write_all(contents);
    };
    let mut file = beside(&target)?;
    file.write_all(contents)?;
    file.persist(target)?;
    Ok(())
}

/// For an input that is read in order to be written anew.
pub fn allow_replacing(path: &Path) {
    let replaced = identity(path.metadata());
    inputs().retain(|file| Some(*file) != replaced);
}

#[test]
fn a_link_stays_a_link_and_its_file_keeps_its_permissions() {
    let folder = tempfile::tempdir().unwrap();
    let [link, target] = ["link", "target"].map(|name| folder.path().join(name));
    std::os::unix::fs::symlink("target", &link).unwrap();
    replace(&link, b"first").unwrap();
    std::fs::set_permissions(&target, Permissions::from_mode(0o662)).unwrap();
    replace(&link, b"second").unwrap();
    assert!(link.is_symlink() && folder.path().read_dir().unwrap().count() == 2);
    assert_eq!((std::fs::read(&target).unwrap(), target.metadata().unwrap().mode() & 0o777), (b"second".into(), 0o662));
    assert!(
        check_replaceable(folder.path()).is_err() && matches!(Output::at(Path::new("/dev/null")), Ok(Output::Stream))
    );
}
