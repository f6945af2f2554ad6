//! The memory that messages come from and land in. The CPU need not be able to address it.

#[cfg(any(test, feature = "stand-ins"))]
mod dmabuf_stand_in;
pub mod gpu;
mod host;

use std::os::fd::RawFd;
use std::sync::Arc;

use model::hardware::Pages;

pub use self::host::HostMemory;
pub(crate) use self::host::{copy_racing, read_racing};
use model::error::{Result, unsupported};

/// The CPU's direct access to a buffer. It keeps the memory mapped.
pub type HostView = Arc<HostMemory>;

/// Memory that is registered by descriptor, and not by address.
#[derive(Clone, Copy)]
pub struct DmaBuf {
    pub descriptor: RawFd,
    /// Where in the dma-buf the buffer starts.
    pub offset: u64,
    /// The card reaches it through its data-direct function.
    pub is_data_direct: bool,
}

/// One allocation of some kind of memory. It starts zeroed. Access outside it panics.
///
/// A card is given its address and size on trust, so there are no kinds but this crate's:
///
/// ```compile_fail,E0603
/// use rdmabench_device::memory::Allocation;
/// ```
pub(crate) trait Allocation: Send + Sync {
    /// What an SGE calls its first byte.
    fn address(&self) -> u64;
    fn size(&self) -> usize;
    fn dmabuf(&self) -> Option<DmaBuf> {
        None
    }
    fn write(&self, offset: usize, bytes: &[u8]) -> Result<()>;
    fn read(&self, offset: usize, bytes: &mut [u8]) -> Result<()>;
    fn clear(&self, offset: usize, len: usize) -> Result<()>;
}

/// The kinds that need no GPU.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum MemoryKind {
    Host(Pages),
    #[cfg(any(test, feature = "stand-ins"))]
    DmaBufStandIn,
}

/// Whether another process must be able to map host memory.
#[derive(Clone, Copy, PartialEq)]
pub enum Sharing {
    Private,
    Shared,
}

impl MemoryKind {
    pub fn allocate(self, len: usize, sharing: Sharing) -> Result<Buffer> {
        match self {
            Self::Host(pages) if sharing == Sharing::Shared => HostMemory::shared(len, pages).map(Buffer::from),
            Self::Host(pages) => HostMemory::private(len, pages).map(Buffer::from),
            #[cfg(any(test, feature = "stand-ins"))]
            Self::DmaBufStandIn => {
                Ok(Buffer { allocation: Arc::new(dmabuf_stand_in::DmaBufStandIn::new(len)?), host_view: None })
            }
        }
    }
}

/// A handle to memory of any kind, which is freed with its last handle.
#[derive(Clone)]
pub struct Buffer {
    allocation: Arc<dyn Allocation>,
    host_view: Option<HostView>,
}

impl From<HostMemory> for Buffer {
    fn from(memory: HostMemory) -> Self {
        let view = Arc::new(memory);
        Self { allocation: view.clone(), host_view: Some(view) }
    }
}

impl Buffer {
    pub fn address(&self) -> u64 {
        self.allocation.address()
    }

    pub fn size(&self) -> usize {
        self.allocation.size()
    }

    pub fn is_same(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.allocation, &other.allocation)
    }

    pub fn dmabuf(&self) -> Option<DmaBuf> {
        self.allocation.dmabuf()
    }

    #[inline]
    pub fn host_view(&self) -> Option<&HostView> {
        self.host_view.as_ref()
    }

    /// For a case that the plan admits only with a host view.
    pub fn require_host_view(&self) -> Result<HostView> {
        self.host_view.clone().ok_or_else(|| unsupported!("this case needs memory that the CPU can address"))
    }

    #[inline]
    pub fn write(&self, offset: usize, bytes: &[u8]) -> Result<()> {
        match &self.host_view {
            Some(view) => Allocation::write(&**view, offset, bytes),
            None => self.allocation.write(offset, bytes),
        }
    }

    #[inline]
    pub fn read(&self, offset: usize, bytes: &mut [u8]) -> Result<()> {
        match &self.host_view {
            Some(view) => Allocation::read(&**view, offset, bytes),
            None => self.allocation.read(offset, bytes),
        }
    }

    #[inline]
    pub fn read_word(&self, offset: usize) -> Result<u64> {
        let mut bytes = [0; 8];
        self.read(offset, &mut bytes).map(|()| u64::from_ne_bytes(bytes))
    }

    pub fn clear(&self, offset: usize, len: usize) -> Result<()> {
        self.allocation.clear(offset, len)
    }
}
