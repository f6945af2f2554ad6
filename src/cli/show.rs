//! `show`

use std::path::PathBuf;

use clap::{Args, ValueEnum};

use super::console;
use crate::error::Result;
use crate::report::{Report, export, render};

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Table,
    Markdown,
    Csv,
    /// An HdrHistogram log, in nanoseconds
    Hlog,
}

#[derive(Args)]
pub struct Show {
    /// A file written by --json; - is standard input
    report: PathBuf,
    #[arg(long, default_value = "table", ignore_case = true)]
    format: Format,
}

impl Show {
    pub fn run(self) -> Result<()> {
        let report = Report::read(&self.report)?;
        console::print(&match self.format {
            Format::Table => render::text(&report),
            Format::Markdown => render::markdown(&report),
            Format::Csv => export::csv(&report)?,
            Format::Hlog => export::hlog(&report),
        })
    }
}
