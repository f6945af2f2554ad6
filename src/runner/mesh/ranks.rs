//! The coordinator's connections: who came, and who has been lost since.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use socket2::Socket;

use super::MeshConfig;
use crate::control::messages::{Message, RankHello};
use crate::control::{Control, FramedSocket, PendingClient};
use crate::error::{Error, Kind, Result, failed, usage};
use crate::host::signals;
use crate::report::Host;
use crate::report::mesh::{LostRank, Member};
use crate::units::format_duration;

struct Entry {
    arrival: Option<(Control, RankHello)>,
    lost: Option<Error>,
}

pub struct Ranks(Vec<Entry>);

impl Ranks {
    /// Goes on without those that have not come a timeout after the last that did.
    pub fn gather(config: &MeshConfig, listener: Socket) -> Result<Self> {
        let ranks = config.membership.ranks as usize;
        let timeout = config.client_config.timeout;
        let absent = failed!(
            "it did not arrive within {}; if it is only slow to start, raise --timeout",
            format_duration(timeout)
        );
        let mut entries: Vec<_> = (0..ranks).map(|_| Entry { arrival: None, lost: Some(absent.clone()) }).collect();
        let mut arrived = 0;
        let mut deadline = Instant::now() + timeout;
        while arrived < ranks && Instant::now() < deadline {
            signals::check()?;
            let Ok((socket, _)) = listener.accept() else { continue };
            let visitor = PendingClient::receive(
                FramedSocket::new(socket),
                config.client_config.token.as_ref(),
                Duration::MAX,
                PendingClient::TIMEOUT,
            );
            let Ok(control) = visitor.and_then(PendingClient::admit) else { continue };
            let Ok(Some(hello)) = control.receive_within::<RankHello>(timeout) else { continue };
            let Some(entry) = entries
                .get_mut(hello.rank as usize)
                .filter(|entry| entry.arrival.is_none() && hello.plan_key == config.plan_key())
            else {
                control.fail(usage!("rank {} is taken, or was started with other options than rank 0", hello.rank));
                continue;
            };
            *entry = Entry {
                lost: hello.host.clone().err().map(Error::received_from_peer),
                arrival: Some((control, hello)),
            };
            arrived += 1;
            deadline = Instant::now() + timeout;
        }
        Ok(Self(entries))
    }

    fn host(&self, rank: u32) -> Option<&Host> {
        self.0[rank as usize].arrival.as_ref()?.1.host.as_ref().ok()
    }

    pub fn hosts(&self) -> Vec<Host> {
        (0..self.0.len() as u32)
            .filter_map(|rank| Some(Host { rank: Some(rank), ..self.host(rank)?.clone() }))
            .collect()
    }

    pub fn has_first_release(&self) -> bool {
        self.0.iter().filter_map(|entry| entry.arrival.as_ref()).any(|(_, hello)| hello.version.is_none())
    }

    pub fn member(&self, rank: u32) -> Member {
        Member { rank, hostname: self.host(rank).and_then(|host| host.hostname.clone()) }
    }

    pub fn cores(&self, rank: u32) -> &str {
        self.0[rank as usize].arrival.as_ref().map_or("", |(_, hello)| &hello.cores)
    }

    /// Where `from` finds the server of `to`. One that came over loopback is on the coordinator's host.
    pub fn address(&self, from: u32, to: u32) -> Option<SocketAddr> {
        let [(near, _), (far, hello)] =
            [self.0[from as usize].arrival.as_ref()?, self.0[to as usize].arrival.as_ref()?];
        let address =
            if far.peer_ip?.is_loopback() && !near.peer_ip?.is_loopback() { near.local_ip } else { far.peer_ip };
        Some((address?, hello.port).into())
    }

    pub fn loss(&self, rank: u32) -> Option<Error> {
        self.0[rank as usize].lost.as_ref().map(|cause| failed!("{} was lost: {}", self.member(rank), cause.message()))
    }

    pub fn note_losses(&mut self) {
        for Entry { arrival, lost } in &mut self.0 {
            *lost = lost.take().or_else(|| arrival.as_ref()?.0.cancellation().cause());
        }
    }

    pub fn lost_ranks(&self) -> Vec<LostRank> {
        let lost = |(rank, entry): (u32, &Entry)| {
            Some(LostRank { member: self.member(rank), reason: entry.lost.as_ref()?.message().into() })
        };
        (0..).zip(&self.0).filter_map(lost).collect()
    }

    /// A rank that fails this is lost. Only a signal is an error.
    fn with<T>(&mut self, rank: u32, talk: impl FnOnce(&Control) -> Result<T>) -> Result<Option<T>> {
        let Entry { arrival: Some((control, _)), lost: lost @ None } = &mut self.0[rank as usize] else {
            return Ok(None);
        };
        match talk(control) {
            Err(error) if error.kind() == Kind::Interrupted => Err(error),
            answer => Ok(answer.map_err(|cause| *lost = Some(cause)).ok()),
        }
    }

    pub fn send(&mut self, rank: u32, message: &impl Message) -> Result<()> {
        self.with(rank, |control| control.send(message)).map(drop)
    }

    /// The member's own deadlines bound the wait, and its heartbeats show that it lives.
    pub fn receive<T: Message>(&mut self, rank: u32) -> Result<Option<T>> {
        self.with(rank, Control::await_end)
    }

    /// Reaches those too that could not take part, and have waited so as not to end the job.
    pub fn send_to_all(&self, message: &impl Message) {
        self.0.iter().filter_map(|entry| entry.arrival.as_ref()).for_each(|(control, _)| _ = control.send(message));
    }
}
