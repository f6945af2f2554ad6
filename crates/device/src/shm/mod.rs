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

use model::hardware::shm::RNR_WAITS;
use serde::{Deserialize, Serialize};

pub use self::data_path::ShmDataPath;
use self::fault::InjectedFault;
use self::keys::KeyTable;
use super::{AccessFlags, Device, MemoryRegion};
use crate::memory::{Buffer, MemoryKind, Sharing};
use model::error::Result;
use model::hardware::{Counters, Endpoint};

/// Where another process finds a group of queue pairs, and the keys of their domain.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct ShmAddress {
    pid: u32,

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
