//! Where each option applies. Commands share groups of options, and this says which of a group's are not for which
//! command. Both its help and its refusal follow from that.

use clap::parser::ValueSource;
use clap::{ArgMatches, Command};
use model::error::{Result, usage};

struct Scope {
    /// By their keys.
    options: &'static [&'static str],
    commands: &'static [&'static str],
    /// Otherwise `commands` are the ones that do not take them.
    are_takers: bool,
    /// A value that asks for nothing, and so is taken anywhere.
    idle_value: Option<&'static str>,
    remedy: &'static str,
}

impl Scope {
    const fn new(options: &'static [&'static str], commands: &'static [&'static str], remedy: &'static str) -> Self {
        Self { options, commands, are_takers: true, idle_value: None, remedy }
    }

    const fn except(self, idle_value: &'static str) -> Self {
        Self { idle_value: Some(idle_value), ..self }
    }
}

/// An option that is not here applies wherever it is declared.
const SCOPES: [Scope; 11] = [
    Scope { are_takers: false, ..Scope::new(&["flow_label"], &["monitor"], "it takes its --paths in turn") }
        .except("spread"),
    Scope {
        are_takers: false,
        ..Scope::new(&["cpu", "rdma_cm"], &["setup"], "it pins no thread, and has a step for rdma_cm")
    },
    Scope::new(&["peer"], &["lat", "bw", "run"], "a stock perftest can be the far end of only lat and bw")
        .except("rdmabench"),
    Scope::new(
        &["interval", "jsonl", "prometheus"],
        &[
            "lat",
            "bw",
            "load",
            "run",
            "mesh lat",
            "mesh bw",
            "kv",
            "mesh kv",
            "mesh load",
            "mesh collective",
            "mesh run",
            "monitor",
        ],
        "a soak is for lat, bw, load, kv and collectives",
    ),
    Scope::new(
        &["keep_going"],
        &["lat", "bw", "load", "run", "mesh lat", "mesh bw", "kv", "mesh kv", "mesh load", "mesh run"],
        "only a soak of lat, bw, load or kv can go on after a failure",
    ),
    Scope::new(&["gap"], &["lat", "run", "mesh lat", "mesh run"], "it is for lat; pace others with `load --rate`"),
    Scope::new(
        &["post_list", "signal_every"],
        &[
            "lat", "bw", "tune", "run", "migrate", "getput", "copy", "quorum", "mesh lat", "mesh bw", "kv", "mesh kv",
            "mesh run",
        ],
        "an open loop posts each message when it is due, and times them all",
    )
    .except("1"),
    Scope::new(
        &["iters"],
        &[
            "lat",
            "bw",
            "load",
            "tune",
            "run",
            "getput",
            "quorum",
            "failover",
            "setup",
            "mesh lat",
            "mesh bw",
            "kv",
            "mesh kv",
            "mesh load",
            "mesh collective",
            "mesh run",
        ],
        "it tries each rate for a time; give --duration in place of --iters",
    ),
    Scope::new(
        &["rails"],
        &[
            "accept",
            "lat",
            "bw",
            "load",
            "capacity",
            "tune",
            "run",
            "mesh accept",
            "mesh lat",
            "mesh bw",
            "kv",
            "mesh kv",
            "mesh load",
            "mesh collective",
            "mesh run",
            "monitor",
        ],
        "it runs on one port; use -d in place of --rails, or try every rail with `rdmabench accept`",
    ),
    Scope::new(
        &["server_device"],
        &[
            "check", "accept", "lat", "bw", "load", "capacity", "tune", "run", "migrate", "getput", "copy", "quorum",
            "failover", "setup", "kv",
        ],
        "each rank serves on the device that it sends from; use -d in place of --server-device",
    ),
    Scope::new(
        &["pattern"],
        &["mesh", "mesh lat", "mesh bw", "mesh kv", "mesh load", "mesh run"],
        "it chooses its own pairs; mesh accept takes --thorough for every pair",
    ),
];

/// The scope that keeps this option from this command, if one does.
fn excluding(command: &str, key: &str) -> Option<&'static Scope> {
    SCOPES.iter().find(|scope| scope.options.contains(&key) && scope.commands.contains(&command) != scope.are_takers)
}

/// `name` is as in "mesh bw".
pub fn hide_what_is_not_taken(name: &str, command: Command) -> Command {
    command
        .mut_args(|option| if excluding(name, option.get_id().as_str()).is_some() { option.hide(true) } else { option })
}

pub fn refuse_what_is_not_taken(mut matches: &ArgMatches) -> Result<()> {
    let mut names = Vec::new();
    while let Some((name, inner)) = matches.subcommand() {
        names.push(name);
        matches = inner;
    }
    let name = names.join(" ");
    for key in matches.ids().map(clap::Id::as_str) {
        let Some(scope) = excluding(&name, key) else { continue };
        let mut values = matches.get_raw(key).into_iter().flatten();
        let is_idle = values.all(|value| scope.idle_value.is_some_and(|idle| value.eq_ignore_ascii_case(idle)));
        if matches.value_source(key) == Some(ValueSource::CommandLine) && !is_idle {
            return Err(usage!("`{name}` takes no --{}: {}", key.replace('_', "-"), scope.remedy));
        }
    }
    Ok(())
}
