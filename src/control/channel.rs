//! An admitted connection. A thread of its own listens and sends heartbeats, so that a dead or
//! stopped peer is noticed in every phase, at no cost to the measuring threads.

use std::net::IpAddr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Wire;
use super::wire::{Frame, Tag};
use crate::engine::Alarm;
use crate::error::{Error, Kind, Result, failed};
use crate::host::facts::hostname;
use crate::plan::Role;
use crate::units::format_duration;

/// The ends talk in turn, so a longer queue than this is abuse.
const QUEUE: usize = 8;
/// How long an end that has failed waits to hear the other's side of it.
const LAST_WORD: Duration = Duration::from_millis(500);
/// A live peer may need this long to register much memory, whatever the timeout.
const LEAST_PATIENCE: Duration = Duration::from_secs(60);
/// Rare, since each look may take a core from a measuring thread.
const GLANCE: Duration = Duration::from_millis(100);

type Probe = Box<dyn Fn() -> Result<()> + Send>;

/// How the peer's side ended.
enum Parting {
    Aborted(Error),
    Lost(Error),
}

struct Shared {
    writer: Mutex<Wire>,
    alarm: Alarm,
    timeout: Duration,
    peer_name: String,
    probe: Mutex<Option<Probe>>,
    deadline: Mutex<Option<(Instant, Error)>>,
    parting: OnceLock<Parting>,
    /// The cause that this end has told the peer.
    told: OnceLock<Error>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(|poisoned| poisoned.into_inner())
}

impl Shared {
    fn write(&self, tag: Tag, message: &impl Serialize, patience: Duration) -> Result<()> {
        let frame = Frame::new(tag, message)?;
        lock(&self.writer).write(&frame, Instant::now() + patience).map_err(|error| error.on(&self.peer_name))
    }

    fn tell(&self, cause: &Error) {
        if self.told.set(cause.clone()).is_ok() {
            let _ = self.write(Tag::Abort, cause, LAST_WORD);
        }
    }

    /// Returns the cause that the peer gave for stopping.
    fn listen(&self, wire: &mut Wire, inbox: &mpsc::SyncSender<Frame>) -> Result<Error> {
        let pulse = (self.timeout / 4).min(Duration::from_secs(1));
        let mut heard_at = Instant::now();
        let mut beat_at = Instant::now() + pulse;
        loop {
            while let Some(frame) = wire.take_frame()? {
                match frame.tag {
                    Tag::Heartbeat => {}
                    Tag::Abort => return frame.decode().map(Error::heard),
                    Tag::Data => inbox.try_send(frame).map_err(|_| failed!("it sends control messages out of turn"))?,
                }
            }
            if wire.fill(beat_at.min(heard_at + self.timeout))? {
                heard_at = Instant::now();
            } else if heard_at.elapsed() >= self.timeout && !wire.fill(Instant::now())? {
                return Err(failed!(
                    "nothing was heard for {}: the process there is stopped, or the host or the link is down. \
                     If it is only slow, raise --timeout",
                    format_duration(self.timeout)
                ));
            }
            if Instant::now() >= beat_at {
                beat_at = Instant::now() + pulse;
                // A failure shows on the reading side, which can say more.
                let _ = self.write(Tag::Heartbeat, &(), pulse);
                if let Some(Err(error)) = lock(&self.probe).as_ref().map(|probe| probe()) {
                    self.alarm.raise(error);
                }
                if let Some((_, error)) = lock(&self.deadline).take_if(|(deadline, _)| Instant::now() >= *deadline) {
                    self.alarm.raise(error);
                }
            }
        }
    }
}

pub struct Control {
    shared: Arc<Shared>,
    inbox: Mutex<mpsc::Receiver<Frame>>,
    listener: Option<JoinHandle<()>>,
    role: Role,
    own_name: String,
    refused: AtomicBool,
    pub local_ip: Option<IpAddr>,
    pub peer_ip: Option<IpAddr>,
}

impl Control {
    pub(super) fn start(mut wire: Wire, role: Role, peer_hostname: &str, timeout: Duration) -> Result<Self> {
        let local_ip = wire.local_ip();
        let peer_ip = wire.peer_ip();
        let (sender, inbox) = mpsc::sync_channel(QUEUE);
        let shared = Arc::new(Shared {
            writer: Mutex::new(wire.writer()?),
            alarm: Alarm::default(),
            timeout,
            peer_name: role.other().on(&peer_hostname.chars().take(64).collect::<String>()),
            probe: Mutex::new(None),
            deadline: Mutex::new(None),
            parting: OnceLock::new(),
            told: OnceLock::new(),
        });
        let for_listener = shared.clone();
        let listen = move || {
            let shared = for_listener;
            let ending = shared.listen(&mut wire, &sender);
            let (Ok(cause) | Err(cause)) = ending.clone();
            let cause = cause.on(&shared.peer_name);
            // Echoing tells an end that has failed that its peer has nothing to add.
            shared.tell(&cause);
            let _ = shared.parting.set(if ending.is_ok() {
                Parting::Aborted(cause.clone())
            } else {
                Parting::Lost(cause.clone())
            });
            shared.alarm.raise(cause);
        };
        let listener = std::thread::Builder::new().name("control".into()).spawn(listen);
        let listener = Some(listener.map_err(|error| failed!("cannot start a thread: {error}"))?);
        let inbox = Mutex::new(inbox);
        let own_name = role.on(&hostname());
        Ok(Self { shared, inbox, listener, role, own_name, refused: AtomicBool::new(false), local_ip, peer_ip })
    }

    pub fn alarm(&self) -> &Alarm {
        &self.shared.alarm
    }

    pub fn timeout(&self) -> Duration {
        self.shared.timeout
    }

    pub fn peer_name(&self) -> &str {
        &self.shared.peer_name
    }

    /// Raises the alarm when `probe`, which is called with each heartbeat, fails.
    pub fn watch(&self, probe: impl Fn() -> Result<()> + Send + 'static) {
        *lock(&self.shared.probe) = Some(Box::new(probe));
    }

    /// Raises the alarm with the given cause at the given time, unless called again before.
    pub fn set_deadline(&self, deadline: Option<(Instant, Error)>) {
        *lock(&self.shared.deadline) = deadline;
    }

    pub fn send(&self, message: &impl Serialize) -> Result<()> {
        self.shared.write(Tag::Data, message, self.timeout())
    }

    /// For a message that the peer owes soon.
    pub fn receive<T: DeserializeOwned>(&self) -> Result<T> {
        let patience = self.timeout().max(LEAST_PATIENCE);
        let deadline = Instant::now() + patience;
        self.receive_while(|| match Instant::now() < deadline {
            true => Ok(()),
            false => {
                Err(failed!("it is alive, but has not answered for {}", format_duration(patience)).on(self.peer_name()))
            }
        })
    }

    /// For a message that comes when the peer's run ends. The peer's own watchdog bounds that.
    pub fn await_end<T: DeserializeOwned>(&self) -> Result<T> {
        self.receive_while(|| Ok(()))
    }

    pub fn receive_while<T: DeserializeOwned>(&self, mut go_on: impl FnMut() -> Result<()>) -> Result<T> {
        loop {
            if let Some(message) = self.receive_within(GLANCE)? {
                return Ok(message);
            }
            go_on()?;
        }
    }

    pub fn receive_within<T: DeserializeOwned>(&self, time: Duration) -> Result<Option<T>> {
        match lock(&self.inbox).recv_timeout(time) {
            Ok(frame) => frame.decode().map(Some),
            Err(RecvTimeoutError::Timeout | RecvTimeoutError::Disconnected) => self.alarm().check().map(|()| None),
        }
    }

    /// Each end gives its part of a set-up step and gets the other's. When either finds the case
    /// unsupported, both fail with that reason and stay in step.
    pub fn exchange<T: Serialize + DeserializeOwned>(&self, ours: Result<T>) -> Result<T> {
        let ours = ours.map_err(|error| error.on(&self.own_name));
        if let Err(error) = &ours
            && error.kind() != Kind::Unsupported
        {
            return Err(error.clone());
        }
        self.send(&ours)?;
        let theirs = self.receive::<Result<T>>()?.map_err(|error| error.heard().with_kind(Kind::Unsupported));
        self.refused.store(ours.is_err() || theirs.is_err(), Ordering::Relaxed);
        match (ours, theirs) {
            (Err(error), theirs) if self.role == Role::Client || theirs.is_ok() => Err(error),
            (_, theirs) => theirs,
        }
    }

    /// As [`Self::exchange`], for a step that makes something to keep, of which the peer learns a part.
    pub fn trade<K, T: Serialize + DeserializeOwned>(
        &self,
        ours: Result<K>,
        part: impl FnOnce(&K) -> T,
    ) -> Result<(K, T)> {
        let theirs = self.exchange(ours.as_ref().map(part).map_err(Error::clone))?;
        Ok((ours?, theirs))
    }

    /// Returns when both ends have come this far.
    pub fn meet(&self) -> Result<()> {
        self.exchange(Ok(()))
    }

    /// Whether the last error was a refusal that both ends know of, so that the next case can run.
    pub fn take_refusal(&self) -> bool {
        self.refused.swap(false, Ordering::Relaxed)
    }

    /// Ends the session, and returns the cause that both ends report. Call this before destroying
    /// queues, or the peer may blame their loss.
    pub fn fail(&self, error: Error) -> Error {
        // A port that has gone down explains whatever failed on it.
        let health = lock(&self.shared.probe).as_ref().filter(|_| error.kind() == Kind::Failed).map(|probe| probe());
        let ours = health.and_then(Result::err).unwrap_or(error).on(&self.own_name);
        self.shared.tell(&ours);
        let deadline = Instant::now() + LAST_WORD;
        while self.shared.parting.get().is_none() && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(1));
        }
        match (self.shared.parting.get(), self.shared.told.get()) {
            _ if ours.kind() == Kind::Interrupted => ours,
            (Some(Parting::Lost(cause)), _) if ours.kind() == Kind::Failed => cause.clone(),
            // When both fail at once, the client's cause stands.
            (Some(Parting::Aborted(cause)), _) if self.role == Role::Server => cause.clone(),
            (_, told) => told.cloned().unwrap_or(ours),
        }
    }

    /// Runs a step that has live queues around it. See [`Self::fail`].
    pub fn guard<T>(&self, step: impl FnOnce() -> Result<T>) -> Result<T> {
        step().map_err(|error| if self.refused.load(Ordering::Relaxed) { error } else { self.fail(error) })
    }
}

impl Drop for Control {
    fn drop(&mut self) {
        lock(&self.shared.writer).close();
        if let Some(listener) = self.listener.take() {
            let _ = listener.join();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::error::unsupported;

    fn both<T: Send>(client: impl FnOnce(Control) -> T, server: impl FnOnce(Control) -> T + Send) -> (T, T) {
        let (near, far) = Wire::pair().unwrap();
        let start = |wire, role| Control::start(wire, role, "peer", Duration::from_secs(5)).unwrap();
        std::thread::scope(|scope| {
            let far = scope.spawn(|| server(start(far, Role::Server)));
            (client(start(near, Role::Client)), far.join().unwrap())
        })
    }

    #[test]
    fn a_refusal_reaches_both_ends_and_leaves_them_in_step() {
        let step = |first: Result<u32>, second: u32| {
            move |control: Control| {
                (control.exchange(first).unwrap_err(), control.take_refusal(), control.exchange(Ok(second)))
            }
        };
        let (client, server) = both(step(Ok(1), 2), step(Err(unsupported!("too deep")), 3));
        assert_eq!(client.0, server.0);
        assert_eq!((client.1, client.2, server.1, server.2), (true, Ok(3), true, Ok(2)));
    }

    #[test]
    fn both_ends_give_one_cause() {
        let (client, server) =
            both(|control| control.fail(failed!("first")), |control| control.fail(failed!("second")));
        assert_eq!(client, server);
        let waits = |control: Control| control.fail(control.receive::<u32>().unwrap_err());
        let (client, server) = both(waits, |control| control.fail(failed!("broken")));
        assert!(client == server && client.to_string().starts_with("on the server"), "{client}");
    }
}
