//! Finding out whether anyone else has a file open.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;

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
