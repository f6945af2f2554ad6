//! Telling each kind of output by how it starts.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use crate::text;

const HEAD_BYTES: u64 = 64 << 10;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum OutputKind {
    Report,
    /// The steps of `check`.
    Check,
    SoakLines,
    MonitorLines,
    Metrics,
    HostList,
    PerftestJson,
    ManPage,
}

impl OutputKind {
    pub(super) fn in_words(self) -> &'static str {
        match self {
            Self::Report => "a report",
            Self::Check => "the JSON of a check",
            Self::SoakLines => "a soak's lines",
            Self::MonitorLines => "a monitor's lines",
            Self::Metrics => "rdmabench's metrics",
            Self::HostList => "a list of hosts",
            Self::PerftestJson => "perftest's JSON",
            Self::ManPage => "a man page of rdmabench",
        }
    }

    /// Lines are only ever added, and perftest's scripts let both ends of one host write the same file.
    pub(super) fn takes_several_writers(self) -> bool {
        matches!(self, Self::SoakLines | Self::MonitorLines | Self::PerftestJson)
    }

    pub(super) fn may_take_the_place_of(self, path: &Path) -> io::Result<bool> {
        let mut head = Vec::new();
        File::open(path)?.take(HEAD_BYTES).read_to_end(&mut head)?;
        let is_whole = (head.len() as u64) < HEAD_BYTES;
        let head = text::decode(&head);
        if head.trim().is_empty() {
            return Ok(is_whole);
        }
        let tight = head.replace(char::is_whitespace, "");
        Ok(match self {
            Self::Report => tight.starts_with(r#"{"schema":"rdmabench/"#),
            Self::Check => tight.starts_with(r#"{"ok":"#) && tight.contains(r#","largest_packet_bytes":"#),
            Self::SoakLines => tight.starts_with(r#"{"name":"#) && tight.contains(r#","interval":"#),
            Self::MonitorLines => tight.starts_with(r#"{"monitor":"#) && tight.contains(r#","interval":"#),
            Self::Metrics => head.starts_with("# HELP rdmabench_"),
            Self::HostList => head.lines().all(could_be_a_hostname),
            // That of perftest 6.06 has no quotes.
            Self::PerftestJson => tight.replace('"', "").starts_with("{test_info:"),
            Self::ManPage => tight.starts_with('.') && tight.contains(".THrdmabench"),
        })
    }
}

/// A long run of hexadecimal digits is a secret or a checksum.
fn could_be_a_hostname(line: &str) -> bool {
    let is_secret = line.len() >= 32 && line.bytes().all(|byte| byte.is_ascii_hexdigit());
    let is_number = line.parse::<f64>().is_ok();
    !is_secret
        && !is_number
        && line.len() <= 64
        && line.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(&byte))
}
