//! A log's lines as perftest printed them: without a terminal's escapes, and out of Ansible's quotes.

use std::borrow::Cow;
use std::rc::Rc;

/// More than any name of a host, so that a line of noise is not copied into every result.
pub const LONGEST_NAME: usize = 512;

pub struct Line<'a> {
    /// In the file, from 1.
    pub number: usize,
    pub text: Cow<'a, str>,
    /// From the last heading of Ansible's.
    pub host: Option<Rc<str>>,
}

/// In lower case, without what differs between a table's labels and the keys of the JSON.
pub fn squeeze(text: &str) -> String {
    text.chars().filter(|c| !c.is_whitespace() && !['_', '"'].contains(c)).map(|c| c.to_ascii_lowercase()).collect()
}

fn without_escapes(text: Cow<'_, str>) -> Cow<'_, str> {
    if text.bytes().any(|byte| byte.is_ascii_control() && byte != b'\t') {
        anstream::adapter::strip_str(&text).to_string().into()
    } else {
        text
    }
}

/// As in `ok: [node1] => {` and `node1 | CHANGED | rc=0 >>`.
fn ansible_host(text: &str) -> Option<&str> {
    let of_playbook = || {
        let (status, rest) = text.split_once(": [")?;
        let is_status = ["ok", "changed", "fatal", "failed"].contains(&status.split_whitespace().next_back()?);
        if is_status { rest.split_once(']')?.0.split_whitespace().next() } else { None }
    };
    let of_command = || {
        let (host, rest) = text.split_once(" | ")?;
        let is_status = ["CHANGED", "SUCCESS", "FAILED"].iter().any(|status| rest.starts_with(status));
        let has_arrow = rest.contains(">>") || rest.contains("=>");
        if is_status && has_arrow { host.split_whitespace().next_back() } else { None }
    };
    of_playbook().or_else(of_command).filter(|host| host.len() <= LONGEST_NAME)
}

/// An item of a list in JSON or YAML, on a line of its own.
fn list_item(text: &str) -> Option<String> {
    let (before, item) = text.split_at(text.find(['"', '\''])?);
    let item = item.trim_end().trim_end_matches(',');
    let inner = match item.strip_prefix('\'') {
        Some(rest) => rest.strip_suffix('\'')?.to_owned(),
        None => serde_json::from_str(item).ok()?,
    };
    (!inner.contains('\n')).then(|| format!("{before} {inner}"))
}

/// A whole run on one line: as a list of its lines, or as one string.
fn quoted_run(text: &str) -> Option<Vec<String>> {
    fn first<T: serde::de::DeserializeOwned>(json: &str) -> Option<T> {
        serde_json::Deserializer::from_str(json).into_iter().next()?.ok()
    }
    let value_of = |key: &str| Some(text.split_once(key)?.1);
    let list = |key| first::<Vec<String>>(value_of(key)?);
    let string = |key| Some(first::<String>(value_of(key)?)?.lines().map(String::from).collect());
    let keys = ["stdout_lines\":", "stdout\":", "msg\":"];
    text.contains("#bytes").then(|| keys.into_iter().find_map(|key| list(key).or_else(|| string(key))))?
}

/// Those that hold anything.
pub fn lines(text: &str) -> impl Iterator<Item = Line<'_>> {
    let mut host = None::<Rc<str>>;
    let mut raw = (1..).zip(text.lines()).filter(|(_, text)| !text.trim_start().is_empty()).peekable();
    let mut unpacked = (0, Vec::<String>::new().into_iter());
    std::iter::from_fn(move || {
        loop {
            if let Some(text) = unpacked.1.next() {
                return Some(Line { number: unpacked.0, text: without_escapes(text.into()), host: host.clone() });
            }
            let (number, text) = raw.next()?;
            let text = without_escapes(text.into());
            host = ansible_host(&text).map(Rc::from).or(host.take());
            // Ansible gives the same output twice.
            let is_listed_next = raw.peek().is_some_and(|(_, next)| next.contains("stdout_lines\":"));
            match quoted_run(&text) {
                Some(_) if is_listed_next && !text.contains("stdout_lines\":") => {}
                Some(run) => unpacked = (number, run.into_iter()),
                None => {
                    let text = list_item(&text).map_or(text, |item| without_escapes(item.into()));
                    return Some(Line { number, text, host: host.clone() });
                }
            }
        }
    })
}
