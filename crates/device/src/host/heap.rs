//! Keeping a long-lived server's heap small, ending clearly when it runs out, and counting what a measured window allocates.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::sync::atomic::{AtomicU64, Ordering};

/// Hands freed heap back to the system, which a long-lived server would otherwise sit on.
pub fn release_free_heap() {
    // SAFETY: the call only reorganises the allocator's free lists.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::malloc_trim(0)
    };
}

/// Stops each short-lived thread from leaving a heap of its own behind.
pub fn use_one_heap() {
    // SAFETY: the call only sets a parameter of the allocator.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1)
    };
}

/// The system's allocator. Where that fails, the process says why and exits with 1, in place of Rust's abort.
pub struct ExplainingAllocator;

fn or_exit(pointer: *mut u8) -> *mut u8 {
    const MESSAGE: &str = "error: there is not enough memory for this; raise `ulimit -v` or the job's memory limit, \
                           or use a smaller report or fewer threads\n";
    if pointer.is_null() {
        // SAFETY: neither call allocates, and the bytes are a constant's.
        unsafe {
            libc::write(libc::STDERR_FILENO, MESSAGE.as_ptr().cast(), MESSAGE.len());
            libc::_exit(1)
        }
    }
    pointer
}

// SAFETY: every call goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for ExplainingAllocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        or_exit(unsafe { System.alloc(layout) })
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        or_exit(unsafe { System.alloc_zeroed(layout) })
    }

    unsafe fn realloc(&self, pointer: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller's promise.
        or_exit(unsafe { System.realloc(pointer, layout, size) })
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(pointer, layout) }
    }
}

thread_local!(static IS_MEASURING: Cell<bool> = const { Cell::new(false) });
static WINDOWS: AtomicU64 = AtomicU64::new(0);
static ALLOCATIONS: AtomicU64 = AtomicU64::new(0);

/// Marks the start or the end of the calling thread's measured window.
pub fn set_measuring(is_measuring: bool) {
    WINDOWS.fetch_add(is_measuring.into(), Ordering::Relaxed);
    IS_MEASURING.set(is_measuring);
}

/// The system's allocator, for a test that a measured window allocates nothing.
pub struct CountingAllocator;

impl CountingAllocator {
    pub fn windows() -> u64 {
        WINDOWS.load(Ordering::Relaxed)
    }

    pub fn allocations_in_windows() -> u64 {
        ALLOCATIONS.load(Ordering::Relaxed)
    }
}

// SAFETY: every call goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for CountingAllocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.fetch_add(IS_MEASURING.get().into(), Ordering::Relaxed);
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(pointer, layout) }
    }
}
