//! What the unit tests share.

use proptest::test_runner::{Config, RngSeed};

/// The same quick run of cases every time.
pub fn seeded() -> Config {
    Config { cases: 256, rng_seed: RngSeed::Fixed(0x5eed), failure_persistence: None, ..Config::default() }
}

/// Counts what a thread allocates while it has a measured window open.
pub mod windows {
    use std::alloc::{GlobalAlloc, Layout, System};
    use std::cell::Cell;
    use std::sync::atomic::{AtomicU64, Ordering};

    pub static OPENED: AtomicU64 = AtomicU64::new(0);
    pub static ALLOCATIONS: AtomicU64 = AtomicU64::new(0);

    thread_local!(static IS_OPEN: Cell<bool> = const { Cell::new(false) });

    pub fn set_open(is_open: bool) {
        OPENED.fetch_add(is_open.into(), Ordering::Relaxed);
        IS_OPEN.set(is_open);
    }

    struct Counting;

    // SAFETY: every call goes to the system's allocator unchanged.
    unsafe impl GlobalAlloc for Counting {
        unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
            ALLOCATIONS.fetch_add(IS_OPEN.get().into(), Ordering::Relaxed);
            // SAFETY: the caller's promise.
            unsafe { System.alloc(layout) }
        }

        unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
            // SAFETY: the caller's promise.
            unsafe { System.dealloc(pointer, layout) }
        }
    }

    #[global_allocator]
    static ALLOCATOR: Counting = Counting;
}
