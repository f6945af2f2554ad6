//! What `mesh collective`, and a suite that has collectives, take besides their cases.

use std::path::PathBuf;

use clap::{Args, ValueEnum};
use device::PortSelection;
use model::error::{Result, usage};
use model::hardware::RailChoice;
use model::plan::Plan;
use model::plan::collective::NcclVariables;
use model::plan::topology::Topology;
use render::console;

use super::measure::Output;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Layout {
    Rdmabench,
    NcclTests,
}

#[derive(Args, Clone, Default)]
#[command(next_help_heading = "Collective")]
pub struct CollectiveArgs {
    /// Slurm's topology.conf or topology.yaml: the rings then keep the hosts of each switch together
    #[arg(long, value_name = "FILE")]
    topology: Option<PathBuf>,
    /// With nccl-tests, standard output has only that program's table, for health checks [default: rdmabench]
    #[arg(long, ignore_case = true, hide_possible_values = true)]
    layout: Option<Layout>,
}

impl CollectiveArgs {
    pub fn imitates_nccl_tests(&self) -> bool {
        self.layout == Some(Layout::NcclTests)
    }

    pub fn check(&self, plan: &Plan, output: &Output) -> Result<()> {
        let ops = || plan.cases.iter().map(|case| case.params.collective.collective);
        if self.topology.is_some() && ops().all(|op| op.is_none()) {
            return Err(usage!("--topology orders the rings of collectives, and there are none; leave it out"));
        } else if !self.imitates_nccl_tests() {
            return Ok(());
        }
        if ops().any(|op| op.is_none() || Some(op) != ops().next()) {
            Err(usage!("nccl-tests' table is of one collective; run each by itself, or leave out --layout"))
        } else if ops().flatten().any(|op| op.is_of_experts()) {
            Err(usage!("nccl-tests has no dispatch or combine; leave out --layout"))
        } else if plan.soak.is_some() {
            Err(usage!("nccl-tests' table has no intervals; leave out --layout, or the options of a soak"))
        } else if output.takes_stdout() {
            Err(usage!("--layout and --json cannot both go to standard output; give --json a file"))
        } else {
            Ok(())
        }
    }

    /// Only rank 0 needs it, and other hosts may not have the file.
    pub fn topology(&self) -> Result<Option<Topology>> {
        self.topology.as_deref().map(Topology::read).transpose()
    }
}

/// Where the options leave the ports open, takes all the rails that NCCL's variables allow. Rank 0 says which it took.
pub fn choose_ports(
    plan: &mut Plan,
    selection: &mut PortSelection,
    names_devices: bool,
    is_leader: bool,
) -> Result<()> {
    let mut variables = NcclVariables::default();
    if !names_devices && selection.rails.is_none() {
        (selection.rails, selection.filter) = (Some(RailChoice::All), variables.ports()?);
    }
    if selection.gid_index.is_none() {
        selection.roce_gid_index = variables.number("NCCL_IB_GID_INDEX", 0, u8::MAX)?;
    }
    let mut taken = Vec::new();
    for case in plan.cases.iter_mut().filter(|case| case.params.is_collective()) {
        case.variables.splice(..0, variables.taken.iter().cloned());
        taken.extend(case.variables.iter().filter(|variable| !taken.contains(*variable)).cloned().collect::<Vec<_>>());
    }
    if is_leader && !taken.is_empty() {
        console::note(&format!("note: this run takes {}", taken.join(", ")));
    }
    let left_out = NcclVariables::left_out(&taken);
    if is_leader && !left_out.is_empty() {
        console::note(&format!("note: this run does not take {}, which NCCL may act on", left_out.join(", ")));
    }
    Ok(())
}
