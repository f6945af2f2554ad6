//! Choosing cores, and pinning threads to them.

use std::path::Path;
use std::sync::LazyLock;
use std::time::Instant;

use core_affinity::CoreId;
use model::error::{Result, failed, usage};
use model::units::{join, parse_cpus};
use model::words::Term;
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use serde::{Deserialize, Serialize};

use super::claims::CoreClaims;
use super::clock::thread_cpu_nanos;
use super::read_value;

/// Read on first use, which comes before any thread narrows its own set.
static ALLOWED: LazyLock<Vec<usize>> =
    LazyLock::new(|| core_affinity::get_core_ids().unwrap_or_default().into_iter().map(|core| core.id).collect());

const SYSTEM: &str = "/sys/devices/system";

fn cores_in(path: impl AsRef<Path>) -> Vec<usize> {
    read_value(path).and_then(|list| parse_cpus(&list).ok()).map(|cores| cores.0).unwrap_or_default()
}

/// As sysfs lists them, as in "0-55,112-167".
pub fn core_list_of_node(node: u32) -> Option<String> {
    read_value(format!("{SYSTEM}/node/node{node}/cpulist"))
}

/// Those that this process may use, from the top down.
pub fn cores_of_node(node: u32) -> Result<Vec<usize>> {
    let near = cores_in(format!("{SYSTEM}/node/node{node}/cpulist"));
    let usable: Vec<_> = near.into_iter().rev().filter(|core| ALLOWED.contains(core)).collect();
    if usable.is_empty() {
        Err(usage!("NUMA node {node} has no core that this process may use; see `lscpu`"))
    } else {
        Ok(usable)
    }
}

/// False where sysfs does not list the node's cores.
pub fn is_far(core: usize, node: u32) -> bool {
    let near = cores_in(format!("{SYSTEM}/node/node{node}/cpulist"));
    !near.is_empty() && !near.contains(&core)
}

pub fn has_only_far_cores(node: u32) -> bool {
    let near = cores_in(format!("{SYSTEM}/node/node{node}/cpulist"));
    !near.is_empty() && !ALLOWED.iter().any(|core| near.contains(core))
}

/// The time that all of this host's cores have spent, in the kernel's ticks.
pub struct HostLoad {
    idle: u64,
    total: u64,
}

impl HostLoad {
    pub fn now() -> Self {
        let text = read_value("/proc/stat").unwrap_or_default();
        let ticks: Vec<u64> = text.split_whitespace().skip(1).take(8).filter_map(|field| field.parse().ok()).collect();
        Self { idle: ticks.iter().skip(3).take(2).sum(), total: ticks.iter().sum() }
    }

    pub fn busy_share_since(&self) -> f64 {
        let now = Self::now();
        let total = now.total.saturating_sub(self.total);
        total.saturating_sub(now.idle.saturating_sub(self.idle)) as f64 / total.max(1) as f64
    }
}

/// The cores that one end may pin its threads to, the best first.
#[derive(Clone, Debug)]
pub struct Cores {
    order: Vec<usize>,
    /// The user listed them, so they are used in that order whatever else runs there.
    listed: bool,
}

impl Cores {
    pub fn new(listed: Option<&[usize]>, numa_node: Option<u32>) -> Result<Self> {
        let allowed = &*ALLOWED;
        if let Some(listed) = listed {
            return match listed.iter().find(|core| !allowed.contains(core)) {
                Some(core) => Err(usage!([
                    Term::Cpu,
                    " {core} is not a core that this process may use; choose from ",
                    join(allowed, ",")
                ])),
                None => Ok(Self { order: listed.to_vec(), listed: true }),
            };
        }
        if allowed.is_empty() {
            return Err(failed!("cannot read this process's CPU set; check that sched_getaffinity is permitted"));
        }
        Ok(Self::ranked(Path::new(SYSTEM), allowed, numa_node))
    }

    /// Near the device first, whole cores before their second hardware threads, and from the top down,
    /// since interrupts and housekeeping gather on core 0.
    pub(super) fn ranked(system: &Path, allowed: &[usize], numa_node: Option<u32>) -> Self {
        let near = numa_node.map_or(Vec::new(), |node| cores_in(system.join(format!("node/node{node}/cpulist"))));
        let siblings = |core| cores_in(system.join(format!("cpu/cpu{core}/topology/thread_siblings_list")));
        let is_second_thread = |core| siblings(core).first().is_some_and(|first| *first != core);
        let mut order = allowed.to_vec();
        order.sort_by_cached_key(|core| (!near.contains(core), is_second_thread(*core), std::cmp::Reverse(*core)));
        Self { order, listed: false }
    }

    pub fn count(&self) -> usize {
        self.order.len()
    }

    /// For the second of two ends that were given one list.
    pub fn shared(self) -> Self {
        Self { listed: false, ..self }
    }

    /// One core for each thread, away from those that the other end has `taken` on this host.
    pub fn assign(&self, threads: usize, taken: &[usize]) -> Vec<usize> {
        let mut order = self.order.clone();
        if !self.listed {
            order.sort_by_key(|core| taken.contains(core));
        }
        order.into_iter().cycle().take(threads).collect()
    }

    /// As [`Self::assign`], for threads that poll: it also steps around the cores of other processes.
    pub fn claim(&self, threads: usize, taken: &[usize], claims: &mut CoreClaims) -> Vec<usize> {
        let order = self.assign(if self.listed { threads } else { self.count() }, taken);
        let free = order.iter().copied().filter(|core| !taken.contains(core) && claims.claim(*core));
        let mut cores: Vec<_> = free.take(threads).collect();
        if self.listed {
            return order;
        }
        cores.extend(order.into_iter().filter(|core| !cores.contains(core)).collect::<Vec<_>>());
        cores.into_iter().cycle().take(threads).collect()
    }
}

/// Keeps the calling thread on one core until dropped.
pub struct Pinned(CpuSet);

pub fn pin(core: usize) -> Result<Pinned> {
    LazyLock::force(&ALLOWED);
    let before = sched_getaffinity(None).map_err(|error| failed!("cannot read this thread's CPU set: {error}"))?;
    match core_affinity::set_for_current(CoreId { id: core }) {
        true => Ok(Pinned(before)),
        false => Err(failed!(["cannot pin a thread to core {core}; choose another with ", Term::Cpu])),
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        let _ = sched_setaffinity(None, &self.0);
    }
}

/// How a thread spent a period of time.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Usage {
    pub cpu_ns: u64,
    /// The part of that which was not idle polling, where the thread could tell.
    pub busy_ns: Option<u64>,
    pub wall_ns: u64,
    pub preemptions: u64,
    /// For a thread that also blocks by design: how long it was runnable but not running.
    pub run_queue_ns: Option<u64>,
}

impl Usage {
    /// The share of the time in which it was kept off its core.
    pub fn share_off_core(&self) -> f64 {
        self.run_queue_ns.unwrap_or(self.wall_ns.saturating_sub(self.cpu_ns)) as f64 / self.wall_ns.max(1) as f64
    }
}

/// Measures the thread that started it.
pub struct UsageMeter {
    run_queue_ns: Option<u64>,
    preemptions: u64,
    cpu_ns: u64,
    started: Instant,
}

impl UsageMeter {
    /// For a thread that never blocks.
    pub fn start() -> Self {
        Self { run_queue_ns: None, preemptions: preemptions(), cpu_ns: thread_cpu_nanos(), started: Instant::now() }
    }

    /// For a thread that waits on a socket or a disk too, which must not count as preemption.
    pub fn start_blocking() -> Self {
        Self { run_queue_ns: Some(run_queue_nanos()), ..Self::start() }
    }

    pub fn read(&self) -> Usage {
        Usage {
            wall_ns: self.started.elapsed().as_nanos() as u64,
            cpu_ns: thread_cpu_nanos() - self.cpu_ns,
            busy_ns: None,
            preemptions: preemptions() - self.preemptions,
            run_queue_ns: self.run_queue_ns.map(|before| run_queue_nanos().saturating_sub(before)),
        }
    }
}

/// 0 on a kernel that does not keep it.
fn run_queue_nanos() -> u64 {
    read_value("/proc/thread-self/schedstat").and_then(|line| line.split(' ').nth(1)?.parse().ok()).unwrap_or(0)
}

/// How often the calling thread has lost its core against its will.
fn preemptions() -> u64 {
    // SAFETY: all zeroes is a valid `rusage`, and the call writes only into it.
    unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_THREAD, &mut usage);
        usage.ru_nivcsw as u64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// 16 cores on two nodes, where core N + 16 is the second thread of core N.
    fn made_up_host() -> tempfile::TempDir {
        let siblings = (0..32).map(|core| {
            (format!("cpu/cpu{core}/topology/thread_siblings_list"), format!("{},{}", core % 16, core % 16 + 16))
        });
        let nodes = [(0, "0-7,16-23"), (1, "8-15,24-31")]
            .map(|(node, cores)| (format!("node/node{node}/cpulist"), cores.into()));
        testing::tree(siblings.chain(nodes))
    }

    #[test]
    fn whole_cores_near_the_device_come_first() {
        let cores = Cores::ranked(made_up_host().path(), &[0, 1, 8, 16, 17, 24], Some(0));
        assert_eq!(cores.order, [1, 0, 17, 16, 8, 24]);
    }

    #[test]
    fn eight_ends_at_once_each_take_a_whole_core_near_their_card() {
        let host = made_up_host();
        let start = std::sync::Barrier::new(8);
        let take = |card: u32| {
            let mut claims = CoreClaims::within(host.path().join("cpu"));
            let cores = Cores::ranked(host.path(), &Vec::from_iter(0..32), Some(card / 4));
            start.wait();
            (cores.claim(1, &[], &mut claims)[0], claims)
        };
        let mut ends = std::thread::scope(|scope| {
            let threads = [0, 1, 2, 3, 4, 5, 6, 7].map(|card| scope.spawn(move || take(card)));
            threads.map(|thread| thread.join().unwrap())
        });
        ends.chunks_mut(4).for_each(|node| node.sort_by_key(|(core, _)| *core));
        assert_eq!(ends.each_ref().map(|(core, _)| *core), [4, 5, 6, 7, 12, 13, 14, 15]);

        let mut late = CoreClaims::within(host.path().join("cpu"));
        let few = Cores::ranked(host.path(), &[3, 6, 7], Some(0));
        assert_eq!((few.claim(2, &[], &mut late), late.holds(3), late.holds(7)), (vec![3, 7], true, false));
        ends[3].1.keep_only(&[]);
        assert_eq!((few.claim(1, &[], &mut late), late.holds(7)), (vec![7], true));
    }

    #[test]
    fn only_a_default_choice_steps_around_the_other_end() {
        let cores = |listed| Cores { order: vec![3, 2, 1], listed };
        assert_eq!(cores(false).assign(4, &[3]), [2, 1, 3, 2]);
        assert_eq!(cores(true).assign(2, &[3]), [3, 2]);
    }

    #[test]
    fn a_pin_holds_until_dropped() {
        let count = || sched_getaffinity(None).unwrap().count() as usize;
        let pinned = pin(ALLOWED[0]).unwrap();
        assert_eq!((count(), rustix::thread::sched_getcpu()), (1, ALLOWED[0]));
        drop(pinned);
        assert_eq!(count(), ALLOWED.len());
    }
}
