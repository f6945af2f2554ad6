//! Bringing a mesh together: ranks that a launcher has started, or threads of this process, meet at rank 0.

use std::net::IpAddr;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use device::PortSelection;
use device::host::{facts, launcher, signals};
use device::pairing::best_of;
use device::rails::own_rails;
use link::control::{Address, Control, FramedSocket, PendingClient, Token, TokenSource, handshake, listen};
use link::{Group, Leader, Rank, RankConfig, follow};
use model::error::{Error, Reason, Result, failed, usage};
use model::hardware::{Endpoint, UnusablePort};
use model::notes;
use model::plan::{Role, hostlist};
use model::report::mesh::Member;
use model::report::{DeviceFacts, Host};
use model::units::{format_duration, join};
use serde::{Deserialize, Serialize};
use socket2::Socket;

use super::Ranks;
use super::session::{LocalRank, Session};
use crate::RankFacts;

const TOKEN_ADVICE: &str = "Ranks need one release, and one home folder or one RDMABENCH_TOKEN, which may be any \
    secret. srun passes that on, and mpirun does with -x RDMABENCH_TOKEN";
const POLL_INTERVAL: Duration = Duration::from_millis(5);
/// Rank 0 says whom it waits for after this long, and then again after each of the longer time.
const FIRST_REMINDER: Duration = Duration::from_secs(5);
const NEXT_REMINDER: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub struct MeshConfig {
    pub rank: u32,
    pub ranks: u32,
    /// `None` where all ranks are in this process.
    pub coordinator: Option<Address>,
    /// For the coordinator's name, for the coordinator, and for each further rank.
    pub join_timeout: Duration,
    pub timeout: Duration,
    pub token: Option<Token>,
    /// Equal among ranks that were started alike.
    pub plan_key: String,
    /// What that key was made from, as in "options".
    pub plan_source: &'static str,
    pub selection: PortSelection,
    /// With `--local`, the ranks take these devices in turn.
    pub local_devices: Vec<String>,
    pub listed_cpus: Option<Vec<usize>>,
}

/// What a rank of a mesh says before its introduction.
#[derive(Serialize, Deserialize)]
struct RankHello {
    rank: u32,
    plan_key: String,
    hostname: String,
    /// Or why it cannot take part.
    host: Result<Host>,
    spare_ports: Vec<DeviceFacts>,
    unusable_ports: Vec<UnusablePort>,
}

link::messages!(RankHello);

impl MeshConfig {
    /// Ranks that share rank 0's home read its file when it asks them.
    fn token_to_admit_with(&self) -> Result<Token> {
        let token = self.token.clone().map_or_else(Token::to_admit_with, Ok)?;
        if let TokenSource::ThisRun(cause) = &token.source {
            let line = token.line_for_other_hosts();
            notes::note(&format!("note: no token file can be made ({cause}), so each rank needs `{line}`"));
        }
        Ok(token)
    }

    fn of_local_rank(&self, rank: u32) -> Self {
        let mut config = Self { rank, ..self.clone() };
        if !self.local_devices.is_empty() {
            config.selection.device = Some(self.local_devices[rank as usize % self.local_devices.len()].clone());
        }
        config
    }

    /// A rank that has no port to use still takes part, so that its launcher does not end the job.
    fn ready_rank(&self, local_ip: Option<IpAddr>) -> (Rank, RankHello) {
        let config = RankConfig { listed_cpus: self.listed_cpus.clone(), ..RankConfig::new(self.selection.clone()) };
        let mut rank = Rank::new(config, Vec::new(), local_ip, self.timeout);
        let (mut spare_ports, mut unusable_ports) = (Vec::new(), Vec::new());
        let host = self.choose_own_ports(&mut rank, &mut unusable_ports).and_then(|own| {
            let mut listed: Vec<&Endpoint> = own.iter().map(|place| &rank.offered[*place]).collect();
            for endpoint in &rank.offered {
                if !listed.iter().any(|known| known.port.is_same(&endpoint.port)) {
                    listed.push(endpoint);
                    spare_ports.push(DeviceFacts::of(endpoint));
                }
            }
            Ok(rank.describe(Role::Client, &own)?.1)
        });
        let (plan_key, hostname) = (self.plan_key.clone(), facts::node_name().unwrap_or_else(facts::hostname));
        (rank, RankHello { rank: self.rank, plan_key, hostname, host, spare_ports, unusable_ports })
    }

    fn choose_own_ports(&self, rank: &mut Rank, unusable: &mut Vec<UnusablePort>) -> Result<Vec<usize>> {
        rank.offered = self.selection.candidates(rank.local_ip)?;
        let own = match &self.selection.rails {
            Some(choice) => {
                *unusable = self.selection.unusable(&rank.offered)?;
                own_rails(&rank.offered, unusable, choice)?
            }
            None => {
                let best = best_of(&rank.offered)?.clone();
                // It keeps to the port that it announces, so that a dead link shows and is not gone around.
                rank.offered.retain(|endpoint| endpoint.port.is_same(&best.port));
                vec![best]
            }
        };
        Ok(own.iter().filter_map(|own| rank.offered.iter().position(|offered| offered == own)).collect())
    }

    fn follow(&self, control: Control) -> Result<()> {
        let (rank, hello) = self.ready_rank(control.local_ip);
        let group = Group::joined(control, true);
        group.send(0, &hello).map_err(|error| group.fail(error))?;
        follow(&rank, &group, workload::run, &mut |_| ())
    }
}

/// For every rank but 0.
pub fn take_part(config: &MeshConfig, coordinator: &Address) -> Result<()> {
    let control = coordinator.join(config.token.as_ref(), config.timeout, config.join_timeout);
    config.follow(control.map_err(|error| {
        let failure = failed!("rank {} cannot join the coordinator, which rank 0 runs: {error}", config.rank);
        if error.reason() == Some(Reason::NotAdmitted) { failure.followed_by(TOKEN_ADVICE) } else { failure }
    })?)
}

/// A rank's connection and its hello, or why it is not among the mesh.
type Arrival = Result<(Control, RankHello)>;

/// Takes one connection as far as its rank's hello. `None` for one that never spoke the protocol.
fn greet(socket: FramedSocket, token: Option<&Token>, timeout: Duration, time_to_answer: Duration) -> Option<Arrival> {
    match PendingClient::receive(socket.for_mesh(), token, Duration::MAX, time_to_answer) {
        Err(refusal) if refusal.reason() == Some(Reason::NotAdmitted) => Some(Err(refusal)),
        visitor => {
            let control = visitor.and_then(PendingClient::admit).ok()?;
            let hello = control.receive_while(Some(timeout), &|| Ok(())).ok()?;
            Some(Ok((control, hello)))
        }
    }
}

/// One for each rank from 1 on. It goes on without those that have not come `--join-timeout` after the last that did.
fn gather(config: &MeshConfig, mut next_socket: impl FnMut() -> Result<Option<FramedSocket>>) -> Result<Vec<Arrival>> {
    let mut arrivals: Vec<Option<Arrival>> = (1..config.ranks).map(|_| None).collect();
    let mut awaited = arrivals.len();
    let (mut refusal, mut refused) = (None, 0);
    let mut deadline = Instant::now() + config.join_timeout;
    let (greeted, visitors) = mpsc::channel();
    let time_to_answer = if config.coordinator.is_some() { PendingClient::TIMEOUT } else { config.timeout };
    let mut reminder = Instant::now() + FIRST_REMINDER;
    while awaited > 0 && Instant::now() < deadline {
        signals::check()?;
        if Instant::now() >= reminder {
            reminder += NEXT_REMINDER;
            notes::note(&waiting_for(&arrivals, deadline));
        }
        // Each has a thread, so that a connection that says nothing holds up no other.
        while let Some(socket) = next_socket()? {
            let (greeted, token, timeout) = (greeted.clone(), config.token.clone(), config.timeout);
            let pass_on =
                move || greet(socket, token.as_ref(), timeout, time_to_answer).map(|visitor| _ = greeted.send(visitor));
            let _ = std::thread::Builder::new().spawn(pass_on);
        }
        let (control, hello) = match visitors.recv_timeout(POLL_INTERVAL) {
            Ok(Ok(visitor)) => visitor,
            Ok(Err(cause)) => {
                // A rank that was refused does not come again, and it may be the one that is awaited.
                refused += 1;
                if refused >= awaited {
                    deadline = deadline.min(Instant::now() + config.timeout);
                }
                refusal = Some(cause);
                continue;
            }
            Err(_) => continue,
        };
        deadline = Instant::now() + config.join_timeout;
        let rank = hello.rank;
        let Some(place @ (None | Some(Err(_)))) =
            (rank as usize).checked_sub(1).and_then(|place| arrivals.get_mut(place))
        else {
            control.fail(usage!("rank {rank} is taken, or is not below the {} ranks", config.ranks));
            continue;
        };
        awaited -= usize::from(place.is_none());
        if hello.plan_key == config.plan_key {
            *place = Some(Ok((control, hello)));
        } else {
            let cause = usage!(
                "rank {rank} was started with other {} than rank 0; give every rank the same",
                config.plan_source
            )
            .because(Reason::OfTheJob);
            control.fail(cause.clone());
            *place = Some(Err(cause));
        }
    }
    let absent = match refusal {
        Some(refusal) => failed!(
            "it did not join, and a rank was refused: {}. {TOKEN_ADVICE}",
            refusal.message().split(". ").next().unwrap_or_default()
        )
        .because(Reason::OfTheJob),
        None => failed!(
            "it did not arrive within {}; if it is only slow to start, raise --join-timeout",
            format_duration(config.join_timeout)
        ),
    };
    Ok(arrivals.into_iter().map(|arrival| arrival.unwrap_or_else(|| Err(absent.clone()))).collect())
}

/// Slurm's list has their names, if it put one rank on each node.
fn waiting_for(arrivals: &[Option<Arrival>], deadline: Instant) -> String {
    const MOST_NAMED: usize = 8;
    let nodes = launcher::of_this_process().node_list().and_then(|list| hostlist::expand(&list).ok());
    let nodes = nodes.filter(|nodes| nodes.len() == arrivals.len() + 1);
    let absent: Vec<_> = (1..).zip(arrivals).filter(|(_, arrival)| arrival.is_none()).map(|(rank, _)| rank).collect();
    let member = |rank: &u32| Member {
        rank: *rank,
        hostname: nodes.as_ref().map(|it| it[*rank as usize].clone()),
        device: None,
    };
    let more =
        if absent.len() > MOST_NAMED { format!(" and {} more", absent.len() - MOST_NAMED) } else { String::new() };
    let left = format_duration(Duration::from_secs(deadline.saturating_duration_since(Instant::now()).as_secs()));
    format!("waiting up to {left} more for {}{more}", join(absent.iter().take(MOST_NAMED).map(member), ", "))
}

fn listen_as(coordinator: &Address, join_timeout: Duration) -> Result<(Socket, IpAddr)> {
    let on_wait = || notes::note(&format!("waiting for the name {:?} to resolve", coordinator.host));
    let address = coordinator.await_name(join_timeout, on_wait)?[0];
    // A name may stand for loopback on its own host, and for another address everywhere else.
    let is_one_address = coordinator.host == "localhost" || coordinator.host.parse::<IpAddr>().is_ok();
    let (listener, _) = listen(is_one_address.then_some(address), address.port())
        .map_err(|error| failed!("--coordinator must be rank 0's host, and there: {error}"))?;
    listener.set_nonblocking(true).map_err(|error| failed!("cannot listen for ranks: {error}"))?;
    Ok((listener, address.ip()))
}

impl Ranks {
    /// For rank 0.
    pub fn gather(config: &MeshConfig) -> Result<Self> {
        let mut local_ranks = Vec::new();
        let (arrivals, own_ip) = match &config.coordinator {
            Some(coordinator) => {
                let config = &MeshConfig { token: Some(config.token_to_admit_with()?), ..config.clone() };
                let (listener, named) = listen_as(coordinator, config.join_timeout)?;
                let arrivals =
                    gather(config, || Ok(listener.accept().ok().map(|(socket, _)| FramedSocket::new(socket))))?;
                let mut reached_at = arrivals.iter().flatten().filter_map(|(control, _)| control.local_ip);
                let own_ip = reached_at.find(|ip| !ip.is_loopback()).unwrap_or(named);
                (arrivals, Some(own_ip))
            }
            None => (gather(config, || start_next_local(config, &mut local_ranks))?, None),
        };
        let (rank, own_hello) = config.of_local_rank(0).ready_rank(own_ip);
        let (mut controls, mut hellos) = (Vec::new(), vec![Ok(own_hello)]);
        for arrival in arrivals {
            let (control, hello) =
                arrival.map_or_else(|cause| (None, Err(cause)), |(control, hello)| (Some(control), Ok(hello)));
            controls.push(control);
            hellos.push(hello);
        }
        let group = Group::led(controls, true, config.timeout);
        let (mut hosts, mut all_facts) = (Vec::new(), Vec::new());
        for (rank, hello) in (0..).zip(hellos) {
            let mut facts = RankFacts {
                member: Member::of(rank, None),
                loss: None,
                spare_ports: Vec::new(),
                unusable_ports: Vec::new(),
            };
            let host = hello.and_then(|hello| {
                (facts.member.hostname, facts.spare_ports, facts.unusable_ports) =
                    (Some(hello.hostname), hello.spare_ports, hello.unusable_ports);
                hello.host.map_err(Error::received_from_peer)
            });
            match host {
                Ok(host) => {
                    facts.member = Member::of(rank, Some(&host));
                    hosts.push(Host { rank: Some(rank), ..host });
                }
                Err(cause) => group.lose(rank, cause),
            }
            all_facts.push(facts);
        }
        let progress = rank.progress.clone();
        let leader = Leader::new(rank, group, config.coordinator.is_none())?;
        Ok(Self {
            session: Some(Session::new(leader, local_ranks, Vec::new())),
            again: None,
            hosts,
            facts: all_facts,
            progress,
        })
    }
}

/// Returns rank 0's end of its connection, or `None` once all have been started.
fn start_next_local(config: &MeshConfig, started: &mut Vec<LocalRank>) -> Result<Option<FramedSocket>> {
    let rank = started.len() as u32 + 1;
    if rank >= config.ranks {
        return Ok(None);
    }
    let (near, far) = FramedSocket::pair()?;
    let config = config.of_local_rank(rank);
    started.push(LocalRank::start(move || config.follow(handshake(far.for_mesh(), None, config.timeout)?.made()?))?);
    Ok(Some(near))
}
