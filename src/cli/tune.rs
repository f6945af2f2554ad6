//! `tune`

use clap::parser::ValueSource;
use clap::{Args, CommandFactory};
use device::host::signals;
use model::error::Result;
use model::plan::tuning::{Knob, TuneOptions};
use model::plan::{ExpectOptions, Params, Plan};
use model::units::{join, shell_word};
use perftest::equivalent_command;
use run::Observer;
use run::group::{Ranks, Target};

use super::measure::{ConnectionArgs, Output, Where};

/// They are about the search, or its report.
const OF_THE_SEARCH: [&str; 5] = ["slo", "repeat", "expect", "json", "label"];

#[derive(Args)]
#[command(after_help = "One value of -t, -Q, -l, -I, -q or --threads fixes that setting, and a list or a range is \
    searched. Each try takes 300ms unless -D or -n says otherwise. --repeat is the runs that confirm a winner [default: 3].")]
pub struct Tune {
    #[command(flatten)]
    options: TuneOptions,
    #[command(flatten)]
    place: Where,
    #[command(flatten)]
    expect: ExpectOptions,
    #[command(flatten)]
    connection: ConnectionArgs,
    #[command(flatten)]
    output: Output,
}

/// This command line, as `bw` would take it, without the settings that are searched.
fn untuned_words() -> Vec<String> {
    let command = super::Cli::command();
    let matches = command.clone().try_get_matches_from(std::env::args_os()).unwrap_or_default();
    let (Some(tune), Some((_, matches))) = (command.find_subcommand("tune"), matches.subcommand()) else {
        return Vec::new();
    };
    let mut words = Vec::new();
    let (operands, options): (Vec<_>, Vec<_>) = tune.get_arguments().partition(|option| option.is_positional());
    for option in operands.into_iter().chain(options) {
        let key = option.get_id().as_str();
        let is_searched = OF_THE_SEARCH.contains(&key) || Knob::ALL.iter().any(|knob| knob.key() == key);
        let values = matches
            .get_raw(key)
            .filter(|_| !is_searched && matches.value_source(key) == Some(ValueSource::CommandLine));
        let name =
            option.get_short().map(|letter| format!("-{letter}")).or(option.get_long().map(|long| format!("--{long}")));
        for value in values.into_iter().flatten().map(|value| shell_word(&value.to_string_lossy())) {
            words.push(match &name {
                None => value,
                Some(name) if !option.get_action().takes_values() => name.clone(),
                Some(name) => format!("{name}{}{value}", if option.is_require_equals_set() { '=' } else { ' ' }),
            });
        }
    }
    words
}

impl Tune {
    pub fn run(self) -> Result<()> {
        let plan = self.options.plan()?;
        let mut config = self.connection.client_config(vec![self.place.target()?])?;
        config.selection.probing = Plan::new(None, vec![plan.case.clone()])?.probing();
        let host = match &config.targets[0] {
            Target::Host(address) => &address.host,
            Target::Ssh(login) => login.destination.rsplit('@').next().unwrap_or_default(),
            Target::Local => "localhost",
        };
        let commands = |params: &Params| {
            let tuned =
                Knob::ALL.into_iter().filter_map(|knob| Some(format!("{} {}", knob.option(), knob.of(params)?)));
            let perftest =
                equivalent_command(params, &config.selection).map(|line| format!("{line} {}", shell_word(host)));
            (format!("rdmabench bw {}", join(untuned_words().into_iter().chain(tuned), " ")), perftest)
        };
        let mut journal = self.output.journal()?;
        signals::catch()?;
        let mut live = self.output.live();
        let mut tune = run::strategy::Tune { plan: &plan, limits: &self.expect.expect, commands: &commands };
        let ranks = Ranks::connect(&config, |reason| live.waiting(reason));
        let ending = ranks.and_then(|mut ranks| run::drive(&mut ranks, &mut tune, &mut journal, &mut live));
        live.end(&mut journal, ending)
    }
}
