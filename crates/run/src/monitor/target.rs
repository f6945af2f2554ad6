//! One port of this host and one of a peer's: sending a probe between them, and what has come of those so far.

use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use link::monitor::Fate;
use model::error::Result;
use model::report::monitor::{PairFigures, ProbedPair};

use super::pairs::{PortPair, Standing};
use super::{Stations, spawn};

/// After so many losses with no answer, the peer is asked whether it has restarted.
const SILENT_AFTER: u32 = 3;
const ROUTE_PAUSE: Duration = Duration::from_secs(5);
/// A link that loses most probes falls silent again and again.
const LOG_PAUSE: Duration = Duration::from_secs(600);

pub struct Tag {
    pub pair: Arc<ProbedPair>,
    pub path: u16,
    pub sent_at: Instant,
    pub is_of_retest: bool,
}

/// Finding a route to a port that is dead takes a second to fail, so only another thread tries one that is in doubt.
enum Reach {
    Open,
    Trying { trial: JoinHandle<bool>, has_failed_before: bool },
    Closed(Instant),
    Untried,
}

pub struct Target {
    pub standing: Standing,
    /// `None` while either port is down, or the peer's monitor has ended.
    pub ports: Option<PortPair>,
    reach: Reach,
    pub figures: PairFigures,
    next_path: u16,
    /// The newest probe that was answered, and how many later ones were lost.
    pub answered: Option<(Instant, u16)>,
    pub unanswered: u32,
    /// That of a lost probe, or one that is known to be bad.
    pub suspect: Option<u16>,
    pub retest_at: Instant,
    /// When the log last said that it is silent, and whether that still stands.
    told_silence: Option<(Instant, bool)>,
}

impl Target {
    /// Of one that it takes the place of, it keeps the counts.
    pub fn new(standing: Standing, ports: Option<PortPair>, old: Option<Self>) -> Self {
        Self {
            standing,
            ports,
            reach: Reach::Untried,
            figures: PairFigures { bad_path: None, ..old.map(|old| old.figures).unwrap_or_default() },
            next_path: fastrand::u16(..),
            answered: None,
            unanswered: 0,
            suspect: None,
            retest_at: Instant::now(),
            told_silence: None,
        }
    }

    pub fn next_path(&mut self, paths: u16) -> u16 {
        let has_choice = self.ports.as_ref().is_some_and(|ports| ports.source_ports.is_some());
        self.next_path = if has_choice { self.next_path.wrapping_add(1) % paths } else { 0 };
        self.next_path
    }

    /// For a probe that is no retest. Returns what the log is to say.
    pub fn count(&mut self, Tag { path, sent_at, .. }: &Tag, fate: Fate) -> Option<&'static str> {
        let is_newest = self.answered.is_none_or(|(newest, _)| *sent_at > newest);
        if fate == Fate::Lost {
            self.unanswered = self.unanswered.saturating_add(is_newest.into());
            self.suspect.get_or_insert(*path);
        } else if is_newest {
            (self.answered, self.unanswered) = (Some((*sent_at, *path)), 0);
        }
        if self.is_silent() && self.figures.bad_path.is_none() {
            self.suspect = None;
        }
        if self.standing == Standing::Spare {
            return None;
        }
        let time = if let Fate::Answered(time) = fate { time } else { None };
        for counts in [&mut self.figures.total, &mut self.figures.in_interval] {
            counts.add(fate == Fate::Lost, time);
        }
        match self.told_silence {
            Some((at, true)) if !self.is_silent() => {
                self.told_silence = Some((at, false));
                Some("probes are answered again")
            }
            Some((at, stands)) if stands || at.elapsed() < LOG_PAUSE => None,
            _ if self.is_silent() && self.ports.is_some() => {
                self.told_silence = Some((Instant::now(), true));
                Some("probes get no answer")
            }
            _ => None,
        }
    }

    /// Sends nothing while it is not yet known whether there is a route.
    pub fn probe(&mut self, stations: &mut Stations, tag: Tag, fates: &mut Vec<(Tag, Fate)>) -> Result<()> {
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

    pub fn is_silent(&self) -> bool {
        self.unanswered >= SILENT_AFTER
    }

    pub fn source_ports(&self, path: u16) -> Vec<u16> {
        let both = self.ports.iter().flat_map(|ports| &ports.source_ports).flatten();
        let mut ports = Vec::from_iter(both.filter_map(|own| own.of(path)));
        ports.dedup();
        ports
    }
}
