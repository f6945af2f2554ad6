//! Opening a saved report, or saying why it cannot be.

use std::path::Path;

use serde::Deserialize;

use super::{Report, SCHEMA_PREFIX, SCHEMA_VERSION};
use crate::error::{Result, usage};
use crate::text::{self, FileKind};
use crate::units::{Parsed, printable};

#[derive(Deserialize)]
struct Label {
    schema: Option<serde_json::Value>,
}

impl Report {
    pub fn read(path: &Path) -> Result<Self> {
        Self::parse(&text::read(path, FileKind::Report)?)
            .map_err(|reason| usage!("{}: {}", path.display(), printable(&reason)))
    }

    pub fn parse(text: &str) -> Parsed<Self> {
        const FOREIGN: &str =
            "this is not an rdmabench report; write one with --json FILE, or `rdmabench import` perftest's";
        match text.trim_start().chars().next() {
            None => return Err("the file is empty".into()),
            Some('{') => {}
            Some(_) => return Err(FOREIGN.into()),
        }
        let label: Label = serde_json::from_str(text).map_err(|error| match error.is_eof() {
            true => format!("the report is truncated at line {}; copy it again", error.line()),
            false => format!("this is not valid JSON: {error}"),
        })?;
        let version =
            label.schema.as_ref().and_then(|schema| schema.as_str()?.strip_prefix(SCHEMA_PREFIX)?.parse::<u32>().ok());
        match version {
            Some(SCHEMA_VERSION) => {
                serde_json::from_str(text).map_err(|error| format!("the report is damaged: {error}"))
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
