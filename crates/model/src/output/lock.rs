//! Keeping two runs from writing one file. Each save replaces that file, so the lock is on a hidden one beside it.

use std::fs::File;
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use rustix::fs::{FlockOperation, OFlags, flock};

use crate::input::identity;

pub struct Lock {
    file: File,
    path: PathBuf,
}

impl Lock {
    /// The error is `WouldBlock` if another holds it.
    pub fn take(target: &Path, is_shared: bool) -> io::Result<Self> {
        const MOST_TRIES: u32 = 100;
        let name = xxhash_rust::xxh3::xxh3_64(target.file_name().unwrap_or_default().as_encoded_bytes());
        let path = target.with_file_name(format!(".rdmabench-{name:016x}.lock"));
        let how =
            if is_shared { FlockOperation::NonBlockingLockShared } else { FlockOperation::NonBlockingLockExclusive };
        let mut options = File::options();
        options.read(true).custom_flags((OFlags::NOFOLLOW | OFlags::NONBLOCK).bits() as i32);
        for _ in 0..MOST_TRIES {
            // NFS locks only what is open for writing, and another user's file can only be read.
            let file = options.clone().write(true).create(true).open(&path).or_else(|_| options.open(&path))?;
            flock(&file, how)?;
            // Its last holder may have removed it meanwhile.
            if identity(file.metadata()) == identity(path.metadata()) {
                return Ok(Self { file, path });
            }
        }
        Err(io::ErrorKind::WouldBlock.into())
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        let is_last_holder = flock(&self.file, FlockOperation::NonBlockingLockExclusive).is_ok();
        if is_last_holder {
            let _ = std::fs::remove_file(&self.path);
        }
    }
}
