//! Sharing a fixed number of probes among the pairs of ports, each on the next of its paths, and counting their fates.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use link::monitor::{Fate, MonitorCard};
use model::error::Error;
use model::report::monitor::{PairFigures, ProbeCounts, ProbedPair};
use model::units::{join, printable};

use super::Stations;
use super::pairs::{PortPair, Standing};
use super::retest::Retest;
use super::target::{Tag, Target};

/// They go to one peer, on all its rails, so that it wakes once for all.
const PROBES_IN_A_TICK: usize = 16;
/// Between the retests of one pair.
const RETEST_PAUSE: Duration = Duration::from_secs(20);
/// Longer than all its batches, unless its port has closed.
const LONGEST_RETEST: Duration = Duration::from_secs(40);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Doubt {
    None,
    /// A port of the peer's is not probed, since it was down.
    Paused,
    Silent,
}

pub struct Prober {
    paths: u16,
    most_pairs_of_a_peer: usize,
    targets: BTreeMap<Arc<ProbedPair>, Target>,
    last_peer: String,
    /// Those that have had a wrong guess replaced, so that their other ports are to be paired anew.
    pub rearranged: BTreeSet<String>,
    /// One at a time, so that a fabric full of bad paths costs no more than one.
    retest: Option<(Arc<ProbedPair>, Retest, Instant)>,
}

impl Prober {
    pub fn new(paths: u16, most_pairs_of_a_peer: usize) -> Self {
        Self {
            paths,
            most_pairs_of_a_peer,
            targets: BTreeMap::new(),
            last_peer: String::new(),
            rearranged: BTreeSet::new(),
            retest: None,
        }
    }

    fn of_peer<'a>(&'a self, peer: &'a str) -> impl Iterator<Item = (&'a Arc<ProbedPair>, &'a Target)> {
        let first = ProbedPair { peer: peer.into(), device: String::new(), peer_device: String::new() };
        self.targets.range::<ProbedPair, _>(first..).take_while(move |(pair, _)| pair.peer == peer)
    }

    pub fn answered_pairs(&self, peer: &str) -> Vec<[String; 2]> {
        let answered = self.of_peer(peer).filter(|(_, target)| target.standing == Standing::Answered);
        answered.map(|(pair, _)| [pair.device.clone(), pair.peer_device.clone()]).collect()
    }

    /// The peer's other pairs that were answered rest, and keep their counts for as long as its `card` has their ports.
    pub fn set_pairs(&mut self, peer: &str, pairs: Vec<PortPair>, card: Option<&MonitorCard>) {
        let is_gone = |name: &String| {
            card.is_some_and(|card| {
                let mut active = card.ports.iter().flat_map(|port| &port.endpoints);
                !active.any(|end| end.port.name() == *name) && card.unusable.iter().all(|port| port.name != *name)
            })
        };
        self.targets.retain(|pair, _| pair.peer != peer || !is_gone(&pair.peer_device));
        let names = Vec::from_iter(self.of_peer(peer).map(|(pair, _)| pair.clone()));
        let mut old = BTreeMap::from_iter(names.iter().filter_map(|pair| self.targets.remove_entry(pair)));
        let mut counted = old.values().filter(|target| target.standing == Standing::Answered).count();
        for ports in pairs {
            let [device, peer_device] = ports.names.each_ref().map(|name| format!("{:.80}", printable(name)));
            let (pair, standing) = (Arc::new(ProbedPair { peer: peer.into(), device, peer_device }), ports.standing);
            counted += usize::from(standing == Standing::Guessed);
            if standing != Standing::Answered && counted > self.most_pairs_of_a_peer {
                continue;
            }
            let target = match old.remove(&pair) {
                Some(mut same) if same.ports.as_ref().is_some_and(|old| old.far == ports.far) => {
                    (same.standing, same.ports) = (standing, Some(ports));
                    same
                }
                other => {
                    self.retest.take_if(|(retested, ..)| *retested == pair);
                    Target::new(standing, Some(ports), other)
                }
            };
            self.targets.insert(pair, target);
        }
        for (pair, target) in old.into_iter().filter(|(_, target)| target.standing == Standing::Answered) {
            self.retest.take_if(|(retested, ..)| *retested == pair);
            self.targets.insert(pair, Target::new(Standing::Answered, None, Some(target)));
        }
    }

    /// A pair's first answer ends all other guesses at either of its ports.
    fn confirm(&mut self, pair: &ProbedPair) {
        self.targets.retain(|other, target| {
            let is_rival =
                other.peer == pair.peer && (other.device == pair.device || other.peer_device == pair.peer_device);
            if **other == *pair {
                target.standing = Standing::Answered;
            } else if is_rival && target.standing == Standing::Guessed {
                self.rearranged.insert(pair.peer.clone());
            }
            !is_rival || target.standing == Standing::Answered
        });
    }

    pub fn keep_only(&mut self, is_watched: impl Fn(&str) -> bool) {
        self.targets.retain(|pair, _| is_watched(&pair.peer));
    }

    pub fn doubt_of(&self, peer: &str) -> Doubt {
        let doubt = |target: &Target| match target.ports {
            None => Doubt::Paused,
            Some(_) if target.is_silent() && target.standing != Standing::Spare => Doubt::Silent,
            Some(_) => Doubt::None,
        };
        self.of_peer(peer).map(|(_, target)| doubt(target)).max().unwrap_or(Doubt::None)
    }

    /// Returns the ports that have failed.
    pub fn send_due(&mut self, stations: &mut Stations, fates: &mut Vec<(Tag, Fate)>) -> BTreeMap<String, Error> {
        let is_active = |target: &Target| target.ports.is_some() && target.standing != Standing::Spare;
        let active = || self.targets.iter().filter(|(_, target)| is_active(target)).map(|(pair, _)| pair);
        let next = active().find(|pair| pair.peer > self.last_peer).or_else(|| active().next());
        self.last_peer = next.map(|pair| pair.peer.clone()).unwrap_or_default();
        let pairs = Vec::from_iter(active().filter(|pair| pair.peer == self.last_peer));
        let count = pairs.len() * (PROBES_IN_A_TICK / pairs.len().max(1)).max(1);
        let mut due = Vec::from_iter(pairs.into_iter().cycle().take(count).map(|pair| (pair.clone(), None)));
        let own = || self.of_peer(&self.last_peer);
        if own().any(|(_, target)| target.standing == Standing::Guessed && target.is_silent()) {
            let spares = own().filter(|(_, target)| target.standing == Standing::Spare && !target.is_silent());
            due.extend(spares.take(4 * PROBES_IN_A_TICK).map(|(pair, _)| (pair.clone(), None)));
        }
        self.choose_retest();
        if let Some((pair, retest, _)) = &mut self.retest {
            due.extend(retest.due().into_iter().map(|path| (pair.clone(), Some(path))));
        }
        let mut faults = BTreeMap::new();
        for (pair, retested) in due {
            let Some(target) = self.targets.get_mut(&pair) else { continue };
            let (path, sent_at) = (retested.unwrap_or_else(|| target.next_path(self.paths)), Instant::now());
            let tag = Tag { pair: pair.clone(), path, sent_at, is_of_retest: retested.is_some() };
            faults.extend(target.probe(stations, tag, fates).err().map(|fault| (pair.device.clone(), fault)));
            // One such second at a time leaves the peers' probes time to be answered.
            if sent_at.elapsed() > super::TICK {
                self.retest = None;
                break;
            }
        }
        faults
    }

    fn choose_retest(&mut self) {
        self.retest
            .take_if(|(pair, _, began_at)| began_at.elapsed() > LONGEST_RETEST || !self.targets.contains_key(pair));
        if self.retest.is_some() {
            return;
        }
        let now = Instant::now();
        let waiting = self.targets.iter().filter_map(|(pair, target)| {
            let (suspect, (_, control)) = (target.suspect?, target.answered?);
            let is_due = target.retest_at <= now && target.unanswered == 0 && suspect != control;
            is_due.then_some((target.retest_at, pair, suspect, control))
        });
        self.retest =
            waiting.min().map(|(_, pair, suspect, control)| (pair.clone(), Retest::new(suspect, control), now));
    }

    pub fn record(&mut self, tag: Tag, fate: Fate, notes: &mut Vec<String>) {
        let (pair, path, sent_at) = (tag.pair.clone(), tag.path, tag.sent_at);
        let Some(target) = self.targets.get_mut(&pair) else { return };
        let ProbedPair { peer, device, peer_device } = &*pair;
        let mut note = |what: &str| notes.push(format!("{device} to {peer} {peer_device}: {what}"));
        if tag.is_of_retest {
            let own = self.retest.as_mut().filter(|(retested, _, began_at)| *retested == pair && *began_at <= sent_at);
            let Some((suspect, Some(is_bad))) = own.map(|(_, retest, _)| (retest.suspect, retest.record(path, fate)))
            else {
                return;
            };
            let bad_path = is_bad.then(|| target.source_ports(suspect));
            match (&target.figures.bad_path, &bad_path) {
                (None, Some(ports)) if ports.is_empty() => note("one path loses probes, and others do not"),
                (None, Some(ports)) => note(&format!(
                    "the path of UDP source port {} loses probes, and others do not",
                    join(ports, " and back ")
                )),
                (Some(_), None) => note("its bad path is now no worse than the others"),
                _ => {}
            }
            (target.figures.bad_path, target.suspect) = (bad_path, is_bad.then_some(suspect));
            (target.retest_at, self.retest) = (Instant::now() + RETEST_PAUSE, None);
            return;
        }
        target.count(&tag, fate).into_iter().for_each(&mut note);
        if fate != Fate::Lost && target.standing != Standing::Answered {
            if target.standing == Standing::Spare {
                note("these two reach each other, though their names and addresses suggested other partners");
            }
            self.confirm(&pair);
        }
    }

    pub fn figures(&self) -> Vec<(ProbedPair, PairFigures)> {
        let counted = self.targets.iter().filter(|(_, target)| target.standing != Standing::Spare);
        counted.map(|(pair, target)| (ProbedPair::clone(pair), target.figures.clone())).collect()
    }

    pub fn end_interval(&mut self) {
        self.targets.values_mut().for_each(|target| target.figures.in_interval = ProbeCounts::default());
    }
}
