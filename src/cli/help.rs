//! `-h`, which fits one screen, and `--help`, which has the rest.

use clap::{Arg, Command, CommandFactory};
use model::units::join;

use super::{Cli, scope};

/// The last two are only named in `-h`.
pub const GROUPS: [(&str, &[&str]); 6] = [
    ("Measure", &["serve", "lat", "bw", "run"]),
    ("Accept or debug", &["check", "accept", "mesh", "monitor", "devices"]),
    ("Plan capacity", &["load", "capacity", "tune"]),
    ("Read reports", &["show", "compare", "history"]),
    ("Model an application", &["kv", "setup", "migrate", "getput", "copy", "quorum", "failover"]),
    ("Other", &["perftest", "import", "conformance", "completions", "man", "schema"]),
];
const GROUPS_IN_FULL: usize = 4;

const EXAMPLES: &str = "\
Examples:
  rdmabench bw write --ssh node1           starts the far end too
  rdmabench lat send node1                 where `rdmabench serve` runs
  rdmabench bw write --local -d shm        with no RDMA at all";
const EXIT_STATUS: &str = "\
Exit status: 0 success; 1 a run failed; 2 wrong usage or a bad input file;
3 a regression, a FAIL, or a limit or objective not met; 130 interrupted.";

/// A command with more options than this has only the common ones in `-h`.
const MOST_OPTIONS: usize = 10;

/// Each has one line of 80 columns.
const COMMON: &[(&str, &str)] = &[
    ("size", "Bytes in a message, as in 64,4K or 2..8M"),
    ("depth", "Messages outstanding on each queue pair"),
    ("signal_every", "Ask for a completion on every Nth"),
    ("qps", "Queue pairs for each thread"),
    ("mtu", "Largest packet payload, 256 to 4096"),
    ("iters", "Measure this many messages"),
    ("duration", "Measure for this long"),
    ("bidirectional", "Run both directions at once"),
    ("verify", "Check the bytes that arrive"),
    ("gpu", "Use GPU memory: cuda or rocm"),
    ("local", "Run all ends in this process"),
    ("ssh", "Start the other end there"),
    ("device", "RDMA device; shm is a simulated one"),
    ("rails", "Use several ports: all, or a list"),
    ("port", "The server's TCP port"),
    ("expect", "A limit, such as 'p99<=10us'"),
    ("json", "Write the report here"),
    ("rate", "As in 100k, 40Gbit/s or 50% of the peak"),
    ("slo", "The latency to stay within, as p99=50us"),
    ("pattern", "pairs, ring, incast, all-to-all or bisection"),
    ("channels", "Rings on each rail"),
    ("gpus_per_host", "The GPUs that each rank stands for"),
    ("layout", "nccl-tests, for that program's table"),
    ("ranks", "The number of ranks, without a launcher"),
    ("filter", "Run only cases with this in their name"),
    ("dry_run", "Say what would run, and for how long"),
    ("resume", "Go on with an interrupted report"),
    ("skip", "Leave out these checks"),
    ("require", "What was ordered, as in rails=8,rate=400"),
    ("topology", "Slurm's topology, with the switches"),
    ("exclude_file", "Write the hosts to drain here"),
    ("memory", "The machine's memory"),
    ("mode", "get or put; in kv, pull or push"),
    ("file", "The file to copy"),
    ("bytes", "Or so many bytes, with no disk"),
    ("replicas", "How many replicas there are"),
    ("quorum", "How many of them a round waits for"),
    ("method", "qp-flags, rereg or reregister"),
    ("bind", "The address to listen on"),
    ("once", "Exit after one client"),
    ("allow", "Admit these addresses with no token"),
    ("clients", "Clients to serve at once"),
];

/// A monitor measures no case and has no server, so the words above would mislead.
const OF_MONITOR: &[(&str, &str)] = &[
    ("peers", "The monitors to probe"),
    ("port", "The TCP port of every monitor"),
    ("prometheus", "Serve metrics there, or keep a textfile"),
    ("jsonl", "Append a line for each interval"),
    ("interval", "How often to write a line or a row"),
    ("duration", "End after this long"),
    ("rails", "Watch only these devices"),
    ("token_file", "The secret that all monitors share"),
];

#[derive(Clone, Copy, PartialEq)]
pub enum Length {
    Short,
    Long,
}

/// What parses a command line, and prints its help.
pub fn command(length: Length) -> Command {
    let top = Cli::command();
    let template = format!("{{about}}\n\n{{usage-heading}} {{usage}}\n\n{}{{after-help}}", groups(&top, length));
    let last =
        if length == Length::Short { "--help has every command, and COMMAND -h its options." } else { EXIT_STATUS };
    for_subcommands("", top.help_template(template).after_help(format!("{EXAMPLES}\n\n{last}")), length)
}

fn groups(top: &Command, length: Length) -> String {
    let mut texts = Vec::new();
    for (place, (title, names)) in GROUPS.into_iter().enumerate() {
        let line = |name: &&str| {
            let about = top.find_subcommand(name).and_then(Command::get_about);
            format!("  {name:<13}{}", about.map(ToString::to_string).unwrap_or_default())
        };
        texts.push(match length {
            Length::Short if place >= GROUPS_IN_FULL => format!("{title}:\n  {}", names.join(", ")),
            _ => format!("{title}:\n{}", join(names.iter().map(line), "\n")),
        });
    }
    texts.join("\n\n")
}

fn for_subcommands(parent: &str, command: Command, length: Length) -> Command {
    // Each gets its own copy of these, so that it can hide them.
    let globals = Vec::from_iter(command.get_arguments().filter(|option| option.is_global_set()).cloned());
    command.mut_subcommands(|inner| {
        let name = format!("{parent} {}", inner.get_name());
        let name = name.trim_start();
        let inner = for_subcommands(name, scope::hide_what_is_not_taken(name, inner.args(&globals)), length);
        if length == Length::Short { shortened(inner) } else { inner }
    })
}

fn shortened(command: Command) -> Command {
    if command.get_arguments().count() <= MOST_OPTIONS {
        return command;
    }
    let briefs = if command.get_name() == "monitor" { OF_MONITOR } else { COMMON };
    let shorten = |option: Arg| {
        let key = option.get_id().as_str();
        let brief = briefs.iter().find(|(common, _)| *common == key).map(|(_, brief)| *brief);
        match brief {
            _ if option.is_positional() => option,
            Some(brief) if !option.is_hide_short_help_set() => {
                let takes_values = option.get_action().takes_values();
                option.help(brief).help_heading(None).hide_possible_values(takes_values)
            }

            _ => option.hide(true),
        }
    };
    command.mut_args(shorten).after_help("--help has every option, with its default.")
}
