//! The GPU that a port used in a run, and the way to it.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Outcome, WarningKind};
use crate::hardware::{GpuDriver, GpuRegistration, PcieDistance, PciePath};
use crate::plan::Role;
use crate::units::join;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct GpuFacts {
    pub role: Role,
    /// The RDMA device that used it.
    pub device: String,
    pub driver: GpuDriver,
    /// As the driver numbered it for that process.
    pub index: u32,
    pub name: String,
    pub pci_address: Option<String>,
    pub registration: GpuRegistration,
    /// From the card, or from its data-direct function. Null where sysfs does not show both.
    pub pcie_path: Option<PciePath>,
    /// The address of a GPU that is nearer to the card, whether or not the driver shows it.
    pub nearer_gpu: Option<String>,
    /// An IOMMU translates the card's DMA.
    pub iommu_translates: bool,
}

impl fmt::Display for GpuFacts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let about = [Some(self.name.clone()), self.pci_address.clone()];
        let distance = self.pcie_path.as_ref().map(|path| format!(", {}", path.distance)).unwrap_or_default();
        let Self { role, device, driver, index, registration, .. } = self;
        let about = join(about.into_iter().flatten(), ", ");
        write!(f, "{role} {device}: {driver}:{index} ({about}){distance}, by {registration}")
    }
}

impl GpuFacts {
    fn warnings(&self) -> impl Iterator<Item = WarningKind> {
        let card = || format!("the {}'s {}", self.role, self.device);
        let path = self.pcie_path.as_ref();
        let far = path.filter(|path| path.distance == PcieDistance::OtherNode || self.nearer_gpu.is_some());
        let redirects = path.and_then(|path| path.acs_redirects.as_ref()).filter(|bridges| !bridges.is_empty());
        let found = [
            far.map(|path| WarningKind::FarGpu {
                card: card(),
                gpu: format!("{}:{}", self.driver, self.index),
                distance: path.distance,
                nearer: self.nearer_gpu.clone(),
            }),
            redirects.map(|bridges| WarningKind::Acs { card: card(), bridges: bridges.join(", ") }),
            self.iommu_translates.then(|| WarningKind::Iommu { card: card() }),
        ];
        found.into_iter().flatten()
    }
}

impl Outcome {
    /// Also settles the way of registering in `params`, where each end's GPUs all took one.
    pub fn set_gpus(&mut self, gpus: Vec<GpuFacts>) {
        gpus.iter().flat_map(GpuFacts::warnings).for_each(|warning| self.warn(warning));
        let ways = |role: Role| gpus.iter().filter(move |gpu| gpu.role == role).map(|gpu| gpu.registration);
        let only_way = |role| ways(role).next().filter(|first| ways(role).all(|way| way == *first));
        let params = &mut self.params.gpu;
        if params.gpu_registration.is_none() && params.server_gpu_registration.is_none() {
            params.gpu_registration = only_way(Role::Client).or(only_way(Role::Server));
            params.server_gpu_registration = only_way(Role::Server).filter(|way| Some(*way) != params.gpu_registration);
            self.chosen.extend(params.gpu_registration.map(|_| "gpu_registration".into()));
            self.chosen.extend(params.server_gpu_registration.map(|_| "server_gpu_registration".into()));
        }
        self.gpus = gpus;
    }
}
