//! Joining queue pairs to the peer's: by numbers passed over the control connection, or through rdma_cm.

use std::net::IpAddr;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::{End, Peer};
use crate::device::{CmAddress, LinkLayer, Patience, QpAddress, QpPath, Queues};
use crate::error::{Result, failed, unsupported};
use crate::plan::Params;
use crate::report::{Outcome, WarningKind};

#[derive(Clone, Serialize, Deserialize)]
struct Invitation {
    addresses: Vec<QpAddress>,
    doorway: Option<CmAddress>,
}

/// The control connection's own, unless the user named a GID or there is no such connection.
fn own_address(end: &End, peer: &Peer) -> Result<IpAddr> {
    let endpoint = &end.endpoint;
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
pub fn connect(end: &End, peer: &Peer, params: &Params, queues: &mut impl Queues, qps: Range<usize>) -> Result<QpPath> {
    let control = &peer.control;
    let mut path = peer.path(&end.endpoint, params);
    let mut invite = || {
        let address = params.path.rdma_cm.then(|| own_address(end, peer)).transpose()?;
        let doorway = address.filter(|_| !end.is_client()).map(|address| queues.listen(address)).transpose()?;
        Ok((address, Invitation { addresses: qps.clone().map(|qp| queues.address(qp)).collect(), doorway }))
    };
    let ((own_address, _), theirs) = control.exchange_part(invite(), |(_, invitation)| invitation.clone())?;
    if theirs.addresses.len() != qps.len() || theirs.doorway.is_some() != (params.path.rdma_cm && end.is_client()) {
        return Err(failed!("the peer offers other queue pairs than were agreed"));
    }
    let time_limit = Patience { timeout: control.timeout(), check: &|| control.cancellation().check() };
    for (qp, address) in qps.zip(&theirs.addresses) {
        match (own_address, &theirs.doorway) {
            (Some(from), Some(doorway)) => path = queues.connect_to(qp, from, doorway, &path, &time_limit)?,
            (Some(_), None) => path = queues.accept(qp, &path, &time_limit)?,
            (None, _) => queues.connect(qp, &path, address)?,
        }
    }
    Ok(path)
}

/// rdma_cm may have settled on less than the case asked for.
pub fn record_path(outcome: &mut Outcome, path: &QpPath) {
    let params = &mut outcome.params;
    let settled = [
        ("MTU", &mut params.traffic.mtu_bytes, path.mtu),
        ("read depth", &mut params.queues.outstanding_reads, path.outstanding_reads.into()),
    ];
    let lowered = |(setting, value, agreed): (_, &mut Option<u32>, u32)| {
        let asked = std::mem::replace(value.as_mut()?, agreed);
        (asked != agreed).then_some(WarningKind::Negotiated { setting, asked, agreed })
    };
    let warnings: Vec<_> = settled.into_iter().filter_map(lowered).collect();
    warnings.into_iter().for_each(|warning| outcome.warn(warning));
}
