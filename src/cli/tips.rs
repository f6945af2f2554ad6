//! What to tell someone who has typed perftest's words.

use clap::FromArgMatches;
use clap::error::{ContextKind, ErrorKind};
use model::units::{join, printable, shell_word};
use perftest::Program;

use super::help::{self, Length};
use super::{Cli, scope};

fn line(words: &[String]) -> String {
    printable(&format!("  rdmabench {}", join(words.iter().map(|word| shell_word(word)), " ")))
}

/// perftest changes or ignores some settings that are refused here.
fn would_run(words: &[String]) -> bool {
    let Ok(matches) = help::command(Length::Long).try_get_matches_from([String::new()].iter().chain(words)) else {
        return false;
    };
    let can_run = |cli: Cli| cli.cases().is_empty() || cli.cases().iter().any(|case| case.check().is_ok());
    scope::refuse_what_is_not_taken(&matches).is_ok() && Cli::from_arg_matches(&matches).is_ok_and(can_run)
}

/// `words` follow the program's name, and gave `error`.
pub fn for_perftests_words(words: &[String], error: &clap::Error) -> Option<String> {
    let (first, rest) = words.split_first()?;
    let (mut tip, native, dialect) = match Program::parse(first) {
        Ok(program) => {
            let dialect = [&["perftest".into()], words].concat();
            (format!("{program} is perftest's."), perftest::native_command(program, rest), line(&dialect))
        }
        Err(_) => {
            let flag = error.get(ContextKind::InvalidArg)?.to_string();
            let measures = ["lat", "bw", "load", "capacity", "tune", "run", "mesh", "serve"].contains(&first.as_str());
            if error.kind() != ErrorKind::UnknownArgument || !measures || !perftest::is_a_flag(&flag) {
                return None;
            }
            let is_it = |program: &Program| {
                *first == program.scenario.to_string()
                    && rest.first() == Some(&program.op.to_string())
                    && perftest::is_a_command(*program, &rest[1..])
            };
            let dialect = match Program::all().into_iter().find(is_it) {
                Some(program) => line(&[&["perftest".into(), program.to_string()], &rest[1..]].concat()),
                None => "  rdmabench perftest ib_write_bw --help".into(),
            };
            (format!("{} is a flag of perftest's.", printable(&flag)), perftest::native_words(words), dialect)
        }
    };
    if would_run(&native) {
        tip += &format!("  Here that is:\n\n{}\n\n", line(&native));
    } else {
        tip += " ";
    }
    Some(format!("{tip}For perftest's own flags and tables, run:\n\n{dialect}"))
}
