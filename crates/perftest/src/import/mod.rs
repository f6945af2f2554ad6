//! perftest's results as a report. Each figure keeps perftest's own definition.

mod ends;
mod json;
mod landmark;
mod lines;
mod prefix;
mod record;
mod run;
pub(super) mod scan;
mod source;
mod stamp;
mod table;
#[cfg(test)]
mod tests;

use std::collections::{HashMap, HashSet};

use model::error::{Result, usage};
use model::hardware::shm;
use model::plan::Role;
use model::report::{DeviceFacts, Host, Outcome, Report};
use model::units::printable;
use serde_json::json;

use self::record::{Fault, Record};
use self::run::Remark;
use crate::Program;

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Unit {
    /// Bandwidth in MiB/s, perftest's default
    Mib,
    /// Bandwidth in Gb/s, as with --report_gbits
    Gbit,
    /// A bare message rate
    Mpps,
    /// A bare latency
    Usec,
}

/// What the user says of files that do not say it themselves.
#[derive(Clone, Copy, Debug, Default)]
pub struct Hints {
    pub unit: Option<Unit>,
    pub program: Option<Program>,
    pub size: Option<u64>,
}

pub struct Imported {
    pub report: Report,
    /// For standard error: each row that was left out, and why.
    pub notes: Vec<String>,
}

/// `files` are names with their text. Runs with equal settings on one host and device become repeats of one case.
pub fn import(files: &[(String, String)], hints: Hints, command: String) -> Result<Imported> {
    let blame = |file: usize, (line, cause): &Remark| printable(&format!("{}, line {line}: {cause}", files[file].0));
    let scans = Vec::from_iter(files.iter().enumerate().map(|(file, (_, text))| scan::scan(file, text)));
    let has_failed_run = scans.iter().any(|scan| scan.has_failed_run);
    let (runs, mut remarks): (Vec<_>, Vec<_>) = scans.into_iter().map(|scan| (scan.runs, scan.remarks)).unzip();
    let mut has_results: Vec<_> = runs.iter().map(|runs| !runs.is_empty()).collect();
    let runs = ends::join_ends(runs.into_iter().flatten().collect());

    let mut report = Report::new(command);
    let mut cases = HashMap::new();
    let mut hosts = HashSet::new();
    for (run, row) in runs.iter().flat_map(|run| run.rows.iter().map(move |row| (run, row))) {
        let record = Record { run, row };
        let mut outcome = match record.outcome(hints) {
            Ok(outcome) => outcome,
            Err(Fault::NeedsOption(cause)) => return Err(usage!("{}", blame(row.file, &(row.line, cause.into())))),
            Err(Fault::Unreadable(cause)) => {
                remarks[row.file].push((row.line, cause));
                continue;
            }
        };
        let next = cases.len();
        let identity = json!([outcome.name, outcome.params, outcome.details.origin]).to_string();
        let (case, repeats) = cases.entry(identity).or_insert((next, 0));
        *repeats += 1;
        outcome.details.imported_from = Some(format!("{}, line {}", files[row.file].0, row.line));
        report.results.push(Outcome { case: *case, repeat: *repeats, ..outcome });
        report
            .hosts
            .extend(record.host().filter(|host| hosts.insert((host.hostname.clone(), host.device.name.clone()))));
    }
    remarks.iter_mut().for_each(|remarks| remarks.sort());
    if report.results.is_empty() {
        has_results.fill(false);
    }
    // A damaged log does not hold up the others, but a file that is no log at all is a mistake.
    let is_fatal = |file: &usize| !has_results[*file] && (report.results.is_empty() || remarks[*file].is_empty());
    if let Some(file) = (0..files.len()).find(is_fatal) {
        let name = &files[file].0;
        return Err(match remarks[file].first() {
            Some(remark) => usage!("{}", blame(file, remark)),
            None => usage!("{name} holds no result of perftest; give its standard output, or its --out_json file"),
        });
    }
    let devices = || report.hosts.iter().map(|host| &host.device).filter(|device| device.name.is_some());
    if devices().any(|device| device.simulated) && !devices().all(|device| device.simulated) {
        return Err(usage!("some of these results are from the simulated {} device; import those apart", shm::NAME));
    } else if report.hosts.is_empty() {
        report.hosts.push(Host::with_only(Role::Client, DeviceFacts::default()));
    }
    // Hosts print in any order, and `compare` sets them side by side.
    report.hosts.sort_by(|a, b| a.hostname.cmp(&b.hostname));
    report.complete = !has_failed_run;

    let of_files = remarks.iter().enumerate().flat_map(|(file, remarks)| remarks.iter().map(move |one| (file, one)));
    let mut notes: Vec<_> = of_files.map(|(file, remark)| format!("warning: {}", blame(file, remark))).collect();
    let joined = runs.iter().filter(|run| run.server.is_some()).count();
    notes.extend((joined > 0).then(|| {
        let runs = if joined == 1 { "1 run".into() } else { format!("{joined} runs") };
        format!("note: both ends printed {runs}; a run counts once, with the client's figures")
    }));
    Ok(Imported { report, notes })
}
