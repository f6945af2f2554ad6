//! Which GPU each port uses.

use std::collections::BTreeSet;
use std::time::Duration;

use model::error::{Result, unsupported};
use model::hardware::{GpuChoice, GpuDriver, Port, WhichGpu};
use model::units::join;

use super::verbs::{self, DeviceCall};
use crate::host::nearest::{Card, assign, nearest};
use crate::host::pci::{PciFunction, PciTree};
use crate::memory::gpu::{self, GpuInfo};

/// Without persistence mode, a driver takes seconds for each of its GPUs. The peer waits a little longer than this.
const DRIVER_TIMEOUT: Duration = Duration::from_secs(50);

/// For a call that a GPU which has fallen off the bus may block.
pub fn call_driver<T: Send + 'static>(
    driver: GpuDriver,
    call: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    DeviceCall::start(&format!("a {driver} GPU"), call).finish(DRIVER_TIMEOUT)
}

/// Never empty.
pub fn visible_gpus(driver: GpuDriver) -> Result<Vec<GpuInfo>> {
    call_driver(driver, move || gpu::list(driver))
}

pub fn function_of(gpu: &GpuInfo) -> Option<PciFunction> {
    PciTree::of_this_host().function(gpu.address?)
}

fn card(port: &Port) -> Card {
    let gbits = if port.is_active() { port.gbits_for_one_qp().unwrap_or(0.0) } else { 0.0 };
    Card { function: PciTree::of_this_host().towards_gpu(port, true), mbits: gbits as u64 * 1000 }
}

/// An index into `gpus` for each port.
pub fn share_out<'a>(ports: impl IntoIterator<Item = &'a Port>, gpus: &[Option<PciFunction>]) -> Vec<usize> {
    assign(&Vec::from_iter(ports.into_iter().map(card)), gpus)
}

/// A port takes what it would get among all the host's, so that it has the same GPU in every run and a process
/// for each card shares none. That gives way where these ports would then share one needlessly.
fn nearest_gpus(ports: &[&Port], gpus: &[Option<PciFunction>]) -> Result<Vec<usize>> {
    let among_themselves = share_out(ports.iter().copied(), gpus);
    if ports.iter().all(|port| nearest(&card(port), gpus).len() == 1) {
        return Ok(among_themselves);
    }
    let mut all = verbs::discover(None)?.ports;
    for known in &mut all {
        // Only an open port knows of its data-direct function.
        if let Some(open) = ports.iter().find(|port| port.is_same(known)) {
            known.clone_from(open);
        }
    }
    let of_all = share_out(&all, gpus);
    let usual: Option<Vec<_>> =
        ports.iter().map(|port| Some(of_all[all.iter().position(|other| other.is_same(port))?])).collect();
    let count = |places: &[usize]| BTreeSet::from_iter(places).len();
    Ok(usual.filter(|usual| count(usual) >= count(&among_themselves)).unwrap_or(among_themselves))
}

/// One for each port.
pub fn choose(ports: &[&Port], driver: GpuDriver, which: WhichGpu) -> Result<Vec<GpuInfo>> {
    let visible = visible_gpus(driver)?;
    let named = match which {
        WhichGpu::Nearest => {
            let places = nearest_gpus(ports, &Vec::from_iter(visible.iter().map(function_of)))?;
            return Ok(places.into_iter().map(|place| visible[place].clone()).collect());
        }
        WhichGpu::Numbered(index) => visible.iter().find(|gpu| gpu.index == index),
        WhichGpu::At(address) => visible.iter().find(|gpu| gpu.address == Some(address)),
    };
    let with_address = |gpu: &GpuInfo| gpu.address.map_or(gpu.to_string(), |address| format!("{gpu} at {address}"));
    named.map(|gpu| vec![gpu.clone(); ports.len()]).ok_or_else(|| {
        unsupported!(
            "there is no GPU {}; the driver shows {}. Choose one of those, or check {}",
            GpuChoice(Some((driver, which))),
            join(visible.iter().map(with_address), ", "),
            driver.visibility_variable()
        )
    })
}

/// Whether NVIDIA's driver lets a GPU ring a card's doorbell itself. `None` without that driver.
pub fn gpus_may_ring_doorbells() -> Option<bool> {
    Some(crate::host::read_value("/proc/driver/nvidia/params")?.contains("PeerMappingOverride=1"))
}
