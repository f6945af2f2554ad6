//! Text files as people save them.

use std::io::{self, Read};
use std::path::Path;

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1252};

use crate::error::{Result, usage};
use crate::units::format_size;

/// Enough to tell text from other data.
const HEAD_BYTES: u64 = 64 << 10;

/// Each limit is above any real file of its kind. `docs/reference/command-line.md` states them.
#[derive(Clone, Copy, PartialEq)]
pub enum FileKind {
    Report,
    Log,
    Suite,
    Token,
    Topology,
    Payload,
    Mix,
    Model,
    Peers,
}

impl FileKind {
    fn limit(self) -> (u64, &'static str) {
        match self {
            Self::Report => (2 << 30, "a report"),
            Self::Log => (256 << 20, "a log"),
            Self::Suite => (16 << 20, "a suite"),
            Self::Token => (1 << 20, "a token"),
            Self::Topology => (16 << 20, "a topology"),
            Self::Payload => (64 << 20, "a payload"),
            Self::Mix => (16 << 20, "a mix"),
            Self::Model => (16 << 20, "a model's config"),
            Self::Peers => (16 << 20, "a list of peers"),
        }
    }
}

/// `-` is standard input.
pub fn read(path: &Path, kind: FileKind) -> Result<String> {
    let (largest, name) = kind.limit();
    let too_large = || {
        usage!(
            "{} is larger than {}, the limit for {name}; is it the right file?",
            path.display(),
            format_size(largest)
        )
    };
    let unreadable = |error: io::Error| usage!("cannot read {}: {error}", path.display());
    let file = super::input::open(path).map_err(unreadable)?;
    let len = file.metadata().map_or(0, |metadata| metadata.len());
    if len > largest {
        return Err(too_large());
    }
    let mut bytes = Vec::new();
    (&file).take(HEAD_BYTES).read_to_end(&mut bytes).map_err(unreadable)?;
    // A log that was truncated while it was open starts with zeros, and a token may be any bytes.
    if !matches!(kind, FileKind::Log | FileKind::Token | FileKind::Payload)
        && bytes.windows(4).any(|four| four == [0; 4])
    {
        return Err(usage!("{} is not text, and so is not {name}; is it the right file?", path.display()));
    } else if kind == FileKind::Report
        && !decode(&bytes).trim_start().starts_with('{')
        && !decode(&bytes).trim().is_empty()
    {
        // That is enough for the parser to refuse it.
        return Ok(decode(&bytes));
    }
    let left = largest + 1 - bytes.len() as u64;
    bytes.try_reserve_exact((len as usize).saturating_sub(bytes.len())).map_err(|error| unreadable(error.into()))?;
    file.take(left).read_to_end(&mut bytes).map_err(unreadable)?;
    if bytes.len() as u64 > largest {
        return Err(too_large());
    }
    if kind == FileKind::Log && bytes.starts_with(&[0; 4]) {
        bytes = bytes.split_off(bytes.iter().position(|byte| *byte != 0).unwrap_or(bytes.len()));
    }
    // Most files need no change, and so no copy.
    let is_plain =
        |text: &String| !text.starts_with('\u{feff}') && !text.ends_with('\u{1a}') && !text.contains(['\r', '\0']);
    Ok(match String::from_utf8(bytes) {
        Ok(text) if is_plain(&text) => text,
        Ok(text) => decode(text.as_bytes()),
        Err(error) => decode(error.as_bytes()),
    })
}

/// From UTF-8, UTF-16 or Windows-1252, with any line ends, to plain lines.
pub fn decode(bytes: &[u8]) -> String {
    let encoding = match (Encoding::for_bom(bytes), bytes) {
        (Some((encoding, _)), _) => encoding,
        (None, [1..=255, 0, ..]) => UTF_16LE,
        (None, [0, 1..=255, ..]) => UTF_16BE,
        // A file cut inside a character is still UTF-8.
        _ if std::str::from_utf8(bytes).is_err_and(|error| error.error_len().is_some()) => WINDOWS_1252,
        _ => UTF_8,
    };
    let text = encoding.decode(bytes).0;
    let text = text.trim_start_matches('\u{feff}').trim_end_matches('\u{1a}');
    if text.contains('\r') {
        text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace('\r', "\n")
    } else {
        text.to_owned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_saving_reads_the_same() {
        let wide = |text: &str, bytes: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(bytes).collect::<Vec<_>>();
        let savings = [
            "5 µs\nx\n".into(),
            "\u{feff}5 µs\r\nx\r".into(),
            b"5 \xb5s\r\nx\r\n".to_vec(),
            wide("\u{feff}5 µs\r\nx\r\n", u16::to_le_bytes),
            wide("5 µs\nx\n", u16::to_le_bytes),
            wide("5 µs\nx\n", u16::to_be_bytes),
        ];
        for bytes in savings {
            assert_eq!(decode(&bytes), "5 µs\nx\n");
        }
    }
}
