//! RoCE v2's switches choose among equal paths by a packet's UDP source port. The numbers are those of Linux's drivers.

use serde::{Deserialize, Serialize};

/// So many source ports meet each of 16 paths 99 times in 100.
pub const USUAL_PATHS: u32 = 115;
pub const MOST_PATHS: u32 = 4096;

const FIRST_PORT: u16 = 0xc000;
const PORT_BITS: u32 = 14;
const PORT_MASK: u32 = (1 << PORT_BITS) - 1;

/// For a label other than 0, which leaves the choice to the driver.
pub fn source_port_of_label(label: u32) -> u16 {
    FIRST_PORT | (label & PORT_MASK ^ label >> PORT_BITS & 0x3f) as u16
}

pub fn label_of_source_port(port: u16) -> u32 {
    match u32::from(port) & PORT_MASK {
        0 => 1 << PORT_BITS | 1,
        label => label,
    }
}

/// Which source port a port's datagrams have on each of its paths, which are numbered from 0.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum SourcePorts {
    /// Path 0 has flow label 1, and so on.
    OfLabels,
    /// Each path is a queue pair.
    Listed(Vec<u16>),
    Unknown,
}

impl SourcePorts {
    /// Soft-RoCE hashes the number of a queue pair that has no one destination.
    pub fn of_rxe(qpns: impl Iterator<Item = u32>) -> Self {
        const GOLDEN_RATIO: u32 = 0x61c8_8647;
        Self::Listed(qpns.map(|qpn| FIRST_PORT | (qpn.wrapping_mul(GOLDEN_RATIO) >> (32 - PORT_BITS)) as u16).collect())
    }

    pub fn of(&self, path: u16) -> Option<u16> {
        match self {
            Self::OfLabels => Some(source_port_of_label(u32::from(path) + 1)),
            Self::Listed(ports) => ports.get(usize::from(path).checked_rem(ports.len())?).copied(),
            Self::Unknown => None,
        }
    }

    /// The one that a connected queue pair takes this path with.
    pub fn label(&self, path: u16) -> u32 {
        self.of(path).map_or(u32::from(path) + 1, label_of_source_port)
    }
}

#[test]
fn every_source_port_has_a_label_that_is_not_0() {
    for port in FIRST_PORT..=u16::MAX {
        let label = label_of_source_port(port);
        assert!(label != 0 && source_port_of_label(label) == port, "{port}");
    }
    assert_eq!(source_port_of_label(0xfffff), 0xffc0);
}
