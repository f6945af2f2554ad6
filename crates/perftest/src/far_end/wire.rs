//! A control connection to perftest, over TCP or rdma_cm. The ends take turns: the client sends and then reads,
//! and the server reads and then sends. perftest reads each message with one call, so each is sent with one.

use std::net::IpAddr;
use std::time::{Duration, Instant};

use device::Deadline;
use device::host::clock::{Clock, Ticks};
use device::host::signals;
use device::verbs::CmStream;
use link::control::FramedSocket;
use model::error::{Error, Reason, Result, failed};
use model::plan::Role;
use model::units::format_duration;

use super::messages::{BandwidthRow, Keys, Version, big_endian};

/// Far more than any message.
const MOST_UNREAD: usize = 4096;
const POLL_INTERVAL: Duration = Duration::from_millis(100);

pub enum Medium {
    Tcp(FramedSocket),
    Cm(Box<CmStream>),
    /// The peer's messages, and those that this end has sent.
    Recorded(std::collections::VecDeque<Vec<u8>>, Vec<Vec<u8>>),
}

/// Called while a message is awaited, in place of the timeout. It fails to end the wait, or says how long to sleep.
pub type Waiting<'a> = &'a mut dyn FnMut() -> Result<Duration>;

pub struct Wire {
    pub medium: Medium,
    role: Role,
    pub timeout: Duration,
    unread: Vec<u8>,
    is_closed: bool,
    pub version: Version,
    pub local_ip: Option<IpAddr>,
    pub peer_ip: Option<IpAddr>,
    /// Just before this end's last message. The peer did nothing that follows from it before then.
    pub sent_at: Ticks,
    /// For the last exchanges after a signal.
    pub outlasts_signal: bool,
}

impl Wire {
    pub fn new(medium: Medium, role: Role, timeout: Duration, ips: [Option<IpAddr>; 2]) -> Self {
        let [local_ip, peer_ip] = ips;
        let version = Version::NEWEST;
        Self {
            medium,
            role,
            timeout,
            unread: Vec::new(),
            is_closed: false,
            version,
            local_ip,
            peer_ip,
            sent_at: 0,
            outlasts_signal: false,
        }
    }

    pub fn with_version(self, version: Version) -> Self {
        Self { version, ..self }
    }

    /// A server answers with the client's version, so that the client does as that version does.
    pub fn exchange_versions(mut self) -> Result<Self> {
        if self.role == Role::Client {
            self.send(&Version::NEWEST.encode(true))?;
        }
        let theirs = self.receive(|unread| Some(Version::LEN).filter(|len| unread.len() >= *len), None)?;
        self.version = Version::decode(&theirs).ok_or_else(|| failed!("the peer is neither perftest nor rdmabench"))?;
        if self.role == Role::Server {
            self.send(&if self.version < Version::NEWEST { self.version } else { Version::NEWEST }.encode(false))?;
        }
        Ok(self)
    }

    pub fn uses_cm(&self) -> bool {
        matches!(self.medium, Medium::Cm(_))
    }

    fn closed(&self) -> Error {
        failed!("perftest closed the control connection: it failed or was killed. Look at its output")
            .because(Reason::PeerLeft)
    }

    fn send(&mut self, message: &[u8]) -> Result<()> {
        self.sent_at = Clock::get().now();
        let check = || if self.outlasts_signal { Ok(()) } else { signals::check() };
        let sent = match &mut self.medium {
            Medium::Tcp(socket) => socket.write_bytes(message, Instant::now() + self.timeout),
            Medium::Cm(stream) => stream.send(message, &Deadline::after(self.timeout, &check)),
            Medium::Recorded(_, sent) => {
                sent.push(message.into());
                Ok(())
            }
        };
        sent.map_err(|error| if self.is_closed_within(POLL_INTERVAL) { self.closed() } else { error })
    }

    fn fill(&mut self, time: Duration) {
        if self.is_closed {
            return;
        }
        let is_open = match &mut self.medium {
            Medium::Tcp(socket) => {
                socket.take_bytes(Instant::now() + time).map(|bytes| self.unread.extend(bytes)).is_ok()
            }
            Medium::Cm(stream) => stream.receive_within(time, &mut self.unread).unwrap_or(false),
            Medium::Recorded(theirs, _) => theirs.pop_front().map(|message| self.unread.extend(message)).is_some(),
        };
        self.is_closed = !is_open || self.unread.len() > MOST_UNREAD;
    }

    /// Whether the peer waits for an answer, or has gone.
    pub fn has_news(&mut self) -> bool {
        self.fill(Duration::ZERO);
        self.is_closed || !self.unread.is_empty()
    }

    pub fn is_closed_within(&mut self, time: Duration) -> bool {
        let deadline = Instant::now() + time;
        loop {
            self.fill(deadline.saturating_duration_since(Instant::now()).min(POLL_INTERVAL));
            if self.is_closed || Instant::now() >= deadline || signals::check().is_err() {
                return self.is_closed;
            }
        }
    }

    /// Fails once the peer has gone.
    pub fn check_open(&mut self) -> Result<()> {
        if self.is_closed_within(Duration::ZERO) { Err(self.closed()) } else { Ok(()) }
    }

    /// `len_of` gives the length of the message, once all of it is there.
    fn receive(&mut self, len_of: impl Fn(&[u8]) -> Option<usize>, mut waiting: Option<Waiting>) -> Result<Vec<u8>> {
        let deadline = Instant::now() + self.timeout;
        loop {
            if let Some(len) = len_of(&self.unread) {
                return Ok(self.unread.drain(..len).collect());
            } else if self.is_closed {
                return Err(self.closed());
            } else if waiting.is_none() && Instant::now() >= deadline {
                return Err(failed!("perftest has not answered for {}", format_duration(self.timeout)));
            }
            if !self.outlasts_signal {
                signals::check()?;
            }
            let time = waiting.as_mut().map_or(Ok(POLL_INTERVAL), |waiting| waiting())?;
            self.fill(time);
        }
    }

    /// `ours` is given the client's message at the server.
    fn take_turns(
        &mut self,
        len_of: impl Fn(&[u8]) -> Option<usize>,
        waiting: Option<Waiting>,
        ours: impl FnOnce(Option<&[u8]>) -> Vec<u8>,
    ) -> Result<Vec<u8>> {
        if self.role == Role::Client {
            return self.send(&ours(None)).and_then(|()| self.receive(len_of, waiting));
        }
        let theirs = self.receive(len_of, waiting)?;
        self.send(&ours(Some(&theirs))).map(|()| theirs)
    }

    fn exchange_fixed(&mut self, ours: &[u8], waiting: Option<Waiting>) -> Result<Vec<u8>> {
        // A longer message shows that the ends are out of step.
        let theirs =
            self.take_turns(|unread| Some(unread.len()).filter(|len| *len >= ours.len()), waiting, |_| ours.into())?;
        match theirs.len() == ours.len() {
            true => Ok(theirs),
            false => Err(failed!("perftest is at another step of its protocol")),
        }
    }

    /// For a message as long as this end's.
    pub fn exchange(&mut self, ours: &[u8]) -> Result<Vec<u8>> {
        self.exchange_fixed(ours, None)
    }

    /// For a message whose tail depends on how perftest was built. A server answers at the client's length.
    pub fn exchange_at_least(&mut self, ours: &[u8], least: usize) -> Result<Vec<u8>> {
        let answer = |theirs: Option<&[u8]>| {
            let mut answer = ours.to_vec();
            answer.resize(theirs.map_or(ours.len(), <[u8]>::len), 0);
            answer
        };
        let theirs = self.take_turns(|unread| Some(unread.len()).filter(|len| *len >= least), None, answer)?;
        if self.role == Role::Client && theirs.len() != ours.len() {
            return Err(failed!(
                "this perftest was built without libmlx5, and so can only be the client; swap the ends"
            ));
        }
        Ok(theirs)
    }

    pub fn exchange_keys(&mut self, ours: Keys, waiting: Option<Waiting>) -> Result<Keys> {
        if self.uses_cm() {
            let len = Keys::binary_len(self.version);
            let whole = |unread: &[u8]| Some(unread.len()).filter(|len| *len > 0);
            let answer = |theirs: Option<&[u8]>| ours.to_binary(theirs.map_or(len, <[u8]>::len).clamp(56, 64));
            return Keys::from_binary(&self.take_turns(whole, waiting, answer)?);
        }
        let text_len = |unread: &[u8]| {
            // Version 6.06 sends a word more before it closes.
            let end = unread.iter().position(|byte| *byte == 0).map(|at| at + 1);
            end.or(Some(unread.len()).filter(|len| *len >= Keys::LONGEST_TEXT))
        };
        Keys::from_text(&self.take_turns(text_len, waiting, |_| ours.to_text())?)
    }

    pub fn exchange_rows(&mut self, ours: BandwidthRow, waiting: Waiting) -> Result<BandwidthRow> {
        let mut words = ours.to_words();
        for word in &mut words {
            *word = big_endian(&self.exchange_fixed(&word.to_be_bytes(), Some(&mut *waiting))?);
        }
        Ok(BandwidthRow::from_words(words))
    }
}
