//! Finding the other end: addresses, listening, and connecting with retries.

use std::fmt;
use std::io::ErrorKind;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use device::host::signals;
use model::error::{Kind, Result, failed, usage};
use model::units::{Parsed, format_duration};
use model::words::Term;
use socket2::{Domain, Socket, Type};

use super::{Control, FramedSocket, Token, handshake};

pub const DEFAULT_PORT: u16 = 18515;
pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);
const RETRY_PAUSE: Duration = Duration::from_millis(50);
/// Every rank of a mesh asks one name server.
const LOOKUP_PAUSE: Duration = Duration::from_millis(500);
/// A pod's name may still lead to the pod before it.
const NAME_LIFETIME: Duration = Duration::from_secs(5);
/// Short enough to notice Ctrl-C, and to get to a host's other addresses.
const ATTEMPT: Duration = Duration::from_secs(1);

/// What came of one connection.
pub enum Attempt<T> {
    Made(T),
    /// Connect to the same address at once.
    Again,
    /// With who holds the server, if it says.
    Busy(Option<String>),
    Failed(String),
}

impl<T> Attempt<T> {
    pub fn map<U>(self, convert: impl FnOnce(T) -> U) -> Attempt<U> {
        match self {
            Self::Made(made) => Attempt::Made(convert(made)),
            Self::Again => Attempt::Again,
            Self::Busy(holder) => Attempt::Busy(holder),
            Self::Failed(reason) => Attempt::Failed(reason),
        }
    }

    /// For a peer in this process, which is never busy.
    pub fn made(self) -> Result<T> {
        if let Self::Made(made) = self { Ok(made) } else { Err(failed!("a rank in this process did not start")) }
    }
}

/// A name or an address, perhaps with a port.
#[derive(Clone, Debug, PartialEq)]
pub struct Address {
    pub host: String,
    pub port: Option<u16>,
    /// The address to connect from, where the route's choice will not do.
    pub source: Option<IpAddr>,
}

impl Address {
    pub fn parse(text: &str) -> Parsed<Self> {
        let text = text.trim();
        let (host, port) = match text.strip_prefix('[').map(|rest| rest.split_once(']')) {
            Some(Some((host, ""))) => (host, None),
            Some(Some((host, rest))) if rest.starts_with(':') => (host, Some(&rest[1..])),
            Some(_) => return Err("write an IPv6 address with a port as [ADDRESS]:PORT".into()),
            None if text.matches(':').count() == 1 => {
                text.split_once(':').map(|(host, port)| (host, Some(port))).unwrap_or_default()
            }
            None => (text, None),
        };
        let port =
            port.map(|port| port.parse().map_err(|_| format!("{port:?} is not a port from 1 to 65535"))).transpose()?;
        if host.is_empty() || host.contains(|c: char| c.is_whitespace() || c.is_control()) {
            return Err("it is not a host's name or address".into());
        }
        Ok(Self { host: host.to_owned(), port, source: None })
    }

    /// Takes the value of `--port`, which may not contradict the address's own.
    pub fn with_port(mut self, port: Option<u16>) -> Result<Self> {
        if let Some((own, other)) = self.port.zip(port).filter(|(own, other)| own != other) {
            return Err(usage!(["{self} names port {own}, but ", Term::Port, " says {other}; give only one"]));
        }
        self.port = self.port.or(port);
        Ok(self)
    }

    /// The resolver has no deadline of its own, so it runs on a thread that can be left behind.
    pub fn resolve(&self, timeout: Duration) -> Result<Vec<SocketAddr>> {
        let name = (self.host.clone(), self.port.unwrap_or(DEFAULT_PORT));
        if let Ok(ip) = name.0.parse::<IpAddr>() {
            return Ok(vec![SocketAddr::new(ip, name.1)]);
        }
        let (sender, answer) = mpsc::channel();
        std::thread::Builder::new()
            .spawn(move || sender.send(name.to_socket_addrs().map(Vec::from_iter)))
            .map_err(|error| failed!("cannot start a thread: {error}"))?;
        let deadline = Instant::now() + timeout;
        loop {
            signals::check()?;
            match answer.recv_timeout(RETRY_PAUSE) {
                Ok(Ok(addresses)) if !addresses.is_empty() => return Ok(addresses),
                Ok(Err(error)) => {
                    return Err(failed!(
                        "cannot find host {:?} ({error}); check the name, or give its address",
                        self.host
                    ));
                }
                Err(mpsc::RecvTimeoutError::Timeout) if Instant::now() < deadline => {}
                _ => {
                    return Err(failed!("the name service has no answer for {:?}; give the host's address", self.host));
                }
            }
        }
    }

    /// For a name that may not exist yet, such as a pod's. `on_wait` is called if it does not.
    pub fn await_name(&self, time: Duration, on_wait: impl FnOnce()) -> Result<Vec<SocketAddr>> {
        let deadline = Instant::now() + time;
        let mut on_wait = Some(on_wait);
        loop {
            match self.resolve(deadline.saturating_duration_since(Instant::now()).max(ATTEMPT)) {
                Err(error) if error.kind() == Kind::Failed && Instant::now() >= deadline => {
                    let waited = format!("It was tried for {}, which --join-timeout sets", format_duration(time));
                    return Err(error.followed_by(&waited));
                }
                Err(error) if error.kind() == Kind::Failed => on_wait.take().into_iter().for_each(|tell| tell()),
                found => return found,
            }
            std::thread::sleep(LOOKUP_PAUSE);
        }
    }

    /// Tries until `timeout`, since the server may be starting or busy. `on_wait` is told each new reason.
    pub fn connect_to(&self, token: Option<&Token>, timeout: Duration, on_wait: impl FnMut(&str)) -> Result<Control> {
        let absent = "nothing listens there; start `rdmabench serve` on that host";
        self.dial(self.resolve(timeout)?, timeout, absent, on_wait, greeting(token, timeout))
    }

    /// Connects to a mesh's coordinator. It has `join_timeout` to get its name, and as long again to listen.
    pub fn join(&self, token: Option<&Token>, timeout: Duration, join_timeout: Duration) -> Result<Control> {
        let absent = "nothing listens there; if rank 0 is only slow to start, raise --join-timeout";
        let greet = greeting(token, timeout);
        let attempt =
            |address, socket: Result<FramedSocket, String>| greet(address, socket.map(FramedSocket::for_mesh));
        self.dial(self.await_name(join_timeout, || ())?, join_timeout, absent, |_| (), attempt)
    }

    /// `attempt` is given each TCP connection, or why there is none. `absent` is the reason where nothing listens.
    pub fn dial<T>(
        &self,
        mut addresses: Vec<SocketAddr>,
        timeout: Duration,
        absent: &str,
        mut on_wait: impl FnMut(&str),
        mut attempt: impl FnMut(SocketAddr, Result<FramedSocket, String>) -> Result<Attempt<T>>,
    ) -> Result<T> {
        let deadline = Instant::now() + timeout;
        let mut reason = String::new();
        let mut resolved_at = Instant::now();
        loop {
            if resolved_at.elapsed() > NAME_LIFETIME {
                addresses = self.resolve(ATTEMPT).unwrap_or(addresses);
                resolved_at = Instant::now();
            }
            let mut reasons = Vec::new();
            let mut left_to_try = addresses.iter().peekable();
            while let Some(address) = left_to_try.peek() {
                signals::check()?;
                let left = deadline.saturating_duration_since(Instant::now()).clamp(RETRY_PAUSE, ATTEMPT);
                let socket = self.connect(**address, left).map_err(|error| match error.kind() {
                    ErrorKind::ConnectionRefused => absent.into(),
                    _ => format!("{error}; check the address, the route and any firewall"),
                });
                match attempt(**address, socket)? {
                    Attempt::Made(made) => return Ok(made),
                    Attempt::Again => continue,
                    Attempt::Busy(holder) => {
                        let holder = holder.map(|holder| format!(", {holder}")).unwrap_or_default();
                        reasons.insert(0, format!("it is busy with another client{holder}"));
                    }
                    Attempt::Failed(reason) => reasons.push(reason),
                }
                left_to_try.next();
            }
            if Instant::now() >= deadline {
                return Err(failed!(
                    "cannot start a run with {self} within {}: {}",
                    format_duration(timeout),
                    reasons[0]
                ));
            }
            if reasons[0] != reason {
                reason = reasons.swap_remove(0);
                on_wait(&reason);
            }
            std::thread::sleep(RETRY_PAUSE);
        }
    }

    pub(crate) fn connect(&self, address: SocketAddr, timeout: Duration) -> std::io::Result<FramedSocket> {
        let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
        if let Some(source) = self.source {
            socket.bind(&SocketAddr::new(source, 0).into())?;
        }
        socket.connect_timeout(&address.into(), timeout)?;
        // On one host, a retry can be given the very port that it calls, and so connect to itself.
        if socket.local_addr()? == socket.peer_addr()? {
            return Err(ErrorKind::ConnectionRefused.into());
        }
        Ok(FramedSocket::new(socket))
    }
}

fn greeting(
    token: Option<&Token>,
    timeout: Duration,
) -> impl Fn(SocketAddr, Result<FramedSocket, String>) -> Result<Attempt<Control>> {
    move |_, socket| match socket {
        Ok(socket) => handshake(socket, token, timeout),
        Err(reason) => Ok(Attempt::Failed(reason)),
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let port = self.port.unwrap_or(DEFAULT_PORT);
        if self.host.contains(':') { write!(f, "[{}]:{port}", self.host) } else { write!(f, "{}:{port}", self.host) }
    }
}

/// With no address, on all of both families. Port 0 takes any free one.
pub fn listen(address: Option<SocketAddr>, port: u16) -> Result<(Socket, SocketAddr)> {
    let on = |address: SocketAddr| {
        let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
        socket.set_reuse_address(true)?;
        if address.is_ipv6() {
            socket.set_only_v6(false)?;
        }
        socket.bind(&address.into())?;
        socket.listen(1024)?;
        socket.set_read_timeout(Some(Duration::from_millis(100)))?;
        let bound = socket.local_addr()?.as_socket().unwrap_or(address);
        std::io::Result::Ok((socket, bound))
    };
    let listener = match address {
        Some(address) => on(address),
        None => on((Ipv6Addr::UNSPECIFIED, port).into()).or_else(|_| on((Ipv4Addr::UNSPECIFIED, port).into())),
    };
    listener.map_err(|error| match error.kind() {
        ErrorKind::AddrInUse => {
            failed!(["port {port} is in use, perhaps by another server; stop it, or choose another with ", Term::Port])
        }
        _ => failed!(["cannot listen on port {port} ({error}); check ", Term::Bind, " and ", Term::Port]),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_of_address_is_read() {
        let forms = [("node", "node:18515"), ("node:7", "node:7"), ("::1", "[::1]:18515"), ("[::1]:7", "[::1]:7")];
        for (text, meaning) in forms {
            assert_eq!(Address::parse(text).unwrap().to_string(), meaning);
        }
        for text in ["", ":7", "node:", "node:70000", "[::1", "[::1]7", "a b"] {
            assert!(Address::parse(text).is_err(), "{text}");
        }
    }
}
