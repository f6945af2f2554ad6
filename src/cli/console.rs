//! Writing to the standard streams, which may be closed or full.

use std::io::{self, ErrorKind, Write};

use comfy_table::{CellAlignment, Table, presets};

use crate::error::{Result, failed};

/// A reader that has seen enough, like `head`, is no error.
pub fn print(text: &str) -> Result<()> {
    let mut output = io::stdout().lock();
    match output.write_all(text.as_bytes()).and_then(|()| output.flush()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(failed!("cannot write to standard output: {error}")),
        _ => Ok(()),
    }
}

pub fn print_json(value: &impl serde::Serialize) -> Result<()> {
    print(&(serde_json::to_string_pretty(value).map_err(|error| failed!("cannot encode JSON: {error}"))? + "\n"))
}

/// One line on standard error.
pub fn note(line: &str) {
    let _ = io::stderr().write_all(format!("{line}\n").as_bytes());
}

/// Aligned columns. Those in `figures` are set to the right.
pub fn columns(rows: impl IntoIterator<Item = Vec<String>>, figures: std::ops::Range<usize>) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).add_rows(rows);
    for (place, column) in table.column_iter_mut().enumerate() {
        column.set_padding((0, 2));
        column.set_cell_alignment(if figures.contains(&place) { CellAlignment::Right } else { CellAlignment::Left });
    }
    table.trim_fmt() + "\n"
}

/// This process's command line, as a shell would take it.
pub fn command_line() -> String {
    let words = std::env::args_os().map(|word| crate::units::shell_word(&word.to_string_lossy()));
    crate::units::join(words, " ")
}
