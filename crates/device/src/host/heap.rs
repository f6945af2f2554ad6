//! Keeping a long-lived server's heap small, and counting what a measured window allocates.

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
