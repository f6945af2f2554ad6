//! What one end knows for as long as it is connected: its peers, its cores and its limits.

use std::sync::Arc;
use std::time::Duration;

use crate::control::Control;
use crate::device::{Endpoint, QpPath};
use crate::engine::Progress;
use crate::error::{Result, require};
use crate::host::cpu::Cores;
use crate::host::facts;
use crate::plan::Role;
use crate::plan::{CoreSlot, Params};
use crate::report::Host;
use crate::units::{format_bytes, format_duration};

/// The most that a client may ask of a server in one case.
#[derive(Clone, Debug)]
pub struct ServerLimits {
    pub memory: u64,
    pub threads: u32,
    pub qps: u32,
    pub time: Duration,
}

impl ServerLimits {
    pub const NONE: Self = Self { memory: u64::MAX, threads: u32::MAX, qps: u32::MAX, time: Duration::MAX };

    pub fn admit(&self, params: &Params, memory: u64) -> Result<()> {
        let threads = params.traffic.threads;
        let qps = params.traffic.threads.saturating_mul(params.traffic.qps);
        let refusal = |asked: String, most: String, option| {
            format!(
                "this case needs {asked}, and the server allows {most}; ask for less, or restart it with a higher {option}"
            )
        };
        require!(
            threads <= self.threads,
            "{}",
            refusal(format!("{threads} threads"), self.threads.to_string(), "--max-threads")
        );
        require!(qps <= self.qps, "{}", refusal(format!("{qps} queue pairs"), self.qps.to_string(), "--max-qps"));
        let time = params.known_time();
        let needed = format!("{} of memory", format_bytes(memory));
        require!(time <= self.time, "{}", refusal(format_duration(time), format_duration(self.time), "--max-time"));
        require!(memory <= self.memory, "{}", refusal(needed, format_bytes(self.memory), "--max-memory"));
        let available = facts::available_memory().unwrap_or(u64::MAX);
        require!(
            memory <= available,
            "this case needs {needed}, but only {} is free; ask for less",
            format_bytes(available)
        );
        Ok(())
    }
}

pub struct Peer {
    pub control: Control,
    pub endpoint: Endpoint,
    pub host: Host,
    /// The two ends compete for the same cores.
    pub shares_kernel: bool,
    /// The cores that the peer was told to use.
    pub listed_cpus: Vec<usize>,
}

impl Peer {
    pub fn path(&self, own: &Endpoint, params: &Params) -> QpPath {
        let most_reads = own.port.limits.max_outstanding_reads.min(self.endpoint.port.limits.max_outstanding_reads);
        QpPath {
            peer: self.endpoint.clone(),
            mtu: params.traffic.mtu_bytes.unwrap_or(own.port.mtu_bytes),
            outstanding_reads: params.queues.outstanding_reads.unwrap_or(most_reads).min(255) as u8,
            settings: params.path.attr(),
        }
    }
}

/// Returns when the measured window may open.
pub type StartGate = Arc<dyn Fn() + Send + Sync>;

pub struct End {
    pub role: Role,
    pub endpoint: Endpoint,
    pub host: Host,
    /// Never empty.
    pub peers: Vec<Peer>,
    pub listed_cpus: Option<Vec<usize>>,
    /// The other end is in this process, under the same command line.
    pub is_local: bool,
    pub limits: ServerLimits,
    pub store: Option<super::FileStore>,
    pub progress: Arc<Progress>,
    pub gate: Option<StartGate>,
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

    /// The client's and the server's, given this end's and the peer's.
    pub fn in_order<T>(&self, ours: T, theirs: T) -> [T; 2] {
        if self.is_client() { [ours, theirs] } else { [theirs, ours] }
    }

    /// Both ends send through one port, and so read the same counters.
    pub fn shares_port(&self) -> bool {
        let ours = &self.endpoint.port;
        let theirs = &self.peer().endpoint.port;
        self.peer().shares_kernel && (&ours.device, ours.port) == (&theirs.device, theirs.port)
    }

    /// Replaces the client's list of cores with one core for each of its threads.
    pub fn place_client(&self, params: &mut Params) -> Result<()> {
        let listed = std::mem::take(&mut params.run.cpus);
        let cores = Cores::new((!listed.is_empty()).then_some(&listed), self.endpoint.port.numa_node)?;
        let neighbours = self.peers.iter().filter(|peer| peer.shares_kernel);
        let taken: Vec<_> = neighbours.flat_map(|peer| peer.listed_cpus.clone()).collect();
        params.run.cpus = cores.assign(params.traffic.threads as usize, &taken);
        params.run.server_cpus = if self.is_local { listed } else { Vec::new() };
        Ok(())
    }

    /// One core for each of this end's threads.
    pub fn cores(&self, params: &Params) -> Result<Vec<usize>> {
        let node = self.endpoint.port.numa_node;
        let cores = match self.role {
            Role::Client => return Ok(params.run.cpus.clone()),
            Role::Server if self.is_local && !params.run.server_cpus.is_empty() => {
                Cores::new(Some(&params.run.server_cpus), node)?.shared()
            }
            Role::Server => Cores::new(self.listed_cpus.as_deref(), node)?,
        };
        Ok(cores
            .assign(params.traffic.threads as usize, if self.peer().shares_kernel { &params.run.cpus } else { &[] }))
    }

    /// As [`Self::cores`], among other sessions. Also says whether there are too few to go round.
    pub fn cores_for_slot(&self, params: &Params, slot: CoreSlot) -> Result<(Vec<usize>, bool)> {
        let cores = Cores::new(self.listed_cpus.as_deref(), self.endpoint.port.numa_node)?;
        let threads = params.traffic.threads as usize;
        let first = slot.place as usize * threads % cores.count();
        Ok((cores.assign(first + threads, &[]).split_off(first), slot.of as usize * threads > cores.count()))
    }

    /// A core that two of the given threads would poll on.
    pub fn crowded_core(&self, ours: &[usize], theirs: &[usize]) -> Option<usize> {
        let mut cores = [ours, if self.peer().shares_kernel { theirs } else { &[] }].concat();
        cores.sort_unstable();
        cores.windows(2).find(|pair| pair[0] == pair[1]).map(|pair| pair[0])
    }
}
