//! The manual's page of commands and options. Each option stands once, with the first command that has it.

use std::collections::HashSet;

use clap::{Arg, Command};
use model::units::join;

use super::help::GROUPS;

const PREFACE: &str = "\
# Commands and options

`rdmabench man --markdown` writes this page from the program's own help. [The command line](command-line.md) explains
targets, lists, units and exit statuses. An option stands under the first command that takes it, and later commands take
many of the earlier options too. `rdmabench COMMAND --help` lists exactly those.
";

/// With those of `mesh`, each by its whole name.
fn commands(top: &Command) -> Vec<(String, &Command)> {
    let mut all = Vec::new();
    for command in GROUPS.iter().flat_map(|(_, names)| *names).filter_map(|name| top.find_subcommand(name)) {
        let name = command.get_name();
        all.extend(command.get_subcommands().map(|inner| (format!("{name} {}", inner.get_name()), inner)));
        all.extend((!command.has_subcommands()).then(|| (name.to_owned(), command)));
    }
    all
}

fn row(option: &Arg) -> String {
    let short = option.get_short().map(|letter| format!("-{letter} ")).unwrap_or_default();
    let mut help = option.get_help().map(ToString::to_string).unwrap_or_default();
    let values = option.get_possible_values();
    if option.get_action().takes_values() && !option.is_hide_possible_values_set() && !values.is_empty() {
        let values = join(values.iter().map(|value| value.get_name()), ", ");
        help = if help.is_empty() { values } else { format!("{help} ({values})") };
    }
    for default in option.get_default_values() {
        help += &format!(" [default: {}]", default.to_string_lossy());
    }
    let help = help.replace('*', "\\*").replace('<', "\\<");
    format!("- `{short}--{}`: {help}\n", option.get_long().unwrap_or_default())
}

pub fn markdown(top: &Command) -> String {
    let mut page = PREFACE.to_owned();
    let mut seen = HashSet::new();
    for (name, command) in commands(top) {
        page += &format!("\n## `{name}`\n\n{}.\n", command.get_about().map(ToString::to_string).unwrap_or_default());
        let offered = command.get_arguments().filter(|option| option.get_long().is_some() && !option.is_hide_set());
        let rows = String::from_iter(offered.map(row).filter(|row| seen.insert(row.clone())));
        if !rows.is_empty() {
            page += &format!("\n{rows}");
        }
    }
    page.replace("?.\n", "?\n")
}
