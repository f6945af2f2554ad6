//! An admitted connection. A thread of its own listens and sends heartbeats, so that a dead or
//! stopped peer is noticed in every phase, at no cost to the measuring threads.

use std::net::IpAddr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, Weak};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use device::host::facts::hostname;
use engine::Cancellation;
use model::advice;
use model::error::{Error, Kind, Result, Site, failed};
use model::plan::Role;
use model::units::format_duration;
use model::words::Term;
use serde::{Deserialize, Serialize};

use super::framing::{Frame, FrameKind};
use super::{FramedSocket, Message};

/// The ends send in turn, so no honest peer gets this many messages ahead.
const QUEUE: usize = 8;
/// How long an end that has failed waits for the other's abort.
const ABORT_TIMEOUT: Duration = Duration::from_millis(500);
/// How long it then waits for what the other had measured.
const LAST_TIMEOUT: Duration = Duration::from_secs(3);
/// A live peer may need this long to register much memory, whatever the timeout.
const MIN_REPLY_TIMEOUT: Duration = Duration::from_secs(60);
/// Long, since each wake-up may take a core from a measuring thread.
const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// This end has come as far as the step.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Ready;

crate::messages!(Ready);

/// What an end sends in an exchange, in place of its part, when it cannot run the case.
const REFUSAL: &str = "Refusal";
const ABORT: &str = "Abort";

type Probe = Box<dyn Fn() -> Result<()> + Send>;

/// How the peer's side ended.
enum PeerExit {
    Aborted(Error),
    Lost(Error),
}

struct Shared {
    /// `None` where the peer is another program.
    writer: Option<Mutex<FramedSocket>>,
    cancellation: Cancellation,
    timeout: Duration,
    peer_name: Site,
    probe: Mutex<Option<Probe>>,
    deadline: Mutex<Option<(Instant, Error)>>,
    peer_exit: OnceLock<PeerExit>,
    /// The cause that this end has sent to the peer.
    abort_sent: OnceLock<Error>,
    /// Set once the listener has ended, with the peer's last message if it sent one.
    last: OnceLock<Option<Frame>>,
    silence: Mutex<Silence>,
}

/// How long this end has gone without a heartbeat of its own.
struct Silence {
    /// `None` once the connection has ended.
    since: Option<Instant>,
    /// The last that the peer may have given up on, and when it ended.
    too_long: Option<(Duration, Instant)>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(|poisoned| poisoned.into_inner())
}

impl Shared {
    fn new(writer: Option<FramedSocket>, peer_name: Site, timeout: Duration) -> Arc<Self> {
        Arc::new(Self {
            writer: writer.map(Mutex::new),
            cancellation: Cancellation::default(),
            timeout,
            peer_name,
            probe: Mutex::new(None),
            deadline: Mutex::new(None),
            peer_exit: OnceLock::new(),
            abort_sent: OnceLock::new(),
            last: OnceLock::new(),
            silence: Mutex::new(Silence { since: Some(Instant::now()), too_long: None }),
        })
    }

    fn heartbeat(&self) -> Duration {
        (self.timeout / 4).min(Duration::from_secs(1))
    }

    fn end_silence(&self, next_since: Option<Instant>) {
        let mut silence = lock(&self.silence);
        let length = std::mem::replace(&mut silence.since, next_since).map(|since| since.elapsed());
        if let Some(length) = length.filter(|length| *length >= self.timeout) {
            silence.too_long = Some((length, Instant::now()));
        } else {
            silence.too_long.take_if(|(_, ended_at)| ended_at.elapsed() >= self.timeout);
        }
    }

    fn run_probe(&self) {
        if let Some(Err(error)) = lock(&self.probe).as_ref().map(|probe| probe()) {
            self.cancellation.cancel(error);
        }
    }

    fn write(&self, kind: FrameKind, name: &str, message: &impl Serialize, time_limit: Duration) -> Result<()> {
        let frame = Frame::new(kind, name, message)?;
        let writer = self.writer.as_ref().ok_or_else(|| failed!("the peer takes no such message"))?;
        lock(writer).write(&frame, Instant::now() + time_limit).map_err(|error| error.on(&self.peer_name))
    }

    fn send_abort(&self, cause: &Error) {
        if self.abort_sent.set(cause.clone()).is_ok() {
            let _ = self.write(FrameKind::Abort, ABORT, cause, ABORT_TIMEOUT);
        }
    }

    /// Returns the cause that the peer gave for stopping.
    fn listen(&self, socket: &mut FramedSocket, inbox: &mpsc::SyncSender<Frame>) -> Result<Error> {
        let heartbeat = self.heartbeat();
        let mut received_at = Instant::now();
        let mut heartbeat_at = Instant::now() + heartbeat;
        loop {
            while let Some(frame) = socket.take_frame()? {
                match frame.kind {
                    FrameKind::Heartbeat => {}
                    FrameKind::Abort => return frame.decode_as(ABORT).map(Error::received_from_peer),
                    FrameKind::Data | FrameKind::Last => {
                        self.cancellation.unread.fetch_add(1, Ordering::Relaxed);
                        inbox.try_send(frame).map_err(|_| failed!("it sends control messages out of turn"))?
                    }
                }
            }
            if socket.fill(heartbeat_at.min(received_at + self.timeout))? {
                received_at = Instant::now();
            } else if received_at.elapsed() >= self.timeout && !socket.fill(Instant::now())? {
                return Err(failed!([
                    "nothing was heard for ",
                    format_duration(self.timeout),
                    ": the process there is stopped, or the host or the link is down",
                    advice![". If it is only slow, raise ", Term::Timeout]
                ]));
            }
            if Instant::now() >= heartbeat_at {
                heartbeat_at = Instant::now() + heartbeat;
                self.end_silence(Some(Instant::now()));
                // A failure shows on the reading side, which can say more.
                let _ = self.write(FrameKind::Heartbeat, "", &(), heartbeat);
                self.run_probe();
                if let Some((_, error)) = lock(&self.deadline).take_if(|(deadline, _)| Instant::now() >= *deadline) {
                    self.cancellation.cancel(error.clone());
                    // This ends even a scenario that never checks for cancellation.
                    self.send_abort(&error);
                }
            }
        }
    }
}

fn await_last(socket: &mut FramedSocket) -> Option<Frame> {
    let deadline = Instant::now() + LAST_TIMEOUT;
    while Instant::now() < deadline {
        match socket.take_frame().ok()? {
            Some(frame) if frame.kind == FrameKind::Last => return Some(frame),
            Some(_) => {}
            None => _ = socket.fill(deadline).ok()?,
        }
    }
    None
}

pub struct Control {
    shared: Arc<Shared>,
    inbox: Mutex<mpsc::Receiver<Frame>>,
    listener: Option<JoinHandle<()>>,
    /// Ends a thread that has no socket to wait on.
    stop: Option<mpsc::Sender<()>>,
    role: Role,
    own_name: Site,
    refused: AtomicBool,
    pub local_ip: Option<IpAddr>,
    pub peer_ip: Option<IpAddr>,
}

/// Lets another thread end a session.
pub struct Stopper(Weak<Shared>, Site);

impl Stopper {
    pub fn stop(&self, cause: Error) {
        if let Some(shared) = self.0.upgrade() {
            let cause = cause.on(&self.1);
            shared.send_abort(&cause);
            shared.cancellation.cancel(cause);
        }
    }
}

impl Control {
    pub fn stopper(&self) -> Stopper {
        Stopper(Arc::downgrade(&self.shared), self.own_name.clone())
    }

    pub(super) fn start(mut socket: FramedSocket, role: Role, peer_hostname: &str, timeout: Duration) -> Result<Self> {
        let local_ip = socket.local_ip();
        let peer_ip = socket.peer_ip();
        let (sender, inbox) = mpsc::sync_channel(QUEUE);
        let peer_name = role.other().on(&peer_hostname.chars().take(64).collect::<String>());
        let shared = Shared::new(Some(socket.writer()?), peer_name, timeout);
        let for_listener = shared.clone();
        let listen = move || {
            let shared = for_listener;
            let ending = shared.listen(&mut socket, &sender);
            shared.end_silence(None);
            let (Ok(cause) | Err(cause)) = ending.clone();
            let cause = cause.on(&shared.peer_name);
            // Echoing tells an end that has failed that its peer has nothing to add.
            shared.send_abort(&cause);
            let _ = shared.peer_exit.set(if ending.is_ok() {
                PeerExit::Aborted(cause.clone())
            } else {
                PeerExit::Lost(cause.clone())
            });
            shared.cancellation.cancel(cause);
            // Waits end on the cause at once, and not when they next look.
            drop(sender);
            let _ = shared.last.set(ending.ok().and_then(|_| await_last(&mut socket)));
        };
        Self::with_thread(shared, inbox, role, [local_ip, peer_ip], listen)
    }

    /// For a peer that speaks another protocol. This only cancels the session: when the ports fail, or `check_peer` has
    /// failed twice, since such a peer may leave before its last message has been seen.
    pub fn without_messages(
        role: Role,
        ips: [Option<IpAddr>; 2],
        timeout: Duration,
        check_peer: impl Fn() -> Result<()> + Send + 'static,
    ) -> Result<Self> {
        let shared = Shared::new(None, role.other().on(&ips[1].map(|ip| ip.to_string()).unwrap_or_default()), timeout);
        let _ = shared.last.set(None);
        let (stop, stopped) = mpsc::channel();
        let for_watcher = shared.clone();
        let watch = move || {
            let mut earlier = Ok(());
            while stopped.recv_timeout(for_watcher.heartbeat()) == Err(RecvTimeoutError::Timeout) {
                for_watcher.run_probe();
                if let Err(cause) = std::mem::replace(&mut earlier, check_peer()) {
                    for_watcher.cancellation.cancel(cause);
                }
            }
        };
        let mut control = Self::with_thread(shared, mpsc::channel().1, role, ips, watch)?;
        control.stop = Some(stop);
        Ok(control)
    }

    fn with_thread(
        shared: Arc<Shared>,
        inbox: mpsc::Receiver<Frame>,
        role: Role,
        [local_ip, peer_ip]: [Option<IpAddr>; 2],
        listen: impl FnOnce() + Send + 'static,
    ) -> Result<Self> {
        let listener = std::thread::Builder::new().name("control".into()).spawn(listen);
        let listener = Some(listener.map_err(|error| failed!("cannot start a thread: {error}"))?);
        let inbox = Mutex::new(inbox);
        let own_name = role.on(&hostname());
        Ok(Self {
            shared,
            inbox,
            listener,
            stop: None,
            role,
            own_name,
            refused: AtomicBool::new(false),
            local_ip,
            peer_ip,
        })
    }

    /// How long this process was stopped, if that is why the peer has gone.
    pub fn own_pause(&self) -> Option<Duration> {
        let (silence, timeout) = (lock(&self.shared.silence), self.timeout());
        let ongoing = silence.since.map(|since| since.elapsed()).filter(|length| *length >= timeout);
        ongoing.or(silence.too_long.map(|(length, _)| length))
    }

    pub fn cancellation(&self) -> &Cancellation {
        &self.shared.cancellation
    }

    pub fn timeout(&self) -> Duration {
        self.shared.timeout
    }

    pub fn peer_name(&self) -> &Site {
        &self.shared.peer_name
    }

    pub fn own_name(&self) -> &Site {
        &self.own_name
    }

    pub fn stop_watching(&self) {
        *lock(&self.shared.probe) = None;
    }

    /// Cancels the session when `probe`, which is called with each heartbeat, fails.
    pub fn watch(&self, probe: impl Fn() -> Result<()> + Send + 'static) {
        *lock(&self.shared.probe) = Some(Box::new(probe));
    }

    /// Cancels the session at both ends, with the given cause at the given time, unless called again before.
    pub fn set_deadline(&self, deadline: Option<(Instant, Error)>) {
        *lock(&self.shared.deadline) = deadline.map(|(at, cause)| (at, cause.on(&self.own_name)));
    }

    pub fn send<T: Message>(&self, message: &T) -> Result<()> {
        self.shared.write(FrameKind::Data, T::NAME, message, self.timeout())
    }

    /// For a message that the peer should send soon.
    pub fn receive<T: Message>(&self) -> Result<T> {
        self.receive_frame(Some(self.reply_timeout()), &|| Ok(()))?.decode()
    }

    /// For a message that comes when the peer's run ends. The peer's own watchdog bounds the wait.
    pub fn await_end<T: Message>(&self) -> Result<T> {
        self.receive_while(None, &|| Ok(()))
    }

    /// Waits for at most `time_limit`, and as long as `check` passes.
    pub fn receive_while<T: Message>(&self, time_limit: Option<Duration>, check: &dyn Fn() -> Result<()>) -> Result<T> {
        self.receive_frame(time_limit, check)?.decode()
    }

    pub fn reply_timeout(&self) -> Duration {
        self.timeout().max(MIN_REPLY_TIMEOUT)
    }

    pub fn receive_within<T: Message>(&self, time: Duration) -> Result<Option<T>> {
        self.frame_within(time)?.map(|frame| frame.decode()).transpose()
    }

    fn receive_frame(&self, time_limit: Option<Duration>, check: &dyn Fn() -> Result<()>) -> Result<Frame> {
        let started = Instant::now();
        loop {
            if let Some(frame) = self.frame_within(POLL_INTERVAL)? {
                return Ok(frame);
            }
            check()?;
            if let Some(limit) = time_limit
                && started.elapsed() > limit
            {
                return Err(
                    failed!("it is alive, but has not answered for {}", format_duration(limit)).on(self.peer_name())
                );
            }
        }
    }

    fn frame_within(&self, time: Duration) -> Result<Option<Frame>> {
        // A peer that always answers at once must not keep Ctrl-C from being noticed.
        device::host::signals::check()?;
        match lock(&self.inbox).recv_timeout(time) {
            Ok(frame) => {
                self.cancellation().unread.fetch_sub(1, Ordering::Relaxed);
                Ok(Some(frame))
            }
            Err(RecvTimeoutError::Timeout | RecvTimeoutError::Disconnected) => {
                self.cancellation().check().map(|()| None)
            }
        }
    }

    /// Each end gives its part of a set-up step and gets the other's. When either finds the case
    /// unsupported, both fail with that reason and stay in step.
    pub fn exchange<T: Message>(&self, ours: Result<T>) -> Result<T> {
        let ours = ours.map_err(|error| error.on(&self.own_name));
        match &ours {
            Ok(part) => self.send(part)?,
            Err(error) if error.kind() == Kind::Unsupported => {
                self.shared.write(FrameKind::Data, REFUSAL, error, self.timeout())?
            }
            Err(error) => return Err(error.clone()),
        }
        let frame = self.receive_frame(Some(self.reply_timeout()), &|| Ok(()))?;
        let refusal = frame.decode_as::<Error>(REFUSAL).ok();
        self.refused.store(ours.is_err() || refusal.is_some(), Ordering::Relaxed);
        match (ours, refusal) {
            (Err(error), refusal) if self.role == Role::Client || refusal.is_none() => Err(error),
            (_, Some(refusal)) => Err(refusal.received_from_peer().with_kind(Kind::Unsupported)),
            (_, None) => frame.decode(),
        }
    }

    /// As [`Self::exchange`], for a step that makes something to keep, of which the peer learns a part.
    pub fn exchange_part<K, T: Message>(&self, ours: Result<K>, part: impl FnOnce(&K) -> T) -> Result<(K, T)> {
        let theirs = self.exchange(ours.as_ref().map(part).map_err(Error::clone))?;
        Ok((ours?, theirs))
    }

    /// Returns when both ends have come this far.
    pub fn barrier(&self) -> Result<()> {
        self.exchange(Ok(Ready)).map(drop)
    }

    /// This end's half of an exchange of any message, when it has only a refusal to give.
    pub fn refuse(&self, cause: Error) -> Error {
        self.exchange::<Ready>(Err(cause.clone())).err().unwrap_or(cause)
    }

    /// Whether the last error was a refusal that both ends know of, so that the next case can run. Forgets it.
    pub fn take_refusal(&self) -> bool {
        self.refused.swap(false, Ordering::Relaxed)
    }

    /// Ends the session, and returns the cause that both ends report. Call this before destroying
    /// queues, or the peer may blame their loss.
    pub fn fail(&self, error: Error) -> Error {
        // A port that has gone down explains whatever failed on it.
        let health = lock(&self.shared.probe).as_ref().filter(|_| error.kind() == Kind::Failed).map(|probe| probe());
        let ours = health.and_then(Result::err).unwrap_or(error).on(&self.own_name);
        if self.shared.writer.is_none() {
            return ours;
        }
        self.shared.send_abort(&ours);
        let deadline = Instant::now() + ABORT_TIMEOUT;
        while self.shared.peer_exit.get().is_none() && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(1));
        }
        match (self.shared.peer_exit.get(), self.shared.abort_sent.get()) {
            _ if ours.kind() == Kind::Interrupted => ours,
            (Some(PeerExit::Lost(cause)), _) if ours.kind() == Kind::Failed => cause.clone(),
            // When both fail at once, the client's cause stands.
            (Some(PeerExit::Aborted(cause)), _) if self.role == Role::Server => cause.clone(),
            (_, abort_sent) => abort_sent.cloned().unwrap_or(ours),
        }
    }

    /// As [`Self::fail`], without waiting for the peer's cause.
    pub fn abort(&self, error: Error) {
        self.shared.send_abort(&error.on(&self.own_name));
    }

    /// Once the session has failed, tells the peer what this end had measured.
    pub fn send_last<T: Message>(&self, message: &T) {
        if self.shared.abort_sent.get().is_some() {
            let _ = self.shared.write(FrameKind::Last, T::NAME, message, ABORT_TIMEOUT);
        }
    }

    /// What the peer sent with [`Self::send_last`], or had sent in turn just before. `None` if it has
    /// gone without, or `deadline` passes.
    pub fn receive_last<T: Message>(&self, deadline: Instant) -> Option<T> {
        while self.shared.last.get().is_none() && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(1));
        }
        let unread = lock(&self.inbox).try_iter().find_map(|frame| frame.decode().ok());
        unread.or_else(|| self.shared.last.get()?.as_ref()?.decode().ok())
    }

    /// How long to wait for last messages, from now.
    pub fn last_deadline(&self) -> Instant {
        Instant::now() + LAST_TIMEOUT.min(self.timeout())
    }

    pub fn takes_messages(&self) -> bool {
        self.shared.writer.is_some()
    }

    pub fn is_refused(&self) -> bool {
        self.refused.load(Ordering::Relaxed)
    }
}

impl Drop for Control {
    fn drop(&mut self) {
        self.stop = None;
        self.shared.writer.iter().for_each(|writer| lock(writer).close());
        if let Some(listener) = self.listener.take() {
            let _ = listener.join();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::workload::messages::PollingCore;
    use model::error::unsupported;

    fn both<T: Send>(client: impl FnOnce(Control) -> T, server: impl FnOnce(Control) -> T + Send) -> (T, T) {
        let (near, far) = FramedSocket::pair().unwrap();
        let start = |socket, role| Control::start(socket, role, "peer", Duration::from_secs(5)).unwrap();
        std::thread::scope(|scope| {
            let far = scope.spawn(|| server(start(far, Role::Server)));
            (client(start(near, Role::Client)), far.join().unwrap())
        })
    }

    #[test]
    fn a_refusal_reaches_both_ends_and_leaves_them_in_step() {
        let step = |first: Result<usize>, second: usize| {
            move |control: Control| {
                let exchange = |core: Result<usize>| control.exchange(core.map(PollingCore)).map(|core| core.0);
                (exchange(first).unwrap_err(), control.take_refusal(), exchange(Ok(second)))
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
        let waits = |control: Control| control.fail(control.receive::<Ready>().unwrap_err());
        let (client, server) = both(waits, |control| control.fail(failed!("broken")));
        assert!(client == server && client.to_string().starts_with("on the server"), "{client}");
    }
}
