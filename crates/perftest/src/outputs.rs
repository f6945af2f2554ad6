//! Refusing an output that would replace an input or a log of perftest.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use model::error::{Error, Result, usage};
use model::{file, text};

use super::import::scan;

const LOG_HEAD: u64 = 64 << 20;

/// Empty if there is no such file.
fn head(path: &Path, len: u64) -> String {
    let mut bytes = Vec::new();
    let file = path.is_file().then(|| File::open(path).ok()).flatten();
    file.and_then(|file| file.take(len).read_to_end(&mut bytes).ok());
    text::decode(&bytes)
}

/// A report's first key says what it is.
fn is_report(path: &Path) -> bool {
    head(path, 64).contains("\"rdmabench/")
}

fn has_table(text: &str) -> bool {
    text.contains("#bytes") && text.contains("#iterations")
}

fn refusal(flag: &str, path: &Path, which: &str) -> Error {
    usage!("{flag} would replace {}, which {which}; put a new file's name right after {flag}", path.display())
}

/// For `--json`. Call this once the inputs have been read.
pub fn check_output(path: &Path) -> Result<()> {
    let is_perftests = |text: String| has_table(&text) || scan::holds_results(&text);
    if file::is_input(path) {
        Err(refusal("--json", path, "this command reads"))
    } else if !is_report(path) && is_perftests(head(path, LOG_HEAD)) {
        Err(refusal("--json", path, "holds perftest's output"))
    } else {
        Ok(())
    }
}

/// For `import --json`, where a pattern may put any log there, such as that of a run that failed.
pub fn check_import_output(path: &Path) -> Result<()> {
    check_output(path)?;
    if is_report(path) || head(path, 64).is_empty() { Ok(()) } else { Err(refusal("--json", path, "is no report")) }
}

/// For `--out_json_file`, which replaces an earlier run's as in perftest. `report` is that of `--json`.
pub(super) fn check_perftest_json(path: &Path, report: Option<&Path>) -> Result<()> {
    if report.is_some_and(|report| std::path::absolute(report).ok() == std::path::absolute(path).ok()) {
        Err(refusal("--out_json_file", path, "--json names too"))
    } else if !is_report(path) && has_table(&head(path, LOG_HEAD)) {
        Err(refusal("--out_json_file", path, "holds perftest's output"))
    } else {
        Ok(())
    }
}
