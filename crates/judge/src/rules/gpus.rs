//! A host has fewer GPUs than its peers or than were ordered, or a GPU's link is narrower than theirs.

use model::hardware::InstalledGpu;
use model::plan::Role;
use model::plan::acceptance::Check;
use model::report::{Finding, FindingCode, Host, Place};
use model::units::counted;

use crate::acceptance::Ports;
use crate::peers::odd::best;

/// Every rank of a mesh plays both roles.
fn uses_gpus(ports: &Ports, host: &Host) -> bool {
    let plays = |role: &Role| host.rank.is_some() || host.role == *role;
    ports.acceptance.has(Check::Audit) && Role::BOTH.iter().any(|role| plays(role) && ports.acceptance.uses_gpu(*role))
}

fn part(gpus: &[InstalledGpu]) -> Option<&String> {
    gpus.first()?.part.as_ref()
}

pub fn find(ports: &Ports) -> Vec<Finding> {
    let required = ports.acceptance.required.gpus;
    let mut hosts = Vec::new();
    for (place, host) in ports.hosts.iter().filter(|(_, host)| required.is_some() || uses_gpus(ports, host)) {
        hosts.extend(host.gpus.as_deref().map(|gpus| (place, gpus, uses_gpus(ports, host))));
    }
    let most = best(hosts.iter().map(|(_, gpus, _)| (part(gpus), gpus.len() as u32)), f64::from);
    let all = hosts.iter().flat_map(|(_, gpus, _)| *gpus);
    let widest = best(all.filter_map(|gpu| Some((&gpu.part, gpu.pcie?.trained.width))), f64::from);
    let mut findings = Vec::new();
    for (place, gpus, is_used) in hosts {
        let (expected, whose) =
            required.map_or((most[&part(gpus)], "its peers have"), |count| (count, "--require has"));
        if gpus.len() < expected as usize {
            let count = counted(gpus.len() as u64, "GPU");
            let finding = Finding::fail(FindingCode::Inventory, format!("it has {count}, where {whose} {expected}"));
            let finding =
                finding.with_figures(count, expected).with_remedy("look for the missing one in lspci and dmesg");
            findings.push(finding.at(place.clone()));
        }
        let line_gbits = ports.all.first().and_then(|port| port.facts.gbits_to_carry()).unwrap_or(0.0);
        for gpu in gpus.iter().filter(|_| is_used) {
            let at = Place { pci_address: gpu.pci_address.clone(), ..place.clone() };
            findings.extend(
                narrow(gpu, widest.get(&gpu.part).copied().unwrap_or(0), line_gbits).map(|finding| finding.at(at)),
            );
        }
    }
    findings
}

/// An idle GPU lowers its link's speed, so only the width is judged.
fn narrow(gpu: &InstalledGpu, widest: u8, line_gbits: f64) -> Option<Finding> {
    let slot = gpu.pcie?;
    let (width, capable) = (slot.trained.width, slot.capable.unwrap_or(slot.trained));
    let is_below_the_line = capable.gbits() * f64::from(width) / f64::from(capable.width) < line_gbits;
    let expected = if is_below_the_line { widest.max(capable.width) } else { widest };
    if width >= expected {
        return None;
    }
    let address = gpu.pci_address.as_deref().unwrap_or_default();
    let finding = Finding::fail(
        FindingCode::GpuPath,
        format!("the GPU at {address} trained at x{width}, and could at x{expected}"),
    );
    Some(finding.with_figures(format!("x{width}"), format!("x{expected}")).with_remedy("reseat the GPU or its riser"))
}
