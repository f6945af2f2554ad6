//! The GPU of each port: opening it, holding it to its limits, and finding a way to register its memory.

use std::sync::Arc;

use device::Flush;
use device::host::pci::{PciFunction, PciTree};
use device::memory::Buffer;
use device::memory::gpu::{Gpu, GpuInfo};
use device::near_gpu::{self, call_driver, function_of};
use engine::OpenDevice;
use model::error::{Error, Kind, Reason, Result, require, unsupported};
use model::hardware::{GpuDriver, GpuRegistration, Port};
use model::plan::Role;
use model::report::GpuFacts;
use model::units::format_bytes;
use model::words::Term;

use super::plan::TransferPlan;
use crate::{CasePort, Rank, ServerLimits};

pub struct PortGpu {
    gpu: Arc<Gpu>,
    pub facts: GpuFacts,
    flush: Option<Arc<Flush>>,
}

impl PortGpu {
    pub fn prepare(port: &CasePort, role: Role, info: &GpuInfo, needed: u64) -> Result<Self> {
        let gpu = open(port.rank, info).map_err(unusable)?;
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
        let registration = find_registration(port, role, &gpu).map_err(unusable)?;
        let mut flush = None;
        if let (GpuRegistration::DataDirect, OpenDevice::Verbs(device)) = (registration, &*port.device)
            && port.params().run.verify
        {
            let word = gpu.allocate(1, registration, None)?;
            flush = Some(Arc::new(Flush::new(device, &word, port.pkey_index, port.rank.timeout)?));
        }
        Ok(Self { facts: facts(role, &port.endpoint().port, info, registration), gpu, flush })
    }

    pub fn allocate(&self, len: usize) -> Result<Buffer> {
        self.gpu.allocate(len, self.facts.registration, self.flush.clone())
    }
}

/// A sweep skips a case that is too large, but a GPU that cannot be used at all ends it.
fn unusable(error: Error) -> Error {
    if error.kind() == Kind::Unsupported { error.with_kind(Kind::Usage).because(Reason::NoGpu) } else { error }
}

/// For each of a rank's ends of flows: its GPU and the bytes that all of them take there, or none for host memory.
pub fn choose(limits: &ServerLimits, ends: &[(Role, &TransferPlan, &Port)]) -> Result<Vec<Option<(GpuInfo, u64)>>> {
    let mut chosen = vec![None; ends.len()];
    for role in Role::BOTH {
        let uses_gpu = |place: &usize| ends[*place].0 == role && ends[*place].1.params.gpu_of(role).is_some();
        let places: Vec<_> = (0..ends.len()).filter(uses_gpu).collect();
        let Some((driver, which)) = places.first().and_then(|first| ends[*first].1.params.gpu_of(role)) else {
            continue;
        };
        let mut ports: Vec<&Port> = Vec::new();
        for &place in &places {
            // Before the driver is started for a client that can have nothing.
            limits.admit_gpu_memory(bytes_of(ends[place].1))?;
            if !ports.iter().any(|known| known.is_same(ends[place].2)) {
                ports.push(ends[place].2);
            }
        }
        let gpus = near_gpu::choose(&ports, driver, which).map_err(unusable)?;
        for place in places {
            chosen[place] =
                ports.iter().zip(&gpus).find(|(port, _)| port.is_same(ends[place].2)).map(|(_, gpu)| gpu.clone());
        }
    }
    let mut admitted = Vec::new();
    for gpu in &chosen {
        let users = chosen.iter().zip(ends).filter(|(other, _)| gpu.is_some() && *other == gpu);
        let needed = users.map(|(_, (_, plan, _))| bytes_of(plan)).fold(0, u64::saturating_add);
        limits.admit_gpu_memory(needed)?;
        admitted.push(gpu.clone().map(|gpu| (gpu, needed)));
    }
    Ok(admitted)
}

fn bytes_of(plan: &TransferPlan) -> u64 {
    plan.gpu_memory().saturating_mul(plan.params.traffic.threads.into())
}

fn open(rank: &Rank, info: &GpuInfo) -> Result<Arc<Gpu>> {
    let mut gpus = rank.gpus.borrow_mut();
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
        (GpuRegistration::DmabufPcie, _) => {
            "an NVIDIA GPU that is also joined to its CPU by NVLink, as on Grace, and CUDA 12.8. Any other is always \
             mapped over PCIe, so use dmabuf there"
        }
        (GpuRegistration::DataDirect, _) => "a ConnectX-8 with its data-direct function, and an NVIDIA GPU",
    }
}

/// Only a trial tells, since the GPU's driver, the kernel and the card's provider must all agree.
fn find_registration(port: &CasePort, role: Role, gpu: &Arc<Gpu>) -> Result<GpuRegistration> {
    let given = port.params().gpu_registration_of(role);
    let mut failures = Vec::new();
    let mut usual = vec![GpuRegistration::Dmabuf, GpuRegistration::Peermem];
    if port.endpoint().port.attachment.data_direct.is_some() && gpu.info.driver == GpuDriver::Cuda {
        usual.insert(0, GpuRegistration::DataDirect);
    }
    for way in given.map_or(usual, |way| vec![way]) {
        match gpu.allocate(1, way, None).and_then(|buffer| port.try_registering(&buffer)) {
            Ok(()) => return Ok(way),
            Err(cause) => {
                failures.push(format!("By {way}: {cause}; that needs {}", what_it_needs(gpu.info.driver, way)))
            }
        }
    }
    let card = &port.endpoint().port.device;
    Err(unsupported!("{card} cannot register the memory of {}. {}", gpu.info, failures.join(". ")))
}

fn facts(role: Role, port: &Port, info: &GpuInfo, registration: GpuRegistration) -> GpuFacts {
    let tree = PciTree::of_this_host();
    let card = tree.towards_gpu(port, registration == GpuRegistration::DataDirect);
    let function = function_of(info);
    let ends = card.as_ref().zip(function.as_ref());
    let nearer = |(card, used): (&PciFunction, &PciFunction)| {
        let nearest = tree.gpus(info.driver.pci_vendor()).into_iter().min_by_key(|gpu| card.remoteness(gpu))?;
        (card.remoteness(&nearest).0 < card.remoteness(used).0).then(|| nearest.address.to_string())
    };
    GpuFacts {
        role,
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
