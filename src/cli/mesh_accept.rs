//! `mesh accept`: its own options, its preview, and its list of hosts to drain.

use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use judge::acceptance::limits_in_words;
use judge::fabric::{MOST_RETESTS, Strategy, blind_spots};
use model::error::{Result, usage};
use model::hardware::RailChoice;
use model::output::{OutputFile, OutputKind};
use model::plan::acceptance::AcceptOptions;
use model::plan::topology::Topology;
use model::report::Host;
use model::units::{format_duration, printable};
use run::strategy::FabricAcceptance;

const USUAL_DURATION: Duration = Duration::from_secs(1);
/// The coordinator keeps a reading of every pair.
const MOST_THOROUGH_RANKS: u32 = 512;

#[derive(Args)]
pub struct MeshAcceptOptions {
    #[command(flatten)]
    options: AcceptOptions,
    /// Try every pair of hosts, and not just a few
    #[arg(long, help_heading = "Mesh")]
    thorough: bool,
    /// Slurm's topology.conf or topology.yaml: also test the uplinks, name switches, and measure the bisection
    #[arg(long, value_name = "FILE", help_heading = "Mesh")]
    topology: Option<PathBuf>,
    /// Write the hosts to drain here, one a line
    #[arg(long, value_name = "FILE", help_heading = "Mesh")]
    exclude_file: Option<PathBuf>,
    /// Seeds the choice of partners
    #[arg(long, value_name = "N", default_value = "1", help_heading = "Mesh")]
    seed: u64,
    /// Say what would run and for how long, without running it; needs no launcher, given --ranks or --topology
    #[arg(long, help_heading = "Mesh")]
    pub dry_run: bool,
}

impl MeshAcceptOptions {
    /// Only rank 0 needs the topology, which other hosts may not have.
    pub fn fabric(
        &self,
        tolerance: Option<f64>,
        is_coordinator: bool,
        shares_one_host: bool,
        rails: Option<&RailChoice>,
    ) -> Result<FabricAcceptance> {
        let mut acceptance = self.options.acceptance(USUAL_DURATION)?;
        acceptance.names_ports = rails != Some(&RailChoice::All);
        Ok(FabricAcceptance {
            lists_rails: matches!(rails, Some(RailChoice::Devices(_))),
            shares_one_host,
            has_retested: false,
            acceptance,
            strategy: Strategy { tolerance, is_thorough: self.thorough, seed: self.seed },
            topology: self.topology.as_deref().filter(|_| is_coordinator).map(Topology::read).transpose()?,
        })
    }

    pub fn claim_exclude_file(&self) -> Result<Option<OutputFile>> {
        let claim = |path| OutputFile::claim("--exclude-file", path, OutputKind::HostList);
        self.exclude_file.as_deref().map(claim).transpose()
    }

    pub fn check_size(&self, ranks: u32) -> Result<()> {
        if self.thorough && ranks > MOST_THOROUGH_RANKS {
            return Err(usage!(
                "--thorough takes at most {MOST_THOROUGH_RANKS} hosts, not {ranks}; run it on parts of the fabric"
            ));
        }
        Ok(())
    }
}

pub fn preview(FabricAcceptance { acceptance, strategy, topology, .. }: &FabricAcceptance, hosts: u32) -> String {
    let rounds = strategy.rounds_for(hosts);
    let tiers = topology.as_ref().map_or(0, Topology::tiers) as u32;
    let leaves = topology.as_ref().map_or(0, |tree| tree.switches.len()) as u32;
    let fewest = 2 * rounds + tiers * 2 * strategy.rounds_for(leaves) + if topology.is_some() { 2 } else { 0 };
    let most = fewest + (1 + tiers) * MOST_RETESTS;
    let time = |steps: u32| {
        format_duration(Duration::from_secs(acceptance.step_time().saturating_mul(steps).as_secs_f64().ceil() as u64))
    };
    let switches = match (topology, tiers) {
        (None, _) => String::new(),
        (_, 0) => "Then the bisection is measured.\n".into(),
        (_, 1) => "The uplinks of the leaves are tested likewise, and then the bisection is measured.\n".into(),
        _ => format!(
            "The uplinks of {tiers} tiers of switches are tested likewise, and then the bisection is measured.\n"
        ),
    };
    format!(
        "{hosts} hosts would run {rounds} rounds, each one way and then the other, on all their rails at once. Suspects then get \
         up to {MOST_RETESTS} retests.\n{switches}That is {fewest} to {most} steps, or about {} to {}.\nLimits: {}.\n{}\n",
        time(fewest),
        time(most),
        limits_in_words(acceptance),
        blind_spots(acceptance, strategy, topology.is_some())
    )
}

/// Any list of words looks like one of hosts. So a name with no digit in it must be that of a host of this mesh.
pub fn save_host_list(file: &OutputFile, names: &[String], hosts: &[Host]) -> Result<()> {
    let old =
        if file.has_contents() { std::fs::read_to_string(file.path()).unwrap_or_default() } else { String::new() };
    let is_known = |name: &str| names.iter().chain(hosts.iter().filter_map(Host::name)).any(|known| known == name);
    if let Some(word) = old.split_whitespace().find(|word| !word.contains(char::is_numeric) && !is_known(word)) {
        let path = file.path().display();
        return Err(usage!(
            "--exclude-file would replace {path}, whose {word} is no host here; remove it, or name another"
        ));
    }
    file.save(String::from_iter(names.iter().map(|name| printable(name) + "\n")).as_bytes())
}
