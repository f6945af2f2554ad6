//! When only some of a flow's queue pairs fail, the ports are sound, and a path between them is not.

use std::collections::BTreeMap;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use device::verbs::rxe_follows_labels;
use engine::SendWindow;
use model::error::Error;
use model::hardware::{Endpoint, source_port_of_label};
use model::units::join;

use crate::qp_link::spread_label;

const MOST_NAMED: usize = 4;
/// The threads of a flow that has failed stop within a millisecond of getting their cores.
const LAST_THREAD: Duration = Duration::from_millis(500);

/// How far the queue pairs of one end had come when their threads ended.
#[derive(Default)]
pub struct Standings {
    /// By the numbers of the threads. One that still runs has none.
    windows: Mutex<BTreeMap<usize, Option<Vec<SendWindow>>>>,
    changed: Condvar,
}

/// A link that fails as a whole leaves all equally far, give or take their depth.
fn stuck(windows: &[&SendWindow]) -> Vec<usize> {
    let is_sound = |window: &&&SendWindow| window.remaining() == 0 || window.retired() >= 4 * window.depth();
    let furthest = windows.iter().filter(is_sound).map(|window| window.retired()).max().unwrap_or(0);
    // Threads that share a core come unequally far, but by less than a timeout's worth.
    let is_stuck = |window: &SendWindow| window.posted() > window.retired() && 8 * window.retired() < furthest;
    (0..windows.len()).filter(|qp| is_stuck(windows[*qp])).collect()
}

impl Standings {
    fn lock(&self) -> MutexGuard<'_, BTreeMap<usize, Option<Vec<SendWindow>>>> {
        self.windows.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// With `None` when the thread begins a pass.
    pub fn set(&self, thread: usize, windows: Option<Vec<SendWindow>>) {
        self.lock().insert(thread, windows);
        self.changed.notify_all();
    }

    /// With `are_spread`, the queue pairs have the labels from 1 on.
    pub fn explain(&self, error: Error, endpoint: &Endpoint, are_spread: bool) -> Error {
        if !error.blames_the_path() {
            return error;
        }
        let waited = self.changed.wait_timeout_while(self.lock(), LAST_THREAD, |all| all.values().any(Option::is_none));
        let (all, waiting) = waited.unwrap_or_else(PoisonError::into_inner);
        let windows = Vec::from_iter(all.values().flatten().flatten());
        let stuck = stuck(&windows);
        if stuck.is_empty() || waiting.timed_out() {
            return error;
        }
        let seen = format!("Of {} queue pairs, {} got stuck while the others worked", windows.len(), stuck.len());
        let remedy = if !endpoint.chooses_its_paths() {
            return error.followed_by(seen);
        } else if endpoint.port.software && !rxe_follows_labels() || !are_spread {
            "`rdmabench check` names its UDP source ports".into()
        } else {
            let labels = Vec::from_iter(stuck.iter().take(MOST_NAMED).map(|qp| spread_label(1, *qp)));
            let ports = join(labels.iter().map(|label| source_port_of_label(*label)), ", ");
            format!("UDP source ports that got stuck: {ports}. `--flow-label {}` takes the first", labels[0])
        };
        error.followed_by(format!("{seen}, so suspect a path through the switches, and not the two ports. {remedy}"))
    }
}
