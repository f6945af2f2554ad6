//! A mix as a spreadsheet saves it, or as a distribution of sizes is published.

mod headings;
mod numbers;

use std::path::Path;

use self::headings::{Columns, Weights, unit_of};
use super::Part;
use super::mix::MOST_PARTS;
use super::values::parse_op;
use crate::error::{Result, usage};
use crate::hardware::Opcode;
use crate::notes;
use crate::text::{self, FileKind};
use crate::units::{Parsed, format_number, printable};

const SEPARATORS: [u8; 5] = [b',', b';', b'\t', b'|', b' '];
/// A published distribution is rounded.
const ROUNDING: f64 = 1e-4;

/// One mix, or one for each of `verbs`, which are for a file that names none.
pub fn read(path: &Path, verbs: &[Opcode]) -> Result<Vec<Vec<Part>>> {
    let name = printable(&path.display().to_string());
    let text = text::read(path, FileKind::Mix)?;
    let mut mixes = Vec::new();
    for place in 0..verbs.len().max(1) {
        let (parts, note) = parse(&text, verbs.get(place).copied()).map_err(|(line, reason)| {
            usage!("{name}{}: {}", line.map(|line| format!(", line {line}")).unwrap_or_default(), printable(&reason))
        })?;
        if let Some(note) = note {
            notes::note_once(&format!("note: {name}: {note}"));
        }
        mixes.push(parts);
    }
    Ok(mixes)
}

type LineError = (Option<u64>, String);

struct Row {
    line: u64,
    /// A quoted one may span lines.
    cells: Vec<String>,
}

/// What a row says.
struct Entry {
    line: u64,
    op: Opcode,
    size_bytes: u64,
    weight: f64,
    is_percentage: bool,
}

struct Sheet {
    columns: Columns,
    /// Those below the headings.
    rows: Vec<Row>,
    decimal_mark: Option<char>,
}

fn rows(text: &str, separator: u8) -> impl Iterator<Item = Row> {
    let reader =
        csv::ReaderBuilder::new().has_headers(false).flexible(true).delimiter(separator).from_reader(text.as_bytes());
    reader.into_records().map_while(|record| record.ok()).map(move |record| {
        // The position is that of the empty lines before the record, if there are any.
        let line = record.position().map_or(0, |at| {
            at.line() + text.as_bytes()[at.byte() as usize..].iter().take_while(|byte| **byte == b'\n').count() as u64
        });
        let cells = record.iter().map(|cell| cell.trim().trim_matches('"').trim().to_owned());
        Row { line, cells: cells.filter(|cell| separator != b' ' || !cell.is_empty()).collect() }
    })
}

fn clipped(cell: &str) -> String {
    cell.chars().take(40).collect()
}

impl Row {
    fn cell(&self, column: usize) -> &str {
        self.cells.get(column).map_or("", String::as_str)
    }

    fn is_two_numbers(&self) -> bool {
        let is_number =
            |cell: &str| cell.starts_with(|c: char| c.is_ascii_digit()) && !cell.contains([' ', '\t', ';', '|']);
        is_number(self.cell(0)) && is_number(self.cell(1)) && self.cells[2..].iter().all(String::is_empty)
    }

    /// A spreadsheet's errors, such as #N/A and #REF!, start with the same sign, and have no small letter.
    fn is_remark(&self) -> bool {
        let Some(text) = self.cell(0).strip_prefix('#') else { return false };
        let is_a_rule = !text.contains(char::is_alphanumeric) && self.cells[1..].iter().all(String::is_empty);
        text.is_empty() || is_a_rule || text.contains(|c: char| c.is_lowercase() || c == ' ')
    }

    fn is_total(&self, verb_cell: &str) -> bool {
        let is_it = |cell: &str| matches!(cell.to_lowercase().split_whitespace().next_back(), Some("total" | "sum"));
        is_it(verb_cell) || is_it(self.cell(0))
    }
}

impl Sheet {
    fn find(text: &str) -> Result<Self, LineError> {
        for separator in SEPARATORS {
            let mut rows = rows(text, separator);
            if let Some((line, columns)) = rows.find_map(|row| Some((row.line, Columns::of(&row.cells)?))) {
                return Ok(Self::new(columns.map_err(|reason| (Some(line), reason))?, rows.collect(), separator));
            }
        }
        // Without headings, it starts at the first row of two numbers. A title or the mean may come before.
        for separator in SEPARATORS {
            let mut rows: Vec<_> = rows(text, separator).collect();
            let has_a_size =
                |row: &Row| row.cell(0).starts_with(|c: char| c.is_ascii_digit()) && !row.cell(1).is_empty();
            if let Some(first) = rows.iter().position(has_a_size).filter(|first| rows[*first].is_two_numbers()) {
                return Ok(Self::new(Columns::BARE, rows.split_off(first), separator));
            }
        }
        let remedy = "add them above the mix, or give two columns alone: sizes in bytes, and their cumulative share";
        Err((None, format!("no row has the headings size and weight; {remedy}")))
    }

    fn new(columns: Columns, rows: Vec<Row>, separator: u8) -> Self {
        let mark_in = |column, is_whole| rows.iter().find_map(|row| numbers::decimal_mark(row.cell(column), is_whole));
        let has_bytes = columns.unit.is_none() && columns.size_unit.as_deref().is_none_or(|unit| unit == "b");
        let shown = mark_in(columns.weight, false).or_else(|| mark_in(columns.size, has_bytes));
        // Where commas part the cells, they are not the decimal mark.
        Self { decimal_mark: shown.or((separator == b',').then_some('.')), columns, rows }
    }

    fn size(&self, row: &Row, op: Opcode) -> Parsed<u64> {
        let Columns { size, size_unit, unit, .. } = &self.columns;
        let cell = row.cell(*size);
        if op.is_atomic() && cell.is_empty() {
            return Ok(8);
        }
        // Whatever its heading, a unit right after a size is that size's.
        let unit_cell = row.cell(unit.unwrap_or(size + 1));
        let own_unit = unit_of(unit_cell);
        let is_bare = cell.ends_with(|c: char| c.is_ascii_digit());
        if unit.is_some() && own_unit.is_none() && is_bare && (size_unit.is_none() || !unit_cell.is_empty()) {
            return Err(format!("its unit is {:?}; write B, KiB or MiB in every row", clipped(unit_cell)));
        }
        match numbers::size(cell, own_unit.as_deref().or(size_unit.as_deref()).unwrap_or("b"), self.decimal_mark)? {
            bytes if op.is_atomic() && bytes != 8 => Err("an atomic always moves 8 bytes".into()),
            bytes if bytes > 1 << 31 => Err("one message holds 2 GiB at most".into()),
            bytes => Ok(bytes),
        }
    }

    /// `None` for a row that is passed over.
    fn entry(&self, row: &Row, given: Option<Opcode>) -> Parsed<Option<Entry>> {
        let verb_cell = self.columns.verb.map_or("", |column| row.cell(column));
        let own_verb = parse_op(&clipped(verb_cell).replace(' ', "-"));
        // Such as the rule under the headings of a Markdown table.
        let is_blank = row.cells.iter().all(|cell| cell.trim_matches(['-', ':']).is_empty());
        if is_blank || own_verb.is_err() && (row.is_remark() || row.is_total(verb_cell)) {
            return Ok(None);
        }
        if row.cells.iter().skip(self.columns.width).any(|cell| !cell.is_empty()) {
            return Err(
                "the row has more cells than there are headings; put a cell that holds the separator in quotes".into(),
            );
        }
        let op = given.map_or(own_verb, Ok)?;
        let (size_cell, weight_cell) = (row.cell(self.columns.size), row.cell(self.columns.weight));
        let size_bytes =
            self.size(row, op).map_err(|reason| format!("the size is {:?}: {reason}", clipped(size_cell)))?;
        let weight = numbers::weight(weight_cell, self.decimal_mark)
            .map_err(|reason| format!("the weight is {:?}: {reason}", clipped(weight_cell)))?;
        Ok(Some(Entry { line: row.line, op, size_bytes, weight, is_percentage: weight_cell.ends_with('%') }))
    }
}

/// Whether the last weight is all of the messages: 100%, or else 1 or 100.
fn ends_at_the_whole(entries: &[Entry]) -> bool {
    let Some(last) = entries.last() else { return false };
    let is_near = |whole: f64| (last.weight / whole - 1.0).abs() < ROUNDING;
    is_near(100.0) || is_near(1.0) && !last.is_percentage
}

/// Turns cumulative weights into each row's own.
fn take_differences(entries: &mut [Entry]) -> Result<(), LineError> {
    const REMEDY: &str = "for each row's own weight, put the headings size and weight above them";
    if !ends_at_the_whole(entries) {
        return Err((entries.last().map(|last| last.line), format!("a cumulative share ends at 1 or 100; {REMEDY}")));
    }
    let mut before = 0.0;
    for entry in entries {
        if entry.weight < before {
            return Err((Some(entry.line), format!("a cumulative share never falls; {REMEDY}")));
        }
        entry.weight -= std::mem::replace(&mut before, entry.weight);
    }
    Ok(())
}

fn check_not_cumulative(entries: &[Entry]) -> Result<(), LineError> {
    let [first, .., last] = entries else { return Ok(()) };
    let rises = first.weight < last.weight && entries.is_sorted_by(|a, b| a.weight <= b.weight);
    let sum: f64 = entries.iter().map(|entry| entry.weight).sum();
    if rises && ends_at_the_whole(entries) && sum > last.weight {
        let [last, sum] = [last.weight, sum].map(|number| (number * 1e3).round() / 1e3);
        return Err((
            None,
            format!(
                "the weights rise to {last} and add up to {sum}, so they are ambiguous; head their column cdf if they \
                 are cumulative, or count if each is its row's own"
            ),
        ));
    }
    Ok(())
}

/// The parts, and what a person should be told of them. `verb` is from the command line.
pub fn parse(text: &str, verb: Option<Opcode>) -> Result<(Vec<Part>, Option<String>), LineError> {
    let sheet = Sheet::find(text)?;
    match (sheet.columns.verb, verb) {
        (None, None) => {
            return Err((None, "it names no verb; give one, as in `bw write --mix-file`, or a column op".into()));
        }
        (Some(_), Some(verb)) => return Err((None, format!("it names its own verbs; leave out {verb}"))),
        _ => {}
    }
    let has_open_quote = text.matches('"').count() % 2 == 1;
    let mut entries = Vec::new();
    for row in &sheet.rows {
        if has_open_quote && row.cells.iter().any(|cell| cell.contains('\n')) {
            return Err((Some(row.line), "a quote in this row is never closed".into()));
        }
        entries.extend(sheet.entry(row, verb).map_err(|reason| (Some(row.line), reason))?);
    }
    let mut weighed = entries.iter().filter(|entry| entry.weight > 0.0);
    let are_percentages = weighed.next().ok_or((None, "no row has a weight above 0".into()))?.is_percentage;
    if let Some(odd) = weighed.find(|entry| entry.is_percentage != are_percentages) {
        return Err((Some(odd.line), "give all weights as counts, or all as percentages".into()));
    }
    match sheet.columns.weights {
        Weights::Cumulative => take_differences(&mut entries)?,
        Weights::Shares => check_not_cumulative(&entries)?,
        Weights::Counts => {}
    }
    entries.retain(|entry| entry.weight > 0.0);
    if let Some(extra) = entries.get(MOST_PARTS) {
        return Err((Some(extra.line), format!("a mix has at most {MOST_PARTS} rows; join those of like sizes")));
    }
    let weights: Vec<_> = entries.iter().map(|entry| entry.weight).collect();
    let (scale, sum) = (numbers::scale_of(&weights), weights.iter().sum::<f64>());
    let note = (are_percentages && (sum - 100.0).abs() > 1.0)
        .then(|| format!("the percentages add up to {}, and are taken as shares of that", format_number(sum)));
    let part = |entry: &Entry| Part {
        op: entry.op,
        size_bytes: entry.size_bytes,
        weight: (entry.weight * scale).round().max(1.0) as u32,
    };
    Ok((entries.iter().map(part).collect(), note))
}

#[cfg(test)]
mod tests;
