//! A suite's TOML, as settings that remember their lines.

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use crate::plan::Limit;

/// A line, where there is one, and what is wrong there.
pub type LineError = (Option<usize>, String);

/// A key is a long option with underscores, and its value is what a command line would hold.
#[derive(Clone, Debug)]
pub struct SuiteKey {
    pub key: String,
    pub value: String,
    /// `None` for one from the command line.
    pub line: Option<usize>,
}

#[derive(Debug, Default)]
pub struct Section {
    pub line: usize,
    pub settings: Vec<SuiteKey>,
    pub limits: Vec<Limit>,
}

#[derive(Debug, Default)]
pub struct Document {
    pub name: Option<String>,
    pub defaults: Section,
    pub cases: Vec<Section>,
}

pub fn unknown_key<'a>(key: &str, place: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let likeness = |known: &&str| strsim::jaro_winkler(key, known);
    let nearest = known.into_iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b))).unwrap_or_default();
    format!("{key:?} is not a key {place}; the nearest is {nearest:?}")
}

type Entry<'a> = (String, usize, &'a Spanned<DeValue<'a>>);

/// The offset at which each line starts.
struct Lines(Vec<usize>);

impl Lines {
    fn at(&self, offset: usize) -> usize {
        self.0.partition_point(|start| *start <= offset)
    }

    /// In the file's order, with each key in its plain spelling.
    fn entries<'a>(&self, table: &'a DeTable<'a>) -> Result<Vec<Entry<'a>>, LineError> {
        let plain = |key: &str| key.trim().to_lowercase().replace(['-', ' '], "_");
        let mut entries: Vec<_> =
            table.iter().map(|(key, value)| (plain(key.get_ref()), self.at(key.span().start), value)).collect();
        entries.sort_by_key(|(_, line, _)| *line);
        let mut seen = std::collections::HashSet::new();
        let is_repeat = |(key, _, value): &&Entry| !seen.insert(key.clone()) && !is_table_list(value.get_ref());
        match entries.iter().find(is_repeat) {
            Some((key, line, _)) => Err((Some(*line), format!("{key} is given twice; keep one"))),
            None => Ok(entries),
        }
    }

    fn section(&self, value: &Spanned<DeValue>) -> Result<Section, LineError> {
        let mut section = Section { line: self.at(value.span().start), ..Section::default() };
        let table = value.get_ref().as_table();
        let table = table.ok_or((Some(section.line), "write this as a [defaults] or a [[case]] section".into()))?;
        for (key, line, value) in self.entries(table)? {
            match value.get_ref().as_table() {
                Some(limits) if key == "expect" => self.add_limits(&mut section.limits, limits, "")?,
                None if key == "expect" => return Err((Some(line), "write expect = { p99 = \"<= 500us\" }".into())),
                _ => {
                    section.settings.push(SuiteKey { value: text(&key, line, value.get_ref())?, key, line: Some(line) })
                }
            }
        }
        Ok(section)
    }

    /// TOML reads a bare `p99.9` as a table in a table.
    fn add_limits(&self, limits: &mut Vec<Limit>, table: &DeTable, prefix: &str) -> Result<(), LineError> {
        for (key, line, value) in self.entries(table)? {
            let metric = format!("{prefix}{key}");
            if let Some(inner) = value.get_ref().as_table() {
                self.add_limits(limits, inner, &metric)?;
                continue;
            }
            for condition in text(&metric, line, value.get_ref())?.split(',') {
                limits.push(
                    Limit::parse(&metric, condition).map_err(|reason| (Some(line), format!("expect: {reason}")))?,
                );
            }
        }
        Ok(())
    }
}

fn is_table_list(value: &DeValue) -> bool {
    value.as_array().is_some_and(|items| items.iter().all(|item| item.get_ref().is_table()))
}

fn text(key: &str, line: usize, value: &DeValue) -> Result<String, LineError> {
    Ok(match value {
        DeValue::String(text) => text.trim().to_owned(),
        DeValue::Integer(number) => i128::from_str_radix(number.as_str(), number.radix())
            .map_or(number.to_string(), |number| number.to_string()),
        DeValue::Float(number) => {
            number.as_str().parse::<f64>().map_or(number.to_string(), |number| number.to_string())
        }
        DeValue::Boolean(flag) => flag.to_string(),
        DeValue::Array(items) if !items.is_empty() => {
            items.iter().map(|item| text(key, line, item.get_ref())).collect::<Result<Vec<_>, _>>()?.join(", ")
        }
        _ => return Err((Some(line), format!("{key} takes a number, text in quotes, or a list of at least one"))),
    })
}

impl Document {
    pub fn parse(source: &str) -> Result<Self, LineError> {
        let lines = Lines(std::iter::once(0).chain(source.match_indices('\n').map(|(at, _)| at + 1)).collect());
        let root = DeTable::parse(source).map_err(|error| {
            let line = error.span().map(|span| lines.at(span.start));
            let quoted = line.and_then(|line| source.lines().nth(line - 1)).unwrap_or_default().trim();
            let quoted: String = quoted.chars().take(80).collect();
            (line, format!("this is not valid TOML ({}): {quoted}", error.message().trim()))
        })?;
        let mut document = Self::default();
        for (key, line, value) in lines.entries(root.get_ref())? {
            match (key.as_str(), value.get_ref().as_array()) {
                ("name", _) => document.name = Some(text(&key, line, value.get_ref())?),
                ("defaults", _) => document.defaults = lines.section(value)?,
                ("case", Some(cases)) => {
                    for case in cases.iter() {
                        document.cases.push(lines.section(case)?);
                    }
                }
                ("case", None) => document.cases.push(lines.section(value)?),
                _ => {
                    let place = "at the top of a suite (settings go under [defaults] or [[case]])";
                    return Err((Some(line), unknown_key(&key, place, ["name", "defaults", "case"])));
                }
            }
        }
        document.cases.sort_by_key(|case| case.line);
        Ok(document)
    }
}
