//! Writing to the standard streams, which may be closed or full.

use std::io::{self, ErrorKind, IsTerminal, Write};
use std::os::fd::AsFd;

use model::error::{Result, failed};
use model::output::stream::{self, Stream};
use model::units::printable;

/// No layout goes below this. A narrower terminal wraps by itself.
const NARROWEST: usize = 40;

fn width_of(stream: impl AsFd + IsTerminal) -> Option<usize> {
    let columns = stream.is_terminal().then(|| rustix::termios::tcgetwinsize(stream).ok())??.ws_col;
    (columns > 0).then(|| usize::from(columns).max(NARROWEST))
}

/// The columns of the terminal that standard output, or else standard error, is on.
pub fn width(of_stderr: bool) -> Option<usize> {
    if of_stderr { width_of(io::stderr()) } else { width_of(io::stdout()) }
}

/// Breaks a long line between words, and never between a number and its unit.
fn wrap(line: &str, width: usize) -> String {
    const GLUE: &str = "\u{a0}";
    const UNITS: [&str; 16] = [
        "B", "KiB", "MiB", "GiB", "TiB", "ns", "µs", "ms", "s", "k/s", "M/s", "G/s", "bit/s", "kbit/s", "Mbit/s",
        "Gbit/s",
    ];
    if textwrap::core::display_width(line) <= width {
        return line.into();
    }
    let mut glued = String::new();
    for (place, word) in line.split(' ').enumerate() {
        let is_unit = glued.ends_with(|c: char| c.is_ascii_digit())
            && UNITS.contains(&word.trim_end_matches([',', ';', ':', '.', ')']));
        glued += if place == 0 {
            ""
        } else if is_unit {
            GLUE
        } else {
            " "
        };
        glued += word;
    }
    // The rest goes under the line's last column, where it has columns.
    let last_column = line
        .char_indices()
        .take(width * 2 / 5)
        .filter(|(at, _)| line[..*at].ends_with("  ") && !line[*at..].starts_with(' '));
    let indent = match last_column.last().map(|(at, _)| &line[..at]) {
        Some(before) if !before.trim().is_empty() => before.chars().count(),
        margin => margin.map_or(0, str::len) + 2,
    };
    let indent = " ".repeat(indent);
    let options =
        textwrap::Options::new(width).subsequent_indent(&indent).word_splitter(textwrap::WordSplitter::NoHyphenation);
    textwrap::fill(&glued, options).replace(GLUE, " ")
}

/// Whatever came from a file, a name or a peer stays text.
fn for_people(text: &str, width: Option<usize>) -> String {
    let line = |line: &str| width.map_or_else(|| printable(line), |width| wrap(&printable(line), width));
    model::units::join(text.split('\n').map(line), "\n")
}

/// Text for people, which is made to fit a terminal.
pub fn print(text: &str) -> Result<()> {
    print_verbatim(&for_people(text, width(false)))
}

/// For a format that programs read.
pub fn print_verbatim(text: &str) -> Result<()> {
    printed(stream::write_all(io::stdout().lock(), text.as_bytes()))
}

pub fn print_json(value: &impl serde::Serialize) -> Result<()> {
    let mut output = io::BufWriter::with_capacity(64 << 10, Stream(io::stdout().lock()));
    let written = serde_json::to_writer_pretty(&mut output, value).map_err(io::Error::from);
    printed(written.and_then(|()| output.write_all(b"\n")).and_then(|()| output.flush()))
}

/// A reader that has seen enough, like `head`, is no error.
fn printed(written: io::Result<()>) -> Result<()> {
    match written {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(failed!("cannot write to standard output: {error}")),
        _ => Ok(()),
    }
}

/// One line on standard error.
pub fn note(line: &str) {
    let _ = stream::write_all(io::stderr().lock(), (for_people(line, width(true)) + "\n").as_bytes());
}

/// This process's command line, as a shell would take it, without the folder that the program is in.
pub fn command_line() -> String {
    let mut words: Vec<_> = std::env::args_os().map(|word| word.to_string_lossy().into_owned()).collect();
    if let Some(program) = words.first_mut() {
        program.drain(..program.rfind('/').map_or(0, |slash| slash + 1));
    }
    model::units::join(words.iter().map(|word| model::units::shell_word(word)), " ")
}

#[test]
fn a_line_breaks_between_words_and_stays_under_its_column() {
    let line = "ok      devices  a link that carries no more than 12.50 Gbit/s, in each direction";
    assert_eq!(
        wrap(line, 56),
        "ok      devices  a link that carries no more than\n                 12.50 Gbit/s, in each direction"
    );
    assert_eq!(for_people("a\u{1b}[2J\nb", None), "a [2J\nb");
}
