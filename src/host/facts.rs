//! What a report says about a machine.

use super::{read_field, read_value};

pub fn hostname() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

pub fn kernel() -> String {
    rustix::system::uname().release().to_string_lossy().into_owned()
}

pub fn cpu_model() -> Option<String> {
    read_field("/proc/cpuinfo", "model name")
}

pub fn governor(core: usize) -> Option<String> {
    read_value(format!("/sys/devices/system/cpu/cpu{core}/cpufreq/scaling_governor"))
}

/// QEMU's software processor, as opposed to a real one or a virtual machine on a real one.
pub fn is_emulated() -> bool {
    cpu_model().is_some_and(|model| model.contains("QEMU TCG"))
}

/// Equal for two processes exactly when they share a kernel, and so share cores.
pub fn boot_id() -> String {
    read_value("/proc/sys/kernel/random/boot_id").unwrap_or_else(hostname)
}

pub fn available_memory() -> Option<u64> {
    memory_field("MemAvailable")
}

pub fn total_memory() -> Option<u64> {
    memory_field("MemTotal")
}

fn memory_field(key: &str) -> Option<u64> {
    crate::units::parse_size(&read_field("/proc/meminfo", key)?).ok()
}

/// The bytes that this process may register, or `None` when nothing limits them.
pub fn locked_memory_limit() -> Option<u64> {
    use rustix::thread::{CapabilitySet, capabilities};
    // The capability lifts the limit only when held in the first user namespace.
    let in_first_namespace = read_value("/proc/self/uid_map").is_none_or(|map| map.ends_with("4294967295"));
    let exempt =
        in_first_namespace && capabilities(None).is_ok_and(|sets| sets.effective.contains(CapabilitySet::IPC_LOCK));
    rustix::process::getrlimit(rustix::process::Resource::Memlock).current.filter(|_| !exempt)
}

/// Takes all the descriptors that this process may have.
pub fn raise_file_limit() {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    let maximum = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
}
