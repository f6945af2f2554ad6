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
const MOST_SUSPECTS: usize = 8;
/// For the most queue pairs that an acceptance has. On fewer paths they might not fill a bond.
const ENOUGH_LABELS: usize = 16;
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

#[derive(Debug, PartialEq)]
struct Condemned {
    /// That of the worst.
    fault: PathFault,
    /// Of all that were tried. A path that loses little may not be among them.
    count: usize,
    shown_by: Vec<u16>,
    sound: Vec<u16>,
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

    /// Empty where there is nothing to suspect, or nothing to hold it against.
    pub fn retest(&self) -> Retest {
        let least_lost = self.0.values().map(|figures| figures.lost.missed).min().unwrap_or(0);
        let is_lossy = |figures: &PathFigures| figures.lost.missed > 2 * least_lost;
        // Nothing is late on a path that is dead.
        let usual_late = usual(self.0.values().filter(|it| !is_lossy(it)).map(|it| it.late.share()).collect());
        let is_slow = |figures: &PathFigures| figures.late.share() > usual_late + MORE_LATE / 2.0;
        let is_control = |figures: &PathFigures| !is_slow(figures) && !is_lossy(figures);
        let mut best_first = Vec::from_iter(&self.0);
        best_first.sort_by_key(|(_, it)| (!is_control(it), it.lost.missed, it.late.missed));
        let controls = best_first.iter().take_while(|(_, figures)| is_control(figures)).count();
        // The slow and the lossy take turns, so that neither kind hides the other.
        let suspects = best_first.split_off(controls).into_iter();
        let (mut slow, mut lossy): (Vec<_>, Vec<_>) = suspects.partition(|(_, figures)| is_slow(figures));
        let mut retest = Retest::default();
        while retest.suspects.len() < MOST_SUSPECTS {
            let Some((path, _)) = lossy.pop().or_else(|| slow.pop()) else { break };
            retest.suspects.push(*path);
            std::mem::swap(&mut slow, &mut lossy);
        }
        if !retest.suspects.is_empty() {
            retest.controls.extend(best_first.iter().take(MOST_CONTROLS).map(|(path, _)| **path));
        }
        retest
    }

    /// `self` is the first pass, and `second` that of its retest.
    fn condemn(&self, retest: &Retest, second: &Self) -> Option<Condemned> {
        let again = |path: &u16| second.0.get(path).copied().unwrap_or_default();
        let pooled = |paths: &[u16], of: fn(PathFigures) -> Misses| {
            paths.iter().map(again).map(of).fold(Misses::default(), Misses::and)
        };
        let (others_lost, others_late) =
            (pooled(&retest.controls, |it| it.lost), pooled(&retest.controls, |it| it.late));
        // A path that loses little may have passed for a control, so the size of a loss is held against the better ones.
        let mut better = retest.controls.clone();
        better.sort_by_key(|path| again(path).lost.missed);
        let better_lost = pooled(&better[..better.len() - better.len() / 4], |it| it.lost);
        // One path's losses may be too few to tell from chance.
        let has_lost = |path: &u16| self.0.get(path).is_some_and(|first| first.lost.missed > 0);
        let suspects_lost = pooled(&Vec::from_iter(retest.suspects.iter().copied().filter(has_lost)), |it| it.lost);
        let has_lossy = suspects_lost.loses_far_more_than(better_lost) && suspects_lost.is_no_chance(others_lost);
        let fault_of = |PathFigures { lost, late, delay_ns }: PathFigures| {
            if late.share() > others_late.share() + MORE_LATE && late.is_no_chance(others_late) {
                Some(PathFault::Slow(delay_ns as u64))
            } else if !has_lossy || !lost.loses_far_more_than(better_lost) {
                None
            } else if lost.missed == lost.of {
                Some(PathFault::Dead)
            } else {
                Some(PathFault::Lossy(lost.share()))
            }
        };
        let is_bad = |path: &u16| fault_of(again(path)).is_some();
        let mut shown_by = Vec::from_iter(retest.suspects.iter().copied().filter(is_bad));
        let fault = match fault_of(again(shown_by.first()?))? {
            PathFault::Lossy(_) => PathFault::Lossy(pooled(&shown_by, |it| it.lost).share()),
            fault => fault,
        };
        shown_by.sort_unstable();
        let is_alike = |(path, first): &(&u16, &PathFigures)| match fault {
            _ if retest.suspects.contains(path) => false,
            PathFault::Dead => first.lost.missed == first.lost.of,
            PathFault::Lossy(_) => first.lost.loses_far_more_than(better_lost),
            PathFault::Slow(nanos) => first.late.share() > MORE_LATE && first.delay_ns > nanos as i64 / 2,
        };
        let count = shown_by.len() + self.0.iter().filter(is_alike).count();
        let sound = retest.controls.iter().copied().filter(|path| !is_bad(path)).collect();
        Some(Condemned { fault, count, shown_by, sound })
    }
}

impl PathReading {
    /// `follows_labels` is of the sender, and `passes` are the first and the retest's, if it had one.
    pub fn of(passes: &[Pass], retest: &Retest, source_ports: &SourcePorts, follows_labels: bool) -> Self {
        let all = Vec::from_iter(passes.iter().take(1).flat_map(|first| first.0.keys().copied()));
        let labels =
            |paths: &[u16]| Vec::from_iter(paths.iter().take(ENOUGH_LABELS).map(|path| source_ports.label(*path)));
        let condemned = if let [first, second] = passes { first.condemn(retest, second) } else { None };
        let Some(Condemned { fault, count, shown_by, sound }) = condemned else {
            let unsuspected = Vec::from_iter(all.iter().copied().filter(|path| !retest.suspects.contains(path)));
            let sound_labels = if unsuspected.len() >= ENOUGH_LABELS { labels(&unsuspected) } else { Vec::new() };
            return Self { tried: all.len() as u32, sound_labels, bad: None };
        };
        let source_ports = shown_by.iter().filter_map(|path| source_ports.of(*path)).collect();
        let bad = BadPaths { fault, count, source_ports, can_be_avoided: follows_labels };
        Self { tried: all.len() as u32, sound_labels: labels(&sound), bad: Some(bad) }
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
    paths.iter().flatten().any(|reading| reading.bad.as_ref().is_some_and(|bad| !bad.can_be_avoided))
}

/// One direction between two ports.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PathReading {
    pub tried: u32,
    /// For the sender's queue pairs, so that they take only paths that were found sound. Empty to leave them the choice.
    pub sound_labels: Vec<u32>,
    pub bad: Option<BadPaths>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BadPaths {
    pub fault: PathFault,
    pub count: usize,
    /// Of those that were retested. Empty where the driver does not tell them.
    pub source_ports: Vec<u16>,
    /// The sender's driver is known to follow flow labels.
    pub can_be_avoided: bool,
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `fate` gives a packet's delay on a path, or loses it. The hosts add noise, and stop now and then.
    fn survey(seed: u64, rounds: u32, fate: impl Fn(u16, &mut fastrand::Rng) -> Option<i64>) -> Option<Condemned> {
        let mut random = fastrand::Rng::with_seed(seed);
        let noise_ns = if seed.is_multiple_of(2) { 15_000 } else { 300_000 };
        let mut pass = |listed: &[u16], rounds: u32| {
            let (mut arrivals, mut sent_ns) = (Vec::new(), 0);
            for round in 0..rounds {
                let (offset, mut stop) = (i64::from(round) * 7_000 - 1_000_000_000, 0);
                let mut order = listed.to_vec();
                random.shuffle(&mut order);
                for path in order {
                    stop += if random.u32(..200) == 0 { 3_000_000 } else { 0 };
                    sent_ns += 1_000;
                    let transit_ns =
                        fate(path, &mut random).map(|delay| offset + stop + delay + random.i64(0..noise_ns));
                    arrivals.extend(transit_ns.map(|nanos| Arrival { path, sent_ns, received_ns: sent_ns + nanos }));
                }
            }
            Pass::of(listed, rounds, &mut arrivals, false)
        };
        let first = pass(&Vec::from_iter(0..115), rounds);
        let retest = first.retest();
        first.condemn(&retest, &pass(&retest.paths(), 4 * rounds))
    }

    #[test]
    fn a_bad_path_is_condemned_with_its_fault_and_no_other_path() {
        for seed in 0..60 {
            let (modulus, kind) = ([16, 8, 2][seed as usize / 20], seed % 3);
            let is_bad = |path: u16| path % modulus == seed as u16 % modulus;
            let fate = |path, random: &mut fastrand::Rng| match (is_bad(path), kind) {
                (false, _) => Some(0),
                (true, 0) => None,
                (true, 1) => (random.f64() > 0.05).then_some(0),
                (true, _) => Some(20_000_000),
            };
            let found = survey(seed, 32, fate).unwrap_or_else(|| panic!("seed {seed}"));
            let planted = (0..115).filter(|path| is_bad(*path)).count();
            match (found.fault, kind) {
                (PathFault::Dead, 0) | (PathFault::Slow(19_500_000..20_500_000), 2) => assert_eq!(found.count, planted),
                (PathFault::Lossy(0.02..0.09), 1) => assert!(found.count <= planted),
                other => panic!("seed {seed}: {other:?}"),
            }
            assert!(found.shown_by.iter().all(|path| is_bad(*path)) && !found.sound.is_empty(), "seed {seed}");
        }
    }

    #[test]
    fn noise_and_loss_on_every_path_alike_condemn_none() {
        for seed in 0..300 {
            let loss = [0.0, 0.003, 0.05, 0.5, 1.0][seed as usize % 5];
            let rounds = [8, 32, 64][seed as usize % 3];
            assert_eq!(survey(seed, rounds, |_, random| (random.f64() >= loss).then_some(0)), None, "seed {seed}");
        }
    }

    #[test]
    fn most_paths_may_be_dead() {
        for seed in 0..10 {
            let found = survey(seed, 32, |path, _| path.is_multiple_of(8).then_some(0)).unwrap();
            assert!(found.count == 100 && found.sound.iter().all(|path| path % 8 == 0), "{found:?}");
        }
    }

    #[test]
    fn a_dead_path_shows_on_a_link_that_loses_packets_too() {
        let found = survey(1, 64, |path, random| (path % 16 != 3 && random.f64() > 0.01).then_some(0)).unwrap();
        assert!(found.fault == PathFault::Dead && found.shown_by.iter().all(|path| path % 16 == 3), "{found:?}");
    }
}
