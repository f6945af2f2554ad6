//! libefa's own interface, which alone makes SRD queue pairs. It is found at run time, as libmlx5's is.

use ibverbs_sys as sys;
use model::hardware::Opcode;

use super::newer::function;

/// `efadv_device_attr`, as far as rdma-core 31 has it. An older library leaves the last two at 0.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct EfaAttributes {
    comp_mask: u64,
    max_queue_depths: [u32; 2],
    max_sges: [u16; 2],
    pub inline_bytes: u16,
    reserved: u16,
    capabilities: u32,
    pub max_rdma_bytes: u32,
}

const CAN_READ: u32 = 1 << 0;
const CAN_SET_RNR_RETRY: u32 = 1 << 1;
const CAN_WRITE: u32 = 1 << 3;

/// The sizes of `efa_io_tx_wqe` and `efa_io_rx_desc`.
pub const SEND_ENTRY_BYTES: u64 = 64;
pub const RECEIVE_ENTRY_BYTES: u64 = 16;

/// `efadv_qp_init_attr`. All zeroes ask for SRD with nothing more.
type QpAttributes = [u64; 2];
type QueryDevice = unsafe extern "C" fn(*mut sys::ibv_context, *mut EfaAttributes, u32) -> i32;
type CreateQp = unsafe extern "C" fn(
    *mut sys::ibv_context,
    *mut sys::ibv_qp_init_attr_ex,
    *mut QpAttributes,
    u32,
) -> *mut sys::ibv_qp;

#[derive(Clone, Copy)]
pub struct EfaLibrary {
    pub attributes: EfaAttributes,
    create_qp: CreateQp,
}

impl EfaLibrary {
    /// `None` unless libefa is the provider of this device.
    ///
    /// # Safety
    /// The context is open.
    pub unsafe fn of(context: *mut sys::ibv_context) -> Option<Self> {
        let mut attributes = EfaAttributes::default();
        // SAFETY: the types are those of efadv.h, and the query fills at most the size given. The library is never
        // closed, so its functions stay.
        unsafe {
            // libibverbs has loaded every provider in use. Any other copy would not know its objects.
            let library = libc::dlopen(c"libefa.so.1".as_ptr(), libc::RTLD_NOW | libc::RTLD_NOLOAD);
            if library.is_null() || (*(*context).device).node_type != sys::IBV_NODE_UNSPECIFIED {
                return None;
            }
            let query = function::<QueryDevice>(library, c"efadv_query_device")?;
            let create_qp = function(library, c"efadv_create_qp_ex")?;
            let code = query(context, &mut attributes, size_of::<EfaAttributes>() as u32);
            (code == 0).then_some(Self { attributes, create_qp })
        }
    }

    pub fn can_post(&self, op: Opcode) -> bool {
        let has = |capability| self.attributes.capabilities & capability != 0;
        op.is_send() || op == Opcode::Read && has(CAN_READ) || op.is_write() && has(CAN_WRITE)
    }

    /// Where it cannot be set, the card tries for ever.
    pub fn can_set_rnr_retry(&self) -> bool {
        self.attributes.capabilities & CAN_SET_RNR_RETRY != 0
    }

    /// # Safety
    /// As for `ibv_create_qp_ex`.
    pub unsafe fn create_srd_qp(
        &self,
        context: *mut sys::ibv_context,
        init: &mut sys::ibv_qp_init_attr_ex,
    ) -> *mut sys::ibv_qp {
        // SAFETY: the caller's promise.
        unsafe { (self.create_qp)(context, init, &mut QpAttributes::default(), size_of::<QpAttributes>() as u32) }
    }
}
