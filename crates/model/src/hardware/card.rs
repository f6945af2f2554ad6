//! Which card a port is on, and how that card hangs on its host.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::PcieSlot;

/// What is not known is null.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Card {
    pub pci_address: Option<String>,
    /// The node GUID.
    pub guid: Option<String>,
    /// Its PCI vendor and device, and its board's id. Cards for storage and for compute may differ only in the last.
    pub part: Option<String>,
    /// Only an acceptance reads it, and only as root.
    pub serial: Option<String>,
    /// With its version, where it has one.
    pub driver: Option<String>,
    /// The functions of one card have the same.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub system_guid: Option<String>,
    /// The PCI address without its function. Ports that have the same share a PCIe link.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub slot: Option<String>,
    /// The links of the PCIe switches above it, the nearest first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub pcie_uplinks: Vec<PcieUplink>,
    /// Given where several devices, each with a PCIe link that is slower than the port, fill one port together.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub devices_on_port: Option<u8>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PcieUplink {
    /// Of the switch's upstream port.
    pub address: String,
    pub link: PcieSlot,
}

impl Card {
    /// With Socket Direct, a port is the same function of one card on each of its PCIe links.
    pub fn shares_port_with(&self, other: &Self) -> bool {
        let function = |card: &Self| card.pci_address.as_ref().and_then(|address| address.chars().next_back());
        self.system_guid.is_some()
            && self.system_guid == other.system_guid
            && self.slot != other.slot
            && function(self) == function(other)
    }
}
