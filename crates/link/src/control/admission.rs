//! The opening exchange: who may start a session, and when.

use std::path::Path;
use std::time::{Duration, Instant};

use device::host::facts::hostname;
use hmac::{Hmac, Mac};
use model::error::{Error, Reason, Result, Site, failed, usage};
use model::plan::Role;
use model::text::{self, FileKind};
use model::units::printable;
use serde::{Deserialize, Serialize};
use sha2::Sha256;

use super::framing::{RELEASE, another_release};
use super::{Control, FramedSocket};

type Nonce = [u8; 16];

/// What a server says before a client is admitted.
#[derive(Serialize, Deserialize)]
enum Greeting {
    Challenge { release: String, nonce: Nonce },
    Welcome { hostname: String, proof: Option<Vec<u8>> },
    Busy,
    Refused(Error),
}

/// A client's answer to the challenge.
#[derive(Serialize, Deserialize)]
struct Hello {
    release: String,
    hostname: String,
    timeout: Duration,
    nonce: Nonce,
    proof: Option<Vec<u8>>,
}

crate::messages!(Greeting, Hello);

fn check_release(theirs: &str) -> Result<()> {
    if theirs == RELEASE { Ok(()) } else { Err(another_release(&printable(theirs))) }
}

/// A shared secret. Only proofs of knowing it cross the network.
#[derive(Clone)]
pub struct Token(String);

impl Token {
    pub fn read(path: &Path) -> Result<Self> {
        Self::new(&text::read(path, FileKind::Token)?).map_err(|error| usage!("{}: {error}", path.display()))
    }

    pub fn new(secret: &str) -> Result<Self> {
        match secret.trim() {
            "" => Err(usage!("the token is empty; make one with `head -c 32 /dev/urandom | base64`")),
            secret => Ok(Self(secret.to_owned())),
        }
    }

    pub fn fresh_secret() -> Result<String> {
        Ok(format!("{:032x}", u128::from_be_bytes(nonce()?)))
    }

    /// Covers the role, so that neither end's proof can be played back as the other's.
    fn proof(&self, role: Role, server: &Nonce, client: &Nonce) -> Hmac<Sha256> {
        let mac = Hmac::new_from_slice(self.0.as_bytes()).expect("HMAC takes a key of any length");
        mac.chain_update(role.to_string()).chain_update(server).chain_update(client)
    }
}

fn nonce() -> Result<Nonce> {
    let mut nonce = Nonce::default();
    getrandom::fill(&mut nonce).map_err(|error| failed!("cannot get random bytes: {error}"))?;
    Ok(nonce)
}

/// The client's side. `None` means that the server is busy.
pub fn handshake(mut socket: FramedSocket, token: Option<&Token>, timeout: Duration) -> Result<Option<Control>> {
    let deadline = Instant::now() + timeout;
    socket.write_preamble(deadline)?;
    socket.read_preamble(deadline)?;
    let ours = nonce()?;
    let mut theirs = None;
    loop {
        match (socket.read_greeting(deadline)?, theirs) {
            (Greeting::Busy, _) => return Ok(None),
            (Greeting::Refused(error), _) => {
                return Err(error.received_from_peer().on(&Site { role: Role::Server, hostname: None }));
            }
            (Greeting::Challenge { release, nonce: challenge }, None) => {
                let proof =
                    token.map(|token| token.proof(Role::Client, &challenge, &ours).finalize().into_bytes().to_vec());
                socket.write_greeting(
                    &Hello { release: RELEASE.into(), hostname: hostname(), timeout, nonce: ours, proof },
                    deadline,
                )?;
                // Only now, so that the server can say the same.
                check_release(&release)?;
                theirs = Some(challenge);
            }
            (Greeting::Welcome { hostname, proof }, Some(theirs)) => {
                let proof = proof.unwrap_or_default();
                if token.is_some_and(|token| token.proof(Role::Server, &theirs, &ours).verify_slice(&proof).is_err()) {
                    return Err(failed!("the server does not know the token; give both ends the same --token-file"));
                }
                return Control::start(socket, Role::Client, &hostname, timeout).map(Some);
            }
            _ => return Err(failed!("the server's greeting is out of order; install the same release at both ends")),
        }
    }
}

/// A client that has passed the token check, and is not yet admitted.
pub struct PendingClient {
    socket: FramedSocket,
    hello: Hello,
    proof: Option<Vec<u8>>,
}

impl PendingClient {
    /// The longest that the opening exchange may take.
    pub const TIMEOUT: Duration = Duration::from_secs(3);

    /// The server's side.
    pub fn receive(
        mut socket: FramedSocket,
        token: Option<&Token>,
        longest_timeout: Duration,
        time_limit: Duration,
    ) -> Result<Self> {
        let longest_timeout = longest_timeout.min(model::units::LONGEST);
        let deadline = Instant::now() + time_limit;
        let ours = nonce()?;
        socket.write_preamble(deadline)?;
        socket.read_preamble(deadline)?;
        socket.write_greeting(&Greeting::Challenge { release: RELEASE.into(), nonce: ours }, deadline)?;
        let hello: Hello = socket.read_greeting(deadline)?;
        check_release(&hello.release)?;
        let refusal = match (token, &hello.proof) {
            (Some(_), None) => Some("this server needs a token; pass --token-file with the same file".into()),
            (None, Some(_)) => Some("this server has no token; start it with --token-file, or leave that out".into()),
            (Some(token), Some(proof))
                if token.proof(Role::Client, &ours, &hello.nonce).verify_slice(proof).is_err() =>
            {
                Some("the token is wrong; give both ends the same --token-file".into())
            }
            _ if hello.timeout.is_zero() || hello.timeout > longest_timeout => Some(format!(
                "--timeout must be no more than this server's limit of {}",
                model::units::format_duration(longest_timeout)
            )),
            _ => None,
        };
        if let Some(refusal) = refusal {
            let error = failed!("{refusal}").because(Reason::NotAdmitted);
            let _ = socket.write_greeting(&Greeting::Refused(error.clone()), deadline);
            return Err(error);
        }
        let proof = token.map(|token| token.proof(Role::Server, &ours, &hello.nonce).finalize().into_bytes().to_vec());
        Ok(Self { socket, hello, proof })
    }

    /// Answers without reading or waiting. With no reason, the client is told "busy" and tries again.
    pub fn refuse(mut socket: FramedSocket, reason: Option<Error>) {
        let now = Instant::now();
        let _ = socket
            .write_preamble(now)
            .and_then(|()| socket.write_greeting(&reason.map_or(Greeting::Busy, Greeting::Refused), now));
        // Closing with unread bytes would reset the connection, and the answer with it.
        let _ = socket.fill(now);
    }

    pub fn send_busy(self) {
        let _ = self.socket.write_greeting(&Greeting::Busy, Instant::now());
    }

    pub fn admit(self) -> Result<Control> {
        let Self { socket, hello, proof } = self;
        socket.write_greeting(&Greeting::Welcome { hostname: hostname(), proof }, Instant::now() + Self::TIMEOUT)?;
        Control::start(socket, Role::Server, &hello.hostname, hello.timeout)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn barrier(client: Option<&str>, server: Option<&str>) -> Result<()> {
        let (near, far) = FramedSocket::pair()?;
        let token = |secret: Option<&str>| secret.map(|secret| Token::new(secret).unwrap());
        let time = PendingClient::TIMEOUT;
        std::thread::scope(|scope| {
            scope.spawn(|| {
                PendingClient::receive(far, token(server).as_ref(), time, time).and_then(PendingClient::admit).map(drop)
            });
            handshake(near, token(client).as_ref(), time).map(|control| assert!(control.is_some()))
        })
    }

    #[test]
    fn only_the_same_token_or_none_on_both_ends_gets_in() {
        assert_eq!(barrier(None, None), Ok(()));
        assert_eq!(barrier(Some("secret\r\n"), Some("secret")), Ok(()));
        for (client, server, reason) in
            [(Some("a"), Some("b"), "is wrong"), (None, Some("b"), "needs a token"), (Some("a"), None, "has no token")]
        {
            assert!(barrier(client, server).unwrap_err().to_string().contains(reason), "{reason}");
        }
    }
}
