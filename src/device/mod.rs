//! RDMA devices. [`Device`] is the cold side and [`Queues`] the hot one, which the engine is
//! monomorphised over.

#[cfg(test)]
mod conformance;
mod counters;
mod mr;
mod opcode;
mod port;
pub mod route;
pub mod shm;
mod status;
pub mod verbs;

use std::net::{IpAddr, SocketAddr};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use self::counters::{CounterKind, Counters, counter_change};
pub use self::mr::{AccessFlags, MemoryRegion, MrHandle, Span, Spans};
pub use self::opcode::{Opcode, Transport};
pub use self::port::{DeviceLimits, Gid, GidType, LinkLayer, Port};
pub use self::route::Endpoint;
pub use self::status::{WcError, WcStatus};
pub use self::verbs::work::{Chain, Receive, Request, SendFlags};
use crate::error::{Error, Result, unsupported};
use crate::host::memory::{Buffer, Pages};

/// The bytes that a UD receive holds before its payload.
pub const GRH_BYTES: usize = 40;

/// An open port with one protection domain.
pub trait Device: Sized + Send + Sync + 'static {
    type Queues: Queues;

    fn open(endpoint: Endpoint) -> Result<Self>;
    /// The same port with a new protection domain, so that no key outlives its case.
    fn fresh(&self) -> Result<Self>;
    fn endpoint(&self) -> &Endpoint;
    fn allocate(len: usize, pages: Pages) -> Result<Buffer>;
    fn register(&self, buffer: &Arc<Buffer>, range: Range<usize>, access: AccessFlags) -> Result<MemoryRegion>;
    fn create_queues(&self, spec: &QpSpec) -> Result<Self::Queues>;
    /// The port's counters as they stand now.
    fn counters(&self) -> Counters;
    /// Fails once the device has reported an event that ends all traffic.
    fn check_health(&self) -> Result<()>;

    fn region(&self, len: usize, pages: Pages, access: AccessFlags) -> Result<MemoryRegion> {
        self.register(&Arc::new(Self::allocate(len, pages)?), 0..len.max(1), access)
    }
}

/// One thread's queue pairs, numbered from 0, and the completion queues that they share.
///
/// The memory that a request names must stay registered until the request has completed or the
/// queues are dropped.
pub trait Queues: Send {
    type WorkCompletion: WorkCompletion;

    fn address(&self, qp: usize) -> QpAddress;
    fn connect(&mut self, qp: usize, path: &QpPath, remote: &QpAddress) -> Result<()>;
    /// These three connect through rdma_cm, which may lower the path's MTU and read depth.
    fn listen(&mut self, _address: IpAddr) -> Result<CmAddress> {
        Err(lacks_rdma_cm())
    }
    fn connect_to(
        &mut self,
        _qp: usize,
        _from: IpAddr,
        _to: &CmAddress,
        _path: &QpPath,
        _patience: &Patience,
    ) -> Result<QpPath> {
        Err(lacks_rdma_cm())
    }
    fn accept(&mut self, _qp: usize, _path: &QpPath, _patience: &Patience) -> Result<QpPath> {
        Err(lacks_rdma_cm())
    }
    /// Returns a queue pair to the state that it was created in.
    fn reset(&mut self, qp: usize) -> Result<()>;
    fn set_access(&mut self, qp: usize, access: AccessFlags) -> Result<()>;
    /// Gives a datagram its destination. Connected queue pairs need none.
    fn aim(&self, qp: usize, request: &mut Request);

    /// Posts the tail of a [`Chain`] with one doorbell.
    fn post_send(&mut self, qp: usize, requests: &mut [Request]) -> Result<()>;
    fn post_recv(&mut self, qp: usize, receives: &mut [Receive]) -> Result<()>;
    fn poll_send_cq(&mut self, completions: &mut [Self::WorkCompletion]) -> Result<usize>;
    fn poll_recv_cq(&mut self, completions: &mut [Self::WorkCompletion]) -> Result<usize>;

    /// Asks that the next completion end [`Self::sleep`]. Poll once more in between.
    fn arm(&mut self, solicited_only: bool) -> Result<()>;
    /// Whether a completion, and not the timeout, ended the sleep.
    fn sleep(&mut self, timeout: Duration) -> Result<bool>;
}

fn lacks_rdma_cm() -> Error {
    unsupported!("this device has no rdma_cm")
}

pub trait WorkCompletion: Copy + Default + Send {
    fn id(&self) -> u64;
    /// When this is `Some`, nothing else but the id is valid.
    fn failure(&self) -> Option<WcError>;
    fn bytes(&self) -> usize;
    fn immediate(&self) -> Option<u32>;
}

#[derive(Clone, Debug)]
pub struct QpSpec {
    pub transport: Transport,
    pub count: usize,
    pub send_depth: u32,
    pub recv_depth: u32,
    /// One receive queue, of `recv_depth`, serves all the queue pairs.
    pub srq: bool,
    pub inline_bytes: u32,
    pub sges: u32,
    /// What the peer may do through these queue pairs.
    pub access: AccessFlags,
    pub events: bool,
    pub pkey_index: u16,
}

impl QpSpec {
    pub fn reliable(count: usize, send_depth: u32, recv_depth: u32, access: AccessFlags) -> Self {
        Self {
            transport: Transport::Rc,
            count,
            send_depth,
            recv_depth,
            srq: false,
            inline_bytes: 0,
            sges: 1,
            access,
            events: false,
            pkey_index: 0,
        }
    }
}

/// What a peer needs to reach one queue pair.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct QpAddress {
    #[serde(rename = "number")]
    pub qpn: u32,
    #[serde(rename = "first_packet")]
    pub psn: u32,
    pub shm: Option<shm::ShmAddress>,
}

/// Where rdma_cm listens, and the private data that it admits.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct CmAddress {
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
pub struct QpPath {
    pub peer: Endpoint,
    pub mtu: u32,
    pub outstanding_reads: u8,
    pub settings: PathAttr,
}

/// The attributes of a path that the user may set.
#[derive(Clone, Copy, Debug)]
pub struct PathAttr {
    pub service_level: u8,
    pub traffic_class: u8,
    pub flow_label: u32,
    pub qp_timeout: u8,
    pub retry_count: u8,
}
