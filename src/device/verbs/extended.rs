//! What only the extended device query tells.

use super::context::Context;

#[allow(dead_code, non_camel_case_types, non_snake_case, unsafe_op_in_unsafe_fn, clippy::all, reason = "generated")]
mod sys {
    include!(concat!(env!("OUT_DIR"), "/extended.rs"));
}

/// `ibv_query_device_ex` is an inline function of the header, so its steps are taken here.
pub(super) fn has_on_demand_paging(context: &Context) -> bool {
    let mut attributes = sys::ibv_device_attr_ex::default();
    // SAFETY: an all-ones `abi_compat` says that the context ends a `verbs_context`, which grows at
    // its front; `sz` says how far. The call fills at most the size given.
    unsafe {
        if (*context.raw()).abi_compat as usize != usize::MAX {
            return false;
        }
        let extended = context
            .raw()
            .wrapping_byte_sub(std::mem::offset_of!(sys::verbs_context, context))
            .cast::<sys::verbs_context>();
        let needed = size_of::<sys::verbs_context>() - std::mem::offset_of!(sys::verbs_context, query_device_ex);
        let size = size_of_val(&attributes);
        (*extended).sz >= needed
            && (*extended)
                .query_device_ex
                .is_some_and(|query| query(context.raw().cast(), std::ptr::null(), &mut attributes, size) == 0)
            && attributes.odp_caps.general_caps & u64::from(sys::IBV_ODP_SUPPORT) != 0
    }
}
