//! A report as it grows, and its file, which is whole at every moment.
//!
//! Each save writes another file and renames it into place. So that a long report does not cost the
//! square of its length, two files take turns, and each gets only the results that it lacks.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::{Duration, Instant};

use device::host::lease::is_private;
use model::error::{Kind, Result, failed};
use model::notes;
use model::output::stream::Stream;
use model::output::{OutputFile, OutputKind};
use model::report::{Outcome, Report};
use rustix::fs::{CWD, RenameFlags, renameat_with};
use tempfile::TempPath;

/// Below this, writing it all again is as quick, and a kill leaves no spare file behind.
const SMALL: usize = 256 << 10;

pub struct Journal {
    pub report: Report,
    destination: Destination,
    /// The document up to the end of the results so far. It only ever grows.
    body: Vec<u8>,
    encoded: usize,
    /// The results that are as safe as they will be, and those that were handed out for showing.
    saved: usize,
    shown: usize,
    has_begun: bool,
    has_ended: bool,
}

enum Destination {
    Nowhere,
    /// A pipe or a terminal, which can be written only once.
    Stream(Box<dyn Write + Send>),
    File(ReportFile),
}

struct ReportFile {
    output: OutputFile,
    /// An earlier run's, which stays until this one has measured something.
    holds_old_report: bool,
    current: Option<SavedCopy>,
    spare: Option<(SavedCopy, TempPath)>,
    /// Set where files cannot trade names, to bound the share of time spent saving.
    next_save_at: Option<Instant>,
}

struct SavedCopy {
    file: File,
    body_len: usize,
}

impl Journal {
    /// Fails now if the report could not be written later. Call this once the inputs have been read.
    pub fn new(report: Report, path: Option<&Path>) -> Result<Self> {
        let destination = match path {
            None => Destination::Nowhere,
            Some(path) if path == Path::new("-") => Destination::Stream(Box::new(Stream(io::stdout()))),
            Some(path) => Destination::to(OutputFile::claim("--json", path, OutputKind::Report)?)?,
        };
        let earlier = report.results.len();
        let (body, has_begun, has_ended) = Default::default();
        Ok(Self { report, destination, body, encoded: 0, saved: earlier, shown: earlier, has_begun, has_ended })
    }

    /// Call this once all but the results is known.
    pub fn begin(&mut self) -> Result<()> {
        self.has_begun = true;
        if self.holds_old_report() { Ok(()) } else { self.save(false) }
    }

    /// Call this after a change to a key that comes before the results, since those are otherwise written only once.
    pub fn start_over(&mut self) {
        (self.body, self.encoded) = Default::default();
        if let Destination::File(ReportFile { current, spare, .. }) = &mut self.destination {
            for copy in current.iter_mut().chain(spare.as_mut().map(|(copy, _)| copy)) {
                copy.body_len = 0;
            }
        }
    }

    fn holds_old_report(&self) -> bool {
        matches!(&self.destination, Destination::File(file) if file.holds_old_report)
    }

    pub fn has_begun(&self) -> bool {
        self.has_begun
    }

    pub fn add(&mut self, outcome: Outcome) -> Result<()> {
        self.report.results.push(outcome);
        self.save_before(Duration::ZERO)
    }

    /// Saves any new results, unless saving is put off until after a wait of this length.
    pub fn save_before(&mut self, wait: Duration) -> Result<()> {
        let is_put_off = |file: &ReportFile| {
            file.next_save_at.is_some_and(|until| wait < until.saturating_duration_since(Instant::now()))
        };
        match &self.destination {
            Destination::File(file) if is_put_off(file) => Ok(()),
            _ if self.saved == self.report.results.len() && self.report.mesh.is_none() => Ok(()),
            _ => self.save(false),
        }
    }

    /// The results to show now. None is shown before it is in the file, unless saving has failed or ended.
    pub fn newly_saved(&mut self) -> &[Outcome] {
        &self.report.results[std::mem::replace(&mut self.shown, self.saved)..self.saved]
    }

    /// Keeps a run without end in constant memory, unless its report is wanted.
    pub fn forget_unsaved(&mut self) {
        if matches!(self.destination, Destination::Nowhere) {
            self.report.results.drain(..self.report.results.len().saturating_sub(1));
            (self.saved, self.shown) = (self.report.results.len(), self.report.results.len());
        }
    }

    /// `summarise` adds the keys that follow from the results.
    pub fn end(&mut self, complete: bool, summarise: fn(&mut Report)) -> Result<()> {
        summarise(&mut self.report);
        self.report.complete = complete;
        self.has_ended = true;
        self.save(true)
    }

    /// Call this last, with how the command ends. A run that failed before it had a result leaves a report that says
    /// why, unless that would replace another, so that a history knows of it.
    pub fn close(&mut self, ending: &Result<()>) {
        let Err(cause) = ending else { return };
        if cause.kind() != Kind::Interrupted && !self.has_ended && !self.holds_old_report() {
            self.report.error = Some(cause.to_string());
            // The cause says more than a failure to save it would.
            let _ = self.end(false, |_| ());
        }
    }

    fn save(&mut self, is_last: bool) -> Result<()> {
        self.saved = self.report.results.len();
        if matches!(self.destination, Destination::Nowhere) {
            return Ok(());
        }
        if let Destination::File(file) = &self.destination
            && file.holds_old_report
            && !self.report.has_figures()
        {
            if is_last {
                let name = file.output.path().display();
                notes::note(&format!("note: nothing was measured, so {name} stays as it was"));
            }
            return Ok(());
        }
        let tail = self.encode().map_err(|error| failed!("cannot encode the report: {error}"))?;
        match &mut self.destination {
            Destination::Stream(stream) if is_last => [&self.body[..], &tail]
                .iter()
                .try_for_each(|part| stream.write_all(part))
                .and_then(|()| stream.flush())
                .map_err(|error| failed!("cannot write the report: {error}")),
            Destination::File(report_file) => {
                report_file.replace(&self.body, &tail).map_err(|error| report_file.output.unwritable(&error))
            }
            _ => Ok(()),
        }
    }

    /// Brings the body up to date, with one result to a line, and returns the rest of the document.
    fn encode(&mut self) -> serde_json::Result<Vec<u8>> {
        let results = std::mem::take(&mut self.report.results);
        let mesh = self.report.mesh.take();
        let other_keys = serde_json::to_value(&self.report);
        self.report.results = results;
        self.report.mesh = mesh;
        let other_keys: serde_json::Map<_, _> = serde_json::from_value(other_keys?)?;
        let mut keys = other_keys.iter();
        let head: Vec<_> = keys.by_ref().take_while(|(key, _)| *key != "results").collect();
        if self.body.is_empty() {
            self.body.extend(b"{\n");
            for (key, value) in head {
                let value = format!("{value:#}").replace('\n', "\n  ");
                self.body.extend(format!("  \"{key}\": {value},\n").as_bytes());
            }
            self.body.extend(b"  \"results\": [");
        }
        for outcome in &self.report.results[self.encoded..] {
            self.body.extend(if self.encoded == 0 { &b"\n    "[..] } else { b",\n    " });
            serde_json::to_writer(&mut self.body, outcome)?;
            self.encoded += 1;
        }
        let mut tail = b"\n  ]".to_vec();
        // Encoded directly: as a `Value` a large matrix takes ten times the memory, and its `f32`s gain digits.
        if let Some(mesh) = &self.report.mesh {
            tail.extend(b",\n  \"mesh\": ");
            serde_json::to_writer(&mut tail, mesh)?;
        }
        keys.for_each(|(key, value)| tail.extend(format!(",\n  \"{key}\": {value}").as_bytes()));
        tail.extend(b"\n}\n");
        Ok(tail)
    }
}

impl Destination {
    fn to(output: OutputFile) -> Result<Self> {
        if output.is_stream() {
            let stream = output.open_to_append().map_err(|error| output.unwritable(&error))?;
            return Ok(Self::Stream(Box::new(Stream(stream))));
        }
        let holds_old_report = output.has_contents();
        Ok(Self::File(ReportFile { output, holds_old_report, current: None, spare: None, next_save_at: None }))
    }
}

impl ReportFile {
    fn replace(&mut self, body: &[u8], tail: &[u8]) -> io::Result<()> {
        let started = Instant::now();
        // A reader may still hold the spare from when it had the report's name.
        let (mut next, name) = match self.spare.take().filter(|(spare, _)| is_private(&spare.file)) {
            Some(spare) => spare,
            None => {
                let (file, name) = self.output.beside()?.into_parts();
                (SavedCopy { file, body_len: 0 }, name)
            }
        };
        let is_whole = next.body_len == 0;
        next.file.write_all_at(&body[next.body_len..], next.body_len as u64)?;
        next.file.write_all_at(tail, body.len() as u64)?;
        next.file.set_len((body.len() + tail.len()) as u64)?;
        next.file.sync_data()?;
        next.body_len = body.len();
        let previous = self.current.replace(next).filter(|previous| body.len() > SMALL && self.is_named(previous));
        match previous {
            Some(previous) if renameat_with(CWD, &*name, CWD, self.output.path(), RenameFlags::EXCHANGE).is_ok() => {
                self.spare = Some((previous, name));
            }
            _ => name.persist(self.output.path())?,
        }
        self.holds_old_report = false;
        let cannot_take_turns = is_whole && body.len() > 2 * SMALL;
        self.next_save_at =
            cannot_take_turns.then(|| Instant::now() + (started.elapsed() * 4).min(Duration::from_secs(5)));
        Ok(())
    }

    /// Whether nobody has put another file in its place.
    fn is_named(&self, version: &SavedCopy) -> bool {
        use std::os::unix::fs::MetadataExt;
        fs::metadata(self.output.path())
            .ok()
            .zip(version.file.metadata().ok())
            .is_some_and(|(named, ours)| named.ino() == ours.ino())
    }
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use model::plan::{Case, Params, Scenario};

    use super::*;

    fn large_outcome() -> Outcome {
        Outcome { name: "n".repeat(SMALL / 3), ..Outcome::new(&Case::new(Scenario::Bw, Params::default())) }
    }

    #[test]
    fn the_file_is_the_whole_report_after_every_result() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("report.json");
        let mut journal = Journal::new(Report::new("a ] command".into()), Some(&path)).unwrap();
        journal.begin().unwrap();
        for _ in 0..12 {
            assert_eq!(Report::read(&path).unwrap(), journal.report);
            journal.add(large_outcome()).unwrap();
        }
        journal.end(true, |_| ()).unwrap();
        assert_eq!(Report::read(&path).unwrap(), journal.report);
        drop(journal);
        assert_eq!(folder.path().read_dir().unwrap().count(), 1);
    }

    #[test]
    fn a_save_that_was_put_off_is_made_before_a_long_run() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("report.json");
        let mut journal = Journal::new(Report::new(String::new()), Some(&path)).unwrap();
        let Destination::File(file) = &mut journal.destination else { panic!("no file") };
        file.next_save_at = Some(Instant::now() + Duration::from_secs(1000));
        journal.add(large_outcome()).unwrap();
        journal.save_before(Duration::from_secs(1)).unwrap();
        assert!(!path.exists() && journal.newly_saved().is_empty());
        journal.save_before(Duration::from_secs(2000)).unwrap();
        assert_eq!((Report::read(&path).unwrap().results.len(), journal.newly_saved().len()), (1, 1));
    }

    #[test]
    fn a_slow_reader_sees_the_version_that_it_opened() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("report.json");
        let mut journal = Journal::new(Report::new(String::new()), Some(&path)).unwrap();
        (0..5).for_each(|_| journal.add(large_outcome()).unwrap());
        let mut reader = File::open(&path).unwrap();
        let mut text = String::new();
        (0..4).for_each(|_| journal.add(large_outcome()).unwrap());
        reader.read_to_string(&mut text).unwrap();
        assert_eq!(Report::parse(&text).unwrap().results.len(), 5);
    }
}
