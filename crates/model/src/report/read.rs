//! Opening a saved report, or saying why it cannot be.

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::time::SystemTime;

use serde::de::{SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use super::{Outcome, Report, SCHEMA_PREFIX, SCHEMA_VERSION};
use crate::error::{Result, usage};
use crate::text::{self, FileKind};
use crate::units::{Parsed, printable};

/// The keys that are looked at before the rest.
#[derive(Deserialize)]
struct Outline<'a> {
    schema: Option<serde_json::Value>,
    #[serde(borrow)]
    results: Option<&'a RawValue>,
}

/// Reads a list of results, and changes each before it reads the next.
struct EachResult(fn(&mut Outcome));

impl<'de> Visitor<'de> for EachResult {
    type Value = Vec<Outcome>;

    fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("a list of results")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Self::Value, A::Error> {
        let mut results = Vec::new();
        while let Some(mut outcome) = list.next_element()? {
            self.0(&mut outcome);
            results.push(outcome);
        }
        Ok(results)
    }
}

/// `results` is a part of `text`.
fn parse_parts(text: &str, results: &str, trim: fn(&mut Outcome)) -> serde_json::Result<Report> {
    let start = results.as_ptr() as usize - text.as_ptr() as usize;
    let mut report: Report = serde_json::from_str(&format!("{}[]{}", &text[..start], &text[start + results.len()..]))?;
    report.results = serde_json::Deserializer::from_str(results).deserialize_seq(EachResult(trim))?;
    Ok(report)
}

impl Report {
    pub fn read(path: &Path) -> Result<Self> {
        Self::read_trimmed(path, |_| ())
    }

    /// `trim` gets each result as it is read, so that what it drops is never all in memory.
    pub fn read_trimmed(path: &Path, trim: fn(&mut Outcome)) -> Result<Self> {
        Self::parse_trimmed(&text::read(path, FileKind::Report)?, trim)
            .map_err(|reason| usage!("{}: {}", path.display(), printable(&reason)))
    }

    /// When a report that cannot be read was started, if its first lines still say that.
    pub fn start_of_damaged(path: &Path) -> Option<SystemTime> {
        let mut head = Vec::new();
        if path.is_file() {
            File::open(path).ok()?.take(4096).read_to_end(&mut head).ok()?;
        }
        let head = text::decode(&head);
        humantime::parse_rfc3339(head.split_once(r#""started_at":"#)?.1.split('"').nth(1)?).ok()
    }

    pub fn parse(text: &str) -> Parsed<Self> {
        Self::parse_trimmed(text, |_| ())
    }

    fn parse_trimmed(text: &str, trim: fn(&mut Outcome)) -> Parsed<Self> {
        const FOREIGN: &str =
            "this is not an rdmabench report; write one with --json FILE, or `rdmabench import` perftest's";
        match text.trim_start().chars().next() {
            None => return Err("the file is empty".into()),
            Some('{') => {}
            Some(_) => return Err(FOREIGN.into()),
        }
        let outline: Outline = serde_json::from_str(text).map_err(|error| match error.is_eof() {
            true => format!("the report is truncated at line {}; copy it again", error.line()),
            false => format!("this is not valid JSON: {error}"),
        })?;
        let version = outline
            .schema
            .as_ref()
            .and_then(|schema| schema.as_str()?.strip_prefix(SCHEMA_PREFIX)?.parse::<u32>().ok());
        match version {
            Some(SCHEMA_VERSION) => {
                let mut report = match outline.results.map(|results| parse_parts(text, results.get(), trim)) {
                    Some(Ok(report)) => report,
                    // Read whole, the error has its true line.
                    _ => serde_json::from_str(text).map_err(|error| format!("the report is damaged: {error}"))?,
                };
                let predates_lists = report.predates_default_lists();
                for outcome in &mut report.results {
                    outcome.predates_lists = predates_lists;
                }
                Ok(report)
            }
            Some(newer) if newer > SCHEMA_VERSION => Err(format!(
                "its schema, {SCHEMA_PREFIX}{newer}, is newer than {SCHEMA_PREFIX}{SCHEMA_VERSION}, which this version reads; \
                 update rdmabench"
            )),
            _ => Err(FOREIGN.into()),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    /// A key that held nothing may be left out.
    #[track_caller]
    fn assert_holds(new: &Value, old: &Value, path: &str) {
        match old {
            Value::Object(keys) => {
                for (key, old) in keys {
                    assert_holds(&new[key], old, &format!("{path}/{key}"));
                }
            }
            Value::Array(items) => {
                for (at, old) in items.iter().enumerate() {
                    assert_holds(&new[at], old, &format!("{path}/{at}"));
                }
            }
            _ => assert_eq!(new, old, "{path}"),
        }
    }

    #[test]
    fn nothing_in_a_report_of_an_earlier_release_is_lost() {
        for (release, count) in [("dd475ba", 14), ("f8f7bc9", 19)] {
            let folder = std::fs::read_dir(format!("{}/tests/fixtures/{release}", testing::REPO)).unwrap();
            let mut paths = Vec::from_iter(folder.map(|entry| entry.unwrap().path()));
            paths.retain(|path| path.extension().is_some_and(|extension| extension == "json"));
            assert_eq!(paths.len(), count);
            for path in paths {
                let saved = serde_json::from_slice(&std::fs::read(&path).unwrap()).unwrap();
                // Through text, since an `f32` gains digits as a `Value`.
                let opened =
                    serde_json::from_slice(&serde_json::to_vec(&Report::read(&path).unwrap()).unwrap()).unwrap();
                assert_holds(&opened, &saved, &path.to_string_lossy());
            }
        }
    }
}
