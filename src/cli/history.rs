//! `history`

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use clap::Args;
use judge::compare::keep_only_figures;
use judge::history::{Digest, History, LeftOut, Specimens};
use judge::view;
use model::error::Result;
use model::plan::Metric;
use model::report::Report;
use model::units::{parse_percent, printable};
use render::console;

use super::format::GateFormat;

/// Each holds one whole report in memory.
const MOST_READERS: usize = 4;

#[derive(Args)]
#[command(
    after_help = "Reports are ordered by their label `date`, or else by when they started. Exit status 3 if the newest is worse, looks worse, or has failed."
)]
pub struct HistoryArgs {
    /// Files written by --json, in any order
    #[arg(required = true, value_name = "REPORT")]
    reports: Vec<PathBuf>,
    /// The smallest change that matters
    #[arg(long, value_parser = parse_percent, default_value = "5%", value_name = "SHARE")]
    threshold: f64,
    /// Figures to follow, as in p50,retransmits [default: each scenario's main one]
    #[arg(long, value_parser = Metric::parse, value_delimiter = ',', value_name = "LIST")]
    metric: Vec<Metric>,
    #[arg(long, default_value = "table", ignore_case = true)]
    format: GateFormat,
}

impl HistoryArgs {
    /// In the order given.
    fn read(&self) -> Vec<Result<Digest, LeftOut>> {
        let specimens = Specimens::default();
        let digest = |path: &PathBuf| {
            let file = path.display().to_string();
            let report = Report::read_trimmed(path, keep_only_figures)
                .map_err(|error| error.to_string().trim_start_matches(&format!("{file}: ")).to_owned());
            let digest = report.and_then(|report| Digest::new(file.clone(), report, &self.metric, &specimens));
            digest.map_err(|reason| LeftOut { file, reason, may_be_newest: true })
        };
        let read = |paths: &[PathBuf]| Vec::from_iter(paths.iter().map(digest));
        let readers = std::thread::available_parallelism().map_or(1, |cores| cores.get().min(MOST_READERS));
        std::thread::scope(|scope| {
            let shares = self.reports.chunks(self.reports.len().div_ceil(readers));
            let started: Vec<_> = shares
                .map(|paths| (paths, std::thread::Builder::new().spawn_scoped(scope, move || read(paths))))
                .collect();
            let finished = started.into_iter().map(|(paths, thread)| {
                thread.ok().and_then(|thread| thread.join().ok()).unwrap_or_else(|| read(paths))
            });
            finished.flatten().collect()
        })
    }

    /// Of a file that cannot be used. One that no longer says when it started must have been both written and given
    /// before the newest.
    fn is_older(&self, place: usize, (newest_time, newest_place): (SystemTime, usize)) -> bool {
        if let Some(time) = Report::start_of_damaged(&self.reports[place]) {
            return (time, place) < (newest_time, newest_place);
        }
        let written = |path: &Path| path.metadata().and_then(|file| file.modified()).ok();
        let times = written(&self.reports[place]).zip(written(&self.reports[newest_place]));
        place < newest_place && times.is_some_and(|(own, newest)| own <= newest)
    }

    pub fn run(mut self) -> Result<()> {
        let mut seen = std::collections::HashSet::new();
        self.reports.retain(|path| seen.insert(path.canonicalize().unwrap_or_else(|_| path.clone())));
        let mut left_out = Vec::new();
        let mut digests = Vec::new();
        let read = self.read();
        let times = read.iter().enumerate().filter_map(|(place, digest)| Some((digest.as_ref().ok()?.time, place)));
        let newest = times.max();
        for (place, read) in read.into_iter().enumerate() {
            match read {
                Ok(digest) => digests.push(digest),
                Err(file) => {
                    let may_be_newest = !newest.is_some_and(|newest| self.is_older(place, newest));
                    left_out.push(LeftOut { may_be_newest, ..file });
                }
            }
        }
        for LeftOut { file, reason, .. } in &left_out {
            console::note(&printable(&format!("warning: {file} is left out: {reason}")));
        }
        for Digest { file, .. } in digests.iter().filter(|digest| digest.has_bad_date) {
            console::note(&printable(&format!(
                "warning: {file} is placed by when it started, since its label `date` is no date such as 2026-03-01"
            )));
        }
        let history = History::new(digests, left_out, &self.metric, self.threshold)?;
        self.format.print(&history, view::history, view::checklist::of_history)?;
        history.outcome()
    }
}
