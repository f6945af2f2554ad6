//! Memory that the CPU can address, and that a device or a peer may write at any moment.
//!
//! It is never lent as a slice. It is reached through atomics, or copied by the C library.

use std::ffi::c_void;
use std::fs::File;
use std::os::fd::{AsRawFd, RawFd};
use std::path::Path;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU8, AtomicU32, AtomicU64};

use memmap2::{MmapOptions, MmapRaw};
use model::error::{Result, failed, usage};
use model::hardware::Pages;
use model::units::{format_bytes, format_size, parse_size};
use model::words::Term;
use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, fcntl_get_seals, memfd_create};

use super::Allocation;
use crate::host::facts::available_memory;
use crate::host::read_value;

/// A buffer up to this size is not worth a look at the free memory.
const SMALL_BUFFER: usize = 2 << 20;
const SHARED_NAME: &str = "rdmabench-shm";

/// The kernel's default size, which is the one that `vm.nr_hugepages` reserves. `None` if it has no huge pages.
static HUGE_PAGE: LazyLock<Option<usize>> = LazyLock::new(|| huge_page_size(&read_value("/proc/meminfo")?));

/// Zeroed, page-aligned memory.
#[derive(Debug)]
pub struct HostMemory {
    map: MmapRaw,
    file: Option<File>,
}

impl HostMemory {
    /// Pages are touched here, so they come from the calling thread's NUMA node.
    pub fn private(len: usize, pages: Pages) -> Result<Self> {
        let mut options = options(len, pages)?;
        if pages == Pages::Huge {
            options.huge(None);
        }
        let map = options.map_anon().map_err(|error| cannot_allocate(len, pages, error))?;
        Ok(Self { map: map.into(), file: None })
    }

    /// Memory that another process of this user can map with [`Self::open_shared`].
    pub fn shared(len: usize, pages: Pages) -> Result<Self> {
        let options = options(len, pages)?;
        let huge = if pages == Pages::Huge { MemfdFlags::HUGETLB } else { MemfdFlags::empty() };
        let create = || {
            let file = File::from(memfd_create(SHARED_NAME, MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING | huge)?);
            file.set_len(whole_pages(len, pages) as u64)?;
            fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)?;
            Ok(Self { map: options.map_raw(&file)?, file: Some(file) })
        };
        create().map_err(|error| cannot_allocate(len, pages, error))
    }

    /// Part of a file or of a device's BAR, which this overwrites.
    pub fn of_file(path: &Path, offset: u64, len: usize) -> Result<Self> {
        let cannot = |reason: String| {
            usage!("cannot map {} of {} at {offset}: {reason}", format_bytes(len as u64), path.display())
        };
        let file = File::options().read(true).write(true).open(path).map_err(|error| cannot(error.to_string()))?;
        let size = file.metadata().ok().filter(|metadata| metadata.is_file()).map(|metadata| metadata.len());
        if let Some(size) = size.filter(|size| *size < offset.saturating_add(len as u64)) {
            return Err(cannot(format!("it has {}; give a larger file, or lower the size", format_bytes(size))));
        } else if !offset.is_multiple_of(rustix::param::page_size() as u64) {
            return Err(cannot("give an offset that is a multiple of the page size".into()));
        }
        let map = MmapOptions::new()
            .offset(offset)
            .len(len.max(1))
            .map_raw(&file)
            .map_err(|error| cannot(error.to_string()))?;
        let memory = Self { map, file: None };
        memory.clear(0, len);
        Ok(memory)
    }

    /// A peer names the descriptor, so anything but a buffer of ours that cannot shrink is refused.
    pub fn open_shared(pid: u32, fd: RawFd) -> std::io::Result<Self> {
        let path = format!("/proc/{pid}/fd/{fd}");
        let foreign = || std::io::Error::other("it is not an rdmabench buffer");
        if !std::fs::read_link(&path)?.to_string_lossy().starts_with(&format!("/memfd:{SHARED_NAME} ")) {
            return Err(foreign());
        }
        let file = File::options().read(true).write(true).open(&path)?;
        if !fcntl_get_seals(&file)?.contains(SealFlags::SHRINK) {
            return Err(foreign());
        }
        Ok(Self { map: MmapOptions::new().map_raw(&file)?, file: None })
    }

    pub fn descriptor(&self) -> Option<RawFd> {
        self.file.as_ref().map(File::as_raw_fd)
    }

    pub fn address(&self) -> u64 {
        self.map.as_ptr() as u64
    }

    pub fn size(&self) -> usize {
        self.map.len()
    }

    #[inline]
    fn at(&self, offset: usize, len: usize) -> *mut u8 {
        assert!(offset <= self.size() && len <= self.size() - offset, "access outside a buffer");
        self.map.as_mut_ptr().wrapping_add(offset)
    }

    /// Like a store to an atomic, this needs no `&mut`: a racing access sees or leaves a mix of bytes.
    #[inline]
    pub fn write(&self, offset: usize, bytes: &[u8]) {
        // SAFETY: `at` checked the bounds, and no reference into the mapping exists but atomics.
        unsafe { opaque(&MEMMOVE)(self.at(offset, bytes.len()).cast(), bytes.as_ptr().cast(), bytes.len()) };
    }

    #[inline]
    pub fn read(&self, offset: usize, bytes: &mut [u8]) {
        // SAFETY: as in `write`. Every byte value is valid.
        unsafe { opaque(&MEMMOVE)(bytes.as_mut_ptr().cast(), self.at(offset, bytes.len()).cast(), bytes.len()) };
    }

    pub fn equals(&self, offset: usize, bytes: &[u8]) -> bool {
        // SAFETY: as in `read`.
        unsafe { equals_racing(self.at(offset, bytes.len()), bytes) }
    }

    pub fn clear(&self, offset: usize, len: usize) {
        // SAFETY: as in `write`.
        unsafe { opaque(&MEMSET)(self.at(offset, len).cast(), 0, len) };
    }

    pub fn copy_from(&self, offset: usize, source: &Self, source_offset: usize, len: usize) {
        // SAFETY: both ranges were checked, and they may overlap.
        unsafe { opaque(&MEMMOVE)(self.at(offset, len).cast(), source.at(source_offset, len).cast(), len) };
    }

    #[inline]
    pub fn byte(&self, offset: usize) -> &AtomicU8 {
        // SAFETY: in bounds for as long as `self` is borrowed.
        unsafe { AtomicU8::from_ptr(self.at(offset, 1)) }
    }

    #[inline]
    pub fn half_word(&self, offset: usize) -> &AtomicU32 {
        assert!(offset.is_multiple_of(4), "unaligned access to a buffer");
        // SAFETY: in bounds for as long as `self` is borrowed, and aligned since the mapping is.
        unsafe { AtomicU32::from_ptr(self.at(offset, 4).cast()) }
    }

    #[inline]
    pub fn word(&self, offset: usize) -> &AtomicU64 {
        assert!(offset.is_multiple_of(8), "unaligned access to a buffer");
        // SAFETY: as in `half_word`.
        unsafe { AtomicU64::from_ptr(self.at(offset, 8).cast()) }
    }
}

impl Allocation for HostMemory {
    fn address(&self) -> u64 {
        self.address()
    }

    fn size(&self) -> usize {
        self.size()
    }

    #[inline]
    fn write(&self, offset: usize, bytes: &[u8]) -> Result<()> {
        self.write(offset, bytes);
        Ok(())
    }

    #[inline]
    fn read(&self, offset: usize, bytes: &mut [u8]) -> Result<()> {
        self.read(offset, bytes);
        Ok(())
    }

    fn clear(&self, offset: usize, len: usize) -> Result<()> {
        self.clear(offset, len);
        Ok(())
    }
}

static MEMMOVE: unsafe extern "C" fn(*mut c_void, *const c_void, usize) -> *mut c_void = libc::memmove;
static MEMSET: unsafe extern "C" fn(*mut c_void, i32, usize) -> *mut c_void = libc::memset;
static MEMCMP: unsafe extern "C" fn(*const c_void, *const c_void, usize) -> i32 = libc::memcmp;

/// Copies from or to memory that a device may write meanwhile.
///
/// # Safety
/// Both ranges are mapped, and no reference into them exists but atomics.
#[inline(always)]
pub unsafe fn copy_racing(destination: *mut u8, source: *const u8, len: usize) {
    // SAFETY: the caller's promise.
    unsafe { opaque(&MEMMOVE)(destination.cast(), source.cast(), len) };
}

/// # Safety
/// The byte is mapped.
#[inline(always)]
pub unsafe fn read_racing(byte: *const u8) -> u8 {
    // SAFETY: the caller's promise.
    unsafe { std::sync::atomic::AtomicU8::from_ptr(byte.cast_mut()).load(std::sync::atomic::Ordering::Relaxed) }
}

/// # Safety
/// As many bytes are mapped at `memory` as `bytes` has.
#[inline(always)]
unsafe fn equals_racing(memory: *const u8, bytes: &[u8]) -> bool {
    // SAFETY: the caller's promise.
    unsafe { opaque(&MEMCMP)(memory.cast(), bytes.as_ptr().cast(), bytes.len()) == 0 }
}

/// Hides which function is called. The compiler treats its own copies as free of races, and these are not.
#[inline(always)]
fn opaque<F: Copy>(function: &F) -> F {
    // SAFETY: a reference is valid for reading.
    unsafe { std::ptr::read_volatile(function) }
}

fn huge_page_size(meminfo: &str) -> Option<usize> {
    let size = meminfo.lines().find_map(|line| line.strip_prefix("Hugepagesize:"))?;
    parse_size(size).ok().filter(|size| *size > 0).map(|size| size as usize)
}

fn whole_pages(len: usize, pages: Pages) -> usize {
    let huge_page = if pages == Pages::Huge { *HUGE_PAGE } else { None };
    len.max(1).next_multiple_of(huge_page.unwrap_or_else(rustix::param::page_size))
}

fn options(len: usize, pages: Pages) -> Result<MmapOptions> {
    // Touching more than is free would call the out-of-memory killer instead of failing.
    if pages == Pages::Normal && len > SMALL_BUFFER && available_memory().is_some_and(|free| len as u64 > free) {
        return Err(cannot_allocate(len, pages, std::io::ErrorKind::OutOfMemory.into()));
    }
    let mut options = MmapOptions::new();
    options.len(whole_pages(len, pages));
    if pages != Pages::OnDemand {
        options.populate();
    }
    Ok(options)
}

fn cannot_allocate(len: usize, pages: Pages, error: std::io::Error) -> model::error::Error {
    let size = format_bytes(len as u64);
    match pages {
        Pages::Huge => no_huge_pages(len, *HUGE_PAGE, error),
        _ => failed!(
            "cannot allocate {size} with {} available ({error}); lower the size, depth or queue pairs",
            available_memory().map_or("an unknown amount".into(), format_bytes)
        ),
    }
}

fn no_huge_pages(len: usize, huge_page: Option<usize>, error: std::io::Error) -> model::error::Error {
    let Some(page) = huge_page else {
        return failed!(["this kernel has no huge pages ({error}); leave out ", Term::Hugepages]);
    };
    failed!([
        "cannot get ",
        format_bytes(len as u64),
        " of ",
        format_size(page as u64),
        " huge pages ({error}); reserve ",
        len.max(1).div_ceil(page).to_string(),
        " more with `sysctl vm.nr_hugepages`, or leave out ",
        Term::Hugepages
    ])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shared_buffer_is_seen_through_a_second_mapping() {
        let buffer = HostMemory::shared(10, Pages::Normal).unwrap();
        let view = HostMemory::open_shared(std::process::id(), buffer.descriptor().unwrap()).unwrap();
        buffer.write(3, b"abc");
        let mut seen = [1; 5];
        view.read(2, &mut seen);
        assert_eq!(&seen, b"\0abc\0");
    }

    #[test]
    fn an_ordinary_file_cannot_be_mapped_as_a_peers_buffer() {
        let file = tempfile::tempfile().unwrap();
        file.set_len(4096).unwrap();
        let error = HostMemory::open_shared(std::process::id(), file.as_raw_fd()).unwrap_err();
        assert!(error.to_string().contains("not an rdmabench buffer"));
    }

    #[test]
    fn the_advice_on_huge_pages_counts_pages_of_the_kernels_size() {
        let advice = |meminfo| {
            no_huge_pages(600 << 20, huge_page_size(meminfo), std::io::ErrorKind::OutOfMemory.into()).to_string()
        };
        for (meminfo, size, remedy) in [
            ("HugePages_Surp:        0\nHugepagesize:       2048 kB\n", "of 2 MiB huge", "reserve 300 more"),
            ("Hugepagesize:     524288 kB\nHugetlb:               0 kB\n", "of 512 MiB huge", "reserve 2 more"),
            ("MemTotal:        1024 kB\n", "has no huge pages", "leave out --hugepages"),
        ] {
            let advice = advice(meminfo);
            assert!(advice.contains(size) && advice.contains(remedy), "{advice}");
        }
    }

    #[test]
    fn more_than_the_machine_has_is_an_error() {
        assert!(HostMemory::private(1 << 46, Pages::Normal).unwrap_err().to_string().contains("64.00 TiB"));
    }
}
