//! NVIDIA's GPUs, through the driver API. It needs `libcuda.so.1`, and no toolkit.

use std::os::fd::{FromRawFd, OwnedFd};

use cudarc::driver::sys::{self, CUresult};
use model::error::{Result, require, unsupported};
use model::hardware::GpuDriver;
use model::words::Term;

use super::{Context, GpuInfo, error_text, text_from};

/// cudarc panics on a missing function, so each is looked for first.
const FUNCTIONS: &str = "cuInit cuGetErrorName cuDeviceGetCount cuDeviceGet cuDeviceGetName cuDeviceGetPCIBusId \
    cuDeviceGetAttribute cuDevicePrimaryCtxRetain cuDevicePrimaryCtxRelease_v2 cuCtxSetCurrent cuCtxSynchronize \
    cuMemGetInfo_v2 cuMemAlloc_v2 cuMemFree_v2 cuMemsetD8_v2 cuMemcpyHtoD_v2 cuMemcpyDtoH_v2 cuPointerSetAttribute";

/// Calls the driver, within an `unsafe` block.
macro_rules! call {
    ($function:ident($($argument:expr),*)) => { checked(stringify!($function), sys::$function($($argument),*)) };
}

fn checked(function: &str, code: CUresult) -> Result<()> {
    if code == CUresult::CUDA_SUCCESS {
        return Ok(());
    }
    let mut name = std::ptr::null();
    // SAFETY: the call leaves `name` null, or points it at a text of the driver's.
    let name = unsafe {
        let _ = sys::cuGetErrorName(code, &mut name);
        error_text(name)
    };
    Err(unsupported!("{function} gave {name}"))
}

/// Only once the library is known to be there.
fn has(function: &str) -> bool {
    // SAFETY: the symbol is not called.
    unsafe { sys::culib().get::<unsafe extern "C" fn()>(function.as_bytes()).is_ok() }
}

pub(super) fn list() -> Result<Vec<GpuInfo>> {
    // SAFETY: this loads NVIDIA's library, whose initialisers are trusted.
    require!(
        unsafe { sys::is_culib_present() },
        [
            "there is no CUDA driver, since libcuda.so.1 cannot be loaded; install NVIDIA's driver or give ",
            "the container its GPUs, or ",
            Term::TurnOffGpu
        ]
    );
    if let Some(missing) = FUNCTIONS.split(' ').find(|function| !has(function)) {
        return Err(unsupported!(
            "this libcuda lacks {missing}; update NVIDIA's driver, or take another libcuda.so out of LD_LIBRARY_PATH"
        ));
    }
    let mut count = 0;
    // SAFETY: each call fills only what it is given.
    unsafe {
        match sys::cuInit(0) {
            CUresult::CUDA_ERROR_NO_DEVICE => return Ok(Vec::new()),
            CUresult::CUDA_ERROR_STUB_LIBRARY => {
                return Err(unsupported!(
                    "the libcuda.so that was found is the toolkit's stub; take its stubs folder out of LD_LIBRARY_PATH"
                ));
            }
            code => checked("cuInit", code).map_err(|error| {
                unsupported!("the CUDA driver does not start: {error}; see whether `nvidia-smi` works")
            })?,
        }
        call!(cuDeviceGetCount(&mut count))?;
        let describe = |index: i32| {
            let mut device = 0;
            call!(cuDeviceGet(&mut device, index))?;
            Ok(GpuInfo {
                driver: GpuDriver::Cuda,
                index: index as u32,
                name: text_from(|text, len| call!(cuDeviceGetName(text, len, device)))?,
                address: text_from(|text, len| call!(cuDeviceGetPCIBusId(text, len, device)))?.parse().ok(),
            })
        };
        (0..count).map(describe).collect()
    }
}

/// A reference to a GPU's primary context.
pub(super) struct CudaContext {
    device: sys::CUdevice,
    context: sys::CUcontext,
}

// SAFETY: the driver lets any number of threads have a context current.
unsafe impl Send for CudaContext {}
// SAFETY: as above.
unsafe impl Sync for CudaContext {}

impl CudaContext {
    /// `index` is from [`list`].
    pub fn open(index: u32) -> Result<Self> {
        let mut device = 0;
        let mut context = std::ptr::null_mut();
        // SAFETY: each call fills only what it is given.
        unsafe {
            call!(cuDeviceGet(&mut device, index as i32))?;
            call!(cuDevicePrimaryCtxRetain(&mut context, device))?;
        }
        Ok(Self { device, context })
    }

    /// The current context is a thread's, and one thread sets up the memory of several GPUs.
    fn enter(&self) -> Result<()> {
        // SAFETY: the context is retained.
        unsafe { call!(cuCtxSetCurrent(self.context)) }
    }
}

impl Drop for CudaContext {
    fn drop(&mut self) {
        // SAFETY: this releases the reference that `open` took, after all its memory.
        unsafe {
            let _ = sys::cuCtxSetCurrent(std::ptr::null_mut());
            let _ = sys::cuDevicePrimaryCtxRelease_v2(self.device);
        }
    }
}

// The GPU's addresses are the caller's promise. The host's are those of slices and locals, for no more than their length.
impl Context for CudaContext {
    fn free_bytes(&self) -> Result<u64> {
        let (mut free, mut total) = (0, 0);
        self.enter()?;
        // SAFETY: see above.
        unsafe { call!(cuMemGetInfo_v2(&mut free, &mut total)) }.map(|()| free as u64)
    }

    fn allocate(&self, len: usize) -> Result<u64> {
        let mut address = 0;
        let on = 1_u32;
        self.enter()?;
        // SAFETY: see above.
        unsafe {
            call!(cuMemAlloc_v2(&mut address, len))?;
            // NVIDIA asks for this on any memory that another device reaches.
            let attribute = sys::CUpointer_attribute::CU_POINTER_ATTRIBUTE_SYNC_MEMOPS;
            call!(cuPointerSetAttribute((&raw const on).cast(), attribute, address))
                .inspect_err(|_| self.free(address))?;
        }
        Ok(address)
    }

    unsafe fn free(&self, address: u64) {
        // SAFETY: see above.
        let _ = self.enter().and_then(|()| unsafe { call!(cuMemFree_v2(address)) });
    }

    unsafe fn clear(&self, address: u64, len: usize) -> Result<()> {
        self.enter()?;
        // SAFETY: see above.
        unsafe { call!(cuMemsetD8_v2(address, 0, len)).and_then(|()| call!(cuCtxSynchronize())) }
    }

    unsafe fn copy_in(&self, address: u64, bytes: &[u8]) -> Result<()> {
        self.enter()?;
        // SAFETY: see above. A copy from pageable memory may return before the bytes have reached the GPU.
        unsafe {
            call!(cuMemcpyHtoD_v2(address, bytes.as_ptr().cast(), bytes.len())).and_then(|()| call!(cuCtxSynchronize()))
        }
    }

    unsafe fn copy_out(&self, address: u64, bytes: &mut [u8]) -> Result<()> {
        self.enter()?;
        // SAFETY: see above.
        unsafe { call!(cuMemcpyDtoH_v2(bytes.as_mut_ptr().cast(), address, bytes.len())) }
    }

    fn export(&self, address: u64, len: usize, is_over_pcie: bool) -> Result<(OwnedFd, u64)> {
        let attribute = sys::CUdevice_attribute::CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED;
        let kind = sys::CUmemRangeHandleType::CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD;
        let over_pcie = sys::CUmemRangeFlags::CU_MEM_RANGE_FLAG_DMA_BUF_MAPPING_TYPE_PCIE as u64;
        let mut is_supported = 0;
        let mut descriptor = -1;
        self.enter()?;
        // SAFETY: see above. The descriptor is new, and ours to close.
        unsafe {
            // A driver from before CUDA 11.7 does not know the attribute.
            let _ = sys::cuDeviceGetAttribute(&mut is_supported, attribute, self.device);
            require!(is_supported != 0 && has("cuMemGetHandleForAddressRange"), "the driver exports no dma-buf");
            let flags = if is_over_pcie { over_pcie } else { 0 };
            call!(cuMemGetHandleForAddressRange((&raw mut descriptor).cast(), address, len, kind, flags))?;
            Ok((OwnedFd::from_raw_fd(descriptor), 0))
        }
    }
}
