//! Joining multicast groups. The network must know that a port wants a group, and the card which queue pairs do.

use std::io;
use std::net::IpAddr;

use ibverbs_sys as sys;
use model::error::{Result, failed};
use model::hardware::Endpoint;
use model::words::Term;
use socket2::{Domain, Socket, Type};

use super::cm::ConnectionManager;
use super::cm_event::CmId;
use super::qp::{QueuePair, address_vector};
use super::status;
use crate::{Deadline, QpPath, gid_of};

/// A port's place in a group, for as long as this lives.
pub struct Membership {
    pub route: sys::ibv_ah_attr,
    /// The queue pair that owns this, if it receives from the group.
    attached: Option<*mut sys::ibv_qp>,
    _id: Option<CmId>,
    _socket: Option<Socket>,
}

// SAFETY: libibverbs lets any thread detach a queue pair.
unsafe impl Send for Membership {}

impl Membership {
    /// For RoCE, where a group needs no set-up.
    pub fn direct(local: &Endpoint, group: IpAddr, path: &QpPath) -> Self {
        let mut route = address_vector(local, path);
        route.grh.dgid = sys::ibv_gid { raw: gid_of(group).octets() };
        Self { route, attached: None, _id: None, _socket: None }
    }

    pub fn through_cm(
        cm: &ConnectionManager,
        from: (IpAddr, &Endpoint),
        group: IpAddr,
        path: &QpPath,
        deadline: &Deadline,
    ) -> Result<Self> {
        let (route, id) = cm.join_group(from, group, path, deadline)?;
        Ok(Self { route, attached: None, _id: Some(id), _socket: None })
    }

    /// # Safety
    /// The result is dropped before the queue pair, which it then detaches.
    pub unsafe fn attach(mut self, qp: &QueuePair, local: &Endpoint, group: IpAddr) -> Result<Self> {
        let cannot = |error| {
            failed!([
                "cannot receive from the multicast group {group} on ",
                local.port.name(),
                " ({error}); lower ",
                Term::Qps
            ])
        };
        if local.port.is_roce() {
            self._socket = announce(local, group).map_err(cannot)?;
        }
        // SAFETY: the queue pair is live, and the call only reads the GID.
        status(unsafe { sys::ibv_attach_mcast(qp.raw(), &self.route.grh.dgid, self.route.dlid) }).map_err(cannot)?;
        self.attached = Some(qp.raw());
        Ok(self)
    }
}

impl Drop for Membership {
    fn drop(&mut self) {
        if let Some(qp) = self.attached {
            // SAFETY: the promise that `attach` was given.
            unsafe { sys::ibv_detach_mcast(qp, &self.route.grh.dgid, self.route.dlid) };
        }
    }
}

/// A switch that snoops forwards a group only to the ports that have asked for it by IGMP or MLD, and Soft-RoCE gets
/// only what its kernel has asked for. The socket has no port. `None` where the interface is not in this namespace.
fn announce(local: &Endpoint, group: IpAddr) -> io::Result<Option<Socket>> {
    let attachment = &local.port.attachment;
    let own =
        attachment.addresses.iter().find(|own| local.gid.as_ref().is_some_and(|gid| gid.ip() == own.address.addr()));
    let name = own.map(|own| &own.interface).or(attachment.interfaces.first());
    let socket = Socket::new(if group.is_ipv4() { Domain::IPV4 } else { Domain::IPV6 }, Type::DGRAM, None)?;
    let Some(index) = name.and_then(|name| rustix::net::netdevice::name_to_index(&socket, name).ok()) else {
        return Ok(None);
    };
    match group {
        IpAddr::V4(group) => socket.join_multicast_v4_n(&group, &socket2::InterfaceIndexOrAddress::Index(index))?,
        IpAddr::V6(group) => socket.join_multicast_v6(&group, index)?,
    }
    Ok(Some(socket))
}
