//! The end that stays up.

use std::net::IpAddr;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use device::PortSelection;
use device::host::{heap, signals};
use ipnet::IpNet;
use model::error::{Error, Result, failed};
use model::plan::ServerGpu;
use model::report::{Host, Outcome, Status};
use model::units::format_duration;
use socket2::Socket;

use super::clients::Clients;
use super::link::{EndConfig, Link};
use crate::control::messages::{Request, RunRequest};
use crate::control::perftest::PerftestListener;
use crate::control::versions::check_known;
use crate::control::{Control, FramedSocket, PendingClient, Token};
use crate::scenario::{FileStore, OwnSettings, ServerLimits};

pub enum Event<'a> {
    Dropped(Option<IpAddr>, &'a Error),
    Admitted(Option<IpAddr>, &'a [Host]),
    Measured(&'a Outcome),
    Ended(Option<IpAddr>, &'a Result<()>),
}

pub struct Server {
    pub selection: PortSelection,
    pub cpus: Option<Vec<usize>>,
    pub limits: ServerLimits,
    /// Every case uses this, whatever its client does.
    pub gpu: Option<ServerGpu>,
    pub own: OwnSettings,
    pub store: Option<FileStore>,
    /// Empty for anyone.
    pub allowed: Vec<IpNet>,
    pub token: Option<Token>,
    pub once: bool,
    /// How many it serves at a time.
    pub clients: usize,
    /// A perftest client ends the serving, and is left with this.
    pub perftest: Option<PerftestListener>,
}

type Log<'a> = &'a (dyn Fn(Event) + Sync);

impl Server {
    /// The most connections that may be in their opening exchange at once.
    pub const MOST_WAITING: usize = 64;

    /// For anyone, one at a time.
    pub fn new(selection: PortSelection, limits: ServerLimits) -> Self {
        Self {
            selection,
            cpus: None,
            limits,
            gpu: None,
            own: OwnSettings::default(),
            store: None,
            allowed: Vec::new(),
            token: None,
            once: false,
            clients: 1,
            perftest: None,
        }
    }

    /// Returns after a signal, or with the first session's ending if there is to be only one.
    pub fn serve(&self, listener: &Socket, log: Log) -> Result<()> {
        heap::use_one_heap();
        let clients = Clients::new(self.clients);
        let open = AtomicUsize::new(0);
        let ending = OnceLock::new();
        let handle = |socket: FramedSocket| {
            self.handle(socket, &clients, &ending, log);
            open.fetch_sub(1, Ordering::Relaxed);
        };
        std::thread::scope(|scope| {
            loop {
                if let Some(ending) = ending.get() {
                    return Result::clone(ending);
                }
                signals::check()?;
                let take_perftest = |perftest: &PerftestListener| {
                    Result::Ok(
                        (ending.get().is_none() && perftest.has_client()?).then(|| ending.get_or_init(|| Ok(()))),
                    )
                };
                if let Some(taken) =
                    self.perftest_listener().and_then(|perftest| clients.while_idle(|| take_perftest(perftest)))
                    && let Some(ending) = taken?
                {
                    return ending.clone();
                }
                let socket = match listener.accept() {
                    Ok((socket, _)) => FramedSocket::new(socket),
                    Err(error) if error.kind() == std::io::ErrorKind::WouldBlock => continue,
                    // Such as having no descriptor left, which passes.
                    Err(_) => {
                        std::thread::sleep(Duration::from_millis(10));
                        continue;
                    }
                };
                let from = socket.peer_ip();
                if !self.allowed.is_empty() && !from.is_some_and(|ip| self.allowed.iter().any(|net| net.contains(&ip)))
                {
                    let error = failed!("this client's address is not in the server's --allow list");
                    log(Event::Dropped(from, &error));
                    PendingClient::refuse(socket, Some(error));
                } else if open.load(Ordering::Relaxed)
                    >= Self::MOST_WAITING.saturating_add((self.clients - 1).saturating_mul(2))
                {
                    log(Event::Dropped(from, &failed!("{} connections are waiting already", Self::MOST_WAITING)));
                    PendingClient::refuse(socket, None);
                } else {
                    open.fetch_add(1, Ordering::Relaxed);
                    if let Err(error) =
                        std::thread::Builder::new().name("session".into()).spawn_scoped(scope, move || handle(socket))
                    {
                        open.fetch_sub(1, Ordering::Relaxed);
                        log(Event::Dropped(from, &failed!("cannot start a thread: {error}")));
                    }
                }
            }
        })
    }

    /// perftest knows no token, so a server that has one admits none.
    fn perftest_listener(&self) -> Option<&PerftestListener> {
        self.perftest.as_ref().filter(|_| self.token.is_none())
    }

    fn handle(&self, socket: FramedSocket, clients: &Clients, last_ending: &OnceLock<Result<()>>, log: Log) {
        let from = socket.peer_ip();
        let screened = match self.perftest_listener() {
            Some(perftest) => perftest.screen(socket),
            None => Ok(Some(socket)),
        };
        let socket = match screened {
            Ok(Some(socket)) => socket,
            Ok(None) => return,
            Err(error) => return log(Event::Dropped(from, &error)),
        };
        let longest_timeout = self.limits.time.max(Duration::from_secs(60));
        let client = match PendingClient::receive(socket, self.token.as_ref(), longest_timeout, PendingClient::TIMEOUT)
        {
            Ok(client) => client,
            Err(error) => return log(Event::Dropped(from, &error)),
        };
        let Some(admission) = clients.admit(client.client_id()).filter(|_| last_ending.get().is_none()) else {
            return client.send_busy();
        };
        let end_config = EndConfig {
            selection: self.selection.clone(),
            listed_cpus: self.cpus.clone(),
            limits: self.limits.clone(),
            store: self.store.clone(),
            gate: None,
            is_local: false,
            server_gpu: self.gpu,
            own: self.own.clone(),
        };
        let ending = client.admit().and_then(|control| serve_client(control, end_config, log));
        heap::release_free_heap();
        log(Event::Ended(from, &ending));
        if self.once && !admission.is_second {
            let _ = last_ending.set(ending);
        }
    }
}

/// Does what one client asks, until it says goodbye.
pub(super) fn serve_client(control: Control, end_config: EndConfig, log: Log) -> Result<()> {
    let link = Link::as_server(control, end_config)?;
    let control = link.end.control();
    let longest = link.end.limits.time;
    log(Event::Admitted(control.peer_ip, &link.hosts()));
    let mut failure = None;
    loop {
        let Request::Run(request) = control.guard(|| control.receive())? else { return failure.map_or(Ok(()), Err) };
        let RunRequest { case, unknown_keys } = *request;
        let admission = check_known(&unknown_keys, link.end.peer().version.as_deref());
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
        match link.resolve(&case).and_then(|resolved| link.run(&resolved.case, admission)) {
            Ok(outcome) => {
                failure = failure.or(outcome.error.as_ref().map(|error| failed!("{error}")));
                log(Event::Measured(&outcome));
            }
            Err(_) if control.take_refusal() => {}
            Err(error) => {
                let cause = control.fail(error);
                link.end
                    .take_partial()
                    .inspect(|partial| log(Event::Measured(&partial.clone().cut_short(Status::Failed, &cause))));
                return Err(cause);
            }
        }
        control.set_deadline(None);
        link.end.release_cores();
    }
}
