//! The most payload that a port's line can carry, once the headers are paid for.

use super::{Endpoint, GidType, LinkLayer};

/// LRH, BTH, both CRCs and the two delimiters.
const INFINIBAND_BYTES: f64 = 8.0 + 12.0 + 6.0 + 2.0;
const GRH_BYTES: f64 = 40.0;
/// The preamble, the header, the FCS and the gap between frames.
const ETHERNET_BYTES: f64 = 8.0 + 14.0 + 4.0 + 12.0;
/// BTH and ICRC.
const ROCE_BYTES: f64 = 12.0 + 4.0;
const UDP_BYTES: f64 = 8.0;
/// TCP with timestamps, MPA's length and CRC, and a tagged DDP header.
const IWARP_BYTES: f64 = 32.0 + 6.0 + 14.0;
/// SRD's headers are not published. This is what the largest send leaves of a VPC's frame of 9,001 bytes.
const EFA_BYTES: f64 = 9001.0 - 8928.0;
/// In the first packet of each message.
const RETH_BYTES: f64 = 16.0;

impl Endpoint {
    /// `None` where the port's rate says nothing, as on Soft-RoCE. On a bond it is one member's.
    pub fn payload_gbits(&self, mtu: u32, message_bytes: f64) -> Option<f64> {
        let port = &self.port;
        if port.software || port.is_simulated() || mtu == 0 {
            return None;
        }
        let nominal = port.gbits_for_one_qp()?;
        let packet_bytes = if port.attachment.efa { port.limits.max_message_bytes.max(1) as f64 } else { mtu.into() };
        let packets = (message_bytes / packet_bytes).ceil().max(1.0);
        let on_wire = message_bytes + packets * self.header_bytes() + RETH_BYTES;
        Some(nominal * self.line_code() * message_bytes / on_wire).filter(|gbits| *gbits > 0.0)
    }

    /// Up to FDR, InfiniBand's rates are those of the signal, and not of the data.
    fn line_code(&self) -> f64 {
        let lane_gbits = self.port.link_gbits.unwrap_or(0.0) / f64::from(self.port.attachment.link_width.unwrap_or(4));
        match (self.port.link_layer, lane_gbits) {
            (LinkLayer::Infiniband, ..=10.0) => 8.0 / 10.0,
            (LinkLayer::Infiniband, ..=14.1) => 64.0 / 66.0,
            _ => 1.0,
        }
    }

    fn header_bytes(&self) -> f64 {
        let ip_bytes = if self.gid.as_ref().is_some_and(|gid| gid.ip().is_ipv6()) { 40.0 } else { 20.0 };
        match (self.port.link_layer, self.gid.as_ref().map(|gid| gid.gid_type)) {
            (LinkLayer::Infiniband, _) => INFINIBAND_BYTES + if self.needs_grh { GRH_BYTES } else { 0.0 },
            _ if self.port.attachment.iwarp => ETHERNET_BYTES + 20.0 + IWARP_BYTES,
            _ if self.port.attachment.efa => ETHERNET_BYTES + EFA_BYTES,
            (_, Some(GidType::RoceV2)) => ETHERNET_BYTES + ip_bytes + UDP_BYTES + ROCE_BYTES,
            _ => ETHERNET_BYTES + GRH_BYTES + ROCE_BYTES,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::hardware::{Gid, Port, shm};

    #[test]
    fn headers_and_line_codes_are_paid_for() {
        let allowed = |link_layer, gbits, mtu, software| {
            let port = Port { link_layer, link_gbits: Some(gbits), software, ..shm::port() };
            let gid = Gid { index: 3, gid: "::ffff:192.0.2.1".parse().unwrap(), gid_type: GidType::RoceV2 };
            let endpoint = Endpoint { port, gid: Some(gid), needs_grh: false, on_route: false };
            endpoint.payload_gbits(mtu, 65536.0).map(|gbits| (gbits * 10.0).round() / 10.0)
        };
        assert_eq!(allowed(LinkLayer::Infiniband, 100.0, 4096, false), Some(99.3));
        assert_eq!(allowed(LinkLayer::Infiniband, 56.0, 4096, false), Some(53.9));
        assert_eq!(allowed(LinkLayer::Infiniband, 40.0, 4096, false), Some(31.8));
        assert_eq!(allowed(LinkLayer::Ethernet, 100.0, 1024, false), Some(92.6));
        assert_eq!(allowed(LinkLayer::Ethernet, 100.0, 4096, false), Some(98.0));
        assert_eq!(allowed(LinkLayer::Ethernet, 2.5, 1024, true), None);
    }
}
