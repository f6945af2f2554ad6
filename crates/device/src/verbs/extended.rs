//! The verbs that are inline functions of the header, and so are not in the library.

use std::io;
use std::mem::offset_of;
use std::ptr::null_mut;

use ibverbs_sys as sys;

use super::context::Context;
use super::{Owned, newer, status};

/// From the system's header. Its structures are the same as `sys`'s as far as both go.
#[allow(dead_code, non_camel_case_types, non_snake_case, unsafe_op_in_unsafe_fn, clippy::all, reason = "generated")]
mod header {
    include!(concat!(env!("OUT_DIR"), "/extended.rs"));
}

/// The provider's function of this name, for the context at a live pointer.
macro_rules! provider_function {
    ($context:expr, $name:ident) => {
        extended_context($context, offset_of!(header::verbs_context, $name))
            .and_then(|extended| (*extended).$name)
            .ok_or_else(|| io::Error::from_raw_os_error(libc::EOPNOTSUPP))
    };
}

/// `None` unless the context has the member at this offset.
///
/// # Safety
/// The context is open.
unsafe fn extended_context(context: *mut sys::ibv_context, member: usize) -> Option<*mut header::verbs_context> {
    let extended =
        context.wrapping_byte_sub(offset_of!(header::verbs_context, context)).cast::<header::verbs_context>();
    // SAFETY: an all-ones `abi_compat` says that the context ends a `verbs_context`, which grows at its
    // front; `sz` says how far.
    let has_member = unsafe {
        (*context).abi_compat as usize == usize::MAX && (*extended).sz >= size_of::<header::verbs_context>() - member
    };
    has_member.then_some(extended)
}

#[derive(Default)]
pub struct ExtendedAttributes {
    pub on_demand_paging: bool,
    /// 0 where completions have no timestamps.
    pub timestamp_mask: u64,
    /// Of the clock that gives them.
    pub clock_khz: u64,
}

pub fn query_device(context: &Context) -> ExtendedAttributes {
    let mut attributes = header::ibv_device_attr_ex::default();
    let size = size_of_val(&attributes);
    // SAFETY: the context is open, and the call fills at most the size given.
    let code = unsafe {
        provider_function!(context.raw(), query_device_ex)
            .map(|query| query(context.raw().cast(), std::ptr::null(), &mut attributes, size))
    };
    code.and_then(status).map_or_else(
        |_| ExtendedAttributes::default(),
        |()| ExtendedAttributes {
            on_demand_paging: attributes.odp_caps.general_caps & u64::from(header::IBV_ODP_SUPPORT) != 0,
            timestamp_mask: attributes.completion_timestamp_mask,
            clock_khz: attributes.hca_core_clock,
        },
    )
}

/// The device's clock, in its own cycles.
pub fn read_clock(context: &Context) -> io::Result<u64> {
    let mut values = sys::ibv_values_ex { comp_mask: sys::IBV_VALUES_MASK_RAW_CLOCK, ..Default::default() };
    // SAFETY: the context is open, and the call fills only `values`.
    status(unsafe {
        provider_function!(context.raw(), query_rt_values)?(context.raw().cast(), (&raw mut values).cast())
    })?;
    Ok((values.raw_clock.tv_sec as u64).wrapping_mul(1_000_000_000).wrapping_add(values.raw_clock.tv_nsec as u64))
}

/// # Safety
/// The context must outlive the thread domain.
pub unsafe fn alloc_td(context: &Context) -> io::Result<Owned<sys::ibv_td>> {
    unsafe extern "C" fn dealloc(td: *mut sys::ibv_td) -> i32 {
        // SAFETY: `Owned` passes a live domain, once.
        unsafe { provider_function!((*td).context, dealloc_td).map_or(0, |dealloc| dealloc(td.cast())) }
    }
    // SAFETY: the context is open, and the attributes are only read.
    unsafe {
        let alloc = provider_function!(context.raw(), alloc_td)?;
        Owned::new(alloc(context.raw().cast(), &mut Default::default()).cast(), dealloc)
    }
}

/// # Safety
/// Both domains must outlive the result.
pub unsafe fn alloc_parent_domain(pd: *mut sys::ibv_pd, td: *mut sys::ibv_td) -> io::Result<Owned<sys::ibv_pd>> {
    let mut attributes = sys::ibv_parent_domain_init_attr { pd, td, ..Default::default() };
    // SAFETY: the caller's promise.
    unsafe {
        let alloc = provider_function!((*pd).context, alloc_parent_domain)?;
        Owned::new(alloc((*pd).context.cast(), (&raw mut attributes).cast()).cast(), sys::ibv_dealloc_pd)
    }
}

/// The result is the start of an `ibv_cq_ex`.
///
/// # Safety
/// The context, and what the attributes name, must outlive the queue.
pub unsafe fn create_cq(
    context: &Context,
    attributes: &mut sys::ibv_cq_init_attr_ex,
) -> io::Result<Owned<sys::ibv_cq>> {
    // SAFETY: the caller's promise.
    unsafe {
        let create = provider_function!(context.raw(), create_cq_ex)?;
        Owned::new(create(context.raw().cast(), std::ptr::from_mut(attributes).cast()).cast(), sys::ibv_destroy_cq)
    }
}

/// Null on failure, with `errno` set.
///
/// # Safety
/// As for [`create_cq`].
pub unsafe fn create_qp(context: &Context, attributes: &mut sys::ibv_qp_init_attr_ex) -> *mut sys::ibv_qp {
    // SAFETY: the caller's promise.
    unsafe {
        match provider_function!(context.raw(), create_qp_ex) {
            Ok(create) => create(context.raw().cast(), std::ptr::from_mut(attributes).cast()).cast(),
            Err(_) => {
                *libc::__errno_location() = libc::EOPNOTSUPP;
                null_mut()
            }
        }
    }
}

/// One that no other process can open.
///
/// # Safety
/// The context must outlive the domain.
pub unsafe fn open_xrcd(context: &Context) -> io::Result<Owned<sys::ibv_xrcd>> {
    unsafe extern "C" fn close(xrcd: *mut sys::ibv_xrcd) -> i32 {
        // SAFETY: `Owned` passes a live domain, once.
        unsafe { provider_function!((*xrcd).context, close_xrcd).map_or(0, |close| close(xrcd.cast())) }
    }
    const WITH_FD_AND_FLAGS: u32 = 0b11;
    let mut attributes = header::ibv_xrcd_init_attr { comp_mask: WITH_FD_AND_FLAGS, fd: -1, oflags: libc::O_CREAT };
    // SAFETY: the context is open, and the attributes are only read.
    unsafe {
        let open = provider_function!(context.raw(), open_xrcd)?;
        Owned::new(open(context.raw().cast(), &mut attributes).cast(), close)
    }
}

/// # Safety
/// As for [`create_cq`].
pub unsafe fn create_srq(
    context: &Context,
    attributes: &mut sys::ibv_srq_init_attr_ex,
) -> io::Result<Owned<sys::ibv_srq>> {
    // SAFETY: the caller's promise.
    unsafe {
        let create = provider_function!(context.raw(), create_srq_ex)?;
        Owned::new(create(context.raw().cast(), std::ptr::from_mut(attributes).cast()).cast(), sys::ibv_destroy_srq)
    }
}

pub fn srq_number(srq: &Owned<sys::ibv_srq>) -> io::Result<u32> {
    let mut number = 0;
    // SAFETY: the queue is live, and the call fills only `number`.
    status(unsafe { provider_function!((*srq.raw()).context, get_srq_num)?(srq.raw().cast(), &mut number) })?;
    Ok(number)
}

/// Nothing is promised where libibverbs is too old to ask.
///
/// # Safety
/// The queue pair is live.
pub unsafe fn lands_writes_in_order(qp: *mut sys::ibv_qp) -> bool {
    // SAFETY: the caller's promise. The function reads the library's own part of the context.
    unsafe {
        let query = newer::query_qp_data_in_order().ok();
        let context = extended_context((*qp).context, offset_of!(header::verbs_context, priv_));
        if context.is_none_or(|context| (*context).priv_.is_null()) {
            return false;
        }
        query.is_some_and(|query| query(qp, sys::ibv_wr_opcode::IBV_WR_RDMA_WRITE, 0) == 1)
    }
}

/// # Safety
/// The protection domain must outlive the region.
pub unsafe fn alloc_null_mr(pd: *mut sys::ibv_pd) -> io::Result<Owned<sys::ibv_mr>> {
    // SAFETY: the domain is live, and so its context is open.
    unsafe {
        let alloc = provider_function!((*pd).context, alloc_null_mr)?;
        Owned::new(alloc(pd.cast()).cast(), sys::ibv_dereg_mr)
    }
}
