//! Where packets go, and the address handles that take datagrams there.

use std::net::Ipv6Addr;
use std::sync::Arc;

use ibverbs_sys as sys;
use model::error::{Result, failed};
use model::hardware::{Endpoint, PathAttr};

use super::{Owned, ProtectionDomain};

const HOP_LIMIT: u8 = 64;

/// All that a sender needs to know of the two ports.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Heading {
    pub lid: u16,
    /// The index of the sender's GID, and the receiver's GID.
    pub gids: Option<(u8, Ipv6Addr)>,
    /// Packets need the global route header, whatever their settings.
    pub is_global: bool,
}

impl Heading {
    pub fn between(local: &Endpoint, peer: &Endpoint) -> Self {
        Self {
            lid: peer.port.lid,
            gids: local.gid.as_ref().zip(peer.gid.as_ref()).map(|(ours, theirs)| (ours.index, theirs.gid)),
            is_global: local.is_global() || peer.is_global(),
        }
    }

    pub(super) fn address_vector(&self, port_num: u8, settings: &PathAttr) -> sys::ibv_ah_attr {
        let mut vector =
            sys::ibv_ah_attr { dlid: self.lid, sl: settings.service_level, port_num, ..Default::default() };
        // On InfiniBand the traffic class and flow label travel only in the global header.
        let is_global = self.is_global || settings.traffic_class != 0 || settings.flow_label != 0;
        if let (true, Some((sgid_index, gid))) = (is_global, self.gids) {
            vector.is_global = 1;
            vector.grh = sys::ibv_global_route {
                dgid: sys::ibv_gid { raw: gid.octets() },
                sgid_index,
                hop_limit: HOP_LIMIT,
                traffic_class: settings.traffic_class,
                flow_label: settings.flow_label,
            };
        }
        vector
    }
}

/// Makes one port's routes, on any thread.
#[derive(Clone)]
pub struct Router {
    pub(super) pd: Arc<ProtectionDomain>,
    pub(super) port: u8,
    pub(super) settings: PathAttr,
    /// Each path has a flow label of its own.
    pub(super) labels_paths: bool,
}

/// Fields are dropped in this order.
pub(super) struct Handle {
    pub ah: Owned<sys::ibv_ah>,
    pub pd: Arc<ProtectionDomain>,
}

#[derive(Clone)]
pub struct Route {
    pub(super) handle: Arc<Handle>,
    pub(super) path: u16,
}

impl Router {
    /// On RoCE this looks the next hop up, and takes a second to fail if that does not answer.
    pub fn route(&self, heading: &Heading, path: u16) -> Result<Route> {
        let flow_label = if self.labels_paths { u32::from(path) + 1 } else { self.settings.flow_label };
        let mut vector = heading.address_vector(self.port, &PathAttr { flow_label, ..self.settings });
        // SAFETY: the handle keeps the protection domain, and the call only reads the vector.
        let ah = unsafe { Owned::new(sys::ibv_create_ah(self.pd.raw(), &mut vector), sys::ibv_destroy_ah) };
        let ah = ah.map_err(|error| failed!("there is no route to the peer's port ({error})").blaming_the_path())?;
        Ok(Route { handle: Arc::new(Handle { ah, pd: self.pd.clone() }), path })
    }
}
