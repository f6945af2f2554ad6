//! Which column of a mix holds what.

use crate::units::{Parsed, parse_size};

/// Words that change nothing in a heading, such as those around "size" in "Mean IO size in KiB".
const FILLERS: [&str; 22] = [
    "io",
    "i",
    "o",
    "message",
    "messages",
    "msg",
    "msgs",
    "request",
    "requests",
    "req",
    "block",
    "payload",
    "transfer",
    "flow",
    "flows",
    "ops",
    "operations",
    "rdma",
    "of",
    "in",
    "total",
    "mean",
];
const VERB: [&str; 4] = ["op", "verb", "operation", "opcode"];
const SIZE: [&str; 3] = ["size", "length", "len"];
const WEIGHT: [&str; 9] =
    ["weight", "count", "share", "percent", "percentage", "pct", "fraction", "frequency", "probability"];
const CUMULATIVE: [&str; 2] = ["cdf", "cumulative"];

#[derive(Clone, Copy, PartialEq)]
pub enum Weights {
    /// Each row's own, by a heading that leaves no doubt.
    Counts,
    /// Each row's own, unless they look like the next.
    Shares,
    /// Of this row and all before it.
    Cumulative,
}

pub struct Columns {
    pub verb: Option<usize>,
    pub size: usize,
    /// The one in the size's heading.
    pub size_unit: Option<String>,
    pub unit: Option<usize>,
    pub weight: usize,
    pub weights: Weights,
    /// Up to the last heading.
    pub width: usize,
}

/// Such as "KiB" or "bytes", as `parse_size` takes it.
pub fn unit_of(word: &str) -> Option<String> {
    let word = word.trim().to_lowercase().replace("bytes", "b").replace("byte", "b");
    let is_unit = word.starts_with(char::is_alphabetic) && parse_size(&format!("1{word}")).is_ok();
    is_unit.then_some(word)
}

/// In lower case, without the fillers.
fn words(heading: &str) -> Vec<String> {
    let mut spaced = heading.to_lowercase().replace('%', " percent ");
    // Only "size" is ever joined to its neighbours, as in MsgSize and SizeBytes.
    spaced = spaced.replace("size", " size ");
    let words = spaced.split(|c: char| !c.is_alphabetic()).filter(|word| !word.is_empty() && !FILLERS.contains(word));
    words.map(String::from).collect()
}

fn all_among(words: &[String], known: &[&str]) -> bool {
    !words.is_empty() && words.iter().all(|word| known.contains(&word.as_str()))
}

/// The unit that it names, if it is a size's heading.
fn as_size(words: &[String]) -> Option<Option<String>> {
    let others: Vec<_> = words.iter().filter(|word| !SIZE.contains(&word.as_str())).collect();
    match others[..] {
        [] if !words.is_empty() => Some(None),
        [unit] if words.len() > 1 || unit == "bytes" => unit_of(unit).map(Some),
        _ => None,
    }
}

impl Columns {
    /// The form in which distributions are published: sizes, and the share of all messages that are no larger.
    pub const BARE: Self =
        Self { verb: None, size: 0, size_unit: None, unit: None, weight: 1, weights: Weights::Cumulative, width: 2 };

    /// `None` if this row is not that of the headings.
    pub fn of(cells: &[String]) -> Option<Parsed<Self>> {
        let headings: Vec<_> = cells.iter().map(|cell| words(cell)).collect();
        let find = |is_it: &dyn Fn(&[String]) -> bool| headings.iter().position(|words| is_it(words));
        let verb = find(&|words| all_among(words, &VERB));
        let own = WEIGHT.iter().find_map(|name| find(&|words| all_among(words, &WEIGHT) && words[0] == *name));
        let is_cumulative = |words: &[String]| {
            let has_the_word = words.iter().any(|word| CUMULATIVE.contains(&word.as_str()));
            has_the_word && all_among(words, &[&WEIGHT[..], &CUMULATIVE].concat())
        };
        let (weight, weights) = match own {
            Some(column) if headings[column][0] == "count" => (column, Weights::Counts),
            Some(column) => (column, Weights::Shares),
            None => (find(&is_cumulative)?, Weights::Cumulative),
        };
        let names_a_size = |words: &[String]| words.iter().any(|word| SIZE.contains(&word.as_str()));
        let is_size = |words: &[String]| as_size(words).is_some();
        let Some(size) = find(&|words| names_a_size(words) && is_size(words)).or(find(&is_size)) else {
            let heading = &cells[find(&names_a_size).filter(|_| verb.is_some())?];
            return Some(Err(format!(
                "the heading {heading:?} has no unit that is known; give sizes in bytes, KiB or MiB"
            )));
        };
        let unit = find(&|words| words.last().is_some_and(|last| last == "unit" || last == "units"));
        let width = cells.iter().rposition(|cell| !cell.is_empty())? + 1;
        Some(Ok(Self { verb, size, size_unit: as_size(&headings[size])?, unit, weight, weights, width }))
    }
}
