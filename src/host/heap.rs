//! Keeping a long-lived server's heap small.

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
