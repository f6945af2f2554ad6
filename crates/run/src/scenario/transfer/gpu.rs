//! The GPU of each port: opening it, holding it to its limits, and finding a way to register its memory.

use std::sync::Arc;

use device::DataPath;
use device::host::pci::{PciFunction, PciTree};
use device::memory::Buffer;
use device::memory::gpu::{Gpu, GpuInfo};
use device::near_gpu::{self, call_driver, function_of};
use model::error::{Error, Kind, Result, require, unsupported};
use model::hardware::{GpuDriver, GpuRegistration, Port};
use model::report::GpuFacts;
use model::units::format_bytes;
use model::words::Term;

use super::plan::TransferPlan;
use crate::scenario::End;
use crate::scenario::harness::Harness;

pub struct PortGpu {
    gpu: Arc<Gpu>,
    pub facts: GpuFacts,
}

impl PortGpu {
    pub fn prepare<P: DataPath>(harness: &Harness<P>, port: usize, info: &GpuInfo, needed: u64) -> Result<Self> {
        let end = harness.end;
        let gpu = open(end, info).map_err(unusable)?;
        let free = gpu.free_bytes().map_err(unusable)?;
        require!(
            needed <= free,
            [
                "this case needs about ",
                format_bytes(needed),
                " on {info}, more than the ",
                format_bytes(free),
                " that is free; lower ",
                Term::Size,
                " or ",
                Term::Depth,
                ", or stop what else uses it"
            ]
        );
        let registration = find_registration(harness, port, &gpu).map_err(unusable)?;
        Ok(Self { facts: facts(end, &end.ports[port].port, info, registration), gpu })
    }

    pub fn allocate(&self, len: usize) -> Result<Buffer> {
        self.gpu.allocate(len, self.facts.registration)
    }
}

/// A sweep skips a case that is too large, but a GPU that cannot be used at all ends it.
fn unusable(error: Error) -> Error {
    if error.kind() == Kind::Unsupported { error.with_kind(Kind::Usage) } else { error }
}

/// Each port's GPU with the bytes that the case takes of it, or none where this end uses host memory.
pub fn choose(end: &End, plan: &TransferPlan) -> Result<Vec<(GpuInfo, u64)>> {
    let Some((driver, which)) = plan.params.gpu_of(end.role) else { return Ok(Vec::new()) };
    let each_port = plan.gpu_memory().saturating_mul(plan.params.traffic.threads.into());
    // Before the driver is started for a client that can have nothing.
    end.limits.admit_gpu_memory(each_port)?;
    let ports: Vec<_> = end.ports.iter().map(|endpoint| &endpoint.port).collect();
    let chosen = near_gpu::choose(&ports, driver, which).map_err(unusable)?;
    let admit = |info: &GpuInfo| {
        let needed = each_port.saturating_mul(chosen.iter().filter(|other| *other == info).count() as u64);
        end.limits.admit_gpu_memory(needed).map(|()| (info.clone(), needed))
    };
    chosen.iter().map(admit).collect()
}

fn open(end: &End, info: &GpuInfo) -> Result<Arc<Gpu>> {
    let mut gpus = end.gpus.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
    if let Some(gpu) = gpus.iter().find(|gpu| gpu.info == *info) {
        return Ok(gpu.clone());
    }
    let info = info.clone();
    call_driver(info.driver, move || Gpu::open(info)).inspect(|gpu| gpus.push(gpu.clone()))
}

fn what_it_needs(driver: GpuDriver, way: GpuRegistration) -> &'static str {
    match (way, driver) {
        (GpuRegistration::Dmabuf, GpuDriver::Cuda) => "NVIDIA's open kernel driver, Linux 5.12 and rdma-core 34",
        (GpuRegistration::Dmabuf, GpuDriver::Rocm) => {
            "a ROCm that exports dma-bufs, a kernel with CONFIG_PCI_P2PDMA and rdma-core 34"
        }
        (GpuRegistration::Peermem, GpuDriver::Cuda) => {
            "`modprobe nvidia-peermem`, over DOCA-OFED's or MLNX_OFED's drivers"
        }
        (GpuRegistration::Peermem, GpuDriver::Rocm) => "AMD's own amdgpu driver, over RDMA drivers with peer memory",
        (GpuRegistration::DmabufPcie, _) => "an NVIDIA GPU with CUDA 12.8, and all that a dma-buf needs",
        (GpuRegistration::DataDirect, _) => "a ConnectX-8 with its data-direct function, and an NVIDIA GPU",
    }
}

/// Only a trial tells, since the GPU's driver, the kernel and the card's provider must all agree.
fn find_registration<P: DataPath>(harness: &Harness<P>, port: usize, gpu: &Arc<Gpu>) -> Result<GpuRegistration> {
    let given = harness.params.gpu_registration_of(harness.end.role);
    let mut failures = Vec::new();
    for way in given.map_or(vec![GpuRegistration::Dmabuf, GpuRegistration::Peermem], |way| vec![way]) {
        match gpu.allocate(1, way).and_then(|buffer| harness.try_registering(port, &buffer)) {
            Ok(()) => return Ok(way),
            Err(cause) => {
                failures.push(format!("By {way}: {cause}; that needs {}", what_it_needs(gpu.info.driver, way)))
            }
        }
    }
    let card = &harness.end.ports[port].port.device;
    Err(unsupported!("{card} cannot register the memory of {}. {}", gpu.info, failures.join(". ")))
}

fn facts(end: &End, port: &Port, info: &GpuInfo, registration: GpuRegistration) -> GpuFacts {
    let tree = PciTree::of_this_host();
    let card = tree.card(&port.device);
    let function = function_of(info);
    let ends = card.as_ref().zip(function.as_ref());
    let nearer = |(card, used): (&PciFunction, &PciFunction)| {
        let nearest = tree.gpus(info.driver.pci_vendor()).into_iter().min_by_key(|gpu| card.remoteness(gpu))?;
        (card.remoteness(&nearest).0 < card.remoteness(used).0).then(|| nearest.address.to_string())
    };
    GpuFacts {
        role: end.role,
        device: port.name(),
        driver: info.driver,
        index: info.index,
        name: info.name.clone(),
        pci_address: info.address.map(|address| address.to_string()),
        registration,
        pcie_path: ends.map(|(card, gpu)| card.path_to(gpu)),
        nearer_gpu: ends.and_then(nearer),
        iommu_translates: card.is_some_and(|card| card.is_translated()),
    }
}
