//! rdma_cm: it finds the route and agrees on the numbers, and our own queue pairs take them on.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::ptr::null_mut;
use std::time::Duration;

use ibverbs_sys as sys;
use model::error::{Error, Result, failed};
use model::hardware::{Endpoint, Transport};
use model::words::Term;
use socket2::SockAddr;
use sys::{ibv_qp_attr_mask as Mask, ibv_qp_state as state};

use super::cannot;
use super::cm_event::{CmEvent, CmId, EventChannel, POLL_INTERVAL, addresses_of, call, cm};
use super::qp::QueuePair;
use crate::{CmAddress, CmListening, Deadline, QpAddress, QpPath};

/// For one try at resolving an address or a route.
const RESOLVE_MS: i32 = 1000;
/// The InfiniBand reason for a rejection by the peer's program.
const REJECTED_BY_PEER: i32 = 28;
/// The Q_Key of every UD queue pair that rdma_cm connects.
const CM_QKEY: u32 = 0x0123_4567;

struct Listener {
    _id: CmId,
    secret: [u8; 16],
    /// Given where a request needs to come from here, and not to have the secret.
    client: Option<IpAddr>,
}

/// Fields are dropped in this order: a channel goes after its ids.
pub struct ConnectionManager {
    connections: Vec<CmId>,
    listener: Option<Listener>,
    channel: EventChannel,
    is_for_datagrams: bool,
}

fn no_device(address: IpAddr, endpoint: &Endpoint) -> Error {
    failed!([
        "rdma_cm does not find ",
        &endpoint.port.device,
        " port ",
        endpoint.port.port.to_string(),
        " at its address {address}; check that the interface is up, or ",
        Term::TurnOffCm
    ])
}

pub fn is_loaded() -> bool {
    std::path::Path::new("/dev/infiniband/rdma_cm").exists()
}

impl ConnectionManager {
    pub fn new(transport: Transport) -> Result<Self> {
        EventChannel::new().map(|channel| Self::on(channel, transport))
    }

    pub fn on(channel: EventChannel, transport: Transport) -> Self {
        Self { connections: Vec::new(), listener: None, channel, is_for_datagrams: transport == Transport::Ud }
    }

    fn bound_id(&self, address: SocketAddr, endpoint: &Endpoint, path: &QpPath) -> Result<CmId> {
        let id = self.channel.new_id(if self.is_for_datagrams { cm::RDMA_PS_UDP } else { cm::RDMA_PS_TCP })?;
        let raw = id.raw();
        let local = SockAddr::from(address);
        // SAFETY: the id is live, the address is only read, and a bound id's context is open.
        unsafe {
            // The route is chosen for it: on RoCE it decides the VLAN priority, and on InfiniBand the service level.
            if let mut class @ 1.. = path.settings.traffic_class {
                let (level, name) = (cm::RDMA_OPTION_ID as i32, cm::RDMA_OPTION_ID_TOS as i32);
                call("set the traffic class", cm::rdma_set_option(raw, level, name, (&raw mut class).cast(), 1))?;
            }
            let is_bound = cm::rdma_bind_addr(raw, local.as_ptr().cast_mut().cast()) == 0 && !(*raw).verbs.is_null();
            let name = is_bound.then(|| ibverbs::Device::from(&(*(*raw).verbs).device).name().map(ToOwned::to_owned));
            let is_ours = name.flatten().is_some_and(|name| name.to_bytes() == endpoint.port.device.as_bytes());
            (is_ours && (*raw).port_num == endpoint.port.port)
                .then_some(id)
                .ok_or_else(|| no_device(address.ip(), endpoint))
        }
    }

    /// Returns the route to the group, and the id that keeps this port in it.
    pub fn join_group(
        &self,
        (from, endpoint): (IpAddr, &Endpoint),
        group: IpAddr,
        path: &QpPath,
        deadline: &Deadline,
    ) -> Result<(sys::ibv_ah_attr, CmId)> {
        let id = self.bound_id(SocketAddr::new(from, 0), endpoint, path)?;
        let address = SockAddr::from(SocketAddr::new(group, 0));
        // SAFETY: the id is live and bound, and the address is only read.
        call("join a group", unsafe {
            cm::rdma_join_multicast(id.raw(), address.as_ptr().cast_mut().cast(), null_mut())
        })?;
        let event = self.channel.await_event("a multicast group", deadline, |event| event.is_of(&id))?;
        if event.kind != cm::RDMA_CM_EVENT_MULTICAST_JOIN {
            let reason = io::Error::from_raw_os_error(event.status.abs());
            return Err(failed!("rdma_cm cannot join the group {group} ({reason}); look in the subnet manager's log"));
        }
        Ok((event.route, id))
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
            let event = self.channel.await_event(what, deadline, |event| event.is_of(id))?;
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

    pub fn listen(&mut self, listening: CmListening, endpoint: &Endpoint, path: &QpPath) -> Result<CmAddress> {
        let (mut address, client) = match listening {
            CmListening::WithSecret(ip) => (SocketAddr::new(ip, 0), None),
            CmListening::WellKnown { address, client } => (address, Some(client)),
        };
        let id = self.bound_id(address, endpoint, path)?;
        // SAFETY: the id is live and bound.
        unsafe {
            // perftest asks for all its queue pairs at once.
            call("listen", cm::rdma_listen(id.raw(), if client.is_some() { i32::MAX } else { 16 }))?;
            address.set_port(u16::from_be(cm::rdma_get_src_port(id.raw())));
        }
        let mut secret = [0; 16];
        getrandom::fill(&mut secret).map_err(|error| failed!("cannot get random bytes: {error}"))?;
        self.listener = Some(Listener { _id: id, secret, client });
        Ok(CmAddress { address, secret })
    }

    /// One request, and its answer. `Ok(Err(..))` is a refusal.
    fn request_once(
        &self,
        qp: &QueuePair,
        (from, endpoint): (IpAddr, &Endpoint),
        to: &CmAddress,
        path: &QpPath,
        deadline: &Deadline,
    ) -> Result<Result<(CmId, CmEvent)>> {
        let id = self.bound_id(SocketAddr::new(from, 0), endpoint, path)?;
        let remote = SockAddr::from(to.address);
        let ip = to.address.ip();
        // SAFETY, for each call below: the id is live, and its other arguments are only read.
        let find_address =
            || unsafe { cm::rdma_resolve_addr(id.raw(), null_mut(), remote.as_ptr().cast_mut().cast(), RESOLVE_MS) };
        self.resolve(&id, &format!("the address {ip}"), cm::RDMA_CM_EVENT_ADDR_RESOLVED, deadline, find_address)?;
        let find_route = || unsafe { cm::rdma_resolve_route(id.raw(), RESOLVE_MS) };
        self.resolve(&id, &format!("a route to {ip}"), cm::RDMA_CM_EVENT_ROUTE_RESOLVED, deadline, find_route)?;
        call("connect", unsafe { cm::rdma_connect(id.raw(), &mut conn_param(qp, path, &to.secret)) })?;
        let what = format!("an answer from {}", to.address);
        let answer = self.channel.await_event(&what, deadline, |event| event.is_of(&id))?;
        let refusal = match (answer.kind, answer.status) {
            (cm::RDMA_CM_EVENT_CONNECT_RESPONSE | cm::RDMA_CM_EVENT_ESTABLISHED, _) => return Ok(Ok((id, answer))),
            (cm::RDMA_CM_EVENT_REJECTED, REJECTED_BY_PEER) => "was rejected by the program there".into(),
            (cm::RDMA_CM_EVENT_REJECTED, reason) => format!("was rejected, with reason {reason}"),
            _ => "got no answer".to_owned(),
        };
        Ok(Err(failed!("the rdma_cm connection to {} {refusal}", to.address).blaming_the_path()))
    }

    /// At a well-known port, it tries for as long as the listener may need to start.
    fn request(
        &self,
        qp: &QueuePair,
        from: (IpAddr, &Endpoint),
        to: &CmAddress,
        path: &QpPath,
        deadline: &Deadline,
    ) -> Result<(CmId, CmEvent)> {
        loop {
            match self.request_once(qp, from, to, path, deadline)? {
                Err(_) if to.secret == CmAddress::OWN_NAME && deadline.leaves(4 * POLL_INTERVAL) => {
                    std::thread::sleep(POLL_INTERVAL);
                }
                answer => return answer,
            }
        }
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
        let answer = self.request(qp, from, to, path, deadline)?;
        self.establish(qp, answer, path)
    }

    /// As [`Self::connect`], with one request. Says whether that was accepted.
    pub fn try_connect(
        &mut self,
        qp: &QueuePair,
        from: (IpAddr, &Endpoint),
        to: &CmAddress,
        path: &QpPath,
        deadline: &Deadline,
    ) -> Result<bool> {
        let Ok(answer) = self.request_once(qp, from, to, path, deadline)? else { return Ok(false) };
        self.establish(qp, answer, path).map(|_| true)
    }

    fn establish(&mut self, qp: &QueuePair, (id, answer): (CmId, CmEvent), path: &QpPath) -> Result<QpPath> {
        let agreed = make_ready(&id, qp, path, answer.outstanding_reads)?;
        if answer.kind == cm::RDMA_CM_EVENT_CONNECT_RESPONSE {
            // SAFETY: the id is live.
            call("complete the connection", unsafe { cm::rdma_establish(id.raw()) })?;
        }
        self.connections.push(id);
        Ok(agreed)
    }

    /// Gives a UD queue pair its peer's Q_Key, and returns where that peer is.
    pub fn find_datagram_peer(
        &self,
        qp: &mut QueuePair,
        from: (IpAddr, &Endpoint),
        to: &CmAddress,
        path: &QpPath,
        deadline: &Deadline,
    ) -> Result<(sys::ibv_ah_attr, QpAddress)> {
        let (_, mut answer) = self.request(qp, from, to, path, deadline)?;
        qp.set_qkey(answer.qkey)?;
        overlay(&mut answer.route, path);
        Ok((answer.route, QpAddress { qpn: answer.qpn, ..QpAddress::default() }))
    }

    /// Rejects any request that the listener does not admit.
    pub fn accept(&mut self, qp: &mut QueuePair, path: &QpPath, deadline: &Deadline) -> Result<QpPath> {
        let listener = self.listener.as_ref().ok_or_else(|| failed!("these queues do not listen"))?;
        let admits = |event: &CmEvent| {
            event.request.as_ref().is_some_and(|id| match listener.client {
                Some(client) => addresses_of(id).is_some_and(|[_, from]| from == client),
                None => event.private_data.starts_with(&listener.secret),
            })
        };
        let request = self.channel.await_event("a request", deadline, admits)?;
        // The client's next requests may come before it confirms this one, and it confirms all before it sends.
        let awaits_confirmation = listener.client.is_none();
        self.accept_request(qp, request, path, awaits_confirmation.then_some(deadline))
    }

    /// With a `deadline`, it waits for the client to confirm.
    pub fn accept_request(
        &mut self,
        qp: &mut QueuePair,
        request: CmEvent,
        path: &QpPath,
        deadline: Option<&Deadline>,
    ) -> Result<QpPath> {
        let id = request.request.ok_or_else(|| failed!("this rdma_cm event is no request"))?;
        let agreed = match self.is_for_datagrams {
            true => qp.set_qkey(CM_QKEY).map(|()| path.clone())?,
            false => make_ready(&id, qp, path, request.outstanding_reads)?,
        };
        // SAFETY: the id is live, and the parameters are only read.
        call("accept", unsafe { cm::rdma_accept(id.raw(), &mut conn_param(qp, &agreed, &[])) })?;
        if let Some(deadline) = deadline {
            let ending = self.channel.await_event("a confirmation", deadline, |event| event.is_of(&id))?;
            if ending.kind != cm::RDMA_CM_EVENT_ESTABLISHED {
                return Err(failed!("the client did not confirm its rdma_cm connection").blaming_the_path());
            }
        }
        self.connections.push(id);
        Ok(agreed)
    }

    /// Whether the peer has ended a connection since this was last asked.
    pub fn take_disconnection(&self) -> Result<bool> {
        while let Some(event) = self.channel.event_within(Duration::ZERO)? {
            if event.kind == cm::RDMA_CM_EVENT_DISCONNECTED {
                return Ok(true);
            }
        }
        Ok(false)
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

/// Lays the user's own path settings over rdma_cm's route.
fn overlay(route: &mut sys::ibv_ah_attr, path: &QpPath) {
    let settings = path.settings;
    route.sl = if settings.service_level == 0 { route.sl } else { settings.service_level };
    route.grh.traffic_class =
        if settings.traffic_class == 0 { route.grh.traffic_class } else { settings.traffic_class };
    route.grh.flow_label = if settings.flow_label == 0 { route.grh.flow_label } else { settings.flow_label };
}

fn make_ready(id: &CmId, qp: &QueuePair, path: &QpPath, their_reads: u8) -> Result<QpPath> {
    let mut agreed = QpPath { outstanding_reads: path.outstanding_reads.min(their_reads), ..path.clone() };
    if path.peer.port.attachment.iwarp {
        // The driver makes the queue pair ready when its TCP connection is. MPA version 1 tells no read depth.
        return Ok(if their_reads == 0 { path.clone() } else { agreed });
    }
    for qp_state in [state::IBV_QPS_INIT, state::IBV_QPS_RTR, state::IBV_QPS_RTS] {
        let mut attributes = sys::ibv_qp_attr { qp_state, ..Default::default() };
        let mut mask = 0;
        // SAFETY: the id is live, and the call fills only these two.
        call("describe the route", unsafe { cm::rdma_init_qp_attr(id.raw(), &mut attributes, &mut mask) })?;
        if qp_state == state::IBV_QPS_RTR {
            agreed.mtu = path.mtu.min(128 << attributes.path_mtu.clamp(sys::IBV_MTU_256, sys::IBV_MTU_4096));
        }
        overlay(&mut attributes.ah_attr, path);
        // It would grant the peer every kind of access.
        let mask = Mask(mask as u32 & !Mask::IBV_QP_ACCESS_FLAGS.0);
        qp.modify(super::qp::with_path(attributes, &agreed), mask)
            .map_err(|error| cannot("put a queue pair on rdma_cm's route", &error))?;
    }
    Ok(QpPath { in_effect: qp.path_in_effect(), ..agreed })
}
