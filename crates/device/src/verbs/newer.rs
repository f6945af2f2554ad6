//! The functions that came after rdma-core 28. They are looked up at run time, so that one binary serves old hosts too.

use std::ffi::{CStr, c_void};
use std::os::fd::RawFd;

use ibverbs_sys as sys;
use model::error::{Result, unsupported};

/// # Safety
/// `F` is the function's type, and `library` came from `dlopen` or is `RTLD_DEFAULT`.
pub unsafe fn function<F: Copy>(library: *mut c_void, name: &CStr) -> Option<F> {
    // SAFETY: the caller's promise.
    unsafe {
        let symbol = libc::dlsym(library, name.as_ptr());
        (!symbol.is_null()).then(|| std::mem::transmute_copy(&symbol))
    }
}

/// Defines a function that finds one of libibverbs', or says which version has it.
macro_rules! came_with {
    ($version:literal, $name:ident, $symbol:literal, $purpose:literal, fn($($argument:ty),*) -> $result:ty) => {
        pub fn $name() -> Result<unsafe extern "C" fn($($argument),*) -> $result> {
            // SAFETY: the type is that of verbs.h.
            let found = unsafe { function(libc::RTLD_DEFAULT, $symbol) };
            found.ok_or_else(|| unsupported!("{} needs rdma-core {} or later; update libibverbs", $purpose, $version))
        }
    };
}

came_with!(
    32,
    query_gid_ex,
    c"_ibv_query_gid_ex",
    "a device that sysfs does not show",
    fn(*mut sys::ibv_context, u32, u32, *mut sys::ibv_gid_entry, u32, usize) -> i32
);
came_with!(
    34,
    reg_dmabuf_mr,
    c"ibv_reg_dmabuf_mr",
    "registering a dma-buf",
    fn(*mut sys::ibv_pd, u64, usize, u64, RawFd, i32) -> *mut sys::ibv_mr
);
came_with!(
    36,
    query_qp_data_in_order,
    c"ibv_query_qp_data_in_order",
    "asking for the order of a write's bytes",
    fn(*mut sys::ibv_qp, sys::ibv_wr_opcode::Type, u32) -> i32
);
