//! This machine: its clock, cores, signals and facts.

pub mod claims;
pub mod clock;
pub mod cpu;
pub mod facts;
pub mod heap;
pub mod launcher;
pub mod lease;
pub mod locked_memory;
pub mod nearest;
pub mod netlink;
pub mod network;
pub mod numa;
pub mod pci;
pub mod signals;

use std::path::Path;

/// One value from `/sys` or `/proc`.
pub fn read_value(path: impl AsRef<Path>) -> Option<String> {
    std::fs::read_to_string(path).ok().map(|text| text.trim().to_owned())
}

/// The number that a value starts with, as in "4: ACTIVE" or "16.0 GT/s PCIe".
pub(crate) fn leading_number<T: std::str::FromStr>(path: impl AsRef<Path>) -> Option<T> {
    read_value(path)?.split([' ', ':']).next()?.parse().ok()
}

/// The value after the colon on the first line of a `/proc` file that starts with `key`.
fn read_field(path: &str, key: &str) -> Option<String> {
    let text = std::fs::read_to_string(path).ok()?;
    let line = text.lines().find(|line| line.starts_with(key))?;
    Some(line.split_once(':')?.1.trim().to_owned())
}
