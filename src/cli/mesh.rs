//! `mesh`

use std::time::Duration;

use clap::{Args, Subcommand};
use device::host::launcher::{self, Membership};
use device::host::{facts, signals};
use model::error::{Result, usage};
use model::hardware::RailChoice;
use model::plan::mix::BandwidthOptions;
use model::plan::options::{CaseOptions, TransferOptions};
use model::plan::{ExpectOptions, Pattern, Plan, Scenario};
use model::units::{parse_duration, parse_percent};
use render::console;
use run::control::Address;
use run::mesh::{Job, MeshConfig};

use super::measure::{ConnectionArgs, Output, PeerProgram, RunSettings};
use super::mesh_accept::{MeshAcceptOptions, preview};
use super::run::SuiteChoice;

#[derive(Args)]
pub struct MeshArgs {
    #[command(subcommand)]
    what: What,
    #[command(flatten)]
    fabric: Fabric,
}

#[derive(Subcommand)]
enum What {
    /// Is this fabric fit for service? Ends in PASS or FAIL, with the ports to replace
    Accept(AcceptEverywhere),
    /// Latency between the ranks
    Lat(Everywhere<TransferOptions>),
    /// Bandwidth between the ranks
    Bw(Everywhere<BandwidthOptions>),
    /// A suite of lat and bw cases
    Run(Everywhere<SuiteChoice>),
}

#[derive(Args)]
struct Everywhere<A: Args> {
    #[command(flatten)]
    cases: A,
    #[command(flatten)]
    settings: RunSettings,
    #[command(flatten)]
    expect: ExpectOptions,
    #[command(flatten)]
    output: Output,
}

#[derive(Args)]
#[command(after_help = "Start one process for each host. Exit status of rank 0: 0 PASS; 3 FAIL.")]
struct AcceptEverywhere {
    #[command(flatten)]
    options: MeshAcceptOptions,
    #[command(flatten)]
    connection: ConnectionArgs,
    #[command(flatten)]
    output: Output,
}

#[derive(Args)]
#[command(next_help_heading = "Mesh")]
struct Fabric {
    /// Which ranks run against which [default: pairs]
    #[arg(long, global = true, ignore_case = true)]
    pattern: Option<Pattern>,
    /// Rank 0's host, by the address that the others should use [default: Slurm's first node]
    #[arg(long, global = true, value_parser = Address::parse, value_name = "HOST[:PORT]")]
    coordinator: Option<Address>,
    /// A flow that is this much worse than the typical one is slow [default: 7% of a card's bandwidth, or else 25%]
    #[arg(long, global = true, value_parser = parse_percent, value_name = "SHARE")]
    tolerance: Option<f64>,
    /// This process's rank, where no launcher says it
    #[arg(long, global = true, value_name = "N")]
    rank: Option<u32>,
    /// The number of ranks, likewise
    #[arg(long, global = true, value_name = "N")]
    ranks: Option<u32>,
    /// Wait this long for the coordinator, its name, and each further rank [default: --timeout]
    #[arg(long, global = true, value_parser = parse_duration, value_name = "TIME")]
    join_timeout: Option<Duration>,
}

impl Fabric {
    fn membership(&self) -> Result<Membership> {
        let launcher = launcher::of_this_process();
        let rank = self.rank.or(launcher.completion_index());
        let given = rank.zip(self.ranks).map(|(rank, ranks)| Membership { rank, ranks, place_on_host: None });
        let membership = if self.rank.or(self.ranks).is_some() { given } else { launcher.membership() };
        match (membership, self.pattern.unwrap_or(Pattern::Pairs).most_ranks()) {
            (None, _) if launcher.completion_index().is_some() => {
                Err(usage!("Kubernetes does not tell a pod how many there are; give the Job's completions as --ranks"))
            }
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

    /// Also readies this process to be a rank.
    fn config(self, job: Job, plan: Plan, mut connection: ConnectionArgs) -> Result<MeshConfig> {
        if connection.server_device.is_some() {
            return Err(usage!(
                "in a mesh each rank serves on the device that it sends from; use -d in place of --server-device"
            ));
        }
        let membership = self.membership()?;
        let coordinator = self.coordinator.or_else(|| Address::parse(&launcher::of_this_process().first_node()?).ok());
        let coordinator = coordinator
            .ok_or_else(|| usage!("say where rank 0 runs, with --coordinator HOST"))?
            .with_port(connection.port)?;
        connection.device.device = connection.device.device.map(|list| own_device(&list, membership)).transpose()?;
        let client_config = connection.client_config(Vec::new())?;
        facts::raise_file_limit();
        signals::catch()?;
        let join_timeout = self.join_timeout.unwrap_or(client_config.timeout);
        Ok(MeshConfig { membership, coordinator, join_timeout, job, plan, client_config })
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
        fn plain(
            command: Everywhere<impl CaseOptions>,
            scenario: Scenario,
        ) -> Result<(Plan, RunSettings, ExpectOptions, Output)> {
            let plan = Plan::new(None, command.cases.cases(scenario)?)?;
            Ok((plan, command.settings, command.expect, command.output))
        }
        let (mut plan, settings, expect, output) = match self.what {
            What::Lat(command) => plain(command, Scenario::Lat),
            What::Bw(command) => plain(command, Scenario::Bw),
            What::Run(command) => command
                .cases
                .plan(command.settings)
                .map(|(plan, settings)| (plan, settings, command.expect, command.output)),
            What::Accept(command) => return command.run(self.fabric),
        }?;
        if let Some(other) = plan.cases.iter().find(|case| !matches!(case.scenario, Scenario::Lat | Scenario::Bw)) {
            return Err(usage!("a mesh runs lat and bw, not {}; choose those cases with --filter", other.scenario));
        }
        if settings.peer == Some(PeerProgram::Perftest) {
            return Err(usage!("every rank of a mesh is rdmabench; leave out --peer"));
        }
        if plan.cases.iter().any(|case| case.params.load.background.is_some() && case.params.length.iters.is_some()) {
            return Err(usage!(
                "each flow's background ends with its case, so all must end together; give --duration in place of --iters"
            ));
        }
        plan.expect(&expect.expect);
        settings.soak.apply(&mut plan)?;
        let pattern = self.fabric.pattern.unwrap_or(Pattern::Pairs);
        let job = Job::Measure { pattern, tolerance: self.fabric.tolerance };
        let config = self.fabric.config(job, plan, settings.connection)?;
        if config.membership.rank > 0 {
            return config.take_part();
        }
        let mut journal = output.journal()?;
        let mut live = settings.soak.live(&output)?;
        let ending = config.coordinate(&mut journal, &mut live);
        let printed = live.end(&journal.report);
        ending.and(printed)
    }
}

impl AcceptEverywhere {
    fn run(mut self, fabric: Fabric) -> Result<()> {
        if fabric.pattern.is_some() {
            return Err(usage!(
                "mesh accept chooses its own pairs; leave out --pattern, or give --thorough for every pair"
            ));
        } else if self.connection.device.device.as_ref().is_some_and(|name| name.contains(',')) {
            return Err(usage!(
                "mesh accept takes one process for each host; list its devices in --rails, and not in -d"
            ));
        } else if self.connection.device.device.is_none() {
            self.connection.rails.get_or_insert(RailChoice::All);
        }
        let membership = fabric.membership();
        let is_coordinator = membership.as_ref().map_or(true, |membership| membership.rank == 0);
        let acceptance = self.options.fabric(fabric.tolerance, is_coordinator)?;
        if self.options.dry_run {
            let listed = fabric.ranks.or(acceptance.topology.as_ref().map(|tree| tree.hosts() as u32));
            let as_listed = |ranks| Fabric { rank: Some(0), ranks: Some(ranks), ..fabric }.membership();
            let ranks = membership.or_else(|error| listed.map_or(Err(error), as_listed))?.ranks;
            self.options.check_size(ranks)?;
            return if is_coordinator { console::print(&preview(&acceptance, ranks)) } else { Ok(()) };
        }
        self.options.check_size(membership?.ranks)?;
        let plan = acceptance.acceptance.plan()?;
        let config = fabric.config(Job::Accept(Box::new(acceptance)), plan, self.connection)?;
        if !is_coordinator {
            return config.take_part();
        }
        self.options.check_exclude_file(self.output.json.as_deref())?;
        let mut journal = self.output.journal()?;
        let mut live = self.output.live();
        let ending = config.coordinate(&mut journal, &mut live);
        // An unfinished run's suspects have not been retested.
        let verdict = journal.report.verdict.as_ref().filter(|_| journal.report.complete);
        let written = verdict.map_or(Ok(()), |verdict| self.options.write_exclude_file(verdict));
        let printed = live.end(&journal.report);
        written.and(ending).and(printed)
    }
}
