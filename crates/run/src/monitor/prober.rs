//! Sharing a fixed number of probes among the pairs of ports, each on the next of its paths, and counting their fates.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use link::monitor::{Fate, MonitorCard};
use model::error::{Error, Result};
use model::report::monitor::{PairFigures, ProbeCounts, ProbedPair};
use model::units::{join, printable};

use super::pairs::PortPair;
use super::retest::Retest;
use super::{Stations, spawn};

/// They go to one peer, on all its rails, so that it wakes once for all.
const PROBES_IN_A_TICK: usize = 16;
/// After so many losses with no answer, the peer is asked whether it has restarted.
const SILENT_AFTER: u32 = 3;
const ROUTE_PAUSE: Duration = Duration::from_secs(5);
/// Between the retests of one pair.
const RETEST_PAUSE: Duration = Duration::from_secs(20);
/// Longer than all its batches, unless its port has closed.
const LONGEST_RETEST: Duration = Duration::from_secs(40);

pub struct Tag {
    pair: Arc<ProbedPair>,
    path: u16,
    sent_at: Instant,
    is_of_retest: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Doubt {
    None,
    /// A port of the peer's is not probed, since it was down.
    Paused,
    Silent,
}

/// Finding a route to a port that is dead takes a second to fail, so only another thread tries one that is in doubt.
enum Reach {
    Open,
    Trying { trial: JoinHandle<bool>, has_failed_before: bool },
    Closed(Instant),
    Untried,
}

struct Target {
    /// `None` while either port is down, or the peer's monitor has ended.
    ports: Option<PortPair>,
    reach: Reach,
    figures: PairFigures,
    next_path: u16,
    /// The newest probe that was answered, and how many later ones were lost.
    answered: Option<(Instant, u16)>,
    unanswered: u32,
    /// That of a lost probe, or one that is known to be bad.
    suspect: Option<u16>,
    retest_at: Instant,
}

pub struct Prober {
    paths: u16,
    most_pairs_of_a_peer: usize,
    targets: BTreeMap<Arc<ProbedPair>, Target>,
    last_peer: String,
    /// One at a time, so that a fabric full of bad paths costs no more than one.
    retest: Option<(Arc<ProbedPair>, Retest, Instant)>,
}

impl Target {
    /// Sends nothing while it is not yet known whether there is a route.
    fn probe(&mut self, stations: &mut Stations, tag: Tag, fates: &mut Vec<(Tag, Fate)>) -> Result<()> {
        let (Some(ports), Some(station)) = (&self.ports, stations.get_mut(&tag.pair.device)) else { return Ok(()) };
        self.reach = match std::mem::replace(&mut self.reach, Reach::Open) {
            Reach::Trying { trial, .. } if trial.is_finished() => {
                if trial.join().unwrap_or(false) {
                    Reach::Open
                } else {
                    Reach::Closed(Instant::now())
                }
            }
            Reach::Closed(since) if since.elapsed() < ROUTE_PAUSE => Reach::Closed(since),
            reach @ (Reach::Untried | Reach::Closed(_)) => {
                let (router, heading) = (station.port.router.clone(), ports.far.out);
                let has_failed_before = matches!(reach, Reach::Closed(_));
                let trial = spawn("route", move || router.route(&heading, 0).is_ok());
                trial.map_or(reach, |trial| Reach::Trying { trial, has_failed_before })
            }
            reach => reach,
        };
        let mut route = None;
        match self.reach {
            Reach::Untried | Reach::Trying { has_failed_before: false, .. } => return Ok(()),
            Reach::Open => route = station.port.router.route(&ports.far.out, tag.path).ok(),
            Reach::Closed(_) | Reach::Trying { .. } => {}
        }
        if route.is_none() && matches!(self.reach, Reach::Open) {
            self.reach = Reach::Closed(Instant::now());
        }
        if station.port.is_short_of_room() {
            station.take_departures(fates)?;
        }
        station.probe(&ports.far, route.as_ref(), tag.path, tag)?;
        // Without stamps, an answer that waits for the other probes would seem slow.
        if station.port.has_stamps() { Ok(()) } else { station.serve(fates) }
    }

    fn is_silent(&self) -> bool {
        self.unanswered >= SILENT_AFTER
    }

    fn source_ports(&self, path: u16) -> Vec<u16> {
        let both = self.ports.iter().flat_map(|ports| &ports.source_ports).flatten();
        let mut ports = Vec::from_iter(both.filter_map(|own| own.of(path)));
        ports.dedup();
        ports
    }
}

impl Prober {
    pub fn new(paths: u16, most_pairs_of_a_peer: usize) -> Self {
        Self { paths, most_pairs_of_a_peer, targets: BTreeMap::new(), last_peer: String::new(), retest: None }
    }

    fn of_peer<'a>(&'a self, peer: &'a str) -> impl Iterator<Item = (&'a Arc<ProbedPair>, &'a Target)> {
        let first = ProbedPair { peer: peer.into(), device: String::new(), peer_device: String::new() };
        self.targets.range::<ProbedPair, _>(first..).take_while(move |(pair, _)| pair.peer == peer)
    }

    pub fn known_pairs(&self, peer: &str) -> Vec<[String; 2]> {
        self.of_peer(peer).map(|(pair, _)| [pair.device.clone(), pair.peer_device.clone()]).collect()
    }

    /// The peer's other pairs rest, and keep their counts for as long as its `card` has their ports.
    pub fn set_pairs(&mut self, peer: &str, pairs: Vec<PortPair>, card: Option<&MonitorCard>) {
        let is_gone = |name: &String| {
            card.is_some_and(|card| {
                let mut active = card.ports.iter().flat_map(|port| &port.endpoints);
                !active.any(|end| end.port.name() == *name) && card.unusable.iter().all(|port| port.name != *name)
            })
        };
        self.targets.retain(|pair, _| pair.peer != peer || !is_gone(&pair.peer_device));
        let mut old = BTreeMap::new();
        for (pair, target) in self.targets.iter_mut().filter(|(pair, _)| pair.peer == peer) {
            old.insert(pair.clone(), target.ports.take().map(|ports| ports.far));
        }
        for ports in pairs {
            let [device, peer_device] = ports.names.each_ref().map(|name| format!("{:.80}", printable(name)));
            let pair = Arc::new(ProbedPair { peer: peer.into(), device, peer_device });
            if !old.contains_key(&pair) && self.of_peer(peer).count() >= self.most_pairs_of_a_peer {
                continue;
            }
            let is_same = old.remove(&pair).flatten().is_some_and(|far| far == ports.far);
            match self.targets.get_mut(&pair) {
                Some(target) if is_same => target.ports = Some(ports),
                _ => self.start_afresh(pair, Some(ports)),
            }
        }
        old.into_keys().for_each(|pair| self.start_afresh(pair, None));
    }

    fn start_afresh(&mut self, pair: Arc<ProbedPair>, ports: Option<PortPair>) {
        self.retest.take_if(|(retested, ..)| *retested == pair);
        let counts = self.targets.remove(&pair).map(|old| old.figures).unwrap_or_default();
        let target = Target {
            ports,
            reach: Reach::Untried,
            figures: PairFigures { bad_path: None, ..counts },
            next_path: fastrand::u16(..self.paths),
            answered: None,
            unanswered: 0,
            suspect: None,
            retest_at: Instant::now(),
        };
        self.targets.insert(pair, target);
    }

    pub fn keep_only(&mut self, is_watched: impl Fn(&str) -> bool) {
        self.targets.retain(|pair, _| is_watched(&pair.peer));
    }

    pub fn doubt_of(&self, peer: &str) -> Doubt {
        let doubt = |target: &Target| match target.ports {
            None => Doubt::Paused,
            Some(_) if target.is_silent() => Doubt::Silent,
            Some(_) => Doubt::None,
        };
        self.of_peer(peer).map(|(_, target)| doubt(target)).max().unwrap_or(Doubt::None)
    }

    /// Returns the ports that have failed.
    pub fn send_due(&mut self, stations: &mut Stations, fates: &mut Vec<(Tag, Fate)>) -> BTreeMap<String, Error> {
        let active = || self.targets.iter().filter(|(_, target)| target.ports.is_some()).map(|(pair, _)| pair);
        let next = active().find(|pair| pair.peer > self.last_peer).or_else(|| active().next());
        self.last_peer = next.map(|pair| pair.peer.clone()).unwrap_or_default();
        let pairs = Vec::from_iter(active().filter(|pair| pair.peer == self.last_peer));
        let count = pairs.len() * (PROBES_IN_A_TICK / pairs.len().max(1)).max(1);
        let mut due = Vec::from_iter(pairs.into_iter().cycle().take(count).map(|pair| (pair.clone(), None)));
        self.choose_retest();
        if let Some((pair, retest, _)) = &mut self.retest {
            due.extend(retest.due().into_iter().map(|path| (pair.clone(), Some(path))));
        }
        let mut faults = BTreeMap::new();
        for (pair, retested) in due {
            let Some(target) = self.targets.get_mut(&pair) else { continue };
            if retested.is_none() {
                let has_choice = target.ports.as_ref().is_some_and(|ports| ports.source_ports.is_some());
                target.next_path = if has_choice { (target.next_path + 1) % self.paths } else { 0 };
            }
            let (path, sent_at) = (retested.unwrap_or(target.next_path), Instant::now());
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

    pub fn record(&mut self, Tag { pair, path, sent_at, is_of_retest }: Tag, fate: Fate, notes: &mut Vec<String>) {
        let Some(target) = self.targets.get_mut(&pair) else { return };
        let ProbedPair { peer, device, peer_device } = &*pair;
        let mut note = |what: &str| notes.push(format!("{device} to {peer} {peer_device}: {what}"));
        if is_of_retest {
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
        let time = if let Fate::Answered(time) = fate { time } else { None };
        for counts in [&mut target.figures.total, &mut target.figures.in_interval] {
            counts.add(fate == Fate::Lost, time);
        }
        let (was_silent, is_newest) = (target.is_silent(), target.answered.is_none_or(|(newest, _)| sent_at > newest));
        if fate == Fate::Lost {
            target.unanswered = target.unanswered.saturating_add(is_newest.into());
            target.suspect.get_or_insert(path);
        } else if is_newest {
            (target.answered, target.unanswered) = (Some((sent_at, path)), 0);
        }
        if target.is_silent() && target.figures.bad_path.is_none() {
            target.suspect = None;
        }
        if target.is_silent() != was_silent && target.ports.is_some() {
            note(if was_silent { "probes are answered again" } else { "probes get no answer" });
        }
    }

    pub fn figures(&self) -> Vec<(ProbedPair, PairFigures)> {
        self.targets.iter().map(|(pair, target)| (ProbedPair::clone(pair), target.figures.clone())).collect()
    }

    pub fn end_interval(&mut self) {
        self.targets.values_mut().for_each(|target| target.figures.in_interval = ProbeCounts::default());
    }
}
