//! Finding out whether the far end is rdmabench or perftest.
//!
//! perftest serves one connection, and ends if its first 16 bytes are no version. So a client that is in doubt sends
//! a version with its own name after it, and a server that is in doubt reads before it writes.

use std::net::{IpAddr, SocketAddr, UdpSocket};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use device::Deadline;
use device::host::signals;
use device::verbs::{CmRequest, CmStream, CmStreamListener};
use link::control::{Address, Attempt, Control, FramedSocket, PendingClient, handshake};
use model::error::{Result, failed, usage};
use model::hardware::Endpoint;
use model::notes;
use model::plan::Role;
use run::OtherProtocol;

use super::messages::Version;
use super::wire::{Medium, Wire};

/// `rdmabench serve` sends its preamble at once.
const PREAMBLE_WAIT: Duration = Duration::from_millis(30);
/// Where only rdmabench should answer by TCP. On iWARP, what listens there may be rdma_cm, which stays silent.
const WAIT_BESIDE_CM: Duration = Duration::from_millis(500);

/// The port that rdma_cm uses for one of this host's addresses.
pub type PortAt<'a> = &'a dyn Fn(IpAddr) -> Result<Endpoint>;

pub enum Found {
    Rdmabench(Control),
    Perftest(Wire),
}

fn over_tcp(socket: FramedSocket, role: Role, timeout: Duration) -> Wire {
    socket.keep_alive(timeout);
    let ips = [socket.local_ip(), socket.peer_ip()];
    Wire::new(Medium::Tcp(socket), role, timeout, ips)
}

/// The address that the routing table would send from. No packet is sent.
fn source_towards(target: SocketAddr) -> Result<IpAddr> {
    let any = if target.is_ipv4() { "0.0.0.0:0" } else { "[::]:0" };
    let socket = UdpSocket::bind(any).and_then(|socket| socket.connect(target).and_then(|()| socket.local_addr()));
    socket.map(|own| own.ip()).map_err(|error| failed!("there is no route to {} ({error})", target.ip()))
}

/// With `cm`, a perftest there listens through rdma_cm. With `only_perftest`, rdmabench is refused.
pub fn find_far_end(
    address: &Address,
    cm: Option<PortAt>,
    only_perftest: bool,
    timeout: Duration,
    on_wait: impl FnMut(&str),
) -> Result<Found> {
    let mut is_rdmabench = false;
    let attempt = |target: SocketAddr, socket: Result<FramedSocket, String>| {
        let reason = match socket {
            Err(reason) => reason,
            Ok(mut socket) => {
                is_rdmabench |= socket.fill(Instant::now() + PREAMBLE_WAIT).unwrap_or(false);
                if is_rdmabench && only_perftest {
                    return Err(usage!("the server is rdmabench; leave out --peer perftest"));
                } else if is_rdmabench {
                    return Ok(handshake(socket, None, timeout)?.map(Found::Rdmabench));
                }
                let deadline = Instant::now() + if cm.is_some() { WAIT_BESIDE_CM } else { timeout };
                let asked = socket.write_bytes(&Version::NEWEST.encode(true), deadline);
                match asked.and_then(|()| socket.peek_preamble(deadline)).map(|answer| Version::decode(&answer)) {
                    Ok(Some(version)) => {
                        let _ = socket.take_pending();
                        let wire = Wire::with_version(over_tcp(socket, Role::Client, timeout), version);
                        return Ok(Attempt::Made(Found::Perftest(wire)));
                    }
                    // The next connection begins with the preamble, which names any other program.
                    Ok(None) => {
                        is_rdmabench = true;
                        return Ok(Attempt::Again);
                    }
                    Err(error) => signals::check().map(|()| error.to_string())?,
                }
            }
        };
        let Some(port_at) = cm.filter(|_| !is_rdmabench) else { return Ok(Attempt::Failed(reason)) };
        let from = address.source.map_or_else(|| source_towards(target), Ok)?;
        // An rdmabench that has yet to start may be reached at an address that is not an RDMA port's.
        let deadline = Deadline::after(timeout, &signals::check);
        match port_at(from).and_then(|endpoint| CmStream::connect(from, endpoint, target, &deadline)) {
            Ok(Some(stream)) => {
                let wire = Wire::new(Medium::Cm(stream.into()), Role::Client, timeout, [Some(from), Some(target.ip())]);
                Ok(Attempt::Made(Found::Perftest(wire.exchange_versions()?)))
            }
            Ok(None) => Ok(Attempt::Failed(reason)),
            Err(error) => signals::check().map(|()| Attempt::Failed(format!("{reason}. Through rdma_cm: {error}"))),
        }
    };
    let absent = "nothing listens there; start the server on that host, with -R or -z at both ends or at neither";
    address.dial(address.resolve(timeout)?, timeout, absent, on_wait, attempt)
}

enum Arrival {
    Tcp(FramedSocket),
    Cm(Box<CmRequest>),
}

/// Takes the first perftest client from among a server's connections.
pub struct PerftestListener {
    // Dropped first, since a request belongs to the listener's channel.
    arrival: Mutex<Option<Arrival>>,
    cm: Option<CmStreamListener>,
}

impl PerftestListener {
    /// With `cm_address`, it listens through rdma_cm too.
    pub fn new(cm_address: Option<SocketAddr>) -> Self {
        let cannot = |error| notes::note(&format!("note: a perftest client cannot connect, since {error}"));
        Self {
            arrival: Mutex::new(None),
            cm: cm_address.and_then(|at| CmStreamListener::bind(at).map_err(cannot).ok()),
        }
    }

    pub fn admit(self, port_at: PortAt, timeout: Duration) -> Result<Wire> {
        let cm = self.cm;
        let wire = match self.arrival.into_inner().ok().flatten() {
            Some(Arrival::Tcp(socket)) => over_tcp(socket, Role::Server, timeout),
            Some(Arrival::Cm(request)) => {
                let ips = [Some(request.local_ip), Some(request.peer_ip)];
                let endpoint = port_at(request.local_ip)?;
                let listener = cm.ok_or_else(|| failed!("nothing listens through rdma_cm"))?;
                let stream = listener.accept(*request, endpoint, &Deadline::after(timeout, &signals::check))?;
                Wire::new(Medium::Cm(stream.into()), Role::Server, timeout, ips)
            }
            None => return Err(failed!("no perftest client has come")),
        };
        wire.exchange_versions()
    }
}

impl OtherProtocol for PerftestListener {
    /// Gives the connection back unless it is perftest's, or that of an rdmabench in doubt, which will call again.
    fn screen(&self, mut socket: FramedSocket) -> Result<Option<FramedSocket>> {
        let deadline = Instant::now() + PendingClient::TIMEOUT;
        let first = socket.peek_preamble(deadline)?;
        if Version::decode(&first).is_none() {
            return Ok(Some(socket));
        } else if Version::is_named(&first) {
            socket.write_preamble(deadline)?;
        } else if let Ok(mut arrival) = self.arrival.lock() {
            arrival.get_or_insert(Arrival::Tcp(socket));
        }
        Ok(None)
    }

    fn has_client(&self) -> Result<bool> {
        let Ok(mut arrival) = self.arrival.lock() else { return Ok(false) };
        if let (None, Some(cm)) = (&*arrival, &self.cm) {
            *arrival = cm.take_request()?.map(|request| Arrival::Cm(request.into()));
        }
        Ok(arrival.is_some())
    }
}
