//! `mesh accept`: its own options, its preview, and its list of hosts to drain.

use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::Args;
use judge::acceptance::limits_in_words;
use judge::fabric::{MOST_RETESTS, Strategy, blind_spots};
use model::error::{Result, failed, usage};
use model::file;
use model::hardware::RailChoice;
use model::plan::acceptance::AcceptOptions;
use model::plan::topology::Topology;
use model::report::Verdict;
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
    /// Slurm's topology.conf: also test the uplinks, name switches, and measure the bisection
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
        Ok(FabricAcceptance {
            lists_rails: matches!(rails, Some(RailChoice::Devices(_))),
            shares_one_host,
            acceptance: self.options.acceptance(USUAL_DURATION)?,
            strategy: Strategy { tolerance, is_thorough: self.thorough, seed: self.seed },
            topology: self.topology.as_deref().filter(|_| is_coordinator).map(Topology::read).transpose()?,
        })
    }

    pub fn check_size(&self, ranks: u32) -> Result<()> {
        if self.thorough && ranks > MOST_THOROUGH_RANKS {
            return Err(usage!(
                "--thorough takes at most {MOST_THOROUGH_RANKS} hosts, not {ranks}; run it on parts of the fabric"
            ));
        }
        Ok(())
    }

    /// Fails now if the list could not be written later. Call this once the inputs have been read.
    pub fn check_exclude_file(&self, report: Option<&Path>) -> Result<()> {
        let Some(path) = &self.exclude_file else { return Ok(()) };
        if file::is_input(path) || report.is_some_and(|report| file::is_same(report, path)) {
            return Err(usage!(
                "--exclude-file would replace {}, which this command uses; name another",
                path.display()
            ));
        }
        file::check_replaceable(path).map_err(|error| unwritable(path, &error))
    }

    pub fn write_exclude_file(&self, verdict: &Verdict) -> Result<()> {
        let Some(path) = &self.exclude_file else { return Ok(()) };
        let lines: String = verdict.hosts_to_drain.iter().map(|name| printable(name) + "\n").collect();
        file::replace(path, lines.as_bytes()).map_err(|error| unwritable(path, &error))
    }
}

fn unwritable(path: &Path, error: &std::io::Error) -> model::error::Error {
    failed!(
        "cannot write {} ({}); make room or the folder, or give --exclude-file another path",
        path.display(),
        error.kind()
    )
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
