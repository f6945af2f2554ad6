//! `completions` and `man`, both made from the options themselves.

use std::path::PathBuf;

use clap::{Args, CommandFactory};
use clap_complete::Shell;
use model::error::{Result, failed};
use model::output::{OutputFile, OutputKind};
use render::console;

use super::Cli;

#[derive(Args)]
pub struct Completions {
    shell: Shell,
}

impl Completions {
    pub fn run(self) -> Result<()> {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut Cli::command(), "rdmabench", &mut script);
        console::print_verbatim(&String::from_utf8_lossy(&script))
    }
}

#[derive(Args)]
pub struct Man {
    /// Write a page for every command into this folder, and print nothing
    folder: Option<PathBuf>,
}

impl Man {
    pub fn run(self) -> Result<()> {
        let Some(folder) = &self.folder else {
            return console::print_verbatim(&String::from_utf8_lossy(&page(Cli::command())?.1));
        };
        std::fs::create_dir_all(folder).map_err(|error| failed!("cannot make {}: {error}", folder.display()))?;
        let mut command = Cli::command().disable_help_subcommand(true);
        command.build();
        let mut commands = vec![command];
        while let Some(command) = commands.pop() {
            commands.extend(command.get_subcommands().cloned());
            let (name, text) = page(command)?;
            OutputFile::claim("man", &folder.join(name), OutputKind::ManPage)?.save(&text)?;
        }
        Ok(())
    }
}

/// With its file's name.
fn page(command: clap::Command) -> Result<(String, Vec<u8>)> {
    let (page, mut text) = (clap_mangen::Man::new(command), Vec::new());
    page.render(&mut text).map_err(|error| failed!("cannot write the manual: {error}"))?;
    Ok((page.get_filename(), text))
}
