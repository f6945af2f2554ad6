//! What an acceptance reads of a port, beside its traffic.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::PcieSlot;

/// What the driver does not tell is null.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Health {
    /// How often the link has gone down since its counters were cleared.
    pub flaps: Option<u64>,
    /// Those of them that fell in this run.
    pub new_flaps: Option<u64>,
    /// The share of the bits that FEC corrected in this run.
    pub raw_bit_error_rate: Option<f64>,
    /// In this run.
    pub errors_after_fec: Option<u64>,
    pub qos: Option<Qos>,
    /// The priority on which the port sent most in this run.
    pub priority_taken: Option<u8>,
    /// Of the card and the bridges above it, in this run.
    pub corrected_pcie_errors: Option<u64>,
    /// Of the same, since the host started.
    pub uncorrected_pcie_errors: Option<u64>,
    /// The process may use no core of the card's NUMA node.
    pub has_only_far_cores: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Qos {
    /// Those that PFC makes lossless.
    pub pfc_priorities: Vec<u8>,
    /// Each DSCP value that is mapped, and its priority.
    pub dscp_priorities: Vec<[u8; 2]>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct InstalledGpu {
    pub pci_address: Option<String>,
    /// Its PCI vendor and device.
    pub part: Option<String>,
    /// An idle GPU lowers its link's speed, and keeps its width.
    pub pcie: Option<PcieSlot>,
}
