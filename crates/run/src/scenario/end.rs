//! What one end knows for as long as it is connected: its ports, its peers, its cores and its limits.

use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};

use device::QpPath;
use device::host::claims::CoreClaims;
use device::host::cpu::Cores;
use device::memory::gpu::Gpu;
use engine::{PortActivity, Progress};
use model::error::{Error, Result};
use model::hardware::{Endpoint, Unpaired};
use model::plan::{Case, CoreSlot, Params, Role, ServerGpu};
use model::report::{Host, Outcome, WarningKind};

use super::{FileStore, OwnSettings, PerftestSession, ServerLimits};
use crate::control::Control;
use crate::control::messages::Message;

/// The other end of one control connection.
pub struct Peer {
    pub control: Control,
    /// Each is paired with the port of this end that has the same index.
    pub ports: Vec<Endpoint>,
    pub host: Host,
    /// `None` for the first release.
    pub version: Option<String>,
    /// The two ends compete for the same cores.
    pub shares_kernel: bool,
    /// The cores that the peer was told to use.
    pub listed_cpus: Vec<usize>,
}

/// What an end's threads learn of one of its ports while they run.
#[derive(Default)]
pub struct PortState {
    pub activity: PortActivity,
    /// With rails, why this one has failed. Its threads stop when they see it.
    pub fault: OnceLock<Error>,
    /// The same, once both ends know it. Only this may decide which messages they exchange.
    pub agreed_fault: OnceLock<Error>,
}

/// Returns when the measured run may start.
pub type StartGate = Arc<dyn Fn() + Send + Sync>;

/// This process's end of a connection, as client or as server.
pub struct End {
    pub role: Role,
    /// Never empty, and one unless there are rails.
    pub ports: Vec<Endpoint>,
    pub host: Host,
    /// Never empty. Only a quorum's leader and a multicast's sender have several.
    pub peers: Vec<Peer>,
    pub listed_cpus: Option<Vec<usize>>,
    /// The other end is in this process, under the same command line.
    pub is_local: bool,
    pub limits: ServerLimits,
    pub own: OwnSettings,
    pub store: Option<FileStore>,
    pub progress: Arc<Progress>,
    /// One for each port.
    pub port_states: Arc<[PortState]>,
    /// Given with `--rails`.
    pub rails: Option<Unpaired>,
    pub server_gpu: Option<ServerGpu>,
    /// Kept open between cases, since opening one takes about a second.
    pub gpus: Mutex<Vec<Arc<Gpu>>>,
    pub gate: Option<StartGate>,
    /// Given where the peer is a stock perftest.
    pub perftest: Option<PerftestSession>,
    /// What was measured of a case that was cut short.
    pub partial: Mutex<Option<Outcome>>,
    pub claims: Mutex<CoreClaims>,
    /// Pairs of ports that were faster than the chosen one, and did not connect.
    pub unreachable_pairs: Vec<String>,
}

/// Where one thread of a case runs.
#[derive(Clone, Copy, Debug)]
pub struct Placement {
    /// Its place among its end's threads.
    pub thread: usize,
    /// An index into [`End::ports`].
    pub port: usize,
    pub core: usize,
}

impl End {
    pub fn peer(&self) -> &Peer {
        &self.peers[0]
    }

    pub fn control(&self) -> &Control {
        &self.peer().control
    }

    pub fn is_client(&self) -> bool {
        self.role == Role::Client
    }

    /// An exchange with each peer in turn. The answers are in their order.
    pub fn exchange_with_each<T: Message + Clone>(&self, ours: Result<T>) -> Result<Vec<T>> {
        self.peers.iter().map(|peer| peer.control.exchange(ours.clone())).collect()
    }

    /// Ends the session, and returns the cause that all ends report.
    pub fn fail(&self, error: Error) -> Error {
        match self.peers.as_slice() {
            [only] => only.control.fail(error),
            peers => {
                peers.iter().for_each(|peer| _ = peer.control.fail(error.clone()));
                error
            }
        }
    }

    pub fn take_partial(&self) -> Option<Outcome> {
        self.partial.lock().ok()?.take()
    }

    /// The client's and the server's, given this end's and the peer's.
    pub fn client_first<T>(&self, ours: T, theirs: T) -> [T; 2] {
        if self.is_client() { [ours, theirs] } else { [theirs, ours] }
    }

    /// Both ends send through the same ports, and so read the same counters.
    pub fn shares_ports(&self) -> bool {
        let is_same = |(ours, theirs): (&Endpoint, &Endpoint)| ours.port.is_same(&theirs.port);
        self.peer().shares_kernel && self.ports.iter().zip(&self.peer().ports).all(is_same)
    }

    /// What is wrong with the ports, whatever runs on them.
    pub fn warn_of_ports(&self, which: Range<usize>, outcome: &mut Outcome) {
        let narrow_of = |ports: &[Endpoint]| {
            ports[which.clone()].iter().find_map(|end| end.port.narrow_slot().zip(end.port.gbits_for_one_qp()))
        };
        let [client, server] = self.client_first(narrow_of(&self.ports), narrow_of(&self.peer().ports));
        let server = server.filter(|_| !(self.shares_ports() && server == client));
        for (role, narrow) in Role::BOTH.into_iter().zip([client, server]) {
            narrow.inspect(|&(slot, line_gbits)| outcome.warn(WarningKind::NarrowSlot { role, slot, line_gbits }));
        }
        if !self.unreachable_pairs.is_empty() {
            outcome.warn(WarningKind::PortsUnreachable(self.unreachable_pairs.join(", ")));
        }
    }

    pub fn path_to(&self, peer: &Peer, port: usize, params: &Params) -> QpPath {
        let ours = &self.ports[port].port;
        let theirs = &peer.ports[port];
        let most_reads = ours.limits.max_outstanding_reads.min(theirs.port.limits.max_outstanding_reads);
        QpPath {
            peer: theirs.clone(),
            mtu: params.traffic.mtu_bytes.unwrap_or(ours.mtu_bytes),
            outstanding_reads: params.queues.outstanding_reads.unwrap_or(most_reads).min(255) as u8,
            promised_reads: 0,
            settings: params.path.attr(),
            in_effect: None,
        }
    }

    /// The port of each of a case's threads.
    fn thread_ports(&self, params: &Params) -> impl Iterator<Item = usize> + use<> {
        let threads = params.traffic.threads as usize;
        (0..self.ports.len()).flat_map(move |port| std::iter::repeat_n(port, threads))
    }

    fn claims(&self) -> MutexGuard<'_, CoreClaims> {
        self.claims.lock().unwrap_or_else(|poisoned| poisoned.into_inner())
    }

    pub fn release_cores(&self) {
        self.claims().keep_only(&[]);
    }

    /// Threads that poll take cores that no other process has claimed, where there are any.
    fn take(&self, cores: &Cores, threads: usize, taken: &[usize], polls: bool) -> Vec<usize> {
        if polls { cores.claim(threads, taken, &mut self.claims()) } else { cores.assign(threads, taken) }
    }

    /// A core for each thread, near its port and away from those that are `taken`.
    fn choose_cores(
        &self,
        params: &Params,
        listed: Option<&[usize]>,
        taken: &[usize],
        polls: bool,
    ) -> Result<Vec<usize>> {
        let ports: Vec<_> = self.thread_ports(params).collect();
        if listed.is_some() {
            return Ok(self.take(&Cores::new(listed, None)?, ports.len(), taken, polls));
        }
        let mut busy = taken.to_vec();
        for threads in ports.chunk_by(|a, b| a == b) {
            let near = Cores::new(None, self.ports[threads[0]].port.numa_node)?;
            busy.extend(self.take(&near, threads.len(), &busy, polls));
        }
        Ok(busy.split_off(taken.len()))
    }

    /// Replaces the client's list of cores with one core for each of its threads. It keeps them between cases.
    pub fn place_client(&self, case: &mut Case) -> Result<()> {
        if !self.is_client() {
            // perftest's server holds its own plan, and places its threads as any server does.
            case.params.run.cpus.clear();
            return Ok(());
        }
        // A mesh shares out the cores itself.
        let polls = case.core_slots.is_none() && case.polling_ends()[0];
        let params = &mut case.params;
        let listed = std::mem::take(&mut params.run.cpus);
        let neighbours = self.peers.iter().filter(|peer| peer.shares_kernel);
        let taken: Vec<_> = neighbours.flat_map(|peer| peer.listed_cpus.clone()).collect();
        params.run.cpus = self.choose_cores(params, (!listed.is_empty()).then_some(&listed), &taken, polls)?;
        self.claims().keep_only(if polls { &params.run.cpus } else { &[] });
        params.run.server_cpus = if self.is_local { listed } else { Vec::new() };
        Ok(())
    }

    /// Also gives one of the cores that another process polls on too, if there is one.
    pub fn place_threads(
        &self,
        params: &Params,
        slots: Option<[CoreSlot; 2]>,
        polls: bool,
    ) -> Result<(Vec<Placement>, Option<usize>)> {
        let threads = self.thread_ports(params).count();
        let taken: &[_] = if self.peer().shares_kernel { &params.run.cpus } else { &[] };
        let mut is_oversubscribed = false;
        let cores = match (slots.map(|slots| slots[usize::from(!self.is_client())]), self.role) {
            (Some(slot), _) => {
                let cores = Cores::new(self.listed_cpus.as_deref(), self.ports[0].port.numa_node)?;
                let first = slot.place as usize * threads % cores.count();
                is_oversubscribed = slot.of as usize * threads > cores.count();
                cores.assign(first + threads, &[]).split_off(first)
            }
            (None, Role::Client) => params.run.cpus.clone(),
            (None, Role::Server) if self.is_local && !params.run.server_cpus.is_empty() => {
                self.take(&Cores::new(Some(&params.run.server_cpus), None)?.shared(), threads, taken, polls)
            }
            (None, Role::Server) => self.choose_cores(params, self.listed_cpus.as_deref(), taken, polls)?,
        };
        let is_contested = |core: &usize| is_oversubscribed || polls && slots.is_none() && !self.claims().claim(*core);
        let contested = cores.iter().rev().copied().find(is_contested);
        let placements = self.thread_ports(params).zip(cores).enumerate().map(|(thread, (port, core))| Placement {
            thread,
            port,
            core,
        });
        Ok((placements.collect(), contested))
    }

    /// A core that two of the given threads would poll on.
    pub fn shared_core(&self, ours: &[usize], theirs: &[usize]) -> Option<usize> {
        let mut cores = [ours, if self.peer().shares_kernel { theirs } else { &[] }].concat();
        cores.sort_unstable();
        cores.windows(2).find(|pair| pair[0] == pair[1]).map(|pair| pair[0])
    }
}
