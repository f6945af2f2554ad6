//! Arguments and printing.

mod accept;
mod attached;
mod background_writer;
mod check;
mod compare;

mod conformance;
mod devices;
mod format;
mod history;
mod import;
mod live;
mod manual;
mod measure;
mod mesh;
mod mesh_accept;
mod metrics_server;
mod perftest;
mod run;
mod serve;
mod show;
mod soak;
mod topology;
mod tune;

use std::ffi::OsString;
use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use self::measure::Measure;
#[cfg(any(test, feature = "internals"))]
pub use self::measure::RunSettings;
use model::error::Result;
use model::plan::Scenario;
use model::plan::load::{CapacityOptions, LoadOptions};
use model::plan::mix::BandwidthOptions;
use model::plan::options::TransferOptions;
use model::plan::workload::options::{CopyOptions, FailoverOptions, GetputOptions, MigrateOptions};
use model::report::Report;
use render::console;

const VERSION: &str = concat!(env!("CARGO_PKG_VERSION"), " (commit ", env!("RDMABENCH_COMMIT"), ")");
const EXAMPLES: &str = "\
Examples:
  rdmabench serve                                on one host
  rdmabench check node1                          on the other
  rdmabench accept node1                         PASS or FAIL
  rdmabench lat send node1
  rdmabench bw write node1 -s 64..1M --json r.json
  rdmabench bw write --local -d shm              with no RDMA at all

Exit status: 0 success; 1 a run failed; 2 wrong usage or a bad input file;
3 a regression, a FAIL, or a limit or objective not met; 130 interrupted.";

/// Measures the latency and bandwidth of RDMA links
#[derive(Parser)]
#[command(name = "rdmabench", version = VERSION, after_help = EXAMPLES, max_term_width = 120)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Wait for clients, which send the plan
    Serve(serve::Serve),
    /// Is this path healthy? If not, why?
    Check(check::Check),
    /// Is this link fit for service? Ends in PASS or FAIL
    Accept(accept::Accept),
    /// Measure latency, one message at a time
    Lat(Measure<TransferOptions>),
    /// Measure bandwidth with a full queue, and latency under that load
    Bw(Measure<BandwidthOptions>),
    /// Offer messages at a steady rate, and measure latency from when each was due
    Load(Measure<LoadOptions>),
    /// Find the highest rate that meets a latency objective
    Capacity(Measure<CapacityOptions>),
    /// Find the settings that give the highest rate, and the cheapest that come near it
    Tune(tune::Tune),
    /// Run a suite of cases into one report
    Run(run::RunArgs),
    /// Workload: migrate a virtual machine's memory
    Migrate(Measure<MigrateOptions>),
    /// Workload: get or put advertised buffers, against a plain send
    Getput(Measure<GetputOptions>),
    /// Workload: copy a file, or bytes, through a ring of slots
    Copy(Measure<CopyOptions>),
    /// Workload: replicate each round, and wait for a quorum
    Quorum(measure::Replicate),
    /// Workload: move write permission to a new leader
    Failover(Measure<FailoverOptions>),
    /// Test many hosts at once, under srun, mpirun or Kubernetes
    Mesh(Box<mesh::MeshArgs>),
    /// List this host's ports, GIDs and limits
    Devices(devices::Devices),
    /// Try each way to post on one port, against the rules that the measurements rely on
    Conformance(conformance::Conformance),
    /// Print a saved report
    Show(show::Show),
    /// Tell whether a report has regressed from a baseline
    Compare(compare::Compare),
    /// Find the steps and the drift in many reports, and the first bad one
    History(history::HistoryArgs),
    /// Turn perftest's output into a report
    Import(import::Import),
    /// Take perftest's command line, and print its layout
    Perftest(perftest::Perftest),
    /// Print shell completions
    Completions(manual::Completions),
    /// Print the man page
    Man(manual::Man),
    /// Print the JSON Schema of reports
    Schema,
}

impl Command {
    fn run(self) -> Result<()> {
        match self {
            Self::Serve(serve) => serve.run(),
            Self::Lat(measure) => measure.run(Scenario::Lat),
            Self::Bw(measure) => measure.run(Scenario::Bw),
            Self::Load(measure) => measure.run(Scenario::Load),
            Self::Capacity(measure) => measure.run(Scenario::Capacity),
            Self::Migrate(measure) => measure.run(Scenario::Migrate),
            Self::Getput(measure) => measure.run(Scenario::Getput),
            Self::Copy(measure) => measure.run(Scenario::Copy),
            Self::Failover(measure) => measure.run(Scenario::Failover),
            Self::Quorum(replicate) => replicate.run(),
            Self::Devices(devices) => devices.run(),
            Self::Conformance(conformance) => conformance.run(),
            Self::Show(show) => show.run(),
            Self::Run(run) => run.run(),
            Self::Compare(compare) => compare.run(),
            Self::History(history) => history.run(),
            Self::Tune(tune) => tune.run(),
            Self::Check(check) => check.run(),
            Self::Accept(accept) => accept.run(),
            Self::Import(import) => import.run(),
            Self::Perftest(perftest) => perftest.run(),
            Self::Completions(completions) => completions.run(),
            Self::Man(man) => man.run(),
            Self::Mesh(mesh) => mesh.run(),
            Self::Schema => console::print_verbatim(&Report::json_schema()),
        }
    }
}

#[cfg(any(test, feature = "internals"))]
impl Cli {
    /// What this command line would measure.
    pub fn cases(&self) -> Vec<model::plan::Case> {
        let cases = match &self.command {
            Command::Lat(measure) => measure.cases(Scenario::Lat),
            Command::Bw(measure) => measure.cases(Scenario::Bw),
            Command::Load(measure) => measure.cases(Scenario::Load),
            Command::Capacity(measure) => measure.cases(Scenario::Capacity),
            Command::Migrate(measure) => measure.cases(Scenario::Migrate),
            Command::Getput(measure) => measure.cases(Scenario::Getput),
            _ => Ok(Vec::new()),
        };
        cases.unwrap_or_default()
    }
}

/// A word that is refused is quoted in the error, and may be a file's name with any bytes in it.
fn parse(words: &[OsString]) -> Cli {
    let has_mix_file = words.iter().any(|word| word.to_string_lossy().split('=').next() == Some("--mix-file"));
    let lacks_op = has_mix_file && Cli::command().try_get_matches_from(words).is_err_and(|error| is_about_op(&error));
    let command = || if lacks_op { without_positional_op(Cli::command()) } else { Cli::command() };
    let parsed = command().try_get_matches_from(words).and_then(|matches| Cli::from_arg_matches(&matches));
    parsed.unwrap_or_else(|error| {
        let harmless = words.iter().map(|word| model::units::printable(&word.to_string_lossy()));
        command().try_get_matches_from(harmless).err().unwrap_or(error).exit()
    })
}

fn is_about_op(error: &clap::Error) -> bool {
    error.get(clap::error::ContextKind::InvalidArg).is_some_and(|operand| operand.to_string() == "[OP]")
}

/// With `--mix-file`, a first operand that is no verb is the host.
fn without_positional_op(command: clap::Command) -> clap::Command {
    let takes_one = command.get_arguments().any(|option| option.get_id() == "mix_file");
    match takes_one {
        true => command.mut_arg("op", |op| op.long("op").hide(true)),
        false => command.mut_subcommands(without_positional_op),
    }
}

pub fn main() -> ExitCode {
    model::notes::listen(console::note);
    model::output::stream::give_up_when(|| device::host::signals::check().is_err());
    device::host::locked_memory::raise_limit();
    let words: Vec<_> = std::env::args_os().collect();
    let ending = match words.first().and_then(|name| ::perftest::called_as(name.as_ref())) {
        Some(program) => ::perftest::run(program, &words[1..]),
        None => parse(&words).command.run(),
    };
    match ending {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            if !error.message().is_empty() {
                console::note(&format!("error: {error}"));
            }
            ExitCode::from(error.exit_status())
        }
    }
}

#[cfg(test)]
mod tests {
    use clap::{CommandFactory, Parser};
    use device::host::heap::CountingAllocator;

    #[global_allocator]
    static ALLOCATOR: CountingAllocator = CountingAllocator;

    #[test]
    fn a_measured_window_allocates_nothing() {
        let long_mix = model::units::join(
            (1..=1000).map(|row| format!("{}:{row}:{row}", ["read", "write", "send"][row % 3])),
            "+",
        );
        let commands = [
            "bw send,read,write,write-imm,fetch-add",
            "bw send,write --verify -b -q 3 -l 4 --threads 2 -s 1K",
            "bw send -c ud --wait event",
            "load read:4K:2+send:64 --rate 100k -b",
            "lat send,read,write,write-imm --verify",
            &format!("load {long_mix} --rate 100k"),
            &format!("bw {long_mix} -l 4"),
        ];
        for command in commands {
            let line = format!("rdmabench {command} --local -d shm -D 20ms");
            super::Cli::parse_from(line.split(' ')).command.run().unwrap();
        }
        assert!(CountingAllocator::windows() >= 24);
        assert_eq!(CountingAllocator::allocations_in_windows(), 0);
    }

    #[test]
    fn the_usage_page_names_every_option_of_the_measuring_commands() {
        let page = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/docs/usage.md")).unwrap();
        let words: Vec<_> = page.split(|c: char| !c.is_alphanumeric() && c != '-').collect();
        let cli = super::Cli::command();
        let measuring =
            ["lat", "bw", "load", "capacity", "tune", "run", "migrate", "getput", "copy", "quorum", "failover"];
        for name in measuring {
            let flags = cli.find_subcommand(name).unwrap().get_arguments().filter_map(clap::Arg::get_long);
            let missing: Vec<_> = flags.filter(|flag| !words.contains(&format!("--{flag}").as_str())).collect();
            assert!(missing.is_empty(), "docs/usage.md leaves out these options of {name}: {missing:?}");
        }
    }

    #[test]
    fn no_two_options_clash() {
        super::Cli::command().debug_assert();
    }
}
