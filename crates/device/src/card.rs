//! What sysfs says of a port's card: its names, and the PCIe links above it.

use std::io::Read;
use std::path::{Path, PathBuf};

use model::hardware::{Card, PciAddress, PcieSlot, PcieUplink};
use model::units::join;

use crate::host::pci::{link_of, part_of};
use crate::host::read_value;

/// The most that PCI can address.
const VPD_BYTES: u64 = 32 << 10;

fn address_of(folder: &Path) -> Option<String> {
    Some(folder.file_name()?.to_str()?.parse::<PciAddress>().ok()?.to_string())
}

/// A virtual function has no link of its own.
fn physical_function(node: &Path) -> Option<PathBuf> {
    node.join("device/physfn").canonicalize().or_else(|_| node.join("device").canonicalize()).ok()
}

/// `node` is the device's folder, here and below.
pub fn own_link(node: &Path) -> Option<PcieSlot> {
    link_of(&physical_function(node)?)
}

/// The card's function, and each bridge above it.
pub fn functions(node: &Path) -> Vec<PathBuf> {
    let Some(own) = physical_function(node) else { return Vec::new() };
    own.ancestors().take_while(|folder| address_of(folder).is_some()).map(Path::to_owned).collect()
}

/// EFA has only zeros.
fn guid(path: PathBuf) -> Option<String> {
    read_value(path).filter(|guid| guid.chars().any(|digit| !matches!(digit, '0' | ':')))
}

fn driver(node: &Path) -> Option<String> {
    let folder = node.join("device/driver");
    let name = folder.read_link().ok()?.file_name()?.to_str()?.to_owned();
    Some(join([name].into_iter().chain(read_value(folder.join("module/version"))), " "))
}

/// No firmware is asked for any of this.
pub fn describe(node: &Path) -> Card {
    let functions = functions(node);
    // Bridges come in pairs, as the two ends of a link, and the lower end tells of it.
    let uplink = |folder: &PathBuf| Some(PcieUplink { address: address_of(folder)?, link: link_of(folder)? });
    let names = [part_of(&node.join("device")), read_value(node.join("board_id"))];
    Card {
        pci_address: node.join("device").canonicalize().ok().and_then(|function| address_of(&function)),
        guid: guid(node.join("node_guid")),
        part: Some(join(names.into_iter().flatten(), " ")).filter(|part| !part.is_empty()),
        serial: None,
        driver: driver(node),
        system_guid: guid(node.join("sys_image_guid")),
        slot: functions.first().and_then(|own| Some(address_of(own)?.rsplit_once('.')?.0.to_owned())),
        pcie_uplinks: functions.iter().step_by(2).skip(1).filter_map(uplink).collect(),
        devices_on_port: None,
    }
}

/// `None` where the port is this device's alone.
pub fn devices_on_port(node: &Path, card: &Card) -> Option<u8> {
    let others = node.parent()?.read_dir().ok()?.flatten().map(|entry| describe(&entry.path()));
    let mut slots: Vec<_> = others.filter(|other| card.shares_port_with(other)).map(|other| other.slot).collect();
    slots.sort();
    slots.dedup();
    u8::try_from(slots.len() + 1).ok().filter(|count| *count > 1)
}

/// Only root may read it, and the card's firmware takes a while.
pub fn serial(node: &Path) -> Option<String> {
    let mut vpd = Vec::new();
    std::fs::File::open(physical_function(node)?.join("vpd")).ok()?.take(VPD_BYTES).read_to_end(&mut vpd).ok()?;
    serial_in(&vpd)
}

/// Vital product data is a list of resources. The read-only one is a list of fields, each with a name of two letters.
fn serial_in(mut vpd: &[u8]) -> Option<String> {
    const READ_ONLY: u8 = 0x90;
    let mut fields = loop {
        let [tag @ 0x80..=0xff, low, high, rest @ ..] = vpd else { return None };
        let resource;
        (resource, vpd) = rest.split_at_checked(u16::from_le_bytes([*low, *high]).into())?;
        if *tag == READ_ONLY {
            break resource;
        }
    };
    while let [first, second, length, rest @ ..] = fields {
        let value;
        (value, fields) = rest.split_at_checked((*length).into())?;
        if [*first, *second] == *b"SN" {
            return Some(String::from_utf8_lossy(value).trim_matches([' ', '\0']).to_owned());
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const VPD: &[u8] = b"\x82\x04\0CX-7\x90\x12\0PN\x04MCX7SN\x08MT2345  \x78";

    #[test]
    fn the_serial_number_is_found_behind_other_fields() {
        assert_eq!(serial_in(VPD).as_deref(), Some("MT2345"));
    }

    proptest! {
        #![proptest_config(testing::seeded())]

        #[test]
        fn data_that_is_cut_short_has_no_serial_number(length in 0..VPD.len() - 1) {
            prop_assert_eq!(serial_in(&VPD[..length]), None);
        }

        #[test]
        fn damaged_data_gives_no_more_than_it_holds(at in 0..VPD.len(), byte: u8) {
            let mut vpd = VPD.to_vec();
            vpd[at] = byte;
            prop_assert!(serial_in(&vpd).is_none_or(|serial| serial.chars().count() < VPD.len()));
        }
    }
}
