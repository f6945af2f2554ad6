//! RDMA devices, in three parts. A [`Device`] registers memory, a [`Connector`] connects queue pairs,
//! and a [`DataPath`] posts to them and polls. The engine is monomorphised over the last.

pub mod audit;
mod blocks;
mod burst;
mod card;
pub mod conformance;
mod connector;
mod data_path;
pub mod endpoint;
mod flush;
mod groups;
pub mod host;
mod loopback;
pub mod memory;
mod mr;
pub mod near_gpu;
pub mod pairing;
pub mod rails;
pub mod shm;
mod slot_cycle;
mod status;
mod sysfs;
pub mod verbs;

use std::ops::Range;
use std::sync::Arc;

use model::hardware::{Counters, Endpoint};

pub use self::blocks::BlockTable;
pub use self::burst::{Burst, Cadence, Copies, QP_BITS};
pub use self::connector::{CmAddress, CmListening, Connector, Deadline, QpAddress, QpPath, TargetAddress};
use self::data_path::InlineSource;
pub use self::data_path::{DataPath, QpSpec, RecvWr, SendQueue, SendWr, Series, WorkCompletion, has_any_failed};
pub use self::endpoint::PortSelection;
pub use self::flush::Flush;
pub use self::groups::{Groups, gid_of, new_group};
pub use self::loopback::check_data_path;
pub use self::mr::{AccessFlags, Lkey, MemoryRegion, QpRanges, RemoteBuffer, Rkey, Sge};
use self::mr::{DomainId, Key, MrHandle, foreign_receive};
pub use self::slot_cycle::SlotCycle;
pub use self::status::{WcError, WcStatus};
use crate::memory::{Buffer, MemoryKind};
use model::error::Result;

/// The bytes that a UD receive holds before its payload.
pub const GRH_BYTES: usize = 40;

/// The destination of a datagram that goes to a group.
pub const MULTICAST_QPN: u32 = 0xff_ffff;

/// The free-running counter by which a device stamps its completions.
#[derive(Clone)]
pub struct DeviceClock {
    /// Crosses the bus, and so takes a microsecond or more.
    pub read: Arc<dyn Fn() -> Result<u64> + Send + Sync>,
    /// The bits of a stamp that count.
    pub mask: u64,
    /// A reading is so many equal crossings of the bus, of which the middle one takes the time.
    pub crossings: u64,
}

/// An open port with one protection domain.
pub trait Device: Sized + Send + Sync + 'static {
    fn open(endpoint: Endpoint) -> Result<Self>;
    /// The same port with a new protection domain, so that no key outlives its case.
    fn with_new_pd(&self) -> Result<Self>;
    fn endpoint(&self) -> &Endpoint;
    /// Memory that this kind of device can register.
    fn allocate(kind: MemoryKind, len: usize) -> Result<Buffer>;
    /// Panics unless `range` lies within the buffer.
    fn register(&self, buffer: &Buffer, range: Range<usize>, access: AccessFlags) -> Result<MemoryRegion>;
    /// The port's counters as they stand now. This reads sysfs and may sleep.
    fn counters(&self) -> Counters;
    /// Fails once the device has reported an event that ends all traffic.
    fn check_health(&self) -> Result<()>;

    /// A region that reads as zeroes and drops what is written, in place of this range. `None` if the device has none.
    fn null_region(&self, _: &Buffer, _: Range<usize>) -> Option<Result<MemoryRegion>> {
        None
    }

    fn clock(&self) -> Option<DeviceClock> {
        None
    }

    /// Allocates, and registers all of it.
    fn new_region(&self, kind: MemoryKind, len: usize, access: AccessFlags) -> Result<MemoryRegion> {
        self.register(&Self::allocate(kind, len)?, 0..len.max(1), access)
    }
}
