use std::time::Duration;

/// The reason is shown beside the option and the text that were given.
pub type Parsed<T> = Result<T, String>;

/// Ten years: long enough for any run, and safe to add to any clock.
pub const LONGEST: Duration = Duration::from_secs(10 * 365 * 86_400);

/// A decimal number kept exact, with the suffix that followed it in lower case.
struct Quantity {
    digits: u128,
    divisor: u128,
    suffix: String,
}

impl Quantity {
    fn parse(text: &str) -> Parsed<Self> {
        let text = text.trim();
        let end = text.find(|c: char| !(c.is_ascii_digit() || c == '.' || c == '_')).unwrap_or(text.len());
        let number = text[..end].replace('_', "");
        let (whole, fraction) = number.split_once('.').unwrap_or((&number, ""));
        if whole.len() + fraction.len() > 24 {
            return Err(format!("{text:?} has too many digits"));
        }
        let digits =
            format!("{whole}{fraction}").parse().map_err(|_| format!("{text:?} is not a number of 0 or more"))?;
        Ok(Self { digits, divisor: 10u128.pow(fraction.len() as u32), suffix: text[end..].trim().to_lowercase() })
    }

    fn whole(&self, factor: u64, what: &str) -> Parsed<u64> {
        let scaled = self.digits.checked_mul(factor.into()).ok_or("the number is too large")?;
        if scaled % self.divisor != 0 {
            return Err(format!("it is not a whole number of {what}"));
        }
        u64::try_from(scaled / self.divisor).map_err(|_| "the number is too large".into())
    }

    fn value(&self) -> f64 {
        self.digits as f64 / self.divisor as f64
    }
}

fn decimal_factor(suffix: &str) -> Option<u64> {
    ["", "k", "m", "g", "t"].iter().position(|known| *known == suffix).map(|power| 1000u64.pow(power as u32))
}

/// Binary: `4k`, `4K`, `4KB` and `4KiB` are all 4096.
pub fn parse_size(text: &str) -> Parsed<u64> {
    let quantity = Quantity::parse(text)?;
    let shift = match quantity.suffix.as_str() {
        "" | "b" => 0,
        "k" | "kb" | "kib" => 10,
        "m" | "mb" | "mib" => 20,
        "g" | "gb" | "gib" => 30,
        "t" | "tb" | "tib" => 40,
        other => return Err(format!("unknown size suffix {other:?}; use B, K, M or G, as in 64K")),
    };
    quantity.whole(1 << shift, "bytes")
}

/// Decimal: `100k` is 100,000.
pub fn parse_count(text: &str) -> Parsed<u64> {
    let quantity = Quantity::parse(text)?;
    let factor = decimal_factor(&quantity.suffix)
        .ok_or_else(|| format!("unknown count suffix {:?}; use k, M or G, as in 100k", quantity.suffix))?;
    quantity.whole(factor, "items")
}

pub fn parse_positive(text: &str) -> Parsed<u64> {
    match parse_count(text)? {
        0 => Err("it must be at least 1".into()),
        count => Ok(count),
    }
}

/// A bare number is seconds.
pub fn parse_duration(text: &str) -> Parsed<Duration> {
    let quantity = Quantity::parse(text)?;
    let nanos: u64 = match quantity.suffix.as_str() {
        "ns" => 1,
        "us" | "µs" | "μs" => 1_000,
        "ms" => 1_000_000,
        "" | "s" | "sec" => 1_000_000_000,
        "min" => 60_000_000_000,
        "h" => 3_600_000_000_000,
        "d" => 86_400_000_000_000,
        other => return Err(format!("unknown time unit {other:?}; use ns, us, ms, s, min, h or d, as in 500ms")),
    };
    match Duration::from_nanos(quantity.whole(nanos, "nanoseconds")?) {
        Duration::ZERO => Err("it must be longer than 0".into()),
        duration if duration > LONGEST => Err("it must be ten years or less".into()),
        duration => Ok(duration),
    }
}

/// How much to run: a number of messages on each queue pair, or a time.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Length {
    Count(u64),
    Time(Duration),
}

impl Length {
    /// 0 for a count.
    pub fn time(self) -> Duration {
        if let Self::Time(time) = self { time } else { Duration::ZERO }
    }
}

/// A bare number is a count.
pub fn parse_length(text: &str) -> Parsed<Length> {
    let quantity = Quantity::parse(text)?;
    match decimal_factor(&quantity.suffix) {
        Some(_) => parse_count(text).map(Length::Count),
        None if quantity.digits == 0 => parse_duration(&format!("1{}", quantity.suffix)).map(|_| Length::Count(0)),
        None => parse_duration(text).map(Length::Time),
    }
}

/// The values of one option, in the order given.
#[derive(Clone, Debug, PartialEq)]
pub struct Sweep<T>(pub Vec<T>);

pub fn parse_list<T>(text: &str, item: impl Fn(&str) -> Parsed<T>) -> Parsed<Sweep<T>> {
    text.split(',').map(|part| item(part.trim())).collect::<Parsed<_>>().map(Sweep)
}

/// A list of values and doubling ranges: `64,4K` or `2..8M`. A range always includes its end.
pub fn parse_sweep(text: &str, item: fn(&str) -> Parsed<u64>) -> Parsed<Sweep<u64>> {
    // A thousands separator would otherwise be read as a list.
    if let Some(part) = text.split(',').skip(1).find(|part| part.len() > 2 && part.starts_with('0')) {
        return Err(format!("commas separate values, so \",{part}\" is unclear; write numbers without commas"));
    }
    let ranges = parse_list(text, |part| {
        let Some((first, last)) = part.split_once("..") else { return Ok(vec![item(part)?]) };
        let first = item(first)?;
        let last = item(last)?;
        if first > last {
            return Err(format!("the range {part} runs backwards"));
        }
        let doubled = std::iter::successors(Some(first), |value| value.checked_mul(2).map(|next| next.max(1)));
        Ok(doubled.take_while(|value| *value < last).chain([last]).collect())
    })?;
    Ok(Sweep(ranges.0.concat()))
}

/// The number that a list such as `65,536` may have been meant as. Powers of two, as in `64,128`, are a list.
pub fn as_one_number(text: &str) -> Option<String> {
    let groups: Vec<_> = text.trim().trim_end_matches(|c: char| !c.is_ascii_digit()).split(',').collect();
    let numbers = groups.iter().map(|group| group.parse::<u16>().ok()).collect::<Option<Vec<_>>>()?;
    let is_grouped = groups.len() > 1 && groups[0].len() <= 3 && groups[1..].iter().all(|group| group.len() == 3);
    (is_grouped && !numbers.iter().all(|number| number.is_power_of_two())).then(|| text.trim().replace(',', ""))
}

/// Cores as Linux lists them: `0,2-5`.
pub fn parse_cpus(text: &str) -> Parsed<Sweep<usize>> {
    let core = |part: &str| match part.trim().parse::<u16>() {
        Ok(core) => Ok(usize::from(core)),
        Err(_) => Err(format!("{part:?} is not a core number; write a list such as 2,4-7")),
    };
    let ranges = parse_list(text, |part| {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        match (core(first)?, core(last)?) {
            (first, last) if first > last => Err(format!("the range {part} runs backwards")),
            (first, last) => Ok((first..=last).collect::<Vec<_>>()),
        }
    })?;
    Ok(Sweep(ranges.0.concat()))
}

/// A rate in messages, or in payload bits, a second.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Rate {
    Messages(f64),
    Bits(f64),
}

pub fn parse_rate(text: &str) -> Parsed<Rate> {
    let quantity = Quantity::parse(text)?;
    let suffix = quantity.suffix.strip_suffix("/s").unwrap_or(&quantity.suffix);
    // Only the letter's case tells `Gb/s` from `GB/s`.
    let has_capital = ["B/s", "Bps"].iter().any(|unit| text.trim().ends_with(unit));
    let of_bytes: &[_] = if has_capital { &["b", "bps"] } else { &["bytes", "byte"] };
    let of_bits: &[_] = if text.trim().ends_with("b/s") { &["b"] } else { &["bits", "bit", "bps"] };
    let prefix = |units: &[&str]| units.iter().find_map(|unit| suffix.strip_suffix(unit));
    let binary =
        |prefix| ["ki", "mi", "gi", "ti"].iter().position(|known| *known == prefix).map(|at| 1024 << (10 * at));
    let (factor, unit): (_, fn(f64) -> Rate) = match (prefix(of_bytes), prefix(of_bits)) {
        (Some(prefix), _) => (decimal_factor(prefix).or(binary(prefix)).map(|bytes| 8 * bytes), Rate::Bits),
        (None, Some(prefix)) => (decimal_factor(prefix), Rate::Bits),
        (None, None) => (decimal_factor(suffix), Rate::Messages),
    };
    let factor = factor.ok_or_else(|| {
        let suffix = &quantity.suffix;
        format!("unknown rate suffix {suffix:?}; write messages a second as 100k, bits as 40Gbit/s, or bytes as 5GB/s")
    })?;
    match quantity.value() * factor as f64 {
        0.0 => Err("it must be above 0".into()),
        value => Ok(unit(value)),
    }
}

/// `5%` is 0.05. The sign is required, since a bare 0.5 could be meant either way.
pub fn parse_percent(text: &str) -> Parsed<f64> {
    let quantity = Quantity::parse(text)?;
    match quantity.suffix.as_str() {
        "%" if quantity.value() <= 100.0 => Ok(quantity.value() / 100.0),
        "%" => Err("it must be 100% or less".into()),
        _ => Err("write a share with its sign, as in 5%".into()),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::units::format_size;
    use testing::seeded;

    #[test]
    fn sizes_are_binary_and_counts_decimal() {
        for text in ["4k", "4K", "4KB", "4KiB", " 4 kib ", "4096", "4_096B"] {
            assert_eq!(parse_size(text), Ok(4096), "{text}");
        }
        assert_eq!(parse_size("1G"), Ok(1 << 30));
        assert_eq!(parse_size("1.5K"), Ok(1536));
        assert_eq!(parse_count("100k"), Ok(100_000));
        assert_eq!(parse_count("2.5M"), Ok(2_500_000));
    }

    #[test]
    fn doubtful_numbers_are_refused() {
        for text in ["", "k", "-1", "4x", "4Kb/s", "1.3", "1.2.3", "1e3", "99999999999T", "0x10"] {
            assert!(parse_size(text).is_err(), "{text}");
        }
        assert!(parse_duration("5m").is_err());
        assert!(parse_duration("0s").is_err());
        assert!(parse_percent("0.5").is_err());
        assert!(parse_rate("40GB").is_err());
        let in_bytes = ["5GB/s", "5 GBps", "5Gbyte/s", "40Gb/s", "40Gbps", "40GBit/s"].map(parse_rate);
        assert!(in_bytes.iter().all(|rate| *rate == Ok(Rate::Bits(40e9))), "{in_bytes:?}");
        assert_eq!(parse_rate("1KiB/s"), Ok(Rate::Bits(8192.0)));
        assert!(parse_sweep("1,000", parse_count).is_err());
        assert!(parse_sweep("8..2", parse_size).is_err());
        assert!(parse_sweep("8,", parse_size).is_err());
    }

    #[test]
    fn times_and_rates() {
        assert_eq!(parse_duration("5"), Ok(Duration::from_secs(5)));
        assert_eq!(parse_duration("0.5 S"), Ok(Duration::from_millis(500)));
        assert_eq!(parse_length("5"), Ok(Length::Count(5)));
        assert_eq!(parse_length("0s"), Ok(Length::Count(0)));
        assert_eq!(parse_length("5ms"), Ok(Length::Time(Duration::from_millis(5))));
        assert_eq!(parse_rate("100k"), Ok(Rate::Messages(1e5)));
        assert_eq!(["40Gbit/s", "40Gb/s", "40 gbps"].map(parse_rate), [const { Ok(Rate::Bits(4e10)) }; 3]);
    }

    #[test]
    fn ranges_double_and_include_both_ends() {
        assert_eq!(parse_sweep("2..8M", parse_size).unwrap().0.len(), 23);
        assert_eq!(parse_sweep("0..5, 4K", parse_size).unwrap().0, [0, 1, 2, 4, 5, 4096]);
        assert_eq!(parse_cpus("0,2-4").unwrap().0, [0, 2, 3, 4]);
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_printed_size_reads_back(bytes: u64, shift in 0..64u32) {
            prop_assert_eq!(parse_size(&format_size(bytes << shift)), Ok(bytes << shift));
        }

        #[test]
        fn a_range_rises_from_its_start_to_its_end(a: u64, b: u64) {
            let values = parse_sweep(&format!("{}..{}", a.min(b), a.max(b)), parse_count).unwrap().0;
            prop_assert_eq!((values[0], values[values.len() - 1]), (a.min(b), a.max(b)));
            prop_assert!(values.is_sorted_by(|x, y| x < y));
        }

        #[test]
        fn any_text_gives_a_value_or_a_reason(text in "[0-9.,_ kKMGibs%µ/-]{0,30}") {
            let reasons = [parse_sweep(&text, parse_size).err(), parse_length(&text).err(), parse_rate(&text).err()];
            prop_assert!(reasons.iter().flatten().all(|reason| !reason.is_empty()));
        }
    }
}
