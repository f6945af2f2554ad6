//! AMD's GPUs, through HIP and the HSA runtime beneath it.

use std::ffi::{c_char, c_int, c_void};
use std::os::fd::{FromRawFd, OwnedFd};
use std::sync::OnceLock;

use libloading::Library;
use model::error::{Result, require, unsupported};
use model::hardware::GpuDriver;
use model::words::Term;

use super::{Context, GpuInfo, error_text, text_from};

/// Only the development package has the name without a version, and ROCm's folder is often not in the loader's path.
const LIBRARIES: [&str; 5] =
    ["libamdhip64.so", "libamdhip64.so.7", "libamdhip64.so.6", "libamdhip64.so.5", "/opt/rocm/lib/libamdhip64.so"];
const NO_DEVICE: c_int = 100;
const HOST_TO_DEVICE: c_int = 1;
const DEVICE_TO_HOST: c_int = 2;

type ExportDmabuf = unsafe extern "C" fn(*const c_void, usize, *mut c_int, *mut u64) -> u32;

/// Declares the functions that are used, as `hip_runtime_api.h` has them.
macro_rules! functions {
    ($($name:ident($($argument:ty),*) -> $result:ty;)*) => {
        #[allow(non_snake_case, reason = "HIP's own names")]
        struct Hip {
            $($name: unsafe extern "C" fn($($argument),*) -> $result,)*
            _library: Library,
        }

        impl Hip {
            fn from_library(library: Library) -> Result<Self> {
                Ok(Self {
                    // SAFETY: the types are the header's, and the library is kept.
                    $($name: *unsafe { library.get(stringify!($name).as_bytes()) }
                        .map_err(|_| unsupported!("this libamdhip64 lacks {}; update ROCm", stringify!($name)))?,)*
                    _library: library,
                })
            }
        }
    };
}

functions! {
    hipInit(u32) -> c_int;
    hipGetErrorName(c_int) -> *const c_char;
    hipGetDeviceCount(*mut c_int) -> c_int;
    hipDeviceGetName(*mut c_char, c_int, c_int) -> c_int;
    hipDeviceGetPCIBusId(*mut c_char, c_int, c_int) -> c_int;
    hipSetDevice(c_int) -> c_int;
    hipDeviceSynchronize() -> c_int;
    hipMemGetInfo(*mut usize, *mut usize) -> c_int;
    hipMalloc(*mut *mut c_void, usize) -> c_int;
    hipFree(*mut c_void) -> c_int;
    hipMemset(*mut c_void, c_int, usize) -> c_int;
    hipMemcpy(*mut c_void, *const c_void, usize, c_int) -> c_int;
}

/// Calls HIP, within an `unsafe` block.
macro_rules! call {
    ($hip:expr, $function:ident($($argument:expr),*)) => {
        $hip.checked(stringify!($function), ($hip.$function)($($argument),*))
    };
}

impl Hip {
    /// It is never unloaded, since it has threads of its own.
    fn get() -> Result<&'static Self> {
        static HIP: OnceLock<Hip> = OnceLock::new();
        if let Some(hip) = HIP.get() {
            return Ok(hip);
        }
        // SAFETY: this loads AMD's library, whose initialisers are trusted.
        let library = LIBRARIES.iter().find_map(|name| unsafe { Library::new(*name) }.ok()).ok_or_else(|| {
            unsupported!([
                "there is no ROCm driver, since libamdhip64.so cannot be loaded; install ROCm or put its lib ",
                "folder in LD_LIBRARY_PATH, or ",
                Term::TurnOffGpu
            ])
        })?;
        Self::from_library(library).map(|hip| HIP.get_or_init(|| hip))
    }

    fn checked(&self, function: &str, code: c_int) -> Result<()> {
        // SAFETY: the name is a text of the library's.
        require!(code == 0, "{function} gave {}", unsafe { error_text((self.hipGetErrorName)(code)) });
        Ok(())
    }
}

pub(super) fn list() -> Result<Vec<GpuInfo>> {
    let hip = Hip::get()?;
    let mut count = 0;
    // SAFETY: each call fills only what it is given.
    unsafe {
        match (hip.hipGetDeviceCount)(&mut count) {
            NO_DEVICE => return Ok(Vec::new()),
            code => hip
                .checked("hipGetDeviceCount", code)
                .and_then(|()| call!(hip, hipInit(0)))
                .map_err(|error| unsupported!("ROCm does not start: {error}; see whether `rocminfo` works"))?,
        }
        let describe = |index: c_int| {
            Ok(GpuInfo {
                driver: GpuDriver::Rocm,
                index: index as u32,
                name: text_from(|text, len| call!(hip, hipDeviceGetName(text, len, index)))?,
                address: text_from(|text, len| call!(hip, hipDeviceGetPCIBusId(text, len, index)))?.parse().ok(),
            })
        };
        (0..count).map(describe).collect()
    }
}

pub(super) struct HipContext {
    hip: &'static Hip,
    index: c_int,
}

impl HipContext {
    /// `index` is from [`list`].
    pub fn open(index: u32) -> Result<Self> {
        let context = Self { hip: Hip::get()?, index: index as c_int };
        context.enter()?;
        Ok(context)
    }

    /// The current device is a thread's, and one thread sets up the memory of several GPUs.
    fn enter(&self) -> Result<&'static Hip> {
        // SAFETY: the call takes no pointer.
        unsafe { call!(self.hip, hipSetDevice(self.index)) }.map(|()| self.hip)
    }
}

// The GPU's addresses are within allocations. The host's are those of slices and locals, for no more than their length.
impl Context for HipContext {
    fn free_bytes(&self) -> Result<u64> {
        let (mut free, mut total) = (0, 0);
        let hip = self.enter()?;
        // SAFETY: see above.
        unsafe { call!(hip, hipMemGetInfo(&mut free, &mut total)) }.map(|()| free as u64)
    }

    fn allocate(&self, len: usize) -> Result<u64> {
        let mut address = std::ptr::null_mut();
        let hip = self.enter()?;
        // SAFETY: see above.
        unsafe { call!(hip, hipMalloc(&mut address, len)) }.map(|()| address as u64)
    }

    unsafe fn free(&self, address: u64) {
        // SAFETY: see above.
        let _ = self.enter().and_then(|hip| unsafe { call!(hip, hipFree(address as _)) });
    }

    unsafe fn clear(&self, address: u64, len: usize) -> Result<()> {
        let hip = self.enter()?;
        // SAFETY: see above.
        unsafe { call!(hip, hipMemset(address as _, 0, len)).and_then(|()| call!(hip, hipDeviceSynchronize())) }
    }

    unsafe fn copy_in(&self, address: u64, bytes: &[u8]) -> Result<()> {
        let hip = self.enter()?;
        // SAFETY: see above.
        unsafe {
            call!(hip, hipMemcpy(address as _, bytes.as_ptr().cast(), bytes.len(), HOST_TO_DEVICE))?;
            call!(hip, hipDeviceSynchronize())
        }
    }

    unsafe fn copy_out(&self, address: u64, bytes: &mut [u8]) -> Result<()> {
        let hip = self.enter()?;
        // SAFETY: see above.
        unsafe { call!(hip, hipMemcpy(bytes.as_mut_ptr().cast(), address as _, bytes.len(), DEVICE_TO_HOST)) }
    }

    fn export(&self, address: u64, len: usize, is_over_pcie: bool) -> Result<(OwnedFd, u64)> {
        require!(!is_over_pcie, "only NVIDIA's GPUs have it");
        let mut descriptor = -1;
        let mut offset = 0;
        // SAFETY: HIP has loaded and started this library, and the type is that of `hsa_ext_amd.h`. The descriptor
        // is new, and ours to close.
        unsafe {
            let hsa = Library::new("libhsa-runtime64.so.1").map_err(|error| unsupported!("{error}"))?;
            let export = hsa.get::<ExportDmabuf>(b"hsa_amd_portable_export_dmabuf".as_slice());
            let export = export.map_err(|_| unsupported!("this ROCm exports no dma-buf"))?;
            let status = export(address as _, len, &mut descriptor, &mut offset);
            require!(status == 0, "hsa_amd_portable_export_dmabuf gave status {status:#x}");
            Ok((OwnedFd::from_raw_fd(descriptor), offset))
        }
    }
}
