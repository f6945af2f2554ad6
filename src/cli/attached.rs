//! The far end of `--ssh`: a server for one client, which lives as long as its standard input.

use std::net::IpAddr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use device::host::signals;
use link::control::{Token, listen};
use model::error::{Result, failed};
use render::console;
use run::group::ssh::ANNOUNCEMENT;
use run::{Event, Server};

static HAS_CLIENT: AtomicBool = AtomicBool::new(false);

/// In order if that is quick, since a copy has a file to remove.
fn leave() -> ! {
    signals::interrupt();
    std::thread::sleep(Duration::from_secs(2));
    std::process::exit(130)
}

/// The client has `time_limit` to connect.
pub fn serve(server: Server, port: u16, time_limit: Duration) -> Result<()> {
    // A copy that the client has sent is started by the number of its descriptor, and `ps` would show that.
    let _ = rustix::thread::set_name(c"rdmabench");
    let mut secret = String::new();
    std::io::stdin().read_line(&mut secret).map_err(|error| failed!("cannot read the token: {error}"))?;
    let server = Server { token: Some(Token::new(&secret)?), once: true, ..server };
    let login = std::env::var("SSH_CONNECTION").unwrap_or_default();
    let reached_at = login.split(' ').nth(2).and_then(|address| address.parse::<IpAddr>().ok());
    let (listener, bound) = listen(reached_at.map(|address| (address, port).into()), port)?;
    let await_hang_up = || {
        let _ = std::io::copy(&mut std::io::stdin(), &mut std::io::sink());
        leave()
    };
    let await_client = move || {
        std::thread::sleep(time_limit + Duration::from_secs(1));
        if !HAS_CLIENT.load(Ordering::Relaxed) {
            leave()
        }
    };
    let started =
        std::thread::Builder::new().spawn(await_hang_up).and_then(|_| std::thread::Builder::new().spawn(await_client));
    started.map_err(|error| failed!("cannot start a thread: {error}"))?;
    signals::catch()?;
    console::print_verbatim(&format!("{ANNOUNCEMENT}{bound}\n"))?;
    server.serve(&listener, &|event| _ = HAS_CLIENT.fetch_or(matches!(event, Event::Admitted(..)), Ordering::Relaxed))
}
