//! The limit on the memory that a device may pin for this process.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::thread::{CapabilitySet, capabilities};

use super::{read_field, read_value};

pub const REMEDY: &str = "Raise it with `ulimit -l unlimited`, memlock in /etc/security/limits.conf, or \
    LimitMEMLOCK=infinity for a service";

/// Takes all that the hard limit allows.
pub fn raise_limit() {
    let maximum = getrlimit(Resource::Memlock).maximum;
    let _ = setrlimit(Resource::Memlock, Rlimit { current: maximum, maximum });
}

/// In bytes, or `None` when nothing limits them.
pub fn limit() -> Option<u64> {
    // The capability lifts the limit only when held in the first user namespace.
    let in_first_namespace = read_value("/proc/self/uid_map").is_none_or(|map| map.ends_with("4294967295"));
    let exempt =
        in_first_namespace && capabilities(None).is_ok_and(|sets| sets.effective.contains(CapabilitySet::IPC_LOCK));
    if exempt { None } else { getrlimit(Resource::Memlock).current }
}

/// The limit, if pinning this many more bytes would pass it.
pub fn limit_passed_by(bytes: u64) -> Option<u64> {
    let pinned = read_field("/proc/self/status", "VmPin").and_then(|size| model::units::parse_size(&size).ok());
    // A range pins the whole of its first and last pages.
    let most_needed = bytes.saturating_add(2 * rustix::param::page_size() as u64);
    limit().filter(|limit| pinned.unwrap_or(0).saturating_add(most_needed) > *limit)
}
