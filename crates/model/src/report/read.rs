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
