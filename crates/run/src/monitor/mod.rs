//! `monitor`: one thread answers and sends probes, and sleeps between them. All that can block has a thread of its own:
//! greeting peers, being greeted, and reading and opening ports.

mod order;
mod pairs;
mod peers;
mod ports;
mod prober;
mod reception;
mod retest;
mod target;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use device::PortSelection;
use device::host::heap;
use device::verbs::await_any;
use ipnet::IpNet;
use link::control::Token;
use link::monitor::{GreetingFailure, ListedPeer, MonitorCard, MonitorPort, Station, new_ticket};
use model::error::{Error, Result, failed};
use model::hardware::{Endpoint, PathAttr, RailChoice, UnusablePort};
use model::report::monitor::{MonitorFigures, WatchedPort};
use socket2::Socket;

use self::peers::Peers;
use self::ports::{PortNews, PortWatcher};
use self::prober::Prober;
use self::target::Tag;

const TICK: Duration = Duration::from_millis(250);
/// A peer probes all rails at once. Where the cards' stamps leave the wait out, one waking serves them all.
const GATHERING: Duration = Duration::from_millis(1);
/// More than a route takes to fail.
const LONGEST_STOP: Duration = Duration::from_millis(1500);
/// Each has about 16 series.
const MOST_PAIRS: usize = 256;
const MOST_PEERS: usize = 16;

#[derive(Clone)]
pub struct MonitorConfig {
    pub selection: PortSelection,
    /// How many UDP source ports a RoCE port takes in turn.
    pub paths: u32,
    pub settings: PathAttr,
    /// Otherwise a limited member of the default partition takes its first full membership.
    pub pkey_index: Option<u16>,
    /// Empty for any address.
    pub allowed: Vec<IpNet>,
    pub token: Option<Token>,
}

/// From the other threads.
enum News {
    Ports(Vec<PortNews>),
    Greeted(ListedPeer, Result<MonitorCard, GreetingFailure>),
    Note(String),
}

/// By the names of their ports.
type Stations = BTreeMap<String, Station<Tag>>;

pub struct Monitor {
    stations: Stations,
    ports: Vec<WatchedPort>,
    card: Arc<Mutex<Arc<MonitorCard>>>,
    rails: RailChoice,
    has_given_partition: bool,
    peers: Peers,
    prober: Prober,
    news: Receiver<News>,
    next_tick: Instant,
    /// After a stop, the answers that are owed fill the send queues, and would crowd its own probes out.
    rests_until: Instant,
    /// For the log, since it was last taken.
    pub notes: Vec<String>,
}

fn spawn<T: Send + 'static>(
    name: &str,
    body: impl FnOnce() -> T + Send + 'static,
) -> Result<std::thread::JoinHandle<T>> {
    std::thread::Builder::new().name(name.into()).spawn(body).map_err(|error| failed!("cannot start a thread: {error}"))
}

impl Monitor {
    /// Its threads last as long as the process.
    pub fn start(config: &MonitorConfig, listener: Socket, bound: SocketAddr) -> Result<Self> {
        heap::use_one_heap();
        let (sender, news): (SyncSender<News>, _) = mpsc::sync_channel(256);
        let mut watcher = PortWatcher::new(config.clone());
        let ports = watcher.first_look()?;
        let ticket = new_ticket()?;
        let most_peers = MOST_PEERS.min(MOST_PAIRS / ports.len().clamp(1, ports::MOST_OPEN));
        let mut monitor = Self {
            stations: Stations::new(),
            ports: Vec::new(),
            card: Arc::new(Mutex::new(Arc::new(MonitorCard { ticket, ..MonitorCard::default() }))),
            rails: config.selection.named_devices().map_or(RailChoice::All, RailChoice::Devices),
            has_given_partition: config.pkey_index.is_some(),
            peers: Peers::new(most_peers, (ticket, bound), config.token.clone(), sender.clone()),
            prober: Prober::new(config.paths as u16, MOST_PAIRS / most_peers),
            news,
            next_tick: Instant::now(),
            rests_until: Instant::now(),
            notes: Vec::new(),
        };
        monitor.take_ports(ports);
        reception::start(listener, config, monitor.card.clone(), sender.clone())?;
        spawn("ports", move || watcher.watch(&sender))?;
        Ok(monitor)
    }

    /// Those that stay keep their figures.
    pub fn set_peers(&mut self, listed: Vec<ListedPeer>) {
        self.peers.set_list(listed);
    }

    pub fn has_endpoint(&self, is_it: impl Fn(&Endpoint) -> bool) -> bool {
        self.card().ports.iter().flat_map(|port| &port.endpoints).any(is_it)
    }

    fn card(&self) -> Arc<MonitorCard> {
        self.card.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// Sends the probes that are due, and answers others' until the next are, for `most` or until a signal.
    pub fn tick(&mut self, most: Duration) -> Result<()> {
        let (mut fates, latest) = (Vec::new(), Instant::now() + most.min(2 * TICK));
        if Instant::now() >= self.next_tick {
            // What this process slept through says nothing of the network.
            if self.next_tick.elapsed() > LONGEST_STOP {
                self.stations.values_mut().for_each(Station::forget_probes);
                self.rests_until = Instant::now() + LONGEST_STOP;
            }
            self.next_tick = (self.next_tick + TICK).max(Instant::now() + TICK / 2);
            self.take_news();
            let served_at = Instant::now();
            self.on_stations(|_, station| station.serve(&mut fates).and_then(|()| station.take_departures(&mut fates)));
            self.stations.values_mut().for_each(|station| station.expire(served_at, &mut fates));
            if Instant::now() >= self.rests_until {
                for (device, fault) in self.prober.send_due(&mut self.stations, &mut fates) {
                    self.close(&device, &fault);
                }
            }
        }
        while let Some(left) = self.next_tick.min(latest).checked_duration_since(Instant::now())
            && device::host::signals::check().is_ok()
        {
            let has_stamps = self.stations.values().all(|station| station.port.has_stamps());
            let gathering = if has_stamps { GATHERING } else { Duration::ZERO };
            let mut ports = Vec::from_iter(self.stations.values_mut().map(|station| &mut station.port));
            let have_news = await_any(&mut ports, left, gathering)?;
            self.on_stations(|place, station| if have_news[place] { station.serve(&mut fates) } else { Ok(()) });
        }
        for (tag, fate) in fates {
            self.prober.record(tag, fate, &mut self.notes);
        }
        Ok(())
    }

    /// One that fails is closed.
    fn on_stations(&mut self, mut act: impl FnMut(usize, &mut Station<Tag>) -> Result<()>) {
        let mut faults = Vec::new();
        for (place, (device, station)) in self.stations.iter_mut().enumerate() {
            faults.extend(act(place, station).err().map(|fault| (device.clone(), fault)));
        }
        for (device, fault) in faults {
            self.close(&device, &fault);
        }
    }

    /// The watcher opens it again.
    fn close(&mut self, device: &str, fault: &Error) {
        self.notes.push(format!("{device} is closed, and will be opened again: {fault}"));
        self.discard(device);
    }

    fn discard(&mut self, device: &str) {
        if let Some(station) = self.stations.remove(device) {
            // A wedged device would not let its queues be destroyed.
            let _ = spawn("closing", move || drop(station));
        }
    }

    fn take_news(&mut self) {
        while let Ok(news) = self.news.try_recv() {
            match news {
                News::Ports(ports) => self.take_ports(ports),
                News::Greeted(peer, answer) => self.peers.take_answer(peer, answer, &mut self.notes),
                News::Note(note) => self.notes.push(note),
            }
        }
        self.peers.greet_due(|peer| self.prober.doubt_of(peer));
        let rearranged = std::mem::take(&mut self.prober.rearranged);
        self.peers.mark_changed(|peer| rearranged.contains(peer));
        let own = self.card();
        for (peer, theirs) in self.peers.changed() {
            let Some(theirs) = theirs else {
                self.prober.set_pairs(peer, Vec::new(), None);
                continue;
            };
            let known = self.prober.answered_pairs(peer);
            let pairs = pairs::between(&own, theirs, &self.rails, &known);
            if pairs.is_empty() && known.is_empty() && !own.ports.is_empty() && !theirs.ports.is_empty() {
                self.notes.push(format!("peer {peer}: no port of its fits one here, or is in its partition; compare `rdmabench devices`, or give a --pkey-index"));
            }
            self.prober.set_pairs(peer, pairs, Some(theirs));
        }
        self.prober.keep_only(|peer| self.peers.has(peer));
    }

    fn take_ports(&mut self, all: Vec<PortNews>) {
        let old = self.card();
        let mut card = MonitorCard { ticket: old.ticket, ..MonitorCard::default() };
        let mut figures = Vec::new();
        for PortNews { watched, endpoints, unusable, opened, note, .. } in all {
            self.notes.extend(note);
            if opened.is_some() || endpoints.is_empty() {
                self.discard(&watched.device);
            }
            let station = opened.and_then(|port| Station::new(port, card.ticket).ok());
            self.stations.extend(station.map(|station| (watched.device.clone(), station)));
            match self.stations.get(&watched.device) {
                Some(Station { port, .. }) => {
                    let has_left_default_partition =
                        endpoints[0].port.usual_pkey_index(&endpoints[0].port) != 0 && !self.has_given_partition;
                    card.ports.push(MonitorPort {
                        endpoints,
                        qpn: port.qpn(),
                        source_ports: port.source_ports.clone(),
                        has_left_default_partition,
                    });
                }
                None => {
                    card.unusable.push(unusable.unwrap_or_else(|| UnusablePort::not_answering(watched.device.clone())))
                }
            }
            figures.push(watched);
        }
        self.ports = figures;
        if card != *old {
            *self.card.lock().unwrap_or_else(PoisonError::into_inner) = Arc::new(card);
            self.peers.mark_changed(|_| true);
        }
    }

    pub fn figures(&self) -> MonitorFigures {
        MonitorFigures { ports: self.ports.clone(), peers: self.peers.standings(), pairs: self.prober.figures() }
    }

    pub fn end_interval(&mut self) {
        self.prober.end_interval();
    }
}
