//! The addresses of multicast groups.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use model::hardware::{Endpoint, GidType};

/// 239.192.0.0/14, which an organisation may use as it likes.
const IPV4_GROUPS: (u32, u32) = (0xefc0_0000, 14);
/// Transient groups of one link, and of one site.
const LINK_GROUPS: u128 = 0xff12 << 112;
const SITE_GROUPS: u128 = 0xff15 << 112;

/// Those of one UD queue pair. On RoCE, a group's address is its GID.
#[derive(Clone, Copy, Debug)]
pub struct Groups {
    pub sent_to: Option<IpAddr>,
    pub received_from: Option<IpAddr>,
    /// Given where rdma_cm is to join them, from this address. On InfiniBand only that reaches the subnet manager.
    pub cm_source: Option<IpAddr>,
}

/// A random one, so that runs side by side do not count each other's messages. `cm_source` is as in [`Groups`].
pub fn new_group(endpoint: &Endpoint, cm_source: Option<IpAddr>) -> IpAddr {
    let of_gid = endpoint.gid.as_ref().filter(|gid| gid.gid_type == GidType::RoceV2).map(|gid| gid.ip());
    let in_ipv6 = |prefix: u128| Ipv6Addr::from_bits(prefix | u128::from(fastrand::u32(..) | 1 << 31)).into();
    match cm_source.or(of_gid) {
        Some(IpAddr::V4(_)) => Ipv4Addr::from_bits(IPV4_GROUPS.0 | fastrand::u32(..) >> IPV4_GROUPS.1).into(),
        Some(IpAddr::V6(own)) if !own.is_unicast_link_local() => in_ipv6(SITE_GROUPS),
        _ => in_ipv6(LINK_GROUPS),
    }
}

/// The GID that stands for an address on RoCE.
pub fn gid_of(address: IpAddr) -> Ipv6Addr {
    match address {
        IpAddr::V4(address) => address.to_ipv6_mapped(),
        IpAddr::V6(address) => address,
    }
}
