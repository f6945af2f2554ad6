//! The opening exchange: who may start a session, and when.

use std::time::{Duration, Instant};

use device::host::facts::hostname;
use hmac::Mac;
use model::error::{Error, Reason, Result, Site, failed};
use model::plan::Role;
use model::units::printable;
use serde::{Deserialize, Serialize};

use super::framing::{RELEASE, another_release};
use super::token::{Nonce, Token, nonce};
use super::{Attempt, Control, FramedSocket};

/// What a server says before a client is admitted.
#[derive(Serialize, Deserialize)]
enum Greeting {
    Challenge {
        release: String,
        nonce: Nonce,
        #[serde(default)]
        needs_token: bool,
    },
    Welcome {
        hostname: String,
        proof: Option<Vec<u8>>,
    },
    /// Who holds it, and until when. Only a client that has passed the token check is told.
    Busy(Option<String>),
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

/// The client's side. A server must know a token that is `given`. The user's own is used only if the server asks.
pub fn handshake(mut socket: FramedSocket, given: Option<&Token>, timeout: Duration) -> Result<Attempt<Control>> {
    let mut token = given.cloned();
    let deadline = Instant::now() + timeout;
    socket.write_preamble(deadline)?;
    socket.read_preamble(deadline)?;
    let ours = nonce()?;
    let mut theirs = None;
    loop {
        match (socket.read_greeting(deadline)?, theirs) {
            (Greeting::Busy(holder), _) => return Ok(Attempt::Busy(holder.as_deref().map(printable))),
            (Greeting::Refused(error), _) => {
                return Err(error.received_from_peer().on(&Site { role: Role::Server, hostname: None }));
            }
            (Greeting::Challenge { release, nonce: challenge, needs_token }, None) => {
                if needs_token && token.is_none() {
                    token = Token::of_user()?;
                }
                let proof = token
                    .as_ref()
                    .map(|token| token.proof(Role::Client, &challenge, &ours).finalize().into_bytes().to_vec());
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
                    return Err(failed!("the server does not know the token; give both ends the same one"));
                }
                return Control::start(socket, Role::Client, &hostname, timeout).map(Attempt::Made);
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
        socket.write_greeting(
            &Greeting::Challenge { release: RELEASE.into(), nonce: ours, needs_token: token.is_some() },
            deadline,
        )?;
        let hello: Hello = socket.read_greeting(deadline)?;
        check_release(&hello.release)?;
        let refusal = match (token, &hello.proof) {
            (Some(token), None) => Some(format!("this server needs a token. {}", token.advice())),
            (None, Some(_)) => Some("this server has no token; start it with --token-file, or leave that out".into()),
            (Some(token), Some(proof))
                if token.proof(Role::Client, &ours, &hello.nonce).verify_slice(proof).is_err() =>
            {
                Some(format!("the token is wrong. {}", token.advice()))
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
            .and_then(|()| socket.write_greeting(&reason.map_or(Greeting::Busy(None), Greeting::Refused), now));
        // Closing with unread bytes would reset the connection, and the answer with it.
        let _ = socket.fill(now);
    }

    pub fn send_busy(self, holder: Option<String>) {
        let _ = self.socket.write_greeting(&Greeting::Busy(holder), Instant::now());
    }

    /// As in "node2 (192.0.2.2)".
    pub fn name(&self) -> String {
        let hostname = printable(&String::from_iter(self.hello.hostname.chars().take(64)));
        self.socket.peer_ip().map_or(hostname.clone(), |ip| format!("{hostname} ({ip})"))
    }

    /// How long it waits for an answer.
    pub fn timeout(&self) -> Duration {
        self.hello.timeout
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
            handshake(near, token(client).as_ref(), time).map(|made| assert!(matches!(made, Attempt::Made(_))))
        })
    }

    #[test]
    fn only_the_same_token_or_none_on_both_ends_gets_in() {
        assert_eq!(barrier(None, None), Ok(()));
        assert_eq!(barrier(Some("secret\r\n"), Some("secret")), Ok(()));
        for (client, server, reason) in [(Some("a"), Some("b"), "is wrong"), (Some("a"), None, "has no token")] {
            assert!(barrier(client, server).unwrap_err().to_string().contains(reason), "{reason}");
        }
    }
}
