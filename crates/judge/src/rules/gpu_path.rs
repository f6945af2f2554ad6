//! ACS or an IOMMU stands between a card and its GPU.

use model::plan::acceptance::Check;
use model::report::{Finding, FindingCode};

use crate::acceptance::{OneWay, Symptom};

pub fn find(traffic: &OneWay) -> Vec<Symptom> {
    let Some(run) = traffic.timed().next().filter(|_| traffic.acceptance.has(Check::Audit)) else { return Vec::new() };
    let mut symptoms = Vec::new();
    for gpu in &run.gpus {
        let redirects = gpu.pcie_path.as_ref().and_then(|path| path.acs_redirects.as_ref());
        let mut add = |finding: Finding| symptoms.push(Symptom::seen_at(gpu.role, finding));
        // The bridges are left to `devices`, so that one setting of the firmware makes one finding.
        if redirects.is_some_and(|bridges| !bridges.is_empty()) {
            let seen = "ACS sends the traffic between the card and its GPU through the root complex, and not across the switch";
            let remedy = "turn it off in the firmware, or with `setpci` on the bridges that `rdmabench devices --json` lists. \
                          If virtual machines need it, give --skip audit";
            add(Finding::fail(FindingCode::GpuPath, seen).with_figures("ACS on", "ACS off").with_remedy(remedy));
        }
        if gpu.iommu_translates {
            let seen = "an IOMMU translates the card's DMA, which can slow or break its access to a GPU";
            let remedy = "boot with iommu=pt. If this platform needs it, give --skip audit";
            add(Finding::fail(FindingCode::GpuPath, seen)
                .with_figures("translating", "passthrough")
                .with_remedy(remedy));
        }
    }
    symptoms
}
