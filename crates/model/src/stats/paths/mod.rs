//! Which of the paths from one port to another are worse than the rest.
//!
//! A first pass over all of them picks suspects. Only a retest of those, beside the best of the others, can condemn them.
//! So a link that loses packets alike on every path, or a host that is busy, condemns none.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use statrs::distribution::{Binomial, DiscreteCDF};

use crate::hardware::SourcePorts;

/// Packets that were sent together met the same queues, and the same drift of the clocks.
const NEIGHBOURS: usize = 16;
/// Of each kind of fault, so that none hides another.
const MOST_SUSPECTS: usize = 8;
/// For the most queue pairs that an acceptance has. On fewer paths they might not fill a bond.
pub const ENOUGH_LABELS: usize = 16;
const MOST_CONTROLS: usize = 24;
/// How often suspects that are no worse than their controls may be condemned.
const BY_CHANCE: f64 = 1e-4;
/// A lossy path loses more than so many times the others' share.
const TIMES_THE_OTHERS: f64 = 4.0;
/// Healthy paths differ by their cables' lengths, and a software device's by its queues.
const LEAST_DELAY_NS: i64 = 20_000;
const LEAST_SOFTWARE_DELAY_NS: i64 = 500_000;
/// A slow path has so much more of its packets late than the others. A burst of other traffic delays fewer.
const MORE_LATE: f64 = 0.25;

/// How many of some packets were lost, or were late.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Misses {
    pub missed: u64,
    pub of: u64,
}

impl Misses {
    pub fn share(self) -> f64 {
        self.missed as f64 / self.of.max(1) as f64
    }

    pub fn and(self, other: Self) -> Self {
        Self { missed: self.missed + other.missed, of: self.of + other.of }
    }

    /// Whether chance would hardly give these so many of all the misses.
    fn is_no_chance(self, others: Self) -> bool {
        let all = self.and(others);
        let tail = |share| Some(Binomial::new(share, all.missed).ok()?.sf(self.missed.checked_sub(1)?));
        tail(self.of as f64 / all.of as f64).is_some_and(|tail| tail < BY_CHANCE)
    }

    fn loses_far_more_than(self, others: Self) -> bool {
        self.share() > TIMES_THE_OTHERS * others.share()
    }

    pub fn surely_loses_more_than(self, others: Self) -> bool {
        self.loses_far_more_than(others) && self.is_no_chance(others)
    }
}

#[derive(Clone, Copy)]
pub struct Arrival {
    pub path: u16,
    /// Each by its own end's clock, so only the differences between packets mean anything.
    pub sent_ns: i64,
    pub received_ns: i64,
}

#[derive(Clone, Copy, Default)]
struct PathFigures {
    lost: Misses,
    /// Of those that arrived, against their neighbours.
    late: Misses,
    /// The median of the late ones.
    delay_ns: i64,
}

/// What came of sending on each of some paths, round after round.
pub struct Pass(BTreeMap<u16, PathFigures>);

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum PathFault {
    Dead,
    /// With the share of its packets.
    Lossy(f64),
    /// With the nanoseconds that it adds.
    Slow(u64),
}

/// The paths that have one kind of fault.
#[derive(Debug, PartialEq)]
struct Condemned {
    fault: PathFault,
    /// Of all that were tried. A path that loses little may not be among them.
    count: usize,
    shown_by: Vec<u16>,
}

#[derive(Default)]
pub struct Retest {
    suspects: Vec<u16>,
    controls: Vec<u16>,
}

/// Below the median, since half of the paths may be bad.
fn usual<T: Copy + Default + PartialOrd>(mut values: Vec<T>) -> T {
    values.sort_by(|a, b| a.partial_cmp(b).unwrap_or(std::cmp::Ordering::Equal));
    values.get(values.len() * 2 / 5).copied().unwrap_or_default()
}

impl Pass {
    /// Each round sent one packet for each entry of `listed`.
    pub fn of(listed: &[u16], rounds: u32, arrivals: &mut [Arrival], is_software: bool) -> Self {
        let least_delay_ns = if is_software { LEAST_SOFTWARE_DELAY_NS } else { LEAST_DELAY_NS };
        let mut paths = BTreeMap::<u16, PathFigures>::new();
        for path in listed {
            paths.entry(*path).or_default().lost.of += u64::from(rounds);
        }
        arrivals.sort_by_key(|arrival| arrival.sent_ns);
        let transit = |arrival: &Arrival| arrival.received_ns.saturating_sub(arrival.sent_ns);
        let mut delays = BTreeMap::<u16, Vec<i64>>::new();
        for neighbours in arrivals.chunks(NEIGHBOURS) {
            let usual_ns = usual(neighbours.iter().map(transit).collect());
            for arrival in neighbours {
                let delay_ns = transit(arrival).saturating_sub(usual_ns);
                paths.entry(arrival.path).and_modify(|figures| figures.late.of += 1);
                if delay_ns > least_delay_ns {
                    delays.entry(arrival.path).or_default().push(delay_ns);
                }
            }
        }
        for (path, figures) in &mut paths {
            let mut delays = delays.remove(path).unwrap_or_default();
            delays.sort_unstable();
            figures.lost.missed = figures.lost.of.saturating_sub(figures.late.of);
            figures.late.missed = delays.len() as u64;
            figures.delay_ns = delays.get(delays.len() / 2).copied().unwrap_or(0);
        }
        Self(paths)
    }

    fn pooled(&self, paths: &[u16], of: fn(&PathFigures) -> Misses) -> Misses {
        paths.iter().filter_map(|path| self.0.get(path)).map(of).fold(Misses::default(), Misses::and)
    }

    /// Empty where there is nothing to suspect, or nothing to hold it against.
    pub fn retest(&self) -> Retest {
        let least_lost = self.0.values().map(|figures| figures.lost.missed).min().unwrap_or(0);
        let is_lossy =
            |it: &PathFigures| it.lost.missed > 2 * least_lost || it.is_dead() && it.lost.missed > least_lost;
        // Nothing is late on a path that is dead.
        let usual_late = usual(self.0.values().filter(|it| !is_lossy(it)).map(|it| it.late.share()).collect());
        let mut best_first = Vec::from_iter(&self.0);
        best_first.sort_by_key(|(_, it)| (it.lost.missed, it.late.missed));
        let [mut dead, mut lossy, mut slow, mut controls] = <[Vec<u16>; 4]>::default();
        for (path, figures) in best_first {
            match (is_lossy(figures), figures.is_dead()) {
                (true, true) => dead.push(*path),
                (true, false) => lossy.push(*path),
                _ if figures.late.share() > usual_late + MORE_LATE / 2.0 => slow.push(*path),
                _ => controls.push(*path),
            }
        }
        let suspects =
            Vec::from_iter([dead, lossy, slow].iter().flat_map(|kind| kind.iter().rev().take(MOST_SUSPECTS)).copied());
        controls.truncate(if suspects.is_empty() { 0 } else { MOST_CONTROLS });
        Retest { suspects, controls }
    }

    /// `self` is the first pass, and `second` that of its retest. The gravest kind comes first.
    fn condemn(&self, retest: &Retest, second: &Self) -> Vec<Condemned> {
        let again = |path: &u16| second.0.get(path).copied().unwrap_or_default();
        let (lost, late) = (|it: &PathFigures| it.lost, |it: &PathFigures| it.late);
        let (others_lost, others_late) = (second.pooled(&retest.controls, lost), second.pooled(&retest.controls, late));
        let mut left = retest.suspects.clone();
        left.sort_unstable();
        let mut all = Vec::new();
        let mut add = |fault, shown_by: Vec<u16>, is_alike: &dyn Fn(&PathFigures) -> bool| {
            let alike = self.0.iter().filter(|(path, first)| !retest.suspects.contains(path) && is_alike(first));
            all.extend((!shown_by.is_empty()).then(|| Condemned {
                fault,
                count: shown_by.len() + alike.count(),
                shown_by,
            }));
        };

        let dead = left.extract_if(.., |path| again(path).is_dead() && again(path).lost.is_no_chance(others_lost));
        add(PathFault::Dead, dead.collect(), &PathFigures::is_dead);

        // A path that loses little may have passed for a control, so the size of a loss is held against the better ones.
        let mut better = retest.controls.clone();
        better.sort_by_key(|path| again(path).lost.missed);
        let better_lost = second.pooled(&better[..better.len().div_ceil(2)], lost);
        // One path's losses may be too few to tell from chance.
        let suspected = Vec::from_iter(left.iter().copied().filter(|path| self.pooled(&[*path], lost).missed > 0));
        let suspects_lost = second.pooled(&suspected, lost);
        if suspects_lost.loses_far_more_than(better_lost) && suspects_lost.is_no_chance(others_lost) {
            // A stray loss does not put a sound path among them.
            let is_lossy =
                |own: Misses| own.loses_far_more_than(better_lost) && !suspects_lost.loses_far_more_than(own);
            let lossy =
                Vec::from_iter(left.extract_if(.., |path| suspected.contains(path) && is_lossy(again(path).lost)));
            add(PathFault::Lossy(second.pooled(&lossy, lost).share()), lossy, &|it| !it.is_dead() && is_lossy(it.lost));
        }

        let is_slow = |own: Misses| own.share() > others_late.share() + MORE_LATE && own.is_no_chance(others_late);
        left.retain(|path| is_slow(again(path).late));
        let delay_ns = usual(left.iter().map(|path| again(path).delay_ns).collect());
        let least_late = self.pooled(&left, late).share().midpoint(self.pooled(&retest.controls, late).share());
        add(PathFault::Slow(delay_ns as u64), left, &|it| it.late.share() > least_late);
        all
    }
}

impl PathFigures {
    fn is_dead(&self) -> bool {
        self.lost.missed == self.lost.of
    }
}

impl PathReading {
    /// `follows_labels` is of the sender, and `passes` are the first and the retest's, if it had one.
    pub fn of(passes: &[Pass], retest: &Retest, source_ports: &SourcePorts, follows_labels: bool) -> Self {
        let mut sound = Vec::from_iter(passes.iter().take(1).flat_map(|first| first.0.keys().copied()));
        let tried = sound.len() as u32;
        let condemned = if let [first, second] = passes { first.condemn(retest, second) } else { Vec::new() };
        sound.retain(|path| !retest.suspects.contains(path));
        if let (Some(second), false) = (passes.last(), condemned.is_empty()) {
            // Only these were sound twice.
            let least = retest.controls.iter().map(|path| second.pooled(&[*path], |it| it.lost).missed).min();
            sound.clone_from(&retest.controls);
            sound.retain(|path| Some(second.pooled(&[*path], |it| it.lost).missed) <= least.map(|least| 2 * least));
        } else if sound.len() < ENOUGH_LABELS {
            sound.clear();
        }
        let describe = |Condemned { fault, count, shown_by }| BadPaths {
            fault,
            count,
            source_ports: shown_by.iter().filter_map(|path| source_ports.of(*path)).collect(),
        };
        Self {
            tried,
            sound_labels: sound.iter().take(ENOUGH_LABELS).map(|path| source_ports.label(*path)).collect(),
            follows_labels,
            bad: condemned.into_iter().map(describe).collect(),
        }
    }
}

impl Retest {
    pub fn paths(&self) -> Vec<u16> {
        [&self.suspects[..], &self.controls].concat()
    }
}

/// From one port to another, and back; or why they could not be tried.
pub type PairPaths = crate::error::Result<[PathReading; 2]>;

/// Those of each end.
pub fn sound_labels(paths: &PairPaths) -> Option<[Vec<u32>; 2]> {
    Some(paths.as_ref().ok()?.each_ref().map(|reading| reading.sound_labels.clone()))
}

/// Whether traffic between the two ports might take a bad path, and so would say nothing of them.
pub fn are_unavoidable(paths: &PairPaths) -> bool {
    paths.iter().flatten().any(|reading| !reading.bad.is_empty() && !reading.follows_labels)
}

/// One direction between two ports.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PathReading {
    pub tried: u32,
    /// For the sender's queue pairs, so that they take only paths that were found sound. Empty to leave them the choice.
    pub sound_labels: Vec<u32>,
    /// Its driver is known to follow them.
    pub follows_labels: bool,
    /// One for each kind of fault, the gravest first.
    pub bad: Vec<BadPaths>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BadPaths {
    pub fault: PathFault,
    pub count: usize,
    /// Of those that were retested. Empty where the driver does not tell them.
    pub source_ports: Vec<u16>,
}

#[cfg(test)]
mod tests;
