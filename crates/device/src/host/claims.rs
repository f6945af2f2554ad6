//! Keeping the processes of one host off each other's cores.
//!
//! A claim is a `flock` on the core's folder in sysfs. Every user may take one, it needs no file of its
//! own, and the kernel drops it however the process ends.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::PathBuf;

use rustix::fs::{FlockOperation, flock};

/// The cores that one end polls on.
pub struct CoreClaims {
    folder: PathBuf,
    /// `None` where the folder cannot be locked at all, so that nobody else holds it either.
    held: BTreeMap<usize, Option<File>>,
}

impl Default for CoreClaims {
    fn default() -> Self {
        Self::within("/sys/devices/system/cpu".into())
    }
}

impl CoreClaims {
    pub(super) fn within(folder: PathBuf) -> Self {
        Self { folder, held: BTreeMap::new() }
    }

    /// False if another end has the core.
    pub fn claim(&mut self, core: usize) -> bool {
        if !self.holds(core) {
            let folder = File::open(self.folder.join(format!("cpu{core}"))).ok();
            let locked = folder.as_ref().map(|folder| flock(folder, FlockOperation::NonBlockingLockExclusive));
            if locked == Some(Err(rustix::io::Errno::WOULDBLOCK)) {
                return false;
            }
            self.held.insert(core, folder);
        }
        true
    }

    pub fn holds(&self, core: usize) -> bool {
        self.held.contains_key(&core)
    }

    pub fn keep_only(&mut self, cores: &[usize]) {
        self.held.retain(|core, _| cores.contains(core));
    }
}
