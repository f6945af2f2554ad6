//! One end of a pass over some paths. The two ends send their rounds in step, so that neither overruns the other's
//! receives, and each keeps the times of what arrives.

use std::time::{Duration, Instant};

use device::verbs::{DATAGRAM_BYTES, DatagramPort, Route};
use model::error::{Result, failed};
use model::stats::paths::{Arrival, Pass};

/// So many that not all of a round are lost.
const SMALLEST_ROUND: usize = 32;
const FEWEST_ROUNDS: u32 = 8;
/// On a busy host these take longer, and fewer could not tell a bad path from chance.
const FEWEST_PACKETS: usize = 1500;
const MOST_PACKETS: usize = 1 << 15;
const SENDING_TIME: Duration = Duration::from_millis(400);
/// A packet that comes this long after the last round counts as lost.
const LATEST: Duration = Duration::from_millis(150);

/// An end may be this far behind in its polling.
pub fn receives_for(paths: u32) -> u32 {
    4 * paths.max(2 * SMALLEST_ROUND as u32)
}

struct Packet {
    /// The receiver's, and another in each pass.
    ticket: u64,
    round: u32,
    path: u16,
    is_last_round: bool,
    sent_ns: u64,
}

impl Packet {
    fn encode(&self) -> [u8; DATAGRAM_BYTES] {
        crate::words::encode([
            self.ticket,
            self.round.into(),
            self.path.into(),
            self.is_last_round.into(),
            self.sent_ns,
        ])
    }

    fn decode(bytes: &[u8; DATAGRAM_BYTES]) -> Self {
        let [ticket, round, path, is_last_round, sent_ns] = crate::words::decode(bytes);
        Self { ticket, round: round as u32, path: path as u16, is_last_round: is_last_round != 0, sent_ns }
    }
}

/// Where one end's packets go, or come from.
pub struct Way {
    pub ticket: u64,
    /// Not empty.
    pub paths: Vec<u16>,
}

pub struct Rounds {
    out: Way,
    back: Way,
    started: Instant,
    /// How many have been begun, and what is left of the newest.
    begun: u32,
    unsent: Vec<u16>,
    is_last: bool,
    /// How many the far end has begun, and whether that is all.
    heard: u32,
    has_heard_last: bool,
    first_heard_at: Option<Instant>,
    progress_at: Instant,
    patience: Duration,
    arrivals: Vec<Arrival>,
}

impl Rounds {
    /// `patience` is how long the far end may be silent.
    pub fn new(mut out: Way, mut back: Way, patience: Duration) -> Self {
        for way in [&mut out, &mut back] {
            way.paths = way.paths.repeat(SMALLEST_ROUND.div_ceil(way.paths.len()));
        }
        let now = Instant::now();
        Self {
            out,
            back,
            started: now,
            begun: 0,
            unsent: Vec::new(),
            is_last: false,
            heard: 0,
            has_heard_last: false,
            first_heard_at: None,
            progress_at: now,
            patience,
            arrivals: Vec::new(),
        }
    }

    fn now_ns(&self) -> u64 {
        self.started.elapsed().as_nanos() as u64
    }

    /// Takes what has arrived, and sends one packet if one is due. Returns whether there was anything to do.
    pub fn turn(&mut self, port: &mut DatagramPort, routes: &[Route], far_qpn: u32) -> Result<bool> {
        let mut has_worked = false;
        while port.departure()?.is_some() {}
        while let Some(datagram) = port.receive()? {
            let Packet { ticket, round, path, is_last_round, sent_ns } = Packet::decode(&datagram.bytes);
            if ticket != self.back.ticket || round > self.begun {
                continue;
            }
            if self.arrivals.len() >= self.back.paths.len() * (self.begun as usize + 1) {
                return Err(failed!("more datagrams arrive than were sent"));
            }
            self.arrivals.push(Arrival { path, sent_ns: sent_ns as i64, received_ns: self.now_ns() as i64 });
            if round >= self.heard {
                (self.heard, self.has_heard_last, self.progress_at) = (round + 1, is_last_round, Instant::now());
                self.first_heard_at.get_or_insert(self.progress_at);
            }
            has_worked = true;
        }
        if self.unsent.is_empty() && !self.is_last && (self.heard >= self.begun || self.has_heard_last) {
            self.begin_round();
        }
        if let Some(&path) = self.unsent.last() {
            let (ticket, round, is_last_round) = (self.out.ticket, self.begun - 1, self.is_last);
            let packet = Packet { ticket, round, path, is_last_round, sent_ns: self.now_ns() };
            let route = routes.get(usize::from(path)).ok_or_else(|| failed!("the peer asks for a path too many"))?;
            if port.send(route, far_qpn, &packet.encode(), 0)? {
                self.unsent.pop();
                (self.progress_at, has_worked) = (Instant::now(), true);
            }
        }
        Ok(has_worked)
    }

    fn begin_round(&mut self) {
        self.begun += 1;
        let packets = self.begun as usize * self.out.paths.len();
        let is_time_up = self.first_heard_at.is_some_and(|first| first.elapsed() >= SENDING_TIME);
        let has_enough =
            self.begun >= FEWEST_ROUNDS && packets >= if is_time_up { FEWEST_PACKETS } else { MOST_PACKETS };
        self.is_last = self.has_heard_last || has_enough;
        // A path's place in its round would show as its delay.
        self.unsent.clone_from(&self.out.paths);
        fastrand::shuffle(&mut self.unsent);
    }

    /// `None` while it goes on. Ask only after a turn that found nothing to do, so that a stopped process loses nothing.
    pub fn ending(&mut self, asked_at: Instant, is_software: bool) -> Option<Result<Pass>> {
        let quiet = asked_at.saturating_duration_since(self.progress_at);
        if !self.is_last || !self.unsent.is_empty() || !self.has_heard_last {
            let seen = if self.heard == 0 { "no datagram arrived" } else { "datagrams stopped arriving" };
            return (quiet > self.patience).then(|| Err(failed!("{seen}")));
        }
        let has_all = self.arrivals.len() >= self.back.paths.len() * self.heard as usize;
        (has_all || quiet > LATEST).then(|| Ok(Pass::of(&self.back.paths, self.heard, &mut self.arrivals, is_software)))
    }
}
