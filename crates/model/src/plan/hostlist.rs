//! Slurm's lists of names, such as `rack[3-4]n[07,09],login`.

use crate::units::Parsed;

/// Bounds the memory that one mistyped range can take.
pub const MOST_NAMES: usize = 200_000;
const LONGEST_NAME: usize = 255;

pub fn expand(list: &str) -> Parsed<Vec<String>> {
    let mut is_in_brackets = false;
    let ends_pattern = |c: char| {
        is_in_brackets = c == '[' || is_in_brackets && c != ']';
        c == ',' && !is_in_brackets
    };
    let mut names = Vec::new();
    for pattern in list.split(ends_pattern).filter(|pattern| !pattern.is_empty()) {
        let room = MOST_NAMES - names.len();
        names.extend(expand_pattern(pattern, room).map_err(|reason| format!("{pattern:.80} {reason}"))?);
    }
    Ok(names)
}

fn expand_pattern(pattern: &str, room: usize) -> Result<Vec<String>, &'static str> {
    const TOO_MANY: &str = "makes too many names";
    const MALFORMED: &str = "is not a list such as node[01-16,20]";
    let mut names = vec![String::new()];
    let mut rest = pattern;
    while let Some((text, after)) = rest.split_once('[') {
        let (ranges, after) = after.split_once(']').ok_or(MALFORMED)?;
        let mut numbers = Vec::new();
        for range in ranges.split(',') {
            let (low, high) = range.split_once('-').unwrap_or((range, range));
            let bounds = low.parse::<u32>().ok().zip(high.parse::<u32>().ok());
            let (first, last) = bounds.filter(|(first, last)| first <= last && low.len() < 11).ok_or(MALFORMED)?;
            if (numbers.len() + (last - first) as usize + 1) * names.len() > room {
                return Err(TOO_MANY);
            }
            numbers.extend((first..=last).map(|number| format!("{number:0width$}", width = low.len())));
        }
        if names[0].len() + text.len() > LONGEST_NAME {
            return Err(MALFORMED);
        }
        names =
            names.iter().flat_map(|name| numbers.iter().map(move |number| format!("{name}{text}{number}"))).collect();
        rest = after;
    }
    match room {
        _ if rest.contains(']') || rest.len() > LONGEST_NAME => Err(MALFORMED),
        0 => Err(TOO_MANY),
        _ => Ok(names.into_iter().map(|name| name + rest).collect()),
    }
}

#[test]
fn ranges_keep_their_zeros_and_are_bounded() {
    assert_eq!(expand("r[3-4]n[09-10]x,login,a[1,7]").unwrap().join(" "), "r3n09x r3n10x r4n09x r4n10x login a1 a7");
    for wrong in ["a[1-", "a[2-1]", "a[]", "a]", "a[x]", "a[0-4000000000]", "a[0-999]b[0-999]"] {
        assert!(expand(wrong).is_err(), "{wrong}");
    }
}
