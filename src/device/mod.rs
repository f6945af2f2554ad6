//! RDMA devices. [`Device`] is the cold side and [`Queues`] the hot one, which the engine is
//! monomorphised over.

#[cfg(test)]
mod conformance;
mod kinds;
mod port;
mod region;
pub mod route;
pub mod shm;
mod status;
mod tallies;
pub mod verbs;

use std::net::{IpAddr, SocketAddr};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::kinds::{Op, Transport};
pub use self::port::{Gid, GidKind, Limits, LinkLayer, Port};
pub use self::region::{Access, Region, Registration, Span, Spans};
pub use self::route::Endpoint;
pub use self::status::{Failure, Status};
pub use self::tallies::{Counters, Tallied, counter_change};
pub use self::verbs::work::{Chain, Flags, Receive, Request};
use crate::error::{Error, Result, unsupported};
use crate::host::memory::{Buffer, Pages};

/// The bytes that a UD receive holds before its payload.
pub const DATAGRAM_HEADER: usize = 40;

/// An open port with one protection domain.
pub trait Device: Sized + Send + Sync + 'static {
    type Queues: Queues;

    fn open(endpoint: Endpoint) -> Result<Self>;
    /// The same port with a new protection domain, so that no key outlives its case.
    fn fresh(&self) -> Result<Self>;
    fn endpoint(&self) -> &Endpoint;
    fn allocate(len: usize, pages: Pages) -> Result<Buffer>;
    fn register(&self, buffer: &Arc<Buffer>, range: Range<usize>, access: Access) -> Result<Region>;
    fn create_queues(&self, spec: &QueuesSpec) -> Result<Self::Queues>;
    /// The port's counters as they stand now.
    fn counters(&self) -> Counters;
    /// Fails once the device has reported an event that ends all traffic.
    fn check_health(&self) -> Result<()>;

    fn region(&self, len: usize, pages: Pages, access: Access) -> Result<Region> {
        self.register(&Arc::new(Self::allocate(len, pages)?), 0..len.max(1), access)
    }
}

/// One thread's queue pairs, numbered from 0, and the completion queues that they share.
///
/// The memory that a request names must stay registered until the request has completed or the
/// queues are dropped.
pub trait Queues: Send {
    type Completion: Completion;

    fn address(&self, qp: usize) -> QpAddress;
    fn connect(&mut self, qp: usize, path: &Path, remote: &QpAddress) -> Result<()>;
    /// These three connect through rdma_cm, which may lower the path's MTU and read depth.
    fn listen(&mut self, _address: IpAddr) -> Result<Doorway> {
        Err(lacks_rdma_cm())
    }
    fn dial(&mut self, _qp: usize, _from: IpAddr, _to: &Doorway, _path: &Path, _patience: &Patience) -> Result<Path> {
        Err(lacks_rdma_cm())
    }
    fn accept(&mut self, _qp: usize, _path: &Path, _patience: &Patience) -> Result<Path> {
        Err(lacks_rdma_cm())
    }
    /// Returns a queue pair to the state that it was created in.
    fn reset(&mut self, qp: usize) -> Result<()>;
    fn set_access(&mut self, qp: usize, access: Access) -> Result<()>;
    /// Gives a datagram its destination. Connected queue pairs need none.
    fn aim(&self, qp: usize, request: &mut Request);

    /// Posts the tail of a [`Chain`] with one doorbell.
    fn post_send(&mut self, qp: usize, requests: &mut [Request]) -> Result<()>;
    fn post_receive(&mut self, qp: usize, receives: &mut [Receive]) -> Result<()>;
    fn poll_sent(&mut self, completions: &mut [Self::Completion]) -> Result<usize>;
    fn poll_received(&mut self, completions: &mut [Self::Completion]) -> Result<usize>;

    /// Asks that the next completion end [`Self::sleep`]. Poll once more in between.
    fn arm(&mut self, solicited_only: bool) -> Result<()>;
    /// Whether a completion, and not the timeout, ended the sleep.
    fn sleep(&mut self, timeout: Duration) -> Result<bool>;
}

fn lacks_rdma_cm() -> Error {
    unsupported!("this device has no rdma_cm")
}

pub trait Completion: Copy + Default + Send {
    fn id(&self) -> u64;
    /// When this is `Some`, nothing else but the id is valid.
    fn failure(&self) -> Option<Failure>;
    fn bytes(&self) -> usize;
    fn immediate(&self) -> Option<u32>;
}

#[derive(Clone, Debug)]
pub struct QueuesSpec {
    pub transport: Transport,
    pub count: usize,
    pub send_depth: u32,
    pub receive_depth: u32,
    /// One receive queue, of `receive_depth`, serves all the queue pairs.
    pub shared_receives: bool,
    pub inline_bytes: u32,
    pub pieces: u32,
    /// What the peer may do through these queue pairs.
    pub access: Access,
    pub events: bool,
    pub pkey_index: u16,
}

impl QueuesSpec {
    pub fn reliable(count: usize, send_depth: u32, receive_depth: u32, access: Access) -> Self {
        Self {
            transport: Transport::Rc,
            count,
            send_depth,
            receive_depth,
            shared_receives: false,
            inline_bytes: 0,
            pieces: 1,
            access,
            events: false,
            pkey_index: 0,
        }
    }
}

/// What a peer needs to reach one queue pair.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct QpAddress {
    pub number: u32,
    pub first_packet: u32,
    pub shm: Option<shm::Location>,
}

/// Where rdma_cm listens, and the private data that it admits.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Doorway {
    address: SocketAddr,
    secret: [u8; 16],
}

/// Bounds a wait: by time, and by a check that may end it sooner.
pub struct Patience<'a> {
    pub timeout: Duration,
    pub check: &'a dyn Fn() -> Result<()>,
}

/// How packets travel to the peer.
#[derive(Clone, Debug)]
pub struct Path {
    pub peer: Endpoint,
    pub mtu: u32,
    pub outstanding_reads: u8,
    pub settings: PathSettings,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct PathSettings {
    pub service_level: u8,
    pub traffic_class: u8,
    pub flow_label: u32,
    pub pkey_index: u16,
    /// An acknowledgement is awaited for 4.096 µs times 2 to this power.
    pub qp_timeout: u8,
    pub retry_count: u8,
}

impl Default for PathSettings {
    fn default() -> Self {
        Self { service_level: 0, traffic_class: 0, flow_label: 0, pkey_index: 0, qp_timeout: 14, retry_count: 7 }
    }
}
