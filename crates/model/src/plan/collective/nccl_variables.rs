//! The variables that NCCL's users set for InfiniBand and RoCE, read as NCCL reads them.

use crate::error::{Result, usage};
use crate::hardware::PortFilter;
use crate::units::printable;

/// Each that is taken is noted, so that a run can say which it took.
#[derive(Default)]
pub struct NcclVariables {
    /// As in "NCCL_IB_TC=106".
    pub taken: Vec<String>,
}

fn text_of(name: &str) -> Option<String> {
    let text = std::env::var_os(name)?.to_string_lossy().trim().to_owned();
    (!text.is_empty()).then_some(text)
}

/// As C writes one: a 0 before it makes it octal, and 0x hexadecimal.
fn parse_number(text: &str) -> Option<i64> {
    match text.to_lowercase().strip_prefix("0x") {
        Some(digits) => i64::from_str_radix(digits, 16).ok(),
        None => i64::from_str_radix(text, if text.starts_with('0') { 8 } else { 10 }).ok(),
    }
}

impl NcclVariables {
    /// `None` if it is not set, or is -1 or -2, which leave the choice to NCCL.
    pub fn number(&mut self, name: &str, least: u8, most: u8) -> Result<Option<u8>> {
        let Some(text) = text_of(name) else { return Ok(None) };
        match parse_number(&text) {
            Some(-2 | -1) => Ok(None),
            Some(number) if (least.into()..=most.into()).contains(&number) => {
                self.taken.push(format!("{name}={number}"));
                Ok(Some(number as u8))
            }
            _ => Err(usage!("{name} is {text:?}; set it to a number from {least} to {most}, or unset it")),
        }
    }

    /// The names of those that are set, and are none of `taken`.
    pub fn left_out(taken: &[String]) -> Vec<String> {
        let is_taken = |name: &String| taken.iter().any(|setting| setting.starts_with(&format!("{name}=")));
        let names = std::env::vars_os().map(|(name, _)| printable(&name.to_string_lossy()));
        let mut names = Vec::from_iter(names.filter(|name| name.starts_with("NCCL_IB_") && !is_taken(name)));
        names.sort();
        names
    }

    pub fn ports(&mut self) -> Result<Option<PortFilter>> {
        let Some(text) = text_of("NCCL_IB_HCA") else { return Ok(None) };
        let setting = format!("NCCL_IB_HCA={}", printable(&text));
        let filter = PortFilter::parse(&text, &setting).map_err(|reason| usage!("{setting}: {reason}"))?;
        self.taken.push(setting);
        Ok(Some(filter))
    }
}

#[test]
fn a_number_is_read_as_c_reads_it() {
    let numbers = ["106", "0x6A", "010", "0", "-1", "1.5", "08", "x"].map(parse_number);
    assert_eq!(numbers, [Some(106), Some(106), Some(8), Some(0), Some(-1), None, None, None]);
}
