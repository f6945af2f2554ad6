//! Real devices, through libibverbs. Nothing outside this folder names it.

mod cm;
mod context;
mod counters;
mod discover;
mod extended;
mod qp;
mod queues;
pub mod work;

use std::io;
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::Arc;

use ibverbs_sys as sys;
use sys::ibv_access_flags as RawAccess;

use self::context::Context;
pub use self::discover::{carries_interface, ports};
use self::queues::VerbsQueues;
use super::{AccessFlags, Counters, Device, Endpoint, MemoryRegion, MrHandle, QpSpec};
use crate::error::{Error, Result, failed, unsupported};
use crate::host::facts::locked_memory_limit;
use crate::host::memory::{Buffer, Pages};
use crate::units::format_bytes;

/// A libibverbs object, released on drop.
struct Owned<T> {
    pointer: NonNull<T>,
    release: unsafe extern "C" fn(*mut T) -> i32,
}

// SAFETY: libibverbs objects may be used and released from any thread.
unsafe impl<T> Send for Owned<T> {}
// SAFETY: libibverbs locks internally.
unsafe impl<T> Sync for Owned<T> {}

impl<T> Owned<T> {
    /// Takes what a constructor returned, with `errno` as the error.
    fn new(pointer: *mut T, release: unsafe extern "C" fn(*mut T) -> i32) -> io::Result<Self> {
        NonNull::new(pointer).map(|pointer| Self { pointer, release }).ok_or_else(io::Error::last_os_error)
    }

    #[inline(always)]
    fn raw(&self) -> *mut T {
        self.pointer.as_ptr()
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: the object is live, and its owners' field order has released what depends on it.
        unsafe { (self.release)(self.raw()) };
    }
}

/// Providers return an error number, its negative, or -1 with `errno` set.
fn status(code: i32) -> io::Result<()> {
    match code {
        0 => Ok(()),
        -1 => Err(io::Error::last_os_error()),
        _ => Err(io::Error::from_raw_os_error(code.abs())),
    }
}

/// Locked memory is by far the commonest thing for a device to run out of.
fn cannot(action: &str, error: &io::Error) -> Error {
    let exhausted = matches!(error.raw_os_error(), Some(libc::ENOMEM | libc::EPERM | libc::EAGAIN));
    match locked_memory_limit() {
        Some(limit) if exhausted => failed!(
            "cannot {action} ({error}): the locked-memory limit is {}. Raise it with `ulimit -l unlimited`, \
             memlock in /etc/security/limits.conf, or LimitMEMLOCK=infinity for a service",
            format_bytes(limit)
        ),
        _ => failed!("cannot {action} ({error}); compare the settings with `rdmabench devices`, and look in dmesg"),
    }
}

struct ProtectionDomain {
    pd: Owned<sys::ibv_pd>,
    context: Arc<Context>,
}

pub struct VerbsDevice {
    domain: Arc<ProtectionDomain>,
    endpoint: Endpoint,
}

impl VerbsDevice {
    fn in_context(context: Arc<Context>, endpoint: Endpoint) -> Result<Self> {
        // SAFETY: the context is open, and the domain keeps it so.
        let pd = Owned::new(unsafe { sys::ibv_alloc_pd(context.raw()) }, sys::ibv_dealloc_pd)
            .map_err(|error| cannot("allocate a protection domain", &error))?;
        Ok(Self { domain: Arc::new(ProtectionDomain { pd, context }), endpoint })
    }
}

impl Device for VerbsDevice {
    type Queues = VerbsQueues;

    fn open(endpoint: Endpoint) -> Result<Self> {
        let mut device = Self::in_context(Arc::new(Context::open(&endpoint.port.device)?), endpoint)?;
        device.endpoint.port.limits.max_inline_bytes = Some(queues::probe_inline(&device.domain)?);
        Ok(device)
    }

    fn fresh(&self) -> Result<Self> {
        Self::in_context(self.domain.context.clone(), self.endpoint.clone())
    }

    fn endpoint(&self) -> &Endpoint {
        &self.endpoint
    }

    fn allocate(len: usize, pages: Pages) -> Result<Buffer> {
        Buffer::private(len, pages)
    }

    fn register(&self, buffer: &Arc<Buffer>, range: Range<usize>, access: AccessFlags) -> Result<MemoryRegion> {
        let address = buffer.address() + range.start as u64;
        // SAFETY: the region keeps the buffer mapped for as long as it is registered. Only this entry
        // point drops optional flags, such as relaxed ordering, on kernels that predate them.
        let mr = unsafe {
            sys::ibv_reg_mr_iova2(self.domain.pd.raw(), address as _, range.len(), address, region_flags(access))
        };
        let mr = Owned::new(mr, sys::ibv_dereg_mr)
            .map_err(|error| cannot(&format!("register {} of memory", format_bytes(range.len() as u64)), &error))?;
        Ok(MemoryRegion::new(VerbsMr { mr, _domain: self.domain.clone() }, buffer, range))
    }

    fn create_queues(&self, spec: &QpSpec) -> Result<VerbsQueues> {
        VerbsQueues::create(self.domain.clone(), &self.endpoint, spec)
    }

    fn counters(&self) -> Counters {
        self.domain.context.counters.read(&self.endpoint.port)
    }

    fn check_health(&self) -> Result<()> {
        self.domain.context.check_events(&self.endpoint.port)
    }
}

fn remote_flags(access: AccessFlags) -> u32 {
    let flag = |wanted: bool, flag: RawAccess| if wanted { flag.0 } else { 0 };
    flag(access.read, RawAccess::IBV_ACCESS_REMOTE_READ)
        | flag(access.write, RawAccess::IBV_ACCESS_REMOTE_WRITE)
        | flag(access.atomic, RawAccess::IBV_ACCESS_REMOTE_ATOMIC)
}

fn region_flags(access: AccessFlags) -> u32 {
    let on_demand = if access.on_demand { RawAccess::IBV_ACCESS_ON_DEMAND.0 } else { 0 };
    let relaxed = if access.relaxed_ordering { RawAccess::IBV_ACCESS_RELAXED_ORDERING.0 } else { 0 };
    RawAccess::IBV_ACCESS_LOCAL_WRITE.0 | remote_flags(access) | on_demand | relaxed
}

struct VerbsMr {
    mr: Owned<sys::ibv_mr>,
    _domain: Arc<ProtectionDomain>,
}

impl MrHandle for VerbsMr {
    fn keys(&self) -> (u32, u32) {
        // SAFETY: the region is live, and only `change_access` writes these fields.
        unsafe { ((*self.mr.raw()).lkey, (*self.mr.raw()).rkey) }
    }

    fn change_access(&mut self, access: AccessFlags) -> Result<()> {
        let what = sys::IBV_REREG_MR_CHANGE_ACCESS as i32;
        let flags = region_flags(access) as i32;
        let none = std::ptr::null_mut();
        // SAFETY: the region is live, and the null arguments are unused for a change of access.
        if unsafe { sys::ibv_rereg_mr(self.mr.raw(), what, none, std::ptr::null_mut(), 0, flags) } == 0 {
            return Ok(());
        }
        match io::Error::last_os_error() {
            error if matches!(error.raw_os_error(), Some(libc::EOPNOTSUPP | libc::ENOSYS)) => {
                Err(unsupported!("this device cannot change a region's access in place (ibv_rereg_mr)"))
            }
            error => Err(cannot("change a region's access", &error)),
        }
    }
}
