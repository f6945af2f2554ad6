//! Real devices, through libibverbs. Nothing outside this folder names it.

mod cm;
mod cm_event;
mod cm_stream;
mod completion;
mod context;
mod counters;
mod cq;
mod datagrams;
mod destination;
mod discover;
mod efa;
mod empty_message;
mod extended;
mod mlx5;
mod multicast;
mod newer;
mod pd;
mod post;
mod probe;
mod provider;
mod qp;
mod qp_creation;
mod qp_set;
mod request;
mod router;
mod targets;
mod wr;
mod wr_copies;

use std::io;
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::Arc;

use ibverbs_sys as sys;
use model::words::Term;
use sys::ibv_access_flags as RawAccess;

pub use self::cm_stream::{CmRequest, CmStream, CmStreamListener};
use self::context::Context;
pub use self::counters::CounterReader;
pub use self::datagrams::{
    DATAGRAM_BYTES, Datagram, DatagramPort, DatagramSpec, Departure, await_any, rxe_follows_labels,
};
pub use self::discover::{DeviceCall, Discovery, device_names, discover, glance};
pub use self::mlx5::Mlx5DataPath;
use self::mlx5::{DATA_DIRECT, RegDataDirect};
use self::pd::ProtectionDomain;
pub use self::post::PostDataPath;
pub use self::router::{Heading, Route, Router};
pub use self::wr::WrDataPath;
use super::{AccessFlags, Device, DeviceClock, Lkey, MemoryRegion, MrHandle, QpSpec, Rkey};
use crate::host::locked_memory;
use crate::memory::{Buffer, DmaBuf, MemoryKind, Sharing};
use model::error::{Error, Result, failed, unsupported};
use model::hardware::{Api, Counters, Endpoint};
use model::units::format_bytes;

/// A libibverbs object, released on drop.
pub struct Owned<T> {
    pointer: NonNull<T>,
    release: unsafe extern "C" fn(*mut T) -> i32,
}

/// # Safety
/// The library must allow an object of this type to be used and released from any thread.
unsafe trait ThreadSafe {}

macro_rules! thread_safe {
    ($($object:ident),*) => {
        // SAFETY: libibverbs locks these internally. Those in a thread domain may be used by one thread at a
        // time, and posting and polling take `&mut`.
        $(unsafe impl ThreadSafe for sys::$object {})*
    };
}
thread_safe!(ibv_context, ibv_pd, ibv_mr, ibv_cq, ibv_comp_channel, ibv_qp, ibv_srq, ibv_ah, ibv_td, ibv_xrcd);

// SAFETY: the promise of `ThreadSafe`.
unsafe impl<T: ThreadSafe> Send for Owned<T> {}
// SAFETY: as above.
unsafe impl<T: ThreadSafe> Sync for Owned<T> {}

impl<T> Owned<T> {
    /// Takes what a constructor returned, with `errno` as the error.
    ///
    /// # Safety
    /// `pointer` is null, or a live object that nothing else will release and that `release` takes.
    unsafe fn new(pointer: *mut T, release: unsafe extern "C" fn(*mut T) -> i32) -> io::Result<Self> {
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

fn cannot(action: &str, error: &io::Error) -> Error {
    failed!("cannot {action} ({error}); compare the settings with `rdmabench devices`, and look in dmesg")
}

/// For a call that pins about this many bytes. The limit on those is blamed only if they would pass it.
fn cannot_pin(action: &str, error: &io::Error, bytes: u64) -> Error {
    let is_exhausted = matches!(error.raw_os_error(), Some(libc::ENOMEM | libc::EPERM | libc::EAGAIN));
    if is_exhausted && let Some(limit) = locked_memory::limit_passed_by(bytes) {
        let limit = format_bytes(limit);
        return failed!("cannot {action} ({error}): the locked-memory limit is {limit}. {}", locked_memory::REMEDY);
    }
    cannot(action, error)
}

fn lacks_data_path() -> Error {
    failed!("this device's provider lacks the classic verbs data path; choose another with -d")
}

pub struct VerbsDevice {
    pd: Arc<ProtectionDomain>,
    endpoint: Endpoint,
}

impl VerbsDevice {
    fn in_context(context: Arc<Context>, endpoint: Endpoint) -> Result<Self> {
        Ok(Self { pd: Arc::new(ProtectionDomain::new(context, &endpoint.port.device)?), endpoint })
    }

    /// Enough for `--api post`, without the many trial queues of [`Device::open`].
    pub fn open_plainly(mut endpoint: Endpoint) -> Result<Self> {
        let context = Context::open(&endpoint.port.device)?;
        discover::complete(&context, &mut endpoint)?;
        Self::in_context(Arc::new(context), endpoint)
    }

    #[cfg(test)]
    pub fn with_rigid_qps(mut self) -> Self {
        self.endpoint.port.limits.provider.rigid_qps = true;
        self
    }

    fn reg_data_direct(&self) -> Result<RegDataDirect> {
        let function = self.pd.context.mlx5.and_then(|mlx5| mlx5.reg_dmabuf_mr);
        function.ok_or_else(|| unsupported!("the provider lacks mlx5dv_reg_dmabuf_mr, which came with rdma-core 54"))
    }

    /// Whether a send queue as deep as the spec's has room for its inline data and SGEs.
    pub fn fits(&self, spec: &QpSpec, api: Api) -> bool {
        self.with_new_pd().is_ok_and(|scratch| probe::fits(&scratch, spec, api.into()))
    }
}

impl Device for VerbsDevice {
    fn open(endpoint: Endpoint) -> Result<Self> {
        let mut device = Self::open_plainly(endpoint)?;
        let scratch = device.with_new_pd()?;
        device.endpoint.port.limits.max_inline_bytes = Some(probe::max_inline_bytes(&scratch));
        device.endpoint.port.limits.provider = probe::provider_features(&scratch);
        Ok(device)
    }

    fn with_new_pd(&self) -> Result<Self> {
        Self::in_context(self.pd.context.clone(), self.endpoint.clone())
    }

    fn endpoint(&self) -> &Endpoint {
        &self.endpoint
    }

    fn allocate(kind: MemoryKind, len: usize) -> Result<Buffer> {
        kind.allocate(len, Sharing::Private)
    }

    fn register(&self, buffer: &Buffer, range: Range<usize>, access: AccessFlags) -> Result<MemoryRegion> {
        let pd = self.pd.raw();
        let flags = region_flags(access);
        let len = range.len();
        let register = |address: u64| {
            // SAFETY: the range lies in the buffer, which the region keeps for as long as it is registered.
            let mr = unsafe {
                let mr = match buffer.dmabuf() {
                    Some(DmaBuf { descriptor, offset, is_data_direct }) => {
                        let offset = offset + range.start as u64;
                        match is_data_direct {
                            true => {
                                self.reg_data_direct()?(pd, offset, len, address, descriptor, flags as i32, DATA_DIRECT)
                            }
                            false => newer::reg_dmabuf_mr()?(pd, offset, len, address, descriptor, flags as i32),
                        }
                    }
                    // Only this entry point drops optional flags, such as relaxed ordering, on older kernels.
                    None => sys::ibv_reg_mr_iova2(pd, address as _, len, address, flags),
                };
                Owned::new(mr, sys::ibv_dereg_mr)
            };
            let mr = mr.map_err(|error| {
                let action = format!("register {} of memory", format_bytes(len as u64));
                match (buffer.host_view(), error.raw_os_error()) {
                    (Some(_), _) => cannot_pin(&action, &error, len as u64),
                    (None, Some(libc::ENOMEM)) => unsupported!([
                        "cannot {action} ({error}), of which the GPU's BAR may have too little; lower ",
                        Term::Size,
                        " or ",
                        Term::Depth
                    ]),
                    (None, _) => unsupported!("the card's driver refuses it ({error})"),
                }
            })?;
            self.pd.keep(buffer)?;
            Ok(VerbsMr { mr, pd: self.pd.clone() })
        };
        MemoryRegion::new(buffer, range.clone(), register)
    }

    fn null_region(&self, buffer: &Buffer, range: Range<usize>) -> Option<Result<MemoryRegion>> {
        // SAFETY: the handle keeps the domain, and the region is live. It has no rkey, and perftest uses its lkey for one.
        let mr =
            unsafe { extended::alloc_null_mr(self.pd.raw()).inspect(|mr| (*mr.raw()).rkey = (*mr.raw()).lkey) }.ok()?;
        // The card ignores this region's address, but the CPU does not where it delivers a small message.
        Some(MemoryRegion::new(buffer, range, |_| {
            self.pd.keep(buffer)?;
            Ok(VerbsMr { mr, pd: self.pd.clone() })
        }))
    }

    fn counters(&self) -> Counters {
        self.pd.context.counters.read(&self.endpoint.port)
    }

    fn check_health(&self) -> Result<()> {
        self.pd.context.check_events(&self.endpoint.port)
    }

    fn clock(&self) -> Option<DeviceClock> {
        let context = self.pd.context.clone();
        let mask = extended::query_device(&context).timestamp_mask;
        // mlx5 reads the high word before the low one and after it.
        let crossings = if context.mlx5.is_some() { 3 } else { 1 };
        let read = move || extended::read_clock(&context).map_err(|error| cannot("read the device's clock", &error));
        (mask != 0 && read().is_ok()).then(|| DeviceClock { read: Arc::new(read), mask, crossings })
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
    pd: Arc<ProtectionDomain>,
}

impl MrHandle for VerbsMr {
    fn keys(&self) -> (Lkey, Rkey) {
        // SAFETY: the region is live, and only `change_access` writes these fields.
        unsafe { (Lkey::new((*self.mr.raw()).lkey, self.pd.id), Rkey((*self.mr.raw()).rkey)) }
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

#[test]
fn the_locked_memory_limit_is_blamed_only_for_what_would_pass_it() {
    testing::rerun_under("modelcard", || {
        use rustix::process::{Resource, Rlimit, setrlimit};
        use rustix::thread::{CapabilitySet, capabilities, set_capabilities};
        let mut sets = capabilities(None).unwrap();
        sets.effective -= CapabilitySet::IPC_LOCK;
        set_capabilities(None, sets).unwrap();
        setrlimit(Resource::Memlock, Rlimit { current: Some(60 << 10), maximum: Some(64 << 10) }).unwrap();
        locked_memory::raise_limit();
        let message = |code, bytes| cannot_pin("register", &io::Error::from_raw_os_error(code), bytes).to_string();
        assert!(message(libc::ENOMEM, 1 << 20).contains(&format!("limit is {}", format_bytes(64 << 10))));
        assert!(!message(libc::ENOMEM, 4096).contains("limit") && !message(libc::EINVAL, 1 << 20).contains("limit"));
    });
}
