//! Where `serve` and `monitor` listen, and whom they admit.

use std::io::IsTerminal;
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;

use clap::Args;
use ipnet::IpNet;
use link::control::{Address, DEFAULT_TIMEOUT, Token, TokenSource, listen};
use model::error::{Result, usage};
use model::units::{Parsed, join};
use socket2::Socket;

#[derive(Args)]
pub struct Admission {
    /// Admit these addresses or networks, or `any`, with no token unless one is given [default: whoever has the token]
    #[arg(long, value_parser = parse_allowed, value_name = "CIDR", value_delimiter = ',')]
    allow: Vec<Allowed>,
    /// Admit only clients that know the secret in this file [default: $RDMABENCH_TOKEN, or ~/.config/rdmabench/token]
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq)]
enum Allowed {
    Any,
    Network(IpNet),
}

fn parse_allowed(text: &str) -> Parsed<Allowed> {
    let text = text.trim();
    if text.eq_ignore_ascii_case("any") {
        return Ok(Allowed::Any);
    }
    let network = text.parse().or_else(|_| text.parse::<IpAddr>().map(|ip| ip.to_canonical().into()));
    network.map(Allowed::Network).map_err(|_| "write a network as 192.0.2.0/24, or write any".into())
}

impl Admission {
    /// Empty for any address.
    pub fn networks(&self) -> Result<Vec<IpNet>> {
        let mut networks = Vec::new();
        for allowed in &self.allow {
            match allowed {
                Allowed::Network(network) => networks.push(*network),
                Allowed::Any if self.allow.len() == 1 && self.token_file.is_none() => {}
                Allowed::Any => {
                    return Err(usage!("--allow any admits anyone; leave it out to keep to the networks or the token"));
                }
            }
        }
        Ok(networks)
    }

    pub fn token(&self) -> Result<Option<Token>> {
        match (&self.token_file, &self.allow[..]) {
            (Some(path), _) => Token::read(path).map(Some),
            (None, []) => Token::to_admit_with().map(Some),
            (None, [Allowed::Any]) => Ok(None),
            (None, _) => Ok(Token::of_environment()),
        }
    }
}

/// A log gets the secret only where nothing else has it.
fn token_in_words(token: &Token) -> String {
    let line = format!("\non a host that lacks it, first run:\n{}", token.line_for_other_hosts());
    match &token.source {
        TokenSource::Given => String::new(),
        TokenSource::Environment => " in $RDMABENCH_TOKEN".into(),
        TokenSource::UsersFile(path) if std::io::stderr().is_terminal() => format!(" in {}{line}", path.display()),
        TokenSource::UsersFile(path) => format!(" in {}", path.display()),
        TokenSource::ThisRun(cause) => format!(" of this run, since no file can be made for it ({cause}){line}"),
    }
}

pub fn who_in_words(allowed: &[IpNet], token: Option<&Token>) -> String {
    let mut who = match (allowed, token) {
        ([], None) => "anyone who can reach that port".into(),
        ([], Some(_)) => "anyone with the token".into(),
        (networks, None) => join(networks, ", "),
        (networks, Some(_)) => format!("{}, with the token", join(networks, ", ")),
    };
    who.extend(token.map(token_in_words));
    who
}

pub fn listen_on(bind: Option<Address>, port: Option<u16>, usual_port: u16) -> Result<(Socket, SocketAddr)> {
    let resolve = |bind: Address| {
        let bind = bind.with_port(port)?;
        Address { port: bind.port.or(Some(usual_port)), ..bind }.resolve(DEFAULT_TIMEOUT)
    };
    let address = bind.map(resolve).transpose()?.map(|addresses| addresses[0]);
    listen(address, address.map(|address| address.port()).or(port).unwrap_or(usual_port))
}
