//! `mesh`

use std::time::Duration;

use clap::{Args, Subcommand};
use device::host::launcher::{self, Membership};
use device::host::{facts, signals};
use link::control::Address;
use model::error::{Result, usage};
use model::hardware::RailChoice;
use model::plan::collective::options::CollectiveOptions;
use model::plan::kv::KvOptions;
use model::plan::load::LoadOptions;
use model::plan::mix::BandwidthOptions;
use model::plan::options::{CaseOptions, TransferOptions};
use model::plan::{ExpectOptions, Pattern, Plan, Scenario};
use model::units::{parse_duration, parse_percent};
use render::console;
use run::drive;
use run::group::{ClientConfig, MeshConfig, Ranks, Target, take_part};
use run::strategy::PatternSweep;

use super::collective::{self, CollectiveArgs};
use super::measure::{ConnectionArgs, Output, PeerProgram, RunSettings};
use super::mesh_accept::{MeshAcceptOptions, preview};
use super::run::SuiteChoice;
use crate::cli::mesh_accept::save_host_list;

/// A launcher may take minutes to pull an image or to run a prolog.
const USUAL_JOIN_TIMEOUT: Duration = Duration::from_secs(300);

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
    /// Latency between the ranks at a steady rate, which each flow is offered
    Load(Everywhere<LoadOptions>),
    /// A paged KV cache between the ranks
    Kv(Everywhere<KvOptions>),
    /// NCCL's traffic on the bare network: its bus bandwidth, and the hop that limits it
    Collective(WithRings<CollectiveOptions>),
    /// A suite of lat, bw, load, kv and collective cases
    Run(WithRings<SuiteChoice>),
}

#[derive(Args)]
struct WithRings<A: Args> {
    #[command(flatten)]
    everywhere: Everywhere<A>,
    #[command(flatten)]
    rings: CollectiveArgs,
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
    /// The number of ranks, likewise or with --local
    #[arg(long, global = true, value_name = "N")]
    ranks: Option<u32>,
    /// Run all the ranks in this process
    #[arg(long, global = true, conflicts_with_all = ["coordinator", "rank"])]
    local: bool,
    /// Wait this long for the coordinator, its name, and each further rank [default: 5min, or a --timeout that is given]
    #[arg(long, global = true, value_parser = parse_duration, value_name = "TIME")]
    join_timeout: Option<Duration>,
}

impl Fabric {
    fn membership(&self) -> Result<Membership> {
        let launcher = launcher::of_this_process();
        let rank = self.rank.or(launcher.completion_index());
        let given = rank.zip(self.ranks).map(|(rank, ranks)| Membership { rank, ranks, place_on_host: None });
        let membership = match (self.local, self.ranks) {
            (true, None) => return Err(usage!("--local needs the number of ranks; give --ranks N")),
            (true, Some(ranks)) => Some(Membership { rank: 0, ranks, place_on_host: None }),
            (false, _) if self.rank.or(self.ranks).is_some() => given,
            (false, _) => launcher.membership(),
        };
        match (membership, self.pattern.unwrap_or(Pattern::Pairs).most_ranks()) {
            (None, _) if launcher.completion_index().is_some() => {
                Err(usage!("Kubernetes does not tell a pod how many there are; give the Job's completions as --ranks"))
            }
            (None, _) => Err(usage!(
                "start a mesh with srun or mpirun, give each process both --rank and --ranks, or run all in one with --local --ranks N"
            )),
            (Some(Membership { ranks, .. }), most) if !(2..=most).contains(&ranks) => {
                Err(usage!("this pattern takes from 2 to {most} ranks, not {ranks}"))
            }
            (Some(Membership { rank, ranks, .. }), _) if rank >= ranks => {
                Err(usage!("rank {rank} is not below the {ranks} ranks"))
            }
            (Some(membership), _) => Ok(membership),
        }
    }

    /// Also readies this process to be a rank. `job` is equal among ranks that are to do the same with the plan.
    fn config(self, job: &str, plan: &Plan, mut connection: ConnectionArgs) -> Result<MeshConfig> {
        if connection.server_device.is_some() {
            return Err(usage!(
                "in a mesh each rank serves on the device that it sends from; use -d in place of --server-device"
            ));
        }
        let membership = self.membership()?;
        let (mut coordinator, mut local_devices) = (None, Vec::new());
        if !self.local {
            let named = self.coordinator.or_else(|| Address::parse(&launcher::of_this_process().first_node()?).ok());
            coordinator = Some(
                named
                    .ok_or_else(|| usage!("say where rank 0 runs, with --coordinator HOST"))?
                    .with_port(connection.port)?,
            );
            connection.device.device =
                connection.device.device.map(|list| own_device(&list, membership)).transpose()?;
        } else if let Some(list) = connection.device.device.take() {
            local_devices.extend(list.split(',').map(String::from));
        }
        if self.local && connection.rails.is_some() && !local_devices.is_empty() {
            return Err(usage!("--rails chooses the devices at both ends; leave out -d"));
        }
        let join_timeout = self.join_timeout.or(connection.timeout).unwrap_or(USUAL_JOIN_TIMEOUT);
        let ClientConfig { mut selection, token, timeout, .. } =
            connection.client_config(Vec::from_iter(self.local.then_some(Target::Local)))?;
        selection.probing = plan.probing();
        facts::raise_file_limit();
        signals::catch()?;
        let Membership { rank, ranks, .. } = membership;
        Ok(MeshConfig {
            rank,
            ranks,
            coordinator,
            join_timeout,
            timeout,
            token,
            plan_key: format!("{ranks} {job} {} {}", plan.digest(), selection.rails.is_some()),
            plan_source: if plan.has_collectives() { "options or NCCL_IB_ variables" } else { "options" },
            selection,
            local_devices,
            listed_cpus: plan.cases.iter().map(|case| case.params.run.cpus.clone()).find(|listed| !listed.is_empty()),
        })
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
        let mut rings = CollectiveArgs::default();
        let (mut plan, settings, expect, output) = match self.what {
            What::Lat(command) => plain(command, Scenario::Lat),
            What::Bw(command) => plain(command, Scenario::Bw),
            What::Load(command) => plain(command, Scenario::Load),
            What::Kv(command) => plain(command, Scenario::Kv),
            What::Collective(command) => {
                rings = command.rings;
                plain(command.everywhere, Scenario::Collective)
            }
            What::Run(WithRings { everywhere: Everywhere { cases, settings, expect, output }, rings: given }) => {
                rings = given;
                cases.plan(settings).map(|(plan, settings)| (plan, settings, expect, output))
            }
            What::Accept(command) => return command.run(self.fabric),
        }?;
        if let Some(other) =
            plan.cases.iter().find(|case| case.scenario.is_workload() || case.scenario == Scenario::Capacity)
        {
            return Err(usage!(
                "a mesh runs lat, bw, load, kv and collectives, not {}; choose those cases with --filter",
                other.scenario
            ));
        }
        if settings.peer == Some(PeerProgram::Perftest) {
            return Err(usage!("every rank of a mesh is rdmabench; leave out --peer"));
        }

        plan.expect(&expect.expect);
        settings.soak.apply(&mut plan)?;
        rings.check(&plan, &output)?;
        let has_only_rings = plan.cases.iter().all(|case| case.params.is_collective());
        let pattern = self.fabric.pattern.unwrap_or(if has_only_rings { Pattern::Ring } else { Pattern::Pairs });
        let tolerance = self.fabric.tolerance;
        let mut config = self.fabric.config(&format!("{pattern:?}"), &plan, settings.connection)?;
        if plan.has_collectives() {
            let names_devices = config.selection.device.is_some() || !config.local_devices.is_empty();
            collective::choose_ports(&mut plan, &mut config.selection, names_devices, config.rank == 0)?;
        }
        if let (1.., Some(coordinator)) = (config.rank, &config.coordinator) {
            return take_part(&config, coordinator);
        }
        let mut sweep = PatternSweep { plan: &plan, pattern, tolerance, topology: rings.topology()? };
        let mut journal = output.journal()?;
        let mut live = settings.soak.live(&output)?;
        if rings.imitates_nccl_tests() {
            live = live.in_the_layout_of_nccl_tests();
        }
        let ending =
            Ranks::gather(&config).and_then(|mut ranks| drive(&mut ranks, &mut sweep, &mut journal, &mut live));
        live.end(&mut journal, ending)
    }
}

impl AcceptEverywhere {
    fn run(mut self, fabric: Fabric) -> Result<()> {
        if self.connection.device.device.as_ref().is_some_and(|name| name.contains(',')) {
            return Err(usage!(
                "mesh accept takes one process for each host; list its devices in --rails, and not in -d"
            ));
        } else if self.connection.device.device.is_none() {
            self.connection.rails.get_or_insert(RailChoice::All);
        }
        let membership = fabric.membership();
        let is_coordinator = membership.as_ref().map_or(true, |membership| membership.rank == 0);
        let mut acceptance =
            self.options.fabric(fabric.tolerance, is_coordinator, fabric.local, self.connection.rails.as_ref())?;
        if self.options.dry_run {
            let listed = fabric.ranks.or(acceptance.topology.as_ref().and_then(|tree| Some(tree.hosts()? as u32)));
            if let (Err(_), None, Some(_)) = (&membership, listed, &acceptance.topology) {
                return Err(usage!(
                    "the --topology file has all hosts under one switch, and does not count them; give --ranks N"
                ));
            }
            let as_listed = |ranks| Fabric { rank: Some(0), ranks: Some(ranks), ..fabric }.membership();
            let ranks = membership.or_else(|error| listed.map_or(Err(error), as_listed))?.ranks;
            self.options.check_size(ranks)?;
            return if is_coordinator { console::print(&preview(&acceptance, ranks)) } else { Ok(()) };
        }
        self.options.check_size(membership?.ranks)?;
        let plan = acceptance.acceptance.plan()?;
        let mut config = fabric.config(&acceptance.acceptance.key(), &plan, self.connection)?;
        config.selection.probing = acceptance.acceptance.probing()?;
        if let (1.., Some(coordinator)) = (config.rank, &config.coordinator) {
            return take_part(&config, coordinator);
        }
        let mut journal = self.output.journal()?;
        let exclude_file = self.options.claim_exclude_file()?;
        let mut live = self.output.live();
        let ending =
            Ranks::gather(&config).and_then(|mut ranks| drive(&mut ranks, &mut acceptance, &mut journal, &mut live));
        let mut written = Ok(());
        if let (Some(file), Some(verdict), true) = (exclude_file, &journal.report.verdict, acceptance.has_retested) {
            written = save_host_list(&file, &verdict.hosts_to_drain, &journal.report.hosts);
        }
        written.and(live.end(&mut journal, ending))
    }
}
