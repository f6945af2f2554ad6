//! What `devices` says of the cores and the GPU that are nearest to each port.

use device::host::cpu::core_list_of_node;
use device::host::pci::{PciFunction, PciTree};
use device::near_gpu;
use model::document::{ColumnKind, Table};
use model::hardware::{GpuDriver, PciePath, Port};
use render::console;
use serde::Serialize;

#[derive(Serialize)]
pub struct Surroundings {
    pci_address: Option<String>,
    /// Those of its NUMA node.
    cores: Option<String>,
    iommu_translates: bool,
    /// The one that `--rails all --gpu` gives it.
    gpu: Option<NearGpu>,
}

#[derive(Serialize)]
struct NearGpu {
    /// As `--gpu` takes it.
    id: String,
    pci_address: Option<String>,
    pcie_path: Option<PciePath>,
}

/// The GPUs that a driver shows, or else those in sysfs. A driver is started only on a host that has its GPUs.
fn gpus(tree: &PciTree) -> Vec<(String, Option<PciFunction>)> {
    let mut unreached = Vec::new();
    for driver in GpuDriver::ALL {
        let in_sysfs = tree.gpus(driver.pci_vendor());
        match (!in_sysfs.is_empty()).then(|| near_gpu::visible_gpus(driver)) {
            Some(Ok(visible)) => {
                return visible.iter().map(|gpu| (gpu.to_string(), near_gpu::function_of(gpu))).collect();
            }
            Some(Err(error)) => console::note(&format!("note: {error}")),
            None => {}
        }
        unreached.extend(in_sysfs.into_iter().map(|gpu| (format!("{driver}:{}", gpu.address), Some(gpu))));
    }
    unreached
}

impl Surroundings {
    /// One for each port.
    pub fn of(ports: &[Port]) -> Vec<Self> {
        let tree = PciTree::of_this_host();
        let (ids, functions): (Vec<_>, Vec<_>) =
            if ports.is_empty() { Vec::new() } else { gpus(&tree) }.into_iter().unzip();
        let describe = |(port, nearest): (&Port, usize)| {
            let card = tree.towards_gpu(port, true);
            let gpu = if port.software { None } else { ids.get(nearest).zip(functions.get(nearest)) };
            Self {
                pci_address: port.attachment.card.pci_address.clone(),
                cores: port.numa_node.and_then(core_list_of_node),
                iommu_translates: card.as_ref().is_some_and(PciFunction::is_translated),
                gpu: gpu.map(|(id, function)| NearGpu {
                    id: id.clone(),
                    pci_address: function.as_ref().map(|gpu| gpu.address.to_string()),
                    pcie_path: card.as_ref().zip(function.as_ref()).map(|(card, gpu)| card.path_to(gpu)),
                }),
            }
        };
        ports.iter().zip(near_gpu::share_out(ports, &functions)).map(describe).collect()
    }
}

/// It is empty where sysfs says nothing of any port.
pub fn table(ports: &[Port], surroundings: &[Surroundings]) -> Table {
    let headings = ["port", "PCI address", "cores", "GPU", "distance", "in the way"];
    let mut table = Table::new(&headings.map(|heading| (heading, ColumnKind::Word)));
    for (port, around) in ports.iter().zip(surroundings) {
        let gpu = around.gpu.as_ref();
        let path = gpu.and_then(|gpu| gpu.pcie_path.as_ref());
        let mut obstacles = Vec::new();
        match path.map(|path| &path.acs_redirects) {
            Some(None) => obstacles.push("ACS unknown"),
            Some(Some(bridges)) if !bridges.is_empty() => obstacles.push("ACS"),
            _ => {}
        }
        if gpu.is_some() && around.iommu_translates {
            obstacles.push("IOMMU");
        }
        table.add([
            Some(port.name()),
            around.pci_address.clone(),
            around.cores.clone(),
            gpu.map(|gpu| gpu.id.clone()),
            path.map(|path| path.distance.to_string()),
            (!obstacles.is_empty()).then(|| obstacles.join(", ")),
        ]);
    }
    let table = table.without_blank_columns();
    if table.columns.len() > 1 { table } else { Table::default() }
}
