//! Taking queue pairs through their states: by numbers that the two ends exchange, or through rdma_cm.

use std::net::{IpAddr, SocketAddr};
use std::time::{Duration, Instant};

use model::error::{Error, Result, unsupported};
use model::hardware::{Endpoint, Footprint, PathAttr, PathInEffect};
use serde::{Deserialize, Serialize};

use super::shm::ShmAddress;
use super::{AccessFlags, Groups};

/// The slow operations on one data path's queue pairs. `qp` is an index from 0, and not a QPN.
pub trait Connector {
    /// Call this before [`Self::address`]. A DC target has no number until it knows its path.
    fn open_targets(&mut self, _: &QpPath) -> Result<()> {
        Ok(())
    }

    fn address(&self, qp: usize) -> QpAddress;
    /// From INIT to RTS.
    fn connect(&mut self, qp: usize, path: &QpPath, remote: &QpAddress) -> Result<()>;
    /// From any state to INIT, with the access that it was created with.
    fn reset(&mut self, qp: usize) -> Result<()>;
    fn set_access(&mut self, qp: usize, access: AccessFlags) -> Result<()>;

    /// Whether the device promises that a write's last byte lands after its others.
    fn lands_writes_in_order(&self, qp: usize) -> bool;

    /// `None` on the simulated device. The buffers are left for the caller to add.
    fn footprint(&self) -> Option<Footprint> {
        None
    }

    /// As [`Self::connect`], for a UD queue pair that sends to one group and receives from another.
    fn connect_multicast(&mut self, _qp: usize, _: &QpPath, _: Groups, _: &Deadline) -> Result<()> {
        Err(unsupported!("this device has no multicast"))
    }

    fn cm_listen(&mut self, _: CmListening, _: &QpPath) -> Result<CmAddress> {
        Err(lacks_rdma_cm())
    }

    /// Returns the path as it took effect, since rdma_cm may lower its MTU and read depth.
    fn cm_connect(&mut self, _qp: usize, _from: IpAddr, _to: &CmAddress, _: &QpPath, _: &Deadline) -> Result<QpPath> {
        Err(lacks_rdma_cm())
    }

    /// Sends a UD queue pair's number to its peer, as immediate data. rdma_cm tells only the client of the other's.
    fn send_own_qpn(&mut self, _qp: usize, _: &Deadline) -> Result<()> {
        Err(lacks_rdma_cm())
    }

    /// Returns when all that the queue pair has sent has arrived. No request may be out.
    fn await_landing(&mut self, _qp: usize, _: &Deadline) -> Result<()> {
        Ok(())
    }

    /// The listening end's part of [`Self::cm_connect`]. A UD queue pair still needs [`Self::connect`] afterwards.
    fn cm_accept(&mut self, _qp: usize, _: &QpPath, _: &Deadline) -> Result<QpPath> {
        Err(lacks_rdma_cm())
    }
}

fn lacks_rdma_cm() -> Error {
    unsupported!("this device has no rdma_cm")
}

/// What a peer needs to reach one queue pair.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct QpAddress {
    pub qpn: u32,

    pub psn: u32,
    pub shm: Option<ShmAddress>,
    /// On XRC and DC, where requests go. The two numbers above are then those of the queue pair that sends.
    pub target: Option<TargetAddress>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct TargetAddress {
    pub qpn: u32,
    pub srqn: u32,
}

/// Where rdma_cm listens, and the private data that a request must carry.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct CmAddress {
    pub(super) address: SocketAddr,
    pub(super) secret: [u8; 16],
}

impl CmAddress {
    /// Lets a listener tell rdmabench from perftest, which ignores private data.
    pub(super) const OWN_NAME: [u8; 16] = *b"rdmabench\0\0\0\0\0\0\0";

    /// A port that the user chose. Its listener takes no secret, and may not be there yet.
    pub fn well_known(address: SocketAddr) -> Self {
        Self { address, secret: Self::OWN_NAME }
    }
}

/// Where to listen, and whom to admit.
#[derive(Clone, Copy)]
pub enum CmListening {
    /// On any free port, for whoever has the secret.
    WithSecret(IpAddr),
    /// For a client that knows no secrets.
    WellKnown { address: SocketAddr, client: IpAddr },
}

/// Ends a wait at a given time, or sooner if `check` fails.
pub struct Deadline<'a> {
    pub(super) timeout: Duration,
    pub(super) check: &'a dyn Fn() -> Result<()>,
    start: Instant,
}

impl<'a> Deadline<'a> {
    pub fn after(timeout: Duration, check: &'a dyn Fn() -> Result<()>) -> Self {
        Self { timeout, check, start: Instant::now() }
    }

    pub(super) fn has_passed(&self) -> bool {
        !self.leaves(Duration::ZERO)
    }

    pub(super) fn leaves(&self, time: Duration) -> bool {
        self.start.elapsed() + time < self.timeout
    }
}

/// How a queue pair's packets travel to the peer.
#[derive(Clone, Debug)]
pub struct QpPath {
    pub peer: Endpoint,
    pub mtu: u32,
    pub outstanding_reads: u8,
    /// The reads that the peer was told that it may have in flight, where that is more.
    pub promised_reads: u8,
    pub settings: PathAttr,
    /// Once rdma_cm has connected it, on InfiniBand or RoCE.
    pub in_effect: Option<PathInEffect>,
}

impl QpPath {
    /// For a short exchange that needs no settings.
    pub fn plain(peer: Endpoint, mtu: u32) -> Self {
        let settings = PathAttr { service_level: 0, traffic_class: 0, flow_label: 0, qp_timeout: 14, retry_count: 7 };
        Self { peer, mtu, outstanding_reads: 1, promised_reads: 0, settings, in_effect: None }
    }
}
