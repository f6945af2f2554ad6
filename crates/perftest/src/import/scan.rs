//! Finding perftest's runs in a log, once its lines are sorted by their sources.

use std::collections::HashMap;

use super::lines::{Line, lines};
use super::prefix::{Prefixes, host_in};
use super::run::{BARE, Fields, Remark, Row, Run};
use super::source::{NO_HEADING, Source};
use super::table::resembles_a_row;

/// Both in the order of the file.
pub struct Scan {
    /// Each has rows.
    pub runs: Vec<Run>,
    /// What was left out, and why.
    pub remarks: Vec<Remark>,
    pub has_failed_run: bool,
}

/// What perftest prints when a run breaks, or cannot start.
const FAILURES: [&str; 4] =
    ["Completion with error", "Failed to complete run_iter", "Couldn't connect to", "Failed to exchange data"];

/// `--output=` prints six decimals, which few other numbers in a log have.
fn has_six_decimals(number: &str) -> bool {
    number.parse::<f64>().is_ok() && number.split_once('.').is_some_and(|(_, decimals)| decimals.len() == 6)
}

/// The numbers of `--output=`, which have no landmark to show where their prefix ends.
fn bare_numbers(file: usize, log: &str) -> Vec<Run> {
    let run = |line: &Line, prefix: &str, number: &str| Run {
        line: line.number,
        host: host_in(prefix).or(line.host.as_deref().map(String::from)),
        rows: vec![Row { file, line: line.number, cells: Fields::from([(BARE.into(), number.into())]) }],
        ..Run::default()
    };
    let alone = |line: Line| line.text.trim().parse::<f64>().is_ok().then(|| run(&line, "", line.text.trim()));
    let prefixed = |line: Line| {
        let number = line.text.trim_end().rsplit([' ', '\t', ':']).next().filter(|last| has_six_decimals(last))?;
        let prefix = line.text.trim_end().strip_suffix(number)?.trim_end();
        (prefix.ends_with([':', ']', '|']) || host_in(prefix).is_none()).then(|| run(&line, prefix, number))
    };
    let runs: Vec<_> = lines(log).filter_map(alone).collect();
    if runs.is_empty() { lines(log).filter_map(prefixed).collect() } else { runs }
}

pub fn scan(file: usize, log: &str) -> Scan {
    let prefixes = Prefixes::learn(log);
    let mut remarks = Vec::new();
    let mut places = HashMap::new();
    let mut sources = Vec::<Source>::new();
    let mut last = None::<usize>;
    let mut failures = Vec::new();
    for Line { number, text, host } in lines(log) {
        if FAILURES.iter().any(|failure| text.contains(failure)) {
            failures.push((number, "perftest failed here, so the report is not complete".into()));
        }
        let Some((prefix, text)) = prefixes.split(&text) else {
            if !last.is_some_and(|last| sources[last].continues(&text)) && resembles_a_row(&text) {
                remarks.push((number, NO_HEADING.into()));
            }
            continue;
        };
        let place = *places.entry((prefix, host)).or_insert_with_key(|(_, host)| {
            let names = [host.as_deref(), prefixes.hosts[prefix].as_deref()];
            let name = model::units::join(names.into_iter().flatten(), " ");
            sources.push(Source::new(file, Some(name).filter(|name| !name.is_empty())));
            sources.len() - 1
        });
        if has_six_decimals(text.trim()) && !sources[place].is_in_a_table() {
            remarks.push((number, "a bare number among tables is not read; import it from a file of its own".into()));
        }
        sources[place].read(number, text);
        last = Some(place);
    }
    let mut runs: Vec<_> = sources.into_iter().flat_map(|source| source.end(&mut remarks)).collect();
    if prefixes.hosts.is_empty() || runs.is_empty() && remarks.is_empty() {
        runs = bare_numbers(file, log);
    }
    runs.retain(|run| !run.rows.is_empty());
    runs.sort_by_key(|run| run.line);
    let has_failed_run = !failures.is_empty();
    remarks.extend(failures);
    remarks.sort();
    Scan { runs, remarks, has_failed_run }
}
