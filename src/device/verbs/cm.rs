//! rdma_cm: it finds the route and agrees on the numbers, and our own queue pairs take them on.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::ptr::null_mut;
use std::time::Duration;

use ibverbs_sys as sys;
use socket2::SockAddr;
use sys::ibv_qp_attr_mask as Mask;
use sys::ibv_qp_state as state;

use super::context::is_readable;
use super::qp::QueuePair;
use super::{Owned, ThreadSafe, cannot, status};
use crate::device::{CmAddress, Deadline, Endpoint, QpPath};
use crate::error::{Error, Result, failed};
use crate::units::format_duration;

#[allow(dead_code, non_camel_case_types, non_snake_case, unsafe_op_in_unsafe_fn, clippy::all, reason = "generated")]
mod cm {
    use ibverbs_sys::{ibv_context, ibv_qp_attr};
    include!(concat!(env!("OUT_DIR"), "/rdma_cm.rs"));
}

/// For one try at resolving an address or a route.
const RESOLVE_MS: i32 = 1000;
const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// The InfiniBand reason for a rejection by the peer's program.
const REJECTED_BY_PEER: i32 = 28;

// SAFETY: librdmacm's ids and channels may be used and destroyed from any thread, and lock internally.
unsafe impl ThreadSafe for cm::rdma_cm_id {}
// SAFETY: as above.
unsafe impl ThreadSafe for cm::rdma_event_channel {}

type CmId = Owned<cm::rdma_cm_id>;

struct CmEvent {
    kind: cm::rdma_cm_event_type,
    id: *mut cm::rdma_cm_id,
    status: i32,
    private_data: Vec<u8>,
    outstanding_reads: u8,
}

/// Fields are dropped in this order: a channel goes after its ids.
pub struct ConnectionManager {
    connections: Vec<CmId>,
    listener: Option<(CmId, CmAddress)>,
    channel: Owned<cm::rdma_event_channel>,
}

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

fn call(action: &str, code: i32) -> Result<()> {
    status(code)
        .map_err(|error| failed!("rdma_cm cannot {action} ({error}); look in dmesg, or connect with --rdma-cm=false"))
}

fn no_device(address: IpAddr, endpoint: &Endpoint) -> Error {
    failed!(
        "rdma_cm does not find {} port {} at its address {address}; check that the interface is up, or connect with \
         --rdma-cm=false",
        endpoint.port.device,
        endpoint.port.port
    )
}

pub fn is_loaded() -> bool {
    std::path::Path::new("/dev/infiniband/rdma_cm").exists()
}

impl ConnectionManager {
    pub fn new() -> Result<Self> {
        // SAFETY: the call takes nothing.
        let channel = unsafe { Owned::new(cm::rdma_create_event_channel(), close_channel) }.map_err(|error| {
            failed!("rdma_cm is not available ({error}); run `modprobe rdma_ucm`, or connect with --rdma-cm=false")
        })?;
        Ok(Self { connections: Vec::new(), listener: None, channel })
    }

    fn bound_id(&self, (address, endpoint): (IpAddr, &Endpoint), path: &QpPath) -> Result<CmId> {
        let mut raw = null_mut();
        let local = SockAddr::from(SocketAddr::new(address, 0));
        // SAFETY: the channel outlives the id, the address is only read, and a bound id's context is open.
        unsafe {
            call("make an id", cm::rdma_create_id(self.channel.raw(), &mut raw, null_mut(), cm::RDMA_PS_TCP))?;
            let id = Owned::new(raw, disconnect).map_err(|error| cannot("make an rdma_cm id", &error))?;
            // The route is chosen for it: on RoCE it decides the VLAN priority, and on InfiniBand the service level.
            if let mut class @ 1.. = path.settings.traffic_class {
                let (level, name) = (cm::RDMA_OPTION_ID as i32, cm::RDMA_OPTION_ID_TOS as i32);
                call("set the traffic class", cm::rdma_set_option(raw, level, name, (&raw mut class).cast(), 1))?;
            }
            let is_bound = cm::rdma_bind_addr(raw, local.as_ptr().cast_mut().cast()) == 0 && !(*raw).verbs.is_null();
            let name = is_bound.then(|| ibverbs::Device::from(&(*(*raw).verbs).device).name().map(ToOwned::to_owned));
            let is_ours = name.flatten().is_some_and(|name| name.to_bytes() == endpoint.port.device.as_bytes());
            if is_ours && (*raw).port_num == endpoint.port.port { Ok(id) } else { Err(no_device(address, endpoint)) }
        }
    }

    /// The next event that `is_wanted` takes.
    fn await_event(
        &self,
        what: &str,
        deadline: &Deadline,
        mut is_wanted: impl FnMut(&CmEvent) -> bool,
    ) -> Result<CmEvent> {
        while !deadline.has_passed() {
            (deadline.check)()?;
            let mut raw = null_mut();
            // SAFETY: the channel is live. An event is read only when one is waiting, and is copied
            // before it is acknowledged. Its private data is as long as it says.
            let event = unsafe {
                if !is_readable((*self.channel.raw()).fd, POLL_INTERVAL) {
                    continue;
                }
                call("read an event", cm::rdma_get_cm_event(self.channel.raw(), &mut raw))?;
                let cm::rdma_cm_event { event: kind, id, status, .. } = *raw;
                let conn_param = (*raw).param.conn;
                let data = conn_param.private_data.cast::<u8>().as_ref();
                let private_data = data.map(|_| {
                    std::slice::from_raw_parts(conn_param.private_data.cast::<u8>(), conn_param.private_data_len.into())
                        .to_vec()
                });
                cm::rdma_ack_cm_event(raw);
                let outstanding_reads = conn_param.responder_resources.min(conn_param.initiator_depth);
                CmEvent { kind, id, status, private_data: private_data.unwrap_or_default(), outstanding_reads }
            };
            if is_wanted(&event) {
                return Ok(event);
            }
        }
        Err(failed!("rdma_cm waited for {what} for {}", format_duration(deadline.timeout)).blaming_the_path())
    }

    /// Tries again until the timeout, since a neighbour may not be known at first.
    fn resolve(
        &self,
        id: &CmId,
        what: &str,
        wanted: cm::rdma_cm_event_type,
        deadline: &Deadline,
        ask: impl Fn() -> i32,
    ) -> Result<()> {
        loop {
            call(&format!("look for {what}"), ask())?;
            let event = self.await_event(what, deadline, |event| event.id == id.raw())?;
            if event.kind == wanted {
                return Ok(());
            } else if deadline.has_passed() {
                let reason = io::Error::from_raw_os_error(event.status.abs());
                return Err(failed!(
                    "rdma_cm cannot find {what} ({reason}); check that the two addresses can ping each other"
                ));
            }
            std::thread::sleep(POLL_INTERVAL);
        }
    }

    pub fn listen(&mut self, at: (IpAddr, &Endpoint), path: &QpPath) -> Result<CmAddress> {
        let id = self.bound_id(at, path)?;
        // SAFETY: the id is live and bound.
        let port = unsafe {
            call("listen", cm::rdma_listen(id.raw(), 16))?;
            u16::from_be(cm::rdma_get_src_port(id.raw()))
        };
        let mut secret = [0; 16];
        getrandom::fill(&mut secret).map_err(|error| failed!("cannot get random bytes: {error}"))?;
        Ok(self.listener.insert((id, CmAddress { address: SocketAddr::new(at.0, port), secret })).1)
    }

    /// Returns the path as it took effect.
    pub fn connect(
        &mut self,
        qp: &QueuePair,
        from: (IpAddr, &Endpoint),
        to: &CmAddress,
        path: &QpPath,
        deadline: &Deadline,
    ) -> Result<QpPath> {
        let id = self.bound_id(from, path)?;
        let remote = SockAddr::from(to.address);
        // SAFETY, for each call below: the id is live, and its other arguments are only read.
        let find_address =
            || unsafe { cm::rdma_resolve_addr(id.raw(), null_mut(), remote.as_ptr().cast_mut().cast(), RESOLVE_MS) };
        self.resolve(
            &id,
            &format!("the address {}", to.address.ip()),
            cm::RDMA_CM_EVENT_ADDR_RESOLVED,
            deadline,
            find_address,
        )?;
        let find_route = || unsafe { cm::rdma_resolve_route(id.raw(), RESOLVE_MS) };
        self.resolve(
            &id,
            &format!("a route to {}", to.address.ip()),
            cm::RDMA_CM_EVENT_ROUTE_RESOLVED,
            deadline,
            find_route,
        )?;
        call("connect", unsafe { cm::rdma_connect(id.raw(), &mut conn_param(qp, path, &to.secret)) })?;
        let answer =
            self.await_event(&format!("an answer from {}", to.address), deadline, |event| event.id == id.raw())?;
        let refusal = match (answer.kind, answer.status) {
            (cm::RDMA_CM_EVENT_CONNECT_RESPONSE | cm::RDMA_CM_EVENT_ESTABLISHED, _) => None,
            (cm::RDMA_CM_EVENT_REJECTED, REJECTED_BY_PEER) => Some("was rejected by the program there".into()),
            (cm::RDMA_CM_EVENT_REJECTED, reason) => Some(format!("was rejected, with reason {reason}")),
            _ => Some("got no answer".to_owned()),
        };
        if let Some(refusal) = refusal {
            return Err(failed!("the rdma_cm connection to {} {refusal}", to.address).blaming_the_path());
        }
        let agreed = make_ready(&id, qp, path, answer.outstanding_reads)?;
        if answer.kind == cm::RDMA_CM_EVENT_CONNECT_RESPONSE {
            call("complete the connection", unsafe { cm::rdma_establish(id.raw()) })?;
        }
        self.connections.push(id);
        Ok(agreed)
    }

    /// Rejects any request without the secret of the listen address.
    pub fn accept(&mut self, qp: &QueuePair, path: &QpPath, deadline: &Deadline) -> Result<QpPath> {
        let (_, listen_address) = self.listener.as_ref().ok_or_else(|| failed!("these queues do not listen"))?;
        let is_request = |event: &CmEvent| event.kind == cm::RDMA_CM_EVENT_CONNECT_REQUEST;
        let admits = |event: &CmEvent| is_request(event) && event.private_data.starts_with(&listen_address.secret);
        let reject = |event: &CmEvent| {
            if is_request(event) {
                // SAFETY: a request brings a new id, which is ours to destroy.
                unsafe { (cm::rdma_reject(event.id, std::ptr::null(), 0), cm::rdma_destroy_id(event.id)) };
            }
            false
        };
        let request = self.await_event("a request", deadline, |event| admits(event) || reject(event))?;
        // SAFETY: a request brings a new id, which is ours to destroy.
        let id =
            unsafe { Owned::new(request.id, disconnect) }.map_err(|error| cannot("take an rdma_cm request", &error))?;
        let agreed = make_ready(&id, qp, path, request.outstanding_reads)?;
        // SAFETY: the id is live, and the parameters are only read.
        call("accept", unsafe { cm::rdma_accept(id.raw(), &mut conn_param(qp, &agreed, &[])) })?;
        let ending = self.await_event("a confirmation", deadline, |event| event.id == id.raw() || reject(event))?;
        if ending.kind != cm::RDMA_CM_EVENT_ESTABLISHED {
            return Err(failed!("the client did not confirm its rdma_cm connection").blaming_the_path());
        }
        self.connections.push(id);
        Ok(agreed)
    }
}

fn conn_param(qp: &QueuePair, path: &QpPath, private_data: &[u8]) -> cm::rdma_conn_param {
    cm::rdma_conn_param {
        private_data: private_data.as_ptr().cast(),
        private_data_len: private_data.len() as u8,
        responder_resources: path.outstanding_reads,
        initiator_depth: path.outstanding_reads,
        retry_count: path.settings.retry_count,
        rnr_retry_count: super::qp::RNR_RETRIES,
        qp_num: qp.address().qpn,
        ..Default::default()
    }
}

/// Takes the route from rdma_cm, and lays the user's own path settings over it.
fn make_ready(id: &CmId, qp: &QueuePair, path: &QpPath, their_reads: u8) -> Result<QpPath> {
    let mut agreed = QpPath { outstanding_reads: path.outstanding_reads.min(their_reads), ..path.clone() };
    if path.peer.port.attachment.iwarp {
        // The driver makes the queue pair ready when its TCP connection is. MPA version 1 tells no read depth.
        return Ok(if their_reads == 0 { path.clone() } else { agreed });
    }
    let settings = path.settings;
    for qp_state in [state::IBV_QPS_INIT, state::IBV_QPS_RTR, state::IBV_QPS_RTS] {
        let mut attributes = sys::ibv_qp_attr { qp_state, ..Default::default() };
        let mut mask = 0;
        // SAFETY: the id is live, and the call fills only these two.
        call("describe the route", unsafe { cm::rdma_init_qp_attr(id.raw(), &mut attributes, &mut mask) })?;
        if qp_state == state::IBV_QPS_RTR {
            agreed.mtu = path.mtu.min(128 << attributes.path_mtu.clamp(sys::IBV_MTU_256, sys::IBV_MTU_4096));
        }
        let route = &mut attributes.ah_attr;
        route.sl = if settings.service_level == 0 { route.sl } else { settings.service_level };
        route.grh.traffic_class =
            if settings.traffic_class == 0 { route.grh.traffic_class } else { settings.traffic_class };
        route.grh.flow_label = if settings.flow_label == 0 { route.grh.flow_label } else { settings.flow_label };
        // It would grant the peer every kind of access.
        let mask = Mask(mask as u32 & !Mask::IBV_QP_ACCESS_FLAGS.0);
        qp.modify(super::qp::with_path(attributes, &agreed), mask)
            .map_err(|error| cannot("put a queue pair on rdma_cm's route", &error))?;
    }
    Ok(QpPath { in_effect: qp.path_in_effect(), ..agreed })
}
