//! The few peers that a monitor watches, out of however many are listed, and when each is greeted.
//!
//! Its own peers are the first in its order of preference. While some of those have never answered, it goes slowly
//! through the rest of the list for stand-ins.

use std::collections::{BTreeMap, HashSet};
use std::net::SocketAddr;
use std::sync::mpsc::SyncSender;
use std::time::{Duration, Instant};

use link::control::Token;
use link::monitor::{GreetingFailure, ListedPeer, MonitorCard, greet};

use super::prober::Doubt;
use super::{News, order, spawn};

const USUAL_PAUSE: Duration = Duration::from_secs(60);
/// While a peer or one of its ports is missing: at first, and once that has lasted.
const SHORT_PAUSE: Duration = Duration::from_secs(2);
const LONG_PAUSE: Duration = Duration::from_secs(10);
const SHORT_PAUSES: u32 = 8;
/// The search takes a peer in each tick at first, when it is among the neighbours, and then one a second.
const QUICK_SEARCHES: usize = 128;
const SEARCH_PAUSE: Duration = Duration::from_millis(900);
const MOST_SEARCHES: usize = 8;
/// A stand-in that is down for so long gives up its place.
const STAND_IN_PATIENCE: Duration = Duration::from_secs(600);

struct Watched {
    peer: ListedPeer,
    is_stand_in: bool,
    /// The last that it gave.
    card: Option<MonitorCard>,
    /// Its monitor is known to have ended, so probes would say nothing of the network.
    has_ended: bool,
    /// Why its last greeting failed, and since when they do.
    failure: Option<(String, Instant)>,
    greeted_at: Option<Instant>,
    /// Those since it was last in no doubt.
    greetings: u32,
    has_changed: bool,
}

pub struct Peers {
    most: usize,
    /// This monitor's ticket and address.
    own: (u64, SocketAddr),
    token: Option<Token>,
    news: SyncSender<News>,
    watched: BTreeMap<String, Watched>,
    /// The rest of the list, how far the search has come, and when it began there.
    others: Vec<ListedPeer>,
    searched: usize,
    search_began_at: Instant,
    searched_at: Instant,
    being_greeted: HashSet<String>,
    /// Of the others, those whose fault has been told, and those that are this monitor or a watched one.
    named: HashSet<String>,
    aliases: HashSet<String>,
}

impl Watched {
    fn new(peer: ListedPeer, is_stand_in: bool) -> Self {
        Self {
            peer,
            is_stand_in,
            card: None,
            has_ended: false,
            failure: None,
            greeted_at: None,
            greetings: 0,
            has_changed: false,
        }
    }
}

fn in_words(failure: &GreetingFailure) -> String {
    match failure {
        GreetingFailure::Absent => "no monitor listens there".into(),
        GreetingFailure::Silent(reason) => format!("it does not answer: {reason}"),
        GreetingFailure::Unfit(error) => error.message().into(),
    }
}

impl Peers {
    pub fn new(most: usize, own: (u64, SocketAddr), token: Option<Token>, news: SyncSender<News>) -> Self {
        let (watched, others, being_greeted, named, aliases) = Default::default();
        Self {
            most,
            own,
            token,
            news,
            watched,
            others,
            searched: 0,
            search_began_at: Instant::now(),
            searched_at: Instant::now(),
            being_greeted,
            named,
            aliases,
        }
    }

    pub fn set_list(&mut self, listed: Vec<ListedPeer>) {
        let order = order::preference(listed.len(), order::own_place(&listed, self.own.1));
        let mut old = std::mem::take(&mut self.watched);
        self.others.clear();
        for (place, peer) in order.into_iter().map(|at| &listed[at]).enumerate() {
            let is_stand_in = place >= self.most;
            let known = old.remove(&peer.name).filter(|known| !is_stand_in || known.card.is_some());
            if let Some(watched) = known.or_else(|| (!is_stand_in).then(|| Watched::new(peer.clone(), false))) {
                self.watched.insert(peer.name.clone(), Watched { is_stand_in, greeted_at: None, ..watched });
            }
            self.others.extend(is_stand_in.then(|| peer.clone()));
        }
        (self.searched, self.search_began_at, self.named, self.aliases) =
            (0, Instant::now(), HashSet::new(), HashSet::new());
        self.drop_spare_stand_ins();
    }

    fn met(&self) -> usize {
        self.watched.values().filter(|watched| watched.card.is_some()).count()
    }

    fn drop_spare_stand_ins(&mut self) {
        let has_given_up =
            |it: &Watched| it.failure.as_ref().is_some_and(|(_, since)| since.elapsed() > STAND_IN_PATIENCE);
        self.watched.retain(|_, watched| !watched.is_stand_in || !has_given_up(watched));
        while self.met() > self.most
            && let Some(spare) = self.watched.values().filter(|it| it.is_stand_in).max_by_key(|it| it.failure.is_some())
        {
            self.watched.remove(&spare.peer.name.clone());
        }
    }

    /// Call this at each tick. `doubt_of` tells what a peer's probes have shown.
    pub fn greet_due(&mut self, doubt_of: impl Fn(&str) -> Doubt) {
        let mut due = Vec::new();
        for (name, watched) in self.watched.iter_mut().filter(|(name, _)| !self.being_greeted.contains(*name)) {
            let doubt = if watched.failure.is_some() { Doubt::Silent } else { doubt_of(name) };
            let has_port_down =
                watched.card.as_ref().is_some_and(|card| card.ports.is_empty() || !card.unusable.is_empty());
            let pause = match doubt {
                Doubt::None => {
                    watched.greetings = 0;
                    if has_port_down { 2 * LONG_PAUSE } else { USUAL_PAUSE }
                }
                _ if watched.greetings < SHORT_PAUSES => SHORT_PAUSE,
                _ => LONG_PAUSE,
            };
            if watched.greeted_at.is_none_or(|at| at.elapsed() >= pause) {
                (watched.greeted_at, watched.greetings) = (Some(Instant::now()), watched.greetings.saturating_add(1));
                due.push(watched.peer.clone());
            }
        }
        self.drop_spare_stand_ins();
        due.extend(self.next_to_search());
        for peer in due {
            let (name, token, news) = (peer.name.clone(), self.token.clone(), self.news.clone());
            let greeting = move || news.send(News::Greeted(peer.clone(), greet(&peer.address, token.as_ref()))).is_ok();
            if spawn("greeting", greeting).is_ok() {
                self.being_greeted.insert(name);
            }
        }
    }

    fn next_to_search(&mut self) -> Option<ListedPeer> {
        let searches = self.being_greeted.iter().filter(|name| !self.watched.contains_key(*name)).count();
        let awaits_own = self.watched.values().any(|it| it.card.is_none() && it.failure.is_none());
        let must_pause = self.searched >= QUICK_SEARCHES && self.searched_at.elapsed() < SEARCH_PAUSE;
        if self.met() >= self.most || searches >= MOST_SEARCHES || awaits_own || must_pause {
            return None;
        }
        self.searched_at = Instant::now();
        if self.searched >= self.others.len() && self.search_began_at.elapsed() >= LONG_PAUSE {
            (self.searched, self.search_began_at) = (0, Instant::now());
        }
        let is_known =
            |name| self.watched.contains_key(name) || self.being_greeted.contains(name) || self.aliases.contains(name);
        let skipped = self.others[self.searched..].iter().take_while(|peer| is_known(&peer.name)).count();
        let next = self.others.get(self.searched + skipped).cloned();
        self.searched = self.others.len().min(self.searched + skipped + 1);
        next
    }

    pub fn take_answer(
        &mut self,
        peer: ListedPeer,
        answer: Result<MonitorCard, GreetingFailure>,
        notes: &mut Vec<String>,
    ) {
        let name = peer.name.clone();
        self.being_greeted.remove(&name);
        if let Ok(MonitorCard { ticket, .. }) = answer {
            let is_same =
                |other: &&Watched| other.peer.name != name && other.card.as_ref().is_some_and(|it| it.ticket == ticket);
            let other = self.watched.values().find(is_same).map(|other| other.peer.name.clone());
            // Every host must keep the same one of two names, or the alerts would take them for two peers.
            let alias = match other {
                _ if ticket == self.own.0 => Some(name.clone()),
                Some(other) => {
                    let mut names = [other, name.clone()];
                    names.sort_by_key(|name| (name.len(), name.clone()));
                    let [kept, alias] = names;
                    notes.push(format!("peer {alias}: it is {kept} by another name, and is probed as that"));
                    Some(alias)
                }
                None => None,
            };
            if let Some(alias) = alias {
                self.watched.remove(&alias);
                self.aliases.insert(alias);
            }
            if self.aliases.contains(&name) {
                return;
            }
            if self.met() < self.most && self.others.contains(&peer) {
                self.watched.entry(name.clone()).or_insert_with(|| Watched::new(peer, true));
            }
        }
        match (self.watched.get_mut(&name), answer) {
            (Some(watched), Ok(card)) => {
                let has_restarted = watched.card.as_ref().is_some_and(|old| old.ticket != card.ticket);
                if watched.failure.take().is_some() || watched.card.is_none() || has_restarted {
                    notes.push(format!(
                        "peer {name}: its monitor {}",
                        if has_restarted { "has restarted" } else { "answers" }
                    ));
                }
                watched.has_changed |= std::mem::take(&mut watched.has_ended) || watched.card.as_ref() != Some(&card);
                watched.card = Some(card);
                self.drop_spare_stand_ins();
            }
            (Some(watched), Err(failure)) => {
                let (reason, old) = (in_words(&failure), watched.failure.take());
                if old.as_ref().is_none_or(|(old, _)| *old != reason) {
                    notes.push(format!("peer {name}: {reason}"));
                }
                watched.failure = Some((reason, old.map_or_else(Instant::now, |(_, since)| since)));
                if failure.shows_that_it_has_ended() && !watched.has_ended {
                    (watched.has_ended, watched.has_changed) = (true, true);
                }
            }
            (None, Err(GreetingFailure::Unfit(error))) if self.named.insert(name.clone()) => {
                notes.push(format!("peer {name}: {}", error.message()));
            }
            (None, _) => {}
        }
    }

    pub fn mark_changed(&mut self, has_changed: impl Fn(&String) -> bool) {
        self.watched.iter_mut().for_each(|(name, watched)| watched.has_changed |= has_changed(name));
    }

    /// Those whose ports are to be paired anew, each with its card unless it is not to be probed.
    pub fn changed(&mut self) -> impl Iterator<Item = (&str, Option<&MonitorCard>)> {
        self.watched.iter_mut().filter_map(|(name, watched)| {
            let card = if watched.has_ended { None } else { watched.card.as_ref() };
            std::mem::take(&mut watched.has_changed).then_some((name.as_str(), card))
        })
    }

    pub fn has(&self, name: &str) -> bool {
        self.watched.contains_key(name)
    }

    /// Whether each answers, once that is known.
    pub fn standings(&self) -> BTreeMap<String, bool> {
        let known = self.watched.iter().filter(|(_, watched)| watched.card.is_some() || watched.failure.is_some());
        known.map(|(name, watched)| (name.clone(), watched.failure.is_none())).collect()
    }
}
