//! rdma_cm's ids, and the channel on which their events come.

use std::net::IpAddr;
use std::ptr::null_mut;
use std::sync::Arc;
use std::time::Duration;

use ibverbs_sys as sys;
use model::error::{Result, failed};
use model::units::format_duration;
use model::words::Term;

use super::context::is_readable;
use super::{Owned, ThreadSafe, cannot, status};
use crate::Deadline;

#[allow(dead_code, non_camel_case_types, non_snake_case, unsafe_op_in_unsafe_fn, clippy::all, reason = "generated")]
pub mod cm {
    use ibverbs_sys::{ibv_ah_attr, ibv_context, ibv_qp_attr};
    include!(concat!(env!("OUT_DIR"), "/rdma_cm.rs"));
}

pub const POLL_INTERVAL: Duration = Duration::from_millis(50);

// SAFETY: librdmacm's ids and channels may be used and destroyed from any thread, and lock internally.
unsafe impl ThreadSafe for cm::rdma_cm_id {}
// SAFETY: as above.
unsafe impl ThreadSafe for cm::rdma_event_channel {}

pub struct CmId {
    id: Owned<cm::rdma_cm_id>,
    /// Destroying an id uses its channel.
    _channel: Arc<Owned<cm::rdma_event_channel>>,
}

impl CmId {
    pub fn raw(&self) -> *mut cm::rdma_cm_id {
        self.id.raw()
    }
}

pub struct CmEvent {
    pub kind: cm::rdma_cm_event_type,
    /// The address of its id, for comparing.
    id: usize,
    /// The new id that a request brings.
    pub request: Option<CmId>,
    pub status: i32,
    pub private_data: Vec<u8>,
    pub outstanding_reads: u8,
    /// These three are valid in the answer to a UD queue pair's request.
    pub route: sys::ibv_ah_attr,
    pub qpn: u32,
    pub qkey: u32,
}

impl CmEvent {
    pub fn is_of(&self, id: &CmId) -> bool {
        self.id == id.raw().addr()
    }
}

pub struct EventChannel(Arc<Owned<cm::rdma_event_channel>>);

unsafe extern "C" fn close_channel(channel: *mut cm::rdma_event_channel) -> i32 {
    // SAFETY: `Owned` passes a live channel, once.
    unsafe { cm::rdma_destroy_event_channel(channel) };
    0
}

/// Tells the peer, so that neither side is left to time the connection out.
unsafe extern "C" fn disconnect(id: *mut cm::rdma_cm_id) -> i32 {
    // SAFETY: `Owned` passes a live id, once. One that is bound to no device has nothing to disconnect.
    unsafe {
        if !(*id).verbs.is_null() {
            cm::rdma_disconnect(id);
        }
        cm::rdma_destroy_id(id)
    }
}

pub fn call(action: &str, code: i32) -> Result<()> {
    status(code).map_err(|error| failed!(["rdma_cm cannot {action} ({error}); look in dmesg, or ", Term::TurnOffCm]))
}

/// This end's address and the peer's.
pub fn addresses_of(id: &CmId) -> Option<[IpAddr; 2]> {
    // SAFETY: the id is live, and each address is of the family that it names.
    unsafe {
        let addresses = &(*id.raw()).route.addr;
        let ip = |address: *const libc::sockaddr| match i32::from((*address).sa_family) {
            libc::AF_INET => Some(IpAddr::from((*address.cast::<libc::sockaddr_in>()).sin_addr.s_addr.to_ne_bytes())),
            libc::AF_INET6 => Some(IpAddr::from((*address.cast::<libc::sockaddr_in6>()).sin6_addr.s6_addr)),
            _ => None,
        };
        let ends = [(&raw const addresses.__bindgen_anon_1).cast(), (&raw const addresses.__bindgen_anon_2).cast()];
        Some([ip(ends[0])?.to_canonical(), ip(ends[1])?.to_canonical()])
    }
}

impl EventChannel {
    pub fn new() -> Result<Self> {
        // SAFETY: the call takes nothing.
        unsafe { Owned::new(cm::rdma_create_event_channel(), close_channel) }.map(Arc::new).map(Self).map_err(|error| {
            failed!(["rdma_cm is not available ({error}); run `modprobe rdma_ucm`, or ", Term::TurnOffCm])
        })
    }

    /// # Safety
    /// The id is a live one of this channel, which nothing else will destroy.
    unsafe fn own(&self, id: *mut cm::rdma_cm_id) -> std::io::Result<CmId> {
        // SAFETY: the caller's promise.
        Ok(CmId { id: unsafe { Owned::new(id, disconnect) }?, _channel: self.0.clone() })
    }

    pub fn new_id(&self, port_space: cm::rdma_port_space) -> Result<CmId> {
        let mut raw = null_mut();
        // SAFETY: the channel is live, and the id is new.
        unsafe {
            call("make an id", cm::rdma_create_id(self.0.raw(), &mut raw, null_mut(), port_space))?;
            self.own(raw).map_err(|error| cannot("make an rdma_cm id", &error))
        }
    }

    pub fn event_within(&self, time: Duration) -> Result<Option<CmEvent>> {
        let mut raw = null_mut();
        // SAFETY: the channel is live. An event is read only when one is waiting, and is copied before it is
        // acknowledged. Its private data is as long as it says. A request brings a new id, which is ours to destroy.
        unsafe {
            if !is_readable((*self.0.raw()).fd, time) {
                return Ok(None);
            }
            call("read an event", cm::rdma_get_cm_event(self.0.raw(), &mut raw))?;
            let cm::rdma_cm_event { event: kind, id, status, .. } = *raw;
            let (connected, datagram) = ((*raw).param.conn.as_ref(), (*raw).param.ud.as_ref());
            let data = connected.private_data.cast::<u8>();
            let len = connected.private_data_len.into();
            let private_data = if data.is_null() { Vec::new() } else { std::slice::from_raw_parts(data, len).to_vec() };
            let event = CmEvent {
                kind,
                id: id.addr(),
                request: if kind == cm::RDMA_CM_EVENT_CONNECT_REQUEST { self.own(id).ok() } else { None },
                status,
                private_data,
                outstanding_reads: connected.responder_resources.min(connected.initiator_depth),
                route: datagram.ah_attr,
                qpn: datagram.qp_num,
                qkey: datagram.qkey,
            };
            cm::rdma_ack_cm_event(raw);
            Ok(Some(event))
        }
    }

    /// The next event that `is_wanted` takes. Other requests are rejected.
    pub fn await_event(
        &self,
        what: &str,
        deadline: &Deadline,
        mut is_wanted: impl FnMut(&CmEvent) -> bool,
    ) -> Result<CmEvent> {
        while !deadline.has_passed() {
            (deadline.check)()?;
            match self.event_within(POLL_INTERVAL)? {
                Some(event) if is_wanted(&event) => return Ok(event),
                other => other.into_iter().for_each(reject),
            }
        }
        Err(failed!("rdma_cm waited for {what} for {}", format_duration(deadline.timeout)).blaming_the_path())
    }
}

/// Does nothing for an event that is no request.
pub fn reject(event: CmEvent) {
    if let Some(id) = event.request {
        // SAFETY: the id is live.
        unsafe { cm::rdma_reject(id.raw(), std::ptr::null(), 0) };
    }
}
