//! `import`

use std::path::PathBuf;

use clap::Args;
use model::error::Result;
use model::report::Report;
use model::text::{self, FileKind};
use model::units::parse_size;
use perftest::Program;
use perftest::import::{Hints, Imported, Unit, import};
use render::console;

use super::measure::Output;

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
        let files = self
            .files
            .iter()
            .map(|path| Ok((path.display().to_string(), text::read(path, FileKind::Log)?)))
            .collect::<Result<Vec<_>>>()?;
        // Before any complaint about the other files.
        let mut journal = self.output.journal()?;
        let Imported { report, notes } =
            import(&files, Hints { unit: self.unit, program: self.program, size: self.size }, console::command_line())?;
        notes.iter().for_each(|note| console::note(note));
        let table = render::text::write(&judge::view::report(&report, &[]), console::width(self.output.takes_stdout()));
        journal.report = Report { labels: std::mem::take(&mut journal.report.labels), ..report };
        journal.end(journal.report.complete, judge::summarise)?;
        if self.output.takes_stdout() {
            console::note(table.trim_end());
            Ok(())
        } else {
            console::print(&table)
        }
    }
}
