//! Ordering the CPU's accesses as the card sees them.
//!
//! Queues and doorbell records are ordinary memory. x86-64 keeps stores to that in order, and loads too, so
//! only the compiler has to be held back. aarch64 needs barriers of the outer shareable domain, which has the
//! card in it. These are as strong as UCX's.
//!
//! A doorbell register may be write-combining, which neither keeps in order. Its barriers are the provider's.

/// Other architectures have no barriers here, so the data path is not offered on them.
pub const ARE_KNOWN: bool = cfg!(all(any(target_arch = "x86_64", target_arch = "aarch64"), target_endian = "little"));

macro_rules! barrier {
    ($x86_64:literal, $aarch64:literal) => {
        // SAFETY: a barrier changes no register and no memory.
        unsafe {
            #[cfg(target_arch = "x86_64")]
            std::arch::asm!($x86_64, options(nostack, preserves_flags));
            #[cfg(target_arch = "aarch64")]
            std::arch::asm!($aarch64, options(nostack, preserves_flags));
        }
    };
}

/// Between writing WQEs and the doorbell record that announces them.
#[inline(always)]
pub fn after_writing_wqes() {
    barrier!("", "dmb oshst");
}

/// Between reading a CQE's owner bit and the rest of it, and between that and giving its slot back.
#[inline(always)]
pub fn after_reading_cqe() {
    barrier!("", "dmb oshld");
}

/// Before a store to a doorbell register, so that the record is seen first, and after it, to push it out.
#[inline(always)]
pub fn around_doorbell() {
    barrier!("sfence", "dsb st");
}

/// Keeps the compiler from unrolling a short loop or splitting a copy, which costs more than it saves.
#[inline(always)]
pub fn for_the_compiler() {
    barrier!("", "");
}
