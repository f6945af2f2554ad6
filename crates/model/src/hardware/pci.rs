//! PCI addresses, and the way between two functions.

use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PciAddress {
    domain: u32,
    bus: u8,
    device: u8,
    function: u8,
}

impl FromStr for PciAddress {
    type Err = String;

    /// The domain may be left out, as `lspci` does, or have eight digits, as in `nvidia-smi`.
    fn from_str(text: &str) -> Result<Self, String> {
        let parse = || {
            let (slot, function) = text.rsplit_once('.')?;
            let mut fields = slot.rsplitn(3, ':').map(|field| u32::from_str_radix(field, 16).ok());
            Some(Self {
                device: fields.next()??.try_into().ok().filter(|device| *device < 32)?,
                bus: fields.next()??.try_into().ok()?,
                domain: fields.next().unwrap_or(Some(0))?,
                function: function.parse().ok().filter(|function| *function < 8)?,
            })
        };
        parse().ok_or_else(|| format!("{text:?} is not a PCI address; write one as 0000:18:00.0"))
    }
}

impl fmt::Display for PciAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:04x}:{:02x}:{:02x}.{}", self.domain, self.bus, self.device, self.function)
    }
}

/// The highest point that traffic between two functions has to reach, the nearest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum PcieDistance {
    SameSwitch,
    SameRootComplex,
    /// Two root complexes of one NUMA node.
    SameNode,
    /// On most hosts, another socket.
    OtherNode,
}

impl fmt::Display for PcieDistance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::SameSwitch => "same switch",
            Self::SameRootComplex => "same root complex",
            Self::SameNode => "same NUMA node",
            Self::OtherNode => "other NUMA node",
        })
    }
}

/// The way from one function to another.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PciePath {
    pub distance: PcieDistance,
    /// The card, each bridge and root complex on the way, and the GPU.
    pub hops: Vec<String>,
    /// The switch ports that send peer traffic up to the root complex. Null where that cannot be read.
    pub acs_redirects: Option<Vec<String>>,
}
