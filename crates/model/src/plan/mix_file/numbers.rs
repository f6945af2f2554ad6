//! Numbers as a spreadsheet writes them, with either mark for thousands and for decimals.

use crate::units::{Parsed, parse_size};

/// For weights with many decimals.
const LARGEST_SCALED: f64 = 1e9;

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
pub fn decimal_mark(cell: &str, is_whole: bool) -> Option<char> {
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

pub fn weight(cell: &str, usual_mark: Option<char>) -> Parsed<f64> {
    let found = plain_number(cell, usual_mark)?.trim_end_matches('%').parse().ok();
    found
        .filter(|weight| (0.0..1e18).contains(weight))
        .ok_or_else(|| "write a count, such as 120, or a percentage, such as 12.5%".into())
}

/// Whole numbers in the same proportions: the weights themselves, or as many tenths or thousandths as they are.
pub fn scale_of(weights: &[f64]) -> f64 {
    let largest = weights.iter().copied().fold(0.0, f64::max);
    let makes_whole = |scale: &f64| {
        let is_whole = |weight: &f64| (weight * scale - (weight * scale).round()).abs() < 1e-9 * weight * scale;
        largest * scale <= u32::MAX.into() && weights.iter().all(is_whole)
    };
    (0..7).map(|digits| 10f64.powi(digits)).find(makes_whole).unwrap_or(LARGEST_SCALED / largest)
}

/// `unit` is for a cell that has none of its own. Only bytes are always whole.
pub fn size(cell: &str, unit: &str, usual_mark: Option<char>) -> Parsed<u64> {
    let is_bytes = parse_size(&format!("1{unit}")) == Ok(1);
    let text = plain_number(cell, if is_bytes { decimal_mark(cell, true) } else { usual_mark })?;
    match text.parse::<f64>() {
        Ok(number) if (0.0..1e15).contains(&number) => parse_size(&format!("{number}{unit}")),
        _ => parse_size(&text),
    }
}
