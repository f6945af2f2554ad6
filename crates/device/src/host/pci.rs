//! Where cards and GPUs sit in the PCIe tree, and what lies between two of them.

use std::path::{Path, PathBuf};

use model::hardware::{InstalledGpu, PciAddress, PcieDistance, PcieLink, PciePath, PcieSlot};

use super::{leading_number, read_value};

/// A card or a GPU.
#[derive(Clone, Debug)]
pub struct PciFunction {
    pub address: PciAddress,
    pub(super) numa_node: Option<u32>,
    /// The folders from its root complex down to its own.
    lineage: Vec<PathBuf>,
}

fn name(folder: &Path) -> String {
    folder.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

/// Of the function in this folder. `None` where it reads as unknown, as in many virtual machines.
pub(crate) fn link_of(folder: &Path) -> Option<PcieSlot> {
    let link = |which: &str| {
        let width =
            leading_number(folder.join(format!("{which}_link_width"))).filter(|width| (1..=32).contains(width))?;
        Some(PcieLink { gigatransfers_per_sec: leading_number(folder.join(format!("{which}_link_speed")))?, width })
    };
    Some(PcieSlot { trained: link("current")?, capable: link("max") })
}

/// As `lspci -n` has it.
pub(crate) fn part_of(folder: &Path) -> Option<String> {
    let id = |file: &str| Some(read_value(folder.join(file))?.trim_start_matches("0x").to_owned());
    Some(format!("{}:{}", id("vendor")?, id("device")?))
}

/// Whether ACS redirects requests or completions. `None` without the extended space, which only root can read.
fn acs_redirects(config: &[u8]) -> Option<bool> {
    const FIRST_CAPABILITY: usize = 0x100;
    const ACS: u16 = 0x000d;
    const REDIRECTS: u16 = 0b1100;
    let word = |at: usize| Some(u16::from_le_bytes(config.get(at..at + 2)?.try_into().ok()?));
    word(FIRST_CAPABILITY)?;
    let next = |at: &usize| Some(usize::from(word(at + 2)? >> 4) & !3).filter(|next| *next >= FIRST_CAPABILITY);
    let mut capabilities = std::iter::successors(Some(FIRST_CAPABILITY), next).take(config.len() / 4);
    let control = capabilities.find(|at| word(*at) == Some(ACS)).and_then(|at| word(at + 6));
    Some(control.is_some_and(|control| control & REDIRECTS != 0))
}

impl PciFunction {
    fn at(link: &Path) -> Option<Self> {
        let folder = link.canonicalize().ok()?;
        let is_root_complex = |folder: &PathBuf| name(folder).starts_with("pci") && name(folder).contains(':');
        let mut lineage: Vec<_> = folder.ancestors().map(Path::to_owned).collect();
        lineage.truncate(lineage.iter().rposition(is_root_complex)? + 1);
        lineage.reverse();
        let numa_node = read_value(folder.join("numa_node")).and_then(|node| node.parse().ok());
        Some(Self { address: name(&folder).parse().ok()?, numa_node, lineage })
    }

    fn value(&self, file: &str) -> Option<String> {
        read_value(self.lineage.last()?.join(file))
    }

    pub fn as_gpu(&self) -> InstalledGpu {
        let folder = self.lineage.last();
        InstalledGpu {
            pci_address: Some(self.address.to_string()),
            part: folder.and_then(|folder| part_of(folder)),
            pcie: folder.and_then(|folder| link_of(folder)),
        }
    }

    /// Whether an IOMMU translates its DMA.
    pub fn is_translated(&self) -> bool {
        self.value("iommu_group/type").is_some_and(|kind| kind.starts_with("DMA"))
    }

    fn shared_levels(&self, other: &Self) -> usize {
        self.lineage.iter().zip(&other.lineage).take_while(|(ours, theirs)| ours == theirs).count()
    }

    /// Less is nearer. Behind one root port, the number of bridges between the two decides.
    pub fn remoteness(&self, other: &Self) -> (PcieDistance, usize) {
        let nodes = self.numa_node.zip(other.numa_node);
        match self.shared_levels(other) {
            0 if nodes.is_some_and(|(ours, theirs)| ours != theirs) => (PcieDistance::OtherNode, 0),
            0 => (PcieDistance::SameNode, 0),
            1 => (PcieDistance::SameRootComplex, 0),
            shared => (PcieDistance::SameSwitch, self.lineage.len() + other.lineage.len() - 2 * shared),
        }
    }

    pub fn path_to(&self, other: &Self) -> PciePath {
        let shared = self.shared_levels(other);
        let hops: Vec<_> =
            self.lineage[shared..].iter().rev().chain(&other.lineage[shared.saturating_sub(1)..]).collect();
        let distance = self.remoteness(other).0;
        // Any other path goes through the root complex in any case.
        let bridges = hops.iter().skip(1).take(if distance == PcieDistance::SameSwitch {
            hops.len().saturating_sub(2)
        } else {
            0
        });
        let redirects = |bridge: &&PathBuf| {
            acs_redirects(&std::fs::read(bridge.join("config")).ok()?).map(|does| does.then(|| name(bridge)))
        };
        let redirecting: Option<Vec<_>> = bridges.map(redirects).collect();
        PciePath {
            distance,
            hops: hops.iter().map(|folder| name(folder)).collect(),
            acs_redirects: redirecting.map(|bridges| bridges.into_iter().flatten().collect()),
        }
    }
}

/// The root of a sysfs tree.
pub struct PciTree(pub(super) PathBuf);

impl PciTree {
    pub fn of_this_host() -> Self {
        Self("/sys".into())
    }

    pub fn card(&self, device: &str) -> Option<PciFunction> {
        PciFunction::at(&self.0.join("class/infiniband").join(device).join("device"))
    }

    pub fn function(&self, address: PciAddress) -> Option<PciFunction> {
        PciFunction::at(&self.0.join(format!("bus/pci/devices/{address}")))
    }

    /// The function through which a port reaches a GPU.
    pub fn towards_gpu(&self, port: &model::hardware::Port, is_data_direct: bool) -> Option<PciFunction> {
        let direct = port.attachment.data_direct.as_ref().filter(|_| is_data_direct);
        direct.and_then(|address| self.function(address.parse().ok()?)).or_else(|| self.card(&port.device))
    }

    /// One vendor's display controllers and accelerators, by address.
    pub fn gpus(&self, vendor: u16) -> Vec<PciFunction> {
        let is_gpu = |link: &PathBuf| {
            read_value(link.join("vendor")) == Some(format!("{vendor:#06x}"))
                && read_value(link.join("class"))
                    .is_some_and(|class| class.starts_with("0x03") || class.starts_with("0x1200"))
        };
        let links = self.0.join("bus/pci/devices").read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
        let mut gpus: Vec<_> = links.filter(is_gpu).filter_map(|link| PciFunction::at(&link)).collect();
        gpus.sort_by_key(|gpu| gpu.address);
        gpus
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn an_address_is_read_as_each_tool_prints_it() {
        for text in ["0000:1b:00.0", "00000000:1B:00.0", "1b:00.0"] {
            assert_eq!(text.parse::<PciAddress>().unwrap().to_string(), "0000:1b:00.0");
        }
        for text in ["", "1b", "1b.0", "1b:20.0", "100:00.0", "1b:00.8", "0:0:1b:00.0"] {
            assert!(text.parse::<PciAddress>().is_err(), "{text}");
        }
    }

    #[test]
    fn acs_is_found_behind_other_capabilities() {
        let mut config = vec![0; 4096];
        config[0x100..0x104].copy_from_slice(&0x1481_0001_u32.to_le_bytes());
        assert_eq!(acs_redirects(&config), Some(false));
        config[0x148..0x150].copy_from_slice(&[0x0d, 0, 0x01, 0, 0x5f, 0, 0x01, 0]);
        assert_eq!(acs_redirects(&config), Some(false));
        config[0x14e] = 0x1d;
        assert_eq!((acs_redirects(&config), acs_redirects(&config[..64])), (Some(true), None));
    }

    proptest! {
        #![proptest_config(testing::seeded())]

        #[test]
        fn any_extended_space_gives_an_answer(bytes in prop::collection::vec(any::<u8>(), 0x102..0x400)) {
            prop_assert!(acs_redirects(&bytes).is_some());
        }
    }
}
