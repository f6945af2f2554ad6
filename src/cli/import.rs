//! `import`

use std::path::PathBuf;

use clap::Args;

use super::measure::Output;
use crate::error::{Result, usage};
use crate::host::console;
use crate::host::text;
use crate::perftest::Program;
use crate::perftest::import::{Hints, Unit, import};
use crate::render;
use crate::report::Journal;
use crate::units::parse_size;

#[derive(Args)]
pub struct Import {
    /// perftest's standard output or JSON, or logs that hold them; - is standard input
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// The unit, where a file does not say it
    #[arg(long, ignore_case = true)]
    unit: Option<Unit>,
    /// The program, such as ib_write_bw, where a file does not say it
    #[arg(long, value_parser = Program::parse, value_name = "NAME")]
    program: Option<Program>,
    /// The message size, where a file does not say it
    #[arg(long, value_parser = parse_size, value_name = "BYTES")]
    size: Option<u64>,
    #[command(flatten)]
    output: Output,
}

impl Import {
    pub fn run(self) -> Result<()> {
        let destination = self.output.json.as_ref().and_then(|path| path.canonicalize().ok());
        if destination.is_some() && self.files.iter().any(|file| file.canonicalize().ok() == destination) {
            return Err(usage!("--json names one of the files to import, which it would replace; choose another"));
        }
        let files = self
            .files
            .iter()
            .map(|path| Ok((path.display().to_string(), text::read(path)?)))
            .collect::<Result<Vec<_>>>()?;
        let report =
            import(&files, Hints { unit: self.unit, program: self.program, size: self.size }, console::command_line())?;
        let table = render::text::render(&report, &[]);
        Journal::new(report, self.output.json.as_deref())?.end(true, crate::analysis::summarise)?;
        if self.output.takes_stdout() {
            console::note(table.trim_end());
            Ok(())
        } else {
            console::print(&table)
        }
    }
}
