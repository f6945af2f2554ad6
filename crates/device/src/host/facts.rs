//! What a report says about a machine.

use model::hardware::Endpoint;
use model::plan::Role;
use model::report::{ClockFacts, DeviceFacts, Host};

use super::clock::Clock;
use super::{locked_memory, read_field, read_value};

pub fn hostname() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

/// Slurm's name for this host, where that is not its own.
pub fn node_name() -> Option<String> {
    std::env::var("SLURMD_NODENAME").ok().filter(|name| !name.is_empty() && *name != hostname())
}

pub fn kernel() -> String {
    rustix::system::uname().release().to_string_lossy().into_owned()
}

/// Of the libibverbs in use, whose file is named as in `libibverbs.so.1.14.44.0` for version 44.0.
pub fn rdma_core_version() -> Option<String> {
    let maps = std::fs::read("/proc/self/maps").ok()?;
    let version =
        |line: &str| Some(line.rsplit_once("/libibverbs.so.1.")?.1.split_once('.')?.1.split(' ').next()?.into());
    String::from_utf8_lossy(&maps).lines().find_map(version)
}

pub fn cpu_model() -> Option<String> {
    read_field("/proc/cpuinfo", "model name").or_else(|| arm_model(&read_value("/proc/cpuinfo")?))
}

/// On aarch64 the kernel gives the first core's numbers and no name. They are those of its `cputype.h`.
fn arm_model(cpuinfo: &str) -> Option<String> {
    let number = |key: &str| {
        let (_, value) = cpuinfo.lines().find(|line| line.starts_with(key))?.split_once("0x")?;
        u32::from_str_radix(value.trim(), 16).ok()
    };
    Some(match (number("CPU implementer")?, number("CPU part")?) {
        (0x41, 0xd0c) => "Arm Neoverse N1".into(),
        (0x41, 0xd49) => "Arm Neoverse N2".into(),
        (0x41, 0xd40) => "Arm Neoverse V1".into(),
        (0x41, 0xd4f) => "Arm Neoverse V2".into(),
        (implementer, part) => format!("aarch64 implementer {implementer:#04x}, part {part:#05x}"),
    })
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
    model::units::parse_size(&read_field("/proc/meminfo", key)?).ok()
}

/// Takes all the descriptors that this process may have.
pub fn raise_file_limit() {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    let maximum = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
}

/// This machine, measuring on `core`.
pub fn describe(role: Role, ports: &[Endpoint], core: usize) -> Host {
    let clock = Clock::get();
    Host {
        role,
        rank: None,
        hostname: Some(hostname()),
        node_name: node_name(),
        boot_id: Some(boot_id()),
        program: None,
        kernel: Some(kernel()),
        rdma_core: rdma_core_version(),
        cpu_model: cpu_model(),
        governor: governor(core),
        emulated: is_emulated(),
        locked_memory_bytes: locked_memory::limit(),
        clock: Some(ClockFacts { source: clock.source().into(), read_cost_ns: clock.read_cost_nanos() }),
        device: DeviceFacts::of(&ports[0]),
        devices: ports.iter().map(DeviceFacts::of).collect(),
        untested: Vec::new(),
        gpus: None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_arm_processor_is_named_by_its_implementer_and_part() {
        let model = |implementer: &str, part: &str| {
            arm_model(&format!(
                "processor\t: 0\nBogoMIPS\t: 2000.00\nFeatures\t: fp asimd\nCPU implementer\t: {implementer}\n\
                 CPU architecture: 8\nCPU variant\t: 0x0\nCPU part\t: {part}\nCPU revision\t: 0\n"
            ))
        };
        assert_eq!(model("0x41", "0xd0c").unwrap(), "Arm Neoverse N1");
        assert_eq!(model("0x41", "0xd4f").unwrap(), "Arm Neoverse V2");
        assert_eq!(model("0x46", "0x001").unwrap(), "aarch64 implementer 0x46, part 0x001");
        assert_eq!(model("0x4e", "0xd4f").unwrap(), "aarch64 implementer 0x4e, part 0xd4f");
        assert_eq!(model("0x41", "unknown"), None);
    }
}
