//! The end that stays up, and serves one client at a time.

use std::net::IpAddr;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, MutexGuard, OnceLock, TryLockError};
use std::time::{Duration, Instant};

use ipnet::IpNet;
use socket2::Socket;

use super::link::{Link, Order, Terms};
use crate::control::{Control, Token, Visitor, Wire};
use crate::device::route::Selection;
use crate::error::{Error, Result, failed};
use crate::host::{memory, signals};
use crate::report::{Host, Outcome};
use crate::scenario::{Quota, Store};
use crate::units::format_duration;

/// Long enough for the last client's session to be cleared away.
const HANDOVER: Duration = Duration::from_millis(200);

pub enum Event<'a> {
    Dropped(Option<IpAddr>, &'a Error),
    Admitted(Option<IpAddr>, &'a [Host]),
    Measured(&'a Outcome),
    Ended(Option<IpAddr>, &'a Result<()>),
}

pub struct Server {
    pub selection: Selection,
    pub cpus: Option<Vec<usize>>,
    pub quota: Quota,
    pub store: Option<Store>,
    /// Empty for anyone.
    pub allowed: Vec<IpNet>,
    pub token: Option<Token>,
    pub once: bool,
    /// It serves any number of clients at a time.
    pub is_shared: bool,
}

type Log<'a> = &'a (dyn Fn(Event) + Sync);

impl Server {
    /// The most connections that may be in their opening exchange at once.
    pub const MOST_WAITING: usize = 64;

    /// For anyone, one at a time.
    pub fn new(selection: Selection, quota: Quota) -> Self {
        Self {
            selection,
            cpus: None,
            quota,
            store: None,
            allowed: Vec::new(),
            token: None,
            once: false,
            is_shared: false,
        }
    }

    /// Returns after a signal, or with the first session's ending if there is to be only one.
    pub fn serve(&self, listener: &Socket, log: Log) -> Result<()> {
        memory::use_one_heap();
        let seat = Mutex::new(());
        let open = AtomicUsize::new(0);
        let ending = OnceLock::new();
        let attend = |wire: Wire| {
            self.attend(wire, &seat, &ending, log);
            open.fetch_sub(1, Ordering::Relaxed);
        };
        std::thread::scope(|scope| {
            loop {
                if let Some(ending) = ending.get() {
                    return Result::clone(ending);
                }
                signals::check()?;
                let wire = match listener.accept() {
                    Ok((socket, _)) => Wire::new(socket),
                    Err(error) if error.kind() == std::io::ErrorKind::WouldBlock => continue,
                    // Such as having no descriptor left, which passes.
                    Err(_) => {
                        std::thread::sleep(Duration::from_millis(10));
                        continue;
                    }
                };
                let from = wire.peer_ip();
                if !self.allowed.is_empty() && !from.is_some_and(|ip| self.allowed.iter().any(|net| net.contains(&ip)))
                {
                    let error = failed!("this client's address is not in the server's --allow list");
                    log(Event::Dropped(from, &error));
                    Visitor::turn_away(wire, Some(error));
                } else if !self.is_shared && open.load(Ordering::Relaxed) >= Self::MOST_WAITING {
                    log(Event::Dropped(from, &failed!("{} connections are waiting already", Self::MOST_WAITING)));
                    Visitor::turn_away(wire, None);
                } else {
                    open.fetch_add(1, Ordering::Relaxed);
                    if let Err(error) =
                        std::thread::Builder::new().name("session".into()).spawn_scoped(scope, move || attend(wire))
                    {
                        open.fetch_sub(1, Ordering::Relaxed);
                        log(Event::Dropped(from, &failed!("cannot start a thread: {error}")));
                    }
                }
            }
        })
    }

    fn attend(&self, wire: Wire, seat: &Mutex<()>, last_ending: &OnceLock<Result<()>>, log: Log) {
        let from = wire.peer_ip();
        let longest_timeout = self.quota.time.max(Duration::from_secs(60));
        let visitor = match Visitor::receive(wire, self.token.as_ref(), longest_timeout, Visitor::PATIENCE) {
            Ok(visitor) => visitor,
            Err(error) => return log(Event::Dropped(from, &error)),
        };
        let own_seat = Mutex::new(());
        let Some(_seat) =
            take_seat(if self.is_shared { &own_seat } else { seat }).filter(|_| last_ending.get().is_none())
        else {
            return visitor.say_busy();
        };
        let terms = Terms {
            selection: self.selection.clone(),
            listed_cpus: self.cpus.clone(),
            quota: self.quota.clone(),
            store: self.store.clone(),
            gate: None,
            is_local: false,
        };
        let ending = visitor.admit().and_then(|control| host(control, terms, log));
        memory::release_free_heap();
        log(Event::Ended(from, &ending));
        if self.once {
            let _ = last_ending.set(ending);
        }
    }
}

fn take_seat(seat: &Mutex<()>) -> Option<MutexGuard<'_, ()>> {
    let deadline = Instant::now() + HANDOVER;
    loop {
        match seat.try_lock() {
            Ok(guard) => return Some(guard),
            Err(TryLockError::Poisoned(guard)) => return Some(guard.into_inner()),
            Err(TryLockError::WouldBlock) if Instant::now() >= deadline => return None,
            Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_millis(2)),
        }
    }
}

/// Does what one client asks, until it says goodbye.
pub(super) fn host(control: Control, terms: Terms, log: Log) -> Result<()> {
    let link = Link::as_server(control, terms)?;
    let control = link.session.control();
    let longest = link.session.quota.time;
    log(Event::Admitted(control.peer_ip, &link.hosts()));
    let mut failure = None;
    loop {
        let Order::Run(case) = control.guard(|| control.receive())? else { return failure.map_or(Ok(()), Err) };
        // A run of a known length was held to the limit beforehand, and needs time to set up and drain.
        let overdue = failed!(
            "the case has run for the server's limit of {}; restart it with a higher --max-time",
            format_duration(longest)
        );
        control.set_deadline(
            Instant::now()
                .checked_add(longest.saturating_add(case.params.known_time().min(control.timeout())))
                .map(|at| (at, overdue)),
        );
        match link.resolve(&case).and_then(|resolved| link.play(&resolved.case)) {
            Ok(outcome) => {
                failure = failure.or(outcome.error.as_ref().map(|error| failed!("{error}")));
                log(Event::Measured(&outcome));
            }
            Err(_) if control.take_refusal() => {}
            Err(error) => return Err(control.fail(error)),
        }
        control.set_deadline(None);
    }
}
