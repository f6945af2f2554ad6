//! `mesh`

use clap::{Args, Subcommand};

use super::measure::{ConnectionArgs, Output};
use super::run::SuiteChoice;
use crate::control::Address;
use crate::error::{Result, usage};
use crate::host::launcher::{self, Membership};
use crate::host::{facts, signals};
use crate::plan::options::{CaseOptions, TransferOptions};
use crate::plan::{Pattern, Plan, Scenario};
use crate::runner::mesh::MeshConfig;
use crate::units::parse_percent;

#[derive(Args)]
pub struct MeshArgs {
    #[command(subcommand)]
    what: What,
    #[command(flatten)]
    fabric: Fabric,
}

#[derive(Subcommand)]
enum What {
    /// Latency between the ranks
    Lat(Everywhere<TransferOptions>),
    /// Bandwidth between the ranks
    Bw(Everywhere<TransferOptions>),
    /// A suite of lat and bw cases
    Run(Everywhere<SuiteChoice>),
}

#[derive(Args)]
struct Everywhere<A: Args> {
    #[command(flatten)]
    cases: A,
    #[command(flatten)]
    connection: ConnectionArgs,
    #[command(flatten)]
    output: Output,
}

#[derive(Args)]
#[command(next_help_heading = "Mesh")]
struct Fabric {
    /// Which ranks run against which
    #[arg(long, global = true, ignore_case = true, default_value = "pairs")]
    pattern: Pattern,
    /// Rank 0's host, by the address that the others should use [default: Slurm's first node]
    #[arg(long, global = true, value_parser = Address::parse, value_name = "HOST[:PORT]")]
    coordinator: Option<Address>,
    /// A flow that is this much worse than the typical one is slow
    #[arg(long, global = true, value_parser = parse_percent, value_name = "SHARE", default_value = "25%")]
    tolerance: f64,
    /// This process's rank, where no launcher says it
    #[arg(long, global = true, value_name = "N")]
    rank: Option<u32>,
    /// The number of ranks, likewise
    #[arg(long, global = true, value_name = "N")]
    ranks: Option<u32>,
}

impl Fabric {
    fn membership(&self) -> Result<Membership> {
        let given = self.rank.zip(self.ranks).map(|(rank, ranks)| Membership { rank, ranks, place_on_host: None });
        let membership =
            if self.rank.or(self.ranks).is_some() { given } else { launcher::of_this_process().membership() };
        match (membership, self.pattern.most_ranks()) {
            (None, _) => Err(usage!("start a mesh with srun or mpirun, or give each process both --rank and --ranks")),
            (Some(Membership { ranks, .. }), most) if !(2..=most).contains(&ranks) => {
                Err(usage!("this pattern takes from 2 to {most} ranks, not {ranks}"))
            }
            (Some(Membership { rank, ranks, .. }), _) if rank >= ranks => {
                Err(usage!("rank {rank} is not below the {ranks} ranks"))
            }
            (Some(membership), _) => Ok(membership),
        }
    }
}

/// Of a list, each rank of a host takes the next.
fn own_device(list: &str, membership: Membership) -> Result<String> {
    let names: Vec<_> = list.split(',').collect();
    let place = membership.place_on_host.or((names.len() == 1).then_some(0));
    let place =
        place.ok_or_else(|| usage!("the launcher does not number the ranks of a host, so -d cannot be a list"))?;
    Ok(names[place as usize % names.len()].to_owned())
}

impl MeshArgs {
    pub fn run(self) -> Result<()> {
        let plain = |command: Everywhere<TransferOptions>, scenario| {
            Ok((Plan::new(None, command.cases.cases(scenario)?)?, command.connection, command.output))
        };
        let (plan, mut connection, output) = match self.what {
            What::Lat(command) => plain(command, Scenario::Lat),
            What::Bw(command) => plain(command, Scenario::Bw),
            What::Run(command) => {
                command.cases.plan(command.connection).map(|(plan, connection)| (plan, connection, command.output))
            }
        }?;
        if let Some(other) = plan.cases.iter().find(|case| !matches!(case.scenario, Scenario::Lat | Scenario::Bw)) {
            return Err(usage!("a mesh runs lat and bw, not {}; choose those cases with --filter", other.scenario));
        }
        if connection.server_device.is_some() {
            return Err(usage!(
                "in a mesh each rank serves on the device that it sends from; use -d in place of --server-device"
            ));
        }
        if connection.rails.is_some() {
            return Err(usage!(
                "in a mesh each rank has one port; in place of --rails, start a rank for each and list them in -d"
            ));
        }
        let pattern = self.fabric.pattern;
        let tolerance = self.fabric.tolerance;
        let membership = self.fabric.membership()?;
        let coordinator =
            self.fabric.coordinator.or_else(|| Address::parse(&launcher::of_this_process().first_node()?).ok());
        let coordinator = coordinator
            .ok_or_else(|| usage!("say where rank 0 runs, with --coordinator HOST"))?
            .with_port(connection.port)?;
        connection.device.device = connection.device.device.map(|list| own_device(&list, membership)).transpose()?;
        let config = MeshConfig {
            membership,
            coordinator,
            pattern,
            tolerance,
            plan,
            client_config: connection.client_config(Vec::new())?,
        };
        facts::raise_file_limit();
        signals::catch()?;
        if membership.rank > 0 {
            return config.take_part();
        }
        let mut journal = output.journal()?;
        let mut live = output.live();
        let ending = config.coordinate(&mut journal, &mut live);
        let printed = live.end(&journal.report);
        ending.and(printed)
    }
}
