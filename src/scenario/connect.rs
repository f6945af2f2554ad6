//! Joining queue pairs to the peer's: by numbers passed over the control connection, or through rdma_cm.

use std::net::IpAddr;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::{Peer, Session};
use crate::device::{Doorway, LinkLayer, Path, Patience, QpAddress, Queues};
use crate::error::{Result, failed, unsupported};
use crate::plan::Params;
use crate::report::{Doubt, Outcome};

#[derive(Clone, Serialize, Deserialize)]
struct Invitation {
    addresses: Vec<QpAddress>,
    doorway: Option<Doorway>,
}

/// The control connection's own, unless the user named a GID or there is no such connection.
fn own_address(session: &Session, peer: &Peer) -> Result<IpAddr> {
    let endpoint = &session.endpoint;
    let of_gid = endpoint.gid.as_ref().filter(|_| endpoint.port.link_layer == LinkLayer::Ethernet).map(|gid| gid.ip());
    match (peer.control.local_ip, of_gid) {
        (Some(address), _) if endpoint.on_route => Ok(address),
        (Some(address), Some(other)) if !endpoint.gid_named => Err(unsupported!(
            "rdma_cm needs an address of the RDMA device, and {address} is not one; connect through {other}, name its \
             GID with -x, or use --rdma-cm=false"
        )),
        (_, Some(address)) | (Some(address), None) => Ok(address),
        (None, None) => {
            Err(unsupported!("rdma_cm needs an IP address; connect to this host's IPoIB address in place of --local"))
        }
    }
}

/// Both ends call this together. Returns the path as it took effect.
pub fn connect(
    session: &Session,
    peer: &Peer,
    params: &Params,
    queues: &mut impl Queues,
    lanes: Range<usize>,
) -> Result<Path> {
    let control = &peer.control;
    let mut path = peer.path(&session.endpoint, params);
    let mut invite = || {
        let address = params.rdma_cm.then(|| own_address(session, peer)).transpose()?;
        let doorway = address.filter(|_| !session.is_client()).map(|address| queues.listen(address)).transpose()?;
        Ok((address, Invitation { addresses: lanes.clone().map(|lane| queues.address(lane)).collect(), doorway }))
    };
    let ((own_address, _), theirs) = control.trade(invite(), |(_, invitation)| invitation.clone())?;
    if theirs.addresses.len() != lanes.len() || theirs.doorway.is_some() != (params.rdma_cm && session.is_client()) {
        return Err(failed!("the peer offers other queue pairs than were agreed"));
    }
    let patience = Patience { timeout: control.timeout(), check: &|| control.alarm().check() };
    for (lane, address) in lanes.zip(&theirs.addresses) {
        match (own_address, &theirs.doorway) {
            (Some(from), Some(doorway)) => path = queues.dial(lane, from, doorway, &path, &patience)?,
            (Some(_), None) => path = queues.accept(lane, &path, &patience)?,
            (None, _) => queues.connect(lane, &path, address)?,
        }
    }
    Ok(path)
}

/// rdma_cm may have settled on less than the case asked for.
pub fn record_path(outcome: &mut Outcome, path: &Path) {
    let params = &mut outcome.params;
    let settled = [
        ("MTU", &mut params.mtu_bytes, path.mtu),
        ("read depth", &mut params.outstanding_reads, path.outstanding_reads.into()),
    ];
    let lowered = |(setting, value, agreed): (_, &mut Option<u32>, u32)| {
        let asked = std::mem::replace(value.as_mut()?, agreed);
        (asked != agreed).then_some(Doubt::Negotiated { setting, asked, agreed })
    };
    let doubts: Vec<_> = settled.into_iter().filter_map(lowered).collect();
    doubts.into_iter().for_each(|doubt| outcome.warn(doubt));
}
