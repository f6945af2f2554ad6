//! perftest's results as a report. Each figure keeps perftest's own definition.

mod record;
pub(super) mod scan;

use std::collections::HashMap;

use crate::device::shm;
use crate::error::{Result, usage};
use crate::perftest::Program;
use crate::plan::Role;
use crate::report::{DeviceFacts, Host, Outcome, Report};
use crate::units::printable;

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

/// `files` are names with their text. Runs with equal settings become repeats of one case.
pub fn import(files: &[(String, String)], hints: Hints, command: String) -> Result<Report> {
    let mut report = Report::new(command);
    let mut devices = Vec::<DeviceFacts>::new();
    let mut cases = HashMap::new();
    for (name, text) in files {
        let blame = |(line, reason): scan::LogError| usage!("{name}, line {line}: {}", printable(&reason));
        let records = scan::scan(text).map_err(blame)?;
        if records.is_empty() {
            return Err(usage!("{name} holds no result of perftest; give its standard output, or its --out_json file"));
        }
        for record in records {
            let mut outcome = record.outcome(hints).map_err(|reason| blame((record.line, reason)))?;
            let next = cases.len();
            let (case, repeats) =
                cases.entry(serde_json::json!([outcome.scenario, outcome.params]).to_string()).or_insert((next, 0));
            *repeats += 1;
            outcome.details.imported_from = Some(format!("{name}, line {}", record.line));
            report.results.push(Outcome { case: *case, repeat: *repeats, ..outcome });
            devices.extend(Some(record.device()).filter(|device| device.name.is_some() && !devices.contains(device)));
        }
    }
    if devices.iter().any(|device| device.simulated) && !devices.iter().all(|device| device.simulated) {
        return Err(usage!("some of these results are from the simulated {} device; import those apart", shm::NAME));
    }
    // perftest describes only the end that printed.
    report.hosts = if devices.is_empty() { vec![DeviceFacts::default()] } else { devices }
        .into_iter()
        .map(|device| Host::with_only(Role::Client, device))
        .collect();
    report.complete = true;
    Ok(report)
}
