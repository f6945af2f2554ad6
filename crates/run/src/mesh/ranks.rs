//! The coordinator's connections: who came, and who has been lost since.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use device::host::signals;
use model::error::{Error, Kind, Reason, Result, failed, usage};
use model::plan::{CoreSlot, Pair};
use model::report::Host;
use model::report::mesh::{LostRank, Member};
use model::units::format_duration;
use socket2::Socket;

use super::MeshConfig;
use crate::control::messages::{FlowResults, MeshCommand, Message, RankHello, Ready, SparePorts};
use crate::control::{Control, FramedSocket, PendingClient, Token};

const POLL_INTERVAL: Duration = Duration::from_millis(5);

struct Entry {
    arrival: Option<(Control, RankHello)>,
    lost: Option<Error>,
}

pub struct Ranks(Vec<Entry>);

/// Takes one connection as far as its rank's hello. `None` for one that never spoke the protocol.
fn greet(socket: Socket, token: Option<&Token>, timeout: Duration) -> Option<Result<(Control, RankHello)>> {
    match PendingClient::receive(FramedSocket::new(socket), token, Duration::MAX, PendingClient::TIMEOUT) {
        Err(refusal) if refusal.reason() == Some(Reason::NotAdmitted) => Some(Err(refusal)),
        visitor => {
            let control = visitor.and_then(PendingClient::admit).ok()?;
            let hello = control.receive_within(timeout).ok()??;
            Some(Ok((control, hello)))
        }
    }
}

impl Ranks {
    /// Goes on without those that have not come `--join-timeout` after the last that did.
    pub fn gather(config: &MeshConfig, listener: Socket) -> Result<Self> {
        let timeout = config.client_config.timeout;
        let mut entries: Vec<_> = (0..config.membership.ranks).map(|_| Entry { arrival: None, lost: None }).collect();
        let mut awaited = entries.len();
        let mut refusal = None;
        let mut deadline = Instant::now() + config.join_timeout;
        let (greeted, visitors) = mpsc::channel();
        listener.set_nonblocking(true).map_err(|error| failed!("cannot listen for ranks: {error}"))?;
        while awaited > 0 && Instant::now() < deadline {
            signals::check()?;
            // Each has a thread, so that a connection that says nothing holds up no other.
            while let Ok((socket, _)) = listener.accept() {
                let (greeted, token) = (greeted.clone(), config.client_config.token.clone());
                let pass_on = move || greet(socket, token.as_ref(), timeout).map(|visitor| _ = greeted.send(visitor));
                let _ = std::thread::Builder::new().spawn(pass_on);
            }
            let (control, hello) = match visitors.recv_timeout(POLL_INTERVAL) {
                Ok(Ok(visitor)) => visitor,
                Ok(Err(cause)) => {
                    refusal = Some(cause);
                    continue;
                }
                Err(_) => continue,
            };
            let rank = hello.rank;
            match entries.get_mut(rank as usize).filter(|entry| entry.arrival.is_none()) {
                None => _ = control.fail(usage!("rank {rank} is taken, or is not below the {} ranks", entries.len())),
                Some(entry) if hello.plan_key != config.plan_key() => {
                    let cause =
                        usage!("rank {rank} was started with other options than rank 0; give every rank the same");
                    control.fail(cause.clone());
                    awaited -= usize::from(entry.lost.replace(cause).is_none());
                }
                Some(entry) => {
                    awaited -= usize::from(entry.lost.is_none());
                    *entry = Entry {
                        lost: hello.host.clone().err().map(Error::received_from_peer),
                        arrival: Some((control, hello)),
                    };
                }
            }
            deadline = Instant::now() + config.join_timeout;
        }
        let absent = match refusal {
            Some(refusal) => failed!("it did not join, and a rank was refused: {}", refusal.message()),
            None => failed!(
                "it did not arrive within {}; if it is only slow to start, raise --join-timeout",
                format_duration(config.join_timeout)
            ),
        };
        entries
            .iter_mut()
            .filter(|entry| entry.arrival.is_none())
            .for_each(|entry| _ = entry.lost.get_or_insert(absent.clone()));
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
        let member = Member::of(rank, self.host(rank));
        let said = self.0[rank as usize].arrival.as_ref().and_then(|(_, hello)| hello.hostname.clone());
        Member { hostname: member.hostname.or(said), ..member }
    }

    pub fn spare_ports(&self, rank: u32) -> SparePorts {
        self.0[rank as usize].arrival.as_ref().map(|(_, hello)| hello.spare_ports.clone()).unwrap_or_default()
    }

    /// Gives each polling end of a step a place among those that share its cores. `polls` is for the client and the server.
    pub fn core_slots(&self, polls: [bool; 2], pairs: &[Pair]) -> Vec<[CoreSlot; 2]> {
        let mut counts = HashMap::<&str, u32>::new();
        let mut take = |rank, polls: bool| {
            let count = counts.entry(self.cores(rank)).or_default();
            std::mem::replace(count, *count + u32::from(polls))
        };
        let places: Vec<_> =
            pairs.iter().map(|(from, to)| [(*from, take(*from, polls[0])), (*to, take(*to, polls[1]))]).collect();
        places
            .into_iter()
            .map(|ends| ends.map(|(rank, place)| CoreSlot { place, of: counts[self.cores(rank)] }))
            .collect()
    }

    fn cores(&self, rank: u32) -> &str {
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

    pub fn cause_of_loss(&self, rank: u32) -> Option<&Error> {
        self.0[rank as usize].lost.as_ref()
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

    /// Gives each rank its command, and starts all once all are ready. `received` gets their answers.
    pub fn start_together<T: Message>(
        &mut self,
        commands: Vec<(u32, MeshCommand)>,
        received: &mut HashMap<u32, T>,
    ) -> Result<()> {
        commands.iter().try_for_each(|(rank, command)| self.send(*rank, command))?;
        commands.iter().try_for_each(|(rank, _)| self.receive::<Ready>(*rank).map(drop))?;
        commands.iter().try_for_each(|(rank, _)| self.send(*rank, &MeshCommand::Go))?;
        for (rank, _) in commands {
            received.extend(self.receive(rank)?.map(|answer| (rank, answer)));
        }
        Ok(())
    }

    /// Reaches those too that could not take part, and have waited so as not to end the job.
    pub fn dismiss(&mut self, ending: &Result<()>) {
        if let Err(error) = ending {
            return self.abort_all(error);
        }
        self.note_losses();
        self.0
            .iter()
            .filter_map(|entry| entry.arrival.as_ref())
            .for_each(|(control, _)| _ = control.send(&MeshCommand::End));
    }

    pub fn abort_all(&self, error: &Error) {
        self.0.iter().filter_map(|entry| entry.arrival.as_ref()).for_each(|(control, _)| control.abort(error.clone()));
    }

    /// What these ranks had measured when they were stopped, where they could still say.
    pub fn last_results(&self, ranks: &[u32]) -> Vec<(u32, FlowResults)> {
        let mut deadline = None;
        let of_rank = |rank: &u32| {
            let (control, _) = self.0[*rank as usize].arrival.as_ref()?;
            Some((*rank, control.receive_last(*deadline.get_or_insert_with(|| control.last_deadline()))?))
        };
        ranks.iter().filter_map(of_rank).collect()
    }
}
