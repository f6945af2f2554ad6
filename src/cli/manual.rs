//! `man`, whose pages are made from the options themselves.

use std::path::PathBuf;

use clap::Args;
use model::error::{Result, failed};
use model::output::{OutputFile, OutputKind};
use render::console;

use super::help::{self, Length};

#[derive(Args)]
pub struct Man {
    /// Write a page for every command into this folder, and print nothing
    folder: Option<PathBuf>,
    /// Print the manual's page of commands and options
    #[arg(long, conflicts_with = "folder")]
    markdown: bool,
}

impl Man {
    pub fn run(self) -> Result<()> {
        let mut command = help::command(Length::Long).disable_help_subcommand(true);
        if self.markdown {
            return console::print_verbatim(&super::reference::markdown(&command));
        }
        let Some(folder) = &self.folder else {
            return console::print_verbatim(&page(command)?.1);
        };
        std::fs::create_dir_all(folder).map_err(|error| failed!("cannot make {}: {error}", folder.display()))?;
        command.build();
        let mut commands = vec![command];
        while let Some(command) = commands.pop() {
            commands.extend(command.get_subcommands().cloned());
            let (name, text) = page(command)?;
            OutputFile::claim("man", &folder.join(name), OutputKind::ManPage)?.save(text.as_bytes())?;
        }
        Ok(())
    }
}

/// With its file's name.
fn page(command: clap::Command) -> Result<(String, String)> {
    let (page, mut text) = (clap_mangen::Man::new(command), Vec::new());
    page.render(&mut text).map_err(|error| failed!("cannot write the manual: {error}"))?;
    // The library calls all that follows the options "EXTRA".
    let text = String::from_utf8_lossy(&text)
        .replace(".SH EXTRA\nExamples:", ".SH EXAMPLES\n.nf")
        .replace("\nExit status: ", "\n.fi\n.SH \"EXIT STATUS\"\n")
        .replace(".SH EXTRA", ".SH NOTES");
    Ok((page.get_filename(), text))
}
