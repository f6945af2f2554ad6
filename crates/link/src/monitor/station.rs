//! One port of a monitor: it answers probes, and follows its own until their fate is known.
//!
//! A round trip runs from the probe's leaving to the answer's coming, less the time between the probe's coming and the
//! answer's leaving. Where the cards stamp all four, no host's delay is in it.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use device::verbs::{Datagram, DatagramPort, Departure, Heading, Route};
use model::error::Result;
use model::report::monitor::ProbeTime;

use super::wire::Message;
use crate::words::new_ticket;

/// Far longer than a busy host takes to answer.
const LOST_AFTER: Duration = Duration::from_secs(2);
/// Over a longer delay, two cards' clocks drift apart by more than a microsecond.
const LONGEST_TIMED_DELAY_NS: u64 = 10_000_000;
/// A route that cannot be found stops the monitor for a second, so it is not asked for again soon.
const ROUTE_PAUSE: Duration = Duration::from_secs(30);
const MOST_FAILED_ROUTES: usize = 1024;
/// So that a flood on one port leaves time for the others.
const MOST_IN_A_TURN: usize = 1024;

/// A peer's port.
#[derive(Clone, PartialEq)]
pub struct FarStation {
    pub ticket: u64,
    pub qpn: u32,
    pub out: Heading,
    pub back: Heading,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fate {
    Lost,
    /// With its time, if that could be told.
    Answered(Option<ProbeTime>),
}

struct Flight<T> {
    tag: T,
    sent_at: Instant,
    sent_stamp: Option<u64>,
    answer: Option<(Instant, Option<u64>)>,
    peer_delay_ns: Option<u64>,
}

/// An answer whose stamp is still to come.
struct Answering {
    id: u64,
    route: Route,
    qpn: u32,
    probe_stamp: u64,
}

/// `T` tells its user which probe has met its fate.
pub struct Station<T> {
    /// By the tags of their sends. Dropped before the port.
    answering: HashMap<u64, Answering>,
    pub port: DatagramPort,
    ticket: u64,
    /// Ids and tags count up from a secret, so that a stranger cannot answer either.
    first_id: u64,
    next_id: u64,
    flights: BTreeMap<u64, Flight<T>>,
    failed_routes: HashMap<Heading, Instant>,
}

impl<T> Station<T> {
    pub fn new(port: DatagramPort, ticket: u64) -> Result<Self> {
        let (first_id, (answering, flights, failed_routes)) = (new_ticket()? >> 1, Default::default());
        Ok(Self { answering, port, ticket, first_id, next_id: first_id, flights, failed_routes })
    }

    fn new_id(&mut self) -> u64 {
        self.next_id += 1;
        self.next_id
    }

    /// Without a route, or room in the send queue, the probe is lost like any other.
    pub fn probe(&mut self, far: &FarStation, route: Option<&Route>, path: u16, tag: T) -> Result<()> {
        let id = self.new_id();
        let bytes = Message::Probe { id, ticket: far.ticket, path, answer_to: far.back, qpn: self.port.qpn() }.encode();
        let flight = Flight { tag, sent_at: Instant::now(), sent_stamp: None, answer: None, peer_delay_ns: None };
        self.flights.insert(id, flight);
        route.map_or(Ok(()), |route| self.port.send(route, far.qpn, &bytes, id).map(drop))
    }

    /// Takes all that has happened, and arms the port for the next arrival. An error means that the port is to be closed.
    pub fn serve(&mut self, fates: &mut Vec<(T, Fate)>) -> Result<()> {
        self.port.arm()?;
        for _ in 0..MOST_IN_A_TURN {
            // An answer's own completion can wait for the next call, since the card has stamped it.
            if self.port.is_short_of_room() {
                self.take_departures(fates)?;
            }
            let Some(datagram) = self.port.receive()? else { break };
            self.take_datagram(&datagram, fates)?;
        }
        Ok(())
    }

    /// Tells the peers how long their answers took. Call this now and then, since it also makes room for more sends.
    pub fn take_departures(&mut self, fates: &mut Vec<(T, Fate)>) -> Result<()> {
        for _ in 0..MOST_IN_A_TURN {
            let Some(departure) = self.port.departure()? else { break };
            self.take_departure(&departure, fates)?;
        }
        Ok(())
    }

    /// Call this after [`Self::serve`], with a time from before it, so that a stop of this process loses nothing.
    pub fn expire(&mut self, served_at: Instant, fates: &mut Vec<(T, Fate)>) {
        while let Some(oldest) = self.flights.first_entry()
            && served_at.saturating_duration_since(oldest.get().sent_at) > LOST_AFTER
        {
            let Flight { tag, answer, .. } = oldest.remove();
            fates.push((tag, if answer.is_some() { Fate::Answered(None) } else { Fate::Lost }));
        }
        self.failed_routes.retain(|_, failed_at| served_at.saturating_duration_since(*failed_at) < ROUTE_PAUSE);
    }

    pub fn forget_probes(&mut self) {
        self.flights.clear();
    }

    fn take_departure(&mut self, departure: &Departure, fates: &mut Vec<(T, Fate)>) -> Result<()> {
        if let Some(flight) = self.flights.get_mut(&departure.tag) {
            flight.sent_stamp = departure.stamp;
            self.land(departure.tag, fates);
        } else if let Some(Answering { id, route, qpn, probe_stamp }) = self.answering.remove(&departure.tag)
            && let Some(delay_ns) = departure.stamp.and_then(|stamp| self.port.nanos_between(probe_stamp, stamp))
        {
            let delay = Message::Delay { id, delay_ns: delay_ns.max(0) as u64 };
            self.port.send(&route, qpn, &delay.encode(), self.first_id)?;
        }
        Ok(())
    }

    fn take_datagram(&mut self, datagram: &Datagram, fates: &mut Vec<(T, Fate)>) -> Result<()> {
        let came_at = Instant::now();
        let (id, answer, delay_ns) = match Message::decode(&datagram.bytes) {
            Some(Message::Probe { id, ticket, path, answer_to, qpn }) if ticket == self.ticket => {
                let Some(route) = self.route_back(&answer_to, path) else { return Ok(()) };
                let delay_ns = datagram.stamp.is_none().then(|| came_at.elapsed().as_nanos() as u64);
                let tag = self.new_id();
                if self.port.send(&route, qpn, &Message::Answer { id, delay_ns }.encode(), tag)? {
                    self.answering
                        .extend(datagram.stamp.map(|probe_stamp| (tag, Answering { id, route, qpn, probe_stamp })));
                }
                return Ok(());
            }
            Some(Message::Answer { id, delay_ns }) => (id, Some((came_at, datagram.stamp)), delay_ns),
            Some(Message::Delay { id, delay_ns }) => (id, None, Some(delay_ns)),
            Some(Message::Probe { .. }) | None => return Ok(()),
        };
        if let Some(flight) = self.flights.get_mut(&id) {
            flight.answer = flight.answer.or(answer);
            flight.peer_delay_ns = flight.peer_delay_ns.or(delay_ns);
            self.land(id, fates);
        }
        Ok(())
    }

    fn route_back(&mut self, heading: &Heading, path: u16) -> Option<Route> {
        if self.failed_routes.contains_key(heading) {
            return None;
        }
        let asked_at = Instant::now();
        let route = self.port.router.route(heading, path).ok();
        // One that fails at once, as while an address changes, costs nothing to try again.
        if route.is_none() && asked_at.elapsed() > LOST_AFTER / 10 && self.failed_routes.len() < MOST_FAILED_ROUTES {
            self.failed_routes.insert(*heading, Instant::now());
        }
        route
    }

    /// Ends a flight that has all its times.
    fn land(&mut self, id: u64, fates: &mut Vec<(T, Fate)>) {
        let Some(Flight {
            sent_at, sent_stamp, answer: Some((came_at, came_stamp)), peer_delay_ns: Some(peer_ns), ..
        }) = self.flights.get(&id)
        else {
            return;
        };
        let whole_ns = match (sent_stamp, came_stamp) {
            (Some(sent), Some(came)) => self.port.nanos_between(*sent, *came).unwrap_or(0).max(0) as u64,
            (None, Some(_)) => return,
            (_, None) => came_at.duration_since(*sent_at).as_nanos() as u64,
        };
        let is_exact = came_stamp.is_none() || *peer_ns <= LONGEST_TIMED_DELAY_NS;
        let time = ProbeTime { network_ns: is_exact.then(|| whole_ns.saturating_sub(*peer_ns)), peer_ns: *peer_ns };
        let is_true = whole_ns.max(*peer_ns) < 2 * LOST_AFTER.as_nanos() as u64;
        fates.extend(self.flights.remove(&id).map(|flight| (flight.tag, Fate::Answered(is_true.then_some(time)))));
    }
}
