//! What only netlink tells of an Ethernet interface: its flow control, and its FEC's counts. Neither takes a privilege.

use model::hardware::Qos;
use netlink_packet_core::{
    DefaultMessage, DefaultNla, Emitable, NLA_F_NESTED, NLM_F_REQUEST, NetlinkMessage, NetlinkPayload, NlasIterator,
};
use netlink_sys::Socket;
use netlink_sys::protocols::{NETLINK_GENERIC, NETLINK_ROUTE};

const ANSWER_BYTES: usize = 32 << 10;

/// From `linux/dcbnl.h`.
mod dcb {
    pub const GET: u16 = 78;
    pub const IEEE_GET: u8 = 21;
    pub const INTERFACE: u16 = 1;
    pub const IEEE: u16 = 13;
    pub const PFC: u16 = 2;
    pub const APP_TABLE: u16 = 3;
    pub const BY_DSCP: u8 = 5;
}

/// From `linux/ethtool_netlink.h`.
mod ethtool {
    pub const FEC_GET: u8 = 29;
    pub const HEADER: u16 = 1;
    pub const INTERFACE: u16 = 2;
    pub const FLAGS: u16 = 3;
    pub const WITH_STATS: u32 = 4;
    pub const STATS: u16 = 5;
    pub const UNCORRECTED_BLOCKS: u16 = 3;
    pub const CORRECTED_BITS: u16 = 4;
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct FecCounts {
    pub corrected_bits: Option<u64>,
    pub uncorrected_blocks: Option<u64>,
}

fn text(kind: u16, text: &str) -> DefaultNla {
    DefaultNla::new(kind, [text.as_bytes(), &[0]].concat())
}

/// The answer's attributes. Both families have a header of four bytes before them.
fn ask(protocol: isize, kind: u16, header: [u8; 4], attribute: DefaultNla) -> Option<Vec<u8>> {
    let mut payload = header.to_vec();
    [attribute].emit(&mut payload).ok()?;
    let mut request = NetlinkMessage::from(DefaultMessage::new(kind, payload));
    request.header.flags = NLM_F_REQUEST;
    let mut bytes = Vec::new();
    request.emit(&mut bytes).ok()?;
    let socket = Socket::new(protocol).ok()?;
    socket.send(&bytes, 0).ok()?;
    // The kernel has answered by the time that the send returns.
    let mut answer = Vec::with_capacity(ANSWER_BYTES);
    socket.recv(&mut answer, libc::MSG_DONTWAIT).ok()?;
    match NetlinkMessage::<DefaultMessage>::deserialize(&answer).ok()?.payload {
        NetlinkPayload::InnerMessage(message) => Some(message.payload().get(header.len()..)?.to_vec()),
        _ => None,
    }
}

fn attributes(bytes: &[u8]) -> impl Iterator<Item = (u16, &[u8])> {
    NlasIterator::new(bytes).into_iter().flatten().map(|each| (each.kind_bare(), each.value()))
}

fn attribute(bytes: &[u8], kind: u16) -> Option<&[u8]> {
    attributes(bytes).find(|(own, _)| *own == kind).map(|(_, value)| value)
}

/// `None` where the driver has no DCB.
pub fn qos(interface: &str) -> Option<Qos> {
    let answer = ask(NETLINK_ROUTE, dcb::GET, [0, dcb::IEEE_GET, 0, 0], text(dcb::INTERFACE, interface))?;
    let settings = attribute(&answer, dcb::IEEE)?;
    let mask = *attribute(settings, dcb::PFC)?.get(1)?;
    let mut dscp_priorities = Vec::new();
    for (_, entry) in attributes(attribute(settings, dcb::APP_TABLE).unwrap_or_default()) {
        if let [dcb::BY_DSCP, priority, first, second] = *entry {
            dscp_priorities.push([u16::from_ne_bytes([first, second]) as u8, priority]);
        }
    }
    dscp_priorities.sort_unstable();
    Some(Qos { pfc_priorities: (0..8).filter(|priority| mask >> priority & 1 == 1).collect(), dscp_priorities })
}

fn family(name: &str) -> Option<u16> {
    let header = [libc::CTRL_CMD_GETFAMILY as u8, 1, 0, 0];
    let answer =
        ask(NETLINK_GENERIC, libc::GENL_ID_CTRL as u16, header, text(libc::CTRL_ATTR_FAMILY_NAME as u16, name))?;
    Some(u16::from_ne_bytes(*attribute(&answer, libc::CTRL_ATTR_FAMILY_ID as u16)?.first_chunk()?))
}

/// `None` where the driver has no FEC, and before Linux 5.13.
pub fn fec_counts(interface: &str) -> Option<FecCounts> {
    let mut which = Vec::new();
    let flags = DefaultNla::new(ethtool::FLAGS, ethtool::WITH_STATS.to_ne_bytes().into());
    [text(ethtool::INTERFACE, interface), flags].emit(&mut which).ok()?;
    let request = DefaultNla::new(ethtool::HEADER | NLA_F_NESTED, which);
    let answer = ask(NETLINK_GENERIC, family("ethtool")?, [ethtool::FEC_GET, 1, 0, 0], request)?;
    let counts = attribute(&answer, ethtool::STATS)?;
    // The total comes before the lanes.
    let total = |kind| Some(u64::from_ne_bytes(*attribute(counts, kind)?.first_chunk()?));
    Some(FecCounts {
        corrected_bits: total(ethtool::CORRECTED_BITS),
        uncorrected_blocks: total(ethtool::UNCORRECTED_BLOCKS),
    })
}

#[test]
fn the_kernel_answers_and_loopback_has_neither() {
    assert_eq!((family("nlctrl"), family("no-such-family")), (Some(libc::GENL_ID_CTRL as u16), None));
    assert_eq!((qos("lo"), fec_counts("lo")), (None, None));
}
