//! The runs in what one source printed.

use super::json::Object;
use super::landmark;
use super::lines::squeeze;
use super::run::{Fields, LOCAL, REMOTE, Remark, Row, Run, read_preamble};
use super::table::{Table, decimals, resembles_a_row};

pub const NO_HEADING: &str = "this row is under no heading; the log is cut, or mixes runs without a prefix for each";
const MIXED: &str = "two runs printed at once, so this row may be of either; give each run a file or a prefix";

#[derive(Default)]
pub struct Source {
    file: usize,
    host: Option<String>,
    runs: Vec<Run>,
    remarks: Vec<Remark>,
    /// What was said of a run that has no title yet.
    preamble: Fields,
    run: Option<OpenRun>,
    table: Option<Table>,
    object: Option<Object>,
    /// The last line, where it ended with a brace.
    brace_line: Option<usize>,
    /// The next table is one direction of the last, from `--report-both`.
    repeats_a_direction: bool,
}

#[derive(Default)]
struct OpenRun {
    run: Run,
    has_heading: bool,
    /// The place of the run before, if that had no rows yet when this one began.
    overtook: Option<usize>,
    is_mixed: bool,
}

/// JSON may have more decimals than the table.
fn rounds_to(value: &str, cell: &str) -> bool {
    value == cell || value.parse::<f64>().is_ok_and(|value| format!("{value:.0$}", decimals(cell).min(9)) == cell)
}

/// Whether it matters which of the two a row is from. It does not for the ends of one run.
fn are_other_cases(one: &Run, other: &Run) -> bool {
    let differ = |key| one.get(key) != other.get(key);
    let are_clients = one.server_signs() == 0 && other.server_signs() == 0;
    differ("test") || are_clients && one.settings.keys().any(|key| key != LOCAL && key != REMOTE && differ(key))
}

impl Source {
    pub fn new(file: usize, host: Option<String>) -> Self {
        Self { file, host, ..Self::default() }
    }

    /// For a line without a prefix, as the second half of a wrapped one is.
    pub fn continues(&mut self, text: &str) -> bool {
        self.table.as_mut().is_some_and(|table| table.continues(text, &squeeze(text)))
    }

    pub fn is_in_a_table(&self) -> bool {
        self.table.is_some()
    }

    pub fn read(&mut self, line: usize, text: &str) {
        let brace_line = std::mem::replace(&mut self.brace_line, text.trim_end().ends_with('{').then_some(line));
        if let Some(start) = landmark::title(text) {
            self.start_run(line).run.settings.insert("test".into(), squeeze(&text[start..]));
        } else if let Some(start) = landmark::heading(text) {
            self.start_table(line, squeeze(&text[start..]));
        } else if !self.read_json(line, brace_line, text) {
            self.read_text(line, text);
        }
    }

    fn read_text(&mut self, line: usize, text: &str) {
        let squeezed = squeeze(text);
        if squeezed.ends_with("localresults:") || squeezed.ends_with("remoteresults:") {
            self.end_table();
            self.repeats_a_direction = true;
        } else if squeezed.ends_with("----------") {
            self.end_table();
        } else {
            read_preamble(&squeezed, &mut self.preamble);
            // A run whose title was lost is not more of the run before.
            if squeezed.starts_with("dual-port:") && self.run.as_ref().is_none_or(|open| open.has_heading) {
                self.start_run(line);
            }
            match (&mut self.table, &mut self.run) {
                (Some(table), _) => table.read(line, text, &squeezed, &mut self.remarks),
                (None, open) if resembles_a_row(text) => {
                    open.iter_mut().for_each(|open| open.is_mixed = true);
                    self.remarks.push((line, NO_HEADING.into()));
                }
                (None, Some(open)) if !open.has_heading => open.run.read_setting(text, &squeezed),
                _ => {}
            }
        }
    }

    fn start_run(&mut self, line: usize) -> &mut OpenRun {
        let overtook = self.end_run();
        let settings = std::mem::take(&mut self.preamble);
        let run = Run { line, host: self.host.clone(), settings, ..Run::default() };
        self.run.insert(OpenRun { run, overtook, ..OpenRun::default() })
    }

    /// Gives its place if it had no rows.
    fn end_run(&mut self) -> Option<usize> {
        self.end_table();
        self.abandon_object();
        self.repeats_a_direction = false;
        let OpenRun { mut run, overtook, is_mixed, .. } = self.run.take()?;
        let waiting = run.rows.is_empty().then_some(self.runs.len());
        // Some servers print no figures.
        if run.rows.is_empty() && run.get("device").is_some() && run.server_signs() == 0 {
            let is_named = self.remarks.last().is_some_and(|(line, _)| *line > run.line);
            self.remarks.extend(
                (!is_named).then(|| (run.line, "this run has no row; it failed, or the log is cut short".into())),
            );
        } else if is_mixed && overtook.is_some_and(|other| are_other_cases(&self.runs[other], &run)) {
            self.remarks.extend(run.rows.drain(..).map(|row| (row.line, MIXED.into())));
        }
        self.runs.push(run);
        waiting
    }

    fn start_table(&mut self, line: usize, heading: String) {
        self.end_table();
        self.abandon_object();
        if self.run.is_none() {
            self.start_run(line);
        }
        if let Some(open) = self.run.as_mut().filter(|open| !open.has_heading) {
            open.run.settings.extend(self.preamble.drain());
            open.has_heading = true;
        }
        self.table = Some(Table::new(heading));
    }

    fn end_table(&mut self) {
        let (Some(table), Some(open)) = (self.table.take(), &mut self.run) else { return };
        let rows = table.end(&mut self.remarks);
        if !std::mem::take(&mut self.repeats_a_direction) {
            // One run has no size twice in two tables.
            let sizes = (rows.first().map(|(_, cells)| &cells["msgsize"]), open.run.rows.first());
            open.is_mixed |= matches!(sizes, (Some(size), Some(first)) if *size == first.cells["msgsize"]);
            open.run.rows.extend(rows.into_iter().map(|(line, cells)| Row { file: self.file, line, cells }));
        }
    }

    /// Whether the line was JSON.
    fn read_json(&mut self, line: usize, brace_line: Option<usize>, mut text: &str) -> bool {
        let mut was_json = false;
        loop {
            let start = landmark::section(text);
            let opens = start.filter(|start| match text[..*start].trim_end() {
                "" => brace_line.is_some(),
                before => before.ends_with('{'),
            });
            if let Some(start) = opens.filter(|at| !self.object.as_ref().is_some_and(|open| open.awaits(&text[*at..])))
            {
                self.abandon_object();
                let first_line = if text[..start].contains('{') { line } else { brace_line.unwrap_or(line) };
                self.object = Some(Object::new(first_line));
                text = &text[start..];
            }
            let Some(object) = &mut self.object else { return was_json };
            was_json = true;
            let Some(rest) = object.read(text) else { return true };
            self.end_object();
            text = rest;
        }
    }

    fn abandon_object(&mut self) {
        self.remarks
            .extend(self.object.take().map(|object| (object.line, "this JSON is cut short; copy it again".into())));
    }

    fn end_object(&mut self) {
        let Some(Object { line, fields, .. }) = self.object.take() else { return };
        if !fields.contains_key("msgsize") {
            let cause = "this JSON has no message size; run perftest again without --output";
            return self.remarks.extend(fields.contains_key("test").then(|| (line, cause.into())));
        }
        self.end_table();
        // A script may print the file that its run has just written.
        let last = self.run.as_ref().and_then(|open| open.run.rows.last());
        let is_same =
            |row: &Row| row.cells.iter().all(|(key, cell)| fields.get(key).is_none_or(|value| rounds_to(value, cell)));
        if !last.is_some_and(is_same) {
            let rows = vec![Row { file: self.file, line, cells: Fields::new() }];
            self.runs.push(Run { line, host: self.host.clone(), settings: fields, rows, server: None });
        }
    }

    pub fn end(mut self, remarks: &mut Vec<Remark>) -> Vec<Run> {
        self.end_run();
        remarks.append(&mut self.remarks);
        self.runs
    }
}
