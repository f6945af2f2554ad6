//! A short connection, in which a monitor tells a peer that it has admitted how to probe its ports.

use std::io::ErrorKind;
use std::time::Duration;

use model::error::{Error, Reason, Result, failed};
use model::hardware::{Endpoint, SourcePorts, UnusablePort};
use serde::{Deserialize, Serialize};

use crate::control::{Address, Attempt, Control, PendingClient, Ready, Token, handshake};

const TIMEOUT: Duration = PendingClient::TIMEOUT;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct MonitorCard {
    /// Only a probe that has it is answered. It is another in each process.
    pub ticket: u64,
    pub ports: Vec<MonitorPort>,
    pub unusable: Vec<UnusablePort>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct MonitorPort {
    /// One for each GID.
    pub endpoints: Vec<Endpoint>,
    pub qpn: u32,
    pub source_ports: SourcePorts,
    /// It is only a limited member of that, and so listens in its own.
    pub has_left_default_partition: bool,
}

crate::messages!(MonitorCard);

pub enum GreetingFailure {
    /// Its host is there, and no monitor listens.
    Absent,
    /// Its host or the way to it may be down.
    Silent(String),
    /// Its name is not known, or something else answers.
    Unfit(Error),
}

impl GreetingFailure {
    /// Of the monitor that gave the last card.
    pub fn shows_that_it_has_ended(&self) -> bool {
        match self {
            Self::Absent => true,
            Self::Silent(_) => false,
            Self::Unfit(error) => error.reason() == Some(Reason::NotAdmitted),
        }
    }
}

pub fn greet(address: &Address, token: Option<&Token>) -> Result<MonitorCard, GreetingFailure> {
    let mut failure = GreetingFailure::Absent;
    for each in address.resolve(TIMEOUT).map_err(GreetingFailure::Unfit)? {
        match address.connect(each, TIMEOUT) {
            Ok(socket) => {
                return match handshake(socket, token, TIMEOUT).map_err(GreetingFailure::Unfit)? {
                    Attempt::Made(control) => take_card(&control).map_err(GreetingFailure::Unfit),
                    _ => Err(GreetingFailure::Silent("it is too busy to answer".into())),
                };
            }
            Err(error) if error.kind() == ErrorKind::ConnectionRefused => {}
            Err(error) => failure = GreetingFailure::Silent(error.to_string()),
        }
    }
    Err(failure)
}

fn take_card(control: &Control) -> Result<MonitorCard> {
    let card = control.receive_while(Some(TIMEOUT), &|| Ok(())).map_err(|error| match error.reason() {
        Some(Reason::OutOfTurn) => failed!("it is rdmabench, and no monitor; give the port of `rdmabench monitor`"),
        _ => error,
    })?;
    control.send(&Ready).map(|()| card)
}

pub fn answer_greeting(client: PendingClient, card: &MonitorCard) -> Result<()> {
    let control = client.admit()?;
    control.send(card)?;
    // Closing first could reset the connection, and the card with it.
    control.receive_while::<Ready>(Some(TIMEOUT), &|| Ok(())).map(drop)
}
