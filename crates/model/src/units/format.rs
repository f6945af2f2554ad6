use std::time::Duration;

/// 99.996 prints as 100.0, so it has the magnitude of that.
const ROUNDS_UP: f64 = 1.000_05;

/// `4 KiB` where that is exact, else bytes: a size is a setting, so it is never rounded.
pub fn format_size(bytes: u64) -> String {
    let units = [(40, "TiB"), (30, "GiB"), (20, "MiB"), (10, "KiB")];
    match units.into_iter().find(|(shift, _)| bytes != 0 && bytes.trailing_zeros() >= *shift) {
        Some((shift, unit)) => format!("{} {unit}", bytes >> shift),
        None => format!("{bytes} B"),
    }
}

/// An amount of memory or data, rounded.
pub fn format_bytes(bytes: u64) -> String {
    match bytes {
        0..1024 => format!("{bytes} B"),
        _ => scaled(bytes as f64, 1024.0, &[" B", " KiB", " MiB", " GiB", " TiB"]),
    }
}

pub fn format_nanos(nanos: f64) -> String {
    match nanos {
        ..1000.0 => format!("{nanos:.0} ns"),
        _ => scaled(nanos, 1000.0, &[" ns", " µs", " ms", " s"]),
    }
}

pub fn format_duration(duration: Duration) -> String {
    humantime::format_duration(duration).to_string()
}

/// Messages a second.
pub fn format_rate(per_sec: f64) -> String {
    scaled(per_sec, 1000.0, &["/s", " k/s", " M/s", " G/s"])
}

pub fn format_gbits(gbits_per_sec: f64) -> String {
    scaled(gbits_per_sec * 1e9, 1000.0, &[" bit/s", " kbit/s", " Mbit/s", " Gbit/s"])
}

/// Four significant digits, and never an exponent.
pub fn format_number(value: f64) -> String {
    let magnitude = if value.is_normal() { (value.abs() * ROUNDS_UP).log10().floor() } else { 3.0 };
    let decimals = (3.0 - magnitude).clamp(0.0, 12.0) as usize;
    format!("{value:.decimals$}")
}

fn scaled(mut value: f64, step: f64, units: &[&str]) -> String {
    let mut unit = 0;
    while value * ROUNDS_UP >= step && unit + 1 < units.len() {
        value /= step;
        unit += 1;
    }
    format!("{}{}", format_number(value), units[unit])
}

/// As in "1 QP" and "2 QPs".
pub fn counted(number: u64, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

pub fn join<T: ToString>(items: impl IntoIterator<Item = T>, separator: &str) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(separator)
}

/// Quoted, where a POSIX shell would otherwise read it as anything but one plain word.
pub fn shell_word(word: &str) -> String {
    let is_plain = !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || "_-./:,=@%+".contains(c));
    if is_plain { word.to_owned() } else { format!("'{}'", word.replace('\'', r"'\''")) }
}

/// Text from a peer or a file, made harmless to a terminal and to XML, and kept to one line.
pub fn printable(text: &str) -> String {
    let harmless = |c: char| match c {
        // Separators of lines, and the marks that turn the rest of a line around.
        '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => ' ',
        '\u{fffe}' | '\u{ffff}' => char::REPLACEMENT_CHARACTER,
        _ if c.is_control() => ' ',
        _ => c,
    };
    text.chars().map(harmless).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_carry_their_unit() {
        assert_eq!([0, 4096, 4097, 8 << 20].map(format_size), ["0 B", "4 KiB", "4097 B", "8 MiB"]);
        assert_eq!([999.0, 2040.0, 4e7, 3.6e12].map(format_nanos), ["999 ns", "2.040 µs", "40.00 ms", "3600 s"]);
        assert_eq!(format_gbits(0.25), "250.0 Mbit/s");
        assert_eq!(format_rate(128e6), "128.0 M/s");
        assert_eq!(format_rate(0.0), "0/s");
    }
}
