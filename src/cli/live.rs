//! Showing a run as it goes: rows as they come, and on a terminal a progress bar.

use std::io::IsTerminal;
use std::sync::{Arc, Mutex, mpsc};
use std::time::{Duration, Instant};

use engine::Progress;
use indicatif::{ProgressBar, ProgressStyle};
use judge::settings::distinction;
use judge::view;
use judge::view::ResultTable;
use model::document::{Block, Document};
use model::error::Result;
use model::plan::collective::Shape;
use model::plan::workload::Workload;
use model::plan::{Case, Run};
use model::report::mesh::{Ends, Member};
use model::report::{IntervalRecord, Outcome, Report};
use model::units::{format_gbits, format_nanos, format_rate, format_size, printable};
use render::listing::Listing;
use render::{console, intervals, nccl_tests, text};
use run::{Journal, Observer};

use super::soak::SoakOutputs;
use crate::cli::background_writer::BackgroundWriter;

/// Seldom, since drawing takes a core from the measurement.
const REDRAW: Duration = Duration::from_millis(250);

/// Positions are the milliseconds that the runs are expected to take.
struct Bar {
    bar: ProgressBar,
    segment: Arc<Mutex<BarSegment>>,
    /// Ends the drawing thread when dropped.
    _stop: mpsc::Sender<()>,
}

/// The current run's part of the bar.
#[derive(Clone, Copy, Default)]
struct BarSegment {
    start: u64,
    width: u64,
    copied_bytes: Option<u64>,
    /// Of a message. Not given where a bandwidth would say nothing, as in `lat`.
    bytes: Option<f64>,
    began: Option<Instant>,
    /// A search has about so many runs, of which some have ended.
    runs: f64,
    ended: f64,
}

impl BarSegment {
    /// The figures of the last `time`, each with a comma after it.
    fn recent(self, progress: &Progress, time: Duration) -> String {
        let (messages, latency_ns) = progress.take_recent();
        if let Some((bytes, began)) = self.copied_bytes.zip(self.began) {
            return format_gbits(bytes as f64 * progress.get() * 8.0 / began.elapsed().as_nanos() as f64) + ", ";
        }
        let Some(latency_ns) = latency_ns else { return String::new() };
        let per_sec = messages as f64 / time.as_secs_f64();
        let rate = self.bytes.map_or(format_rate(per_sec), |bytes| format_gbits(per_sec * bytes * 8e-9));
        format!("{rate}, latency {}, ", format_nanos(latency_ns as f64))
    }
}

fn weight(case: &Case) -> u64 {
    if case.params.length.iters.is_some() { 1000 } else { case.expected_time().as_millis().max(1) as u64 }
}

impl Bar {
    fn start(length: u64, progress: Arc<Progress>) -> Option<Self> {
        let style = ProgressStyle::with_template("{msg} {wide_bar} {percent}%, {prefix}{eta} left").ok()?;
        let bar = ProgressBar::new(length).with_style(style);
        let segment = Arc::<Mutex<BarSegment>>::default();
        let (stop, stopped) = mpsc::channel();
        let drawn = bar.clone();
        let shared = segment.clone();
        let draw = move || {
            let mut drawn_at = Instant::now();
            while stopped.recv_timeout(REDRAW) == Err(mpsc::RecvTimeoutError::Timeout) {
                let segment @ BarSegment { start, width, .. } =
                    shared.lock().map(|segment| *segment).unwrap_or_default();
                let time = std::mem::replace(&mut drawn_at, Instant::now()).elapsed();
                let recent = segment.recent(&progress, time);
                // The first figures of a run cover only a part of that time.
                let has_run_throughout = segment.began.is_some_and(|began| began.elapsed() > 2 * time);
                drawn.set_prefix(if has_run_throughout { recent } else { String::new() });
                // Just after a run has ended, the progress is still that one's.
                let current = if has_run_throughout { progress.get() } else { 0.0 };
                let share = ((segment.ended + current) / segment.runs.max(1.0)).min(0.99);
                drawn.set_position(drawn.position().max(start + (width as f64 * share) as u64));
                drawn.tick();
            }
        };
        std::thread::Builder::new().name("progress".into()).spawn(draw).ok()?;
        Some(Self { bar, segment, _stop: stop })
    }
}

pub struct Live {
    /// Standard output is kept for the report.
    keeps_off_stdout: bool,
    has_rows: bool,
    /// Standard output has nccl-tests' table, and nothing else.
    imitates_nccl_tests: bool,
    table: Option<(ResultTable, Listing)>,
    has_headings: bool,
    /// The last that a row has grown to, which the headings cannot know.
    grown_depth: Option<u32>,
    /// In a soak, each case as it will take effect.
    cases: Vec<Outcome>,
    bar: Option<Bar>,
    /// In a soak, all printing goes through this writer.
    soak: Option<(BackgroundWriter, SoakOutputs)>,
    printed: Result<()>,
}

fn print_to(keeps_off_stdout: bool, text: &str) -> Result<()> {
    if keeps_off_stdout {
        console::note(text.strip_suffix('\n').unwrap_or(text));
        return Ok(());
    }
    console::print(text)
}

impl Live {
    pub fn new(keeps_off_stdout: bool) -> Self {
        Self {
            keeps_off_stdout,
            has_rows: true,
            imitates_nccl_tests: false,
            table: None,
            has_headings: false,
            grown_depth: None,
            cases: Vec::new(),
            bar: None,
            soak: None,
            printed: Ok(()),
        }
    }

    /// For a run whose verdict has its own table.
    pub fn without_rows(self) -> Self {
        Self { has_rows: false, ..self }
    }

    pub fn in_the_layout_of_nccl_tests(self) -> Self {
        Self { has_rows: false, keeps_off_stdout: true, imitates_nccl_tests: true, ..self }
    }

    pub fn for_soak(self, outputs: SoakOutputs) -> Result<Self> {
        let keeps_off_stdout = self.keeps_off_stdout;
        let print = move |text: &str| print_to(keeps_off_stdout, text).map_err(|error| error.to_string());
        let name = if keeps_off_stdout { "standard error" } else { "standard output" };
        Ok(Self { soak: Some((BackgroundWriter::start(name.into(), print)?, outputs)), ..self })
    }

    /// A failure to print must not cost the results, so it is kept for the end.
    fn print(&mut self, text: &str) {
        if let Some((writer, _)) = &self.soak {
            return writer.write(text.into());
        }
        self.print_beside_the_bar(self.keeps_off_stdout, text);
    }

    fn print_beside_the_bar(&mut self, keeps_off_stdout: bool, text: &str) {
        let print = || print_to(keeps_off_stdout, text);
        let printed = self.bar.as_ref().map_or_else(print, |Bar { bar, .. }| bar.suspend(print));
        self.printed = self.printed.clone().and(printed);
    }

    fn width(&self) -> Option<usize> {
        console::width(self.keeps_off_stdout)
    }

    /// `gap` goes before it, unless it is empty.
    fn print_document(&mut self, gap: &str, document: Document) {
        if !document.blocks.is_empty() {
            self.print(&format!("{gap}{}", text::write(&document, self.width())));
        }
    }

    /// Closes the report, prints what follows the rows, and returns how the command ends.
    pub fn end(mut self, journal: &mut Journal, ending: Result<()>) -> Result<()> {
        journal.close(&ending);
        let report = &journal.report;
        if let Some(Bar { bar, .. }) = self.bar.take() {
            bar.finish_and_clear();
        }
        if let Some((writer, outputs)) = self.soak.take() {
            // The report is saved by now, and a reader of the rows may take its time, as with any output.
            self.printed = outputs.finish().and(writer.finish(Duration::MAX));
        }
        if self.imitates_nccl_tests && report.complete {
            self.print_beside_the_bar(false, &nccl_tests::ending(&report.results).unwrap_or_default());
        }
        if let Some(footnotes) =
            self.table.as_ref().map(|(_, listing)| listing.footnotes()).filter(|text| !text.is_empty())
        {
            self.print(&footnotes);
        }
        if std::io::stdout().is_terminal() {
            self.print_document("\n", Block::Table(view::sketch(report)).into());
        }
        self.print_document("", Block::Lines(view::conclusions(report)).into());
        let mut searches = judge::planning(report, None);
        searches.retain(|summary| summary.objective.is_some());
        if searches.len() > 1 {
            self.print_document("\n", view::planning_answer(&searches));
        }
        for warning in view::warnings(report) {
            console::note(&warning);
        }
        if let Some(verdict) = &report.verdict {
            self.print_document("\n", view::verdict(verdict));
        }
        ending.and(self.printed)
    }
}

impl Observer for Live {
    fn waiting(&mut self, reason: &str) {
        console::note(&format!("waiting for {reason}"));
    }

    fn connected(&mut self, report: &Report, cases: &[Case], runs: &[Run], progress: Arc<Progress>) {
        let anyone = || Member::of(0, None);
        let ends =
            report.hosts.iter().any(|host| host.rank.is_some()).then(|| Ends { client: anyone(), server: anyone() });
        let ends = |case: &Case| if case.params.is_collective() { None } else { ends.clone() };
        let blanks: Vec<_> = cases.iter().map(|case| Outcome { ends: ends(case), ..Outcome::new(case) }).collect();
        if self.has_rows {
            let results = ResultTable::new(&blanks, cases.iter().any(|case| case.repeats > 1));
            let listing = Listing::new(results.columns(), self.width());
            self.table = Some((results, listing));
        }
        self.print_document("", Block::lines(view::ends(report)).into());
        let shape = cases.iter().filter_map(|case| case.params.shape()).max_by_key(Shape::gpus);
        if let (Some(shape), true) = (shape, self.imitates_nccl_tests) {
            let headings = nccl_tests::headings(shape.op, shape.hosts as u32, shape.gpus(), report.caveat());
            self.print_beside_the_bar(false, &headings);
        }
        if self.soak.is_some() {
            self.cases = blanks;
        }
        if std::io::stderr().is_terminal() && self.soak.is_none() {
            self.bar = Bar::start(runs.iter().map(|run| weight(&cases[run.case])).sum(), progress);
        }
    }

    fn starting(&mut self, case: &Case) {
        if let Some(Bar { bar, segment, .. }) = &self.bar {
            let copied_bytes = match &case.params.workload {
                Some(Workload::Copy(copy)) => Some(copy.total_bytes),
                _ => None,
            };
            let is_a_stream = case.scenario.fills_its_queues() || case.scenario.is_open_loop();
            let size = case.params.shape().map_or(case.params.mean_size() as u64, |shape| shape.size);
            let bytes = Some(case.params.mean_size()).filter(|bytes| is_a_stream && *bytes > 0.0);
            let runs = case.expected_time().div_duration_f64(case.params.known_time());
            if let Ok(mut segment) = segment.lock() {
                let (start, began) = (segment.start + segment.width, Some(Instant::now()));
                *segment = BarSegment { start, width: weight(case), copied_bytes, bytes, began, runs, ended: 0.0 };
            }
            bar.set_message(format!("{}, {}", printable(&case.name), format_size(size)));
        }
    }

    fn interval(&mut self, records: &[IntervalRecord]) {
        if records.iter().all(|record| record.interval == 0) {
            let case = records.first().and_then(|record| self.cases.get(record.case));
            let distinction = case.map(|case| distinction(case, self.cases.iter())).unwrap_or_default();
            self.print(&intervals::headings(records, &distinction));
            self.has_headings = false;
        }
        self.print(&intervals::row(records));
        if let Some((_, outputs)) = &mut self.soak {
            outputs.record(records);
        }
    }

    fn progress(&mut self, line: &str) {
        self.print(&format!("{}\n", printable(line)));
    }

    fn finished(&mut self, outcome: &Outcome) {
        if let (true, Some(load)) = (outcome.is_search_step(), &outcome.load) {
            let ending = if load.slo_met == Some(true) { "meets it" } else { "misses it" };
            if let Some(Bar { bar, segment, .. }) = &self.bar {
                bar.set_message(format!("{} {ending}", format_rate(load.offered_per_sec)));
                if let Ok(mut segment) = segment.lock() {
                    (segment.ended, segment.began) = (segment.ended + 1.0, Some(Instant::now()));
                }
            }
            return;
        }
        if self.imitates_nccl_tests {
            match (nccl_tests::row(outcome), &outcome.error) {
                (Some(row), _) => self.print_beside_the_bar(false, &row),
                (None, Some(cause)) if !outcome.is_broken() => self.progress(&format!("skipped: {cause}")),
                _ => {}
            }
        }
        let Some((results, listing)) = &mut self.table else { return };
        let mut text = listing.lines(&results.row(outcome));
        if !std::mem::replace(&mut self.has_headings, true) {
            let gap = if self.soak.is_some() { "\n" } else { "" };
            text = format!("{gap}{}\n\n{}{text}", printable(&results.shared_settings(outcome)), listing.headings());
        }
        let grown_depth = outcome.chosen.iter().any(|key| key == "depth").then_some(outcome.params.traffic.depth);
        if std::mem::replace(&mut self.grown_depth, grown_depth) != grown_depth {
            text += &format!("  the depth is {} from this row on\n", outcome.params.traffic.depth);
        }
        self.print(&text);
    }
}
