//! Which tests may run at the same time.
//!
//! Threads that poll are many times slower beside another test's, so a test that shares the machine gets one core to
//! itself. Tests of one kind are let in for as long as any wait, so those that share gather, and overlap.

use std::io::Write;
use std::sync::{Condvar, LazyLock, Mutex, MutexGuard};
use std::time::Instant;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Need {
    WholeMachine,
    OneCore,
    /// The guests use any core, but mostly one at a time. One test has them, since it may change them.
    Guests,
}

struct Machine {
    cores: Vec<usize>,
    /// Whether the tests that run, or that ran last, have the whole machine.
    is_taken_whole: bool,
    /// With the core of each.
    running: Vec<(Need, usize)>,
    waiting: Vec<Need>,
}

static MACHINE: LazyLock<Mutex<Machine>> = LazyLock::new(|| {
    let allowed = rustix::thread::sched_getaffinity(None).unwrap();
    let cores = (0..rustix::thread::CpuSet::MAX_CPU).filter(|core| allowed.is_set(*core));
    let cores = cores.take(std::thread::available_parallelism().unwrap().get()).collect();
    Mutex::new(Machine { cores, is_taken_whole: false, running: Vec::new(), waiting: Vec::new() })
});
static CHANGED: Condvar = Condvar::new();

fn machine() -> MutexGuard<'static, Machine> {
    MACHINE.lock().unwrap_or_else(|poisoned| poisoned.into_inner())
}

impl Machine {
    /// `None` if the test must wait.
    fn core_for(&self, need: Need) -> Option<usize> {
        let is_in_phase = |need: &Need| (*need == Need::WholeMachine) == self.is_taken_whole;
        if !is_in_phase(&need) && (!self.running.is_empty() || self.waiting.iter().any(is_in_phase)) {
            return None;
        }
        let has_guests = self.running.iter().any(|(other, _)| *other == Need::Guests);
        let mut free = self.cores.iter().copied().filter(|core| self.running.iter().all(|(_, taken)| taken != core));
        match need {
            Need::WholeMachine if !self.running.is_empty() => None,
            Need::Guests if has_guests => None,
            // The tests of the guests follow each other, and so set the length of the whole run.
            Need::OneCore if !has_guests && self.waiting.contains(&Need::Guests) => free.nth(1),
            _ => free.next(),
        }
    }
}

/// A test's leave to run, until this is dropped.
pub struct Turn {
    need: Need,
    core: usize,
    since: Instant,
}

impl Turn {
    pub fn take(need: Need) -> Self {
        let mut machine = machine();
        machine.waiting.push(need);
        let core = loop {
            match machine.core_for(need) {
                Some(core) => break core,
                None => machine = CHANGED.wait(machine).unwrap(),
            }
        };
        let place = machine.waiting.iter().position(|other| *other == need).unwrap();
        machine.waiting.swap_remove(place);
        machine.is_taken_whole = need == Need::WholeMachine;
        machine.running.push((need, core));
        // Others of its kind may have been waiting for the phase to change.
        CHANGED.notify_all();
        Self { need, core, since: Instant::now() }
    }

    /// The one that it must keep to, if any.
    pub fn only_core(&self) -> Option<usize> {
        (self.need == Need::OneCore).then_some(self.core)
    }

    /// The harness's own times would include the wait for a turn.
    fn log(&self, path: std::ffi::OsString) -> std::io::Result<()> {
        let (seconds, thread) = (self.since.elapsed().as_secs_f64(), std::thread::current());
        let line = format!("{seconds:.1} {:?} {}\n", self.need, thread.name().unwrap_or_default());
        std::fs::File::options().create(true).append(true).open(path)?.write_all(line.as_bytes())
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        if let Some(path) = std::env::var_os("SUITE_TIMES")
            && let Err(error) = self.log(path)
        {
            eprintln!("cannot write to SUITE_TIMES: {error}");
        }
        machine().running.retain(|(_, core)| *core != self.core);
        CHANGED.notify_all();
    }
}

#[test]
fn no_two_tests_meet_on_a_core_or_in_a_lab() {
    use Need::*;
    let cores_for_each = |is_taken_whole, running: &[_], waiting: &[_]| {
        let machine = Machine { cores: vec![4, 5], is_taken_whole, running: running.into(), waiting: waiting.into() };
        [WholeMachine, OneCore, Guests].map(|need| machine.core_for(need))
    };
    assert_eq!(cores_for_each(true, &[(WholeMachine, 4)], &[]), [None; 3]);
    assert_eq!(cores_for_each(false, &[(Guests, 4)], &[Guests]), [None, Some(5), None]);
    assert_eq!(cores_for_each(false, &[(OneCore, 5)], &[Guests]), [None, None, Some(4)]);
    assert_eq!(cores_for_each(false, &[(OneCore, 5), (OneCore, 4)], &[]), [None; 3]);
    assert_eq!(cores_for_each(false, &[], &[WholeMachine, OneCore]), [None, Some(4), Some(4)]);
    assert_eq!(cores_for_each(false, &[], &[WholeMachine]), [Some(4); 3]);
}
