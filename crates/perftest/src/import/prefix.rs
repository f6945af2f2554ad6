//! What launchers and loggers put before each line. No list of their formats is needed: whatever stands before
//! one of perftest's landmarks is a prefix, and without its time it names a source.

use std::collections::{HashMap, HashSet};

use model::units::join;

use super::landmark;
use super::lines::{LONGEST_NAME, lines};
use super::stamp::{Stamps, bare, is_digits};

const MOST_WORDS: usize = 32;
/// Stands for a word that changes from line to line. No word of a log is empty.
const CHANGING: &str = "";
const NO_NAMES: [&str; 8] = ["stdout", "stderr", "info", "debug", "notice", "warn", "warning", "error"];

/// Each word with its end. Some launchers leave no space after their prefix.
fn words(text: &str) -> impl Iterator<Item = (&str, usize)> {
    let mut end = 0;
    let mut stamps = Stamps::default();
    let next = move || {
        let rest = text[end..].trim_start();
        let word = rest.split_whitespace().next()?.split_inclusive(']').next()?;
        let is_time = stamps.is_time(word);
        let word = if is_time { word } else { word.split_inclusive([':', '|']).next()? };
        end = text.len() - rest.len() + word.len();
        Some((if is_time { CHANGING } else { word }, end))
    };
    // A number may be padded inside its brackets.
    std::iter::from_fn(next).take(MOST_WORDS).filter(|(word, _)| *word != "[")
}

fn is_number(word: &str) -> bool {
    is_digits(bare(word))
}

/// A prefix as the name of a host. Launchers of jobs give only a rank.
fn host(words: &[&str]) -> Option<String> {
    let name = |word: &&str| {
        let in_brackets = word.strip_suffix(']').and_then(|word| word.rsplit_once('['));
        let name = match in_brackets.map(|(before, inside)| (before, inside.split_once(','), inside)) {
            // Open MPI's job differs from run to run, and so does the process in a system's log.
            Some((_, Some((job, rank)), _)) if is_digits(job) && is_digits(rank) => rank,
            Some((program, _, process)) if !program.is_empty() && is_digits(process) => bare(program),
            _ => bare(word),
        };
        (!name.is_empty() && !NO_NAMES.contains(&&*name.to_ascii_lowercase())).then(|| name.to_owned())
    };
    match &words.iter().filter_map(name).collect::<Vec<_>>()[..] {
        [] => None,
        [rank] if is_digits(rank) => {
            Some(format!("rank {}", rank.parse::<u64>().map_or(rank.clone(), |n| n.to_string())))
        }
        names => Some(join(names, " ")),
    }
}

/// The host in a line that is known to hold nothing else.
pub fn host_in(prefix: &str) -> Option<String> {
    if prefix.len() > LONGEST_NAME {
        return None;
    }
    host(&words(prefix).map(|(word, _)| word).collect::<Vec<_>>())
}

#[derive(Default)]
struct Node {
    next: HashMap<String, usize>,
    source: Option<usize>,
}

/// The prefixes of one log, as a tree of their words.
pub struct Prefixes {
    nodes: Vec<Node>,
    /// The places of words that number the lines.
    counters: [bool; MOST_WORDS],
    /// Of each source.
    pub hosts: Vec<Option<String>>,
}

impl Prefixes {
    pub fn learn(log: &str) -> Self {
        let mut found = Vec::new();
        for line in lines(log) {
            let text = &*line.text;
            let Some(start) = landmark::title(text).or(landmark::heading(text)).or(landmark::section(text)) else {
                continue;
            };
            let prefix = text[..start].trim_end().trim_end_matches('{');
            let prefix = if prefix.len() > LONGEST_NAME || prefix.contains("\":") { "" } else { prefix };
            // JSON on one line has both of its landmarks there.
            let count = if text.ends_with('}') { 2 } else { 1 };
            found.extend(std::iter::repeat_n(prefix.to_owned(), count));
        }
        // A rank comes again before the next landmark of its run, and a line's number never does.
        let mut counters = [found.len() > 1; MOST_WORDS];
        let mut numbers = HashSet::new();
        for (place, (word, _)) in found.iter().flat_map(|prefix| words(prefix).enumerate()) {
            counters[place] &= !is_number(word) || numbers.insert((place, word));
        }
        let mut prefixes = Self { nodes: vec![Node::default()], counters, hosts: Vec::new() };
        let mut sources = HashMap::new();
        for prefix in &found {
            let words: Vec<_> = prefixes.words(prefix).map(|(word, _)| word).collect();
            let node = words.iter().fold(0, |node, word| prefixes.grow(node, word));
            let steady: Vec<_> = words.into_iter().filter(|word| *word != CHANGING).collect();
            let source = *sources.entry(steady).or_insert_with_key(|steady| {
                prefixes.hosts.push(host(steady));
                prefixes.hosts.len() - 1
            });
            prefixes.nodes[node].source = Some(source);
        }
        prefixes
    }

    fn words<'a>(&self, text: &'a str) -> impl Iterator<Item = (&'a str, usize)> + use<'a> {
        let is_counter = self.counters;
        words(text)
            .zip(is_counter)
            .map(|((word, end), counts)| (if counts && is_number(word) { CHANGING } else { word }, end))
    }

    fn grow(&mut self, node: usize, word: &str) -> usize {
        let new = self.nodes.len();
        let next = *self.nodes[node].next.entry(word.into()).or_insert(new);
        self.nodes.resize_with(new.max(next + 1), Node::default);
        next
    }

    /// The source of a line and what it printed, by the longest prefix that fits.
    pub fn split<'a>(&self, text: &'a str) -> Option<(usize, &'a str)> {
        let mut node = &self.nodes[0];
        let mut found = node.source.map(|source| (source, text));
        let mut words = self.words(text);
        while !node.next.is_empty() {
            let Some((next, end)) = words.next().and_then(|(word, end)| Some((*node.next.get(word)?, end))) else {
                break;
            };
            node = &self.nodes[next];
            found = node.source.map(|source| (source, &text[end..])).or(found);
        }
        found
    }
}
