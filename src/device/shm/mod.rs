//! A simulated device that moves real bytes through shared memory, between threads or processes.
//!
//! The requester does the work of both cards, and is as strict as hardware: it checks keys, bounds
//! and access, frees send slots only on a polled completion, and flushes after an error.

mod data_path;
mod execute;
mod fault;
mod keys;
mod shared;

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use serde::{Deserialize, Serialize};

pub use self::data_path::ShmDataPath;
use self::fault::InjectedFault;
use self::keys::KeyTable;
use super::{AccessFlags, Counters, Device, DeviceLimits, Endpoint, LinkLayer, MemoryRegion, Port};
use crate::error::Result;
use crate::memory::{Buffer, MemoryKind, Sharing};

/// Its only counter.
pub const RNR_WAITS: &str = "rnr_waits";
pub const NAME: &str = "shm";
const MAX_SGES: usize = 8;

pub fn port() -> Port {
    Port {
        device: NAME.into(),
        port: 1,
        state: Port::ACTIVE.into(),
        link_layer: LinkLayer::Shm,
        link_gbits: None,
        mtu_bytes: 4096,
        lid: 0,
        firmware: None,
        numa_node: None,
        software: false,
        limits: DeviceLimits {
            max_rdma_bytes: None,
            max_multicast_groups: Some(0),
            max_qps: 4096,
            max_depth: 16_384,
            max_cq_entries: 1 << 20,
            max_srq_depth: 16_384,
            max_sges: MAX_SGES as u32,
            max_read_sges: None,
            max_message_bytes: 1 << 30,
            max_outstanding_reads: 16,
            max_inline_bytes: Some(256),
            pkeys: 1,
            atomics: true,
            odp: true,
            provider: Default::default(),
        },
        gids: Vec::new(),
        attachment: Default::default(),
    }
}

/// Where another process finds a group of queue pairs, and the keys of their domain.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct ShmAddress {
    pid: u32,
    #[serde(rename = "mailbox_fd")]
    qps_fd: i32,
    keys_fd: i32,
}

pub struct ShmDevice {
    endpoint: Endpoint,
    keys: Arc<KeyTable>,
    rnr_waits: Arc<AtomicU64>,
    fault: Option<Arc<InjectedFault>>,
}

impl Device for ShmDevice {
    fn open(endpoint: Endpoint) -> Result<Self> {
        Ok(Self {
            endpoint,
            keys: KeyTable::new()?,
            rnr_waits: Arc::default(),
            fault: InjectedFault::from_environment()?.map(Arc::new),
        })
    }

    fn with_new_pd(&self) -> Result<Self> {
        Self::open(self.endpoint.clone())
    }

    fn endpoint(&self) -> &Endpoint {
        &self.endpoint
    }

    fn allocate(kind: MemoryKind, len: usize) -> Result<Buffer> {
        kind.allocate(len, Sharing::Shared)
    }

    fn register(&self, buffer: &Buffer, range: Range<usize>, access: AccessFlags) -> Result<MemoryRegion> {
        MemoryRegion::new(buffer, range.clone(), |_| self.keys.register(buffer, &range, access))
    }

    fn counters(&self) -> Counters {
        Counters::from([(RNR_WAITS.into(), self.rnr_waits.load(Ordering::Relaxed))])
    }

    fn check_health(&self) -> Result<()> {
        Ok(())
    }
}
