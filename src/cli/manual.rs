//! `completions` and `man`, both made from the options themselves.

use std::path::PathBuf;

use clap::{Args, CommandFactory};
use clap_complete::Shell;
use model::error::{Result, failed};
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
        let mut page = Vec::new();
        let written = match &self.folder {
            Some(folder) => {
                std::fs::create_dir_all(folder).and_then(|()| clap_mangen::generate_to(Cli::command(), folder))
            }
            None => clap_mangen::Man::new(Cli::command()).render(&mut page),
        };
        written.map_err(|error| failed!("cannot write the manual: {error}"))?;
        console::print_verbatim(&String::from_utf8_lossy(&page))
    }
}
