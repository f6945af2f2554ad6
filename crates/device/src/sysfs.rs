//! What sysfs says of a device, which takes no opening of it.

use std::net::Ipv6Addr;
use std::path::{Path, PathBuf};

use ipnet::IpNet;
use model::hardware::{
    Attachment, DeviceLimits, FULL_MEMBER, Gid, GidType, InterfaceAddress, LinkLayer, PartitionKeys, Port,
};

use crate::card;
use crate::host::{leading_number, read_value};

/// Bounds the walk from an address down to its port.
const MOST_LAYERS: usize = 8;

/// The `class` folder of a sysfs tree, with the host's addresses.
#[derive(Clone)]
pub struct Sysfs {
    class: PathBuf,
    addresses: Vec<(String, IpNet)>,
}

fn names_in(folder: impl AsRef<Path>) -> Vec<String> {
    let entries = folder.as_ref().read_dir().into_iter().flatten().flatten();
    let mut names: Vec<_> = entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
    names.sort();
    names
}

pub fn state_name(state: u32) -> &'static str {
    match state {
        2 => "initialising",
        3 => "armed",
        4 | 5 => Port::ACTIVE,
        _ => "down",
    }
}

/// The table has 128 entries, so it is read only where its first is not a full membership.
fn partition_keys(port: &Path) -> Option<PartitionKeys> {
    let key =
        |index: u16| u16::from_str_radix(read_value(port.join(format!("pkeys/{index}")))?.strip_prefix("0x")?, 16).ok();
    let first_full_index = (0..).map_while(key).position(|key| key > FULL_MEMBER).map(|index| index as u16);
    Some(PartitionKeys { first: key(0)?, first_full_index })
}

/// An empty entry reads as zeros, or cannot be read.
fn gid(port: &Path, index: u8, is_roce: bool) -> Option<Gid> {
    let gid: Ipv6Addr = read_value(port.join(format!("gids/{index}")))?.parse().ok()?;
    // On InfiniBand it keeps the subnet prefix, and old RoCE drivers left the link-local one.
    let is_empty = gid.to_bits() as u64 == 0 && (gid.is_unspecified() || gid.is_unicast_link_local());
    let gid_type = match (!is_empty && is_roce).then(|| read_value(port.join(format!("gid_attrs/types/{index}")))) {
        None => GidType::Ib,
        Some(name) if name.as_deref() == Some("RoCE v2") => GidType::RoceV2,
        Some(_) => GidType::RoceV1,
    };
    (!is_empty).then_some(Gid { index, gid, gid_type })
}

impl Sysfs {
    pub fn of_this_host() -> Self {
        Self { class: "/sys/class".into(), addresses: crate::host::network::addresses() }
    }

    /// Empty for a device that sysfs does not show. A wedged device may block this for minutes.
    pub fn ports(&self, device: &str) -> Vec<Port> {
        let numbers = names_in(self.class.join("infiniband").join(device).join("ports"));
        let mut numbers: Vec<u8> = numbers.iter().filter_map(|number| number.parse().ok()).collect();
        numbers.sort_unstable();
        numbers.into_iter().filter_map(|number| self.port(device, number)).collect()
    }

    /// The few facts that change when a link or an address does. They take far less to read than all of [`Self::ports`].
    pub fn glance(&self, ports: &[Port]) -> String {
        let mut files = Vec::new();
        for port in ports {
            let node = self.class.join("infiniband").join(&port.device);
            files.extend(["state", "rate", "lid"].map(|file| node.join(format!("ports/{}/{file}", port.port))));
            files.extend(["speed", "width"].map(|file| node.join(format!("device/current_link_{file}"))));
            files.extend(port.attachment.interfaces.iter().map(|name| self.interface(name).join("speed")));
        }
        let values = Vec::from_iter(files.into_iter().map(read_value));
        format!("{:?} {:?} {values:?}", names_in(self.class.join("infiniband")), self.addresses)
    }

    fn port(&self, device: &str, number: u8) -> Option<Port> {
        // Node types. Only EFA leaves its own unspecified, and its link layer too.
        const RNIC: u32 = 4;
        const UNSPECIFIED: u32 = 7;
        let node = self.class.join("infiniband").join(device);
        let folder = node.join(format!("ports/{number}"));
        let state = state_name(leading_number(folder.join("state"))?);
        let efa = leading_number(node.join("node_type")) == Some(UNSPECIFIED);
        let is_ethernet = read_value(folder.join("link_layer"))? == "Ethernet" || efa;
        let iwarp = leading_number(node.join("node_type")) == Some(RNIC);
        let software = node.join("parent").exists() || iwarp && !node.join("device").exists();
        let indices = (0..=u8::MAX).take(names_in(folder.join("gids")).len());
        let gids: Vec<_> = indices.filter_map(|index| gid(&folder, index, is_ethernet && !iwarp && !efa)).collect();
        let of_gids = gids.iter().filter_map(|gid| read_value(folder.join(format!("gid_attrs/ndevs/{}", gid.index))));
        let named: Vec<_> = of_gids.chain(read_value(node.join("parent"))).collect();
        let is_ours = |interface: &String| named.contains(interface) || self.belongs_to(interface, device, number);
        let reaches_port = |(interface, address): &&(String, IpNet)| {
            self.layers(interface).iter().any(is_ours) || gids.iter().any(|gid| gid.ip() == address.addr())
        };
        let addresses = self.addresses.iter().filter(reaches_port).cloned();
        let addresses: Vec<_> = addresses.map(|(interface, address)| InterfaceAddress { interface, address }).collect();
        let mut layers: Vec<_> =
            addresses.iter().map(|own| &own.interface).chain(&named).flat_map(|top| self.layers(top)).collect();
        layers.sort();
        layers.dedup();
        // As in "400 Gb/sec (4X NDR)". A software device makes it up.
        let rate = if software { String::new() } else { read_value(folder.join("rate")).unwrap_or_default() };
        let bond_gbits = if is_ethernet && !software {
            layers.iter().find_map(|layer| self.bond_gbits(layer, device))
        } else {
            None
        };
        layers.retain(|layer| self.lower(layer).is_empty() && !self.belongs_to_other(layer, device));
        let stated_gbits = rate.split(' ').next().and_then(|gbits| gbits.parse().ok());
        // Before Linux 6.6, most Ethernet drivers state 100 Gbit/s for any rate above 40.
        let of_interface = layers.iter().filter_map(|layer| self.gbits(layer)).reduce(f64::max);
        let own_gbits = if is_ethernet && !software && !efa { of_interface.or(stated_gbits) } else { stated_gbits };
        let lanes = rate.split(['(', 'X']).nth(1).and_then(|width| width.parse().ok());
        let mut port = Port {
            device: device.into(),
            port: number,
            state: state.into(),
            link_layer: if is_ethernet { LinkLayer::Ethernet } else { LinkLayer::Infiniband },
            link_gbits: bond_gbits.or(own_gbits),
            mtu_bytes: 0,
            lid: read_value(folder.join("lid"))
                .and_then(|lid| u16::from_str_radix(lid.strip_prefix("0x")?, 16).ok())
                .unwrap_or(0),
            firmware: read_value(node.join("fw_ver")).filter(|version| !version.is_empty()),
            numa_node: leading_number(node.join("device/numa_node")),
            software,
            limits: DeviceLimits::default(),
            gids,
            attachment: Attachment {
                iwarp,
                efa,
                link_width: if own_gbits == stated_gbits { lanes } else { None },
                member_gbits: bond_gbits.and(own_gbits),
                pcie: card::own_link(&node),
                addresses,
                interfaces: layers,
                card: card::describe(&node),
                partition_keys: if is_ethernet { None } else { partition_keys(&folder) },
                ..Attachment::default()
            },
        };
        if port.narrow_slot().is_some() {
            port.attachment.card.devices_on_port = card::devices_on_port(&node, &port.attachment.card);
        }
        Some(port)
    }

    fn interface(&self, name: &str) -> PathBuf {
        self.class.join("net").join(name)
    }

    /// A bond's or a bridge's members, a VLAN's carrier, or an IPoIB child's parent.
    fn lower(&self, interface: &str) -> Vec<String> {
        let folder = self.interface(interface);
        let linked = names_in(&folder).into_iter().filter_map(|name| Some(name.strip_prefix("lower_")?.to_owned()));
        linked.chain(read_value(folder.join("parent"))).collect()
    }

    /// An interface and all that is below it.
    fn layers(&self, top: &str) -> Vec<String> {
        let below = |layer: &Vec<String>| Some(layer.iter().flat_map(|interface| self.lower(interface)).collect());
        std::iter::successors(Some(vec![top.to_owned()]), below).take(MOST_LAYERS).flatten().collect()
    }

    fn belongs_to(&self, interface: &str, device: &str, port: u8) -> bool {
        let folder = self.interface(interface);
        folder.join("device/infiniband").join(device).exists()
            && leading_number::<u32>(folder.join("dev_port")).map(|index| index + 1) == Some(port.into())
    }

    fn belongs_to_other(&self, interface: &str, device: &str) -> bool {
        names_in(self.interface(interface).join("device/infiniband")).iter().any(|owner| owner != device)
    }

    /// A card that bonds its own ports is one RDMA device, and reports the rate of one of them.
    fn bond_gbits(&self, interface: &str, device: &str) -> Option<f64> {
        let folder = self.interface(interface);
        let is_all_ours = !self.lower(interface).iter().any(|member| self.belongs_to_other(member, device));
        if folder.join("bonding").exists() && is_all_ours { self.gbits(interface) } else { None }
    }

    fn gbits(&self, interface: &str) -> Option<f64> {
        let mbits: i32 = leading_number(self.interface(interface).join("speed"))?;
        (mbits > 0).then(|| f64::from(mbits) / 1000.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// One port, from lines of `PATH=CONTENTS`, where `D` is its device's folder and `P` its own.
    fn port(files: &str, addresses: &[(&str, &str)]) -> Port {
        let file = |line: &str| {
            let (path, contents) = line.trim().split_once('=').unwrap();
            (path.replace("P/", "D/ports/1/").replace("D/", "infiniband/dev0/"), contents.to_owned())
        };
        let root = testing::tree(["P/state=4: ACTIVE"].into_iter().chain(files.lines()).map(file));
        let addresses = addresses.iter().map(|(name, address)| (name.to_string(), address.parse().unwrap())).collect();
        Sysfs { class: root.path().into(), addresses }.ports("dev0").remove(0)
    }

    fn interfaces_with_addresses(port: &Port) -> Vec<&str> {
        port.attachment.addresses.iter().map(|own| &*own.interface).collect()
    }

    #[test]
    fn ipoib_children_and_bonds_lead_to_their_port() {
        let files = "P/link_layer=InfiniBand
            P/rate=100 Gb/sec (2X HDR)
            P/lid=0x1f
            P/gids/0=fe80:0000:0000:0000:0002:c903:0001:0010
            P/gids/1=fe80:0000:0000:0000:0000:0000:0000:0000
            net/ib0/device/infiniband/dev0/node_type=1: CA
            net/ib0/dev_port=0
            net/ib1/device/infiniband/dev0/node_type=1: CA
            net/ib1/dev_port=1
            net/ib0.8001/parent=ib0
            net/bond0/lower_ib0.8001/mtu=2044
            net/bond0/bonding/mode=active-backup 1";
        let port = port(files, &[("eth0", "192.0.2.1/24"), ("ib1", "198.51.100.1/24"), ("bond0", "203.0.113.1/24")]);
        assert_eq!(interfaces_with_addresses(&port), ["bond0"]);
        assert_eq!(
            (port.link_gbits, port.attachment.link_width, port.lid, port.gids.len()),
            (Some(100.0), Some(2), 31, 1)
        );
    }

    #[test]
    fn a_vlan_on_a_bond_leads_to_its_port_and_the_bond_gives_the_rate() {
        let files = "P/link_layer=Ethernet
            P/rate=200 Gb/sec (4X HDR)
            P/gids/0=0000:0000:0000:0000:0000:0000:0000:0000
            P/gids/1=fe80:0000:0000:0000:0000:0000:0000:0001
            P/gid_attrs/types/1=RoCE v2
            P/gid_attrs/ndevs/1=bond0
            net/vlan7/lower_bond0/mtu=9000
            net/bond0/bonding/mode=802.3ad 4
            net/bond0/speed=400000
            net/bond0/lower_eth1/mtu=9000
            net/bond0/lower_eth2/mtu=9000
            net/eth1/device/infiniband/dev0/node_type=1: CA";
        let bonded = port(files, &[("eth0", "192.0.2.1/24"), ("vlan7", "203.0.113.1/24")]);
        assert_eq!((interfaces_with_addresses(&bonded), bonded.link_gbits), (vec!["vlan7"], Some(400.0)));
        assert_eq!(
            (&bonded.attachment.interfaces, bonded.gids[0].gid_type),
            (&vec!["eth1".into(), "eth2".into()], GidType::RoceV2)
        );
        assert_eq!(bonded.gbits_for_one_qp(), Some(200.0));
        let apart = port(&format!("{files}\nnet/eth2/device/infiniband/dev1/node_type=1: CA"), &[]);
        assert_eq!((apart.link_gbits, apart.attachment.interfaces), (Some(200.0), vec!["eth1".into()]));
    }

    #[test]
    fn on_ethernet_the_interface_gives_the_rate() {
        let rate = |speed: &str| {
            let files = "P/link_layer=Ethernet
                P/rate=100 Gb/sec (4X EDR)
                P/gids/0=fe80:0000:0000:0000:0000:0000:0000:0001
                P/gid_attrs/ndevs/0=eth1
                net/eth1/speed=";
            port(&format!("{files}{speed}"), &[]).link_gbits.unwrap()
        };
        assert_eq!(["50000", "200000", "-1"].map(rate), [50.0, 200.0, 100.0]);
    }

    #[test]
    fn a_virtual_function_has_the_slot_of_its_card() {
        let files = "P/link_layer=InfiniBand
            P/rate=200 Gb/sec (4X HDR)
            D/device/numa_node=-1
            D/device/current_link_speed=Unknown
            D/device/current_link_width=0
            D/device/physfn/current_link_speed=8.0 GT/s PCIe
            D/device/physfn/current_link_width=16
            D/device/physfn/max_link_speed=16.0 GT/s PCIe
            D/device/physfn/max_link_width=16";
        let narrow = port(files, &[]);
        assert_eq!(
            (narrow.narrow_slot().unwrap().to_string(), narrow.numa_node),
            ("8 GT/s x16 of the card's 16 GT/s x16".into(), None)
        );
        assert_eq!(port(&files.replace("=8.0", "=16.0"), &[]).narrow_slot(), None);
        assert_eq!(port(&files.replace("physfn", "other"), &[]).attachment.pcie, None);
    }
}
