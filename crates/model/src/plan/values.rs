//! Parsers of options' values.

use super::MTUS;
use crate::hardware::{Api, GpuChoice, Opcode, Transport};
use crate::notes;
use crate::units::{self, Parsed, Sweep, parse_list, parse_positive, parse_size, parse_sweep};

/// Finds a name whatever its case, and with `_` for `-`.
pub fn parse_name<T: ToString + Copy>(text: &str, what: &str, known: &[T]) -> Parsed<T> {
    let plain = |name: &str| name.trim().to_lowercase().replace('_', "-");
    let found = known.iter().copied().find(|known| plain(&known.to_string()) == plain(text));
    found.ok_or_else(|| format!("{text:?} is not a {what}; choose from {}", units::join(known.iter().copied(), ", ")))
}

pub fn parse_op(text: &str) -> Parsed<Opcode> {
    parse_name(text, "verb", &Opcode::ALL)
}

pub fn ops(text: &str) -> Parsed<Sweep<Opcode>> {
    parse_list(text, parse_op)
}

pub fn transports(text: &str) -> Parsed<Sweep<Transport>> {
    parse_list(text, |name| parse_name(name, "transport", &Transport::ALL))
}

pub fn apis(text: &str) -> Parsed<Sweep<Api>> {
    parse_list(text, |name| parse_name(name, "way to post", &Api::ALL))
}

pub fn gpus(text: &str) -> Parsed<Sweep<GpuChoice>> {
    parse_list(text, str::parse)
}

/// Call this for each list of numbers.
pub fn warn_of_separators(text: &str) {
    if let Some(number) = units::as_one_number(text) {
        let spaced = text.trim().replace(',', ", ");
        notes::note_once(&format!(
            "warning: {text:?} is taken as a list. For one number, write {number}; for a list without this warning, {spaced:?}"
        ));
    }
}

pub fn sizes(text: &str) -> Parsed<Sweep<u64>> {
    parse_sweep(text, parse_size).inspect(|_| warn_of_separators(text))
}

fn narrow(value: u64) -> Parsed<u32> {
    u32::try_from(value).map_err(|_| format!("{value} is too large"))
}

fn narrow_all(values: Sweep<u64>) -> Parsed<Sweep<u32>> {
    values.0.into_iter().map(narrow).collect::<Parsed<_>>().map(Sweep)
}

pub fn count(text: &str) -> Parsed<u32> {
    narrow(parse_positive(text)?)
}

pub fn counts(text: &str) -> Parsed<Sweep<u32>> {
    narrow_all(parse_sweep(text, parse_positive)?).inspect(|_| warn_of_separators(text))
}

pub fn small_sizes(text: &str) -> Parsed<Sweep<u32>> {
    narrow_all(sizes(text)?)
}

pub fn mtus(text: &str) -> Parsed<Sweep<u32>> {
    let mtus = small_sizes(text)?;
    match mtus.0.iter().find(|mtu| !MTUS.contains(mtu)) {
        Some(mtu) => Err(format!("{mtu} is not an RDMA MTU; choose from {}", units::join(MTUS, ", "))),
        None => Ok(mtus),
    }
}

pub fn nanos(text: &str) -> Parsed<u64> {
    units::parse_duration(text).map(|time| time.as_nanos() as u64)
}

pub fn core_list(text: &str) -> Parsed<Vec<usize>> {
    units::parse_cpus(text).map(|cores| cores.0)
}

/// Small enough that repeats and searches can add to it.
pub fn seed(text: &str) -> Parsed<u64> {
    text.parse::<u32>().map(u64::from).map_err(|error| error.to_string())
}

/// `None` stands for `spread`.
pub fn flow_labels(text: &str) -> Parsed<Sweep<Option<u32>>> {
    parse_list(text, |label| match label.parse::<u32>() {
        Ok(label) if label < 1 << 20 => Ok(Some(label)),
        _ if label.eq_ignore_ascii_case("spread") => Ok(None),
        _ => Err(format!("{label:?} is not a flow label; give a number from 0 to 1048575, or spread")),
    })
}
