//! Arguments and printing.

mod accept;
mod admission;
mod attached;
mod background_writer;
mod check;
mod collective;
mod compare;
mod completion;
mod conformance;
mod devices;
mod format;
mod help;
mod history;
mod import;
mod live;
mod manual;
mod measure;
mod mesh;
mod mesh_accept;
mod metrics_server;
mod monitor;
mod perftest;
mod reference;
mod run;
mod scope;
mod serve;
mod show;
mod soak;
mod streams;
mod tips;
mod topology;
mod tune;

use std::ffi::OsString;
use std::process::ExitCode;

use clap::{FromArgMatches, Parser, Subcommand};

use self::help::Length;
use self::measure::Measure;
#[cfg(any(test, feature = "internals"))]
pub use self::measure::RunSettings;
use model::error::{Result, usage};
use model::plan::Scenario;
use model::plan::kv::KvOptions;
use model::plan::load::{CapacityOptions, LoadOptions};
use model::plan::mix::BandwidthOptions;
use model::plan::options::TransferOptions;
use model::plan::workload::options::{CopyOptions, FailoverOptions, GetputOptions, MigrateOptions};
use model::plan::workload::setup::SetupOptions;
use model::report::Report;
use render::console;

const VERSION: &str = concat!(env!("CARGO_PKG_VERSION"), " (commit ", env!("RDMABENCH_COMMIT"), ")");

/// Measures the latency and bandwidth of RDMA links
#[derive(Parser)]
#[command(name = "rdmabench", version = VERSION, max_term_width = 100)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Wait for clients, which send the plan
    Serve(serve::Serve),
    /// Does this link work? If not, why?
    Check(check::Check),
    /// Is this link fit for service? Ends in PASS or FAIL
    Accept(accept::Accept),
    /// Measure latency, one message at a time
    Lat(Measure<TransferOptions>),
    /// Measure bandwidth, with a full queue
    Bw(Measure<BandwidthOptions>),
    /// Measure latency while messages come at a steady rate
    Load(Measure<LoadOptions>),
    /// Find the highest rate that meets a latency objective
    Capacity(Measure<CapacityOptions>),
    /// Find the settings that give the highest rate
    Tune(tune::Tune),
    /// Run a suite of cases into one report
    Run(run::RunArgs),
    /// Move an inference server's paged KV cache
    Kv(Measure<KvOptions>),
    /// Time registering memory and connecting queue pairs
    Setup(Measure<SetupOptions>),
    /// Migrate a virtual machine's memory
    Migrate(Measure<MigrateOptions>),
    /// Get or put advertised buffers, against a plain send
    Getput(Measure<GetputOptions>),
    /// Copy a file, or bytes, through a ring of slots
    Copy(Measure<CopyOptions>),
    /// Replicate each round, and wait for a quorum
    Quorum(measure::Replicate),
    /// Move write permission to a new leader
    Failover(Measure<FailoverOptions>),
    /// Test many hosts at once, under srun, mpirun or Kubernetes
    Mesh(Box<mesh::MeshArgs>),
    /// Probe a fabric lightly, for ever, beside its jobs
    Monitor(monitor::MonitorArgs),
    /// List this host's ports, GIDs and limits
    Devices(devices::Devices),
    /// Check that a port keeps the rules that measurements rely on
    Conformance(conformance::Conformance),
    /// Print a saved report, or plan for a demand from it
    Show(show::Show),
    /// Tell whether a report has regressed from a baseline
    Compare(compare::Compare),
    /// Find the first bad one of many reports
    History(history::HistoryArgs),
    /// Turn perftest's output into a report
    Import(import::Import),
    /// Take perftest's command line, and print its layout
    Perftest(perftest::Perftest),
    /// Print shell completions
    Completions(completion::Completions),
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
            Self::Kv(measure) => measure.run(Scenario::Kv),
            Self::Setup(measure) => measure.run(Scenario::Setup),
            Self::Migrate(measure) => measure.run(Scenario::Migrate),
            Self::Getput(measure) => measure.run(Scenario::Getput),
            Self::Copy(measure) => measure.run(Scenario::Copy),
            Self::Failover(measure) => measure.run(Scenario::Failover),
            Self::Quorum(replicate) => replicate.run(),
            Self::Monitor(monitor) => monitor.run(),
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

impl Cli {
    /// What this command line would measure.
    pub fn cases(&self) -> Vec<model::plan::Case> {
        let cases = match &self.command {
            Command::Lat(measure) => measure.cases(Scenario::Lat),
            Command::Bw(measure) => measure.cases(Scenario::Bw),
            Command::Load(measure) => measure.cases(Scenario::Load),
            Command::Capacity(measure) => measure.cases(Scenario::Capacity),
            Command::Kv(measure) => measure.cases(Scenario::Kv),
            Command::Migrate(measure) => measure.cases(Scenario::Migrate),
            Command::Getput(measure) => measure.cases(Scenario::Getput),
            _ => Ok(Vec::new()),
        };
        cases.unwrap_or_default()
    }
}

/// A word that is refused is quoted in the error, and may be a file's name with any bytes in it.
fn parse(words: &[OsString]) -> Result<Cli> {
    let texts = Vec::from_iter(words.iter().map(|word| word.to_string_lossy().into_owned()));
    let wants_it_short = texts.len() == 1 || texts.iter().any(|word| word == "-h");
    let whole = || help::command(if wants_it_short { Length::Short } else { Length::Long });
    let has_mix_file = texts.iter().any(|word| word.split('=').next() == Some("--mix-file"));
    let lacks_op = has_mix_file && whole().try_get_matches_from(words).is_err_and(|error| is_about_op(&error));
    let command = || if lacks_op { without_positional_op(whole()) } else { whole() };
    let matches = match command().try_get_matches_from(words) {
        Ok(matches) => matches,
        Err(error) => {
            if let Some(tip) = tips::for_perftests_words(texts.get(1..).unwrap_or_default(), &error) {
                return Err(usage!("{tip}"));
            }
            let harmless = texts.iter().map(|word| model::units::printable(word));
            command().try_get_matches_from(harmless).err().unwrap_or(error).exit()
        }
    };
    scope::refuse_what_is_not_taken(&matches)?;
    Cli::from_arg_matches(&matches).map_err(|error| error.exit())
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
    completion::answer_a_shell();
    model::notes::listen(console::note);
    model::output::stream::give_up_when(|| device::host::signals::check().is_err());
    device::host::locked_memory::raise_limit();
    let words: Vec<_> = std::env::args_os().collect();
    let ending = match words.first().and_then(|name| ::perftest::called_as(name.as_ref())) {
        Some(program) => ::perftest::run(program, &words[1..]),
        None => parse(&words).and_then(|cli| cli.command.run()),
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
            "bw read,write -s 4K --access random --regions 3",
            "kv --tokens 100 --tp 8 --requests 2 -q 2",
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
    fn every_command_is_in_a_group() {
        let mut grouped = Vec::from_iter(super::help::GROUPS.iter().flat_map(|(_, names)| *names).copied());
        let top = super::Cli::command();
        let mut all = Vec::from_iter(top.get_subcommands().map(clap::Command::get_name));
        grouped.sort_unstable();
        all.sort_unstable();
        assert_eq!(grouped, all);
    }

    #[test]
    fn no_two_options_clash() {
        super::help::command(super::Length::Long).debug_assert();
    }
}
