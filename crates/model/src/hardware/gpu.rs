//! What a user says of GPUs: which one, and how its memory is registered.

use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::hardware::PciAddress;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum GpuDriver {
    Cuda,
    Rocm,
}

impl GpuDriver {
    pub const ALL: [Self; 2] = [Self::Cuda, Self::Rocm];

    pub fn pci_vendor(self) -> u16 {
        match self {
            Self::Cuda => 0x10de,
            Self::Rocm => 0x1002,
        }
    }

    /// What hides GPUs from a process.
    pub fn visibility_variable(self) -> &'static str {
        match self {
            Self::Cuda => "CUDA_VISIBLE_DEVICES",
            Self::Rocm => "HIP_VISIBLE_DEVICES or ROCR_VISIBLE_DEVICES",
        }
    }
}

impl fmt::Display for GpuDriver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum WhichGpu {
    Nearest,
    /// As the driver numbers them.
    Numbered(u32),
    At(PciAddress),
}

/// `none`, or `cuda` or `rocm` with perhaps a colon and a number or a PCI address.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
#[schemars(with = "String")]
pub struct GpuChoice(pub Option<(GpuDriver, WhichGpu)>);

impl GpuChoice {
    pub const NONE: Self = Self(None);
}

impl FromStr for GpuChoice {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let plain = text.trim().to_lowercase();
        let (name, which) = plain.split_once(':').map_or((&*plain, None), |(name, which)| (name, Some(which)));
        let driver = GpuDriver::ALL.into_iter().find(|driver| driver.to_string() == name);
        let which = which.map_or(Some(WhichGpu::Nearest), |which| {
            which.parse().map(WhichGpu::Numbered).ok().or_else(|| which.parse().map(WhichGpu::At).ok())
        });
        match driver.zip(which) {
            None if plain != "none" => Err(format!(
                "{text:?} is not a GPU; write none, cuda or rocm, perhaps with a number or a PCI address, as in cuda:1"
            )),
            choice => Ok(Self(choice)),
        }
    }
}

impl fmt::Display for GpuChoice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            None => f.write_str("none"),
            Some((driver, WhichGpu::Nearest)) => driver.fmt(f),
            Some((driver, WhichGpu::Numbered(number))) => write!(f, "{driver}:{number}"),
            Some((driver, WhichGpu::At(address))) => write!(f, "{driver}:{address}"),
        }
    }
}

impl TryFrom<String> for GpuChoice {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<GpuChoice> for String {
    fn from(choice: GpuChoice) -> Self {
        choice.to_string()
    }
}

/// How a card is given GPU memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum GpuRegistration {
    Dmabuf,
    Peermem,
    DataDirect,
    /// A dma-buf that is mapped over PCIe, where the GPU has another way to the host too.
    DmabufPcie,
}

impl fmt::Display for GpuRegistration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn each_form_is_read_and_nothing_else() {
        let read = |text: &str| text.parse::<GpuChoice>().map(String::from).ok();
        for (text, meant) in
            [(" None", "none"), ("CUDA", "cuda"), ("rocm:07", "rocm:7"), ("cuda:1B:00.0", "cuda:0000:1b:00.0")]
        {
            assert_eq!(read(text).as_deref(), Some(meant));
        }
        for text in ["", "0", "gpu", "cuda:", "cuda:-1", "cuda0", "none:0", "cuda:4294967296"] {
            assert_eq!(read(text), None, "{text}");
        }
    }

    proptest! {
        #![proptest_config(testing::seeded())]

        #[test]
        fn what_is_read_is_printed_so_as_to_be_read_again(text in "(cuda|rocm|none)(:[0-9a-f]{0,3}){0,3}(\\.[0-9])?") {
            if let Ok(choice) = text.parse::<GpuChoice>() {
                prop_assert_eq!(choice.to_string().parse(), Ok(choice));
            }
        }
    }
}
