//! Connecting queue pairs to the peer's: by numbers sent over the control connection, or through rdma_cm.

use std::net::IpAddr;
use std::ops::Range;
use std::time::Instant;

use super::Harness;
use crate::control::messages::QpOffer;
use crate::device::{DataPath, Deadline, Endpoint, LinkLayer, QpPath};
use crate::error::{Result, failed, unsupported};
use crate::report::{Outcome, Phase, WarningKind};
use crate::scenario::Peer;

/// A connection between queue pairs, as it took effect.
pub struct Connection {
    pub path: QpPath,
    /// How long it took to make, where that is one of the scenario's figures.
    elapsed_ns: Option<u64>,
}

/// The address for rdma_cm: the control connection's, unless the user named a GID or there is no such connection.
fn cm_source(endpoint: &Endpoint, peer: &Peer) -> Result<IpAddr> {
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

impl<P: DataPath> Harness<'_, P> {
    /// Both ends call this together.
    pub fn connect(&self, peer: &Peer, port: usize, data_path: &mut P, qps: Range<usize>) -> Result<Connection> {
        let control = &peer.control;
        let connector = data_path.connector();
        let uses_cm = self.params.path.rdma_cm;
        let mut offer = || {
            let source = uses_cm.then(|| cm_source(&self.end.ports[port], peer)).transpose()?;
            let listen_at = source.filter(|_| !self.end.is_client());
            let cm_address = listen_at.map(|address| connector.cm_listen(address)).transpose()?;
            Ok((source, QpOffer { addresses: qps.clone().map(|qp| connector.address(qp)).collect(), cm_address }))
        };
        let ((source, _), theirs) = control.exchange_part(offer(), |(_, offer)| offer.clone())?;
        if theirs.addresses.len() != qps.len() || theirs.cm_address.is_some() != (uses_cm && self.end.is_client()) {
            return Err(failed!("the peer offers other queue pairs than were agreed"));
        }
        let mut path = self.end.path_to(peer, port, self.params);
        let check = || control.cancellation().check();
        for (qp, address) in qps.zip(&theirs.addresses) {
            let deadline = Deadline::after(control.timeout(), &check);
            match (source, &theirs.cm_address) {
                (Some(source), Some(listener)) => {
                    path = connector.cm_connect(qp, source, listener, &path, &deadline)?
                }
                (Some(_), None) => path = connector.cm_accept(qp, &path, &deadline)?,
                (None, _) => connector.connect(qp, &path, address)?,
            }
        }
        Ok(Connection { path, elapsed_ns: None })
    }

    /// As [`Self::connect`] on the first port, timed between two barriers.
    pub fn connect_timed(&self, peer: &Peer, data_path: &mut P, qps: Range<usize>) -> Result<Connection> {
        peer.control.barrier()?;
        let started = Instant::now();
        let connection = self.connect(peer, 0, data_path, qps)?;
        peer.control.barrier()?;
        Ok(Connection { elapsed_ns: Some(started.elapsed().as_nanos() as u64), ..connection })
    }
}

impl Connection {
    /// rdma_cm may have agreed on less than the case asked for.
    pub(super) fn describe(&self, outcome: &mut Outcome) {
        outcome.details.phases.extend(self.elapsed_ns.map(|nanos| Phase::lasting("connect", nanos)));
        let params = &mut outcome.params;
        let agreed = [
            ("MTU", &mut params.traffic.mtu_bytes, self.path.mtu),
            ("read depth", &mut params.queues.outstanding_reads, self.path.outstanding_reads.into()),
        ];
        let lowered = |(setting, value, agreed): (_, &mut Option<u32>, u32)| {
            let asked = std::mem::replace(value.as_mut()?, agreed);
            (asked != agreed).then_some(WarningKind::Negotiated { setting, asked, agreed })
        };
        let warnings: Vec<_> = agreed.into_iter().filter_map(lowered).collect();
        warnings.into_iter().for_each(|warning| outcome.warn(warning));
    }
}
