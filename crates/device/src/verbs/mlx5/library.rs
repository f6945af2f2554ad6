//! libmlx5's own interface. It is found at run time, so a host without that library runs the same binary.

use ibverbs_sys as sys;
use model::error::Result;

use crate::verbs::newer::function;
use crate::verbs::{cannot, status};

#[allow(dead_code, non_camel_case_types, non_snake_case, unsafe_op_in_unsafe_fn, clippy::all, reason = "generated")]
pub mod dv {
    use ibverbs_sys::*;
    include!(concat!(env!("OUT_DIR"), "/mlx5dv.rs"));
}

type IsSupported = unsafe extern "C" fn(*mut sys::ibv_device) -> bool;
type CreateQp = unsafe extern "C" fn(
    *mut sys::ibv_context,
    *mut sys::ibv_qp_init_attr_ex,
    *mut dv::mlx5dv_qp_init_attr,
) -> *mut sys::ibv_qp;

/// `mlx5dv_reg_dmabuf_mr`, which is `ibv_reg_dmabuf_mr` with flags of the provider's own.
pub type RegDataDirect = unsafe extern "C" fn(*mut sys::ibv_pd, u64, usize, u64, i32, i32, i32) -> *mut sys::ibv_mr;
/// `MLX5DV_REG_DMABUF_ACCESS_DATA_DIRECT`, which older headers lack.
pub const DATA_DIRECT: i32 = 1;

/// `mlx5dv_wr_set_dc_addr`, with the queue pair's own part, the address handle, the DCT's number and its key.
pub type SetDcAddress = unsafe extern "C" fn(*mut DcInitiator, *mut sys::ibv_ah, u32, u64);

/// The start of `mlx5dv_qp_ex`.
#[repr(C)]
pub struct DcInitiator {
    comp_mask: u64,
    set_address: Option<SetDcAddress>,
}

/// What a DC target asks of every request. It is perftest's.
pub const DC_KEY: u64 = 0xffee_ddcc;

#[derive(Clone, Copy)]
pub struct Mlx5Library {
    pub reg_dmabuf_mr: Option<RegDataDirect>,
    data_direct_path: Option<unsafe extern "C" fn(*mut sys::ibv_context, *mut libc::c_char, usize) -> i32>,
    create_qp: CreateQp,
    initiator_of: Option<unsafe extern "C" fn(*mut sys::ibv_qp_ex) -> *mut DcInitiator>,
    init_obj: unsafe extern "C" fn(*mut dv::mlx5dv_obj, u64) -> i32,
}

impl Mlx5Library {
    /// `None` unless libmlx5 is the provider of this device.
    ///
    /// # Safety
    /// `device` is live.
    pub unsafe fn of(device: *mut sys::ibv_device) -> Option<Self> {
        // SAFETY: the types are those of mlx5dv.h. The library is never closed, so its functions stay.
        unsafe {
            // libibverbs has loaded every provider in use. Any other copy would not know its objects.
            let library = libc::dlopen(c"libmlx5.so.1".as_ptr(), libc::RTLD_NOW | libc::RTLD_NOLOAD);
            if library.is_null() || !function::<IsSupported>(library, c"mlx5dv_is_supported")?(device) {
                return None;
            }
            Some(Self {
                reg_dmabuf_mr: function(library, c"mlx5dv_reg_dmabuf_mr"),
                data_direct_path: function(library, c"mlx5dv_get_data_direct_sysfs_path"),
                create_qp: function(library, c"mlx5dv_create_qp")?,
                initiator_of: function(library, c"mlx5dv_qp_ex_from_ibv_qp_ex"),
                init_obj: function(library, c"mlx5dv_init_obj")?,
            })
        }
    }

    /// The PCI address of the card's data-direct function, if it has one and this library knows of such.
    ///
    /// # Safety
    /// The context is open, and is this provider's.
    pub unsafe fn data_direct(&self, context: *mut sys::ibv_context) -> Option<String> {
        let mut path = [0_u8; 512];
        // SAFETY: the caller's promise. The call fills no more than the given length.
        status(unsafe { self.data_direct_path?(context, path.as_mut_ptr().cast(), path.len()) }).ok()?;
        Some(std::ffi::CStr::from_bytes_until_nul(&path).ok()?.to_str().ok()?.rsplit('/').next()?.to_owned())
    }

    /// A QP whose small messages land in their buffers, and not in the CQE for the CPU to copy.
    ///
    /// # Safety
    /// As for `ibv_create_qp_ex`.
    pub unsafe fn create_qp_without_scatter(
        &self,
        context: *mut sys::ibv_context,
        init: &mut sys::ibv_qp_init_attr_ex,
    ) -> *mut sys::ibv_qp {
        let mut attributes = dv::mlx5dv_qp_init_attr {
            comp_mask: dv::MLX5DV_QP_INIT_ATTR_MASK_QP_CREATE_FLAGS.into(),
            create_flags: dv::MLX5DV_QP_CREATE_DISABLE_SCATTER_TO_CQE,
            ..Default::default()
        };
        // SAFETY: the caller's promise.
        unsafe { (self.create_qp)(context, init, &mut attributes) }
    }

    /// A DC target if `init` names a shared receive queue, and otherwise an initiator. The provider cannot copy out of
    /// an initiator's CQEs.
    ///
    /// # Safety
    /// As for `ibv_create_qp_ex`.
    pub unsafe fn create_dc_qp(
        &self,
        context: *mut sys::ibv_context,
        init: &mut sys::ibv_qp_init_attr_ex,
        may_scatter: bool,
    ) -> *mut sys::ibv_qp {
        let is_target = !init.srq.is_null();
        let mut attributes = dv::mlx5dv_qp_init_attr {
            comp_mask: (dv::MLX5DV_QP_INIT_ATTR_MASK_QP_CREATE_FLAGS | dv::MLX5DV_QP_INIT_ATTR_MASK_DC).into(),
            create_flags: if is_target && may_scatter { 0 } else { dv::MLX5DV_QP_CREATE_DISABLE_SCATTER_TO_CQE },
            ..Default::default()
        };
        attributes.dc_init_attr.dc_type = if is_target { dv::MLX5DV_DCTYPE_DCT } else { dv::MLX5DV_DCTYPE_DCI };
        if is_target {
            attributes.dc_init_attr.__bindgen_anon_1.dct_access_key = DC_KEY;
        }
        // SAFETY: the caller's promise.
        unsafe { (self.create_qp)(context, init, &mut attributes) }
    }

    /// # Safety
    /// The queue pair is live, and is a DC initiator with `ibv_wr_*`.
    pub unsafe fn dc_initiator(&self, qp: *mut sys::ibv_qp) -> Option<(*mut DcInitiator, SetDcAddress)> {
        // SAFETY: the caller's promise. The result is a part of the same queue pair.
        unsafe {
            let initiator = self.initiator_of?(qp.cast());
            Some((initiator, initiator.as_ref()?.set_address?))
        }
    }

    /// # Safety
    /// The queue pair is live, and has a send queue.
    pub unsafe fn qp_bytes(&self, qp: *mut sys::ibv_qp) -> Option<u64> {
        // SAFETY: the caller's promise.
        let dv::mlx5dv_qp { sq, rq, .. } = unsafe { self.qp(qp) }.ok()?;
        Some(u64::from(sq.wqe_cnt) * u64::from(sq.stride) + u64::from(rq.wqe_cnt) * u64::from(rq.stride))
    }

    /// # Safety
    /// The queue is live, and has had nothing posted.
    pub unsafe fn srq_bytes(&self, srq: *mut sys::ibv_srq) -> Option<u64> {
        // SAFETY: the caller's promise.
        let layout = unsafe { self.srq(srq) }.ok()?;
        Some((u64::from(layout.tail) + 1) * u64::from(layout.stride))
    }
}

/// Defines a method that returns where the provider keeps one kind of object.
macro_rules! describe {
    ($name:ident, $object:ident, $layout:ident, $kind:ident) => {
        /// # Safety
        /// The object is live, and is this provider's.
        pub(super) unsafe fn $name(&self, object: *mut sys::$object) -> Result<dv::$layout> {
            let mut layout = dv::$layout::default();
            let mut request = dv::mlx5dv_obj::default();
            request.$name.in_ = object;
            request.$name.out = &mut layout;
            // SAFETY: the caller's promise. The call fills only `layout`.
            status(unsafe { (self.init_obj)(&mut request, dv::$kind.into()) })
                .map_err(|error| cannot("reach a queue through mlx5dv", &error))?;
            Ok(layout)
        }
    };
}

impl Mlx5Library {
    describe!(qp, ibv_qp, mlx5dv_qp, MLX5DV_OBJ_QP);
    describe!(cq, ibv_cq, mlx5dv_cq, MLX5DV_OBJ_CQ);
    describe!(srq, ibv_srq, mlx5dv_srq, MLX5DV_OBJ_SRQ);
    describe!(ah, ibv_ah, mlx5dv_ah, MLX5DV_OBJ_AH);
}
