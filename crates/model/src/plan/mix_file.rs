//! A mix as a spreadsheet saves it.

use std::path::Path;

use super::Part;
use super::mix::MOST_PARTS;
use super::values::parse_op;
use crate::error::{Result, usage};
use crate::notes;
use crate::text::{self, FileKind};
use crate::units::{Parsed, format_number, parse_size, printable};

const SEPARATORS: [u8; 5] = [b',', b';', b'\t', b'|', b' '];
/// For the verb, the size and the weight, without any character that is no letter.
const HEADINGS: [&[&str]; 3] = [
    &["op", "verb", "operation", "opcode"],
    &["size", "bytes", "sizebytes", "sizeb"],
    &["weight", "count", "share", "percent", "percentage"],
];
/// For weights with many decimals.
const LARGEST_SCALED: f64 = 1e9;

pub fn read(path: &Path) -> Result<Vec<Part>> {
    let name = printable(&path.display().to_string());
    let (parts, note) = parse(&text::read(path, FileKind::Mix)?).map_err(|(line, reason)| {
        usage!("{name}{}: {}", line.map(|line| format!(", line {line}")).unwrap_or_default(), printable(&reason))
    })?;
    note.inspect(|note| notes::note_once(&format!("note: {name}: {note}")));
    Ok(parts)
}

type LineError = (Option<u64>, String);
/// A line's cells. A quoted cell may span lines.
type Row = (u64, Vec<String>);

fn rows(text: &str, separator: u8) -> impl Iterator<Item = Row> {
    let reader =
        csv::ReaderBuilder::new().has_headers(false).flexible(true).delimiter(separator).from_reader(text.as_bytes());
    reader.into_records().map_while(|record| record.ok()).map(move |record| {
        // The position is that of the empty lines before the record, if there are any.
        let line = record.position().map_or(0, |at| {
            at.line() + text.as_bytes()[at.byte() as usize..].iter().take_while(|byte| **byte == b'\n').count() as u64
        });
        let cells = record.iter().map(|cell| cell.trim().trim_matches('"').trim().to_owned());
        (line, cells.filter(|cell| separator != b' ' || !cell.is_empty()).collect())
    })
}

/// The place of each of [`HEADINGS`], if this row has them all.
fn columns(cells: &[String]) -> Option<[usize; 3]> {
    let letters = |cell: &String| cell.to_lowercase().replace(|c: char| !c.is_alphabetic(), "");
    let [op, size, weight] =
        HEADINGS.map(|names| names.iter().find_map(|name| cells.iter().position(|cell| letters(cell) == *name)));
    Some([op?, size?, weight?])
}

/// Whether the digits are in threes, as in 1,234,567.
fn is_grouped(text: &str, mark: char) -> bool {
    let mut groups = text.split(mark);
    let is_digits = |group: &str| group.bytes().all(|byte| byte.is_ascii_digit());
    let first = groups
        .next()
        .is_some_and(|first| (1..=3).contains(&first.len()) && !first.starts_with('0') && is_digits(first));
    first && text.contains(mark) && groups.all(|group| group.len() == 3 && is_digits(group))
}

fn without_spaces(cell: &str) -> String {
    cell.replace(|c: char| c.is_whitespace() || "'’".contains(c), "")
}

/// Which of a comma and a point marks decimals, where this cell can be read in only one way.
fn decimal_mark(cell: &str, is_whole: bool) -> Option<char> {
    let text = without_spaces(cell);
    let number = text.trim_end_matches('%');
    let mark = number.chars().rfind(|c| ",.".contains(*c))?;
    let other = if mark == ',' { '.' } else { ',' };
    match is_grouped(number, mark) && !text.ends_with('%') {
        true => (is_whole || number.matches(mark).count() > 1).then_some(other),
        false => Some(mark),
    }
}

/// The cell as Rust writes numbers. `usual` is the file's decimal mark.
fn plain_number(cell: &str, usual: Option<char>) -> Parsed<String> {
    let text = without_spaces(cell);
    let Some(mark) = decimal_mark(cell, false).or(usual).or((!text.contains([',', '.'])).then_some('.')) else {
        return Err(
            "its mark may be for thousands or for decimals; write it with no mark, or with more decimals".into()
        );
    };
    let (whole, decimals) = text.split_once(mark).map_or((&*text, None), |(whole, rest)| (whole, Some(rest)));
    let group_mark = if mark == ',' { '.' } else { ',' };
    let whole = if is_grouped(whole, group_mark) { whole.replace(group_mark, "") } else { whole.into() };
    Ok(decimals.map_or(whole.clone(), |decimals| format!("{whole}.{decimals}")))
}

fn size(cell: &str) -> Parsed<u64> {
    let text = plain_number(cell, decimal_mark(cell, true))?;
    let exact = text.parse::<f64>().ok().filter(|bytes| bytes.fract() == 0.0 && (0.0..1e15).contains(bytes));
    exact.map_or_else(|| parse_size(&text), |bytes| Ok(bytes as u64))
}

fn weight(cell: &str, usual_mark: Option<char>) -> Parsed<f64> {
    let found = plain_number(cell, usual_mark)?.trim_end_matches('%').parse().ok();
    found
        .filter(|weight| (0.0..1e18).contains(weight))
        .ok_or_else(|| "write a count, such as 120, or a percentage, such as 12.5%".into())
}

/// Whole numbers in the same proportions: the weights themselves, or as many tenths or thousandths as they are.
fn scale_of(weights: &[f64]) -> f64 {
    let largest = weights.iter().copied().fold(0.0, f64::max);
    let makes_whole = |scale: &f64| {
        let is_whole = |weight: &f64| (weight * scale - (weight * scale).round()).abs() < 1e-9 * weight * scale;
        largest * scale <= u32::MAX.into() && weights.iter().all(is_whole)
    };
    (0..7).map(|digits| 10f64.powi(digits)).find(makes_whole).unwrap_or(LARGEST_SCALED / largest)
}

/// The parts, and what a person should be told of them.
pub fn parse(text: &str) -> Result<(Vec<Part>, Option<String>), LineError> {
    let headed = |separator| {
        let mut rows = rows(text, separator);
        rows.find_map(|(_, cells)| Some((columns(&cells)?, cells.iter().rposition(|cell| !cell.is_empty())? + 1)))
            .map(|header| (header, separator, rows))
    };
    let ((columns, width), separator, rows) = SEPARATORS.into_iter().find_map(headed).ok_or_else(|| {
        (None, "no row has the headings op, size and weight; add one above the mix, with sizes in bytes".to_owned())
    })?;
    let rows: Vec<_> = rows.collect();
    let mark_in =
        |column: usize| rows.iter().find_map(|(_, cells)| decimal_mark(cells.get(columns[column])?, column == 1));
    // Where commas part the cells, they are not the decimal mark.
    let usual_mark = mark_in(2).or_else(|| mark_in(1)).or((separator == b',').then_some('.'));
    let has_open_quote = text.matches('"').count() % 2 == 1;
    let mut found = Vec::new();
    let mut are_percentages = None;
    for (line, cells) in rows {
        let [op, size_cell, weight_cell] = columns.map(|column| cells.get(column).map_or("", String::as_str));
        let is_sum = |cell: &str| matches!(cell.to_lowercase().split_whitespace().next_back(), Some("total" | "sum"));
        let is_remark = parse_op(op).is_err() && (cells[0].starts_with('#') || is_sum(op) || is_sum(&cells[0]));
        if has_open_quote && cells.iter().any(|cell| cell.contains('\n')) {
            return Err((Some(line), "a quote in this row is never closed".into()));
        } else if is_remark || cells.iter().all(String::is_empty) {
            continue;
        }
        let fault = |reason: String| (Some(line), reason);
        let of_cell = |what: &str, cell: &str, reason: String| {
            fault(format!("the {what} is {:?}: {reason}", String::from_iter(cell.chars().take(40))))
        };
        if cells.iter().skip(width).any(|cell| !cell.is_empty()) {
            return Err(fault(
                "the row has more cells than there are headings; put a cell that holds the separator in quotes".into(),
            ));
        }
        let op = parse_op(&String::from_iter(op.chars().take(40)).replace(' ', "-")).map_err(fault)?;
        let size_bytes = match size(size_cell) {
            _ if op.is_atomic() && size_cell.is_empty() => Ok(8),
            Ok(bytes) if op.is_atomic() && bytes != 8 => Err("an atomic always moves 8 bytes".into()),
            Ok(bytes) if bytes > 1 << 31 => Err("one message holds 2 GiB at most".into()),
            read => read,
        };
        let size_bytes = size_bytes.map_err(|reason| of_cell("size", size_cell, reason))?;
        let weight = weight(weight_cell, usual_mark).map_err(|reason| of_cell("weight", weight_cell, reason))?;
        let is_percentage = weight_cell.ends_with('%');
        if weight == 0.0 {
            continue;
        } else if *are_percentages.get_or_insert(is_percentage) != is_percentage {
            return Err(of_cell("weight", weight_cell, "give all weights as counts, or all as percentages".into()));
        } else if found.len() == MOST_PARTS {
            return Err(fault(format!("a mix has at most {MOST_PARTS} rows; join those of like sizes")));
        }
        found.push((op, size_bytes, weight));
    }
    if found.is_empty() {
        return Err((None, "no row has a weight above 0".into()));
    }
    let weights: Vec<_> = found.iter().map(|(.., weight)| *weight).collect();
    let scale = scale_of(&weights);
    let scaled = |weight: f64| (weight * scale).round().max(1.0) as u32;
    let sum: f64 = weights.iter().sum();
    let note = (are_percentages == Some(true) && (sum - 100.0).abs() > 1.0)
        .then(|| format!("the percentages add up to {}, and are taken as shares of that", format_number(sum)));
    Ok((found.iter().map(|&(op, size_bytes, weight)| Part { op, size_bytes, weight: scaled(weight) }).collect(), note))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn read(text: &str) -> Vec<(String, u64, u32)> {
        parse(text).unwrap().0.iter().map(|part| (part.op.to_string(), part.size_bytes, part.weight)).collect()
    }

    #[test]
    fn every_saving_reads_the_same() {
        for text in [
            "op,size,weight\nread,4096,1200\nwrite-imm,64,30",
            "Our traffic, March\n\n,,\nWeight,Note,OP,Size (bytes)\n\"1,200\",\"a, b\",READ,\"4,096\"\n,,,\n30,,Write Imm,64.0\n",
            "sep=;\nVerb;Size;Count;\nread;4.096;1 200;\nsend;8;0;\nwrite_imm;64;30,0;\nTotal;;1230;",
            "op\tsize\tweight\n# reads\nread\t4 KiB\t1200\nwrite-imm\t64 B\t3e1",
            "op   size  weight\nread  4K   1200\nwrite-imm 64 30",
        ] {
            assert_eq!(read(text), [("read".into(), 4096, 1200), ("write-imm".into(), 64, 30)], "{text}");
        }
        for text in
            ["op;size;weight %\nread;1;12,5 %\nfetch-add;;87,5 %", "op,size,share\nread,1,0.125\nfetch-add,8,0.875"]
        {
            assert_eq!(read(text), [("read".into(), 1, 125), ("fetch-add".into(), 8, 875)]);
        }
        let weights = |text: &str| Vec::from_iter(read(text).into_iter().map(|(.., weight)| weight));
        assert_eq!(weights("op\tsize\tweight\nread\t1\t33,333\nread\t2\t66,7"), [33_333, 66_700]);
        assert_eq!(
            weights("id;op;size;weight\n#1;read;4.096;1.200\n#2;read;4,096E+03;300\nGrand Total;;;1.500"),
            [1200, 300]
        );
        for damaged in [
            "op,size,weight,\nread,4,096,1200",
            "op,size,weight,note\nread,1,1,\"5 inch\nread,2,1",
            "op\tsize\tweight\nread\t1\t1.200",
        ] {
            assert_eq!(parse(damaged).unwrap_err().0, Some(2), "{damaged}");
        }
        assert!(parse("op,size,weight\nread,1,60%\nread,2,20%").unwrap().1.unwrap().contains("add up to 80"));
    }

    #[test]
    fn a_bad_row_is_named_by_its_line() {
        for (row, said) in [
            ("wrote;1;1", "not a verb"),
            ("read;4x;1", "the size is \"4x\""),
            ("read;;1", "the size is \"\""),
            ("read;1", "the weight is \"\""),
            ("read;1;-2", "write a count"),
            ("read;1;1.200", "thousands or for decimals"),
            ("read;1;5%", "all as percentages"),
            ("cmp-swap;16;1", "8 bytes"),
            ("read;4;96;1", "more cells"),
        ] {
            let (line, reason) = parse(&format!("title\nop;size;weight\nread;1;1\n\n\n{row}\n")).unwrap_err();
            assert!(line == Some(6) && reason.contains(said), "{row}: {line:?} {reason}");
        }
        let rows = |count| format!("op,size,weight\n{}", "read,1,1\n".repeat(count));
        assert_eq!((read(&rows(4096)).len(), parse(&rows(4097)).unwrap_err().0), (4096, Some(4098)));
        assert!(parse("op,size (KiB),weight\nread,4,1").unwrap_err().1.contains("sizes in bytes"));
    }

    proptest! {
        #![proptest_config(testing::seeded())]

        #[test]
        fn any_cells_are_read_or_refused(cells in "[0-9,.;%e \"\nµ-]{0,24}") {
            if let Ok((parts, _)) = parse(&format!("op;size;weight\nread;{cells}")) {
                prop_assert!(!parts.is_empty() && parts.iter().all(|part| part.weight > 0));
            }
        }
    }
}
