//! A user's own notes on a run.

use crate::units::Parsed;

/// A key and its value.
pub type Label = (String, String);

pub fn parse_label(text: &str) -> Parsed<Label> {
    match text.split_once('=').map(|(key, value)| (key.trim(), value)) {
        Some((key, value)) if !key.is_empty() => Ok((key.into(), value.into())),
        _ => Err("write it as KEY=VALUE, as in commit=1a2b3c".into()),
    }
}
