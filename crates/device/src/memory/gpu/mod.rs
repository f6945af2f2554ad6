//! GPU memory, through a vendor's driver that is loaded at run time. The CPU reaches it only by copies.

mod cuda;
mod rocm;

use std::ffi::{CStr, c_char};
use std::fmt;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::Arc;

use model::error::{Result, unsupported};
use model::hardware::{GpuDriver, GpuRegistration, PciAddress};
use model::units::format_bytes;
use model::words::Term;

use super::{Allocation, Buffer, DmaBuf};
use crate::Flush;

/// A GPU's own page, and the largest that a host has. Both ways of registering take whole ones.
const PAGE: usize = 64 << 10;

/// A GPU that its driver shows to this process.
#[derive(Clone, Debug, PartialEq)]
pub struct GpuInfo {
    pub driver: GpuDriver,
    pub index: u32,
    pub name: String,
    pub address: Option<PciAddress>,
}

impl fmt::Display for GpuInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.driver, self.index)
    }
}

/// One GPU's part of a driver. Any thread may call, and a call returns once the GPU has done the work.
trait Context: Send + Sync {
    fn free_bytes(&self) -> Result<u64>;
    fn allocate(&self, len: usize) -> Result<u64>;
    /// # Safety
    /// The address is one that `allocate` returned, and its memory is not used again.
    unsafe fn free(&self, address: u64);
    /// # Safety
    /// For this and the two below, the range lies in a live allocation. A driver with unified addressing would
    /// take any other address for the host's.
    unsafe fn clear(&self, address: u64, len: usize) -> Result<()>;
    unsafe fn copy_in(&self, address: u64, bytes: &[u8]) -> Result<()>;
    unsafe fn copy_out(&self, address: u64, bytes: &mut [u8]) -> Result<()>;
    /// A dma-buf, and where in it the range starts.
    fn export(&self, address: u64, len: usize, is_over_pcie: bool) -> Result<(OwnedFd, u64)>;
}

/// Finding none is an error. This starts the driver, which may take seconds.
pub fn list(driver: GpuDriver) -> Result<Vec<GpuInfo>> {
    let gpus = match driver {
        GpuDriver::Cuda => cuda::list()?,
        GpuDriver::Rocm => rocm::list()?,
    };
    if gpus.is_empty() {
        return Err(unsupported!(
            "the {driver} driver finds no GPU; check {}, and that a container was given the GPUs",
            driver.visibility_variable()
        ));
    }
    Ok(gpus)
}

/// The text that `fill` puts into a buffer of the given length.
fn text_from(fill: impl FnOnce(*mut c_char, i32) -> Result<()>) -> Result<String> {
    let mut bytes = [0_u8; 256];
    fill(bytes.as_mut_ptr().cast(), bytes.len() as i32 - 1)?;
    Ok(CStr::from_bytes_until_nul(&bytes).unwrap_or_default().to_string_lossy().into_owned())
}

/// # Safety
/// `text` is null, or ends in a NUL.
unsafe fn error_text(text: *const c_char) -> String {
    // SAFETY: the caller's promise.
    if text.is_null() { "unknown".into() } else { unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned() }
}

/// An open GPU. What the driver keeps on it goes with the last handle.
pub struct Gpu {
    pub info: GpuInfo,
    context: Box<dyn Context>,
}

impl Gpu {
    pub fn open(info: GpuInfo) -> Result<Arc<Self>> {
        let context: Result<Box<dyn Context>> = match info.driver {
            GpuDriver::Cuda => cuda::CudaContext::open(info.index).map(|context| Box::new(context) as _),
            GpuDriver::Rocm => rocm::HipContext::open(info.index).map(|context| Box::new(context) as _),
        };
        let context = context.map_err(|error| {
            unsupported!([
                "cannot open {info}: ",
                error.words(),
                "; another process may hold it in exclusive mode, or have filled it"
            ])
        })?;
        Ok(Arc::new(Self { info, context }))
    }

    /// What an allocation of `len` takes from the GPU.
    pub fn footprint(len: u64) -> u64 {
        len.max(1).checked_next_multiple_of(PAGE as u64).unwrap_or(u64::MAX).saturating_add(PAGE as u64)
    }

    pub fn free_bytes(&self) -> Result<u64> {
        self.context.free_bytes()
    }

    /// `flush` comes before each read by the CPU.
    pub fn allocate(
        self: &Arc<Self>,
        len: usize,
        registration: GpuRegistration,
        flush: Option<Arc<Flush>>,
    ) -> Result<Buffer> {
        let footprint = Self::footprint(len as u64) as usize;
        let base = self.context.allocate(footprint).map_err(|error| {
            let size = format_bytes(len as u64);
            let gpu = &self.info;
            unsupported!([
                "cannot allocate {size} on {gpu} ({error}); lower ",
                Term::Size,
                " or ",
                Term::Depth,
                ", or free the GPU"
            ])
        })?;
        let address = base.next_multiple_of(PAGE as u64);
        let mut memory =
            GpuMemory { exported: None, gpu: self.clone(), base, address, len: len.max(1), registration, flush };
        // SAFETY: aligning the address took less than the page that the footprint has to spare.
        unsafe { self.context.clear(address, footprint - PAGE) }?;
        if registration != GpuRegistration::Peermem {
            let is_over_pcie = registration != GpuRegistration::Dmabuf;
            memory.exported = Some(self.context.export(address, footprint - PAGE, is_over_pcie)?);
        }
        Ok(Buffer { allocation: Arc::new(memory), host_view: None })
    }
}

struct GpuMemory {
    exported: Option<(OwnedFd, u64)>,
    gpu: Arc<Gpu>,
    /// As the driver gave it, which need not be at the start of a page.
    base: u64,
    address: u64,
    len: usize,
    registration: GpuRegistration,
    flush: Option<Arc<Flush>>,
}

impl GpuMemory {
    fn address_of(&self, offset: usize, len: usize) -> u64 {
        assert!(offset <= self.len && len <= self.len - offset, "an access outside its buffer");
        self.address + offset as u64
    }
}

impl Allocation for GpuMemory {
    fn address(&self) -> u64 {
        self.address
    }

    fn size(&self) -> usize {
        self.len
    }

    fn dmabuf(&self) -> Option<DmaBuf> {
        let (descriptor, offset) = self.exported.as_ref()?;
        let is_data_direct = self.registration == GpuRegistration::DataDirect;
        Some(DmaBuf { descriptor: descriptor.as_raw_fd(), offset: *offset, is_data_direct })
    }

    fn write(&self, offset: usize, bytes: &[u8]) -> Result<()> {
        // SAFETY: `address_of` checks the bounds.
        unsafe { self.gpu.context.copy_in(self.address_of(offset, bytes.len()), bytes) }
    }

    fn read(&self, offset: usize, bytes: &mut [u8]) -> Result<()> {
        if let Some(flush) = &self.flush {
            flush.run()?;
        }
        // SAFETY: `address_of` checks the bounds.
        unsafe { self.gpu.context.copy_out(self.address_of(offset, bytes.len()), bytes) }
    }

    fn clear(&self, offset: usize, len: usize) -> Result<()> {
        // SAFETY: `address_of` checks the bounds.
        unsafe { self.gpu.context.clear(self.address_of(offset, len), len) }
    }
}

impl Drop for GpuMemory {
    fn drop(&mut self) {
        self.exported = None;
        // SAFETY: this is the last handle to the allocation.
        unsafe { self.gpu.context.free(self.base) };
    }
}
