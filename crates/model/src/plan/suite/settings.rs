//! Suite settings go through the command line's own parsers, so the two can never disagree.

use std::error::Error as _;

use clap::error::{ContextKind, ErrorKind};
use clap::parser::ValueSource;
use clap::{ArgMatches, Args, Command, FromArgMatches};

use super::document::{LineError, SuiteKey};
use crate::plan::options::VerbOptions;

/// Each is named by its key, positional ones too.
pub fn options_of<A: Args>() -> Command {
    let command = A::augment_args(Command::new("suite").no_binary_name(true).disable_help_flag(true));
    command.mut_args(|option| {
        let key = option.get_id().to_string();
        option.long(key)
    })
}

pub fn keys(options: &Command) -> impl Iterator<Item = &str> {
    options.get_arguments().map(|option| option.get_id().as_str())
}

/// `line` is blamed for what no single setting causes.
pub fn read<A: FromArgMatches>(options: Command, settings: &[SuiteKey], line: usize) -> Result<A, LineError> {
    let mut words = Vec::new();
    for SuiteKey { key, value, line } in settings {
        let is_flag =
            options.get_arguments().any(|option| option.get_id() == key && !option.get_action().takes_values());
        match value.to_lowercase().as_str() {
            _ if !is_flag => words.push(format!("--{key}={value}")),
            "true" | "yes" | "on" => words.push(format!("--{key}")),
            "false" | "no" | "off" => {}
            _ => return Err((*line, format!("{key} = {value:?}: write true or false"))),
        }
    }
    let parsed = options.try_get_matches_from(words).and_then(|matches| A::from_arg_matches(&matches));
    parsed.map_err(|error| {
        let named = |kind| {
            let option = error.get(kind).map(ToString::to_string).unwrap_or_default();
            option.trim_start_matches('-').split(' ').next().unwrap_or_default().to_owned()
        };
        let key = named(ContextKind::InvalidArg);
        let Some(SuiteKey { value, line, .. }) = settings.iter().find(|setting| setting.key == key) else {
            return (Some(line), format!("this case needs the key {key}"));
        };
        let reason = match (error.kind(), error.source(), error.get(ContextKind::ValidValue)) {
            (ErrorKind::ArgumentConflict, ..) => {
                format!("it cannot go with {}; keep one", named(ContextKind::PriorArg))
            }
            (_, Some(reason), _) => reason.to_string(),
            (.., Some(valid)) => format!("choose from {valid}"),
            (kind, ..) => kind.to_string(),
        };
        (*line, format!("{key} = {value:?}: {reason}"))
    })
}

/// Options on the command line, which win over a suite's own.
#[derive(Clone, Debug, Default)]
pub struct Overrides(pub(super) Vec<SuiteKey>);

impl Args for Overrides {
    fn augment_args(command: Command) -> Command {
        let ours = options_of::<VerbOptions>();
        VerbOptions::augment_args(command).mut_args(|option| {
            let is_ours = keys(&ours).any(|key| option.get_id() == key);
            if is_ours { option.hide_short_help(true) } else { option }
        })
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for Overrides {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let given = |key: &str| {
            let mut values = matches.get_raw(key)?;
            if matches.value_source(key) != Some(ValueSource::CommandLine) {
                return None;
            }
            Some(SuiteKey { key: key.into(), value: values.next()?.to_string_lossy().into_owned(), line: None })
        };
        Ok(Self(keys(&options_of::<VerbOptions>()).filter_map(given).collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|parsed| *self = parsed)
    }
}
