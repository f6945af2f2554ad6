//! Answers `GET /metrics`. Every connection has a deadline, and their number is bounded.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;
use std::time::{Duration, Instant};

use link::control::{Address, DEFAULT_TIMEOUT, listen};
use model::error::{Result, failed};

const MOST_CONNECTIONS: usize = 32;
const LONGEST_REQUEST: usize = 16 << 10;
const TIME_LIMIT: Duration = Duration::from_secs(10);

/// An address with no host stands for all. It serves until the process ends.
pub fn start(address: &Address, metrics: impl Fn() -> String + Send + Sync + 'static) -> Result<SocketAddr> {
    let own = (!address.host.is_empty()).then(|| address.resolve(DEFAULT_TIMEOUT)).transpose()?;
    let (listener, bound) = listen(own.map(|all| all[0]), address.port.unwrap_or(0)).map_err(|_| {
        failed!("cannot serve metrics on {address}: it is in use, or not this host's; give --prometheus another")
    })?;
    let _ = listener.set_read_timeout(None);
    let metrics = Arc::new(metrics);
    let serve = move || {
        loop {
            match listener.accept() {
                Ok((socket, _)) if Arc::strong_count(&metrics) <= MOST_CONNECTIONS => {
                    let metrics = metrics.clone();
                    let _ = std::thread::Builder::new().spawn(move || answer(socket.into(), &*metrics));
                }
                Ok(_) => {}
                Err(_) => std::thread::sleep(Duration::from_millis(100)),
            }
        }
    };
    std::thread::Builder::new()
        .name("metrics".into())
        .spawn(serve)
        .map_err(|error| failed!("cannot start a thread: {error}"))?;
    Ok(bound)
}

fn answer(mut stream: TcpStream, metrics: &dyn Fn() -> String) -> io::Result<()> {
    let deadline = Instant::now() + TIME_LIMIT;
    // A timeout of zero is an error, which ends the connection.
    let time_left = || Some(deadline.saturating_duration_since(Instant::now()));
    let mut request = Vec::new();
    while !request.windows(4).any(|four| four == b"\r\n\r\n") && !request.ends_with(b"\n\n") {
        let mut more = [0; 2048];
        stream.set_read_timeout(time_left())?;
        match stream.read(&mut more)? {
            count @ 1.. if request.len() < LONGEST_REQUEST => request.extend(&more[..count]),
            _ => return Ok(()),
        }
    }
    let (status, body) = match request.strip_prefix(b"GET /metrics") {
        Some([b' ' | b'?', ..]) => ("200 OK", metrics()),
        _ => ("404 Not Found", "Ask for GET /metrics.\n".into()),
    };
    let (kind, length) = (prometheus::TEXT_FORMAT, body.len());
    let response = format!(
        "HTTP/1.1 {status}\r\nContent-Type: {kind}\r\nContent-Length: {length}\r\nConnection: close\r\n\r\n{body}"
    );
    response
        .as_bytes()
        .chunks(16 << 10)
        .try_for_each(|chunk| stream.set_write_timeout(time_left()).and_then(|()| stream.write_all(chunk)))
}
