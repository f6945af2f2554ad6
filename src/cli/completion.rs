//! `completions`. A shell asks this program at each Tab, so that it can offer this host's devices.

use clap::{Arg, Args, Command, ValueHint};
use clap_complete::env::Shells;
use clap_complete::{ArgValueCandidates, ArgValueCompleter, CompleteEnv, CompletionCandidate, PathCompleter, Shell};
use model::error::{Result, failed};
use model::hardware::{Api, Opcode, Transport, shm};
use model::plan::suite::built_in_names;
use render::console;

use super::help::{self, Length};

const VARIABLE: &str = "RDMABENCH_COMPLETE";
const PROGRAM: &str = "rdmabench";

#[derive(Args)]
pub struct Completions {
    shell: Shell,
}

impl Completions {
    pub fn run(self) -> Result<()> {
        let (shells, mut script) = (Shells::builtins(), Vec::new());
        let shell = shells.completer(&self.shell.to_string()).ok_or_else(|| failed!("{} is not known", self.shell))?;
        shell
            .write_registration(VARIABLE, PROGRAM, PROGRAM, PROGRAM, &mut script)
            .map_err(|error| failed!("cannot write the script: {error}"))?;
        console::print_verbatim(&String::from_utf8_lossy(&script))
    }
}

/// Ends the process, if a shell is asking.
pub fn answer_a_shell() {
    CompleteEnv::with_factory(|| with_values(help::command(Length::Long))).var(VARIABLE).complete();
}

fn with_values(command: Command) -> Command {
    command.mut_args(offer_values).mut_subcommands(with_values)
}

fn candidates(names: impl IntoIterator<Item = impl ToString>) -> Vec<CompletionCandidate> {
    names.into_iter().map(|name| CompletionCandidate::new(name.to_string())).collect()
}

fn devices(other: &'static str) -> ArgValueCandidates {
    let names = || device::verbs::device_names().unwrap_or_default();
    ArgValueCandidates::new(move || candidates(names().into_iter().chain([other.into()])))
}

fn suites(typed: &std::ffi::OsStr) -> Vec<CompletionCandidate> {
    use clap_complete::engine::ValueCompleter;
    let built_in = built_in_names();
    let mut all = candidates(built_in.split(", ").filter(|name| name.starts_with(&*typed.to_string_lossy())));
    all.extend(PathCompleter::any().filter(|path| path.extension().is_some_and(|it| it == "toml")).complete(typed));
    all
}

fn offer_values(option: Arg) -> Arg {
    match option.get_id().as_str() {
        "op" => option.add(ArgValueCandidates::new(|| candidates(Opcode::ALL))),
        "transport" => option.add(ArgValueCandidates::new(|| candidates(Transport::ALL))),
        "api" => option.add(ArgValueCandidates::new(|| candidates(Api::ALL))),
        "words" => option.add(ArgValueCandidates::new(|| candidates(perftest::Program::all()))),
        "device" | "server_device" => option.add(devices(shm::NAME)),
        "rails" => option.add(devices("all")),
        "suite" => option.add(ArgValueCompleter::new(suites)),
        "hosts" => option.value_hint(ValueHint::Hostname),
        _ => option,
    }
}
