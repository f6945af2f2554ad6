//! `setup`: what registering memory and connecting queue pairs cost.

use std::fmt;

use clap::Args;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Workload;
use crate::error::{Result, require, usage};
use crate::hardware::Pages;
use crate::plan::options::{CaseGrid, CaseOptions, SharedOptions};
use crate::plan::values::{count, counts, parse_name, sizes};
use crate::plan::{Case, Params, Scenario, check_run_count, scope};
use crate::units::{Length, Parsed, Sweep, parse_list};

const USUAL_SIZES: [u64; 3] = [4 << 10, 2 << 20, 128 << 20];
const MOST_THREADS: u32 = 256;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum SetupStep {
    /// Mapping memory, and faulting its pages in.
    Fault,
    /// Of memory whose pages are there.
    Register,
    Deregister,
    /// A queue pair in INIT, with its two completion queues.
    Create,
    /// From INIT to RTS, once the peer's address is known.
    Connect,
    /// The same through rdma_cm, from resolving the address until it is established.
    RdmaCm,
    /// A queue pair that was connected, with its completion queues.
    Destroy,
}

impl SetupStep {
    const ALL: [Self; 7] =
        [Self::Fault, Self::Register, Self::Deregister, Self::Create, Self::Connect, Self::RdmaCm, Self::Destroy];

    pub fn is_of_memory(self) -> bool {
        matches!(self, Self::Fault | Self::Register | Self::Deregister)
    }

    pub(super) fn check(self, params: &Params) -> Result<()> {
        require!(params.traffic.threads <= MOST_THREADS, "setup takes at most {MOST_THREADS} threads");
        require!(
            !self.is_of_memory() || (1..=1 << 46).contains(&params.traffic.size_bytes),
            "--size must be from 1 to 64T"
        );
        require!(self != Self::RdmaCm || *params.path.rdma_cm, "this device has no rdma_cm");
        require!(self != Self::Fault || !params.memory.odp, "pages on demand are faulted in only when they are used");
        Ok(())
    }
}

impl fmt::Display for SetupStep {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Args, Clone)]
pub struct SetupOptions {
    /// fault, register, deregister, create, connect, rdma-cm or destroy; takes a list [default: all]
    #[arg(long, value_parser = |text: &str| parse_list(text, |name| parse_name(name, "step", &SetupStep::ALL)))]
    step: Option<Sweep<SetupStep>>,
    /// Bytes of memory to register; takes a list [default: 4K,2M,128M]
    #[arg(short, long, value_parser = sizes, value_name = "BYTES")]
    size: Option<Sweep<u64>>,
    /// The kind of page: normal, huge or odp; takes a list [default: normal]
    #[arg(long, value_parser = kinds_of_page, value_name = "KIND", conflicts_with_all = ["hugepages", "odp"])]
    pages: Option<Sweep<Pages>>,
    /// Threads that take each step at once; takes a list [default: 1]
    #[arg(long, value_parser = counts, value_name = "N")]
    threads: Option<Sweep<u32>>,
    /// Requests that each queue pair has room for, in each direction
    #[arg(short = 't', long, value_parser = count, value_name = "N", default_value = "128")]
    depth: u32,
    #[command(flatten)]
    shared: SharedOptions<{ scope::WORKLOAD | scope::TIMED_WORKLOAD }>,
}

fn kinds_of_page(text: &str) -> Parsed<Sweep<Pages>> {
    let of_name = |name| match name {
        "huge" => Pages::Huge,
        "odp" => Pages::OnDemand,
        _ => Pages::Normal,
    };
    parse_list(text, |name| parse_name(name, "kind of page", &["normal", "huge", "odp"]).map(of_name))
}

impl CaseOptions for SetupOptions {
    fn cases(&self, scenario: Scenario) -> Result<Vec<Case>> {
        let steps = self.step.as_ref().map_or(&SetupStep::ALL[..], |steps| &steps.0);
        if self.shared.has("rdma_cm") || self.shared.has("cpu") {
            return Err(usage!("setup has a step for rdma_cm, and pins no thread; leave out --rdma-cm and --cpu"));
        } else if (self.size.is_some() || self.pages.is_some()) && !steps.iter().any(|step| step.is_of_memory()) {
            return Err(usage!("--size and --pages are for the steps fault, register and deregister; leave them out"));
        }
        let mut cases = Vec::new();
        for step in steps {
            let mut params = Params { workload: Some(Workload::Setup(*step)), ..Params::default() };
            (params.traffic.size_bytes, params.path.rdma_cm) = (0, (*step == SetupStep::RdmaCm).into());
            params.traffic.depth = self.depth;
            let mut grid = self
                .shared
                .grid(scenario, params)?
                .sweep(self.threads.as_ref(), |case, count| case.params.traffic.threads = count)?;
            if step.is_of_memory() {
                grid = self.with_memory(grid)?;
            }
            cases.extend(grid.0);
            check_run_count(cases.iter().map(|case: &Case| u64::from(case.repeats)).sum())?;
        }
        for case in cases.iter_mut().filter(|_| !self.shared.has("warmup")) {
            // One step may take minutes.
            case.params.set_warmup(Length::Count(u64::from(case.params.traffic.size_bytes <= 1 << 30)));
        }
        Ok(cases)
    }
}

impl SetupOptions {
    fn with_memory(&self, grid: CaseGrid) -> Result<CaseGrid> {
        let set_pages = |case: &mut Case, pages| {
            (case.params.memory.hugepages, case.params.memory.odp) = (pages == Pages::Huge, pages == Pages::OnDemand)
        };
        let sizes = self.size.clone().unwrap_or(Sweep(USUAL_SIZES.into()));
        grid.sweep(self.pages.as_ref(), set_pages)?
            .sweep(Some(&sizes), |case, size| case.params.traffic.size_bytes = size)
    }
}
